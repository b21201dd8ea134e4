//! Hetzner servers, NodePools, and Karpenter's own reasons.

use jiff::SignedDuration;
use nodedrift_engine::{
    karpenter::budget::{Budget, false_window},
    model::cloud::{Access, Listing, Machine, MachineScope, Query, Reading, Server, Subject},
    observe::{Feed, FeedState},
};
use serde_json::{Value, json};

use crate::world::{AKS, HCLOUD, POOL, TOY, World, feed};

fn hetzner() -> World {
    let spec = json!({"locations": ["nbg1"], "networkID": 1, "firewallIDs": [10, 11], "labels": {"env": "prod"}, "bootstrap": {"k0sVersion": "v1.34.3+k0s.0"}});
    let labels = json!({"node.kubernetes.io/instance-type": "cpx31", "topology.kubernetes.io/zone": "nbg1-dc3"});
    World::with(HCLOUD, &spec, &json!({"metadata": {"labels": labels}, "status": {"providerID": "hcloud://7"}}))
}

/// The server as launched, with a firewall and a label that another tool added.
fn with_server(world: &mut World, change: impl FnOnce(&mut Server)) {
    let labels = [("env", "prod"), ("backup", "daily")].into_iter().collect();
    let mut server = Server { server_type: "cpx31".into(), networks: vec![1], firewalls: vec![10, 11, 99], labels };
    change(&mut server);
    let machines =
        [("7".into(), Machine { image: "100".into(), location: "nbg1".into(), server: Some(server.into()) })];
    world.snapshot.clouds.access.push((&nodedrift_hetzner::CLOUD, Access::Here));
    world.snapshot.clouds.readings.insert(
        Query { cloud: &nodedrift_hetzner::CLOUD, subject: Subject::Machines(MachineScope::default()) },
        Reading { at: world.now, result: Ok(Listing::Machines(machines.into())) },
    );
}

#[test]
fn what_a_server_cannot_show_is_hashed() {
    for (edit, field) in [
        (json!({"bootstrap": {"beforeJoin": {"inline": "sysctl -w a=1"}}}), "bootstrap.beforeJoin.inline"),
        (json!({"bootstrap": {"afterJoin": {"secretRef": {"name": "s"}}}}), "bootstrap.afterJoin.secretRef.name"),
        (json!({"bootstrap": {"k0sVersion": "v1.34.3+k0s.1"}}), "bootstrap.k0sVersion"),
        (json!({"imageSelector": {"version": "13"}}), "imageSelector.version"),
        (json!({"sshKeyIDs": [1]}), "sshKeyIDs"),
        (json!({"enablePublicIPv4": false}), "enablePublicIPv4"),
        (json!({"enablePublicIPv6": false}), "enablePublicIPv6"),
        (json!({"placementGroupStrategy": "none"}), "placementGroupStrategy"),
        (json!({"userData": "sysctl"}), "userData"),
    ] {
        let mut world = hetzner();
        world.stop();
        world.edit(HCLOUD, &edit);
        world.start();
        let verdict = world.verdict("a");
        assert_eq!((verdict.reason(), &*verdict.findings[0].field), ("NodeClassDrift", field));
        assert!(!verdict.message().contains("sysctl"));
    }
}

#[test]
fn additions_and_removals_are_found_with_or_without_a_token() {
    for (edit, reason) in [
        (json!({"kubelet": {"kubeReserved": {"cpu": "1"}}, "locations": ["fsn1", "nbg1"]}), "InSync"),
        (json!({"networkID": 2}), "NetworkDrift"),
        (json!({"networkID": null}), "NetworkDrift"),
        (json!({"firewallIDs": [10, 11, 12]}), "FirewallDrift"),
        (json!({"firewallIDs": [10]}), "FirewallDrift"),
        (json!({"locations": ["fsn1"]}), "LocationDrift"),
        (json!({"labels": {"env": "test"}}), "LabelsDrift"),
        (json!({"labels": null}), "LabelsDrift"),
    ] {
        let mut world = hetzner();
        world.edit(HCLOUD, &edit);
        assert_eq!(world.reason("a"), reason, "{edit} without a token");
        with_server(&mut world, |_| {});
        assert_eq!(world.reason("a"), reason, "{edit} with a token");
    }
}

#[test]
fn a_live_server_is_believed_over_the_revision() {
    let mut world = hetzner();
    world.edit(HCLOUD, &json!({"firewallIDs": [10]}));
    with_server(&mut world, |server| server.firewalls = vec![10]);
    assert_eq!(world.reason("a"), "InSync");
    with_server(&mut world, |server| (server.firewalls, server.server_type) = (vec![10], "cpx41".into()));
    assert_eq!(world.findings("a"), [r#"ServerTypeDrift: serverType is "cpx41", expected "cpx31""#]);
}

#[test]
fn the_resolved_image_of_the_nodes_architecture_is_expected() {
    let mut world = hetzner();
    with_server(&mut world, |_| {});
    let images = |x86: u32, arm: u32| json!({"resolvedImages": [{"architecture": "arm", "imageID": arm}, {"architecture": "x86", "imageID": x86}]});
    world.publish(HCLOUD, "ImagesReady", &images(100, 200));
    assert_eq!(world.reason("a"), "InSync");
    world.publish(HCLOUD, "ImagesReady", &images(101, 100));
    assert_eq!(world.findings("a"), [r#"ImageVersionDrift: image is "100", expected "101""#]);
}

fn resolved(architecture: &str, id: u32) -> Value {
    json!({"resolvedImages": [{"architecture": architecture, "imageID": id}]})
}

/// A server that was launched from image 101 a minute ago.
fn on_image_101() -> World {
    let mut world = hetzner();
    world.merge(Feed::Claims, "a", &json!({"status": {"imageID": "101"}}));
    world
}

#[test]
fn a_lookup_that_failed_for_one_architecture_is_unknown() {
    let mut world = on_image_101();
    world.pass(3_600);
    world.publish(HCLOUD, "ImagesReady", &resolved("arm", 200));
    assert_eq!(world.lasting("a").reason(), "NoImageFits");
}

#[test]
fn a_launch_may_be_ahead_of_the_resolved_images_for_ten_minutes() {
    for (listed_later, reason) in [(101, "InSync"), (100, "ImageVersionDrift")] {
        let mut world = on_image_101();
        let end = world.now + SignedDuration::from_mins(9);
        world.publish(HCLOUD, "ImagesReady", &resolved("x86", 100));
        assert_eq!(world.lasting("a").reason(), "ImagesNotReady");
        assert_eq!(world.judgements[&"a".into()].recheck, Some(end));
        world.publish(HCLOUD, "ImagesReady", &resolved("x86", listed_later));
        world.now = end;
        assert_eq!(world.reason("a"), reason);
    }

    // Neither a list that is ahead nor a rebuilt server has that excuse.
    let mut world = on_image_101();
    world.publish(HCLOUD, "ImagesReady", &resolved("x86", 102));
    assert_eq!(world.reason("a"), "ImageVersionDrift");
    let mut world = hetzner();
    world.merge(Feed::Claims, "a", &json!({"status": {"imageID": "99"}}));
    world.publish(HCLOUD, "ImagesReady", &resolved("x86", 99));
    with_server(&mut world, |_| {});
    assert_eq!(world.findings("a"), [r#"ImageVersionDrift: image is "100", expected "99""#]);
}

#[test]
fn a_server_that_was_listed_half_built_is_not_drifted() {
    let mut world = hetzner();
    with_server(&mut world, |server| server.networks.clear());
    world.pass(5);
    world.launch("new", HCLOUD, &json!({"status": {"providerID": "hcloud://7"}}));
    assert_eq!(world.lasting("new").reason(), "CloudUnavailable");
    with_server(&mut world, |server| server.networks.clear());
    assert_eq!(world.reason("new"), "NetworkDrift");
}

#[test]
fn a_label_that_the_provider_overwrites_is_not_the_classs() {
    let mut world = hetzner();
    world.edit(HCLOUD, &json!({"labels": {"karpenter.sh/cluster": "Prod"}}));
    with_server(&mut world, |server| {
        server.labels = [("env", "prod"), ("karpenter.sh/cluster", "prod-1")].into_iter().collect();
    });
    assert_eq!(world.reason("a"), "InSync");
}

pub fn pool_hash(hash: &str) -> Value {
    json!({"karpenter.sh/nodepool-hash": hash, "karpenter.sh/nodepool-hash-version": "v3"})
}

/// One claim, `a`, of the pool `default`, which Karpenter is in charge of.
fn pooled() -> World {
    let mut world = World::new();
    world.edit(POOL, &json!({"template": {"spec": {"nodeClassRef": {"group": AKS.0, "kind": AKS.1, "name": "default"}, "expireAfter": "1h"}}}));
    world.annotate(feed(POOL), "default", &pool_hash("1"));
    world.edit(AKS, &json!({}));
    let labels = json!({"karpenter.sh/nodepool": "default", "cpus": "4"});
    world.launch("a", AKS, &json!({"metadata": {"labels": labels, "annotations": pool_hash("1")}}));
    world.reconcile();
    world
}

#[test]
fn a_pools_template_is_compared_field_by_field() {
    let mut world = pooled();
    world.edit(POOL, &json!({"weight": 5, "disruption": {"budgets": [{"nodes": "1"}]}, "template": {"spec": {"expireAfter": "60m"}}}));
    assert_eq!(world.reason("a"), "InSync");
    world.edit(POOL, &json!({"template": {"metadata": {"labels": {"team": "a"}}}}));
    assert_eq!(world.findings("a"), [r#"NodePoolDrifted: template.metadata.labels.team is "absent", expected "a""#]);
}

#[test]
fn requirements_mean_what_they_mean_to_karpenter() {
    let rule = |key: &str, operator: &str, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
    for (rules, actual) in [
        (vec![rule("cpus", "In", &["2", "4"]), rule("beta.kubernetes.io/arch", "In", &["amd64"])], None),
        (
            vec![
                rule("cpus", "Gt", &["3"]),
                rule("cpus", "Lt", &["10"]),
                rule("cpus", "Gte", &["4"]),
                rule("cpus", "Lte", &["4"]),
            ],
            None,
        ),
        (vec![rule("gpu", "NotIn", &["a"]), rule("gpu", "Exists", &[]), rule("spot", "DoesNotExist", &[])], None),
        (vec![rule("cpus", "Gt", &["4"])], Some("4")),
        (vec![rule("cpus", "NotIn", &["4"])], Some("4")),
        (vec![rule("cpus", "DoesNotExist", &[])], Some("4")),
        (vec![rule("kubernetes.io/arch", "Lt", &["4"])], Some("amd64")),
        (vec![rule("team", "Exists", &[])], Some("label absent")),
        (vec![rule("team", "In", &["a"])], Some("label absent")),
    ] {
        let mut world = pooled();
        world.edit(POOL, &json!({"template": {"spec": {"requirements": rules}}}));
        let verdict = world.verdict("a");
        assert_eq!(verdict.findings.first().map(|finding| &*finding.actual), actual, "{rules:?}");
        assert_eq!(verdict.reason(), actual.map_or("InSync", |_| "RequirementsDrifted"));
    }
}

#[test]
fn a_zone_has_several_names_and_no_zone_has_two_spellings() {
    const ZONE: &str = "topology.kubernetes.io/zone";
    const DISK: &str = "topology.disk.csi.azure.com/zone";
    for (key, operator, wanted, labels, reason) in [
        (DISK, "In", "", json!({ZONE: "0"}), "InSync"),
        (DISK, "In", "", json!({DISK: "0"}), "InSync"),
        (DISK, "In", "0", json!({DISK: ""}), "InSync"),
        (ZONE, "In", "0", json!({DISK: ""}), "InSync"),
        ("csi.hetzner.cloud/location", "In", "nbg1", json!({ZONE: "nbg1"}), "InSync"),
        ("kubernetes.io/os", "In", "linux", json!({"beta.kubernetes.io/os": "linux"}), "InSync"),
        (DISK, "NotIn", "", json!({ZONE: "0"}), "RequirementsDrifted"),
        (DISK, "In", "", json!({ZONE: "westus2-1"}), "RequirementsDrifted"),
        ("tier", "In", "", json!({"tier": "0"}), "RequirementsDrifted"),
    ] {
        let mut world = pooled();
        world.merge(Feed::Claims, "a", &json!({"metadata": {"labels": labels}}));
        let rules = json!([{"key": key, "operator": operator, "values": [wanted]}]);
        world.edit(POOL, &json!({"template": {"spec": {"requirements": rules}}}));
        assert_eq!(world.reason("a"), reason, "{rules} against {labels}");
    }
}

#[test]
fn karpenters_reason_passes_through_or_is_an_advisory() {
    let mut world = pooled();
    world.set_condition("a", "Drifted", Some("SubnetDrift"));
    assert_eq!(world.findings("a"), ["SubnetDrift: reported by Karpenter"]);
    world.set_condition("a", "Drifted", Some("NodeClassDrift"));
    let verdict = world.verdict("a");
    assert!(
        verdict.reason() == "InSync" && verdict.advisories[0].1.contains("Karpenter reports NodeClassDrift"),
        "{verdict:?}"
    );
}

#[test]
fn a_revert_is_one_write_though_karpenter_agrees_a_moment_later() {
    let mut world = pooled();
    world.edit(AKS, &json!({"maxPods": 1}));
    world.reconcile();
    world.set_condition("a", "Drifted", Some("NodeClassDrift"));
    assert_eq!(world.reconcile(), 0);
    world.edit(AKS, &json!({"maxPods": null}));
    assert_eq!(world.reconcile(), 1);
    world.set_condition("a", "Drifted", None);
    assert_eq!(world.reconcile(), 0);
}

#[test]
fn drifted_is_ours_only_where_karpenter_is_not_in_charge() {
    let mut world = pooled();
    world.edit(TOY, &json!({}));
    world.launch("foreign", TOY, &json!({"metadata": {"labels": {"karpenter.sh/nodepool": "default"}}}));
    let has_drifted = |world: &mut World| {
        world.reconcile();
        ["a", "foreign"].map(|claim| world.snapshot.claim(claim).unwrap().is("Drifted"))
    };
    world.set_kubelet("a", "v1.30.0");
    world.set_kubelet("foreign", "v1.30.0");
    assert_eq!(has_drifted(&mut world), [false, true]);
    world.annotate(feed(POOL), "default", &json!({"karpenter.sh/nodepool-hash": null}));
    assert_eq!(has_drifted(&mut world), [true, true]);
    world.annotate(feed(POOL), "default", &pool_hash("1"));
    assert_eq!(has_drifted(&mut world), [false, true]);
    assert!(world.get(Feed::Claims, "a").to_string().contains("K8sVersionDrift"));
}

#[test]
fn a_scheduled_budget_alone_is_no_maintenance_window() {
    let warns = |budgets: Value| {
        false_window(&serde_json::from_value::<Vec<Budget>>(budgets).unwrap(), World::new().now).is_some()
    };
    let saturdays = json!({"nodes": "1", "reasons": ["Drifted"], "schedule": "0 3 * * sat", "duration": "2h"});
    assert!(warns(json!([saturdays])));
    assert!(warns(json!([saturdays, {"nodes": "5", "reasons": ["Empty"]}])));
    assert!(!warns(json!([saturdays, {"nodes": "10%"}])));
    assert!(!warns(json!([{"nodes": "0", "schedule": "0 9 * * mon-fri", "duration": "8h"}])));
}

#[test]
fn a_relist_changes_neither_drifted_nor_a_finding_of_karpenters() {
    let mut world = pooled();
    world.edit(TOY, &json!({}));
    world.launch("foreign", TOY, &json!({"metadata": {"labels": {"karpenter.sh/nodepool": "default"}}}));
    world.set_kubelet("foreign", "v1.30.0");
    world.set_condition("a", "Drifted", Some("ImageDrift"));
    assert_eq!(world.reason("a"), "ImageDrift");
    for feed in [feed(POOL), Feed::Policies] {
        world.snapshot.feeds.insert(feed, FeedState::Down("it is being listed again".to_owned()));
        assert_eq!(world.reconcile(), 0);
    }
}
