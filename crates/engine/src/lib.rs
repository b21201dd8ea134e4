//! Every decision that nodedrift makes, as pure functions: no I/O and no clock.
//!
//! Observations fold into a [`Snapshot`]. [`judge`] turns it into a [`Verdict`] per claim, and
//! [`rollout::plan`] turns those into [`Write`]s. The controller and the CLI call the same functions.

pub mod blockers;
pub mod checks;
pub mod cleanup;
pub mod cloud;
pub mod control;
mod digest;
pub mod history;
pub mod host;
pub mod image;
mod judge;
mod message;
pub mod policy;
pub mod pool;
pub mod preview;
pub mod profile;
pub mod record;
pub mod rollout;
mod snapshot;
pub mod spec;
mod tracked;
pub mod trial;
pub mod value;
mod verdict;
mod write;

pub use judge::{Judgement, Judgements, Patience, judge, judge_all};
pub use snapshot::{Feed, FeedState, Sight, Snapshot};
pub use tracked::{Current, Tracked};
pub use verdict::{Check, Finding, Gap, GapKind, Status, Verdict, reason};
pub use write::{Note, Op, Target, Write};
