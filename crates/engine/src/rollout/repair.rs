//! The controller's side of an in-place repair: cordon, drain, ask the agent, uncordon.
//!
//! A kubelet can edit its own Node, so what we must be able to trust is recorded on the claim.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{
    Claim, Node,
    agent::{Answer, Report, Request, State},
    ledger::{Method, Phase, Slot},
    names,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Plan, cure, drain,
    governed::{Fleet, Governed},
};
use crate::{Note, Snapshot, Target, Write, write::to_text};

/// How long an agent may work, however little of `nodeTimeout` the drain left. Its kubelet may be stopped.
const AGENT_AT_WORK: SignedDuration = SignedDuration::from_mins(30);

/// The `nodedrift.dev/repair` annotation.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Record {
    pub stage: Stage,
    /// The Node was schedulable, so the cordon is ours to undo.
    pub cordoned: bool,
    /// After this, an agent that still says that it is at work is not waited for.
    pub deadline: Timestamp,
    pub request: Request,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) enum Stage {
    Draining,
    Repairing,
}

impl Record {
    pub(crate) fn read(claim: &Claim) -> Option<Self> {
        claim.meta.annotations.json(names::REPAIR)
    }

    pub(super) fn of(claim: &Claim, slot: &Slot) -> Option<Self> {
        Self::read(claim).filter(|record| record.request.id == slot.id())
    }
}

fn store(claim: &Claim, record: Option<&Record>) -> Write {
    Write::annotate(
        "repair",
        Target::Claim(claim.meta.name.clone()),
        &claim.meta,
        [(names::REPAIR, record.map(to_text))],
    )
}

pub(super) fn answer(node: &Node, id: &str) -> Option<Answer> {
    node.meta.annotations.json::<Report>(names::AGENT_REPORT)?.repair.filter(|answer| answer.id == id)
}

/// A repair that has lost its slot still takes up room until its healthy Node is back in service.
pub(super) fn is_winding_down(claim: &Claim, node: Option<&Node>) -> bool {
    claim.annotation(names::REPAIR).is_some() && node.is_some_and(Node::is_ready)
}

/// A drain stops for a pause, a halt or a revert. A window that closes lets it finish.
pub(super) fn is_called_off<'a>(fleet: &Fleet<'a>, governed: &Governed, claim: &'a Claim) -> bool {
    let asked = Record::read(claim).map(|record| record.request);
    let now_wanted = |asked: &Request| {
        let cure = cure::as_stored(fleet, governed, claim).ok()?;
        Some(cure::request(fleet, governed.policy, claim, asked.id.clone(), &cure.reasons))
    };
    governed.is_stopped() || asked.is_none_or(|asked| now_wanted(&asked) != Some(asked))
}

pub(super) fn plan(fleet: &Fleet, plan: &mut Plan) {
    for claim in fleet.snapshot.claims.values() {
        let slot = fleet.stored_slot(claim).filter(|(_, slot)| slot.method == Method::Repair);
        if slot.is_none() && claim.annotation(names::REPAIR).is_none() {
            continue;
        }
        let node = fleet.snapshot.node_of(claim);

        let active = slot.filter(|(_, slot)| matches!(slot.phase, Phase::Requested | Phase::Working));
        let write = match (active.zip(node), active.and_then(|(_, slot)| Record::of(claim, slot))) {
            (Some(((governed, _), node)), Some(record)) => carry_on(fleet, governed, (claim, node), record, plan),
            _ if claim.annotation(names::REPAIR).is_some() => wind_down(claim, node, fleet.now),
            (Some(((governed, slot), node)), None) if fleet.may_start(claim) && !has_our_marks(node) => {
                let request = cure::request(fleet, governed.policy, claim, slot.id(), &slot.reasons);
                let deadline = slot.started_at + governed.policy.node_timeout;
                Some(store(
                    claim,
                    Some(&Record { stage: Stage::Draining, cordoned: !node.unschedulable, deadline, request }),
                ))
            }
            _ => None,
        };
        plan.writes.extend(write);
    }
    plan.writes.extend(orphans(fleet.snapshot).filter(|node| !is_at_work(node)).filter_map(|node| release(node, true)));
}

/// Nodes with the marks of a repair that no claim records: it was deleted midway, or the marks are not ours.
pub(super) fn orphans(snapshot: &Snapshot) -> impl Iterator<Item = &Node> {
    let recorded = snapshot.claims.values().filter(|claim| claim.annotation(names::REPAIR).is_some());
    let recorded: HashSet<_> = recorded.filter_map(|claim| Some(&snapshot.node_of(claim)?.meta.name)).collect();
    snapshot.nodes.values().filter(move |node| has_our_marks(node) && !recorded.contains(&node.meta.name))
}

fn carry_on<'a>(
    fleet: &Fleet<'a>,
    governed: &Governed,
    (claim, node): (&'a Claim, &Node),
    record: Record,
    plan: &mut Plan,
) -> Option<Write> {
    let target = Target::Node(node.meta.name.clone());
    let request = to_text(&record.request);
    match record.stage {
        Stage::Draining if is_called_off(fleet, governed, claim) => None,
        // Somebody has lifted their own cordon, so the next one is ours.
        Stage::Draining if !node.unschedulable && !record.cordoned => {
            Some(store(claim, Some(&Record { cordoned: true, ..record })))
        }
        Stage::Draining if !node.unschedulable => {
            let patch = json!({"metadata": {"annotations": {names::CORDONED: record.request.id}}, "spec": {"unschedulable": true}});
            Some(
                Write::merge("cordon", target, &node.meta, patch)
                    .noting([Note::normal("Cordoned", "for an in-place repair")]),
            )
        }
        Stage::Draining => {
            plan.probes.push(node.meta.name.clone());
            let drained = drain::step(fleet, node, governed.policy.spec.rollout.drain, &mut plan.writes);
            let deadline = record.deadline.max(fleet.now + AGENT_AT_WORK);
            drained.then(|| store(claim, Some(&Record { stage: Stage::Repairing, deadline, ..record })))
        }
        Stage::Repairing => (node.annotation(names::REPAIR_REQUEST) != Some(&request) && !governed.is_stopped())
            .then(|| Write::annotate("repair", target, &node.meta, [(names::REPAIR_REQUEST, Some(request))])),
    }
}

pub(super) fn has_our_marks(node: &Node) -> bool {
    [names::CORDONED, names::REPAIR_REQUEST].iter().any(|key| node.annotation(key).is_some())
}

fn is_at_work(node: &Node) -> bool {
    let request = node.meta.annotations.json::<Request>(names::REPAIR_REQUEST);
    request.and_then(|request| answer(node, &request.id)).is_some_and(|answer| answer.state == State::Running)
}

fn wind_down(claim: &Claim, node: Option<&Node>, now: Timestamp) -> Option<Write> {
    let record = Record::read(claim);
    match node.filter(|node| has_our_marks(node)) {
        Some(node) if is_at_work(node) && record.as_ref().is_some_and(|record| now < record.deadline) => None,
        Some(node) => release(node, record.is_none_or(|record| record.cordoned)),
        None => Some(store(claim, None)),
    }
}

/// Withdraws the request, and lifts our cordon if the Node is healthy. The agent claims a request
/// with a conditional write of its own, so one of the two loses.
pub(crate) fn release(node: &Node, cordon_is_ours: bool) -> Option<Write> {
    let mut patch = json!({"metadata": {"annotations": {names::REPAIR_REQUEST: Value::Null}}});
    let marked = node.annotation(names::CORDONED).is_some();
    let stays_cordoned = marked && cordon_is_ours && node.unschedulable && !node.is_ready();
    if stays_cordoned {
        node.annotation(names::REPAIR_REQUEST)?;
    } else {
        patch["metadata"]["annotations"][names::CORDONED] = Value::Null;
    }
    let uncordons = marked && cordon_is_ours && !stays_cordoned;
    if uncordons {
        patch["spec"] = json!({"unschedulable": Value::Null});
    }
    let write = Write::merge("cordon", Target::Node(node.meta.name.clone()), &node.meta, patch);
    Some(write.noting(uncordons.then(|| Note::normal("Uncordoned", "the repair has ended"))))
}
