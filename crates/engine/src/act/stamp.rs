//! Stamps a claim with its baselines. A stamp only names revisions that are stored, and is written again only to
//! say the same in today's form.

use std::collections::BTreeSet;

use nodedrift_api::{Claim, Meta, Text, names};

use crate::{
    detect::{Baseline, Template, Verdict},
    model::spec::SpecHash,
    observe::{ClassHistory, Feed, Snapshot, vault::Keying},
    value::MissingReason,
    write::{Purpose, Target, Write},
};

const UNKNOWN: &str = "unknown";

/// Annotations to set, or with `None` to remove.
type Stamp = Vec<(&'static str, Option<String>)>;

fn readable_history<'a>(template: Template, snapshot: &'a Snapshot, claim: &Claim) -> Option<&'a ClassHistory> {
    let class = template.of(claim)?;
    if !snapshot.is_live(&Feed::Kind(class.group_kind()))
        || (template == Template::Pool && snapshot.pool_of(claim).is_none())
    {
        return None;
    }
    snapshot
        .classes
        .get(&class)
        .filter(|history| history.current.as_ref().is_some_and(|current| current.defect.is_none()))
}

fn stamp_for(template: Template, history: &ClassHistory, baseline: &Baseline) -> Option<Stamp> {
    let mut stamp = vec![(template.revision_key(), Some(baseline.revision.to_string()))];
    stamp.push((template.baseline_key(), baseline.assumed.then(|| UNKNOWN.to_owned())));
    if template == Template::Class {
        stamp.extend(hash_stamp(history.compare(&baseline.revision, &[])?.hash.clone()));
    }
    Some(stamp)
}

fn hash_stamp(SpecHash { version, hash }: SpecHash) -> Stamp {
    vec![(names::CLASS_HASH, Some(hash)), (names::CLASS_HASH_VERSION, Some(version))]
}

/// The hash, if it is of the first scheme, in which a guess at a sensitive value can be checked.
fn first_hash(meta: &Meta) -> Option<SpecHash> {
    let version = meta.annotations.get(names::CLASS_HASH_VERSION).filter(|version| version.starts_with("v1-"))?;
    Some(SpecHash { version: version.to_owned(), hash: meta.annotations.get(names::CLASS_HASH)?.to_owned() })
}

fn has_secrets(history: &ClassHistory) -> bool {
    history.timeline.revisions.values().any(|revision| revision.is_sealed())
}

/// Today's form of a stamp that is in an earlier one, with the revision that must be stored first.
fn renewed(template: Template, snapshot: &Snapshot, claim: &Claim) -> Option<(Option<Text>, Stamp)> {
    let (Keying::Stored(key), class) = (&snapshot.keying, template.of(claim)?) else { return None };
    let (history, old) =
        (snapshot.classes.get(&class), first_hash(&claim.meta).filter(|_| template == Template::Class));
    let stamped: Text = claim.annotation(template.revision_key()).unwrap_or_default().into();
    let is_renamed = history.is_some_and(|history| history.timeline.renamed.contains_key(&stamped));
    if (old.is_none() && !is_renamed)
        || !snapshot.has_answered(&class.group_kind())
        || history.is_some_and(|it| !it.is_sealed)
    {
        return None;
    }
    let Some(history) = history else { return Some((None, hash_stamp(old?.sealed(key)))) };
    let mut baseline = template.baseline(snapshot, claim, history);
    let is_kept = history.timeline.revisions.contains_key(&baseline.revision);
    if let Some(current) = history.current.as_ref().filter(|it| !is_kept && Some(&it.first_hash) == old.as_ref()) {
        baseline.revision = current.revision.name.clone();
    }
    if let Some(stamp) = stamp_for(template, history, &baseline) {
        return Some((Some(baseline.revision), stamp));
    }
    // The revision or the class is gone. The name of a lost revision may also be a digest of sensitive values.
    let name =
        (is_kept || !has_secrets(history)).then(|| baseline.revision.to_string()).filter(|name| !name.is_empty());
    let stamp = old.into_iter().flat_map(|old| hash_stamp(old.sealed(key))).chain([(template.revision_key(), name)]);
    Some((is_kept.then_some(baseline.revision), stamp.collect()))
}

/// Karpenter has copied the claims' stamps to their Nodes. This removes the copies in which a guess could be checked.
pub(super) fn old_copies(snapshot: &Snapshot) -> Vec<Write> {
    let secretive: BTreeSet<_> = snapshot.classes.iter().filter(|(_, it)| has_secrets(it)).map(|(it, _)| it).collect();
    let claims = snapshot.claims.values().take(if secretive.is_empty() { 0 } else { usize::MAX });
    let writes = claims.filter_map(|claim| {
        let node = snapshot.node_of(claim).filter(|node| first_hash(&node.meta).is_some())?;
        let is_telling = secretive.contains(&claim.class) || claim.pool_ref().is_some_and(|it| secretive.contains(&it));
        let keys = [names::CLASS_HASH, names::CLASS_HASH_VERSION, names::CLASS_REVISION, names::POOL_REVISION];
        let target = Target::Node(node.meta.name.clone());
        is_telling.then(|| Write::annotate(Purpose::Secret, target, &node.meta, keys.map(|key| (key, None))))
    });
    writes.collect()
}

/// The stamps that a claim lacks, each with the revision that it names.
pub(crate) fn missing_stamps(snapshot: &Snapshot, claim: &Claim) -> Vec<(Text, Stamp)> {
    let stamps = [Template::Class, Template::Pool]
        .into_iter()
        .filter(|template| !template.is_stamped(claim))
        .filter_map(|template| {
            let history = readable_history(template, snapshot, claim)?;
            let baseline = template.baseline(snapshot, claim, history);
            Some((baseline.revision.clone(), stamp_for(template, history, &baseline)?))
        });
    stamps.collect()
}

/// Stamps a launched claim, once the revisions that the stamp names are safely stored.
pub fn write(snapshot: &Snapshot, claim: &Claim) -> Option<Write> {
    if !claim.is_launched() || claim.meta.deleting || claim.defect.is_some() || !snapshot.is_live(&Feed::Revisions) {
        return None;
    }
    let stamps = missing_stamps(snapshot, claim);
    let mut annotations = Stamp::new();
    if stamps.iter().all(|(revision, _)| snapshot.revisions.contains_key(revision)) {
        annotations.extend(stamps.into_iter().flat_map(|(_, stamp)| stamp));
    }
    let renewals = [Template::Class, Template::Pool].into_iter().filter_map(|it| renewed(it, snapshot, claim));
    let ready = renewals.filter(|(revision, _)| revision.as_ref().is_none_or(|it| snapshot.revisions.contains_key(it)));
    annotations.extend(ready.flat_map(|(_, stamp)| stamp));
    // So that a report which goes missing is not taken for a host that never had an agent.
    let has_agent = || snapshot.node_of(claim).is_some_and(|node| node.annotation(names::AGENT_REPORT).is_some());
    if claim.annotation(names::HAS_AGENT).is_none() && has_agent() {
        annotations.push((names::HAS_AGENT, Some("true".to_owned())));
    }
    (!annotations.is_empty())
        .then(|| Write::annotate(Purpose::Stamp, Target::Claim(claim.meta.name.clone()), &claim.meta, annotations))
}

/// Settles `BaselineUnknown` on the operator's word that the node is as it should be.
pub fn accept(snapshot: &Snapshot, claim: &Claim, verdict: &Verdict) -> Option<Write> {
    let mut annotations = Vec::new();
    for template in [Template::Class, Template::Pool] {
        let unsettled = verdict
            .missing_input(template.check())
            .is_some_and(|missing| missing.reason == MissingReason::BaselineUnknown);
        if unsettled
            && !verdict.has_finding(template.check())
            && let Some(history) = readable_history(template, snapshot, claim)
        {
            let mut revision = template.baseline(snapshot, claim, history).revision;
            if history.compare(&revision, &[]).is_none_or(|comparison| comparison.doubt.is_some()) {
                revision = history.current.as_ref()?.revision.name.clone();
            }
            annotations.extend(stamp_for(template, history, &Baseline { revision, assumed: false })?);
        }
    }
    (!annotations.is_empty())
        .then(|| Write::annotate(Purpose::Accept, Target::Claim(claim.meta.name.clone()), &claim.meta, annotations))
}
