//! Which revision a claim gets, and what keeps that true over time.

use jiff::SignedDuration;
use nodedrift_engine::{
    act::stamp,
    model::profile::{Profile, Profiles},
    observe::{Feed, FeedState},
};
use serde_json::{Value, json};

use crate::world::{AKS, HCLOUD, TOY, World, condition, feed};

fn hashed(hash: &str) -> Value {
    json!({"metadata": {"annotations": {"karpenter.azure.com/aksnodeclass-hash": hash, "karpenter.azure.com/aksnodeclass-hash-version": "v3"}}})
}

/// Ten seconds apart: `before` is launched, `edit` is made, and `after` is launched.
fn unseen_edit(world: &mut World, kind: crate::world::Kind, edit: impl FnOnce(&mut World)) {
    world.pass(10);
    world.launch("before", kind, &json!({}));
    world.pass(10);
    edit(world);
    world.pass(10);
    world.launch("after", kind, &json!({}));
    world.pass(10);
    world.start();
}

fn while_down(edit: impl FnOnce(&mut World)) -> [String; 3] {
    let mut world = World::with(TOY, &json!({"size": 1, "extra": 1}), &json!({}));
    world.stop();
    unseen_edit(&mut world, TOY, edit);
    ["a", "before", "after"].map(|claim| world.reason(claim))
}

#[test]
fn a_watched_launch_is_ordered_against_edits_in_the_same_second() {
    let mut world = World::new();
    world.edit(TOY, &json!({"size": 1}));
    world.launch("before", TOY, &json!({}));
    world.edit(TOY, &json!({"size": 2}));
    world.launch("between", TOY, &json!({}));
    world.edit(TOY, &json!({"size": 3}));
    world.launch("after", TOY, &json!({}));
    assert_eq!(world.findings("before"), [r#"NodeClassDrift: size is "1", expected "3""#]);
    assert_eq!(world.findings("between"), [r#"NodeClassDrift: size is "2", expected "3""#]);
    assert_eq!(world.reason("after"), "InSync");
}

#[test]
fn a_launch_that_no_read_separates_from_an_edit_is_never_guessed() {
    let mut world = World::with(TOY, &json!({"size": 1}), &json!({}));
    world.reads_answer = false;
    world.edit(TOY, &json!({"size": 2}));
    world.launch("twice-edited", TOY, &json!({}));
    world.pass(2);
    world.launch("before", TOY, &json!({}));
    world.edit(TOY, &json!({"size": 3}));
    world.launch("after", TOY, &json!({}));
    world.pass(2);
    world.launch("later", TOY, &json!({}));
    assert_eq!(
        ["twice-edited", "before", "after", "later"].map(|claim| world.reason(claim)),
        ["NodeClassDrift", "BaselineUnknown", "BaselineUnknown", "InSync"]
    );
}

#[test]
fn an_edit_that_we_hear_of_late_is_not_dated_by_when_we_heard() {
    for edit in [json!({"size": 2}), json!({"extra": null})] {
        let mut world = World::new();
        world.edit(TOY, &json!({"size": 1, "extra": 1}));
        world.reads_answer = false;
        // All in one second, so the time in managedFields does not move. The watch brings the edit a second later.
        world.skew = SignedDuration::from_secs(1);
        world.edit(TOY, &edit);
        world.launch("after", TOY, &json!({}));
        assert_eq!(world.reason("after"), "BaselineUnknown", "{edit}");
    }
}

#[test]
fn a_claim_that_was_listed_before_an_edit_came_before_it_though_it_had_no_stamp_yet() {
    let mut world = World::before_install();
    world.edit(TOY, &json!({"size": 1}));
    world.launch("listed", TOY, &json!({}));
    world.start();
    // Any change lets the controller's read of the class end. All of this is in one second.
    world.set_kubelet("listed", "v1.34.3");
    world.edit(TOY, &json!({"size": 2}));
    assert_eq!(world.findings("listed"), [r#"NodeClassDrift: size is "1", expected "2""#]);
}

#[test]
fn the_reads_outrank_a_launch_time_from_a_wrong_clock() {
    for skew in [-15, 15] {
        let mut world = World::with(TOY, &json!({"size": 1}), &json!({}));
        let launch = |world: &mut World, name| {
            let launched = condition("Launched", "Launched", world.now + SignedDuration::from_secs(skew));
            world.launch(name, TOY, &json!({"status": {"conditions": [launched]}}));
            world.pass(2);
        };
        launch(&mut world, "before");
        world.edit(TOY, &json!({"size": 2}));
        launch(&mut world, "after");
        assert_eq!([world.reason("before"), world.reason("after")], ["NodeClassDrift", "InSync"]);
    }
}

#[test]
fn one_edit_while_down_is_dated_by_managed_fields() {
    assert_eq!(
        while_down(|world| world.edit(TOY, &json!({"size": 2}))),
        ["NodeClassDrift", "NodeClassDrift", "InSync"]
    );
    assert_eq!(while_down(|_| {}), ["InSync"; 3]);
}

#[test]
fn managed_fields_are_trusted_only_as_far_as_they_go() {
    // A removal by patch does not move the time.
    let removal = |world: &mut World| world.merge(feed(TOY), "default", &json!({"spec": {"extra": null}}));
    assert_eq!(while_down(removal), ["NodeClassDrift", "BaselineUnknown", "BaselineUnknown"]);
    // A label edit does, so the real edit may have been before any of the launches.
    let labelled =
        |world: &mut World| world.touch(TOY, &json!({"metadata": {"labels": {"a": "b"}}, "spec": {"size": 2}}));
    assert_eq!(while_down(labelled), ["NodeClassDrift", "BaselineUnknown", "InSync"]);
    // Nothing says what was in force between two edits.
    let there_and_back = |world: &mut World| [2, 1].iter().for_each(|size| world.edit(TOY, &json!({"size": size})));
    assert_eq!(while_down(there_and_back), ["InSync", "BaselineUnknown", "InSync"]);
}

#[test]
fn an_edit_before_install_is_unknown_until_accepted_and_later_edits_are_found() {
    let script = |text: &str| json!({"bootstrap": {"beforeJoin": {"inline": text}}});
    let mut world = World::before_install();
    world.edit(HCLOUD, &script("true"));
    unseen_edit(&mut world, HCLOUD, |world| world.edit(HCLOUD, &script("sysctl -w a=1")));
    assert_eq!([world.reason("before"), world.reason("after")], ["BaselineUnknown", "InSync"]);

    world.edit(HCLOUD, &script("sysctl -w a=2"));
    assert_eq!(world.findings("before"), ["NodeClassDrift: bootstrap.beforeJoin.inline changed"]);
    world.edit(HCLOUD, &script("sysctl -w a=1"));
    let verdict = world.verdict("before");
    assert_eq!(verdict.reason(), "BaselineUnknown");

    let accept = stamp::accept(&world.snapshot, world.snapshot.claim("before").unwrap(), &verdict).unwrap();
    world.apply(&accept);
    assert_eq!(world.reason("before"), "InSync");
}

#[test]
fn the_providers_hashes_settle_a_launch_before_install() {
    let mut world = World::before_install();
    world.edit(AKS, &json!({"maxPods": 1}));
    world.launch("same", AKS, &hashed("2"));
    world.launch("differs", AKS, &hashed("1"));
    world.launch("older-scheme", AKS, &hashed("1"));
    world.annotate(Feed::Claims, "older-scheme", &json!({"karpenter.azure.com/aksnodeclass-hash-version": "v2"}));
    world.pass(10);
    world.edit(AKS, &json!({"maxPods": 2}));
    world.merge(feed(AKS), "default", &hashed("2"));
    world.start();
    assert_eq!(
        ["same", "differs", "older-scheme"].map(|claim| world.reason(claim)),
        ["InSync", "NodeClassDrift", "BaselineUnknown"]
    );
}

#[test]
fn a_provider_that_read_the_class_before_an_edit_gives_itself_away() {
    let mut world = World::with(AKS, &json!({"maxPods": 1}), &json!({}));
    world.merge(feed(AKS), "default", &hashed("1"));
    world.edit(AKS, &json!({"maxPods": 2}));
    // Launched from the new spec while the class's own hash still lags.
    world.launch("prompt", AKS, &hashed("2"));
    assert_eq!(world.reason("prompt"), "InSync");
    world.merge(feed(AKS), "default", &hashed("2"));
    world.launch("slow", AKS, &hashed("1"));
    assert_eq!(world.findings("slow"), [r#"NodeClassDrift: maxPods is "1", expected "2""#]);
}

#[test]
fn a_provider_hash_counts_only_when_no_edit_explains_it() {
    let mut world = World::with(AKS, &json!({"kubelet": {"containerLogMaxSize": "1Gi"}}), &hashed("1"));
    world.edit(AKS, &json!({"tags": {"a": "b"}}));
    world.merge(feed(AKS), "default", &hashed("2"));
    assert_eq!(world.reason("a"), "NodeClassDrift");
    world.edit(AKS, &json!({"kubelet": {"containerLogMaxSize": "1024Mi"}}));
    assert_eq!(world.reason("a"), "InSync");
}

#[test]
fn a_new_crd_default_drifts_nothing_and_hides_nothing() {
    let mut world = World::with(AKS, &json!({"maxPods": 1}), &json!({}));
    world.edit(AKS, &json!({"tags": {"a": "b"}}));
    world.reconcile();
    world.set_schema(AKS, &json!({"properties": {"mode": {"type": "string", "default": "Driver"}}}));
    world.objects.get_mut(&(feed(AKS), "default".to_owned())).unwrap()["spec"]["mode"] = "Driver".into();
    world.relist();
    assert_eq!(world.reconcile(), 0);
    world.edit(AKS, &json!({"mode": "None"}));
    assert_eq!(world.findings("a"), [r#"NodeClassDrift: mode is "Driver", expected "None""#]);
}

#[test]
fn a_new_hash_version_finds_an_edit_made_during_the_upgrade() {
    let profile = Profile::parse(
        "{group: example.com, kind: ToyNodeClass, sets: [zones], sensitive: [note], caseBlind: [token]}",
    )
    .unwrap();
    for (edit, findings) in [(json!({}), 0), (json!({"size": 2}), 1)] {
        let mut world =
            World::with(TOY, &json!({"size": 1, "zones": ["b", "a"], "note": "shown", "token": "Hidden"}), &json!({}));
        world.stop();
        world.edit(TOY, &edit);
        // An upgrade, and then its rollback.
        for profiles in [Profiles::with([profile.clone()]), Profiles::default()] {
            world.snapshot.profiles = profiles;
            world.start();
            let verdict = world.lasting("a");
            assert_eq!((verdict.findings.len(), verdict.missing.len()), (findings, 0), "{}", verdict.message());
        }
    }
}

#[test]
fn without_its_revision_a_claim_is_judged_by_its_hash_or_not_at_all() {
    let lose = |edit: &Value, profiles: Profiles| {
        let mut world = World::with(AKS, &json!({"maxPods": 1}), &json!({}));
        world.stop();
        world.edit(AKS, edit);
        world.names(&Feed::Revisions).iter().for_each(|name| world.delete(Feed::Revisions, name));
        world.snapshot.profiles = profiles;
        world.start();
        world.lasting("a").reason().to_owned()
    };
    let other = || {
        Profiles::with([Profile::parse("{group: karpenter.azure.com, kind: AKSNodeClass, ignore: [tags]}").unwrap()])
    };
    assert_eq!(lose(&json!({"tags": {"a": "b"}}), Profiles::default()), "InSync");
    assert_eq!(lose(&json!({"maxPods": 2}), Profiles::default()), "NodeClassDrift");
    assert_eq!(lose(&json!({"maxPods": 2}), other()), "BaselineUnknown");
}

#[test]
fn a_class_deleted_and_made_again_is_compared_by_its_content() {
    let mut world = World::with(TOY, &json!({"size": 1}), &json!({}));
    for (size, reason) in [(1, "InSync"), (2, "NodeClassDrift"), (1, "InSync")] {
        world.delete(feed(TOY), "default");
        assert_eq!(world.lasting("a").missing[0].1.reason.as_ref(), "NodeClassNotFound");
        world.edit(TOY, &json!({"size": size}));
        assert_eq!(world.reason("a"), reason);
    }
}

#[test]
fn a_new_api_version_that_renames_a_field_is_no_edit() {
    let mut world = World::with(TOY, &json!({"diskGB": 1}), &json!({}));
    world.stop();
    let class = world.objects.get_mut(&(feed(TOY), "default".to_owned())).unwrap();
    (class["apiVersion"], class["spec"]) = ("v2".into(), json!({"disk": {"sizeGB": 1}}));
    world.start();
    assert_eq!(world.lasting("a").reason(), "InSync");
    world.edit(TOY, &json!({"disk": {"sizeGB": 2}}));
    world.lasting("a");
    world.start();
    assert_eq!(world.findings("a"), [r#"NodeClassDrift: disk.sizeGB is "1", expected "2""#]);
}

#[test]
fn revisions_are_kept_while_needed_restored_if_deleted_and_then_collected() {
    let mut world = World::with(TOY, &json!({"size": 1}), &json!({}));
    let stored = |world: &mut World| {
        world.reconcile();
        world.names(&Feed::Revisions).len()
    };
    (2..=14).for_each(|size| world.edit(TOY, &json!({"size": size})));
    assert_eq!(stored(&mut world), 14);
    world.pass(31);
    // The last ten, and the one that the claim runs.
    assert_eq!(stored(&mut world), 11);
    world.names(&Feed::Revisions).iter().for_each(|name| world.delete(Feed::Revisions, name));
    assert_eq!(stored(&mut world), 11);
    world.delete(Feed::Claims, "a");
    assert_eq!(stored(&mut world), 10);
    world.delete(feed(TOY), "default");
    world.pass(31);
    assert_eq!((stored(&mut world), world.snapshot.classes.len()), (0, 0));
}

#[test]
fn a_class_that_loses_the_providers_hash_clears_nothing() {
    let mut world = World::with(AKS, &json!({}), &hashed("1"));
    world.merge(feed(AKS), "default", &hashed("2"));
    let findings = world.findings("a");
    world.merge(feed(AKS), "default", &json!({"metadata": {"annotations": null}}));
    assert_eq!(world.lasting("a").missing[0].1.reason.as_ref(), "ProviderHashMissing");
    assert_eq!((findings.len(), world.findings("a")), (1, findings));
}

#[test]
fn hashes_alone_decide_nothing_while_revisions_cannot_be_read() {
    let mut world = World::with(AKS, &json!({"maxPods": 1}), &json!({}));
    world.stop();
    world.edit(AKS, &json!({"tags": {"a": "b"}}));
    world.objects.retain(|(feed, _), _| *feed != Feed::Revisions);
    world.set_schema(AKS, &json!({"properties": {"maxPods": {"type": "integer", "default": 1}}}));
    world.start();
    world.snapshot.feeds.insert(Feed::Revisions, FeedState::Down("HTTP 403".to_owned()));
    assert_eq!(world.lasting("a").reason(), "RevisionUnavailable");
}
