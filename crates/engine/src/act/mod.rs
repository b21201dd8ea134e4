//! Turns verdicts into writes. Each function compares what is wanted with what is there, so running it again
//! writes nothing.

pub mod adoption;
pub mod conditions;
mod publish;
pub mod revisions;
pub mod stamp;
pub mod vault;

pub use publish::publish;
