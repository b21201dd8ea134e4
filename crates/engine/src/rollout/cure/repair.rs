//! The host's agent repairs it in place, once it has found that the repair can work and we have drained the host.
//!
//! ```text
//! Unasked ──its turn comes──▶ Preparing ──▶ Ready ──the answer grows old──▶ Unasked
//!                                 └──the agent cannot, or is late──▶ Unable ──the agent tries again──▶ Ready
//! ```

use std::sync::Arc;

use jiff::SignedDuration;
use nodedrift_api::{
    Claim, Node, Pod,
    agent::{Mode, Preparation, PrepareRequest, Report, Request, State},
    host::KubeletSettings,
    ledger::{Culprit, Phase, Slot},
    names,
    policy::Drain,
};
use serde::Deserialize;

use super::interface::{Cure, Move, Prescription, changed_on_host, needs_policy, refusal};
use crate::{
    detect::{
        Check, Finding,
        checks::{on_disk, version},
    },
    karpenter::blockers::{self, Blocker, PodBudgets},
    model::settings,
    observe::{
        HaltReason, Policy, REPAIR_IS_OFF,
        repair::{self, RepairRecord, Stage},
    },
    rollout::{
        fleet::{Fleet, Scope},
        wait::{Wait, WaitReason},
    },
    value::{FieldPath, Reason, clip, human},
    write::{Purpose, Target},
};

/// How long an agent has to take a request up.
const PICK_UP: SignedDuration = SignedDuration::from_mins(2);
/// How long a request holds the host's place, and how long Ready is believed: the agent may have died since.
const LIFETIME: SignedDuration = SignedDuration::from_mins(15);

pub(crate) struct Repair;

impl Cure for Repair {
    fn cures<'a>(
        &self,
        fleet: &Fleet<'a>,
        scope: &Scope,
        claim: &'a Claim,
        findings: &[&Finding],
    ) -> Result<Vec<Result<(), Wait>>, Wait> {
        let Some((node, report)) = fleet.snapshot.node_of(claim).zip(report(fleet, claim)) else {
            return WaitReason::NoAgent.because("Karpenter is not in charge of it, and no agent reports from it");
        };
        if report.mode == Mode::SelfManaged {
            WaitReason::SelfManaged.because("its agent only reports")
        } else if let Some(manager) = &report.managed_by {
            WaitReason::ManagedElsewhere.because(format!("{} manages its kubelet", clip(manager, 50)))
        } else if !fleet.snapshot.settings.in_place_repair {
            WaitReason::RepairDisabled.because(REPAIR_IS_OFF)
        } else if !node.is_ready() {
            WaitReason::NodeNotReady.because("a Node that is not Ready cannot be drained")
        } else {
            Ok(findings.iter().map(|finding| cures(fleet, scope.policy, claim, &report, finding)).collect())
        }
    }

    fn clears(&self, fleet: &Fleet, policy: &Policy, _: &Claim, pods: &[Arc<Pod>]) -> Result<(), Wait> {
        let blocker = first_blocker(pods, fleet.snapshot.pods.budgets(), policy.spec.rollout.drain);
        blocker.map_or(Ok(()), |it| Err(Wait::new(WaitReason::Blocked, it.to_string()).ended_by(it.remedy())))
    }

    fn has_begun(&self, fleet: &Fleet, slot: &Slot, claim: &Claim) -> bool {
        match slot.phase {
            Phase::Requested => RepairRecord::of(claim, slot).is_some(),
            _ => fleet.snapshot.node_of(claim).and_then(|node| repair::answer(node, &slot.id())).is_some(),
        }
    }

    fn requested(&self, fleet: &Fleet, _: &Policy, _: &Slot, claim: &Claim, _: bool) -> Move {
        Move::Stay(Culprit::Other, refused(fleet, claim))
    }

    fn working(&self, fleet: &Fleet, scope: &Scope, slot: &Slot, is_overdue: bool) -> Move {
        let found = fleet.claim_of(slot).and_then(|claim| Some((claim, fleet.snapshot.node_of(claim)?)));
        let Some((claim, node)) = found else { return Move::Release };
        let stay = |note| Move::Stay(Culprit::Other, note);
        match (repair::answer(node, &slot.id()), RepairRecord::of(claim, slot)) {
            (Some(answer), _) if answer.state == State::Succeeded => Move::Enter(Phase::Verifying),
            (Some(answer), _) if answer.state != State::Running => {
                Move::Halt(HaltReason::RepairFailed, clip(&answer.message, 500))
            }
            (_, None) => Move::Release,
            (None, _) if scope.is_stopped() => Move::Enter(Phase::Withdrawn),
            (_, Some(record)) if record.stage == Stage::Repairing => stay(Some("the agent is repairing it".to_owned())),
            _ => match course(fleet, scope, claim) {
                Course::GoOn => stay(refused(fleet, claim).or_else(|| drain_obstacle(fleet, scope.policy, node))),
                Course::StandStill(why) if !is_overdue => stay(Some(format!("the drain stands still: {why}"))),
                Course::StandStill(_) | Course::CallOff => Move::Enter(Phase::Withdrawn),
            },
        }
    }

    fn is_withdrawn(&self, fleet: &Fleet, claim: &Claim, _: bool) -> Result<(), Option<String>> {
        // A sick host keeps its cordon and its record, and not its slot.
        let node = fleet.snapshot.node_of(claim);
        let is_asked = node.is_some_and(|node| node.annotation(names::REPAIR_REQUEST).is_some());
        if is_asked || repair::is_winding_down(claim, node) { Err(refused(fleet, claim)) } else { Ok(()) }
    }

    fn successor<'a>(&self, fleet: &Fleet<'a>, slot: &Slot) -> Option<&'a Claim> {
        fleet.claim_of(slot).filter(|_| matches!(slot.phase, Phase::Verifying | Phase::Soaking))
    }
}

fn report(fleet: &Fleet, claim: &Claim) -> Option<Report> {
    fleet.snapshot.node_of(claim)?.meta.annotations.json(names::AGENT_REPORT)
}

fn refused(fleet: &Fleet, claim: &Claim) -> Option<String> {
    let (claim, node) = (Target::Claim(claim.meta.name.clone()), Target::Node(claim.node_name.clone()));
    refusal(fleet, &[(claim, Purpose::Repair), (node.clone(), Purpose::Cordon), (node, Purpose::Repair)])
}

fn cures<'a>(
    fleet: &Fleet<'a>,
    policy: &Policy,
    claim: &'a Claim,
    report: &Report,
    finding: &Finding,
) -> Result<(), Wait> {
    let futile = |detail: String| WaitReason::WouldNotCure.because(detail);
    match &finding.reason {
        Reason::K8sVersionDrift => {
            let (inputs, server) = (fleet.inputs(claim), &fleet.snapshot.server);
            let (Ok(actual), Ok(expected), Some(settled), None) =
                (version::actual(inputs), version::expected(inputs), &server.settled, &server.contender)
            else {
                return WaitReason::InputMissing.because("the API server's version has not settled");
            };
            let wanted = expected.version;
            if wanted.is_emulated() && actual.minor() < wanted.minor() {
                futile(format!(
                    "the API server's {wanted} names no patch to install; pin kubernetesVersion in the class"
                ))
            } else if wanted.is_ahead_of(settled) {
                futile(format!("{wanted} is newer than the API server's {settled}, and is never installed"))
            } else if wanted.numbers < actual.numbers {
                futile(format!("{wanted} is older than the installed {actual}, and the agent never downgrades"))
            } else if policy.is_implicit() && wanted.minor() == actual.minor() {
                needs_policy()
            } else {
                Ok(())
            }
        }
        Reason::KubeletConfigDrift if on_disk::is_about(finding) => changed_on_host(),
        Reason::KubeletConfigDrift => {
            let fixed = report.fixed.iter().find(|name| finding.field.strip_prefix("kubelet.") == Some(name));
            fixed.map_or(Ok(()), |name| futile(format!("a flag on the kubelet's command line overrides {name}")))
        }
        other => futile(format!("the agent cannot repair {other}")),
    }
}

/// What the agent is to do about the given reasons.
pub(crate) fn request<'a>(
    fleet: &Fleet<'a>,
    policy: &Policy,
    claim: &'a Claim,
    id: String,
    reasons: &[String],
) -> Request {
    let wants = |reason: Reason| reason.is_among(reasons);
    let version = if wants(Reason::K8sVersionDrift) { version::expected(fleet.inputs(claim)).ok() } else { None };
    let class = if wants(Reason::KubeletConfigDrift) { fleet.snapshot.current(&claim.class) } else { None };
    let kubelet = class.and_then(|class| {
        let fixed = report(fleet, claim)?.fixed;
        let mut wanted = class.revision.spec["kubelet"].as_object()?.clone();
        wanted.retain(|name, _| {
            let ignored = policy.ignore.iter().any(|pattern| pattern.covers(&FieldPath::of(&["kubelet", name])));
            settings::ALL.iter().any(|setting| setting.name == name) && !ignored && !fixed.contains(name)
        });
        KubeletSettings::deserialize(wanted).ok()
    });
    Request { id, kubernetes_version: version.map(|expected| expected.version.plain()), kubelet }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Readiness {
    Unasked,
    Preparing,
    Ready,
}

/// Whether the host's agent has found that the repair can work. A host gets its slot, and so its cordon, only then.
pub(crate) fn readiness<'a>(
    fleet: &Fleet<'a>,
    policy: &Policy,
    claim: &'a Claim,
    reasons: &[String],
) -> Result<Readiness, Wait> {
    let unable = |cause: &str| WaitReason::CannotPrepare.because(cause);
    let Some(answer) = report(fleet, claim).and_then(|report| report.preparation) else {
        return unable("its agent is too old to check a repair first; upgrade the agent");
    };
    let is_still_wanted =
        |it: &PrepareRequest| it.request == request(fleet, policy, claim, it.request.id.clone(), reasons);
    let Some(PrepareRequest { at, request }) = asked(fleet, claim).filter(is_still_wanted) else {
        return Ok(Readiness::Unasked);
    };
    // A time far ahead would otherwise hold a place for ever.
    let age = fleet.now.duration_since(at).abs();
    match if answer.id() == Some(&request.id) { answer } else { Preparation::Idle } {
        Preparation::Idle if age < PICK_UP => Ok(Readiness::Preparing),
        Preparation::Idle => unable(&format!("its agent has not answered within {}", human(PICK_UP))),
        Preparation::Preparing { .. } if age < LIFETIME => Ok(Readiness::Preparing),
        Preparation::Preparing { .. } => unable(&format!("its agent is not ready after {}", human(LIFETIME))),
        Preparation::Ready { .. } if age < LIFETIME => Ok(Readiness::Ready),
        Preparation::Ready { .. } => Ok(Readiness::Unasked),
        Preparation::Unable { cause, .. } => unable(&clip(&cause, 500)),
    }
}

fn asked(fleet: &Fleet, claim: &Claim) -> Option<PrepareRequest> {
    fleet.snapshot.node_of(claim)?.meta.annotations.json(names::PREPARE_REQUEST)
}

/// Whether the agent of a host that has its slot has found, since then, that the repair cannot work.
pub(crate) fn is_retracted(fleet: &Fleet, claim: &Claim) -> bool {
    let answer = || report(fleet, claim)?.preparation;
    asked(fleet, claim)
        .is_some_and(|it| matches!(answer(), Some(Preparation::Unable { id, .. }) if id == it.request.id))
}

/// The wait of a host whose turn has come, and whose agent is not ready yet.
pub(crate) fn preparing(fleet: &Fleet, claim: &Claim) -> Wait {
    let refused = refusal(fleet, &[(Target::Node(claim.node_name.clone()), Purpose::Repair)]);
    let detail = refused.as_deref().unwrap_or("it is next, once its agent has found that the repair can work");
    Wait::new(WaitReason::Preparing, detail)
}

/// What becomes of a drain that has begun.
pub(crate) enum Course {
    GoOn,
    /// Nothing more is evicted, and the cordon stays: lifting it would bring pods back, only to evict them again.
    StandStill(String),
    CallOff,
}

/// A drain stops for a pause, a halt, a revert, or an agent that is no longer ready. A window that closes lets it finish.
pub(crate) fn course<'a>(fleet: &Fleet<'a>, scope: &Scope, claim: &'a Claim) -> Course {
    let (Some(RepairRecord { request: asked, .. }), false) = (RepairRecord::read(claim), scope.is_stopped()) else {
        return Course::CallOff;
    };
    let is_wanted = |it: &Prescription| request(fleet, scope.policy, claim, asked.id.clone(), &it.reasons) == asked;
    match Repair.prescribe(fleet, scope, claim) {
        Ok(prescription) if is_wanted(&prescription) && !is_retracted(fleet, claim) => Course::GoOn,
        Err(Wait { reason: WaitReason::NodeNotReady, .. }) => Course::CallOff,
        Err(Wait { reason: WaitReason::InputMissing, detail, .. }) => Course::StandStill(detail.to_string()),
        _ => doubt(fleet, claim).map_or(Course::CallOff, Course::StandStill),
    }
}

/// Why we cannot tell whether a repair is still wanted, as happens for a moment whenever a kubelet restarts.
fn doubt(fleet: &Fleet, claim: &Claim) -> Option<String> {
    if report(fleet, claim)?.settings.is_none() {
        return Some("its agent cannot read the kubelet".to_owned());
    }
    let reasons = &fleet.stored_slot(claim)?.1.reasons;
    let is_for = |check: &&Check| reasons.iter().any(|reason| Check::of_reason(&Reason::read(reason)) == **check);
    fleet.judgement(claim)?.unsure.iter().find(is_for).map(|check| format!("its {check} check lacks an input"))
}

fn first_blocker(pods: &[Arc<Pod>], budgets: &PodBudgets, rules: Drain) -> Option<Blocker> {
    blockers::for_drain(pods, budgets).into_iter().find(|blocker| !blocker.is_waived(rules))
}

/// A pod that the policy does not let us evict. PodDisruptionBudgets are left to the Eviction API.
pub(crate) fn forbidden(policy: &Policy, pods: &[Arc<Pod>]) -> Option<Blocker> {
    first_blocker(pods, &PodBudgets::default(), policy.spec.rollout.drain)
}

pub(crate) fn target(pod: &Pod) -> Target {
    Target::Pod { namespace: pod.meta.namespace.clone(), name: pod.meta.name.clone() }
}

fn drain_obstacle(fleet: &Fleet, policy: &Policy, node: &Node) -> Option<String> {
    let pods = fleet.pods_on(node)?;
    let mut left = pods.iter().filter(|pod| pod.is_evictable());
    let refused = |pod: &Arc<Pod>| {
        Some(format!("pod {}: {}", pod.full_name(), fleet.observations.refusal(&target(pod), Purpose::Evict)?))
    };
    let blocker = forbidden(policy, pods).map(|blocker| blocker.to_string());
    blocker
        .or_else(|| left.clone().find_map(refused))
        .or_else(|| Some(format!("pod {} has not left yet", left.next()?.full_name())))
}
