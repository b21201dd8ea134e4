//! What is hidden, what stays readable, and what becomes of values that an earlier release stored in the clear.

use nodedrift_api::{GroupKind, names};
use nodedrift_engine::{
    act::revisions,
    detect::Verdict,
    model::{
        profile::{Profile, Profiles},
        spec::{Rules, Schema, redact, sensitive_strings},
    },
    observe::Feed,
};
use serde_json::{Value, json};

use crate::world::{AKS, EC2, GRACE, HCLOUD, HOST, Kind, POOL, TOY, World, feed};

fn hidden((group, kind): Kind, spec: &Value) -> Vec<String> {
    sensitive_strings(spec, Profiles::default().get(&GroupKind::new(group, kind)), &Schema::default())
}

/// Everything that we have written, but for the Secret.
pub fn written(world: &World) -> String {
    let ours = world.objects.iter().filter(|((feed, _), _)| !matches!(feed, Feed::Kind(_) | Feed::Secret));
    ours.map(|(_, object)| object.to_string()).collect()
}

fn leaky(secret: &str) -> [(Kind, Value); 18] {
    let in_pool = |metadata: Value| json!({"template": {"metadata": metadata}});
    [
        (TOY, json!({"headers": {"Authorization": format!("Bearer {secret}")}})),
        (TOY, json!({"args": [format!("--token={secret}")]})),
        (TOY, json!({"args": ["--token", secret]})),
        (TOY, json!({"args": [format!("--join={secret}")]})),
        (TOY, json!({"image": format!("https://example.com/a.vhd?sig={secret}")})),
        (TOY, json!({"image": format!("me:{secret}@example.com/a")})),
        (TOY, json!({"adminPwd": secret, "rootPass": secret, "psk": secret, "luks": {"key": secret}})),
        (TOY, json!({"somethingNobodyThoughtOf": secret, "env": [{"name": "A", "value": secret}]})),
        (TOY, json!({"secret": {"name": secret}, "auth": {"mode": secret}})),
        (EC2, json!({"tags": {"token": secret, "note": secret}})),
        (EC2, json!({"subnetSelectorTerms": [{"tags": {"unlock": secret}}]})),
        (EC2, json!({"addedTomorrow": secret})),
        (EC2, json!({"userData": secret})),
        (AKS, json!({"tags": {"webhook": secret}})),
        (HCLOUD, json!({"labels": {"join": secret}})),
        (HCLOUD, json!({"imageSelector": {"selector": {"x": secret}}})),
        (POOL, in_pool(json!({"annotations": {"example.com/hook": secret}}))),
        (POOL, in_pool(json!({"labels": {"example.com/api-token": secret}}))),
    ]
}

#[test]
fn a_string_is_hidden_unless_there_is_a_reason_to_show_it() {
    for secret in
        ["x1y2", "ab12.cd34", "swordfish", "123456", "Tr0ub4dor&3", "ghp_16C7e42F292c6912E7710c838347Ae178B4a"]
    {
        for ((group, kind), spec) in leaky(secret) {
            let kept = redact(&spec, Profiles::default().get(&GroupKind::new(group, kind)), &Schema::default());
            assert!(!kept.to_string().contains(&format!("{secret}\"")) && !kept.to_string().contains('@'), "{kept}");
        }
    }
    for (spec, secret) in [
        (json!({"bootstrap": {"cluster": "one"}}), "one"),
        (json!({"userData": {"env": "one"}}), "one"),
        (json!({"privateCert": {"name": "one"}}), "one"),
        (json!({"encryptionKeys": {"cluster": "one"}}), "one"),
        (json!({"creds": {"image": "one"}}), "one"),
        (json!({"luks": {"key": "4821"}}), "4821"),
        (json!({"args": ["--token", "4821"]}), "4821"),
        (json!({"args": ["--password", "--hunter"]}), "--hunter"),
        (json!({"args": ["-phunter"]}), "-phunter"),
        (json!({"env": [{"name": "LUKS_PASSPHRASE", "value": "4821"}]}), "4821"),
    ] {
        assert_eq!(hidden(TOY, &spec), [secret], "{spec}");
    }
    for key in [
        "abcdef.0123456789abcdef",
        "admin:hunter",
        "AKIA2E0A8F3B244C9986",
        "9f86d081884c7d659a2feaa0c55ad015",
        "xK9mPq2vLw8n",
    ] {
        assert_eq!(hidden(TOY, &json!({"name": key})), [key]);
    }
}

#[test]
fn no_edit_of_a_secret_is_written_anywhere_and_each_is_found() {
    for ((kind, before), (_, after)) in leaky("swordfish").into_iter().zip(leaky("marlinfish")) {
        let mut world = World::with(if kind == POOL { TOY } else { kind }, &json!({}), &json!({}));
        world.edit(kind, &before);
        world.launch("b", kind, &json!({}));
        world.reconcile();
        world.edit(kind, &after);
        let findings = world.findings("b");
        assert!(!written(&world).contains("fish"), "{after}");
        // The other edits are of fields that do not count.
        assert!(kind != TOY || (!findings.is_empty() && findings.iter().all(|found| found.ends_with(" changed"))));
    }
}

/// Each with what is secret in it, and an edit of that.
fn numbers_and_keys() -> [(Value, &'static str, Value); 9] {
    let (token, other) = ("ghp_16C7e42F292c6912E7710c838347Ae178B4a", "ghp_26C7e42F292c6912E7710c838347Ae178B4b");
    [
        (json!({"adminPassword": 483_920}), "483920", json!({"adminPassword": 483_921})),
        (json!({"luks": {"pins": [483_920]}}), "483920", json!({"luks": {"pins": [483_921]}})),
        (json!({"args": ["--token", 483_920]}), "483920", json!({"args": ["--token", 483_921]})),
        (json!({"passwords": {"admin": 483_920}}), "483920", json!({"passwords": {"admin": 483_921}})),
        (json!({"a": {"x7k2m9p4q8r1-pin": 483_920}}), "483920", json!({"a": {"x7k2m9p4q8r1-pin": 483_921}})),
        (json!({"a": {"5d1f8c2e-aaaa-4bbb-8ccc-abcdefabcdef": 1}}), "5d1f8c2e-", json!({"a": null})),
        (json!({"users": {token: true}}), token, json!({"users": {other: true}})),
        (json!({"join": {"abcdef.0123456789abcdef": 1}}), "abcdef.01", json!({"join": {"abcdef.0123456789abcdee": 1}})),
        (json!({"joinTokens": {"swordfish": "a"}}), "swordfish", json!({"joinTokens": {"marlin": "a"}})),
    ]
}

#[test]
fn a_number_or_a_key_that_is_a_credential_is_written_nowhere_and_its_edit_is_found() {
    for (before, secret, after) in numbers_and_keys() {
        let mut world = World::with(TOY, &before, &json!({}));
        world.launch("b", TOY, &json!({}));
        world.reconcile();
        assert_eq!(world.findings("b"), [""; 0]);
        world.edit(TOY, &after);
        assert!(!world.findings("b").is_empty() && !written(&world).contains(secret), "{}", written(&world));
    }
    let plain = json!({
        "tokenTTL": 3600, "sshKeyIDs": [483_920], "secretRef": {"name": "", "port": 8200}, "bypass": 1, "labels": {"mycorp.com/k8s-nodetype": "1"},
        "sysctls": {"netIPv4TCPFinTimeout": 60, "net.ipv4.tcp_max_syn_backlog": 1}, "imageGCHighThresholdPercent": 85,
    });
    assert_eq!(hidden(TOY, &plain), [""; 0]);
    let label = json!({"template": {"metadata": {"labels": {"example.com/token-a1b2c3d4e5f6": "hunter"}}}});
    assert_eq!(hidden(POOL, &label), ["example.com/token-a1b2c3d4e5f6", "hunter"]);
}

#[test]
fn a_fleet_that_has_them_in_the_clear_is_scrubbed_and_does_not_drift() {
    for ((spec, secret, _), keeps_revision) in
        numbers_and_keys().into_iter().flat_map(|it| [(it.clone(), true), (it, false)])
    {
        let mut world = World::with(TOY, &spec, &json!({}));
        world.launch("b", TOY, &json!({}));
        world.reconcile();
        world.stop();
        // What 0.2.0 stored.
        let (profile, schema) = (Profile::default(), Schema::default());
        let hash = Rules { profile: &profile, schema: &schema, ignore: &[] }.hash(&spec);
        let revision = world.get(Feed::Claims, "b")["metadata"]["annotations"][names::CLASS_REVISION].clone();
        let stamp = json!({names::CLASS_HASH: hash, names::CLASS_HASH_VERSION: profile.hash_version(), names::CLASS_REVISION: "old"});
        world.annotate(Feed::Claims, "b", &stamp);
        let mut stored = world.get(Feed::Revisions, revision.as_str().unwrap()).clone();
        world.delete(Feed::Revisions, revision.as_str().unwrap());
        if keeps_revision {
            stored["data"]["spec"] = spec.clone();
            let old = json!({"metadata": {"annotations": stored["metadata"]["annotations"]}, "data": stored["data"]});
            world.merge(Feed::Revisions, "old", &old);
            assert!(written(&world).contains(secret));
        }
        world.start();
        let verdict = world.lasting("b");
        assert_eq!(verdict.reason(), if keeps_revision { "InSync" } else { "BaselineUnknown" }, "{spec}");
        assert!(!written(&world).contains(secret), "{}", written(&world));
    }
}

#[test]
fn an_ignored_key_stays_ignored_though_it_is_hidden() {
    let mut world = World::with(TOY, &json!({"builds": {"a1B2c3D4e5F6g7": 1}}), &json!({}));
    world.policy(&json!({"checks": {"nodeClass": {"ignoreFields": ["builds.a1B2c3D4e5F6g7"]}}}));
    world.launch("b", TOY, &json!({}));
    world.reconcile();
    world.edit(TOY, &json!({"builds": {"a1B2c3D4e5F6g7": 2}}));
    assert_eq!(world.lasting("b").reason(), "InSync");
}

#[test]
fn ordinary_values_stay_readable_under_any_name() {
    let values = [
        "m5.large",
        "r6gd.16xlarge",
        "Standard_D4s_v5",
        "n2-standard-4",
        "1Gi",
        "500m",
        "10%",
        "1h30m",
        "110",
        "true",
        "v1.34.3",
        "v1.34.1+k0s.0",
        "202512.02.0",
        "10.0.0.0/16",
        "ami-0123456789abcdef0",
        "subnet-0a1b2c3d",
        "/dev/xvda",
        "/CommunityGalleries/AKSUbuntu-38d80f77/images/2204gen2containerd/versions/202512.02.0",
        "--max-pods=110",
        "arn:aws:iam::111122223333:role/node",
        "projects/cos-cloud/global/images/cos-117-18613-0-79",
        "--verbose",
        "",
    ];
    assert_eq!(hidden(TOY, &json!({"anything": values})), [""; 0]);
    let named = json!({
        "imageFamily": "Ubuntu2204", "image": {"id": "ubuntu-24.04"}, "imageID": "2204gen2containerd", "zones": ["fsn1"],
        "tokenTTL": "60m", "size": "2147483648", "pullPolicy": "IfNotPresent", "tags": {"team": "payments", "cost-center": "cc-42"},
        "args": ["--cpu-manager-policy=static"], "alias": "al2023@latest", "runtimeImage": "example.com/pause:3.10",
    });
    assert_eq!(hidden(TOY, &named), [""; 0]);
}

#[test]
fn the_crd_and_the_profile_vouch_for_the_rest() {
    let spec = json!({"tokens": "required", "other": "odd", "motd": "hello there", "vars": {"a": "b c", "token": "d"}});
    let schema = Schema::new(&json!({"properties": {"tokens": {"enum": ["required"]}, "other": {"enum": ["even"]}}}));
    let with = |rules: &str| {
        sensitive_strings(&spec, &Profile::parse(&format!("{{group: g, kind: K, {rules}}}")).unwrap(), &schema)
    };
    let sorted = |mut strings: Vec<String>| (strings.sort(), strings).1;
    assert_eq!(sorted(with("")), ["b c", "d", "hello there", "odd"]);
    assert_eq!(sorted(with("harmless: [motd, vars]")), ["d", "odd"]);
    assert_eq!(sorted(with("harmless: [motd, vars.*, other], sensitive: [motd, tokens]")), ["hello there", "required"]);
}

#[test]
fn what_the_checks_read_is_never_hidden_even_by_a_users_own_profile() {
    let own = |(group, kind): Kind| Profile::parse(&format!("{{group: {group}, kind: {kind}}}")).unwrap();
    let selector = json!({"matchLabels": {"auth-token": "a"}, "matchExpressions": [{"key": "b", "operator": "In", "values": ["c"]}]});
    for (kind, spec) in [
        (HOST, json!({"nodeSelector": selector, "kubelet": {"allowedUnsafeSysctls": ["net.*"]}})),
        (HCLOUD, json!({"locations": ["fsn1"]})),
        (
            POOL,
            json!({"template": {"metadata": {"labels": {"a": "b"}}, "spec": {"taints": [{"key": "c", "value": "d"}]}}}),
        ),
    ] {
        let profiles = Profiles::with([own(kind)]);
        assert_eq!(redact(&spec, profiles.get(&GroupKind::new(kind.0, kind.1)), &Schema::default()), spec);
    }
}

#[test]
fn a_hidden_label_is_compared_with_the_servers_all_the_same() {
    let mut world = World::with(HCLOUD, &json!({"labels": {"join": "swordfish", "team": "a"}}), &json!({}));
    assert_eq!(world.reason("a"), "InSync");
    world.edit(HCLOUD, &json!({"labels": {"join": "marlinfish", "team": "b"}}));
    assert_eq!(
        world.findings("a"),
        ["LabelsDrift: labels.join changed", r#"LabelsDrift: labels.team is "a", expected "b""#]
    );
}

/// A fleet whose revisions and conditions hold secrets: `a` is drifted by an edit of one, and `b` is in sync.
fn stored_in_the_clear() -> World {
    let mut world = World::before_install();
    world.snapshot.profiles =
        Profiles::with([Profile::parse("{group: example.com, kind: ToyNodeClass, harmless: [psk]}").unwrap()]);
    world.start();
    for (claim, secret) in [("a", "swordfish"), ("b", "marlinfish")] {
        world.edit(TOY, &json!({"psk": secret, "size": claim}));
        world.launch(claim, TOY, &json!({}));
        world.reconcile();
        world.pass(60);
    }
    assert!(world.findings("a")[0].contains("swordfish"));
    world.snapshot.profiles = Profiles::default();
    world
}

#[test]
fn stored_revisions_are_scrubbed_wherever_the_controller_dies() {
    for writes_before_a_crash in 1..=8 {
        let mut world = stored_in_the_clear();
        let revisions = world.names(&Feed::Revisions);
        loop {
            world.start();
            let upkeep = |world: &World| revisions::upkeep(&world.snapshot, world.now, GRACE).writes.into_iter().next();
            let written =
                (0..writes_before_a_crash).take_while(|_| upkeep(&world).is_some_and(|write| world.apply(&write)));
            let is_done = written.count() == 0;
            world.start();
            world.judge();
            let findings = |claim: &str| world.judgements[&claim.into()].verdict.message();
            assert!(
                findings("a").starts_with(r#"NodeClassDrift: psk changed; NodeClassDrift: size is "a", expected "b""#)
            );
            assert!(findings("b").starts_with("all checks passed"));
            if is_done {
                break;
            }
        }
        world.reconcile();
        assert_eq!(world.names(&Feed::Revisions).len(), revisions.len());
        assert!(!written(&world).contains("fish"), "{}", written(&world));
    }
}

#[test]
fn a_finding_that_outlives_its_class_keeps_no_secret() {
    let mut world = stored_in_the_clear();
    world.delete(feed(TOY), "default");
    world.start();
    let findings: Vec<_> = world.lasting("a").findings.iter().map(ToString::to_string).collect();
    assert_eq!(findings, ["NodeClassDrift: psk changed", r#"NodeClassDrift: size is "a", expected "b""#]);
    assert!(!written(&world).contains("fish"), "{}", written(&world));
}

#[test]
fn the_values_absent_and_changed_are_told_from_our_markers() {
    let mut world = World::with(TOY, &json!({"aMode": "absent", "cMode": "changed", "psk": "one"}), &json!({}));
    world.edit(TOY, &json!({"aMode": null, "bMode": "absent", "cMode": "other", "psk": "two"}));
    assert_eq!(
        world.findings("a"),
        [
            r#"NodeClassDrift: aMode is literally "absent", expected "absent""#,
            r#"NodeClassDrift: bMode is "absent", expected literally "absent""#,
            r#"NodeClassDrift: cMode is "changed", expected "other""#,
            "NodeClassDrift: psk changed",
        ]
    );
    let message = world.snapshot.claim("a").unwrap().condition(names::CONDITION).unwrap().message.clone();
    let finding = |field, actual, expected, marker: Option<&str>| {
        let mut finding = json!({"reason": "NodeClassDrift", "field": field, "actual": actual, "expected": expected});
        if let Some(marker) = marker {
            finding[marker] = true.into();
        }
        finding
    };
    assert_eq!(
        json!(Verdict::parse(&message).findings),
        json!([
            finding("aMode", "absent", "absent", Some("expectedAbsent")),
            finding("bMode", "absent", "absent", Some("actualAbsent")),
            finding("cMode", "changed", "other", None),
            finding("psk", "changed", "changed", Some("sensitive")),
        ])
    );
}
