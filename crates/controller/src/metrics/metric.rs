//! Every metric, with its labels. Each comment is one line, and is both its help and its entry in the reference.

use strum::{EnumMessage, EnumProperty, IntoStaticStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumMessage, EnumProperty, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Metric {
    // From the leader alone.
    /// Launched claims by verdict: Drifted, InSync or Unknown.
    #[strum(props(labels = "nodepool status"))]
    Nodeclaims,
    /// Drifted claims by the reason in their condition.
    #[strum(props(labels = "nodepool reason"))]
    DriftedNodeclaims,
    /// Unknown claims by the reason in their condition.
    #[strum(props(labels = "nodepool reason"))]
    UnknownNodeclaims,
    /// The longest time for which a claim has been drifted.
    #[strum(props(labels = "nodepool"))]
    OldestDriftSeconds,
    /// The same, without claims that wait for a pause, a window, minAge, an approval, after, interval or reasons.
    #[strum(props(labels = "nodepool"))]
    OldestUnexcusedDriftSeconds,
    /// Remarks on claims that do not count as drift.
    #[strum(props(labels = "nodepool check"))]
    Advisories,
    /// Claims on which a check lacks an input, also where another check finds drift.
    #[strum(props(labels = "check reason"))]
    CheckErrors,
    /// Claims that run an image which their policy denies.
    #[strum(props(labels = "nodepool"))]
    DeniedImageNodeclaims,
    /// Nodes with no claim, virtual ones included.
    UnclaimedNodes,
    /// Nodes with no claim, by verdict.
    #[strum(props(labels = "group status"))]
    GroupNodes,
    /// Drifted Nodes with no claim, by their first reason.
    #[strum(props(labels = "group reason"))]
    GroupDriftedNodes,
    /// Remarks on Nodes with no claim that do not count as drift.
    #[strum(props(labels = "group check"))]
    GroupAdvisories,
    /// Nodes with no claim whose kubelet Kubernetes does not support beside this API server.
    #[strum(props(labels = "group"))]
    GroupNodesOutsideSkewPolicy,
    /// Virtual Nodes, which are not checked.
    VirtualNodes,
    /// Whether a pool that should have the gate has it.
    #[strum(props(labels = "nodepool"))]
    GateInPlace,
    /// Nodes of the present rollout that are InProgress, Cured or Failed.
    #[strum(props(labels = "policy state"))]
    RolloutNodes,
    /// Drifted nodes by why they wait.
    #[strum(props(labels = "policy reason"))]
    RolloutWaitingNodes,
    /// 1 for the state of the rollout: RollingOut, Idle, Halted, or why it waits.
    #[strum(props(labels = "policy state"))]
    RolloutState,
    /// The time left, going by the pace so far.
    #[strum(props(labels = "policy"))]
    RolloutEstimatedSeconds,
    /// The step that the rollout is in, counted from 1. One past the last is the rest of the nodes.
    #[strum(props(labels = "policy"))]
    RolloutStep,
    /// Nodes that are Done, and those that are Wanted by the end of the step.
    #[strum(props(labels = "policy state"))]
    RolloutStepNodes,
    /// Whether the step waits for approval.
    #[strum(props(labels = "policy"))]
    RolloutAwaitingApproval,
    /// Workloads that keep further nodes from starting.
    #[strum(props(labels = "policy"))]
    RolloutUnhealthyWorkloads,
    /// 1 for the state of each health query: Passing, Failing, Unknown, Invalid or Idle.
    #[strum(props(labels = "policy query state"))]
    RolloutHealthQuery,
    /// Objects whose write does not get through. The cause is forbidden, undone or other.
    #[strum(props(labels = "purpose cause"))]
    RefusedWrites,

    // From every replica.
    /// Whether this replica leads, in the install that acts.
    Leader,
    /// Whether this replica holds the Lease of an install that stands by for another.
    StandingBy,
    /// Always 1.
    #[strum(props(labels = "version"))]
    BuildInfo,
    /// The time since a watch, a cloud or the version of the API server was last known to be current.
    #[strum(props(labels = "input"))]
    InputAgeSeconds,
    /// Writes to the API server. The result is ok, conflict, throttled, refused or error.
    #[strum(props(labels = "purpose result"))]
    WritesTotal,
    /// How long a write took.
    WriteDurationSeconds,
    /// Objects that wait to be written.
    WriteQueueLength,
    /// How long a list from a cloud took, over all its pages.
    #[strum(props(labels = "cloud"))]
    CloudListDurationSeconds,
    /// Lists from a cloud that failed.
    #[strum(props(labels = "cloud"))]
    CloudErrorsTotal,
    /// Those of them that a rate limit stopped.
    #[strum(props(labels = "cloud"))]
    CloudThrottledTotal,
    /// Events that were dropped to stay within the rate limit.
    EventsDroppedTotal,
    /// Gates that were put back after something had removed them.
    GatesRestoredTotal,
}

impl Metric {
    /// The client library adds the prefix, and a counter's `_total`.
    pub fn name(self) -> &'static str {
        <&str>::from(self).trim_end_matches("_total")
    }

    pub fn help(self) -> &'static str {
        self.get_documentation().unwrap_or_default()
    }

    /// Gives each of its labels the value at the same position.
    pub fn labels<V>(self, values: impl IntoIterator<Item = V>) -> Vec<(&'static str, V)> {
        self.get_str("labels").unwrap_or_default().split_whitespace().zip(values).collect()
    }

    /// Its values are Unix times, to be reported as ages.
    pub fn is_age(self) -> bool {
        matches!(self, Self::OldestDriftSeconds | Self::OldestUnexcusedDriftSeconds)
    }
}
