//! Workloads and Prometheus queries, which stop a rollout that breaks something.

use crate::world::condition;
use nodedrift_api::{ledger::Phase, progress::Outcome};
use nodedrift_engine::observe::{Ask, Feed, Reply};
use serde_json::{Value, json};

use super::{
    fleets::{drifted, handed_over, run_on, state, waits, why},
    karpenter::Karpenter,
};
use crate::{
    hosts::{answer, hosts},
    workload::{ailing, owned_by, pod},
    world::{AKS, World},
};

const CRASH: &str = "CrashLoopBackOff";

fn daemon(pod: Value) -> Value {
    owned_by("DaemonSet", pod)
}

#[test]
fn pods_that_fail_on_the_new_node_cost_that_node_alone() {
    for (reason, seconds, cause) in [
        (CRASH, 30, "crashes on a-4 (CrashLoopBackOff)"),
        ("ImagePullBackOff", 150, "is not Ready on a-4 (ImagePullBackOff) after 2m"),
    ] {
        let (mut world, mut karpenter) =
            drifted(&[("a", 3)], &json!({"nodeTimeout": "1m", "health": {"workloads": {"timeout": "2m"}}}));
        run_on(&mut world, "a-4", &[ailing("web", reason)]);
        karpenter.run(&mut world, seconds);
        let message =
            format!("a-1: pod shop/web of ReplicaSet/web {cause}; `nodedrift rollback prod` shows the way back");
        assert_eq!((state(&world, "Halted").1, karpenter.started.len()), (message, 1));

        world.edit(AKS, &json!({"maxPods": 1}));
        world.annotate(Feed::Policies, "prod", &json!({"nodedrift.dev/resumed": "once"}));
        karpenter.run(&mut world, 100);
        let outcomes: Vec<_> = world.ledger().history.iter().map(|record| record.outcome).collect();
        assert_eq!((&*state(&world, "InSync").0, outcomes), ("InSync", vec![Outcome::Reverted]));
    }
}

#[test]
fn a_crash_that_shows_after_the_node_is_done_halts_too() {
    let (mut world, mut karpenter) = drifted(&[("a", 3)], &json!({"interval": "5m"}));
    karpenter.run(&mut world, 60);
    assert_eq!((world.ledger().completed, waits(&mut world)), (1, vec!["Interval"; 2]));
    run_on(&mut world, "a-4", &[ailing("web", CRASH)]);
    world.roll();
    assert_eq!(state(&world, "Halted").0, "WorkloadFailed");
}

#[test]
fn what_is_not_the_nodes_doing_halts_nothing() {
    let job = |phase| pod("batch", &json!({"status": {"phase": phase, "conditions": []}}));
    let revised = |mut pod: Value, revision: &str| {
        pod["metadata"]["labels"]["controller-revision-hash"] = revision.into();
        pod
    };
    for (what, before, after) in [
        ("broken before", ailing("db", CRASH), Some(ailing("db", CRASH))),
        ("a daemon that was broken before", daemon(ailing("db", CRASH)), Some(daemon(ailing("db", CRASH)))),
        ("a finished Job", pod("batch", &json!({})), Some(job("Succeeded"))),
        ("a scale-down", pod("db", &json!({})), None),
        ("a daemon that is not meant for the new node", daemon(pod("db", &json!({}))), None),
        ("a new ReplicaSet", pod("db", &json!({})), Some(ailing("db-2", CRASH))),
        ("a daemon's deploy", daemon(pod("db", &json!({}))), Some(daemon(revised(ailing("db", CRASH), "2")))),
    ] {
        let (mut world, mut karpenter) = drifted(&[("a", 2)], &json!({"canary": {"soak": "10s"}}));
        run_on(&mut world, "a-1", &[before]);
        run_on(&mut world, "a-3", after.as_slice());
        karpenter.run(&mut world, 150);
        assert_eq!((world.ledger().halt, karpenter.started.len()), (None, 2), "{what}");
    }
}

#[test]
fn a_workload_that_is_unwell_elsewhere_too_makes_the_rollout_wait() {
    let (mut world, mut karpenter) = drifted(&[("a", 3)], &json!({"nodeTimeout": "1m"}));
    world.roll();
    for node in ["a-3", "a-4"] {
        run_on(&mut world, node, &[ailing("web", CRASH)]);
    }
    karpenter.run(&mut world, 900);
    assert!(why(&mut world, "a-2").starts_with("WorkloadsUnhealthy: pod shop/web of ReplicaSet/web crashes on a-3"));
    assert_eq!((world.ledger().halt, karpenter.started.len()), (None, 1));
    world.workload.pods.clear();
    karpenter.run(&mut world, 100);
    assert_eq!(state(&world, "InSync").0, "InSync");
}

#[test]
fn pods_that_find_no_node_keep_the_turn_until_somebody_resumes() {
    let (mut world, mut karpenter) = drifted(&[("a", 2)], &json!({}));
    world.roll();
    run_on(&mut world, "a-3", &[]);
    karpenter.run(&mut world, 10);
    run_on(&mut world, "", &[pod("web", &json!({"status": {"phase": "Pending", "conditions": []}}))]);
    karpenter.run(&mut world, 700);
    assert!(why(&mut world, "a-2").contains("has no node") && karpenter.started.len() == 1);
    world.annotate(Feed::Policies, "prod", &json!({"nodedrift.dev/resumed": "once"}));
    karpenter.run(&mut world, 20);
    assert_eq!(karpenter.started.len(), 2);
}

#[test]
fn a_daemon_that_crashes_fails_a_node_that_is_no_canary_unless_workloads_are_not_watched() {
    for enabled in [true, false] {
        let (mut world, mut karpenter) = drifted(&[("a", 2)], &json!({"health": {"workloads": {"enabled": enabled}}}));
        run_on(&mut world, "a-1", &[daemon(pod("cni", &json!({})))]);
        run_on(&mut world, "a-3", &[daemon(ailing("cni", CRASH))]);
        karpenter.run(&mut world, 60);
        assert_eq!(state(&world, "Halted").1.contains("DaemonSet/cni crashes on a-3"), enabled);
    }
}

#[test]
fn a_daemon_that_comes_late_to_the_new_node_and_crashes_fails_it() {
    for (rollout, late_in) in [(json!({}), Phase::Verifying), (json!({"canary": {"soak": "1h"}}), Phase::Soaking)] {
        let (mut world, mut karpenter) = drifted(&[("a", 2)], &rollout);
        run_on(&mut world, "a-1", &[daemon(pod("cni", &json!({})))]);
        run_on(&mut world, "a-3", &[]);
        let waits = (0..10).any(|_| {
            karpenter.run(&mut world, 10);
            world.ledger().slots.iter().any(|slot| slot.claim == "a-1" && slot.phase == late_in)
        });
        assert!(waits, "a-1 was never in {late_in:?}");
        run_on(&mut world, "a-3", &[daemon(ailing("cni", CRASH))]);
        karpenter.run(&mut world, 10);
        assert!(state(&world, "Halted").1.contains("DaemonSet/cni crashes on a-3"), "{late_in:?}");
        assert_eq!(karpenter.started, ["a-1"]);
    }
}

#[test]
fn pods_that_crash_on_a_repaired_host_fail_it() {
    let mut world = hosts(&["a", "b"], "v1.34.1");
    world.policy(&json!({"action": "Remediate"}));
    run_on(&mut world, "a", &[pod("web", &json!({}))]);
    world.roll();
    run_on(&mut world, "a", &[]);
    world.roll();
    world.set_kubelet("a", "v1.34.3");
    answer(&mut world, "a", "Succeeded");
    run_on(&mut world, "a", &[ailing("web", CRASH)]);
    world.roll();
    assert!(state(&world, "Halted").1.contains("crashes on a") && waits(&mut world) == ["Halted"]);
}

fn with_query() -> (World, Karpenter) {
    let queries = json!([{"name": "errors", "query": "rate(errors[1m]) > 1"}]);
    drifted(&[("a", 2)], &json!({"canary": {"soak": "1m"}, "nodeTimeout": "1m", "health": {"queries": queries}}))
}

#[test]
fn only_an_empty_answer_lets_a_node_start() {
    let (mut world, _) = with_query();
    for (reply, wait) in [
        (None, "HealthCheckUnknown: the health query errors has no answer: Prometheus has not answered yet"),
        (
            Some(Reply::Series("{job=\"web\"}".into())),
            "HealthCheckFailing: the health query errors returns {job=\"web\"}",
        ),
        (Some(Reply::Rejected("parse error".into())), "InvalidPolicy: rollout.health.queries: errors: parse error"),
        (Some(Reply::Empty), "Canary: the canary has not passed yet"),
        (
            Some(Reply::NoAnswer("timed out".into())),
            "HealthCheckUnknown: the health query errors has no answer: timed out",
        ),
    ] {
        world.workload.reply = reply;
        assert_eq!((&*why(&mut world, "a-2"), handed_over(&world).len()), (wait, wait.starts_with("Canary").into()));
    }
    world.edit(AKS, &json!({"maxPods": 1}));
    world.pass(10);
    assert!(world.roll().queries.into_values().eq([Ask::Parse]));
}

#[test]
fn a_soak_stands_still_without_an_answer_and_halts_on_a_bad_one() {
    let (mut world, mut karpenter) = with_query();
    for (reply, seconds) in [(Reply::Empty, 30), (Reply::NoAnswer("down".into()), 600), (Reply::Empty, 20)] {
        world.workload.reply = Some(reply);
        karpenter.run(&mut world, seconds);
        assert_eq!((world.ledger().slots[0].phase, karpenter.started.len()), (Phase::Soaking, 1));
    }
    world.workload.reply = Some(Reply::Series("{}".into()));
    world.roll();
    assert_eq!(state(&world, "Halted").0, "HealthCheckFailed");
}

#[test]
fn a_pod_that_was_only_starting_before_excuses_no_crash() {
    let (mut world, mut karpenter) = drifted(&[("a", 3)], &json!({}));
    run_on(&mut world, "a-2", &[pod("web", &json!({"status": {"conditions": []}}))]);
    world.roll();
    world.workload.pods.clear();
    run_on(&mut world, "a-4", &[ailing("web", CRASH)]);
    karpenter.run(&mut world, 60);
    assert_eq!((&*state(&world, "Halted").0, karpenter.started.len()), ("TooManyFailures", 1));
}

#[test]
fn pods_that_keep_starting_on_a_new_node_neither_hold_nor_fail_it() {
    let (mut world, mut karpenter) = drifted(&[("a", 2)], &json!({"canary": {"soak": "15m"}}));
    karpenter.run(&mut world, 30);
    for _ in 0..16 {
        let mut starting = condition("Ready", "", world.now);
        starting["status"] = "False".into();
        run_on(
            &mut world,
            "a-3",
            &[pod("web", &json!({})), pod("web", &json!({"status": {"conditions": [starting]}}))],
        );
        karpenter.run(&mut world, 60);
    }
    assert_eq!((world.ledger().halt, karpenter.started.len()), (None, 2));
}
