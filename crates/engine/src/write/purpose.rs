//! What a write is for. It labels metrics and Events, in kebab case, so none may be renamed.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Purpose {
    // Recording what we know.
    Stamp,
    Condition,
    Revision,
    Secret,
    Publish,
    Adopt,
    /// Puts `Drifted` right after another controller has changed it.
    Contest,
    // Rollouts.
    Ledger,
    Handoff,
    ProviderHash,
    Gate,
    Hold,
    Protect,
    Stop,
    Avoid,
    Cordon,
    Evict,
    Repair,
    Rollback,
    // Commands.
    Accept,
    Mark,
    Pause,
    Promote,
    Cleanup,
    Rehearsal,
}
