//! The fleet, sorted by which policy governs which claim and gates which pool. It goes by stored ledgers only.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use jiff::Timestamp;
use nodedrift_api::{Claim, ClassRef, Labels, Text, ledger::Slot, names};

use super::{
    queries::QueryResults,
    scope::{PolicyScope, old_karpenter, unknown_fields},
    standing::{self, Standing},
    wait::Wait,
};
use crate::{
    decide::{
        checks::Inputs,
        judge::{Judgement, Judgements},
        verdict::{Check, Status},
        versions::of_kubelet,
    },
    observe::{Ask, Observations, Policy, Snapshot, Stops, stops::copied_halt},
};

/// What a goal depends on: the claim's pool, class, image and policy.
pub(crate) type GoalKey<'a> = (Option<&'a str>, &'a ClassRef, &'a Text, Option<&'a Text>);

pub(crate) struct Fleet<'a> {
    pub snapshot: &'a Snapshot,
    pub observations: &'a Observations,
    pub now: Timestamp,
    pub scopes: Vec<PolicyScope<'a>>,
    /// Drifted claims that nothing governs.
    pub ungoverned: Vec<&'a Claim>,
    /// By `nodedrift pause --all`.
    pub all_paused: bool,
    /// Thousands of claims share a few goals.
    pub goals: std::cell::RefCell<HashMap<GoalKey<'a>, String>>,
    judgements: &'a Judgements,
    by_pool: HashMap<&'a str, Vec<&'a Claim>>,
    /// The positions of the policies that select each set of labels that a launched claim has.
    by_labels: HashMap<&'a Labels, Vec<usize>>,
    /// Stored slots by their claim's UID, with the position of their policy.
    slots: HashMap<&'a str, (usize, &'a Slot)>,
    /// The positions of the policies that gate each pool.
    gates: HashMap<&'a str, BTreeSet<usize>>,
}

/// The positions of the policies that select these labels.
fn selecting(snapshot: &Snapshot, labels: &Labels) -> Vec<usize> {
    let policies = snapshot.policies.iter().enumerate();
    policies.filter(|(_, policy)| policy.selector.matches(labels)).map(|(at, _)| at).collect()
}

impl<'a> Fleet<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        judgements: &'a Judgements,
        observations: &'a Observations,
        lone_hosts: Option<&'a Policy>,
        now: Timestamp,
    ) -> Self {
        let (copies, all_paused) = (Stops::in_copies(snapshot), Stops::in_force(snapshot).paused_by());
        let blank = |policy: &'a Policy| PolicyScope {
            policy,
            members: Vec::new(),
            outranked: BTreeMap::new(),
            problems: Vec::new(),
            limit: 0,
            closed: None,
            ask: Ask::Parse,
            queries: QueryResults::default(),
            standing: None,
            all_paused: all_paused.clone(),
            copied_halt: if policy.is_implicit() { copies.hosts_halt.clone() } else { copied_halt(&policy.meta) },
        };
        let scopes = snapshot.policies.iter().chain(lone_hosts).map(blank).collect();
        let mut by_pool = HashMap::<_, Vec<_>>::default();
        for claim in snapshot.claims.values() {
            by_pool.entry(claim.pool().unwrap_or_default()).or_default().push(claim);
        }
        let mut fleet = Self {
            snapshot,
            observations,
            now,
            scopes,
            ungoverned: Vec::new(),
            all_paused: all_paused.is_some(),
            goals: std::cell::RefCell::default(),
            judgements,
            by_pool,
            by_labels: HashMap::default(),
            slots: HashMap::default(),
            gates: HashMap::default(),
        };
        let mut by_labels = HashMap::default();
        for claim in snapshot.claims.values().filter(|claim| claim.is_launched()) {
            let labels = &claim.meta.labels;
            fleet.assign(claim, by_labels.entry(labels).or_insert_with(|| selecting(snapshot, labels)));
        }
        fleet.by_labels = by_labels;

        for (at, scope) in fleet.scopes.iter_mut().enumerate() {
            let policy = scope.policy;
            scope.problems = policy
                .problems
                .iter()
                .cloned()
                .chain(unknown_fields(snapshot, scope))
                .chain(old_karpenter(snapshot, scope))
                .chain(standing::cycle(snapshot, policy))
                .collect();
            // A node and its replacement overlap for a while, and must not count twice.
            scope.limit = policy.max_unavailable(scope.members.iter().filter(|claim| !claim.is_leaving()).count());
            scope.standing = Standing::of(snapshot, judgements, policy, &scope.members);
            scope.consult_queries(judgements, observations, now);
            scope.closed = scope.closed_with(&policy.status.rollout, now);
            fleet.slots.extend(policy.status.rollout.slots.iter().map(|slot| (&*slot.uid, (at, slot))));
            if policy.gates() {
                let used: BTreeSet<_> =
                    scope.members.iter().filter(|c| snapshot.karpenter_in_charge(c)).filter_map(|c| c.pool()).collect();
                // An empty pool is gated too, before its first node can drift.
                let selects = |labels| {
                    snapshot.policies_for(labels).next().is_some_and(|first| first.meta.uid == policy.meta.uid)
                };
                let pools = snapshot
                    .pools()
                    .filter(|(current, pool)| used.contains(&*current.meta.name) || selects(&pool.labels));
                for (current, _) in pools {
                    fleet.gates.entry(&current.meta.name).or_default().insert(at);
                }
            }
        }
        fleet
    }

    fn assign(&mut self, claim: &'a Claim, selecting: &[usize]) {
        if let &[first, ref later @ ..] = selecting {
            self.scopes[first].members.push(claim);
            let winner = &self.snapshot.policies[first].meta.name;
            for &at in later {
                *self.scopes[at].outranked.entry(winner).or_default() += 1;
            }
            return;
        }
        let has_agent =
            || self.snapshot.node_of(claim).is_some_and(|node| node.annotation(names::AGENT_REPORT).is_some());
        let is_host = !self.snapshot.karpenter_in_charge(claim) && has_agent();
        let is_drifted = self.is_drifted(claim);
        match self.scopes.last_mut().filter(|last| is_host && last.policy.is_implicit()) {
            Some(lone_hosts) => lone_hosts.members.push(claim),
            None if is_drifted => self.ungoverned.push(claim),
            None => {}
        }
    }

    /// The DriftPolicy that governs the claim.
    pub fn policy_of(&self, claim: &'a Claim) -> Option<&'a Policy> {
        match self.by_labels.get(&claim.meta.labels) {
            Some(selecting) => selecting.first().map(|&at| &self.snapshot.policies[at]),
            None => self.snapshot.policies_for(&claim.meta.labels).next(),
        }
    }

    pub fn judgement(&self, claim: &Claim) -> Option<&'a Judgement> {
        if claim.meta.deleting { None } else { self.judgements.get(&claim.meta.name) }
    }

    pub fn is_drifted(&self, claim: &Claim) -> bool {
        self.judgement(claim).is_some_and(|judgement| judgement.verdict.status() == Status::Drifted)
    }

    /// Whether its kubelet is a minor version ahead of an API server that was turned back. Kubernetes does not support
    /// that, and the way back is proven, so it waits for no window, query, canary, step or other policy.
    pub fn is_urgent(&self, claim: &Claim) -> bool {
        let server = &self.snapshot.server;
        let is_ahead = |node| {
            let versions = of_kubelet(node).ok().zip(server.settled.as_ref());
            versions.is_some_and(|(kubelet, server)| kubelet.minor() > server.minor())
        };
        self.judgement(claim).is_some_and(|judgement| judgement.verdict.has_finding(Check::Version))
            && server.contender.is_none()
            && self.snapshot.node_of(claim).is_some_and(is_ahead)
    }

    /// Why a policy is closed, unless that does not bind this claim.
    pub fn binding<'w>(&self, closed: Option<&'w Wait>, claim: &Claim) -> Option<&'w Wait> {
        closed.filter(|wait| !(wait.reason.is_about_timing() && self.is_urgent(claim)))
    }

    /// For asking what the claim would be replaced by, or repaired to.
    pub fn inputs(&self, claim: &'a Claim) -> Inputs<'a> {
        Inputs {
            snapshot: self.snapshot,
            claim,
            class: self.snapshot.launch_class(claim),
            recorded: None,
            now: self.now,
        }
    }

    /// Launched or not, and whichever policy governs them.
    pub fn claims_in(&self, pool: &str) -> &[&'a Claim] {
        self.by_pool.get(pool).map_or(&[], Vec::as_slice)
    }

    /// The claim that a slot was opened for, unless it is gone.
    pub fn claim_of(&self, slot: &Slot) -> Option<&'a Claim> {
        self.snapshot.claims.get(&slot.claim.as_str().into()).filter(|claim| *claim.meta.uid == slot.uid)
    }

    pub fn stored_slot(&self, claim: &Claim) -> Option<(&PolicyScope<'a>, &'a Slot)> {
        self.slots.get(&*claim.meta.uid).map(|&(at, slot)| (&self.scopes[at], slot))
    }

    pub fn gate_keepers(&self, pool: &str) -> impl Iterator<Item = &PolicyScope<'a>> {
        self.gates.get(pool).into_iter().flatten().map(|&at| &self.scopes[at])
    }

    pub fn wants_gate(&self, pool: &str) -> bool {
        self.all_paused || self.gates.contains_key(pool)
    }

    /// The lowest limit among the policies that gate the pool, and whose it is.
    pub fn strictest(&self, pool: &str) -> Option<(usize, &'a str)> {
        self.gate_keepers(pool).map(|keeper| (keeper.limit, &*keeper.policy.meta.name)).min()
    }

    pub fn is_gated(&self, claim: &Claim) -> bool {
        claim.pool().is_some_and(|pool| self.gates.contains_key(pool)) && self.snapshot.karpenter_in_charge(claim)
    }

    /// Where policies share a gated pool, the strictest wins.
    pub fn shut_by_another(&self, claim: &Claim) -> Option<Wait> {
        if !self.is_gated(claim) {
            return None;
        }
        let mut keepers = self.gate_keepers(claim.pool()?);
        let (name, wait) = keepers
            .find_map(|keeper| Some((&keeper.policy.meta.name, self.binding(keeper.closed.as_ref(), claim)?)))?;
        Some(Wait::new(wait.reason, format!("DriftPolicy/{name} also gates this pool: {}", wait.detail)))
    }
}
