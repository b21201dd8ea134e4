//! Rollouts under other versions of Karpenter, and while the control plane is behind its nodes.

use nodedrift_engine::{karpenter::Release, model::image::kubernetes_in, observe::Feed};
use serde_json::json;

use super::{
    fleets::{gated, held, state, waits, why},
    karpenter::Karpenter,
};
use crate::world::{AKS, World, feed};

#[test]
fn the_release_is_told_from_the_columns_of_karpenters_and_azures_crds() {
    for (columns, release) in [
        ("Type Capacity Zone Node Ready Age ID NodePool NodeClass", Release::TooOld),
        ("Type Capacity Zone Node Ready Age ImageID ID NodePool NodeClass", Release::Supported),
        ("Type Capacity Zone Node Ready Age NodePool NodeClass Drifted", Release::Supported),
        ("Node Class Drifted Reason Age", Release::Unknown),
    ] {
        assert_eq!(Release::of_columns(&columns.split(' ').map(str::to_owned).collect::<Vec<_>>()), release);
    }
}

#[test]
fn nothing_starts_under_a_karpenter_that_does_not_mark_what_it_starts_on() {
    let (mut world, mut karpenter) = gated(&json!({}));
    world.snapshot.karpenter = Release::TooOld;
    karpenter.run(&mut world, 60);
    assert!(karpenter.started.is_empty() && state(&world, "Valid").1.contains("Karpenter 1.0 or 1.1"));
}

#[test]
fn where_karpenter_passes_over_empty_nodes_another_goes_first() {
    let (mut world, mut karpenter) = Karpenter::fleet(&[("a", 14)]);
    world.policy(&json!({"action": "Remediate"}));
    world.roll();
    karpenter.passes_over_empty = true;
    world.workload.pods.extend((1..=13).map(|number| (format!("a-{number}"), Vec::new())));
    Karpenter::edit_pool(&mut world, "a", 1);
    karpenter.run(&mut world, 180);
    assert_eq!(karpenter.started, ["a-14"]);
    assert!(why(&mut world, "a-2").starts_with("Blocked: Karpenter does not start on the pool's empty nodes"));
    karpenter.run(&mut world, 2_400);
    assert_eq!(world.ledger().halt, None);
}

#[test]
fn an_empty_node_is_not_given_up_for_our_own_downtime_and_keeps_no_holds_once_it_is() {
    let (mut world, mut karpenter) = Karpenter::fleet(&[("a", 3)]);
    world.policy(&json!({"action": "Remediate"}));
    karpenter.passes_over_empty = true;
    world.workload.pods.insert("a-1".to_owned(), Vec::new());
    world.set_kubelet("a-1", "v1.33.0");
    karpenter.run(&mut world, 10);
    world.pass(300);
    world.start();
    karpenter.run(&mut world, 60);
    assert_eq!((world.ledger().changes[0].blocked.len(), held(&world).len()), (0, 2));
    karpenter.run(&mut world, 60);
    assert_eq!((world.ledger().changes[0].blocked.len(), held(&world).len()), (1, 0));
}

/// What the Azure provider does: its class learns of the server's version up to a quarter of an hour late.
#[test]
fn a_canary_of_the_old_version_does_not_stand_for_the_new_one() {
    let (mut world, mut karpenter) = Karpenter::fleet(&[("a", 3)]);
    let launches = |world: &mut World, version| {
        world.merge(feed(AKS), "default", &json!({"status": {"kubernetesVersion": version}}));
    };
    launches(&mut world, "1.34.1");
    karpenter.kubelet = "v1.34.1";
    world.names(&Feed::Nodes).iter().for_each(|node| world.set_kubelet(node, "v1.34.1"));
    world.policy(&json!({"action": "Remediate", "rollout": {"canary": {"soak": "2m"}}}));
    world.edit(AKS, &json!({"maxPods": 2}));
    karpenter.run(&mut world, 240);
    assert_eq!((karpenter.started.len(), waits(&mut world)), (3, vec!["WouldNotCure"; 3]));

    launches(&mut world, "1.34.3");
    karpenter.kubelet = "v1.34.3";
    karpenter.run(&mut world, 100);
    assert_eq!((karpenter.started.len(), waits(&mut world)), (4, vec!["Canary"; 2]));
}

/// Every kubelet is of 1.35, and the server of 1.34.
fn ahead() -> (World, Karpenter) {
    let (mut world, karpenter) = Karpenter::fleet(&[("a", 3)]);
    let rollout = json!({
        "windows": [{"schedule": "0 0 29 2 *", "duration": "1m"}], "interval": "1h", "after": [{"policy": "staging"}],
        "steps": [{"nodes": 1, "soak": "1h", "approval": "Manual"}], "health": {"queries": [{"name": "a", "query": "b"}]},
    });
    world.policy(&json!({"action": "Remediate", "rollout": rollout}));
    world.names(&Feed::Nodes).iter().for_each(|node| world.set_kubelet(node, "v1.35.1"));
    (world, karpenter)
}

#[test]
fn nodes_ahead_of_the_server_wait_only_for_each_other() {
    let (mut world, mut karpenter) = ahead();
    for _ in 0..9 {
        karpenter.run(&mut world, 10);
        assert!(karpenter.replacing.len() <= 1);
    }
    assert_eq!((karpenter.started.len(), &*state(&world, "InSync").0), (3, "InSync"));
}

#[test]
fn a_pause_stops_even_those_and_nodes_behind_the_server_keep_the_pace() {
    let (mut world, mut karpenter) = ahead();
    world.policy(&json!({"paused": true}));
    world.set_kubelet("a-1", "v1.33.0");
    karpenter.run(&mut world, 60);
    assert_eq!(karpenter.started, [""; 0]);
    world.policy(&json!({"paused": false}));
    karpenter.run(&mut world, 90);
    assert_eq!((karpenter.started.join(" "), waits(&mut world)), ("a-2 a-3".to_owned(), vec!["WindowClosed"]));
}

#[test]
fn no_node_is_replaced_by_one_that_would_be_ahead_of_the_server() {
    let (mut world, mut karpenter) = gated(&json!({}));
    for (launches, started) in [("1.35.0", 0), ("1.34.3", 3)] {
        world.merge(feed(AKS), "default", &json!({"status": {"kubernetesVersion": launches}}));
        karpenter.run(&mut world, 100);
        assert_eq!((karpenter.started.len(), waits(&mut world)), (started, vec!["AwaitingControlPlane"; 3 - started]));
    }
}

#[test]
fn the_version_in_an_images_name_is_that_of_kubernetes() {
    for (name, minor) in [
        ("amazon-eks-node-al2023-x86_64-standard-1.34-v20260101", Some(34)),
        ("amazon-eks-node-al2023-arm64-nvidia-1.34-*", Some(34)),
        ("amazon-eks-gpu-node-1.30-v20240928", Some(30)),
        ("bottlerocket-aws-k8s-1.33-x86_64-v1.50.0-1234abcd", Some(33)),
        ("Windows_Server-2022-English-Core-EKS_Optimized-1.34-2026.01.13", Some(34)),
        ("ubuntu-eks/k8s_1.34/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-20260101", Some(34)),
        ("/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/recommended/image_id", Some(34)),
        ("golden-base-1.52-20260101", None),
        ("k8s-node-v1.50.0", None),
    ] {
        assert_eq!(kubernetes_in(name), minor.map(|minor| (1, minor)), "{name}");
    }
}
