//! Hands a claim to Karpenter, and takes it back. A claim is handed over only while a stored slot lets it start.

use nodedrift_api::{
    Claim,
    ledger::{Method, Slot},
    names::{self, karpenter},
};

use crate::{
    decide::{
        Check, Verdict,
        rollout::{cure, eligibility, fleet::Fleet},
    },
    karpenter::handoff::{self, HANDED_OVER, HandOff, pool_hash},
    observe::Snapshot,
    value::to_text,
    write::{Event, EventReason, Op, Purpose, Target, Write, remove, replace, test},
};

/// What the claim's slot asks of its hand-off.
#[derive(Clone, Copy)]
enum Wish {
    Start,
    /// The replacement is under way, and still wanted.
    Continue,
    /// This cannot stop a replacement under way, but keeps Karpenter from trying again if that one fails.
    Stop,
}

#[derive(Clone, Copy)]
enum Step {
    HandOver,
    TakeBack,
}

fn transition(state: HandOff, wish: Wish) -> Option<Step> {
    match (state, wish) {
        (HandOff::None, Wish::Start) => Some(Step::HandOver),
        (HandOff::Overwritten, Wish::Start | Wish::Stop) | (HandOff::Asked | HandOff::PickedUp, Wish::Stop) => {
            Some(Step::TakeBack)
        }
        _ => None,
    }
}

fn wish<'a>(fleet: &Fleet<'a>, claim: &'a Claim) -> Wish {
    let Some((scope, Slot { method: Method::Replace, .. })) = fleet.stored_slot(claim) else { return Wish::Stop };
    if !claim.is_leaving() && eligibility::may_start(fleet, claim) {
        Wish::Start
    } else if claim.is_leaving()
        && fleet.binding(scope.closed.as_ref(), claim).is_none()
        && cure::as_stored(fleet, scope, claim).is_ok()
    {
        Wish::Continue
    } else {
        Wish::Stop
    }
}

pub(super) fn write<'a>(fleet: &Fleet<'a>, claim: &'a Claim) -> Option<Write> {
    carry_out(fleet, claim, transition(HandOff::of(claim), wish(fleet, claim))?)
}

/// Takes the claim back, if it is handed over.
pub(super) fn stop(fleet: &Fleet, claim: &Claim) -> Option<Write> {
    carry_out(fleet, claim, transition(HandOff::of(claim), Wish::Stop)?)
}

fn carry_out(fleet: &Fleet, claim: &Claim, step: Step) -> Option<Write> {
    let target = Target::Claim(claim.meta.name.clone());
    Some(match step {
        Step::HandOver => {
            let reasons = fleet.stored_slot(claim)?.1.reasons.join(", ");
            let annotations = [
                (names::HANDOFF, Some(to_text(&pool_hash(claim)?))),
                (karpenter::POOL_HASH, Some(HANDED_OVER.to_owned())),
            ];
            Write::annotate(Purpose::Handoff, target, &claim.meta, annotations).with_events([Event::normal(
                EventReason::HandedOver,
                format!("Karpenter is asked to replace it for {reasons}"),
            )])
        }
        Step::TakeBack => {
            // Karpenter answers a hand-off on the claim, so with a broken watch our version of it is sure to be stale.
            let path = |key| ["metadata", "annotations", key];
            let read = [names::HANDOFF, karpenter::POOL_HASH, karpenter::POOL_HASH_VERSION];
            let tests = read.into_iter().filter_map(|key| Some(test(&path(key), &claim.annotation(key)?)));
            let changes = undo(fleet.snapshot, claim, &fleet.judgement(claim)?.verdict).into_iter().map(
                |(key, value)| match value {
                    Some(value) => replace(&path(key), &value),
                    None => remove(&path(key)),
                },
            );
            Write::new(Purpose::Handoff, target, Op::Patch(json_patch::Patch(tests.chain(changes).collect())))
                .with_events([Event::normal(EventReason::TakenBack, "Karpenter is no longer asked to replace it")])
        }
    })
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
pub(crate) fn trial(claim: &Claim) -> Write {
    let annotations = [(karpenter::POOL_HASH, Some(HANDED_OVER.to_owned()))];
    Write::annotate(Purpose::Trial, Target::Claim(claim.meta.name.clone()), &claim.meta, annotations)
}
