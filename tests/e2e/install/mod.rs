//! The chart and its roles, the other ways to install, leader election and monitoring.

mod chart;
mod doctor;
mod election;
mod gitops;
mod monitoring;
mod packaging;
pub mod providers;
mod second;
mod uninstall;

use nodedrift_testkit::{Cluster, NAMESPACE, Output, repository, run, tool};

/// Runs `helm VERB nodedrift CHART`, where `helm` names the tool.
pub async fn helm(cluster: &Cluster, helm: &str, verb: &str, arguments: &[&str]) -> Output {
    let chart = repository().join("charts/nodedrift");
    helm_on(cluster, helm, (verb, if verb == "uninstall" { None } else { chart.to_str() }), arguments).await
}

async fn helm_on(cluster: &Cluster, helm: &str, (verb, chart): (&str, Option<&str>), arguments: &[&str]) -> Output {
    let mut command = cluster.command(tool(helm));
    command.args([verb, "nodedrift", "--namespace", NAMESPACE]).args(chart).args(arguments);
    run(command, "").await
}
