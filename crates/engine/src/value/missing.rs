//! An input that a check lacks. It never creates a finding, and never clears one.

use std::fmt;

use nodedrift_api::Text;

use super::text::{MAX_VALUE, clip};

/// An input that a check lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MissingInput {
    pub reason: MissingReason,
    /// Holds no clock time and no counter: it goes into every condition concerned.
    pub detail: Text,
    pub kind: MissingKind,
}

/// How a missing input bears on what the check said before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MissingKind {
    /// Earlier findings stay, and it is reported once it has outlasted the grace period.
    Missing,
    /// As `Missing`, but the trouble is with our own reading, so it does not replace another reason sooner.
    Outage,
    /// As `Outage`: the first reading is under way.
    Pending,
    /// What the check said before stands for as long as this lasts.
    Deferred,
    /// Every input is there and shows no drift, but cannot rule it out. What the check said before does not stand.
    Baseline,
}

impl MissingInput {
    pub fn new(reason: MissingReason, detail: impl fmt::Display) -> Self {
        Self { reason, detail: clip(&detail.to_string(), MAX_VALUE).into(), kind: MissingKind::Missing }
    }

    #[must_use]
    pub fn of_kind(self, kind: MissingKind) -> Self {
        Self { kind, ..self }
    }
}

/// Spelled in conditions as it is here. docs/troubleshooting.md explains each.
#[derive(Clone, Debug, PartialEq, Eq, strum::AsRefStr, strum::Display, strum::EnumString)]
pub enum MissingReason {
    BaselineUnknown,
    CloudNotConfigured,
    CloudUnavailable,
    GalleryEmpty,
    GalleryIncomplete,
    ImageUnknown,
    ImagesNotReady,
    InvalidAgentReport,
    InvalidImageID,
    InvalidProviderID,
    InvalidRequirement,
    InvalidVersion,
    KubeletConfigUnavailable,
    MachineNotFound,
    NoImageFits,
    NodeClassNotFound,
    NodeClassUnavailable,
    NodeNotRegistered,
    NodePoolNotFound,
    NodePoolUnavailable,
    NodeUnavailable,
    PolicyUnavailable,
    ProviderHashMissing,
    RegionUnknown,
    RevisionUnavailable,
    ServerVersionSettling,
    ServerVersionUnknown,
    SpecTooLarge,
    KeyUnavailable,
    Undecodable,
    /// Read from a condition that a later release wrote.
    #[strum(default, transparent)]
    Other(Box<str>),
}

impl MissingReason {
    pub fn read(text: &str) -> Self {
        text.parse().unwrap_or_else(|_| Self::Other(text.into()))
    }
}
