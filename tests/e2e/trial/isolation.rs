//! Production keeps off a trial's node, and the controller and other trials do not mind it.

use nodedrift_testkit::{Workload, eventually, holds, is_true, karpenter::Ailment, name_of, paths};
use serde_json::{Value, json};

use super::{Bed, bed::is_trials, check};
use crate::assert_has;

#[tokio::test]
async fn no_pending_pod_gets_the_node_not_even_one_that_tolerates_everything() {
    let mut bed = Bed::new().await;
    let (cluster, edit) = (&bed.cluster, bed.pool_edit("general").await);
    // So that they stay Pending, with room only on the trial node.
    bed.karpenter.edit_pool("general", json!({"limits": {"cpu": "4"}})).await;
    cluster
        .patch(
            "/apis/apps/v1/namespaces/default/deployments",
            "web",
            json!({"metadata": {"labels": {"nodedrift.dev/try": "false"}}}),
        )
        .await;
    bed.note_production().await;
    let cluster = &bed.cluster;
    cluster.add_workload(Workload::daemon_set("ingress")).await;
    let balanced = json!({"type": "LoadBalancer", "selector": {"app": "ingress"}, "ports": [{"port": 80}]});
    cluster.create("/api/v1/namespaces/default/services", json!({"metadata": {"name": "in"}, "spec": balanced})).await;
    cluster.ready_pods("ingress", 2).await;
    cluster.add_workload(Workload::deployment("late", 1).millicores(401)).await;

    let mut trial = bed.spawn(&["-f", &edit, "--soak", "10m"]);
    eventually(async || holds(trial.log().contains("the node soaks"), trial.log())).await;
    let tolerant = json!({"tolerations": [{"operator": "Exists"}]});
    cluster.add_workload(Workload::deployment("bold", 1).millicores(401).pods(&tolerant)).await;
    let refused = async |app: &str, why: &str| {
        eventually(async || {
            let pods = cluster.try_list(&format!("{}?labelSelector=app%3D{app}", paths::PODS)).await?;
            holds(pods.iter().any(|pod| pod["status"]["conditions"].to_string().contains(why)), json!(pods))
        })
        .await;
    };
    for app in ["bold", "ingress"] {
        refused(app, "existing pods anti-affinity").await;
    }
    bed.trials(paths::PODS, |pod| name_of(pod).ends_with("-ingress") && is_true(pod, "Ready")).await;

    let second = bed.tries(2, &["-f", &edit, "--timeout", "30s"]).await;
    assert_has(&check(&second, "node"), &["Inconclusive: pod default/bold-", "is Pending and tolerates every taint"]);

    // Karpenter does not count on the trial node for them.
    bed.karpenter.edit_pool("general", json!({"limits": null})).await;
    for app in ["late", "bold"] {
        cluster.ready_pods(app, 1).await;
    }
    bed.karpenter.edit_pool("general", json!({"limits": {"cpu": "4"}})).await;

    let claims = cluster.list(&format!("{}?labelSelector=!nodedrift.dev/trial", paths::CLAIMS)).await;
    let fence = bed.trials(paths::PODS, |pod| name_of(pod).ends_with("-fence")).await;
    assert_eq!(fence["spec"]["priorityClassName"], "system-node-critical");
    cluster.delete("/apis/apps/v1/namespaces/default/daemonsets", "ingress").await;
    eventually(async || {
        holds(cluster.list(&format!("{}?labelSelector=app%3Dingress", paths::PODS)).await.is_empty(), "ingress")
    })
    .await;
    cluster.delete(paths::PODS, name_of(&fence)).await;
    assert_eq!(eventually(async || trial.exit_status().ok_or_else(|| trial.log())).await.code(), Some(2));
    assert_has(&trial.log(), &["the pod that keeps production off the node is gone"]);
    bed.expect_claims(&claims);
    bed.is_unharmed().await;
}

#[tokio::test]
async fn two_trials_do_not_meet_and_the_controller_leaves_them_out() {
    let mut bed = Bed::new().await;
    let _controller = bed.cluster.launcher().start().await;
    bed.cluster.add_policy("prod", json!({"action": "Remediate"})).await;
    bed.cluster.until(paths::POLICIES, "prod", |policy| is_true(policy, "Gated") && is_true(policy, "InSync")).await;
    bed.cluster.add_pdb("web", "web", json!({"maxUnavailable": 1})).await;
    let (writes, budget) = (bed.cluster.quiet().await.len(), bed.cluster.get(paths::PDBS, "web").await);
    bed.note_production().await;
    let cluster = &bed.cluster;
    {
        let mut world = bed.karpenter.world();
        (world.fatal_label, world.victims) = (Some("edit"), Some(("agent", Ailment::Crashing)));
    }

    let (good, bad) = (bed.class_edit("1s"), bed.pool_edit("general").await);
    let kept = bed.tries(0, &["-f", &good, "--keep"]).await;
    assert_has(&kept["items"][0]["notes"].to_string(), &["kept until the timeout"]);
    let left = bed.leftovers().await;
    let arguments = [&good, &bad].map(|file| ["-f", file]);
    tokio::join!(bed.tries(0, &arguments[0]), bed.tries(1, &arguments[1]));
    assert_eq!(bed.leftovers().await, left);

    let claim = bed.trials(paths::CLAIMS, |_| true).await;
    let status = cluster.cli(&["status", "-o", "json"]).await;
    let named = format!("a trial has NodeClaim/{} until ", name_of(&claim));
    assert_has(&status.stderr, &[&named, "and KWOKNodeClass/nodedrift-try-", "nodedrift try --cleanup"]);
    assert!(!is_trials(&status.stdout), "{}", status.stdout);
    assert_has(&cluster.cli(&["doctor"]).await.stdout, &[&named, "every Node has a NodeClaim"]);
    let node = bed.trials(paths::NODES, |_| true).await;
    let balancer = &node["metadata"]["labels"]["node.kubernetes.io/exclude-from-external-load-balancers"];
    assert_eq!((balancer, &node["spec"]["unschedulable"]), (&json!("true"), &Value::Bool(true)));
    assert_eq!(cluster.get(paths::PDBS, "web").await, budget);

    assert_has(&nodedrift_testkit::run(bed.command(&["--cleanup"]), "").await.exits(0), &[name_of(&claim), "Pod/"]);
    assert_eq!(cluster.quiet().await.split_off(writes).len(), 0, "{:?}", cluster.writes());
    bed.is_unharmed().await;
}
