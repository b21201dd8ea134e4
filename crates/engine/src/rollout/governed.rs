//! The fleet, sorted by who governs what.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use nodedrift_api::{
    Claim, ClassRef,
    ledger::{Ledger, Pause, Phase, Slot},
    names,
    policy::Action,
};

use super::{Feedback, Wait};
use crate::{Judgement, Judgements, Snapshot, Status, checks::Inputs, policy::Policy};

pub(super) struct Fleet<'a> {
    pub snapshot: &'a Snapshot,
    pub feedback: &'a Feedback,
    pub now: Timestamp,
    pub governed: Vec<Governed<'a>>,
    /// Drifted claims that nothing governs.
    pub ungoverned: Vec<&'a Claim>,
    judgements: &'a Judgements,
    /// Stored slots by their claim's UID, with the position of their policy.
    slots: HashMap<&'a str, (usize, &'a Slot)>,
    /// The positions of the policies that gate each pool.
    gates: BTreeMap<&'a str, BTreeSet<usize>>,
}

pub(super) struct Governed<'a> {
    pub policy: &'a Policy,
    pub members: Vec<&'a Claim>,
    /// Older policies that took claims which this one selects, and how many.
    pub outranked: BTreeMap<&'a str, usize>,
    pub problems: Vec<String>,
    /// Its `maxUnavailable` as a number.
    pub limit: usize,
    /// Why it starts nothing, going by its stored state.
    pub closed: Option<Wait>,
}

impl Governed<'_> {
    /// Closed in a way that also calls off what has begun and can still be called off.
    pub fn is_stopped(&self) -> bool {
        self.closed.as_ref().is_some_and(|wait| wait.reason != "WindowClosed")
    }
}

impl<'a> Fleet<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        judgements: &'a Judgements,
        feedback: &'a Feedback,
        lone_hosts: Option<&'a Policy>,
        now: Timestamp,
    ) -> Self {
        let blank = |policy| Governed {
            policy,
            members: Vec::new(),
            outranked: BTreeMap::new(),
            problems: Vec::new(),
            limit: 0,
            closed: None,
        };
        let governed = snapshot.policies.iter().chain(lone_hosts).map(blank).collect();
        let (slots, gates) = (HashMap::new(), BTreeMap::new());
        let mut fleet = Self { snapshot, feedback, now, governed, ungoverned: Vec::new(), judgements, slots, gates };
        snapshot.claims.values().filter(|claim| claim.is_launched()).for_each(|claim| fleet.assign(claim));

        for (at, governed) in fleet.governed.iter_mut().enumerate() {
            let policy = governed.policy;
            governed.problems = policy.problems.iter().cloned().chain(unknown_fields(snapshot, governed)).collect();
            // A node and its replacement overlap for a while, and must not count twice.
            governed.limit =
                policy.max_unavailable(governed.members.iter().filter(|claim| !claim.is_leaving()).count());
            governed.closed = closed(snapshot, governed, &policy.status.rollout, now);
            fleet.slots.extend(policy.status.rollout.slots.iter().map(|slot| (&*slot.uid, (at, slot))));
            if policy.spec.karpenter.gate {
                let used: BTreeSet<_> = governed
                    .members
                    .iter()
                    .filter(|c| snapshot.karpenter_in_charge(c))
                    .filter_map(|c| c.pool())
                    .collect();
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

    fn assign(&mut self, claim: &'a Claim) {
        let selects = |governed: &&mut Governed| {
            !governed.policy.is_implicit() && governed.policy.selector.matches(&claim.meta.labels)
        };
        let mut selecting = self.governed.iter_mut().filter(selects);
        if let Some(first) = selecting.next() {
            first.members.push(claim);
            selecting.for_each(|later| *later.outranked.entry(&first.policy.meta.name).or_default() += 1);
            return;
        }
        let has_agent =
            || self.snapshot.node_of(claim).is_some_and(|node| node.annotation(names::AGENT_REPORT).is_some());
        let is_host = !self.snapshot.karpenter_in_charge(claim) && has_agent();
        let is_drifted = self.is_drifted(claim);
        match self.governed.last_mut().filter(|last| is_host && last.policy.is_implicit()) {
            Some(lone_hosts) => lone_hosts.members.push(claim),
            None if is_drifted => self.ungoverned.push(claim),
            None => {}
        }
    }

    pub fn judgement(&self, claim: &Claim) -> Option<&'a Judgement> {
        self.judgements.get(&claim.meta.name).filter(|_| !claim.meta.deleting)
    }

    pub fn is_drifted(&self, claim: &Claim) -> bool {
        self.judgement(claim).is_some_and(|judgement| judgement.verdict.status() == Status::Drifted)
    }

    pub fn inputs(&self, claim: &'a Claim) -> Inputs<'a> {
        Inputs { snapshot: self.snapshot, claim, recorded: None, now: self.now }
    }

    /// The claim that a slot was opened for, unless it is gone.
    pub fn claim_of(&self, slot: &Slot) -> Option<&'a Claim> {
        self.snapshot.claims.get(&slot.claim.as_str().into()).filter(|claim| *claim.meta.uid == slot.uid)
    }

    pub fn stored_slot(&self, claim: &Claim) -> Option<(&Governed<'a>, &'a Slot)> {
        self.slots.get(&*claim.meta.uid).map(|&(at, slot)| (&self.governed[at], slot))
    }

    /// Whether a stored slot lets this claim's cure begin right now. It does not wait for the ledger
    /// to catch up with a pause, a closed window or a revert.
    pub fn may_start(&self, claim: &'a Claim) -> bool {
        self.stored_slot(claim).is_some_and(|(governed, slot)| {
            let open = governed.closed.is_none() && self.shut_by_another(claim).is_none();
            slot.phase == Phase::Requested && open && super::cure::as_stored(self, governed, claim).is_ok()
        })
    }

    pub fn gate_keepers(&self, pool: &str) -> impl Iterator<Item = &Governed<'a>> {
        self.gates.get(pool).into_iter().flatten().map(|&at| &self.governed[at])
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
        let mut keepers = self.gate_keepers(claim.pool().filter(|_| self.is_gated(claim))?);
        let (name, wait) = keepers.find_map(|keeper| Some((&keeper.policy.meta.name, keeper.closed.as_ref()?)))?;
        Some(Wait::new(wait.reason, format!("DriftPolicy/{name} also gates this pool: {}", wait.detail)))
    }

    pub fn all_paused(&self) -> bool {
        self.snapshot.control.as_ref().is_some_and(|control| control.pause().is_some())
    }
}

/// Ignored paths that none of the selected kinds has: a typo would leave a field unignored.
fn unknown_fields(snapshot: &Snapshot, governed: &Governed) -> Vec<String> {
    if governed.policy.ignore.is_empty() {
        return Vec::new();
    }
    let kinds: BTreeSet<_> = governed.members.iter().map(|claim| &claim.class).map(ClassRef::group_kind).collect();
    let known = |path| {
        kinds.is_empty() || kinds.iter().any(|kind| snapshot.schemas.get(kind).is_none_or(|schema| schema.admits(path)))
    };
    let unknown = governed.policy.ignore.iter().filter(|path| !known(path));
    unknown.map(|path| format!("checks.nodeClass.ignoreFields: no selected class has a field {path}")).collect()
}

pub(super) fn closed(snapshot: &Snapshot, governed: &Governed, ledger: &Ledger, now: Timestamp) -> Option<Wait> {
    let policy = governed.policy;
    let paused = |what: &str, Pause { by, reason, .. }: Pause| {
        Wait::new(
            "Paused",
            if reason.is_empty() {
                format!("{what} paused by {by}")
            } else {
                format!("{what} paused by {by}: {reason}")
            },
        )
    };
    if !governed.problems.is_empty() {
        Some(Wait::new("InvalidPolicy", governed.problems.join("; ")))
    } else if let Some(halt) = &ledger.halt {
        let name = if policy.is_implicit() { "--hosts" } else { &policy.meta.name };
        Some(Wait::new("Halted", format!("{}; continue with `nodedrift resume {name}`", halt.message)))
    } else if let Some(pause) = snapshot.control.as_ref().and_then(crate::control::Control::pause) {
        Some(paused("everything is", pause))
    } else if let Some(pause) = policy.pause() {
        Some(paused("the policy is", pause))
    } else if policy.spec.action == Action::Observe {
        Some(Wait::new("Observing", "the policy's action is Observe"))
    } else if !policy.in_window(now) {
        let next = policy.windows.iter().filter_map(|window| window.next_opening(now)).min();
        Some(Wait::new(
            "WindowClosed",
            next.map_or("no window opens again".to_owned(), |next| format!("the next window opens at {next}")),
        ))
    } else {
        None
    }
}
