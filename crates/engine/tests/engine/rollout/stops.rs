//! Pauses, halts and shut gates, when what holds them is lost or cannot be seen.

use super::fleets::held;
use nodedrift_engine::observe::{Feed, FeedState};
use serde_json::json;

use super::{
    fleets::{drifted, entry, gated, handed_over, roll_past_lag, state, waits},
    karpenter::{Karpenter, budgets},
};
use crate::world::{AKS, POOL, World, feed};

fn pause_all(world: &mut World) {
    world.annotate(Feed::ConfigMap, "nodedrift", &json!({"nodedrift.dev/paused": "{}"}));
}

#[test]
fn a_pause_of_everything_outlives_the_config_map() {
    let (mut world, mut karpenter) = drifted(&[("a", 2)], &json!({}));
    world.reconcile();
    pause_all(&mut world);
    world.roll();
    Karpenter::edit_pool(&mut world, "a", 1);
    world.stop();
    world.delete(Feed::ConfigMap, "nodedrift");
    world.start();
    karpenter.run(&mut world, 60);
    assert_eq!((waits(&mut world), karpenter.started.len()), (vec!["Paused"; 2], 0));

    world.annotate(Feed::ConfigMap, "nodedrift", &json!({"nodedrift.dev/paused": null}));
    karpenter.run(&mut world, 60);
    assert_eq!(karpenter.started.len(), 2);
}

#[test]
fn a_pause_takes_hand_offs_back_whichever_feed_is_down() {
    for down in [Feed::Claims, Feed::Nodes, Feed::Policies, Feed::Revisions, feed(POOL), feed(AKS)] {
        let (mut world, _) = drifted(&[("a", 1)], &json!({}));
        world.roll();
        assert_eq!(handed_over(&world), ["a-1"]);
        world.snapshot.feeds.insert(down.clone(), FeedState::Down("relisting".to_owned()));
        pause_all(&mut world);
        world.roll();
        assert!(handed_over(&world).is_empty(), "{down:?}");
    }
}

#[test]
fn an_open_gate_shuts_when_a_feed_goes_down() {
    let (mut world, _) = gated(&json!({}));
    roll_past_lag(&mut world);
    assert_eq!(budgets(&world, "a")[1], entry("1"));
    world.snapshot.feeds.insert(Feed::Nodes, FeedState::Down("relisting".to_owned()));
    world.roll();
    assert_eq!(budgets(&world, "a")[1], entry("0"));
}

#[test]
fn a_halt_and_its_gate_come_back_from_a_backup() {
    let (mut world, mut karpenter) = gated(&json!({"rollout": {"canary": {"nodes": 1}, "nodeTimeout": "30s"}}));
    karpenter.sick = true;
    karpenter.run(&mut world, 60);
    karpenter.sick = false;
    karpenter.run(&mut world, 20);
    let backup = [(feed(POOL), "a"), (Feed::Policies, "prod")].map(|(feed, name)| {
        let saved = world.get(feed.clone(), name);
        let saved = json!({"metadata": {"annotations": saved["metadata"]["annotations"]}, "spec": saved["spec"]});
        world.delete(feed.clone(), name);
        (feed, name, saved)
    });
    world.start();
    for (feed, name, saved) in backup {
        world.merge(feed, name, &saved);
        karpenter.run(&mut world, 60);
        assert_eq!(karpenter.started.len(), 1);
    }
    assert_eq!(state(&world, "Halted").0, "CanaryFailed");

    world.annotate(Feed::Policies, "prod", &json!({"nodedrift.dev/resumed": "once"}));
    karpenter.run(&mut world, 40);
    assert_eq!(karpenter.started.len(), 2);
}

#[test]
fn a_node_is_held_for_as_long_as_karpenter_ignores_a_take_back() {
    let (mut world, _) = drifted(&[("a", 1)], &json!({}));
    world.roll();
    Karpenter::detect(&mut world);
    world.policy(&json!({"paused": true}));
    world.roll();
    world.pass(60);
    world.roll();
    assert_eq!((handed_over(&world).len(), held(&world).len()), (0, 1));
    Karpenter::detect(&mut world);
    world.roll();
    assert!(held(&world).is_empty() && world.ledger().slots.is_empty());
}
