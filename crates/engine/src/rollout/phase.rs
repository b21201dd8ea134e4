//! A rollout's phase, what moves it into a halt and to its end, and its record in the history.
//!
//! ```text
//! Canary ──► Rolling ──► Done
//!    └──────────┴──► Halted ──► Reverting ──► Done
//! ```

use nodedrift_api::{
    ledger::{Culprit, Halt, Ledger},
    policy::RolloutPhase,
    progress::{Outcome, RolloutRecord},
};

use super::fleet::{Fleet, Scope};
use crate::{
    observe::{HaltReason, Policy},
    value::{clip, human},
    write::{Event, EventReason},
};

const MOST_RECORDS: usize = 10;
const MOST_LISTED: usize = 20;

pub fn phase(policy: &Policy, ledger: &Ledger) -> RolloutPhase {
    match &ledger.progress {
        _ if ledger.halt.is_some() => RolloutPhase::Halted,
        _ if ledger.is_reverting() => RolloutPhase::Reverting,
        None => RolloutPhase::Done,
        Some(progress) if progress.step == 1 && !policy.steps.is_empty() => RolloutPhase::Canary,
        Some(_) => RolloutPhase::Rolling,
    }
}

/// One policy's rollout, on its way from the stored ledger to the next.
pub(super) struct Run<'r, 'a> {
    pub fleet: &'r Fleet<'a>,
    pub scope: &'r Scope<'a>,
    pub ledger: Ledger,
    /// They are recorded once the ledger is stored.
    pub events: Vec<Event>,
}

impl<'r, 'a> Run<'r, 'a> {
    pub fn new(fleet: &'r Fleet<'a>, scope: &'r Scope<'a>) -> Self {
        Self { fleet, scope, ledger: Ledger::clone(&scope.stored), events: Vec::new() }
    }

    pub fn tell(&mut self, reason: EventReason, message: impl Into<String>) {
        self.events.push(Event::normal(reason, message));
    }

    /// The first halt stands.
    pub fn halt(&mut self, reason: HaltReason, pool: &str, culprit: Culprit, cause: &str) {
        let (policy, now) = (self.scope.policy, self.fleet.now);
        if self.ledger.halt.is_some() {
            return;
        }
        let record = self.record_change(pool);
        (record.outcome, record.ended, record.message) = (Outcome::Halted, Some(now), clip(cause, 600));
        let message = if culprit == Culprit::Change && !policy.is_implicit() {
            format!("{cause}; `nodedrift rollback {}` shows the way back", policy.meta.name)
        } else {
            cause.to_owned()
        };
        self.events.push(Event::warning(EventReason::Halted, format!("{reason}: {message}")));
        self.ledger.halt = Some(Halt { pool: pool.to_owned(), culprit, ..reason.halt(message, now) });
    }

    /// Ends the halt. The rollout is the same one, and `outcome` is what it comes to unless it halts again.
    pub fn lift(&mut self, outcome: Outcome) {
        if let Some(record) = self.record() {
            (record.outcome, record.ended) = (outcome, None);
        }
        self.ledger.halt = None;
        self.ledger.failed.clear();
        self.ledger.cured.clear();
        self.ledger.workloads.retain(|_, watched| !watched.claims.is_empty() || watched.accepted);
    }

    /// That of the rollout which is under way, once it has started a node or halted.
    pub fn record(&mut self) -> Option<&mut RolloutRecord> {
        let is_halted = self.ledger.halt.is_some();
        let is_open =
            |record: &&mut RolloutRecord| record.ended.is_none() || (is_halted && record.outcome == Outcome::Halted);
        self.ledger.history.last_mut().filter(is_open)
    }

    /// Puts the pool's change on record.
    pub fn record_change(&mut self, pool: &str) -> &mut RolloutRecord {
        let fields = self.ledger.change(pool).map(|change| change.what.fields.clone()).unwrap_or_default();
        let is_open = self.record().is_some();
        let history = &mut self.ledger.history;
        if !is_open {
            history.drain(..history.len().saturating_sub(MOST_RECORDS - 1));
            history.push(RolloutRecord { started: self.fleet.now, ..RolloutRecord::default() });
        }
        let last = history.len() - 1;
        add(&mut history[last].pools, &[pool.to_owned()]);
        add(&mut history[last].fields, &fields);
        &mut history[last]
    }

    /// Closes the record, with this outcome unless it is a revert's.
    pub fn close_record(&mut self, outcome: Outcome) {
        let now = self.fleet.now;
        (self.ledger.completed, self.ledger.seconds_spent) = (0, 0);
        let Some(record) = self.record().filter(|record| record.ended.is_none()) else { return };
        record.ended = Some(now);
        record.outcome = match (record.outcome, outcome) {
            (Outcome::Reverted, _) => Outcome::Reverted,
            (_, Outcome::Completed) if record.nodes == 0 => Outcome::Withdrawn,
            _ => outcome,
        };
        let RolloutRecord { outcome, nodes, started, pools, .. } = &*record;
        let (took, pools) = (human(now.duration_since(*started)), pools.join(", "));
        let message = format!("{outcome:?} after {took}, with {nodes} nodes done in {pools}");
        self.tell(EventReason::RolloutEnded, message);
    }

    /// Forgets all but what outlives a rollout.
    pub fn end(&mut self) {
        self.close_record(Outcome::Completed);
        let Ledger { resumed, undone, cured, images, proven, history, .. } = std::mem::take(&mut self.ledger);
        self.ledger = Ledger { resumed, undone, cured, images, proven, history, ..Ledger::default() };
    }
}

/// Adds to a sorted list of bounded length.
pub(super) fn add(list: &mut Vec<String>, more: &[String]) {
    for item in more {
        if let (Err(at), true) = (list.binary_search(item), list.len() < MOST_LISTED) {
            list.insert(at, item.clone());
        }
    }
}
