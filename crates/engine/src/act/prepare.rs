//! Asks the agent of a host whose turn has come to prepare, and takes the request away when no repair is to follow.
//! Preparing disturbs nothing, so it needs no slot.

use std::collections::{BTreeMap, HashSet};

use nodedrift_api::{
    Claim, Text,
    agent::PrepareRequest,
    ledger::{Method, Phase},
    names,
    policy::DriftPolicyStatus,
};

use crate::{
    decide::rollout::{
        Wait, WaitReason, cure,
        fleet::Fleet,
        readiness::{self, Readiness},
        scope::PolicyScope,
    },
    value::to_text,
    write::{Purpose, Target, Write},
};

pub(super) fn requests(fleet: &Fleet, waits: &BTreeMap<Text, Wait>) -> Vec<Write> {
    let preparing = waits.iter().filter(|(_, wait)| wait.reason == WaitReason::Preparing);
    let requests = preparing.filter_map(|(name, _)| {
        let scope = fleet.scopes.iter().find(|scope| scope.member(name).is_some())?;
        ask(fleet, scope, fleet.snapshot.claims.get(name)?)
    });
    requests.collect()
}

/// It needs the waits and the statuses of every policy.
pub(super) fn withdrawals(
    fleet: &Fleet,
    waits: &BTreeMap<Text, Wait>,
    statuses: &BTreeMap<Text, DriftPolicyStatus>,
) -> Vec<Write> {
    let snapshot = fleet.snapshot;
    let asked: Vec<_> =
        snapshot.nodes.values().filter(|node| node.meta.annotations.has(names::PREPARE_REQUEST)).collect();
    if asked.is_empty() {
        return Vec::new();
    }
    let slots = statuses.values().flat_map(|status| &status.rollout.slots).filter(|slot| {
        slot.method == Method::Repair && matches!(slot.phase, Phase::Requested | Phase::Working | Phase::Withdrawn)
    });
    let waiting = waits.iter().filter(|(_, wait)| may_follow(wait.reason));
    let claims = waiting.filter_map(|(name, _)| snapshot.claims.get(name));
    let claims = claims.chain(slots.filter_map(|slot| fleet.claim_of(slot)));
    let wanted: HashSet<_> = claims.filter_map(|claim| Some(&snapshot.node_of(claim)?.meta.name)).collect();
    let withdrawals = asked.into_iter().filter(|node| !wanted.contains(&node.meta.name)).map(|node| {
        let target = Target::Node(node.meta.name.clone());
        Write::annotate(Purpose::Repair, target, &node.meta, [(names::PREPARE_REQUEST, None)])
    });
    withdrawals.collect()
}

/// Whether the repair may follow with no word from a person, so that the agent should keep its download.
fn may_follow(reason: WaitReason) -> bool {
    use WaitReason as Why;
    (reason.is_queued() && reason != Why::Paused)
        || reason.is_about_health()
        || matches!(reason, Why::CannotPrepare | Why::Blocked | Why::InputMissing | Why::NodeNotReady | Why::Finishing)
}

fn ask<'a>(fleet: &Fleet<'a>, scope: &PolicyScope, claim: &'a Claim) -> Option<Write> {
    let (node, cure) = (fleet.snapshot.node_of(claim)?, cure::as_stored(fleet, scope, claim).ok()?);
    (readiness::of(fleet, scope.policy, claim, &cure) == Readiness::Unasked).then(|| {
        // The Node's version never repeats, so no earlier answer can pass for the answer to this.
        let id = format!("{}-{}", fleet.now.as_second(), node.meta.version);
        let request = cure::request(fleet, scope.policy, claim, id, &cure.reasons);
        let text = to_text(&PrepareRequest { at: fleet.now, request });
        let target = Target::Node(node.meta.name.clone());
        Write::annotate(Purpose::Repair, target, &node.meta, [(names::PREPARE_REQUEST, Some(text))])
    })
}
