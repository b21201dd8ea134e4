//! Steps, approvals, the order of policies, and the taint on nodes that wait.

use crate::workload::ailing;
use nodedrift_engine::observe::Feed;
use serde_json::json;

use super::{
    fleets::{drifted, promote, state, waits, why},
    karpenter::Karpenter,
};
use crate::{
    images::{image, offer},
    world::{AKS, World},
};

#[test]
fn steps_grow_soak_and_wait_for_an_approval_that_counts_once() {
    let steps = json!([{"nodes": 1, "soak": "1m"}, {"nodes": "50%", "soak": "2m", "approval": "Manual"}]);
    let (mut world, mut karpenter) = drifted(&[("a", 4), ("b", 3)], &json!({"steps": steps}));
    for pods in [2, 3] {
        world.edit(AKS, &json!({"maxPods": pods}));
        karpenter.started.clear();
        for (seconds, started, wait) in [(60, 1, "Step"), (90, 4, "Step"), (300, 4, "AwaitingApproval")] {
            karpenter.run(&mut world, seconds);
            assert_eq!((karpenter.started.len(), waits(&mut world)), (started, vec![wait; 7 - started]));
        }
        promote(&mut world, 2);
        karpenter.run(&mut world, 100);
        assert_eq!((karpenter.started.len(), &*state(&world, "InSync").0), (7, "InSync"));
    }
}

#[test]
fn a_new_edit_starts_the_steps_again() {
    let (mut world, mut karpenter) = drifted(&[("a", 4)], &json!({"steps": [{"nodes": 2, "approval": "Manual"}]}));
    karpenter.run(&mut world, 100);
    promote(&mut world, 1);
    world.edit(AKS, &json!({"maxPods": 3}));
    karpenter.run(&mut world, 200);
    assert_eq!((karpenter.started.len(), waits(&mut world)), (4, vec!["AwaitingApproval"; 2]));
}

#[test]
fn steps_that_shrink_and_cycles_are_invalid() {
    for (rollout, problem) in [
        (json!({"steps": [{"nodes": 3}, {"nodes": "50%"}, {"nodes": 2}]}), "step 3 must have more nodes than step 1"),
        (json!({"steps": [{"nodes": "100%"}, {"nodes": 2}]}), "step 2 must have more nodes than step 1"),
        (json!({"after": [{"policy": "prod"}]}), "a cycle: prod after prod"),
        (json!({"after": [{"policy": "staging"}]}), "a cycle: prod after staging after prod"),
    ] {
        let (mut world, _) = drifted(&[("a", 1)], &rollout);
        world.merge(Feed::Policies, "staging", &json!({"spec": {"rollout": {"after": [{"policy": "prod"}]}}}));
        assert_eq!(waits(&mut world), ["InvalidPolicy"]);
        assert!(state(&world, "Valid").1.contains(problem), "{:?}", state(&world, "Valid"));
    }
}

/// `prod` has the pool `a`, and comes five minutes after `staging`, which has `b`.
fn staged(staging_is_paused: bool) -> (World, Karpenter) {
    let (mut world, karpenter) = Karpenter::fleet(&[("a", 1), ("b", 1)]);
    let of_pool = |pool| {
        let selector = json!({"matchLabels": {"karpenter.sh/nodepool": pool}});
        json!({"action": "Remediate", "selector": selector, "rollout": {"canary": {"nodes": 0}}})
    };
    world.policy(&of_pool("a"));
    world.policy(&json!({"rollout": {"after": [{"policy": "staging", "soak": "5m"}]}}));
    world.merge(Feed::Policies, "staging", &json!({"spec": of_pool("b")}));
    world.merge(Feed::Policies, "staging", &json!({"spec": {"paused": staging_is_paused}}));
    world.roll();
    world.pass(3_600);
    (world, karpenter)
}

#[test]
fn production_gets_a_change_only_after_staging_has_run_it_for_the_soak() {
    type Change = fn(&mut World);
    let changes: [(Change, &str); 3] = [
        (|world| world.edit(AKS, &json!({"maxPods": 2})), "been in sync"),
        (
            |world| world.names(&Feed::Nodes).iter().for_each(|node| world.set_kubelet(node, "v1.33.0")),
            "run Kubernetes v1.34.3",
        ),
        (
            |world| {
                for claim in world.names(&Feed::Claims) {
                    world.merge(Feed::Claims, &claim, &json!({"status": {"imageID": image("1.0.0")}}));
                }
                world.publish(AKS, "ImagesReady", &json!({"images": [offer(&image("2.0.0"), "amd64")]}));
            },
            "run 2.0.0",
        ),
    ];
    for (change, what) in changes {
        let (mut world, mut karpenter) = staged(false);
        change(&mut world);
        karpenter.run(&mut world, 280);
        let wait = why(&mut world, "a-1");
        assert!(wait.contains(&format!("DriftPolicy/staging goes first, and will have {what} for 5m")), "{wait}");
        world.start();
        karpenter.run(&mut world, 60);
        assert_eq!(karpenter.started, ["b-2", "a-1"]);
    }
}

#[test]
fn a_staging_that_is_behind_or_missing_proves_nothing() {
    let (mut world, mut karpenter) = staged(true);
    world.edit(AKS, &json!({"maxPods": 2}));
    karpenter.run(&mut world, 400);
    assert!(why(&mut world, "a-1").ends_with("is not in sync"));
    world.delete(Feed::Policies, "staging");
    assert!(why(&mut world, "a-1").ends_with("does not exist"));
}

#[test]
fn waiting_nodes_are_tainted_while_the_rollout_moves_and_keep_their_own_taints() {
    let (mut world, _) = drifted(&[("a", 2)], &json!({"avoidDrifted": true}));
    let (own, ours) = (
        json!({"key": "gpu", "effect": "NoSchedule"}),
        json!({"key": "nodedrift.dev/drifted", "effect": "PreferNoSchedule"}),
    );
    world.merge(Feed::Nodes, "a-2", &json!({"spec": {"taints": [own]}}));
    world.merge(Feed::Nodes, "a-1", &json!({"spec": {}}));
    let taints = |world: &mut World| {
        world.roll();
        json!(["a-1", "a-2"].map(|node| &world.get(Feed::Nodes, node)["spec"]["taints"]))
    };
    assert_eq!(taints(&mut world), json!([[ours], [own, ours]]));
    world.policy(&json!({"paused": true}));
    assert_eq!(taints(&mut world), json!([[], [own]]));
}

#[test]
fn no_step_passes_while_a_halted_rollout_has_nothing_to_do() {
    let (mut world, mut karpenter) =
        drifted(&[("a", 3)], &json!({"steps": [{"nodes": 1, "soak": "1h"}], "nodeTimeout": "30s"}));
    karpenter.no_capacity.insert("a");
    karpenter.run(&mut world, 60);
    karpenter.no_capacity.clear();
    for pods in [1, 2] {
        world.edit(AKS, &json!({"maxPods": pods}));
        karpenter.run(&mut world, 30);
    }
    world.annotate(Feed::Policies, "prod", &json!({"nodedrift.dev/resumed": "once"}));
    karpenter.run(&mut world, 200);
    assert_eq!(karpenter.started.len(), 1);
}

#[test]
fn turning_back_after_a_halt_does_not_wait_for_staging() {
    let (mut world, mut karpenter) = staged(false);
    karpenter.launch(&mut world, "a", "0");
    karpenter.run(&mut world, 10);
    world.edit(AKS, &json!({"maxPods": 2}));
    world.workload.pods.insert("a-5".into(), vec![ailing("web", "CrashLoopBackOff")]);
    karpenter.run(&mut world, 400);
    assert!(world.ledger().halt.is_some());
    world.edit(AKS, &json!({"maxPods": 1}));
    world.annotate(Feed::Policies, "prod", &json!({"nodedrift.dev/resumed": "once"}));
    karpenter.run(&mut world, 30);
    assert!(karpenter.started.contains(&"a-5".to_owned()));
}
