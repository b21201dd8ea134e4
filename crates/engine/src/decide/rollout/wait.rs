//! Why a drifted node is not being cured now. Each reason is spelled in policies and metrics as it is here, so none
//! may be renamed.

use nodedrift_api::policy::DriftPolicyStatus;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub reason: WaitReason,
    pub detail: String,
}

impl Wait {
    pub(crate) fn new(reason: WaitReason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }
}

/// docs/rollouts.md explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
pub enum WaitReason {
    // No valid policy asks for a cure.
    NoPolicy,
    Observing,
    ReasonNotSelected,
    InvalidPolicy,
    // The rollout is stopped, or has given up on this node.
    Paused,
    Halted,
    WindowClosed,
    Failed,
    // Something else is unhealthy, or has to come first.
    WorkloadsUnhealthy,
    HealthCheckFailing,
    HealthCheckUnknown,
    AwaitingApproval,
    AwaitingPolicy,

    // It is not this node's turn.
    MaxUnavailable,
    Canary,
    Step,
    Interval,
    OtherZone,
    CheckingPods,
    Preparing,
    StatusFull,
    // We cannot tell that acting would cure, or the policy refuses what would launch.
    InputMissing,
    ClassNotReady,
    WouldNotCure,
    ImageDenied,
    ImageNotPinned,
    ImageTooYoung,
    AwaitingControlPlane,
    // Karpenter, or a drain, would not take it.
    Blocked,
    DoNotDisrupt,
    BudgetZero,
    NotInitialized,
    HandOffImpossible,
    // It is in other hands.
    LeftToKarpenter,
    Leaving,
    Finishing,
    // It is a host that cannot be repaired.
    NoAgent,
    SelfManaged,
    ManagedElsewhere,
    RepairDisabled,
    NodeNotReady,
    CannotPrepare,
    ChangedOnHost,
}

impl WaitReason {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether somebody chose this wait, so that it is no cause for an alert.
    pub fn is_deliberate(self) -> bool {
        matches!(
            self,
            Self::Paused
                | Self::WindowClosed
                | Self::ImageTooYoung
                | Self::ReasonNotSelected
                | Self::AwaitingApproval
                | Self::AwaitingPolicy
                | Self::Interval
        )
    }

    /// Whether the node only waits for its turn, so that it counts towards the time left.
    pub(crate) fn is_queued(self) -> bool {
        matches!(
            self,
            Self::Canary
                | Self::Step
                | Self::Interval
                | Self::AwaitingApproval
                | Self::MaxUnavailable
                | Self::OtherZone
                | Self::CheckingPods
                | Self::Preparing
                | Self::StatusFull
                | Self::Paused
                | Self::WindowClosed
        )
    }

    /// Whether the node's turn has come, and only a last look is missing.
    pub(crate) fn is_next(self) -> bool {
        matches!(self, Self::CheckingPods | Self::Preparing)
    }

    pub(crate) fn is_about_health(self) -> bool {
        matches!(self, Self::WorkloadsUnhealthy | Self::HealthCheckFailing | Self::HealthCheckUnknown)
    }

    /// Of a policy that is closed for this reason: whether it only sets the pace, and does not forbid.
    pub(crate) fn is_about_timing(self) -> bool {
        self == Self::WindowClosed || self.is_about_health()
    }

    /// How many of a policy's nodes wait for this reason.
    pub fn count_in(self, status: &DriftPolicyStatus) -> usize {
        status.waiting.get(self.name()).copied().unwrap_or(0)
    }
}
