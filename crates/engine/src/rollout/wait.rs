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

/// The reference is made from these comments. A `message` says what to do, and a wait that has none ends by itself.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumMessage, strum::IntoStaticStr, strum::VariantArray,
)]
pub enum WaitReason {
    // No valid policy asks for a cure.
    /// No policy selects the claim.
    #[strum(message = "select it with a DriftPolicy that has `action: Remediate`")]
    NoPolicy,
    /// The policy's `action` is `Observe`, which is the default.
    #[strum(message = "set the policy's `action` to Remediate")]
    Observing,
    /// None of the node's reasons for drift is in `rollout.reasons`.
    #[strum(message = "add the reason to the policy's `rollout.reasons`, if it should be cured")]
    ReasonNotSelected,
    /// The policy has a mistake, which its `Valid` condition names.
    #[strum(message = "correct the policy")]
    InvalidPolicy,
    // The rollout is stopped, or has given up on this node.
    /// Somebody has paused the policy, or everything.
    #[strum(message = "run `nodedrift resume`")]
    Paused,
    /// The rollout has stopped after a failure.
    #[strum(message = "run `nodedrift rollback`, or fix the cause and run `nodedrift resume`")]
    Halted,
    /// None of the policy's windows is open.
    WindowClosed,
    /// This node has failed before.
    #[strum(message = "fix the cause, then run `nodedrift resume`")]
    Failed,
    // Something else is unhealthy, or has to come first.
    /// A workload is less healthy than before, and no new node is to blame. `resume` accepts it as it is.
    #[strum(message = "bring the workload back to health; the rollout then goes on by itself")]
    WorkloadsUnhealthy,
    /// A health query returns a series.
    #[strum(message = "see to what the query reports; the rollout goes on once it returns nothing")]
    HealthCheckFailing,
    /// A health query has no answer: there is no server, or its answer is an error, is empty and may be partial, takes
    /// over 10 seconds or is over 2 MiB.
    #[strum(message = "check that the controller has `--prometheus-url`, and that the server answers")]
    HealthCheckUnknown,
    /// A step with `approval: Manual` has passed.
    #[strum(message = "run `nodedrift promote`")]
    AwaitingApproval,
    /// A policy in `rollout.after` has not run this change for its soak. If it never will, `nodedrift promote` lets the
    /// rollout go.
    AwaitingPolicy,

    // It is not this node's turn.
    /// `maxUnavailable`, or the pool's own budget, is used up. A node that is not Ready or is leaving counts in its own
    /// pool, and one that soaks does not count.
    MaxUnavailable,
    /// The change has yet to prove itself on a canary.
    Canary,
    /// The nodes of the present step are still in progress, or soak.
    Step,
    /// `rollout.interval` has not passed since the last node was done.
    Interval,
    /// Under `oneZoneAtATime`, another zone is not finished.
    OtherZone,
    /// The node is next, once its pods have been read.
    CheckingPods,
    /// The host is next, once its agent has found that the repair can work.
    Preparing,
    /// The policy's status has no room for another node. Its entries may take 550 KB, which is over a thousand nodes.
    StatusFull,
    // We cannot tell that acting would cure, or the policy refuses what would launch.
    /// The drift was found earlier, and something that is needed to confirm it cannot be read now.
    #[strum(message = "run `nodedrift doctor` to see what cannot be read")]
    InputMissing,
    /// The class is not ready to launch, or lists no image for the node.
    #[strum(message = "check the status of the NodeClass")]
    ClassNotReady,
    /// A replacement would have the same drift. Or the kind of class has no profile, the edit only reorders or respells
    /// a value, and the provider does not count it: `nodedrift mark` has such a node replaced anyway.
    #[strum(message = "change what the NodeClass would launch, or cure the node by hand")]
    WouldNotCure,
    /// A replacement would get an image on `checks.image.deny`.
    #[strum(message = "make the NodeClass and the policy's `checks.image` agree")]
    ImageDenied,
    /// A replacement would get another image than `checks.image.version`.
    #[strum(message = "make the NodeClass and the policy's `checks.image` agree")]
    ImageNotPinned,
    /// A replacement would get an image that is younger than `checks.image.minAge`.
    ImageTooYoung,
    /// A replacement's kubelet would be a minor version ahead of the API server.
    #[strum(message = "upgrade the control plane, or turn the NodeClass back")]
    AwaitingControlPlane,
    // Karpenter, or a drain, would not take it.
    /// The node cannot be drained or replaced now, so the next one takes its turn. `explain` names the cause: a pod's
    /// `karpenter.sh/do-not-disrupt`, a PodDisruptionBudget that allows no disruption, several that select one pod, the
    /// pool's `limits`, a budget whose schedule Karpenter cannot read, or on a host a pod that `rollout.drain`
    /// protects. A node on which Karpenter gave up, as it does without capacity, is tried again after ten minutes.
    #[strum(message = "remove what blocks it")]
    Blocked,
    /// Somebody else has put `karpenter.sh/do-not-disrupt` on the Node.
    #[strum(message = "take karpenter.sh/do-not-disrupt off the Node once it may go")]
    DoNotDisrupt,
    /// One of the pool's own budgets allows no node to go for drift.
    #[strum(message = "raise the NodePool's budget, or wait for its schedule to end")]
    BudgetZero,
    /// Karpenter has not initialized the node, and so does not disrupt it.
    #[strum(message = "find out why the Node does not become Ready")]
    NotInitialized,
    /// The claim lacks the hash of its pool, through which Karpenter is asked to replace it.
    #[strum(message = "delete the NodeClaim yourself once it may go")]
    HandOffImpossible,
    // It is in other hands.
    /// The pool has no gate, and Karpenter replaces the node at its own pace.
    LeftToKarpenter,
    /// Karpenter is already replacing or deleting the node.
    Leaving,
    /// An earlier attempt is still being wound up. If a host's agent has died meanwhile, start it, or remove the Node's
    /// annotation `nodedrift.dev/repair-request`.
    Finishing,
    // It is a host that cannot be repaired.
    /// No agent reports from the host.
    #[strum(message = "run `nodedrift agent` on the host")]
    NoAgent,
    /// The host's agent is in `self-managed` mode.
    #[strum(message = "upgrade the host with the tool that manages it")]
    SelfManaged,
    /// Something else, such as k3s, manages the host's kubelet.
    #[strum(message = "upgrade the host with the tool that manages it")]
    ManagedElsewhere,
    /// The chart's `inPlaceRepair.enabled` is not set.
    #[strum(message = "turn on in-place repair, or repair the host by hand")]
    RepairDisabled,
    /// The host is not Ready, so it cannot be drained.
    #[strum(message = "find out why the Node does not become Ready")]
    NodeNotReady,
    /// The agent has found that the repair cannot work, has not answered in 2 minutes, or is not ready after 15.
    #[strum(message = "fix the cause on the host, where `nodedrift agent --check` shows it too; the agent tries \
            again by itself")]
    CannotPrepare,
    /// The running kubelet is right, and something else has changed its files.
    #[strum(message = "put the file back on the host, and stop whatever changed it")]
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
