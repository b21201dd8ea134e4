//! What a preview is asked about.

use nodedrift_api::{ClassRef, GroupKind, Untyped, names};
use serde_json::Value;

use super::applier::Reading;
use crate::value::Version;

#[derive(Default)]
pub struct Proposal {
    pub edits: Vec<Edit>,
    /// Classes, pools and policies that would be deleted.
    pub deletions: Vec<ClassRef>,
    /// Of the API server.
    pub version: Option<Version>,
}

/// A class, a pool or a policy as it would be after applying.
pub struct Edit {
    pub target: ClassRef,
    /// At least one. Those in use come first.
    pub readings: Vec<Reading<Untyped>>,
    /// Of the manifest.
    pub metadata: Value,
    /// The spec that the cluster has now, or null.
    pub live: Value,
}

pub fn policy_kind() -> GroupKind {
    GroupKind::new(names::GROUP, "DriftPolicy")
}

impl Edit {
    pub(super) fn is_of_policy(&self) -> bool {
        self.target.group_kind() == policy_kind()
    }
}

impl Proposal {
    pub(super) fn edits_policy(&self, name: &str) -> bool {
        self.edits.iter().any(|edit| edit.is_of_policy() && *edit.target.name == *name)
    }
}
