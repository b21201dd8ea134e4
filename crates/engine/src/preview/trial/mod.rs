//! The decisions of `nodedrift try`, which proves an edit on a throwaway node.
//!
//! [`launch`] says which pools are tried, and what their nodes are made from. [`workloads`] says what may run on them,
//! and [`pods`] makes that. [`stages`] and [`soak`] judge each stage, and [`report`] says who is to blame.

pub mod launch;
pub mod pods;
pub mod report;
pub mod room;
pub mod secrets;
pub mod selections;
pub mod soak;
pub mod stages;
pub mod timing;
pub mod workloads;
