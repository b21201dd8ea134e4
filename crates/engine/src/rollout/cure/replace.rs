//! Karpenter replaces the node. We check that what it would launch is a cure, ask it, and follow what it does.

use std::sync::Arc;

use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{
    Claim, Labels, Pod,
    ledger::{AppliesTo, Culprit, Ledger, Method, Phase, Slot},
    names::{self, karpenter},
    policy::ImageCheck,
};

use super::interface::{Cure, Move, refusal};
use crate::{
    detect::{
        Check, Finding, Template,
        checks::{
            image::{self, Next},
            version,
        },
    },
    karpenter::{
        Headroom, Hold, Pool,
        blockers::{self, Blocker},
        gate::{self, Gate, is_wanted_by_karpenter},
        handoff::{self, HandOff},
        karpenters_drifted,
    },
    model::image::{ImageId, Offer, Published},
    observe::{Policy, Snapshot},
    rollout::{
        fleet::{Fleet, Scope},
        wait::{Wait, WaitReason},
    },
    value::{MAX_VALUE, Reason, Skew, clip, human},
    write::{Purpose, Target},
};

/// How Karpenter deals with drift that no gate binds, and what to do about that.
pub(crate) const OWN_PACE: &str = "replaces such nodes at its own pace, within the pool's budgets; a DriftPolicy with action: Remediate prevents that, unless it has karpenter.gate: false";
/// How long Karpenter gets to agree that a handed-over claim is drifted.
const PICK_UP: SignedDuration = SignedDuration::from_secs(15);
/// How long it gets to start before its Events are believed. It looks every ten seconds.
const STALLED: SignedDuration = SignedDuration::from_secs(25);
/// How long it gets to start on an empty node, with the wait for the gate.
const EMPTY_STALLED: SignedDuration = SignedDuration::from_secs(75);
/// How far behind ours its clock may be. An Event that is older still is about an earlier attempt.
const SKEW: SignedDuration = SignedDuration::from_secs(20);

pub(super) struct Replace;

impl Cure for Replace {
    fn cures<'a>(
        &self,
        fleet: &Fleet<'a>,
        scope: &Scope,
        claim: &'a Claim,
        findings: &[&Finding],
    ) -> Result<Vec<Result<(), Wait>>, Wait> {
        would_take(fleet, claim)?;
        let next = next_images(fleet, scope, claim)?;
        could_join(fleet, claim, next.as_deref().unwrap_or_default())?;
        Ok(findings.iter().map(|finding| cures(fleet, scope.policy, claim, next.as_deref(), finding)).collect())
    }

    fn clears(&self, fleet: &Fleet, policy: &Policy, claim: &Claim, pods: &[Arc<Pod>]) -> Result<(), Wait> {
        let blocker = blockers::for_karpenter(pods, fleet.snapshot.pods.budgets(), fleet.now).into_iter().next();
        match blocker.as_ref().map(|blocker| (blocker, forced_deletion(claim, blocker))) {
            Some((blocker, None)) => {
                Err(Wait::new(WaitReason::Blocked, blocker.to_string()).ended_by(blocker.remedy()))
            }
            Some((_, Some(warning))) if !policy.spec.rollout.drain.force_after_grace_period => {
                WaitReason::Blocked.because(format!("{warning}; rollout.drain.forceAfterGracePeriod allows that"))
            }
            _ => pool_of(fleet, claim)
                .and_then(|pool| by_limits(fleet.snapshot, pool, pods))
                .map_or(Ok(()), |cause| WaitReason::Blocked.because(cause)),
        }
    }

    fn has_begun(&self, _: &Fleet, _: &Slot, claim: &Claim) -> bool {
        claim.is_leaving()
    }

    fn requested(&self, fleet: &Fleet, policy: &Policy, slot: &Slot, claim: &Claim, is_overdue: bool) -> Move {
        // A replacement that never comes up is a failure, whatever Karpenter then says about room.
        if slot.launched {
            return Move::Stay(
                Culprit::Change,
                Some("Karpenter gave up on a replacement that never came up".to_owned()),
            );
        }
        let has_waited = |since, time: SignedDuration| fleet.now >= since + time.min(policy.node_timeout * 3 / 4);
        if has_waited(slot.since, STALLED)
            && let Some((at, said)) = fleet.snapshot.pods.no_room(&claim.node_name)
            && *at + SKEW >= slot.started_at
        {
            return Move::GiveBack(AppliesTo::ThisNode, format!("Karpenter says: {}", clip(said, MAX_VALUE)));
        }
        let (Some(pool), None) = (pool_of(fleet, claim), refused(fleet, claim)) else {
            return Move::Stay(Culprit::Other, refused(fleet, claim));
        };
        let is_called_drifted = karpenters_drifted(claim).is_some();
        if has_waited(slot.since.max(fleet.observations.sightings.began.unwrap_or(fleet.now)), EMPTY_STALLED)
            && is_called_drifted
            && !pool.is_static
            && fleet.is_empty(claim)
            && karpenter_allows(fleet, pool) > 0
        {
            let cause =
                "Karpenter does not start on the pool's empty nodes, as 1.5.0 to 1.5.3, 1.6.0 and 1.6.1 never do";
            return Move::GiveBack(AppliesTo::EmptyNodes, cause.to_owned());
        }
        match &pool.headroom {
            _ if HandOff::of(claim) == HandOff::Asked && fleet.now >= slot.since + PICK_UP => {
                Move::Stay(Culprit::Other, Some("Karpenter has not picked up the hand-off".to_owned()))
            }
            // Karpenter holds its Event back for up to two minutes after any other, and sometimes sends none.
            Headroom::AtLimit(usage) | Headroom::OverLimit(usage) if is_overdue => Move::GiveBack(
                AppliesTo::ThisNode,
                format!("Karpenter has not started, and NodePool/{} is at its limits ({usage})", slot.pool),
            ),
            _ if is_overdue && karpenter_allows(fleet, pool) == 0 => Move::Enter(Phase::Withdrawn),
            _ => Move::Stay(Culprit::Other, is_overdue.then(|| "Karpenter has not started on it".to_owned())),
        }
    }

    fn working(&self, fleet: &Fleet, _: &Scope, slot: &Slot, is_overdue: bool) -> Move {
        let Some(claim) = fleet.claim_of(slot) else { return Move::Enter(Phase::Verifying) };
        let replacing = || Some("Karpenter is replacing it".to_owned());
        match self.successor(fleet, slot).and_then(|new| shortfall(fleet, new)) {
            // Karpenter has given up.
            _ if !claim.is_leaving() && slot.launched => Move::Enter(Phase::Requested),
            _ if !claim.is_leaving() => Move::GiveBack(
                AppliesTo::ThisNode,
                "Karpenter gave up with no replacement launched, as it does when the cloud has no capacity".to_owned(),
            ),
            _ if claim.meta.deleting => Move::Stay(Culprit::Other, Some("it is being drained".to_owned())),
            // It gives up by itself, and the node then waits as `Blocked`.
            _ if !slot.launched => Move::Linger(replacing()),
            Some(shortfall) if is_overdue => Move::Stay(Culprit::Change, Some(format!("its replacement {shortfall}"))),
            _ => Move::Stay(Culprit::Change, replacing()),
        }
    }

    fn is_withdrawn(&self, fleet: &Fleet, claim: &Claim, is_overdue: bool) -> Result<(), Option<String>> {
        let node = fleet.snapshot.node_of(claim);
        // It may have been replaced after all, and the watch of claims be late.
        if node.is_none() && !is_overdue {
            return Err(Some("its Node is gone".to_owned()));
        }
        if is_slow_to_forget(fleet.snapshot, claim) {
            return Err(Some("Karpenter still calls it drifted, though the hand-off was taken back".to_owned()));
        }
        let is_exposed = pool_of(fleet, claim).is_some_and(|pool| matches!(Gate::of(pool), Gate::Open(_)))
            && is_wanted_by_karpenter(claim)
            && node.is_some_and(|node| Hold::of(node) == Hold::None);
        if is_exposed || HandOff::of(claim).is_recorded() { Err(refused(fleet, claim)) } else { Ok(()) }
    }

    fn successor<'a>(&self, fleet: &Fleet<'a>, slot: &Slot) -> Option<&'a Claim> {
        fleet.snapshot.claim(slot.successor.as_deref()?)
    }
}

fn pool_of<'a>(fleet: &Fleet<'a>, claim: &Claim) -> Option<&'a Pool> {
    fleet.pool(claim.pool()?)
}

/// How far a new claim is from being in service.
pub(crate) fn shortfall(fleet: &Fleet, claim: &Claim) -> Option<String> {
    let why = |kind| claim.condition(kind).filter(|it| !it.message.is_empty()).map(|it| format!(" ({})", it.message));
    let what = match fleet.snapshot.node_of(claim) {
        _ if !claim.is_launched() => format!("is not launched{}", why(karpenter::LAUNCHED).unwrap_or_default()),
        None => "has not registered as a Node".to_owned(),
        Some(node) if !node.is_ready() => "is not Ready".to_owned(),
        Some(_) if claim.is(karpenter::INITIALIZED) => return None,
        Some(_) => format!("is not initialized{}", why(karpenter::INITIALIZED).unwrap_or_default()),
    };
    Some(format!("{} {what}", claim.meta.name))
}

fn refused(fleet: &Fleet, claim: &Claim) -> Option<String> {
    let pool = claim.pool().unwrap_or_default();
    let needed =
        [(Target::Claim(claim.meta.name.clone()), Purpose::Handoff), (Target::Pool(pool.into()), Purpose::Gate)];
    refusal(fleet, &needed).or_else(|| hold_refusal(fleet).filter(|_| fleet.is_gated(pool)))
}

/// Why Nodes cannot be held, which keeps every gate shut.
pub(crate) fn hold_refusal(fleet: &Fleet) -> Option<String> {
    let cause = fleet.observations.any_refusal(Purpose::Hold)?;
    Some(format!("the gate cannot open, because Nodes cannot be held; is the chart's gate.enabled set? {cause}"))
}

/// Whether Karpenter would disrupt the node at all.
fn would_take(fleet: &Fleet, claim: &Claim) -> Result<(), Wait> {
    let Some(node) = fleet.snapshot.node_of(claim).filter(|_| claim.is(karpenter::INITIALIZED)) else {
        return WaitReason::NotInitialized.because("Karpenter disrupts only initialized nodes");
    };
    if Hold::of(node) == Hold::Theirs {
        return WaitReason::DoNotDisrupt.because("the Node has karpenter.sh/do-not-disrupt");
    }
    let Some((current, pool)) = fleet.snapshot.pool_of(claim) else { return Ok(()) };
    let name = &pool.meta.name;
    let lowest = || gate::limits_in_force(pool, fleet.now).map(|budget| budget.allows(size(fleet, pool).max(1))).min();
    if let Some(cause) = pool.unreadable_budget() {
        WaitReason::Blocked.because(cause)
    } else if gate::limits_in_force(pool, fleet.now).any(|budget| budget.allows(100) == 0) {
        WaitReason::BudgetZero.because(format!("a budget of NodePool/{name} allows no disruption for drift now"))
    } else if karpenters_drifted(claim).is_none() && !handoff::is_possible(claim, current.provider_hash.as_ref()) {
        WaitReason::HandOffImpossible.because("the claim has no karpenter.sh/nodepool-hash of its pool's hash version")
    } else if !node.is_ready() && !claim.is_leaving() && lowest().is_some_and(|lowest| lowest <= sick(fleet, pool)) {
        let cause = format!("it is not Ready, and the budget of NodePool/{name} is used up by such nodes");
        Err(Wait::new(WaitReason::Blocked, cause).ended_by(format!("kubectl delete nodeclaim {}", claim.meta.name)))
    } else {
        Ok(())
    }
}

fn size(fleet: &Fleet, pool: &Pool) -> usize {
    fleet.claims_in(&pool.meta.name).iter().filter(|claim| claim.is(karpenter::INITIALIZED)).count()
}

fn sick(fleet: &Fleet, pool: &Pool) -> usize {
    fleet.claims_in(&pool.meta.name).iter().filter(|claim| !claim.is_leaving() && fleet.is_down(claim)).count()
}

/// How many more of the pool's nodes Karpenter would start on now.
pub(crate) fn karpenter_allows(fleet: &Fleet, pool: &Pool) -> usize {
    let down = fleet.claims_in(&pool.meta.name).iter().filter(|claim| fleet.is_down(claim));
    let (leaving, down) = (down.clone().filter(|claim| claim.is_leaving()).count(), down.count());
    let by_budgets = gate::limits_in_force(pool, fleet.now).map(|it| it.allows(size(fleet, pool)).saturating_sub(down));
    by_budgets.chain(pool.surge.map(|surge| surge.saturating_sub(leaving))).min().unwrap_or(usize::MAX)
}

/// The images that a replacement might have, if that is known and the policies allow them.
fn next_images<'a>(fleet: &Fleet<'a>, scope: &Scope, claim: &'a Claim) -> Result<Option<Vec<ImageId>>, Wait> {
    let (policy, inputs) = (scope.policy, fleet.inputs(claim));
    let running = || image::running(inputs, &mut Vec::new()).ok().map(|running| running.image);
    let deniers =
        || fleet.selecting(claim).map(|scope| scope.policy).filter(|it| !it.spec.checks.image.deny.is_empty());
    let has_rules = policy.spec.checks.image != ImageCheck::default() || deniers().next().is_some();
    let images = match image::next(inputs) {
        Next::Unknown if has_rules && running().is_some_and(|image| image.definition.is_some()) => {
            let detail = "the image that would launch is not known, and the policy has rules for it";
            return WaitReason::InputMissing.because(detail);
        }
        Next::Unknown => return Ok(None),
        Next::NotReady(missing) => return WaitReason::ClassNotReady.because(&*missing.detail),
        Next::OneOf(images) => images,
    };
    for image in &images {
        let launch = |rest: String| format!("the class would launch {image}, {rest}");
        if let Some(denier) = deniers().find(|denier| denier.denies(image)) {
            return WaitReason::ImageDenied.because(launch(format!("which {} denies", denier.title())));
        }
        if let Some(pin) = policy.spec.checks.image.version.as_ref().filter(|pin| !image.answers_to(pin)) {
            let is_listed = offers(fleet, claim).iter().any(|offer| offer.image.answers_to(pin));
            let why = "; the class lists that one too, but the provider launches the first that fits the node";
            let why = if is_listed { why } else { "" };
            return WaitReason::ImageNotPinned.because(launch(format!("and the policy pins {pin}{why}")));
        }
        let Some(age) = policy.min_age else { continue };
        let since = image::published_at(inputs, image).or_else(|| scope.stored.images.get(&*image.text).copied());
        let ripe = since.unwrap_or(fleet.now).checked_add(age).unwrap_or(Timestamp::MAX);
        if fleet.now < ripe && !running().is_some_and(|running| running.is(image)) {
            return WaitReason::ImageTooYoung
                .because(launch(format!("which is not {} old before {ripe:.0}", human(age))));
        }
    }
    Ok(Some(images))
}

fn offers<'a>(fleet: &Fleet<'a>, claim: &'a Claim) -> &'a [Offer] {
    match fleet.snapshot.current(fleet.snapshot.launch_class(claim)).map(|class| &class.published) {
        Some(Published::Images { offers, .. }) => offers,
        _ => &[],
    }
}

/// Notes when each image on offer was first seen. Without cloud access that is its only age, so an image is never taken
/// for older than it is.
pub(crate) fn date_images<'a>(fleet: &Fleet<'a>, scope: &Scope<'a>, ledger: &mut Ledger) {
    if scope.policy.min_age.is_none() {
        return ledger.images.clear();
    }
    let (mut classes, mut offered, mut is_complete) = (HashSet::default(), HashSet::default(), true);
    for claim in scope.members.iter().filter(|claim| classes.insert(fleet.snapshot.launch_class(claim))) {
        match fleet.snapshot.current(fleet.snapshot.launch_class(claim)).map(|class| &class.published) {
            Some(Published::Images { offers, .. }) => offered.extend(offers.iter().map(|it| it.image.text.to_string())),
            Some(Published::Nothing) => {
                if let Next::OneOf(images) = image::next(fleet.inputs(claim)) {
                    offered.extend(images.into_iter().map(|image| image.text.to_string()));
                }
            }
            _ => is_complete = false,
        }
    }
    ledger.images.retain(|image, _| !is_complete || offered.contains(image));
    for image in offered {
        ledger.images.entry(image).or_insert(fleet.now);
    }
}

/// A kubelet must not be of a later minor version than the API server. `next` are the images that might launch.
fn could_join<'a>(fleet: &Fleet<'a>, claim: &'a Claim, next: &[ImageId]) -> Result<(), Wait> {
    let (snapshot, server) = (fleet.snapshot, &fleet.snapshot.server);
    let server = server.settled.iter().chain(&server.contender).min_by_key(|version| version.minor());
    let Some((class, server)) = snapshot.current(snapshot.launch_class(claim)).zip(server) else { return Ok(()) };
    let mut named = offers(fleet, claim).iter().filter(|it| next.contains(&it.image)).filter_map(|it| it.kubernetes);
    let ahead = match class.launched_version() {
        Some(said) => Some((said.minor(), "status")).filter(|(said, _)| *said > server.minor()),
        None => named.find(|named| server.is_just_behind(*named)).map(|named| (named, "image's name")),
    };
    let Some(((major, minor), source)) = ahead else { return Ok(()) };
    WaitReason::AwaitingControlPlane.because(format!(
        "by its {source}, the class would launch Kubernetes {major}.{minor}, and the API server is {server}"
    ))
}

fn cures<'a>(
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
    let futile = |detail: &str| WaitReason::WouldNotCure.because(detail);
    match &finding.reason {
        Reason::NodeClassDrift if may_be_respelled(fleet.snapshot, policy, claim) => futile(&format!(
            "the edit may only reorder a list or respell a value, and the provider does not count it; \
             give {} a profile, or run `nodedrift mark`",
            claim.class.kind
        )),
        // The provider counts an image that its list lacks as drift, even when a failed lookup is the cause.
        Reason::ImageDrift | Reason::AmiDrift => {
            image::unlisted(inputs).map_or(Ok(()), |missing| WaitReason::ClassNotReady.because(&*missing.detail))
        }
        Reason::ImageVersionDrift if same_image() => futile("the class would launch the same image again"),
        Reason::ImageVersionDrift if next.is_none() && policy.spec.checks.image != ImageCheck::default() => {
            futile("the class does not say which image it would launch")
        }
        Reason::K8sVersionDrift => {
            let (Some(class), Ok(expected)) = (fleet.snapshot.current(inputs.class), version::expected(inputs)) else {
                return WaitReason::ClassNotReady.because("the class cannot be read");
            };
            match class.launched_version() {
                Some(launches) if launches.skew(&expected.version, expected.compare) == Skew::Drift => {
                    futile(&format!("the class would launch Kubernetes {launches}, not {}", expected.version))
                }
                None if class.profile.kubernetes_version.from_image && same_image() => {
                    futile("the class would launch the same image, and so the same kubelet")
                }
                _ => Ok(()),
            }
        }
        _ => Ok(()),
    }
}

/// Without a profile we cannot tell whether a list's order or a quantity's spelling matters. Only the provider can, so
/// such an edit replaces a node only on the provider's word.
fn may_be_respelled(snapshot: &Snapshot, policy: &Policy, claim: &Claim) -> bool {
    let Some(history) = snapshot.classes.get(&claim.class) else { return false };
    let Some(class) = history.current.as_ref().filter(|class| class.profile.is_fallback()) else { return false };
    // Some providers keep their hash only on the claim, so that only their verdict shows that it moved.
    let provider_reports = !HandOff::of(claim).is_recorded()
        && karpenters_drifted(claim).is_some_and(|it| Check::of_reason(&Reason::read(&it.reason)) == Check::NodeClass);
    // Without the revision, a real edit cannot be told from a respelling either.
    let comparison = history.compare(&Template::Class.baseline(snapshot, claim, history).revision, &policy.ignore);
    comparison.is_none_or(|comparison| comparison.may_be_respelled)
        && !hash_moved(&claim.meta.annotations, &class.meta.annotations)
        && !provider_reports
}

/// By the providers' convention: `…-hash` and `…-hash-version`, on both the claim and the class.
fn hash_moved(claim: &Labels, class: &Labels) -> bool {
    let mut hashes = class.iter().filter(|(key, _)| key.ends_with("-hash") && !key.starts_with(names::GROUP));
    hashes.any(|(key, hash)| {
        let version = format!("{key}-version");
        claim.get(key).is_some_and(|launched| launched != hash) && claim.get(&version) == class.get(&version)
    })
}

/// What Karpenter does to a blocking pod, if the claim has a `terminationGracePeriod`.
pub(crate) fn forced_deletion(claim: &Claim, blocker: &Blocker) -> Option<String> {
    let period = &claim.termination_grace_period;
    (!period.is_empty()).then(|| {
        format!("{blocker}, but Karpenter would start all the same, and delete the pod when the claim's terminationGracePeriod of {period} ends")
    })
}

pub(crate) fn by_limits(snapshot: &Snapshot, pool: &Pool, pods: &[Arc<Pod>]) -> Option<String> {
    let has_room = |other: &Pool| !other.is_static && other.headroom == Headroom::Ample;
    match &pool.headroom {
        // Only Karpenter can tell whether the pods may run in another pool.
        Headroom::OverLimit(_) if blockers::is_empty(pods) || snapshot.pools().any(|(_, it)| has_room(it)) => None,
        Headroom::OverLimit(usage) | Headroom::NoSurge(usage) => {
            Some(format!("the limits of NodePool/{} leave no room for a replacement ({usage})", pool.meta.name))
        }
        Headroom::Ample | Headroom::AtLimit(_) => None,
    }
}

/// Karpenter replaces this claim by itself, and no gate stops it.
pub(crate) fn left_to_karpenter(fleet: &Fleet, claim: &Claim) -> Option<Wait> {
    let is_free = !fleet.all_paused
        && !claim.pool().is_some_and(|pool| fleet.is_gated(pool))
        && fleet.snapshot.karpenter_in_charge(claim);
    (is_free && karpenter_finds(fleet, claim))
        .then(|| Wait::new(WaitReason::LeftToKarpenter, format!("Karpenter finds this drift itself, and {OWN_PACE}")))
}

/// Also in the moments after an edit, before Karpenter has said so.
fn karpenter_finds(fleet: &Fleet, claim: &Claim) -> bool {
    let has = |check| fleet.judgement(claim).is_some_and(|it| it.sure_findings().any(|found| found.check() == check));
    let by_hash = |template: Template| {
        has(template.check()) && template.provider_finds(fleet.snapshot, claim, fleet.now) == Some(true)
    };
    HandOff::of(claim) == HandOff::Unneeded
        || has(Check::Requirements)
        || by_hash(Template::Pool)
        || by_hash(Template::Class)
}

/// Whether Karpenter calls the claim drifted, or may at any moment. An open gate would let it through.
pub(crate) fn karpenter_may_take(fleet: &Fleet, claim: &Claim) -> bool {
    let has_image_drift = || fleet.judgement(claim).is_some_and(|it| it.verdict.has_finding(Check::Image));
    is_wanted_by_karpenter(claim) || (!claim.is_leaving() && (karpenter_finds(fleet, claim) || has_image_drift()))
}

/// Whether a hand-off that was taken back would still have Karpenter replace the claim.
pub(crate) fn is_slow_to_forget(snapshot: &Snapshot, claim: &Claim) -> bool {
    snapshot.pool_of(claim).is_some_and(|(pool, _)| handoff::is_stale(claim, pool.provider_hash.as_ref()))
}

/// Gives each slot whose node is leaving one of the claims that its pool has gained since the last look. Karpenter does
/// not say which replaces which, but it marks the old claim before it makes the new one, and one watch brings both in
/// order. No clock is compared with another machine's.
pub(crate) fn match_arrivals(fleet: &Fleet, Ledger { changes, slots, .. }: &mut Ledger) {
    for change in changes {
        let is_ours = |slot: &&mut Slot| slot.method == Method::Replace && slot.pool == change.what.pool;
        let (slots, seen): (Vec<_>, _) = (slots.iter_mut().filter(is_ours).collect(), &change.claims);
        let is_new = |claim: &&Claim| {
            let (name, created) = (&*claim.meta.name, claim.meta.created);
            (created > seen.newest || (created == seen.newest && seen.newest_claims.iter().all(|old| old != name)))
                && !claim.meta.deleting
                && slots.iter().all(|slot| slot.claim != name && slot.successor.as_deref() != Some(name))
        };
        let claims = if slots.is_empty() { &[] } else { fleet.claims_in(&change.what.pool) };
        let mut arrivals: Vec<_> = claims.iter().copied().filter(is_new).collect();
        arrivals.sort_by_key(|claim| std::cmp::Reverse(claim.meta.created));
        for slot in slots.into_iter().filter(|slot| slot.phase != Phase::Soaking) {
            // Karpenter deletes a claim that does not come up, and may try another.
            if fleet.claim_of(slot).is_some() {
                slot.successor.take_if(|name| fleet.snapshot.claim(name).is_none_or(|new| new.meta.deleting));
            }
            if slot.successor.is_none() && fleet.claim_of(slot).is_none_or(Claim::is_leaving) {
                slot.successor = arrivals.pop().map(|claim| claim.meta.name.to_string());
            }
            slot.launched |= Replace.successor(fleet, slot).is_some_and(had_capacity);
        }
    }
}

/// A launch that fails for any other reason is the change's fault.
fn had_capacity(claim: &Claim) -> bool {
    let reason = claim.condition(karpenter::LAUNCHED).map_or("", |launched| &launched.reason);
    claim.is_launched() || !(matches!(reason, "" | "AwaitingReconciliation") || reason.contains("Capacity"))
}

/// Notes the claims that there are now, so that none of them is taken for a replacement later.
pub(crate) fn note_arrivals(fleet: &Fleet, Ledger { changes, slots, .. }: &mut Ledger) {
    let pools: HashSet<_> = slots.iter().filter(|slot| slot.method == Method::Replace).map(|slot| &slot.pool).collect();
    for change in changes.iter_mut().filter(|change| pools.contains(&change.what.pool)) {
        let (claims, seen) = (fleet.claims_in(&change.what.pool), &mut change.claims);
        seen.newest = claims.iter().map(|claim| claim.meta.created).fold(seen.newest, Timestamp::max);
        let latest = claims.iter().filter(|claim| claim.meta.created == seen.newest);
        seen.newest_claims = latest.map(|claim| claim.meta.name.to_string()).collect();
    }
}
