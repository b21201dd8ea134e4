//! Writes a verdict as conditions on its claim. No condition of another writer is ever touched.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition as KubeCondition, Time};
use nodedrift_api::{
    Claim, GroupKind,
    names::{self, karpenter},
};
use serde_json::Value;

use crate::{
    detect::{Judgement, Status, Verdict},
    karpenter::karpenters_drifted,
    observe::{Feed, Snapshot},
    value::MissingReason,
    write::{Event, EventReason, Op, Purpose, Target, Write, add, guarded, remove, replace},
};

/// A condition's type, and its status, reason and message unless it is to go.
type Edit<'a> = (&'a str, Option<(&'a str, &'a str, String)>);

/// Who writes Karpenter's `Drifted` condition on a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriftedOwner {
    Ours,
    /// One that we wrote before is taken away.
    Theirs,
    /// It is left as it is.
    Undecided,
}

impl DriftedOwner {
    pub fn on(snapshot: &Snapshot, claim: &Claim) -> Self {
        match snapshot.karpenter_in_charge(claim) {
            _ if claim.pool().is_some() && !snapshot.is_known(&Feed::Kind(GroupKind::pool())) => Self::Undecided,
            true => Self::Theirs,
            false => Self::Ours,
        }
    }
}

/// Brings the claim's conditions in line with its judgement, or with none removes them.
pub fn write(claim: &Claim, judgement: Option<&Judgement>, drifted: DriftedOwner, now: Timestamp) -> Option<Write> {
    if claim.meta.deleting || judgement.is_some_and(|judgement| judgement.premature) {
        return None;
    }
    let verdict = judgement.map(|judgement| &judgement.verdict);
    let wanted = verdict.map(|verdict| (verdict.status().as_condition(), verdict.reason(), verdict.message()));
    let mut edits = vec![(names::CONDITION, wanted.clone())];
    if drifted == DriftedOwner::Ours {
        edits.push((karpenter::DRIFTED, wanted.filter(|(status, ..)| *status == "True")));
    } else if drifted == DriftedOwner::Theirs && claim.is(karpenter::DRIFTED) && karpenters_drifted(claim).is_none() {
        edits.push((karpenter::DRIFTED, None));
    }

    let operations = patch(claim, edits, now);
    if operations.is_empty() {
        return None;
    }
    let op = Op::PatchStatus(guarded(&claim.meta, operations));
    let write = Write::new(Purpose::Condition, Target::Claim(claim.meta.name.clone()), op);
    Some(write.with_events(verdict.and_then(|verdict| transition(claim, verdict))))
}

/// By position, which is right whether or not the CRD declares the list a map.
pub(crate) fn patch(claim: &Claim, edits: Vec<Edit>, now: Timestamp) -> Vec<json_patch::PatchOperation> {
    let (mut operations, mut removals) = (Vec::new(), Vec::new());
    for (kind, wanted) in edits {
        let found = claim.conditions.iter().enumerate().find(|(_, condition)| &*condition.kind == kind);
        let Some((status, reason, message)) = wanted else {
            removals.extend(found.map(|(at, _)| at));
            continue;
        };
        let same_status = found.map(|(_, old)| old).filter(|old| &*old.status == status);
        if same_status.is_some_and(|old| {
            &*old.reason == reason && *old.message == message && old.generation == claim.meta.generation
        }) {
            continue;
        }
        let value = KubeCondition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message,
            observed_generation: Some(claim.meta.generation),
            last_transition_time: Time(same_status.map_or(now, |old| old.since)),
        };
        if claim.conditions.is_empty() && operations.is_empty() {
            // A launched claim always has a status, but perhaps no list in it.
            operations.push(add(&["status", "conditions"], &Value::Array(Vec::new())));
        }
        operations.push(match found {
            Some((at, _)) => replace(&["status", "conditions", &at.to_string()], &value),
            None => add(&["status", "conditions", "-"], &value),
        });
    }
    removals.sort_unstable();
    operations.extend(removals.iter().rev().map(|at| remove(&["status", "conditions", &at.to_string()])));
    operations
}

fn transition(claim: &Claim, verdict: &Verdict) -> Option<Event> {
    let before = claim.condition(names::CONDITION).map(|old| (&*old.status, &*old.reason));
    let was_drifted = before.is_some_and(|(status, _)| status == "True");
    let first_days = |reason: &str| {
        matches!(MissingReason::read(reason), MissingReason::NodeNotRegistered | MissingReason::ImageUnknown)
    };
    match verdict.status() {
        status if before == Some((status.as_condition(), verdict.reason())) => None,
        Status::Drifted => Some(Event::warning(EventReason::Verdict(verdict.reason().to_owned()), verdict.message())),
        // Every node starts out Unknown and then comes in sync, which is not news.
        Status::Unknown if before.is_none() && first_days(verdict.reason()) => None,
        Status::InSync if !was_drifted && before.is_none_or(|(_, reason)| first_days(reason)) => None,
        Status::Unknown | Status::InSync => {
            Some(Event::normal(EventReason::Verdict(verdict.reason().to_owned()), verdict.message()))
        }
    }
}
