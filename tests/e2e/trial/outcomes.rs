//! Each way in which an edit can fail, and each in which a trial cannot tell.

use std::collections::BTreeSet;

use nodedrift_testkit::{
    KWOK,
    karpenter::{Ailment, Karpenter, SMALL},
    name_of, paths, run,
};
use serde_json::{Value, json};

use super::{Bed, bed::UNRESOLVABLE, check, probe};
use crate::assert_has;

impl Bed {
    fn ail(&self, label: &'static str, victims: &'static str, ailment: Ailment) {
        let mut world = self.karpenter.world();
        (world.fatal_label, world.victims) = (Some(label), Some((victims, ailment)));
    }
}

#[tokio::test]
async fn a_good_edit_passes_and_the_role_has_no_right_that_a_trial_does_not_use() {
    let bed = Bed::new().await;
    let (edit, smoke) = (bed.class_edit("1s"), bed.cluster.file("probe.json", probe("smoke").to_string()));
    let report = bed.tries(0, &["-f", &edit, "--probe", &smoke]).await;
    assert_eq!(json!([report["items"][0]["pool"], report["items"][0]["result"]]), json!(["general", "Passed"]));
    assert_eq!(check(&report, "class"), "Passed: the class is Ready");
    assert_has(&check(&report, "node"), &["Passed", "joined in", "(small, "]);
    assert_eq!(check(&report, "daemonsets"), "Passed: well for 2s: default/DaemonSet/agent");
    assert_eq!(check(&report, "copies"), "Passed: well for 2s: default/Deployment/web");
    assert_eq!(check(&report, "probe/smoke"), "Passed: it succeeded");
    bed.is_unharmed().await;

    bed.ail("edit", "probe", Ailment::Failing);
    let report = bed.tries(1, &["-f", &bed.pool_edit("general").await, "--probe", &smoke]).await;
    assert_has(
        &check(&report, "probe/smoke"),
        &["Failed: probe/smoke failed on", "(Error)", "works with today's spec"],
    );
    bed.is_unharmed().await;

    // A class that has no claim to be collected with.
    bed.tries(1, &["-f", &bed.class_edit(UNRESOLVABLE), "--timeout", "1m"]).await;
    let used: BTreeSet<_> = bed.requests().into_iter().map(|request| (request.resource, request.verb)).collect();
    let role = bed.cluster.get("/apis/rbac.authorization.k8s.io/v1/clusterroles", "nodedrift-trier").await;
    let words = |list: &Value| serde_json::from_value::<Vec<String>>(list.clone()).unwrap();
    for rule in role["rules"].as_array().unwrap() {
        for resource in words(&rule["resources"]) {
            let resource = if resource.ends_with("nodeclasses") { KWOK.plural.to_owned() } else { resource };
            let unused =
                words(&rule["verbs"]).into_iter().find(|verb| !used.contains(&(resource.clone(), verb.clone())));
            assert_eq!(unused, None, "on {resource}");
        }
    }
}

#[tokio::test]
async fn a_class_that_is_never_ready_and_a_node_that_never_joins_fail() {
    let bed = Bed::new().await;
    let (unready, absent) = (bed.class_edit(UNRESOLVABLE), bed.class_edit("1h"));
    let arguments = [&unready, &absent].map(|file| ["-f", file, "--timeout", "2m"]);
    let (unready, absent) = tokio::join!(bed.tries(1, &arguments[0]), bed.tries(1, &arguments[1]));
    assert_has(&check(&unready, "class"), &["Failed: the class is not Ready", "no subnet matches the selector"]);
    assert_has(&check(&absent, "node"), &["Failed: after 4", "the machine has not joined", "works with today's spec"]);
    let claims = bed.requests().into_iter().filter(|it| it.resource == "nodeclaims" && it.is_write() && !it.is_dry_run);
    assert_eq!(claims.filter(|it| it.verb == "create").count(), 2, "a class that is not Ready costs no machine");
    bed.is_unharmed().await;
}

#[tokio::test]
async fn pods_that_ail_only_with_the_edit_fail_it() {
    let bed = Bed::new().await;
    let edit = bed.pool_edit("general").await;
    for (victims, ailment, name, parts) in [
        (
            "agent",
            Ailment::Crashing,
            "daemonsets",
            ["Failed: default/DaemonSet/agent crashes on", "(CrashLoopBackOff)"],
        ),
        (
            "web",
            Ailment::Crashing,
            "copies",
            ["Failed: the copy of default/Deployment/web crashes", "(CrashLoopBackOff)"],
        ),
        (
            "web",
            Ailment::Rejected,
            "copies",
            ["Failed: the copy of default/Deployment/web failed", "(SysctlForbidden)"],
        ),
    ] {
        bed.ail("edit", victims, ailment);
        assert_has(&check(&bed.tries(1, &["-f", &edit]).await, name), &parts);
        bed.is_unharmed().await;
    }
    let markdown = run(bed.command(&["-f", &edit, "--soak", "1s", "--yes", "-o", "markdown"]), "").await.exits(1);
    assert_has(&markdown, &["**The edit failed its trial in 1 pool.**", "- Failed `copies`: the copy of"]);
    assert!(bed.requests().iter().all(|it| it.resource != KWOK.plural || !it.is_write()), "no class was edited");
}

#[tokio::test]
async fn no_capacity_and_a_copy_that_fails_today_too_are_inconclusive() {
    let bed = Bed::new().await;
    bed.ail("nodedrift.dev/trial", "web", Ailment::Crashing);
    let report = bed.tries(2, &["-f", &bed.pool_edit("general").await]).await;
    assert_has(&check(&report, "copies"), &["Inconclusive: the copy of", "it fails with today's spec too"]);
    assert_has(&check(&report, "daemonsets"), &["Passed"]);
    bed.is_unharmed().await;

    // The KWOK provider lacks capacity only for a class that is gone.
    bed.karpenter.set_frozen(true);
    let take_the_class = async {
        let claim = bed.trials(paths::CLAIMS, |_| true).await;
        bed.trials(&KWOK.path(), |class| class["metadata"]["ownerReferences"].is_array()).await;
        bed.cluster.delete(&KWOK.path(), name_of(&claim)).await;
        bed.karpenter.set_frozen(false);
    };
    let edit = bed.class_edit("1s");
    let (report, ()) = tokio::join!(async { bed.tries(2, &["-f", &edit]).await }, take_the_class);
    assert_has(&check(&report, "node"), &["Inconclusive: no capacity: ", "not found"]);
    bed.is_unharmed().await;
}

#[tokio::test]
async fn an_edit_that_shuts_out_the_workloads_does_not_pass() {
    let bed = Bed::new().await;
    let mut pool = Karpenter::dynamic_pool("general", KWOK, SMALL);
    pool["spec"]["template"]["spec"]["taints"] = json!([{"key": "team", "effect": "NoSchedule"}]);
    let report = bed.tries(2, &["-f", &bed.cluster.file("pool.json", pool.to_string())]).await;
    assert_has(
        &check(&report, "scheduling"),
        &["no longer take them: default/DaemonSet/agent, default/Deployment/web"],
    );
    bed.is_unharmed().await;
}

#[tokio::test]
async fn nothing_is_made_without_an_edit_a_yes_the_rights_or_sound_input() {
    let bed = Bed::new().await;
    let (edit, cluster) = (bed.class_edit("1s"), &bed.cluster);
    assert_eq!(bed.tries(2, &["-f", &bed.class_edit("0s")]).await["items"], json!([]));
    let offer = run(bed.command(&["-f", &edit]), "n\n").await;
    assert_has(&offer.stderr, &["of instance type small", "default/Deployment/web", "Launch 1 node? [y/N]"]);
    offer.exits(2);
    assert_has(&check(&bed.tries(0, &["-f", &edit, "--dry-run"]).await, "setup"), &["a dry run"]);

    let job = |name: &str, edit: Value| {
        let mut job = probe("smoke");
        json_patch::merge(&mut job, &edit);
        cluster.file(name, job.to_string())
    };
    let selected = job("selected.json", json!({"spec": {"template": {"metadata": {"labels": {"app": "web"}}}}}));
    let (typo, pod) = (job("typo.json", json!({"spec": {"backofLimit": 1}})), job("pod.json", json!({"kind": "Pod"})));
    let odd = job("odd.json", json!({"spec": {"template": {"metadata": "x"}}}));
    for (arguments, cause) in [
        (["--probe", &*selected], "probe smoke cannot run: Service/web would select it"),
        (["--probe", &typo], "spec.backofLimit"),
        (["--probe", &pod], "pod.json:1: a probe must be a Job"),
        (["--probe", &odd], "odd.json:1: spec.template.metadata"),
        (["--pool", "genral"], "NodePool/genral is neither in the cluster nor in the input"),
        (["--soak", "1h"], "a soak of 1h does not fit in a timeout of 30m"),
    ] {
        let output = run(bed.command(&[&arguments[..], &["-f", &edit, "--yes"]].concat()), "").await;
        assert_has(&format!("{}{}", output.stdout, output.stderr), &[cause]);
        output.exits(2);
    }

    let roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
    cluster.patch(roles, "nodedrift-trier", json!([{"op": "remove", "path": "/rules/0/verbs/1"}])).await;
    let can_delete = ["auth", "can-i", "delete", "nodeclaims", "--as=system:serviceaccount:default:trier"];
    nodedrift_testkit::eventually(async || {
        nodedrift_testkit::holds(cluster.kubectl(&can_delete).await.code == 1, "it can")
    })
    .await;
    assert_has(&check(&bed.tries(2, &["-f", &edit]).await, "setup"), &["you may not delete nodeclaims"]);
    let made =
        bed.requests().into_iter().find(|it| it.is_write() && !it.is_dry_run && !it.resource.ends_with("reviews"));
    assert!(made.is_none(), "{made:?}");
}
