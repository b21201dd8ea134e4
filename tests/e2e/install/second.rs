//! Two installs in one cluster: one acts, and the other says so.

use nodedrift_testkit::{AKS, Cluster, Controller, eventually, holds, linger, paths, pool};
use serde_json::{Value, json};

use crate::{assert_has, cluster, controller::fleet};

const SECOND: &str = "second";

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

    // Neither a new leader nor a new ConfigMap of the first is a reason to step in.
    let successor = cluster.launcher().start().await;
    first.stop().await;
    successor.reports("nodedrift_leader 1").await;
    cluster.delete(paths::CONFIG_MAPS, "nodedrift").await;
    cluster.edit_class(AKS, "default", json!({"maxPods": 50})).await;
    cluster.verdict("a", "True", "NodeClassDrift").await;
    linger(7.0).await;
    let writes = cluster.writes_of(SECOND);
    let taken = writes.iter().filter(|write| write.code < 300).count();
    assert!(taken == 1 && writes.iter().all(|write| write.resource == "configmaps"), "{writes:?}");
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
async fn of_two_that_act_the_older_wins_unless_the_other_never_yields() {
    let cluster = cluster().await;
    let first = fleet(&cluster, &["a"]).await;
    records(&cluster, "nodedrift", "nodedrift").await;
    cluster.create("/api/v1/namespaces", json!({"metadata": {"name": SECOND}})).await;
    let path = "/api/v1/namespaces/second/configmaps";
    let metadata = json!({"name": "nodedrift", "labels": {"nodedrift.dev/component": "controller"}});
    let settings = r#"{"runningAlone":true,"actingInstall":"second"}"#;
    cluster.create(path, json!({"metadata": metadata, "data": {"settings": settings}})).await;
    linger(4.0).await;
    assert!(first.leads().await);
    assert_has(&cluster.cli(&["doctor"]).await.exits(1), &["second acts, and so does the one in namespace nodedrift"]);

    // As 0.1.0 writes it.
    let settings = r#"{"clouds":[],"inPlaceRepair":false,"runningAlone":true,"user":null}"#;
    cluster.patch(path, "nodedrift", json!({"data": {"settings": settings}})).await;
    records(&cluster, "nodedrift", SECOND).await;
    assert!(!first.leads().await);
}

#[tokio::test]
async fn without_the_right_to_look_it_acts_and_warns_once() {
    let cluster = cluster().await;
    let roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
    let mut rules = cluster.get(roles, "nodedrift").await["rules"].take();
    rules.as_array_mut().unwrap().retain(|rule| rule["resources"] != json!(["configmaps"]));
    cluster.patch(roles, "nodedrift", json!({"rules": rules})).await;
    let controller = fleet(&cluster, &["a"]).await;
    linger(4.0).await;
    assert_eq!(controller.log().matches("cannot look for other installs").count(), 1);
    assert!(!cluster.get(paths::CONFIG_MAPS, "nodedrift").await["data"].to_string().contains("actingInstall"));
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
    assert_eq!(cluster.get(paths::POOLS, "general").await["metadata"]["generation"], shut["metadata"]["generation"]);

    cluster.cli(&["resume", "--all"]).await.exits(0);
    cluster
        .until(paths::POOLS, "general", |pool| pool["spec"]["disruption"]["budgets"] == json!([{"nodes": "100%"}]))
        .await;
    assert_eq!(pauses(&cluster).await, [false; 2]);
}
