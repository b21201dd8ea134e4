//! The kubelet check's part on what only the host can see. A change is a finding if a kubelet that meets its class
//! now would no longer do so after a restart, and otherwise an advisory.

use std::collections::BTreeMap;

use nodedrift_api::agent::{Change, Report, Since};
use serde_json::Value;

use super::{
    inputs::Inputs,
    outcome::{Attempt, Outcome},
    version,
};
use crate::{
    detect::verdict::Finding,
    model::settings,
    value::{FieldPath, Reason, Skew, Version},
};

/// What the fields of these findings begin with.
const PREFIX: &str = "onDisk.";
/// An agent reports at most three. A kubelet can write any report, and must not flood its condition.
const MOST_CHANGES: usize = 4;

pub(crate) fn is_about(finding: &Finding) -> bool {
    finding.reason == Reason::KubeletConfigDrift && finding.field.starts_with(PREFIX)
}

/// `wanted` is the class's `kubelet` field.
pub(super) fn findings(
    inputs: Inputs,
    report: &Report,
    wanted: &Value,
    outcome: &mut Outcome,
) -> Attempt<Vec<Finding>> {
    let mut findings = Vec::new();
    for change in report.changes.iter().take(MOST_CHANGES) {
        match change {
            Change::KubeletReplaced { version: Some(on_disk), since: Since::Later } => {
                findings.extend(of_binary(inputs, on_disk)?);
            }
            Change::DropInEdited { settings } | Change::DropInRemoved { settings } => {
                findings.extend(of_settings(inputs, report, wanted, settings)?);
            }
            Change::KubeletReplaced { .. } | Change::NewerKernel { .. } | Change::Other => {}
        }
        outcome.advise(&change.to_string());
    }
    Ok(findings)
}

fn of_binary(inputs: Inputs, on_disk: &str) -> Attempt<Option<Finding>> {
    let Ok(on_disk) = on_disk.parse::<Version>() else { return Ok(None) };
    let (running, expected) = (version::actual(inputs)?, version::expected(inputs)?);
    let is_drifted = |kubelet: &Version| kubelet.skew(&expected.version, expected.compare) == Skew::Drift;
    let field = format!("{PREFIX}kubeletVersion");
    Ok((is_drifted(&on_disk) && !is_drifted(&running))
        .then(|| Finding::new(Reason::KubeletConfigDrift, &field, &on_disk, &expected.version)))
}

fn of_settings(
    inputs: Inputs,
    report: &Report,
    wanted: &Value,
    on_disk: &BTreeMap<String, Value>,
) -> Attempt<Vec<Finding>> {
    let Some(running) = &report.settings else { return Ok(Vec::new()) };
    let (ignored, unmet_now) = (inputs.ignored()?, settings::differences(wanted, running));
    let findings = settings::differences(wanted, on_disk).into_iter().filter_map(|difference| {
        let (setting, path) = (difference.setting, FieldPath::of(&["kubelet", difference.setting.name]));
        let counts = on_disk.contains_key(setting.kubelet_name)
            && !unmet_now.iter().any(|unmet| unmet.setting == setting)
            && !ignored.iter().any(|pattern| pattern.covers(&path));
        let field = format!("{PREFIX}{path}");
        counts.then(|| Finding::between(Reason::KubeletConfigDrift, &field, difference.actual, difference.expected))
    });
    Ok(findings.collect())
}
