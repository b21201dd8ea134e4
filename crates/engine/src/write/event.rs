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

/// docs/monitoring.md lists them.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
pub enum EventReason {
    /// The new reason of a claim's condition.
    #[strum(transparent)]
    Verdict(String),
    DriftedContested,
    NodeStarted,
    NodeCured,
    NodeGone,
    NodeBlocked,
    NodeFailed,
    Halted,
    Paused,
    Resumed,
    Reverting,
    RolledBack,
    RollbackFailed,
    RolloutEnded,
    StepPassed,
    Promoted,
    HandedOver,
    TakenBack,
    GateRestored,
    GateRemoved,
    Cordoned,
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
