//! What a release stored must decode whole in every later one, give the same verdicts, and disturb no node.
//!
//! The files in golden/ were written by the release that they are named after. Never edit one. A new release adds
//! its own with `NODEDRIFT_BLESS=1`.

use std::path::PathBuf;

use nodedrift_api::{
    Claim, GroupKind,
    ledger::{Halt, Ledger, Pause},
    names,
};
use nodedrift_engine::{
    act::adoption,
    detect::Verdict,
    karpenter::{
        Hold,
        gate::Gate,
        handoff::{self, HandOff},
        provider_hash,
    },
    model::{
        profile::{Profile, Profiles},
        spec::{Rules, Schema},
    },
    observe::{Feed, Snapshot, repair::RepairRecord},
};
use serde_json::{Value, json};

use crate::{
    hosts::{answer, hosts},
    profiles::spec_of,
    providers::pool_hash,
    rollout::{
        fleets::{resume, state},
        karpenter::Karpenter,
    },
    world::{
        AKS, ALIBABA, ALIBABA_CLOUDPILOT, CLUSTER_API, EC2, EKS_AUTO, GCE, HCLOUD, HOST, IBM, Kind, OCI, OCI_ZOOM,
        POOL, TOY, World, feed,
    },
};

pub fn golden(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/engine/golden", name].iter().collect()
}

fn pin(name: &str, actual: &str) {
    if std::env::var_os("NODEDRIFT_BLESS").is_some() && !golden(name).exists() {
        std::fs::write(golden(name), actual).unwrap();
    }
    assert_eq!(
        actual,
        std::fs::read_to_string(golden(name)).unwrap(),
        "{name} pins a stored format; see the top of this file"
    );
}

#[test]
fn the_hash_of_each_built_in_profile_is_pinned() {
    // Something for every rule of every profile.
    let spec = json!({
        "tags": {"a": "b"}, "labels": {"c": "d"}, "vnetSubnetID": "/Subscriptions/X", "userData": "#!/bin/sh", "sshKeyIDs": [2, 1],
        "amiSelectorTerms": [{"alias": "al2023@latest"}], "blockDeviceMappings": [{"ebs": {"volumeSize": "1Gi"}}, {"deviceName": "a"}],
        "kubelet": {"cpuCFSQuotaPeriod": "0.1s", "cpuCfsQuotaPeriod": "0.1s", "containerLogMaxSize": "50Mi", "allowedUnsafeSysctls": ["b", "a"]},
        "template": {"spec": {"expireAfter": "720h", "requirements": [{"key": "a"}], "taints": [{"key": "b"}, {"key": "a"}]}},
        "nodeSelector": {"matchLabels": {"a": "b"}}, "big": u64::MAX, "float": 0.5, "off": false, "empty": {}, "text": "é",
    });
    let line = |profile: &Profile, kind: &str, spec: &Value| {
        let hash = Rules { profile, schema: &Schema::default(), ignore: &[] }.hash(spec);
        format!("{kind} {} {hash}\n", profile.hash_version())
    };
    let table = |profiles: &Profiles, kinds: &[(Kind, &Value)]| -> String {
        kinds.iter().map(|((group, kind), spec)| line(profiles.get(&GroupKind::new(group, kind)), kind, spec)).collect()
    };
    let first_kinds = [AKS, EC2, HCLOUD, HOST, POOL, TOY].map(|kind| (kind, &spec));
    // Under the same rules, a spec has the same hash in every release.
    let first = std::fs::read_to_string(golden("0.1.0-profiles.yaml")).unwrap();
    let first = Profiles::with(first.split("---\n").skip(1).map(|yaml| Profile::parse(yaml).unwrap()));
    pin("hashes.txt", &table(&first, &first_kinds));

    let later_kinds = [GCE, OCI, OCI_ZOOM, IBM, ALIBABA, ALIBABA_CLOUDPILOT, CLUSTER_API, EKS_AUTO];
    let kinds = [&first_kinds[..], &later_kinds.map(|kind| (kind, spec_of(kind)))].concat();
    assert_eq!(Profiles::default().iter().count() + 1, kinds.len(), "a new profile needs a line here");
    pin("profile-hashes.txt", &table(&Profiles::default(), &kinds));
}

/// A replacement with its gate open, an ignored edit, a soaking canary and an unknown baseline.
fn replacing() -> World {
    let hash = |hash: &str| json!({"karpenter.azure.com/aksnodeclass-hash": hash, "karpenter.azure.com/aksnodeclass-hash-version": "v3"});
    let (mut world, mut karpenter) = Karpenter::fleet(&[("a", 3), ("b", 1)]);
    let rollout = json!({"maxUnavailable": 3, "canary": {"nodes": 2, "soak": "10s"}});
    world.policy(&json!({"action": "Remediate", "karpenter": {"gate": true}, "checks": {"nodeClass": {"ignoreFields": ["maxPods"]}}, "rollout": rollout}));
    world.annotate(Feed::Claims, "b-4", &hash("1"));
    world.edit(AKS, &json!({"maxPods": 2, "script": "a\nb"}));
    world.edit(AKS, &json!({"script": null}));
    world.annotate(feed(AKS), "default", &hash("2"));
    world.set_kubelet("a-1", "v1.33.0");
    karpenter.run(&mut world, 20);
    world.annotate(Feed::Claims, "a-2", &json!({"nodedrift.dev/marked": "by someone: a reason"}));
    world.annotate(Feed::Claims, "a-3", &pool_hash("7"));
    Karpenter::detect(&mut world);
    world.annotate(Feed::Claims, "a-3", &json!({"nodedrift.dev/nodeclass-baseline": "unknown"}));
    world.roll();
    world.reconcile();
    world
}

/// A host that is cordoned and asked to upgrade.
fn repairing() -> World {
    let mut world = hosts(&["a", "b"], "v1.33.4");
    world.roll();
    world
}

/// A repair that failed again after a `resume`, an adopted host, an advisory and a sensitive edit.
fn halted() -> World {
    let mut world = hosts(&["a", "ahead"], "v1.34.1");
    world.set_kubelet("ahead", "v1.34.4");
    world.policy(&json!({"action": "Remediate", "rollout": {"oneZoneAtATime": true}}));
    world.annotate(Feed::Policies, "prod", &json!({"nodedrift.dev/resumed": "2026-03-01T00:00:00Z"}));
    world.roll();
    answer(&mut world, "a", "Failed");
    world.merge(Feed::Nodes, "db", &json!({"metadata": {"labels": {"role": "db"}}}));
    world.edit(HOST, &json!({"nodeSelector": {"matchLabels": {"role": "db"}}}));
    while let Some(write) = adoption::writes(&world.snapshot).pop() {
        assert!(world.apply(&write));
    }
    world.edit(EC2, &json!({"userData": "one"}));
    world.launch("secretive", EC2, &json!({}));
    world.reconcile();
    world.edit(EC2, &json!({"userData": "two"}));
    world.roll();
    world
}

/// A pool that gave up its turn, an image's age, Karpenter's own finding, and then both kinds of pause.
fn paused() -> World {
    let (mut world, _) = Karpenter::fleet(&[("a", 1), ("b", 1)]);
    world.policy(&json!({"action": "Remediate", "checks": {"image": {"minAge": "1h"}}}));
    world.edit(EC2, &json!({}));
    world.publish(EC2, "AMIsReady", &json!({"amis": [{"id": "ami-0123456789abcdef0"}]}));
    world.launch("aws", EC2, &json!({"status": {"imageID": "ami-0123456789abcdef0"}}));
    for claim in ["a-1", "b-2"] {
        world.set_kubelet(claim, "v1.33.0");
    }
    world.roll();
    world.pass(121);
    world.roll();
    world.set_condition("b-2", "Drifted", Some("SubnetDrift"));
    world.annotate(Feed::Claims, "b-2", &json!({"nodedrift.dev/nodepool-baseline": "unknown"}));
    let pause = json!({"nodedrift.dev/paused": json!(Pause { by: "someone".into(), reason: "a reason".into(), at: Some(world.now), until: None }).to_string()});
    world.annotate(Feed::Policies, "prod", &pause);
    world.annotate(Feed::ConfigMap, "nodedrift", &pause);
    world.roll();
    world.reconcile();
    world
}

#[test]
fn the_worlds_of_the_first_release_hold_every_key_that_it_stored() {
    let stored = std::fs::read_to_string(golden("0.1.0.json")).unwrap();
    let annotations = "nodeclass-hash nodeclass-hash-version nodeclass-revision nodepool-revision nodeclass-baseline nodepool-baseline marked \
                       handoff provider-hash repair has-agent adopted held cordoned repair-request agent-report gate paused resumed epochs";
    let annotations = annotations.split(' ').map(|key| format!("\"nodedrift.dev/{key}\""));
    let ledger =
        "slots halt failed resumed zone canaries cured yielded images".split(' ').map(|key| format!("\"{key}\":"));
    let entries = [" changed", ", expected ", "advisory ", "unknown ", "reported by Karpenter", "not applicable"]
        .map(str::to_owned);
    let missing: Vec<_> = annotations.chain(ledger).chain(entries).filter(|key| !stored.contains(key)).collect();
    assert_eq!(missing, [""; 0]);
}

fn dump(world: &World) -> Value {
    let mut objects: Vec<_> =
        world.objects.iter().map(|((feed, _), object)| json!({"feed": feed.to_string(), "object": object})).collect();
    // These describe the running controller, which writes them anew at each start.
    for entry in &mut objects {
        entry["object"]
            .get_mut("data")
            .and_then(Value::as_object_mut)
            .map(|data| ["profiles", "version"].map(|key| data.remove(key)));
    }
    json!({"now": world.now, "objects": objects})
}

/// A new process on each cluster that a release left behind, this one's included.
fn stored_worlds() -> Vec<World> {
    let ours = [replacing(), repairing(), halted(), paused()].each_ref().map(dump);
    let file = golden(concat!(env!("CARGO_PKG_VERSION"), ".json"));
    if std::env::var_os("NODEDRIFT_BLESS").is_some() && !file.exists() {
        std::fs::write(file, format!("{:#}\n", json!(ours))).unwrap();
    }
    let files = golden("").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let released = files.filter(|path| path.extension().unwrap() == "json");
    let released: Vec<Value> = released
        .flat_map(|file| serde_json::from_slice::<Vec<Value>>(&std::fs::read(file).unwrap()).unwrap())
        .collect();
    assert!(released.len() >= ours.len());
    released.iter().chain(&ours).map(open).collect()
}

pub fn open(stored: &Value) -> World {
    let mut world = World::before_install();
    (world.now, world.version) = (serde_json::from_value(stored["now"].clone()).unwrap(), 1_000_000);
    let feeds = World::feeds();
    for entry in stored["objects"].as_array().unwrap() {
        // Two providers have an ECSNodeClass.
        let in_group = |feed: &Feed| matches!(feed, Feed::Kind(kind) if entry["group"] == *kind.group);
        let is_it = |feed: &&Feed| entry["feed"] == feed.to_string() && (entry["group"].is_null() || in_group(feed));
        let feed = feeds.iter().find(is_it).unwrap().clone();
        let name = entry["object"]["metadata"]["name"].as_str().unwrap().to_owned();
        world.objects.insert((feed, name), entry["object"].clone());
    }
    world.start();
    world.snapshot.settings = world.snapshot.config_map.as_ref().unwrap().settings();
    world
}

fn ledgers(world: &World) -> Vec<Ledger> {
    let lone_hosts = world.snapshot.config_map.as_ref().unwrap().lone_hosts();
    world.snapshot.policies.iter().chain([&lone_hosts]).map(|policy| policy.status.rollout.clone()).collect()
}

#[test]
fn what_every_release_stored_decodes_whole() {
    for world in stored_worlds() {
        let (snapshot, json) = (&world.snapshot, |text: &str| text.parse::<Value>().unwrap());
        for policy in &snapshot.policies {
            let mut stored = world.get(Feed::Policies, &policy.meta.name)["status"].clone();
            // Evidence has taken the place of this count.
            stored.pointer_mut("/rollout/progress").and_then(Value::as_object_mut).map(|it| it.remove("soaked"));
            assert_eq!((json!(policy.status), &*policy.problems), (stored, &[][..]));
        }
        if let Some(stored) = world.get(Feed::ConfigMap, "nodedrift")["data"]["hostRollout"].as_str() {
            assert_eq!(json!(ledgers(&world).last()), json(stored));
        }
        for (name, stored) in &snapshot.revisions {
            assert_eq!(json!(stored.revision), world.get(Feed::Revisions, name)["data"]);
            assert_eq!(json!(stored.epochs()), json(stored.meta.annotations.get(names::EPOCHS).unwrap()));
        }
        for claim in snapshot.claims.values() {
            let Some(condition) = claim.condition(names::CONDITION) else { continue };
            assert_eq!(Verdict::parse(&condition.message).message(), *condition.message);
            assert_eq!(
                claim.annotation(names::REPAIR).map(json),
                RepairRecord::read(claim).map(|record| json!(record))
            );
            assert_eq!(claim.annotation(names::HANDOFF).map(json), handoff::original(claim).map(|hash| json!(hash)));
            assert_eq!(claim.annotation(names::PROVIDER_HASH).is_some(), provider_hash::original(claim).is_some());
        }
        for (_, pool) in snapshot.pools() {
            assert_eq!(pool.meta.annotations.has(names::GATE), Gate::of(pool) != Gate::Absent);
        }
    }
}

#[test]
fn what_every_release_stored_gives_the_same_verdicts() {
    // What a verdict means, without the wording of its details.
    let meaning = |verdict: &Verdict| {
        let findings: Vec<_> =
            verdict.findings.iter().map(|found| (found.reason.clone(), found.field.clone())).collect();
        let missing: Vec<_> = verdict.missing.iter().map(|(check, input)| (*check, input.reason.clone())).collect();
        (findings, missing)
    };
    for mut world in stored_worlds() {
        let claims = world.snapshot.claims.clone();
        let recorded: Vec<_> =
            claims.iter().filter_map(|(name, claim)| Some((name, Verdict::recorded(claim)?))).collect();
        assert!(!recorded.is_empty());
        // Without the old conditions, so that no finding can merely be carried over.
        for (name, _) in &recorded {
            world.set_condition(name, names::CONDITION, None);
        }
        for (name, recorded) in &recorded {
            assert_eq!(meaning(&world.verdict(name)), meaning(recorded), "{name}");
        }
    }
}

#[test]
fn what_every_release_stored_disturbs_no_node() {
    let exposed = |snapshot: &Snapshot, claim: &Claim| {
        let (node, pool) = (snapshot.node_of(claim), snapshot.pool_of(claim).map(|(_, pool)| pool));
        let is_held = node.is_some_and(|node| Hold::of(node) != Hold::None);
        let is_shut = pool.is_some_and(|pool| Gate::of(pool) == Gate::Shut);
        (HandOff::of(claim) != HandOff::None && !is_held && !is_shut) || node.is_some_and(|node| node.unschedulable)
    };
    for mut world in stored_worlds() {
        let (before, stored) = (world.snapshot.clone(), ledgers(&world));
        world.roll();
        for (old, new) in stored.iter().zip(ledgers(&world)) {
            // The migration finds a halt's pool.
            let halt = |ledger: &Ledger| ledger.halt.clone().map(|halt| Halt { pool: String::new(), ..halt });
            assert_eq!((halt(old), &old.failed), (halt(&new), &new.failed));
            // Each node in progress carries on where it was.
            for slot in &old.slots {
                assert!(new.slots.iter().any(|now| (now.id(), now.phase) == (slot.id(), slot.phase)), "{slot:?}");
            }
        }
        for (name, old) in &before.claims {
            let new = &world.snapshot.claims[name];
            // A revision that has sensitive values is stored again under another name.
            for stamp in [names::CLASS_REVISION, names::POOL_REVISION] {
                let Some(revision) = old.annotation(stamp).map(|_| new.annotation(stamp).unwrap()) else { continue };
                let is_sealed = world.get(Feed::Revisions, revision)["data"]["format"] == 2;
                assert!(is_sealed || old.annotation(stamp) == Some(revision), "{name}");
            }
            assert!(exposed(&before, old) || !exposed(&world.snapshot, new), "{name} may now be disrupted");
        }
        assert_eq!(before.revisions.len(), world.snapshot.revisions.len());
    }
}

#[test]
fn no_node_that_the_first_release_stamped_without_a_profile_drifts_under_one() {
    let stored: Value = std::fs::read_to_string(golden("0.1.0-providers.json")).unwrap().parse().unwrap();
    let mut world = open(&stored[0]);
    let claims = world.snapshot.claims.clone();
    assert_eq!(claims.len(), 8);
    for (name, claim) in &claims {
        let class = world.snapshot.current(&claim.class).unwrap();
        assert_eq!(claim.annotation(names::CLASS_HASH_VERSION), Some("v1-2512cce3"));
        assert_ne!(class.first_hash.version, "v1-2512cce3");
        assert_eq!([world.reason(name), world.lasting(name).reason().to_owned()], ["InSync"; 2], "{}", claim.class);
    }
}

#[test]
fn a_rollout_of_the_second_release_carries_on_from_each_phase() {
    let mut stored: Vec<Value> =
        serde_json::from_slice(&std::fs::read(golden("0.2.0-rollouts.json")).unwrap()).unwrap();
    // The recording has neither of these. Each differs from the phase before it only in its name, and in the old node.
    for (before, phase, gone) in [("requested", "Withdrawn", ""), ("working", "Verifying", "a-1")] {
        let mut next = stored.iter().find(|it| it["phase"] == before).unwrap().clone();
        next["phase"] = phase.to_lowercase().into();
        let objects = next["objects"].as_array_mut().unwrap();
        objects.retain(|entry| entry["object"]["metadata"]["name"] != gone);
        let mut slots = objects.iter_mut().filter_map(|entry| entry.pointer_mut("/object/status/rollout/slots/0"));
        slots.next().unwrap()["phase"] = phase.into();
        stored.push(next);
    }
    // How many more nodes start within 100 seconds, and within ten minutes. The soak is five minutes.
    let expected = [
        ("requested", 1, 3, "Idle"),
        ("withdrawn", 1, 3, "Idle"),
        ("working", 0, 2, "Idle"),
        ("verifying", 0, 2, "Idle"),
        ("soaking", 0, 2, "Idle"),
        ("rolling", 1, 1, "Idle"),
        ("awaiting approval", 0, 0, "AwaitingApproval"),
        ("approved unseen", 2, 2, "Idle"),
        ("approved", 2, 2, "Idle"),
        ("halted", 0, 0, "Halted"),
    ];
    for (phase, soon, later, end) in expected {
        let mut world = open(stored.iter().find(|it| it["phase"] == phase).unwrap());
        let mut karpenter = Karpenter::resumed(&world);
        karpenter.run(&mut world, 100);
        let started = karpenter.started.len();
        karpenter.run(&mut world, if phase == "soaking" { 100 } else { 500 });
        assert_eq!((started, karpenter.started.len(), &*state(&world, "Progressing").0), (soon, later, end), "{phase}");
        assert_eq!(world.ledger().history.len(), 1, "{phase}");
        if phase == "halted" {
            Karpenter::edit_pool(&mut world, "a", 0);
            karpenter.run(&mut world, 100);
            assert_eq!((&*karpenter.started[0], &*state(&world, "InSync").0), ("a-4", "InSync"));
        }
    }
}

#[test]
fn resume_lifts_a_halt_of_the_second_release_even_if_its_edit_was_undone_before_the_upgrade() {
    let stored: Vec<Value> = serde_json::from_slice(&std::fs::read(golden("0.2.0-rollouts.json")).unwrap()).unwrap();
    for (is_undone, nodes) in [(false, 2), (true, 1)] {
        let mut world = open(stored.iter().find(|it| it["phase"] == "halted").unwrap());
        let mut karpenter = Karpenter::resumed(&world);
        if is_undone {
            Karpenter::edit_pool(&mut world, "a", 0);
        }
        karpenter.run(&mut world, 100);
        assert_eq!((&*state(&world, "Progressing").0, karpenter.started.len()), ("Halted", 0));
        resume(&mut world, "prod");
        karpenter.run(&mut world, 900);
        assert_eq!((&*state(&world, "InSync").0, karpenter.started.len()), ("InSync", nodes), "{:#?}", world.events);
    }
}
