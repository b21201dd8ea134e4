//! What cannot be foreseen of a node, and how the forecasts of several readings add up to one answer.

use serde::Serialize;

use super::applier::Standing;
use crate::detect::Finding;

/// A finding that a node may get or lose, or the edit that may lead to one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Doubt {
    #[serde(flatten)]
    pub finding: Finding,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Cause {
    /// It depends on how the manifest is applied.
    Tool,
    /// Only the provider can tell what the field selects.
    Provider,
    /// It takes a gallery or a machine to tell, and a preview reads no cloud.
    Cloud,
    /// The check lacks an input, such as the revision at launch.
    MissingInput,
    /// We do not count the edit, and the provider's own hash may.
    Hash,
    /// The field is newer than this release.
    NoRule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Prospect {
    /// It is not drifted now.
    MayDrift,
    /// It is drifted now.
    MayBeCured,
    /// It would be drifted in any case, though perhaps in other ways.
    MayDiffer,
}

pub struct Uncertainty {
    pub prospect: Prospect,
    pub doubts: Vec<Doubt>,
}

/// What one forecast found for one node.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Found {
    pub findings: Vec<Finding>,
    pub doubts: Vec<Doubt>,
}

/// The findings to report for a node that has `was` now, and what is open. A finding that may go is kept.
pub(super) fn add_up(was: &[Finding], forecasts: &[(Standing, &Found)]) -> (Vec<Finding>, Option<Uncertainty>) {
    let in_use = || forecasts.iter().filter(|(standing, _)| *standing == Standing::InUse).map(|(_, found)| found);
    let is_certain = |finding: &Finding| in_use().all(|found| found.findings.contains(finding));
    let (mut findings, mut doubts) = (Vec::new(), Vec::new());
    for (standing, found) in forecasts {
        doubts.extend(found.doubts.iter().cloned());
        let counts = |finding: &&Finding| *standing == Standing::InUse || !was.contains(finding);
        for finding in found.findings.iter().filter(counts) {
            if !is_certain(finding) {
                doubts.push(Doubt { finding: finding.clone(), cause: Cause::Tool });
            }
            if (is_certain(finding) || was.contains(finding)) && !findings.contains(finding) {
                findings.push(finding.clone());
            }
        }
    }
    findings.sort_by_key(Finding::check);
    doubts.sort();
    doubts.dedup();

    let may_go = |finding: &Finding| {
        let is_open = |doubt: &Doubt| doubt.cause != Cause::Tool && doubt.finding.check() == finding.check();
        !is_certain(finding) || (was.contains(finding) && doubts.iter().any(is_open))
    };
    let prospect = match (findings.iter().all(may_go), was.is_empty()) {
        (true, true) => Prospect::MayDrift,
        (true, false) => Prospect::MayBeCured,
        (false, _) => Prospect::MayDiffer,
    };
    (findings, (!doubts.is_empty()).then_some(Uncertainty { prospect, doubts }))
}
