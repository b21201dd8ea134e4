//! The fleet, sorted by which policy governs which claim and gates which pool. It goes by stored ledgers only.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;
use jiff::Timestamp;
use nodedrift_api::{
    Claim, ClassRef, GroupKind, Labels, Node, Pod, Text,
    ledger::{Halt, Ledger, Pause, Slot},
    names::{self, karpenter},
    policy::Action,
};

use super::{
    queries::QueryResults,
    wait::{Wait, WaitReason},
};
use crate::{
    detect::{Judgement, Judgements, Status, checks::Inputs},
    karpenter::{Pool, Release, blockers},
    model::spec::has_hidden_key,
    observe::{
        Ask, Observations, Observer, Policy, Snapshot, Stops,
        stops::{Kept, copied_halt},
    },
    value::FieldPath,
};

/// The pool whose change the claim is part of. Hosts have none, and go by their class.
pub(super) fn pool_name(claim: &Claim) -> Cow<'_, str> {
    let pool = claim.pool().filter(|_| &*claim.class.group != names::GROUP);
    pool.map_or_else(|| claim.class.to_string().into(), Cow::Borrowed)
}

/// A policy together with the claims that it governs.
pub(crate) struct Scope<'a> {
    pub policy: &'a Policy,
    /// Its stored ledger, in today's format.
    pub stored: Cow<'a, Ledger>,
    pub members: Vec<&'a Claim>,
    /// Those of them that are drifted, by pool, until they are gone.
    pub drifted: BTreeMap<Cow<'a, str>, Vec<&'a Claim>>,
    /// The policies that govern claims which this one selects, and how many.
    pub outranked: BTreeMap<&'a str, usize>,
    pub problems: Vec<String>,
    /// Its `maxUnavailable` as a number.
    pub limit: usize,
    /// A halt that its ledger may have lost, and a copy has kept.
    pub copied_halt: Option<Halt>,
    /// Its own pause, or that of everything.
    pub pause: Option<Wait>,
    pub window: Option<Wait>,
    /// Its queries run only while it has work.
    pub ask: Ask,
    pub queries: QueryResults,
    /// [`Self::closed_with`] its stored ledger.
    pub closed: Option<Wait>,
}

impl<'a> Scope<'a> {
    fn new(policy: &'a Policy, copies: &Stops, all_paused: Option<&Pause>, now: Timestamp) -> Self {
        let paused = |what: &str, pause: &Pause| Wait::new(WaitReason::Paused, format!("{what} is paused {pause}"));
        let all_paused = all_paused.map(|pause| paused("everything", pause));
        let window = (!policy.in_window(now)).then(|| {
            let next = policy.windows.iter().filter_map(|window| window.next_opening(now)).min();
            let next = next.map(|next| format!("the next window opens at {next}"));
            Wait::new(WaitReason::WindowClosed, next.as_deref().unwrap_or("no window opens again"))
        });
        Self {
            policy,
            stored: Cow::Borrowed(&policy.status.rollout),
            members: Vec::new(),
            drifted: BTreeMap::new(),
            outranked: BTreeMap::new(),
            problems: policy.problems.clone(),
            limit: 0,
            copied_halt: if policy.is_implicit() { copies.hosts_halt.clone() } else { copied_halt(policy) },
            pause: all_paused.or_else(|| Some(paused("the policy", &policy.pause(now)?))),
            window,
            ask: Ask::Parse,
            queries: QueryResults::default(),
            closed: None,
        }
    }

    /// Why it starts nothing, if its ledger is this one. What forbids comes before what only sets the pace.
    pub fn closed_with(&self, ledger: &Ledger) -> Option<Wait> {
        let copied_halt = self.copied_halt.as_ref().filter(|halt| !ledger.has_undone(halt));
        if !self.problems.is_empty() {
            Some(Wait::new(WaitReason::InvalidPolicy, self.problems.join("; ")))
        } else if let Some(halt) = ledger.halt.as_ref().or(copied_halt) {
            let name = self.policy.resume_argument();
            Some(Wait::new(
                WaitReason::Halted,
                format!("{}; to go on with the rollout, run `nodedrift resume {name}`", halt.message),
            ))
        } else if self.pause.is_none() && self.policy.spec.action == Action::Observe {
            Some(Wait::new(WaitReason::Observing, "the policy's action is Observe"))
        } else {
            self.pause.clone().or_else(|| self.window.clone()).or_else(|| self.queries.obstacle())
        }
    }

    /// Closed in a way that also calls off what has begun and can still be called off.
    pub fn is_stopped(&self) -> bool {
        self.closed.as_ref().is_some_and(|wait| !wait.reason.is_about_timing())
    }

    /// Open, or closed only by a health check, which may pass again at any moment.
    pub fn is_moving(&self) -> bool {
        self.closed.as_ref().is_none_or(|wait| wait.reason.is_about_health())
    }

    pub fn is(&self, other: &Self) -> bool {
        self.policy.meta.uid == other.policy.meta.uid
    }

    pub fn drifted_in(&self, pool: &str) -> &[&'a Claim] {
        self.drifted.get(pool).map_or(&[], Vec::as_slice)
    }

    /// Works out what follows from its members.
    fn settle(&mut self, snapshot: &Snapshot, observations: &Observations, now: Timestamp) {
        let policy = self.policy;
        self.problems.extend(self.unknown_fields(snapshot));
        if snapshot.karpenter == Release::TooOld
            && policy.spec.action == Action::Remediate
            && self.members.iter().any(|claim| snapshot.karpenter_in_charge(claim))
        {
            self.problems.push(Release::TOO_OLD.to_owned());
        }
        if policy.rolls_back() && snapshot.config_map.is_some() && !snapshot.settings.rollback {
            self.problems.push("rollout.onFailure: Rollback needs the chart's rollback.enabled".to_owned());
        }
        self.problems.extend(cycle(snapshot, policy));
        // A node and its replacement overlap for a while, and must not count twice.
        self.limit = policy.max_unavailable(self.members.iter().filter(|claim| !claim.is_leaving()).count());
        if !self.stored.slots.is_empty() || (self.closed_with(&self.stored).is_none() && !self.drifted.is_empty()) {
            self.ask = Ask::Run;
        }
        self.queries = QueryResults::of(policy, self.ask, observations, now);
        self.problems.extend(self.queries.problems());
        self.closed = self.closed_with(&self.stored);
    }

    /// Ignored paths that none of the selected kinds has: a typo would leave a field unignored.
    fn unknown_fields(&self, snapshot: &Snapshot) -> Vec<String> {
        let unknown = |check: &str, paths: &[FieldPath], kinds: &BTreeSet<GroupKind>| -> Vec<_> {
            let admits = |kind: &GroupKind, path: &FieldPath| {
                snapshot.schemas.get(kind).is_none_or(|schema| schema.admits(path))
            };
            // The parser added those with a hidden key, beside the paths that the user wrote.
            let unknown = paths.iter().filter(|path| !kinds.iter().any(|it| admits(it, path)) && !has_hidden_key(path));
            let object = if check == "nodePool" { "pool" } else { "class" };
            unknown
                .map(|path| format!("checks.{check}.ignoreFields: no selected {object} has a field {path}"))
                .collect()
        };
        let mut problems = unknown("nodePool", &self.policy.ignore_in_pool, &[GroupKind::pool()].into());
        if !self.policy.ignore.is_empty() && !self.members.is_empty() {
            let kinds = self.members.iter().map(|claim| &claim.class).map(ClassRef::group_kind).collect();
            problems.extend(unknown("nodeClass", &self.policy.ignore, &kinds));
        }
        problems
    }
}

/// Names a cycle of `rollout.after` that leads back to the policy.
fn cycle(snapshot: &Snapshot, policy: &Policy) -> Option<String> {
    let start = &*policy.meta.name;
    let (mut paths, mut seen) = (vec![vec![start]], BTreeSet::new());
    while let Some(path) = paths.pop() {
        let last = snapshot.policies.iter().find(|other| path.last() == Some(&&*other.meta.name));
        for (next, _) in last.into_iter().flat_map(|last| &last.after) {
            let longer = [&path[..], &[next.as_str()]].concat();
            if next == start {
                return Some(format!("rollout.after: a cycle: {}", longer.join(" after ")));
            } else if seen.insert(next) {
                paths.push(longer);
            }
        }
    }
    None
}

/// One pool, or the hosts of one class.
#[derive(Default)]
pub(super) struct Group<'a> {
    /// Launched or not, and whichever policy governs them.
    pub claims: Vec<&'a Claim>,
    pub pool: Option<&'a Pool>,
    /// The positions of the policies that gate it.
    keepers: BTreeSet<usize>,
    pub kept: Vec<Kept>,
}

pub(crate) struct Fleet<'a> {
    pub snapshot: &'a Snapshot,
    pub observations: &'a Observations,
    pub now: Timestamp,
    pub scopes: Vec<Scope<'a>>,
    /// Drifted claims that nothing governs.
    pub ungoverned: Vec<&'a Claim>,
    /// By `nodedrift pause --all`.
    pub all_paused: bool,
    judgements: &'a Judgements,
    groups: HashMap<Cow<'a, str>, Group<'a>>,
    /// The positions of the policies that select each set of labels that a launched claim has.
    by_labels: HashMap<&'a Labels, Vec<usize>>,
    /// By its claim's UID, the position of each stored slot's policy, and its own.
    slots: HashMap<Text, (usize, usize)>,
}

impl<'a> Fleet<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        judgements: &'a Judgements,
        observations: &'a Observations,
        lone_hosts: Option<&'a Policy>,
        now: Timestamp,
    ) -> Self {
        let copies = Stops::in_copies(snapshot);
        let all_paused = Stops::in_config_map(snapshot).or(copies.clone()).paused_by(now);
        let policies = snapshot.policies.iter().chain(lone_hosts);
        let mut fleet = Self {
            snapshot,
            observations,
            now,
            scopes: policies.map(|policy| Scope::new(policy, &copies, all_paused.as_ref(), now)).collect(),
            ungoverned: Vec::new(),
            all_paused: all_paused.is_some(),
            judgements,
            groups: HashMap::default(),
            by_labels: HashMap::default(),
            slots: HashMap::default(),
        };
        for (_, pool) in snapshot.pools() {
            // An empty pool is gated too, before its first node can drift.
            let first = snapshot.policies.iter().position(|policy| policy.selector.matches(&pool.labels));
            let keepers = first.into_iter().filter(|at| snapshot.policies[*at].gates()).collect();
            let group = Group { claims: Vec::new(), pool: Some(pool), keepers, kept: Kept::on(&pool.meta) };
            fleet.groups.insert(Cow::Borrowed(&pool.meta.name), group);
        }
        snapshot.claims.values().filter(|claim| !claim.is_gone()).for_each(|claim| fleet.add(claim));
        for (at, scope) in fleet.scopes.iter_mut().enumerate() {
            scope.settle(snapshot, observations, now);
            let slots = scope.policy.status.rollout.slots.iter().enumerate();
            fleet.slots.extend(slots.map(|(position, slot)| (slot.uid.as_str().into(), (at, position))));
        }
        fleet
    }

    fn add(&mut self, claim: &'a Claim) {
        let (pool, is_drifted) = (pool_name(claim), self.is_drifted(claim));
        let governor = claim.is_launched().then(|| self.governor(claim, &pool)).flatten();
        let group = self.groups.entry(pool.clone()).or_default();
        group.claims.push(claim);
        let Some(at) = governor else {
            return self.ungoverned.extend((is_drifted && !claim.meta.deleting).then_some(claim));
        };
        let scope = &mut self.scopes[at];
        if scope.policy.gates() && group.pool.is_some_and(|pool| pool.karpenter_in_charge) {
            group.keepers.insert(at);
        }
        scope.members.push(claim);
        if is_drifted {
            scope.drifted.entry(pool).or_default().push(claim);
        }
    }

    fn governor(&mut self, claim: &'a Claim, pool: &str) -> Option<usize> {
        let (snapshot, labels) = (self.snapshot, &claim.meta.labels);
        let selects = |at: &usize| snapshot.policies[*at].selector.matches(labels);
        let selecting =
            self.by_labels.entry(labels).or_insert_with(|| (0..snapshot.policies.len()).filter(selects).collect());
        if let &[first, ref later @ ..] = &**selecting {
            for &at in later {
                *self.scopes[at].outranked.entry(&snapshot.policies[first].meta.name).or_default() += 1;
            }
            return Some(first);
        }
        let is_host = !snapshot.karpenter_in_charge(claim)
            && snapshot.node_of(claim).is_some_and(|node| node.annotation(names::AGENT_REPORT).is_some());
        // A bad edit may also have changed the label that the policy selects by.
        let has_failed = |scope: &Scope| {
            scope.stored.change(pool).is_some_and(|change| change.bad.iter().any(|bad| *bad == *claim.meta.name))
        };
        self.scopes.iter().position(|scope| has_failed(scope) || (is_host && scope.policy.is_implicit()))
    }

    /// The policies that select the claim with the highest priority. The first governs it, and the others may forbid.
    pub fn selecting(&self, claim: &'a Claim) -> impl Iterator<Item = &Scope<'a>> {
        let scopes = self.by_labels.get(&claim.meta.labels).into_iter().flatten().map(|at| &self.scopes[*at]);
        let highest = scopes.clone().next().map(|first| first.policy.priority());
        scopes.take_while(move |scope| Some(scope.policy.priority()) == highest)
    }

    pub fn is_command(&self) -> bool {
        self.observations.observer == Observer::Command
    }

    /// Whether its rollout was wide in the last plan.
    pub fn takes_turns(&self, scope: &Scope) -> bool {
        self.observations.turns.0.contains_key(&scope.policy.meta.name)
    }

    pub fn judgement(&self, claim: &Claim) -> Option<&'a Judgement> {
        if claim.meta.deleting { None } else { self.judgements.get(&claim.meta.name) }
    }

    /// A claim that is being deleted is judged no more, and stays what it was.
    pub fn is_drifted(&self, claim: &Claim) -> bool {
        match self.judgement(claim) {
            Some(judgement) => judgement.verdict.status() == Status::Drifted,
            None => claim.meta.deleting && claim.is(names::CONDITION),
        }
    }

    /// For asking what the claim would be replaced by, or repaired to.
    pub fn inputs(&self, claim: &'a Claim) -> Inputs<'a> {
        let snapshot = self.snapshot;
        Inputs { snapshot, claim, class: snapshot.launch_class(claim), recorded: None, now: self.now }
    }

    pub(super) fn group(&self, pool: &str) -> Option<&Group<'a>> {
        self.groups.get(pool)
    }

    pub fn claims_in(&self, pool: &str) -> &[&'a Claim] {
        self.group(pool).map_or(&[], |group| &group.claims)
    }

    pub fn pool(&self, name: &str) -> Option<&'a Pool> {
        self.group(name)?.pool
    }

    /// The pool and the class that a node of this pool is launched from now.
    pub fn templates(&self, name: &str) -> Option<(Option<ClassRef>, &'a ClassRef)> {
        let class = self.pool(name).filter(|pool| pool.karpenter_in_charge).map(|pool| &pool.class);
        let class = class.or_else(|| Some(&self.claims_in(name).first()?.class))?;
        Some((self.pool(name).map(|_| GroupKind::pool().named(name)), class))
    }

    /// Whether the pool counts the claim as down, against every budget.
    pub fn is_down(&self, claim: &Claim) -> bool {
        claim.is(karpenter::INITIALIZED)
            && (claim.is_leaving() || self.snapshot.node_of(claim).is_some_and(|node| !node.is_ready()))
    }

    /// `None` while pods are not known.
    pub fn pods_on(&self, node: &Node) -> Option<&'a [Arc<Pod>]> {
        Some(self.snapshot.live_pods()?.on(&node.meta.name))
    }

    /// Whether the claim's Node is known to run no pod that needs another place.
    pub fn is_empty(&self, claim: &Claim) -> bool {
        self.snapshot.live_pods().is_some_and(|pods| blockers::is_empty(pods.on(&claim.node_name)))
    }

    /// The claim that a slot was opened for, unless it is gone.
    pub fn claim_of(&self, slot: &Slot) -> Option<&'a Claim> {
        self.snapshot.claim(&slot.claim).filter(|claim| *claim.meta.uid == slot.uid && !claim.is_gone())
    }

    pub fn stored_slot(&self, claim: &Claim) -> Option<(&Scope<'a>, &Slot)> {
        self.slots
            .get(&claim.meta.uid)
            .map(|&(at, position)| (&self.scopes[at], &self.scopes[at].stored.slots[position]))
    }

    pub fn gate_keepers(&self, pool: &str) -> impl Iterator<Item = &Scope<'a>> + Clone {
        self.group(pool).into_iter().flat_map(|group| &group.keepers).map(|at| &self.scopes[*at])
    }

    /// Whether a policy gates the pool, or a pause or a halt keeps the gate that it has.
    pub fn is_gated(&self, pool: &str) -> bool {
        self.group(pool).is_some_and(|Group { pool, keepers, kept, .. }| {
            !keepers.is_empty() || (!kept.is_empty() && pool.is_some_and(|pool| pool.meta.annotations.has(names::GATE)))
        })
    }

    pub fn is_halted(&self, pool: &str) -> bool {
        self.gate_keepers(pool).any(|keeper| keeper.stored.halt.is_some() && keeper.stored.change(pool).is_some())
            || self.group(pool).is_some_and(|group| group.kept.iter().any(|kept| kept.halt.is_some()))
    }

    /// The lowest limit among the policies that gate the pool, and whose it is.
    pub fn strictest(&self, pool: &str) -> Option<(usize, &'a str)> {
        self.gate_keepers(pool).map(|keeper| (keeper.limit, &*keeper.policy.meta.name)).min()
    }
}
