//! A policy's status: counts, conditions and the time left. It holds no clock time that moves, so a fleet at rest
//! needs no write.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use nodedrift_api::{
    Claim,
    ledger::{Halt, Ledger},
    policy::DriftPolicyStatus,
};

use super::{
    change::lifted_by,
    conditions::{Kind, Why},
    cure::replace::{OWN_PACE, hold_refusal},
    fleet::{Fleet, Scope},
    phase::{Run, phase},
    queue::Waits,
    turns,
    wait::WaitReason,
};
use crate::{
    detect::Status,
    karpenter::{
        Pool,
        gate::{DECLARATION, Gate, is_contested},
    },
    observe::HOST_ROLLOUT,
    value::{clip, human, parse_duration, to_text},
    write::{Event, EventReason, MergePatch, Op, Purpose, Target, Write, whole_status},
};

type State = (&'static str, &'static str, String);

/// Also returns the write that stores it. Nothing is done for a slot until that has been seen to succeed.
pub(super) fn summarize(run: Run, waits: &Waits) -> (DriftPolicyStatus, Option<Write>) {
    let Run { fleet, scope, ledger, mut events } = run;
    let policy = scope.policy;
    let mut status = DriftPolicyStatus {
        observed_generation: policy.meta.generation,
        phase: Some(phase(policy, &ledger)),
        step: ledger.progress.as_ref().filter(|_| !policy.steps.is_empty() && !ledger.is_reverting()).map(|it| it.step),
        changes: ledger.changes.iter().map(|change| change.what.clone()).collect(),
        in_progress: ledger.slots.len(),
        rollout: ledger,
        health: scope.queries.statuses.clone(),
        ..DriftPolicyStatus::default()
    };
    for judgement in scope.members.iter().filter_map(|claim| fleet.judgement(claim)) {
        status.total += 1;
        match judgement.verdict.status() {
            Status::Drifted => *status.by_reason.entry(judgement.verdict.reason().to_owned()).or_default() += 1,
            Status::Unknown => status.unknown += 1,
            Status::InSync => {}
        }
    }
    status.drifted = status.by_reason.values().sum();
    for wait in waits.values() {
        *status.waiting.entry(wait.reason.to_string()).or_default() += 1;
    }
    status.estimated_time_left = time_left(scope, &status, fleet.now).map(human);

    let halted =
        status.rollout.halt.as_ref().map(|halt| ("True", &*halt.reason, with_damage(fleet, &status.rollout, halt)));
    let states = [
        (Kind::InSync, in_sync(&status)),
        (Kind::Progressing, with_karpenters_share(progressing(scope, &status, waits), &status)),
        (Kind::Halted, halted.unwrap_or(("False", Why::NotHalted.into(), String::new()))),
        (
            Kind::Paused,
            scope.pause.as_ref().map_or(("False", Why::NotPaused.into(), String::new()), |it| {
                ("True", WaitReason::Paused.name(), it.detail.to_string())
            }),
        ),
        (Kind::Valid, valid(scope)),
        (Kind::Gated, gated(fleet, scope)),
        (Kind::Writable, writable(fleet, scope)),
    ];
    let now = Time(Timestamp::from_second(fleet.now.as_second()).unwrap_or(fleet.now));
    let conditions = states.into_iter().map(|(kind, (state, reason, message))| {
        let kind: &str = kind.into();
        let old = policy.condition(kind).filter(|old| old.status == state);
        Condition {
            type_: kind.to_owned(),
            status: state.to_owned(),
            reason: reason.to_owned(),
            message: clip(&message, 2_000),
            observed_generation: Some(policy.meta.generation),
            last_transition_time: old.map_or(&now, |old| &old.last_transition_time).clone(),
        }
    });
    status.conditions = conditions.collect();

    let was_paused = policy.condition(Kind::Paused.into()).is_some_and(|old| old.status == "True");
    let is_resumed = status.rollout.resumed != scope.stored.resumed;
    events.extend(match &scope.pause {
        _ if policy.is_implicit() => None,
        Some(pause) if !was_paused => Some(Event::normal(EventReason::Paused, &*pause.detail)),
        None if was_paused && is_resumed => {
            Some(Event::normal(EventReason::Resumed, format!("the pause is lifted{}", lifted_by(policy))))
        }
        None if was_paused => Some(Event::normal(EventReason::Resumed, "the pause has ended")),
        _ => None,
    });
    let write = if policy.is_implicit() {
        let patch = || MergePatch::data([(HOST_ROLLOUT, to_text(&status.rollout))]);
        (status.rollout != policy.status.rollout)
            .then(|| Write::merge(Purpose::Ledger, Target::ConfigMap, &policy.meta, patch()))
    } else {
        let op = || {
            let patch = whole_status(&policy.meta, &status);
            let width = turns::width(status.in_progress, patch.len());
            Op::PatchLedger(patch, width)
        };
        (status != policy.status).then(|| Write::new(Purpose::Ledger, Target::Policy(policy.meta.name.clone()), op()))
    };
    (status, write.map(|write| write.with_events(events)))
}

/// The mean time per node so far, for the nodes that only wait their turn, and the soaks of the steps to come. There is no
/// telling it while the rollout waits for anything else, or would run into the end of its window.
pub(super) fn time_left(scope: &Scope, status: &DriftPolicyStatus, now: Timestamp) -> Option<SignedDuration> {
    let policy = scope.policy;
    let is_held_up =
        [WaitReason::AwaitingApproval, WaitReason::WorkloadsUnhealthy, WaitReason::Paused, WaitReason::WindowClosed];
    if scope.closed_with(&status.rollout).is_some() || is_held_up.iter().any(|reason| reason.count_in(status) > 0) {
        return None;
    }
    let queued = WaitReason::ALL.iter().filter(|reason| reason.is_queued()).map(|reason| reason.count_in(status));
    let left = queued.sum::<usize>() + status.in_progress;
    let rounds =
        i64::try_from(left.div_ceil(policy.max_unavailable(status.total).max(1))).ok().filter(|rounds| *rounds > 0)?;
    let each = status.rollout.seconds_spent.checked_div(i64::try_from(status.rollout.completed).ok()?)?;
    let steps_done = status.step.map_or(usize::MAX, |step| step - 1);
    let soaks: i64 = policy.steps.iter().skip(steps_done).map(|step| step.soak.as_secs()).sum();
    let left =
        SignedDuration::from_secs(rounds.saturating_mul(each.max(1) + policy.interval.as_secs()).saturating_add(soaks));
    let stays_open =
        || (1..=8).all(|eighth| now.checked_add(left / 8 * eighth).is_ok_and(|then| policy.in_window(then)));
    (status.waiting.is_empty() || stays_open()).then_some(left)
}

/// A halt stops neither a scale-up nor an expiry, and both launch the change that halted.
fn with_damage(fleet: &Fleet, ledger: &Ledger, halt: &Halt) -> String {
    let mut message = halt.message.clone();
    let Some(change) = ledger.change(&halt.pool).filter(|_| halt.culprit.is_change()) else { return message };
    let claims = fleet.claims_in(&halt.pool).iter().filter(|claim| claim.is_launched() && !claim.is_leaving());
    let (new, old): (Vec<&Claim>, Vec<_>) =
        claims.partition(|claim| claim.meta.created > change.claims.newest_at_start);
    let expires = |claim: &&Claim| {
        let age = fleet.now.duration_since(claim.meta.created) + SignedDuration::from_hours(24);
        parse_duration(&claim.expire_after).is_ok_and(|lifetime| age >= lifetime)
    };
    let expiring: Vec<_> = old.into_iter().filter(expires).map(|claim| &*claim.meta.name).collect();
    if new.len() > 1 {
        message = format!("{message}; {} nodes have been launched from this change", new.len());
    }
    if !expiring.is_empty() {
        message = format!("{message}; these good nodes expire within a day: {}", expiring.join(", "));
    }
    message
}

fn in_sync(status: &DriftPolicyStatus) -> State {
    let DriftPolicyStatus { total, drifted, unknown, in_progress, .. } = status;
    match (drifted, in_progress, unknown) {
        (0, 0, _) if status.rollout.halt.is_some() => {
            ("False", WaitReason::Halted.name(), "the rollout has halted".to_owned())
        }
        (0, 0, 0) => ("True", Why::InSync.into(), format!("all {total} claims are in sync")),
        (0, 0, _) => ("Unknown", Why::VerdictsUnknown.into(), format!("{unknown} of {total} claims are Unknown")),
        (0, ..) => ("False", Why::Verifying.into(), format!("{in_progress} nodes are still being verified")),
        _ => ("False", Why::Drifted.into(), format!("{drifted} of {total} claims are drifted")),
    }
}

fn progressing(scope: &Scope, status: &DriftPolicyStatus, waits: &Waits) -> State {
    let idle = status.drifted == 0 && status.in_progress == 0;
    match scope.closed_with(&status.rollout) {
        Some(wait)
            if !(wait.reason.is_about_timing()
                && (idle || status.rollout.slots.iter().any(|it| it.rescue || status.rollout.is_reverting()))) =>
        {
            let pause = scope.pause.as_ref().filter(|_| wait.reason == WaitReason::Halted);
            let pause = pause.map(|pause| format!("; besides, {}", pause.detail)).unwrap_or_default();
            ("False", wait.reason.name(), format!("{}{pause}", wait.detail))
        }
        _ if idle && scope.members.is_empty() => ("False", Why::Idle.into(), "it governs no node".to_owned()),
        _ if idle => ("False", Why::Idle.into(), "nothing is drifted".to_owned()),
        _ if status.in_progress > 0 || waits.values().any(|wait| wait.reason.is_next()) => {
            let notes = status
                .rollout
                .slots
                .iter()
                .filter_map(|slot| Some(format!("; {}: {}", slot.claim, slot.note.as_ref()?)))
                .take(3);
            let counts = format!(
                "{} cured, {} in progress, {} waiting",
                status.rollout.completed,
                status.in_progress,
                waits.len()
            );
            ("True", Why::RollingOut.into(), counts + &notes.collect::<String>())
        }
        _ => {
            let commonest = waits.values().max_by_key(|wait| wait.reason.count_in(status));
            commonest.map_or(("False", Why::Waiting.into(), String::new()), |wait| {
                ("False", wait.reason.name(), wait.detail.to_string())
            })
        }
    }
}

fn valid(scope: &Scope) -> State {
    let lost: Vec<_> =
        scope.outranked.iter().map(|(older, claims)| format!("{claims} to DriftPolicy/{older}")).collect();
    match (&*scope.problems, &*lost) {
        ([], []) => ("True", Why::Valid.into(), String::new()),
        ([], _) => (
            "True",
            Why::Outranked.into(),
            format!("other policies govern claims that this one selects: {}", lost.join(", ")),
        ),
        (problems, _) => ("False", WaitReason::InvalidPolicy.name(), problems.join("; ")),
    }
}

fn gated(fleet: &Fleet, scope: &Scope) -> State {
    const SCALE_UP: &str = "A pin, minAge or deny cannot stop Karpenter launching an image on scale-up.";
    if !scope.policy.gates() {
        let message = "Karpenter replaces the nodes that it finds drifted itself, whatever this policy says.";
        return ("False", Why::GateOff.into(), format!("{message} {SCALE_UP}"));
    }
    let is_ours = |pool: &&Pool| fleet.gate_keepers(&pool.meta.name).any(|keeper| keeper.is(scope));
    let (pools, fixed): (Vec<_>, Vec<_>) =
        fleet.snapshot.pools().map(|(_, pool)| pool).filter(is_ours).partition(|pool| pool.is_editable());
    let refusal = |pool: &Pool| fleet.observations.refusal(&Target::Pool(pool.meta.name.clone()), Purpose::Gate);
    let is_missing = |pool: &&&Pool| match Gate::of(pool) {
        Gate::Absent => true,
        Gate::Lost => refusal(pool).is_some(),
        Gate::Shut | Gate::Open(_) => false,
    };
    let unheld = hold_refusal(fleet);
    let meanwhile = if unheld.is_some() { "cannot be held either" } else { "are held in its place" };
    let remedy = format!("Its drifted Nodes {meanwhile}. Add {DECLARATION} to spec.disruption.budgets in its manifest");

    if let Some(pool) = pools.iter().find(is_missing) {
        let cause = refusal(pool).map(|cause| format!(": {cause}")).unwrap_or_default();
        (
            "False",
            Why::GateMissing.into(),
            format!("NodePool/{} does not have the gate{cause}. {remedy}", pool.meta.name),
        )
    } else if let Some(cause) = unheld {
        ("True", Why::GateCannotOpen.into(), cause)
    } else if let Some(pool) = pools.iter().find(|pool| is_contested(pool, fleet.now)) {
        let name = &pool.meta.name;
        (
            "True",
            Why::GateContested.into(),
            format!("another writer removed the gate of NodePool/{name}, and may again. {remedy}"),
        )
    } else if !fixed.is_empty() {
        let names: Vec<_> = fixed.iter().map(|pool| format!("NodePool/{}", pool.meta.name)).collect();
        let names = names.join(" and ");
        (
            "True",
            Why::PoolNotEditable.into(),
            format!("EKS allows no gate on {names}, so drifted Nodes there {meanwhile}"),
        )
    } else {
        (
            "True",
            Why::GateInPlace.into(),
            format!("This policy also binds the drift that Karpenter finds itself. {SCALE_UP}"),
        )
    }
}

/// A pause or a pace must not read as if it held for nodes that Karpenter takes anyway.
fn with_karpenters_share((state, reason, message): State, status: &DriftPolicyStatus) -> State {
    match WaitReason::LeftToKarpenter.count_in(status) {
        nodes if nodes == 0 || reason == WaitReason::LeftToKarpenter.name() => (state, reason, message),
        nodes => (state, reason, format!("{message}; Karpenter finds {nodes} drifted itself, and {OWN_PACE}")),
    }
}

fn writable(fleet: &Fleet, scope: &Scope) -> State {
    // A PodDisruptionBudget that refuses an eviction is at work, and no fault.
    let mut refusals =
        fleet.observations.refusals.iter().filter(|((_, purpose), _)| *purpose != Purpose::Evict).peekable();
    let mut ours = HashSet::from([Target::Policy(scope.policy.meta.name.clone())]);
    if refusals.peek().is_some() {
        for claim in &scope.members {
            ours.extend([Target::Claim(claim.meta.name.clone()), Target::Node(claim.node_name.clone())]);
            ours.extend(claim.pool().map(|pool| Target::Pool(pool.into())));
        }
    }
    match refusals.find(|((target, _), _)| ours.contains(target)) {
        Some(((target, purpose), cause)) => {
            ("False", Why::WriteRefused.into(), format!("the {purpose} write to {target} does not go through: {cause}"))
        }
        None => ("True", Why::Writable.into(), String::new()),
    }
}
