//! The part of the fleet that a plan is made for. Its decisions still go by all of the fleet.

use std::collections::BTreeSet;

use foldhash::HashSet;
use nodedrift_api::{Claim, Text};

use super::{drain, fleet::Fleet, scope::PolicyScope};
use crate::{
    karpenter::Pool,
    observe::ClassState,
    write::{Purpose, Target, Write},
};

pub(crate) struct Share<'f, 'a> {
    pub scopes: Vec<&'f PolicyScope<'a>>,
    pub pools: Vec<(&'a ClassState, &'a Pool)>,
    pub claims: Vec<&'a Claim>,
}

impl<'f, 'a> Share<'f, 'a> {
    pub fn everything(fleet: &'f Fleet<'a>) -> Self {
        Self {
            scopes: fleet.scopes.iter().collect(),
            pools: fleet.snapshot.pools().collect(),
            claims: fleet.snapshot.claims.values().collect(),
        }
    }

    /// A claim that has a slot goes with the policy that gave it the slot, even if another governs it by now.
    pub fn of(fleet: &'f Fleet<'a>, policies: &BTreeSet<Text>) -> Self {
        let is_chosen = |scope: &PolicyScope| policies.contains(&scope.policy.meta.name);
        let scopes: Vec<_> = fleet.scopes.iter().filter(|scope| is_chosen(scope)).collect();
        let slots = scopes.iter().flat_map(|scope| &scope.policy.status.rollout.slots);
        let members = scopes.iter().flat_map(|scope| &scope.members).copied();
        let claims: Vec<_> = (slots.clone().filter_map(|slot| fleet.claim_of(slot)))
            .chain(members.filter(|claim| fleet.stored_slot(claim).is_none()))
            .collect();
        let used: HashSet<_> =
            claims.iter().filter_map(|claim| claim.pool()).chain(slots.map(|slot| &*slot.pool)).collect();
        let pools = fleet
            .snapshot
            .pools()
            .filter(|(_, pool)| used.contains(&*pool.meta.name) || fleet.gate_keepers(&pool.meta.name).any(is_chosen));
        Self { pools: pools.collect(), scopes, claims }
    }

    pub fn coverage(&self, fleet: &Fleet) -> Coverage {
        let node = |claim: &&Claim| Some(&fleet.snapshot.node_of(claim)?.meta.name);
        let mut objects = HashSet::default();
        objects.extend(self.scopes.iter().map(|scope| Target::Policy(scope.policy.meta.name.clone())));
        objects.extend(self.pools.iter().map(|(_, pool)| Target::Pool(pool.meta.name.clone())));
        objects.extend(self.claims.iter().map(|claim| Target::Claim(claim.meta.name.clone())));
        for node in self.claims.iter().filter_map(node) {
            objects.insert(Target::Node(node.clone()));
            objects.extend(fleet.observations.pods(node).into_iter().flat_map(|(_, pods)| pods).map(drain::target));
        }
        let in_pools = self.pools.iter().flat_map(|(_, pool)| fleet.claims_in(&pool.meta.name));
        Coverage { objects, holds: in_pools.filter_map(node).cloned().collect() }
    }
}

/// What a plan for a share decides.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    objects: HashSet<Target>,
    /// A gate rests on the holds of every Node in its pool, whichever policy governs them.
    holds: HashSet<Text>,
}

impl Coverage {
    /// If so, such a write of an earlier plan must not be sent any more.
    pub fn includes(&self, write: &Write) -> bool {
        match (write.purpose, &write.target) {
            (Purpose::Hold | Purpose::Protect, Target::Node(node)) => self.holds.contains(node),
            (Purpose::Avoid, _) => false,
            (_, target) => self.objects.contains(target),
        }
    }
}
