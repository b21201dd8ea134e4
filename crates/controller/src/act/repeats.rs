//! Notices writes that are accepted and do not last: the same one is wanted again and again, each time at once.
//!
//! One that is undone now and then, as a gate is by a GitOps sync, never adds up to that. But every
//! [`Purpose::Contest`] counts, however late it comes: nothing is gained by answering those for ever. Nor does it take
//! repeats, if the server's own answer lacks what was written.

use std::{collections::HashMap, time::Duration};

use nodedrift_cluster::fingerprint;
use nodedrift_engine::write::{Op, Purpose, Target, Write};
use tokio::time::Instant;

/// How often the same write is sent with no wait.
const MOST: u32 = 3;
const AT_ONCE: Duration = Duration::from_secs(5);
/// A sync that removes a gate every few seconds is answered every time, since a wait would leave the pool without one.
const GATE_AT_ONCE: Duration = Duration::from_secs(1);
/// How much later than that a repeat may come because it stood in our own queue.
const LONGEST_QUEUE: Duration = Duration::from_mins(2);

struct Series {
    content: u64,
    accepted: u32,
    /// How many of those have led to a backoff, so that each leads to only one.
    answered: u32,
    /// When it was last accepted, or its backoff ends.
    since: Instant,
    /// The answer to the last one showed it undone.
    is_certain: bool,
}

impl Series {
    fn is_running(&self, purpose: Purpose, busy_at: Option<Instant>, now: Instant) -> bool {
        match busy_at {
            _ if purpose == Purpose::Contest => true,
            _ if self.is_certain => now < self.since + AT_ONCE,
            // A lost gate never stands in the queue.
            _ if purpose == Purpose::Gate => now < self.since + GATE_AT_ONCE,
            Some(busy_at) => now < busy_at.clamp(self.since, self.since + LONGEST_QUEUE) + AT_ONCE,
            None => now < self.since + AT_ONCE,
        }
    }
}

#[derive(Default)]
pub(super) struct Repeats {
    series: HashMap<(Target, Purpose), Series>,
    /// When the writer was last too busy for a long queue.
    pub busy_at: Option<Instant>,
}

fn repeats_by_design(write: &Write) -> bool {
    // Pods and claims take time to go, and we disown a pool's budgets after every change of its gate.
    matches!((&write.op, write.purpose), (Op::Evict { .. } | Op::Delete { .. }, _) | (Op::Patch(_), Purpose::Gate))
}

fn content_of(write: &Write) -> u64 {
    // Contests differ only in their times and positions.
    if write.purpose == Purpose::Contest { 0 } else { fingerprint(&write.op) }
}

impl Repeats {
    /// Returns whether the object's last writes for this purpose may still be getting undone.
    pub fn accepted(&mut self, write: &Write, now: Instant) -> bool {
        let key = (write.target.clone(), write.purpose);
        if repeats_by_design(write) {
            return self.has(&key);
        }
        // The first contest already answers a write that was undone.
        let (content, accepted) = (content_of(write), (write.purpose == Purpose::Contest).into());
        let new = || Series { content, accepted, answered: 0, since: now, is_certain: false };
        let series = self.series.entry(key).or_insert_with(new);
        if series.content != content || !series.is_running(write.purpose, self.busy_at, now) {
            *series = new();
        }
        (series.accepted, series.since, series.is_certain) = (series.accepted + 1, now, false);
        series.accepted >= MOST
    }

    /// For a write that was just accepted, and that admission has taken out.
    pub fn undone_in_answer(&mut self, write: &Write) {
        if let Some(series) = self.series.get_mut(&(write.target.clone(), write.purpose)) {
            (series.accepted, series.is_certain) = (series.accepted.max(MOST), true);
        }
    }

    /// Whether wanting this write shows that it was undone once too often. It says so once per acceptance.
    pub fn take_undone(&mut self, write: &Write, now: Instant) -> bool {
        let Some(series) = self.series.get_mut(&(write.target.clone(), write.purpose)) else { return false };
        let is_undone = series.accepted >= MOST
            && series.answered < series.accepted
            && series.is_running(write.purpose, self.busy_at, now)
            && series.content == content_of(write);
        if is_undone {
            series.answered = series.accepted;
        }
        is_undone
    }

    /// The time in a backoff does not count.
    pub fn postpone(&mut self, key: &(Target, Purpose), until: Instant) {
        if let Some(series) = self.series.get_mut(key) {
            series.since = until;
        }
    }

    /// Whether [`Self::take_undone`] has said yes.
    pub fn was_undone(&self, key: &(Target, Purpose)) -> bool {
        self.series.get(key).is_some_and(|series| series.answered > 0)
    }

    pub fn has(&self, key: &(Target, Purpose)) -> bool {
        self.series.contains_key(key)
    }

    pub fn sweep(&mut self, is_gone: impl Fn(&Target) -> bool, now: Instant) {
        self.series
            .retain(|(target, purpose), series| series.is_running(*purpose, self.busy_at, now) && !is_gone(target));
        // A first start leaves room for two writes to every claim.
        self.series.shrink_to(self.series.len() * 2);
    }
}
