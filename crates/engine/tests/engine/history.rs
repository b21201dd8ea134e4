//! What `history` lists, and the patches that `rollback` works out.

use nodedrift_engine::{
    observe::Feed,
    preview::rollback::{Rollback, rollback},
    report::{
        history::Entry,
        subject::{self, Subject},
    },
};
use serde_json::{Value, json};

use crate::{
    hosts::{hosts, report},
    rollout::karpenter::Karpenter,
    world::{AKS, EC2, HOST, POOL, TOY, World, feed},
};

fn entries(world: &mut World, given: &str) -> Vec<Entry> {
    world.reconcile();
    let Ok(Subject::Class(tracked)) = subject::find(&world.snapshot, given) else { panic!("{given} is no class") };
    tracked.entries(&world.snapshot)
}

fn back(world: &mut World, given: &str, to: Option<&str>) -> Result<Rollback, String> {
    world.reconcile();
    let subject = subject::find(&world.snapshot, given).map_err(|error| error.to_string())?;
    rollback(&world.snapshot, &world.judgements, subject, to, world.now).map_err(|error| error.to_string())
}

fn patches(world: &mut World, given: &str) -> Value {
    let steps = back(world, given, None).unwrap().undos;
    steps.into_iter().map(|step| (step.object.to_string(), step.patch.expose().clone())).collect()
}

#[track_caller]
fn refuses(world: &mut World, given: &str, to: Option<&str>, cause: &str) {
    let error = back(world, given, to).unwrap_err();
    assert!(error.contains(cause), "{error}");
}

#[test]
fn the_author_is_who_owns_the_changed_field_and_survives_a_restart() {
    let mut world = World::with(TOY, &json!({"size": 1, "zone": "a"}), &json!({}));
    let now = world.now;
    let owner = |name, field: &str| json!({"manager": name, "time": now, "fieldsV1": {"f:spec": {field: {}}}});
    let managers = json!([owner("argocd", "f:size"), owner("helm", "f:zone")]);
    world.merge(feed(TOY), "default", &json!({"metadata": {"managedFields": managers}, "spec": {"size": 2}}));
    world.pass(60);
    // A removal by patch leaves no trace in managedFields.
    world.merge(feed(TOY), "default", &json!({"spec": {"size": null}}));
    for _ in 0..2 {
        let listed: Vec<_> = entries(&mut world, "toynodeclasses/default")
            .iter()
            .map(|entry| json!([entry.by, entry.changes, entry.nodes, entry.current]))
            .collect();
        let change = |from, to| json!([{"field": "size", "from": from, "to": to}]);
        let expected = json!([
            ["kubectl", [], 1, false],
            ["argocd", change("1", "2"), 0, false],
            [null, change("2", "absent"), 0, true]
        ]);
        assert_eq!(json!(listed), expected);
        world.start();
    }
}

#[test]
fn a_patch_nulls_what_was_added_sends_lists_whole_and_restores_the_revision() {
    let spec = json!({"same": 1, "gone": "1Gi", "list": [1, 2], "disk": {"size": 1, "kind": "a"}});
    let mut world = World::with(TOY, &spec, &json!({}));
    refuses(&mut world, "toynodeclass/default", None, "no earlier revision");
    world.edit(TOY, &json!({"gone": null, "new": {"a": 1}, "list": [1, 3], "disk": {"size": 2}}));
    let patch = json!({"spec": {"gone": "1Gi", "new": null, "list": [1, 2], "disk": {"size": 1}}});
    assert_eq!(patches(&mut world, "toynodeclass/default"), json!({"ToyNodeClass/default": patch}));

    world.edit(TOY, &json!({"same": 2}));
    let first = entries(&mut world, "toynodeclass/default").remove(0).revision;
    let digest = &first.rsplit('-').next().unwrap()[..6];
    let step = back(&mut world, "toynodeclass/default", Some(digest)).unwrap().undos.remove(0);
    world.touch(TOY, step.patch.expose());
    assert_eq!((&world.get(feed(TOY), "default")["spec"].clone(), &*world.reason("a")), (&spec, "InSync"));
    refuses(&mut world, "toynodeclass/default", Some(&first), "already");
    refuses(&mut world, "toynodeclass/default", Some("7"), &first);
    refuses(&mut world, "toynodeclass/other", None, "the cluster has default");
    refuses(&mut world, "toy/default", None, "ToyNodeClass");
    refuses(&mut world, "default", None, "KIND/NAME");
}

#[test]
fn a_sensitive_value_is_restored_only_with_the_secret() {
    let mut world = World::with(EC2, &json!({"userData": "hush", "role": "a"}), &json!({}));
    world.edit(EC2, &json!({"role": "b"}));
    assert_eq!(patches(&mut world, "ec2nodeclass/default"), json!({"EC2NodeClass/default": {"spec": {"role": "a"}}}));
    world.edit(EC2, &json!({"userData": "hush hush"}));
    world.reconcile();
    world.start();
    assert_eq!(
        patches(&mut world, "ec2nodeclass/default")["EC2NodeClass/default"],
        json!({"spec": {"userData": "hush"}})
    );
    refuses(&mut world.as_command(), "ec2nodeclass/default", None, "cannot restore userData");
    let listed = json!(entries(&mut world, "ec2nodeclass/default")).to_string();
    assert!(listed.contains("userData") && !listed.contains("hush") && !listed.contains("sha256"), "{listed}");

    let mut world = World::with(TOY, &json!({"args": ["--token", "hush", "-v"]}), &json!({}));
    world.edit(TOY, &json!({"args": ["--token", "hush"]}));
    assert_eq!(patches(&mut world, "toynodeclass/default")["ToyNodeClass/default"]["spec"]["args"][1], "hush");
    refuses(&mut world.as_command(), "toynodeclass/default", None, "cannot restore args[1]");

    let spec = json!({"joinTokens": {"swordfish": 483_920}});
    let mut world = World::with(TOY, &spec, &json!({}));
    world.edit(TOY, &json!({"joinTokens": {"swordfish": null, "marlin": 1}}));
    let patch = json!({"spec": {"joinTokens": {"swordfish": 483_920, "marlin": null}}});
    assert_eq!(patches(&mut world, "toynodeclass/default")["ToyNodeClass/default"], patch);
}

#[test]
fn a_policy_goes_back_to_what_its_drifted_nodes_run() {
    let (mut world, _) = Karpenter::fleet(&[("a", 2)]);
    world.policy(&json!({}));
    refuses(&mut world, "prod", None, "NodePool/a");
    refuses(&mut world, "prod", Some("1"), "--to needs a class or a pool");
    world.set_kubelet("a-1", "v1.33.0");
    refuses(&mut world, "prod", None, "Kubernetes version drift cannot be rolled back");

    world.edit(AKS, &json!({"osDiskSizeGB": 1}));
    world.edit(AKS, &json!({"osDiskSizeGB": 2}));
    let class = json!({"spec": {"osDiskSizeGB": null}});
    assert_eq!(patches(&mut world, "prod"), json!({"AKSNodeClass/default": class}));

    let spec = json!({"template": {"spec": {"taints": [{"key": "a"}]}}, "limits": {"cpu": 1}});
    world.merge(feed(POOL), "a", &json!({"spec": spec}));
    let pool = json!({"spec": {"template": {"spec": {"taints": null}}}});
    assert_eq!(patches(&mut world, "dp/prod"), json!({"AKSNodeClass/default": class, "NodePool/a": pool}));

    assert!(back(&mut world, "prod", None).unwrap().halted.is_empty());
    let halt = json!({"reason": "CanaryFailed", "message": "", "at": world.now});
    world.merge(Feed::Policies, "prod", &json!({"status": {"rollout": {"halt": halt}}}));
    for given in ["prod", "nodepool/a"] {
        assert_eq!(json!(back(&mut world, given, None).unwrap().halted), json!(["prod"]));
    }
}

#[test]
fn a_bad_image_is_pinned_away_where_the_class_has_a_pin_and_else_denied() {
    let image = |version| format!("/CommunityGalleries/g/images/d/versions/{version}");
    let mut world = World::with(AKS, &json!({}), &json!({"status": {"imageID": image("1.0.0")}}));
    world.set_schema(AKS, &json!({"type": "object", "properties": {"imageVersion": {"type": "string"}}}));
    world.publish(AKS, "ImagesReady", &json!({"images": [{"id": image("2.0.0")}]}));
    world.policy(&json!({"checks": {"image": {"deny": ["0.1.0"]}}}));
    assert_eq!(patches(&mut world, "prod"), json!({"AKSNodeClass/default": {"spec": {"imageVersion": "1.0.0"}}}));

    world.set_schema(AKS, &json!({"type": "object", "properties": {"maxPods": {"type": "integer"}}}));
    world.start();
    let of_policy = |image| json!({"DriftPolicy/prod": {"spec": {"checks": {"image": image}}}});
    assert_eq!(patches(&mut world, "prod"), of_policy(json!({"deny": ["0.1.0", "2.0.0"]})));
    world.policy(&json!({"checks": {"image": {"deny": ["2.0.0"]}}}));
    refuses(&mut world, "prod", None, "denies 2.0.0 already");
    world.policy(&json!({"checks": {"image": {"deny": null, "version": "2.0.0"}}}));
    assert_eq!(patches(&mut world, "prod"), of_policy(json!({"version": "1.0.0"})));
}

#[test]
fn a_host_goes_back_to_the_settings_that_it_runs() {
    let mut world = hosts(&["a"], "v1.34.3");
    world.reconcile();
    report(&mut world, "a", &json!({"settings": {"podPidsLimit": 200}}));
    world.policy(&json!({}));
    for pids in [100, 200, 300, 400] {
        world.edit(HOST, &json!({"kubelet": {"podMaxPids": pids}}));
    }
    let patch = json!({"spec": {"kubelet": {"podMaxPids": 200}}});
    assert_eq!(patches(&mut world, "prod"), json!({"HostNodeClass/default": patch}));
    let nodes: Vec<_> = entries(&mut world, "hostnodeclass/default").iter().map(|entry| entry.nodes).collect();
    assert_eq!(nodes, [0, 0, 1, 0, 0]);
}
