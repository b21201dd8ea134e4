//! The names in a policy's conditions. The reference is made from these comments, and `message` says what to do.

#[derive(Clone, Copy, strum::IntoStaticStr)]
pub(super) enum Kind {
    /// No claim is drifted, Unknown or in progress, and nothing has halted.
    InSync,
    /// Nodes are in progress, and the policy may start more. Otherwise its reason mostly says why the nodes wait.
    Progressing,
    /// The rollout waits to be undone or resumed. Its reason then says why it halted.
    Halted,
    /// The policy, or everything, is paused.
    Paused,
    /// The policy makes sense. One that does not starts nothing.
    Valid,
    /// Each of its pools has the gate, or holds stand in for it.
    Gated,
    /// No write to the policy or to its claims, Nodes and pools is being refused. Evictions do not count.
    Writable,
}

/// Those that are neither a reason to wait nor one to halt.
#[derive(Clone, Copy, strum::IntoStaticStr)]
pub(super) enum Why {
    /// `InSync`: every claim is.
    InSync,
    /// `InSync`: some claims are drifted.
    #[strum(message = "see the `Progressing` condition")]
    Drifted,
    /// `InSync`: none is drifted, and new nodes are still being judged.
    Verifying,
    /// `InSync`: none is drifted, and some are Unknown.
    #[strum(message = "run `nodedrift status` to see what is missing")]
    VerdictsUnknown,
    /// `Progressing`: nodes are in progress.
    RollingOut,
    /// `Progressing`: nothing is drifted, or the policy governs no node.
    Idle,
    /// `Progressing`: nodes are drifted, and none has a reason to wait yet.
    Waiting,
    /// `Halted`: it has not.
    NotHalted,
    /// `Paused`: it is not.
    NotPaused,
    /// `Valid`: it is.
    Valid,
    /// `Valid`: it is, but other policies govern some of the claims that it selects.
    #[strum(message = "raise its `priority`, if it should govern them")]
    Outranked,
    /// `Gated`: every pool has the gate.
    GateInPlace,
    /// `Gated`: the policy asks for none, so Karpenter replaces at its own pace what it finds drifted itself.
    #[strum(message = "remove `karpenter.gate: false`, unless you chose it")]
    GateOff,
    /// `Gated`: a pool refuses the gate.
    #[strum(message = "declare the gate in the pool's manifest")]
    GateMissing,
    /// `Gated`: Nodes cannot be held, so the gate stays shut while several are drifted.
    #[strum(message = "set the chart's `gate.enabled`")]
    GateCannotOpen,
    /// `Gated`: another writer removed a gate in the last 24 hours, so drifted Nodes are held as well.
    #[strum(message = "declare the gate in the pool's manifest")]
    GateContested,
    /// `Gated`: a built-in pool of EKS Auto Mode allows no gate, so its drifted Nodes are held instead.
    PoolNotEditable,
    /// `Writable`: it is.
    Writable,
    /// `Writable`: the message names one write that does not get through.
    #[strum(message = "run `nodedrift doctor`")]
    WriteRefused,
}
