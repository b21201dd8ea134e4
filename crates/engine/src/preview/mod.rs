//! Edits that are not applied yet: what one would do, how it is tried on a node, and which one goes back.

pub mod plan;
pub mod rollback;
pub mod trial;
