//! How soon the next plan may be made. A plan looks at every claim, so its cost has to be rationed in a large fleet.

use std::time::Duration;

use tokio::time::Instant;

/// Under constant progress, a rollout's plans take one part in this many of our time.
const DUTY: u32 = 40;
/// Those that no node waits for take less, so that churn elsewhere in the fleet does not use up what is saved.
const ROUTINE_DUTY: u32 = 100;
/// Under constant edits, plans take this share.
const URGENT_DUTY: u32 = 5;
/// A calm spell of this length is saved up, so that the few plans from one node to the next follow without a pause.
const SAVED: Duration = Duration::from_secs(20);
const LONGEST_REST: Duration = Duration::from_secs(4);
const LONGEST_URGENT_REST: Duration = Duration::from_secs(2);
const LONGEST_ROUTINE_REST: Duration = Duration::from_secs(5);

/// With no rollout, changes to claims and Nodes are gathered for this long for each claim in the fleet.
const IDLE_REST: Duration = Duration::from_millis(1);
const LONGEST_IDLE_REST: Duration = Duration::from_secs(10);
/// For each claim in the fleet, the head start that an edited class's own claims get over the plan.
const HEAD_START: Duration = Duration::from_micros(10);
/// So that a burst of changes makes one plan.
const GATHER: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    Idle,
    /// Nodes wait for something that no event tells of, such as a window.
    Waiting,
    InProgress,
}

#[derive(Debug)]
pub(crate) struct Pace {
    /// When the plans so far have been paid for with rest. It may be in the past.
    paid: Instant,
    rested: Instant,
    rested_for_edits: Instant,
    head_start: Duration,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        let paid = now.checked_sub(SAVED).unwrap_or(now);
        Self { paid, rested: now, rested_for_edits: now, head_start: Duration::ZERO }
    }

    pub fn pay(&mut self, now: Instant, took: Duration) {
        self.paid = (self.paid.max(Self::new(now).paid) + took * DUTY).min(now + LONGEST_REST);
    }

    /// Takes note of a plan that has just ended, and returns when the next is due if nothing changes.
    pub fn planned(&mut self, now: Instant, took: Duration, claims: usize, activity: Activity) -> Instant {
        let claims = u32::try_from(claims).unwrap_or(u32::MAX);
        self.pay(now, took);
        self.rested_for_edits = now + (took * (URGENT_DUTY - 1)).min(LONGEST_URGENT_REST);
        self.head_start = HEAD_START * claims;
        let routine = self.paid.max(now + (took * ROUTINE_DUTY).min(LONGEST_ROUTINE_REST));
        let (rested, seconds) = match activity {
            Activity::Idle => (now + (IDLE_REST * claims).min(LONGEST_IDLE_REST), 30),
            Activity::Waiting => (routine, 5),
            Activity::InProgress => (routine, 1),
        };
        self.rested = rested;
        rested.max(now + Duration::from_secs(seconds))
    }

    pub fn after_change(&self, now: Instant) -> Instant {
        self.rested.max(now + GATHER)
    }

    /// After something that a node in progress, or the next one, was waiting for.
    pub fn after_progress(&self, now: Instant) -> Instant {
        self.paid.max(now + GATHER)
    }

    /// After a change of a policy, a pool or a class.
    pub fn after_edit(&self, now: Instant) -> Instant {
        self.rested_for_edits.max(now + self.head_start)
    }
}
