//! A verdict: everything that our condition on a claim says. Any finding makes it Drifted, and otherwise any
//! missing input makes it Unknown.

use nodedrift_api::Text;
use serde::Serialize;

use super::{check::Check, finding::Finding};
use crate::value::MissingInput;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Status {
    Drifted,
    Unknown,
    InSync,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Drifted => "Drifted",
            Self::Unknown => "Unknown",
            Self::InSync => "InSync",
        }
    }

    pub fn as_condition(self) -> &'static str {
        match self {
            Self::Drifted => "True",
            Self::Unknown => "Unknown",
            Self::InSync => "False",
        }
    }
}

/// Everything that a claim's condition says, or that is found of a Node with no claim. Each list is in the order of the checks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict<C = Check> {
    pub findings: Vec<Finding>,
    pub missing: Vec<(C, MissingInput)>,
    pub advisories: Vec<(C, Text)>,
    pub not_applicable: Vec<C>,
}

impl<C> Default for Verdict<C> {
    fn default() -> Self {
        Self { findings: Vec::new(), missing: Vec::new(), advisories: Vec::new(), not_applicable: Vec::new() }
    }
}

impl<C: Copy + PartialEq> Verdict<C> {
    pub fn status(&self) -> Status {
        match (self.findings.is_empty(), self.missing.is_empty()) {
            (false, _) => Status::Drifted,
            (true, false) => Status::Unknown,
            (true, true) => Status::InSync,
        }
    }

    pub fn reason(&self) -> &str {
        let missing = || self.missing.first().map(|(_, missing)| missing.reason.as_ref());
        self.findings.first().map(|finding| finding.reason.as_ref()).or_else(missing).unwrap_or(Status::InSync.name())
    }

    pub fn missing_input(&self, check: C) -> Option<&MissingInput> {
        self.missing.iter().find(|(of, _)| *of == check).map(|(_, missing)| missing)
    }
}

impl Verdict {
    pub fn findings_of(&self, check: Check) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(move |finding| finding.check() == check)
    }

    pub fn has_finding(&self, check: Check) -> bool {
        self.findings_of(check).next().is_some()
    }
}
