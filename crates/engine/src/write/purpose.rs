//! What a write is for. It labels metrics and Events, in kebab case, so none may be renamed.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Purpose {
    // Recording what we know.
    /// The revisions that a claim was launched from.
    Stamp,
    /// A claim's conditions.
    Condition,
    /// A revision of a class or a pool.
    Revision,
    /// The key, and the sensitive values of revisions.
    Secret,
    /// The controller's own settings, in its ConfigMap.
    Publish,
    /// The claim of a host.
    Adopt,
    /// A claim's plain `Drifted`, after another controller has changed it.
    Contest,
    // Rollouts.
    /// A rollout's state.
    Ledger,
    /// The request to Karpenter to replace a node, or its withdrawal.
    Handoff,
    /// A claim's hash, so that Karpenter does not see an ignored edit.
    ProviderHash,
    /// A pool's gate.
    Gate,
    /// A hold on a drifted Node, or the lifting of any.
    Hold,
    /// A hold on a Node that is in sync.
    Protect,
    /// A copy of a pause or a halt.
    Stop,
    /// The taint of `rollout.avoidDrifted`.
    Avoid,
    /// A host's cordon.
    Cordon,
    /// The eviction of a host's pod.
    Evict,
    /// The record of a host's repair, and the request for it.
    Repair,
    /// A class or a pool, for `rollout.onFailure: Rollback`.
    Rollback,
    // Commands.
    Accept,
    Mark,
    Pause,
    Promote,
    Cleanup,
    Rehearsal,
}
