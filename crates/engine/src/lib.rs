//! Every decision that nodedrift makes, as pure functions: no I/O and no clock. The controller and the
//! commands call the same functions.
//!
//! Each folder uses only those before it in this list:
//!
//! - [`value`] and [`write`] are plain building blocks.
//! - [`model`] says what a class, an image and a machine are.
//! - [`karpenter`] holds what we assume of Karpenter.
//! - [`observe`] folds what is seen of a cluster into a snapshot.
//! - [`decide`] turns a snapshot into verdicts.
//! - [`act`] turns those into writes.
//! - [`rollout`] cures the nodes that are drifted.
//! - [`commands`] has what only the command line needs.

pub mod act;
pub mod commands;
pub mod decide;
pub mod karpenter;
pub mod model;
pub mod observe;
pub mod rollout;
pub mod value;
pub mod write;
