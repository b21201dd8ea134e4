//! Pauses, halts and people's holds outlive lost objects, reinstalls, restores and our own holds.

use nodedrift_testkit::{KWOK, condition, eventually, holds, is_true, karpenter::DO_NOT_DISRUPT, name_of, paths};
use serde_json::{Value, json};

use super::Bed;
use crate::{OURS, assert_has};

const HELD: &str = "nodedrift.dev/held";

fn quick() -> Value {
    json!({"canary": {"soak": "1s"}})
}

/// An edit that Karpenter finds by itself, so that only the gate keeps it from the nodes.
async fn drift(bed: &Bed) {
    bed.karpenter.relabel_pool("general").await;
    for claim in &bed.claims {
        bed.cluster.until(paths::CLAIMS, claim, |claim| is_true(claim, "Drifted")).await;
    }
}

/// The pool's generation, which counts every move of its gate.
async fn generation(bed: &Bed) -> Value {
    bed.cluster.get(paths::POOLS, "general").await["metadata"]["generation"].take()
}

async fn assert_shut_since(bed: &Bed, since: &Value) {
    bed.karpenter.has_looked().await;
    assert_eq!(bed.budgets().await, json!([{"nodes": "100%"}, {"nodes": "0", "reasons": ["Drifted"]}]));
    assert_eq!(generation(bed).await, *since, "the gate has moved");
    assert_eq!(bed.karpenter.world().disrupted, [""; 0]);
}

/// Two drifted nodes that only `pause --all` keeps.
async fn paused() -> (Bed, Value) {
    let bed = Bed::new(2).await;
    bed.cluster.cli(&["pause", "--all", "--reason", "incident"]).await.exits(0);
    drift(&bed).await;
    let since = generation(&bed).await;
    (bed, since)
}

async fn pause_returns_to(bed: &Bed, config_maps: &str) {
    let is_paused = |found: &Value| found["metadata"]["annotations"].to_string().contains("incident");
    bed.cluster.until(config_maps, "nodedrift", is_paused).await;
}

#[tokio::test]
async fn a_pause_outlives_the_config_map() {
    let (mut bed, since) = paused().await;
    bed.cluster.delete(paths::CONFIG_MAPS, "nodedrift").await;
    pause_returns_to(&bed, paths::CONFIG_MAPS).await;
    assert_shut_since(&bed, &since).await;

    bed.remediate_gated(quick()).await;
    bed.controller.terminate().await;
    bed.cluster.delete(paths::CONFIG_MAPS, "nodedrift").await;
    bed.controller = bed.cluster.launcher().start().await;
    pause_returns_to(&bed, paths::CONFIG_MAPS).await;
    assert_shut_since(&bed, &since).await;
    assert_has(&bed.cluster.cli(&["status"]).await.exits(0), &["incident"]);

    bed.cluster.cli(&["resume", "--all"]).await.exits(0);
    bed.rolled().await;
}

#[tokio::test]
async fn a_pause_outlives_a_reinstall_in_another_namespace() {
    let (mut bed, since) = paused().await;
    bed.controller.terminate().await;
    bed.cluster.delete(paths::CONFIG_MAPS, "nodedrift").await;
    bed.cluster.install_another("elsewhere").await;
    bed.controller = bed.cluster.launcher().namespace("elsewhere").start().await;
    pause_returns_to(&bed, "/api/v1/namespaces/elsewhere/configmaps").await;
    assert_shut_since(&bed, &since).await;

    bed.cluster.cli(&["resume", "--all"]).await.exits(0);
    bed.karpenter.disrupts(2).await;
}

#[tokio::test]
async fn a_pause_can_be_lifted_with_no_controller_and_no_config_map() {
    let (mut bed, _) = paused().await;
    bed.controller.terminate().await;
    bed.cluster.delete(paths::CONFIG_MAPS, "nodedrift").await;
    bed.cluster.cli(&["resume", "--all"]).await.exits(0);
    bed.controller = bed.cluster.launcher().start().await;
    bed.karpenter.disrupts(2).await;
}

/// Deletes a collection's objects, and returns them as a backup has them.
async fn lose(bed: &Bed, collection: &str) -> Vec<Value> {
    let mut objects = bed.cluster.list(collection).await;
    for object in &mut objects {
        bed.cluster.patch(collection, name_of(object), json!({"metadata": {"finalizers": null}})).await;
        bed.cluster.delete(collection, name_of(object)).await;
        for key in ["uid", "resourceVersion", "creationTimestamp", "generation", "managedFields", "ownerReferences"] {
            object["metadata"][key].take();
        }
    }
    objects
}

async fn restore(bed: &Bed, collection: &str, objects: Vec<Value>) {
    for mut object in objects {
        // Our old verdict would supply the field names that only the revisions should.
        if let Some(conditions) = object.pointer_mut("/status/conditions").and_then(Value::as_array_mut) {
            conditions.retain(|condition| condition["type"] != OURS);
        }
        bed.cluster.create(collection, object.clone()).await;
        if collection != paths::POLICIES && object["status"].is_object() {
            let status = json!({"status": object["status"]});
            bed.cluster.patch(collection, &format!("{}/status", name_of(&object)), status).await;
        }
    }
}

#[tokio::test]
async fn a_halt_and_its_gate_outlive_a_restore_from_backup() {
    let mut bed = Bed::new(2).await;
    bed.karpenter.set_frozen(true);
    bed.remediate_gated(json!({"nodeTimeout": "1s", "canary": {"soak": "1s"}})).await;
    bed.edit_class().await;
    bed.cluster.until(paths::POLICIES, "prod", |policy| is_true(policy, "Halted")).await;
    bed.edit_rollout(json!({"nodeTimeout": null})).await;
    bed.cluster.until(paths::POOLS, "general", |pool| pool["spec"]["disruption"]["budgets"][1]["nodes"] == "0").await;
    bed.cluster.quiet().await;
    bed.karpenter.set_frozen(false);
    drift(&bed).await;
    bed.cluster.quiet().await;

    bed.controller.terminate().await;
    bed.karpenter.set_frozen(true);
    bed.karpenter.has_looked().await;
    let classes = &KWOK.path();
    let mut backup = Vec::new();
    for collection in [classes, paths::POOLS, paths::CLAIMS] {
        backup.push((collection, lose(&bed, collection).await));
    }
    let (policies, revisions) = (lose(&bed, paths::POLICIES).await, lose(&bed, paths::REVISIONS).await);
    bed.cluster.delete(paths::CONFIG_MAPS, "nodedrift").await;

    for (collection, objects) in backup {
        restore(&bed, collection, objects).await;
    }
    let since = generation(&bed).await;
    bed.controller = bed.cluster.launcher().start().await;
    bed.karpenter.set_frozen(false);
    let names_the_field = async |wanted| {
        for claim in &bed.claims {
            let names = |claim: &Value| condition(claim, OURS).to_string().contains("nodeRegistrationDelay");
            bed.cluster.until(paths::CLAIMS, claim, |claim| is_true(claim, OURS) && names(claim) == wanted).await;
        }
    };
    names_the_field(false).await;
    assert_shut_since(&bed, &since).await;

    restore(&bed, paths::POLICIES, policies).await;
    bed.cluster.until(paths::POLICIES, "prod", |policy| is_true(policy, "Halted")).await;
    // The controller has stored the revisions in force anew, and a restore leaves what exists alone.
    let stored = bed.cluster.list(paths::REVISIONS).await;
    let is_missing = |revision: &Value| stored.iter().all(|found| name_of(found) != name_of(revision));
    restore(&bed, paths::REVISIONS, revisions.into_iter().filter(is_missing).collect()).await;
    names_the_field(true).await;
    assert_shut_since(&bed, &since).await;
    assert!(is_true(&bed.cluster.get(paths::POLICIES, "prod").await, "Halted"));

    bed.cluster.cli(&["resume", "prod"]).await.exits(0);
    bed.rolled().await;
}

#[tokio::test]
async fn a_hold_that_a_person_takes_over_outlives_ours() {
    let bed = Bed::new(4).await;
    let cluster = &bed.cluster;
    bed.remediate_gated(quick()).await;
    cluster.cli(&["pause", "prod"]).await.exits(0);
    bed.policy_is("Progressing", "Paused").await;
    drift(&bed).await;
    bed.karpenter.set_frozen(true);
    cluster.cli(&["resume", "prod"]).await.exits(0);
    let held = eventually(async || {
        let held = bed.held_nodes().await;
        holds(held.len() == 3, format_args!("{held:?}")).map(|()| held)
    })
    .await;

    let metadata = json!({"name": held[0], "annotations": {DO_NOT_DISRUPT: "true"}});
    let manifest = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata});
    cluster.kubectl_with(&["apply", "--server-side", "-f", "-"], &manifest.to_string()).await.exits(0);
    cluster.kubectl(&["annotate", "node", &held[1], &format!("{HELD}-")]).await.exits(0);
    bed.karpenter.set_frozen(false);
    bed.completed(2).await;
    bed.waiting("DoNotDisrupt", 2).await;

    // With the policy goes the gate, so only the person's holds keep these nodes.
    cluster.delete(paths::POLICIES, "prod").await;
    cluster.until(paths::POOLS, "general", |pool| pool["spec"]["disruption"]["budgets"][1].is_null()).await;
    bed.karpenter.has_looked().await;
    assert_eq!(bed.held_nodes().await, held[..2]);
    assert!(cluster.list(paths::NODES).await.iter().all(|node| node["metadata"]["annotations"][HELD].is_null()));
    assert_eq!(bed.karpenter.world().disrupted.len(), 2);
}
