//! A field of a pool that the policy does not count.

use nodedrift_testkit::{eventually, holds, is_true, karpenter::POOL_HASH, paths};
use serde_json::{Value, json};

use super::bed::{Bed, policy};

#[tokio::test]
async fn an_ignored_edit_of_a_pool_replaces_no_node_and_hides_no_other() {
    let bed = Bed::new(2).await;
    let mut prod = policy(json!({}));
    prod["spec"]["karpenter"] = json!({});
    prod["spec"]["checks"] = json!({"nodePool": {"ignoreFields": ["template.metadata.annotations"]}});
    bed.cluster.create(paths::POLICIES, prod).await;
    bed.policy_is("Gated", "GateInPlace").await;

    bed.karpenter.edit_pool("general", json!({"template": {"metadata": {"annotations": {"a": "b"}}}})).await;
    for claim in &bed.claims {
        eventually(async || {
            let (pool, claim) =
                (bed.cluster.get(paths::POOLS, "general").await, bed.cluster.get(paths::CLAIMS, claim).await);
            let annotations = &claim["metadata"]["annotations"];
            let is_hidden = annotations["nodedrift.dev/karpenter-hash"].is_string()
                && annotations[POOL_HASH] == pool["metadata"]["annotations"][POOL_HASH];
            holds(is_hidden && !is_true(&claim, "Drifted"), &claim)
        })
        .await;
        bed.cluster.in_sync(claim).await;
    }
    bed.karpenter.has_looked().await;
    bed.karpenter.edit_pool("general", json!({"template": {"metadata": null}})).await;
    for claim in &bed.claims {
        let is_restored = |claim: &Value| {
            assert!(!is_true(claim, "nodedrift.dev/Drifted"), "{claim}");
            claim["metadata"]["annotations"]["nodedrift.dev/karpenter-hash"].is_null()
        };
        bed.cluster.until(paths::CLAIMS, claim, is_restored).await;
    }
    bed.karpenter.has_looked().await;
    assert!(bed.karpenter.world().disrupted.is_empty());

    bed.karpenter.relabel_pool("general").await;
    bed.rolled().await;
}
