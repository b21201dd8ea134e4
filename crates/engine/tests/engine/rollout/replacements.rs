//! What would launch in a node's place, and what did.

use jiff::SignedDuration;
use nodedrift_api::ledger::Phase;
use nodedrift_engine::observe::Feed;
use serde_json::json;

use super::{
    fleets::{drifted, handed_over, waits, why},
    karpenter::{Karpenter, Replacement},
};
use crate::{
    images::{image, offer},
    world::{AKS, POOL, feed},
};

#[test]
fn the_image_is_that_of_the_class_which_the_pool_names_now() {
    let (mut world, _) = Karpenter::fleet(&[("a", 2)]);
    world.publish(AKS, "ImagesReady", &json!({"images": [offer(&image("1.0.0"), "amd64")]}));
    let mut next = json!({"spec": {"maxPods": 1}, "status": world.get(feed(AKS), "default")["status"]});
    next["status"]["images"][0]["id"] = json!(image("2.0.0"));
    world.merge(feed(AKS), "next", &next);
    world
        .policy(&json!({"action": "Remediate", "karpenter": {"gate": true}, "checks": {"image": {"deny": ["2.0.0"]}}}));
    world.roll();
    world.merge(feed(POOL), "a", &json!({"spec": {"template": {"spec": {"nodeClassRef": {"name": "next"}}}}}));
    assert_eq!(waits(&mut world), ["ImageDenied"; 2]);
}

#[test]
fn a_pin_on_the_second_image_that_fits_cannot_be_reached() {
    let (gen1, gen2) = (image("2.0.0").replace("gen2", ""), image("2.0.0"));
    let (mut world, _) = drifted(&[("a", 1)], &json!({}));
    world.publish(AKS, "ImagesReady", &json!({"images": [offer(&gen1, "amd64"), offer(&gen2, "amd64")]}));
    world.policy(&json!({"checks": {"image": {"version": gen2}}}));
    assert!(why(&mut world, "a-1").contains("launches the first that fits"));
    world.policy(&json!({"checks": {"image": {"version": gen1}}}));
    world.roll();
    assert_eq!(handed_over(&world), ["a-1"]);
}

#[test]
fn a_skewed_clock_neither_hides_a_bad_replacement_nor_fails_a_good_one() {
    for skew in [-15, 15] {
        for (kubelet, halt, replaced) in [("v1.33.0", Some("ReplacementDrifted"), 1), ("v1.34.3", None, 3)] {
            let (mut world, mut karpenter) = Karpenter::fleet(&[("a", 3)]);
            (world.skew, karpenter.kubelet) = (SignedDuration::from_secs(skew), kubelet);
            world.names(&Feed::Nodes).iter().for_each(|node| world.set_kubelet(node, "v1.33.0"));
            world.policy(&json!({"action": "Remediate", "rollout": {"canary": {"soak": "20s"}}}));
            karpenter.run(&mut world, 200);
            let halted = world.ledger().halt.map(|halt| halt.reason);
            assert_eq!((halted.as_deref(), karpenter.started.len()), (halt, replaced), "{skew}");
        }
    }
}

#[test]
fn a_canary_with_no_replacement_in_its_pool_is_followed_by_another() {
    for replacement in [Replacement::None, Replacement::InPool("b")] {
        let (mut world, mut karpenter) = drifted(&[("a", 4), ("b", 0)], &json!({"maxUnavailable": 3, "canary": {}}));
        karpenter.next = replacement;
        karpenter.run(&mut world, 100);
        let ledger = world.ledger();
        assert_eq!((karpenter.started.len(), ledger.completed, ledger.halt), (2, 1, None));
        assert!(ledger.changes[0].passed == 0 && ledger.slots[0].phase == Phase::Soaking);
    }
}

#[test]
fn a_canary_that_expires_is_followed_by_another() {
    let (mut world, mut karpenter) = drifted(&[("a", 3)], &json!({"maxUnavailable": 3, "canary": {}}));
    karpenter.run(&mut world, 30);
    karpenter.expire(&mut world, "a-4");
    karpenter.run(&mut world, 60);
    assert_eq!((karpenter.started.len(), world.ledger().halt), (2, None));
}

#[test]
fn only_an_edit_that_counts_restarts_the_canary() {
    for (field, replaced) in [("tags", 3), ("osDiskSizeGB", 3), ("maxPods", 2)] {
        let (mut world, mut karpenter) = drifted(&[("a", 3)], &json!({"maxUnavailable": 2, "canary": {"soak": "30s"}}));
        world.policy(&json!({"checks": {"nodeClass": {"ignoreFields": ["osDiskSizeGB"]}}}));
        karpenter.run(&mut world, 30);
        for value in 10..13 {
            world.edit(
                AKS,
                &json!({field: if field == "tags" { json!({"build": value.to_string()}) } else { json!(value) }}),
            );
            world.roll();
            world.pass(10);
        }
        karpenter.run(&mut world, 10);
        assert_eq!(karpenter.started.len(), replaced, "{field}");
    }
}

#[test]
fn a_policy_with_rules_for_images_waits_while_the_gallery_is_not_known() {
    let (mut world, _) = drifted(&[("a", 1)], &json!({}));
    world.merge(Feed::Claims, "a-1", &json!({"status": {"imageID": image("1.0.0")}}));
    world.policy(&json!({"checks": {"image": {"deny": ["2.0.0"]}}}));
    assert_eq!(waits(&mut world), ["InputMissing"]);
}

#[test]
fn a_controller_that_was_away_fails_no_healthy_canary() {
    for seconds in [10, 30] {
        let (mut world, mut karpenter) = drifted(&[("a", 2)], &json!({"canary": {"soak": "1m"}}));
        karpenter.run(&mut world, seconds);
        world.stop();
        karpenter.disrupt(&mut world);
        world.pass(86_400);
        world.start();
        karpenter.run(&mut world, 120);
        assert_eq!((world.ledger().halt, karpenter.started.len()), (None, 2));
    }
}
