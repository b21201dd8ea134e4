//! Verdicts, as the API server holds them. These also run against the real CRDs.

mod classes;
mod equivalents;
mod lifecycle;
mod queue;
mod refusals;
mod rollback;
mod secrets;
mod writes;

use nodedrift_testkit::{AKS, Cluster, Controller};
use serde_json::json;

/// The class `default`, claims that are in sync with it, and a controller.
pub async fn fleet(cluster: &Cluster, names: &[&str]) -> Controller {
    cluster.add_class(AKS, "default", json!({"maxPods": 30})).await;
    for name in names {
        cluster.machine(name, AKS, "default").launch(cluster).await;
    }
    let controller = cluster.launcher().start().await;
    for name in names {
        cluster.in_sync(name).await;
    }
    controller
}
