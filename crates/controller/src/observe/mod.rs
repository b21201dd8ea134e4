//! The inputs that no watch brings. Each runs beside the main loop, and only reports to it.

pub(crate) mod clouds;
pub(crate) mod edits;
pub(crate) mod freshness;
pub(crate) mod queries;
