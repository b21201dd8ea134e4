//! The freeze, and the controller's own rollback.

use nodedrift_engine::{
    observe::Feed,
    preview::rollback::{automatic, rollback},
    report::subject::Subject,
};
use serde_json::json;

use super::{
    fleets::{governed, run_on, state},
    karpenter::{Karpenter, budgets},
};
use crate::{
    images::{image, offer},
    workload::ailing,
    world::{AKS, GCE, POOL, World, feed},
};

/// The first new node's pod crashes.
fn rolling_back(nodes: usize) -> (World, Karpenter) {
    let (mut world, karpenter) = governed(&[("a", nodes)], &json!({"onFailure": "Rollback"}));
    world.snapshot.settings.rollback = true;
    run_on(&mut world, &format!("a-{}", nodes + 1), &[ailing("web", "CrashLoopBackOff")]);
    (world, karpenter)
}

/// Returns how many writes that took.
fn roll_back(world: &mut World) -> usize {
    let writes = automatic(&world.snapshot, &world.judgements, world.now);
    writes.iter().filter(|write| world.apply(write)).count()
}

#[test]
fn a_halt_freezes_the_pool_and_tells_what_it_cannot_stop() {
    let (mut world, mut karpenter) = rolling_back(3);
    for (claim, lifetime) in [("a-2", "24h"), ("a-3", "48h")] {
        world.merge(Feed::Claims, claim, &json!({"spec": {"expireAfter": lifetime}}));
    }
    Karpenter::edit_pool(&mut world, "a", 1);
    karpenter.run(&mut world, 80);
    karpenter.launch(&mut world, "a", "0");
    world.delete(Feed::Policies, "prod");
    world.roll();
    assert_eq!(budgets(&world, "a")[2]["reasons"], json!(["Underutilized"]));
    world.policy(&json!({"action": "Remediate"}));
    world.roll();
    let message = state(&world, "Halted").1;
    assert!(
        message.ends_with("2 nodes have been launched from this change; these good nodes expire within a day: a-2")
    );
    Karpenter::edit_pool(&mut world, "a", 0);
    karpenter.run(&mut world, 100);
    assert_eq!(budgets(&world, "a").as_array().unwrap().len(), 2);
}

#[test]
fn a_sensitive_value_is_restored_once_even_if_a_sync_undoes_that_at_once() {
    let (mut world, mut karpenter) = rolling_back(2);
    world.edit(AKS, &json!({"script": "a\nb"}));
    world.roll();
    for claim in ["a-1", "a-2"] {
        karpenter.expire(&mut world, claim);
    }
    world.workload.pods.clear();
    karpenter.run(&mut world, 60);
    world.edit(AKS, &json!({"script": "c\nd"}));
    run_on(&mut world, "a-5", &[ailing("web", "CrashLoopBackOff")]);
    karpenter.run(&mut world, 80);
    world.start();
    world.roll();
    assert_eq!((roll_back(&mut world), &world.get(feed(AKS), "default")["spec"]["script"]), (1, &json!("a\nb")));

    world.edit(AKS, &json!({"script": "c\nd"}));
    world.roll();
    assert_eq!([roll_back(&mut world), roll_back(&mut world)], [1, 0]);
    assert!(world.events.last().unwrap().contains("was rolled back before, and has come back"));
    assert_eq!(
        (&*state(&world, "Halted").0, &world.get(feed(AKS), "default")["spec"]["script"]),
        ("CanaryFailed", &json!("c\nd"))
    );
}

#[test]
fn neither_a_pause_nor_somebodys_later_edit_is_overridden() {
    let (mut world, mut karpenter) = rolling_back(2);
    world.edit(AKS, &json!({"maxPods": 2}));
    karpenter.run(&mut world, 80);
    world.policy(&json!({"paused": true}));
    assert_eq!(roll_back(&mut world), 0);
    world.policy(&json!({"paused": false}));
    world.edit(AKS, &json!({"maxPods": 3}));
    world.roll();
    roll_back(&mut world);
    assert!(world.events.last().unwrap().ends_with("AKSNodeClass/default has been edited again"));
    assert_eq!(world.get(feed(AKS), "default")["spec"]["maxPods"], 3);
}

#[test]
fn a_bad_image_is_pinned_away_and_the_halt_ends_once_the_provider_follows() {
    for nodes in [1, 2, 4] {
        let (mut world, mut karpenter) = rolling_back(nodes);
        let versions =
            json!({"properties": {"kubernetesVersion": {"type": "string"}, "nodeImageVersion": {"type": "string"}}});
        world.set_schema(AKS, &json!({"properties": {"maxPods": {"type": "integer"}, "versions": versions}}));
        let publish = |world: &mut World, version| {
            let status = json!({"images": [offer(&image(version), "amd64")], "kubernetesVersion": "1.34.3"});
            world.publish(AKS, "ImagesReady", &status);
        };
        for claim in world.names(&Feed::Claims) {
            // A third node runs an image that is older still.
            let version = if claim == "a-3" { "0.9.0" } else { "1.0.0" };
            world.merge(Feed::Claims, &claim, &json!({"status": {"imageID": image(version)}}));
        }
        publish(&mut world, "2.0.0");
        karpenter.run(&mut world, 80);
        assert_eq!(roll_back(&mut world), 1, "{nodes}");
        world.roll();
        assert_eq!(roll_back(&mut world), 0, "{nodes}: {:?}", world.events.last());
        let pin = json!({"kubernetesVersion": "1.34.3", "nodeImageVersion": "1.0.0"});
        assert_eq!(world.get(feed(AKS), "default")["spec"]["versions"], pin);
        publish(&mut world, "1.0.0");
        karpenter.run(&mut world, 100);
        assert_eq!(
            (&*state(&world, "InSync").0, karpenter.started.len()),
            ("InSync", 2 + usize::from(nodes > 2)),
            "{nodes}"
        );
    }
}

#[test]
fn a_rollback_that_got_halfway_goes_on_and_keeps_an_earlier_harmless_edit() {
    let (mut world, mut karpenter) = rolling_back(2);
    let before = world.get(feed(AKS), "default")["spec"]["maxPods"].clone();
    world.edit(AKS, &json!({"tags": {"team": "a"}}));
    karpenter.run(&mut world, 10);
    world.edit(AKS, &json!({"maxPods": 2}));
    Karpenter::edit_pool(&mut world, "a", 1);
    karpenter.run(&mut world, 80);
    karpenter.launch(&mut world, "a", "1");
    karpenter.run(&mut world, 10);
    let writes = automatic(&world.snapshot, &world.judgements, world.now);
    assert_eq!((writes.len(), world.apply(&writes[0])), (2, true));
    world.start();
    world.roll();
    assert_eq!(roll_back(&mut world), 1);
    karpenter.run(&mut world, 100);
    let spec = &world.get(feed(AKS), "default")["spec"];
    assert_eq!((&spec["maxPods"], &spec["tags"]), (&before, &json!({"team": "a"})));
    assert_eq!(state(&world, "InSync").0, "InSync");
}

#[test]
fn only_the_change_that_failed_is_turned_back() {
    let (mut world, mut karpenter) = governed(&[("a", 2), ("b", 2)], &json!({"onFailure": "Rollback"}));
    world.snapshot.settings.rollback = true;
    run_on(&mut world, "a-5", &[ailing("web", "CrashLoopBackOff")]);
    Karpenter::edit_pool(&mut world, "a", 1);
    Karpenter::edit_pool(&mut world, "b", 1);
    karpenter.run(&mut world, 80);
    let edited = world.get(feed(POOL), "b")["spec"]["template"].clone();
    assert_eq!((&*state(&world, "Halted").0, roll_back(&mut world)), ("CanaryFailed", 1));
    assert_eq!(world.get(feed(POOL), "b")["spec"]["template"], edited);
}

#[test]
fn an_emptied_secret_gets_back_the_values_of_earlier_revisions() {
    let (mut world, _) = rolling_back(1);
    for script in ["a\nb", "c\nd"] {
        world.edit(AKS, &json!({"script": script}));
        world.roll();
    }
    world.start();
    world.roll();
    let data = world.get(Feed::Secret, "nodedrift")["data"].clone();
    world.merge(Feed::Secret, "nodedrift", &json!({"data": null}));
    world.roll();
    assert_eq!(world.get(Feed::Secret, "nodedrift")["data"], data);
}

#[test]
fn a_bad_image_of_gce_is_pinned_away_by_its_id() {
    let [good, bad] = ["cos-1", "cos-2"].map(|name| format!("projects/gke-node-images/global/images/{name}"));
    let spec = json!({"imageSelectorTerms": [{"alias": "ContainerOptimizedOS@latest"}]});
    let mut world = World::with(GCE, &spec, &json!({"status": {"imageID": good}}));
    world.policy(&json!({}));
    world.publish(GCE, "ImagesReady", &json!({"images": [{"sourceImage": bad, "requirements": []}]}));
    assert_eq!(world.lasting("a").reason(), "ImageVersionDrift");
    let policy = Subject::Policy(&world.snapshot.policies[0]);
    let undos = rollback(&world.snapshot, &world.judgements, policy, None, world.now).unwrap().undos;
    let pinned = &undos[0].patch.expose()["spec"];
    assert_eq!(
        (&pinned["imageSelectorTerms"][0], &pinned["imageFamily"]),
        (&json!({"id": good}), &json!("ContainerOptimizedOS"))
    );
}
