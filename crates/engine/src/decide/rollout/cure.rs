//! Whether acting on a claim can cure it, and by which method. Only findings whose inputs are all there count.

use nodedrift_api::policy::ImageCheck;
use nodedrift_api::{
    Claim,
    agent::{Mode, Report, Request},
    host::KubeletSettings,
    ledger::{Ledger, Method},
    names::{self, karpenter},
};
use serde::Deserialize;

use super::{
    fleet::Fleet,
    respelling,
    scope::PolicyScope,
    wait::{Wait, WaitReason},
};
use crate::{
    decide::{
        checks::{
            image::{self, Next},
            on_disk, version,
        },
        verdict::Finding,
    },
    karpenter::{Hold, gate, handoff, karpenters_drifted},
    model::{
        image::{ImageId, Published},
        settings,
    },
    observe::{Policy, REPAIR_IS_OFF},
    value::{FieldPath, Reason, Skew, clip, human},
};

pub(crate) struct Cure {
    pub method: Method,
    pub reasons: Vec<String>,
    /// What the claim will still have afterwards. See [`is_tolerated`].
    pub tolerated: Vec<String>,
}

fn label(finding: &Finding) -> String {
    format!("{} {}", finding.reason, finding.field)
}

pub(crate) fn is_tolerated(tolerated: &[String], finding: &Finding) -> bool {
    tolerated.iter().any(|entry| entry == finding.reason.as_ref() || *entry == label(finding))
}

pub(crate) fn of<'a>(fleet: &Fleet<'a>, scope: &PolicyScope, ledger: &Ledger, claim: &'a Claim) -> Result<Cure, Wait> {
    let policy = scope.policy;
    let judgement =
        fleet.judgement(claim).ok_or_else(|| Wait::new(WaitReason::Leaving, "the claim is being deleted"))?;
    let mut findings: Vec<&Finding> = judgement.sure_findings().collect();
    if findings.is_empty() {
        return Err(Wait::new(WaitReason::InputMissing, "its findings cannot be confirmed now"));
    }
    // Whatever changed the file would change it again after each repair. No policy makes a difference to that.
    if findings.iter().all(|finding| on_disk::is_about(finding)) {
        return Err(changed_on_host());
    }
    findings.retain(|finding| policy.acts_on(&finding.reason));
    if findings.is_empty() && policy.is_implicit() {
        return Err(needs_policy());
    } else if findings.is_empty() {
        return Err(Wait::new(WaitReason::ReasonNotSelected, "its reasons are not in the policy's rollout.reasons"));
    }

    let (method, answers): (_, Vec<_>) = if fleet.snapshot.karpenter_in_charge(claim) {
        let next = replaceable(fleet, policy, ledger, claim)?;
        could_join(fleet, claim, next.as_deref().unwrap_or_default())?;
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
    let partly = |finding: &Finding| finding.reason.is_among(&reasons);
    let mut tolerated: Vec<_> =
        left.map(|finding| if partly(finding) { label(finding) } else { finding.reason.to_string() }).collect();
    tolerated.dedup();
    match answers.into_iter().find_map(Result::err) {
        Some(wait) if reasons.is_empty() => Err(wait),
        _ => Ok(Cure { method, reasons, tolerated }),
    }
}

/// As [`of`], going by the stored ledger, which is all that a write may rest on.
pub(crate) fn as_stored<'a>(fleet: &Fleet<'a>, scope: &PolicyScope, claim: &'a Claim) -> Result<Cure, Wait> {
    of(fleet, scope, &scope.policy.status.rollout, claim)
}

fn changed_on_host() -> Wait {
    Wait::new(WaitReason::ChangedOnHost, "the running kubelet is right, and something else changed its files")
}

fn needs_policy() -> Wait {
    Wait::new(WaitReason::NoPolicy, "without a DriftPolicy, a host is upgraded only when it is a minor version behind")
}

/// What holds for any replacement of the node. Returns the images that one might have, if known.
fn replaceable<'a>(
    fleet: &Fleet<'a>,
    policy: &Policy,
    ledger: &Ledger,
    claim: &'a Claim,
) -> Result<Option<Vec<ImageId>>, Wait> {
    let node = if claim.is(karpenter::INITIALIZED) { fleet.snapshot.node_of(claim) } else { None };
    let node =
        node.ok_or_else(|| Wait::new(WaitReason::NotInitialized, "Karpenter disrupts only initialized nodes"))?;
    if Hold::of(node) == Hold::Theirs {
        return Err(Wait::new(WaitReason::DoNotDisrupt, "the Node has karpenter.sh/do-not-disrupt"));
    }
    if let Some((current, pool)) = fleet.snapshot.pool_of(claim) {
        if let Some(cause) = pool.unreadable_budget() {
            return Err(Wait::new(WaitReason::Blocked, cause));
        }
        if gate::limits_in_force(pool, fleet.now).any(|budget| budget.allows(100) == 0) {
            return Err(Wait::new(
                WaitReason::BudgetZero,
                format!("a budget of NodePool/{} allows no disruption for drift now", current.meta.name),
            ));
        }
        if karpenters_drifted(claim).is_none() && !handoff::is_possible(claim, current.provider_hash.as_ref()) {
            return Err(Wait::new(
                WaitReason::HandOffImpossible,
                "the claim has no karpenter.sh/nodepool-hash of its pool's hash version",
            ));
        }
    }

    let inputs = fleet.inputs(claim);
    let running = || image::running(inputs, &mut Vec::new()).ok().map(|running| running.image);
    let is_from_a_gallery = || running().is_some_and(|image| image.definition.is_some());
    let images = match image::next(inputs) {
        Next::Unknown if policy.spec.checks.image != ImageCheck::default() && is_from_a_gallery() => {
            return Err(Wait::new(
                WaitReason::InputMissing,
                "the image that would launch is not known, and the policy has rules for it",
            ));
        }
        Next::Unknown => return Ok(None),
        Next::NotReady(missing) => return Err(Wait::new(WaitReason::ClassNotReady, &*missing.detail)),
        Next::OneOf(images) => images,
    };
    for image in &images {
        if policy.denies(image) {
            return Err(Wait::new(
                WaitReason::ImageDenied,
                format!("the class would launch {image}, which the policy denies"),
            ));
        }
        if let Some(pin) = policy.spec.checks.image.version.as_ref().filter(|pin| !image.answers_to(pin)) {
            let class = fleet.snapshot.current(fleet.snapshot.launch_class(claim));
            let is_listed = class.is_some_and(|class| matches!(&class.published, Published::Images { offers, .. } if offers.iter().any(|offer| offer.image.answers_to(pin))));
            let why = if is_listed {
                "; the class lists that one too, but the provider launches the first that fits the node"
            } else {
                ""
            };
            return Err(Wait::new(
                WaitReason::ImageNotPinned,
                format!("the class would launch {image}, and the policy pins {pin}{why}"),
            ));
        }
        let Some(age) = policy.min_age else { continue };
        let since = image::published_at(inputs, image).or_else(|| ledger.images.get(&*image.text).copied());
        let ripe = since.unwrap_or(fleet.now).checked_add(age).unwrap_or(jiff::Timestamp::MAX);
        if fleet.now < ripe && !running().is_some_and(|running| running.is(image)) {
            return Err(Wait::new(
                WaitReason::ImageTooYoung,
                format!("the class would launch {image}, which is not {} old before {ripe:.0}", human(age)),
            ));
        }
    }
    Ok(Some(images))
}

/// A kubelet must not be of a later minor version than the API server. `next` are the images that might launch.
fn could_join(fleet: &Fleet, claim: &Claim, next: &[ImageId]) -> Result<(), Wait> {
    let (snapshot, server) = (fleet.snapshot, &fleet.snapshot.server);
    let Some(class) = snapshot.current(snapshot.launch_class(claim)) else { return Ok(()) };
    let offers = if let Published::Images { offers, .. } = &class.published { &**offers } else { &[] };
    let Some(server) = server.settled.iter().chain(&server.contender).min_by_key(|version| version.minor()) else {
        return Ok(());
    };
    let mut named = offers.iter().filter(|offer| next.contains(&offer.image)).filter_map(|offer| offer.kubernetes);
    let ahead = match class.launched_version() {
        Some(said) => Some((said.minor(), "status")).filter(|(said, _)| *said > server.minor()),
        None => named.find(|named| server.is_just_behind(*named)).map(|named| (named, "image's name")),
    };
    let Some(((major, minor), source)) = ahead else { return Ok(()) };
    Err(Wait::new(
        WaitReason::AwaitingControlPlane,
        format!("by its {source}, the class would launch Kubernetes {major}.{minor}, and the API server is {server}"),
    ))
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
    let futile = |detail: String| Err(Wait::new(WaitReason::WouldNotCure, detail));
    match &finding.reason {
        Reason::NodeClassDrift => respelling::obstacle(fleet.snapshot, policy, claim).map_or(Ok(()), Err),
        // The provider counts an image that its list lacks as drift, even when a failed lookup is the cause.
        Reason::ImageDrift | Reason::AmiDrift => image::unlisted(inputs)
            .map_or(Ok(()), |missing| Err(Wait::new(WaitReason::ClassNotReady, &*missing.detail))),
        Reason::ImageVersionDrift if same_image() => futile("the class would launch the same image again".to_owned()),
        Reason::ImageVersionDrift if next.is_none() && policy.spec.checks.image != ImageCheck::default() => {
            futile("the class does not say which image it would launch".to_owned())
        }
        Reason::K8sVersionDrift => {
            let (Some(class), Ok(expected)) = (fleet.snapshot.current(inputs.class), version::expected(inputs)) else {
                return Err(Wait::new(WaitReason::ClassNotReady, "the class cannot be read"));
            };
            match class.launched_version() {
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
    let report = report.ok_or_else(|| {
        Wait::new(WaitReason::NoAgent, "Karpenter is not in charge of it, and no agent reports from it")
    })?;
    if report.mode == Mode::SelfManaged {
        Err(Wait::new(WaitReason::SelfManaged, "its agent only reports"))
    } else if let Some(manager) = &report.managed_by {
        Err(Wait::new(WaitReason::ManagedElsewhere, format!("{} manages its kubelet", clip(manager, 50))))
    } else if !fleet.snapshot.settings.in_place_repair {
        Err(Wait::new(WaitReason::RepairDisabled, REPAIR_IS_OFF))
    } else if !node.is_some_and(nodedrift_api::Node::is_ready) {
        Err(Wait::new(WaitReason::NodeNotReady, "a Node that is not Ready cannot be drained"))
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
    let futile = |detail: String| Err(Wait::new(WaitReason::WouldNotCure, detail));
    match &finding.reason {
        Reason::K8sVersionDrift => {
            let inputs = fleet.inputs(claim);
            let server = &fleet.snapshot.server;
            let (Ok(actual), Ok(expected), Some(settled), None) =
                (version::actual(inputs), version::expected(inputs), &server.settled, &server.contender)
            else {
                return Err(Wait::new(WaitReason::InputMissing, "the API server's version has not settled"));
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
                Err(needs_policy())
            } else {
                Ok(())
            }
        }
        Reason::KubeletConfigDrift if on_disk::is_about(finding) => Err(changed_on_host()),
        Reason::KubeletConfigDrift => {
            match report.fixed.iter().find(|name| finding.field.strip_prefix("kubelet.") == Some(name)) {
                Some(name) => futile(format!("a flag on the kubelet's command line overrides {name}")),
                None => Ok(()),
            }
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
