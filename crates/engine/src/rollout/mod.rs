//! The planner: from verdicts and policies to the next writes.
//!
//! It works in two moves. Each policy's [`Ledger`](nodedrift_api::ledger::Ledger) is advanced and
//! stored; hand-offs, gates and repairs are derived from the *stored* ledgers only. So nothing is
//! done to a node before its slot is on record, and any replica can carry on from any point.

mod cure;
mod drain;
pub mod gate;
mod governed;
pub mod handoff;
mod progress;
pub mod provider_hash;
pub mod repair;
mod start;
mod status;

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use nodedrift_api::{GroupKind, Pod, Text, policy::DriftPolicyStatus};

use self::governed::Fleet;
use crate::{Feed, Judgements, Snapshot, Target, Write};

/// Why a drifted node is not being cured now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub reason: &'static str,
    pub detail: String,
}

impl Wait {
    fn new(reason: &'static str, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }

    /// Whether somebody chose this wait, so that it is no cause for an alert.
    pub fn is_deliberate(&self) -> bool {
        matches!(self.reason, "Paused" | "WindowClosed" | "ImageTooYoung" | "ReasonNotSelected")
    }
}

/// What the planner cannot learn from watches.
#[derive(Clone, Debug, Default)]
pub struct Feedback {
    /// The pods of each Node in [`Plan::probes`], and when they were asked for.
    pub pods: HashMap<Text, (Timestamp, Vec<Pod>)>,
    /// Why the last write to an object failed.
    pub refusals: HashMap<Target, String>,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The most urgent first. Of several for one object, only the first can succeed.
    pub writes: Vec<Write>,
    /// By claim.
    pub waits: BTreeMap<Text, Wait>,
    /// By policy. The rollout of hosts that no policy selects has an empty name.
    pub statuses: BTreeMap<Text, DriftPolicyStatus>,
    /// By policy, where it can be estimated.
    pub time_left: BTreeMap<Text, jiff::SignedDuration>,
    /// Nodes whose pods must be listed.
    pub probes: Vec<Text>,
    /// Pools that should have a gate, and whether it is in place.
    pub gates: BTreeMap<Text, bool>,
}

pub fn plan(snapshot: &Snapshot, judgements: &Judgements, feedback: &Feedback, now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    // Half a picture would look like deleted policies and vanished nodes.
    let feeds = [Feed::Claims, Feed::Nodes, Feed::Policies, Feed::Control, Feed::Kind(GroupKind::pool())];
    if !feeds.iter().all(|feed| snapshot.is_known(feed)) {
        return plan;
    }
    let lone_hosts = snapshot.control.as_ref().map(crate::control::Control::lone_hosts);
    let fleet = Fleet::new(snapshot, judgements, feedback, lone_hosts.as_ref(), now);

    gate::plan(&fleet, &mut plan);
    for claim in snapshot.claims.values().filter(|claim| !claim.meta.deleting) {
        plan.writes.extend(handoff::write(&fleet, claim).or_else(|| provider_hash::write(&fleet, claim)));
    }
    repair::plan(&fleet, &mut plan);

    for governed in &fleet.governed {
        let (mut ledger, mut notes) = progress::advance(&fleet, governed, &mut plan.probes);
        let waits = start::fill(&fleet, governed, &mut ledger, &mut notes);
        let status = status::summarize(&fleet, governed, ledger, &waits, &plan.gates);
        plan.writes.extend(status::write(governed.policy, &status).map(|write| write.noting(notes)));
        plan.time_left
            .extend(status::time_left(governed.policy, &status).map(|left| (governed.policy.meta.name.clone(), left)));
        plan.statuses.insert(governed.policy.meta.name.clone(), status);
        plan.waits.extend(waits);
    }
    plan.waits
        .extend(fleet.ungoverned.iter().map(|claim| (claim.meta.name.clone(), cure::without_policy(&fleet, claim))));
    plan
}
