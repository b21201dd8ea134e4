//! Fleets that need a rollout, and ways to see how far it has come.

use super::karpenter::{HASH, Karpenter};
use crate::world::{AKS, POOL, World, feed};
use nodedrift_engine::observe::Feed;
use serde_json::{Value, json};

/// Every node is drifted by a class edit that Karpenter does not see.
pub fn drifted(pools: &[(&str, usize)], rollout: &Value) -> (World, Karpenter) {
    let (mut world, karpenter) = Karpenter::fleet(pools);
    world.plain_policy(&json!({"rollout": rollout}));
    world.edit(AKS, &json!({"maxPods": 2}));
    (world, karpenter)
}

pub fn waits(world: &mut World) -> Vec<&'static str> {
    world.roll().waits.values().map(|wait| wait.reason.name()).collect()
}

pub fn handed_over(world: &World) -> Vec<String> {
    world
        .names(&Feed::Claims)
        .into_iter()
        .filter(|name| world.get(Feed::Claims, name)["metadata"]["annotations"][HASH] == "nodedrift-handoff")
        .collect()
}

pub fn state(world: &World, kind: &str) -> (String, String) {
    let condition =
        world.snapshot.policies[0].status.conditions.iter().find(|condition| condition.type_ == kind).unwrap();
    (condition.reason.clone(), condition.message.clone())
}
pub fn entry(nodes: &str) -> Value {
    json!({"nodes": nodes, "reasons": ["Drifted"]})
}

pub fn set_budgets(world: &mut World, budgets: &Value) {
    world.merge(feed(POOL), "a", &json!({"spec": {"disruption": {"budgets": budgets}}}));
}

pub fn held(world: &World) -> Vec<String> {
    let is_held = |name: &String| {
        !world.get(Feed::Nodes, name)["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"].is_null()
    };
    world.names(&Feed::Nodes).into_iter().filter(is_held).collect()
}

/// The reason that the claim waits for, and its detail.
pub fn why(world: &mut World, claim: &str) -> String {
    world.roll().waits.get(&claim.into()).map(|wait| format!("{}: {}", wait.reason, wait.detail)).unwrap_or_default()
}

/// Three nodes that Karpenter finds drifted itself, behind a gate, with no canary.
pub fn gated(spec: &Value) -> (World, Karpenter) {
    let (mut world, karpenter) = Karpenter::fleet(&[("a", 3)]);
    world.policy(&json!({"action": "Remediate", "rollout": {"canary": {"nodes": 0}}}));
    world.policy(spec);
    world.roll();
    Karpenter::edit_pool(&mut world, "a", 1);
    Karpenter::detect(&mut world);
    (world, karpenter)
}

/// Plans, and plans again once Karpenter can have seen the holds and the gate.
pub fn roll_past_lag(world: &mut World) {
    world.roll();
    world.pass(20);
    world.roll();
}

pub fn run_on(world: &mut World, node: &str, pods: &[Value]) {
    world.workload.pods.insert(node.to_owned(), pods.to_vec());
}

/// Pools under a policy that has the defaults but for `rollout`, with their gates in place.
pub fn governed(pools: &[(&str, usize)], rollout: &Value) -> (World, Karpenter) {
    let (mut world, karpenter) = Karpenter::fleet(pools);
    world.policy(&json!({"action": "Remediate", "rollout": rollout}));
    world.roll();
    (world, karpenter)
}

/// One [`governed`] pool `a`, which has just been edited.
pub fn edited(nodes: usize, rollout: &Value) -> (World, Karpenter) {
    let (mut world, karpenter) = governed(&[("a", nodes)], rollout);
    Karpenter::edit_pool(&mut world, "a", 1);
    (world, karpenter)
}

pub fn resume(world: &mut World, policy: &str) {
    world.annotate(Feed::Policies, policy, &json!({"nodedrift.dev/resumed": world.version.to_string()}));
}

pub fn promote(world: &mut World, step: usize) {
    let promotion = json!({"target": world.ledger().progress.unwrap().target, "step": step, "by": "admin"});
    world.annotate(Feed::Policies, "prod", &json!({"nodedrift.dev/promoted": promotion.to_string()}));
}
