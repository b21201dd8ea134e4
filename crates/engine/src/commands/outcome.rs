//! How far some policies' rollouts have come, for `wait`. It goes by what the controller has stored, and never
//! calls a rollout finished on a stale status.

use std::collections::BTreeSet;

use nodedrift_api::{Claim, Text, ledger::Halt, policy::DriftPolicyStatus};

use crate::observe::{ControllerConfigMap, Feed, Snapshot};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RolloutOutcome {
    Finished,
    /// With what is left to happen.
    Unfinished(String),
    /// It will not go on without somebody's help.
    Failed(String),
}

/// The policy whose rollout would cure the claim. That of hosts which no policy selects has an empty name.
pub fn policy_name(snapshot: &Snapshot, claim: &Claim) -> Option<Text> {
    match snapshot.policies_for(&claim.meta.labels).next() {
        Some(policy) => Some(policy.meta.name.clone()),
        None => (!snapshot.karpenter_in_charge(claim)).then(Text::default),
    }
}

pub fn of(snapshot: &Snapshot, names: &BTreeSet<Text>) -> RolloutOutcome {
    let mut outcome = if snapshot.is_known(&Feed::Policies) {
        RolloutOutcome::Finished
    } else {
        RolloutOutcome::Unfinished("DriftPolicies cannot be read".to_owned())
    };
    let lone_hosts = snapshot.config_map.as_ref().map(ControllerConfigMap::lone_hosts);
    let policies = snapshot.policies.iter().chain(&lone_hosts);
    for policy in policies.filter(|policy| names.contains(&policy.meta.name)) {
        let (name, ledger) = (policy.title(), &policy.status.rollout);
        let is_current = policy.is_implicit() || policy.status.observed_generation == policy.meta.generation;
        if let Some(Halt { reason, message, .. }) = ledger.halt.as_ref().filter(|_| policy.new_resume().is_none()) {
            return RolloutOutcome::Failed(format!("{name} has halted ({reason}): {message}"));
        }
        if is_current && let Some(problem) = invalidity(&policy.status) {
            return RolloutOutcome::Failed(format!("{name} is invalid: {problem}"));
        }
        if let Some(slot) = ledger.slots.first() {
            let note = slot.note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
            outcome = RolloutOutcome::Unfinished(format!("{name} still has {} in progress{note}", ledger.slots.len()));
        } else if !is_current || ledger.halt.is_some() {
            outcome = RolloutOutcome::Unfinished(format!("the controller has not caught up with {name}"));
        }
    }
    outcome
}

/// Why the controller finds the policy invalid.
pub(super) fn invalidity(status: &DriftPolicyStatus) -> Option<&str> {
    let invalid =
        status.conditions.iter().find(|condition| condition.type_ == "Valid" && condition.status == "False")?;
    Some(&invalid.message)
}
