//! What a verdict says, and what missing inputs do to it.

use nodedrift_engine::{
    detect::{Check, Finding, Verdict},
    observe::{Feed, FeedState},
    value::{FieldPath, MissingInput, MissingReason, Reason, Segment},
};
use proptest::prelude::*;
use serde_json::json;

use crate::world::{TOY, World, feed};

fn toy() -> World {
    World::with(TOY, &json!({"size": 1}), &json!({}))
}

#[test]
fn the_message_lists_every_finding_in_order() {
    let mut world = toy();
    assert_eq!(
        world.verdict("a").message(),
        "all checks passed; not applicable: image, kubelet, server, nodePool, requirements, maxAge"
    );
    world.annotate(Feed::Claims, "a", &json!({"nodedrift.dev/marked": "by me"}));
    world.policy(&json!({"checks": {"maxAge": "1m"}}));
    world.set_kubelet("a", "v1.33.0");
    world.edit(TOY, &json!({"size": 2}));
    let expected = [
        r#"NodeClassDrift: size is "1", expected "2""#,
        r#"K8sVersionDrift: kubeletVersion is "v1.33.0", expected "v1.34.3""#,
        r#"AgeDrift: age is "over 1m", expected "at most 1m""#,
        r#"ManualDrift: mark is "by me", expected "absent""#,
    ];
    assert_eq!(world.verdict("a").message(), expected.join("; "));
    world.pass(3_600);
    assert_eq!(world.reconcile(), 0);
}

#[test]
fn only_a_launched_claim_that_is_staying_is_written_to() {
    let mut world = toy();
    world.launch("pending", TOY, &json!({"status": {"conditions": [{"type": "Launched", "status": "Unknown"}]}}));
    world.launch("bare", TOY, &json!({"status": {"conditions": null}}));
    world.merge(Feed::Claims, "a", &json!({"metadata": {"deletionTimestamp": world.now}}));
    world.edit(TOY, &json!({"size": 2}));
    assert_eq!(world.reconcile(), 1);
    assert_eq!([world.reason("a"), world.reason("bare")], ["InSync", "NodeClassDrift"]);
    assert!(!world.get(Feed::Claims, "pending").to_string().contains("nodedrift"));

    world.merge(Feed::Claims, "bare", &json!({"status": {"nodeName": null}}));
    world.reconcile();
    assert_eq!(world.get(Feed::Claims, "bare")["status"]["conditions"], json!([]));
}

#[test]
fn a_claim_without_its_node_is_unknown_at_once() {
    let mut world = toy();
    world.launch("b", TOY, &json!({"status": {"nodeName": null, "providerID": "toy://b"}}));
    assert_eq!(world.reason("b"), "NodeNotRegistered");
    world.merge(Feed::Nodes, "b", &json!({"spec": {"providerID": "toy://b"}}));
    assert_eq!(world.reason("b"), "InSync");
}

#[test]
fn a_feed_that_is_down_neither_creates_a_finding_nor_clears_one() {
    for (down, reason) in [(feed(TOY), "NodeClassUnavailable"), (Feed::Policies, "PolicyUnavailable")] {
        let mut world = toy();
        world.edit(TOY, &json!({"size": 2}));
        world.launch("clean", TOY, &json!({}));
        world.reconcile();
        world.snapshot.feeds.insert(down, FeedState::Down("HTTP 403".to_owned()));
        world.edit(TOY, &json!({"size": 1}));
        assert_eq!(world.reconcile(), 0);
        assert_eq!(world.lasting("clean").reason(), reason);
        assert_eq!(world.findings("a"), [r#"NodeClassDrift: size is "1", expected "2""#]);
    }
}

#[test]
fn a_claim_that_does_not_decode_is_told_why_and_stops_no_other() {
    let mut world = toy();
    world.launch("odd", TOY, &json!({"status": {"imageID": 7}}));
    let verdict = world.verdict("odd");
    assert!(verdict.reason() == "Undecodable" && verdict.message().contains("status.imageID"), "{verdict:?}");
    assert_eq!((world.reconcile(), world.reason("a")), (0, "InSync".to_owned()));
}

#[test]
fn a_huge_diff_fits_the_crds_limit_and_crowds_out_no_reason() {
    let mut world = toy();
    let fields: serde_json::Map<_, _> =
        (0..500).map(|n| (format!("{n}{}", "\u{1}é".repeat(20)), "\"".repeat(90).into())).collect();
    world.edit(TOY, &fields.into());
    world.set_kubelet("a", "v1.33.0");
    world.reconcile();
    let message = &world.snapshot.claim("a").unwrap().condition("nodedrift.dev/Drifted").unwrap().message;
    assert!(message.len() < 32_768 && message.contains(" more; K8sVersionDrift"), "{message}");
}

fn text() -> impl Strategy<Value = String> {
    prop_oneof![any::<String>(), r#"([ ;:,"\\\n]|is|changed|expected|unknown ){0,8}"#, ".{295,305}"]
}

proptest! {
    #[test]
    fn any_text_survives_the_message(key in text(), actual in text(), expected in text(), detail in text()) {
        let field = FieldPath(vec![Segment::Key(key), Segment::Index(1)]).to_string();
        let verdict = Verdict {
            findings: vec![Finding::new(Reason::read("NodeClassDrift"), &field, &actual, &expected), Finding::sensitive(Reason::read("NodePoolDrifted"), &field), Finding::of_karpenter(Reason::read("AMIDrift"))],
            missing: vec![(Check::Image, MissingInput::new(MissingReason::CloudUnavailable, &detail))],
            advisories: vec![(Check::Version, detail.into())],
            not_applicable: Vec::new(),
        };
        prop_assert_eq!(Verdict::parse(&verdict.message()), verdict);
    }
}
