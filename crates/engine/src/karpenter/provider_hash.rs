//! The hash by which a provider finds edits of a class. Where we have put another in its place, the original can
//! still be read.

use nodedrift_api::{Claim, Labels, Text, names};
use serde::{Deserialize, Serialize};

use crate::model::profile::ProviderHashRule;

/// A provider's own hash of a class, from the annotations of the class or of a claim.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct ProviderHash {
    pub hash: Text,
    pub version: Text,
}

impl ProviderHash {
    pub fn read(annotations: &Labels, rule: &ProviderHashRule) -> Option<Self> {
        Some(Self {
            hash: annotations.get(&rule.annotation)?.into(),
            version: annotations.get(&rule.version_annotation)?.into(),
        })
    }

    /// Hashes of different versions say nothing about each other.
    pub fn contradicts(&self, other: &Self) -> bool {
        self.version == other.version && self.hash != other.hash
    }
}

/// The annotations that hold a [`Saved`]: for the class's hash, and for the pool's.
pub(crate) const RECORDS: [&str; 2] = [names::PROVIDER_HASH, names::KARPENTER_HASH];

/// Whether we hide an edit of the claim's class or pool from Karpenter.
pub(crate) fn is_shielded(claim: &Claim) -> bool {
    RECORDS.iter().any(|record| claim.meta.annotations.has(record))
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Saved {
    pub annotation: String,
    pub original: ProviderHash,
    pub given: Text,
}

/// The record of our change, unless the provider has written its own hash over it since.
pub(crate) fn saved(claim: &Claim, record: &str) -> Option<Saved> {
    claim
        .meta
        .annotations
        .json(record)
        .filter(|saved: &Saved| claim.annotation(&saved.annotation) == Some(&saved.given))
}

pub fn original(claim: &Claim) -> Option<ProviderHash> {
    saved(claim, names::PROVIDER_HASH).map(|saved| saved.original)
}

/// The pool's hash at the claim's launch, if `hash` is the one that we gave it since. Otherwise `hash`.
pub(crate) fn behind(claim: &Claim, hash: ProviderHash) -> ProviderHash {
    let saved = claim.meta.annotations.json::<Saved>(names::KARPENTER_HASH);
    saved.filter(|saved| saved.given == hash.hash).map_or(hash, |saved| saved.original)
}
