//! What one check found, with the values that it compared.

use jiff::Timestamp;

use crate::{
    detect::verdict::{Check, Finding},
    model::cloud::Query,
    value::{MissingInput, clip},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CheckState {
    Pass,
    Drift(Vec<Finding>),
    Missing(MissingInput),
    NotApplicable(&'static str),
}

impl From<Vec<Finding>> for CheckState {
    fn from(findings: Vec<Finding>) -> Self {
        if findings.is_empty() { Self::Pass } else { Self::Drift(findings) }
    }
}

/// A value that a check compared, and where it came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sourced {
    pub value: String,
    pub source: String,
}

impl Sourced {
    pub(super) fn some(value: impl std::fmt::Display, source: impl Into<String>) -> Option<Self> {
        Some(value).map(|value| Self { value: value.to_string(), source: source.into() })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub check: Check,
    pub state: CheckState,
    pub actual: Option<Sourced>,
    pub expected: Option<Sourced>,
    /// `None` if their input is missing, so that the earlier ones stand.
    pub advisories: Option<Vec<String>>,
    pub queries: Vec<Query>,
    pub recheck: Option<Timestamp>,
}

impl Outcome {
    pub(super) fn advise(&mut self, advice: &str) {
        self.advisories.get_or_insert_default().push(clip(advice, 300));
    }
}

pub type Attempt<T = CheckState> = Result<T, MissingInput>;
