//! Which drifted node is cured when. A node in progress has a slot in its policy's ledger, and this works out each
//! ledger's next state. `act` then carries out what the stored ledgers say.

pub(crate) mod arrivals;
pub(crate) mod blocked;
pub(crate) mod cure;
pub(crate) mod drain;
pub(crate) mod eligibility;
pub(crate) mod fleet;
mod goal;
pub(crate) mod holds;
mod image_age;
mod order;
pub(crate) mod queries;
pub(crate) mod readiness;
mod records;
mod respelling;
mod room;
pub(crate) mod scheduler;
pub(crate) mod scope;
pub(crate) mod share;
pub(crate) mod slot;
mod standing;
pub(crate) mod status;
mod steps;
mod wait;
mod workloads;

pub use wait::{Wait, WaitReason};
