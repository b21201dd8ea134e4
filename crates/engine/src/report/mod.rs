//! What `status`, `explain`, `history` and `wait` tell the operator.

pub mod advice;
pub mod blockers;
pub mod fate;
pub mod history;
pub mod outcome;
pub mod outlook;
pub mod overview;
pub mod subject;
pub mod warnings;
