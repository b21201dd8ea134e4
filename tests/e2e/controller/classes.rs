//! Which revision a claim gets, across edits, restarts and changes of a CRD.

use nodedrift_testkit::{AKS, EC2, Kind, condition, eventually, holds, linger, paths, pool};
use serde_json::{Value, json};

use super::fleet;
use crate::{OURS, TOY, assert_has, cluster};

#[tokio::test]
async fn a_launch_right_beside_an_edit_is_never_misjudged() {
    let cluster = cluster().await;
    let _controller = fleet(&cluster, &["first"]).await;
    for pods in 31..=45 {
        cluster.edit_class(AKS, "default", json!({"maxPods": pods})).await;
        cluster.machine(&format!("n{pods}"), AKS, "default").launch(&cluster).await;
    }
    // An edit that lands before the controller's next read can leave the order open. Then the stamp says so.
    for pods in 31..=45 {
        let claim = cluster
            .until(paths::CLAIMS, &format!("n{pods}"), |claim| {
                claim["metadata"]["annotations"]["nodedrift.dev/nodeclass-revision"].is_string()
            })
            .await;
        let is_open = claim["metadata"]["annotations"]["nodedrift.dev/nodeclass-baseline"] == "unknown";
        let says = |claim: &Value| match (condition(claim, OURS)["status"].as_str(), pods) {
            (Some("Unknown"), _) => is_open,
            (Some("False"), 45) => true,
            (Some("True"), ..45) => {
                is_open
                    || condition(claim, OURS)["message"]
                        == format!(r#"NodeClassDrift: maxPods is "{pods}", expected "45""#)
            }
            _ => false,
        };
        cluster.until(paths::CLAIMS, &format!("n{pods}"), says).await;
    }
}

#[tokio::test]
async fn a_claim_made_before_an_edit_and_launched_after_it_is_placed_by_reads_and_not_by_its_clock() {
    let cluster = cluster().await;
    let _controller = fleet(&cluster, &["first"]).await;
    let mut machine = cluster.machine("a", AKS, "default");
    cluster.create(paths::NODES, machine.node).await;
    cluster.create(paths::CLAIMS, machine.claim).await;
    linger(1.1).await;
    cluster.edit_class(AKS, "default", json!({"maxPods": 31})).await;
    cluster.verdict("first", "True", "NodeClassDrift").await;
    cluster.quiet().await;
    let slow_clock = "2020-01-01T00:00:00Z";
    machine.status["conditions"] = json!([{"type": "Launched", "status": "True", "reason": "Launched", "message": "", "lastTransitionTime": slow_clock}]);
    cluster.patch(paths::CLAIMS, "a/status", json!({"status": machine.status})).await;
    cluster.in_sync("a").await;
}

#[tokio::test]
async fn an_edit_while_the_controller_is_down_drifts_only_what_came_before_it() {
    let cluster = cluster().await;
    let controller = fleet(&cluster, &["stamped"]).await;
    cluster.quiet().await;
    controller.stop().await;
    // Launch times and managedFields times are whole seconds.
    cluster.machine("before", AKS, "default").launch(&cluster).await;
    linger(1.1).await;
    cluster.edit_class(AKS, "default", json!({"maxPods": 50})).await;
    linger(1.1).await;
    cluster.machine("after", AKS, "default").launch(&cluster).await;

    let _controller = cluster.launcher().start().await;
    for claim in ["stamped", "before"] {
        assert_has(&cluster.verdict(claim, "True", "NodeClassDrift").await, &[r#"maxPods is "30", expected "50""#]);
    }
    cluster.in_sync("after").await;
}

#[tokio::test]
async fn an_edit_before_install_is_unknown_until_the_operator_settles_it() {
    let cluster = cluster().await;
    cluster.add_class(AKS, "default", json!({"maxPods": 30})).await;
    for name in ["good", "bad"] {
        cluster.machine(name, AKS, "default").launch(&cluster).await;
    }
    linger(1.1).await;
    cluster.edit_class(AKS, "default", json!({"maxPods": 50})).await;
    let _controller = cluster.launcher().start().await;
    cluster.verdict("good", "Unknown", "BaselineUnknown").await;
    cluster.verdict("bad", "Unknown", "BaselineUnknown").await;

    assert_eq!(cluster.cli(&["accept", "--all", "--dry-run"]).await.exits(0).lines().count(), 2);
    assert_eq!(cluster.cli(&["accept", "node/good"]).await.exits(0), "nodeclaim/good accepted\n");
    cluster.cli(&["mark", "bad", "--reason", "predates the edit"]).await.exits(0);
    cluster.in_sync("good").await;
    assert_has(&cluster.verdict("bad", "True", "ManualDrift").await, &["by admin: predates the edit"]);
    cluster.cli(&["mark", "bad", "--undo"]).await.exits(0);
    cluster.verdict("bad", "Unknown", "BaselineUnknown").await;
}

#[tokio::test]
async fn an_unknown_kind_is_picked_up_late_and_survives_changes_of_its_crd() {
    let cluster = cluster().await;
    // Once the grace is spent, each new cause of a missing input is another write.
    let _controller = cluster.launcher().set("INPUT_GRACE", "30s").start().await;
    cluster.machine("early", TOY, "toy").launch(&cluster).await;
    assert_has(
        &cluster.verdict("early", "Unknown", "NodeClassNotFound").await,
        &["no CRD for ToyNodeClass.example.com"],
    );
    cluster.install_crds(vec![TOY.crd(&json!({}))]).await;
    cluster.verdict_saying("early", "Unknown", "NodeClassNotFound", "ToyNodeClass/toy does not exist").await;
    cluster.delete(paths::CLAIMS, "early").await;

    cluster.add_class(TOY, "toy", json!({"size": 1})).await;
    cluster.machine("a", TOY, "toy").launch(&cluster).await;
    cluster.in_sync("a").await;
    let status_writes =
        async || cluster.quiet().await.iter().filter(|write| write.resource == "nodeclaims/status").count();
    let before = status_writes().await;

    // A new default, and then a new API version.
    let mut versions = TOY.crd(&json!({"mode": {"type": "string", "default": "fast"}}))["spec"]["versions"].take();
    cluster.patch(paths::CRDS, &TOY.crd_name(), json!({"spec": {"versions": versions}})).await;
    cluster.until(&TOY.path(), "toy", |class| class["spec"]["mode"] == "fast").await;
    let mut second = versions[0].clone();
    (second["name"], second["storage"], versions[0]["served"]) = ("v2".into(), false.into(), false.into());
    cluster.patch(paths::CRDS, &TOY.crd_name(), json!({"spec": {"versions": [versions[0], second]}})).await;
    eventually(async || {
        holds(
            json!(cluster.list(paths::REVISIONS).await).to_string().contains("example.com/v2"),
            "it is not read as v2",
        )
    })
    .await;
    cluster.in_sync("a").await;
    assert_eq!(status_writes().await, before);
    assert!(!json!(cluster.list(paths::EVENTS).await).to_string().contains("NodeClassDrift"));

    cluster.edit_class(Kind { version: "v2", ..TOY }, "toy", json!({"mode": "slow"})).await;
    assert_eq!(
        cluster.verdict("a", "True", "NodeClassDrift").await,
        r#"NodeClassDrift: mode is "fast", expected "slow""#
    );
}

#[tokio::test]
async fn a_kind_that_the_role_does_not_cover_is_named() {
    let cluster = cluster().await;
    let other = Kind { kind: "OtherNodeClass", plural: "othernodeclasses", ..TOY };
    cluster.install_crds(vec![other.crd(&json!({}))]).await;
    cluster.add_class(other, "x", json!({})).await;
    cluster.machine("a", other, "x").kubelet("v1.20.0").launch(&cluster).await;
    let _controller = cluster.launcher().start().await;
    cluster.verdict_saying("a", "True", "K8sVersionDrift", "othernodeclasses.example.com is forbidden").await;
    assert_has(&cluster.cli(&["doctor"]).await.exits(1), &["rbac.extraNodeClasses"]);
}

#[tokio::test]
async fn a_users_profile_changes_the_rules_for_the_controller_and_the_cli_alike() {
    let cluster = cluster().await;
    cluster.install_crds(vec![TOY.crd(&json!({}))]).await;
    cluster.add_class(TOY, "toy", json!({"disk": "1Gi", "owner": "a"})).await;
    cluster.machine("a", TOY, "toy").launch(&cluster).await;
    let controller = cluster.launcher().start().await;
    cluster.in_sync("a").await;
    cluster.edit_class(TOY, "toy", json!({"disk": "1024Mi", "owner": "b"})).await;
    cluster.verdict("a", "True", "NodeClassDrift").await;
    controller.stop().await;

    let file = cluster
        .file("profiles/toy.yaml", "group: example.com\nkind: ToyNodeClass\nignore: [owner]\nquantities: [disk]\n");
    let _controller = cluster.launcher().set("PROFILES", file.trim_end_matches("toy.yaml")).start().await;
    cluster.in_sync("a").await;
    cluster.quiet().await;
    assert_has(&cluster.cli(&["explain", "a"]).await.exits(0), &["Status:     InSync", "edited    disk, owner"]);
}

#[tokio::test]
async fn a_token_in_user_data_is_found_nowhere() {
    const TOKEN: &str = "planted0token";
    let cluster = cluster().await;
    let terms = json!([{"tags": {"a": "b"}}]);
    let spec = |number: u32| json!({"userData": format!("join --token {TOKEN}{number}"), "role": "r", "amiSelectorTerms": [{"alias": "al2023@latest"}], "subnetSelectorTerms": terms, "securityGroupSelectorTerms": terms});
    let manifest = |number| cluster.file("class.yaml", EC2.object("default", &spec(number)).to_string());
    cluster.kubectl(&["apply", "-f", &manifest(1)]).await.exits(0);
    cluster.machine("a", EC2, "default").launch(&cluster).await;
    let controller = cluster.launcher().env([("RUST_LOG".to_owned(), "trace".to_owned())]).start().await;
    cluster.in_sync("a").await;

    let mut seen = Vec::new();
    for format in ["wide", "json", "markdown"] {
        seen.push(cluster.cli(&["plan", "-f", &manifest(2), "-o", format]).await.exits(1));
    }
    let mut refused = EC2.object("default", &spec(2));
    refused["spec"]["role"] = json!({"not": "a string"});
    refused["spec"]["stray"] = 1.into();
    seen.push(format!("{:?}", cluster.cli(&["plan", "-f", &cluster.file("bad.yaml", refused.to_string())]).await));
    cluster.kubectl(&["apply", "-f", &manifest(2)]).await.exits(0);
    assert_eq!(cluster.verdict("a", "True", "NodeClassDrift").await, "NodeClassDrift: userData changed");
    cluster.quiet().await;

    for collection in [paths::CLAIMS, paths::EVENTS, paths::REVISIONS, paths::CONFIG_MAPS] {
        seen.push(json!(cluster.list(collection).await).to_string());
    }
    seen.extend([cluster.cli(&["explain", "a"]).await.exits(0), cluster.cli(&["status", "-o", "yaml"]).await.exits(0)]);
    seen.extend([controller.log(), controller.fetch("/metrics").await.unwrap()]);
    for text in seen {
        assert!(text.len() > 10 && !text.contains(TOKEN), "{text}");
    }
}

#[tokio::test]
async fn pools_are_explained_and_their_revisions_collected() {
    let cluster = cluster().await;
    let _controller = fleet(&cluster, &[]).await;
    cluster.create(paths::POOLS, pool("general", AKS, "default")).await;
    cluster.machine("a", AKS, "default").pool("general").launch(&cluster).await;
    cluster.in_sync("a").await;
    let template = json!({"taints": [{"key": "dedicated", "effect": "NoSchedule"}], "requirements": [{"key": "team", "operator": "In", "values": ["a"]}]});
    cluster.patch(paths::POOLS, "general", json!({"spec": {"template": {"spec": template}}})).await;
    let expected = [
        r#"NodePoolDrifted: template.spec.taints is "absent", expected "[{effect: NoSchedule, key: dedicated}]""#,
        r#"RequirementsDrifted: labels.team is "label absent", expected "In [a]""#,
    ];
    assert_eq!(cluster.verdict("a", "True", "NodePoolDrifted").await, expected.join("; "));

    let revisions = async |count| {
        eventually(async || {
            holds(cluster.list(paths::REVISIONS).await.len() == count, format_args!("not {count} revisions"))
        })
        .await;
    };
    revisions(3).await;
    cluster.delete(paths::CLAIMS, "a").await;
    cluster.quiet().await;
    revisions(3).await;
    cluster.delete(paths::POOLS, "general").await;
    revisions(1).await;
}
