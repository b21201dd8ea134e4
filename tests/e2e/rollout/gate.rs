//! The gate, which binds the drift that Karpenter finds by itself to a policy.

use nodedrift_testkit::{AKS, Cluster, KWOK, condition, eventually, holds, karpenter::Karpenter, paths, run, tool};
use serde_json::{Value, json};

use super::Bed;
use crate::{BINARY, assert_has};

fn shut() -> Value {
    json!({"nodes": "0", "reasons": ["Drifted"]})
}

/// Closed for all but a minute of each leap day.
fn closed_windows() -> Value {
    json!([{"schedule": "0 0 29 2 *", "duration": "1m"}])
}

impl Bed {
    async fn gate(&self) {
        self.cluster
            .add_policy(
                "prod",
                json!({"action": "Remediate", "rollout": {"windows": closed_windows(), "canary": {"nodes": 0}}}),
            )
            .await;
        self.policy_is("Gated", "GateInPlace").await;
    }

    /// An edit that Karpenter finds by itself.
    async fn edit_pool(&self) {
        self.karpenter.relabel_pool("general").await;
        for claim in &self.claims {
            self.cluster.until(paths::CLAIMS, claim, |claim| condition(claim, "Drifted")["status"] == "True").await;
        }
    }

    async fn budgets_become(&self, wanted: Value) {
        let is_settled = |pool: &Value| {
            pool["spec"]["disruption"]["budgets"] == wanted
                && !pool["metadata"]["managedFields"].to_string().contains("\"nodedrift\"")
        };
        self.cluster.until(paths::POOLS, "general", is_settled).await;
    }
}

#[tokio::test]
async fn the_gate_holds_karpenters_own_drift_to_the_window_and_the_pace() {
    let bed = Bed::new(3).await;
    bed.gate().await;
    bed.edit_pool().await;
    bed.karpenter.has_looked().await;
    assert!(bed.karpenter.world().disrupted.is_empty());
    let explained = bed.cluster.cli(&["explain", &bed.claims[0]]).await.exits(0);
    assert!(explained.contains("waiting (WindowClosed)") && !explained.contains("Blocked by"), "{explained}");

    // A hold goes with its Node, so stop after one replacement, while the held Nodes are still there.
    bed.karpenter.world().sick_nodes = true;
    bed.edit_rollout(json!({"windows": null})).await;
    bed.karpenter.disrupts(1).await;
    assert_eq!(bed.held_nodes().await.len(), 2);
    bed.edit_rollout(json!({"windows": closed_windows()})).await;
    bed.budgets_become(json!([{"nodes": "100%"}, shut()])).await;
    bed.karpenter.world().sick_nodes = false;
    bed.karpenter.settled("general", 3).await;
    bed.held_nodes_become(&[]).await;
    assert_eq!(bed.karpenter.world().disrupted.len(), 1);

    bed.edit_rollout(json!({"windows": null})).await;
    bed.rolled().await;
    assert_eq!(bed.karpenter.world().most_at_once, 1);
    bed.budgets_become(json!([{"nodes": "100%"}, shut()])).await;
}

#[tokio::test]
async fn deleting_the_policy_removes_the_gate_and_says_what_that_releases() {
    let bed = Bed::new(2).await;
    bed.gate().await;
    bed.edit_pool().await;
    bed.cluster.quiet().await;
    bed.cluster.delete(paths::POLICIES, "prod").await;
    bed.karpenter.disrupts(1).await;
    assert_eq!(bed.budgets().await, json!([{"nodes": "100%"}]));
    eventually(async || {
        let events = json!(bed.cluster.list(paths::EVENTS).await).to_string();
        holds(events.contains("this releases 2 drifted nodes"), &events)
    })
    .await;
}

#[tokio::test]
async fn the_gate_survives_helm_and_both_kinds_of_apply() {
    let bed = Bed::new(1).await;
    let cluster = &bed.cluster;
    bed.gate().await;
    // A second write gives up our ownership of the budgets, and the policy's status does not wait for it.
    bed.budgets_become(bed.budgets().await).await;
    let manifest = |budgets: Value| {
        let mut pool = Karpenter::pool("general", KWOK, 1);
        pool["spec"]["disruption"]["budgets"] = budgets;
        cluster.file("chart/templates/pool.yaml", pool.to_string())
    };
    let chart =
        cluster.file("chart/Chart.yaml", "{apiVersion: v2, name: pools, version: 1.0.0}").replace("/Chart.yaml", "");
    let sync = async |way: &str, file: &str| match way {
        "helm" => {
            let mut helm = cluster.command(tool("helm"));
            helm.args(["upgrade", "--install", "--take-ownership", "pools", &chart]);
            run(helm, "").await.exits(0)
        }
        way => cluster.kubectl(&["apply", way, "-f", file]).await.exits(0),
    };
    for (round, way) in
        ["helm", "helm", "--server-side=true", "--server-side=true", "--server-side=false", "--server-side=false"]
            .into_iter()
            .enumerate()
    {
        let own = json!({"nodes": (round + 1).to_string()});
        sync(way, &manifest(json!([own]))).await;
        bed.budgets_become(json!([own, shut()])).await;
    }

    // Once the user declares the shut entry, a sync changes nothing, and the entry outlives the policy.
    let declared = json!([shut(), {"nodes": "9"}]);
    sync("--server-side=false", &manifest(declared.clone())).await;
    cluster.quiet().await;
    assert_eq!(bed.budgets().await, declared);
    cluster.delete(paths::POLICIES, "prod").await;
    cluster
        .until(paths::POOLS, "general", |pool| pool["metadata"]["annotations"]["nodedrift.dev/gate"].is_null())
        .await;
    assert_eq!(bed.budgets().await, declared);
}

#[tokio::test]
async fn pausing_everything_works_without_the_controller_and_cleanup_undoes_it_all() {
    let mut bed = Bed::new(2).await;
    assert_has(&bed.cluster.cli(&["cleanup"]).await.fails(), &["a controller is running"]);
    bed.controller.terminate().await;
    let cluster = &bed.cluster;
    assert_has(&cluster.cli(&["pause", "--all", "--reason", "3 am"]).await.exits(0), &["nodepool/general gate shut"]);
    bed.edit_pool().await;
    bed.karpenter.has_looked().await;
    assert!(bed.karpenter.world().disrupted.is_empty());

    let controller = cluster.launcher().start().await;
    cluster.verdict(&bed.claims[0], "True", "NodePoolDrifted").await;
    cluster.quiet().await;
    controller.stop().await;
    // Karpenter copies a claim's annotations to its Node.
    let node = cluster.list(paths::NODES).await[0]["metadata"]["name"].take();
    cluster.annotate(paths::NODES, node.as_str().unwrap(), json!({"nodedrift.dev/nodeclass-hash": "copied"})).await;
    assert_has(
        &cluster.cli(&["cleanup", "--dry-run"]).await.exits(0),
        &["releases 2 drifted nodes", "configmap/nodedrift: delete"],
    );
    assert_eq!(bed.budgets().await, json!([{"nodes": "100%"}, shut()]));

    cluster.cli(&["cleanup"]).await.exits(0);
    for collection in [paths::CLAIMS, paths::NODES, paths::POOLS, paths::REVISIONS, paths::CONFIG_MAPS, paths::LEASES] {
        let objects = json!(cluster.list(collection).await).to_string();
        assert!(!objects.contains("\"nodedrift.dev/") && !objects.contains("\"name\":\"nodedrift\""), "{objects}");
    }
    bed.karpenter.disrupts(1).await;
}

#[tokio::test]
async fn an_ignored_edit_is_kept_from_the_provider() {
    let cluster = crate::cluster().await;
    let (_controller, karpenter) = (cluster.launcher().start().await, Karpenter::stand_in(&cluster));
    cluster.add_class(AKS, "general", json!({"kubelet": {"containerLogMaxFiles": 5}})).await;
    cluster.create(paths::POOLS, Karpenter::pool("general", AKS, 1)).await;
    let claim = &karpenter.settled("general", 1).await[0];
    let checks = json!({"nodeClass": {"ignoreFields": ["kubelet.containerLogMaxFiles"]}});
    cluster.add_policy("prod", json!({"action": "Remediate", "checks": checks})).await;
    cluster.until(paths::POLICIES, "prod", |policy| condition(policy, "Gated")["status"] == "True").await;
    for (files, recorded) in [(9, true), (5, false)] {
        cluster.edit_class(AKS, "general", json!({"kubelet": {"containerLogMaxFiles": files}})).await;
        let is_settled = |claim: &Value| {
            claim["metadata"]["annotations"]["nodedrift.dev/provider-hash"].is_string() == recorded
                && condition(claim, "Drifted").is_null()
        };
        cluster.until(paths::CLAIMS, claim, is_settled).await;
        cluster.in_sync(claim).await;
    }
    assert!(karpenter.world().disrupted.is_empty());
}

#[tokio::test]
async fn without_the_right_to_hold_nodes_the_gate_stays_shut_and_says_why() {
    let cluster = Cluster::start(BINARY, &["gate.enabled=false"]).await;
    let (controller, karpenter) = (cluster.launcher().start().await, Karpenter::stand_in(&cluster));
    let bed = Bed { claims: karpenter.add_pool("general", 2).await, controller, karpenter, cluster };
    bed.gate().await;
    bed.edit_pool().await;
    bed.edit_rollout(json!({"windows": null})).await;
    let policy = async || bed.cluster.get(paths::POLICIES, "prod").await["status"].to_string();
    eventually(async || holds(policy().await.contains("gate.enabled"), policy().await)).await;
    assert!(bed.karpenter.world().disrupted.is_empty());
}

/// The Azure provider changes only the class's status, and marks every claim at once. Its reason for the version hides the
/// one for the image.
#[tokio::test]
async fn a_new_azure_image_and_version_go_through_the_gate_one_node_at_a_time() {
    const IMAGE: &str = "/CommunityGalleries/AKSUbuntu-38d80f77/images/2404gen2containerd/versions";
    let cluster = crate::cluster().await;
    let (controller, karpenter) = (cluster.launcher().start().await, Karpenter::stand_in(&cluster));
    cluster.add_class(AKS, "general", json!({})).await;
    cluster.publish_image("general", &format!("{IMAGE}/202612.01.0")).await;
    cluster.create(paths::POOLS, Karpenter::pool("general", AKS, 2)).await;
    let bed = Bed { claims: karpenter.settled("general", 2).await, controller, karpenter, cluster };
    let Bed { cluster, claims, .. } = &bed;
    cluster
        .add_policy("prod", json!({"action": "Remediate", "paused": true, "rollout": {"canary": {"soak": "1s"}}}))
        .await;
    bed.policy_is("Gated", "GateInPlace").await;
    let is_marked = async |reason: &str| {
        let has_reason = |claim: &Value| condition(claim, "Drifted")["reason"] == reason;
        cluster.until(paths::CLAIMS, &claims[0], has_reason).await;
    };
    let launches = async |version: &str| {
        cluster.patch(&AKS.path(), "general/status", json!({"status": {"kubernetesVersion": version}})).await;
    };
    cluster.publish_image("general", &format!("{IMAGE}/202701.01.0")).await;
    is_marked("ImageDrift").await;

    // It never lowers this, not even when the control plane is turned back.
    launches("1.99.0").await;
    is_marked("K8sVersionDrift").await;
    cluster.patch(paths::POLICIES, "prod", json!({"spec": {"paused": false}})).await;
    bed.waiting("AwaitingControlPlane", 2).await;

    launches(cluster.version.trim_start_matches('v')).await;
    bed.rolled().await;
    assert_eq!(bed.karpenter.world().most_at_once, 1);
}
