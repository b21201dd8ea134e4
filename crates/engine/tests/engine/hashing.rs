//! The canonical form, the diff, and what stays hidden.

use std::collections::BTreeSet;

use nodedrift_api::GroupKind;
use nodedrift_engine::model::{
    profile::{Profile, Profiles},
    spec::{MAX_BYTES, Rules, Schema, hides_more_than_strings, redact},
};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::world::{AKS, EC2, HCLOUD, Kind, TOY, World};

fn schema() -> Schema {
    let open = |properties: Value| json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": properties});
    Schema::new(&open(json!({
        "on": {"type": "boolean", "default": true},
        "off": {"type": "boolean", "default": false},
        "zones": {"type": "array", "x-kubernetes-list-type": "set"},
        "names": {"type": "array", "default": ["a"]},
        "nested": open(json!({"files": {"type": "integer", "default": 5}})),
    })))
}

/// The fields that differ, having checked that the hash agrees.
fn changed((group, kind): Kind, from: &Value, to: &Value) -> Vec<String> {
    let (profiles, schema) = (Profiles::default(), schema());
    let rules = Rules { profile: profiles.get(&GroupKind::new(group, kind)), schema: &schema, ignore: &[] };
    let changes = rules.diff(from, to);
    assert_eq!(changes.is_empty(), rules.hash(from) == rules.hash(to), "{from} against {to}");
    changes.iter().map(|change| change.path.to_string()).collect()
}

fn volumes(sizes: &[(&str, &str)]) -> Value {
    json!({"blockDeviceMappings": sizes.iter().map(|(name, size)| json!({"deviceName": name, "ebs": {"volumeSize": size}})).collect::<Vec<_>>()})
}

#[test]
fn spelling_makes_no_difference() {
    for (kind, from, to) in [
        (TOY, json!({"a": {}, "b": [], "c": null, "d": {"e": {}}}), json!({})),
        (TOY, json!({"on": true, "off": false, "names": ["a"], "nested": {"files": 5}}), json!({})),
        (TOY, json!({"zones": ["a", "b"]}), json!({"zones": ["b", "a"]})),
        (TOY, json!({"n": 1}), json!({"n": 1.0})),
        (AKS, json!({"kubelet": {"cpuCFSQuotaPeriod": "1s"}}), json!({"kubelet": {"cpuCFSQuotaPeriod": "1000ms"}})),
        (
            AKS,
            json!({"kubelet": {"allowedUnsafeSysctls": ["net.*", "kernel.msg*"]}}),
            json!({"kubelet": {"allowedUnsafeSysctls": ["kernel.msg*", "net.*"]}}),
        ),
        (AKS, json!({"vnetSubnetID": "/subscriptions/A"}), json!({"vnetSubnetID": "/Subscriptions/a"})),
        (AKS, json!({"tags": {"team": "a"}}), json!({"tags": {"team": "b"}})),
        (EC2, volumes(&[("a", "1Gi"), ("b", "1e3")]), volumes(&[("b", "1k"), ("a", "1024Mi")])),
        (
            EC2,
            json!({"amiSelectorTerms": [{"alias": "al2023@v1"}]}),
            json!({"amiFamily": "AL2023", "amiSelectorTerms": [{"alias": "al2023@v2"}]}),
        ),
        (
            EC2,
            json!({"kubelet": {"imageMaximumGCAge": "1h", "containerLogMaxSize": "1Gi", "allowedUnsafeSysctls": ["a", "b"]}}),
            json!({"kubelet": {"imageMaximumGCAge": "60m", "containerLogMaxSize": "1024Mi", "allowedUnsafeSysctls": ["b", "a"]}}),
        ),
        (HCLOUD, json!({"sshKeyIDs": [1, 2]}), json!({"sshKeyIDs": [2, 1]})),
    ] {
        assert_eq!(changed(kind, &from, &to), [""; 0], "{from} against {to}");
    }
}

fn disk(name: &str, size: &str) -> Value {
    json!({"deviceName": name, "ebs": {"encrypted": true, "volumeSize": size, "volumeType": "gp3"}})
}

#[test]
fn writing_out_a_default_of_the_providers_code_is_no_edit_and_another_value_is() {
    let device = json!({"blockDeviceMappings": [{"deviceName": "a", "ebs": {"volumeSize": "1Gi"}}]});
    let family = |alias: &str| json!({"amiSelectorTerms": [{"alias": alias}]});
    let (linux, windows) = (json!([disk("/dev/xvda", "20Gi")]), json!([disk("/dev/sda1", "50Gi")]));
    let bottlerocket = json!([disk("/dev/xvdb", "20480Mi"), disk("/dev/xvda", "4Gi")]);
    let (tracking, selector) = (json!({"connectionTracking": {}}), json!({"imageSelector": {"family": "talos"}}));
    for (kind, spec, pointer, default, other) in [
        (EC2, &device, "/blockDeviceMappings/0/rootVolume", json!(false), json!(true)),
        (EC2, &device, "/blockDeviceMappings/0/ebs/iops", json!(0), json!(3000)),
        (EC2, &device, "/blockDeviceMappings/0/ebs/throughput", json!(0), json!(250)),
        (EC2, &tracking, "/connectionTracking/udpStreamTimeout", json!(180), json!(60)),
        (EC2, &tracking, "/connectionTracking/udpTimeout", json!(30), json!(60)),
        (EC2, &device, "/detailedMonitoring", json!(false), json!(true)),
        (EC2, &device, "/userData", json!(""), json!(" ")),
        (EC2, &family("al2023@latest"), "/blockDeviceMappings", linux.clone(), windows.clone()),
        (EC2, &json!({"amiFamily": "AL2"}), "/blockDeviceMappings", linux.clone(), json!([disk("/dev/xvda", "21Gi")])),
        (EC2, &family("bottlerocket@latest"), "/blockDeviceMappings", bottlerocket, linux.clone()),
        (EC2, &family("windows2022@latest"), "/blockDeviceMappings", windows, linux.clone()),
        (HCLOUD, &selector, "/enablePublicIPv4", json!(true), json!(false)),
        (HCLOUD, &selector, "/enablePublicIPv6", json!(true), json!(false)),
        (HCLOUD, &selector, "/imageSelector/version", json!(""), json!("1.9")),
        (HCLOUD, &selector, "/placementGroupStrategy", json!("spread"), json!("none")),
        (HCLOUD, &selector, "/userData", json!(""), json!("x")),
    ] {
        for (value, changes) in [(default, 0), (other, 1)] {
            let (mut edited, patch) = (spec.clone(), json!([{"op": "add", "path": pointer, "value": value}]));
            json_patch::patch(&mut edited, &serde_json::from_value::<json_patch::Patch>(patch).unwrap()).unwrap();
            assert_eq!(
                [changed(kind, spec, &edited).len(), changed(kind, &edited, spec).len()],
                [changes; 2],
                "{edited}"
            );
        }
    }
    let custom = json!({"amiFamily": "Custom", "blockDeviceMappings": linux});
    assert_eq!(changed(EC2, &json!({"amiFamily": "Custom"}), &custom), ["blockDeviceMappings"]);
}

#[test]
fn the_crds_default_outranks_the_profiles() {
    let profile = Profile::parse("{group: g, kind: K, defaults: {\"on\": false}}").unwrap();
    let rules = Rules { profile: &profile, schema: &schema(), ignore: &[] };
    assert_eq!([true, false].map(|on| rules.diff(&json!({}), &json!({"on": on})).len()), [0, 1]);
}

#[test]
fn a_profiles_defaults_move_its_hash_version_and_are_not_written_when_empty() {
    let profile = |more: &str| Profile::parse(&format!("{{group: g, kind: K, {more}}}")).unwrap();
    let conditional = "conditionalDefaults: [{field: a, when: b, is: [c], value: 1}]";
    let profiles = ["ignore: []", "defaults: {a: 1}", "defaults: {a: 2}", conditional].map(profile);
    assert_eq!(profiles.iter().map(Profile::hash_version).collect::<BTreeSet<_>>().len(), 4);
    assert_eq!(profiles[0].hash_version(), profile("imageListLagSeconds: 1").hash_version());
    assert_eq!(serde_json::from_value::<[Profile; 4]>(json!(profiles)).unwrap(), profiles);
    let plain = json!(profiles[0]);
    assert!(["defaults", "conditionalDefaults", "imageListLagSeconds"].iter().all(|key| plain.get(key).is_none()));
    for (bad, cause) in [("{a..b: 1}", "a..b"), ("{a: {b: 1}}", "a scalar or a list")] {
        assert!(Profile::parse(&format!("{{group: g, kind: K, defaults: {bad}}}")).unwrap_err().contains(cause));
    }
}

#[test]
fn a_profile_that_learns_a_default_drifts_no_node_and_forgets_no_edit() {
    let mut world = World::before_install();
    let (group, kind) = EC2;
    let old = Profile::parse(&format!("{{group: {group}, kind: {kind}, sensitive: [userData]}}")).unwrap();
    world.snapshot.profiles = Profiles::with([old]);
    world.start();
    for (claim, edit) in [
        ("first", json!({"role": "a"})),
        ("second", json!({"role": "b"})),
        ("third", json!({"userData": "", "detailedMonitoring": false})),
    ] {
        world.edit(EC2, &edit);
        world.launch(claim, EC2, &json!({}));
        world.reconcile();
        world.pass(60);
    }
    let counts = |world: &mut World| ["first", "second", "third"].map(|claim| world.findings(claim).len());
    assert_eq!(counts(&mut world), [3, 2, 0]);
    world.snapshot.profiles = Profiles::default();
    world.start();
    assert_eq!((counts(&mut world), &*world.reason("second")), ([1, 0, 0], "InSync"));
}

#[test]
fn meaning_does() {
    for (kind, from, to, field) in [
        (TOY, json!({}), json!({"a": false}), "a"),
        (TOY, json!({}), json!({"a": 0}), "a"),
        (TOY, json!({}), json!({"a": ""}), "a"),
        (TOY, json!({}), json!({"on": false}), "on"),
        (TOY, json!({}), json!({"names": []}), "names"),
        (TOY, json!({}), json!({"nested": {"files": 6}}), "nested.files"),
        (TOY, json!({"a": 1}), json!({"a": "1"}), "a"),
        (TOY, json!({"a": 9_007_199_254_740_993_u64}), json!({"a": 9_007_199_254_740_992_u64}), "a"),
        (TOY, json!({"a": ["x", "y"]}), json!({"a": ["x", "z"]}), "a[1]"),
        (TOY, json!({"a": []}), json!({"a": [{}]}), "a"),
        (TOY, json!({"a": {"x.y/z": 1}}), json!({}), r#"a["x.y/z"]"#),
        (
            TOY,
            json!({"terms": [{"tags": {"a": "v"}}, {"tags": {"b": "v"}}]}),
            json!({"terms": [{"tags": {"a": "v", "b": "v"}}]}),
            "terms",
        ),
        (
            EC2,
            volumes(&[("a", "50Gi"), ("b", "1Gi")]),
            volumes(&[("b", "1Gi"), ("a", "100Gi")]),
            "blockDeviceMappings[1].ebs.volumeSize",
        ),
        (
            EC2,
            json!({"amiSelectorTerms": [{"alias": "al2023@latest"}]}),
            json!({"amiSelectorTerms": [{"alias": "bottlerocket@latest"}]}),
            "amiFamily",
        ),
        (AKS, json!({}), json!({"fieldOfTomorrow": 1}), "fieldOfTomorrow"),
    ] {
        assert_eq!(changed(kind, &from, &to), [field], "{from} against {to}");
    }
    assert_eq!(changed(TOY, &json!({"a": ["x", "y"]}), &json!({"a": ["y", "x"]})), ["a[0]", "a[1]"]);
}

#[test]
fn a_token_in_user_data_is_drift_unless_ignored_and_appears_nowhere() {
    let mut world = World::with(EC2, &json!({"userData": "token=s3cr3t-1"}), &json!({}));
    world.edit(EC2, &json!({"userData": "token=s3cr3t-2"}));
    assert_eq!(world.findings("a"), ["NodeClassDrift: userData changed"]);
    assert!(!format!("{:?}", world.snapshot).contains("s3cr3t"));
    world.policy(&json!({"checks": {"nodeClass": {"ignoreFields": ["userData"]}}}));
    assert_eq!(world.reason("a"), "InSync");
}

#[test]
fn a_policy_can_ignore_a_field_inside_a_set() {
    let mut world = World::with(EC2, &volumes(&[("a", "1Gi"), ("b", "1Gi")]), &json!({}));
    world.policy(&json!({"checks": {"nodeClass": {"ignoreFields": ["blockDeviceMappings[*].ebs.volumeSize"]}}}));
    world.edit(EC2, &volumes(&[("b", "2Gi"), ("a", "3Gi")]));
    assert_eq!(world.reason("a"), "InSync");
}

#[test]
fn a_spec_over_the_limit_is_refused_by_name() {
    let mut world = World::with(AKS, &json!({}), &json!({}));
    world.edit(AKS, &json!({"a": vec![u64::MAX; MAX_BYTES / 20]}));
    assert_eq!(world.lasting("a").reason(), "SpecTooLarge");
    world.edit(AKS, &json!({"a": null}));
    assert_eq!(world.reason("a"), "InSync");
}

#[test]
fn a_bad_profile_names_line_and_cause() {
    let error = |yaml| Profile::parse(yaml).unwrap_err();
    assert!(["line 3", "ignored"].iter().all(|part| error("group: g\nkind: K\nignored: []").contains(part)));
    assert!(
        ["line 4", "a..b"].iter().all(|part| error("group: g\nkind: K\nsets:\n- a..b").contains(part)),
        "{}",
        error("group: g\nkind: K\nsets:\n- a..b")
    );
    assert!(error("group: g").contains("kind"));
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<bool>().prop_map(Value::from),
        (0..3).prop_map(Value::from),
        "[ab\n]{0,2}".prop_map(Value::from),
        Just(Value::Null)
    ];
    leaf.prop_recursive(3, 20, 3, |inner| {
        let key = prop::sample::select(&["a", "b", "on", "zones", "names", "nested", "files", "token"][..]);
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::btree_map(key, inner, 0..3).prop_map(|map| json!(map))
        ]
    })
}

fn spec() -> impl Strategy<Value = Value> {
    prop::collection::btree_map(
        prop::sample::select(&["a", "on", "zones", "names", "nested", "token"][..]),
        value(),
        0..4,
    )
    .prop_map(|map| json!(map))
}

proptest! {
    #[test]
    fn the_diff_is_empty_exactly_when_the_hashes_are_equal(from in spec(), to in spec()) {
        prop_assert_eq!(changed(TOY, &from, &to).is_empty(), changed(TOY, &to, &from).is_empty());
    }

    #[test]
    fn defaulting_reordering_a_set_and_empty_fields_change_nothing(spec in spec()) {
        let mut respelled = spec.clone();
        schema().complete(&mut respelled);
        if let Some(zones) = respelled.get_mut("zones").and_then(Value::as_array_mut) {
            zones.reverse();
        }
        respelled["empty"] = json!({"list": []});
        prop_assert_eq!(changed(TOY, &spec, &respelled), [""; 0]);
    }

    #[test]
    fn hiding_is_no_edit_and_changes_a_hash_only_with_its_version(spec in spec()) {
        let hide = |spec| redact(spec, &Profile::default(), &schema());
        let once = hide(&spec);
        prop_assert_eq!(&hide(&once), &once);
        let rules = Rules { profile: &Profile::default(), schema: &schema(), ignore: &[] };
        prop_assert_eq!(rules.diff(&spec, &once), []);
        prop_assert!(rules.hash(&spec) == rules.hash(&once) || hides_more_than_strings(&spec, &once));
    }

    #[test]
    fn a_new_value_is_always_found_and_named(spec in spec(), value in prop_oneof![Just(json!(false)), Just(json!(0)), Just(json!(""))]) {
        let mut edited = spec.clone();
        edited["fresh"] = json!({"leaf": value});
        prop_assert_eq!(changed(TOY, &spec, &edited), ["fresh.leaf"]);
    }
}
