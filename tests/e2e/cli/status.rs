//! `status` and `explain`, before and after the controller is installed.

use nodedrift_testkit::{AKS, Process, eventually, holds, paths, run};
use serde_json::{Value, json};

use super::{fleet, install, transcript};
use crate::{assert_has, offline};

#[tokio::test]
async fn status_before_and_after_install() {
    let cluster = fleet().await;
    let saturdays = json!({"nodes": "1", "reasons": ["Drifted"], "schedule": "0 3 * * sat", "duration": "2h"});
    cluster.patch(paths::POOLS, "general", json!({"spec": {"disruption": {"budgets": [saturdays]}}})).await;
    let mut text = transcript(&cluster, &["status"]).await;
    let _controller = install(&cluster).await;
    cluster.cli(&["accept", "--all"]).await.exits(0);
    cluster.in_sync("general-fine").await;
    cluster.quiet().await;
    for arguments in [
        &["status", "--all"][..],
        &["status", "-o", "name", "-l", "karpenter.sh/nodepool"],
        &["status", "general-old", "-o", "json"],
        &["status", "host", "-o", "yaml"],
        &["status", "spare"],
        &["doctor"],
    ] {
        text += &transcript(&cluster, arguments).await;
    }
    insta::assert_snapshot!(text.replace(env!("CARGO_PKG_VERSION"), "VERSION"));

    // The chart's read-only role is enough, and gives the same answers.
    for command in [&["status", "-o", "json"][..], &["explain", "general-old"]] {
        let [admin, viewer] = [cluster.cli(command).await, cluster.cli(&[command, &["--as", "viewer"]].concat()).await];
        assert_eq!((admin.stdout, admin.stderr), (viewer.stdout, viewer.stderr));
    }
    assert_has(&cluster.cli(&["status", "--as", "nobody"]).await.fails(), &["cannot list NodeClaims", "forbidden"]);
    assert_has(&cluster.cli(&["status", "-o", "wide"]).await.exits(0), &["NODECLASS", "AKSNodeClass/default"]);
}

#[tokio::test]
async fn explain_shows_each_check_the_diff_and_every_blocker() {
    let cluster = fleet().await;
    let _controller = install(&cluster).await;
    cluster.edit_class(AKS, "default", json!({"maxPods": null, "osDiskSizeGB": 256, "tags": {"team": "a"}})).await;
    cluster.protect_pod("web").await;
    cluster.annotate(paths::PODS, "web", json!({"karpenter.sh/do-not-disrupt": "true"})).await;
    cluster.annotate(paths::NODES, "general-fine", json!({"karpenter.sh/do-not-disrupt": "true"})).await;
    cluster
        .patch(
            paths::NODES,
            "general-old/status",
            json!([{"op": "replace", "path": "/status/conditions/0/status", "value": "False"}]),
        )
        .await;
    cluster
        .patch(
            paths::POOLS,
            "general",
            json!({"spec": {"disruption": {"budgets": [{"nodes": "0%", "reasons": ["Drifted"]}, {"nodes": "1"}]}}}),
        )
        .await;
    cluster.add_policy("prod", json!({"action": "Remediate"})).await;
    cluster.quiet().await;
    let mut text = String::new();
    for name in ["general-fine", "nodeclaim/general-new", "prod", "general", "nothing", "nodepool/prod", "spare"] {
        text += &transcript(&cluster, &["explain", name]).await;
    }
    for arguments in [&["explain", "general-fine", "--all"][..], &["promote", "prod"]] {
        text += &transcript(&cluster, arguments).await;
    }
    insta::assert_snapshot!(text);
}

#[tokio::test]
async fn a_selector_narrows_the_policies_too() {
    let cluster = fleet().await;
    let _controller = install(&cluster).await;
    for pool in ["general", "other"] {
        cluster.add_policy(pool, json!({"selector": {"matchLabels": {"karpenter.sh/nodepool": pool}}})).await;
    }
    cluster.quiet().await;
    let policies = async |arguments: &[&str]| -> Vec<Value> {
        let text = cluster.cli(&[&["status", "-o", "json"], arguments].concat()).await.exits(0);
        let document: Value = text.parse().unwrap();
        document["rollouts"].as_array().unwrap().iter().map(|rollout| rollout["policy"].clone()).collect()
    };
    assert_eq!(policies(&[]).await, ["general", "other"]);
    assert_eq!(policies(&["-l", "karpenter.sh/nodepool=general"]).await, ["general"]);
    assert_eq!(policies(&["host"]).await, [""; 0]);
    assert_has(&cluster.cli(&["status", "-l", "a b c"]).await.fails(), &["cannot list NodeClaims"]);
    let both = cluster.cli(&["explain", "general"]).await;
    assert_has(&both.stderr, &["for the NodePool, give nodepool/general"]);
}

#[tokio::test]
async fn it_behaves_in_a_pipeline_and_text_stays_text() {
    const HOSTILE: &str = "\u{1b}]0;title\u{7}\u{9b}2J\u{202e}|`<b>@team";
    let cluster = fleet().await;
    let _controller = install(&cluster).await;
    let mut watch =
        Process::spawn(&mut cluster.nodedrift(&["status", "--watch", "-o", "name"]), cluster.dir().join("watch.log"));
    eventually(async || holds(watch.log().contains("general-old"), watch.log())).await;
    assert!(!watch.log().contains("/host"));
    let edit =
        cluster.file("edit.json", AKS.object("default", &json!({"maxPods": 30, "vnetSubnetID": HOSTILE})).to_string());
    let mut outputs = vec![cluster.cli(&["plan", "-f", &edit, "-o", "markdown"]).await.exits(1)];
    assert_has(&outputs[0], &["`` vnetSubnetID: absent -> \\u{1b}]0;title\\u{7}\\u{9b}2J\\u{202e}\\|`<b>@team ``"]);
    cluster.edit_class(AKS, "default", json!({"vnetSubnetID": HOSTILE})).await;
    eventually(async || holds(watch.log().contains("/host"), watch.log())).await;
    watch.kill();

    for arguments in
        [&["status"][..], &["explain", "host"], &["status", "-o", "yaml"], &["status", "host", "-o", "json"]]
    {
        outputs.push(cluster.cli(arguments).await.exits(0));
    }
    assert!(
        outputs.iter().all(|text| text.contains("title") && !text.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}'])),
        "{outputs:?}"
    );
    assert_eq!(outputs[4].parse::<Value>().unwrap()["items"][0]["findings"][0]["expected"], HOSTILE);

    let coloured = async |env: &[&str]| {
        let mut command = cluster.nodedrift(&["explain", "host"]);
        command.envs(env.iter().map(|name| (name, "1")));
        run(command, "").await.exits(0).contains("\u{1b}[32m  + vnetSubnetID")
    };
    assert!(coloured(&["CLICOLOR_FORCE"]).await && !coloured(&["CLICOLOR_FORCE", "NO_COLOR"]).await);

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let closed = cluster.nodedrift(&["status"]).stdout(writer).output().unwrap();
    assert!(closed.status.success() && closed.stderr.is_empty(), "{closed:?}");
    assert_has(&cluster.cli(&["wait", "-l", "no=such"]).await.fails(), &["no NodeClaims match"]);
}

#[tokio::test]
async fn wait_does_not_trust_a_verdict_that_stands_only_by_grace() {
    let cluster = crate::cluster().await;
    let image = "/CommunityGalleries/g/images/d/versions/1.0.0";
    cluster.add_class(AKS, "default", json!({})).await;
    cluster.publish_image("default", image).await;
    cluster.machine("a", AKS, "default").image(image).launch(&cluster).await;
    let _controller = cluster.launcher().set("INPUT_GRACE", "1h").start().await;
    cluster.in_sync("a").await;
    cluster.edit_class(AKS, "default", json!({"tags": {"team": "a"}})).await;
    assert_has(&cluster.cli(&["wait", "--timeout", "0s"]).await.fails(), &["1 unknown"]);
    cluster.publish_image("default", image).await;
    cluster.cli(&["wait", "--timeout", "2m"]).await.exits(0);
}

#[tokio::test]
async fn cleanup_waits_out_the_lease_of_a_controller_that_could_not_release_it() {
    let cluster = fleet().await;
    install(&cluster).await.kill();
    cluster.cli(&["cleanup"]).await.exits(0);
    assert!(cluster.list(paths::REVISIONS).await.is_empty());
}

#[tokio::test]
async fn cleanup_refuses_wherever_the_running_controller_hides() {
    let cluster = fleet().await;
    let _controller = install(&cluster).await;
    assert_has(&cluster.cli(&["cleanup", "-n", "default"]).await.fails(), &["a controller is running"]);
    cluster
        .kubectl(&["create", "clusterrole", "blind", "--verb=list,watch", "--resource=nodes,nodeclaims,nodepools"])
        .await
        .exits(0);
    cluster.kubectl(&["create", "clusterrolebinding", "blind", "--clusterrole=blind", "--user=blind"]).await.exits(0);
    eventually(async || {
        let complaint = cluster.cli(&["cleanup", "--as", "blind"]).await.fails();
        holds(complaint.contains("a controller may be running"), complaint)
    })
    .await;
}

#[tokio::test]
async fn it_is_a_kubectl_plugin_with_contexts_and_exec_credentials() {
    let cluster = fleet().await;
    let pem = std::fs::read_to_string(cluster.dir().join("admin.pem")).unwrap();
    let (certificate, key) = pem.split_at(pem.rfind("-----BEGIN").unwrap());
    let api_version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": api_version, "kind": "ExecCredential", "status": {"clientCertificateData": certificate, "clientKeyData": key}});
    let mut config: Value = std::fs::read_to_string(cluster.kubeconfig()).unwrap().parse().unwrap();
    config["users"][0]["user"] = json!({"exec": {"apiVersion": api_version, "command": "cat", "args": [cluster.file("credential", credential.to_string())], "interactiveMode": "Never"}});
    config["current-context"] = "elsewhere".into();
    std::os::unix::fs::symlink(crate::BINARY, cluster.dir().join("kubectl-drift")).unwrap();

    let kubectl = async |arguments: &[&str]| {
        let mut command = cluster.command(nodedrift_testkit::tool("kubectl"));
        command.arg("drift").args(arguments).env("PATH", format!("{}:/usr/bin:/bin", cluster.dir().display()));
        run(command, "").await
    };
    let file = cluster.file("exec.kubeconfig", config.to_string());
    assert_has(&kubectl(&["status", "--kubeconfig", &file, "--context", "test"]).await.exits(0), &["general-old"]);
    assert_has(&kubectl(&["status", "--kubeconfig", &file]).await.fails(), &["elsewhere"]);
    let with = async |variable: &str, value: &str| {
        let mut command = cluster.nodedrift(&["status"]);
        command.env_remove("KUBECONFIG").env(variable, value);
        run(command, "").await
    };
    let (missing, current) = (format!("{file}.missing"), cluster.file("current.kubeconfig", "current-context: test"));
    assert_has(&with("KUBECONFIG", &format!("{missing}:{current}:{file}")).await.exits(0), &["general-old"]);
    assert_has(&with("KUBECONFIG", &missing).await.fails(), &["no file of KUBECONFIG", &missing]);
    let broken = cluster.file("home/.kube/config", "users:\n- user: {token: hush}\n  : [");
    let complaint = with("HOME", broken.trim_end_matches(".kube/config")).await.fails();
    assert!(complaint.contains(&broken) && !complaint.contains("hush"), "{complaint}");
    assert_has(&kubectl(&["plan", "--help"]).await.exits(0), &["Usage: kubectl drift plan", "Examples:"]);
    assert_has(&run(offline(&["completions", "bash"]), "").await.exits(0), &["--kubernetes-version"]);
}
