//! How drift is cured. A policy stores its rollout as a [`Ledger`](nodedrift_api::ledger::Ledger): the changes that it
//! rolls out, its step, and a slot for each node in progress.
//!
//! [`plan`] works in two moves. [`advance`] works out each policy's next ledger, which is stored. The [`effects`] on nodes
//! and pools follow from the *stored* ledgers only. So nothing is done to a node before its slot is on record, and any
//! replica can carry on from any point.

mod admit;
mod after;
mod change;
mod conditions;
pub(crate) mod cure;
pub mod effects;
mod fleet;
mod health;
mod phase;
mod queries;
mod queue;
mod size;
mod slot;
mod status;
pub(crate) mod steps;
mod stored;
pub(crate) mod symptom;
mod turns;
mod wait;

use std::{borrow::Cow, collections::BTreeMap};

use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{GroupKind, Text, ledger::Phase, policy::DriftPolicyStatus, progress::Order};

use self::{
    admit::Terms,
    cure::replace,
    effects::gate::Gates,
    fleet::{Fleet, Scope},
    health::{Health, Sides},
    phase::Run,
    queue::{Candidates, Waits},
    turns::Place,
};
pub use self::{
    symptom::has_ailing_pod,
    wait::{Wait, WaitReason},
};
use crate::{
    detect::Judgements,
    observe::{Ask, ControllerConfigMap, Feed, Observations, Policy, Snapshot, Turns},
    write::Write,
};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The most urgent first. Of several for one object, only the first can succeed.
    pub writes: Vec<Write>,
    /// By claim, except for the policies that sit this plan out.
    pub waits: BTreeMap<Text, Wait>,
    /// By policy, likewise. The rollout of hosts that no policy selects has an empty name. Workloads that give no trouble
    /// are most of a status, and are left out.
    pub statuses: BTreeMap<Text, DriftPolicyStatus>,
    /// By policy, where it can be estimated.
    pub time_left: BTreeMap<Text, SignedDuration>,
    /// By policy, the few claims that go next.
    pub next: BTreeMap<Text, Vec<Text>>,
    /// Whether some rollout has work, so that [`Feed::OF_PODS`] must be followed.
    pub needs_pods: bool,
    /// By their text.
    pub queries: BTreeMap<String, Ask>,
    pub gates: Gates,
    /// The rollouts' new Nodes on which no pod ails. Once one does, the next plan is urgent.
    pub well: HashSet<Text>,
    /// For the next plan's observations.
    pub turns: Turns,
}

impl Plan {
    /// Each policy's next status, or the stored one if it sat this plan out. None if the plan could not see enough.
    pub fn all_statuses<'a>(
        &'a self,
        snapshot: &'a Snapshot,
    ) -> impl Iterator<Item = (&'a Text, &'a DriftPolicyStatus)> {
        let policies = if sees_enough(snapshot) { &snapshot.policies[..] } else { &[] };
        let stored = policies.iter().map(|policy| (&policy.meta.name, &policy.status));
        self.statuses.iter().chain(stored.filter(|(name, _)| !self.statuses.contains_key(*name)))
    }
}

/// Half a picture would look like deleted policies and vanished nodes.
fn sees_enough(snapshot: &Snapshot) -> bool {
    let feeds = [Feed::Claims, Feed::Nodes, Feed::Policies, Feed::ConfigMap, Feed::Kind(GroupKind::pool())];
    feeds.iter().all(|feed| snapshot.is_known(feed))
}

/// From verdicts and policies to the next writes.
pub fn plan(snapshot: &Snapshot, judgements: &Judgements, observations: &Observations, now: Timestamp) -> Plan {
    let lone_hosts = snapshot.config_map.as_ref().map(ControllerConfigMap::lone_hosts);
    let mut fleet = Fleet::new(snapshot, judgements, observations, lone_hosts.as_ref(), now);
    if !sees_enough(snapshot) {
        return Plan { writes: effects::only_stop(&fleet), ..Plan::default() };
    }
    for at in 0..fleet.scopes.len() {
        if let Some(migrated) = stored::migrate(&fleet, &fleet.scopes[at]) {
            fleet.scopes[at].stored = Cow::Owned(migrated);
        }
    }

    let (fleet, mut plan, mut cleared) = (&fleet, Plan::default(), HashSet::default());
    let sides = Sides::of(fleet);
    for position in (0..fleet.scopes.len()).filter(|at| !stored::must_wait(fleet, &fleet.scopes[*at])) {
        cleared.extend(plan_policy(&mut plan, fleet, &sides, position));
    }
    for scope in &fleet.scopes {
        let Policy { meta, status: stored, .. } = scope.policy;
        let left = status::time_left(scope, plan.statuses.get(&meta.name).unwrap_or(stored), now);
        plan.time_left.extend(left.map(|left| (meta.name.clone(), left)));
    }
    plan.well = sides.well;
    plan.waits.extend(fleet.ungoverned.iter().map(|it| (it.meta.name.clone(), admit::without_policy(fleet, it))));
    let ledgers = std::mem::take(&mut plan.writes);
    (plan.writes, plan.gates) = effects::writes(fleet, &cleared, ledgers, &plan.statuses, &plan.waits);
    plan
}

/// Adds what one policy is to store. Returns the UIDs of its claims that may start.
fn plan_policy(plan: &mut Plan, fleet: &Fleet, sides: &Sides, position: usize) -> HashSet<Text> {
    let scope = &fleet.scopes[position];
    let Policy { meta, spec, .. } = scope.policy;
    let name = || meta.name.clone();
    for query in &spec.rollout.health.queries {
        let ask = plan.queries.entry(query.query.clone()).or_insert(scope.ask);
        *ask = scope.ask.max(*ask);
    }
    let may_start = may_start(fleet, scope);
    let may_sit_out = turns::may_sit_out(fleet, scope, &may_start) && sides.are_well(fleet, position);
    let place = Place::of(fleet, scope, &plan.turns, may_sit_out);
    if let Some(turn) = place.sits_out() {
        plan.turns.0.insert(name(), turn);
        plan.needs_pods = true;
        return may_start;
    }

    let mut run = Run::new(fleet, scope);
    let waits = advance(&mut run, sides, position, &may_start);
    let is_halted = run.ledger.halt.is_some();
    plan.needs_pods |= is_halted
        || !run.ledger.slots.is_empty()
        || (!run.ledger.changes.is_empty() && waits.values().any(|wait| !wait.reason.is_hopeless()));
    let (mut status, write) = status::summarize(run, &waits);
    let (turn, write) = place.pace(fleet, scope, write, &status);
    plan.turns.0.extend(turn.map(|turn| (name(), turn)));
    plan.writes.extend(write.map(|write| effects::hand_off::follow(write, fleet, &status)));
    status.rollout.workloads.retain(|_, workload| workload.trouble.is_some());
    plan.statuses.insert(name(), status);
    plan.next.insert(name(), queue::next_up(fleet, &waits));
    plan.waits.extend(waits);
    // A halt does not wait to be stored.
    if is_halted { HashSet::default() } else { may_start }
}

/// Takes one policy's rollout a step further. Returns why each of its other drifted nodes waits.
fn advance(run: &mut Run, sides: &Sides, position: usize, may_start: &HashSet<Text>) -> Waits {
    let (fleet, scope) = (run.fleet, run.scope);

    // What is being rolled out? A halt ends if its change is undone or resumed, and any other edit starts afresh.
    change::settle_halt(run);
    change::track(run);

    // How do the new nodes fare? Those in progress move on, and a failure halts the rollout. A command leaves that to the
    // controller, so that it tells the same story.
    let mut health = Health::default();
    if !fleet.is_command() {
        health = health::judge(run, sides, position);
        steps::gather_evidence(run, &health);
        slot::advance(run, &health, may_start);
    }

    // Which of the other drifted nodes could go at all?
    let in_progress: HashSet<_> = run.ledger.slots.iter().map(|slot| &*slot.uid).collect();
    let (mut candidates, mut waits) = (Candidates::new(), Waits::new());
    for (pool, claims) in &scope.drifted {
        let (terms, queue) =
            (Terms::new(fleet, scope, &run.ledger, pool), candidates.entry(pool.to_string()).or_default());
        for claim in claims.iter().filter(|claim| !in_progress.contains(&*claim.meta.uid)) {
            match terms.admit(claim, None) {
                Ok(candidate) => queue.push_back(candidate),
                Err(wait) => drop(waits.insert(claim.meta.name.clone(), wait)),
            }
        }
    }
    if let Some(progress) = run.ledger.progress.as_mut().filter(|progress| progress.after != Order::Waived) {
        let is_unshown = waits.values().any(|wait| wait.reason == WaitReason::AwaitingPolicy && wait.remedy.is_some());
        progress.after = if is_unshown { Order::Unshown } else { Order::Binding };
    }

    // Has the step passed? Then as many start as it and the policy's limits allow.
    steps::advance(run, &health, |pool| candidates.get(pool).is_some_and(|queue| !queue.is_empty()));
    queue::fill(run, sides, candidates, &mut waits);

    // Note what the next look needs. With nothing left to do, the rollout is over.
    replace::note_arrivals(fleet, &mut run.ledger);
    replace::date_images(fleet, scope, &mut run.ledger);
    after::record(run);
    change::finish(run);
    waits
}

/// The UIDs of the claims whose stored slots let them start right now. This does not wait for the ledger to catch up with
/// a pause, a closed window or an edit.
fn may_start<'a>(fleet: &Fleet<'a>, scope: &Scope<'a>) -> HashSet<Text> {
    let mut terms = BTreeMap::new();
    let slots = scope.stored.slots.iter().filter(|slot| matches!(slot.phase, Phase::Requested | Phase::Working));
    let admitted = slots.filter_map(|slot| {
        let claim = fleet
            .claim_of(slot)
            .filter(|it| scope.drifted_in(&slot.pool).iter().any(|ours| std::ptr::eq(*ours, *it)))?;
        let terms = terms.entry(&slot.pool).or_insert_with(|| Terms::new(fleet, scope, &scope.stored, &slot.pool));
        terms.admit(claim, Some(slot)).ok().map(|_| claim.meta.uid.clone())
    });
    admitted.collect()
}
