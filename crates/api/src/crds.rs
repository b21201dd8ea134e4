//! The CRDs that `nodedrift crds` prints.

use std::collections::BTreeMap;

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{host::HostNodeClass, policy::DriftPolicy};

pub fn ours() -> [CustomResourceDefinition; 2] {
    let mut policy = DriftPolicy::crd();
    for schema in policy.spec.versions.iter_mut().filter_map(|v| v.schema.as_mut()?.open_api_v3_schema.as_mut()) {
        // Every field is optional, so a policy without a spec is whole.
        schema.required = None;
    }
    [policy, HostNodeClass::crd()]
}

/// A NodeClaim CRD for clusters without Karpenter. It keeps the fields that it does not declare, so
/// Karpenter's own CRD can take its place later.
pub fn node_claim() -> CustomResourceDefinition {
    NodeClaim::crd()
}

/// The machine that was asked for.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "karpenter.sh",
    version = "v1",
    kind = "NodeClaim",
    category = "karpenter",
    status = "NodeClaimStatus",
    doc = "NodeClaim ties a machine to its NodeClass. This is nodedrift's wire-compatible definition, for clusters without Karpenter.",
    printcolumn = r#"{"name":"Node","type":"string","jsonPath":".status.nodeName"}"#,
    printcolumn = r#"{"name":"Class","type":"string","jsonPath":".spec.nodeClassRef.name"}"#,
    printcolumn = r#"{"name":"Drifted","type":"string","jsonPath":".status.conditions[?(@.type==\"nodedrift.dev/Drifted\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"nodedrift.dev/Drifted\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
struct NodeClaimSpec {
    /// The NodeClass that describes the machine.
    node_class_ref: NodeClassRef,
    #[serde(flatten)]
    other: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct NodeClassRef {
    group: String,
    kind: String,
    name: String,
}

/// The machine that was launched.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct NodeClaimStatus {
    /// The Node that the machine registered as.
    #[serde(rename = "nodeName")]
    node_name: Option<String>,
    /// The cloud's ID of the machine.
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    /// The image that it was launched from.
    #[serde(rename = "imageID")]
    image_id: Option<String>,
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    conditions: Option<Vec<Condition>>,
    #[serde(flatten)]
    other: BTreeMap<String, Value>,
}
