//! What `{action: Remediate}` gives, also beside a sync that removes the gate and with no controller running.

use nodedrift_engine::{
    observe::Feed,
    write::{Purpose, Target},
};
use serde_json::{Value, json};

use super::{
    fleets::{entry, held, roll_past_lag, set_budgets, state},
    karpenter::{Karpenter, budgets},
};
use crate::world::{AKS, POOL, World, feed};

fn five() -> (World, Karpenter) {
    let (mut world, karpenter) = Karpenter::fleet(&[("a", 5)]);
    world.policy(&json!({"action": "Remediate"}));
    world.roll();
    (world, karpenter)
}

fn own() -> Value {
    json!([{"nodes": "100"}])
}

/// Karpenter by itself, for this many looks.
fn unattended(world: &mut World, karpenter: &mut Karpenter, looks: usize) {
    for _ in 0..looks {
        Karpenter::detect(world);
        karpenter.disrupt(world);
        world.pass(10);
    }
}

#[test]
fn one_node_goes_first_and_soaks_for_ten_minutes() {
    let (mut world, mut karpenter) = five();
    Karpenter::edit_pool(&mut world, "a", 1);
    karpenter.run(&mut world, 620);
    assert_eq!((karpenter.started.len(), &*state(&world, "Gated").0), (1, "GateInPlace"));
    karpenter.run(&mut world, 180);
    assert_eq!((karpenter.started.len(), &*state(&world, "InSync").0, held(&world)), (5, "InSync", vec![]));
}

#[test]
fn only_remediate_brings_the_gate_and_an_explicit_choice_stands() {
    for (spec, is_gated) in [
        (json!({"action": "Observe"}), false),
        (json!({"action": "Remediate"}), true),
        (json!({"action": "Remediate", "karpenter": {"gate": false}}), false),
        (json!({"action": "Observe", "karpenter": {"gate": true}}), true),
    ] {
        let (mut world, _) = Karpenter::fleet(&[("a", 1)]);
        let before = world.get(feed(POOL), "a").clone();
        world.policy(&spec);
        world.roll();
        assert_eq!(*world.get(feed(POOL), "a") != before, is_gated, "{spec}");
    }
}

#[test]
fn a_halted_policy_keeps_its_gate_when_it_is_turned_to_observe() {
    let (mut world, mut karpenter) = five();
    world.policy(&json!({"rollout": {"nodeTimeout": "1m"}}));
    karpenter.sick = true;
    Karpenter::edit_pool(&mut world, "a", 1);
    karpenter.run(&mut world, 120);
    assert!(world.ledger().halt.is_some());
    world.policy(&json!({"action": "Observe"}));
    karpenter.run(&mut world, 120);
    assert_eq!(karpenter.started.len(), 1);
}

#[test]
fn a_gate_left_open_lets_no_other_node_go_and_then_shuts_by_itself() {
    let (mut world, mut karpenter) = five();
    world.edit(AKS, &json!({"maxPods": 2}));
    world.roll();
    assert_eq!((&budgets(&world, "a")[1], held(&world).len()), (&entry("1"), 4));
    world.stop();
    Karpenter::edit_pool(&mut world, "a", 1);
    unattended(&mut world, &mut karpenter, 9);
    assert_eq!(karpenter.started, ["a-1"]);

    // Nobody has held the new node.
    for (edit, days) in [(2, 0), (3, 300)] {
        world.pass(days * 86_400);
        Karpenter::edit_pool(&mut world, "a", edit);
        unattended(&mut world, &mut karpenter, 9);
        assert_eq!(karpenter.started, ["a-1"]);
    }
}

#[test]
fn an_edit_costs_at_most_one_node_after_whichever_write_the_controller_dies() {
    let mut most_started = 0;
    for writes in 0..24_usize {
        let (mut world, mut karpenter) = five();
        Karpenter::edit_pool(&mut world, "a", 1);
        let mut left = writes;
        for _ in 0..6 {
            Karpenter::detect(&mut world);
            world.roll_while(|_| left.checked_sub(1).map(|less| left = less).is_some());
            karpenter.disrupt(&mut world);
            world.pass(10);
        }
        world.stop();
        unattended(&mut world, &mut karpenter, 12);
        assert!(karpenter.started.len() <= 1, "after {writes} writes: {:?}", karpenter.started);
        most_started += karpenter.started.len();

        world.start();
        karpenter.run(&mut world, 30);
        world.pass(600);
        karpenter.run(&mut world, 60);
        world.pass(600);
        karpenter.run(&mut world, 160);
        assert_eq!((karpenter.started.len(), &*state(&world, "InSync").0), (5, "InSync"), "after {writes} writes");
    }
    assert!((5..20).contains(&most_started), "the deaths should fall both before and after the start");
}

#[test]
fn the_deadline_moves_for_as_long_as_karpenter_has_not_started() {
    let (mut world, mut karpenter) = five();
    karpenter.no_capacity.insert("a");
    Karpenter::edit_pool(&mut world, "a", 1);
    karpenter.run(&mut world, 600);
    karpenter.no_capacity.clear();
    assert_eq!(karpenter.disrupt(&mut world), ["a-1"]);
    world.roll();
    assert_eq!(budgets(&world, "a"), json!([{"nodes": "100"}, entry("0")]));
}

#[test]
fn once_a_sync_has_removed_the_gate_the_drifted_nodes_stay_held() {
    let (mut world, mut karpenter) = five();
    set_budgets(&mut world, &own());
    world.roll();
    let (reason, message) = state(&world, "Gated");
    assert!(reason == "GateContested" && message.contains(r#"{nodes: "0", reasons: [Drifted]}"#), "{message}");
    assert_eq!(held(&world), [""; 0]);

    Karpenter::edit_pool(&mut world, "a", 1);
    karpenter.run(&mut world, 200);
    world.start();
    roll_past_lag(&mut world);
    world.stop();
    set_budgets(&mut world, &own());
    unattended(&mut world, &mut karpenter, 9);
    assert_eq!(karpenter.started.len(), 1);
}

#[test]
fn a_sync_that_also_removes_our_record_is_a_contest_and_a_new_policy_is_none() {
    let (mut world, _) = five();
    world.delete(Feed::Policies, "prod");
    world.roll();
    world.policy(&json!({"action": "Remediate"}));
    world.roll();
    assert_eq!(state(&world, "Gated").0, "GateInPlace");
    set_budgets(&mut world, &own());
    world.annotate(feed(POOL), "a", &json!({"nodedrift.dev/gate": null}));
    world.roll();
    assert_eq!(state(&world, "Gated").0, "GateContested");
}

#[test]
fn a_contest_ends_after_a_day_or_when_the_gate_is_declared() {
    for is_declared in [false, true] {
        let (mut world, _) = five();
        world.policy(&json!({"paused": true}));
        Karpenter::edit_pool(&mut world, "a", 1);
        set_budgets(&mut world, &own());
        roll_past_lag(&mut world);
        assert_eq!(held(&world).len(), 5);
        if is_declared {
            let applied = json!({"spec": {"disruption": {"budgets": budgets(&world, "a")}}}).to_string();
            world.annotate(feed(POOL), "a", &json!({"kubectl.kubernetes.io/last-applied-configuration": applied}));
        } else {
            world.pass(86_400);
        }
        world.roll();
        assert_eq!((&*state(&world, "Gated").0, held(&world)), ("GateInPlace", vec![]));
    }
}

#[test]
fn holds_alone_pace_a_pool_that_refuses_the_gate() {
    let (mut world, mut karpenter) = Karpenter::fleet(&[("a", 3)]);
    world.policy(&json!({"action": "Remediate", "rollout": {"canary": {"soak": "1m"}}}));
    Karpenter::edit_pool(&mut world, "a", 1);
    let refusals = [((Target::Pool("a".into()), Purpose::Gate), "denied by a webhook".to_owned())].into();
    for look in 0..20 {
        Karpenter::detect(&mut world);
        world.roll_with(&refusals);
        karpenter.disrupt(&mut world);
        assert!(karpenter.replacing.len() <= 1 && (look > 6 || karpenter.started.len() == 1));
        world.pass(10);
    }
    let (reason, message) = state(&world, "Gated");
    assert!(
        reason == "GateMissing" && message.contains("denied by a webhook. Its drifted Nodes are held"),
        "{message}"
    );
    assert_eq!((karpenter.started.len(), held(&world)), (3, vec![]));
}

#[test]
fn a_pool_that_eks_manages_is_never_written_and_the_others_go_on() {
    let (mut world, mut karpenter) = Karpenter::fleet(&[("a", 2), ("system", 2)]);
    world.merge(feed(POOL), "system", &json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "eks"}}}));
    world.policy(&json!({"action": "Remediate", "paused": true, "rollout": {"canary": {"nodes": 0}}}));
    world.roll();
    for pool in ["a", "system"] {
        Karpenter::edit_pool(&mut world, pool, 1);
    }
    let before = world.get(feed(POOL), "system").clone();
    for pause in [json!("{}"), Value::Null] {
        world.annotate(Feed::ConfigMap, "nodedrift", &json!({"nodedrift.dev/paused": pause}));
        karpenter.run(&mut world, 30);
    }
    assert_eq!((karpenter.started.len(), &*state(&world, "Gated").0), (0, "PoolNotEditable"));
    world.policy(&json!({"paused": false}));
    karpenter.run(&mut world, 200);
    assert_eq!((karpenter.started.len(), world.get(feed(POOL), "system")), (4, &before));
}

#[test]
fn a_selector_with_no_values_is_invalid_and_keeps_the_gate() {
    for operator in ["In", "NotIn"] {
        let (mut world, mut karpenter) = five();
        Karpenter::edit_pool(&mut world, "a", 1);
        world.policy(&json!({"selector": {"matchExpressions": [{"key": "a", "operator": operator, "values": []}]}}));
        karpenter.run(&mut world, 60);
        assert!(karpenter.started.is_empty() && state(&world, "Valid").1.contains("needs at least one value"));
        assert_eq!(world.snapshot.policies[0].status.total, if operator == "In" { 0 } else { 5 });
    }
}
