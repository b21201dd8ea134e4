//! Who goes when, and when it all stops.

use super::fleets::{drifted, handed_over, state, waits};
use crate::{workload::pod, world::condition};
use nodedrift_api::ledger::Phase;
use nodedrift_engine::{
    observe::Feed,
    write::{Purpose, Target},
};
use serde_json::json;

use super::karpenter::{HASH, Karpenter, pool_of};
use crate::{
    images::{image, offer},
    providers::pool_hash,
    world::{AKS, POOL, World, feed},
};

#[test]
fn nothing_is_replaced_without_a_policy_that_remediates() {
    let (mut world, _) = Karpenter::fleet(&[("a", 1)]);
    world.edit(AKS, &json!({"maxPods": 2}));
    assert_eq!(waits(&mut world), ["NoPolicy"]);
    world.policy(&json!({}));
    assert_eq!(waits(&mut world), ["Observing"]);
    world.policy(&json!({"action": "Remediate", "rollout": {"reasons": ["K8sVersionDrift"]}}));
    assert_eq!((waits(&mut world), handed_over(&world)), (vec!["ReasonNotSelected"], vec![]));
}

#[test]
fn a_percentage_rounds_down_and_the_time_left_is_estimated() {
    let (mut world, mut karpenter) = drifted(&[("a", 9)], &json!({"maxUnavailable": "30%"}));
    karpenter.run(&mut world, 20);
    let status = &world.snapshot.policies[0].status;
    assert_eq!(
        (status.in_progress, status.rollout.completed, status.estimated_time_left.as_deref()),
        (2, 2, Some("40s"))
    );
    karpenter.run(&mut world, 100);
    assert_eq!((karpenter.started.len(), &*state(&world, "InSync").0), (9, "InSync"));
}

#[test]
fn the_canary_soaks_before_any_other_starts() {
    let (mut world, mut karpenter) = drifted(&[("a", 4)], &json!({"maxUnavailable": 3, "canary": {"soak": "2m"}}));
    karpenter.run(&mut world, 120);
    assert_eq!((karpenter.started.len(), waits(&mut world)), (1, vec!["Canary"; 3]));
    karpenter.run(&mut world, 30);
    assert_eq!(karpenter.started.len(), 4);
}

#[test]
fn a_canary_fails_on_a_blip_of_its_node_or_of_a_daemon() {
    let ready = |world: &World| json!({"conditions": [condition("Ready", "", world.now)]});
    let daemon = |world: &World| {
        let metadata = json!({"ownerReferences": [{"kind": "DaemonSet", "controller": true}]});
        vec![pod("cni", &json!({"metadata": metadata, "status": ready(world)}))]
    };
    for of_daemon in [false, true] {
        let (mut world, mut karpenter) = drifted(&[("a", 2)], &json!({"canary": {}}));
        world.workload.pods.insert("a-3".into(), daemon(&world));
        karpenter.run(&mut world, 60);
        assert_eq!(world.ledger().slots[0].phase, Phase::Soaking);
        // It is Ready again by the time that we look.
        if of_daemon {
            world.workload.pods.insert("a-3".into(), daemon(&world));
        } else {
            world.merge(Feed::Nodes, "a-3", &json!({"status": ready(&world)}));
        }
        world.roll();
        assert_eq!(state(&world, "Halted").0, "CanaryFailed");
    }
}

#[test]
fn a_canary_that_never_comes_up_halts_until_resumed() {
    let (mut world, mut karpenter) =
        drifted(&[("a", 3)], &json!({"canary": {"soak": "10s"}, "nodeTimeout": "1m", "maxFailures": 5}));
    karpenter.sick = true;
    karpenter.run(&mut world, 100);
    karpenter.sick = false;
    karpenter.run(&mut world, 100);
    assert_eq!((&*state(&world, "Halted").0, karpenter.started.len()), ("CanaryFailed", 1));
    world.annotate(Feed::Policies, "prod", &json!({"nodedrift.dev/resumed": "once"}));
    karpenter.run(&mut world, 150);
    assert_eq!(state(&world, "InSync").0, "InSync");
}

#[test]
fn a_replacement_that_is_drifted_again_halts_after_the_first() {
    for later in [false, true] {
        let (mut world, mut karpenter) = Karpenter::fleet(&[("a", 3)]);
        world
            .names(&Feed::Nodes)
            .iter()
            .take(if later { 1 } else { 3 })
            .for_each(|node| world.set_kubelet(node, "v1.33.0"));
        world.policy(&json!({"action": "Remediate"}));
        karpenter.kubelet = if later { "v1.34.3" } else { "v1.33.0" };
        karpenter.run(&mut world, 60);
        world.pass(3_600);
        world.start();
        world.set_kubelet("a-4", "v1.33.0");
        karpenter.run(&mut world, 60);
        assert_eq!((&*state(&world, "Halted").0, karpenter.started.len()), ("ReplacementDrifted", 1));
    }
}

#[test]
fn a_second_edit_is_no_loop() {
    let (mut world, mut karpenter) = drifted(&[("a", 2)], &json!({}));
    for pods in [3, 2, 3] {
        karpenter.run(&mut world, 30);
        world.edit(AKS, &json!({"maxPods": pods}));
    }
    karpenter.run(&mut world, 100);
    assert_eq!((world.ledger().halt, &*state(&world, "InSync").0), (None, "InSync"));
}

#[test]
fn a_replacement_launched_between_an_edit_and_its_revert_is_no_loop() {
    for rollout in [json!({}), json!({"canary": {"soak": "10s"}})] {
        let (mut world, mut karpenter) = drifted(&[("a", 2)], &rollout);
        world.roll();
        world.pass(5);
        world.edit(AKS, &json!({"maxPods": 3}));
        Karpenter::detect(&mut world);
        assert_eq!(karpenter.disrupt(&mut world).len(), 1);
        world.pass(5);
        world.edit(AKS, &json!({"maxPods": 2}));
        karpenter.run(&mut world, 200);
        assert_eq!((world.ledger().halt, &*state(&world, "InSync").0), (None, "InSync"));
    }
}

#[test]
fn a_pool_without_capacity_makes_way_and_then_times_out() {
    let (mut world, mut karpenter) = Karpenter::fleet(&[("a", 2), ("b", 2)]);
    world.plain_policy(&json!({"rollout": {"nodeTimeout": "5m"}}));
    karpenter.no_capacity.insert("a");
    for pool in ["a", "b"] {
        world
            .names(&Feed::Nodes)
            .iter()
            .filter(|node| pool_of(node) == pool)
            .for_each(|node| world.set_kubelet(node, "v1.33.0"));
        karpenter.run(&mut world, 150);
    }
    assert_eq!((&karpenter.started, world.ledger().halt), (&vec!["b-3".to_owned(), "b-4".to_owned()], None));
    karpenter.run(&mut world, 300);
    assert_eq!((&*state(&world, "Halted").0, handed_over(&world)), ("TooManyFailures", vec![]));
}

#[test]
fn one_zone_is_finished_before_the_next() {
    let (mut world, mut karpenter) = drifted(&[("a", 4)], &json!({"maxUnavailable": 4, "oneZoneAtATime": true}));
    world.roll();
    assert_eq!(
        (handed_over(&world), waits(&mut world)),
        (vec!["a-1".to_owned(), "a-3".to_owned()], vec!["OtherZone"; 2])
    );
    karpenter.run(&mut world, 60);
    assert_eq!(karpenter.started.len(), 4);
}

#[test]
fn a_hand_off_is_taken_back_whenever_its_ground_goes() {
    type Change = fn(&mut World);
    let changes: [Change; 6] = [
        |world| world.annotate(Feed::Policies, "prod", &json!({"nodedrift.dev/paused": "by hand"})),
        |world| world.annotate(Feed::ConfigMap, "nodedrift", &json!({"nodedrift.dev/paused": "{}"})),
        |world| world.pass(120),
        |world| world.edit(AKS, &json!({"maxPods": 1})),
        |world| world.delete(feed(AKS), "default"),
        |world| world.delete(Feed::Policies, "prod"),
    ];
    for change in changes {
        let (mut world, _) = drifted(
            &[("a", 1)],
            &json!({"windows": [{"schedule": "0 13 * * *", "duration": "2m", "timeZone": "Europe/Berlin"}]}),
        );
        let before = {
            world.reconcile();
            world.get(Feed::Claims, "a-1")["metadata"]["annotations"].clone()
        };
        world.roll();
        Karpenter::detect(&mut world);
        assert_eq!((handed_over(&world).len(), world.findings("a-1").len()), (1, 1));
        change(&mut world);
        world.roll();
        assert_eq!(world.get(Feed::Claims, "a-1")["metadata"]["annotations"], before);
    }
}

#[test]
fn after_karpenters_hash_version_moves_the_pools_hash_is_put_back() {
    let (mut world, _) = drifted(&[("a", 1)], &json!({}));
    world.roll();
    let version = json!({"karpenter.sh/nodepool-hash-version": "v4"});
    world.annotate(feed(POOL), "a", &pool_hash("999"));
    world.annotate(feed(POOL), "a", &version);
    world.annotate(Feed::Claims, "a-1", &version);
    world.policy(&json!({"paused": true}));
    world.roll();
    assert_eq!(world.get(Feed::Claims, "a-1")["metadata"]["annotations"][HASH], "999");
}

#[test]
fn a_hand_off_that_is_ignored_or_refused_is_reported() {
    let (mut world, _) = drifted(&[("a", 1)], &json!({}));
    world.roll();
    world.pass(15);
    world.roll();
    assert!(state(&world, "Progressing").1.contains("has not picked up"));
    world.roll_with(&[((Target::Claim("a-1".into()), Purpose::Handoff), "denied".to_owned())].into());
    assert!(
        state(&world, "Progressing").1.contains("refused: denied") && world.ledger().slots[0].phase == Phase::Requested
    );
}

#[test]
fn it_acts_only_when_acting_can_cure() {
    let offers = |version: &str| json!({"images": [offer(&image(version), "amd64")], "kubernetesVersion": "1.33.0"});
    for (checks, version, wait) in [
        (json!({"deny": ["1.0.0"]}), "1.0.0", "ImageDenied"),
        (json!({"deny": ["2.0.0"]}), "2.0.0", "ImageDenied"),
        (json!({"version": "3.0.0"}), "2.0.0", "ImageNotPinned"),
        (json!({"minAge": "1h"}), "2.0.0", "ImageTooYoung"),
        (json!({}), "1.0.0", "WouldNotCure"),
    ] {
        let (mut world, _) = Karpenter::fleet(&[("a", 1)]);
        world.merge(Feed::Claims, "a-1", &json!({"status": {"imageID": image("1.0.0")}}));
        world.set_kubelet("a-1", "v1.33.0");
        world.publish(AKS, "ImagesReady", &offers(version));
        world.policy(&json!({"action": "Remediate", "checks": {"image": checks}}));
        assert_eq!(waits(&mut world), [wait]);
        world.pass(3_600);
        world.start();
        assert_eq!(waits(&mut world).is_empty(), wait == "ImageTooYoung");
    }
}

#[test]
fn a_node_that_karpenter_would_not_take_gets_no_slot() {
    let (mut world, _) = drifted(&[("a", 3), ("b", 1)], &json!({}));
    world.annotate(Feed::Nodes, "a-1", &json!({"karpenter.sh/do-not-disrupt": "true"}));
    world.set_condition("a-2", "Initialized", None);
    world.annotate(Feed::Claims, "a-3", &json!({HASH: null}));
    world.merge(feed(POOL), "b", &json!({"spec": {"disruption": {"budgets": [{"nodes": "0%"}]}}}));
    assert_eq!(waits(&mut world), ["DoNotDisrupt", "NotInitialized", "HandOffImpossible", "BudgetZero"]);
}

#[test]
fn an_invalid_policy_says_why_and_starts_nothing() {
    for (spec, problem) in [
        (json!({"rollout": {"windows": [{"schedule": "0 25 * * *", "duration": "1h"}]}}), "schedule"),
        (
            json!({"rollout": {"windows": [{"schedule": "@daily", "duration": "1h", "timeZone": "Mars/Olympus"}]}}),
            "Mars/Olympus",
        ),
        (json!({"rollout": {"maxUnavailable": "0%"}}), "maxUnavailable"),
        (json!({"checks": {"nodeClass": {"ignoreFields": ["maxPod"]}}}), "no selected class has a field maxPod"),
    ] {
        let (mut world, _) = drifted(&[("a", 1)], &json!({}));
        world.set_schema(AKS, &json!({"type": "object", "properties": {"maxPods": {"type": "integer"}}}));
        world.policy(&spec);
        assert_eq!(waits(&mut world), ["InvalidPolicy"]);
        assert!(state(&world, "Valid").1.contains(problem), "{:?}", state(&world, "Valid"));
    }
}

#[test]
fn the_oldest_policy_wins_and_the_other_says_so() {
    let (mut world, _) = Karpenter::fleet(&[("a", 2)]);
    world.policy(&json!({}));
    world.pass(1);
    world.merge(Feed::Policies, "eager", &json!({"spec": {"action": "Remediate"}}));
    world.edit(AKS, &json!({"maxPods": 2}));
    assert_eq!(waits(&mut world), ["Observing"; 2]);
    assert!(world.get(Feed::Policies, "eager").to_string().contains("2 to DriftPolicy/prod"));
}

#[test]
fn waiting_for_the_pools_own_budget_is_no_failure() {
    let (mut world, mut karpenter) = drifted(&[("a", 6)], &json!({"maxUnavailable": 6, "nodeTimeout": "40s"}));
    world.merge(feed(POOL), "a", &json!({"spec": {"disruption": {"budgets": [{"nodes": "1"}]}}}));
    karpenter.run(&mut world, 150);
    assert_eq!((world.ledger().halt, karpenter.started.len()), (None, 6));
}

#[test]
fn a_canary_that_is_consolidated_away_proves_nothing_and_halts_nothing() {
    let (mut world, mut karpenter) = drifted(&[("a", 2)], &json!({"canary": {}}));
    karpenter.run(&mut world, 30);
    world.set_condition("a-3", "DisruptionReason", Some("Empty"));
    world.roll();
    world.delete(Feed::Claims, "a-3");
    world.roll();
    assert_eq!((world.ledger().halt, world.ledger().slots[0].canary), (None, true));
}

#[test]
fn a_new_gallery_version_is_a_new_goal_and_no_loop() {
    let (mut world, mut karpenter) = Karpenter::fleet(&[("a", 1)]);
    world.snapshot.clouds.default_region = Some("westus2".into());
    world.merge(Feed::Claims, "a-1", &json!({"status": {"imageID": image("1.0.0")}}));
    world.policy(&json!({"action": "Remediate"}));
    // The node that was cured to 2.0.0 drifts again for the same reason. Only the last round is a loop.
    for (newest, launched, halt) in
        [("2.0.0", "2.0.0", "NotHalted"), ("3.0.0", "3.0.0", "NotHalted"), ("4.0.0", "3.0.0", "ReplacementDrifted")]
    {
        let before = karpenter.started.len();
        crate::images::gallery(&mut world, &[("1.0.0", 9), (newest, 1)]);
        karpenter.image = Some(image(launched));
        karpenter.run(&mut world, 60);
        assert_eq!((&*state(&world, "Halted").0, karpenter.started.len()), (halt, before + 1), "{newest}");
    }
}
