//! Each change is proved by itself, from the first step, under the policy that governs its nodes.

use nodedrift_api::policy::RolloutPhase;
use nodedrift_engine::observe::Feed;
use serde_json::{Value, json};

use super::{
    fleets::{edited, governed, promote, run_on, state, waits, why},
    karpenter::{Karpenter, pool_of},
};
use crate::{
    workload::{ailing, protected},
    world::{AKS, World, feed},
};

fn for_pool(pool: &str) -> Value {
    json!({"action": "Remediate", "selector": {"matchLabels": {"karpenter.sh/nodepool": pool}}})
}

#[test]
fn the_status_names_the_change_its_phase_and_its_step() {
    let (mut world, mut karpenter) =
        edited(3, &json!({"steps": [{"nodes": 1, "soak": "1m"}, {"nodes": 2, "soak": "1m"}]}));
    let mut seen = Vec::new();
    for _ in 0..40 {
        karpenter.run(&mut world, 10);
        let status = &world.snapshot.policies[0].status;
        seen.push((status.phase.unwrap(), status.step));
        for change in &status.changes {
            assert_eq!((&*change.pool, &*change.fields[0]), ("a", "template.metadata.labels.edit"));
            assert!(change.from.node_pool != change.to.node_pool && change.from.node_class == change.to.node_class);
        }
    }
    seen.dedup();
    let [canary, rolling, done] = [RolloutPhase::Canary, RolloutPhase::Rolling, RolloutPhase::Done];
    assert_eq!(seen, [(canary, Some(1)), (rolling, Some(2)), (rolling, Some(3)), (done, None)]);
}

#[test]
fn nodes_that_are_marked_while_a_blocked_one_keeps_a_rollout_open_start_from_the_first_step() {
    let (mut world, mut karpenter) = edited(4, &json!({"steps": [{"nodes": 1, "approval": "Manual"}]}));
    run_on(&mut world, "a-4", &[protected("true")]);
    karpenter.run(&mut world, 100);
    promote(&mut world, 1);
    karpenter.run(&mut world, 200);
    assert_eq!(waits(&mut world), ["Blocked"]);
    for claim in ["a-5", "a-6", "a-7"] {
        world.annotate(Feed::Claims, claim, &json!({"nodedrift.dev/marked": "by someone: a reason"}));
    }
    karpenter.run(&mut world, 300);
    assert_eq!(waits(&mut world), ["Blocked", "AwaitingApproval", "AwaitingApproval"]);
}

#[test]
fn a_good_pools_canary_does_not_release_a_bad_pool() {
    let (mut world, mut karpenter) =
        governed(&[("a", 3), ("b", 3)], &json!({"maxUnavailable": 3, "steps": [{"nodes": 1, "soak": "1m"}]}));
    Karpenter::edit_pool(&mut world, "a", 1);
    Karpenter::edit_pool(&mut world, "b", 1);
    (7..=12).for_each(|node| run_on(&mut world, &format!("b-{node}"), &[ailing("web", "CrashLoopBackOff")]));
    karpenter.run(&mut world, 400);
    let lost = karpenter.started.iter().filter(|claim| pool_of(claim) == "b").count();
    assert_eq!((&*karpenter.started[0], lost, &*state(&world, "Halted").0), ("a-1", 1, "CanaryFailed"));
}

/// `prod` has the pool `a`, and comes a minute after `staging`, which has `b`.
fn staged() -> (World, Karpenter) {
    let (mut world, karpenter) =
        governed(&[("a", 1), ("b", 1)], &json!({"after": [{"policy": "staging", "soak": "1m"}]}));
    world.policy(&for_pool("a"));
    world.merge(Feed::Policies, "staging", &json!({"spec": for_pool("b")}));
    world.roll();
    world.pass(3_600);
    (world, karpenter)
}

#[test]
fn an_edit_of_production_alone_waits_until_staging_has_run_it_or_somebody_promotes() {
    for is_promoted in [false, true] {
        let (mut world, mut karpenter) = staged();
        Karpenter::edit_pool(&mut world, "a", 1);
        karpenter.run(&mut world, 200);
        let wait = why(&mut world, "a-1");
        assert!(wait.contains("has not run a change of template.metadata.labels.edit yet"), "{wait}");
        if is_promoted {
            promote(&mut world, 0);
        } else {
            Karpenter::edit_pool(&mut world, "b", 2);
            karpenter.run(&mut world, 660);
            assert_eq!(karpenter.started, ["b-2"]);
        }
        karpenter.run(&mut world, 120);
        assert_eq!(karpenter.started.last().unwrap(), "a-1");
    }
}

#[test]
fn a_change_that_only_the_provider_sees_is_a_new_rollout() {
    let (mut world, mut karpenter) = governed(&[("a", 3)], &json!({"canary": {"soak": "2m"}}));
    for subnet in ["one", "two"] {
        world.merge(feed(AKS), "default", &json!({"status": {"subnets": [{"id": subnet}]}}));
        for claim in world.names(&Feed::Claims) {
            world.set_condition(&claim, "Drifted", Some("SubnetDrift"));
        }
        let before = karpenter.started.len();
        karpenter.run(&mut world, 130);
        assert_eq!(karpenter.started.len(), before + 1, "{subnet}");
        karpenter.run(&mut world, 60);
        assert_eq!(karpenter.started.len(), before + 2, "{subnet}");
    }
    karpenter.run(&mut world, 100);
    assert_eq!((world.ledger().halt, &*state(&world, "InSync").0), (None, "InSync"));
}

/// As on EKS Auto Mode, whose class says nothing of images.
#[test]
fn so_is_an_image_that_only_the_provider_knows_of() {
    let (mut world, mut karpenter) = governed(&[("a", 3)], &json!({"canary": {"soak": "2m"}}));
    for image in ["ami-1", "ami-2"] {
        karpenter.image = Some(image.to_owned());
        for claim in world.names(&Feed::Claims) {
            world.set_condition(&claim, "Drifted", Some("AMIDrift"));
        }
        let before = karpenter.started.len();
        karpenter.run(&mut world, 120);
        assert_eq!(karpenter.started.len(), before + 1, "{image} gets one node for the length of the soak");
        karpenter.run(&mut world, 70);
    }
    assert_eq!(json!(world.ledger().history[0].outcome), "Superseded");
    karpenter.run(&mut world, 100);
    assert_eq!((world.ledger().halt, &*state(&world, "InSync").0), (None, "InSync"));
}

#[test]
fn a_newer_policy_of_the_same_priority_can_forbid_and_one_of_a_higher_priority_governs() {
    let saturdays = json!({"rollout": {"windows": [{"schedule": "0 0 * * 6", "duration": "24h"}]}});
    for (rule, priority, wait) in [
        (json!({"paused": true}), 0, "Paused: DriftPolicy/db also selects it"),
        (saturdays.clone(), 0, "WindowClosed: DriftPolicy/db also selects it"),
        (saturdays.clone(), 1, "WindowClosed: the next window opens"),
        (saturdays, -1, ""),
    ] {
        let (mut world, mut karpenter) = governed(&[("a", 1), ("db", 1)], &json!({"canary": {"nodes": 0}}));
        world.pass(60);
        for spec in [for_pool("db"), rule, json!({"priority": priority})] {
            world.merge(Feed::Policies, "db", &json!({"spec": spec}));
        }
        world.edit(AKS, &json!({"maxPods": 2}));
        karpenter.run(&mut world, 200);
        assert!(why(&mut world, "db-2").starts_with(wait), "{wait}: {}", why(&mut world, "db-2"));
        if wait.starts_with("Paused") {
            world.delete(Feed::Policies, "db");
            karpenter.run(&mut world, 100);
        }
        assert_eq!(karpenter.started.len(), 1 + usize::from(wait.is_empty()), "{wait}");
    }
}

#[test]
fn no_time_is_promised_while_the_rollout_waits_for_a_person_or_a_window() {
    type Hold = fn(&mut World);
    let holds: [Hold; 3] = [
        |world| world.policy(&json!({"paused": true})),
        |world| world.policy(&json!({"rollout": {"windows": [{"schedule": "0 0 * * 6", "duration": "1h"}]}})),
        |world| world.policy(&json!({"rollout": {"steps": [{"nodes": 1}, {"nodes": 3, "approval": "Manual"}]}})),
    ];
    for hold in holds {
        let (mut world, mut karpenter) = edited(6, &json!({"steps": [{"nodes": 1}, {"nodes": 3}]}));
        karpenter.run(&mut world, 60);
        assert!(world.snapshot.policies[0].status.estimated_time_left.is_some());
        hold(&mut world);
        karpenter.run(&mut world, 200);
        assert_eq!(world.snapshot.policies[0].status.estimated_time_left, None);
    }
}
