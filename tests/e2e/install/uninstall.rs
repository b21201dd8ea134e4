//! `helm uninstall` leaves no gate behind, and releases no node unasked.

use nodedrift_testkit::{AKS, Cluster, eventually, holds, is_true, paths, pool};
use serde_json::json;

use super::helm;
use crate::{BINARY, assert_has};

async fn is_refused_until_the_gates_are_gone(tool: &str) {
    let cluster = Cluster::bare(BINARY, "kube-apiserver").await;
    cluster.install_karpenter_crds().await;
    helm(&cluster, tool, "install", &[]).await.exits(0);
    let _controller = cluster.launcher().start().await;
    for name in ["free", "general"] {
        cluster.create(paths::POOLS, pool(name, AKS, "default")).await;
    }
    let selector = json!({"matchLabels": {"karpenter.sh/nodepool": "general"}});
    cluster.add_policy("prod", json!({"action": "Remediate", "selector": selector})).await;
    cluster.until(paths::POLICIES, "prod", |policy| is_true(policy, "Gated")).await;
    // The API server learns of its own policies, and of the pools, through watches.
    let guard_is = async |wanted: i32| {
        let hook = ["create", "configmap", "nodedrift-uninstall", "-n", "nodedrift", "--dry-run=server"];
        eventually(async || holds(cluster.kubectl(&hook).await.code == wanted, "the guard lags")).await;
    };
    guard_is(1).await;

    let refusal = helm(&cluster, tool, "uninstall", &[]).await.fails();
    assert_has(&refusal, &["drifted nodes of NodePool/general", "delete the DriftPolicies", "--no-hooks"]);
    cluster.kubectl(&["get", "deployment", "nodedrift", "-n", "nodedrift"]).await.exits(0);

    cluster.delete(paths::POLICIES, "prod").await;
    guard_is(0).await;

    // Such a pool has only holds.
    let mut built_in = pool("system", AKS, "default");
    built_in["metadata"]["labels"] = json!({"app.kubernetes.io/managed-by": "eks"});
    cluster.create(paths::POOLS, built_in).await;
    let selector = json!({"matchLabels": {"karpenter.sh/nodepool": "system"}});
    cluster.add_policy("eks", json!({"action": "Remediate", "selector": selector})).await;
    guard_is(1).await;
    assert_has(&helm(&cluster, tool, "uninstall", &[]).await.fails(), &["drifted nodes of DriftPolicy/eks"]);
    cluster.delete(paths::POLICIES, "eks").await;
    guard_is(0).await;
    helm(&cluster, tool, "uninstall", &[]).await.exits(0);
    assert_eq!(cluster.get(paths::POOLS, "general").await["spec"]["disruption"]["budgets"], json!([{"nodes": "100%"}]));
    assert!(cluster.try_get(paths::CONFIG_MAPS, "nodedrift-uninstall").await.is_err());
}

#[tokio::test]
async fn helm_4_is_refused_until_the_gates_are_gone() {
    is_refused_until_the_gates_are_gone("helm").await;
}

#[tokio::test]
async fn helm_3_is_refused_until_the_gates_are_gone() {
    is_refused_until_the_gates_are_gone("helm@3").await;
}
