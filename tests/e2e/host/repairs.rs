//! Whole repairs, and the requests that the agent must refuse. A repaired or rolled-back host ends up in service.

use std::os::unix::fs::PermissionsExt;

use nodedrift_testkit::{Cluster, HOST, Process, condition, eventually, holds, name_of, paths, repository, tool};
use serde_json::{Value, json};

use super::{
    adopted,
    bed::{Host, NEW, NODE},
    mirror::dud,
    namespaces::in_namespaces,
};
use crate::assert_has;

pub async fn back_in_service(host: &Host) {
    let is_clear = |node: &Value| {
        node["spec"]["unschedulable"].is_null()
            && node["metadata"]["annotations"]["nodedrift.dev/repair-request"].is_null()
    };
    host.cluster.until(paths::NODES, NODE, is_clear).await;
}

#[test]
fn a_real_kubelet_is_upgraded_and_given_all_eleven_settings() {
    in_namespaces(async || {
        let host = Host::start().await;
        let cluster = &host.cluster;
        host.mirror.offer(std::fs::read(tool(NEW)).unwrap()).await;
        cluster.add_class(HOST, "hosts", json!({"nodeSelector": {}})).await;
        // An install that stands by, and is listed first, has no say.
        cluster.create("/api/v1/namespaces", json!({"metadata": {"name": "idle"}})).await;
        let metadata = json!({"name": "nodedrift", "labels": {"nodedrift.dev/component": "controller"}});
        let data = json!({"settings": r#"{"inPlaceRepair":true,"actingInstall":"nodedrift"}"#});
        cluster.create("/api/v1/namespaces/idle/configmaps", json!({"metadata": metadata, "data": data})).await;
        let _agent = host.agent();

        // Until the controller may repair, both the claim and the host say that this is why.
        let controller = cluster.launcher().start().await;
        let claim = &adopted(cluster).await;
        cluster.verdict_saying(claim, "True", "K8sVersionDrift", "inPlaceRepair.enabled").await;
        host.status(|status| status["waiting"].to_string().contains("inPlaceRepair.enabled")).await;
        controller.stop().await;
        cluster.delete("/api/v1/namespaces/idle/configmaps", "nodedrift").await;

        assert_has(&cluster.cli(&["doctor"]).await.stdout, &["can adopt hosts", "can let hosts go"]);

        // A minor version behind needs no policy.
        let _controller = cluster.launcher().set("IN_PLACE_REPAIR", "true").start().await;
        cluster.in_sync(claim).await;
        host.runs("v1.34.3").await;
        back_in_service(&host).await;

        let sample: Value = serde_saphyr::from_str(
            &std::fs::read_to_string(repository().join("config/samples/hostnodeclass-full.yaml")).unwrap(),
        )
        .unwrap();
        assert_eq!(sample["spec"]["kubelet"].as_object().unwrap().len(), 11);
        cluster.edit_class(HOST, "hosts", json!({"kubelet": sample["spec"]["kubelet"]})).await;
        cluster.verdict(claim, "True", "KubeletConfigDrift").await;
        assert_has(&host.explains("waiting (NoPolicy)").await, &["- kubelet.podMaxPids: -1"]);
        cluster.add_policy("hosts", json!({"action": "Remediate", "rollout": {"canary": {"soak": "1s"}}})).await;
        cluster.until(paths::POLICIES, "hosts", |policy| condition(policy, "InSync")["status"] == "True").await;
        back_in_service(&host).await;

        let running = host.runs("v1.34.3").await;
        let expected = json!({
            "cpuManagerPolicy": "static", "cpuCFSQuota": false, "cpuCFSQuotaPeriod": "110ms", "imageGCHighThresholdPercent": 70, "imageGCLowThresholdPercent": 50,
            "topologyManagerPolicy": "best-effort", "allowedUnsafeSysctls": ["net.*", "kernel.msg*"], "failSwapOn": false, "containerLogMaxSize": "20M",
            "containerLogMaxFiles": 3, "podPidsLimit": 4096,
        });
        expected.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(running[name], *value, "{name}"));
        let status = host.status(|status| status["kubeletSettings"] == expected && status["waiting"].is_null()).await;
        assert_eq!(
            [&status["kubeletVersion"], &status["kubeletReady"], &status["containerdRunning"]],
            [&json!("1.34.3"), &json!("Ready"), &json!(true)]
        );
        assert_ne!(status["containerdVersion"], "unknown");
    });
}

#[test]
fn a_kubelet_that_will_not_start_is_rolled_back_and_halts_the_rollout() {
    in_namespaces(async || {
        let mut host = Host::start().await;
        host.settings["kubelet"]["startTimeout"] = "20s".into();
        host.mirror.offer(dud("1.34.3")).await;
        let (cluster, agent) = (&host.cluster, host.agent());
        cluster.add_class(HOST, "hosts", json!({"nodeSelector": {}, "kubelet": {"cpuManagerPolicy": "static"}})).await;
        cluster.add_policy("hosts", json!({"action": "Remediate", "rollout": {"canary": {"nodes": 0}}})).await;
        let _controller = cluster.launcher().set("IN_PLACE_REPAIR", "true").start().await;

        let policy = cluster
            .until(paths::POLICIES, "hosts", |policy| condition(policy, "Halted")["reason"] == "RepairFailed")
            .await;
        assert_has(&policy["status"]["rollout"]["halt"].to_string(), &["the kubelet does not answer; rolled back"]);
        assert_eq!(host.runs("v1.33.4").await["cpuManagerPolicy"], "none");
        back_in_service(&host).await;
        cluster.quiet().await;
        cluster.verdict(&adopted(cluster).await, "True", "K8sVersionDrift").await;
        assert_eq!(agent.log().matches("step=Preflight").count(), 2, "it starts and ends once: {}", agent.log());
    });
}

#[test]
fn the_agent_watches_over_the_kubelet_and_refuses_what_it_should() {
    in_namespaces(async || {
        let mut host = Host::start().await;
        let arc = host
            .cluster
            .file("azcmagent", "#!/bin/sh\necho '{\"status\": \"Connected\", \"resourceName\": \"edge-1\"}'\n");
        std::fs::set_permissions(arc, PermissionsExt::from_mode(0o755)).unwrap();
        let mut agent = host.agent();
        host.status(|status| {
            status["arcStatus"]["connected"] == true && status["lastUpdatedBy"] == "StatusCollectionLoop"
        })
        .await;
        assert_has(
            &host
                .cluster
                .cli(&["agent", "--config", &host.cluster.file("second.yaml", host.settings.to_string())])
                .await
                .fails(),
            &["another agent"],
        );
        // As with the chart's default values.
        host.cluster.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", "nodedrift-agent").await;
        host.status(|status| status["waiting"].to_string().contains("inPlaceRepair.enabled")).await;
        host.cluster.install_chart(&["inPlaceRepair.enabled=true"]).await;

        host.service("stop").await;
        eventually(async || holds(agent.log().contains("the kubelet is back"), agent.log())).await;
        host.runs("v1.33.4").await;

        let answer = async |host: &Host, id: &str, version: &str| {
            let request = json!({"id": id, "kubernetesVersion": version}).to_string();
            host.cluster.annotate(paths::NODES, NODE, json!({"nodedrift.dev/repair-request": request})).await;
            host.status(|status| status["repair"]["id"] == id && status["repair"]["state"] == "Failed").await["repair"]
                ["message"]
                .to_string()
        };
        assert_has(&answer(&host, "1", "1.34.3").await, &["not cordoned"]);
        host.cluster.patch(paths::NODES, NODE, json!({"spec": {"unschedulable": true}})).await;
        assert_has(&answer(&host, "2", "1.33.3").await, &["never downgrades"]);
        assert_has(&answer(&host, "3", "1.35.0").await, &["newer than the API server"]);
        assert_has(&answer(&host, "4", "../../etc").await, &["is not a version"]);
        let k0s = host.cluster.dir().join("k0s");
        std::os::unix::fs::symlink("/bin/sleep", &k0s).unwrap();
        let manager = Process::spawn(host.cluster.command(&k0s).arg("600"), host.cluster.dir().join("k0s.log"));
        assert_has(&answer(&host, "5", "1.34.3").await, &["k0s manages this kubelet"]);
        drop(manager);

        assert!(agent.terminate().await.success());
        host.settings["kubelet"]["endpoint"] = format!("https://127.0.0.1:{}", nodedrift_testkit::free_port()).into();
        let mut agent = host.agent();
        assert_has(&answer(&host, "6", "1.34.3").await, &["kubelet.endpoint", "nothing was changed"]);

        assert!(agent.terminate().await.success());
        host.settings["mode"] = "self-managed".into();
        let _agent = host.agent();
        assert_has(&answer(&host, "7", "1.34.3").await, &["self-managed"]);

        host.service("stop").await;
        let start = &mut host.settings["commands"]["start"][2];
        *start = start.as_str().unwrap().replace("--node-ip", "--pod-max-pids 99 --node-ip").into();
        host.service("start").await;
        host.cluster
            .until(paths::NODES, NODE, |node| {
                node["metadata"]["annotations"]["nodedrift.dev/agent-report"]
                    .as_str()
                    .unwrap()
                    .contains(r#""fixed":["podMaxPids"]"#)
            })
            .await;
    });
}

/// The host `a`, a minor version behind. The test is in the agent's place, since a kubelet here cannot run pods.
async fn outdated_host() -> Cluster {
    let cluster = Cluster::start(crate::BINARY, &["inPlaceRepair.enabled=true"]).await;
    cluster.machine("a", HOST, "hosts").kubelet(&cluster.old_version()).launch(&cluster).await;
    cluster.add_class(HOST, "hosts", json!({})).await;
    report(&cluster, json!({"preparation": {"state": "Idle"}})).await;
    cluster
}

async fn report(cluster: &Cluster, mut report: Value) {
    (report["agentVersion"], report["mode"]) = ("test".into(), "remediate".into());
    cluster.annotate(paths::NODES, "a", json!({"nodedrift.dev/agent-report": report.to_string()})).await;
}

/// Answers as an agent does that finds nothing in the way.
async fn prepare(cluster: &Cluster) {
    let asked = |node: &Value| node["metadata"]["annotations"]["nodedrift.dev/prepare-request"].as_str()?.parse().ok();
    let request: Value = asked(&cluster.until(paths::NODES, "a", |node| asked(node).is_some()).await).unwrap();
    report(cluster, json!({"preparation": {"state": "Ready", "id": request["id"]}})).await;
}

fn is_asked(node: &Value) -> bool {
    node["metadata"]["annotations"]["nodedrift.dev/repair-request"].is_string()
}

#[tokio::test]
async fn a_drain_respects_disruption_budgets() {
    let cluster = outdated_host().await;
    for (name, owner) in [("web", "ReplicaSet"), ("db", "StatefulSet"), ("db-2", "StatefulSet"), ("cni", "DaemonSet")] {
        cluster.add_pod(name, "a", Some(owner), json!([])).await;
    }
    cluster.patch(paths::PODS, "db-2", json!({"metadata": {"labels": {"app": "db"}}})).await;
    cluster.protect_pod("db").await;
    let _controller = cluster.launcher().set("IN_PLACE_REPAIR", "true").start().await;
    let explain = async || cluster.cli(&["explain", "a"]).await.stdout;
    let explains = async |text| eventually(async || holds(explain().await.contains(text), explain().await)).await;
    let pods =
        async || -> Vec<_> { cluster.list(paths::PODS).await.iter().map(|pod| name_of(pod).to_owned()).collect() };

    explains("waiting (Blocked)").await;
    assert_has(&explain().await, &["default/db"]);
    cluster.quiet().await;
    assert!(cluster.get(paths::NODES, "a").await["spec"]["unschedulable"].is_null());
    assert_eq!(pods().await.len(), 4);

    // The first eviction uses the budget up, in the middle of the drain.
    cluster.patch(paths::PDBS, "db/status", json!({"status": {"disruptionsAllowed": 1, "currentHealthy": 2}})).await;
    prepare(&cluster).await;
    eventually(async || holds(pods().await.len() == 2, format_args!("{:?}", pods().await))).await;
    explains("Cannot evict pod").await;
    let node = cluster.get(paths::NODES, "a").await;
    assert!(node["spec"]["unschedulable"] == true && !is_asked(&node), "{node}");
    assert_eq!(pods().await.iter().filter(|pod| pod.starts_with("db")).count(), 1);

    cluster.delete(paths::PDBS, "db").await;
    cluster.until(paths::NODES, "a", is_asked).await;
    assert_eq!(pods().await, ["cni"]);
}

#[tokio::test]
async fn a_cordon_that_a_person_applies_outlives_ours() {
    let cluster = outdated_host().await;
    let _controller = cluster.launcher().set("IN_PLACE_REPAIR", "true").start().await;
    let cordon_after_a_pause = async || {
        cluster.cli(&["pause", "--all"]).await.exits(0);
        let is_released = |node: &Value| node["metadata"]["annotations"]["nodedrift.dev/cordoned"].is_null();
        cluster.until(paths::NODES, "a", is_released).await;
        cluster.quiet().await;
        cluster.get(paths::NODES, "a").await["spec"]["unschedulable"].take()
    };
    prepare(&cluster).await;
    cluster.until(paths::NODES, "a", is_asked).await;
    assert_eq!(cordon_after_a_pause().await, Value::Null);

    cluster.cli(&["resume", "--all"]).await.exits(0);
    prepare(&cluster).await;
    cluster.until(paths::NODES, "a", is_asked).await;
    let cordon =
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}, "spec": {"unschedulable": true}});
    cluster.kubectl_with(&["apply", "--server-side", "-f", "-"], &cordon.to_string()).await.exits(0);
    assert_eq!(cordon_after_a_pause().await, true);
}

#[tokio::test]
async fn a_pod_that_crashes_on_a_repaired_host_halts_the_repairs() {
    let cluster = outdated_host().await;
    cluster.add_pod("web", "a", Some("ReplicaSet"), json!([])).await;
    let _controller = cluster.launcher().set("IN_PLACE_REPAIR", "true").start().await;
    prepare(&cluster).await;
    let node = cluster.until(paths::NODES, "a", is_asked).await;
    let request: Value =
        node["metadata"]["annotations"]["nodedrift.dev/repair-request"].as_str().unwrap().parse().unwrap();

    cluster.add_pod("web", "a", Some("ReplicaSet"), json!([])).await;
    let state = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    let container =
        json!({"name": "c", "image": "none", "imageID": "", "ready": false, "restartCount": 3, "state": state});
    cluster
        .patch(paths::PODS, "web/status", json!({"status": {"conditions": [], "containerStatuses": [container]}}))
        .await;
    let repair = json!({"id": request["id"], "state": "Succeeded", "message": ""});
    cluster.set_kubelet("a", &cluster.version).await;
    report(&cluster, json!({"repair": repair})).await;

    let cause = "pod default/web of ReplicaSet/web crashes on a";
    assert_has(&cluster.cli(&["wait", "--rollout", "--timeout", "2m"]).await.fails(), &[cause]);
    assert_has(&cluster.cli(&["doctor"]).await.exits(1), &[cause]);
}
