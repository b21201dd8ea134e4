//! What our condition on a claim says, and how it is spelled there.

mod check;
mod finding;
mod message;
mod summary;

pub use check::Check;
pub use finding::{Finding, FindingKind};
pub use summary::{Status, Verdict};
