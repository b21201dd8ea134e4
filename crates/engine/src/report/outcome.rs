//! How far some policies' rollouts have come, for `wait`. It goes by what the controller has stored, and never
//! calls a rollout finished on a stale status.

use std::collections::BTreeSet;

use nodedrift_api::{Text, ledger::Halt, policy::DriftPolicyStatus};

use super::outlook::Outlook;
use crate::observe::Feed;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RolloutOutcome {
    Finished,
    /// With what is left to happen.
    Unfinished(String),
    /// It will not go on without somebody's help.
    Failed(String),
}

pub fn of(outlook: &Outlook, names: &BTreeSet<Text>) -> RolloutOutcome {
    let mut outcome = if outlook.snapshot.is_known(&Feed::Policies) {
        RolloutOutcome::Finished
    } else {
        RolloutOutcome::Unfinished("DriftPolicies cannot be read".to_owned())
    };
    for policy in outlook.policies().filter(|policy| names.contains(&policy.meta.name)) {
        let (name, ledger) = (policy.title(), &policy.status.rollout);
        let is_current = policy.is_implicit() || policy.status.observed_generation == policy.meta.generation;
        if let Some(Halt { reason, message, .. }) = outlook.halt(policy) {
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
pub(crate) fn invalidity(status: &DriftPolicyStatus) -> Option<&str> {
    let invalid =
        status.conditions.iter().find(|condition| condition.type_ == "Valid" && condition.status == "False")?;
    Some(&invalid.message)
}
