//! What `plan` says besides drift: whether it read anything, whether the edit can roll out, and what it lets go.

use nodedrift_testkit::{AKS, Cluster, HOST, Kind, Output, paths, pool, run};
use serde_json::{Value, json};

use crate::{BINARY, assert_has, cluster};

async fn plan(cluster: &Cluster, object: &Value, flags: &[&str]) -> Output {
    run(cluster.nodedrift(&[&["plan", "-f", "-"], flags].concat()), object.to_string()).await
}

fn general(template: &Value) -> Value {
    let mut pool = pool("general", AKS, "default");
    json_patch::merge(&mut pool["spec"]["template"], template);
    pool
}

/// Karpenter runs the pool `general`, which labels its node `a` with `team: blue`.
async fn with_pool() -> Cluster {
    let cluster = Cluster::start(BINARY, &["rbac.viewers[0].kind=User", "rbac.viewers[0].name=viewer"]).await;
    cluster.add_class(AKS, "default", json!({})).await;
    let pool = general(&json!({"metadata": {"labels": {"team": "blue"}}}));
    cluster.kubectl_with(&["apply", "-f", "-"], &pool.to_string()).await.exits(0);
    cluster.annotate(paths::POOLS, "general", json!({"karpenter.sh/nodepool-hash": "1"})).await;
    cluster.machine("a", AKS, "default").pool("general").label("team", "blue").launch(&cluster).await;
    cluster
}

#[tokio::test]
async fn reading_nothing_is_an_error() {
    let cluster = cluster().await;
    let class = AKS.object("default", &json!({})).to_string();
    cluster.file("deep/pools/class.json", &class);
    cluster.file("mixed/pools/class.json", &class);
    cluster.file("mixed/namespace.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: a}}");
    cluster.file("overlay/class.json", &class);
    cluster.file("overlay/kustomization.yaml", "resources: [class.json]");
    for (directory, advice) in [("deep", "-R"), ("mixed", "-R"), ("overlay", "kustomize build")] {
        let path = cluster.dir().join(directory);
        assert_has(&cluster.cli(&["plan", "-f", path.to_str().unwrap()]).await.fails(), &[advice]);
    }
}

#[tokio::test]
async fn what_keeps_an_edit_from_rolling_out_is_named_with_read_access_alone() {
    let cluster = with_pool().await;
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "1", "controller": true});
    let container = json!({"name": "db", "image": "db", "resources": {"requests": {"cpu": "4"}}});
    let tolerations = json!([{"key": "known", "operator": "Exists"}]);
    let spec = json!({"nodeName": "a", "nodeSelector": {"team": "blue"}, "tolerations": tolerations, "containers": [container]});
    let metadata = json!({"name": "db-0", "labels": {"app": "db"}, "ownerReferences": [owner]});
    cluster.create("/api/v1/namespaces/default/pods", json!({"metadata": metadata, "spec": spec})).await;

    let blue = |spec| general(&json!({"metadata": {"labels": {"team": "blue"}}, "spec": spec}));
    let taint = |key| blue(json!({"taints": [{"key": key, "effect": "NoSchedule"}]}));
    let cpus = |below| {
        blue(json!({"requirements": [{"key": "karpenter.azure.com/sku-cpu", "operator": "Lt", "values": [below]}]}))
    };
    for (edit, warning) in [
        (taint("new"), Some("do not tolerate its new taint new:NoSchedule")),
        (taint("known"), None),
        (general(&json!({})), Some("select on the label team")),
        (general(&json!({"metadata": {"labels": {"team": "red"}}})), Some("select on the label team")),
        (cpus("5"), Some("more than its largest new node, of 4 CPUs")),
        (cpus("9"), None),
    ] {
        let text = plan(&cluster, &edit, &["--as", "viewer"]).await.exits(1);
        assert_eq!(text.contains("warning"), warning.is_some(), "{text}");
        assert_has(&text, &warning.map_or(vec![], |warning| vec![warning, "db"]));
    }

    let budget =
        json!({"metadata": {"name": "db"}, "spec": {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "db"}}}});
    cluster.create("/apis/policy/v1/namespaces/default/poddisruptionbudgets", budget).await;
    let text = plan(&cluster, &taint("known"), &["--as", "viewer"]).await.exits(1);
    assert_has(&text, &["1 of the 1 nodes concerned in NodePool/general cannot be drained", "default/db"]);

    let orphan = plan(&cluster, &pool("general", AKS, "typo"), &[]).await.fails();
    assert_has(&orphan, &["names AKSNodeClass/typo, which is neither in the cluster nor in the input"]);
    let policy = Kind { kind: "DriftPolicy", ..HOST }.object("prod", &json!({"action": "Nope"}));
    let invalid = plan(&cluster, &policy, &[]).await.fails();
    assert!(invalid.contains("spec.action") && !invalid.contains("<nil>"), "{invalid}");
}

#[tokio::test]
async fn nodes_that_a_policy_edit_lets_go_are_counted() {
    let cluster = with_pool().await;
    let policy = |spec| Kind { kind: "DriftPolicy", ..HOST }.object("prod", &spec);
    let gated = policy(json!({"action": "Observe", "karpenter": {"gate": true}}));
    cluster.kubectl_with(&["apply", "-f", "-"], &gated.to_string()).await.exits(0);
    let _controller = cluster.launcher().start().await;
    cluster.in_sync("a").await;
    let ungated = policy(json!({"action": "Observe"}));
    plan(&cluster, &ungated, &[]).await.exits(0);

    let drifted = json!({"type": "Drifted", "status": "True", "reason": "SubnetDrift", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let patch = json!([{"op": "add", "path": "/status/conditions/-", "value": drifted}]).to_string();
    cluster
        .kubectl_with(&["patch", "nodeclaim", "a", "--subresource=status", "--type=json", "-p", &patch], "")
        .await
        .exits(0);
    cluster.verdict("a", "True", "SubnetDrift").await;
    plan(&cluster, &gated, &[]).await.exits(0);
    for edit in [ungated, policy(json!({"action": "Remediate"}))] {
        assert_has(&plan(&cluster, &edit, &[]).await.exits(1), &["1 node running 0 pods would be released"]);
    }
    let markdown = plan(&cluster, &general(&json!({})), &["-o", "markdown"]).await.stdout;
    assert_has(&markdown, &[r#"declare `{nodes: "0", reasons: [Drifted]}` among"#]);
}

#[tokio::test]
async fn fargate_counts_for_the_skew_policy_and_a_virtual_kubelet_does_not() {
    let cluster = cluster().await;
    for (name, key, value) in
        [("fargate", "eks.amazonaws.com/compute-type", "fargate"), ("aci", "type", "virtual-kubelet")]
    {
        let status = json!({"nodeInfo": {"kubeletVersion": "v1.20.0"}});
        cluster
            .create(paths::NODES, json!({"metadata": {"name": name, "labels": {key: value}}, "status": status}))
            .await;
    }
    let text = cluster.cli(&["plan", "--kubernetes-version", "1.24"]).await.exits(1);
    assert_has(&text, &["  fargate\n", "1 node would be outside the skew policy"]);
    let warnings = cluster.cli(&["status"]).await.stderr;
    assert!(warnings.contains("v1.20.0 of fargate is outside the skew") && !warnings.contains("of aci"), "{warnings}");
}

#[tokio::test]
async fn a_class_that_is_being_deleted_and_a_hash_that_moves_by_itself_are_explained() {
    let cluster = with_pool().await;
    let hash = |hash| json!({"karpenter.azure.com/aksnodeclass-hash": hash, "karpenter.azure.com/aksnodeclass-hash-version": "v3"});
    cluster.annotate(&AKS.path(), "default", hash("1")).await;
    cluster.annotate(paths::CLAIMS, "a", hash("1")).await;
    let _controller = cluster.launcher().start().await;
    cluster.in_sync("a").await;
    cluster.patch(&AKS.path(), "default", json!({"metadata": {"finalizers": ["example.com/nodes"]}})).await;
    cluster.delete(&AKS.path(), "default").await;
    let going = "AKSNodeClass/default is being deleted, so nothing can launch from it";
    assert_has(&cluster.cli(&["explain", "a"]).await.stdout, &[going]);
    assert_has(&cluster.cli(&["status"]).await.stderr, &[going]);

    cluster.annotate(&AKS.path(), "default", hash("2")).await;
    cluster.verdict("a", "True", "NodeClassDrift").await;
    assert_has(&cluster.cli(&["explain", "a"]).await.stdout, &["saw nobody edit the class; the provider also hashes"]);
}
