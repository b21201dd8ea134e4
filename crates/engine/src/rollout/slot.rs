//! Moves each node in progress along, and keeps the count of what came of them. A slot is given up only once nothing can
//! start for it any more.
//!
//! ```text
//! Requested ──► Working ──► Verifying ──► Soaking
//!     └──► Withdrawn
//! ```

use foldhash::HashSet;
use jiff::SignedDuration;
use nodedrift_api::{
    Claim, Ending, Node, Text,
    ledger::{Blocked, Culprit, Cured, DrainProgress, Method, Phase, Slot},
    names::{self, karpenter},
};

use super::{
    change,
    cure::{self, Move, replace},
    fleet::{Fleet, pool_name},
    health::{self, Health, State},
    phase::{Run, add},
    steps,
};
use crate::{
    detect::{Check, Finding, FindingKind, Judgement},
    karpenter::blockers,
    observe::HaltReason,
    value::{Reason, clip, digest, human},
    write::{Event, EventReason, Purpose, Target},
};

/// How long Karpenter may still act on a request that was taken back.
const ECHO: SignedDuration = SignedDuration::from_secs(5);
/// How long to look for a replacement once a node is gone. After an expiry, it is launched only then.
const SUCCESSOR_SEARCH: SignedDuration = SignedDuration::from_secs(15);
/// How long, and on how many nodes, cured drift is watched for coming back. The oldest are kept, since drift that returns
/// after a delay returns there first.
const WATCH_FOR: SignedDuration = SignedDuration::from_hours(24);
const MOST_CURED: usize = 20;
/// How long a node that Karpenter did not replace is left alone.
const BLOCKED_FOR: SignedDuration = SignedDuration::from_mins(10);
/// Of one pool's blocked nodes, and of its failed ones.
const MOST_NAMED: usize = 100;
/// A cloud takes one new node away now and then. So many in a row are the change's doing.
const MOST_LOST: usize = 3;
/// How many slots say what they wait for. The notes of a thousand would not fit in the status.
const MOST_NOTES: usize = 50;

/// `cleared` are the UIDs of the claims that may still start.
pub(super) fn advance(run: &mut Run, health: &Health, cleared: &HashSet<Text>) {
    watch_cured(run);
    replace::match_arrivals(run.fleet, &mut run.ledger);
    let slots = run.ledger.slots.iter();
    let successors: HashSet<_> =
        slots.filter_map(|slot| Some(&cure::by(slot.method).successor(run.fleet, slot)?.meta.name)).collect();
    for mut slot in std::mem::take(&mut run.ledger.slots) {
        note_drain(run, &mut slot);
        let mut next = transition(run, &slot, health, cleared);
        // These only take note of what has happened, so the next move need not wait for another look.
        while let Move::Enter(phase @ (Phase::Working | Phase::Verifying)) = next {
            slot = Slot { phase, since: run.fleet.now, note: None, ready_since: None, ..slot };
            next = transition(run, &slot, health, cleared);
        }
        apply(run, slot, next);
    }
    halt_for_other_nodes(run, health.iter().filter(|(name, _)| !successors.contains(name)));
    for (at, slot) in run.ledger.slots.iter_mut().enumerate() {
        slot.note = slot.note.take().filter(|_| at < MOST_NOTES).map(|note| clip(&note, 600));
    }
    let fleet = run.fleet;
    for change in &mut run.ledger.changes {
        change
            .blocked
            .retain(|_, blocked| fleet.now < blocked.until && blocked.pool == limits(fleet, &change.what.pool));
    }
    health::release(run);
}

fn transition(run: &Run, slot: &Slot, health: &Health, cleared: &HashSet<Text>) -> Move {
    let (fleet, cure, is_overdue) = (run.fleet, cure::by(slot.method), is_overdue(run, slot));
    let new = cure.successor(fleet, slot);
    let state = new.and_then(|new| health.get(&new.meta.name));
    let waiting = fleet.claim_of(slot).filter(|claim| !cure.has_begun(fleet, slot, claim));
    let next = match (slot.phase, waiting, new.and_then(|new| relapse(run, slot, new)), state) {
        (Phase::Requested | Phase::Withdrawn, ..)
            if slot.method == Method::Repair && fleet.claim_of(slot).is_none() =>
        {
            Move::Release
        }
        (Phase::Requested, Some(claim), ..) if cleared.contains(&claim.meta.uid) => {
            cure.requested(fleet, run.scope.policy, slot, claim, is_overdue)
        }
        (Phase::Requested, Some(_), ..) => Move::Enter(Phase::Withdrawn),
        (Phase::Withdrawn, Some(claim), ..) => match cure.is_withdrawn(fleet, claim, is_overdue) {
            Ok(()) if fleet.now >= slot.since + ECHO => Move::Release,
            other => Move::Linger(other.err().flatten()),
        },
        (Phase::Requested | Phase::Withdrawn, None, ..) => Move::Enter(Phase::Working),
        (_, _, Some(Relapse::Loop(message)), _) => Move::Halt(HaltReason::ReplacementDrifted, message),
        (Phase::Verifying | Phase::Soaking, _, Some(Relapse::Overtaken), _) => Move::Release,
        (_, _, None, Some(State::Failed(why))) => Move::Fail(Culprit::Change, why.clone()),
        (Phase::Working, ..) => cure.working(fleet, run.scope, slot, is_overdue),
        (Phase::Verifying | Phase::Soaking, ..) => verifying(run, slot, new, state),
    };
    let Move::Stay(culprit, note) = next else { return next };
    let timeout = run.scope.policy.node_timeout;
    // The pod changes with each eviction, and is worth a write only once the drain is slow.
    let is_slow = slot.phase == Phase::Working && (is_overdue || fleet.now >= slot.since + timeout / 4);
    let note = is_slow.then(|| holdout(fleet, slot)).flatten().or(note);
    if is_overdue {
        let note = note.map(|note| format!(": {note}")).unwrap_or_default();
        Move::Fail(culprit, format!("it was not done after {}{note}", human(timeout)))
    } else {
        Move::Stay(culprit, note)
    }
}

fn is_overdue(run: &Run, slot: &Slot) -> bool {
    let timeout = run.scope.policy.node_timeout;
    let since = slot.drain.map_or(slot.started_at, |drain| drain.at);
    let deadline = match (slot.phase, slot.method) {
        (Phase::Soaking, _) => steps::soak_end(run.scope.policy, &run.ledger, slot) + timeout,
        (Phase::Requested | Phase::Withdrawn, _) | (Phase::Working, Method::Repair) => since + timeout,
        // The time may have gone on waiting for Karpenter, or with no controller running.
        (Phase::Working | Phase::Verifying, _) => (since + timeout).max(slot.since + timeout / 2),
    };
    run.fleet.now >= deadline
}

/// The Node of a slot that is being drained.
fn draining<'a>(fleet: &Fleet<'a>, slot: &Slot) -> Option<&'a Node> {
    let is_drained =
        |claim: &&Claim| slot.phase == Phase::Working && (claim.meta.deleting || slot.method == Method::Repair);
    fleet.snapshot.node_of(fleet.claim_of(slot).filter(is_drained)?)
}

/// Time spent on a drain that is moving is no failure. It moves while pods leave, or use their grace period.
fn note_drain(run: &Run, slot: &mut Slot) {
    let (fleet, now) = (run.fleet, run.fleet.now);
    // Not at each look, since that would be a write.
    let is_due = now >= slot.drain.map_or(slot.started_at, |drain| drain.at) + run.scope.policy.node_timeout / 4;
    let Some(pods) = draining(fleet, slot).filter(|_| is_due).and_then(|node| fleet.pods_on(node)) else { return };
    let left = pods.iter().filter(|pod| pod.is_evictable());
    let has_grace =
        left.clone().any(|pod| matches!(pod.ending.as_deref(), Some(Ending::Deleting { by, .. }) if now < *by));
    slot.drain = match (slot.drain, left.count()) {
        (None, pods) if !has_grace => Some(DrainProgress { pods, at: slot.started_at }),
        (Some(before), pods) if !has_grace && pods >= before.pods => Some(before),
        (_, pods) => Some(DrainProgress { pods, at: now }),
    };
}

/// What a drain waits for.
fn holdout(fleet: &Fleet, slot: &Slot) -> Option<String> {
    let pods = fleet.pods_on(draining(fleet, slot)?)?;
    let mut left = pods.iter().filter(|pod| pod.is_evictable() || pod.meta.deleting);
    let finalized = left.clone().find_map(|pod| match pod.ending.as_deref()? {
        Ending::Deleting { finalizer: Some(finalizer), .. } => {
            Some(format!("pod {} has the finalizer {finalizer}", pod.full_name()))
        }
        _ => None,
    });
    let blocked = || Some(blockers::for_karpenter(pods, fleet.snapshot.pods.budgets(), fleet.now).first()?.to_string());
    let cause = match slot.method {
        Method::Replace => {
            finalized.or_else(blocked).or_else(|| Some(format!("pod {} has not left yet", left.next()?.full_name())))
        }
        Method::Repair => finalized,
    };
    cause.map(|cause| format!("its drain waits, because {cause}"))
}

/// Holds the node that took a drifted one's place to being Ready, in sync and healthy.
fn verifying(run: &Run, slot: &Slot, new: Option<&Claim>, state: Option<&State>) -> Move {
    let (fleet, is_soaking) = (run.fleet, slot.phase == Phase::Soaking);
    let once_recovered = |node, next| health::recovery(run, slot, node).map_or_else(Move::Linger, |()| next);
    let Some(new) = new else {
        return match slot.successor {
            _ if slot.method == Method::Repair => Move::Release,
            Some(_) => Move::Lost,
            None if fleet.now < slot.since + SUCCESSOR_SEARCH => {
                Move::Linger(Some("looking for its replacement".to_owned()))
            }
            None => once_recovered(None, Move::Gone("with no replacement in its pool")),
        };
    };
    let (name, node) = (&new.meta.name, fleet.snapshot.node_of(new));
    let stay = |what: &str| Move::Stay(Culprit::Change, Some(format!("{name} {what}")));
    if new.disrupted_for().is_some_and(|why| why != karpenter::DRIFTED) {
        return Move::Gone("and its replacement was consolidated away before it had proved anything");
    } else if new.meta.deleting || node.map_or(is_soaking, |node| node.meta.deleting) {
        return Move::Lost;
    }
    let (Some(judgement), Some(node), Some(state)) = (fleet.judgement(new), node, state) else {
        let shortfall = replace::shortfall(fleet, new).filter(|_| slot.method == Method::Replace);
        return shortfall
            .map_or_else(|| once_recovered(node, Move::Linger(None)), |it| Move::Stay(Culprit::Change, Some(it)));
    };
    let concerns = |check: &Check| {
        slot.method == Method::Replace || slot.reasons.iter().any(|it| Check::of_reason(&Reason::read(it)) == *check)
    };
    let drift = judgement.sure_findings().find(|finding| !change::is_tolerated(&slot.tolerated, finding));
    let queries = &run.scope.queries;
    match state {
        _ if slot.canary
            && let Some(finding) = drift =>
        {
            Move::Fail(Culprit::Change, format!("{name} is drifted: {finding}"))
        }
        // We only take samples, but a new transition time gives away a blip between two of them.
        _ if is_soaking && node.ready_since.zip(slot.ready_since).is_some_and(|(now, then)| now > then) => {
            Move::Fail(Culprit::Change, format!("Node {} did not stay Ready", node.meta.name))
        }
        // A failed node's cure does not answer for what that node, or another like it, has set off.
        _ if is_soaking
            && !slot.rescue
            && let Some(failure) = queries.failure() =>
        {
            Move::Halt(HaltReason::HealthCheckFailed, failure)
        }
        State::Troubled(_) if is_soaking => Move::Enter(Phase::Verifying),
        State::Doubtful(what) | State::Troubled(what) | State::Failed(what) => Move::Linger(Some(what.clone())),
        _ if new.annotation(names::REPAIR).is_some() => stay("is still cordoned"),
        _ if judgement.unsure.iter().any(concerns) => stay("is not known to be in sync yet"),
        _ if !slot.canary => once_recovered(Some(node), Move::Cured),
        _ if !is_soaking => once_recovered(Some(node), Move::Enter(Phase::Soaking)),
        _ if run.ledger.blind_since.is_some() => Move::Linger(queries.obstacle().map(|wait| wait.detail.to_string())),
        _ => {
            let end = steps::soak_end(run.scope.policy, &run.ledger, slot);
            if fleet.now >= end && queries.were_asked_since(end) {
                return once_recovered(Some(node), Move::Cured);
            }
            let unheld = fleet.observations.refusal(&Target::Node(node.meta.name.clone()), Purpose::Protect);
            let risk = ", and consolidation may take it, since we may not annotate Nodes; set the chart's gate.enabled";
            stay(&format!("soaks until {end:.0}{}", unheld.map_or("", |_| risk)))
        }
    }
}

enum Relapse {
    /// Nothing was edited, so going on would cure nothing.
    Loop(String),
    /// What a launch gives has changed since.
    Overtaken,
}

/// Whether the claim that took a slot's place is drifted too.
fn relapse(run: &Run, slot: &Slot, new: &Claim) -> Option<Relapse> {
    let findings = || run.fleet.judgement(new).into_iter().flat_map(Judgement::sure_findings);
    let mut findings = findings().filter(|finding| !change::is_tolerated(&slot.tolerated, finding)).peekable();
    findings.peek()?;
    if !goal_stands(run, slot) || (slot.phase == Phase::Soaking && findings.all(|it| is_providers_news(run, new, it))) {
        return Some(Relapse::Overtaken);
    }
    drifts_again(run.fleet, new, &slot.reasons, &slot.tolerated).map(|finding| Relapse::Loop(in_a_loop(new, finding)))
}

fn drifts_again<'a>(fleet: &Fleet<'a>, claim: &Claim, reasons: &[String], tolerated: &[String]) -> Option<&'a Finding> {
    fleet
        .judgement(claim)?
        .sure_findings()
        .find(|it| it.reason.is_among(reasons) && !change::is_tolerated(tolerated, it))
}

fn in_a_loop(claim: &Claim, finding: &Finding) -> String {
    format!("{} is drifted for the reason that it was to cure: {finding}", claim.meta.name)
}

/// Whether the provider has moved on by itself, from a node that it had accepted. Its word is all that we have of that,
/// and it is a loop all the same if the last cure brought no other image.
fn is_providers_news(run: &Run, claim: &Claim, finding: &Finding) -> bool {
    let is_image = finding.kind == FindingKind::FromKarpenter && Check::of_reason(&finding.reason) == Check::Image;
    (is_image && has_other_image(run, claim)) || finding.field.starts_with("metadata.annotations")
}

fn has_other_image(run: &Run, claim: &Claim) -> bool {
    let change = run.scope.stored.change(&pool_name(claim));
    change.is_some_and(|change| change.what.from.images.iter().all(|old| **old != *claim.image_id))
}

/// Whether the goal has stood since the slot was opened. An edit and its revert leave the goal as it was, but a node
/// launched between the two is rightly drifted.
fn goal_stands(run: &Run, slot: &Slot) -> bool {
    let (fleet, policy) = (run.fleet, run.scope.policy);
    let Some((pool, class)) = fleet.templates(&slot.pool) else { return false };
    let was_edited = [Some(class), pool.as_ref()].into_iter().flatten().any(|object| {
        let Some(history) = fleet.snapshot.classes.get(object) else { return false };
        let since = history.timeline.epochs.iter().filter(|epoch| epoch.noticed > slot.started_at);
        let mut compared = since.filter_map(|epoch| history.compare(&epoch.revision, policy.ignored_in(object)));
        compared.any(|comparison| !comparison.edits.is_empty())
    });
    !was_edited && change::aim(fleet, Some(policy), &slot.pool).is_some_and(|aim| aim.goal == slot.goal)
}

fn watch_cured(run: &mut Run) {
    let (fleet, policy) = (run.fleet, run.scope.policy);
    let mut cured = std::mem::take(&mut run.ledger.cured);
    cured.retain(|cured| {
        let Some(claim) = fleet.snapshot.claim(&cured.claim).filter(|_| fleet.now < cured.at + WATCH_FOR) else {
            return false;
        };
        let pool = pool_name(claim);
        let stands = change::aim(fleet, Some(policy), &pool).is_some_and(|aim| aim.goal == cured.goal);
        let again = drifts_again(fleet, claim, &cured.reasons, &cured.tolerated);
        if let Some(finding) = again.filter(|finding| stands && !finding.field.starts_with("metadata.annotations")) {
            run.halt(HaltReason::ReplacementDrifted, &pool, Culprit::Other, &in_a_loop(claim, finding));
        }
        // While an input is missing the goal cannot be told, and is taken to be unchanged.
        stands || fleet.judgement(claim).is_some_and(|judgement| !judgement.unsure.is_empty())
    });
    run.ledger.cured = cured;
}

/// A node that is done, or that a scale-up launched, is evidence too.
fn halt_for_other_nodes<'h>(run: &mut Run, others: impl Iterator<Item = (&'h Text, &'h State)>) {
    let mut failed: Vec<_> = others.filter(|(_, state)| matches!(state, State::Failed(_))).collect();
    failed.sort();
    for (name, state) in failed {
        let (Some(claim), State::Failed(why)) = (run.fleet.snapshot.claims.get(name), state) else { continue };
        let pool = pool_name(claim);
        let Some(change) = run.ledger.change_mut(&pool) else { continue };
        change.bad.extend((change.bad.len() < MOST_NAMED).then(|| name.to_string()));
        let is_canary = change.passed == 0 && !run.scope.policy.steps.is_empty();
        run.halt(
            if is_canary { HaltReason::CanaryFailed } else { HaltReason::WorkloadFailed },
            &pool,
            Culprit::Change,
            why,
        );
    }
}

fn limits(fleet: &Fleet, pool: &str) -> String {
    let template = fleet.templates(pool).and_then(|(pool, _)| fleet.snapshot.current(&pool?));
    digest::short(&template.map(|it| (&it.revision.name, it.pool.as_ref().map(|pool| &pool.limits))))
}

fn apply(run: &mut Run, mut slot: Slot, next: Move) {
    let (fleet, now) = (run.fleet, run.fleet.now);
    let enter = |slot, phase| Some(Slot { phase, since: now, note: None, ready_since: None, ..slot });
    let new = cure::by(slot.method).successor(fleet, &slot);
    slot.successor = new.map(|new| new.meta.name.to_string()).or(slot.successor);
    let pool = slot.pool.clone();
    let slot = match next {
        Move::Stay(_, note) | Move::Linger(note) => Some(Slot { note, ..slot }),
        Move::Enter(Phase::Soaking) => {
            run.ledger.last_done = Some(now);
            let node = new.and_then(|new| fleet.snapshot.node_of(new));
            let daemons = node.and_then(|node| fleet.pods_on(node)).into_iter().flatten().filter(|pod| pod.is_daemon());
            let ready_since =
                daemons.map(|pod| pod.ready_since).chain(node.map(|node| node.ready_since)).max().flatten();
            enter(slot, Phase::Soaking).map(|slot| Slot { ready_since, ..slot })
        }
        Move::Enter(phase) => enter(slot, phase),
        Move::GiveBack(applies_to, cause) => {
            run.events.push(Event::warning(EventReason::NodeBlocked, format!("{}: {cause}", slot.claim)));
            if let Some(change) = run.ledger.change_mut(&pool).filter(|change| change.blocked.len() < MOST_NAMED) {
                let blocked = Blocked { cause, applies_to, until: now + BLOCKED_FOR, pool: limits(fleet, &pool) };
                change.blocked.insert(slot.claim.clone(), blocked);
            }
            enter(slot, Phase::Withdrawn)
        }
        Move::Release => {
            // Nothing was learned, and what is rolled out next may be the cure.
            run.ledger.workloads.retain(|_, it| it.claims != [&*slot.claim] || slot.phase == Phase::Withdrawn);
            None
        }
        Move::Gone(how) => gone(run, &slot, how),
        Move::Lost => {
            let change = run.ledger.change_mut(&pool).filter(|change| change.goal == slot.goal);
            let lost = change.map_or(0, |change| {
                change.lost += 1;
                change.lost
            });
            if lost >= MOST_LOST {
                let why = format!("{MOST_LOST} new nodes in a row were deleted before they had proved anything");
                fail(run, &slot, Some(HaltReason::CanaryFailed), Culprit::Change, &why)
            } else {
                gone(run, &slot, "and its replacement was taken away before it had proved anything")
            }
        }
        Move::Cured => complete(run, &slot, new),
        Move::Fail(culprit, why) => {
            fail(run, &slot, slot.canary.then_some(HaltReason::CanaryFailed), culprit, &why);
            if slot.phase == Phase::Requested { enter(slot, Phase::Withdrawn) } else { None }
        }
        Move::Halt(reason, why) => fail(run, &slot, Some(reason), Culprit::Change, &why),
    };
    match (slot, run.ledger.change_mut(&pool)) {
        (Some(slot), _) => run.ledger.slots.push(slot),
        (None, Some(change)) => change.claims.last_ended = Some(now),
        (None, None) => {}
    }
}

fn count(run: &mut Run, slot: &Slot) {
    let (now, is_soaked) = (run.fleet.now, slot.phase == Phase::Soaking);
    // The nodes of a step go on while its first ones soak, so for those the interval ran from the start of the soak.
    if !is_soaked || run.scope.policy.spec.rollout.steps.is_empty() {
        run.ledger.last_done = Some(now);
    }
    run.record().into_iter().for_each(|record| record.nodes += 1);
    run.ledger.completed += 1;
    run.ledger.seconds_spent += if is_soaked { slot.since } else { now }.duration_since(slot.started_at).as_secs();
    if let Some(change) = run.ledger.change_mut(&slot.pool).filter(|change| change.goal == slot.goal) {
        change.done += 1;
        add(&mut change.tolerated, &slot.tolerated);
    }
}

fn gone(run: &mut Run, slot: &Slot, how: &str) -> Option<Slot> {
    count(run, slot);
    run.tell(EventReason::NodeGone, format!("{} is gone, {how}", slot.claim));
    None
}

fn complete(run: &mut Run, slot: &Slot, new: Option<&Claim>) -> Option<Slot> {
    count(run, slot);
    steps::count(&mut run.ledger, slot);
    if let Some(change) = run.ledger.change_mut(&slot.pool) {
        change.bad.retain(|bad| *bad != slot.claim);
        change.lost = 0;
    }
    run.tell(EventReason::NodeCured, format!("{} is cured of {}", slot.claim, slot.reasons.join(", ")));
    let new = new.filter(|_| run.ledger.cured.len() < MOST_CURED)?;
    // Age and marks come back without anything being wrong, and so does the provider's word once it has a newer image.
    let comes_back = |reason: &&String| match Reason::read(reason) {
        Reason::AgeDrift | Reason::ManualDrift => true,
        Reason::ImageDrift | Reason::AmiDrift => has_other_image(run, new),
        _ => false,
    };
    let reasons: Vec<_> = slot.reasons.iter().filter(|reason| !comes_back(reason)).cloned().collect();
    let (tolerated, goal) = (slot.tolerated.clone(), slot.goal.clone());
    let cured = Cured { claim: new.meta.name.to_string(), reasons, tolerated, goal, at: run.fleet.now };
    run.ledger.cured.extend((!cured.reasons.is_empty()).then_some(cured));
    None
}

fn fail(run: &mut Run, slot: &Slot, halt: Option<HaltReason>, culprit: Culprit, why: &str) -> Option<Slot> {
    let message = format!("{}: {why}", slot.claim);
    run.events.push(Event::warning(EventReason::NodeFailed, &message));
    if !run.ledger.failed.contains(&slot.claim) {
        run.ledger.failed.push(slot.claim.clone());
    }
    if let Some(change) = run.ledger.change_mut(&slot.pool).filter(|_| culprit == Culprit::Change) {
        change.bad.extend(slot.successor.clone().filter(|new| !change.bad.contains(new)));
        change.witness = None;
    }
    // What it did to its workloads is on record now, and the next node starts from how they are then.
    run.ledger.workloads.retain(|_, watched| watched.claims != [&*slot.claim]);
    let too_many = (run.ledger.failed.len() >= run.scope.policy.max_failures()).then_some(HaltReason::TooManyFailures);
    run.halt(halt.or(too_many)?, &slot.pool, culprit, &message);
    None
}
