//! What we assume of Karpenter, and how our marks on its objects are read. Nothing here writes.

pub mod blockers;
pub mod budget;
mod drifted;
pub mod gate;
pub mod handoff;
mod hold;
mod limits;
mod pool;
pub mod provider_hash;
mod release;
mod schedule;

pub use drifted::karpenters_drifted;
pub use hold::Hold;
pub use limits::Headroom;
pub use pool::Consolidation;
pub use pool::Pool;
pub use release::Release;
