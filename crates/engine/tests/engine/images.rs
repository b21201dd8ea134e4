//! The image check: pins, published lists and galleries.

use nodedrift_engine::{
    detect::Check,
    model::{
        cloud::{Access, Listing, Machine, MachineScope, Query, Reading, Release, Subject},
        image::GalleryVersion,
    },
    observe::Feed,
};
use serde_json::{Value, json};

use crate::world::{AKS, EC2, HOST, TOY, World, feed};

const GALLERY: &str = "/subscriptions/s/resourceGroups/AKS-Ubuntu/providers/Microsoft.Compute/galleries/AKSUbuntu/images/2204gen2containerd";
const COMMUNITY: &str = "/CommunityGalleries/AKSUbuntu-38d80f77/images/2204gen2containerd";

pub fn image(version: &str) -> String {
    format!("{GALLERY}/versions/{version}")
}

pub fn offer(id: &str, arch: &str) -> Value {
    json!({"id": id, "requirements": [{"key": "kubernetes.io/arch", "operator": "In", "values": [arch]}]})
}

fn running(id: &str) -> Value {
    json!({"metadata": {"labels": {"topology.kubernetes.io/zone": "westus2-1"}}, "status": {"imageID": id}})
}

fn aks(actual: &str, offers: &[Value]) -> World {
    let mut world = World::with(AKS, &json!({}), &running(actual));
    world.publish(AKS, "ImagesReady", &json!({"images": offers}));
    world
}

/// Answers whichever gallery the checks ask for. Each version has its age in hours; a negative one is excluded from latest.
pub fn gallery(world: &mut World, versions: &[(&str, i64)]) {
    world.snapshot.clouds.access.push((&nodedrift_azure::CLOUD, Access::Here));
    world.judge();
    let release = |(version, age): &(&str, i64)| Release {
        version: GalleryVersion::parse(version).unwrap(),
        published: Some(world.now - jiff::SignedDuration::from_hours(age.abs())),
        usable: *age >= 0,
    };
    let reading = Reading { at: world.now, result: Ok(Listing::Releases(versions.iter().map(release).collect())) };
    let query = world
        .judgements
        .values()
        .next()
        .unwrap()
        .queries
        .iter()
        .find(|query| matches!(query.subject, Subject::Releases { .. }))
        .unwrap();
    world.snapshot.clouds.readings.insert(query.clone(), reading);
}

#[test]
fn every_spelling_of_one_image_is_in_sync() {
    let listed = image("202511.07.0");
    for actual in [
        &*listed.to_uppercase(),
        &listed.to_lowercase(),
        &image("202511.7.0"),
        "AKSUbuntu-2204gen2containerd-202511.07.0",
        "AKSUbuntu-2204gen2containerd-202511.07.0-2025.12.01",
    ] {
        assert_eq!(aks(actual, &[offer(&listed, "amd64")]).lasting("a").reason(), "InSync", "{actual}");
    }
}

#[test]
fn another_version_definition_or_gallery_is_drift() {
    let listed = image("202511.07.0");
    for actual in [
        &*image("202510.01.0"),
        &listed.replace("2204", "2404"),
        &listed.replace("/s/", "/other/"),
        "AKSUbuntu-2204gen2containerd-202510.01.0",
        "Canonical:ubuntu:22_04:22.04.202501010",
    ] {
        let findings = aks(actual, &[offer(&listed, "amd64")]).verdict("a").findings;
        assert_eq!(findings[0].reason.as_ref(), "ImageVersionDrift", "{actual}");
        assert_ne!(findings[0].actual, findings[0].expected);
    }
}

#[test]
fn any_fitting_entry_will_do_and_none_fitting_is_unknown() {
    let (ours, other) = (image("1.0.0"), image("1.0.0").replace("gen2", ""));
    assert_eq!(aks(&ours, &[offer(&other, "amd64"), offer(&ours, "amd64")]).reason("a"), "InSync");
    assert_eq!(aks(&ours, &[offer(&ours, "arm64")]).lasting("a").reason(), "NoImageFits");

    // The AWS provider leaves out a variant whose parameter it could not read.
    let gpu = json!({"id": "ami-0dd", "requirements": [{"key": "karpenter.k8s.aws/instance-gpu-count", "operator": "Exists"}]});
    let mut world = World::with(EC2, &json!({}), &running("ami-0aa"));
    world.publish(EC2, "AMIsReady", &json!({"amis": [offer("ami-0cc", "arm64"), gpu]}));
    assert_eq!(world.lasting("a").reason(), "NoImageFits");
}

#[test]
fn a_partial_list_keeps_a_true_finding_and_not_the_false_one_of_the_first_release() {
    let partial = json!({"images": [offer(&image("2.0.0"), "arm64")]});
    let mut world = aks(&image("1.0.0"), &[offer(&image("2.0.0"), "amd64")]);
    let findings = world.findings("a");
    world.publish(AKS, "ImagesReady", &partial);
    assert_eq!((world.lasting("a").reason(), world.findings("a")), ("ImageVersionDrift", findings));
    assert_eq!(world.judgements[&"a".into()].sure_findings().count(), 0);

    world.update(Feed::Claims, "a", |claim| {
        let mut conditions = claim["status"]["conditions"].as_array_mut().unwrap().iter_mut();
        conditions.find(|condition| condition["type"] == "nodedrift.dev/Drifted").unwrap()["message"] =
            r#"ImageVersionDrift: image is "2204gen2containerd/1.0.0", expected "one of the class's images, none of which fits this node""#.into();
    });
    world.start();
    assert_eq!(world.reason("a"), "NoImageFits");
}

const OF_MACHINE_API: &str = "AKSUbuntu-2204gen2containerd-2.0.0";

/// A claim whose VM is `vm`, launched a minute ago, of a class that publishes 2.0.0.
fn on_azure(launched: &str) -> World {
    let mut world = aks(launched, &[offer(&image("2.0.0"), "amd64")]);
    let id = "azure:///subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachines/vm";
    world.merge(Feed::Claims, "a", &json!({"status": {"providerID": id}}));
    world.snapshot.clouds.access.push((&nodedrift_azure::CLOUD, Access::Here));
    world
}

fn list_vms(world: &mut World, image: Option<&str>) {
    let machines = image.map(|image| ("vm".into(), Machine { image: image.into(), ..Machine::default() }));
    let scope = MachineScope { account: "s".into(), group: "g".into(), set: "".into() };
    world.snapshot.clouds.readings.insert(
        Query { cloud: &nodedrift_azure::CLOUD, subject: Subject::Machines(scope) },
        Reading { at: world.now, result: Ok(Listing::Machines(machines.into_iter().collect())) },
    );
}

#[test]
fn a_vm_that_is_not_listed_yet_goes_by_its_claim_for_five_minutes() {
    for launched in [OF_MACHINE_API, &image("2.0.0")] {
        let mut world = on_azure(launched);
        world.pass(240);
        list_vms(&mut world, None);
        assert_eq!(world.lasting("a").reason(), "InSync");
        list_vms(&mut world, None);
        assert_eq!(world.lasting("a").reason(), "MachineNotFound");
    }

    let mut world = on_azure("AKSUbuntu-2204gen2containerd-1.0.0");
    list_vms(&mut world, None);
    let verdict = world.lasting("a");
    assert_eq!((verdict.reason(), verdict.missing.len()), ("ImageVersionDrift", 0));
}

#[test]
fn a_list_of_vms_that_is_no_news_to_a_claim_leaves_its_judgement_as_it_is() {
    let (old, new, mut skipped) = (image("1.0.0"), image("2.0.0"), 0);
    let lists = [None, Some(&*old), Some(&*new)];
    for (first, second) in lists.iter().flat_map(|first| lists.map(|second| (*first, second))) {
        for age in [-5, 10, 400] {
            let mut world = on_azure(&new);
            let launched = world.snapshot.claim("a").unwrap().launched_at();
            let mut judge_with = |image, seconds| {
                list_vms(&mut world, image);
                let mut readings = world.snapshot.clouds.readings.iter_mut();
                let (_, reading) = readings.find(|(query, _)| matches!(query.subject, Subject::Machines(_))).unwrap();
                reading.at = launched + jiff::SignedDuration::from_secs(seconds);
                let reading = reading.clone();
                world.judge();
                (reading, world.judgements[&"a".into()].clone())
            };
            let ((before, judged), (after, judged_again)) = (judge_with(first, age), judge_with(second, age + 300));
            if !after.is_news(&before, &nodedrift_azure::CLOUD, world.snapshot.claim("a").unwrap()) {
                assert_eq!(judged, judged_again, "{first:?} at {age}, and then {second:?}");
                skipped += 1;
            }
        }
    }
    assert_eq!(skipped, 4, "the same VM, in two lists from after its launch");
}

#[test]
fn a_young_vm_that_leaves_the_list_keeps_its_finding() {
    let mut world = on_azure(&image("2.0.0"));
    list_vms(&mut world, Some(&image("1.0.0")));
    world.reconcile();
    list_vms(&mut world, None);
    let verdict = world.lasting("a");
    assert_eq!((verdict.reason(), verdict.missing[0].1.reason.as_ref()), ("ImageVersionDrift", "MachineNotFound"));
}

#[test]
fn aks_may_take_a_machines_image_from_another_copy_of_the_gallery() {
    let mut world = on_azure(OF_MACHINE_API);
    list_vms(&mut world, Some(&image("2.0.0").replace("/s/", "/other/")));
    assert_eq!(world.lasting("a").reason(), "InSync");
    list_vms(&mut world, Some(&image("1.0.0").replace("/s/", "/other/")));
    assert_eq!(world.reason("a"), "ImageVersionDrift");
}

#[test]
fn a_gallery_that_was_listed_before_the_launch_drifts_no_node() {
    let mut world = World::with(TOY, &json!({}), &running(&image("1.0.0")));
    gallery(&mut world, &[("1.0.0", 9), ("2.0.0", 1)]);
    world.pass(60);
    world.launch("later", TOY, &running(&image("1.0.0")));
    assert_eq!((world.lasting("later").reason(), &*world.reason("a")), ("CloudUnavailable", "ImageVersionDrift"));
    gallery(&mut world, &[("1.0.0", 9), ("2.0.0", -1)]);
    assert_eq!(world.reason("later"), "InSync");
}

#[test]
fn an_image_that_is_not_known_is_never_drift() {
    for (actual, reason) in [
        ("", "ImageUnknown"),
        (&*image("latest"), "ImageUnknown"),
        (GALLERY, "ImageUnknown"),
        (&*image(""), "InvalidImageID"),
        ("garbage", "InvalidImageID"),
    ] {
        assert_eq!(aks(actual, &[offer(&image("1.0.0"), "amd64")]).lasting("a").reason(), reason, "{actual}");
    }
    assert_eq!(aks(&image("1.0.0"), &[offer(&image(""), "amd64")]).lasting("a").reason(), "InvalidImageID");
}

#[test]
fn an_empty_list_is_unknown_keeps_the_finding_and_hides_no_other_check() {
    let mut world = aks(&image("1.0.0"), &[offer(&image("2.0.0"), "amd64")]);
    world.launch("clean", AKS, &running(&image("2.0.0")));
    world.reconcile();
    world.publish(AKS, "ImagesReady", &json!({"images": []}));
    assert_eq!(world.lasting("clean").reason(), "ImagesNotReady");

    world.start();
    world.set_kubelet("a", "v1.30.0");
    let verdict = world.lasting("a");
    assert_eq!(
        verdict.findings.iter().map(|finding| finding.reason.as_ref()).collect::<Vec<_>>(),
        ["K8sVersionDrift", "ImageVersionDrift"]
    );
    assert!(verdict.missing_input(Check::Image).is_some());
    assert_eq!(world.judgements[&"a".into()].sure_findings().count(), 1);
}

#[test]
fn a_status_that_is_stale_for_a_moment_costs_no_second_write() {
    let offers = json!({"images": [offer(&image("1.0.0"), "amd64")]});
    let mut world = aks(&image("1.0.0"), offers["images"].as_array().unwrap());
    world.reconcile();
    world.edit(AKS, &json!({"maxPods": 50}));
    assert_eq!(world.reconcile(), 1);
    world.pass(29);
    assert_eq!(world.reconcile(), 0);
    world.publish(AKS, "ImagesReady", &offers);
    world.pass(60);
    assert_eq!(world.reconcile(), 0);
}

#[test]
fn a_recreated_class_without_status_does_not_fall_back_to_the_gallery() {
    let mut world = aks(&image("1.0.0"), &[offer(&image("1.0.0"), "amd64")]);
    gallery(&mut world, &[("1.0.0", 9), ("2.0.0", 1)]);
    assert_eq!(&*world.verdict("a").advisories[0].1, "the gallery has 2.0.0, which the class does not launch yet");
    world.delete(feed(AKS), "default");
    world.edit(AKS, &json!({}));
    assert_eq!(world.lasting("a").reason(), "ImagesNotReady");
}

#[test]
fn the_newest_usable_gallery_version_is_expected() {
    let mut world = World::with(TOY, &json!({}), &running(&format!("{COMMUNITY}/versions/202501.02.0")));
    gallery(&mut world, &[("2022.10.03", 9), ("202501.10.0", 5), ("202501.02.0", 7), ("202502.01.0", -1)]);
    assert_eq!(&*world.verdict("a").findings[0].expected, "2204gen2containerd/202501.10.0");

    // Neither an empty list nor one that has lost its newer half is a cure.
    for (versions, reason) in [(&[][..], "GalleryEmpty"), (&[("2022.10.03", 9)], "GalleryIncomplete")] {
        gallery(&mut world, versions);
        let verdict = world.lasting("a");
        assert_eq!((verdict.reason(), verdict.missing[0].1.reason.as_ref()), ("ImageVersionDrift", reason));
    }
}

#[test]
fn a_policy_holds_back_young_and_denied_gallery_versions() {
    let mut world = World::with(TOY, &json!({}), &running(&image("1.0.0")));
    world.policy(&json!({"checks": {"image": {"minAge": "72h", "deny": ["2.0.0"]}}}));
    gallery(&mut world, &[("1.0.0", 900), ("2.0.0", 500), ("3.0.0", 71)]);
    assert_eq!(world.reason("a"), "InSync");
    assert_eq!(world.judgements[&"a".into()].recheck, Some(world.now + jiff::SignedDuration::from_hours(1)));
    world.pass(3_600);
    assert_eq!(&*world.verdict("a").findings[0].expected, "2204gen2containerd/3.0.0");
}

#[test]
fn pins_come_first_and_a_running_denied_image_is_drift() {
    let mut world = aks(&image("1.0.0"), &[offer(&image("2.0.0"), "amd64")]);
    world.edit(AKS, &json!({"imageVersion": "1.0.0"}));
    assert_eq!(world.reason("a"), "InSync");
    world.policy(&json!({"checks": {"image": {"version": "3.0.0"}}}));
    assert_eq!(&*world.verdict("a").findings[0].expected, "3.0.0");
    world.policy(&json!({"checks": {"image": {"version": null, "deny": ["1.00.0"]}}}));
    assert!(world.findings("a")[0].contains("does not deny"));
}

#[test]
fn a_host_class_names_a_definition_and_perhaps_a_version() {
    let mut world = World::with(HOST, &json!({"image": {"id": GALLERY}}), &running(&image("1.0.0")));
    assert_eq!(world.reason("a"), "CloudNotConfigured");
    world.edit(HOST, &json!({"image": {"version": "1.0.0"}}));
    assert_eq!(world.reason("a"), "InSync");
    world.edit(HOST, &json!({"image": {"id": COMMUNITY}}));
    assert_eq!(world.reason("a"), "ImageVersionDrift");
}

#[test]
fn only_the_first_fitting_ami_is_right() {
    let gpu = |id: &str, operator: &str| json!({"id": id, "requirements": [{"key": "karpenter.k8s.aws/instance-gpu-count", "operator": operator}]});
    let mut world = World::with(EC2, &json!({}), &running("ami-0aa"));
    world.publish(EC2, "AMIsReady", &json!({"amis": [offer("ami-0cc", "arm64"), gpu("ami-0dd", "Exists"), gpu("ami-0aa", "DoesNotExist"), offer("ami-0bb", "amd64")]}));
    assert_eq!(world.reason("a"), "InSync");
    world.merge(Feed::Claims, "a", &running("ami-0bb"));
    assert_eq!(world.findings("a"), [r#"ImageVersionDrift: image is "ami-0bb", expected "ami-0aa""#]);
}

#[test]
fn a_malformed_provider_id_matters_only_where_the_cloud_is_read() {
    let mut world = aks(&image("1.0.0"), &[offer(&image("1.0.0"), "amd64")]);
    world.merge(Feed::Claims, "a", &json!({"status": {"providerID": "azure:///subscriptions/s/oops"}}));
    assert_eq!(world.lasting("a").reason(), "InSync");
    world.snapshot.clouds.access.push((&nodedrift_azure::CLOUD, Access::Here));
    assert_eq!(world.lasting("a").reason(), "InvalidProviderID");
}
