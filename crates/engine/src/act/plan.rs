//! The planner: from verdicts and policies to the next writes.
//!
//! It works in two moves. Each policy's [`Ledger`](nodedrift_api::ledger::Ledger) is advanced and
//! stored; hand-offs, gates and repairs are derived from the *stored* ledgers only. So nothing is
//! done to a node before its slot is on record, and any replica can carry on from any point.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nodedrift_api::{Claim, GroupKind, Text, policy::DriftPolicyStatus};

use super::{avoid, gate, handoff, ledger, prepare, provider_hash, repair, stops};
use crate::{
    decide::{
        Judgements,
        rollout::{
            Wait, eligibility,
            fleet::Fleet,
            scheduler,
            share::{Coverage, Share},
            slot, status,
        },
    },
    karpenter::{gate::Gate, handoff::HandOff},
    observe::{Ask, ControllerConfigMap, Feed, Observations, ProbesByAsker, Snapshot},
    write::{Purpose, Target, Write},
};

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
    /// By policy, the few claims that go next.
    pub next: BTreeMap<Text, Vec<Text>>,
    pub probes: ProbesByAsker,
    /// By their text.
    pub queries: BTreeMap<String, Ask>,
    /// Pools that should have a gate, and the state of each.
    pub gates: BTreeMap<Text, Gate>,
}

/// A part of the plan: what it says of some policies, and of their pools, claims and Nodes.
#[derive(Clone, Debug, Default)]
pub struct PartialPlan {
    pub writes: Vec<Write>,
    pub probes: ProbesByAsker,
    pub coverage: Coverage,
}

/// Half a picture would look like deleted policies and vanished nodes.
fn sees_everything(snapshot: &Snapshot) -> bool {
    let feeds = [Feed::Claims, Feed::Nodes, Feed::Policies, Feed::ConfigMap, Feed::Kind(GroupKind::pool())];
    feeds.iter().all(|feed| snapshot.is_known(feed))
}

pub fn plan(snapshot: &Snapshot, judgements: &Judgements, observations: &Observations, now: Timestamp) -> Plan {
    let lone_hosts = snapshot.config_map.as_ref().map(ControllerConfigMap::lone_hosts);
    let fleet = Fleet::new(snapshot, judgements, observations, lone_hosts.as_ref(), now);
    if !sees_everything(snapshot) {
        return Plan { writes: only_stop(&fleet), ..Plan::default() };
    }
    let (mut plan, holds) = plan_share(&fleet, &Share::everything(&fleet));
    plan.writes.extend(repair::release_orphans(snapshot));
    plan.writes.extend(prepare::withdrawals(&fleet, &plan.waits, &plan.statuses));
    // Last, since there may be thousands of each.
    plan.writes.extend(holds);
    plan.writes.extend(gate::lift_stray_holds(&fleet));
    plan.writes.extend(avoid::writes(&fleet, &plan.waits));
    plan.waits.extend(
        fleet.ungoverned.iter().map(|claim| (claim.meta.name.clone(), eligibility::without_policy(&fleet, claim))),
    );
    plan
}

/// Plans for these policies only, which in a large fleet is far quicker. It has no write that [`plan`] would not have.
pub fn plan_for(
    policies: &BTreeSet<Text>,
    snapshot: &Snapshot,
    judgements: &Judgements,
    observations: &Observations,
    now: Timestamp,
) -> PartialPlan {
    if !sees_everything(snapshot) {
        return PartialPlan::default();
    }
    let lone_hosts = snapshot.config_map.as_ref().map(ControllerConfigMap::lone_hosts);
    let fleet = Fleet::new(snapshot, judgements, observations, lone_hosts.as_ref(), now);
    let share = Share::of(&fleet, policies);
    let (Plan { mut writes, probes, .. }, holds) = plan_share(&fleet, &share);
    let coverage = share.coverage(&fleet);
    // A pause of everything is copied to every pool and policy.
    writes.retain(|write| write.purpose != Purpose::Stop || coverage.includes(write));
    writes.extend(holds);
    PartialPlan { writes, probes, coverage }
}

/// The writes of holds on Nodes are returned apart, for the caller to put behind its own.
fn plan_share<'a>(fleet: &Fleet<'a>, share: &Share<'_, 'a>) -> (Plan, Vec<Write>) {
    let (mut plan, mut holds) = (Plan::default(), Vec::new());
    plan.gates = gate::plan(fleet, share.pools.iter().copied(), &mut plan.writes, &mut holds, &mut plan.probes);
    for claim in share.claims.iter().filter(|claim| !claim.meta.deleting) {
        plan.writes.extend(handoff::write(fleet, claim).or_else(|| provider_hash::write(fleet, claim)));
    }
    repair::plan(fleet, share.claims.iter().copied(), &mut plan.writes, &mut plan.probes);
    plan.writes.extend(stops::writes(fleet.snapshot));

    for scope in &share.scopes {
        let name = &scope.policy.meta.name;
        let probes = plan.probes.entry(Target::Policy(name.clone())).or_default();
        let (mut ledger, mut events) = slot::advance(fleet, scope, probes);
        let waits = scheduler::fill(fleet, scope, &mut ledger, &mut events, probes);
        let status = status::summarize(fleet, scope, ledger, &waits);
        plan.writes.extend(stops::copy_halt(scope));
        plan.writes.extend(ledger::write(scope.policy, &status).map(|write| write.with_events(events)));
        plan.time_left.extend(status::time_left(scope.policy, &status).map(|left| (name.clone(), left)));
        plan.statuses.insert(name.clone(), status);
        plan.next.insert(name.clone(), scheduler::next_up(fleet, &waits));
        for query in &scope.policy.spec.rollout.health.queries {
            let ask = plan.queries.entry(query.query.clone()).or_insert(scope.ask);
            *ask = scope.ask.max(*ask);
        }
        plan.waits.extend(waits);
    }
    plan.writes.extend(prepare::requests(fleet, &plan.waits));
    (plan, holds)
}

/// What is safe while some feed is down: every open gate shuts, and a hand-off is taken back if its policy is stopped,
/// or if we could not see that it was.
fn only_stop(fleet: &Fleet) -> Vec<Write> {
    let snapshot = fleet.snapshot;
    let gates = snapshot.pools().filter_map(|(_, pool)| match Gate::of(pool) {
        Gate::Open(_) => gate::shut_blindly(pool),
        Gate::Lost => gate::set(pool, 0, fleet.now),
        Gate::Absent if fleet.all_paused => gate::set(pool, 0, fleet.now),
        Gate::Absent | Gate::Shut => None,
    });
    let sees_pauses = snapshot.is_known(&Feed::Policies) && snapshot.is_known(&Feed::ConfigMap);
    let is_stopped = |claim: &&Claim| {
        !sees_pauses
            || fleet.shut_by_another(claim).is_some()
            || fleet.stored_slot(claim).is_none_or(|(scope, _)| scope.closed.is_some())
    };
    let claims = snapshot.claims.values().filter(|claim| !claim.meta.deleting && HandOff::of(claim).is_recorded());
    gates.chain(claims.filter(is_stopped).filter_map(|claim| handoff::stop(fleet, claim))).collect()
}
