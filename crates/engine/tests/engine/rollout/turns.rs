//! A wide rollout waits for its turn, and never with what must stop it.

use nodedrift_api::{ledger::Phase, names};
use nodedrift_engine::{
    observe::{Delivery, Feed, Turn},
    write::{Pace, Purpose, Target, Write},
};
use serde_json::{Value, json};

use super::{
    fleets::{drifted, edited, entry, handed_over, roll_past_lag, run_on, state},
    karpenter::{Karpenter, budgets},
};
use crate::{
    workload::{pod, pod_in},
    world::{AKS, POOL, World, feed},
};

const NEW: &str = "a-21";

/// Of twenty nodes twelve are asked for. Karpenter has just replaced one, within the policy's turn.
fn backlogged(mut rollout: Value) -> (World, Karpenter) {
    rollout["maxUnavailable"] = 12.into();
    let (mut world, mut karpenter) = drifted(&[("a", 20)], &rollout);
    for node in world.names(&Feed::Nodes).iter().map(String::as_str).chain([NEW]) {
        run_on(&mut world, node, &[pod("web", &json!({}))]);
    }
    for node in world.names(&Feed::Nodes) {
        world.merge(Feed::Nodes, &node, &json!({"spec": {}}));
    }
    world.pass(1);
    world.roll();
    wait_ten_seconds(&mut world);
    let first = handed_over(&world).remove(0);
    karpenter.expire(&mut world, &first);
    (world, karpenter)
}

fn wait_ten_seconds(world: &mut World) {
    world.turns.0.insert(
        "prod".into(),
        Turn { delivery: Delivery::Stored, next: world.now + jiff::SignedDuration::from_secs(10) },
    );
}

fn sits_out(world: &mut World) -> bool {
    !world.roll().statuses.contains_key(&"prod".into())
}

#[test]
fn its_requests_its_taints_and_its_status_stand_until_its_turn() {
    let (mut world, _) = backlogged(json!({"avoidDrifted": true}));
    let (ledger, asked) = (world.ledger(), handed_over(&world));
    let nodes = |world: &World| {
        world.names(&Feed::Nodes).iter().map(|it| world.get(Feed::Nodes, it)["spec"].clone()).collect::<Vec<_>>()
    };
    let before = nodes(&world);
    assert_eq!(json!(before).to_string().matches("PreferNoSchedule").count(), 19);
    let plan = world.roll();
    assert!(plan.needs_pods && !plan.statuses.contains_key(&"prod".into()));
    assert!(plan.all_statuses(&world.snapshot).any(|(name, status)| &**name == "prod" && status.in_progress == 12));
    assert_eq!((world.ledger(), handed_over(&world), nodes(&world)), (ledger, asked, before));

    world.pass(10);
    world.roll();
    assert_eq!((world.ledger().completed, handed_over(&world).len()), (1, 12));
}

#[test]
fn a_turn_lasts_until_the_status_is_sent() {
    let (mut world, _) = backlogged(json!({}));
    world.pass(10);
    world.roll_while(|write| write.purpose != Purpose::Ledger);
    assert_eq!(world.ledger().completed, 0);
    assert!(sits_out(&mut world));
    assert_eq!(world.ledger().completed, 1);
}

#[test]
fn a_status_that_was_sent_in_vain_gets_its_turn_back() {
    let (mut world, _) = backlogged(json!({}));
    world.pass(10);
    let plan = world.roll_while(|write| write.purpose != Purpose::Ledger);
    for (delivery, completed) in [(Delivery::Sent, 0), (Delivery::Due, 1)] {
        plan.writes.iter().for_each(|write| world.turns.reach(delivery, write));
        world.roll();
        assert_eq!(world.ledger().completed, completed, "{delivery:?}");
    }
}

#[test]
fn a_narrow_rollouts_writes_go_before_the_starts_of_a_wide_one_but_not_before_its_stops() {
    let (mut world, _) = Karpenter::fleet(&[("a", 20), ("b", 2)]);
    let rollout = json!({"maxUnavailable": 12, "canary": {"nodes": 0}});
    world.policy(&json!({"action": "Remediate", "rollout": rollout}));
    let selector = json!({"matchLabels": {"karpenter.sh/nodepool": "b"}});
    let spec = json!({"action": "Remediate", "selector": selector, "priority": 1});
    world.update(Feed::Policies, "other", |policy| policy["spec"] = spec);
    world.roll();
    world.edit(AKS, &json!({"maxPods": 2}));
    let (status, gate) = (Target::Policy("other".into()), Target::Pool("a".into()));
    let is_watched =
        |write: &Write| write.target == status || write.target == gate || write.purpose == Purpose::Handoff;
    // Nothing is stored of the narrow one, so its status is due in every plan.
    let order = |world: &mut World| {
        wait_ten_seconds(world);
        let plan = world.roll_while(|write| !is_watched(write));
        let watched = plan.writes.iter().filter(|write| is_watched(write));
        let mut order: Vec<_> = watched.map(|write| (write.purpose, write.pace)).collect();
        order.dedup();
        order
    };
    world.roll_while(|write| !is_watched(write));
    world.pass(20);
    let starts =
        [(Purpose::Ledger, Pace::Prompt), (Purpose::Gate, Pace::Unhurried), (Purpose::Handoff, Pace::Unhurried)];
    assert_eq!(order(&mut world), starts);

    world.roll_while(|write| write.target != status);
    world.policy(&json!({"paused": true}));
    let stops = [Purpose::Gate, Purpose::Handoff, Purpose::Stop, Purpose::Ledger];
    assert_eq!(order(&mut world), stops.map(|purpose| (purpose, Pace::Prompt)));
}

#[test]
fn a_wide_rollouts_gate_narrows_with_its_deadline_and_shuts_at_once() {
    let (mut world, mut karpenter) = edited(20, &json!({"maxUnavailable": 12, "canary": {"nodes": 0}}));
    roll_past_lag(&mut world);
    let deadline = budgets(&world, "a")[2].clone();
    let first = world.ledger().slots[0].claim.clone();
    karpenter.expire(&mut world, &first);
    for _ in 0..=60 {
        wait_ten_seconds(&mut world);
        world.roll();
        let budgets = budgets(&world, "a");
        assert_eq!(budgets[1], entry(if budgets[2] == deadline { "12" } else { "11" }));
        world.pass(1);
    }
    assert_eq!(budgets(&world, "a")[1], entry("11"));

    world.policy(&json!({"paused": true}));
    wait_ten_seconds(&mut world);
    world.roll();
    assert_eq!(budgets(&world, "a")[1], entry("0"));
}

#[test]
fn statuses_that_are_not_stored_keep_further_policies_waiting_but_not_for_long() {
    let pools = ["a", "b", "c"];
    let (mut world, mut karpenter) = Karpenter::fleet(&pools.map(|pool| (pool, 14)));
    for pool in pools {
        let selector = json!({"matchLabels": {"karpenter.sh/nodepool": pool}});
        let rollout = json!({"maxUnavailable": 12, "canary": {"nodes": 0}});
        let spec =
            json!({"action": "Remediate", "selector": selector, "karpenter": {"gate": false}, "rollout": rollout});
        world.update(Feed::Policies, pool, |policy| policy["spec"] = spec);
    }
    world.edit(AKS, &json!({"maxPods": 2}));
    world.pass(1);
    world.roll();
    for pool in pools {
        let asked = handed_over(&world).into_iter().find(|claim| claim.starts_with(pool)).unwrap();
        karpenter.expire(&mut world, &asked);
    }
    for (seconds, looked_at) in [(1, &pools[..2]), (1, &[]), (10, &pools[..])] {
        world.pass(seconds);
        let plan = world.roll_while(|write| write.purpose != Purpose::Ledger);
        assert_eq!(
            plan.statuses.keys().map(|name| &**name).filter(|name| !name.is_empty()).collect::<Vec<_>>(),
            looked_at
        );
        for write in &plan.writes {
            world.turns.reach(Delivery::Sent, write);
        }
    }
}

#[test]
fn a_crash_on_a_new_node_does_not_wait_for_the_turn() {
    let (mut world, _) = backlogged(json!({}));
    assert!(sits_out(&mut world));
    assert_eq!(Vec::from_iter(world.roll().well), [NEW.into()]);
    let crashing = pod_in("web", "crash-loop", world.now);
    run_on(&mut world, NEW, &[crashing]);
    assert!(world.roll().well.is_empty());
    assert!(state(&world, "Halted").1.contains("crashes on a-21"), "{:?}", state(&world, "Halted"));
    assert_eq!(handed_over(&world), [""; 0]);
}

#[test]
fn nor_does_a_pause_an_edit_or_the_end_of_the_backlog() {
    let causes: [fn(&mut World, &mut Karpenter); 4] = [
        |world, _| world.annotate(Feed::Policies, "prod", &json!({"nodedrift.dev/paused": "wait"})),
        |world, _| world.policy(&json!({"rollout": {"maxUnavailable": 15}})),
        |world, _| world.edit(AKS, &json!({"maxPods": 3})),
        |world, karpenter| handed_over(world)[..2].iter().for_each(|claim| karpenter.expire(world, claim)),
    ];
    for (at, cause) in causes.into_iter().enumerate() {
        let (mut world, mut karpenter) = backlogged(json!({}));
        assert!(sits_out(&mut world));
        let before = world.snapshot.policies[0].status.clone();
        cause(&mut world, &mut karpenter);
        world.roll();
        assert_ne!(world.snapshot.policies[0].status, before, "{at}");
    }
}

/// Each copy on a pool makes the controller drop its queue and plan again, so these could keep a halt from being stored.
#[test]
fn a_halt_is_written_first_and_its_copy_on_the_pool_does_not_change_with_each_plan() {
    let (mut world, mut karpenter) = backlogged(json!({}));
    let crashing = pod_in("web", "crash-loop", world.now);
    run_on(&mut world, NEW, &[crashing]);
    let mut purposes = Vec::new();
    world.roll_while(|write| {
        purposes.push(write.purpose);
        write.purpose == Purpose::Stop
    });
    assert_eq!(purposes[0], Purpose::Ledger);

    let copy = |world: &World| world.get(feed(POOL), "a")["metadata"]["annotations"][names::KEPT].to_string();
    let before = copy(&world);
    assert!(before.contains("crashes on a-21"), "{before}");
    world.pass(5);
    world.roll_while(|write| write.purpose == Purpose::Stop);
    assert_eq!(copy(&world), before);

    // Nodes that were under way still end after the halt.
    let under_way = handed_over(&world).remove(0);
    karpenter.expire(&mut world, &under_way);
    world.roll_while(|write| write.purpose != Purpose::Handoff);
    let stored = copy(&world);
    assert!(stored.contains(&world.ledger().halt.unwrap().at.to_string()), "{stored}");
    karpenter.run(&mut world, 30);
    assert!(world.ledger().slots.is_empty());
    assert_eq!(copy(&world), stored);
}

/// Its slots are in our view only once the watch has brought them, and a plan before that would take hand-offs back.
#[test]
fn hand_offs_follow_a_narrow_status_at_once_and_a_wide_one_only_in_the_next_plan() {
    for (at_once, following) in [(12, 12), (80, 0)] {
        let (mut world, _) = drifted(&[("a", 80)], &json!({"maxUnavailable": at_once}));
        let mut most = 0;
        world.roll_while(|write| {
            most = most.max(write.then.len());
            true
        });
        assert_eq!((most, handed_over(&world).len()), (following, at_once));
    }
}

#[test]
fn a_rollout_of_few_nodes_takes_no_turns_however_many_workloads_they_run() {
    let (mut world, _) = drifted(&[("a", 4)], &json!({"maxUnavailable": 3}));
    for node in world.names(&Feed::Nodes) {
        let pods: Vec<_> = (0..100).map(|at| pod(&format!("web-{node}-{at}"), &json!({}))).collect();
        run_on(&mut world, &node, &pods);
    }
    let mut following = 0;
    world.roll_while(|write| {
        following += write.then.len();
        true
    });
    assert!(json!(world.ledger()).to_string().len() > 20_000);
    assert_eq!((following, world.turns.0.len()), (3, 0));
}

#[test]
fn between_two_turns_a_wide_status_is_stored_only_for_news() {
    let (mut world, _) = drifted(&[("a", 80)], &json!({"maxUnavailable": 80}));
    world.roll();
    let phases = |world: &World| world.ledger().slots.iter().map(|slot| slot.phase).collect::<Vec<_>>();
    wait_ten_seconds(&mut world);
    for claim in handed_over(&world) {
        world.set_condition(&claim, "DisruptionReason", Some("Drifted"));
    }
    assert!(!sits_out(&mut world), "it has no backlog");
    assert_eq!(phases(&world), [Phase::Requested; 80]);

    world.policy(&json!({"rollout": {"maxUnavailable": 79}}));
    world.roll();
    assert_eq!(phases(&world), [Phase::Working; 80]);

    world.delete(Feed::Claims, "a-1");
    world.roll();
    assert_eq!(phases(&world), [Phase::Working; 80]);
    world.pass(10);
    world.roll();
    assert!(phases(&world).contains(&Phase::Verifying));
}
