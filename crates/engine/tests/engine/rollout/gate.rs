//! The gate and its holds, against a model of Karpenter.

use super::fleets::{entry, gated, governed, held, roll_past_lag, set_budgets};
use jiff::SignedDuration;
use nodedrift_api::names;
use nodedrift_engine::{
    commands::cleanup,
    karpenter::{
        budget::Budget,
        gate::{Gate, has_only_moved},
    },
    observe::{Feed, Observations},
    rollout::{self, WaitReason},
    write::{Purpose, Target},
};
use serde_json::{Value, json};

use super::karpenter::{Karpenter, bring_up, budgets};
use crate::world::{AKS, POOL, World, feed};

#[test]
fn without_the_gate_karpenter_is_not_bound_and_the_status_says_so() {
    let (mut world, mut karpenter) = gated(&json!({"paused": true, "karpenter": {"gate": false}}));
    assert!(world.roll().waits.values().all(|wait| wait.reason == WaitReason::LeftToKarpenter));
    assert!(world.get(Feed::Policies, "prod").to_string().contains("whatever this policy says"));
    assert_eq!(karpenter.disrupt(&mut world).len(), 3);
}

#[test]
fn it_lets_through_only_the_chosen_node_even_if_we_die_with_it_open() {
    let (mut world, mut karpenter) = gated(&json!({}));
    roll_past_lag(&mut world);
    assert_eq!((&budgets(&world, "a")[1], held(&world).len()), (&entry("1"), 2));
    world.stop();
    (0..5).for_each(|_| drop(karpenter.disrupt(&mut world)));
    assert_eq!(karpenter.started, ["a-1"]);

    world.start();
    karpenter.run(&mut world, 100);
    assert_eq!(
        (karpenter.started.len(), budgets(&world, "a"), held(&world).len()),
        (3, json!([{"nodes": "100"}, entry("0")]), 0)
    );
}

#[test]
fn holds_stay_while_a_gate_may_have_opened_unseen() {
    let (mut world, _) = gated(&json!({}));
    world.roll();
    world.late = Some(feed(POOL));
    roll_past_lag(&mut world);
    let before = held(&world);
    assert_eq!((&budgets(&world, "a")[1], before.len()), (&entry("1"), 2));

    world.policy(&json!({"paused": true}));
    roll_past_lag(&mut world);
    assert_eq!(held(&world), before);
    // By then it has shut by itself.
    world.pass(90);
    roll_past_lag(&mut world);
    assert_eq!(held(&world), [""; 0]);
}

#[test]
fn a_gate_does_not_open_on_holds_that_may_just_have_been_lifted() {
    let (mut world, _) = gated(&json!({}));
    roll_past_lag(&mut world);
    world.policy(&json!({"paused": true}));
    world.roll();
    world.late = Some(Feed::Nodes);
    roll_past_lag(&mut world);
    assert_eq!(held(&world), [""; 0]);

    world.policy(&json!({"paused": false}));
    world.roll();
    assert_eq!((world.ledger().slots.len(), &budgets(&world, "a")[1]), (1, &entry("0")));
}

#[test]
fn one_lift_that_was_sent_keeps_the_gate_shut_and_one_that_was_only_planned_does_not() {
    // The fourth Node is in sync.
    for (lifted, width) in [("a-2", "0"), ("a-4", "0"), ("none", "1")] {
        let (mut world, mut karpenter) = gated(&json!({}));
        karpenter.launch(&mut world, "a", "0");
        bring_up(&mut world, "a-4");
        roll_past_lag(&mut world);
        assert_eq!(held(&world), ["a-2", "a-3", "a-4"]);
        world.policy(&json!({"paused": true}));
        roll_past_lag_with(&mut world, "none");
        world.late = Some(Feed::Nodes);
        roll_past_lag_with(&mut world, lifted);

        world.policy(&json!({"paused": false}));
        roll_past_lag_with(&mut world, "a-1");
        assert_eq!(budgets(&world, "a")[1], entry(width), "{lifted}");
    }
}

/// Of the holds, only this Node's may be lifted.
fn roll_past_lag_with(world: &mut World, lifted: &str) {
    for seconds in [20, 0] {
        world.roll_while(|write| {
            write.releases.is_none() || !matches!(&write.target, Target::Node(node) if **node != *lifted)
        });
        world.pass(seconds);
    }
}

#[test]
fn open_gates_move_their_deadlines_at_different_moments() {
    let names: Vec<_> = (0..30).map(|number| format!("p{number}")).collect();
    let pools: Vec<_> = names.iter().map(|name| (&**name, 1)).collect();
    let (mut world, _) = governed(&pools, &json!({"maxUnavailable": 30, "canary": {"nodes": 0}}));
    world.edit(AKS, &json!({"maxPods": 2}));
    roll_past_lag(&mut world);
    let deadlines = |world: &World| -> Vec<Budget> {
        let of = |pool: &String| world.get(feed(POOL), pool)["spec"]["disruption"]["budgets"][2].clone();
        names.iter().map(|pool| serde_json::from_value(of(pool)).unwrap()).collect()
    };
    let mut moved = Vec::new();
    for _ in 0..30 {
        let before = deadlines(&world);
        world.pass(2);
        world.roll();
        let after = deadlines(&world);
        for deadline in &after {
            let is_shut_in = |seconds| deadline.is_active(world.now + SignedDuration::from_secs(seconds));
            assert!(!is_shut_in(10) && is_shut_in(90), "{deadline:?} at {}", world.now);
        }
        moved.push(before.iter().zip(&after).filter(|(before, after)| before != after).count());
    }
    assert!(moved.iter().sum::<usize>() == 30 && moved.iter().all(|pools| *pools < 10), "{moved:?}");
}

#[test]
fn a_slot_is_kept_if_its_node_is_seen_to_go_before_its_claim() {
    let (mut world, mut karpenter) = gated(&json!({}));
    roll_past_lag(&mut world);
    world.late = Some(Feed::Claims);
    karpenter.run(&mut world, 120);
    assert_eq!(karpenter.started, ["a-1"]);

    world.catch_up();
    karpenter.run(&mut world, 200);
    assert_eq!(karpenter.started, ["a-1", "a-2", "a-3"]);
}

#[test]
fn a_slot_is_freed_at_its_timeout_if_its_claim_outlives_its_node() {
    let (mut world, _) = gated(&json!({}));
    roll_past_lag(&mut world);
    world.delete(Feed::Nodes, "a-1");
    for (seconds, claim) in [(60, "a-1"), (1_800, "a-2")] {
        world.roll();
        world.pass(seconds);
        world.roll();
        assert_eq!(world.ledger().slots[0].claim, claim);
    }
}

#[test]
fn a_forgotten_cordon_is_lifted_before_the_many_holds_are_placed() {
    let (mut world, _) = gated(&json!({}));
    world.roll();
    for node in held(&world) {
        world.annotate(Feed::Nodes, &node, &json!({names::HELD: null, names::karpenter::DO_NOT_DISRUPT: null}));
    }
    let cordoned = json!({"metadata": {"annotations": {names::CORDONED: "a-repair"}}, "spec": {"unschedulable": true}});
    world.merge(Feed::Nodes, "host", &cordoned);
    world.merge(Feed::Nodes, "host", &json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}));
    let plan = rollout::plan(&world.snapshot, &world.judgements, &Observations::default(), world.clock());
    let purposes = plan.writes.iter().map(|write| write.purpose);
    let on_nodes: Vec<_> = purposes.filter(|purpose| matches!(purpose, Purpose::Cordon | Purpose::Hold)).collect();
    assert_eq!(on_nodes, [Purpose::Cordon, Purpose::Hold, Purpose::Hold]);
}

#[test]
fn the_users_budgets_come_through_unchanged() {
    for users in [json!([entry("1")]), json!([entry("0"), {"nodes": "5"}]), json!([{"nodes": "2", "future": true}])] {
        let (mut world, mut karpenter) = Karpenter::fleet(&[("a", 3)]);
        set_budgets(&mut world, &users);
        world.policy(&json!({"action": "Remediate", "karpenter": {"gate": true}}));
        Karpenter::edit_pool(&mut world, "a", 1);
        Karpenter::detect(&mut world);
        // A sync puts the user's list back, each time with the gate open.
        for _ in 0..2 {
            roll_past_lag(&mut world);
            set_budgets(&mut world, &users);
        }
        karpenter.run(&mut world, 10);
        assert_eq!(karpenter.started.len(), 1, "{users}");
        world.delete(Feed::Policies, "prod");
        world.roll();
        assert_eq!((budgets(&world, "a"), held(&world).len()), (users, 0));
    }
}

#[test]
fn the_strictest_of_two_policies_on_a_pool_wins() {
    let (mut world, mut karpenter) =
        gated(&json!({"selector": {"matchLabels": {"topology.kubernetes.io/zone": "0"}}, "paused": true}));
    world.pass(1);
    world.merge(Feed::Policies, "rest", &json!({"spec": {"action": "Remediate", "rollout": {"canary": {"nodes": 0}}}}));
    karpenter.run(&mut world, 30);
    assert!(
        karpenter.started.is_empty()
            && world.roll().waits[&"a-2".into()].detail.contains("DriftPolicy/prod also gates")
    );
    world.policy(&json!({"paused": false}));
    karpenter.run(&mut world, 30);
    assert_eq!(karpenter.started.len(), 1);
    karpenter.run(&mut world, 100);
    assert_eq!(karpenter.started.len(), 3);
}

#[test]
fn pausing_everything_gates_pools_that_have_no_policy() {
    let (mut world, _) = Karpenter::fleet(&[("a", 1)]);
    for (pause, expected) in
        [(json!("{}"), json!([{"nodes": "100"}, entry("0")])), (Value::Null, json!([{"nodes": "100"}]))]
    {
        world.annotate(Feed::ConfigMap, "nodedrift", &json!({"nodedrift.dev/paused": pause}));
        world.roll();
        assert_eq!(budgets(&world, "a"), expected);
    }
}

#[test]
fn an_ignored_edit_is_hidden_from_the_provider_and_so_is_its_revert() {
    const KEY: &str = "karpenter.azure.com/aksnodeclass-hash";
    let hash = |hash: &str| json!({KEY: hash, format!("{KEY}-version"): "v3"});
    let (mut world, _) = Karpenter::fleet(&[("a", 1)]);
    world.annotate(Feed::Claims, "a-1", &hash("1"));
    world.policy(&json!({"karpenter": {"gate": true}, "checks": {"nodeClass": {"ignoreFields": ["maxPods"]}}}));
    for pods in [2, 3, 1, 2] {
        world.edit(AKS, &json!({"maxPods": pods}));
        world.annotate(feed(AKS), "default", &hash(&pods.to_string()));
        world.roll();
        assert_eq!(
            (world.lasting("a-1").reason(), &world.get(Feed::Claims, "a-1")["metadata"]["annotations"][KEY]),
            ("InSync", &json!(pods.to_string()))
        );
    }
    world.delete(Feed::Policies, "prod");
    world.roll();
    assert_eq!(world.get(Feed::Claims, "a-1")["metadata"]["annotations"][KEY], "1");
}

#[test]
fn cleanup_leaves_no_trace_of_a_rollout() {
    let (mut world, _) = Karpenter::fleet(&[("a", 3), ("b", 1)]);
    world.policy(&json!({"action": "Remediate", "karpenter": {"gate": true}, "rollout": {"maxUnavailable": 2}}));
    world.edit(AKS, &json!({"maxPods": 2}));
    Karpenter::edit_pool(&mut world, "a", 1);
    Karpenter::detect(&mut world);
    world.roll();
    while let Some((write, _)) = cleanup::steps(&world.snapshot).pop() {
        assert!(world.apply(&write));
    }
    let others =
        world.objects.iter().filter(|((feed, _), _)| !matches!(feed, Feed::Policies | Feed::ConfigMap | Feed::Secret));
    let left: Vec<_> = others
        .map(|(_, object)| object.to_string())
        .filter(|text| text.contains("nodedrift") || text.contains("do-not-disrupt"))
        .collect();
    assert_eq!((left, budgets(&world, "a")), (vec![], json!([{"nodes": "100"}])));
}

#[test]
fn a_selector_that_makes_no_sense_fails_shut() {
    let (mut world, mut karpenter) =
        gated(&json!({"selector": {"matchExpressions": [{"key": "a", "operator": "in"}]}}));
    karpenter.run(&mut world, 60);
    assert_eq!((karpenter.started.len(), budgets(&world, "a")), (0, json!([{"nodes": "100"}, entry("0")])));
}

#[test]
fn a_freeze_that_looks_like_the_gate_comes_and_goes() {
    let (mut world, mut karpenter) = gated(&json!({"paused": true}));
    for list in [json!([{"nodes": "100"}, entry("0"), entry("0")]), json!([{"nodes": "100"}, entry("0")])] {
        set_budgets(&mut world, &list);
        world.roll();
        assert_eq!(budgets(&world, "a"), list);
    }
    world.policy(&json!({"paused": false}));
    karpenter.run(&mut world, 30);
    assert_eq!(karpenter.started.len(), 1);
}

#[test]
fn a_small_pool_does_not_wait_for_the_holds_of_a_large_one() {
    let (mut world, _) = governed(&[("a", 9), ("b", 3)], &json!({"canary": {"nodes": 0}, "maxUnavailable": 2}));
    world.edit(AKS, &json!({"maxPods": 2}));
    let mut pools = String::new();
    world.roll_while(|write| {
        if let (Target::Node(node), Purpose::Hold | Purpose::Protect) = (&write.target, write.purpose) {
            pools.push_str(&node[..1]);
        }
        true
    });
    assert_eq!(pools, "bbaaaaaaaa");
}

/// The controller drops the writes that it has queued for any other change of a pool, and plans again at once.
#[test]
fn a_gate_that_we_move_is_told_from_any_other_change_of_its_pool() {
    let (mut world, _) = gated(&json!({}));
    let pool = |world: &World| world.snapshot.pools().next().unwrap().1.clone();
    let shut = pool(&world);
    roll_past_lag(&mut world);
    let open = pool(&world);
    assert_eq!((Gate::of(&shut), Gate::of(&open)), (Gate::Shut, Gate::Open(1)));
    assert!(has_only_moved(&shut, &open) && has_only_moved(&open, &shut));
    for budgets in
        [json!([{"nodes": "100"}]), json!([{"nodes": "100"}, entry("0")]), json!([{"nodes": "1"}, entry("1")])]
    {
        set_budgets(&mut world, &budgets);
        assert!(!has_only_moved(&open, &pool(&world)), "{budgets}");
    }
}
