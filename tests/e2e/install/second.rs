//! Two installs in one cluster: one acts, and the other says so.

use nodedrift_testkit::{AKS, Cluster, Controller, eventually, holds, linger, paths, pool};
use serde_json::{Value, json};

use crate::{assert_has, cluster, controller::fleet};

const SECOND: &str = "second";
const CLUSTER_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";

async fn second(cluster: &Cluster) -> Controller {
    cluster.install_another(SECOND).await;
    cluster.launcher().namespace(SECOND).start().await
}

async fn records(cluster: &Cluster, namespace: &str, acting: &str) {
    let wanted = format!(r#""actingInstall":"{acting}""#);
    let path = format!("/api/v1/namespaces/{namespace}/configmaps");
    cluster.until(&path, "nodedrift", |found| found["data"]["settings"].as_str().unwrap().contains(&wanted)).await;
}

#[tokio::test]
async fn a_second_install_stands_by_until_the_first_is_gone() {
    let cluster = cluster().await;
    let first = fleet(&cluster, &["a"]).await;
    let second = second(&cluster).await;
    second.reports("nodedrift_standing_by 1").await;
    records(&cluster, SECOND, "nodedrift").await;
    for arguments in [&["doctor"][..], &["doctor", "-n", SECOND]] {
        assert_has(
            &cluster.cli(arguments).await.stdout,
            &[
                "namespace nodedrift is the one that acts",
                "namespace second stands by for the one in namespace nodedrift",
            ],
        );
    }

    // Neither a new leader of the first nor the loss of its objects is a reason to step in.
    let successor = cluster.launcher().start().await;
    first.stop().await;
    successor.reports("nodedrift_leader 1").await;
    cluster.delete(paths::CONFIG_MAPS, "nodedrift").await;
    cluster.delete(CLUSTER_LEASES, "nodedrift-cluster").await;
    cluster.edit_class(AKS, "default", json!({"maxPods": 50})).await;
    cluster.verdict("a", "True", "NodeClassDrift").await;
    linger(7.0).await;
    let writes = cluster.writes_of(SECOND);
    assert!(writes.len() == 1 && writes[0].resource == "configmaps", "{writes:?}");
    assert_eq!(second.log().matches("standing by").count(), 1);

    successor.stop().await;
    second.reports("nodedrift_leader 1").await;
    records(&cluster, SECOND, SECOND).await;
    let returned = cluster.launcher().start().await;
    records(&cluster, "nodedrift", SECOND).await;
    assert!(second.leads().await && !returned.leads().await);
}

#[tokio::test]
async fn a_left_over_config_map_blocks_neither_a_reinstall_nor_the_commands() {
    let cluster = cluster().await;
    fleet(&cluster, &["a"]).await.stop().await;
    let second = second(&cluster).await;
    cluster.set_kubelet("a", "v1.20.0").await;
    cluster.verdict("a", "True", "K8sVersionDrift").await;
    records(&cluster, SECOND, SECOND).await;
    assert!(!second.log().contains("standing by"));
    assert_has(
        &cluster.cli(&["doctor"]).await.stdout,
        &["in namespace second is running", "the install in namespace nodedrift is not running"],
    );
    assert_has(&cluster.cli(&["cleanup"]).await.fails(), &["a controller is running"]);
}

#[tokio::test]
async fn an_install_without_leader_election_contends_like_any_other() {
    let cluster = cluster().await;
    cluster.install_another(SECOND).await;
    let alone = async |namespace| cluster.launcher().namespace(namespace).set("LEADER_ELECT", "false").start().await;
    let mut first = alone("nodedrift").await;
    first.reports("nodedrift_leader 1").await;
    let second = alone(SECOND).await;
    records(&cluster, SECOND, "nodedrift").await;

    first.kill();
    let restarted = alone("nodedrift").await;
    restarted.reports("nodedrift_leader 1").await;
    assert!(!second.leads().await && cluster.list(paths::LEASES).await.is_empty());
}

#[tokio::test]
async fn doctor_fails_for_an_earlier_release_that_acts_in_another_namespace() {
    let cluster = cluster().await;
    let _first = fleet(&cluster, &["a"]).await;
    records(&cluster, "nodedrift", "nodedrift").await;
    cluster.create("/api/v1/namespaces", json!({"metadata": {"name": SECOND}})).await;
    let path = "/api/v1/namespaces/second/configmaps";
    let metadata = json!({"name": "nodedrift", "labels": {"nodedrift.dev/component": "controller"}});
    let settings = r#"{"runningAlone":true,"actingInstall":"second"}"#;
    cluster.create(path, json!({"metadata": metadata, "data": {"settings": settings}})).await;
    assert_has(&cluster.cli(&["doctor"]).await.exits(1), &["second acts, and so does the one in namespace nodedrift"]);
}

/// A pod of 0.2.0 holds only the Lease in its namespace.
#[tokio::test]
async fn an_upgrade_waits_for_the_old_pod_though_the_clusters_lease_is_free() {
    let cluster = cluster().await;
    cluster.create(paths::LEASES, json!({"metadata": {"name": "nodedrift"}, "spec": {"holderIdentity": "old"}})).await;
    let new = cluster.launcher().start().await;
    for renewal in 0..4 {
        cluster.patch(paths::LEASES, "nodedrift", json!({"spec": {"leaseTransitions": renewal}})).await;
        linger(1.0).await;
    }
    assert!(cluster.writes().is_empty() && cluster.list(CLUSTER_LEASES).await.is_empty());
    cluster.patch(paths::LEASES, "nodedrift", json!({"spec": {"holderIdentity": null}})).await;
    new.reports("nodedrift_leader 1").await;
}

#[tokio::test]
async fn without_the_right_to_the_clusters_lease_it_stops_and_says_why() {
    let cluster = cluster().await;
    let controller = fleet(&cluster, &["a"]).await;
    let roles = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles";
    let rules = cluster.get(roles, "nodedrift-events").await["rules"].take();
    cluster.patch(roles, "nodedrift-events", json!({"rules": [rules[0]]})).await;
    cluster.until(paths::CONFIG_MAPS, "nodedrift", |found| found["data"].to_string().contains("refusedWrites")).await;
    assert_has(&cluster.cli(&["doctor"]).await.exits(1), &["as to lease/nodedrift-cluster", "is forbidden"]);
    let writes = cluster.quiet().await.len();
    cluster.set_kubelet("a", "v1.20.0").await;
    assert_eq!((cluster.quiet().await.len(), controller.leads().await), (writes, false));
    assert_eq!(controller.log().matches("not acting without the Lease nodedrift-cluster").count(), 1);

    cluster.patch(roles, "nodedrift-events", json!({"rules": rules})).await;
    cluster.verdict("a", "True", "K8sVersionDrift").await;
    cluster.until(paths::CONFIG_MAPS, "nodedrift", |found| !found["data"].to_string().contains("refusedWrites")).await;
}

async fn pauses(cluster: &Cluster) -> [bool; 2] {
    let is_paused = async |namespace| {
        let found = cluster.get(&format!("/api/v1/namespaces/{namespace}/configmaps"), "nodedrift").await;
        found["metadata"]["annotations"]["nodedrift.dev/paused"].is_string()
    };
    [is_paused("nodedrift").await, is_paused(SECOND).await]
}

#[tokio::test]
async fn pause_resume_and_cleanup_heed_every_install_whichever_is_named() {
    let cluster = cluster().await;
    let first = fleet(&cluster, &["a"]).await;
    cluster.create(paths::POOLS, pool("general", AKS, "default")).await;
    let second = second(&cluster).await;
    records(&cluster, SECOND, "nodedrift").await;
    for (pausing, resuming) in [(SECOND, "nodedrift"), ("nodedrift", SECOND)] {
        cluster.cli(&["pause", "--all", "-n", pausing]).await.exits(0);
        cluster.quiet().await;
        assert_eq!(pauses(&cluster).await, [true; 2]);
        cluster.cli(&["resume", "--all", "-n", resuming]).await.exits(0);
        assert!(!cluster.get(paths::POOLS, "general").await["metadata"]["annotations"].to_string().contains("pause"));
        cluster.quiet().await;
        assert_eq!(pauses(&cluster).await, [false; 2]);
    }

    second.stop().await;
    let refusal = cluster.cli(&["cleanup", "-n", SECOND]).await.fails();
    assert_has(&refusal, &["a controller is running in namespace nodedrift"]);
    first.stop().await;
    cluster.cli(&["cleanup", "-n", SECOND]).await.exits(0);
    assert_eq!(cluster.list(CLUSTER_LEASES).await, [Value::Null; 0]);
}

#[tokio::test]
async fn an_install_that_takes_over_inherits_the_pause() {
    let cluster = cluster().await;
    let first = fleet(&cluster, &["a"]).await;
    cluster.create(paths::POOLS, pool("general", AKS, "default")).await;
    cluster.cli(&["pause", "--all"]).await.exits(0);
    let _second = second(&cluster).await;
    records(&cluster, SECOND, "nodedrift").await;
    assert_eq!(pauses(&cluster).await, [true, false]);
    let shut = cluster.get(paths::POOLS, "general").await;

    first.stop().await;
    eventually(async || holds(pauses(&cluster).await == [true; 2], "the second install is not paused")).await;
    let uid = cluster.get("/api/v1/namespaces/second/configmaps", "nodedrift").await["metadata"]["uid"].take();
    let is_its_copy = |pool: &Value| pool["metadata"]["annotations"].to_string().contains(uid.as_str().unwrap());
    cluster.until(paths::POOLS, "general", is_its_copy).await;
    linger(2.0).await;
    assert_eq!(cluster.get(paths::POOLS, "general").await["metadata"]["generation"], shut["metadata"]["generation"]);

    cluster.cli(&["resume", "--all"]).await.exits(0);
    cluster
        .until(paths::POOLS, "general", |pool| pool["spec"]["disruption"]["budgets"] == json!([{"nodes": "100%"}]))
        .await;
    assert_eq!(pauses(&cluster).await, [false; 2]);
}
