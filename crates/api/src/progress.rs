//! The parts of a rollout's stored state that say how far it has come, what it watches, and how earlier ones ended.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where a rollout is among its steps. A canary is one step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// Tells this run through the steps from any other. An approval counts only for the target that it names.
    pub target: String,
    /// The goals that the run is for. Only earlier releases write this.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub goals: Vec<String>,
    /// Counted from 1. One past the last step is the rest of the nodes.
    pub step: usize,
    /// Nodes cured in this run.
    pub done: usize,
    /// How many that must be by the end of the step.
    pub wanted: usize,
    /// The step has passed, and waits for `nodedrift promote`.
    pub awaits_approval: bool,
    /// Who approved the last step that needed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_by: Option<String>,
    /// Unshown means that a policy in `after` cannot vouch for a change, and Waived that somebody let it go anyway.
    #[serde(skip_serializing_if = "Order::is_binding")]
    pub after: Order,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Order {
    #[default]
    Binding,
    Unshown,
    Waived,
}

impl Order {
    pub fn is_binding(&self) -> bool {
        *self == Self::Binding
    }
}

/// The `nodedrift.dev/promoted` annotation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Promotion {
    pub target: String,
    /// 0 waives `after`.
    pub step: usize,
    pub by: String,
    pub at: Option<Timestamp>,
}

/// A workload that ran on a node of this rollout.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WatchedWorkload {
    /// How many of its pods were Ready before the first such node started.
    pub ready: usize,
    /// How many were not, or kept crashing.
    pub unwell: usize,
    /// How many of those crashed.
    pub crashing: usize,
    /// The revision of its pods. Pods of another come from a deploy, and fail no node.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub revision: String,
    /// The claims in progress that ran it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<String>,
    /// For a DaemonSet, claims on which its pod was already unwell.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub excused: Vec<String>,
    /// It has been unwell on old nodes too, so no new node is blamed for it until then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excused_until: Option<Timestamp>,
    /// Somebody has resumed the rollout in spite of it, so it is not waited for.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub accepted: bool,
    /// When the last of them ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released: Option<Timestamp>,
    /// Since when it has been less healthy than before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worse_since: Option<Timestamp>,
    /// Why it keeps further nodes from starting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
}

/// What a policy's nodes have run well, and since when. It is kept only while another policy comes `after` this one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Proven {
    /// Since when none of its nodes has been drifted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_sync: Option<Timestamp>,
    /// By gallery version, or else by image ID.
    pub images: BTreeMap<String, Timestamp>,
    /// By version.
    pub kubelets: BTreeMap<String, Timestamp>,
}

/// One rollout, from its first node to its end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutRecord {
    /// When its first node started.
    pub started: Timestamp,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<Timestamp>,
    /// Withdrawn means that the drift went away before any node was done, and Superseded that another change came.
    pub outcome: Outcome,
    /// The drift that it cured.
    pub reasons: Vec<String>,
    /// How many nodes were done.
    pub nodes: usize,
    /// The pools that it changed. At most twenty are listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<String>,
    /// The fields that it changed, likewise.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
    /// Who approved its steps.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approved_by: Vec<String>,
    /// Why it last halted.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Outcome {
    #[default]
    InProgress,
    Completed,
    Halted,
    Withdrawn,
    Reverted,
    Superseded,
}
