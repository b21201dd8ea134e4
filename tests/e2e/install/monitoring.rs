//! Metrics, alerts and the dashboard, against a real Prometheus.

use std::collections::BTreeSet;

use nodedrift_testkit::{
    AKS,
    cloud::{Azure, Fault},
    free_port,
    karpenter::Karpenter,
    monitoring::{Exporter, Prometheus, panel_queries},
    paths,
};
use serde_json::json;

use crate::cluster;

#[tokio::test]
async fn prometheus_scrapes_both_replicas_and_every_alert_and_panel_works() {
    let (cluster, azure) = (cluster().await, Azure::start().await);
    let karpenter = Karpenter::stand_in(&cluster);
    let leader = cluster.launcher().env(azure.env()).start().await;
    leader.reports("nodedrift_leader 1").await;
    let standby = cluster.launcher().start().await;
    let exporter = Exporter::start().await;
    let prometheus = Prometheus::start(&cluster, free_port(), &[leader.port, standby.port, exporter.port], None);
    let fires = async |alert: &str| prometheus.fires(alert).await;
    prometheus.until("sum(up) == 3", true).await;

    // The alerts on health queries and approval have their cases in `rollout::queries`.
    exporter.set(r#"nodedrift_rollout_waiting_nodes{policy="other",reason="WorkloadsUnhealthy"} 2"#);
    fires("NodeDriftWorkloadsUnhealthy").await;
    exporter.set("");

    // Something for each alert: a loop, a denied image, a missing class, a throttled cloud and a gate that goes.
    let names = karpenter.add_pool("general", 2).await;
    karpenter.world().kubelet = cluster.old_version();
    cluster.set_kubelet(&names[0], &cluster.old_version()).await;
    cluster.set_kubelet(&names[1], &format!("{}99", cluster.version)).await;
    cluster.add_policy("prod", json!({"selector": {"matchLabels": {"karpenter.sh/nodepool": "general"}}, "action": "Remediate", "karpenter": {"gate": true}})).await;
    let image = azure.publish(Azure::COMMUNITY, "1.0.0");
    cluster.add_class(AKS, "default", json!({})).await;
    cluster.add_policy("images", json!({"selector": {"matchLabels": {"karpenter.sh/nodepool": "gone"}}, "checks": {"image": {"deny": ["1.0.0"]}}})).await;
    cluster
        .machine("denied", AKS, "default")
        .pool("gone")
        .provider_id(&azure.put_vm("denied", &image))
        .launch(&cluster)
        .await;
    cluster.machine("orphan", AKS, "missing").launch(&cluster).await;
    for alert in ["NodeDriftRolloutHalted", "NodeDriftDeniedImage", "NodeDriftUnknown", "NodeDriftTooOld"] {
        fires(alert).await;
    }
    prometheus.until("sum(nodedrift_nodeclaims) == 4 and sum(nodedrift_leader) == 1", true).await;
    azure.state().fault = Some(Fault::Throttle(1));
    cluster.deny_writes("karpenter.sh", &["nodepools"]).await;
    cluster.patch(paths::POOLS, "general", json!({"spec": {"disruption": {"budgets": [{"nodes": "1"}]}}})).await;
    for alert in ["NodeDriftCloudThrottled", "NodeDriftGateLost", "NodeDriftWritesRefused", "NodeDriftWritesStuck"] {
        fires(alert).await;
    }
    cluster.allow_writes().await;
    fires("NodeDriftGateRemoved").await;

    for (_, query) in panel_queries() {
        prometheus.until(&query, true).await;
    }

    prometheus.until(r#"{nodepool="gone",__name__=~"nodedrift.*"}"#, true).await;
    cluster.delete(paths::CLAIMS, "denied").await;
    prometheus.until(r#"{nodepool="gone",__name__=~"nodedrift.*"}"#, false).await;
    drop((leader, standby));
    fires("NodeDriftNoLeader").await;

    let groups = prometheus.ask("rules", "").await.unwrap()["groups"].take();
    let rules: Vec<_> =
        groups.as_array().unwrap().iter().flat_map(|group| group["rules"].as_array().unwrap()).collect();
    for rule in &rules {
        assert!(rule["health"] == "ok", "{} is {}: {}", rule["name"], rule["health"], rule["lastError"]);
        assert!(!rule.to_string().contains("error expanding template"), "{rule}");
    }
    assert_eq!(
        rules.iter().map(|rule| rule["name"].as_str()).collect::<BTreeSet<_>>().len(),
        14,
        "a new alert needs a case here"
    );
}
