//! The controller's side of an in-place repair: cordon, drain, ask the agent, uncordon. Each step is recorded on
//! the claim before the Node is touched.

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{
    Claim, Node,
    ledger::{Method, Phase},
    names,
    policy::Drain,
};

use crate::{
    decide::rollout::{
        cure, drain,
        eligibility::{self, Course},
        fleet::Fleet,
        scope::PolicyScope,
    },
    observe::{
        Probe, ProbesByAsker, Snapshot,
        repair::{RepairRecord, Stage, has_our_marks, is_at_work, orphans},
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

pub(super) fn plan<'a>(
    fleet: &Fleet<'a>,
    claims: impl Iterator<Item = &'a Claim>,
    writes: &mut Vec<Write>,
    probes: &mut ProbesByAsker,
) {
    for claim in claims {
        let slot = fleet.stored_slot(claim).filter(|(_, slot)| slot.method == Method::Repair);
        if slot.is_none() && claim.annotation(names::REPAIR).is_none() {
            continue;
        }
        let node = fleet.snapshot.node_of(claim);

        let active = slot.filter(|(_, slot)| matches!(slot.phase, Phase::Requested | Phase::Working));
        let write = match (active.zip(node), active.and_then(|(_, slot)| RepairRecord::of(claim, slot))) {
            (Some(((scope, _), node)), Some(record)) => carry_on(fleet, scope, (claim, node), record, writes, probes),
            _ if claim.annotation(names::REPAIR).is_some() => wind_down(claim, node, fleet.now),
            (Some(((scope, slot), node)), None) if eligibility::may_start(fleet, claim) && !has_our_marks(node) => {
                let request = cure::request(fleet, scope.policy, claim, slot.id(), &slot.reasons);
                let deadline = slot.started_at + scope.policy.node_timeout;
                Some(store(
                    claim,
                    Some(&RepairRecord { stage: Stage::Draining, cordoned: !node.unschedulable, deadline, request }),
                ))
            }
            _ => None,
        };
        writes.extend(write);
    }
}

/// Ends the repairs whose claims are gone.
pub(super) fn release_orphans(snapshot: &Snapshot) -> impl Iterator<Item = Write> {
    orphans(snapshot).filter(|node| !is_at_work(node)).filter_map(|node| release(node, true))
}

fn carry_on<'a>(
    fleet: &Fleet<'a>,
    scope: &PolicyScope,
    (claim, node): (&'a Claim, &Node),
    record: RepairRecord,
    writes: &mut Vec<Write>,
    probes: &mut ProbesByAsker,
) -> Option<Write> {
    let target = Target::Node(node.meta.name.clone());
    let request = to_text(&record.request);
    match record.stage {
        Stage::Draining if !matches!(eligibility::course(fleet, scope, claim), Course::GoOn) => None,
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
            probes.entry(Target::Policy(scope.policy.meta.name.clone())).or_default().want(node, Probe::Pods);
            let drained = evict(fleet, node, scope.policy.spec.rollout.drain, writes);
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
fn evict(fleet: &Fleet, node: &Node, rules: Drain, writes: &mut Vec<Write>) -> bool {
    let Some(pods) = drain::remaining(fleet, node) else { return false };
    if drain::forbidden(fleet, node, rules).is_none() {
        let staying = pods.iter().filter(|pod| !pod.meta.deleting);
        writes.extend(
            staying.map(|pod| Write::new(Purpose::Evict, drain::target(pod), Op::Evict { uid: pod.meta.uid.clone() })),
        );
    }
    pods.is_empty()
}
