//! Pools and namespaces as people have them.

use nodedrift_testkit::{
    Api, KWOK, Workload, is_true,
    karpenter::{Karpenter, LARGE},
    linger, name_of, paths,
};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{Bed, check};
use crate::assert_has;

const STARTUP: &str = "example.com/no-network";

fn of_general(mut pool: Value) -> Value {
    pool["spec"]["template"]["spec"]["nodeClassRef"]["name"] = "general".into();
    pool
}

/// As a network plugin does, once its pod on the Node is Ready.
async fn remove_startup_taints(api: Api) {
    loop {
        let pods = api.try_list(paths::PODS).await.unwrap_or_default();
        for pod in pods.iter().filter(|pod| name_of(pod).contains("agent-network") && is_true(pod, "Ready")) {
            let name = pod["spec"]["nodeName"].as_str().unwrap();
            let node = api.try_get(paths::NODES, name).await.unwrap_or_default();
            if let Some(at) =
                node["spec"]["taints"].as_array().and_then(|all| all.iter().position(|it| it["key"] == STARTUP))
            {
                let path = format!("/spec/taints/{at}");
                let patch = json!([{"op": "test", "path": format!("{path}/key"), "value": STARTUP}, {"op": "remove", "path": path}]);
                api.try_patch(paths::NODES, name, &patch).await.ok();
            }
        }
        linger(0.3).await;
    }
}

#[tokio::test]
async fn pools_with_weights_limits_taints_startup_taints_or_replicas_are_each_tried() {
    let mut bed = Bed::empty().await;
    let (cluster, mut plugin) = (&bed.cluster, JoinSet::new());
    plugin.spawn(remove_startup_taints(cluster.api.clone()));
    let taint = |key, effect| json!([{"key": key, "effect": effect}]);
    let template =
        json!({"spec": {"taints": taint("team", "NoExecute"), "startupTaints": taint(STARTUP, "NoSchedule")}});
    let fields = json!({"weight": 50, "limits": {"cpu": "4"}, "template": template});
    bed.karpenter.add_dynamic_pool("general", LARGE, fields).await;
    let tolerations = ["team", STARTUP].map(|key| json!({"key": key, "operator": "Exists"}));
    let by_name = json!({"tolerations": tolerations, "nodeSelector": {"karpenter.sh/nodepool": "general"}});
    cluster.add_workload(Workload::daemon_set("agent-network").pods(&json!({"tolerations": tolerations}))).await;
    cluster.add_workload(Workload::daemon_set("agent-logs").pods(&by_name)).await;
    cluster.add_workload(Workload::deployment("web", 2).pods(&by_name)).await;
    cluster.ready_pods("web", 2).await;
    cluster.ready_pods("agent-logs", 1).await;
    cluster.create(paths::POOLS, of_general(Karpenter::pool("fixed", KWOK, 1))).await;
    bed.karpenter.settled("general", 1).await;
    bed.karpenter.settled("fixed", 1).await;
    cluster.ready_pods("agent-network", 2).await;
    bed.note_production().await;

    let edit = bed.class_edit("1s");
    let mut report = bed.tries(0, &["-f", &edit]).await;
    assert_eq!(check(&report, "daemonsets"), "Passed: well for 2s: default/DaemonSet/agent-network");
    assert_eq!(report["items"].as_array_mut().unwrap().remove(0)["pool"], "fixed");
    assert_has(&check(&report, "node"), &["(large, "]);
    assert_has(&check(&report, "daemonsets"), &["Passed", "agent-logs", "agent-network"]);
    assert_has(&check(&report, "copies"), &["Passed", "default/Deployment/web"]);

    let new = bed.cluster.file("new.json", of_general(Karpenter::dynamic_pool("new", KWOK, LARGE)).to_string());
    let items = bed.tries(0, &["-f", &edit, "-f", &new, "--pool", "new"]).await["items"].take();
    assert_eq!(json!([items[0]["pool"], items[1]]), json!(["new", null]));
    bed.is_unharmed().await;
}

#[tokio::test]
async fn a_workload_that_cannot_be_copied_is_named_with_the_reason() {
    let mut bed = Bed::new().await;
    let cluster = &bed.cluster;
    let small = |name| Workload::deployment(name, 1).millicores(10);
    let restricted = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    for name in ["strict", "full"] {
        cluster.create("/api/v1/namespaces", json!({"metadata": {"name": name, "labels": restricted}})).await;
    }
    cluster.patch("/api/v1/namespaces", "nodedrift", json!({"metadata": {"labels": restricted}})).await;
    let context = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    let secure = json!({"containers": [{"name": "c", "image": "none", "securityContext": context}]});
    let workloads = [
        ("secure", small("secure").namespace("strict").pods(&secure)),
        ("counted", small("counted").namespace("full").pods(&secure)),
        ("single", small("single").spec(&json!({"strategy": {"type": "Recreate"}}))),
        ("shy", small("shy").spec(&json!({"template": {"metadata": {"annotations": {"nodedrift.dev/try": "false"}}}}))),
        (
            "files",
            small("files").pods(&json!({"volumes": [{"name": "v", "nfs": {"server": "127.0.0.1", "path": "/"}}]})),
        ),
        ("guarded", small("guarded")),
        ("db", Workload::stateful_set("db", 1).millicores(10)),
        ("wide", Workload::deployment("wide", 1)),
    ];
    for (name, workload) in workloads {
        cluster.add_workload(workload).await;
        cluster.ready_pods(name, 1).await;
    }
    cluster.ready_pods("agent", 3).await;
    bed.karpenter.settled("general", 3).await;
    let policy = json!({"metadata": {"name": "deny"}, "spec": {"podSelector": {"matchLabels": {"app": "guarded"}}}});
    cluster.create("/apis/networking.k8s.io/v1/namespaces/default/networkpolicies", policy).await;
    for (namespace, most) in [("full", "1"), ("strict", "2")] {
        let (quotas, hard) = (format!("/api/v1/namespaces/{namespace}/resourcequotas"), json!({"pods": most}));
        cluster.create(&quotas, json!({"metadata": {"name": "pods"}, "spec": {"hard": hard}})).await;
        cluster.patch(&quotas, "pods/status", json!({"status": {"hard": hard, "used": {"pods": "1"}}})).await;
    }
    bed.note_production().await;

    let report = bed.tries(0, &["-f", &bed.pool_edit("general").await, "-n", "nodedrift"]).await;
    assert_eq!(check(&report, "copies"), "Passed: well for 2s: default/Deployment/web, strict/Deployment/secure");
    let left_out: &Vec<Value> = report["items"][0]["leftOut"].as_array().unwrap();
    let expected = [
        ("default/Deployment/files", "it has a persistent volume"),
        ("default/Deployment/guarded", "labels that NetworkPolicy/deny goes by"),
        ("default/Deployment/shy", "nodedrift.dev/try"),
        ("default/Deployment/single", "its strategy allows no surge"),
        ("default/Deployment/wide", "the node has no room left for it (cpu)"),
        ("default/StatefulSet/db", "only a Deployment declares"),
        ("full/Deployment/counted", "exceeded quota: pods"),
    ];
    assert_eq!(left_out.len(), expected.len(), "{left_out:#?}");
    for (found, (workload, reason)) in left_out.iter().zip(expected) {
        assert_eq!(found["workload"], workload);
        assert_has(found["reason"].as_str().unwrap(), &[reason]);
    }
    bed.is_unharmed().await;
}
