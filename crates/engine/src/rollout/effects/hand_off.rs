//! Hands a claim to Karpenter, and takes it back. A claim is handed over only while a stored slot lets it start.

use foldhash::HashSet;
use nodedrift_api::{
    Claim, Text,
    ledger::{Method, Slot},
    names::{self, karpenter},
    policy::DriftPolicyStatus,
};

use super::holds::is_to_start;
use crate::{
    detect::{Check, Verdict},
    karpenter::handoff::{self, HANDED_OVER, HandOff, pool_hash},
    observe::Snapshot,
    rollout::fleet::Fleet,
    value::to_text,
    write::{Event, EventReason, Op, Purpose, Target, Write, remove, replace, test},
};

pub(super) fn write(fleet: &Fleet, cleared: &HashSet<Text>, claim: &Claim) -> Option<Write> {
    let slot = fleet.stored_slot(claim).map(|(_, slot)| slot);
    let slot = slot.filter(|slot| slot.method == Method::Replace && cleared.contains(&claim.meta.uid));
    match (HandOff::of(claim), slot) {
        (HandOff::None, Some(slot)) if is_to_start(fleet, cleared, claim) => ask(claim, slot),
        (HandOff::Asked | HandOff::PickedUp, Some(_)) => None,
        _ => stop(fleet, claim),
    }
}

/// Has the write of a status followed by the hand-offs of the slots that it opens. Not a wide rollout's, whose slots only the
/// watch brings into our view: until it has, a plan would take them back.
pub(crate) fn follow(write: Write, fleet: &Fleet, status: &DriftPolicyStatus) -> Write {
    if write.is_wide() {
        return write;
    }
    let new = status.rollout.slots.iter().filter(|slot| slot.started_at == fleet.now && slot.method == Method::Replace);
    let claims = new.filter_map(|slot| Some((fleet.claim_of(slot)?, slot)));
    let unasked = claims.filter(|(claim, _)| HandOff::of(claim) == HandOff::None && fleet.stored_slot(claim).is_none());
    Write { then: unasked.filter_map(|(claim, slot)| ask(claim, slot)).collect(), ..write }
}

fn ask(claim: &Claim, slot: &Slot) -> Option<Write> {
    let annotations =
        [(names::HANDOFF, Some(to_text(&pool_hash(claim)?))), (karpenter::POOL_HASH, Some(HANDED_OVER.to_owned()))];
    let asked = format!("Karpenter is asked to replace it for {}", slot.reasons.join(", "));
    let write = Write::annotate(Purpose::Handoff, Target::Claim(claim.meta.name.clone()), &claim.meta, annotations);
    Some(write.with_events([Event::normal(EventReason::HandedOver, asked)]))
}

/// Takes the claim back, if it is handed over. That cannot stop a replacement under way, but keeps Karpenter from trying
/// again if that one fails.
pub(super) fn stop(fleet: &Fleet, claim: &Claim) -> Option<Write> {
    claim.annotation(names::HANDOFF)?;
    // Karpenter answers a hand-off on the claim, so with a broken watch our version of it is sure to be stale.
    let path = |key| ["metadata", "annotations", key];
    let read = [names::HANDOFF, karpenter::POOL_HASH, karpenter::POOL_HASH_VERSION];
    let tests = read.into_iter().filter_map(|key| Some(test(&path(key), &claim.annotation(key)?)));
    let changes = undo(fleet.snapshot, claim, &fleet.judgement(claim)?.verdict).into_iter();
    let changes = changes.map(|(key, value)| value.map_or_else(|| remove(&path(key)), |it| replace(&path(key), &it)));
    let op = Op::Patch(json_patch::Patch(tests.chain(changes).collect()));
    let write = Write::new(Purpose::Handoff, Target::Claim(claim.meta.name.clone()), op);
    Some(write.with_events([Event::normal(EventReason::TakenBack, "Karpenter is no longer asked to replace it")]))
}

/// The annotations that undo a hand-off.
pub(crate) fn undo(snapshot: &Snapshot, claim: &Claim, verdict: &Verdict) -> Vec<(&'static str, Option<String>)> {
    if HandOff::of(claim) == HandOff::Overwritten {
        return vec![(names::HANDOFF, None)];
    }
    let current = snapshot.pool_of(claim).and_then(|(pool, _)| pool.provider_hash.clone());
    // If Karpenter's hash version has moved on, the old hash would read as drift though the template is the same.
    let hash = match handoff::original(claim) {
        Some(saved) if handoff::is_possible(claim, Some(&saved)) || verdict.has_finding(Check::NodePool) => Some(saved),
        saved => current.or(saved),
    };
    vec![(names::HANDOFF, None), (karpenter::POOL_HASH, hash.map(|hash| hash.hash.to_string()))]
}

/// For `doctor`: touches the annotation that a hand-off changes.
pub(crate) fn rehearsal(claim: &Claim) -> Write {
    let annotations = [(karpenter::POOL_HASH, Some(HANDED_OVER.to_owned()))];
    Write::annotate(Purpose::Rehearsal, Target::Claim(claim.meta.name.clone()), &claim.meta, annotations)
}
