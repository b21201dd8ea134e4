//! The hand-off: Karpenter replaces a claim whose `karpenter.sh/nodepool-hash` differs from its pool's, so we
//! change that annotation, and save the original beside it.
//!
//! Karpenter does not promise this interface. Only this file and `effects::hand_off` know how it is spelled.

use nodedrift_api::{
    Claim,
    names::{self, karpenter},
};

use super::{drifted::karpenters_drifted, provider_hash::ProviderHash};

/// Karpenter's own hashes are decimal numbers, so this is never one of them.
pub(crate) const HANDED_OVER: &str = "nodedrift-handoff";

/// The state of a claim's hand-off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandOff {
    None,
    /// Karpenter calls the claim drifted by itself.
    Unneeded,
    /// Our hash is on the claim, and Karpenter has not answered yet.
    Asked,
    /// Karpenter calls it drifted.
    PickedUp,
    /// Somebody has written another hash over ours, and only our record is left.
    Overwritten,
}

impl HandOff {
    pub fn of(claim: &Claim) -> Self {
        match (claim.annotation(names::HANDOFF), karpenters_drifted(claim)) {
            (None, None) => Self::None,
            (None, Some(_)) => Self::Unneeded,
            (Some(_), _) if claim.annotation(karpenter::POOL_HASH) != Some(HANDED_OVER) => Self::Overwritten,
            (Some(_), None) => Self::Asked,
            (Some(_), Some(_)) => Self::PickedUp,
        }
    }

    /// Whether there is something of ours to take back.
    pub fn is_recorded(self) -> bool {
        !matches!(self, Self::None | Self::Unneeded)
    }
}

/// The pool's hash as the claim has it now.
pub(crate) fn pool_hash(claim: &Claim) -> Option<ProviderHash> {
    Some(ProviderHash {
        hash: claim.annotation(karpenter::POOL_HASH)?.into(),
        version: claim.annotation(karpenter::POOL_HASH_VERSION)?.into(),
    })
}

/// The hash that the claim had before we changed it.
pub fn original(claim: &Claim) -> Option<ProviderHash> {
    match HandOff::of(claim) {
        HandOff::Asked | HandOff::PickedUp => claim.meta.annotations.json(names::HANDOFF),
        HandOff::None | HandOff::Unneeded | HandOff::Overwritten => None,
    }
}

/// Karpenter compares the claim's hash with the pool's only if they have one version.
pub(crate) fn is_possible(claim: &Claim, of_pool: Option<&ProviderHash>) -> bool {
    pool_hash(claim).zip(of_pool).is_some_and(|(ours, theirs)| ours.version == theirs.version)
}

/// Whether Karpenter still calls the claim drifted for a hash that matches its pool's again. It clears the condition
/// only once it has also asked its cloud, which may be down.
pub(crate) fn is_stale(claim: &Claim, of_pool: Option<&ProviderHash>) -> bool {
    karpenters_drifted(claim).is_some_and(|drifted| &*drifted.reason == "NodePoolDrifted")
        && of_pool.is_some()
        && pool_hash(claim).as_ref() == of_pool
}
