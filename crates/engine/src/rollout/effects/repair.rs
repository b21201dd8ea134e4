//! The controller's side of an in-place repair: have the agent prepare, cordon, drain, ask the agent, uncordon. Each step is recorded on
//! the claim before the Node is touched.

use std::collections::BTreeMap;

use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{
    Claim, Node, Text,
    agent::PrepareRequest,
    ledger::{Method, Phase},
    names,
    policy::DriftPolicyStatus,
};

use super::holds::is_to_start;
use crate::{
    observe::{
        Policy, Snapshot,
        repair::{RepairRecord, Stage, has_our_marks, is_at_work, orphans},
    },
    rollout::{
        cure::{
            self,
            repair::{self, Course, Readiness},
        },
        fleet::{Fleet, Scope},
        queue::Waits,
        wait::WaitReason,
    },
    value::to_text,
    write::{Event, EventReason, MergePatch, Op, Purpose, SpecPatch, Target, Write},
};

/// How long an agent may work, however little of `nodeTimeout` the drain left. Its kubelet may be stopped.
const AGENT_AT_WORK: SignedDuration = SignedDuration::from_mins(30);

fn store(claim: &Claim, record: Option<&RepairRecord>) -> Write {
    Write::annotate(
        Purpose::Repair,
        Target::Claim(claim.meta.name.clone()),
        &claim.meta,
        [(names::REPAIR, record.map(to_text))],
    )
}

/// Asks the agent of a host whose turn has come to prepare, and takes the request away when no repair is to follow.
/// Preparing disturbs nothing, so it needs no slot.
pub(super) fn preparations(fleet: &Fleet, statuses: &BTreeMap<Text, DriftPolicyStatus>, waits: &Waits) -> Vec<Write> {
    let snapshot = fleet.snapshot;
    let is_next =
        |claim: &&&Claim| waits.get(&claim.meta.name).is_some_and(|wait| wait.reason == WaitReason::Preparing);
    let scopes = fleet.scopes.iter().filter(|_| snapshot.settings.in_place_repair);
    let next =
        scopes.flat_map(|scope| scope.members.iter().filter(is_next).filter_map(move |it| ask(fleet, scope, it)));

    let slots = statuses.values().flat_map(|status| &status.rollout.slots);
    let slots = slots.filter(|slot| matches!(slot.phase, Phase::Requested | Phase::Working | Phase::Withdrawn));
    let waiting =
        waits.iter().filter(|(_, wait)| may_follow(wait.reason)).filter_map(|(it, _)| snapshot.claims.get(it));
    let claims = waiting.chain(slots.filter_map(|slot| fleet.claim_of(slot)));
    let wanted = std::cell::LazyCell::new(|| claims.map(|claim| &claim.node_name).collect::<HashSet<_>>());
    let asked = snapshot.nodes.values().filter(|node| node.meta.annotations.has(names::PREPARE_REQUEST));
    let unwanted = asked.filter(|node| !wanted.contains(&node.meta.name));
    next.chain(unwanted.map(|node| set_preparation(node, None))).collect()
}

/// Whether the repair may follow with no word from a person, so that the agent should keep its download.
fn may_follow(reason: WaitReason) -> bool {
    use WaitReason as Why;
    (reason.is_queued() && reason != Why::Paused)
        || reason.is_about_health()
        || matches!(reason, Why::CannotPrepare | Why::Blocked | Why::InputMissing | Why::NodeNotReady | Why::Finishing)
}

fn ask<'a>(fleet: &Fleet<'a>, scope: &Scope, claim: &'a Claim) -> Option<Write> {
    let (node, reasons) =
        (fleet.snapshot.node_of(claim)?, cure::by(Method::Repair).prescribe(fleet, scope, claim).ok()?.reasons);
    (repair::readiness(fleet, scope.policy, claim, &reasons) == Ok(Readiness::Unasked)).then(|| {
        // The Node's version never repeats, so no earlier answer can pass for the answer to this.
        let id = format!("{}-{}", fleet.now.as_second(), node.meta.version);
        let request = repair::request(fleet, scope.policy, claim, id, &reasons);
        set_preparation(node, Some(to_text(&PrepareRequest { at: fleet.now, request })))
    })
}

fn set_preparation(node: &Node, request: Option<String>) -> Write {
    Write::annotate(
        Purpose::Repair,
        Target::Node(node.meta.name.clone()),
        &node.meta,
        [(names::PREPARE_REQUEST, request)],
    )
}

pub(super) fn plan<'a>(fleet: &Fleet<'a>, cleared: &HashSet<Text>, claim: &'a Claim, writes: &mut Vec<Write>) {
    let slot = fleet.stored_slot(claim).filter(|(_, slot)| slot.method == Method::Repair);
    if slot.is_none() && claim.annotation(names::REPAIR).is_none() {
        return;
    }
    let node = fleet.snapshot.node_of(claim);
    let active = slot.filter(|(_, slot)| matches!(slot.phase, Phase::Requested | Phase::Working));
    let write = match (active.zip(node), active.and_then(|(_, slot)| RepairRecord::of(claim, slot))) {
        (Some(((scope, _), node)), Some(record)) => carry_on(fleet, scope, (claim, node), record, writes),
        _ if claim.annotation(names::REPAIR).is_some() => wind_down(claim, node, fleet.now),
        (Some(((scope, slot), node)), None) if is_to_start(fleet, cleared, claim) && !has_our_marks(node) => {
            let request = repair::request(fleet, scope.policy, claim, slot.id(), &slot.reasons);
            let deadline = slot.started_at + scope.policy.node_timeout;
            let record = RepairRecord { stage: Stage::Draining, cordoned: !node.unschedulable, deadline, request };
            Some(store(claim, Some(&record)))
        }
        _ => None,
    };
    writes.extend(write);
}

/// Ends the repairs whose claims are gone.
pub(super) fn release_orphans(snapshot: &Snapshot) -> impl Iterator<Item = Write> {
    orphans(snapshot).filter(|node| !is_at_work(node)).filter_map(|node| release(node, true))
}

fn carry_on<'a>(
    fleet: &Fleet<'a>,
    scope: &Scope,
    (claim, node): (&'a Claim, &Node),
    record: RepairRecord,
    writes: &mut Vec<Write>,
) -> Option<Write> {
    let target = Target::Node(node.meta.name.clone());
    let request = to_text(&record.request);
    match record.stage {
        Stage::Draining if !matches!(repair::course(fleet, scope, claim), Course::GoOn) => None,
        // Somebody has lifted their own cordon, so the next one is ours.
        Stage::Draining if !node.unschedulable && !record.cordoned => {
            Some(store(claim, Some(&RepairRecord { cordoned: true, ..record })))
        }
        Stage::Draining if !node.unschedulable => {
            let patch = MergePatch::annotations([(names::CORDONED, Some(record.request.id))])
                .with_spec(Some(SpecPatch::Unschedulable(true)));
            Some(
                Write::merge(Purpose::Cordon, target, &node.meta, patch)
                    .with_events([Event::normal(EventReason::Cordoned, "for an in-place repair")]),
            )
        }
        Stage::Draining => {
            let drained = evict(fleet, scope.policy, node, writes);
            let deadline = record.deadline.max(fleet.now + AGENT_AT_WORK);
            drained.then(|| store(claim, Some(&RepairRecord { stage: Stage::Repairing, deadline, ..record })))
        }
        Stage::Repairing => {
            (node.annotation(names::REPAIR_REQUEST) != Some(&request) && !scope.is_stopped()).then(|| {
                let requests = [(names::REPAIR_REQUEST, Some(request)), (names::PREPARE_REQUEST, None)];
                Write::annotate(Purpose::Repair, target, &node.meta, requests)
            })
        }
    }
}

fn wind_down(claim: &Claim, node: Option<&Node>, now: Timestamp) -> Option<Write> {
    let record = RepairRecord::read(claim);
    match node.filter(|node| has_our_marks(node)) {
        Some(node) if is_at_work(node) && record.as_ref().is_some_and(|record| now < record.deadline) => None,
        Some(node) => release(node, record.is_none_or(|record| record.cordoned)),
        None => Some(store(claim, None)),
    }
}

/// Withdraws the request, and lifts our cordon if the Node is healthy and nobody else wants it. The agent claims a request
/// with a conditional write of its own, so one of the two loses.
pub(crate) fn release(node: &Node, cordon_is_ours: bool) -> Option<Write> {
    let mut annotations = vec![(names::REPAIR_REQUEST, None)];
    let cordon_is_ours = cordon_is_ours && !node.seconded.cordon;
    let marked = node.annotation(names::CORDONED).is_some();
    let stays_cordoned = marked && cordon_is_ours && node.unschedulable && !node.is_ready();
    if stays_cordoned {
        node.annotation(names::REPAIR_REQUEST)?;
    } else {
        annotations.push((names::CORDONED, None));
    }
    let uncordons = marked && cordon_is_ours && !stays_cordoned;
    let patch = MergePatch::annotations(annotations).with_spec(uncordons.then_some(SpecPatch::Unschedulable(false)));
    let write = Write::merge(Purpose::Cordon, Target::Node(node.meta.name.clone()), &node.meta, patch);
    Some(write.with_events(uncordons.then(|| Event::normal(EventReason::Uncordoned, "the repair has ended"))))
}

/// Evicts what is left, and says whether the Node is empty. If one pod may not go, none is disturbed.
fn evict(fleet: &Fleet, policy: &Policy, node: &Node, writes: &mut Vec<Write>) -> bool {
    // Pods that are not known are never taken to be gone.
    let Some(pods) = fleet.pods_on(node) else { return false };
    let mut left = pods.iter().filter(|pod| pod.is_evictable());
    if repair::forbidden(policy, pods).is_none() {
        let staying = left.clone().filter(|pod| !pod.meta.deleting);
        writes.extend(
            staying.map(|pod| Write::new(Purpose::Evict, repair::target(pod), Op::Evict { uid: pod.meta.uid.clone() })),
        );
    }
    left.next().is_none()
}
