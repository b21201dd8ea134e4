//! A change is what one pool's nodes run, and what a launch gives now. A rollout is made of changes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a node is made from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Build {
    /// The revision of the NodeClass.
    pub node_class: String,
    /// The revision of the NodePool's template.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node_pool: String,
    /// Image IDs or gallery versions, where they are known.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
    /// The version of Kubernetes.
    pub kubernetes_version: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Difference {
    /// The NodePool. Hosts go by their class, as `HostNodeClass/NAME`.
    pub pool: String,
    /// What most of its drifted nodes run.
    pub from: Build,
    /// What a launch gives now.
    pub to: Build,
    /// The fields of the class and of the pool that differ. At most ten are listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Change {
    #[serde(flatten)]
    pub what: Difference,
    /// A digest of all that counts in `to`. Another goal is another change.
    pub goal: String,
    /// Back undoes a change that halted, and needs no steps. Recalled undoes one that had not, and takes them.
    pub direction: Direction,
    /// The most nodes that it has had, done or not. If more drift, it starts again.
    pub nodes: usize,
    /// How many of them are done.
    pub done: usize,
    /// How many of the policy's steps it has passed on evidence of its own.
    pub passed: usize,
    /// It had passed every step when another change made them start again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub proven: bool,
    /// A new node that runs the pool's workloads well.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub witness: Option<Witness>,
    /// How many new nodes in a row were taken away before they had proved anything.
    pub lost: usize,
    /// New claims that failed. They say nothing more about any workload, and go first once they are drifted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bad: Vec<String>,
    /// What new nodes may have because old ones had it too: drift that is not cured, and conditions of Nodes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerated: Vec<String>,
    /// Claims that gave their turn back, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub blocked: BTreeMap<String, Blocked>,
    /// When it made way for another pool, because Karpenter did not start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub yielded: Option<Timestamp>,
    /// Which of the pool's claims are new.
    pub claims: PoolRecord,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Direction {
    #[default]
    Forward,
    Back,
    Recalled,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Witness {
    /// Its NodeClaim.
    pub claim: String,
    /// Since when it has been seen to do so.
    pub since: Timestamp,
}

/// Tells a pool's new claims from those that were there before. Creation times are compared only with each other.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolRecord {
    /// Claims that were created after this were launched from the change.
    pub newest_at_start: Timestamp,
    /// When its newest claim was created, as of the last look.
    pub newest: Timestamp,
    /// The claims that were created in that second.
    pub newest_claims: Vec<String>,
    /// When one of its slots last ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_ended: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Blocked {
    /// Why Karpenter did not replace it.
    pub cause: String,
    /// Which nodes wait for that.
    pub applies_to: AppliesTo,
    /// When it is tried again.
    pub until: Timestamp,
    /// A digest of the pool's limits and template. If either changes, it is tried again sooner.
    pub pool: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum AppliesTo {
    #[default]
    ThisNode,
    EmptyNodes,
}
