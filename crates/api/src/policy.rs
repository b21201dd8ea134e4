//! The `DriftPolicy` CRD. Doc comments here are what `kubectl explain` prints.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{Condition, LabelSelector},
    util::intstr::IntOrString,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    change::Difference,
    ledger::Ledger,
    safeguards::{After, Health, QueryStatus, Step},
    validation::{DURATION, selector_rules},
};

const FIELD_PATH: &str =
    r#"^([A-Za-z0-9_-]+|\*|\["([^"\\]|\\.)*"\])(\.([A-Za-z0-9_-]+|\*)|\[([0-9]+|\*|"([^"\\]|\\.)*")\])*$"#;

/// Tunes the drift checks of the NodeClaims that it selects, and paces their cure.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "nodedrift.dev",
    version = "v1alpha1",
    kind = "DriftPolicy",
    plural = "driftpolicies",
    shortname = "dp",
    category = "nodedrift",
    status = "DriftPolicyStatus",
    doc = "DriftPolicy tunes the drift checks of the NodeClaims that it selects, and paces their cure.",
    printcolumn = r#"{"name":"Action","type":"string","jsonPath":".spec.action"}"#,
    printcolumn = r#"{"name":"Total","type":"integer","jsonPath":".status.total"}"#,
    printcolumn = r#"{"name":"Drifted","type":"integer","jsonPath":".status.drifted"}"#,
    printcolumn = r#"{"name":"In progress","type":"integer","jsonPath":".status.inProgress"}"#,
    printcolumn = r#"{"name":"Unknown","type":"integer","jsonPath":".status.unknown"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Step","type":"integer","jsonPath":".status.step"}"#,
    printcolumn = r#"{"name":"Done","type":"integer","jsonPath":".status.rollout.completed"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.conditions[?(@.type==\"Progressing\")].reason"}"#,
    printcolumn = r#"{"name":"Left","type":"string","jsonPath":".status.estimatedTimeLeft","priority":1}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct DriftPolicySpec {
    /// Selects NodeClaims by their labels; all of them if absent. Of several policies that select a
    /// claim, the one with the highest priority governs it, and then the oldest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = selector_rules()))]
    pub selector: Option<LabelSelector>,
    /// Of several policies that select a claim, the highest governs it. The pauses, windows and denied
    /// images of those with the same priority bind it too. Default 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    /// Observe only reports drift. Remediate also cures it.
    #[serde(default)]
    pub action: Action,
    /// Starts nothing new. `nodedrift pause` does the same in a way that a GitOps sync does not undo.
    #[serde(default)]
    pub paused: bool,
    /// What counts as drift.
    #[serde(default)]
    pub checks: Checks,
    /// When and how fast drift is cured.
    #[serde(default)]
    pub rollout: Rollout,
    /// How far the policy binds Karpenter.
    #[serde(default)]
    pub karpenter: Karpenter,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Action {
    #[default]
    Observe,
    Remediate,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Checks {
    /// The kubelet's version against the API server's.
    #[serde(default)]
    pub kubernetes_version: VersionCheck,
    /// The machine's image against the expected one.
    #[serde(default)]
    pub image: ImageCheck,
    /// The NodeClass against its revision at launch.
    #[serde(default)]
    pub node_class: ClassCheck,
    /// The NodePool's template against its revision at launch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_pool: Option<PoolCheck>,
    /// A claim older than this is drifted, for example `720h`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DURATION), length(max = 32))]
    pub max_age: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct VersionCheck {
    /// Patch finds a kubelet of another minor version or an earlier patch, Minor ignores the patch, and Exact finds any
    /// difference. Auto is Minor on EKS and GKE, which patch the control plane by themselves, unless the class pins a
    /// version, and Patch elsewhere. A vendor's suffix is ignored, and an API server with `--emulated-version` counts
    /// as that version.
    #[serde(default)]
    pub compare: Compare,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Compare {
    #[default]
    Auto,
    Patch,
    Minor,
    Exact,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.version) || !has(self.deny) || !(self.version in self.deny)",
    "message": "the pinned version is on the deny list",
    "fieldPath": ".version"
}]))]
pub struct ImageCheck {
    /// Pins the expected image: a gallery version, or a whole image ID. It cannot change what
    /// Karpenter launches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub version: Option<String>,
    /// Nodes are not rolled to an image younger than this, going by its date in an Azure gallery, or else by when the
    /// policy first saw it. Karpenter may still launch it on scale-up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DURATION), length(max = 32))]
    pub min_age: Option<String>,
    /// Gallery versions or image IDs that nodes are never rolled to. A node that runs one is drifted.
    /// Karpenter may still launch them on scale-up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(min = 1, max = 512)))]
    pub deny: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClassCheck {
    /// Fields of the class's spec whose edits are not drift, such as `kubelet.containerLogMaxFiles`,
    /// `blockDeviceMappings[*].ebs.iops` or `tags["example.com/owner"]`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(max = 256), regex(pattern = FIELD_PATH)))]
    pub ignore_fields: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolCheck {
    /// Fields of the pool's spec whose edits are not drift, such as `template.spec.startupTaints`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(max = 256), regex(pattern = FIELD_PATH)))]
    pub ignore_fields: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.canary) || !has(self.steps) || size(self.steps) == 0",
    "message": "set either canary or steps; a canary is one step",
    "fieldPath": ".steps"
}]))]
pub struct Rollout {
    /// The reasons to act on, such as `K8sVersionDrift`. All of them if empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 128), regex(pattern = r"^[A-Z][A-Za-z0-9]*$")))]
    pub reasons: Vec<String>,
    /// How many nodes may be in progress at once: a number, or a percentage of the selected claims,
    /// rounded down but at least one. Default 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("maxLength" = 4, "x-kubernetes-validations" = [{
        "rule": "type(self) == int ? self >= 1 : self.matches('^(100|[1-9][0-9]?)%$')",
        "message": "must be a number from 1, or a percentage from 1% to 100%; to stop, set spec.paused"
    }]))]
    /// How many nodes may be in progress at once, across all pools: a number, or a percentage of the selected claims,
    /// rounded down but at least one. The pools' own budgets apply too. Default 1.
    pub max_unavailable: Option<IntOrString>,
    /// Cures a few nodes first, and goes on only if they stay healthy. Without `steps`, the default is
    /// one node for ten minutes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<Canary>,
    /// Cures the nodes in growing batches, instead of `canary`. The last ten nodes of each step soak, and the rest
    /// follow the last step.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub steps: Vec<Step>,
    /// What must stay healthy for the rollout to go on.
    #[serde(default, skip_serializing_if = "Health::is_default")]
    pub health: Health,
    /// How long to wait from one node being done to the next one's start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DURATION), length(max = 32))]
    pub interval: Option<String>,
    /// Policies whose nodes must have run a change well before this one's get it: the same image or Kubernetes version,
    /// or for an edit the same values or a completed rollout of the same fields. The time counts from when the
    /// controller first sees that, and a halt there resets it. A cycle makes each policy in it invalid.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub after: Vec<After>,
    /// Puts a PreferNoSchedule taint on the nodes that wait their turn, so that each pod moves only once. Karpenter
    /// plans as if the taint forbade scheduling, so it may launch more nodes meanwhile.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub avoid_drifted: bool,
    /// Finishes one zone before it starts on the next.
    #[serde(default)]
    pub one_zone_at_a_time: bool,
    /// Nodes start only inside one of these, and what has started goes on. At any time if empty. A time that daylight
    /// saving skips opens as the clocks jump, and one that it repeats opens once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub windows: Vec<Window>,
    /// A node that takes longer than this has failed. A soak does not count, and the time starts again whenever its
    /// drain moves. Keep it above ten minutes, for which Karpenter may back off from a pool. Default 30m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DURATION), length(max = 32))]
    pub node_timeout: Option<String>,
    /// The rollout halts when this many nodes have failed or timed out. Default 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_failures: Option<i32>,
    /// Rollback has the controller undo a change that halts, once for each change, and not during a pause or after a
    /// further edit. It needs the chart's rollback.enabled. Default Halt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_failure: Option<OnFailure>,
    /// Which pods a drain may take.
    #[serde(default)]
    pub drain: Drain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum OnFailure {
    Halt,
    Rollback,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Canary {
    /// How many nodes go first. Default 1, and 0 sends no canary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub nodes: Option<i32>,
    /// How long each must stay Ready and in sync, its DaemonSet pods too. Default 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DURATION), length(max = 32))]
    pub soak: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// When the window opens: five cron fields, or `@daily` and the like.
    #[schemars(length(max = 128), extend("x-kubernetes-validations" = [{
        "rule": r"self.matches('^(@(annually|yearly|monthly|weekly|daily|hourly)|([0-9A-Za-z*,/?-]+ +){4}[0-9A-Za-z*,/?-]+)$')",
        "message": "must be five cron fields, such as \"0 2 * * sat\""
    }]))]
    pub schedule: String,
    /// How long it stays open, in elapsed time.
    #[schemars(regex(pattern = DURATION), length(max = 32))]
    pub duration: String,
    /// An IANA time zone, such as `Europe/Berlin`. Default UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^[A-Za-z][A-Za-z0-9_+/-]*$"), length(max = 64))]
    pub time_zone: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drain {
    /// Before an in-place repair, also evicts pods that no controller will start again.
    #[serde(default)]
    pub evict_bare_pods: bool,
    /// Before an in-place repair, also evicts pods with emptyDir volumes, whose data is lost.
    #[serde(default)]
    pub delete_empty_dir_data: bool,
    /// Also hands Karpenter a node whose pods refuse to go, if its claim has a `terminationGracePeriod`.
    /// Karpenter deletes those pods when that period ends.
    #[serde(default)]
    pub force_after_grace_period: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Karpenter {
    /// Also binds the replacements that Karpenter starts for drift that it finds itself, through one
    /// extra budget on each pool. Without it, Karpenter replaces those whatever this policy says.
    /// Default true under Remediate, and false under Observe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<bool>,
}

/// What the controller last saw and did.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DriftPolicyStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// Where the rollout is. Done also means that there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<RolloutPhase>,
    /// The step that it is in, counted from 1. A canary is one step, and one past the last is the rest of the nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<usize>,
    /// What it is rolling from and to, by pool.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Difference>,
    /// Launched claims that this policy governs.
    pub total: usize,
    /// Those of them that are drifted.
    pub drifted: usize,
    /// Nodes that are being replaced or repaired, or that soak as canaries.
    pub in_progress: usize,
    /// Claims whose verdict is Unknown.
    pub unknown: usize,
    /// Drifted claims by their first reason.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub by_reason: BTreeMap<String, usize>,
    /// Drifted claims that are not in progress, by why they wait.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub waiting: BTreeMap<String, usize>,
    /// From the pace so far. It is absent while the rollout waits for a person, a window or anything else.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_time_left: Option<String>,
    /// The last answer to each of `rollout.health.queries`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub health: Vec<QueryStatus>,
    /// InSync, Progressing, Halted, Paused, Valid, Gated and Writable.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The state of the rollout, from which any replica can carry on.
    // Otherwise `managedFields` names every field of every workload, which doubles what a write costs the API server.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub rollout: Ledger,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum RolloutPhase {
    Canary,
    Rolling,
    Halted,
    Reverting,
    Done,
}
