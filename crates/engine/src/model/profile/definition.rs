//! One profile, and the version of the hashes that are made with it.

use nodedrift_api::GroupKind;
use serde::{Deserialize, Serialize};

use super::{
    defaults::{ConditionalDefault, Defaults},
    launch::{ImageRule, VersionRule},
};
use crate::value::{FieldPath, digest};

/// The version of the canonical form. Bump it with any change that moves a hash.
const SCHEME: &str = "v1";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(remote = "Self", rename_all = "camelCase", deny_unknown_fields)]
pub struct Profile {
    /// The API group of the class. It is required.
    pub group: String,
    /// Its kind, which is required too.
    pub kind: String,
    /// Edits at or below these paths are not `NodeClassDrift`. It is for a field that another check compares with the
    /// machine, or that the provider changes in place.
    #[serde(default)]
    pub ignore: Vec<FieldPath>,
    /// Each gives a value to a top-level field that is absent. With `{field: amiFamily, from:
    /// "amiSelectorTerms[0].alias", before: "@"}`, the alias `al2023@latest` implies `amiFamily: al2023`.
    #[serde(default)]
    pub implied: Vec<Implied>,
    /// Ignored paths that the provider compares with the machine, so that `plan` says "may drift". A top-level field
    /// whose name ends in `Selector` or `SelectorTerms` need not be listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub provider_resolves: Vec<FieldPath>,
    /// By path, the value that the provider's code uses when the field is absent, so that spelling it out is no edit. A
    /// default in the CRD comes first.
    #[serde(default, skip_serializing_if = "Defaults::is_empty")]
    pub defaults: Defaults,
    /// Each gives the top-level `field` the default `value`, while the path `when` has one of the values in `is`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditional_defaults: Vec<ConditionalDefault>,
    /// Lists in which neither the order nor a repeated item matters.
    #[serde(default)]
    pub sets: Vec<FieldPath>,
    /// Values that are compared as amounts, so that `1Gi` equals `1024Mi`.
    #[serde(default)]
    pub quantities: Vec<FieldPath>,
    /// Likewise, so that `1s` equals `1000ms`.
    #[serde(default)]
    pub durations: Vec<FieldPath>,
    /// Strings that are compared without regard to case.
    #[serde(default)]
    pub case_blind: Vec<FieldPath>,
    /// Strings at or below these paths are hidden, even if they look harmless.
    #[serde(default)]
    pub sensitive: Vec<FieldPath>,
    /// Strings at or below these paths are shown. `labels` shows every label but one that is named like a credential,
    /// and `labels.*` shows them all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub harmless: Vec<FieldPath>,
    /// Fields that name a Secret. `explain` then points out that an edit of the Secret is not found.
    #[serde(default)]
    pub secret_refs: Vec<FieldPath>,
    /// Where the provider keeps its own hash of the class.
    #[serde(default)]
    pub provider_hash: Option<ProviderHashRule>,
    /// Where the class names its version of Kubernetes.
    #[serde(default)]
    pub kubernetes_version: VersionRule,
    /// Where it names its image.
    #[serde(default)]
    pub image: ImageRule,
    /// The provider looks up the image at each launch, and its published list may be this far behind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_list_lag_seconds: Option<u32>,
    /// A built-in check of the running machine: `HetznerServer` or `HostKubelet`.
    #[serde(default)]
    pub live: Option<Live>,
}

/// A top-level field that, when absent, takes its value from the start of another.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Implied {
    pub field: String,
    pub from: FieldPath,
    pub before: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ProviderHashRule {
    /// It holds the hash, on the class and on each claim.
    pub annotation: String,
    /// It holds the version of the hash function.
    pub version_annotation: String,
    /// Fields that the provider does not hash, so that editing them explains no change of its hash.
    #[serde(default)]
    pub ignores: Vec<FieldPath>,
    /// These rules have been compared with the provider's own, so that what they foresee is certain.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exact: bool,
    /// At these paths an empty object hashes like none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub empty_is_absent: Vec<FieldPath>,
    /// What else the provider hashes, in words, for when its hash moves with no edit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub besides: Option<String>,
}

/// A built-in check against the running machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Live {
    HetznerServer,
    HostKubelet,
}

impl Profile {
    /// The error names the line and the cause.
    pub fn parse(yaml: &str) -> Result<Self, String> {
        let options = serde_saphyr::options! { with_snippet: false };
        let profile =
            serde_saphyr::with_deserializer_from_str_with_options(yaml, options, |yaml| Self::deserialize(yaml))
                .map_err(|error| error.to_string())?;
        if profile.group.is_empty() || profile.kind.is_empty() {
            return Err("group and kind must not be empty".to_owned());
        }
        Ok(profile)
    }

    pub fn group_kind(&self) -> GroupKind {
        GroupKind::new(&self.group, &self.kind)
    }

    /// Whether this stands in for a kind that has no profile.
    pub fn is_fallback(&self) -> bool {
        self.kind.is_empty()
    }

    /// The paths whose strings a check has to read, and which are therefore harmless without being listed.
    pub(crate) fn read_as_text(&self) -> impl Iterator<Item = &FieldPath> {
        let pins = [&self.kubernetes_version.pin, &self.image.pin, &self.image.gallery].into_iter().flatten();
        let sources = self.implied.iter().map(|rule| &rule.from);
        let conditions = self.conditional_defaults.iter().map(|rule| &rule.when);
        pins.chain(sources).chain(conditions).chain(&self.case_blind).chain(&self.secret_refs)
    }

    /// The first scheme, and a digest of the rules that a hash depends on. The second only seals the spec before it hashes it.
    pub fn hash_version(&self) -> String {
        let rules = (&self.ignore, &self.implied, &self.sets, &self.quantities, &self.durations, &self.case_blind);
        // A profile that has no defaults keeps the version that 0.1.0 gave it.
        let digest = if self.defaults.is_empty() && self.conditional_defaults.is_empty() {
            digest::short(&rules)
        } else {
            digest::short(&(rules, &self.defaults, &self.conditional_defaults))
        };
        format!("{SCHEME}-{}", &digest[..8])
    }
}
