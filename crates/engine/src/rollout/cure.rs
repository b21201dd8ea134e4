//! Whether acting on a claim can cure it, and by which method.

use nodedrift_api::{
    Claim,
    agent::{Mode, Report, Request},
    host::KubeletSettings,
    ledger::{Ledger, Method, Slot},
    names::{self, karpenter},
};
use serde::Deserialize;

use super::{
    Wait, gate,
    governed::{Fleet, Governed},
    handoff,
};
use crate::{
    Finding,
    checks::{
        image::{self, Next},
        version,
    },
    digest,
    host::settings,
    image::{ImageId, Published},
    policy::Policy,
    reason,
    record::{Role, foreign_drifted},
    value::{FieldPath, Version, human, version::Skew},
};

pub(super) struct Cure {
    pub method: Method,
    pub reasons: Vec<String>,
    /// What the claim will still have afterwards. See [`is_tolerated`].
    pub tolerated: Vec<String>,
}

fn label(finding: &Finding) -> String {
    format!("{} {}", finding.reason, finding.field)
}

pub(super) fn is_tolerated(tolerated: &[String], finding: &Finding) -> bool {
    tolerated.iter().any(|entry| *entry == *finding.reason || *entry == label(finding))
}

pub(super) fn of<'a>(fleet: &Fleet<'a>, governed: &Governed, ledger: &Ledger, claim: &'a Claim) -> Result<Cure, Wait> {
    let policy = governed.policy;
    let judgement = fleet.judgement(claim).ok_or_else(|| Wait::new("Leaving", "the claim is being deleted"))?;
    let mut findings: Vec<&Finding> = judgement.sure_findings().collect();
    if findings.is_empty() {
        return Err(Wait::new("InputMissing", "its findings cannot be confirmed now"));
    }
    findings.retain(|finding| policy.acts_on(&finding.reason));
    if findings.is_empty() && policy.is_implicit() {
        return Err(needs_policy());
    } else if findings.is_empty() {
        return Err(Wait::new("ReasonNotSelected", "its reasons are not in the policy's rollout.reasons"));
    }

    let (method, answers): (_, Vec<_>) = if fleet.snapshot.karpenter_in_charge(claim) {
        let next = replaceable(fleet, policy, ledger, claim)?;
        (
            Method::Replace,
            findings.iter().map(|finding| replacing_cures(fleet, policy, claim, next.as_deref(), finding)).collect(),
        )
    } else {
        let report = repairable(fleet, claim)?;
        (
            Method::Repair,
            findings.iter().map(|finding| repairing_cures(fleet, policy, claim, &report, finding)).collect(),
        )
    };
    let curable: Vec<_> =
        findings.iter().zip(&answers).filter(|(_, answer)| answer.is_ok()).map(|(finding, _)| *finding).collect();
    let mut reasons: Vec<_> = curable.iter().map(|finding| finding.reason.to_string()).collect();
    reasons.dedup();
    let left = judgement.verdict.findings.iter().filter(|finding| !curable.contains(finding));
    let partly = |finding: &Finding| reasons.iter().any(|reason| *reason == *finding.reason);
    let mut tolerated: Vec<_> =
        left.map(|finding| if partly(finding) { label(finding) } else { finding.reason.to_string() }).collect();
    tolerated.dedup();
    match answers.into_iter().find_map(Result::err) {
        Some(wait) if reasons.is_empty() => Err(wait),
        _ => Ok(Cure { method, reasons, tolerated }),
    }
}

/// As [`of`], going by the stored ledger, which is all that a write may rest on.
pub(super) fn as_stored<'a>(fleet: &Fleet<'a>, governed: &Governed, claim: &'a Claim) -> Result<Cure, Wait> {
    of(fleet, governed, &governed.policy.status.rollout, claim)
}

fn needs_policy() -> Wait {
    Wait::new("NoPolicy", "without a DriftPolicy, a host is upgraded only when it is a minor version behind")
}

/// Karpenter replaces this claim by itself, and no gate stops it.
pub(super) fn left_to_karpenter(fleet: &Fleet, claim: &Claim) -> Option<Wait> {
    let its_own = foreign_drifted(claim).is_some() && claim.annotation(names::HANDOFF).is_none();
    (its_own && fleet.snapshot.karpenter_in_charge(claim) && !fleet.is_gated(claim) && !fleet.all_paused()).then(|| {
        Wait::new("LeftToKarpenter", "Karpenter found the drift itself and replaces the node within its own budgets; only a policy's karpenter.gate binds that")
    })
}

pub(super) fn without_policy(fleet: &Fleet, claim: &Claim) -> Wait {
    left_to_karpenter(fleet, claim).unwrap_or_else(|| match (fleet.all_paused(), fleet.is_gated(claim)) {
        (true, _) => Wait::new("Paused", "everything is paused"),
        (_, true) => Wait::new("NoPolicy", "no DriftPolicy selects it, and another's gate holds its pool"),
        _ => Wait::new("NoPolicy", "no DriftPolicy selects it"),
    })
}

/// What holds for any replacement of the node. Returns the images that one might have, if known.
fn replaceable<'a>(
    fleet: &Fleet<'a>,
    policy: &Policy,
    ledger: &Ledger,
    claim: &'a Claim,
) -> Result<Option<Vec<ImageId>>, Wait> {
    let node = fleet.snapshot.node_of(claim).filter(|_| claim.is(karpenter::INITIALIZED));
    let node = node.ok_or_else(|| Wait::new("NotInitialized", "Karpenter disrupts only initialized nodes"))?;
    if node.annotation(karpenter::DO_NOT_DISRUPT) == Some("true") && node.annotation(names::HELD).is_none() {
        return Err(Wait::new("DoNotDisrupt", "the Node has karpenter.sh/do-not-disrupt"));
    }
    if let Some((current, pool)) = fleet.snapshot.pool_of(claim) {
        if gate::limits_in_force(current, pool, fleet.now).any(|budget| budget.allows(100) == 0) {
            return Err(Wait::new(
                "BudgetZero",
                format!("a budget of NodePool/{} allows no disruption for drift now", current.meta.name),
            ));
        }
        if foreign_drifted(claim).is_none() && !handoff::is_possible(claim, current) {
            return Err(Wait::new(
                "HandOffImpossible",
                "the claim has no karpenter.sh/nodepool-hash of its pool's hash version",
            ));
        }
    }

    let images = match image::next(fleet.inputs(claim)) {
        Next::Unknown => return Ok(None),
        Next::NotReady(gap) => return Err(Wait::new("ClassNotReady", &*gap.detail)),
        Next::OneOf(images) => images,
    };
    let running = image::running(fleet.inputs(claim), &mut Vec::new()).ok().map(|running| running.image);
    for (image, published) in &images {
        if policy.denies(image) {
            return Err(Wait::new("ImageDenied", format!("the class would launch {image}, which the policy denies")));
        }
        if let Some(pin) = policy.spec.checks.image.version.as_ref().filter(|pin| !image.answers_to(pin)) {
            return Err(Wait::new(
                "ImageNotPinned",
                format!("the class would launch {image}, and the policy pins {pin}"),
            ));
        }
        let since = published.or_else(|| ledger.images.get(&*image.text).copied()).unwrap_or(fleet.now);
        let is_new = !running.as_ref().is_some_and(|running| running.is(image));
        let ripe = policy.min_age.map(|age| (age, since.checked_add(age).unwrap_or(jiff::Timestamp::MAX)));
        if let Some((age, ripe)) = ripe.filter(|(_, ripe)| is_new && fleet.now < *ripe) {
            return Err(Wait::new(
                "ImageTooYoung",
                format!("the class would launch {image}, which is not {} old before {ripe:.0}", human(age)),
            ));
        }
    }
    Ok(Some(images.into_iter().map(|(image, _)| image).collect()))
}

fn replacing_cures<'a>(
    fleet: &Fleet<'a>,
    policy: &Policy,
    claim: &'a Claim,
    next: Option<&[ImageId]>,
    finding: &Finding,
) -> Result<(), Wait> {
    let inputs = fleet.inputs(claim);
    let same_image = || {
        let running = image::running(inputs, &mut Vec::new());
        running.is_ok_and(|running| next.is_some_and(|next| next.iter().any(|image| image.is(&running.image))))
    };
    let futile = |detail: String| Err(Wait::new("WouldNotCure", detail));
    match &*finding.reason {
        reason::IMAGE if same_image() => futile("the class would launch the same image again".to_owned()),
        reason::IMAGE if next.is_none() && policy.spec.checks.image != nodedrift_api::policy::ImageCheck::default() => {
            futile("the class does not say which image it would launch".to_owned())
        }
        reason::VERSION => {
            let (Some(class), Ok(expected)) = (fleet.snapshot.current(&claim.class), version::expected(inputs)) else {
                return Err(Wait::new("ClassNotReady", "the class cannot be read"));
            };
            match class.launches.as_ref().and_then(|text| text.parse::<Version>().ok()) {
                Some(launches) if launches.skew(&expected.version, expected.compare) == Skew::Drift => {
                    futile(format!("the class would launch Kubernetes {launches}, not {}", expected.version))
                }
                None if class.profile.kubernetes_version.from_image && same_image() => {
                    futile("the class would launch the same image, and so the same kubelet".to_owned())
                }
                _ => Ok(()),
            }
        }
        _ => Ok(()),
    }
}

fn repairable(fleet: &Fleet, claim: &Claim) -> Result<Report, Wait> {
    let node = fleet.snapshot.node_of(claim);
    let report = node.and_then(|node| node.meta.annotations.json::<Report>(names::AGENT_REPORT));
    let report =
        report.ok_or_else(|| Wait::new("NoAgent", "Karpenter is not in charge of it, and no agent reports from it"))?;
    if report.mode == Mode::SelfManaged {
        Err(Wait::new("SelfManaged", "its agent only reports"))
    } else if let Some(manager) = &report.managed_by {
        Err(Wait::new("ManagedElsewhere", format!("{} manages its kubelet", crate::verdict::clip(manager, 50))))
    } else if !fleet.snapshot.settings.in_place_repair {
        Err(Wait::new("RepairDisabled", crate::control::REPAIR_IS_OFF))
    } else if !node.is_some_and(nodedrift_api::Node::is_ready) {
        Err(Wait::new("NodeNotReady", "a Node that is not Ready cannot be drained"))
    } else {
        Ok(report)
    }
}

fn repairing_cures<'a>(
    fleet: &Fleet<'a>,
    policy: &Policy,
    claim: &'a Claim,
    report: &Report,
    finding: &Finding,
) -> Result<(), Wait> {
    let futile = |detail: String| Err(Wait::new("WouldNotCure", detail));
    match &*finding.reason {
        reason::VERSION => {
            let inputs = fleet.inputs(claim);
            let server = &fleet.snapshot.server;
            let (Ok(actual), Ok(expected), Some(settled), None) =
                (version::actual(inputs), version::expected(inputs), &server.settled, &server.contender)
            else {
                return Err(Wait::new("InputMissing", "the API server's version has not settled"));
            };
            let wanted = expected.version;
            if wanted.numbers > settled.numbers {
                futile(format!("{wanted} is newer than the API server's {settled}, and is never installed"))
            } else if wanted.numbers < actual.numbers {
                futile(format!("{wanted} is older than the installed {actual}, and the agent never downgrades"))
            } else if policy.is_implicit() && wanted.minor() == actual.minor() {
                Err(needs_policy())
            } else {
                Ok(())
            }
        }
        reason::KUBELET => {
            match report.fixed.iter().find(|name| finding.field.strip_prefix("kubelet.") == Some(name)) {
                Some(name) => futile(format!("a flag on the kubelet's command line overrides {name}")),
                None => Ok(()),
            }
        }
        other => futile(format!("the agent cannot repair {other}")),
    }
}

/// What the agent is to do about the given reasons.
pub(super) fn request<'a>(
    fleet: &Fleet<'a>,
    policy: &Policy,
    claim: &'a Claim,
    id: String,
    reasons: &[String],
) -> Request {
    let wants = |reason| reasons.iter().any(|wanted| wanted == reason);
    let version = version::expected(fleet.inputs(claim)).ok().filter(|_| wants(reason::VERSION));
    let kubelet = fleet.snapshot.current(&claim.class).filter(|_| wants(reason::KUBELET)).and_then(|class| {
        let fixed = repairable(fleet, claim).ok()?.fixed;
        let mut wanted = class.revision.spec["kubelet"].as_object()?.clone();
        wanted.retain(|name, _| {
            let ignored = policy.ignore.iter().any(|pattern| pattern.covers(&FieldPath::of(&["kubelet", name])));
            settings::ALL.iter().any(|setting| setting.name == name) && !ignored && !fixed.contains(name)
        });
        KubeletSettings::deserialize(wanted).ok()
    });
    Request { id, kubernetes_version: version.map(|expected| expected.version.plain()), kubelet }
}

/// Whether the goal has stood since the slot was opened. An edit and its revert leave the goal as it was,
/// but a node launched between the two is rightly drifted.
pub(super) fn goal_stands<'a>(fleet: &Fleet<'a>, claim: &'a Claim, slot: &Slot) -> bool {
    let in_force = |role: Role| fleet.snapshot.tracked.get(&role.of(claim)?)?.history.current();
    let edited =
        [Role::Class, Role::Pool].into_iter().filter_map(in_force).any(|epoch| epoch.noticed > slot.started_at);
    !edited && goal(fleet, claim) == slot.goal
}

/// A digest of what a node of this class and pool should be. While it stays the same, drift that
/// comes back is a loop and not a new edit.
pub(super) fn goal<'a>(fleet: &Fleet<'a>, claim: &'a Claim) -> String {
    let snapshot = fleet.snapshot;
    let class = snapshot.current(&claim.class);
    let images = class.map(|class| match &class.published {
        Published::Images { offers, .. } => offers.iter().map(|offer| offer.image.text.to_string()).collect(),
        // A class that follows a gallery.
        _ => match image::next(fleet.inputs(claim)) {
            Next::OneOf(images) => {
                images.iter().filter_map(|(image, _)| Some(image.version.as_ref()?.to_string())).collect()
            }
            _ => Vec::new(),
        },
    });
    let pool = snapshot.pool_of(claim).map(|(pool, _)| &pool.revision.name);
    let version = snapshot.server.settled.as_ref().map(|version| version.numbers);
    let checks = snapshot.policies_for(&claim.meta.labels).next().map(|policy| &policy.spec.checks);
    digest::short(&(class.map(|class| &class.revision.name), images, pool, version, checks))
}
