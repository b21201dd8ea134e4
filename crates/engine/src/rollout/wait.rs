//! Why a drifted node is not being cured now. Each reason is spelled in policies and metrics as it is here, so none
//! may be renamed.

use std::sync::Arc;

use nodedrift_api::policy::DriftPolicyStatus;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub reason: WaitReason,
    /// Thousands of nodes may share it.
    pub detail: Arc<str>,
    /// The command that ends this very wait, where the reason alone does not tell.
    pub remedy: Option<String>,
}

impl Wait {
    pub(crate) fn new(reason: WaitReason, detail: impl AsRef<str>) -> Self {
        Self { reason, detail: detail.as_ref().into(), remedy: None }
    }

    pub(super) fn ended_by(self, remedy: impl Into<Option<String>>) -> Self {
        Self { remedy: remedy.into(), ..self }
    }
}

impl WaitReason {
    pub(super) fn because<T>(self, detail: impl AsRef<str>) -> Result<T, Wait> {
        Err(Wait::new(self, detail))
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

    /// Whether the node would wait whatever its pods do, and whenever its turn came.
    pub(crate) fn is_hopeless(self) -> bool {
        use WaitReason as Why;
        matches!(self, Why::NoPolicy | Why::Observing | Why::ReasonNotSelected | Why::WouldNotCure | Why::ChangedOnHost)
            || matches!(self, Why::NoAgent | Why::SelfManaged | Why::ManagedElsewhere | Why::RepairDisabled)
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
