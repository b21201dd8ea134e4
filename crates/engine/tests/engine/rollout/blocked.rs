//! Nodes that cannot go, and budgets that let none go.

use jiff::SignedDuration;
use nodedrift_engine::{
    observe::{Feed, FeedState, Observations},
    rollout,
};
use serde_json::json;

use super::fleets::{drifted, handed_over, set_budgets, state, waits, why};
use crate::{
    workload::{pod, pod_budget, protected},
    world::{AKS, POOL, feed},
};

#[test]
fn a_blocked_node_waits_and_the_others_roll() {
    let web = || pod("db", &json!({}));
    for (pod, budgets, cause) in [
        (protected("true"), vec![], "do-not-disrupt"),
        (web(), vec![pod_budget("strict", "db", 0)], "strict"),
        (web(), vec![pod_budget("one", "db", 1), pod_budget("two", "db", 1)], "two"),
    ] {
        let (mut world, mut karpenter) = drifted(&[("a", 3)], &json!({"nodeTimeout": "1m"}));
        world.workload.pods.insert("a-1".into(), vec![pod]);
        world.workload.budgets = budgets;
        karpenter.run(&mut world, 200);
        let wait = why(&mut world, "a-1");
        assert!(wait.starts_with("Blocked") && wait.contains("shop/db") && wait.contains(cause), "{wait}");
        assert_eq!((karpenter.started.join(" "), world.ledger().halt), ("a-2 a-3".to_owned(), None));

        world.workload.pods.clear();
        karpenter.run(&mut world, 30);
        assert_eq!(state(&world, "InSync").0, "InSync");
    }
}

#[test]
fn a_do_not_disrupt_with_a_duration_blocks_until_it_lapses() {
    let (mut world, _) = drifted(&[("a", 1)], &json!({}));
    let mut pod = protected("30m");
    pod["status"]["startTime"] = json!(world.now);
    world.workload.pods.insert("a-1".into(), vec![pod]);
    world.pass(1_799);
    assert_eq!(waits(&mut world), ["Blocked"]);
    world.pass(2);
    assert_eq!((waits(&mut world), handed_over(&world).len()), (vec![], 1));
}

#[test]
fn a_node_that_becomes_blocked_gives_its_turn_back() {
    let (mut world, _) = drifted(&[("a", 2)], &json!({}));
    world.roll();
    assert_eq!(handed_over(&world), ["a-1"]);
    world.workload.pods.insert("a-1".into(), vec![protected("true")]);
    world.roll();
    assert!(handed_over(&world).is_empty());
    world.pass(5);
    assert_eq!(
        (waits(&mut world), handed_over(&world), world.ledger().failed),
        (vec!["Blocked"], vec!["a-2".to_owned()], vec![])
    );
}

#[test]
fn a_pod_that_karpenter_would_delete_by_force_needs_the_policys_consent() {
    let (mut world, _) = drifted(&[("a", 1)], &json!({}));
    world.merge(Feed::Claims, "a-1", &json!({"spec": {"terminationGracePeriod": "1h"}}));
    world.workload.pods.insert("a-1".into(), vec![protected("true")]);
    assert!(why(&mut world, "a-1").contains("terminationGracePeriod of 1h"));
    world.policy(&json!({"rollout": {"drain": {"forceAfterGracePeriod": true}}}));
    world.roll();
    assert_eq!(handed_over(&world), ["a-1"]);
}

#[test]
fn a_pool_over_its_limits_waits_and_one_at_them_is_left_to_karpenter_to_judge() {
    let (mut world, _) = drifted(&[("a", 1)], &json!({}));
    world.merge(feed(POOL), "a", &json!({"spec": {"limits": {"cpu": 3}}, "status": {"resources": {"cpu": "4"}}}));
    assert!(why(&mut world, "a-1").contains("cpu: 4 of 3"));

    world.merge(feed(POOL), "a", &json!({"spec": {"limits": {"cpu": "4000m"}}}));
    world.roll();
    assert_eq!(handed_over(&world), ["a-1"]);
    let said = "Not all pods would schedule, shop/web => all available instance types exceed limits for nodepool";
    world.workload.events.insert("a-1".into(), vec![(world.now, said.to_owned())]);
    for _ in 0..2 {
        world.pass(30);
        world.roll();
    }
    assert!(why(&mut world, "a-1").starts_with("Blocked: Karpenter says") && handed_over(&world).is_empty());

    // New limits deserve a new try.
    world.merge(feed(POOL), "a", &json!({"spec": {"limits": {"cpu": 8}}}));
    world.roll();
    assert_eq!((handed_over(&world).len(), world.ledger().halt), (1, None));
}

#[test]
fn schedules_are_read_as_karpenter_reads_them() {
    // It is 12:01 on Monday, 2 March.
    for (schedule, duration, wait) in [
        ("0 0/1 * * *", "1h", "BudgetZero"),
        ("@daily", "12h2m", "BudgetZero"),
        ("@daily", "12h1m", ""),
        ("0 12 ? MAR mon-fri", "5m", "BudgetZero"),
        ("0 12 15 * mon", "5m", "BudgetZero"),
        ("0 12 */1 * tue", "5m", ""),
        ("0 12 */2 * mon", "5m", "BudgetZero"),
        ("0 0 * * fri-mon", "1h", "Blocked"),
        ("0 0 * * 7", "1h", "Blocked"),
    ] {
        let (mut world, _) = drifted(&[("a", 1)], &json!({}));
        set_budgets(&mut world, &json!([{"nodes": "0", "schedule": schedule, "duration": duration}]));
        let found = why(&mut world, "a-1");
        assert_eq!(found.split(':').next().unwrap(), wait, "{schedule} for {duration}");
        assert_eq!(found.contains(schedule), wait == "Blocked");
    }
}

#[test]
fn a_fifth_of_five_thousand_nodes_fits_in_the_status() {
    let pool = "a".repeat(40);
    let (mut world, mut karpenter) = drifted(&[(&pool, 5_000)], &json!({"maxUnavailable": "20%"}));
    world.merge(feed(POOL), &pool, &json!({"spec": {"disruption": {"budgets": [{"nodes": "1000"}]}}}));
    world.roll();
    for claim in handed_over(&world) {
        world.set_condition(&claim, "DisruptionReason", Some("Drifted"));
        karpenter.launch(&mut world, &pool, "0");
    }
    // Until its next turn.
    world.pass(20);
    world.roll();
    assert_eq!(world.ledger().slots.iter().filter(|slot| slot.successor.is_some()).count(), 1_000);
    assert!(world.get(Feed::Policies, "prod").to_string().len() < 750_000);
}

#[test]
fn a_sick_node_that_uses_up_the_pools_budget_gets_no_turn_to_fail() {
    let (mut world, mut karpenter) = drifted(&[("a", 1)], &json!({"nodeTimeout": "1m"}));
    set_budgets(&mut world, &json!([{"nodes": "1"}]));
    world.merge(Feed::Nodes, "a-1", &json!({"status": {"conditions": []}}));
    karpenter.run(&mut world, 100);
    assert!(why(&mut world, "a-1").contains("used up") && world.ledger().halt.is_none());
}

#[test]
fn an_event_about_an_earlier_attempt_or_a_node_that_is_coming_up_takes_no_turn_away() {
    for (age, said) in [(600, "exceed limits for nodepool"), (0, "would schedule against uninitialized nodeclaim/a-2")]
    {
        let (mut world, _) = drifted(&[("a", 1)], &json!({}));
        let event =
            (world.now - SignedDuration::from_secs(age), format!("Not all pods would schedule, shop/web => {said}"));
        world.workload.events.insert("a-1".into(), vec![event]);
        world.roll();
        world.pass(60);
        world.roll();
        assert_eq!(handed_over(&world), ["a-1"]);
    }
}

#[test]
fn pods_are_watched_only_while_a_rollout_has_work_and_nothing_starts_without_them() {
    let (mut world, mut karpenter) = drifted(&[("a", 2)], &json!({}));
    world.reconcile();
    let first = rollout::plan(&world.snapshot, &world.judgements, &Observations::default(), world.clock());
    assert!(first.needs_pods && first.statuses[&"prod".into()].waiting["CheckingPods"] == 1);
    world.snapshot.feeds.insert(Feed::Pods, FeedState::Down("forbidden".to_owned()));
    let blind = rollout::plan(&world.snapshot, &world.judgements, &Observations::default(), world.clock());
    assert_eq!(&*blind.waits[&"a-1".into()].detail, "cannot read Pod objects: forbidden");
    karpenter.run(&mut world, 60);
    assert!(karpenter.started.len() == 2 && !world.roll().needs_pods);
    world.policy(&json!({"action": "Observe"}));
    world.edit(AKS, &json!({"maxPods": 3}));
    assert!(!world.roll().needs_pods);
}
