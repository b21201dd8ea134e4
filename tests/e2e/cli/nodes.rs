//! Nodes with no claim, on a cluster that has nothing installed, and several clusters at once.

use nodedrift_testkit::{Cluster, eventually, free_port, holds, paths, run};
use serde_json::{Value, json};

use super::transcript;
use crate::{BINARY, assert_has};

const OLD_IMAGE: &str = "AKSUbuntu-2204gen2containerd-202405.20.0";
/// Too far ahead ever to be called old.
const NEW_IMAGE: &str = "AKSUbuntu-2204gen2containerd-209901.01.0";

async fn add_nodes(cluster: &Cluster) {
    let aks =
        |image| json!({"kubernetes.azure.com/agentpool": "system", "kubernetes.azure.com/node-image-version": image});
    let (current, rack) = (&*cluster.version, |rack| json!({"rack": rack}));
    for (name, labels, kubelet, kernel) in [
        ("aks-0", aks(OLD_IMAGE), current, "5.15.0"),
        ("aks-1", aks(NEW_IMAGE), current, "5.15.0"),
        ("control-0", json!({"node-role.kubernetes.io/control-plane": ""}), current, "6.1.0"),
        ("worker-0", rack("a"), "v1.20.0", "6.1.0"),
        ("worker-1", rack("a"), current, "6.1.0"),
        ("worker-2", rack("b"), current, "6.12.0"),
        ("fargate-0", json!({"eks.amazonaws.com/compute-type": "fargate"}), "v1.20.0", "5.10.0"),
    ] {
        let info = json!({"kubeletVersion": kubelet, "kernelVersion": kernel, "architecture": "amd64", "operatingSystem": "linux"});
        let node = json!({"metadata": {"name": name, "labels": labels}, "status": {"nodeInfo": info}});
        cluster.create(paths::NODES, node).await;
    }
}

async fn bare() -> Cluster {
    let cluster = Cluster::bare(BINARY, "kube-apiserver").await;
    add_nodes(&cluster).await;
    cluster
}

#[tokio::test]
async fn the_right_to_list_nodes_is_all_that_status_and_explain_need() {
    let cluster = bare().await;
    cluster.kubectl(&["create", "clusterrole", "nodes", "--verb=list", "--resource=nodes"]).await.exits(0);
    cluster.kubectl(&["create", "clusterrolebinding", "nodes", "--clusterrole=nodes", "--user=reader"]).await.exits(0);
    eventually(async || holds(cluster.cli(&["status", "--as", "reader"]).await.code == 0, "refused")).await;
    let mut text = String::new();
    for arguments in [
        &["status"][..],
        &["status", "--group-by", "rack", "-l", "rack", "--all"],
        &["status", "--group-by", "rakc", "node/worker-1"],
        &["status", "aks-0", "-o", "json"],
        &["status", "-o", "name"],
        &["status", "nothing"],
        &["explain", "aks-0"],
        &["explain", "worker-0"],
        &["explain", "worker-2"],
        &["explain", "fargate-0"],
    ] {
        text += &transcript(&cluster, &[arguments, &["--as", "reader"]].concat()).await;
    }
    // How far v1.20 is behind depends on the server.
    let behind = cluster.version.split('.').nth(1).unwrap().parse::<u32>().unwrap() - 20;
    insta::assert_snapshot!(text.replace(&format!("{behind} minor"), "NN minor"));
    assert_has(&cluster.cli(&["status", "--as", "nobody"]).await.fails(), &["cannot list Nodes", "forbidden"]);
    assert_has(&cluster.cli(&["wait"]).await.fails(), &["no NodeClaim CRD"]);
}

#[tokio::test]
async fn plan_names_the_nodes_that_an_upgrade_would_leave_outside_the_skew_policy() {
    let cluster = bare().await;
    let kubelets = [("aks-0", "v1.41.0"), ("aks-1", "v1.41.0"), ("control-0", "v1.41.0"), ("worker-0", "v1.37.2")];
    for (node, kubelet) in
        kubelets.into_iter().chain([("worker-1", "v1.38.0"), ("worker-2", "v1.41.0"), ("fargate-0", "v1.41.0")])
    {
        cluster.set_kubelet(node, kubelet).await;
    }
    let plan = async |version, format| cluster.cli(&["plan", "--kubernetes-version", version, "-o", format]).await;
    let outside = async |version, code| {
        let report: Value = plan(version, "json").await.exits(code).parse().unwrap();
        json!(report["outsideSkewPolicy"].as_array().unwrap().iter().map(|entry| &entry["node"]).collect::<Vec<_>>())
    };
    assert_eq!(outside("1.41", 1).await, json!(["worker-0"]));
    assert_eq!(outside("1.42", 1).await, json!(["worker-0", "worker-1"]));
    assert_eq!(outside("1.40", 1).await, json!(["aks-0", "aks-1", "control-0", "fargate-0", "worker-2"]));
    for format in ["wide", "markdown"] {
        let parts =
            ["at 4 minor versions behind", "worker-0", "would be cured", "1 node would be outside the skew policy."];
        assert_has(&plan("1.41", format).await.exits(1), &parts);
    }
    cluster.set_kubelet("worker-0", &cluster.version).await;
    let next_patch = format!("{}99", cluster.version);
    assert_has(&plan(&next_patch, "wide").await.exits(1), &["NodePool workers: 1 node running 0 pods would drift"]);
    cluster.set_kubelet("worker-0", "v1.39.0").await;
    assert_eq!(outside("1.41", 0).await, json!([]));
}

#[tokio::test]
async fn the_controller_counts_them_and_writes_nothing_to_them() {
    let cluster = Cluster::start(BINARY, &["gate.enabled=true", "inPlaceRepair.enabled=true"]).await;
    add_nodes(&cluster).await;
    cluster.add_policy("everything", json!({"action": "Remediate"})).await;
    let controller = cluster.launcher().set("IN_PLACE_REPAIR", "true").start().await;
    for line in [
        r#"nodedrift_group_nodes{group="workers",status="InSync"} 2"#,
        r#"nodedrift_group_nodes{group="control-plane",status="Drifted"} 0"#,
        r#"nodedrift_group_drifted_nodes{group="system",reason="ImageVersionDrift"} 1"#,
        r#"nodedrift_group_advisories{group="workers",check="kernel"} 2"#,
        r#"nodedrift_group_nodes_outside_skew_policy{group="workers"} 1"#,
        "nodedrift_virtual_nodes 1",
        "nodedrift_unclaimed_nodes 7",
    ] {
        controller.reports(line).await;
    }
    let upgraded = json!({"status": {"nodeInfo": {"kubeletVersion": cluster.version}}});
    cluster.patch(paths::NODES, "worker-0/status", upgraded).await;
    controller.reports(r#"nodedrift_group_nodes{group="workers",status="InSync"} 3"#).await;
    let writes = format!("{:?}", cluster.quiet().await);
    assert!(
        writes.contains("driftpolicies") && !writes.contains("\"nodes\"") && !writes.contains("nodeclaims"),
        "{writes}"
    );
}

#[tokio::test]
async fn several_clusters_share_a_table_and_one_that_is_down_hides_none() {
    let (east, west) = tokio::join!(bare(), super::fleet());
    let read = |cluster: &Cluster| std::fs::read_to_string(cluster.kubeconfig()).unwrap().parse::<Value>().unwrap();
    let mut down = read(&east);
    down["clusters"][0]["cluster"]["server"] = format!("https://127.0.0.1:{}", free_port()).into();
    let mut locked = read(&east);
    locked["users"][0]["user"] = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/false", "interactiveMode": "Never"}});
    let configs = [("down", down), ("east", read(&east)), ("locked", locked), ("west", read(&west))];
    let merged = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "east",
        "clusters": configs.each_ref().map(|(name, config)| json!({"name": name, "cluster": config["clusters"][0]["cluster"]})),
        "users": configs.each_ref().map(|(name, config)| json!({"name": name, "user": config["users"][0]["user"]})),
        "contexts": configs.each_ref().map(|(name, _)| json!({"name": name, "context": {"cluster": name, "user": name}})),
    });
    let file = east.file("fleet.kubeconfig", merged.to_string());
    let cli = async |arguments: &str| {
        let mut command = east.nodedrift(&arguments.split(' ').collect::<Vec<_>>());
        command.env("KUBECONFIG", &file);
        run(command, "").await
    };

    let all = cli("status --all-contexts").await;
    assert_has(&all.stderr, &["error: down: cannot reach", "error: locked: ", "2 of 4 clusters could not be read"]);
    let rows: Vec<_> =
        all.stdout.lines().map(|line| line.split_whitespace().take(3).collect::<Vec<_>>().join(" ")).collect();
    for row in
        ["CONTEXT NODEPOOL NODES", "east workers 3", "west general 3", "east aks-0 system", "west general-old general"]
    {
        assert!(rows.iter().any(|found| found == row), "no {row} in\n{}", all.stdout);
    }
    assert_eq!(all.code, 1);

    let contexts = |document: &Value, key: &str| {
        let mut contexts: Vec<_> =
            document[key].as_array().unwrap().iter().map(|entry| entry["context"].clone()).collect();
        contexts.dedup();
        json!(contexts)
    };
    let document = cli("status --all-contexts -o json").await.stdout.parse().unwrap();
    let found = ["items", "nodes", "errors"].map(|key| contexts(&document, key));
    assert_eq!(json!(found), json!([["west"], ["east", "west"], ["down", "locked"]]));
    let document = cli("status --context west --context east aks-0 spare -o json").await.exits(0).parse().unwrap();
    assert_eq!(contexts(&document, "nodes"), json!(["west", "east"]));
    // One after the command's name takes the place of one before it, such as an alias's.
    let document = cli("--context down status --context west -o json").await.exits(0).parse().unwrap();
    assert_eq!(contexts(&document, "items"), json!([null]));

    for (arguments, complaint) in [
        ("status --context east --context wets", "error: wets: "),
        ("status --context east --context west nothing", "no Node or NodeClaim is named"),
        ("status --all-contexts --watch", "--watch follows one cluster"),
        ("pause --all --context east --context west", "only `status` takes more than one"),
    ] {
        assert_has(&cli(arguments).await.fails(), &[complaint]);
    }
}
