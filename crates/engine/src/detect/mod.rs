//! What the observations mean: a verdict for each claim. Nothing here makes a write.

mod baseline;
pub mod checks;
mod judge;
mod stored;
pub mod unclaimed;
mod verdict;
pub(crate) mod versions;

pub use baseline::{Baseline, Template};
pub use judge::{Grace, Judgement, Judgements, judge, judge_all};
pub use verdict::{Check, Finding, FindingKind, Status, Verdict};
