//! `rollback --apply` on the providers' classes, and the Secret that makes it possible. The conformance pass runs these on
//! the real CRDs.

use std::io::Write;

use nodedrift_testkit::{
    AKS, Cluster, Controller, EC2, Kind, NAMESPACE, Process, SERVICE_ACCOUNT, eventually, holds, paths, pool,
};
use serde_json::{Value, json};

use crate::{assert_has, cluster};

const SECRETS: &str = "/api/v1/namespaces/nodedrift/secrets";
const APPLY: [&str; 4] = ["rollback", "prod", "--apply", "--yes"];

fn ec2(selector: &Value) -> Value {
    let terms = json!([{"tags": {"karpenter.sh/discovery": "prod"}}]);
    json!({
        "amiSelectorTerms": [selector], "role": "node", "subnetSelectorTerms": terms, "securityGroupSelectorTerms": terms,
        "userData": "#!/bin/sh\necho \"planted one\"", "tags": {"note": "planted tag"},
    })
}

/// The pool `general` of this class, with a node `old`, under a policy that only observes.
async fn fleet(kind: Kind, spec: Value, image: &str) -> (Cluster, Controller) {
    let cluster = cluster().await;
    let controller = cluster.launcher().env([("RUST_LOG".to_owned(), "trace".to_owned())]).start().await;
    cluster.add_class(kind, "default", spec).await;
    cluster.create(paths::POOLS, pool("general", kind, "default")).await;
    cluster.annotate(paths::POOLS, "general", json!({"karpenter.sh/nodepool-hash": "1"})).await;
    cluster.add_policy("prod", json!({})).await;
    cluster.quiet().await;
    cluster.machine("old", kind, "default").pool("general").image(image).launch(&cluster).await;
    cluster.quiet().await;
    (cluster, controller)
}

async fn spec_of(cluster: &Cluster, kind: Kind) -> Value {
    cluster.get(&kind.path(), "default").await["spec"].take()
}

#[tokio::test]
async fn user_data_and_tags_are_turned_back_and_are_only_ever_in_the_secret() {
    let (cluster, first) = fleet(EC2, ec2(&json!({"alias": "al2023@latest"})), "ami-0aaaaaaaaaaaaaaaa").await;
    let good = spec_of(&cluster, EC2).await;
    cluster.edit_class(EC2, "default", json!({"userData": "planted two", "tags": {"note": "planted too"}})).await;
    cluster.verdict_saying("old", "True", "NodeClassDrift", "userData changed").await;
    cluster.quiet().await;
    let mut seen = first.log();
    first.stop().await;
    let controller = cluster.launcher().start().await;

    seen += &cluster.cli(&["rollback", "prod"]).await.fails();
    assert_has(&seen, &["cannot restore tags.note, userData", "With --apply"]);
    let applied = cluster.cli(&APPLY).await;
    seen += &applied.stderr;
    assert_has(&applied.stderr, &["userData changed", "1 node", "would be cured"]);
    assert_eq!(applied.exits(0), "EC2NodeClass/default rolled back\n");
    assert_eq!(spec_of(&cluster, EC2).await, good);
    cluster.in_sync("old").await;

    cluster.quiet().await;
    seen += &(controller.log() + &cluster.cli(&["history", "ec2nodeclass/default", "-o", "json"]).await.exits(0));
    for collection in
        [paths::CLAIMS, paths::NODES, paths::EVENTS, paths::REVISIONS, paths::CONFIG_MAPS, paths::POLICIES]
    {
        seen += &json!(cluster.list(collection).await).to_string();
    }
    let data = cluster.get(SECRETS, "nodedrift").await["data"].take();
    let is_quoted = data.as_object().unwrap().values().any(|value| seen.contains(value.as_str().unwrap()));
    assert!(!seen.contains("planted") && !seen.contains("redacted:sha256") && !is_quoted, "{seen}");
    assert_eq!(data.as_object().unwrap().len(), 5);

    for (what, may) in [
        ("patch secrets/nodedrift", "yes"),
        ("get secrets/other", "no"),
        ("create secrets", "no"),
        ("list secrets", "no"),
    ] {
        let words = format!("auth can-i {what} -n {NAMESPACE} --as {SERVICE_ACCOUNT}");
        assert_eq!(cluster.kubectl(&words.split(' ').collect::<Vec<_>>()).await.stdout.trim(), may, "{what}");
    }
    controller.stop().await;
    cluster.cli(&["cleanup"]).await.exits(0);
    assert!(cluster.list(SECRETS).await.is_empty());
    assert!(!cluster.get(&EC2.path(), "default").await["metadata"]["annotations"].to_string().contains("nodedrift"));
}

#[tokio::test]
async fn without_the_secret_the_fields_are_named_and_no_node_drifts() {
    let (cluster, controller) = fleet(EC2, ec2(&json!({"alias": "al2023@latest"})), "ami-0aaaaaaaaaaaaaaaa").await;
    controller.stop().await;
    cluster.delete(SECRETS, "nodedrift").await;
    let _controller = cluster.launcher().start().await;
    cluster.verdict("old", "Unknown", "KeyUnavailable").await;
    cluster.install_chart(&[]).await;
    cluster.in_sync("old").await;

    cluster.quiet().await;
    cluster.edit_class(EC2, "default", json!({"userData": "planted two"})).await;
    cluster.verdict("old", "True", "NodeClassDrift").await;
    cluster.install_chart(&["rbac.viewers[0].kind=User", "rbac.viewers[0].name=viewer"]).await;
    cluster.quiet().await;
    let refused = cluster.cli(&[&APPLY[..], &["--as", "viewer"]].concat()).await.fails();
    assert_has(&refused, &["cannot read Secret objects", "cannot restore userData"]);
}

fn amis(release: &str, digit: char) -> Value {
    let ami = |at: usize, machine: &str, architecture: &str| {
        json!({
            "id": format!("ami-0{}{at}", digit.to_string().repeat(15)),
            "name": format!("amazon-eks-node-al2023-{machine}-standard-1.30-{release}"),
            "requirements": [{"key": "kubernetes.io/arch", "operator": "In", "values": [architecture]}],
        })
    };
    json!({"amis": [ami(1, "x86_64", "amd64"), ami(2, "arm64", "arm64")]})
}

#[tokio::test]
async fn a_bad_ami_is_pinned_away_by_its_release_or_else_by_an_id_for_each_architecture() {
    for (alias, family, pinned) in [
        ("al2023@latest", Value::Null, json!([{"alias": "al2023@v20260101"}])),
        (
            "windows2022@latest",
            json!("Windows2022"),
            json!([{"id": "ami-0aaaaaaaaaaaaaaa1"}, {"id": "ami-0bbbbbbbbbbbbbbb2"}]),
        ),
    ] {
        let (cluster, _controller) = fleet(EC2, ec2(&json!({"alias": alias})), "ami-0aaaaaaaaaaaaaaa1").await;
        let names = if family.is_null() { "v20260101" } else { "2026.01.01" };
        cluster.publish(EC2, "default", "AMIsReady", amis(names, 'a')).await;
        cluster.quiet().await;
        cluster.publish(EC2, "default", "AMIsReady", amis("v20260202", 'b')).await;
        cluster.verdict("old", "True", "ImageVersionDrift").await;
        cluster.quiet().await;
        cluster.cli(&APPLY).await.exits(0);
        let spec = spec_of(&cluster, EC2).await;
        assert_eq!((&spec["amiSelectorTerms"], &spec["amiFamily"]), (&pinned, &family));
        assert_has(&cluster.cli(&APPLY).await.stderr, &["nothing to do"]);
        cluster.publish(EC2, "default", "AMIsReady", amis(names, 'a')).await;
        cluster.in_sync("old").await;
    }
}

/// The class and the pool of `old` have both been edited.
async fn both_edited() -> (Cluster, Controller) {
    let (cluster, controller) = fleet(AKS, json!({"maxPods": 30}), "").await;
    cluster.edit_class(AKS, "default", json!({"maxPods": 50})).await;
    cluster.patch(paths::POOLS, "general", json!({"spec": {"template": {"metadata": {"labels": {"a": "b"}}}}})).await;
    cluster.verdict_saying("old", "True", "NodeClassDrift", "NodePoolDrifted").await;
    cluster.quiet().await;
    (cluster, controller)
}

#[tokio::test]
async fn where_one_patch_is_refused_none_is_applied() {
    let (cluster, _controller) = both_edited().await;
    cluster.install_chart(&["rbac.viewers[0].kind=User", "rbac.viewers[0].name=ana"]).await;
    for words in [
        "clusterrole classes --verb patch --resource aksnodeclasses",
        "clusterrolebinding classes --clusterrole classes --user ana",
    ] {
        cluster.kubectl(&["create"].into_iter().chain(words.split(' ')).collect::<Vec<_>>()).await.exits(0);
    }
    let refused = cluster.cli(&[&APPLY[..], &["--as", "ana"]].concat()).await.fails();
    assert_has(&refused, &["nothing was changed, because NodePool/general cannot be patched", "forbidden"]);
    assert_eq!(spec_of(&cluster, AKS).await["maxPods"], 50);
}

#[tokio::test]
async fn an_edit_that_comes_while_the_command_asks_is_not_overwritten() {
    let (cluster, _controller) = both_edited().await;
    cluster.annotate(&AKS.path(), "default", json!({"argocd.argoproj.io/tracking-id": "nodes:a/b:/default"})).await;
    let (input, mut keyboard) = std::io::pipe().unwrap();
    let asking = Process::spawn(cluster.nodedrift(&APPLY[..3]).stdin(input), cluster.dir().join("asking.log"));
    eventually(async || holds(asking.log().contains("[y/N]"), asking.log())).await;
    assert_has(&asking.log(), &["maxPods: 50 -> 30", "comes from the Argo CD application nodes", "in Git too"]);

    cluster.patch(paths::POOLS, "general", json!({"spec": {"template": {"metadata": {"labels": {"c": "d"}}}}})).await;
    writeln!(keyboard, "y").unwrap();
    eventually(async || holds(asking.log().contains("somebody has edited it"), asking.log())).await;
    assert_has(&asking.log(), &["nothing was changed, because NodePool/general cannot be patched"]);
    assert_eq!(spec_of(&cluster, AKS).await["maxPods"], 50);
}
