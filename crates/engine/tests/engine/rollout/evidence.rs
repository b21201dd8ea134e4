//! What counts for a change and against it, under the default policy. Pods and Nodes are as a real kubelet left them.

use jiff::SignedDuration;
use nodedrift_api::ledger::Phase;
use nodedrift_engine::observe::Feed;
use serde_json::{Value, json};

use super::{
    fleets::{edited, governed, resume, run_on, state, why},
    karpenter::{Karpenter, remove},
};
use crate::{
    workload::{ailing, owned_by, pod, pod_in, recorded},
    world::{POOL, World, condition, feed},
};

/// Three nodes, of which `a-1` has made way for the canary `a-4`. Each began with these pods.
fn soaking_with(pods: &[Value]) -> (World, Karpenter) {
    let (mut world, mut karpenter) = edited(3, &json!({}));
    for node in ["a-1", "a-2", "a-3", "a-4"] {
        run_on(&mut world, node, pods);
    }
    karpenter.run(&mut world, 60);
    assert_eq!(world.ledger().slots[0].phase, Phase::Soaking);
    (world, karpenter)
}

fn soaking() -> (World, Karpenter) {
    soaking_with(&[web()])
}

fn web() -> Value {
    pod("web", &json!({}))
}

#[track_caller]
fn assert_halts_for(world: &mut World, karpenter: &mut Karpenter, cause: &str) {
    karpenter.run(world, 60);
    let (reason, message) = state(world, "Halted");
    assert!(reason == "CanaryFailed" && message.contains(cause), "{cause}: {reason}: {message}");
    assert_eq!(karpenter.started, ["a-1"]);
}

#[track_caller]
fn assert_completes(world: &mut World, karpenter: &mut Karpenter) {
    karpenter.run(world, 900);
    assert_eq!(state(world, "InSync").0, "InSync", "{:#?}", world.events);
    assert!(!world.events.iter().any(|event| event.starts_with("Halted")), "{:#?}", world.events);
}

#[test]
fn pods_that_the_new_kubelet_rejects_or_evicts_halt_it() {
    for (recorded, cause) in [
        ("sysctl-forbidden", "failed on a-4 (SysctlForbidden)"),
        ("evicted", "failed on a-4 (Evicted)"),
        ("evicted-for-pressure", "failed on a-4 (Evicted)"),
        ("rejected-for-pressure", "failed on a-4 (Evicted)"),
        ("crash-loop", "crashes on a-4 (CrashLoopBackOff)"),
        ("crash-between", "crashes on a-4 (CrashLoopBackOff)"),
    ] {
        let (mut world, mut karpenter) = soaking();
        let failed = pod_in("web", recorded, world.now);
        run_on(&mut world, "a-4", &[failed]);
        assert_halts_for(&mut world, &mut karpenter, cause);
    }
}

#[test]
fn a_job_counts_against_it_only_if_it_fails_on_new_nodes_alone() {
    for (elsewhere, halts) in [("running", true), ("job-failed", false)] {
        let (mut world, mut karpenter) = soaking();
        let [here, there] = ["job-failed", elsewhere].map(|state| owned_by("Job", pod_in("batch", state, world.now)));
        run_on(&mut world, "a-2", &[web(), there]);
        run_on(&mut world, "a-4", &[web(), here]);
        if halts {
            assert_halts_for(&mut world, &mut karpenter, "of Job/batch failed on a-4 (Error)");
        } else {
            assert_completes(&mut world, &mut karpenter);
        }
    }
}

#[test]
fn a_pod_that_is_drained_or_done_is_no_failure() {
    for recorded in ["drained", "drained-exit-0", "drained-exit-143", "job-succeeded"] {
        let (mut world, mut karpenter) = soaking();
        let ended = pod_in("web", recorded, world.now);
        run_on(&mut world, "a-4", &[web(), ended.clone(), ended]);
        assert_completes(&mut world, &mut karpenter);
    }
}

#[test]
fn a_container_that_is_killed_for_memory_every_four_minutes_halts_it() {
    let (mut world, mut karpenter) = soaking();
    let first = pod_in("web", "oom-killed", world.now);
    run_on(&mut world, "a-4", &[first]);
    karpenter.run(&mut world, 240);
    assert_eq!(world.ledger().halt, None);
    let mut second = pod_in("web", "oom-killed", world.now);
    second["status"]["containerStatuses"][0]["restartCount"] = 2.into();
    run_on(&mut world, "a-4", &[second]);
    assert_halts_for(&mut world, &mut karpenter, "crashes on a-4 (OOMKilled)");
}

#[test]
fn one_kill_for_memory_only_puts_off_the_verdict() {
    let (mut world, mut karpenter) = soaking();
    karpenter.run(&mut world, 400);
    let killed = pod_in("web", "oom-killed", world.now);
    run_on(&mut world, "a-4", &[killed]);
    karpenter.run(&mut world, 400);
    assert_eq!(karpenter.started, ["a-1"]);
    assert_completes(&mut world, &mut karpenter);
}

#[test]
fn a_condition_that_only_new_nodes_have_halts_it() {
    for fault in ["DiskPressure=True", "KernelDeadlock=True", "NetworkingReady=False"] {
        for is_on_old_nodes in [false, true] {
            let (mut world, mut karpenter) = soaking();
            let (kind, status) = fault.split_once('=').unwrap();
            let mut faulty = recorded("node-disk-pressure", world.now)["conditions"][1].clone();
            (faulty["type"], faulty["status"]) = (kind.into(), status.into());
            for node in ["a-4", "a-2"].into_iter().take(1 + usize::from(is_on_old_nodes)) {
                let conditions = &world.get(Feed::Nodes, node)["status"]["conditions"];
                world.merge(Feed::Nodes, node, &json!({"status": {"conditions": [conditions[0], faulty]}}));
            }
            if is_on_old_nodes {
                assert_completes(&mut world, &mut karpenter);
            } else {
                assert_halts_for(&mut world, &mut karpenter, &format!("Node a-4 has {fault}"));
            }
        }
    }
}

#[test]
fn a_canary_that_the_cloud_takes_is_followed_by_another_but_not_for_ever() {
    for (taken, halts) in [(1, false), (2, false), (3, true)] {
        let (mut world, mut karpenter) = edited(5, &json!({}));
        for _ in 0..taken {
            karpenter.run(&mut world, 80);
            let canary = world.ledger().slots[0].successor.clone().unwrap();
            remove(&mut world, &canary);
        }
        if halts {
            karpenter.run(&mut world, 200);
            assert!(state(&world, "Halted").1.contains("3 new nodes in a row were deleted"));
            assert_eq!(karpenter.started.len(), 3);
        } else {
            karpenter.run(&mut world, 500);
            assert_eq!(karpenter.started.len(), taken + 1);
            assert_completes(&mut world, &mut karpenter);
        }
    }
}

#[test]
fn a_spot_node_that_stops_reporting_before_it_is_deleted_halts_nothing() {
    let (mut world, mut karpenter) = soaking();
    let mut silent = condition("Ready", "NodeStatusUnknown", world.now);
    silent["status"] = "Unknown".into();
    world.merge(Feed::Nodes, "a-4", &json!({"status": {"conditions": [silent]}}));
    karpenter.run(&mut world, 120);
    remove(&mut world, "a-4");
    assert_completes(&mut world, &mut karpenter);
}

#[test]
fn a_canary_that_gets_no_pod_proves_nothing() {
    let (mut world, mut karpenter) = edited(4, &json!({"maxUnavailable": 3, "canary": {"soak": "1m"}}));
    run_on(&mut world, "a-5", &[]);
    run_on(&mut world, "a-6", &[ailing("web", "CrashLoopBackOff")]);
    karpenter.run(&mut world, 400);
    assert_eq!((karpenter.started.len(), &*state(&world, "Halted").0), (2, "CanaryFailed"));
}

#[test]
fn a_pool_that_runs_only_daemon_sets_needs_only_those() {
    let (mut world, mut karpenter) = edited(4, &json!({"maxUnavailable": 3, "canary": {"soak": "1m"}}));
    (1..=8).for_each(|node| run_on(&mut world, &format!("a-{node}"), &[owned_by("DaemonSet", web())]));
    let most = (0..30).map(|_| {
        karpenter.run(&mut world, 10);
        karpenter.replacing.len()
    });
    assert_eq!(most.max(), Some(3));
}

#[test]
fn a_node_from_a_scale_up_can_pass_the_canary_or_halt_it_before_it_costs_a_node() {
    for (pod, started) in [(web(), 3), (ailing("web", "CrashLoopBackOff"), 0)] {
        let (mut world, mut karpenter) = edited(3, &json!({"maxUnavailable": 3}));
        world.policy(&json!({"paused": true}));
        karpenter.run(&mut world, 10);
        let new = karpenter.launch(&mut world, "a", "0");
        run_on(&mut world, &new, &[pod]);
        karpenter.run(&mut world, 620);
        world.policy(&json!({"paused": false}));
        karpenter.run(&mut world, 40);
        assert_eq!((karpenter.started.len(), world.ledger().halt.is_some()), (started, started == 0));
    }
}

#[test]
fn an_edit_that_also_changes_the_label_that_the_policy_selects_by_halts_it() {
    let (mut world, mut karpenter) = edited(3, &json!({}));
    for claim in world.names(&Feed::Claims) {
        world.merge(Feed::Claims, &claim, &json!({"metadata": {"labels": {"tier": "web"}}}));
    }
    world.policy(&json!({"selector": {"matchLabels": {"tier": "web"}}}));
    run_on(&mut world, "a-4", &[ailing("web", "CrashLoopBackOff")]);
    assert_halts_for(&mut world, &mut karpenter, "crashes on a-4");
}

#[test]
fn an_outage_that_old_nodes_get_over_a_minute_sooner_blames_nobody() {
    let (mut world, mut karpenter) = soaking();
    for node in ["a-2", "a-3", "a-4"] {
        let crashing = pod_in("web", "crash-loop", world.now);
        run_on(&mut world, node, &[crashing]);
    }
    karpenter.run(&mut world, 120);
    run_on(&mut world, "a-2", &[web()]);
    run_on(&mut world, "a-3", &[web()]);
    karpenter.run(&mut world, 60);
    assert!(why(&mut world, "a-2").starts_with("WorkloadsUnhealthy"));
    run_on(&mut world, "a-4", &[web()]);
    assert_completes(&mut world, &mut karpenter);
}

/// The canary's `cart` crashes. Of its twenty pods on old nodes, two have just been restarted, and one always crashes.
fn waiting_for_calm() -> (World, Karpenter) {
    let (mut world, mut karpenter) = soaking();
    let exit = json!({"restartCount": 1, "lastState": {"terminated": {"reason": "Error", "finishedAt": world.now}}});
    let mut old = vec![pod("cart", &json!({})); 17];
    old.extend(vec![pod("cart", &json!({"status": {"containerStatuses": [exit]}})); 2]);
    old.extend([ailing("cart", "CrashLoopBackOff"), web()]);
    run_on(&mut world, "a-2", &old);
    let mut young = ailing("cart", "CrashLoopBackOff");
    young["status"]["startTime"] = json!(world.now);
    run_on(&mut world, "a-4", &[web(), young]);
    karpenter.run(&mut world, 300);
    assert!(why(&mut world, "a-3").starts_with("WorkloadsUnhealthy"), "{:#?}", world.events);
    (world, karpenter)
}

#[test]
fn a_workload_that_has_just_recovered_on_old_nodes_delays_the_verdict_and_lets_no_node_go() {
    let (mut world, mut karpenter) = waiting_for_calm();
    karpenter.run(&mut world, 900);
    assert_halts_for(&mut world, &mut karpenter, "crashes on a-4");
}

#[test]
fn resume_accepts_that_workload_too() {
    let (mut world, mut karpenter) = waiting_for_calm();
    resume(&mut world, "prod");
    karpenter.run(&mut world, 60);
    assert!(why(&mut world, "a-3").starts_with("Canary"), "{:#?}", world.events);
}

#[test]
fn what_resume_accepts_is_part_of_the_next_nodes_baseline() {
    let (mut world, mut karpenter) = edited(3, &json!({"canary": {"nodes": 0}, "interval": "1m"}));
    karpenter.run(&mut world, 50);
    let mut young = ailing("web", "CrashLoopBackOff");
    young["status"]["startTime"] = json!(world.now);
    run_on(&mut world, "a-3", &[web(), ailing("web", "CrashLoopBackOff")]);
    run_on(&mut world, "a-4", &[young]);
    karpenter.run(&mut world, 120);
    assert!(why(&mut world, "a-2").starts_with("WorkloadsUnhealthy"), "{:#?}", world.events);
    world.pass(1);
    resume(&mut world, "prod");
    karpenter.run(&mut world, 200);
    assert_eq!((world.ledger().halt, karpenter.started.len()), (None, 3), "{}", why(&mut world, "a-3"));
}

#[test]
fn the_resume_that_lifts_a_halt_accepts_it_as_well() {
    let (mut world, mut karpenter) = waiting_for_calm();
    let other = karpenter.launch(&mut world, "a", "0");
    run_on(&mut world, &other, &[ailing("web", "CrashLoopBackOff")]);
    assert_halts_for(&mut world, &mut karpenter, "ReplicaSet/web crashes on a-5");
    remove(&mut world, &other);
    resume(&mut world, "prod");
    karpenter.run(&mut world, 60);
    assert_eq!(why(&mut world, "a-3").split(':').next(), Some("Canary"));
}

#[test]
fn the_restarts_of_one_container_do_not_make_another_that_waits_crash() {
    let (mut world, mut karpenter) = soaking();
    let starting = pod_in("web", "two-containers", world.now);
    run_on(&mut world, "a-4", &[web(), starting]);
    karpenter.run(&mut world, 120);
    run_on(&mut world, "a-4", &[web()]);
    assert_completes(&mut world, &mut karpenter);
}

#[test]
fn a_daemon_that_no_longer_fits_halts_it() {
    let (mut world, mut karpenter) = edited(3, &json!({"health": {"workloads": {"timeout": "1m"}}}));
    for node in ["a-1", "a-2", "a-3"] {
        run_on(&mut world, node, &[web(), owned_by("DaemonSet", pod("logs", &json!({})))]);
    }
    karpenter.run(&mut world, 30);
    let terms = json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "values": ["a-4"]}]}]});
    let spec = json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}});
    let pending = pod("logs", &json!({"spec": spec, "status": {"phase": "Pending", "conditions": []}}));
    run_on(&mut world, "", &[owned_by("DaemonSet", pending)]);
    assert_halts_for(&mut world, &mut karpenter, "DaemonSet/logs cannot be scheduled on a-4");
}

#[test]
fn a_drain_fails_only_once_it_stands_still_and_that_is_not_the_changes_fault() {
    for (grace, halts) in [(45, false), (1, true)] {
        let (mut world, mut karpenter) = edited(2, &json!({}));
        karpenter.drain = SignedDuration::from_mins(45);
        karpenter.run(&mut world, 50);
        let by = world.now + SignedDuration::from_mins(grace);
        let leaving = pod("web", &json!({"metadata": {"deletionTimestamp": by, "finalizers": ["example.com/backup"]}}));
        run_on(&mut world, "a-1", &[leaving]);
        for _ in 0..44 {
            world.pass(50);
            karpenter.run(&mut world, 10);
        }
        let message = state(&world, "Halted").1;
        assert_eq!(message.ends_with("pod shop/web has the finalizer example.com/backup"), halts, "{message}");
        karpenter.drain = SignedDuration::ZERO;
        if !halts {
            assert_completes(&mut world, &mut karpenter);
        }
    }
}

#[test]
fn a_machine_that_is_slow_to_terminate_does_not_hold_up_the_next() {
    let (mut world, mut karpenter) = edited(2, &json!({"canary": {"nodes": 0}}));
    karpenter.drain = SignedDuration::from_mins(20);
    karpenter.run(&mut world, 60);
    assert_eq!(karpenter.started, ["a-1"]);
    run_on(&mut world, "a-1", &[]);
    world.set_condition("a-1", "InstanceTerminating", Some("InstanceTerminating"));
    karpenter.run(&mut world, 60);
    assert_eq!(karpenter.started, ["a-1", "a-2"]);
}

/// Karpenter marks a static pool's node before it asks the cloud, and deletes a claim whose launch fails.
fn failing_launch(reason: Option<&str>) -> (World, Karpenter) {
    let (mut world, mut karpenter) = edited(2, &json!({"nodeTimeout": "5m"}));
    world.merge(feed(POOL), "a", &json!({"spec": {"replicas": 2}}));
    karpenter.no_capacity.insert("a");
    karpenter.run(&mut world, 40);
    world.set_condition("a-1", "DisruptionReason", Some("Drifted"));
    if let Some(reason) = reason {
        let mut claim = world.get(Feed::Claims, "a-1").clone();
        let launched = json!({"type": "Launched", "status": "Unknown", "reason": reason});
        claim["metadata"] = json!({"labels": claim["metadata"]["labels"]});
        claim["status"] = json!({"conditions": [launched]});
        world.merge(Feed::Claims, "a-new", &claim);
    }
    karpenter.run(&mut world, 20);
    assert_eq!(world.ledger().slots[0].successor.is_some(), reason.is_some());
    world.delete(Feed::Claims, "a-new");
    world.set_condition("a-1", "DisruptionReason", None);
    karpenter.run(&mut world, 20);
    (world, karpenter)
}

#[test]
fn a_launch_that_finds_no_capacity_blocks_the_node_and_halts_nothing() {
    for reason in [None, Some("AwaitingReconciliation"), Some("InsufficientCapacityError")] {
        let (mut world, mut karpenter) = failing_launch(reason);
        assert!(
            why(&mut world, "a-1").starts_with("Blocked: Karpenter gave up with no replacement launched"),
            "{reason:?}"
        );
        karpenter.no_capacity.clear();
        assert_completes(&mut world, &mut karpenter);
    }
}

#[test]
fn a_launch_that_fails_for_another_reason_is_the_changes_fault() {
    let (mut world, mut karpenter) = failing_launch(Some("LaunchFailed"));
    karpenter.run(&mut world, 400);
    let (reason, message) = state(&world, "Halted");
    assert!(reason == "CanaryFailed" && message.contains("a replacement that never came up"), "{reason}: {message}");
}

#[test]
fn a_new_node_that_never_registers_is_named_and_is_the_changes_fault() {
    let (mut world, mut karpenter) = edited(2, &json!({"nodeTimeout": "1m"}));
    karpenter.sick = true;
    karpenter.run(&mut world, 30);
    world.delete(Feed::Nodes, "a-3");
    assert_halts_for(
        &mut world,
        &mut karpenter,
        "its replacement a-3 has not registered as a Node; `nodedrift rollback",
    );
}

#[test]
fn a_condition_that_the_canary_boots_with_does_not_excuse_itself() {
    let (mut world, mut karpenter) = edited(5, &json!({}));
    karpenter.boot = SignedDuration::from_secs(20);
    karpenter.run(&mut world, 30);
    for _ in 0..3 {
        let status = recorded("node-disk-pressure", world.now);
        world.merge(Feed::Nodes, "a-6", &json!({"status": status}));
        karpenter.run(&mut world, 10);
    }
    assert_halts_for(&mut world, &mut karpenter, "Node a-6 has DiskPressure=True");
}

#[test]
fn a_pod_that_ails_on_another_rollouts_new_node_excuses_none_on_this_ones() {
    for container in [json!({"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "restartCount": 4}), json!({})] {
        let (mut world, mut karpenter) = governed(&[("a", 3), ("b", 3)], &json!({}));
        let selector = json!({"matchLabels": {"karpenter.sh/nodepool": "b"}});
        let spec = json!({"action": "Remediate", "selector": selector, "priority": -1, "paused": true});
        world.policy(&json!({"selector": {"matchLabels": {"karpenter.sh/nodepool": "a"}}, "paused": true}));
        world.update(Feed::Policies, "other", |policy| policy["spec"] = spec);
        for pool in ["a", "b"] {
            Karpenter::edit_pool(&mut world, pool, 1);
        }
        karpenter.run(&mut world, 10);
        let unwell = |now| {
            pod("web", &json!({"status": {"startTime": now, "conditions": [], "containerStatuses": [container]}}))
        };
        let scale_up = karpenter.launch(&mut world, "b", "0");
        karpenter.run(&mut world, 10);
        // The other node fails once this rollout's canary has begun.
        let (first, second) = (unwell(world.now), unwell(world.now + SignedDuration::from_secs(30)));
        run_on(&mut world, &scale_up, &[first]);
        run_on(&mut world, "a-8", &[pod("cart", &json!({})), second]);
        world.policy(&json!({"paused": false}));
        karpenter.run(&mut world, 700);
        assert_halts_for(&mut world, &mut karpenter, "ReplicaSet/web");
    }
}

#[test]
fn a_node_that_the_change_does_not_touch_is_no_evidence() {
    let (mut world, mut karpenter) = governed(&[("a", 3)], &json!({"maxUnavailable": 3}));
    world.policy(&json!({"paused": true}));
    karpenter.launch(&mut world, "a", "0");
    karpenter.run(&mut world, 10);
    for node in ["a-1", "a-2", "a-3"] {
        world.set_kubelet(node, "v1.33.0");
    }
    karpenter.run(&mut world, 10);
    let other = karpenter.launch(&mut world, "a", "0");
    world.merge(Feed::Claims, &other, &json!({"metadata": {"labels": {"kubernetes.io/arch": "arm64"}}}));
    karpenter.run(&mut world, 620);
    world.policy(&json!({"paused": false}));
    karpenter.run(&mut world, 100);
    assert_eq!(karpenter.started, ["a-1"]);
}
