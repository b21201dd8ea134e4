//! What each policy concerned would do after an edit, and which pools it would roll.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodedrift_api::Text;

use super::{change::Change, proposal::Proposal};
use crate::{
    detect::Judgements,
    karpenter::Pool,
    observe::{Observations, Policy, Snapshot},
    report::outcome::invalidity,
    rollout::{self, WaitReason, cure::replace::OWN_PACE},
};

/// The pools with a node that the edits drift, or a drifted one that an edited policy selects.
pub(super) fn pools_to_roll<'a>(
    after: &'a Snapshot,
    judgements: &Judgements,
    proposal: &Proposal,
    changes: &BTreeMap<Text, Change>,
) -> BTreeMap<&'a Text, &'a Pool> {
    let is_edited = |policy: &Policy| proposal.edits_policy(&policy.meta.name);
    let drifted = judgements.iter().filter(|(_, judgement)| !judgement.verdict.findings.is_empty());
    let claims = drifted.map(|(name, _)| &after.claims[name]).filter(|claim| {
        changes.get(&claim.meta.name).is_some_and(|change| !change.added.is_empty())
            || after.policies_for(&claim.meta.labels).next().is_some_and(is_edited)
    });
    claims.filter_map(|claim| after.pool_of(claim)).map(|(_, pool)| (&pool.meta.name, pool)).collect()
}

pub(super) fn policies(
    after: &Snapshot,
    judgements: &Judgements,
    proposal: &Proposal,
    changes: &BTreeMap<Text, Change>,
    now: Timestamp,
) -> Vec<String> {
    let plan = rollout::plan(after, judgements, &Observations::of_command(), now);
    let concerned = after.policies.iter().filter(|policy| {
        let governs = |name: &Text| {
            after
                .policies_for(&after.claims[name].meta.labels)
                .next()
                .is_some_and(|first| first.meta.name == policy.meta.name)
        };
        proposal.edits_policy(&policy.meta.name) || changes.keys().any(governs)
    });
    let lines = concerned.filter_map(|policy| {
        let (name, status) = (&policy.meta.name, plan.statuses.get(&policy.meta.name)?);
        if let Some(problem) = invalidity(status) {
            return Some(format!("DriftPolicy/{name} would be invalid, and start nothing: {problem}"));
        }
        let waiting = status.waiting.iter().map(|(reason, nodes)| format!(", {nodes} waiting ({reason})"));
        let unbound = match WaitReason::LeftToKarpenter.count_in(status) {
            0 => String::new(),
            nodes => format!(". Karpenter finds {nodes} of them drifted itself, and {OWN_PACE}"),
        };
        Some(format!(
            "DriftPolicy/{name} would govern {} nodes, and have {} drifted, {} in progress{}{unbound}",
            status.total,
            status.drifted,
            status.in_progress,
            waiting.collect::<String>()
        ))
    });
    lines.collect()
}
