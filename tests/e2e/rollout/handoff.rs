//! The hand-off, by which Karpenter replaces the drift that only nodedrift finds.

use nodedrift_testkit::{condition, eventually, holds, karpenter::POOL_HASH, paths};
use serde_json::{Value, json};

use super::Bed;
use crate::assert_has;

#[tokio::test]
async fn drift_that_karpenter_cannot_see_is_rolled_canary_first_and_one_at_a_time() {
    let bed = Bed::new(3).await;
    let Bed { cluster, karpenter, claims, .. } = &bed;
    cluster.add_policy("prod", json!({"action": "Remediate", "rollout": {"canary": {"soak": "1h"}}})).await;
    karpenter.edit_class("general", 2).await;
    cluster
        .until(paths::POLICIES, "prod", |policy| policy["status"]["rollout"]["slots"][0]["phase"] == "Soaking")
        .await;
    karpenter.has_looked().await;
    let first = karpenter.world().disrupted.clone();
    let waiting = claims.iter().find(|claim| !first.contains(claim)).unwrap();
    assert_eq!(first.len(), 1);
    assert_has(&cluster.cli(&["explain", waiting]).await.exits(0), &["waiting (Canary)"]);
    assert_has(&cluster.cli(&["wait", "--timeout", "1s"]).await.fails(), &["timed out with 1/3 in sync, 2 drifted"]);

    cluster.patch(paths::POLICIES, "prod", json!({"spec": {"rollout": {"canary": {"soak": "1s"}}}})).await;
    let ((), waited) = tokio::join!(bed.rolled(), cluster.cli(&["wait", "-l", "karpenter.sh/nodepool=general"]));
    assert!(waited.exits(0).ends_with("3/3 in sync\n"));
    cluster.kubectl(&["wait", "--for=condition=InSync", "driftpolicy/prod"]).await.exits(0);
    assert_eq!(karpenter.world().most_at_once, 1);
    assert_has(&json!(cluster.list(paths::EVENTS).await).to_string(), &["NodeStarted", "HandedOver", "NodeCured"]);
}

#[tokio::test]
async fn a_replacement_that_arrives_drifted_halts_until_resumed() {
    let bed = Bed::new(2).await;
    let Bed { cluster, karpenter, claims, .. } = &bed;
    karpenter.world().kubelet = cluster.old_version();
    for claim in claims {
        cluster
            .set_kubelet(
                cluster.get(paths::CLAIMS, claim).await["status"]["nodeName"].as_str().unwrap(),
                &cluster.old_version(),
            )
            .await;
    }
    cluster.add_policy("prod", json!({"action": "Remediate", "rollout": {"canary": {"nodes": 0}}})).await;
    bed.policy_is("Halted", "ReplacementDrifted").await;
    karpenter.settled("general", 2).await;
    karpenter.has_looked().await;
    assert_eq!(karpenter.world().disrupted.len(), 1);
    assert_has(&cluster.cli(&["status"]).await.exits(0), &["Halted", "nodedrift resume prod"]);

    karpenter.world().kubelet.clone_from(&cluster.version);
    cluster.cli(&["resume", "prod"]).await.exits(0);
    karpenter.disrupts(2).await;
    karpenter.disrupts(3).await;
    bed.policy_is("InSync", "InSync").await;
}

#[tokio::test]
async fn a_pause_takes_the_hand_off_back_and_outlasts_a_sync() {
    let bed = Bed::new(1).await;
    let Bed { cluster, karpenter, claims, .. } = &bed;
    karpenter.set_frozen(true);
    let claim = cluster.get(paths::CLAIMS, &claims[0]).await;
    let node = claim["status"]["nodeName"].as_str().unwrap();
    let hash = |claim: &Value| claim["metadata"]["annotations"][POOL_HASH].clone();
    let policy = json!({"apiVersion": "nodedrift.dev/v1alpha1", "kind": "DriftPolicy", "metadata": {"name": "prod"}, "spec": {"action": "Remediate"}});
    let sync = async || {
        cluster
            .kubectl_with(&["apply", "--server-side", "--force-conflicts", "-f", "-"], &policy.to_string())
            .await
            .exits(0)
    };
    sync().await;
    cluster.cli(&["mark", node]).await.exits(0);
    cluster.until(paths::CLAIMS, &claims[0], |now| hash(now) != hash(&claim)).await;
    bed.explains(node, &["replacement in progress"]).await;

    cluster.cli(&["pause", "prod", "--reason", "freeze"]).await.exits(0);
    sync().await;
    cluster.until(paths::CLAIMS, &claims[0], |now| hash(now) == hash(&claim)).await;
    karpenter.set_frozen(false);
    assert_has(&bed.policy_is("Progressing", "Paused").await.to_string(), &["paused by admin: freeze"]);
    assert_eq!(cluster.verdict(&claims[0], "True", "ManualDrift").await.matches(';').count(), 0);
    assert_eq!(karpenter.world().disrupted, [""; 0]);
}

#[tokio::test]
async fn a_hand_off_that_admission_refuses_is_reported_and_times_out() {
    let bed = Bed::new(1).await;
    bed.cluster.deny_writes("karpenter.sh", &["nodeclaims"]).await;
    bed.cluster.add_policy("prod", json!({"action": "Remediate"})).await;
    bed.karpenter.edit_class("general", 2).await;
    let says =
        async || condition(&bed.cluster.get(paths::POLICIES, "prod").await, "Progressing")["message"].to_string();
    eventually(async || holds(says().await.contains("denied by the test"), says().await)).await;
    assert_has(&bed.cluster.cli(&["doctor"]).await.exits(1), &["FAIL  the controller cannot hand claims to Karpenter"]);
    bed.cluster.patch(paths::POLICIES, "prod", json!({"spec": {"rollout": {"nodeTimeout": "1s"}}})).await;
    assert_has(&bed.policy_is("Halted", "CanaryFailed").await.to_string(), &["it was not done after 1s"]);
}
