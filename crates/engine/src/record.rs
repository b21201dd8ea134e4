//! What we write on a claim: its stamps and its conditions.

use jiff::Timestamp;
use nodedrift_api::{
    Claim, ClassRef, Condition, GroupKind, Text,
    names::{self, karpenter},
};
use serde_json::{Value, json};

use crate::{
    Check, Feed, Judgement, Note, Op, Snapshot, Status, Target, Tracked, Verdict, Write,
    history::{Launch, ProviderHash},
    reason,
    rollout::{handoff, provider_hash},
    write::guarded,
};

const UNKNOWN: &str = "unknown";

/// Annotations to set, or with `None` to remove.
type Stamp = Vec<(&'static str, Option<String>)>;
/// A condition's type, and its status, reason and message unless it is to go.
type Edit<'a> = (&'a str, Option<(&'a str, &'a str, String)>);

/// A claim is stamped with a revision of its class and with one of its pool, in the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Class,
    Pool,
}

/// The revision that a claim is compared from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Baseline {
    /// Empty if the claim has only a hash.
    pub revision: Text,
    /// The launch was not settled, so this is merely the revision at our first sight.
    pub assumed: bool,
}

impl Role {
    pub fn of(self, claim: &Claim) -> Option<ClassRef> {
        match self {
            Self::Class => Some(claim.class.clone()),
            Self::Pool => claim.pool().map(|pool| GroupKind::pool().named(pool)),
        }
    }

    pub(crate) fn revision_key(self) -> &'static str {
        match self {
            Self::Class => names::CLASS_REVISION,
            Self::Pool => names::POOL_REVISION,
        }
    }

    fn baseline_key(self) -> &'static str {
        match self {
            Self::Class => names::CLASS_BASELINE,
            Self::Pool => names::POOL_BASELINE,
        }
    }

    pub(crate) fn check(self) -> Check {
        match self {
            Self::Class => Check::NodeClass,
            Self::Pool => Check::NodePool,
        }
    }

    fn is_stamped(self, claim: &Claim) -> bool {
        claim.annotation(self.revision_key()).is_some()
            || (self == Self::Class && claim.annotation(names::CLASS_HASH).is_some())
    }

    /// The provider's hash as the provider wrote it, whatever we have put in its place since.
    pub(crate) fn provider_hash(self, claim: &Claim, tracked: &Tracked) -> Option<ProviderHash> {
        let on_claim =
            ProviderHash::read(&claim.meta.annotations, tracked.current.as_ref()?.profile.provider_hash.as_ref()?)?;
        let original = match self {
            Self::Class => provider_hash::original(claim),
            Self::Pool => handoff::original(claim),
        };
        Some(original.unwrap_or(on_claim))
    }

    /// The claim's stamp, or else the one that it is about to get.
    pub fn baseline(self, snapshot: &Snapshot, claim: &Claim, tracked: &Tracked) -> Baseline {
        if self.is_stamped(claim) {
            let revision = claim.annotation(self.revision_key()).unwrap_or_default().into();
            return Baseline { revision, assumed: claim.annotation(self.baseline_key()).is_some() };
        }
        let launch = Launch {
            at: claim.launched_at(),
            version: snapshot.launches.get(&claim.meta.name).copied(),
            provider_hash: self.provider_hash(claim, tracked),
        };
        let hash = |revision: &Text| tracked.compare(revision, &[]).map(|comparison| comparison.hash.clone());
        match tracked.history.launched_from(&launch, |a, b| hash(a) == hash(b)) {
            Some(revision) => Baseline { revision: revision.clone(), assumed: false },
            None => Baseline {
                revision: tracked.current.as_ref().map(|c| c.revision.name.clone()).unwrap_or_default(),
                assumed: true,
            },
        }
    }

    fn tracked<'a>(self, snapshot: &'a Snapshot, claim: &Claim) -> Option<&'a Tracked> {
        let class = self.of(claim).filter(|_| self == Self::Class || snapshot.pool_of(claim).is_some())?;
        let tracked = snapshot.tracked.get(&class).filter(|_| snapshot.is_live(&Feed::Kind(class.group_kind())))?;
        tracked.current.as_ref().is_some_and(|current| current.defect.is_none()).then_some(tracked)
    }

    fn annotations(self, tracked: &Tracked, baseline: &Baseline) -> Option<Stamp> {
        let mut stamp = vec![(self.revision_key(), Some(baseline.revision.to_string()))];
        stamp.push((self.baseline_key(), baseline.assumed.then(|| UNKNOWN.to_owned())));
        if self == Self::Class {
            stamp.push((names::CLASS_HASH, Some(tracked.compare(&baseline.revision, &[])?.hash.clone())));
            stamp.push((names::CLASS_HASH_VERSION, Some(tracked.current.as_ref()?.hash_version.to_string())));
        }
        Some(stamp)
    }
}

/// The stamps that a claim lacks, each with the revision that it names.
pub(crate) fn missing_stamps(snapshot: &Snapshot, claim: &Claim) -> Vec<(Text, Stamp)> {
    let stamps = [Role::Class, Role::Pool].into_iter().filter(|role| !role.is_stamped(claim)).filter_map(|role| {
        let tracked = role.tracked(snapshot, claim)?;
        let baseline = role.baseline(snapshot, claim, tracked);
        Some((baseline.revision.clone(), role.annotations(tracked, &baseline)?))
    });
    stamps.collect()
}

/// Stamps a launched claim, once the revisions that the stamp names are safely stored.
pub fn stamp(snapshot: &Snapshot, claim: &Claim) -> Option<Write> {
    if !claim.is_launched() || claim.meta.deleting || claim.defect.is_some() || !snapshot.is_live(&Feed::Revisions) {
        return None;
    }
    let stamps = missing_stamps(snapshot, claim);
    let ready = stamps.iter().all(|(revision, _)| snapshot.stored.contains_key(revision));
    let mut annotations: Stamp =
        stamps.into_iter().flat_map(|(_, annotations)| annotations).filter(|_| ready).collect();
    // So that a report which goes missing is not taken for a host that never had an agent.
    let has_agent = || snapshot.node_of(claim).is_some_and(|node| node.annotation(names::AGENT_REPORT).is_some());
    if claim.annotation(names::HAS_AGENT).is_none() && has_agent() {
        annotations.push((names::HAS_AGENT, Some("true".to_owned())));
    }
    (!annotations.is_empty())
        .then(|| Write::annotate("stamp", Target::Claim(claim.meta.name.clone()), &claim.meta, annotations))
}

/// Settles `BaselineUnknown` on the operator's word that the node is as it should be.
pub fn accept(snapshot: &Snapshot, claim: &Claim, verdict: &Verdict) -> Option<Write> {
    let mut annotations = Vec::new();
    for role in [Role::Class, Role::Pool] {
        let unsettled = verdict.gap(role.check()).is_some_and(|gap| &*gap.reason == reason::BASELINE_UNKNOWN);
        if let Some(tracked) = role.tracked(snapshot, claim).filter(|_| unsettled && !verdict.has_finding(role.check()))
        {
            let mut revision = role.baseline(snapshot, claim, tracked).revision;
            if tracked.compare(&revision, &[]).is_none_or(|comparison| comparison.ambiguous) {
                revision = tracked.current.as_ref()?.revision.name.clone();
            }
            annotations.extend(role.annotations(tracked, &Baseline { revision, assumed: false })?);
        }
    }
    (!annotations.is_empty())
        .then(|| Write::annotate("accept", Target::Claim(claim.meta.name.clone()), &claim.meta, annotations))
}

/// The `Drifted` condition that somebody else set. Ours repeats the message of our own condition.
pub fn foreign_drifted(claim: &Claim) -> Option<&Condition> {
    let ours = claim.condition(names::CONDITION).map(|condition| &condition.message);
    claim.condition(karpenter::DRIFTED).filter(|drifted| drifted.is_true() && Some(&drifted.message) != ours)
}

/// Who writes Karpenter's `Drifted` condition on a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drifted {
    Ours,
    /// One that we wrote before is taken away.
    Theirs,
    /// It is left as it is.
    Undecided,
}

impl Drifted {
    pub fn on(snapshot: &Snapshot, claim: &Claim) -> Self {
        match snapshot.karpenter_in_charge(claim) {
            _ if claim.pool().is_some() && !snapshot.is_known(&Feed::Kind(GroupKind::pool())) => Self::Undecided,
            true => Self::Theirs,
            false => Self::Ours,
        }
    }
}

/// Brings the claim's conditions in line with its judgement, or with none removes them.
pub fn conditions(claim: &Claim, judgement: Option<&Judgement>, drifted: Drifted, now: Timestamp) -> Option<Write> {
    if claim.meta.deleting || judgement.is_some_and(|judgement| judgement.premature) {
        return None;
    }
    let verdict = judgement.map(|judgement| &judgement.verdict);
    let wanted = verdict.map(|verdict| (verdict.status().as_condition(), verdict.reason(), verdict.message()));
    let mut edits = vec![(names::CONDITION, wanted.clone())];
    if drifted == Drifted::Ours {
        edits.push((karpenter::DRIFTED, wanted.filter(|(status, ..)| *status == "True")));
    } else if drifted == Drifted::Theirs && claim.is(karpenter::DRIFTED) && foreign_drifted(claim).is_none() {
        edits.push((karpenter::DRIFTED, None));
    }

    let operations = patch(claim, edits, now);
    let op = Op::PatchStatus(guarded(&claim.meta, operations.iter().cloned()));
    let write = Write::new("condition", Target::Claim(claim.meta.name.clone()), op);
    (!operations.is_empty()).then(|| write.noting(verdict.and_then(|verdict| transition(claim, verdict))))
}

/// By position, which is right whether or not the CRD declares the list a map.
pub(crate) fn patch(claim: &Claim, edits: Vec<Edit>, now: Timestamp) -> Vec<Value> {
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
        let value = json!({
            "type": kind,
            "status": status,
            "reason": reason,
            "message": message,
            "observedGeneration": claim.meta.generation,
            "lastTransitionTime": format!("{:.0}", same_status.map_or(now, |old| old.since)),
        });
        if claim.conditions.is_empty() && operations.is_empty() {
            // A launched claim always has a status, but perhaps no list in it.
            operations.push(json!({"op": "add", "path": "/status/conditions", "value": []}));
        }
        operations.push(match found {
            Some((at, _)) => json!({"op": "replace", "path": format!("/status/conditions/{at}"), "value": value}),
            None => json!({"op": "add", "path": "/status/conditions/-", "value": value}),
        });
    }
    removals.sort_unstable();
    operations
        .extend(removals.iter().rev().map(|at| json!({"op": "remove", "path": format!("/status/conditions/{at}")})));
    operations
}

fn transition(claim: &Claim, verdict: &Verdict) -> Option<Note> {
    let before = claim.condition(names::CONDITION).map(|old| (&*old.status, &*old.reason));
    let was_drifted = before.is_some_and(|(status, _)| status == "True");
    let first_days = |reason: &str| reason == "NodeNotRegistered" || reason == "ImageUnknown";
    match verdict.status() {
        status if before == Some((status.as_condition(), verdict.reason())) => None,
        Status::Drifted => Some(Note::warning(verdict.reason(), verdict.message())),
        // Every node starts out Unknown and then comes in sync, which is not news.
        Status::Unknown if before.is_none() && first_days(verdict.reason()) => None,
        Status::InSync if !was_drifted && before.is_none_or(|(_, reason)| first_days(reason)) => None,
        Status::Unknown | Status::InSync => Some(Note::normal(verdict.reason(), verdict.message())),
    }
}
