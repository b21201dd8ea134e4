//! A halt belongs to its change: what keeps it, and how it ends when the change is undone.

use nodedrift_api::{policy::RolloutPhase, progress::Outcome};
use nodedrift_engine::{
    observe::{Feed, Reply},
    rollout::effects::stops::{Stop, lift_kept},
};
use serde_json::{Value, json};

use super::{
    fleets::{edited, governed, promote, resume, run_on, state, waits, why},
    karpenter::Karpenter,
};
use crate::{
    workload::{ailing, pod_budget},
    world::{AKS, POOL, World, feed},
};

/// Three nodes, of which `a-1` was lost to `a-4`, where `web` crashes.
fn halted(rollout: &Value) -> (World, Karpenter) {
    let (mut world, mut karpenter) = edited(3, rollout);
    world.workload.reply = Some(Reply::Empty);
    run_on(&mut world, "a-4", &[ailing("web", "CrashLoopBackOff")]);
    karpenter.run(&mut world, 80);
    assert_eq!((phase(&world), karpenter.started.len()), (RolloutPhase::Halted, 1));
    (world, karpenter)
}

fn phase(world: &World) -> RolloutPhase {
    world.snapshot.policies[0].status.phase.unwrap()
}

fn undo(world: &mut World) {
    Karpenter::edit_pool(world, "a", 0);
}

#[track_caller]
fn assert_turned_back(world: &mut World, karpenter: &mut Karpenter) {
    karpenter.run(world, 100);
    assert_eq!((phase(world), &*state(world, "InSync").0), (RolloutPhase::Done, "InSync"), "{:#?}", world.events);
    assert_eq!(karpenter.started, ["a-1", "a-4"]);
}

#[test]
fn a_revert_needs_no_resume_and_waits_for_no_step_window_or_query() {
    let steps = json!([{"nodes": 1, "soak": "1h", "approval": "Manual"}]);
    let (mut world, mut karpenter) =
        halted(&json!({"steps": steps, "health": {"queries": [{"name": "errors", "query": "errors > 1"}]}}));
    world.workload.reply = Some(Reply::Series("{}".into()));
    world.policy(&json!({"rollout": {"windows": [{"schedule": "0 0 * * 6", "duration": "1h"}]}}));
    undo(&mut world);
    karpenter.run(&mut world, 10);
    assert_eq!(phase(&world), RolloutPhase::Reverting);
    assert_turned_back(&mut world, &mut karpenter);
    let history = world.ledger().history;
    assert_eq!(history.iter().map(|it| (it.outcome, &*it.pools[0])).collect::<Vec<_>>(), [(Outcome::Reverted, "a")]);
}

#[test]
fn nor_does_it_wait_for_a_query_if_somebody_resumes_as_well() {
    let (mut world, mut karpenter) =
        halted(&json!({"health": {"queries": [{"name": "errors", "query": "errors > 1"}]}}));
    world.workload.reply = Some(Reply::Series("{}".into()));
    undo(&mut world);
    resume(&mut world, "prod");
    assert_turned_back(&mut world, &mut karpenter);
}

#[test]
fn a_halt_ends_if_its_failed_node_was_replaced_before_the_undoing_was_seen() {
    let (mut world, mut karpenter) = halted(&json!({}));
    undo(&mut world);
    world.pass(5);
    karpenter.expire(&mut world, "a-4");
    karpenter.run(&mut world, 20);
    assert_eq!((phase(&world), &*state(&world, "InSync").0), (RolloutPhase::Done, "InSync"), "{:#?}", world.events);
    assert_eq!(karpenter.started, ["a-1"]);
}

#[test]
fn a_pause_stops_a_revert_too() {
    let (mut world, mut karpenter) = halted(&json!({}));
    world.policy(&json!({"paused": true}));
    undo(&mut world);
    karpenter.run(&mut world, 100);
    assert_eq!(waits(&mut world), ["Paused"]);
    world.policy(&json!({"paused": false}));
    assert_turned_back(&mut world, &mut karpenter);
}

#[test]
fn a_failed_node_that_is_not_ready_is_replaced_or_the_command_that_frees_it_is_given() {
    for budget in ["100", "1"] {
        let (mut world, mut karpenter) = halted(&json!({}));
        world.update(feed(POOL), "a", |pool| pool["spec"]["disruption"]["budgets"][0]["nodes"] = budget.into());
        world.merge(Feed::Nodes, "a-4", &json!({"status": {"conditions": []}}));
        undo(&mut world);
        if budget == "1" {
            karpenter.run(&mut world, 60);
            assert_eq!(world.roll().waits[&"a-4".into()].remedy.as_deref(), Some("kubectl delete nodeclaim a-4"));
        } else {
            assert_turned_back(&mut world, &mut karpenter);
        }
    }
}

#[test]
fn where_the_crashing_pod_uses_up_its_budget_the_command_that_frees_it_is_given() {
    let (mut world, mut karpenter) = halted(&json!({}));
    world.workload.budgets.push(pod_budget("web", "web", 0));
    undo(&mut world);
    karpenter.run(&mut world, 60);
    let command =
        r#"kubectl patch pdb web -n shop --type=merge -p '{"spec":{"unhealthyPodEvictionPolicy":"AlwaysAllow"}}'"#;
    assert_eq!(world.roll().waits[&"a-4".into()].remedy.as_deref(), Some(command));
    world.workload.budgets[0]["spec"]["unhealthyPodEvictionPolicy"] = "AlwaysAllow".into();
    assert_turned_back(&mut world, &mut karpenter);
}

#[test]
fn any_other_edit_waits_for_resume_and_tries_the_failed_node_first() {
    let (mut world, mut karpenter) = halted(&json!({}));
    Karpenter::edit_pool(&mut world, "a", 2);
    karpenter.run(&mut world, 100);
    assert_eq!(waits(&mut world), ["Halted"; 3]);
    resume(&mut world, "prod");
    karpenter.run(&mut world, 500);
    assert_eq!(karpenter.started, ["a-1", "a-4"]);
    karpenter.run(&mut world, 300);
    assert_eq!(state(&world, "InSync").0, "InSync");
}

#[test]
fn nodes_that_scale_ups_launched_during_the_halt_are_turned_back_too() {
    let (mut world, mut karpenter) = halted(&json!({"steps": [{"nodes": 1, "approval": "Manual"}]}));
    let extra = [(); 2].map(|()| karpenter.launch(&mut world, "a", "0"));
    karpenter.run(&mut world, 20);
    assert_eq!(state(&world, "InSync").0, "Drifted");
    undo(&mut world);
    karpenter.run(&mut world, 200);
    assert_eq!(karpenter.started, ["a-1", "a-4", &extra[0], &extra[1]]);
    assert_eq!(phase(&world), RolloutPhase::Done);
}

fn remake(world: &mut World, karpenter: &mut Karpenter, name: &str) {
    world.delete(Feed::Policies, "prod");
    karpenter.run(world, 60);
    world.merge(Feed::Policies, name, &json!({"spec": {"action": "Remediate"}}));
}

#[test]
fn a_halt_outlasts_whatever_becomes_of_its_policy() {
    type Meddling = fn(&mut World, &mut Karpenter);
    let meddlings: [Meddling; 5] = [
        |world, _| world.policy(&json!({"selector": {"matchLabels": {"typo": "x"}}})),
        |world, _| world.policy(&json!({"karpenter": {"gate": false}})),
        |world, _| world.delete(Feed::Policies, "prod"),
        |world, karpenter| remake(world, karpenter, "prod"),
        |world, karpenter| remake(world, karpenter, "other"),
    ];
    for (which, meddle) in meddlings.into_iter().enumerate() {
        let (mut world, mut karpenter) = halted(&json!({}));
        meddle(&mut world, &mut karpenter);
        world.start();
        karpenter.run(&mut world, 200);
        assert_eq!((waits(&mut world), karpenter.started.len()), (vec!["Halted"; 2], 1), "{which}");
        if !world.snapshot.policies.is_empty() {
            assert_eq!(phase(&world), RolloutPhase::Halted, "{which}");
            assert_ne!(state(&world, "InSync").0, "InSync", "{which}");
        }
        undo(&mut world);
        karpenter.run(&mut world, 100);
        assert_eq!(karpenter.started, ["a-1", "a-4"], "{which}");
    }
}

#[test]
fn a_pause_holds_the_pools_that_it_found_until_it_is_lifted_by_name() {
    let (mut world, mut karpenter) = edited(2, &json!({}));
    world.annotate(Feed::Policies, "prod", &json!({"nodedrift.dev/paused": "freeze"}));
    world.roll();
    world.delete(Feed::Policies, "prod");
    karpenter.run(&mut world, 100);
    assert_eq!(waits(&mut world), ["Paused"; 2]);
    for write in lift_kept(&world.snapshot, "prod", Stop::Pause) {
        assert!(world.apply(&write));
    }
    karpenter.run(&mut world, 10);
    assert_eq!(karpenter.started.len(), 2);
}

#[test]
fn a_pause_ends_by_itself_and_both_ends_are_told() {
    let (mut world, mut karpenter) = edited(2, &json!({}));
    let pause = json!({"by": "ana", "reason": "freeze", "until": "2026-03-02T12:05:00Z"});
    world.annotate(Feed::Policies, "prod", &json!({"nodedrift.dev/paused": pause.to_string()}));
    karpenter.run(&mut world, 230);
    assert!(why(&mut world, "a-1").starts_with("Paused") && karpenter.started.is_empty());
    karpenter.run(&mut world, 60);
    assert_eq!(karpenter.started, ["a-1"]);
    assert!(world.events.iter().any(|event| ["Paused: ", "ana", "freeze"].iter().all(|part| event.contains(part))));
    assert!(world.events.contains(&"Resumed: the pause has ended".to_owned()), "{:?}", world.events);
}

#[test]
fn one_change_that_halts_once_is_one_record_with_its_pool_field_and_approver() {
    let (mut world, mut karpenter) = halted(&json!({"steps": [{"nodes": 1, "approval": "Manual"}]}));
    world.workload.pods.clear();
    resume(&mut world, "prod");
    karpenter.run(&mut world, 100);
    promote(&mut world, 1);
    karpenter.run(&mut world, 100);
    let history = world.ledger().history;
    let [record] = &*history else { panic!("{history:?}") };
    assert_eq!(
        (record.outcome, json!([record.pools, record.fields, record.approved_by])),
        (Outcome::Completed, json!([["a"], ["template.metadata.labels.edit"], ["admin"]]))
    );
    assert!(world.events.iter().any(|event| event.starts_with("RolloutEnded: Completed")), "{:?}", world.events);
}

#[test]
fn undoing_one_pool_does_not_undo_the_halt_of_another() {
    let (mut world, mut karpenter) = governed(&[("a", 2), ("b", 2)], &json!({}));
    Karpenter::edit_pool(&mut world, "a", 1);
    Karpenter::edit_pool(&mut world, "b", 1);
    run_on(&mut world, "a-5", &[ailing("web", "CrashLoopBackOff")]);
    karpenter.run(&mut world, 80);
    Karpenter::edit_pool(&mut world, "b", 0);
    karpenter.run(&mut world, 100);
    assert_eq!((phase(&world), karpenter.started.len()), (RolloutPhase::Halted, 1));
}

#[test]
fn a_pool_that_has_failed_too_keeps_the_rollout_halted_when_the_first_is_undone() {
    let (mut world, mut karpenter) = governed(&[("a", 2), ("b", 2)], &json!({}));
    Karpenter::edit_pool(&mut world, "a", 1);
    Karpenter::edit_pool(&mut world, "b", 1);
    for node in ["a-5", "b-6"] {
        run_on(&mut world, node, &[ailing("web", "CrashLoopBackOff")]);
    }
    karpenter.run(&mut world, 80);
    karpenter.launch(&mut world, "b", "0");
    karpenter.run(&mut world, 20);
    undo(&mut world);
    karpenter.run(&mut world, 100);
    assert_eq!((world.ledger().halt.unwrap().pool, karpenter.started.len()), ("b".to_owned(), 1));
}

#[test]
fn a_change_that_a_sync_brings_back_halts_before_it_costs_a_node() {
    for seconds in [10, 200] {
        let (mut world, mut karpenter) = halted(&json!({}));
        undo(&mut world);
        karpenter.run(&mut world, seconds);
        Karpenter::edit_pool(&mut world, "a", 1);
        karpenter.run(&mut world, 100);
        assert_eq!(state(&world, "Halted").0, "ChangeReturned");
        assert!(karpenter.started.iter().all(|claim| claim == "a-1" || claim == "a-4"));
        resume(&mut world, "prod");
        karpenter.run(&mut world, 60);
        assert_eq!((phase(&world), karpenter.started.last().unwrap() == "a-4"), (RolloutPhase::Canary, false));
    }
}

#[test]
fn a_query_holds_up_no_node_of_a_revert_even_when_the_provider_is_late() {
    let (mut world, mut karpenter) = halted(&json!({"health": {"queries": [{"name": "errors", "query": "errors"}]}}));
    karpenter.launch(&mut world, "a", "0");
    world.workload.reply = Some(Reply::Series("{}".into()));
    karpenter.run(&mut world, 10);
    undo(&mut world);
    karpenter.run(&mut world, 10);
    world.merge(feed(AKS), "default", &json!({"status": {"subnets": [{"id": "one"}]}}));
    karpenter.run(&mut world, 200);
    assert_eq!((phase(&world), karpenter.started.len()), (RolloutPhase::Done, 3));
}
