//! The commands that people run.

mod appliers;
mod completion;
mod differential;
mod feasibility;
mod history;
mod input;
mod nodes;
mod plan;
mod predictions;
mod previews;
mod status;

use nodedrift_testkit::{AKS, Cluster, Controller, paths, pool};
use serde_json::json;

use crate::BINARY;

/// Pool `general` has a drifted, a clean and an unregistered node. `host` has no pool, and `spare` no claim.
async fn fleet() -> Cluster {
    let cluster = Cluster::start(BINARY, &["rbac.viewers[0].kind=User", "rbac.viewers[0].name=viewer"]).await;
    cluster.add_class(AKS, "default", json!({"maxPods": 30})).await;
    cluster.create(paths::POOLS, pool("general", AKS, "default")).await;
    cluster.annotate(paths::POOLS, "general", json!({"karpenter.sh/nodepool-hash": "1"})).await;
    let machine = |name| cluster.machine(name, AKS, "default");
    machine("general-old").pool("general").kubelet("v1.20.0").launch(&cluster).await;
    machine("general-fine").pool("general").launch(&cluster).await;
    machine("general-new").pool("general").launch_claim(&cluster).await.unwrap();
    machine("host").launch(&cluster).await;
    cluster.create(paths::NODES, machine("spare").node).await;
    cluster.add_pod("web", "general-fine", Some("ReplicaSet"), json!([])).await;
    cluster.add_pod("cni", "general-fine", Some("DaemonSet"), json!([])).await;
    cluster
}

async fn install(cluster: &Cluster) -> Controller {
    let controller = cluster.launcher().start().await;
    cluster.in_sync("host").await;
    cluster.quiet().await;
    controller
}

/// Both streams and the exit code, with what varies between runs taken out.
async fn transcript(cluster: &Cluster, arguments: &[&str]) -> String {
    let mut command = cluster.nodedrift(arguments);
    command.current_dir(cluster.dir());
    let output = nodedrift_testkit::run(command, "").await;
    format!("$ nodedrift {}\n{}{}exit {}\n\n", arguments.join(" "), output.stdout, output.stderr, output.code)
        .replace(&cluster.version, "SERVER")
}
