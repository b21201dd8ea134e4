//! A bad edit: its plan, its trial, the halt that it causes when it is applied all the same, and the way back.

use std::path::Path;

use nodedrift_testkit::{
    Cluster, KWOK, Workload, is_true,
    karpenter::{Karpenter, SMALL},
    paths,
};
use serde_json::json;

use crate::screen::{heading, show};

const NODES: usize = 5;

pub async fn tell(binary: &Path) {
    heading("4. A bad edit, in a second cluster: a real scheduler, and stand-ins for Karpenter and the kubelets");
    let mut cluster = Cluster::start(binary, &[]).await;
    cluster.run_workloads().await;
    let (_controller, karpenter) = (cluster.launcher().start().await, Karpenter::stand_in(&cluster));
    karpenter.add_dynamic_pool("general", SMALL, json!({})).await;
    cluster.add_workload(Workload::deployment("web", NODES)).await;
    cluster.ready_pods("web", NODES).await;
    let first = karpenter.settled("general", NODES).await;
    let policy = json!({"action": "Remediate", "rollout": {"canary": {"soak": "3s"}}});
    cluster.add_policy("prod", policy).await;
    cluster.until(paths::POLICIES, "prod", |policy| is_true(policy, "Gated") && is_true(policy, "InSync")).await;
    println!("{NODES} nodes run the Deployment web, under the DriftPolicy prod");

    heading("An edit gives the NodePool a label that makes web crash. Which nodes would it replace?");
    karpenter.world().fatal_label = Some("edit");
    let mut edited = Karpenter::dynamic_pool("general", KWOK, SMALL);
    edited["spec"]["template"]["metadata"] = json!({"labels": {"edit": "1"}});
    cluster.file("nodepool.yaml", serde_saphyr::to_string(&edited).expect("it is JSON"));
    show(&cluster, &["plan", "-f", "nodepool.yaml"], 1).await;

    heading("Would the new nodes work?");
    show(&cluster, &["try", "-f", "nodepool.yaml", "--soak", "3s", "--yes"], 1).await;
    println!("\nThe trial cost {} of {NODES} nodes.", lost(&first, &karpenter.settled("general", NODES).await));

    heading("The edit is applied all the same");
    karpenter.relabel_pool("general").await;
    cluster.until(paths::POLICIES, "prod", |policy| is_true(policy, "Halted")).await;
    karpenter.settled("general", NODES).await;
    show(&cluster, &["explain", "prod"], 0).await;

    heading("The way back");
    show(&cluster, &["rollback", "prod", "--apply", "--yes", "--wait", "--timeout", "2m"], 0).await;
    cluster.ready_pods("web", NODES).await;
    let lost = lost(&first, &karpenter.settled("general", NODES).await);
    println!("\nThe edit cost {lost} of {NODES} nodes, and every pod is Ready.");
}

fn lost(first: &[String], now: &[String]) -> usize {
    first.iter().filter(|claim| !now.contains(claim)).count()
}
