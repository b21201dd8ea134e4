//! Turns decisions into writes. Each function compares what is wanted with what is there, so running it again
//! writes nothing.

pub mod adoption;
pub(crate) mod avoid;
pub mod conditions;
pub mod gate;
pub(crate) mod handoff;
pub(crate) mod holds;
mod ledger;
mod plan;
mod prepare;
pub(crate) mod provider_hash;
mod publish;
pub(crate) mod repair;
pub mod revisions;
mod scrub;
pub mod stamp;
pub mod stops;

pub use plan::{PartialPlan, Plan, plan, plan_for};
pub use publish::publish;
