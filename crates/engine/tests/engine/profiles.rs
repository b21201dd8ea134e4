//! The built-in profiles of GCP, OCI, IBM, Alibaba, Cluster API and EKS Auto Mode, and the version pin of AKS.

use std::sync::LazyLock;

use nodedrift_api::GroupKind;
use nodedrift_engine::{
    model::profile::{Profile, Profiles},
    observe::Feed,
    value::{FieldPath, Segment},
};
use serde_json::{Value, json};

use crate::{
    providers::pool_hash,
    world::{AKS, ALIBABA, ALIBABA_CLOUDPILOT, EKS_AUTO, GCE, IBM, Kind, OCI, OCI_ZOOM, POOL, World, feed},
};

static CASES: LazyLock<Vec<Value>> = LazyLock::new(|| serde_saphyr::from_str(include_str!("profiles.yaml")).unwrap());

fn cases() -> impl Iterator<Item = (Kind, &'static Value)> {
    CASES.iter().map(|case| ((case["kind"]["group"].as_str().unwrap(), case["kind"]["kind"].as_str().unwrap()), case))
}

pub fn spec_of(kind: Kind) -> &'static Value {
    &cases().find(|(of, _)| *of == kind).unwrap().1["spec"]
}

fn fields(world: &mut World) -> Vec<String> {
    world.verdict("a").findings.iter().map(|finding| finding.field.to_string()).collect()
}

fn field_of(edit: &Value) -> Vec<String> {
    edit.as_object().unwrap().keys().cloned().collect()
}

/// The claim `a` of a pool that Karpenter is in charge of, with `extra` merged in.
fn pooled(kind: Kind, spec: &Value, extra: &Value) -> World {
    let mut world = World::new();
    let class = json!({"group": kind.0, "kind": kind.1, "name": "default"});
    world.edit(POOL, &json!({"template": {"spec": {"nodeClassRef": class}}}));
    world.annotate(feed(POOL), "default", &pool_hash("1"));
    world.edit(kind, spec);
    let mut claim =
        json!({"metadata": {"labels": {"karpenter.sh/nodepool": "default"}, "annotations": pool_hash("1")}});
    json_patch::merge(&mut claim, extra);
    world.launch("a", kind, &claim);
    world.reconcile();
    world.pass(3600);
    world
}

fn wait(world: &mut World) -> Option<&'static str> {
    world.roll().waits.values().map(|wait| wait.reason.name()).next()
}

#[test]
fn only_an_edit_that_changes_the_machine_is_drift() {
    assert_eq!(cases().count(), 8);
    for (kind, case) in cases() {
        let mut world = World::with(kind, &case["spec"], &json!({}));
        world.edit(kind, &case["same"]);
        assert_eq!(world.lasting("a").reason(), "InSync", "{kind:?}");
        if let Some(edit) = case.get("edit") {
            world.edit(kind, edit);
            assert_eq!(fields(&mut world), field_of(edit), "{kind:?}");
        }
    }
}

#[test]
fn what_a_provider_would_miss_or_take_in_order_counts() {
    let disk = json!({"category": "local-ssd"});
    let group = json!({"networkSecurityGroupId": "ocid1.networksecuritygroup.oc1..one"});
    let vnics = |count| json!({"networkConfig": {"secondaryVnicConfigs": vec![json!({"ipCount": 16}); count]}});
    let terms = |ids: [&str; 2]| json!({"imageSelectorTerms": ids.map(|id| json!({"id": id}))});
    for (kind, before, after) in [
        (GCE, json!({"disks": [disk]}), json!({"disks": [disk, disk]})),
        (GCE, json!({}), json!({"networkTags": ["web"]})),
        (GCE, json!({}), json!({"imageSelectorTerms": [{"family": "Ubuntu2404", "version": "latest"}]})),
        (OCI, vnics(1), vnics(2)),
        (OCI, json!({}), json!({"networkConfig": {"primaryVnicConfig": {"networkSecurityGroupConfigs": [group]}}})),
        (OCI, json!({}), json!({"volumeConfig": {"bootVolumeConfig": {"sizeInGBs": 200}}})),
        (OCI_ZOOM, json!({}), json!({"kubelet": {"maxPods": 30}})),
        (IBM, json!({}), json!({"image": "other"})),
        (ALIBABA, json!({}), json!({"systemDisk": {"size": 200}})),
        (ALIBABA, terms(["m-one", "m-two"]), terms(["m-two", "m-one"])),
        (ALIBABA_CLOUDPILOT, json!({}), terms(["m-one", "m-two"])),
        (EKS_AUTO, json!({}), json!({"ephemeralStorage": {"size": "1T"}})),
    ] {
        let mut spec = spec_of(kind).clone();
        json_patch::merge(&mut spec, &before);
        let mut world = World::with(kind, &spec, &json!({}));
        world.edit(kind, &after);
        assert_eq!(world.reason("a"), "NodeClassDrift", "{kind:?} {after}");
    }
}

#[test]
fn a_gce_image_family_is_the_same_however_it_is_named() {
    let spellings = [
        json!({"imageSelectorTerms": [{"alias": "Ubuntu@latest"}]}),
        json!({"imageSelectorTerms": [{"id": "projects/p/global/images/i"}, {"family": "Ubuntu2204"}]}),
        json!({"imageSelectorTerms": [{"family": "Ubuntu2404"}]}),
        json!({"imageSelectorTerms": [{"id": "projects/p/global/images/i"}], "imageFamily": "Ubuntu"}),
    ];
    let mut world = World::with(GCE, &spellings[0], &json!({}));
    for spelling in &spellings[1..] {
        world.edit(GCE, spelling);
        assert_eq!(world.reason("a"), "InSync", "{spelling}");
    }
}

#[test]
fn user_data_keys_and_metadata_are_found_and_never_shown() {
    for (kind, case) in cases() {
        let Some(hidden) = case.get("hidden") else { continue };
        let mut world = World::with(kind, &case["spec"], &json!({}));
        world.edit(kind, hidden);
        let found = fields(&mut world);
        assert!(field_of(hidden).iter().all(|field| found.iter().any(|found| found.starts_with(field))), "{found:?}");
        for ((feed, _), object) in &world.objects {
            assert!(matches!(feed, Feed::Kind(_)) || !object.to_string().contains("hunter2"), "{kind:?}: {object}");
        }
    }
}

#[test]
fn no_sensitive_field_and_no_free_form_map_is_called_harmless() {
    let is_map = |segment: &Segment| {
        let maps = ["tags", "labels", "metadata", "freeformtags", "definedtags", "nodelabels", "matchlabels"];
        matches!(segment, Segment::Key(key) if maps.contains(&&*key.to_lowercase()))
    };
    let profiles = Profiles::default();
    for (group, kind) in cases().map(|(kind, _)| kind).chain([AKS]) {
        let profile = profiles.get(&GroupKind::new(group, kind));
        assert!(!profile.harmless.is_empty(), "{kind}");
        for path in &profile.harmless {
            let overlaps = |secret: &FieldPath| secret.covers(path) || path.covers(secret);
            assert!(!path.0.iter().any(is_map) && !profile.sensitive.iter().any(overlaps), "{kind}: {path}");
        }
    }
}

#[test]
fn a_providers_hash_counts_only_where_the_provider_compares_it() {
    for (kind, annotation, reason) in [
        (GCE, "karpenter.k8s.gcp/gcenodeclass-hash", "NodeClassDrift"),
        (OCI, "oci.oraclecloud.com/nodeclass-hash", "NodeClassDrift"),
        (IBM, "karpenter-ibm.sh/nodeclass-hash", "NodeClassDrift"),
        (ALIBABA_CLOUDPILOT, "karpenter.k8s.alibabacloud/ecsnodeclass-hash", "NodeClassDrift"),
        (EKS_AUTO, "eks.amazonaws.com/nodeclass-hash", "NodeClassDrift"),
        (OCI_ZOOM, "karpenter.k8s.oracle/ocinodeclass-hash", "InSync"),
        (ALIBABA, "karpenter.sh/ecsnodeclass-hash", "InSync"),
    ] {
        let hash = |hash: &str| json!({annotation: hash, format!("{annotation}-version"): "v1"});
        let mut world = World::with(kind, spec_of(kind), &json!({"metadata": {"annotations": hash("1")}}));
        world.annotate(feed(kind), "default", &hash("1"));
        assert_eq!(world.reason("a"), "InSync", "{kind:?}");
        world.annotate(feed(kind), "default", &hash("2"));
        assert_eq!(world.lasting("a").reason(), reason, "{kind:?}");
    }
}

/// A status that lists these images for amd64, after one for arm64.
fn listing(key: &str, ids: &[&str]) -> Value {
    let entry = |id: &str, arch: &str| json!({key: id, "requirements": [{"key": "kubernetes.io/arch", "operator": "In", "values": [arch]}]});
    let images: Vec<_> = [entry("arm", "arm64")].into_iter().chain(ids.iter().map(|id| entry(id, "amd64"))).collect();
    json!({"images": images})
}

#[test]
fn gcp_takes_any_image_that_fits_and_zoom_only_the_first() {
    for (kind, key, ready, second) in
        [(GCE, "sourceImage", "ImagesReady", "InSync"), (OCI_ZOOM, "id", "ImageReady", "ImageVersionDrift")]
    {
        let mut world = pooled(kind, spec_of(kind), &json!({"status": {"imageID": "old"}}));
        for (ids, reason) in
            [(&["old", "new"][..], "InSync"), (&["new", "old"], second), (&["new"], "ImageVersionDrift")]
        {
            world.publish(kind, ready, &listing(key, ids));
            assert_eq!(world.lasting("a").reason(), reason, "{kind:?} {ids:?}");
        }
        assert_eq!(world.findings("a"), [r#"ImageVersionDrift: image is "old", expected "new""#]);

        // Both launch the first.
        world.publish(kind, ready, &listing(key, &["denied", "new"]));
        world.policy(&json!({"action": "Remediate", "checks": {"image": {"deny": ["denied"]}}}));
        assert_eq!(wait(&mut world), Some("ImageDenied"), "{kind:?}");
        world.publish(kind, ready, &listing(key, &["new", "denied"]));
        assert_eq!((wait(&mut world), world.ledger().slots.len()), (None, 1), "{kind:?}");
    }
}

#[test]
fn where_a_status_cannot_say_what_would_launch_the_providers_word_is_repeated() {
    let new = json!({"images": [{"id": "new"}], "volume": {"images": [{"imageId": "new"}]}, "resolvedImageID": "new"});
    for (kind, ready, claim, reason) in [
        (OCI, "Image", json!({"status": {"imageID": "old"}}), "imageMismatch"),
        (IBM, "Ready", json!({}), "ImageDrift"),
        (ALIBABA, "ImageResolved", json!({}), "ImageDrift"),
        (ALIBABA_CLOUDPILOT, "ImagesReady", json!({"status": {"imageID": "old"}}), "VSwitchDrift"),
    ] {
        let mut world = pooled(kind, spec_of(kind), &claim);
        world.publish(kind, ready, &new);
        assert_eq!(world.lasting("a").reason(), "InSync", "{kind:?}");
        world.set_condition("a", "Drifted", Some(reason));
        assert_eq!(world.reason("a"), reason);
    }
}

/// golden/0.1.0-providers.json has what that release itself stored. This adds edits on either side of the upgrade.
#[test]
fn a_kind_that_gains_its_profile_keeps_every_real_edit_and_invents_none() {
    for (kind, case) in cases() {
        let without = Profile { group: kind.0.into(), kind: kind.1.into(), ..Profile::default() };
        let edits = [(json!({}), vec![]), (case["same"].clone(), vec![])];
        for (edit, drifted) in edits.into_iter().chain(case.get("edit").map(|edit| (edit.clone(), field_of(edit)))) {
            for is_seen_before in [true, false] {
                let mut world = World::before_install();
                world.snapshot.profiles = Profiles::with([without.clone()]);
                world.start();
                world.edit(kind, &case["spec"]);
                world.launch("a", kind, &json!({}));
                assert_eq!(world.reason("a"), "InSync");
                world.pass(60);
                if is_seen_before {
                    world.edit(kind, &edit);
                    assert_eq!(world.reason("a") == "InSync", edit == json!({}), "{kind:?} {edit}");
                }
                world.stop();
                world.edit(kind, &edit);
                world.snapshot.profiles = Profiles::default();
                world.start();
                assert_eq!(fields(&mut world), drifted, "{kind:?} {edit}");
                assert_eq!(world.lasting("a").missing, [], "{kind:?} {edit}");
            }
        }
    }
}

fn aks_status(kubernetes: &str, image: &str) -> Value {
    let id = format!("/CommunityGalleries/g/images/d/versions/{image}");
    json!({"kubernetesVersion": kubernetes, "images": [{"id": id}]})
}

/// A node at 1.33.5, of a class that pins what it runs, under a server at 1.34.3.
fn pinned_aks() -> World {
    let image = &aks_status("", "202601.15.0")["images"][0]["id"];
    let mut world = pooled(AKS, &json!({}), &json!({"status": {"imageID": image}}));
    world.set_kubelet("a", "v1.33.5");
    assert_eq!(world.reason("a"), "K8sVersionDrift");
    world.edit(AKS, &json!({"versions": {"kubernetesVersion": "1.33.5", "nodeImageVersion": "202601.15.0"}}));
    world.publish(AKS, "ImagesReady", &aks_status("1.33.5", "202601.15.0"));
    world
}

#[test]
fn an_aks_class_that_pins_what_runs_is_in_sync_until_a_pin_moves() {
    let mut world = pinned_aks();
    assert_eq!(world.lasting("a").reason(), "InSync");

    world.edit(AKS, &json!({"versions": {"nodeImageVersion": "202512.01.0"}}));
    assert_eq!(world.lasting("a").reason(), "ImagesNotReady");
    world.publish(AKS, "ImagesReady", &aks_status("1.33.5", "202512.01.0"));
    assert_eq!(world.findings("a"), [r#"ImageVersionDrift: image is "d/202601.15.0", expected "d/202512.01.0""#]);

    world.edit(AKS, &json!({"versions": {"kubernetesVersion": "1.33.7", "nodeImageVersion": null}}));
    world.publish(AKS, "ImagesReady", &aks_status("1.33.7", "202601.15.0"));
    assert_eq!(world.findings("a"), [r#"K8sVersionDrift: kubeletVersion is "v1.33.5", expected "1.33.7""#]);
}

#[test]
fn no_node_is_replaced_for_a_pin_that_aks_has_not_accepted() {
    let mut world = pinned_aks();
    world.policy(&json!({"action": "Remediate"}));
    for refused in ["1.32.9", "1.33.99", "1.35.0"] {
        world.edit(AKS, &json!({"versions": {"kubernetesVersion": refused}}));
        world.publish(AKS, "ImagesReady", &aks_status("1.33.5", "202601.15.0"));
        assert_eq!(wait(&mut world), Some("WouldNotCure"), "{refused}");
    }
    world.edit(AKS, &json!({"versions": {"kubernetesVersion": "1.34.3"}}));
    world.publish(AKS, "ImagesReady", &aks_status("1.34.3", "202601.15.0"));
    assert_eq!((wait(&mut world), world.ledger().slots.len()), (None, 1));
}

#[test]
fn a_missing_aks_class_hides_an_old_kubelet_only_if_its_crd_can_pin() {
    let versions = json!({"versions": {"type": "object", "properties": {"kubernetesVersion": {"type": "string"}}}});
    for (properties, reason) in [(json!({}), "K8sVersionDrift"), (versions, "NodeClassNotFound")] {
        let mut world = World::new();
        world.set_schema(AKS, &json!({"type": "object", "properties": properties}));
        world.launch("a", AKS, &json!({}));
        world.set_kubelet("a", "v1.33.5");
        assert_eq!(world.lasting("a").reason(), reason);
    }
}

#[test]
fn a_key_that_0_1_0_published_still_opens_but_is_refused_in_a_users_profile() {
    let stored = json!({"group": "g", "kind": "K", "ignore": ["owner"], "guessSensitive": true});
    let opened: Profile = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(Ok(opened), Profile::parse("{group: g, kind: K, ignore: [owner]}"));
    assert!(Profile::parse(&stored.to_string()).unwrap_err().contains("guessSensitive"));
    assert!(serde_json::from_value::<Profile>(json!({"group": "g", "kind": "K", "later": 1})).is_err());
}
