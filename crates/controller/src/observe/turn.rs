//! The order of the reads that rollouts wait for. Every other read goes to the policy that waits for the fewest, so that
//! a wide rollout cannot hold up a narrow one. The others go to the longest wait, so that none is starved.

use tokio::time::Instant;

#[derive(Clone, Copy)]
pub(super) struct Turn {
    since: Instant,
    /// How many reads its policy waits for.
    awaited: usize,
}

impl Turn {
    /// A read that is asked for again keeps the better of each.
    pub fn new(awaited: usize, earlier: Option<Self>) -> Self {
        earlier.map_or(Self { since: Instant::now(), awaited }, |earlier| Self {
            awaited: awaited.min(earlier.awaited),
            ..earlier
        })
    }
}

#[derive(Clone, Copy)]
pub(super) enum Rule {
    Fewest,
    Oldest,
}

impl Rule {
    /// The lowest goes first.
    pub fn rank(self, turn: Turn) -> (usize, Instant) {
        match self {
            Self::Fewest => (turn.awaited, turn.since),
            Self::Oldest => (0, turn.since),
        }
    }

    pub fn next(self) -> Self {
        match self {
            Self::Fewest => Self::Oldest,
            Self::Oldest => Self::Fewest,
        }
    }
}
