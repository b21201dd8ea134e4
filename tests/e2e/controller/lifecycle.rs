//! Verdicts while the cluster around the controller changes.

use nodedrift_testkit::{AKS, Cluster, Proxy, SERVICE_ACCOUNT, eventually, holds, run};
use serde_json::{Value, json};

use super::fleet;
use crate::{BINARY, assert_has, cluster, offline};

#[tokio::test]
async fn upgrading_the_api_server_drifts_the_fleet() {
    let mut cluster = Cluster::bare(BINARY, "kube-apiserver@1.33.4").await;
    cluster.install_karpenter_crds().await;
    cluster.install_chart(&[]).await;
    let _controller = fleet(&cluster, &["a", "b"]).await;
    cluster.plane.restart("kube-apiserver@1.34.3").await;
    for claim in ["a", "b"] {
        cluster.verdict_saying(claim, "True", "K8sVersionDrift", r#"is "v1.33.4", expected "v1.34.3""#).await;
    }
    cluster.set_kubelet("a", "v1.34.3").await;
    cluster.in_sync("a").await;
}

#[tokio::test]
async fn a_dry_run_reports_and_writes_nothing() {
    let cluster = cluster().await;
    cluster.add_class(AKS, "default", json!({})).await;
    cluster.add_policy("all", json!({"action": "Remediate"})).await;
    cluster.machine("a", AKS, "default").kubelet("v1.20.0").launch(&cluster).await;
    let controller = cluster.launcher().set("DRY_RUN", "true").set("LOG_FORMAT", "json").start().await;
    controller.reports(r#"nodedrift_drifted_nodeclaims{nodepool="",reason="K8sVersionDrift"} 1"#).await;
    assert!(controller.leads().await, "or NodeDriftNoLeader would fire");
    eventually(async || holds(controller.log().contains("K8sVersionDrift"), controller.log())).await;
    assert_eq!(controller.fetch("/healthz").await.unwrap(), "ok\n");
    assert!(
        controller.log().lines().all(|line| line.parse::<Value>().is_ok_and(|line| line["level"] == "INFO")),
        "{}",
        controller.log()
    );
    controller.stop().await;
    let requests = cluster.plane.audit(SERVICE_ACCOUNT);
    assert!(
        requests.len() > 5 && requests.iter().all(|request| matches!(&*request.verb, "get" | "list" | "watch")),
        "{requests:?}"
    );
}

#[tokio::test]
async fn a_bad_flag_credential_or_profile_fails_at_start_with_what_to_fix() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("toy.yaml"), "group: example.com\nkind: Toy\nignored: [a]\n").unwrap();
    let secret = [("AZURE_CLIENT_SECRET", "hush"), ("AZURE_TENANT_ID", "t"), ("AZURE_CLIENT_ID", "c")];
    let with = |more: &[(&'static str, &'static str)]| [&secret, more].concat();
    for (flags, env, complaint) in [
        (&["--cloud-poll", "5"][..], vec![], &["--cloud-poll", "such as 30s"][..]),
        (&["--version-poll", "0s"], vec![], &["at least"]),
        (&["--listen", "nowhere"], vec![], &["--listen"]),
        (&[], vec![("NODEDRIFT_LEADER_ELECT", "maybe")], &["--leader-elect"]),
        (&["--profiles", directory.path().to_str().unwrap()], vec![], &["toy.yaml", "line 3", "ignored"]),
        (&[], secret[..2].to_vec(), &["AZURE_CLIENT_ID must be too"]),
        (&[], secret[1..].to_vec(), &["AZURE_FEDERATED_TOKEN_FILE or AZURE_CLIENT_SECRET"]),
        (&[], with(&[("AZURE_FEDERATED_TOKEN_FILE", "/f")]), &["unset one"]),
        (&[], with(&[("AZURE_CLOUD", "Mars")]), &["AzureUSGovernment"]),
        (&["--azure-endpoint", "http://arm.invalid"], with(&[]), &["must be an https URL"]),
        (&["--hetzner-endpoint", "https://127.0.0.1:1"], vec![], &["HCLOUD_TOKEN is not"]),
        (&[], vec![], &["--kubeconfig"]),
    ] {
        let mut command = offline(&["controller"]);
        command.args(flags).envs(env);
        let stderr = run(command, "").await.fails();
        assert_has(&stderr, complaint);
        assert!(!stderr.contains("hush"));
    }
}

#[tokio::test]
async fn a_watch_whose_connection_is_dropped_is_resumed_without_a_list() {
    let cluster = cluster().await;
    cluster.add_class(AKS, "default", json!({})).await;
    cluster.machine("a", AKS, "default").launch(&cluster).await;
    let proxy = Proxy::to(cluster.plane.port).await;
    let _controller = cluster.launcher().through(proxy.port).start().await;
    let lists = || {
        let requests = cluster.plane.audit(SERVICE_ACCOUNT).into_iter();
        let watched = ["nodes", "driftpolicies", "controllerrevisions"];
        requests.filter(|request| request.verb == "list" && watched.contains(&&*request.resource)).count()
    };
    // This change shows that the watch has begun.
    cluster.in_sync("a").await;
    cluster.set_kubelet("a", "v1.20.0").await;
    cluster.verdict("a", "True", "K8sVersionDrift").await;
    let before = lists();

    proxy.drop_connections(3);
    cluster.set_kubelet("a", &cluster.version).await;
    cluster.in_sync("a").await;
    assert_eq!(lists(), before);
}
