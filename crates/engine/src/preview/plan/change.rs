//! How a node's findings would change.

use serde::Serialize;

use crate::detect::{Check, Finding, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Effect {
    NewlyDrifted,
    Cured,
    /// It is drifted before and after, in different ways.
    StillDrifted,
}

pub struct Change<C = Check> {
    pub effect: Effect,
    pub verdict: Verdict<C>,
    pub added: Vec<Finding>,
    pub removed: Vec<Finding>,
}

pub(super) fn compare<C: Clone>(before: &Verdict<C>, after: &Verdict<C>) -> Option<Change<C>> {
    let only = |ours: &Verdict<C>, theirs: &Verdict<C>| -> Vec<_> {
        ours.findings.iter().filter(|finding| !theirs.findings.contains(finding)).cloned().collect()
    };
    let (added, removed) = (only(after, before), only(before, after));
    let effect = match (before.findings.is_empty(), after.findings.is_empty()) {
        _ if added.is_empty() && removed.is_empty() => return None,
        (true, _) => Effect::NewlyDrifted,
        (_, true) => Effect::Cured,
        _ => Effect::StillDrifted,
    };
    Some(Change { effect, verdict: after.clone(), added, removed })
}
