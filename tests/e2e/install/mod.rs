//! The chart, leader election and monitoring.

mod chart;
mod election;
mod monitoring;

use nodedrift_testkit::{Cluster, NAMESPACE, Output, repository, run, tool};

/// Runs `helm VERB nodedrift CHART`, where `helm` names the tool.
pub async fn helm(cluster: &Cluster, helm: &str, verb: &str, arguments: &[&str]) -> Output {
    let mut command = cluster.command(tool(helm));
    command
        .args([verb, "nodedrift", "--namespace", NAMESPACE])
        .args((verb != "uninstall").then(|| repository().join("charts/nodedrift")))
        .args(arguments);
    run(command, "").await
}
