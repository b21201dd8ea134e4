//! Whose turn it is, for `status` and `explain`. What is in progress comes from the stored ledgers, and why the others
//! wait from the controller's own planner.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodedrift_api::{
    Claim, Text,
    ledger::{Halt, Slot},
};

use crate::{
    detect::Judgements,
    observe::{ControllerConfigMap, Observations, Policy, Snapshot},
    rollout::{self, Plan, Wait},
};

pub struct Outlook<'a> {
    pub snapshot: &'a Snapshot,
    pub now: Timestamp,
    lone_hosts: Option<Policy>,
    plan: Plan,
}

/// Where a drifted node stands.
#[derive(Clone, Copy, Debug)]
pub enum Turn<'a> {
    InProgress(&'a Slot),
    Leaving,
    Waiting(&'a Wait),
    /// Nothing keeps it from starting.
    Next,
    /// The planner cannot see enough to say.
    Unknown,
}

/// The policy whose rollout would cure the claim. That of hosts which no policy selects has an empty name.
pub fn policy_name(snapshot: &Snapshot, claim: &Claim) -> Option<Text> {
    match snapshot.policies_for(&claim.meta.labels).next() {
        Some(policy) => Some(policy.meta.name.clone()),
        None => (!snapshot.karpenter_in_charge(claim)).then(Text::default),
    }
}

impl<'a> Outlook<'a> {
    /// Pods that the snapshot lacks block nothing.
    pub fn new(snapshot: &'a Snapshot, judgements: &Judgements, now: Timestamp) -> Self {
        let lone_hosts = snapshot.config_map.as_ref().map(ControllerConfigMap::lone_hosts);
        Self { snapshot, now, lone_hosts, plan: rollout::plan(snapshot, judgements, &Observations::of_command(), now) }
    }

    /// With the built-in one of hosts that no policy selects.
    pub fn policies(&self) -> impl Iterator<Item = &Policy> {
        self.snapshot.policies.iter().chain(&self.lone_hosts)
    }

    pub fn policy_of(&self, claim: &Claim) -> Option<&Policy> {
        let name = policy_name(self.snapshot, claim)?;
        self.policies().find(|policy| policy.meta.name == name)
    }

    pub fn find_slot(&self, test: impl Fn(&Slot) -> bool) -> Option<(&Policy, &Slot)> {
        self.policies().find_map(|policy| Some((policy, policy.status.rollout.slots.iter().find(|slot| test(slot))?)))
    }

    pub fn turn(&self, claim: &Claim) -> Turn<'_> {
        match (self.find_slot(|slot| slot.uid == *claim.meta.uid), self.plan.waits.get(&claim.meta.name)) {
            (Some((_, slot)), _) => Turn::InProgress(slot),
            (None, Some(wait)) => Turn::Waiting(wait),
            _ if claim.meta.deleting => Turn::Leaving,
            _ if self.plan.statuses.is_empty() => Turn::Unknown,
            _ => Turn::Next,
        }
    }

    /// The policy's nodes by why they wait, as [`Self::turn`] says of each. The controller's count stands in if we cannot tell.
    pub fn waiting(&'a self, policy: &'a Policy) -> &'a BTreeMap<String, usize> {
        &self.plan.statuses.get(&policy.meta.name).unwrap_or(&policy.status).waiting
    }

    /// The policy's halt, unless the controller is about to lift it, because it has been resumed or its change undone.
    pub fn halt(&self, policy: &'a Policy) -> Option<&'a Halt> {
        let next = self.plan.statuses.get(&policy.meta.name);
        let stands = next.map_or(policy.new_resume().is_none(), |next| next.rollout.halt.is_some());
        policy.status.rollout.halt.as_ref().filter(|_| stands)
    }

    /// Whether the policy has a rollout, or is about to begin one.
    pub fn has_rollout(&self, policy: &Policy) -> bool {
        let statuses = [Some(&policy.status), self.plan.statuses.get(&policy.meta.name)].into_iter().flatten();
        statuses.map(|it| &it.rollout).any(|it| !it.changes.is_empty() || !it.slots.is_empty() || it.halt.is_some())
    }

    /// Whether it was launched from a change that has halted.
    pub fn runs_halted_change(&self, claim: &Claim) -> bool {
        let ledgers = self.policies().map(|policy| &policy.status.rollout);
        let mut halted =
            ledgers.filter_map(|ledger| ledger.change(&ledger.halt.as_ref().filter(|it| it.culprit.is_change())?.pool));
        halted.any(|change| {
            change.bad.iter().any(|bad| *bad == *claim.meta.name)
                || (claim.pool() == Some(&change.what.pool) && claim.meta.created > change.claims.newest_at_start)
        })
    }

    /// The claims that go next, in order: first those that could start now.
    pub fn next(&self, policy: &Policy) -> Vec<&'a Claim> {
        let name = &policy.meta.name;
        let planned = self.plan.statuses.get(name).into_iter().flat_map(|status| &status.rollout.slots);
        let queued = self.plan.next.get(name).into_iter().flatten();
        let mut names: Vec<&str> = Vec::new();
        for claim in planned.map(|slot| &*slot.claim).chain(queued.map(|claim| &**claim)) {
            if !names.contains(&claim) && !policy.status.rollout.slots.iter().any(|slot| slot.claim == claim) {
                names.push(claim);
            }
        }
        names.into_iter().filter_map(|name| self.snapshot.claim(name)).collect()
    }

    /// Why these claims wait, the commonest reason first.
    pub fn waits<'c>(&self, claims: impl IntoIterator<Item = &'c Claim>) -> Vec<(&Wait, Vec<&'c Claim>)> {
        let mut groups: Vec<(&Wait, Vec<&Claim>)> = Vec::new();
        for claim in claims {
            let Turn::Waiting(wait) = self.turn(claim) else { continue };
            match groups.iter_mut().find(|(first, _)| first.reason == wait.reason) {
                Some((_, claims)) => claims.push(claim),
                None => groups.push((wait, vec![claim])),
            }
        }
        groups.sort_by_key(|(_, claims)| std::cmp::Reverse(claims.len()));
        groups
    }
}
