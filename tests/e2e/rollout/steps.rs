//! Rollouts in steps, and how an operator follows and approves them.

use nodedrift_testkit::{Process, condition, eventually, holds, linger, paths};
use serde_json::{Value, json};

use super::{Bed, policy};
use crate::assert_has;

fn steps(soak: &str) -> Value {
    json!({"steps": [{"nodes": 1, "soak": soak}, {"nodes": "50%", "approval": "Manual"}]})
}

async fn status_json(bed: &Bed, arguments: &[&str]) -> Value {
    bed.cluster.cli(&[&["status", "-o", "json"], arguments].concat()).await.exits(0).parse().unwrap()
}

/// Waits until two nodes wait for approval, and checks that no more than `replaced` have gone.
async fn stops_for_approval(bed: &Bed, replaced: usize) {
    bed.karpenter.disrupts(replaced).await;
    bed.status_until(|status| status["waiting"]["AwaitingApproval"] == 2 && status["inProgress"] == 0).await;
    linger(2.0).await;
    assert_eq!(bed.karpenter.world().disrupted.len(), replaced);
}

/// Returns the claim that the canary replaced.
async fn the_soak_is_shown(bed: &Bed, watch: &Process) -> String {
    let canary = bed.soaking().await;
    let rollout = status_json(bed, &[]).await["rollouts"][0].take();
    let flight = &rollout["inFlight"][0];
    assert_eq!((&flight["successor"], &flight["soak"]["seconds"]), (&json!(canary), &json!(3600)), "{rollout}");
    let (first, next) = (flight["name"].as_str().unwrap(), rollout["next"][0]["node"].as_str().unwrap());
    assert_has(&bed.cluster.cli(&["status"]).await.exits(0), &["In flight:", first, &format!("Up next:    {next}")]);
    bed.explains(&canary, &["Soak:", "left of 1h", &format!("Replaces:   {first}")]).await;
    bed.explains(first, &["Status:     Gone", &format!("Successor:  {canary}")]).await;
    eventually(async || holds(watch.log().contains("Soaking, 1h in all"), watch.log())).await;
    assert_has(&bed.cluster.cli(&["promote", "prod"]).await.fails(), &["does not wait for approval", "step 1 of 2"]);
    first.to_owned()
}

async fn the_wait_for_approval_is_shown(bed: &Bed, watch: &Process) {
    const PROMOTE: &str = "To do:      run `nodedrift promote prod`";
    let document = status_json(bed, &["-l", "karpenter.sh/nodepool=general"]).await;
    let rollout = &document["rollouts"][0];
    assert_eq!(rollout["step"], json!({"number": 2, "of": 2, "done": 2, "wanted": 2, "awaitsApproval": true}));
    assert_eq!((&rollout["done"], &rollout["total"]), (&json!(2), &json!(4)));
    let items = document["items"].as_array().unwrap();
    let waiting: Vec<_> = items.iter().filter(|item| item["cure"]["reason"] == "AwaitingApproval").collect();
    assert_eq!(waiting.len(), 2, "{document}");
    assert_eq!(
        status_json(bed, &["-l", "karpenter.sh/nodepool=other"]).await,
        json!({"items": [], "nodes": [], "virtualNodes": 0, "rollouts": []})
    );

    let table = bed.cluster.cli(&["status"]).await.exits(0);
    let rows = table.lines().filter(|line| line.contains("NodeClassDrift") && line.contains("AwaitingApproval"));
    assert_eq!(rows.count(), 2, "{table}");
    bed.explains(waiting[0]["name"].as_str().unwrap(), &["waiting (AwaitingApproval)", PROMOTE]).await;
    bed.explains("prod", &["State:      AwaitingApproval", PROMOTE, "step 2 of 2"]).await;
    bed.explains("nodepool/general", &["2 of 4 nodes drifted", PROMOTE]).await;
    let bar = "[###############---------------] 2 of 4 nodes done";
    eventually(async || holds(watch.log().contains(bar) && watch.log().contains(PROMOTE), watch.log())).await;
    assert!(!watch.log().contains('\u{1b}'), "a log gets no escape codes");
}

#[tokio::test]
async fn a_manual_step_waits_for_promote_and_each_edit_needs_its_own() {
    let bed = Bed::new(4).await;
    let Bed { cluster, karpenter, .. } = &bed;
    let mut watch = Process::spawn(&mut cluster.nodedrift(&["status", "--watch"]), cluster.dir().join("watch.log"));
    bed.edit_class().await;
    bed.remediate(steps("1h")).await;
    let first = the_soak_is_shown(&bed, &watch).await;

    bed.edit_rollout(steps("1s")).await;
    stops_for_approval(&bed, 2).await;
    the_wait_for_approval_is_shown(&bed, &watch).await;
    watch.kill();
    bed.explains(&first, &["Status:     Replaced", "is cured of NodeClassDrift"]).await;

    assert_has(&cluster.cli(&["promote", "staging"]).await.fails(), &["no DriftPolicy is named"]);
    assert_has(&cluster.cli(&["promote", "prod"]).await.exits(0), &["driftpolicy/prod promoted past step 2"]);
    let policy = cluster.get(paths::POLICIES, "prod").await;
    let promotion: Value =
        policy["metadata"]["annotations"]["nodedrift.dev/promoted"].as_str().unwrap().parse().unwrap();
    let user = cluster.kubectl(&["auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"]).await.exits(0);
    assert_eq!(promotion["by"], user.trim());
    bed.rolled().await;
    assert_has(&cluster.cli(&["history", "prod"]).await.exits(0), &["APPROVED BY", "Completed", user.trim()]);
    assert_has(&cluster.cli(&["promote", "prod"]).await.fails(), &["does not wait for approval", "Idle"]);

    karpenter.edit_class("general", 2).await;
    stops_for_approval(&bed, 6).await;
}

#[tokio::test]
async fn mistakes_in_steps_and_in_after_are_named() {
    let bed = Bed::new(1).await;
    let cluster = &bed.cluster;
    let both = policy(json!({"canary": {}, "steps": [{"nodes": 1}]}));
    assert_has(&cluster.try_create(paths::POLICIES, &both).await.unwrap_err(), &["either canary or steps"]);

    let invalid_for = async |parts: &[&str]| {
        let names_them = |policy: &Value| {
            let valid = condition(policy, "Valid");
            let message = valid["message"].as_str().unwrap_or_default();
            valid["status"] == "False" && parts.iter().all(|part| message.contains(part))
        };
        cluster.until(paths::POLICIES, "prod", names_them).await;
    };
    bed.remediate(json!({"steps": [{"nodes": 3}, {"nodes": 2}]})).await;
    invalid_for(&["rollout.steps"]).await;
    bed.explains("driftpolicy/prod", &["InvalidPolicy", "rollout.steps", "correct the policy"]).await;

    let after = |name: &str| json!([{"policy": name}]);
    let selector = json!({"matchLabels": {"karpenter.sh/nodepool": "staging"}});
    cluster.add_policy("staging", json!({"selector": selector, "rollout": {"after": after("prod")}})).await;
    bed.edit_rollout(json!({"steps": null, "after": after("staging")})).await;
    invalid_for(&["rollout.after", "staging"]).await;
}

#[tokio::test]
async fn production_follows_staging_and_rests_between_its_nodes() {
    let bed = Bed::new(2).await;
    let Bed { cluster, karpenter, .. } = &bed;
    let staging = karpenter.add_pool("staging", 1).await;
    cluster.in_sync(&staging[0]).await;
    let selector = json!({"matchLabels": {"karpenter.sh/nodepool": "staging"}});
    cluster
        .add_policy(
            "staging",
            json!({"action": "Remediate", "selector": selector, "rollout": {"canary": {"nodes": 0}}}),
        )
        .await;
    bed.remediate(json!({"after": [{"policy": "staging", "soak": "1h"}], "interval": "1h"})).await;
    karpenter.edit_class("staging", 1).await;
    bed.edit_class().await;

    karpenter.disrupts(1).await;
    bed.explains(&bed.claims[0], &["waiting (AwaitingPolicy)", "will have been in sync for 1h"]).await;
    assert_eq!(karpenter.world().disrupted, staging);

    bed.edit_rollout(json!({"after": [{"policy": "staging", "soak": "1s"}]})).await;
    bed.waiting("Interval", 1).await;
    assert_eq!(karpenter.world().disrupted.len(), 2);
    bed.edit_rollout(json!({"interval": "1s"})).await;
    karpenter.disrupts(3).await;
    bed.policy_is("InSync", "InSync").await;
}
