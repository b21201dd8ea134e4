//! Writes that are forbidden or undone: few of them, no harm to the rest, and a report.

use axum::{Json, Router, routing::post};
use nodedrift_testkit::{AKS, Cluster, cloud::Server, condition, eventually, holds, linger, paths, pool};
use serde_json::{Value, json};

use super::fleet;
use crate::{BINARY, assert_has, cluster};

const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";

/// A mutating webhook that puts back what the controller changes at `pointer`.
async fn undo(cluster: &Cluster, resource: &str, pointer: &'static str) -> Server {
    let review = move |Json(review): Json<Value>| async move {
        let request = &review["request"];
        let old = request["oldObject"].pointer(pointer).cloned().unwrap_or(json!({}));
        let patch = json!([{"op": "add", "path": pointer, "value": old}]).to_string();
        let response =
            json!({"uid": request["uid"], "allowed": true, "patchType": "JSONPatch", "patch": Cluster::bytes(patch)});
        Json(json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}))
    };
    cluster.mutate_writes("karpenter.sh", resource, Router::new().route("/", post(review))).await
}

fn count(cluster: &Cluster, resource: &str) -> usize {
    cluster.writes().iter().filter(|write| write.resource == resource).count()
}

async fn doctor_says(cluster: &Cluster, code: i32, text: &str) -> String {
    eventually(async || {
        let output = cluster.cli(&["doctor"]).await;
        holds(output.code == code && output.stdout.contains(text), &output.stdout).map(|()| output.stdout)
    })
    .await
}

#[tokio::test]
async fn a_missing_right_is_tried_with_one_write_and_starves_nothing() {
    let cluster = Cluster::start(BINARY, &["gate.enabled=false"]).await;
    let names: Vec<_> = (0..100).map(|number| format!("n{number}")).collect();
    let controller = fleet(&cluster, &names.iter().map(String::as_str).collect::<Vec<_>>()).await;
    // Holds that no gate needs, which these values give no right to lift.
    for name in &names {
        let hold = json!({"nodedrift.dev/held": "true", "karpenter.sh/do-not-disrupt": "true"});
        cluster.annotate(paths::NODES, name, hold).await;
    }
    controller.reports(r#"nodedrift_refused_writes{purpose="hold",cause="forbidden"} 100"#).await;
    cluster.edit_class(AKS, "default", json!({"maxPods": 50})).await;
    for name in &names {
        cluster.verdict(name, "True", "NodeClassDrift").await;
    }
    assert_has(&doctor_says(&cluster, 1, "hold writes do not get through, as to node/n").await, &["is forbidden"]);
    let published = count(&cluster, "configmaps");
    linger(5.0).await;
    assert!(count(&cluster, "nodes") < 40, "{}", count(&cluster, "nodes"));
    assert_eq!((count(&cluster, "configmaps"), controller.log().matches("cannot write").count()), (published, 1));

    cluster.install_chart(&["gate.enabled=true"]).await;
    controller.reports(r#"nodedrift_writes_total{purpose="hold",result="ok"} 100"#).await;
    cluster.until(paths::CONFIG_MAPS, "nodedrift", |found| !found["data"].to_string().contains("refusedWrites")).await;
}

#[tokio::test]
async fn a_stamp_that_a_webhook_strips_backs_off_and_the_verdict_is_still_written() {
    let cluster = cluster().await;
    let controller = fleet(&cluster, &[]).await;
    let _webhook = undo(&cluster, "nodeclaims", "/metadata/annotations").await;
    cluster.machine("a", AKS, "default").kubelet("v1.20.0").launch(&cluster).await;
    cluster.verdict("a", "True", "K8sVersionDrift").await;
    controller.reports(r#"nodedrift_refused_writes{purpose="stamp",cause="undone"} 1"#).await;
    doctor_says(&cluster, 1, "as to nodeclaim/a: the write is accepted and then undone").await;
    linger(5.0).await;
    assert!(count(&cluster, "nodeclaims") < 15, "{:?}", cluster.writes());

    cluster.delete(WEBHOOKS, "mutate").await;
    cluster.until(paths::CLAIMS, "a", |claim| claim["metadata"]["annotations"].to_string().contains("revision")).await;
    cluster.until(paths::CONFIG_MAPS, "nodedrift", |found| !found["data"].to_string().contains("refusedWrites")).await;
}

#[tokio::test]
async fn a_condition_that_a_webhook_strips_is_reported_and_tried_again() {
    let cluster = cluster().await;
    let controller = fleet(&cluster, &["a"]).await;
    let _webhook = undo(&cluster, "nodeclaims/status", "/status").await;
    cluster.set_kubelet("a", "v1.20.0").await;
    controller.reports(r#"nodedrift_refused_writes{purpose="condition",cause="undone"} 1"#).await;
    cluster.delete(WEBHOOKS, "mutate").await;
    cluster.verdict("a", "True", "K8sVersionDrift").await;
    assert!(count(&cluster, "nodeclaims/status") < 15, "{:?}", cluster.writes());
}

#[tokio::test]
async fn a_gate_that_a_webhook_resets_backs_off_and_the_policy_says_why() {
    let cluster = cluster().await;
    let controller = fleet(&cluster, &[]).await;
    cluster.create(paths::POOLS, pool("general", AKS, "default")).await;
    cluster.machine("a", AKS, "default").pool("general").launch(&cluster).await;
    let _webhook = undo(&cluster, "nodepools", "/spec/disruption/budgets").await;
    cluster.add_policy("prod", json!({"action": "Remediate"})).await;
    controller.reports(r#"nodedrift_refused_writes{purpose="gate",cause="undone"} 1"#).await;
    cluster.until(paths::POLICIES, "prod", |policy| condition(policy, "Gated").to_string().contains("undone")).await;
    linger(5.0).await;
    assert!(
        count(&cluster, "nodepools") < 15 && count(&cluster, "driftpolicies/status") < 10,
        "{:?}",
        cluster.writes()
    );

    cluster.delete(WEBHOOKS, "mutate").await;
    cluster.until(paths::POLICIES, "prod", |policy| condition(policy, "Gated")["status"] == "True").await;
}
