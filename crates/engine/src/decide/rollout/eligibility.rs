//! Whether a node may be worked on right now, whatever its turn. Every write that starts something asks here first.

use std::collections::HashSet;

use nodedrift_api::{Claim, agent::Report, ledger::Phase, names};

use super::{
    blocked::{self, Clearance},
    cure::{self, Cure},
    fleet::Fleet,
    readiness,
    scope::PolicyScope,
    wait::{Wait, WaitReason},
};
use crate::{
    decide::{baseline::Template, verdict::Check},
    karpenter::{
        gate::is_wanted_by_karpenter,
        handoff::{self, HandOff},
    },
    observe::{
        Snapshot,
        repair::{self, RepairRecord},
    },
    value::Reason,
};

/// How Karpenter deals with drift that no gate binds, and what to do about that.
pub(crate) const OWN_PACE: &str = "replaces such nodes at its own pace, within the pool's budgets; a DriftPolicy with action: Remediate prevents that, unless it has karpenter.gate: false";

/// Whether a stored slot lets this claim's cure begin right now. It does not wait for the ledger to catch up with a
/// pause, a closed window or a revert.
pub(crate) fn may_start<'a>(fleet: &Fleet<'a>, claim: &'a Claim) -> bool {
    fleet.stored_slot(claim).is_some_and(|(scope, slot)| {
        let open = fleet.binding(scope.closed.as_ref(), claim).is_none() && fleet.shut_by_another(claim).is_none();
        let is_blocked =
            || matches!(blocked::clearance(fleet, scope.policy, claim, slot.method), Clearance::Blocked(_));
        slot.phase == Phase::Requested
            && open
            && cure::as_stored(fleet, scope, claim).is_ok()
            && !is_blocked()
            && !readiness::is_retracted(fleet, claim)
            && left_to_karpenter(fleet, claim).is_none()
    })
}

/// `successors` are the claims that took the place of a node which still has its slot.
pub(crate) fn in_other_hands(fleet: &Fleet, successors: &HashSet<&str>, claim: &Claim) -> Option<Wait> {
    let is_ours = HandOff::of(claim).is_recorded()
        || claim.annotation(names::REPAIR).is_some()
        || fleet.snapshot.node_of(claim).is_some_and(repair::has_our_marks);
    left_to_karpenter(fleet, claim).or_else(|| {
        if claim.is_leaving() {
            Some(Wait::new(WaitReason::Leaving, "Karpenter is already replacing it"))
        } else if successors.contains(&*claim.meta.name) || is_ours || fleet.stored_slot(claim).is_some() {
            Some(Wait::new(WaitReason::Finishing, "an earlier attempt is being wound up"))
        } else {
            None
        }
    })
}

/// Karpenter replaces this claim by itself, and no gate stops it.
pub(crate) fn left_to_karpenter(fleet: &Fleet, claim: &Claim) -> Option<Wait> {
    let is_free = fleet.snapshot.karpenter_in_charge(claim) && !fleet.is_gated(claim) && !fleet.all_paused;
    (is_free && karpenter_finds(fleet, claim))
        .then(|| Wait::new(WaitReason::LeftToKarpenter, format!("Karpenter finds this drift itself, and {OWN_PACE}")))
}

/// Also in the moments after an edit, before Karpenter has said so.
fn karpenter_finds(fleet: &Fleet, claim: &Claim) -> bool {
    let has = |check| {
        fleet.judgement(claim).is_some_and(|judgement| judgement.sure_findings().any(|found| found.check() == check))
    };
    let by_hash = |template: Template| {
        has(template.check()) && template.provider_finds(fleet.snapshot, claim, fleet.now) == Some(true)
    };
    HandOff::of(claim) == HandOff::Unneeded
        || has(Check::Requirements)
        || by_hash(Template::Pool)
        || by_hash(Template::Class)
}

pub(crate) fn without_policy(fleet: &Fleet, claim: &Claim) -> Wait {
    left_to_karpenter(fleet, claim).unwrap_or_else(|| match (fleet.all_paused, fleet.is_gated(claim)) {
        (true, _) => Wait::new(WaitReason::Paused, "everything is paused"),
        (_, true) => Wait::new(WaitReason::NoPolicy, "no DriftPolicy selects it, and another's gate holds its pool"),
        _ => Wait::new(WaitReason::NoPolicy, "no DriftPolicy selects it"),
    })
}

/// What becomes of a drain that has begun.
pub(crate) enum Course {
    GoOn,
    /// Nothing more is evicted, and the cordon stays: lifting it would bring pods back, only to evict them again.
    StandStill(String),
    CallOff,
}

/// A drain stops for a pause, a halt, a revert, or an agent that is no longer ready. A window that closes lets it finish.
pub(crate) fn course<'a>(fleet: &Fleet<'a>, scope: &PolicyScope, claim: &'a Claim) -> Course {
    let (Some(RepairRecord { request: asked, .. }), false) = (RepairRecord::read(claim), scope.is_stopped()) else {
        return Course::CallOff;
    };
    let cure = cure::as_stored(fleet, scope, claim);
    let is_wanted = |cure: &Cure| cure::request(fleet, scope.policy, claim, asked.id.clone(), &cure.reasons) == asked;
    if cure.as_ref().is_ok_and(is_wanted) && !readiness::is_retracted(fleet, claim) {
        return Course::GoOn;
    }
    match cure {
        Err(Wait { reason: WaitReason::NodeNotReady, .. }) => Course::CallOff,
        Err(Wait { reason: WaitReason::InputMissing, detail }) => Course::StandStill(detail),
        _ => doubt(fleet, claim).map_or(Course::CallOff, Course::StandStill),
    }
}

/// Why we cannot tell whether a repair is still wanted, as happens for a moment whenever a kubelet restarts.
fn doubt(fleet: &Fleet, claim: &Claim) -> Option<String> {
    let report = fleet.snapshot.node_of(claim)?.meta.annotations.json::<Report>(names::AGENT_REPORT)?;
    if report.settings.is_none() {
        return Some("its agent cannot read the kubelet".to_owned());
    }
    let reasons = &fleet.stored_slot(claim)?.1.reasons;
    let is_for = |check: &&Check| reasons.iter().any(|reason| Check::of_reason(&Reason::read(reason)) == **check);
    fleet.judgement(claim)?.unsure.iter().find(is_for).map(|check| format!("its {check} check lacks an input"))
}

/// Whether a hand-off that was taken back would still have Karpenter replace the claim.
pub(crate) fn is_slow_to_forget(snapshot: &Snapshot, claim: &Claim) -> bool {
    snapshot.pool_of(claim).is_some_and(|(pool, _)| handoff::is_stale(claim, pool.provider_hash.as_ref()))
}

/// Whether Karpenter calls the claim drifted, or may at any moment. An open gate would let it through.
pub(crate) fn karpenter_may_take(fleet: &Fleet, claim: &Claim) -> bool {
    let has_image_drift =
        || fleet.judgement(claim).is_some_and(|judgement| judgement.verdict.has_finding(Check::Image));
    is_wanted_by_karpenter(claim) || (!claim.is_leaving() && (karpenter_finds(fleet, claim) || has_image_drift()))
}
