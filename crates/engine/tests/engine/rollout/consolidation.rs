//! Which Nodes are held, in a pool that Karpenter also consolidates.

use nodedrift_api::ledger::Phase;
use nodedrift_engine::{
    observe::Feed,
    write::{Purpose, Target},
};
use serde_json::json;

use super::{
    fleets::{drifted, entry, gated, held, roll_past_lag, state},
    karpenter::{Karpenter, budgets},
};

#[test]
fn through_a_soak_only_the_canary_is_held() {
    for gate in [false, true] {
        let (mut world, mut karpenter) = drifted(&[("a", 3)], &json!({"canary": {"soak": "1m"}}));
        world.policy(&json!({"karpenter": {"gate": gate}}));
        world.roll();
        if gate {
            // This edit starts the rollout afresh, which takes a turn.
            Karpenter::edit_pool(&mut world, "a", 1);
            karpenter.run(&mut world, 10);
        }
        karpenter.run(&mut world, 50);
        assert_eq!((world.ledger().slots[0].phase, held(&world)), (Phase::Soaking, vec!["a-4".to_owned()]));
        assert!(!karpenter.consolidate(&mut world, "a-4") && karpenter.consolidate(&mut world, "a-3"));
        karpenter.run(&mut world, 120);
        assert_eq!((&*state(&world, "InSync").0, held(&world)), ("InSync", vec![]));
    }
}

#[test]
fn an_empty_node_is_let_go_as_soon_as_karpenter_knows_that_the_gate_is_shut() {
    let (mut world, mut karpenter) = gated(&json!({}));
    roll_past_lag(&mut world);
    world.workload.pods.insert("a-3".into(), Vec::new());
    karpenter.disrupt(&mut world);
    world.roll();
    assert_eq!(held(&world), ["a-2", "a-3", "a-4"]);
    roll_past_lag(&mut world);
    assert_eq!((&budgets(&world, "a")[1], held(&world).join(" ")), (&entry("0"), "a-2 a-4".to_owned()));
}

#[test]
fn cured_nodes_are_held_for_as_long_as_old_ones_are() {
    let (mut world, mut karpenter) = gated(&json!({}));
    karpenter.run(&mut world, 30);
    karpenter.disrupt(&mut world);
    world.roll();
    assert_eq!(held(&world), ["a-3", "a-4"]);
    world.policy(&json!({"paused": true}));
    roll_past_lag(&mut world);
    assert!(held(&world).is_empty());
}

#[test]
fn no_node_is_written_at_each_step() {
    let (mut world, mut karpenter) = Karpenter::fleet(&[("a", 12)]);
    world.policy(&json!({"action": "Remediate", "rollout": {"canary": {"nodes": 0}}}));
    world.roll();
    Karpenter::edit_pool(&mut world, "a", 1);
    karpenter.run(&mut world, 10);
    let before = world.get(Feed::Nodes, "a-9").clone();
    karpenter.run(&mut world, 120);
    assert!(karpenter.started.len() > 4 && held(&world).contains(&"a-9".to_owned()));
    assert_eq!(*world.get(Feed::Nodes, "a-9"), before);
}

#[test]
fn a_gate_stays_shut_and_says_why_when_nodes_cannot_be_held() {
    let (mut world, _) = gated(&json!({}));
    let forbidden = |node: &str| ((Target::Node(node.into()), Purpose::Hold), "forbidden".to_owned());
    world.roll_with(&["a-2", "a-3"].map(forbidden).into());
    assert_eq!((&budgets(&world, "a")[1], &*state(&world, "Gated").0), (&entry("0"), "GateCannotOpen"));
}

#[test]
fn nodes_are_held_well_before_the_gate_opens_even_if_karpenter_has_yet_to_mark_them() {
    let (mut world, _) = Karpenter::fleet(&[("a", 3)]);
    world.policy(&json!({"action": "Remediate", "karpenter": {"gate": true}}));
    world.roll();
    Karpenter::edit_pool(&mut world, "a", 1);
    world.roll();
    world.pass(19);
    world.roll();
    assert_eq!((&budgets(&world, "a")[1], held(&world).len()), (&entry("0"), 2));
    world.pass(1);
    world.roll();
    assert_eq!((&budgets(&world, "a")[1], held(&world).len()), (&entry("1"), 2));
}
