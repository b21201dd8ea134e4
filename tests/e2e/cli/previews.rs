//! Edits that replace or delete every node, and that `plan` could mistake for harmless.

use nodedrift_testkit::{AKS, Cluster, EC2, Output, paths, pool, run};
use serde_json::{Value, json};

use super::appliers::{Tool, sync, yaml};
use crate::{assert_has, cluster};

const ALL_CLEAR: &str = "No node would newly drift.\n";

async fn plan(cluster: &Cluster, objects: &[Value], flags: &[&str]) -> Output {
    run(cluster.nodedrift(&[&["plan", "-f", "-"], flags].concat()), yaml(objects)).await
}

#[tokio::test]
async fn managed_fields_outrank_a_stale_last_applied_configuration() {
    let cluster = cluster().await;
    let class = |spec| [AKS.object("default", &spec)];
    let original = class(json!({"osDiskSizeGB": 64}));
    Tool::Kubectl.apply(&cluster, "none", &original).await;
    Tool::GitOps.apply(&cluster, "none", &class(json!({"osDiskSizeGB": 64, "maxPods": 50}))).await;
    sync(&cluster, "another-team", &class(json!({"fipsMode": "Disabled"}))).await;
    cluster.machine("a", AKS, "default").launch(&cluster).await;

    for flags in [&[][..], &["--server-side", "--field-manager", "gitops"]] {
        let text = plan(&cluster, &original, flags).await.exits(1);
        assert_has(&text, &["+ NodeClassDrift  maxPods: 50 -> absent\n  a\n", "1 node running 0 pods would drift."]);
    }
    assert_has(&plan(&cluster, &original, &["--server-side=false"]).await.exits(0), &[ALL_CLEAR]);

    // Both own the disk's size. kubectl would remove it, and a tool that has taken nothing over would not.
    let without_disk = class(json!({"maxPods": 50}));
    insta::assert_snapshot!(plan(&cluster, &without_disk, &[]).await.exits(1));
}

#[tokio::test]
async fn a_moved_pin_drifts_and_a_moved_selector_may() {
    let cluster = cluster().await;
    let class = |amis: Value, tag: &str| {
        let terms = json!([{"tags": {"a": "b"}}]);
        let spec = json!({"role": "r", "amiFamily": "AL2023", "amiSelectorTerms": amis, "subnetSelectorTerms": terms, "securityGroupSelectorTerms": terms, "tags": {"team": tag}});
        [EC2.object("default", &spec)]
    };
    let pinned = |id| json!([{"id": id}]);
    Tool::Kubectl.apply(&cluster, "none", &class(pinned("ami-01"), "a")).await;
    cluster.publish(EC2, "default", "AMIsReady", json!({"amis": [{"id": "ami-01", "requirements": []}]})).await;
    cluster.machine("a", EC2, "default").image("ami-01").launch(&cluster).await;
    let _controller = cluster.launcher().start().await;
    cluster.in_sync("a").await;
    cluster.quiet().await;

    assert_eq!(plan(&cluster, &class(pinned("ami-01"), "a"), &[]).await.exits(0), ALL_CLEAR);
    let open = class(json!([{"name": "base-*"}]), "a");
    let mut text = String::new();
    for (objects, format) in [
        (&class(pinned("ami-02"), "a"), "wide"),
        (&class(pinned("ami-01"), "b"), "wide"),
        (&open, "wide"),
        (&open, "markdown"),
        (&open, "json"),
    ] {
        text += &(plan(&cluster, objects, &["-o", format]).await.exits(1) + "----\n");
    }
    insta::assert_snapshot!(text);
}

#[tokio::test]
async fn a_pool_that_a_release_renames_takes_its_nodes_with_it() {
    let cluster = cluster().await;
    let class = AKS.object("default", &json!({}));
    let [old, new, foreign] = ["old", "new", "foreign"].map(|name| pool(name, AKS, "default"));
    let mut kept = pool("kept", AKS, "default");
    kept["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    Tool::Helm4.apply(&cluster, "nodes", &[class.clone(), old.clone(), kept]).await;
    cluster.create(paths::POOLS, foreign).await;
    for name in ["old", "kept", "foreign"] {
        cluster.machine(name, AKS, "default").pool(name).launch(&cluster).await;
    }
    cluster.add_pod("web", "old", Some("ReplicaSet"), json!([])).await;

    let (renamed, prune) = ([class.clone(), new.clone()], ["--prune", "-l", "app.kubernetes.io/managed-by=Helm"]);
    let warning = "warning: the input lacks NodePool/old with 1 node of the Helm release default/nodes.";
    assert_has(&plan(&cluster, &renamed, &[]).await.exits(0), &[warning]);
    assert_has(&plan(&cluster, &[new], &[]).await.exits(0), &["warning: the input lacks", "NodePool/old with 1 node"]);
    assert_eq!(plan(&cluster, &[class.clone(), old.clone()], &[]).await.exits(0).matches("warning").count(), 0);
    assert_has(&plan(&cluster, &[class, old], &prune).await.exits(0), &[ALL_CLEAR]);
    assert_has(&plan(&cluster, &renamed, &["--prune", "-l", "a=typo"]).await.exits(0), &[warning, "none is pruned"]);
    assert_has(&plan(&cluster, &renamed, &["--prune", "-l", "a=("]).await.fails(), &["cannot list", "to prune"]);
    assert_has(&plan(&cluster, &renamed, &["--prune"]).await.fails(), &["--selector"]);

    insta::assert_snapshot!(plan(&cluster, &renamed, &prune).await.exits(1));
    let report: Value =
        plan(&cluster, &renamed, &[&prune[..], &["-o", "json"]].concat()).await.exits(1).parse().unwrap();
    assert_eq!(
        report["deleted"],
        json!([{"name": "old", "node": "old", "nodePool": "old", "pods": 1, "cause": "Pruned"}])
    );

    Tool::Helm4.apply(&cluster, "nodes", &renamed).await;
    let pools = cluster.list(paths::POOLS).await;
    assert_eq!(pools.iter().map(nodedrift_testkit::name_of).collect::<Vec<_>>(), ["foreign", "kept", "new"]);
}

#[tokio::test]
async fn a_variable_left_in_and_an_object_defined_twice_each_get_a_warning() {
    let cluster = cluster().await;
    let tagged = |value: &str| AKS.object("default", &json!({"tags": {"team": value}}));
    let text = plan(&cluster, &[tagged("a"), tagged("x-${hush}")], &[]).await.exits(0);
    let twice = "warning: AKSNodeClass/default is defined 2 times, at standard input:1, standard input:9.";
    assert_has(
        &text,
        &[twice, "warning: standard input:9: AKSNodeClass/default has an unsubstituted ${...} in tags.team"],
    );
    assert!(!text.contains("hush"), "{text}");

    let refused = AKS.object("default", &json!({"osDiskSizeGB": "${size}"}));
    assert_has(&plan(&cluster, &[refused], &[]).await.fails(), &["unsubstituted ${...} in osDiskSizeGB"]);
    let nameless = AKS.object("${name}", &json!({}));
    assert_has(&plan(&cluster, &[nameless], &[]).await.fails(), &["metadata.name has an unsubstituted"]);
}
