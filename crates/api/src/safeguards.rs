//! The parts of a `DriftPolicy` that keep a bad change from spreading: health checks, steps and the order of policies.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::validation::DURATION;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Health {
    /// Compares each workload on new nodes with the same workload on old ones.
    #[serde(default)]
    pub workloads: Workloads,
    /// PromQL, written like an alert: any series that is returned means unhealthy. Each is run every three seconds
    /// while a rollout has work.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub queries: Vec<Query>,
}

impl Health {
    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Workloads {
    /// With false, only the Nodes and a canary's DaemonSets are judged. Default true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
    /// How long a pod on a new or repaired node may take to become Ready. Default 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DURATION), length(max = 32))]
    pub timeout: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Query {
    /// What messages and metrics call it.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// It is sent to the Prometheus that the controller is configured with.
    #[schemars(length(min = 1, max = 4096))]
    pub query: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Step {
    /// How many nodes are done by the end of this step: a number, or a percentage of the rollout's
    /// nodes, rounded up. Each step does at least one.
    // In a list, a CEL rule on an int-or-string is too costly for Kubernetes 1.33.
    #[schemars(extend("minimum" = 1, "pattern" = "^(100|[1-9][0-9]?)%$"))]
    pub nodes: IntOrString,
    /// How long everything must stay healthy after the step's last node. Default 0s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DURATION), length(max = 32))]
    pub soak: Option<String>,
    /// Manual waits for `nodedrift promote` after the soak.
    #[serde(default)]
    pub approval: Approval,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Approval {
    #[default]
    Automatic,
    Manual,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct After {
    /// The name of another DriftPolicy.
    #[schemars(length(min = 1, max = 253))]
    pub policy: String,
    /// How long it must have run the same image and Kubernetes version, and been in sync. Default 0s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DURATION), length(max = 32))]
    pub soak: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct QueryStatus {
    /// The query's name.
    pub name: String,
    /// Idle means that it is not run, because the rollout has no work.
    pub state: QueryState,
    /// The series that it returned, or why there is no answer.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum QueryState {
    Idle,
    Passing,
    Failing,
    Unknown,
    Invalid,
}
