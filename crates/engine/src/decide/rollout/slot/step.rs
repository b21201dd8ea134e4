//! What one look at a slot can lead to.

use nodedrift_api::ledger::{Ledger, Phase, Soak};

use crate::{
    decide::rollout::{fleet::Fleet, scope::PolicyScope, wait::Wait},
    observe::HaltReason,
};

pub(super) enum Step {
    /// With what it is waiting for.
    Stay(Option<String>),
    /// As [`Self::Stay`], for something that is not this node's fault, so that it never times out.
    Linger(Option<String>),
    Enter(Phase),
    /// It soaks, starting from this state.
    Soak(Soak),
    /// Karpenter found no room for its pods, so it is withdrawn, and not tried again for a while.
    GiveBack(String),
    /// It ends with nothing done.
    Release,
    /// The old node is gone, and nothing is left in its place to judge. That proves nothing and fails nothing.
    Gone(&'static str),
    Cured,
    Fail(String),
    Halt(HaltReason, String),
}

/// What a slot's transition may read.
#[derive(Clone, Copy)]
pub(super) struct Context<'r, 'a> {
    pub fleet: &'r Fleet<'a>,
    pub scope: &'r PolicyScope<'a>,
    pub ledger: &'r Ledger,
    /// Why the policy may start no node.
    pub closed: Option<&'r Wait>,
}
