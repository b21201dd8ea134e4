//! A Kubernetes Event. It rides on a write, and is recorded only once that has succeeded.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub severity: Severity,
    pub reason: EventReason,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Normal,
    Warning,
}

/// The reference is made from these comments.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
pub enum EventReason {
    /// The new reason of a claim's condition.
    #[strum(transparent)]
    Verdict(String),
    /// Claim: another controller has changed its plain `Drifted` condition three times, so nodedrift leaves that alone
    /// until it restarts.
    DriftedContested,
    /// Policy: a node's replacement or repair began.
    NodeStarted,
    /// Policy: it succeeded.
    NodeCured,
    /// Policy: a node went, and left no replacement to judge. That is neither a success nor a failure.
    NodeGone,
    /// Policy: a node gave its turn back, because Karpenter had no room for its pods.
    NodeBlocked,
    /// Policy: a node's replacement or repair failed.
    NodeFailed,
    /// Policy: the rollout halted.
    Halted,
    /// Policy: somebody paused it, and why.
    Paused,
    /// Policy: a pause or a halt was lifted.
    Resumed,
    /// Policy: the change that halted was undone.
    Reverting,
    /// Class or pool: the controller undid a change that halted.
    RolledBack,
    /// Policy: it could not, or will not again.
    RollbackFailed,
    /// Policy: the rollout ended, and how.
    RolloutEnded,
    /// Policy: a step's nodes were done and had soaked.
    StepPassed,
    /// Policy: somebody approved a step.
    Promoted,
    /// Claim: Karpenter was asked to replace the node.
    HandedOver,
    /// Claim: that request was withdrawn.
    TakenBack,
    /// Pool: a gate that something had removed was put back.
    GateRestored,
    /// Pool: the gate is no longer wanted, and this many drifted nodes are released.
    GateRemoved,
    /// Node: a host was cordoned for a repair.
    Cordoned,
    /// Node: it was uncordoned afterwards.
    Uncordoned,
}

impl Event {
    pub fn normal(reason: EventReason, message: impl Into<String>) -> Self {
        Self { severity: Severity::Normal, reason, message: message.into() }
    }

    pub fn warning(reason: EventReason, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, reason, message: message.into() }
    }
}
