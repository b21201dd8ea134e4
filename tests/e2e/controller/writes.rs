//! What the controller writes, and how little.

use futures::StreamExt;
use nodedrift_testkit::{
    AKS, Cluster, KWOK, SERVICE_ACCOUNT, cloud::Azure, condition, eventually, holds, karpenter::Karpenter, linger,
    paths,
};
use serde_json::{Value, json};

use super::fleet;
use crate::{BINARY, OURS, assert_has, cluster};

#[tokio::test]
async fn each_of_the_three_drifts_appears_and_clears_with_one_write_and_an_event() {
    let cluster = cluster().await;
    let image = |version| format!("{}/versions/{version}", Azure::COMMUNITY);
    cluster.add_class(AKS, "default", json!({"maxPods": 30})).await;
    cluster.publish_image("default", &image("1.0.0")).await;
    cluster.machine("a", AKS, "default").image(&image("1.0.0")).launch(&cluster).await;
    let others = cluster.get(paths::CLAIMS, "a").await["status"]["conditions"].take();
    let _controller = cluster.launcher().set("INPUT_GRACE", "30s").start().await;
    cluster.in_sync("a").await;

    let edit = async |pods: u32| {
        cluster.edit_class(AKS, "default", json!({"maxPods": pods})).await;
        cluster.publish_image("default", &image("1.0.0")).await;
    };
    let drifted = async |reason, message| {
        assert_eq!(cluster.verdict("a", "True", reason).await, format!("{reason}: {message}"));
        assert_eq!(condition(&cluster.get(paths::CLAIMS, "a").await, "Drifted")["reason"], reason);
    };
    cluster.set_kubelet("a", "v1.20.7").await;
    drifted("K8sVersionDrift", format!(r#"kubeletVersion is "v1.20.7", expected "{}""#, cluster.version)).await;
    cluster.set_kubelet("a", &cluster.version).await;
    cluster.in_sync("a").await;

    cluster.publish_image("default", &image("2.0.0")).await;
    drifted(
        "ImageVersionDrift",
        r#"image is "2204gen2containerd/1.0.0", expected "2204gen2containerd/2.0.0""#.to_owned(),
    )
    .await;
    cluster.publish_image("default", &image("1.0.0")).await;
    cluster.in_sync("a").await;

    edit(50).await;
    drifted("NodeClassDrift", r#"maxPods is "30", expected "50""#.to_owned()).await;
    edit(30).await;
    cluster.in_sync("a").await;

    let claim = cluster.get(paths::CLAIMS, "a").await;
    assert_eq!(
        claim["status"]["conditions"].as_array().unwrap().split_last().unwrap(),
        (&condition(&claim, OURS), &**others.as_array().unwrap())
    );
    let annotations = &claim["metadata"]["annotations"];
    assert_eq!(annotations["nodedrift.dev/nodeclass-hash"].as_str().unwrap().len(), 64);
    assert!(annotations["nodedrift.dev/nodeclass-hash-version"].is_string());
    assert_eq!(
        cluster.get(paths::REVISIONS, annotations["nodedrift.dev/nodeclass-revision"].as_str().unwrap()).await["data"]
            ["spec"]["maxPods"],
        30
    );

    let writes = cluster.quiet().await;
    let count = |resource| writes.iter().filter(|write| write.resource == resource).count();
    assert_eq!([count("nodeclaims"), count("nodeclaims/status"), count("events")], [1, 7, 6], "{writes:?}");
}

#[tokio::test]
async fn a_fleet_wide_edit_is_one_write_each_and_few_events_and_rest_is_none() {
    let cluster = cluster().await;
    let names: Vec<_> = (0..120).map(|number| format!("n{number}")).collect();
    let controller = fleet(&cluster, &names.iter().map(String::as_str).collect::<Vec<_>>()).await;
    let before = cluster.quiet().await.len();
    cluster.edit_class(AKS, "default", json!({"maxPods": 50})).await;
    controller.reports(r#"nodedrift_writes_total{purpose="condition",result="ok"} 240"#).await;
    let writes = cluster.quiet().await;
    let count = |resource| writes[before..].iter().filter(|write| write.resource == resource).count();
    assert!(
        count("nodeclaims/status") == 120 && count("nodeclaims") == 0 && (1..=100).contains(&count("events")),
        "{writes:?}"
    );

    // Neither heartbeats nor a restart are a reason to write.
    cluster
        .patch(
            paths::NODES,
            "n0/status",
            json!([{"op": "add", "path": "/status/conditions/0/lastHeartbeatTime", "value": "2030-01-01T00:00:00Z"}]),
        )
        .await;
    controller.stop().await;
    let controller = cluster.launcher().start().await;
    controller.reports(r#"nodedrift_nodeclaims{nodepool="",status="Drifted"} 120"#).await;
    linger(2.0).await;
    assert_eq!(cluster.writes().len(), writes.len(), "{:?}", &cluster.writes()[writes.len()..]);
}

#[tokio::test]
async fn a_launch_is_unknown_until_its_inputs_are_there_and_never_true() {
    let cluster = cluster().await;
    let _controller = fleet(&cluster, &[]).await;
    let image = format!("{}/versions/1.0.0", Azure::COMMUNITY);
    cluster.publish_image("default", &image).await;
    let seen = tokio::spawn(
        cluster
            .watch_claims()
            .map(|claim| condition(&claim, OURS)["status"].clone())
            .take_while(|status| std::future::ready(status != "False"))
            .collect::<Vec<_>>(),
    );

    let machine = cluster.machine("a", AKS, "default");
    cluster.create(paths::CLAIMS, machine.claim.clone()).await;
    linger(0.5).await;
    assert!(!cluster.get(paths::CLAIMS, "a").await.to_string().contains("nodedrift"));
    machine.mark_launched(&cluster).await.unwrap();
    cluster.verdict("a", "Unknown", "NodeNotRegistered").await;
    cluster.create(paths::NODES, machine.node).await;
    cluster.verdict("a", "Unknown", "ImageUnknown").await;
    cluster.patch(paths::CLAIMS, "a/status", json!({"status": {"imageID": image.to_uppercase()}})).await;
    assert!(!seen.await.unwrap().contains(&json!("True")));
}

#[tokio::test]
async fn it_never_fights_karpenter() {
    let cluster = cluster().await;
    let karpenter = Karpenter::stand_in(&cluster);
    let name = &karpenter.add_pool("general", 1).await[0];
    let _controller = cluster.launcher().start().await;
    cluster.in_sync(name).await;
    let before = cluster.quiet().await.len();
    cluster.edit_class(KWOK, "general", json!({"nodeRegistrationDelay": "5s"})).await;
    cluster.verdict(name, "True", "NodeClassDrift").await;
    assert_eq!(cluster.quiet().await[before..].iter().filter(|write| write.resource == "nodeclaims/status").count(), 1);
    assert_eq!(condition(&cluster.get(paths::CLAIMS, name).await, "Drifted"), Value::Null);
}

#[tokio::test]
async fn after_three_removals_drifted_is_left_to_whoever_removes_it() {
    let cluster = cluster().await;
    let controller = fleet(&cluster, &["a"]).await;
    cluster.set_kubelet("a", "v1.20.0").await;
    // Removals count however far apart they are.
    for pause in [0.0, 0.0, 6.0] {
        linger(pause).await;
        let claim = cluster.until(paths::CLAIMS, "a", |claim| condition(claim, "Drifted").is_object()).await;
        let kept: Vec<_> = claim["status"]["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|condition| condition["type"] != "Drifted")
            .collect();
        cluster.patch(paths::CLAIMS, "a/status", json!({"status": {"conditions": kept}})).await;
    }
    eventually(async || {
        holds(json!(cluster.list(paths::EVENTS).await).to_string().contains("DriftedContested"), controller.log())
    })
    .await;
    cluster.quiet().await;
    let claim = cluster.get(paths::CLAIMS, "a").await;
    assert_eq!((condition(&claim, "Drifted"), &condition(&claim, OURS)["status"]), (Value::Null, &json!("True")));
}

#[tokio::test]
async fn an_old_crd_with_an_atomic_list_and_an_odd_claim_lose_nothing() {
    let cluster = Cluster::bare(BINARY, "kube-apiserver").await;
    let claims =
        nodedrift_testkit::Kind { group: "karpenter.sh", version: "v1", kind: "NodeClaim", plural: "nodeclaims" };
    cluster.install_chart(&[]).await;
    // The controller is up before either CRD is.
    let _controller = cluster.launcher().start().await;
    cluster.install_crds(vec![claims.crd(&json!({})), AKS.crd(&json!({}))]).await;
    cluster.add_class(AKS, "default", json!({})).await;
    let mut odd = cluster.machine("odd", AKS, "default");
    odd.status["imageID"] = json!({"not": "a string"});
    odd.launch(&cluster).await;
    cluster.machine("a", AKS, "default").kubelet("v1.20.0").launch(&cluster).await;

    assert_has(&cluster.verdict("odd", "Unknown", "Undecodable").await, &["status.imageID"]);
    cluster.verdict("a", "True", "K8sVersionDrift").await;
    assert_eq!(cluster.get(paths::CLAIMS, "a").await["status"]["conditions"].as_array().unwrap().len(), 5);
}

#[tokio::test]
async fn refused_writes_are_retried_slowly_and_go_through_in_the_end() {
    let cluster = cluster().await;
    let controller = fleet(&cluster, &["a"]).await;
    cluster.deny_writes("karpenter.sh", &["nodeclaims/status"]).await;
    cluster.set_kubelet("a", "v1.20.0").await;
    controller.reports(r#"nodedrift_writes_total{purpose="condition",result="refused"} 3"#).await;
    cluster.allow_writes().await;
    cluster.verdict("a", "True", "K8sVersionDrift").await;
    assert!(cluster.writes().iter().filter(|write| write.code >= 400).count() < 10);
    assert_eq!(controller.log().matches("denied by the test").count(), 1);
}

#[tokio::test]
async fn a_claim_has_its_class_read_again_only_after_somebody_else_has_changed_it() {
    let cluster = cluster().await;
    cluster.add_class(AKS, "default", json!({})).await;
    cluster.machine("a", AKS, "default").launch(&cluster).await;
    let _controller = cluster.launcher().start().await;
    let reads = || {
        let requests = cluster.plane.audit(SERVICE_ACCOUNT).into_iter();
        requests.filter(|request| request.verb == "list" && request.resource == AKS.plural).count()
    };
    let drift_and_cure = async || {
        cluster.set_kubelet("a", "v1.20.7").await;
        cluster.verdict("a", "True", "K8sVersionDrift").await;
        cluster.set_kubelet("a", &cluster.version).await;
        cluster.in_sync("a").await;
    };
    cluster.in_sync("a").await;
    cluster.quiet().await;
    let before = reads();
    drift_and_cure().await;
    assert_eq!(reads(), before);

    cluster.patch(paths::CLAIMS, "a", json!({"metadata": {"labels": {"changed": "yes"}}})).await;
    drift_and_cure().await;
    assert_eq!(reads(), before + 1);
}
