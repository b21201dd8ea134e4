//! Decides when to plan, and holds the writes and the reads that the latest plans want.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::Text;
use nodedrift_engine::{
    act::{self, PartialPlan, Plan, adoption, publish, revisions},
    decide::{Judgements, rollout::WaitReason},
    observe::{Feed, Observations, Policy, ProbesByAsker, Snapshot},
    write::{Purpose, Target, Write},
};
use tokio::time::Instant;

use super::pace::{Activity, Pace};

/// With no more nodes than this in progress, a policy's whole rollout waits for each plan. So it gets plans of its own.
const FEW: usize = 5;

/// These keep Karpenter from nodes, or let it at them.
pub(crate) fn is_urgent(write: &Write) -> bool {
    matches!(write.purpose, Purpose::Gate | Purpose::Handoff)
}

pub(crate) struct Planning {
    pub writes: VecDeque<Write>,
    /// One of them had to give way to another write on its object.
    pub overtaken: bool,
    pub probes: ProbesByAsker,
    due: Instant,
    pace: Pace,
    /// The policies that wait for a plan of their own, and when it is due.
    partial: Option<(BTreeSet<Text>, Instant)>,
    partial_pace: Pace,
    activity: Activity,
}

impl Planning {
    pub fn new() -> Self {
        Self {
            writes: VecDeque::new(),
            overtaken: false,
            probes: ProbesByAsker::new(),
            partial: None,
            partial_pace: Pace::new(Instant::now()),
            due: Instant::now(),
            pace: Pace::new(Instant::now()),
            activity: Activity::Idle,
        }
    }

    pub fn soon(&mut self) {
        self.due = self.due.min(self.pace.after_change(Instant::now()));
    }

    /// A node in progress, or the next one, may be able to go on.
    pub fn on_progress(&mut self) {
        self.due = self.due.min(self.pace.after_progress(Instant::now()));
    }

    /// Likewise, for a node of this policy.
    pub fn on_progress_of(&mut self, policy: &Policy) {
        if policy.status.rollout.slots.len() > FEW {
            return self.on_progress();
        }
        let due = self.partial_pace.after_progress(Instant::now());
        self.partial.get_or_insert((BTreeSet::new(), due)).0.insert(policy.meta.name.clone());
        self.soon();
    }

    /// The policy's status has just been written, so a write of it that still waits could only meet a conflict.
    pub fn on_ledger_stored(&mut self, policy: &Target) {
        self.writes.retain(|write| write.target != *policy || write.purpose != Purpose::Ledger);
    }

    /// Whether another plan follows within seconds, whatever happens.
    pub fn is_in_progress(&self) -> bool {
        self.activity == Activity::InProgress
    }

    /// A policy, pool or class changed, and what the last plan wanted may now be wrong.
    pub fn at_once(&mut self) {
        self.writes.clear();
        self.due = self.due.min(self.pace.after_edit(Instant::now()));
    }

    pub fn within(&mut self, limit: Duration) {
        self.due = self.due.min(Instant::now() + limit);
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    pub fn partial_due(&self) -> Option<Instant> {
        self.partial.as_ref().map(|(_, due)| *due)
    }

    /// Plans for the policies that wait for a plan of their own. What was planned for the others stands.
    pub fn run_partial(&mut self, snapshot: &Snapshot, judgements: &Judgements, observations: &Observations) {
        let Some((policies, _)) = self.partial.take() else { return };
        let PartialPlan { writes, probes, coverage } =
            act::plan_for(&policies, snapshot, judgements, observations, Timestamp::now());
        self.writes.retain(|write| !coverage.includes(write));
        writes.into_iter().rev().for_each(|write| self.writes.push_front(write));
        self.probes.extend(probes);
    }

    pub fn rest_after_partial(&mut self, took: Duration) {
        self.partial_pace.pay(Instant::now(), took);
    }

    /// The plan is returned without its writes and probes, which are kept here.
    pub fn run(
        &mut self,
        snapshot: &mut Snapshot,
        judgements: &Judgements,
        observations: &Observations,
        namespace: &str,
        linger: SignedDuration,
    ) -> Plan {
        let now = Timestamp::now();
        let mut plan = act::plan(snapshot, judgements, observations, now);
        let upkeep = revisions::upkeep(snapshot, now, linger);
        let published = if snapshot.is_live(&Feed::ConfigMap) { publish(snapshot, namespace) } else { None };
        (self.probes, self.partial) = (std::mem::take(&mut plan.probes), None);
        self.writes = std::mem::take(&mut plan.writes).into();
        self.writes.extend(published.into_iter().chain(upkeep.writes).chain(adoption::writes(snapshot)));
        upkeep.forget.iter().for_each(|(class, revision)| snapshot.forget_revision(class, revision));

        // Timeouts, soaks and windows pass with no event to tell of it.
        let in_progress = upkeep.lingering || plan.statuses.values().any(|status| status.in_progress > 0);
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
        self.due = self.pace.planned(Instant::now(), took, claims, self.activity);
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
