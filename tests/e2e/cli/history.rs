//! `history` and `rollback` against a real API server, with each patch applied by the real kubectl.

use nodedrift_testkit::{AKS, Cluster, EC2, HOST, paths};
use serde_json::{Value, json};

use super::{fleet, install};
use crate::assert_has;

async fn items(cluster: &Cluster, subject: &str) -> Value {
    let printed = cluster.cli(&["history", subject, "-o", "json", "--as", "viewer"]).await.exits(0);
    printed.parse::<Value>().unwrap()["items"].take()
}

async fn patch(cluster: &Cluster, object: &str, manager: &str, patch: &str) {
    let arguments = ["patch", object, "--type=merge", "--patch-file", "/dev/stdin", "--field-manager", manager];
    cluster.kubectl_with(&arguments, patch).await.exits(0);
}

#[tokio::test]
async fn an_edit_is_listed_and_its_rollback_brings_the_claims_back_in_sync() {
    let cluster = fleet().await;
    let controller = install(&cluster).await;
    let (class, before) = ("aksnodeclass/default", cluster.get(&AKS.path(), "default").await["spec"].take());
    patch(&cluster, class, "alice", r#"{"spec": {"maxPods": 50, "tags": {"team": "blue"}}}"#).await;
    cluster.verdict("host", "True", "NodeClassDrift").await;
    // A launch within moments of an edit may rightly be Unknown.
    cluster.quiet().await;
    cluster.machine("canary", AKS, "default").launch(&cluster).await;
    cluster.in_sync("canary").await;
    let writes = cluster.quiet().await.len();

    let listed = items(&cluster, class).await;
    assert_eq!(json!([listed[0]["nodes"], listed[1]["nodes"], listed[1]["by"]]), json!([4, 1, "alice"]));
    assert_eq!(listed[1]["changes"][0], json!({"field": "maxPods", "from": "30", "to": "50"}));
    assert_has(&cluster.cli(&["history", class]).await.exits(0), &["(current)", "alice", "tags.team: absent -> blue"]);

    let output = cluster.cli(&["rollback", class]).await;
    let command = "kubectl patch aksnodeclass.karpenter.azure.com default --type=merge --patch '{";
    assert_has(&output.stderr, &["maxPods: 50 -> 30", command, "would be cured", "1 node running 0 pods would drift"]);
    let undo = output.exits(0);
    assert_eq!(undo.parse::<Value>().unwrap(), json!({"spec": {"maxPods": 30, "tags": null}}));
    assert_eq!(cluster.cli(&["rollback", class, "--as", "viewer"]).await.exits(0), undo);
    assert_eq!(cluster.quiet().await.len(), writes);
    assert_eq!(cluster.get(&AKS.path(), "default").await["metadata"]["generation"], 2);

    patch(&cluster, class, "bob", &undo).await;
    cluster.in_sync("host").await;
    cluster.in_sync("general-fine").await;
    cluster.verdict("canary", "True", "NodeClassDrift").await;
    assert_eq!(cluster.get(&AKS.path(), "default").await["spec"], before);
    cluster.quiet().await;
    controller.stop().await;
    let _controller = install(&cluster).await;
    let listed = items(&cluster, class).await;
    assert_eq!(json!([listed[0]["by"], listed[1]["by"], listed[2]]), json!(["alice", "bob", null]));

    for (arguments, cause) in [
        (&["history", "widget/default"][..], "AKSNodeClass"),
        (&["history", "nodepool/other"], "the cluster has general"),
        (&["rollback", class, "--to", "nope"], listed[0]["revision"].as_str().unwrap()),
    ] {
        assert_has(&cluster.cli(arguments).await.fails(), &[cause]);
    }
}

#[tokio::test]
async fn a_halted_policy_names_each_patch_and_then_the_resume() {
    let cluster = fleet().await;
    let controller = install(&cluster).await;
    cluster.add_policy("prod", json!({})).await;
    let pool =
        json!({"template": {"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}}, "limits": {"cpu": "9"}});
    cluster.patch(paths::POOLS, "general", json!({"spec": pool})).await;
    cluster.edit_class(AKS, "default", json!({"maxPods": 50})).await;
    cluster.verdict_saying("general-fine", "True", "NodeClassDrift", "NodePoolDrifted").await;
    cluster.quiet().await;
    controller.stop().await;
    let at = "2026-03-02T12:00:00Z";
    let record = json!({"started": at, "ended": at, "outcome": "Halted", "reasons": ["NodeClassDrift"], "nodes": 0, "message": "it crashed"});
    let ledger = json!({"halt": {"reason": "CanaryFailed", "message": "it crashed", "at": at}, "history": [record]});
    cluster.patch(paths::POLICIES, "prod/status", json!({"status": {"rollout": ledger}})).await;
    assert_eq!(items(&cluster, "prod").await, json!([record]));
    assert_has(&cluster.cli(&["history", "prod"]).await.exits(0), &["Halted", "it crashed"]);

    let both = cluster.cli(&["rollback", "prod"]).await;
    assert_has(&both.stderr, &["AKSNodeClass/default and NodePool/general each need a patch", "nodedrift resume prod"]);
    let line = both.stderr.lines().find_map(|line| line.strip_prefix("  kubectl patch nodepool")).unwrap();
    let line = format!("patch nodepool{line}");
    let (words, json) = line.split_once(" '").unwrap();
    let arguments: Vec<_> = words.split(' ').chain([json.trim_end_matches('\'')]).collect();
    cluster.kubectl(&arguments).await.exits(0);
    assert_eq!(both.exits(1), "");
    assert_eq!(cluster.get(paths::POOLS, "general").await["spec"]["limits"], json!({"cpu": "9"}));

    patch(&cluster, "aksnodeclass/default", "bob", &cluster.cli(&["rollback", "prod"]).await.exits(0)).await;
    let _controller = install(&cluster).await;
    cluster.in_sync("general-fine").await;
}

#[tokio::test]
async fn a_bad_image_is_denied_a_host_class_restored_and_a_secret_refused() {
    let cluster = fleet().await;
    let _controller = install(&cluster).await;
    cluster.add_class(HOST, "hosts", json!({"kubelet": {"podMaxPids": 100}})).await;
    cluster.add_class(EC2, "aws", json!({"userData": "hush-one"})).await;
    cluster.add_class(AKS, "images", json!({})).await;
    let image = |version| format!("/CommunityGalleries/g/images/d/versions/{version}");
    cluster.publish_image("images", &image("2.0.0")).await;
    cluster.create(paths::POOLS, nodedrift_testkit::pool("old", AKS, "images")).await;
    cluster.annotate(paths::POOLS, "old", json!({"karpenter.sh/nodepool-hash": "1"})).await;
    let selector = json!({"matchLabels": {"karpenter.sh/nodepool": "old"}});
    cluster.add_policy("prod", json!({"selector": selector, "checks": {"image": {"deny": ["0.1.0"]}}})).await;
    cluster.machine("old", AKS, "images").pool("old").image(&image("1.0.0")).launch(&cluster).await;
    cluster.verdict("old", "True", "ImageVersionDrift").await;
    cluster.quiet().await;
    cluster.edit_class(HOST, "hosts", json!({"kubelet": {"podMaxPids": 200}})).await;
    cluster.edit_class(EC2, "aws", json!({"userData": "hush-two"})).await;
    cluster.quiet().await;

    let deny = cluster.cli(&["rollback", "prod"]).await;
    assert_has(&deny.stderr, &["Karpenter will still launch d/2.0.0 on scale-up"]);
    patch(&cluster, "driftpolicy/prod", "bob", &deny.exits(0)).await;
    assert_eq!(
        cluster.get(paths::POLICIES, "prod").await["spec"]["checks"]["image"]["deny"],
        json!(["0.1.0", "2.0.0"])
    );

    let undo = cluster.cli(&["rollback", "hostnodeclass/hosts"]).await.exits(0);
    patch(&cluster, "hostnodeclass/hosts", "bob", &undo).await;
    assert_eq!(cluster.get(&HOST.path(), "hosts").await["spec"]["kubelet"]["podMaxPids"], 100);

    let refused = cluster.cli(&["rollback", "ec2nodeclass/aws"]).await;
    let seen = refused.stderr.clone() + &cluster.cli(&["history", "ec2nodeclass/aws"]).await.exits(0);
    assert_has(&seen, &["cannot restore userData", "userData changed"]);
    assert!(!seen.contains("hush"), "{seen}");
    assert_eq!(refused.exits(1), "");
}
