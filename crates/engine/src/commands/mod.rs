//! Decisions that only the command line needs. Nothing in the controller depends on them.

pub mod advice;
pub mod blockers;
pub mod cleanup;
pub mod fate;
pub mod history;
pub mod outcome;
pub mod outlook;
pub mod overview;
pub mod preview;
pub mod promotion;
pub mod rehearsal;
pub mod rollback;
pub mod subject;
pub mod trial;
pub mod warnings;
