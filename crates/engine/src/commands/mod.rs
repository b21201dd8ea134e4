//! The writes that `cleanup`, `promote` and `doctor` send. Nothing in the controller depends on them.

pub mod cleanup;
pub mod promotion;
pub mod rehearsal;
