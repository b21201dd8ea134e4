//! Nodes with no claim: their groups, and what is found by comparing them.

use nodedrift_engine::{
    detect::unclaimed::{NodeVerdict, judge_unclaimed},
    observe::Feed,
    value::Support,
};
use serde_json::{Value, json};

use crate::world::{AKS, World};

const AKS_POOL: &str = "kubernetes.azure.com/agentpool";
const AKS_IMAGE: &str = "kubernetes.azure.com/node-image-version";
const EKS_GROUP: &str = "eks.amazonaws.com/nodegroup";
const EKS_IMAGE: &str = "eks.amazonaws.com/nodegroup-image";

fn add(world: &mut World, name: &str, labels: &Value, info: &Value) {
    let mut node_info = json!({"kubeletVersion": "v1.34.3", "architecture": "amd64", "operatingSystem": "linux"});
    json_patch::merge(&mut node_info, info);
    world.merge(Feed::Nodes, name, &json!({"metadata": {"labels": labels}, "status": {"nodeInfo": node_info}}));
}

fn each<T>(world: &World, read: impl Fn(&NodeVerdict) -> T) -> Vec<T> {
    judge_unclaimed(&world.snapshot, None, world.now).judged.iter().map(read).collect()
}

fn reasons(world: &World) -> Vec<String> {
    each(world, |judged| judged.verdict.reason().to_owned())
}

fn advisories(world: &World) -> Vec<String> {
    each(world, |judged| judged.verdict.advisories.iter().map(|(_, text)| &**text).collect::<Vec<_>>().join("; "))
}

/// One group, whose nodes are created a minute apart.
fn with_images(label: &str, images: &[&str]) -> World {
    let mut world = World::new();
    for (at, image) in images.iter().enumerate() {
        add(&mut world, &format!("n{at}"), &json!({label: image}), &json!({}));
        world.pass(60);
    }
    world
}

#[test]
fn each_tool_names_its_groups() {
    let mut world = World::new();
    let cases = [
        (json!({AKS_POOL: "system", "team": "blue"}), "system"),
        (json!({EKS_GROUP: "managed", "alpha.eksctl.io/nodegroup-name": "other"}), "managed"),
        (json!({"cloud.google.com/gke-nodepool": "default-pool"}), "default-pool"),
        (json!({"kops.k8s.io/instancegroup": "masters", "node-role.kubernetes.io/control-plane": ""}), "masters"),
        (json!({"alpha.eksctl.io/nodegroup-name": "self-managed"}), "self-managed"),
        (json!({"node-role.kubernetes.io/control-plane": ""}), "control-plane"),
        (json!({}), "workers"),
        (json!({}), "md-0-x7k2p"),
    ];
    for (at, (labels, _)) in cases.iter().enumerate() {
        add(&mut world, &at.to_string(), labels, &json!({}));
    }
    world.annotate(Feed::Nodes, "7", &json!({"cluster.x-k8s.io/owner-name": "md-0-x7k2p"}));
    assert_eq!(each(&world, |judged| judged.group.to_owned()), cases.map(|(_, group)| group));
    let by_team = judge_unclaimed(&world.snapshot, Some("team"), world.now).judged;
    assert_eq!([by_team[0].group, by_team[1].group], ["blue", "managed"]);
}

#[test]
fn nodes_that_are_claimed_virtual_or_leaving_are_left_out() {
    let mut world = World::new();
    world.launch("claimed", AKS, &json!({}));
    add(&mut world, "fargate", &json!({"eks.amazonaws.com/compute-type": "fargate"}), &json!({}));
    add(&mut world, "aci", &json!({"type": "virtual-kubelet"}), &json!({"kubeletVersion": "v1.25.0-vk-azure-aci"}));
    add(&mut world, "leaving", &json!({}), &json!({}));
    world.merge(Feed::Nodes, "leaving", &json!({"metadata": {"deletionTimestamp": world.now}}));
    add(&mut world, "plain", &json!({}), &json!({}));
    assert_eq!(each(&world, |judged| judged.node.meta.name.to_string()), ["plain"]);
    assert_eq!(judge_unclaimed(&world.snapshot, None, world.now).virtual_nodes.len(), 2);
}

#[test]
fn the_kubelet_is_compared_with_the_server_and_the_skew_policy() {
    let too_old = |behind, allowed| Some(Support::TooOld { behind, allowed });
    for (server, kubelet, reason, support) in [
        ("v1.34.3", "v1.34.3", "InSync", Some(Support::Supported)),
        ("v1.34.3", "v1.34.1", "K8sVersionDrift", Some(Support::Supported)),
        ("v1.34.3-eks-473151a", "v1.34.1-eks-677bac1", "InSync", Some(Support::Supported)),
        ("v1.34.3", "v1.31.9", "K8sVersionDrift", Some(Support::Supported)),
        ("v1.34.3", "v1.30.9", "K8sVersionDrift", too_old(4, 3)),
        ("v1.27.0", "v1.24.0", "K8sVersionDrift", too_old(3, 2)),
        ("v1.34.3", "v1.35.0", "K8sVersionDrift", Some(Support::TooNew)),
        ("v1.34.3", "", "NodeNotRegistered", None),
        ("v1.34.3", "latest", "InvalidVersion", None),
    ] {
        let mut world = World::new();
        world.snapshot.server.settled = Some(server.parse().unwrap());
        add(&mut world, "a", &json!({}), &json!({"kubeletVersion": kubelet}));
        assert_eq!((&*reasons(&world)[0], each(&world, |judged| judged.support)[0]), (reason, support), "{kubelet}");
        let is_told = advisories(&world)[0].contains("outside the skew policy");
        assert_eq!(is_told, support.is_some_and(|support| support != Support::Supported));
    }
}

#[test]
fn a_server_that_is_changing_or_silent_makes_no_finding() {
    let mut world = World::new();
    add(&mut world, "a", &json!({}), &json!({}));
    world.snapshot.server.contender = Some("v1.35.0".parse().unwrap());
    assert_eq!(reasons(&world), ["ServerVersionSettling"]);
    world.snapshot.server.error = Some("refused".to_owned());
    assert_eq!(reasons(&world), ["ServerVersionUnknown"]);
}

#[test]
fn an_image_with_a_version_is_newer_by_that_whenever_its_node_was_created() {
    for [newer, older] in [
        ["AKSUbuntu-2204gen2containerd-202602.13.0", "AKSUbuntu-2204gen2containerd-202601.27.0"],
        ["AKSAzureLinux-V3gen2-202602.13.10", "AKSAzureLinux-V3gen2-202602.13.9"],
        ["AKSUbuntu-2204gen2containerd-202601.27.0-2026.02.15", "AKSUbuntu-2204gen2containerd-202601.27.0"],
        ["AKSUbuntu-1804containerd-202307.04.0", "AKSUbuntu-1804containerd-2023.01.10"],
        ["AKSWindows-2022-containerd-20348.4773.260211", "AKSWindows-2022-containerd-20348.4648.260114"],
    ] {
        let world = with_images(AKS_IMAGE, &[newer, older]);
        let findings =
            each(&world, |judged| judged.verdict.findings.iter().map(ToString::to_string).collect::<String>());
        assert_eq!(findings, [String::new(), format!(r#"ImageVersionDrift: image is "{older}", expected "{newer}""#)]);
    }
}

#[test]
fn an_image_with_no_version_or_of_another_family_is_newer_by_its_latest_node() {
    let [drifted, fine] = ["ImageVersionDrift", "InSync"];
    assert_eq!(reasons(&with_images(EKS_IMAGE, &["ami-0f", "ami-0f", "ami-01"])), [drifted, drifted, fine]);
    for [from, to] in [
        ["AKSUbuntu-2204gen2containerd-202602.13.0", "AKSAzureLinux-V3gen2-202601.27.0"],
        ["AKSUbuntu-2204gen2containerd-202602.13.0", "AKSUbuntu-2404gen2containerd-202602.13.0"],
    ] {
        assert_eq!(reasons(&with_images(AKS_IMAGE, &[from, to])), [drifted, fine]);
    }
    // The update was rolled back.
    assert_eq!(reasons(&with_images(EKS_IMAGE, &["ami-0f", "ami-01", "ami-0f"])), [fine, drifted, fine]);

    let mut world = with_images(EKS_IMAGE, &["ami-0a"]);
    for (name, image) in [("n1", "ami-0b"), ("n2", "ami-0c")] {
        add(&mut world, name, &json!({EKS_IMAGE: image}), &json!({}));
    }
    assert_eq!(reasons(&world), [drifted, "ImageUnknown", "ImageUnknown"]);
}

#[test]
fn groups_architectures_and_systems_are_compared_apart() {
    let mut world = World::new();
    for (name, group, info) in [
        ("a", "one", json!({})),
        ("b", "one", json!({"architecture": "arm64"})),
        ("c", "one", json!({"operatingSystem": "windows"})),
        ("d", "two", json!({})),
    ] {
        add(&mut world, name, &json!({EKS_GROUP: group, EKS_IMAGE: format!("ami-0{name}")}), &info);
        world.merge(Feed::Nodes, name, &json!({"status": {"nodeInfo": {"kernelVersion": name}}}));
        world.pass(60);
    }
    assert_eq!(reasons(&world), ["InSync"; 4]);
    assert_eq!(advisories(&world), [""; 4]);
}

#[test]
fn the_odd_nodes_out_get_advisories_and_stay_in_sync() {
    let mut world = World::new();
    for (name, kernel, runtime) in
        [("a", "6.8.0-1", "1.7"), ("b", "6.8.0-1", "1.7"), ("c", "6.8.0-2", "2.0"), ("d", "6.8.0-1", "2.0")]
    {
        add(&mut world, name, &json!({}), &json!({"kernelVersion": kernel, "containerRuntimeVersion": runtime}));
        world.pass(60);
    }
    let kernel = "kernel is 6.8.0-1, and 6.8.0-2 on 1 of 4 nodes";
    let both = format!("{kernel}; runtime is 1.7, and 2.0 on 2 of 4 nodes");
    assert_eq!(advisories(&world), [&*both, &both, "", kernel]);
    assert_eq!(reasons(&world), ["InSync"; 4]);
}

#[test]
fn an_image_whose_name_dates_it_is_advised_on_after_ninety_days() {
    // It is 2026-03-02.
    for (image, os, date) in [
        ("AKSUbuntu-2204gen2containerd-202512.01.0", "", Some("2025-12-01")),
        ("AKSUbuntu-2204gen2containerd-202512.02.0", "", None),
        ("AKSUbuntu-2204gen2containerd-202510.27.0-2026.02.01", "", None),
        ("AKSUbuntu-1804gen2containerd-2021.07.03", "", Some("2021-07-03")),
        ("AKSWindows-2022-containerd-20348.2655.240814", "", Some("2024-08-14")),
        ("ami-0a20240624b", "Amazon Linux 2023.5.20240624", Some("2024-06-24")),
        ("ami-20240624", "Ubuntu 22.04.4 LTS", None),
        ("", "Talos (v1.9.5)", None),
    ] {
        let mut world = World::new();
        add(&mut world, "a", &json!({AKS_IMAGE: image}), &json!({"osImage": os}));
        let advice = advisories(&world).remove(0);
        assert_eq!(advice.split_once(" dates from ").map(|(_, rest)| &rest[..10]), date, "{image} {os}");
    }
}

#[test]
fn an_image_that_is_ahead_of_the_server_is_not_the_target() {
    let mut world = with_images(EKS_IMAGE, &["ami-01"]);
    add(&mut world, "n1", &json!({EKS_IMAGE: "ami-02"}), &json!({"kubeletVersion": "v1.35.0"}));
    assert_eq!(each(&world, |judged| judged.verdict.findings.is_empty()), [true, false]);
}

#[test]
fn the_older_system_is_named_even_where_most_run_it() {
    let mut world = World::new();
    for (name, os) in [("a", "Ubuntu 22.04.10 LTS"), ("b", "Ubuntu 22.04.9 LTS"), ("c", "Ubuntu 22.04.9 LTS")] {
        add(&mut world, name, &json!({}), &json!({"osImage": os}));
    }
    let older = "os is Ubuntu 22.04.9 LTS, and Ubuntu 22.04.10 LTS on 1 of 3 nodes";
    assert_eq!(advisories(&world), ["", older, older]);
}
