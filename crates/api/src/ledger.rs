//! A rollout's stored state. A node is entered here before anything is done to it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::change::{AppliesTo, Blocked, PoolRecord};
use crate::{
    change::{Change, Direction},
    progress::{Progress, Proven, RolloutRecord, WatchedWorkload},
};

/// Up to `blindSince`, the fields are those of the rollout that is under way. The others outlive it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
    /// What is being rolled out, by pool.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// Where it is among its steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// The nodes in progress.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slots: Vec<Slot>,
    /// Why the rollout has stopped, until the change is undone or `nodedrift resume`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halt: Option<Halt>,
    /// Nodes cured in this rollout.
    pub completed: usize,
    /// The seconds that they took, added up.
    pub seconds_spent: i64,
    /// Claims that failed or timed out. They are not tried again until `nodedrift resume`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<String>,
    /// The zone being worked on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// When a node was last done, for `rollout.interval`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_done: Option<Timestamp>,
    /// The workloads of the nodes in progress, and of those just done, each as `namespace/Kind/name`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub workloads: BTreeMap<String, WatchedWorkload>,
    /// Since when the health queries have vouched for nothing. That time counts towards no soak.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blind_since: Option<Timestamp>,

    /// The value of the `nodedrift.dev/resumed` annotation that was last acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed: Option<String>,
    /// The last halt whose change was undone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undone: Option<Undone>,
    /// Recently cured nodes, watched for the same drift coming back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cured: Vec<Cured>,
    /// When each image on offer was first seen, for `minAge`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub images: BTreeMap<String, Timestamp>,
    /// What its nodes have run well, for the policies that come after it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proven: Option<Proven>,
    /// The last ten rollouts, the oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<RolloutRecord>,
    // It also keeps the API server from pruning them before we have read them.
    /// The fields of earlier releases, until the controller has migrated them.
    #[serde(flatten)]
    pub earlier: BTreeMap<String, serde_json::Value>,
}

impl Ledger {
    pub fn change(&self, pool: &str) -> Option<&Change> {
        self.changes.iter().find(|change| change.what.pool == pool)
    }

    pub fn change_mut(&mut self, pool: &str) -> Option<&mut Change> {
        self.changes.iter_mut().find(|change| change.what.pool == pool)
    }

    /// Whether it has ended this halt, of which a copy may be left.
    pub fn has_undone(&self, halt: &Halt) -> bool {
        self.undone.as_ref().is_some_and(|undone| undone.at == halt.at)
    }

    /// Whether a change that halted is being undone.
    pub fn is_reverting(&self) -> bool {
        self.changes.iter().any(|change| change.direction == Direction::Back)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Undone {
    /// When it halted.
    pub at: Timestamp,
    /// Those of the changes that were undone. One that comes back halts at once.
    pub goals: Vec<String>,
}

/// One node in progress.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Slot {
    /// The drifted NodeClaim.
    pub claim: String,
    /// Its UID.
    pub uid: String,
    /// Its Node.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub node: String,
    /// The pool of its change.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub pool: String,
    /// Its zone.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub zone: String,
    /// Replace goes through Karpenter, Repair through the agent.
    pub method: Method,
    /// The drift being cured.
    pub reasons: Vec<String>,
    /// Drift that it also had, and that this will not cure: each a reason, or a reason and a field.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerated: Vec<String>,
    /// New claims of its pool that are not its replacement. Only 0.1.0 writes this.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub siblings: Vec<String>,
    /// A digest of what nodes should be, taken when this one started.
    pub goal: String,
    /// Whether it must soak before others start.
    #[serde(default)]
    pub canary: bool,
    /// It had failed on an earlier change, so no window or query holds it up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rescue: bool,
    /// When it got its slot.
    pub started_at: Timestamp,
    /// Requested, Working, Verifying and Soaking follow one another. Withdrawn waits to see that a
    /// request taken back did not start after all.
    pub phase: Phase,
    /// When it entered the phase.
    pub since: Timestamp,
    /// The NodeClaim that took its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub successor: Option<String>,
    /// The cloud has had capacity for a replacement.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub launched: bool,
    /// When its drain was last seen to move, if that has taken long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<DrainProgress>,
    /// In a soak, when the last of the new Node and its DaemonSet pods became Ready, by the kubelet's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready_since: Option<Timestamp>,
    /// What it is waiting for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct DrainProgress {
    /// How many pods were left.
    pub pods: usize,
    /// When.
    pub at: Timestamp,
}

impl Slot {
    /// Tells this attempt from any other on the same node.
    pub fn id(&self) -> String {
        format!("{}-{}", self.claim, self.started_at.as_millisecond())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Method {
    Replace,
    Repair,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Phase {
    Requested,
    Withdrawn,
    Working,
    Verifying,
    Soaking,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct Halt {
    /// `CanaryFailed`, `TooManyFailures`, `ReplacementDrifted`, `RepairFailed`, `WorkloadFailed`,
    /// `HealthCheckFailed` or `StateLost`.
    pub reason: String,
    /// What happened, and to which node.
    pub message: String,
    /// When.
    pub at: Timestamp,
    /// The pool of the change that halted. Undoing that change ends the halt.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub pool: String,
    /// Whether turning the change back would help.
    #[serde(default, skip_serializing_if = "Culprit::is_change")]
    pub culprit: Culprit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Culprit {
    #[default]
    Change,
    Other,
}

impl Culprit {
    pub fn is_change(&self) -> bool {
        *self == Self::Change
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct Cured {
    /// The replacement, or the repaired host.
    pub claim: String,
    /// The drift that was cured.
    pub reasons: Vec<String>,
    /// Drift that was not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerated: Vec<String>,
    /// The goal that it was cured to.
    pub goal: String,
    /// When.
    pub at: Timestamp,
}

/// The `nodedrift.dev/paused` annotation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Pause {
    pub by: String,
    pub reason: String,
    pub at: Option<Timestamp>,
    /// When it ends by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

impl Pause {
    pub fn holds(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

/// Follows the word "paused".
impl std::fmt::Display for Pause {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let until = self.until.map(|until| format!(" until {until:.0}")).unwrap_or_default();
        let colon = if self.reason.is_empty() { "" } else { ": " };
        write!(f, "by {}{until}{colon}{}", self.by, self.reason)
    }
}
