//! Where releases of Karpenter differ.

use nodedrift_testkit::{
    Workload,
    karpenter::{DO_NOT_DISRUPT, Release},
    paths,
};
use serde_json::json;

use super::Bed;
use crate::assert_has;

async fn set_columns(bed: &Bed, names: &[&str]) {
    let mut crd = bed.cluster.get(paths::CRDS, "nodeclaims.karpenter.sh").await;
    let columns = names.iter().map(|name| json!({"name": name, "type": "string", "jsonPath": ".status.providerID"}));
    crd["spec"]["versions"][0]["additionalPrinterColumns"] = columns.collect();
    bed.cluster.patch(paths::CRDS, "nodeclaims.karpenter.sh", json!({"spec": crd["spec"]})).await;
}

#[tokio::test]
async fn nothing_starts_until_the_crds_of_karpenter_1_1_are_upgraded() {
    let bed = Bed::with_web(1, json!({})).await;
    set_columns(&bed, &["Type", "Capacity", "ID"]).await;
    bed.cluster.add_policy("prod", json!({"action": "Remediate"})).await;
    assert_has(&bed.policy_is("Valid", "InvalidPolicy").await.to_string(), &["Karpenter 1.0 or 1.1"]);
    assert_has(
        &bed.cluster.cli(&["doctor"]).await.exits(1),
        &["FAIL  the NodeClaim CRD is that of Karpenter 1.0 or 1.1"],
    );
    bed.karpenter.relabel_pool("general").await;
    bed.karpenter.has_looked().await;
    assert_eq!(bed.karpenter.world().disrupted, [""; 0]);

    set_columns(&bed, &["Type", "Capacity", "ImageID", "ID"]).await;
    bed.soaking().await;
    assert_has(&bed.cluster.cli(&["doctor"]).await.exits(0), &["1.2 or later"]);
}

/// The oldest node is empty, and so has the first turn.
#[tokio::test]
async fn an_empty_node_does_not_keep_a_canary_from_going() {
    let bed = Bed::with_web(1, json!({})).await;
    let Bed { cluster, karpenter, claims, .. } = &bed;
    let release = karpenter.prefer(Release::V1_6_1);
    cluster.add_workload(Workload::deployment("shop", 1)).await;
    cluster.ready_pods("shop", 1).await;
    cluster.scale("web", 0).await;
    cluster.ready_pods("web", 0).await;
    let busy = karpenter.settled("general", 2).await.into_iter().find(|claim| *claim != claims[0]).unwrap();
    // Or the other node's pod would move there, and there would be no canary.
    let cordon =
        json!({"unschedulable": true, "taints": [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]});
    cluster.patch(paths::NODES, &cluster.node_of(&claims[0]).await, json!({"spec": cordon})).await;
    cluster.add_policy("prod", json!({"action": "Remediate", "rollout": {"nodeTimeout": "80s"}})).await;
    bed.policy_is("Gated", "GateInPlace").await;
    karpenter.relabel_pool("general").await;

    bed.soaking().await;
    if release == Release::V1_6_1 {
        assert_eq!(karpenter.world().disrupted, [busy]);
        bed.explains(&claims[0], &["waiting (Blocked)", "1.6.1"]).await;
    } else {
        assert_eq!(karpenter.world().disrupted, [claims[0].clone(), busy]);
    }
}

#[tokio::test]
async fn a_pod_that_asks_for_half_an_hour_gets_it_from_us_under_any_release() {
    let bed = Bed::with_web(1, json!({})).await;
    let Bed { cluster, karpenter, claims, .. } = &bed;
    let release = karpenter.prefer(Release::V1_2);
    cluster.annotate(paths::PODS, &cluster.pod_on(&claims[0], "web").await, json!({DO_NOT_DISRUPT: "30m"})).await;
    bed.remediate_gated(json!({})).await;
    karpenter.relabel_pool("general").await;
    bed.waiting("Blocked", 1).await;
    bed.explains(&claims[0], &["only from 1.12 on"]).await;
    karpenter.has_looked().await;
    assert_eq!(karpenter.world().disrupted, [""; 0]);

    cluster.delete(paths::POLICIES, "prod").await;
    if release == Release::Newest {
        karpenter.has_looked().await;
        assert_eq!(karpenter.world().disrupted, [""; 0]);
    } else {
        karpenter.disrupts(1).await;
    }
}
