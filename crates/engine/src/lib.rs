//! Every decision that nodedrift makes, as pure functions: no I/O and no clock. The controller and the
//! commands call the same functions.
//!
//! Each folder uses only those before it in this list:
//!
//! - [`value`] and [`write`] are plain building blocks.
//! - [`model`] says what a class, an image and a machine are.
//! - [`karpenter`] holds what we assume of Karpenter.
//! - [`observe`] folds what is seen of a cluster into a snapshot.
//! - [`detect`] turns a snapshot into verdicts.
//! - [`act`] turns those into writes.
//! - [`rollout`] cures the nodes that are drifted.
//! - [`report`] says where nodes and rollouts stand.
//! - [`preview`] plans an edit, tries it, and undoes it.
//! - [`commands`] has the writes that only the command line sends.

pub mod act;
pub mod commands;
pub mod detect;
pub mod karpenter;
pub mod model;
pub mod observe;
pub mod preview;
pub mod report;
pub mod rollout;
pub mod value;
pub mod write;
