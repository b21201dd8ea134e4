//! Adoption, kubelet settings, and the controller's side of a repair.

use nodedrift_engine::{
    act::adoption,
    model::{cloud::Access, settings},
    observe::Feed,
    write::Op,
};
use serde_json::{Value, json};

use crate::{
    workload::pod,
    world::{HOST, World, feed},
};

pub fn report(world: &mut World, node: &str, fields: &Value) {
    let mut report = json!({"agentVersion": "0", "mode": "remediate", "preparation": {"state": "Idle"}, "settings": {"podPidsLimit": -1, "containerLogMaxSize": "10Mi"}});
    json_patch::merge(&mut report, fields);
    world.annotate(Feed::Nodes, node, &json!({"nodedrift.dev/agent-report": report.to_string()}));
}

/// Hosts with agents and no pods, each at this kubelet version.
pub fn hosts(names: &[&str], kubelet: &str) -> World {
    let mut world = World::new();
    world.snapshot.settings.in_place_repair = true;
    world.edit(HOST, &json!({}));
    for name in names {
        world.launch(name, HOST, &json!({}));
        world.set_kubelet(name, kubelet);
        report(&mut world, name, &json!({}));
        world.workload.pods.insert((*name).to_owned(), Vec::new());
    }
    world
}

pub fn request(world: &World, node: &str) -> Value {
    world.get(Feed::Nodes, node)["metadata"]["annotations"]["nodedrift.dev/repair-request"]
        .as_str()
        .map_or(Value::Null, |text| text.parse().unwrap())
}

pub fn answer(world: &mut World, node: &str, state: &str) {
    let id = request(world, node)["id"].take();
    report(world, node, &json!({"repair": {"id": id, "state": state, "message": "the mirror is down"}}));
}

pub fn cordoned(world: &World) -> Vec<String> {
    world
        .names(&Feed::Nodes)
        .into_iter()
        .filter(|name| world.get(Feed::Nodes, name)["spec"]["unschedulable"] == true)
        .collect()
}

#[test]
fn a_selector_adopts_matching_nodes_and_lets_them_go() {
    let mut world = World::with(HOST, &json!({}), &json!({}));
    for (name, labels) in [
        ("a", json!({"role": "db"})),
        ("db", json!({"role": "db"})),
        ("web", json!({})),
        ("pooled", json!({"role": "db", "karpenter.sh/nodepool": "p"})),
    ] {
        world.merge(Feed::Nodes, name, &json!({"metadata": {"labels": labels}}));
    }
    let adopt = |world: &mut World| {
        while let Some(write) = adoption::writes(&world.snapshot).pop() {
            assert!(world.apply(&write));
        }
        world.snapshot.claims.values().map(|claim| claim.node_name.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(adopt(&mut world), ["a"]);
    world.edit(HOST, &json!({"nodeSelector": {"matchLabels": {"role": "db"}}}));
    assert_eq!((adopt(&mut world), world.reason("a")), (vec!["a".to_owned(), "db".to_owned()], "InSync".to_owned()));
    world.edit(HOST, &json!({"nodeSelector": {"matchExpressions": [{"key": "role", "operator": "Typo"}]}}));
    assert_eq!(adopt(&mut world), ["a", "db"]);
    world.delete(feed(HOST), "default");
    assert_eq!((adopt(&mut world), world.names(&Feed::Nodes).len()), (vec!["a".to_owned()], 4));
}

#[test]
fn a_provider_id_that_comes_after_adoption_reaches_the_claim() {
    let mut world = World::new();
    let image = json!({"id": "/CommunityGalleries/g/images/d", "version": "1.0.0"});
    world.edit(HOST, &json!({"nodeSelector": {}, "image": image}));
    world.snapshot.clouds.access.push((&nodedrift_azure::CLOUD, Access::Here));
    world.merge(Feed::Nodes, "db", &json!({"status": {"nodeInfo": {"kubeletVersion": "v1.34.3"}}}));
    let adopt = |world: &mut World| {
        while let Some(write) = adoption::writes(&world.snapshot).pop() {
            assert!(world.apply(&write));
        }
        world.judge();
        let asks_the_cloud = world.judgements.values().any(|judgement| !judgement.queries.is_empty());
        (world.snapshot.claims.values().next().unwrap().provider_id.to_string(), asks_the_cloud)
    };
    assert_eq!(adopt(&mut world), (String::new(), false));
    let id = "azure:///subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachines/db";
    world.merge(Feed::Nodes, "db", &json!({"spec": {"providerID": id}}));
    assert_eq!(adopt(&mut world), (id.to_owned(), true));
}

#[test]
fn kubelet_settings_are_hashed_without_an_agent_and_checked_live_with_one() {
    let mut world = World::with(HOST, &json!({}), &json!({}));
    world.edit(HOST, &json!({"kubelet": {"podMaxPids": 100, "containerLogMaxSizeMB": 10}}));
    assert_eq!(world.reason("a"), "NodeClassDrift");
    report(&mut world, "a", &json!({}));
    assert_eq!(world.findings("a"), [r#"KubeletConfigDrift: kubelet.podMaxPids is "-1", expected "100""#]);
    world.annotate(Feed::Nodes, "a", &json!({"nodedrift.dev/agent-report": "{"}));
    assert_eq!(world.lasting("a").missing[0].1.reason.as_ref(), "InvalidAgentReport");
    report(&mut world, "a", &json!({"settings": {"podPidsLimit": 100, "containerLogMaxSize": "10M"}}));
    assert_eq!(world.reason("a"), "InSync");
}

#[test]
fn a_custom_quota_period_turns_its_gate_on_where_that_is_needed() {
    let gates = |period: &str, version: &str| {
        settings::drop_in(&json!({"cpuCfsQuotaPeriod": period}), &Value::Null, &version.parse().unwrap())["featureGates"].clone()
    };
    assert_eq!(gates("110ms", "1.34.3"), json!({"CustomCPUCFSQuotaPeriod": true}));
    assert_eq!([gates("0.1s", "1.34.3"), gates("110ms", "1.36.0")], [Value::Null, Value::Null]);
}

#[test]
fn with_no_policy_hosts_a_minor_behind_are_upgraded_one_at_a_time() {
    let mut world = hosts(&["a", "b", "patch"], "v1.33.4");
    world.set_kubelet("patch", "v1.34.1");
    for host in ["a", "b"] {
        world.roll();
        assert_eq!(
            (cordoned(&world), &request(&world, host)["kubernetesVersion"]),
            (vec![host.to_owned()], &json!("1.34.3"))
        );
        world.set_kubelet(host, "v1.34.3");
        answer(&mut world, host, "Succeeded");
    }
    assert_eq!(world.roll().waits[&"patch".into()].reason.name(), "NoPolicy");
    assert!(cordoned(&world).is_empty());
}

#[test]
fn a_host_that_cannot_be_repaired_says_why() {
    type Change = fn(&mut World);
    let cases: [(Change, &str); 6] = [
        (|world| report(world, "a", &json!({"mode": "self-managed"})), "only reports"),
        (|world| report(world, "a", &json!({"managedBy": "k0s"})), "k0s manages"),
        (|world| world.snapshot.settings.in_place_repair = false, "inPlaceRepair.enabled"),
        (|world| world.edit(HOST, &json!({"kubernetesVersion": "1.35.0"})), "never installed"),
        (|world| world.edit(HOST, &json!({"kubernetesVersion": "1.32.0"})), "never downgrades"),
        (|world| world.merge(Feed::Nodes, "a", &json!({"status": {"conditions": []}})), "not Ready"),
    ];
    for (change, why) in cases {
        let mut world = hosts(&["a"], "v1.33.4");
        change(&mut world);
        let wait = world.roll().waits.remove(&"a".into()).unwrap();
        assert!(wait.detail.contains(why) && cordoned(&world).is_empty(), "{wait:?}");
    }
}

#[test]
fn a_cordon_by_hand_outlasts_the_repair() {
    let mut world = hosts(&["a"], "v1.33.4");
    world.merge(Feed::Nodes, "a", &json!({"spec": {"unschedulable": true}}));
    world.roll();
    // A kubelet that claims the cordon for us gains nothing by it.
    world.annotate(Feed::Nodes, "a", &json!({"nodedrift.dev/cordoned": "forged"}));
    world.set_kubelet("a", "v1.34.3");
    answer(&mut world, "a", "Succeeded");
    assert_eq!(world.roll().statuses[&"".into()].in_progress, 0);
    assert_eq!((cordoned(&world), request(&world, "a")), (vec!["a".to_owned()], Value::Null));
}

#[test]
fn a_failed_repair_halts_and_uncordons_once_the_node_is_healthy() {
    let mut world = hosts(&["a", "b"], "v1.33.4");
    world.roll();
    let ready = world.get(Feed::Nodes, "a")["status"].clone();
    world.merge(Feed::Nodes, "a", &json!({"status": {"conditions": []}}));
    answer(&mut world, "a", "Broken");
    let halt = world.roll().statuses[&"".into()].rollout.halt.clone().unwrap();
    assert_eq!(
        (&*halt.reason, &*halt.message, cordoned(&world)),
        ("RepairFailed", "a: the mirror is down", vec!["a".to_owned()])
    );
    world.merge(Feed::Nodes, "a", &json!({"status": ready}));
    world.pass(86_400);
    assert_eq!(world.roll().waits.values().map(|wait| wait.reason.name()).collect::<Vec<_>>(), ["Halted"; 2]);
    assert!(cordoned(&world).is_empty());
}

#[test]
fn deleting_the_policy_the_claim_or_the_node_midway_frees_everything() {
    for gone in [Feed::Policies, Feed::Claims, Feed::Nodes] {
        let mut world = hosts(&["a"], "v1.34.1");
        world.policy(&json!({"action": "Remediate"}));
        world.roll();
        answer(&mut world, "a", "Running");
        world.delete(gone.clone(), if gone == Feed::Policies { "prod" } else { "a" });
        world.roll();
        if gone != Feed::Nodes {
            assert_eq!(cordoned(&world), ["a"], "the agent is still at work");
            answer(&mut world, "a", "Succeeded");
        }
        assert!(world.roll().statuses.values().all(|status| status.in_progress == 0) && cordoned(&world).is_empty());
        assert!(!world.get(Feed::Claims, "a").to_string().contains("nodedrift.dev/repair"));
    }
}

#[test]
fn a_claim_made_anew_midway_loses_neither_the_cordon_nor_the_limit() {
    let mut world = hosts(&["a", "b"], "v1.33.4");
    world.roll();
    answer(&mut world, "a", "Running");
    world.delete(Feed::Claims, "a");
    world.roll();
    assert_eq!(cordoned(&world), ["a"]);
    world.launch("a", HOST, &json!({}));
    world.set_kubelet("a", "v1.33.4");
    assert_eq!(world.roll().waits[&"a".into()].reason.name(), "Finishing");
    assert_eq!(cordoned(&world), ["a"]);
    world.set_kubelet("a", "v1.34.3");
    answer(&mut world, "a", "Succeeded");
    world.roll();
    assert_eq!(cordoned(&world), ["b"]);
}

#[test]
fn a_timeout_does_not_uncordon_under_an_agent_that_has_only_just_begun() {
    let mut world = hosts(&["a"], "v1.33.4");
    world.workload.pods.insert("a".into(), vec![pod("web", &json!({}))]);
    world.roll();
    world.pass(1_790);
    world.workload.pods.insert("a".into(), Vec::new());
    world.roll();
    answer(&mut world, "a", "Running");
    world.pass(60);
    assert!(world.roll().statuses[&"".into()].rollout.halt.is_some());
    assert_eq!(cordoned(&world), ["a"]);
    world.pass(1_800);
    world.roll();
    assert!(cordoned(&world).is_empty());
}

#[test]
fn bare_pods_and_empty_dirs_keep_a_host_waiting_unless_the_policy_allows_them() {
    let daemon = pod("logs", &json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet", "controller": true}]}}));
    for (extra, allowance) in [
        (json!({"metadata": {"ownerReferences": []}}), "evictBarePods"),
        (json!({"spec": {"volumes": [{"emptyDir": {}}]}}), "deleteEmptyDirData"),
    ] {
        let mut world = hosts(&["a"], "v1.34.1");
        world.policy(&json!({"action": "Remediate"}));
        world.workload.pods.insert("a".into(), vec![pod("web", &json!({})), daemon.clone(), pod("x", &extra)]);
        assert!(world.roll().waits[&"a".into()].detail.contains(allowance) && cordoned(&world).is_empty());

        world.policy(&json!({"rollout": {"drain": {allowance: true}}}));
        let evictions = world.roll().writes.iter().filter(|write| matches!(write.op, Op::Evict { .. })).count();
        assert_eq!((evictions, request(&world, "a")), (2, Value::Null));
        // The pods never go.
        world.pass(1_800);
        world.roll();
        assert!(cordoned(&world).is_empty() && world.ledger().halt.is_some());
    }
}

#[test]
fn a_repair_asks_only_for_what_it_may_fix() {
    let mut world = hosts(&["a"], "v1.34.1");
    world.edit(HOST, &json!({"kubelet": {"podMaxPids": 100, "failSwapOn": false, "cpuCfsQuota": false}}));
    report(&mut world, "a", &json!({"fixed": ["failSwapOn"]}));
    let checks = json!({"nodeClass": {"ignoreFields": ["kubelet.cpuCfsQuota"]}});
    world.plain_policy(&json!({"checks": checks, "rollout": {"reasons": ["KubeletConfigDrift"]}}));
    world.roll();
    let asked = request(&world, "a");
    assert_eq!((&asked["kubelet"], &asked["kubernetesVersion"]), (&json!({"podMaxPids": 100}), &Value::Null));

    report(
        &mut world,
        "a",
        &json!({"fixed": ["failSwapOn"], "settings": {"podPidsLimit": 100}, "repair": {"id": asked["id"], "state": "Succeeded"}}),
    );
    assert_eq!(world.roll().waits[&"a".into()].reason.name(), "WouldNotCure");
    assert_eq!((world.ledger().halt, world.ledger().completed, world.findings("a").len()), (None, 1, 2));
}

#[test]
fn a_report_that_goes_missing_is_a_missing_input() {
    let mut world = hosts(&["a"], "v1.34.3");
    world.edit(HOST, &json!({"kubelet": {"podMaxPids": -1}}));
    assert_eq!(world.reason("a"), "InSync");
    world.annotate(Feed::Nodes, "a", &json!({"nodedrift.dev/agent-report": null}));
    assert_eq!(world.lasting("a").reason(), "KubeletConfigUnavailable");
}

#[test]
fn a_pause_withdraws_a_request_unless_the_agent_has_claimed_it() {
    for claimed in [false, true] {
        let mut world = hosts(&["a"], "v1.33.4");
        world.roll();
        if claimed {
            answer(&mut world, "a", "Running");
        }
        world.annotate(Feed::ConfigMap, "nodedrift", &json!({"nodedrift.dev/paused": "{}"}));
        world.roll();
        assert_eq!((request(&world, "a").is_object(), cordoned(&world).len()), (claimed, claimed.into()));
    }
}

#[test]
fn a_host_that_dies_while_draining_frees_its_slot_and_stays_cordoned() {
    let mut world = hosts(&["a"], "v1.33.4");
    world.workload.pods.insert("a".into(), vec![pod("web", &json!({}))]);
    world.roll();
    world.merge(Feed::Nodes, "a", &json!({"status": {"conditions": []}}));
    world.roll();
    world.pass(10);
    assert_eq!((world.roll().statuses[&"".into()].in_progress, cordoned(&world).len()), (0, 1));
}
