//! A bad edit, the halt that it causes, and the way back.

use std::path::Path;

use nodedrift_testkit::{
    Cluster, Workload, condition, is_true,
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

    heading("The NodePool gets a label that makes web crash");
    karpenter.world().fatal_label = Some("edit");
    karpenter.relabel_pool("general").await;
    let halted = cluster.until(paths::POLICIES, "prod", |policy| is_true(policy, "Halted")).await;
    println!("driftpolicy/prod Halted=True {}", condition(&halted, "Halted")["message"].as_str().unwrap_or_default());
    karpenter.settled("general", NODES).await;
    show(&cluster, &["status"]).await;

    heading("The way back");
    show(&cluster, &["rollback", "prod", "--apply", "--yes", "--wait", "--timeout", "2m"]).await;
    cluster.ready_pods("web", NODES).await;
    let now = karpenter.settled("general", NODES).await;
    println!(
        "\nThe edit cost {} of {NODES} nodes, and every pod is Ready.",
        first.iter().filter(|claim| !now.contains(claim)).count()
    );
}
