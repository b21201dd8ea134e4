//! A bad edit costs one node with nodedrift, and the fleet without it.

use nodedrift_testkit::{
    Workload, eventually, holds, is_true,
    karpenter::{Ailment, SMALL},
    paths,
};
use serde_json::{Value, json};

use super::{Bed, long_soak};
use crate::assert_has;

#[tokio::test]
async fn karpenter_alone_rolls_a_bad_edit_over_every_node() {
    let bed = Bed::with_web(5, json!({})).await;
    bed.karpenter.world().fatal_label = Some("edit");
    bed.karpenter.relabel_pool("general").await;
    for done in 1..=5 {
        bed.karpenter.disrupts(done).await;
    }
    assert!(bed.karpenter.settled("general", 5).await.iter().all(|claim| !bed.claims.contains(claim)));
    assert!(!bed.cluster.list(paths::PODS).await.iter().any(|pod| is_true(pod, "Ready")));
}

#[tokio::test]
async fn a_bad_edit_costs_one_node_and_a_rollback_undoes_it() {
    let bed = Bed::with_web(5, json!({})).await;
    let Bed { cluster, karpenter, claims, .. } = &bed;
    cluster.add_policy("prod", json!({"action": "Remediate"})).await;
    bed.policy_is("Gated", "GateInPlace").await;
    karpenter.world().fatal_label = Some("edit");
    karpenter.relabel_pool("general").await;

    let halted = bed.policy_is("Halted", "CanaryFailed").await["status"]["rollout"]["halt"]["message"].to_string();
    let node = karpenter.world().ailing_pods.keys().next().unwrap().clone();
    assert_has(&halted, &["pod default/web-", "ReplicaSet/web-", &node, "CrashLoopBackOff", "nodedrift rollback prod"]);
    karpenter.settled("general", 5).await;

    let patch = cluster.file("rollback.json", cluster.cli(&["rollback", "prod"]).await.stdout);
    cluster.kubectl_with(&["patch", "nodepool", "general", "--type=merge", "--patch-file", &patch], "").await.exits(0);
    bed.edit_rollout(json!({"canary": {"soak": "2s"}})).await;
    cluster.cli(&["resume", "prod"]).await.exits(0);
    cluster.cli(&["wait", "--rollout", "--timeout", "3m"]).await.exits(0);
    cluster.ready_pods("web", 5).await;
    let now = karpenter.settled("general", 5).await;
    assert_eq!(claims.iter().filter(|claim| !now.contains(claim)).count(), 1);
}

#[tokio::test]
async fn a_workload_that_fails_everywhere_makes_the_rollout_wait_and_blames_no_node() {
    let bed = Bed::with_web(3, json!({})).await;
    let Bed { karpenter, .. } = &bed;
    bed.edit_class().await;
    bed.remediate(long_soak()).await;
    let canary = bed.soaking().await;
    // The others first, or the canary would rightly be blamed.
    for claim in karpenter.settled("general", 3).await.iter().filter(|claim| **claim != canary) {
        let node = bed.cluster.node_of(claim).await;
        karpenter.world().ailing_pods.insert(node, Ailment::Crashing);
    }
    bed.waiting("WorkloadsUnhealthy", 2).await;
    karpenter.world().ailing_pods.insert("web".to_owned(), Ailment::Crashing);
    bed.edit_rollout(json!({"canary": {"soak": "1s"}})).await;
    karpenter.has_looked().await;
    bed.waiting("WorkloadsUnhealthy", 2).await;
    karpenter.world().ailing_pods.clear();
    bed.rolled().await;
}

/// Rolls four nodes that have room to spare, and prints what that cost. Returns how many Nodes were tainted at first.
async fn roll_with_room(avoid: bool) -> usize {
    let bed = Bed::dynamic(SMALL, json!({}), Workload::deployment("web", 16).millicores(450), 4).await;
    let Bed { cluster, karpenter, .. } = &bed;
    cluster.scale("web", 12).await;
    cluster.ready_pods("web", 12).await;
    let tainted = async || {
        let is_tainted = |node: &&Value| node["spec"]["taints"].to_string().contains("nodedrift.dev/drifted");
        cluster.list(paths::NODES).await.iter().filter(is_tainted).count()
    };
    bed.edit_class().await;
    bed.remediate(json!({"avoidDrifted": avoid})).await;
    karpenter.disrupts(1).await;
    let at_first = tainted().await;
    for done in 2..=4 {
        karpenter.disrupts(done).await;
    }
    bed.policy_is("InSync", "InSync").await;
    cluster.ready_pods("web", 12).await;
    eventually(async || holds(tainted().await == 0, "a Node is still tainted")).await;
    let (nodes, world) = (cluster.list(paths::CLAIMS).await.len(), karpenter.world());
    println!(
        "avoidDrifted {avoid}: {} pod moves, {} launches, {nodes} nodes at the end",
        world.started_pods.len() - 16,
        world.launched.len() - 4
    );
    at_first
}

#[tokio::test]
async fn nodes_that_wait_are_tainted_if_the_policy_asks() {
    assert!(roll_with_room(true).await >= 3);
}

#[tokio::test]
async fn nodes_that_wait_are_not_tainted_otherwise() {
    assert_eq!(roll_with_room(false).await, 0);
}

#[tokio::test]
async fn a_replica_set_that_only_sounds_like_a_deployments_is_counted_too() {
    let bed = Bed::new(1).await;
    let node = bed.cluster.node_of(&bed.claims[0]).await;
    bed.karpenter.set_frozen(true);
    bed.cluster.add_pod("db-main", &node, Some("ReplicaSet"), json!([])).await;
    bed.edit_class().await;
    bed.remediate(json!({})).await;
    let status = bed.status_until(|status| status["inProgress"] == 1).await;
    assert_eq!(status["rollout"]["workloads"]["default/ReplicaSet/db-main"]["ready"], 1, "{status}");
}
