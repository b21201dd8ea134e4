//! `rollout.avoidDrifted`: taints the Nodes that wait their turn, so that evicted pods are not moved twice. The taint
//! lasts only while the rollout is moving.

use std::collections::{BTreeMap, HashSet};

use nodedrift_api::{Node, Text, ledger::Phase, names, policy::DriftPolicyStatus};
use serde_json::json;

use crate::{
    rollout::{
        fleet::Fleet,
        wait::{Wait, WaitReason},
    },
    write::{Op, Purpose, Target, Write, add, guarded, remove},
};

fn goes_soon(wait: &Wait) -> bool {
    matches!(
        wait.reason,
        WaitReason::MaxUnavailable
            | WaitReason::Canary
            | WaitReason::Step
            | WaitReason::Interval
            | WaitReason::Preparing
            | WaitReason::OtherZone
            | WaitReason::CheckingPods
            | WaitReason::StatusFull
            | WaitReason::Finishing
    )
}

pub(super) fn writes(
    fleet: &Fleet,
    statuses: &BTreeMap<Text, DriftPolicyStatus>,
    waits: &BTreeMap<Text, Wait>,
) -> Vec<Write> {
    let avoiding = fleet.scopes.iter().filter(|scope| scope.policy.spec.rollout.avoid_drifted && scope.is_moving());
    let members = avoiding.flat_map(|scope| scope.members.iter().map(move |claim| (scope, claim)));
    let claims = members.filter(|(scope, claim)| {
        let is_going =
            fleet.stored_slot(claim).is_some_and(|(_, slot)| matches!(slot.phase, Phase::Requested | Phase::Working));
        let is_tainted = fleet.snapshot.node_of(claim).and_then(position).is_some();
        // Neither a plan that the policy sits out nor a blip in a health check may rewrite every Node twice.
        is_going
            || (is_tainted && !statuses.contains_key(&scope.policy.meta.name))
            || waits
                .get(&claim.meta.name)
                .is_some_and(|wait| goes_soon(wait) || (is_tainted && wait.reason.is_about_health()))
    });
    let wanted: HashSet<_> = claims.map(|(_, claim)| &claim.node_name).collect();
    let nodes = fleet.snapshot.nodes.values().filter(|node| !node.meta.deleting);
    nodes.filter_map(|node| if wanted.contains(&node.meta.name) { taint(node) } else { untaint(node) }).collect()
}

fn position(node: &Node) -> Option<usize> {
    node.taints.iter().position(|key| &**key == names::AVOID)
}

fn write(node: &Node, change: json_patch::PatchOperation) -> Write {
    Write::new(Purpose::Avoid, Target::Node(node.meta.name.clone()), Op::Patch(guarded(&node.meta, [change])))
}

fn taint(node: &Node) -> Option<Write> {
    position(node).is_none().then(|| {
        let taint = json!({"key": names::AVOID, "effect": "PreferNoSchedule"});
        write(
            node,
            if node.taints.is_empty() {
                add(&["spec", "taints"], &[taint])
            } else {
                add(&["spec", "taints", "-"], &taint)
            },
        )
    })
}

pub(crate) fn untaint(node: &Node) -> Option<Write> {
    Some(write(node, remove(&["spec", "taints", &position(node)?.to_string()])))
}
