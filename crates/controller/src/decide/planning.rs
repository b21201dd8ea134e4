//! Decides when to plan, and holds the writes that the latest plan wants. A plan looks at every claim, so each is followed
//! by a rest in proportion to what it took.

use std::{collections::VecDeque, time::Duration};

use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};
use nodedrift_api::Text;
use nodedrift_engine::{
    act::{adoption, publish, revisions},
    detect::Judgements,
    observe::{Feed, Observations, Snapshot},
    preview::rollback,
    rollout::{self, Plan, WaitReason},
    write::{Purpose, Target, Write},
};
use tokio::time::Instant;

/// So that a burst of changes makes one plan.
const GATHER: Duration = Duration::from_millis(20);
/// For each claim in the fleet, the head start that an edited class's own claims get over the plan.
const HEAD_START: Duration = Duration::from_micros(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Activity {
    Idle,
    /// Nodes wait for something that no event tells of, such as a window.
    Waiting,
    InProgress,
}

/// These keep Karpenter from nodes, or let it at them.
pub(crate) fn is_urgent(write: &Write) -> bool {
    matches!(write.purpose, Purpose::Gate | Purpose::Handoff) || write.is_halt()
}

pub(crate) struct Planning {
    pub writes: VecDeque<Write>,
    /// One of them had to give way to another write on its object.
    pub overtaken: bool,
    /// An edit has come since the last plan.
    is_outdated: bool,
    /// The claims in progress, of the rollouts that take no turns. The next node starts when one of them is gone.
    in_progress: HashSet<Text>,
    /// The policies among those whose next status opens a slot. Under a gate, its node starts only with one more plan.
    opening: HashSet<Target>,
    /// The pools to which no write is urgent.
    unhurried: HashSet<Text>,
    /// As [`Plan::well`].
    well: HashSet<Text>,
    due: Instant,
    /// The soonest that a plan may follow any change, and one that cannot wait: an edit, a crash or the end of a node.
    rested: Instant,
    rested_for_news: Instant,
    head_start: Duration,
    activity: Activity,
}

impl Planning {
    pub fn new() -> Self {
        let now = Instant::now();
        let (writes, head_start, activity) = (VecDeque::new(), Duration::ZERO, Activity::Idle);
        Self {
            writes,
            overtaken: false,
            is_outdated: false,
            in_progress: HashSet::default(),
            opening: HashSet::default(),
            unhurried: HashSet::default(),
            well: HashSet::default(),
            due: now,
            rested: now,
            rested_for_news: now,
            head_start,
            activity,
        }
    }

    pub fn soon(&mut self) {
        self.due = self.due.min(self.rested.max(Instant::now() + GATHER));
    }

    fn hurry(&mut self) {
        self.due = self.due.min(self.rested_for_news);
    }

    pub fn on_gone(&mut self, claim: &Text) {
        if self.in_progress.remove(claim) { self.hurry() } else { self.soon() }
    }

    pub fn on_pods(&mut self, snapshot: &Snapshot, node: &Text) {
        let has_sickened = self.well.contains(node) && rollout::has_ailing_pod(&snapshot.pods, node, Timestamp::now());
        if has_sickened { self.hurry() } else { self.soon() }
    }

    /// Karpenter answers each edit of a pool in its status, so a gate's write often meets a conflict.
    pub fn on_pool_writable(&mut self, pool: &Text) {
        if !self.unhurried.contains(pool) {
            self.at_once();
        }
    }

    /// A write of the same status that still waits could only meet a conflict.
    pub fn on_ledger_stored(&mut self, stored: &mut Write) {
        self.writes.retain(|write| write.target != stored.target || write.purpose != Purpose::Ledger);
        if !self.is_outdated {
            stored.then.drain(..).for_each(|write| self.writes.push_front(write));
        }
        if self.opening.remove(&stored.target) {
            self.hurry();
        }
    }

    /// Whether another plan follows within seconds, whatever happens.
    pub fn is_in_progress(&self) -> bool {
        self.activity == Activity::InProgress
    }

    /// A policy, pool or class changed, and what the last plan wanted may now be wrong.
    pub fn at_once(&mut self) {
        self.writes.clear();
        self.is_outdated = true;
        self.due = self.due.min(self.rested_for_news.max(Instant::now() + self.head_start));
    }

    pub fn within(&mut self, limit: Duration) {
        self.due = self.due.min(Instant::now() + limit);
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    /// The plan is returned without its writes, which are kept here.
    pub fn run(
        &mut self,
        snapshot: &mut Snapshot,
        judgements: &Judgements,
        observations: &Observations,
        namespace: &str,
        linger: SignedDuration,
    ) -> Plan {
        let now = Timestamp::now();
        // They may be large, and need not be in memory beside those that take their place.
        self.writes.clear();
        let mut plan = rollout::plan(snapshot, judgements, observations, now);
        let upkeep = revisions::upkeep(snapshot, now, linger);
        let published = if snapshot.is_live(&Feed::ConfigMap) { publish(snapshot, namespace) } else { None };
        (self.writes, self.is_outdated) = (std::mem::take(&mut plan.writes).into(), false);
        self.writes.extend(rollback::automatic(snapshot, judgements, now));
        self.writes.extend(published.into_iter().chain(upkeep.writes).chain(adoption::writes(snapshot)));
        upkeep.forget.iter().for_each(|(class, revision)| snapshot.forget_revision(class, revision));

        (self.well, self.unhurried) = (std::mem::take(&mut plan.well), std::mem::take(&mut plan.gates.unhurried));
        let narrow = plan.statuses.iter().filter(|(policy, _)| !plan.turns.0.contains_key(policy));
        let slots = narrow.flat_map(|(policy, it)| it.rollout.slots.iter().map(move |slot| (policy, slot)));
        self.in_progress = slots.clone().map(|(_, slot)| slot.claim.as_str().into()).collect();
        let opened = slots
            .filter(|(_, slot)| slot.started_at == now && plan.gates.states.contains_key(&slot.pool.as_str().into()));
        self.opening = opened.map(|(policy, _)| Target::Policy(policy.clone())).collect();

        // Timeouts, soaks and windows pass with no event to tell of it.
        let in_progress = upkeep.lingering
            || !plan.turns.0.is_empty()
            || plan.all_statuses(snapshot).any(|(_, status)| status.in_progress > 0);
        let waiting = plan
            .statuses
            .values()
            .any(|status| status.waiting.values().sum::<usize>() > WaitReason::Observing.count_in(status));
        // Such a write may meet a conflict, and its next try must not wait for a long rest.
        let is_urgent = self.writes.iter().any(is_urgent);
        self.activity = if in_progress {
            Activity::InProgress
        } else if waiting || is_urgent {
            Activity::Waiting
        } else {
            Activity::Idle
        };
        plan
    }

    /// Sets the time of the next plan, by all that this one cost.
    pub fn rest(&mut self, took: Duration, claims: usize) {
        let (now, claims, second) = (Instant::now(), u32::try_from(claims).unwrap_or(u32::MAX), Duration::from_secs(1));
        let (rest, period) = match self.activity {
            Activity::Idle => ((Duration::from_millis(1) * claims).min(second * 10), second * 30),
            Activity::Waiting => ((took * 50).min(second), second * 5),
            Activity::InProgress => ((took * 50).min(second * 3 / 2), second),
        };
        // Plans get about a fifth of the time. The last second's unused share lets a few follow each other at once.
        let unused_since = self.rested_for_news.max(now.checked_sub(second).unwrap_or(now));
        (self.rested, self.rested_for_news) = (now + rest, (unused_since + took * 5).min(now + rest.min(second)));
        (self.due, self.head_start) = (now + rest.max(period), HEAD_START * claims);
    }

    /// A standby plans nothing, but must not hoard the revisions that the leader collects.
    pub fn stand_by(&mut self, snapshot: &mut Snapshot, linger: SignedDuration) {
        let forget = revisions::upkeep(snapshot, Timestamp::now(), linger).forget;
        for (class, revision) in &forget {
            snapshot.forget_revision(class, revision);
        }
        self.due = Instant::now() + Duration::from_secs(30);
    }
}
