//! The order of the reads that rollouts wait for. A policy that waits for a few goes before one that waits for hundreds.
//! A read keeps its turn, so it is overtaken only for a while.

use std::time::Duration;

use tokio::time::Instant;

const PER_READ: Duration = Duration::from_millis(500);

/// For the reads of a policy that now waits for this many. The earliest turn goes first, and need not have come yet.
pub(super) fn turn(awaited: usize) -> Instant {
    Instant::now() + PER_READ * u32::try_from(awaited).unwrap_or(u32::MAX)
}
