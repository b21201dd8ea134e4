//! Drains the Node of a deleted claim through evictions, and then lets both go.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

use super::{StandIn, blockers, has_passed};
use crate::{
    karpenter::snapshot::{Snapshot, is_deleting, is_owned_by, items, path_of},
    name_of, paths,
};

impl StandIn {
    pub(super) async fn terminate(&self, seen: &Snapshot, claim: &Value) -> Result<(), String> {
        let node = seen.node_of(claim);
        self.set_taint(node, true).await?;
        // A pod that tolerates every taint would only come back, so it goes with the machine.
        let pods = seen
            .pods_on(claim)
            .filter(|pod| !items(&pod["spec"]["tolerations"]).contains(&json!({"operator": "Exists"})));
        let (daemons, others): (Vec<_>, Vec<_>) = pods.partition(|pod| is_owned_by(pod, "DaemonSet"));
        // DaemonSet pods serve the others, so they go last.
        let pods = if others.is_empty() { daemons } else { others };
        if pods.is_empty() {
            if !node.is_null() {
                self.api.try_delete(paths::NODES, name_of(node)).await?;
            }
            let release = json!({"metadata": {"finalizers": null}});
            return self.api.try_patch(paths::CLAIMS, name_of(claim), &release).await.map(drop);
        }

        let is_overdue = has_passed(&claim["spec"]["terminationGracePeriod"], &claim["metadata"]["deletionTimestamp"]);
        let release = self.world.lock().release;
        // One pod a round, so that the snapshot's count of what a PDB allows is still true.
        let next = pods
            .into_iter()
            .find(|pod| !is_deleting(pod) && (is_overdue || blockers::of_pod(seen, pod, release).is_none()));
        let Some(pod) = next else { return Ok(()) };
        let path = path_of(pod);
        if is_overdue {
            return self.api.request(Method::DELETE, &path, &Value::Null).await.map(drop);
        }
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}});
        // The client would retry a refusal for a long time, and hold up every other node.
        tokio::time::timeout(Duration::from_secs(2), self.api.try_create(&format!("{path}/eviction"), &eviction))
            .await
            .map_err(|elapsed| elapsed.to_string())?
            .map(drop)
    }
}
