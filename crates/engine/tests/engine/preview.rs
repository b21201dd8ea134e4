//! Previews: what is certain, what is in doubt, and what each tool makes of a manifest.

use nodedrift_api::{GroupKind, Untyped, decode};
use nodedrift_engine::{
    model::profile::{Profile, Profiles},
    observe::Feed,
    preview::plan::{
        Applier, Deletion, Edit, Preview, Proposal, Reading, Standing, merge_patch, placeholders, policy_kind, preview,
        readings,
    },
};
use serde_json::{Value, json};

use crate::world::{AKS, EC2, Kind, OCI, POOL, TOY, World, feed};

/// Of the object `default`, with these fields merged into its spec.
fn preview_of(world: &mut World, kind: Kind, fields: &Value) -> Preview {
    preview_with(world, kind, fields, &Value::Null)
}

fn preview_with(world: &mut World, kind: Kind, fields: &Value, metadata: &Value) -> Preview {
    world.reconcile();
    let mut object = world.get(feed(kind), "default").clone();
    let live = object["spec"].clone();
    json_patch::merge(&mut object["spec"], fields);
    object["metadata"]["generation"] = (object["metadata"]["generation"].as_i64().unwrap() + 1).into();
    let readings = vec![Reading::only(decode(&object.to_string()).unwrap())];
    let edit =
        Edit { target: GroupKind::new(kind.0, kind.1).named("default"), readings, metadata: metadata.clone(), live };
    preview(&world.snapshot, &world.judgements, &Proposal { edits: vec![edit], ..Proposal::default() }, world.now)
}

/// What the preview says of one claim, in a few words.
fn fate(preview: &Preview, claim: &str) -> String {
    let changed = preview.changes.get(&claim.into()).map(|change| {
        let added = change.added.iter().map(|finding| format!(" {} {}", finding.reason, finding.expected));
        format!("{:?}{}", change.effect, added.collect::<String>())
    });
    let open = preview.uncertain.get(&claim.into());
    let open =
        open.map(|open| format!("{:?} {} {:?}", open.prospect, open.doubts[0].finding.reason, open.doubts[0].cause));
    changed.into_iter().chain(open).collect::<Vec<_>>().join(", ")
}

fn ids(ids: &[&str]) -> Value {
    ids.iter().map(|id| json!({"id": id})).collect()
}

/// Karpenter runs the pool `default`, whose claim `a` is in zone 1.
fn pooled(kind: Kind, spec: &Value, image: &str) -> World {
    let mut world = World::new();
    let template = json!({"spec": {"nodeClassRef": {"group": kind.0, "kind": kind.1, "name": "default"}, "expireAfter": "720h", "taints": [{"key": "a"}, {"key": "b"}]}});
    world.touch(
        POOL,
        &json!({"metadata": {"annotations": {"karpenter.sh/nodepool-hash": "1"}}, "spec": {"template": template}}),
    );
    world.edit(kind, spec);
    let labels = json!({"karpenter.sh/nodepool": "default", "topology.kubernetes.io/zone": "1", "karpenter.sh/capacity-type": "spot"});
    world.launch("a", kind, &json!({"metadata": {"labels": labels}, "status": {"imageID": image}}));
    world.reconcile();
    world.pass(60);
    world
}

fn ec2(amis: &Value) -> World {
    let tags = json!([{"tags": {"a": "b"}}, {"tags": {"c": "d"}}]);
    let spec = json!({"amiFamily": "AL2023", "amiSelectorTerms": amis, "subnetSelectorTerms": tags, "securityGroupSelectorTerms": tags});
    let mut world = pooled(EC2, &spec, "ami-x86");
    let ami = |id, arch| json!({"id": id, "requirements": [{"key": "kubernetes.io/arch", "operator": "In", "values": [arch]}]});
    let subnets = [("s1", "1"), ("s2", "1"), ("s3", "2")].map(|(id, zone)| json!({"id": id, "zone": zone}));
    let status = json!({"amis": [ami("ami-x86", "amd64"), ami("ami-arm", "arm64")], "subnets": subnets, "securityGroups": ids(&["g1", "g2"])});
    world.publish(EC2, "AMIsReady", &status);
    world
}

#[test]
fn an_image_pin_is_certain_and_a_lookup_is_not() {
    const MAY: &str = "MayDrift ImageVersionDrift Provider";
    let (pinned, alias) = (ids(&["ami-x86", "ami-arm"]), |text: &str| json!([{"alias": text}]));
    for (from, to, expected) in [
        (&pinned, ids(&["ami-new"]), "NewlyDrifted ImageVersionDrift ami-new"),
        (&pinned, ids(&["ami-n1", "ami-n2"]), "NewlyDrifted ImageVersionDrift one of [ami-n1, ami-n2]"),
        (&pinned, ids(&["ami-arm", "ami-x86"]), ""),
        (&pinned, ids(&["ami-x86"]), ""),
        (&pinned, ids(&["ami-x86", "ami-new"]), MAY),
        (&pinned, ids(&["${ami}"]), MAY),
        (&pinned, json!([{"id": "ami-new"}, {"name": "base"}]), MAY),
        (&alias("al2023@latest"), ids(&["ami-x86"]), ""),
        (&alias("al2023@latest"), alias("al2023@v20260201"), MAY),
        (&alias("al2023@v20260101"), alias("al2023@latest"), MAY),
        (
            &alias("al2023@v20260101"),
            alias("al2023@v20260201"),
            "NewlyDrifted ImageVersionDrift an image of al2023@v20260201",
        ),
    ] {
        let preview = preview_of(&mut ec2(from), EC2, &json!({"amiSelectorTerms": to}));
        assert_eq!(fate(&preview, "a"), expected, "{from} -> {to}");
        assert_eq!(preview.is_all_clear(), expected.is_empty());
    }
}

#[test]
fn an_image_that_is_ahead_of_the_server_is_warned_of_and_waits() {
    let named = |minor| format!("amazon-eks-node-al2023-x86_64-standard-1.{minor}-v20260101");
    for (minor, is_ahead) in [(34, false), (35, true), (47, false)] {
        let (mut world, terms) = (ec2(&ids(&["ami-x86"])), json!({"amiSelectorTerms": [{"name": named(minor)}]}));
        let warnings = preview_of(&mut world, EC2, &terms).warnings.concat();
        assert_eq!(warnings.contains("which is ahead of"), is_ahead, "{warnings}");

        world.set_condition("a", "Initialized", Some("Initialized"));
        world.set_condition("a", "Drifted", Some("AMIDrift"));
        world.policy(&json!({"action": "Remediate"}));
        world.edit(EC2, &terms);
        world.publish(EC2, "AMIsReady", &json!({"amis": [{"id": "ami-new", "name": named(minor)}]}));
        world.pass(600);
        let waits: Vec<_> = world.roll().waits.values().map(|wait| wait.reason.name()).collect();
        assert_eq!(
            (waits, world.ledger().slots.len()),
            if is_ahead { (vec!["AwaitingControlPlane"], 0) } else { (vec![], 1) }
        );
    }
}

#[test]
fn pinning_the_running_image_again_cures_and_a_lookup_may() {
    let mut world = ec2(&ids(&["ami-new"]));
    world.publish(EC2, "AMIsReady", &json!({"amis": ids(&["ami-new"])}));
    world.pass(600);
    for (to, expected) in
        [(ids(&["ami-x86"]), "Cured"), (json!([{"name": "old"}]), "MayBeCured ImageVersionDrift Provider")]
    {
        let preview = preview_of(&mut world, EC2, &json!({"amiSelectorTerms": to}));
        assert_eq!((&*fate(&preview, "a"), preview.is_all_clear()), (expected, true));
    }
}

#[test]
fn a_pin_is_found_in_any_kind_whose_profile_has_a_published_list() {
    let mut world = pooled(TOY, &json!({"imageSelectorTerms": ids(&["one"])}), "one");
    let profile = "{group: example.com, kind: ToyNodeClass, ignore: [imageSelectorTerms], image: {published: {list: status.found.images, id: source.ref}}}";
    world.snapshot.profiles = Profiles::with([Profile::parse(profile).unwrap()]);
    world.start();
    let preview = preview_of(&mut world, TOY, &json!({"imageSelectorTerms": ids(&["two"])}));
    assert_eq!(fate(&preview, "a"), "NewlyDrifted ImageVersionDrift two");
}

#[test]
fn other_selectors_are_certain_only_where_ids_settle_it() {
    let tags =
        |keys: &[(&str, &str)]| keys.iter().map(|(key, value)| json!({"tags": {*key: value}})).collect::<Value>();
    for (field, to, expected) in [
        ("subnetSelectorTerms", tags(&[("c", "d"), ("a", "b")]), ""),
        ("subnetSelectorTerms", tags(&[("a", "b"), ("c", "d"), ("e", "f")]), ""),
        ("subnetSelectorTerms", tags(&[("a", "b")]), "MayDrift SubnetDrift Provider"),
        ("subnetSelectorTerms", ids(&["s1", "s2"]), ""),
        ("subnetSelectorTerms", ids(&["s1", "s3"]), "MayDrift SubnetDrift Provider"),
        ("subnetSelectorTerms", ids(&["s3", "s4"]), "NewlyDrifted SubnetDrift absent"),
        ("securityGroupSelectorTerms", ids(&["g2", "g1"]), ""),
        ("securityGroupSelectorTerms", ids(&["g1", "g2", "g3"]), "NewlyDrifted SecurityGroupDrift absent"),
        (
            "securityGroupSelectorTerms",
            tags(&[("a", "b"), ("c", "d"), ("e", "f")]),
            "MayDrift SecurityGroupDrift Provider",
        ),
        ("capacityReservationSelectorTerms", ids(&["r1"]), ""),
        ("ipPrefixCount", json!(2), ""),
        ("role", json!("other"), "NewlyDrifted NodeClassDrift other"),
    ] {
        let preview = preview_of(&mut ec2(&ids(&["ami-x86"])), EC2, &json!({field: to}));
        assert_eq!(fate(&preview, "a"), expected, "{field}: {to}");
    }
}

#[test]
fn a_field_that_chooses_images_is_in_doubt_even_if_a_policy_ignores_it() {
    let mut world = pooled(AKS, &json!({"imageFamily": "Ubuntu"}), "");
    world.policy(&json!({"checks": {"nodeClass": {"ignoreFields": ["imageFamily"]}}}));
    let preview = preview_of(&mut world, AKS, &json!({"imageFamily": "AzureLinux"}));
    assert_eq!(fate(&preview, "a"), "MayDrift ImageVersionDrift Provider");
}

#[test]
fn what_only_karpenter_hashes_counts_unless_the_gate_hides_it() {
    let kubelet = json!({"cpuCFSQuotaPeriod": "1s", "containerLogMaxSize": "1Gi"});
    let template = |spec: Value| json!({"template": {"spec": spec}});
    for (kind, fields, expected) in [
        (POOL, template(json!({"expireAfter": "720h0m0s"})), ""),
        (POOL, template(json!({"taints": [{"key": "b"}, {"key": "a"}]})), ""),
        (POOL, json!({"template": {"metadata": {}}}), ""),
        (POOL, template(json!({"startupTaints": []})), "NewlyDrifted NodePoolDrifted []"),
        (POOL, json!({"template": {"metadata": {"labels": {}}}}), "NewlyDrifted NodePoolDrifted {}"),
        (AKS, json!({"kubelet": {"cpuCFSQuotaPeriod": "1000ms"}}), ""),
        (AKS, json!({"tags": {"a": "b"}}), ""),
        (AKS, json!({"kubelet": {"containerLogMaxSize": "1024Mi"}}), "NewlyDrifted NodeClassDrift 1024Mi"),
        (AKS, json!({"linuxOSConfig": {}}), "NewlyDrifted NodeClassDrift {}"),
    ] {
        let mut world = pooled(AKS, &json!({"kubelet": kubelet}), "");
        let preview = preview_of(&mut world, kind, &fields);
        assert_eq!((&*fate(&preview, "a"), preview.is_all_clear()), (expected, expected.is_empty()), "{fields}");
        world.policy(&json!({"action": "Remediate"}));
        assert!(preview_of(&mut world, kind, &fields).is_all_clear(), "{fields}");
    }
    let emptied = preview_of(&mut ec2(&ids(&["ami-x86"])), EC2, &json!({"tags": {}}));
    assert_eq!(fate(&emptied, "a"), "MayDrift NodeClassDrift Hash");
}

/// Each line has a class before and after an edit, as the API server stored it, and the reason for which the Azure
/// provider's own controllers then marked its claim Drifted, on that project's fake cloud.
#[test]
fn an_edit_of_an_aks_class_drifts_what_the_provider_marks() {
    for line in include_str!("aks-edits.jsonl").lines() {
        let case: Value = line.parse().unwrap();
        let preview = preview_of(&mut pooled(AKS, &case["from"], ""), AKS, &merge_patch(&case["from"], &case["to"]));
        let is_marked = !case["drifted"].is_null();
        assert_eq!(
            (fate(&preview, "a").starts_with("NewlyDrifted"), !preview.is_all_clear()),
            (is_marked, is_marked),
            "{line}"
        );
    }
}

#[test]
fn a_field_that_is_newer_than_this_release_may_drift() {
    let requirement = json!([{"key": "a", "operator": "DoesNotExist", "strict": true}]);
    for fields in [
        json!({"rebalance": true}),
        json!({"disruption": {"driftAfter": "1h"}}),
        json!({"template": {"spec": {"requirements": requirement}}}),
    ] {
        let preview = preview_of(&mut pooled(AKS, &json!({}), ""), POOL, &fields);
        assert_eq!(fate(&preview, "a"), "MayDrift NodePoolDrifted NoRule", "{fields}");
    }
}

#[test]
fn a_node_that_only_we_call_drifted_is_released_by_an_edit_that_karpenter_sees() {
    let mut world = pooled(AKS, &json!({}), "");
    world.set_kubelet("a", "v1.30.0");
    assert!(preview_of(&mut world, POOL, &json!({"weight": 1})).is_all_clear());
    let preview = preview_of(&mut world, POOL, &json!({"template": {"spec": {"startupTaints": []}}}));
    assert_eq!((preview.released.len(), preview.is_all_clear()), (1, false));
}

#[test]
fn more_consolidation_is_no_all_clear() {
    let mut world = pooled(AKS, &json!({}), "");
    world.edit(POOL, &json!({"disruption": {"consolidationPolicy": "WhenEmpty"}}));
    assert!(preview_of(&mut world, POOL, &json!({"disruption": {"consolidateAfter": "Never"}})).is_all_clear());
    let preview = preview_of(&mut world, POOL, &json!({"disruption": {"consolidationPolicy": null}}));
    assert_eq!((preview.consolidatable.len(), preview.is_all_clear()), (1, false));
}

#[test]
fn a_node_that_a_policy_stops_counting_as_it_gives_up_its_gate_is_released_unless_the_gate_is_declared() {
    for is_declared in [false, true] {
        let mut world = pooled(AKS, &json!({"maxPods": 30}), "");
        let budgets = json!([{"nodes": if is_declared { "0" } else { "5" }, "reasons": ["Drifted"]}]);
        world.edit(POOL, &json!({"disruption": {"budgets": budgets}}));
        world.policy(&json!({"action": "Observe", "karpenter": {"gate": true}}));
        world.roll();
        world.edit(AKS, &json!({"maxPods": 50}));
        world.set_condition("a", "Drifted", Some("NodeClassDrift"));
        world.reconcile();
        let mut policy = world.get(Feed::Policies, "prod").clone();
        policy["spec"] = json!({"checks": {"nodeClass": {"ignoreFields": ["maxPods"]}}});
        let readings = vec![Reading::only(decode(&policy.to_string()).unwrap())];
        let edit = Edit { target: policy_kind().named("prod"), readings, metadata: Value::Null, live: Value::Null };
        let proposal = Proposal { edits: vec![edit], ..Proposal::default() };
        assert_eq!(preview(&world.snapshot, &world.judgements, &proposal, world.now).is_all_clear(), is_declared);
    }
}

#[test]
fn a_pool_that_is_made_again_or_shrinks_loses_nodes() {
    let (hook, options) = ("argocd.argoproj.io/hook", "argocd.argoproj.io/sync-options");
    for (annotations, replicas, expected) in [
        (json!({"helm.sh/hook": "pre-install, pre-upgrade"}), 1, Some(Deletion::Recreated)),
        (json!({hook: "PreSync"}), 1, Some(Deletion::Recreated)),
        (json!({options: "Force=true,Replace=true"}), 1, Some(Deletion::Recreated)),
        (json!({hook: "Skip", options: "Replace=true"}), 2, None),
        (json!({}), 0, Some(Deletion::Surplus)),
    ] {
        let mut world = pooled(AKS, &json!({}), "");
        world.edit(POOL, &json!({"replicas": 1}));
        let preview =
            preview_with(&mut world, POOL, &json!({"replicas": replicas}), &json!({"annotations": annotations}));
        assert_eq!(preview.deleted.values().next().copied(), expected, "{annotations}");
        assert_eq!(preview.is_all_clear(), expected.is_none());
    }
}

#[test]
fn an_edit_that_the_check_cannot_judge_is_in_doubt() {
    let mut world = pooled(AKS, &json!({"maxPods": 30}), "");
    let lost = json!({"nodedrift.dev/nodeclass-revision": "gone", "nodedrift.dev/nodeclass-hash-version": "v0"});
    world.annotate(Feed::Claims, "a", &lost);
    assert_eq!(
        fate(&preview_of(&mut world, AKS, &json!({"maxPods": 50})), "a"),
        "MayDrift NodeClassDrift MissingInput"
    );
    assert_eq!(fate(&preview_of(&mut world, AKS, &json!({"tags": {"a": "b"}})), "a"), "");
}

#[test]
fn deleting_a_policy_drifts_what_it_ignored() {
    let mut world = pooled(AKS, &json!({"maxPods": 30}), "");
    world.policy(&json!({"checks": {"nodeClass": {"ignoreFields": ["maxPods"]}}}));
    world.edit(AKS, &json!({"maxPods": 50}));
    world.reconcile();
    let proposal = Proposal { deletions: vec![policy_kind().named("prod")], ..Proposal::default() };
    let preview = preview(&world.snapshot, &world.judgements, &proposal, world.now);
    assert_eq!(fate(&preview, "a"), "NewlyDrifted NodeClassDrift 50");
}

#[test]
fn the_latest_tool_leads_and_client_side_apply_can_be_superseded() {
    let entry = |manager, operation, second: u8, field: &str| {
        let annotations = json!({"f:kubectl.kubernetes.io/last-applied-configuration": {}});
        let metadata = (manager == "kubectl-client-side-apply").then(|| json!({"f:annotations": annotations}));
        json!({"manager": manager, "operation": operation, "time": format!("2026-01-01T00:00:0{second}Z"), "fieldsV1": {"f:metadata": metadata, "f:spec": {"f:both": {}, field: {}}}})
    };
    let read = |second| {
        let annotations =
            json!({"kubectl.kubernetes.io/last-applied-configuration": r#"{"spec": {"both": 1, "old": 1}}"#});
        let managers =
            [entry("gitops", "Apply", 5, "f:new"), entry("kubectl-client-side-apply", "Update", second, "f:old")];
        let object = json!({"metadata": {"annotations": annotations, "managedFields": managers}, "spec": {"both": 1, "old": 1, "new": 1}});
        let readings = readings(&Untyped::try_from(object).unwrap(), &json!({"both": 1}), None);
        readings.into_iter().map(|reading| (reading.by, reading.standing, reading.result)).collect::<Vec<_>>()
    };
    let gitops = |spec| (Applier::ServerSide("gitops".to_owned()), Standing::InUse, spec);
    let by_gitops = [gitops(json!({"both": 1, "old": 1})), gitops(json!({"both": 1}))];
    let by_kubectl = |standing| [(Applier::ClientSide, standing, json!({"both": 1, "new": 1}))];
    for second in [4, 5] {
        assert_eq!(read(second), [&by_gitops[..], &by_kubectl(Standing::Superseded)].concat());
    }
    assert_eq!(read(6), [&by_kubectl(Standing::InUse)[..], &by_gitops].concat());
}

#[test]
fn a_variable_that_the_cluster_already_has_is_meant_as_it_is() {
    let live = json!({"script": "echo ${HOME}"});
    for (wanted, expected) in [
        (json!({"script": "cd ${HOME}; echo $PATH ${1} ${"}), &[][..]),
        (json!({"script": "echo ${HOME} ${cluster:=prod}"}), &["script"]),
        (
            json!({"terms": [{"tags": {"a/${name}": "x", "b": "${name}"}}]}),
            &["terms[0].tags[\"a/${name}\"]", "terms[0].tags.b"],
        ),
    ] {
        assert_eq!(placeholders(&wanted, &live), expected);
    }
}

#[test]
fn an_ignored_field_that_the_provider_resolves_may_drift_wherever_it_lies() {
    let image = |id| json!({"volumeConfig": {"bootVolumeConfig": {"imageConfig": {"imageId": id}}}});
    let subnet = |id| json!({"networkConfig": {"primaryVnicConfig": {"subnetConfig": {"subnetId": id}}}});
    let vnic = |name| json!({"networkConfig": {"primaryVnicConfig": {"vnicDisplayname": name}}});
    for (kind, from, to, expected) in [
        (AKS, json!({}), json!({"versions": {"nodeImageVersion": "202601.01.0"}}), "MayDrift Drifted Provider"),
        (OCI, image("a"), image("b"), "MayDrift Drifted Provider"),
        (OCI, subnet("a"), subnet("b"), "MayDrift Drifted Provider"),
        (
            OCI,
            json!({}),
            json!({"capacityReservationConfigs": [{"capacityReservationId": "a"}]}),
            "MayDrift Drifted Provider",
        ),
        (OCI, vnic("a"), vnic("b"), ""),
    ] {
        assert_eq!(fate(&preview_of(&mut pooled(kind, &from, ""), kind, &to), "a"), expected, "{to}");
    }
}
