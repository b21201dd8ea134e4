//! Every decision, as pure functions: no I/O and no clock.

pub mod cloud;
pub mod host;
pub mod rollout;
