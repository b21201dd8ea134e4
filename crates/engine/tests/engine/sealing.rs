//! No guess at a sensitive value can be checked against what we write, and the key changes no verdict.

use nodedrift_api::names;
use nodedrift_engine::{
    detect::Status,
    model::profile::{Profile, Profiles},
    observe::Feed,
};
use serde_json::{Value, json};

use crate::{
    compatibility::{golden, open},
    rollout::{fleets::state, karpenter::Karpenter},
    secrets::written,
    world::{EC2, World},
};

/// `a` was launched with the first `userData`, and `b` with the second, which is in force.
fn edited() -> World {
    let mut world = World::with(EC2, &json!({"userData": "one", "role": "a"}), &json!({}));
    world.edit(EC2, &json!({"userData": "two"}));
    world.pass(60);
    world.launch("b", EC2, &json!({}));
    world.reconcile();
    world.pass(60);
    world
}

fn annotation(world: &World, claim: &str, key: &str) -> Value {
    world.get(Feed::Claims, claim)["metadata"]["annotations"][key].clone()
}

fn statuses(world: &World) -> [Status; 2] {
    ["a", "b"].map(|claim| world.judgements[&claim.into()].verdict.status())
}

#[test]
fn the_same_spec_under_another_key_has_another_name_hash_and_goal() {
    let stored = [0, 1].map(|writes| {
        let mut world = World::before_install();
        world.version = writes;
        world.start();
        world.edit(EC2, &json!({"userData": "one"}));
        world.launch("a", EC2, &json!({}));
        world.set_kubelet("a", "v1.33.0");
        world.policy(&json!({"action": "Remediate"}));
        world.roll();
        assert!(!written(&world).contains("redacted:sha256"));
        let stamp = [names::CLASS_HASH, names::CLASS_REVISION].map(|key| annotation(&world, "a", key));
        [stamp[0].clone(), stamp[1].clone(), json!(world.ledger().changes[0].goal)]
    });
    assert!(stored[0].iter().zip(&stored[1]).all(|(ours, theirs)| ours != theirs), "{stored:?}");
}

#[test]
fn a_command_has_no_key_and_agrees_with_the_controller_or_says_unknown() {
    let mut world = edited();
    let command = world.as_command();
    assert_eq!(command.judgements[&"a".into()].verdict.message(), "NodeClassDrift: userData changed");
    assert_eq!(statuses(&command), [Status::Drifted, Status::InSync]);

    world.stop();
    world.edit(EC2, &json!({"userData": "one"}));
    for claim in ["a", "b"] {
        world.set_condition(claim, names::CONDITION, None);
    }
    assert_eq!(statuses(&world.as_command()), [Status::Unknown; 2]);
    world.start();
    world.reconcile();
    assert_eq!([statuses(&world), statuses(&world.as_command())], [[Status::InSync, Status::Drifted]; 2]);
}

#[test]
fn losing_the_key_gives_unknown_at_worst() {
    for (edit, reason) in [
        (json!({}), "InSync"),
        (json!({"ipPrefixCount": 1}), "BaselineUnknown"),
        (json!({"userData": "three"}), "BaselineUnknown"),
        (json!({"role": "b"}), "NodeClassDrift"),
    ] {
        let mut world = edited();
        world.stop();
        world.delete(Feed::Secret, "nodedrift");
        world.edit(EC2, &edit);
        world.start();
        assert_eq!(world.lasting("b").reason(), reason, "{edit}");
        assert_ne!(world.lasting("a").status(), Status::InSync, "{edit}");
    }
}

#[test]
fn a_value_that_a_profile_comes_to_show_drifts_nothing() {
    let mut world = edited();
    world.edit(EC2, &json!({"userData": "one", "ipPrefixCount": 1}));
    world.reconcile();
    let lax = "{group: karpenter.k8s.aws, kind: EC2NodeClass, ignore: [ipPrefixCount], harmless: [userData, role]}";
    world.snapshot.profiles = Profiles::with([Profile::parse(lax).unwrap()]);
    world.start();
    assert_eq!(world.findings("b"), [r#"NodeClassDrift: userData is "two", expected "one""#]);
    assert_eq!(statuses(&world.as_command()), [Status::InSync, Status::Drifted]);
}

/// What each release stored of [`edited`], with copies of the stamps on the Nodes.
fn released() -> Vec<World> {
    let stored = |file| serde_json::from_slice::<Vec<Value>>(&std::fs::read(golden(file)).unwrap()).unwrap();
    ["0.1.0-secrets.json", "0.2.0-secrets.json"].map(|file| open(&stored(file)[0])).into()
}

/// Each digest, hash and name that follows from a sensitive value.
fn old_digests(world: &World) -> Vec<String> {
    let stamps = ["a", "b"]
        .into_iter()
        .flat_map(|it| [names::CLASS_HASH, names::CLASS_REVISION].map(|key| annotation(world, it, key)));
    stamps.map(|it| it.as_str().unwrap().to_owned()).chain(["redacted:sha256".to_owned()]).collect()
}

#[test]
fn a_released_fleet_moves_to_v2_with_no_edit_forgotten_and_no_digest_left() {
    let (drifted, in_sync) = (Status::Drifted, Status::InSync);
    for (edit, expected) in [
        (json!({}), [drifted, in_sync]),
        (json!({"userData": "one"}), [in_sync, drifted]),
        (json!({"userData": "three"}), [drifted, drifted]),
    ] {
        for (mut world, keeps_revisions) in
            [true, false].into_iter().flat_map(|it| released().into_iter().map(move |world| (world, it)))
        {
            let old = old_digests(&world);
            world.stop();
            for revision in world.names(&Feed::Revisions).iter().filter(|_| !keeps_revisions) {
                world.delete(Feed::Revisions, revision);
            }
            world.edit(EC2, &edit);
            world.start();
            world.lasting("a");
            world.start();
            world.lasting("a");
            // The first release hashed under an earlier profile, so its hash alone tells nothing.
            let is_unknown = !keeps_revisions && statuses(&world).contains(&Status::Unknown);
            assert!(statuses(&world) == expected || is_unknown, "{edit} {keeps_revisions}: {:?}", statuses(&world));
            assert!(annotation(&world, "a", names::CLASS_HASH_VERSION).as_str().unwrap().starts_with("v2-"));
            let left: Vec<_> = old.iter().filter(|it| written(&world).contains(&it[..it.len().min(45)])).collect();
            assert!(left.is_empty(), "{edit} {keeps_revisions}: {left:?} in {}", written(&world));
        }
    }
}

#[test]
fn an_approval_of_the_second_release_counts_for_a_class_with_sensitive_values() {
    let stored: Vec<Value> = serde_json::from_slice(&std::fs::read(golden("0.2.0-secrets.json")).unwrap()).unwrap();
    let mut world = open(&stored[1]);
    let mut karpenter = Karpenter::resumed(&world);
    karpenter.run(&mut world, 100);
    assert_eq!((karpenter.started.len(), &*state(&world, "InSync").0), (2, "InSync"));
}
