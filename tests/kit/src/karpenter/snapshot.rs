//! One reading of the cluster, which the kubelets and the stand-in share for a round.

use serde_json::Value;

use crate::{Api, name_of, paths};

pub(super) struct Snapshot {
    pub pools: Vec<Value>,
    pub claims: Vec<Value>,
    pub nodes: Vec<Value>,
    pub pods: Vec<Value>,
    pub pdbs: Vec<Value>,
}

impl Snapshot {
    pub async fn read(api: &Api) -> Result<Self, String> {
        // Pools first: whoever sees an open budget must also see the holds that were set before it opened.
        let pools = api.try_list(paths::POOLS).await?;
        let claims = api.try_list(paths::CLAIMS).await?;
        let nodes = api.try_list(paths::NODES).await?;
        let pods = api.try_list(paths::ALL_PODS).await?;
        let pdbs = if pods.is_empty() { Vec::new() } else { api.try_list(paths::PDBS).await? };
        Ok(Self { pools, claims, nodes, pods, pdbs })
    }

    pub fn claim(&self, name: &str) -> Option<&Value> {
        self.claims.iter().find(|claim| name_of(claim) == name)
    }

    /// Null if the claim has none.
    pub fn pool_of(&self, claim: &Value) -> &Value {
        self.pools.iter().find(|pool| is_in(claim, pool)).unwrap_or(&Value::Null)
    }

    /// The Node of a claim or a pod, or null.
    pub fn node(&self, name: &Value) -> &Value {
        self.nodes.iter().find(|node| name == name_of(node)).unwrap_or(&Value::Null)
    }

    pub fn node_of(&self, claim: &Value) -> &Value {
        self.node(&claim["status"]["nodeName"])
    }

    /// The pods on a claim's Node that have not finished.
    pub fn pods_on<'a>(&'a self, claim: &'a Value) -> impl Iterator<Item = &'a Value> {
        let node = &claim["status"]["nodeName"];
        self.pods.iter().filter(move |pod| node.is_string() && pod["spec"]["nodeName"] == *node && !has_finished(pod))
    }
}

pub(super) fn is_in(claim: &Value, pool: &Value) -> bool {
    claim["metadata"]["labels"]["karpenter.sh/nodepool"] == name_of(pool)
}

pub(super) fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

pub(super) fn has_finished(pod: &Value) -> bool {
    pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed"
}

pub(super) fn path_of(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod["metadata"]["namespace"].as_str().unwrap_or_default(), name_of(pod))
}

pub(super) fn is_owned_by(pod: &Value, kind: &str) -> bool {
    pod["metadata"]["ownerReferences"][0]["kind"] == kind
}

/// The items of a list that may be absent.
pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// An object's conditions, with the one of this type replaced or removed.
pub(super) fn conditions_with(object: &Value, kind: &str, new: Option<Value>) -> Vec<Value> {
    items(&object["status"]["conditions"]).iter().filter(|old| old["type"] != kind).cloned().chain(new).collect()
}
