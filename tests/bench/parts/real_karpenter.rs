//! `make bench-karpenter`: a real Karpenter replaces a pool by itself, and then under a policy with the same budget.

use std::time::{Duration, Instant};

use nodedrift_testkit::{
    Cluster, Launcher, Workload,
    karpenter::{Karpenter, SMALL},
    linger, name_of, paths,
};
use serde_json::json;

use crate::gauges::row;

const POOL: &str = "general";
const BUDGET: &str = "10%";

/// Until none of these claims is left, and every pod runs again.
async fn time_to_replace(cluster: &Cluster, old: &[String], edit: impl Future<Output = ()>) -> Duration {
    let began = Instant::now();
    edit.await;
    while cluster.list(paths::CLAIMS).await.iter().any(|claim| old.iter().any(|name| name == name_of(claim))) {
        assert!(began.elapsed() < Duration::from_hours(1), "the pool is not being replaced");
        linger(1.0).await;
    }
    cluster.ready_pods("web", old.len()).await;
    began.elapsed()
}

pub async fn run(mut cluster: Cluster, nodes: usize) {
    assert!(std::env::var_os("KARPENTER_BIN").is_some(), "set KARPENTER_BIN");
    cluster.run_workloads().await;
    let karpenter = Karpenter::start(&cluster);
    karpenter.add_dynamic_pool(POOL, SMALL, json!({"disruption": {"budgets": [{"nodes": BUDGET}]}})).await;

    cluster.add_workload(Workload::deployment("web", nodes)).await;
    let settled = async || {
        cluster.ready_pods("web", nodes).await;
        karpenter.has_looked().await;
        karpenter.settled(POOL, nodes).await
    };

    let alone = time_to_replace(&cluster, &settled().await, karpenter.relabel_pool(POOL)).await;
    row(&format!("Karpenter alone, {nodes} nodes, {BUDGET} at a time"), format_args!("{alone:.0?}"));

    // The class's only field delays new Nodes. The timed edit sets it back to none, so that both halves have the same.
    karpenter.edit_class(POOL, 1).await;
    let _controller = Launcher::stock(&cluster).start().await;
    cluster
        .add_policy(POOL, json!({"action": "Remediate", "karpenter": {"gate": false}, "rollout": {"maxUnavailable": BUDGET, "canary": {"nodes": 0}}}))
        .await;
    let governed = time_to_replace(&cluster, &settled().await, karpenter.edit_class(POOL, 0)).await;
    row("Under a policy", format_args!("{governed:.0?}, so {:.2} times", governed.div_duration_f64(alone)));
}
