//! A slot's one transition function. docs/architecture.md has the diagram. A slot is given up only once nothing can
//! start for it any more.

use jiff::SignedDuration;
use nodedrift_api::{
    Claim,
    agent::State,
    ledger::{Method, Phase, Slot},
    names,
};

use super::{
    soak::soak_end,
    step::{Context, Step},
    verify::{relapse, successor, verifying},
};
use crate::{
    decide::rollout::{
        blocked::{self, Clearance},
        cure, drain,
        eligibility::{self, Course, is_slow_to_forget},
        fleet::Fleet,
        goal, holds, order, readiness, room,
    },
    karpenter::{
        Headroom, Hold,
        gate::{Gate, is_wanted_by_karpenter},
        handoff::HandOff,
        karpenters_drifted,
    },
    observe::{
        HaltReason, Probe, Probes,
        repair::{self, RepairRecord, Stage},
    },
    value::{clip, human},
    write::{Purpose, Target},
};

/// How long Karpenter may still act on a request that was taken back.
const ECHO: SignedDuration = SignedDuration::from_secs(5);

/// How long Karpenter gets to agree that a handed-over claim is drifted.
const PICK_UP: SignedDuration = SignedDuration::from_secs(15);

/// How long Karpenter gets to start before its Events are asked why it has not. It looks every ten seconds.
const STALLED: SignedDuration = SignedDuration::from_secs(25);

/// How long Karpenter gets to start on an empty node, with the wait for the gate.
const EMPTY_STALLED: SignedDuration = SignedDuration::from_secs(75);

/// How far behind ours Karpenter's clock may be. An Event that is older still is about an earlier attempt.
const SKEW: SignedDuration = SignedDuration::from_secs(20);

/// Also adds to `probes` the Nodes whose pods it needs to see.
pub(super) fn transition(cx: Context, slot: &Slot, probes: &mut Probes) -> Step {
    let claim = cx.fleet.claim_of(slot);
    let step = match (slot.phase, slot.method, claim) {
        (Phase::Requested | Phase::Withdrawn, Method::Repair, None) => Step::Release,
        (Phase::Requested, _, Some(claim)) if !has_begun(cx, slot, claim) => requested(cx, slot, claim, probes),
        (Phase::Withdrawn, _, Some(claim)) if !has_begun(cx, slot, claim) => withdrawn(cx, slot, claim),
        (Phase::Requested | Phase::Withdrawn, ..) => Step::Enter(Phase::Working),
        (Phase::Working, Method::Replace, _) => replacing(cx, slot),
        (Phase::Working, Method::Repair, _) => repairing(cx, slot),
        (Phase::Verifying | Phase::Soaking, ..) => verifying(cx, slot, probes),
    };
    match step {
        Step::Stay(note) if is_overdue(cx, slot) => overdue(cx, slot, note),
        other => other,
    }
}

fn overdue(cx: Context, slot: &Slot, note: Option<String>) -> Step {
    let never_began =
        (slot.phase, slot.method, &slot.successor, &note) == (Phase::Requested, Method::Replace, &None, &None);
    if never_began
        && let Some(claim) = cx.fleet.claim_of(slot)
        && let Some((_, pool)) = cx.fleet.snapshot.pool_of(claim)
    {
        // Karpenter holds its Event back for up to two minutes after any other, and sometimes sends none.
        if let Headroom::AtLimit(usage) | Headroom::OverLimit(usage) = &pool.headroom {
            return Step::GiveBack(format!(
                "Karpenter has not started, and NodePool/{} is at its limits ({usage})",
                slot.pool
            ));
        } else if room::karpenter_allows(cx.fleet, claim) == 0 {
            return Step::Enter(Phase::Withdrawn);
        }
    }
    let note = note.map(|note| format!(" ({note})")).unwrap_or_default();
    Step::Fail(format!("it was not done after {}{note}", human(cx.scope.policy.node_timeout)))
}

fn has_begun(cx: Context, slot: &Slot, claim: &Claim) -> bool {
    match (slot.method, slot.phase) {
        (Method::Replace, _) => claim.is_leaving(),
        (Method::Repair, Phase::Requested) => RepairRecord::of(claim, slot).is_some(),
        (Method::Repair, _) => {
            cx.fleet.snapshot.node_of(claim).and_then(|node| repair::answer(node, &slot.id())).is_some()
        }
    }
}

fn requested<'a>(cx: Context<'_, 'a>, slot: &Slot, claim: &'a Claim, probes: &mut Probes) -> Step {
    let Context { fleet, scope, ledger, closed } = cx;
    let still_wanted = fleet.binding(closed, claim).is_none()
        && scope.member(&slot.claim).is_some()
        && fleet.shut_by_another(claim).or_else(|| eligibility::left_to_karpenter(fleet, claim)).is_none()
        && cure::of(fleet, scope, ledger, claim).is_ok_and(|cure| cure.method == slot.method)
        && order::obstacle(fleet, scope.policy, claim, &slot.reasons).is_none()
        && !readiness::is_retracted(fleet, claim)
        && goal::of(fleet, claim) == slot.goal;
    let (Some(node), true) = (fleet.snapshot.node_of(claim), still_wanted) else {
        return Step::Enter(Phase::Withdrawn);
    };

    let is_stalled =
        slot.method == Method::Replace && fleet.now >= slot.since + STALLED.min(scope.policy.node_timeout / 2);
    probes.want(node, if is_stalled { Probe::Stalled } else { Probe::Recheck });
    if let Clearance::Blocked(_) = blocked::clearance(fleet, scope.policy, claim, slot.method) {
        return Step::Enter(Phase::Withdrawn);
    }
    let survey = fleet.observations.surveys.get(&node.meta.name);
    let no_room = survey.and_then(|survey| survey.found.as_ref().ok()?.no_room.as_ref());
    // A replacement that never comes up is a failure, whatever Karpenter then says about room.
    if is_stalled
        && slot.successor.is_none()
        && let Some((_, said)) = no_room.filter(|(at, _)| *at + SKEW >= slot.started_at)
    {
        return Step::GiveBack(format!("Karpenter says: {said}"));
    }
    let note = refusal(cx, claim);
    if note.is_none() && is_passed_over(cx, slot, claim) {
        return Step::GiveBack(blocked::PASSES_OVER_EMPTY.to_owned());
    }
    let ignored = HandOff::of(claim) == HandOff::Asked && fleet.now >= slot.since + PICK_UP;
    Step::Stay(note.or_else(|| ignored.then(|| "Karpenter has not picked up the hand-off".to_owned())))
}

/// Whether Karpenter leaves an empty node alone, though it calls it drifted and nothing is in its way.
fn is_passed_over(cx: Context, slot: &Slot, claim: &Claim) -> bool {
    let fleet = cx.fleet;
    let since = slot.since.max(fleet.observations.sightings.began.unwrap_or(fleet.now));
    fleet.now >= since + EMPTY_STALLED.min(cx.scope.policy.node_timeout * 3 / 4)
        && (slot.method, &slot.successor) == (Method::Replace, &None)
        && karpenters_drifted(claim).is_some()
        && fleet.observations.is_empty(&claim.node_name) == Some(true)
        && fleet.snapshot.pool_of(claim).is_some_and(|(_, pool)| !pool.is_static)
        && room::karpenter_allows(fleet, claim) > 0
}

fn withdrawn(cx: Context, slot: &Slot, claim: &Claim) -> Step {
    // A sick host keeps its cordon and its record, and not its slot.
    let node = cx.fleet.snapshot.node_of(claim);
    let repairing = repair::is_winding_down(claim, node)
        || node.is_some_and(|node| node.annotation(names::REPAIR_REQUEST).is_some());
    if is_slow_to_forget(cx.fleet.snapshot, claim) {
        return Step::Stay(Some("Karpenter still calls it drifted, though the hand-off was taken back".to_owned()));
    }
    let undone = !HandOff::of(claim).is_recorded() && !repairing && !is_exposed(cx.fleet, claim);
    if undone && cx.fleet.now >= slot.since + ECHO { Step::Release } else { Step::Stay(refusal(cx, claim)) }
}

fn refusal(cx: Context, claim: &Claim) -> Option<String> {
    let (on_claim, on_node) = (Target::Claim(claim.meta.name.clone()), Target::Node(claim.node_name.clone()));
    let needed = [
        (&on_claim, Purpose::Handoff),
        (&on_claim, Purpose::Repair),
        (&on_node, Purpose::Cordon),
        (&on_node, Purpose::Repair),
        (&Target::Pool(claim.pool().unwrap_or_default().into()), Purpose::Gate),
    ];
    let refused = needed.into_iter().find_map(|(target, purpose)| {
        Some(format!("the write to {target} was refused: {}", cx.fleet.observations.refusal(target, purpose)?))
    });
    refused.or_else(|| if cx.fleet.is_gated(claim) { holds::refusal(cx.fleet) } else { None })
}

fn replacing(cx: Context, slot: &Slot) -> Step {
    let relapsed = successor(cx, slot).and_then(|new| {
        let message = relapse(cx.fleet, new, &slot.reasons, &slot.tolerated)?;
        goal::stands(cx.fleet, new, slot).then_some(message)
    });
    match (relapsed, cx.fleet.claim_of(slot)) {
        (Some(message), _) => Step::Halt(HaltReason::ReplacementDrifted, message),
        (_, None) => Step::Enter(Phase::Verifying),
        (_, Some(claim)) if claim.is_leaving() => Step::Stay(Some("Karpenter is replacing it".to_owned())),
        // Karpenter gave up, as it does when it gets no capacity.
        (_, Some(_)) => Step::Enter(Phase::Requested),
    }
}

fn is_overdue(cx: Context, slot: &Slot) -> bool {
    let timeout = cx.scope.policy.node_timeout;
    let deadline = match (slot.phase, slot.method) {
        (Phase::Withdrawn, _) => return false,
        (Phase::Soaking, _) => soak_end(cx, slot) + timeout,
        (Phase::Requested, _) | (Phase::Working, Method::Repair) => slot.started_at + timeout,
        // The time may have gone on waiting for Karpenter, or with no controller running.
        (Phase::Working | Phase::Verifying, _) => (slot.started_at + timeout).max(slot.since + timeout / 2),
    };
    cx.fleet.now >= deadline
}

fn repairing(cx: Context, slot: &Slot) -> Step {
    let fleet = cx.fleet;
    let Some((claim, node)) = fleet.claim_of(slot).and_then(|claim| Some((claim, fleet.snapshot.node_of(claim)?)))
    else {
        return Step::Release;
    };
    let record = RepairRecord::of(claim, slot);
    match (repair::answer(node, &slot.id()), record) {
        (Some(answer), _) if answer.state == State::Succeeded => Step::Enter(Phase::Verifying),
        (Some(answer), _) if answer.state != State::Running => {
            Step::Halt(HaltReason::RepairFailed, clip(&answer.message, 500))
        }
        (_, None) => Step::Release,
        (None, _) if cx.scope.is_stopped() => Step::Enter(Phase::Withdrawn),
        (_, Some(record)) if record.stage == Stage::Repairing => {
            Step::Stay(Some("the agent is repairing it".to_owned()))
        }
        _ => match eligibility::course(fleet, cx.scope, claim) {
            Course::GoOn => Step::Stay(
                refusal(cx, claim).or_else(|| drain::obstacle(fleet, node, cx.scope.policy.spec.rollout.drain)),
            ),
            Course::StandStill(why) if !is_overdue(cx, slot) => {
                Step::Stay(Some(format!("the drain stands still: {why}")))
            }
            Course::StandStill(_) | Course::CallOff => Step::Enter(Phase::Withdrawn),
        },
    }
}

/// Whether a gate stands open on the claim.
fn is_exposed(fleet: &Fleet, claim: &Claim) -> bool {
    fleet.snapshot.pool_of(claim).is_some_and(|(_, pool)| matches!(Gate::of(pool), Gate::Open(_)))
        && is_wanted_by_karpenter(claim)
        && fleet.snapshot.node_of(claim).is_some_and(|node| Hold::of(node) == Hold::None)
}
