//! Hands a claim to Karpenter by changing its `karpenter.sh/nodepool-hash`, and takes it back.
//!
//! Karpenter does not promise this interface. Everything that depends on it is in this file.

use nodedrift_api::{
    Claim, Text,
    ledger::Method,
    names::{self, karpenter},
};
use serde::{Deserialize, Serialize};

use super::{cure, governed::Fleet};
use crate::{
    Check, Current, Note, Snapshot, Target, Verdict, Write, history::ProviderHash, record::foreign_drifted,
    write::to_text,
};

/// Karpenter's own hashes are decimal numbers, so this is never one of them.
const HANDED_OVER: &str = "nodedrift-handoff";

/// The `nodedrift.dev/handoff` annotation.
#[derive(Deserialize, Serialize)]
struct Saved {
    hash: Text,
    version: Text,
}

fn is_handed_over(claim: &Claim) -> bool {
    claim.annotation(karpenter::POOL_HASH) == Some(HANDED_OVER)
}

/// The hash that the claim had before we changed it.
pub(crate) fn original(claim: &Claim) -> Option<ProviderHash> {
    let Saved { hash, version } = claim.meta.annotations.json(names::HANDOFF).filter(|_| is_handed_over(claim))?;
    Some(ProviderHash { hash, version })
}

/// Karpenter compares the two hashes only if they have one version.
pub(super) fn is_possible(claim: &Claim, pool: &Current) -> bool {
    let version = claim.annotation(karpenter::POOL_HASH_VERSION);
    claim.annotation(karpenter::POOL_HASH).is_some()
        && pool.provider_hash.as_ref().is_some_and(|hash| version == Some(&hash.version))
}

pub(super) fn write<'a>(fleet: &Fleet<'a>, claim: &'a Claim) -> Option<Write> {
    let recorded = claim.annotation(names::HANDOFF).is_some();
    let slot = fleet.stored_slot(claim).filter(|(_, slot)| slot.method == Method::Replace);
    // Taking it back does not stop a replacement under way, but keeps Karpenter from trying again if that fails.
    let under_way = claim.is_leaving()
        && slot
            .is_some_and(|(governed, _)| governed.closed.is_none() && cure::as_stored(fleet, governed, claim).is_ok());
    if under_way || (slot.is_none() && !recorded) {
        return None;
    }
    if claim.is_leaving() || !fleet.may_start(claim) || (recorded && !is_handed_over(claim)) {
        return take_back(fleet.snapshot, claim, &fleet.judgement(claim)?.verdict);
    }
    if recorded || foreign_drifted(claim).is_some() {
        return None;
    }
    let saved = Saved {
        hash: claim.annotation(karpenter::POOL_HASH)?.into(),
        version: claim.annotation(karpenter::POOL_HASH_VERSION)?.into(),
    };
    let annotations = [(names::HANDOFF, Some(to_text(&saved))), (karpenter::POOL_HASH, Some(HANDED_OVER.to_owned()))];
    let note =
        Note::normal("HandedOver", format!("Karpenter is asked to replace it for {}", slot?.1.reasons.join(", ")));
    Some(Write::annotate("handoff", Target::Claim(claim.meta.name.clone()), &claim.meta, annotations).noting([note]))
}

/// The annotations that undo a hand-off.
pub(crate) fn undo(snapshot: &Snapshot, claim: &Claim, verdict: &Verdict) -> Vec<(&'static str, Option<String>)> {
    let mut annotations = vec![(names::HANDOFF, None)];
    let current = snapshot.pool_of(claim).and_then(|(pool, _)| pool.provider_hash.clone());
    // If Karpenter's hash version has moved on, the old hash would read as drift though the template is the same.
    let still_means_something =
        |saved: &ProviderHash| claim.annotation(karpenter::POOL_HASH_VERSION) == Some(&saved.version);
    let saved = original(claim);
    let hash = saved
        .clone()
        .filter(|saved| still_means_something(saved) || verdict.has_finding(Check::NodePool))
        .or(current)
        .or(saved);
    if is_handed_over(claim) {
        annotations.push((karpenter::POOL_HASH, hash.map(|hash| hash.hash.to_string())));
    }
    annotations
}

fn take_back(snapshot: &Snapshot, claim: &Claim, verdict: &Verdict) -> Option<Write> {
    claim.annotation(names::HANDOFF)?;
    let write =
        Write::annotate("handoff", Target::Claim(claim.meta.name.clone()), &claim.meta, undo(snapshot, claim, verdict));
    Some(write.noting([Note::normal("TakenBack", "Karpenter is no longer asked to replace it")]))
}
