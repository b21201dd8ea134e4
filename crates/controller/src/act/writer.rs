//! The one writer. It slows down as a whole only when the API server is in trouble, never for one write's refusal.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use nodedrift_api::{Claim, Text};
use nodedrift_cluster::{Error, Sender, is_left_to_watch, version_in};
use nodedrift_engine::{
    observe::{Settings, Snapshot},
    write::{Op, Pace, Purpose, Target, Write},
};
use tokio::{task::JoinSet, time::Instant};
use tracing::{debug, info, warn};

use super::{
    backoff::{self, Backoffs},
    refusal::{Cause, Refusal},
};
use crate::{
    leadership::Leadership,
    metrics::{Metrics, WriteResult},
};

const MOST_IN_FLIGHT: usize = 16;
/// What a large edit may take of that, so that a small one finds room at once.
pub(crate) const MOST_IN_BULK: usize = 12;

pub(crate) struct Done {
    pub write: Write,
    /// The server's answer, if it took the write.
    pub answer: Option<String>,
    /// A claim's resource version after the write.
    pub version: Option<u64>,
}

pub(crate) struct Writer {
    pub sender: Sender,
    /// Logs each write instead of sending it.
    rehearse: Option<HashSet<(Target, Purpose)>>,
    metrics: Arc<Metrics>,
    requests: JoinSet<(Write, Result<String, Error>, Duration)>,
    in_flight: HashMap<Target, Pace>,
    /// The version that each claim had when its conditions were written, until the watch shows a later one.
    unechoed: HashMap<Text, u64>,
    backoffs: Backoffs,
    /// Grows by one with each success, and halves with each sign of overload.
    limit: usize,
    paused_until: Instant,
}

impl Writer {
    pub fn new(sender: Sender, dry_run: bool, metrics: Arc<Metrics>) -> Self {
        Self {
            sender,
            rehearse: dry_run.then(HashSet::new),
            metrics,
            requests: JoinSet::new(),
            in_flight: HashMap::new(),
            unechoed: HashMap::new(),
            backoffs: Backoffs::default(),
            limit: MOST_IN_FLIGHT,
            paused_until: Instant::now(),
        }
    }

    pub fn has_room(&self) -> bool {
        self.in_flight.len() < self.limit && Instant::now() >= self.paused_until
    }

    pub fn unhurried_in_flight(&self) -> usize {
        self.in_flight.values().filter(|pace| **pace == Pace::Unhurried).count()
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// If not, [`Self::next`] or [`Self::wake`] will name its object later.
    pub fn admits(&mut self, write: &Write) -> bool {
        if self.in_flight.contains_key(&write.target) {
            return false;
        }
        let was_undone = self.backoffs.is_undone(write);
        let admits = self.backoffs.admits(write, Instant::now());
        if !was_undone && self.backoffs.is_undone(write) {
            warn!(object = %write.target, purpose = %write.purpose, "something keeps undoing this write");
        }
        admits
    }

    /// Backs off from a write that the server's answer does not show.
    pub fn undone_in_answer(&mut self, write: &Write) {
        self.backoffs.repeats.undone_in_answer(write);
        self.admits(write);
    }

    /// Whether this is the contest that we give up on. It says so once.
    pub fn concedes(&mut self, write: &Write) -> bool {
        write.purpose == Purpose::Contest && self.backoffs.repeats.take_undone(write, Instant::now())
    }

    pub fn has_conceded(&self, claim: &Text) -> bool {
        self.backoffs.repeats.was_undone(&(Target::Claim(claim.clone()), Purpose::Contest))
    }

    /// Whether the last try of this write was refused.
    pub fn is_retry(&self, write: &Write) -> bool {
        self.backoffs.is_retry(write)
    }

    pub fn expect_echo(&mut self, write: &Write, claim: &Claim) {
        if is_left_to_watch(write) && self.rehearse.is_none() {
            self.unechoed.insert(claim.meta.name.clone(), claim.meta.version);
        }
    }

    /// Whether our view of the claim is from before our own write. Its watch event will follow.
    pub fn awaits_echo(&self, claim: &Claim) -> bool {
        self.unechoed.get(&claim.meta.name) == Some(&claim.meta.version)
    }

    pub fn send(&mut self, write: Write, leadership: Leadership) {
        if let Some(logged) = &mut self.rehearse {
            if write.purpose == Purpose::Condition || logged.insert((write.target.clone(), write.purpose)) {
                let news = write.events.first().map(|event| &*event.message);
                info!(object = %write.target, purpose = %write.purpose, news, "dry run: would write");
            }
            return;
        }
        self.in_flight.insert(write.target.clone(), write.pace);
        self.backoffs.sent(&write);
        if !self.has_room() || self.in_flight.len() >= MOST_IN_BULK {
            self.backoffs.repeats.busy_at = Some(Instant::now());
        }
        let sender = self.sender.clone();
        self.requests.spawn(async move {
            let began = Instant::now();
            let result = match leadership {
                // A request must not leave, or be retried by the network, after our term.
                Leadership::Until(deadline) if began >= deadline => Err(Error::TimedOut(Duration::ZERO)),
                Leadership::Until(deadline) => tokio::time::timeout_at(deadline, sender.send(&write))
                    .await
                    .unwrap_or(Err(Error::TimedOut(deadline - began))),
                _ => sender.send(&write).await,
            };
            (write, result, began.elapsed())
        });
    }

    pub async fn next(&mut self) -> Done {
        let Some(Ok((mut write, result, took))) = self.requests.join_next().await else {
            return std::future::pending().await;
        };
        self.in_flight.remove(&write.target);
        let version = match (&write.target, &result) {
            (Target::Claim(_), Ok(answer)) => version_in(answer),
            _ => None,
        };
        let verdict = match &result {
            Ok(_) => {
                self.accepted(&mut write, version);
                WriteResult::Ok
            }
            Err(error) => self.failed(&write, error),
        };
        self.metrics.wrote(write.purpose, verdict, took);
        Done { write, answer: result.ok(), version }
    }

    fn accepted(&mut self, write: &mut Write, version: Option<u64>) {
        debug!(object = %write.target, purpose = %write.purpose, "wrote");
        self.limit = (self.limit + 1).min(MOST_IN_FLIGHT);
        self.backoffs.accepted(write, Instant::now());
        if self.backoffs.is_undone(write) {
            // They have been told already, and are hardly true.
            write.events.clear();
        }
        // Admission took the whole change out, so no watch event will follow.
        if let Target::Claim(name) = &write.target
            && is_left_to_watch(write)
            && self.unechoed.get(name).copied() == version
        {
            self.unechoed.remove(name);
        }
    }

    fn failed(&mut self, write: &Write, error: &Error) -> WriteResult {
        if let Target::Claim(name) = &write.target {
            self.unechoed.remove(name);
        }
        if self.backoffs.failed(write, error, Instant::now()) {
            warn!(object = %write.target, purpose = %write.purpose, %error, "cannot write");
        }
        let result = match error.code() {
            _ if backoff::is_conflict(write, error) => return WriteResult::Conflict,
            // For an eviction, 429 is a PodDisruptionBudget speaking and not the server.
            _ if matches!(write.op, Op::Evict { .. }) => return WriteResult::Refused,
            Some(429) => WriteResult::Throttled,
            Some(400..500) => return WriteResult::Refused,
            _ => WriteResult::Error,
        };
        if self.limit == 1 || error.retry_after().is_some() {
            self.paused_until =
                Instant::now() + error.retry_after().unwrap_or(Duration::from_millis(100)).min(backoff::LONGEST);
        }
        self.limit = (self.limit / 2).max(1);
        result
    }

    /// When [`Self::wake`] has something to do, or room opens up.
    pub fn next_wake(&self) -> Option<Instant> {
        let resumes = Some(self.paused_until).filter(|until| *until > Instant::now());
        self.backoffs.next_wake().into_iter().chain(resumes).min()
    }

    /// The objects whose backoff has ended.
    pub fn wake(&mut self) -> Vec<Target> {
        self.backoffs.wake(Instant::now())
    }

    /// Forgets what no longer matters.
    pub fn sweep(&mut self, snapshot: &Snapshot) {
        self.unechoed
            .retain(|name, version| snapshot.claims.get(name).is_some_and(|claim| claim.meta.version == *version));
        let is_gone = |target: &Target| matches!(target, Target::Claim(name) if !snapshot.claims.contains_key(name));
        self.backoffs.repeats.sweep(is_gone, Instant::now());
        self.backoffs.sweep(|target| self.in_flight.contains_key(target), Instant::now());
    }

    pub fn refusals(&self) -> BTreeMap<(Target, Purpose), String> {
        let refusals = self.backoffs.refusals().into_iter();
        refusals.map(|((purpose, target), refusal)| ((target.clone(), purpose), refusal.message.clone())).collect()
    }

    /// Puts the refusals that somebody must see to in the metrics, and in the settings that we publish.
    pub fn report(&self, settings: &mut Settings) {
        let mut counts = BTreeMap::<(Purpose, Cause), i64>::new();
        settings.set_refused(self.backoffs.refusals().into_iter().filter_map(|((purpose, target), refusal)| {
            let Refusal { cause: Some(cause), message } = refusal else { return None };
            *counts.entry((purpose, *cause)).or_default() += 1;
            Some((purpose, target, cause.into(), &**message))
        }));
        self.metrics.set_refused(counts);
    }
}
