//! Acts on the engine's decisions.

pub mod cloud;
pub mod host;
pub mod lease;
pub mod rollout;
