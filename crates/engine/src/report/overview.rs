//! One policy's rollout as an operator follows it. `status -o json` prints this, so keys may be added, and never
//! removed.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{
    Claim,
    change::Difference,
    ledger::{Halt, Method, Phase, Slot},
    policy::RolloutPhase,
    progress::WatchedWorkload,
    safeguards::QueryStatus,
};
use serde::Serialize;

use super::{
    advice,
    outlook::{Outlook, Turn},
};
use crate::{
    observe::{self, Policy},
    rollout::steps,
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview<'a> {
    /// Empty for the hosts that no policy selects.
    pub policy: &'a str,
    /// The reason of its `Progressing` condition, or empty before the controller has written one.
    pub state: &'a str,
    /// The message of that condition.
    pub message: &'a str,
    /// As in the policy's status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<RolloutPhase>,
    /// Each as `{pool, from, to, fields}`.
    pub changes: Vec<&'a Difference>,
    /// Who paused it and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<&'a str>,
    /// The nodes that run the change which has halted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub halted_nodes: Vec<Named<'a>>,
    /// `{reason, message, at, pool}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halt: Option<&'a Halt>,
    /// `{number, of, done, wanted, awaitsApproval, approvedBy}`. A `number` above `of` means the nodes after the last
    /// step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<Position<'a>>,
    /// How many nodes are.
    pub done: usize,
    /// The nodes of this rollout: done, lost, in flight and waiting.
    pub total: usize,
    /// Each as `{name, node, method, stage, since, successor, note, soak}`, where a `soak` is `{seconds, ends,
    /// heldSince}`.
    pub in_flight: Vec<Flight<'a>>,
    /// The nodes that go next, each as `{name, node}`.
    pub next: Vec<Named<'a>>,
    /// How many nodes wait, by the reason.
    pub waiting: &'a BTreeMap<String, usize>,
    /// Each as `{name, state, detail}`, where `state` is `Healthy`, `Recovering` or `Unhealthy`.
    pub workloads: Vec<Workload<'a>>,
    /// Each as `{name, state, detail}`, where `state` is `Idle`, `Passing`, `Failing`, `Unknown` or `Invalid`.
    pub queries: &'a [QueryStatus],
    /// An estimate, as text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_left: Option<&'a str>,
    /// What somebody has to do for it to go on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Position<'a> {
    /// Counted from 1. One more than `of` is the rest of the nodes.
    pub number: usize,
    pub of: usize,
    pub done: usize,
    pub wanted: usize,
    pub awaits_approval: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_by: Option<&'a str>,
    /// Each step as the policy has it.
    #[serde(skip)]
    pub all: &'a [observe::step::Step],
}

#[derive(Debug, Serialize)]
pub struct Named<'a> {
    /// The claim's.
    pub name: &'a str,
    /// Empty where there is none.
    pub node: &'a str,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Flight<'a> {
    #[serde(flatten)]
    pub named: Named<'a>,
    pub method: Method,
    pub stage: Phase,
    pub since: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak: Option<Soak>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Soak {
    pub seconds: i64,
    pub ends: Timestamp,
    /// Since when a health query has had no answer. That time does not count, so the end will move.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_since: Option<Timestamp>,
}

#[derive(Debug, Serialize)]
pub struct Workload<'a> {
    /// As `namespace/Kind/name`.
    pub name: &'a str,
    pub state: WorkloadState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum WorkloadState {
    Healthy,
    /// Less healthy than before, as is usual while its pods move.
    Recovering,
    /// It keeps further nodes from starting.
    Unhealthy,
}

impl<'a> Overview<'a> {
    pub fn of(outlook: &'a Outlook, policy: &'a Policy) -> Self {
        let (status, ledger) = (&policy.status, &policy.status.rollout);
        let progressing = policy.condition("Progressing");
        let (state, message) = progressing.map_or(("", ""), |condition| (&condition.reason, &condition.message));
        let (snapshot, waiting) = (outlook.snapshot, outlook.waiting(policy));
        let lost = ledger.failed.iter().filter(|name| snapshot.claim(name).is_none_or(Claim::is_gone));
        let is_ours = |claim: &&Claim| outlook.policy_of(claim).is_some_and(|its| its.meta.name == policy.meta.name);
        let halted_pool = ledger.halt.as_ref().map(|halt| &*halt.pool);
        let halted = snapshot
            .claims
            .values()
            .filter(|it| halted_pool.is_some_and(|pool| it.pool().is_none_or(|its| its == pool)));
        let remedy = |claim| match outlook.turn(claim) {
            Turn::Waiting(wait) if wait.remedy.is_some() && wait.reason.name() == state && is_ours(&claim) => {
                advice::for_wait(snapshot, Some(policy), wait, outlook.now)
            }
            _ => None,
        };
        let next = outlook.next(policy);
        let starting = next.iter().filter(|claim| matches!(outlook.turn(claim), Turn::Next)).count();
        Self {
            policy: &policy.meta.name,
            state,
            message,
            phase: status.phase,
            changes: ledger.changes.iter().map(|change| &change.what).collect(),
            pause: policy.condition("Paused").filter(|paused| paused.status == "True").map(|paused| &*paused.message),
            halted_nodes: halted
                .filter(|it| outlook.runs_halted_change(it))
                .map(|it| Named::of(outlook, &it.meta.name))
                .collect(),
            halt: ledger.halt.as_ref(),
            step: Position::of(policy),
            done: ledger.completed,
            total: ledger.completed + lost.count() + ledger.slots.len() + starting + waiting.values().sum::<usize>(),
            in_flight: ledger.slots.iter().map(|slot| Flight::of(outlook, policy, slot)).collect(),
            next: next.into_iter().map(|claim| Named::of(outlook, &claim.meta.name)).collect(),
            waiting,
            workloads: ledger.workloads.iter().map(|(name, watched)| Workload::of(name, watched)).collect(),
            queries: &status.health,
            time_left: status.estimated_time_left.as_deref(),
            action: snapshot
                .claims
                .values()
                .find_map(remedy)
                .or_else(|| advice::for_state(snapshot, policy, outlook.now)),
        }
    }

    /// Whether there is a rollout to follow.
    pub fn has_work(&self) -> bool {
        self.total > 0 || self.halt.is_some()
    }
}

impl<'a> Position<'a> {
    pub fn of(policy: &'a Policy) -> Option<Self> {
        let progress = policy.status.step.and(policy.status.rollout.progress.as_ref())?;
        Some(Self {
            number: progress.step,
            of: policy.steps.len(),
            all: &policy.steps,
            done: progress.done,
            wanted: progress.wanted,
            awaits_approval: progress.awaits_approval,
            approved_by: progress.approved_by.as_deref(),
        })
    }
}

impl std::fmt::Display for Position<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { number, of, done, wanted, .. } = self;
        if number > of {
            f.write_str("past the last step")
        } else {
            write!(f, "step {number} of {of}, with {done} of {wanted} done")
        }
    }
}

impl<'a> Named<'a> {
    fn of(outlook: &'a Outlook, name: &'a str) -> Self {
        let claim = outlook.snapshot.claim(name);
        let node = claim.and_then(|claim| outlook.snapshot.node_of(claim));
        Self { name, node: node.map_or("", |node| &node.meta.name) }
    }

    /// The Node's name, or the claim's where there is no Node.
    pub fn title(&self) -> &'a str {
        if self.node.is_empty() { self.name } else { self.node }
    }
}

impl<'a> Flight<'a> {
    fn of(outlook: &'a Outlook, policy: &Policy, slot: &'a Slot) -> Self {
        Self {
            named: Named::of(outlook, &slot.claim),
            method: slot.method,
            stage: slot.phase,
            since: slot.since,
            successor: slot.successor.as_deref(),
            note: slot.note.as_deref(),
            soak: Soak::of(policy, slot),
        }
    }
}

impl Soak {
    pub fn of(policy: &Policy, slot: &Slot) -> Option<Self> {
        if slot.phase != Phase::Soaking {
            return None;
        }
        let ledger = &policy.status.rollout;
        let (seconds, ends) = (steps::soak(policy, ledger, slot).as_secs(), steps::soak_end(policy, ledger, slot));
        Some(Self { seconds, ends, held_since: ledger.blind_since })
    }

    pub fn left(&self, now: Timestamp) -> SignedDuration {
        self.ends.duration_since(self.held_since.unwrap_or(now)).max(SignedDuration::ZERO)
    }
}

impl<'a> Workload<'a> {
    fn of(name: &'a str, watched: &'a WatchedWorkload) -> Self {
        let state = match (&watched.trouble, watched.worse_since) {
            (Some(_), _) => WorkloadState::Unhealthy,
            (None, Some(_)) => WorkloadState::Recovering,
            (None, None) => WorkloadState::Healthy,
        };
        Self { name, state, detail: watched.trouble.as_deref() }
    }
}
