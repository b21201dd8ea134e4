//! When to ask the engine. Every decision about a node is made there.

pub(crate) mod judging;
pub(crate) mod planning;
