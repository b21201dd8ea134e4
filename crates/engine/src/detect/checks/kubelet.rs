//! The running kubelet's settings, as the agent reports them, against the class's. `on_disk` adds what a restart
//! would change.

use nodedrift_api::{
    agent::{Mode, Report},
    names,
};

use super::{
    inputs::Inputs,
    on_disk,
    outcome::{Attempt, CheckState, Outcome, Sourced},
};
use crate::{
    detect::verdict::Finding,
    model::{profile::Live, settings},
    value::{FieldPath, MissingInput, MissingReason, Reason},
};

fn had_agent(inputs: Inputs) -> bool {
    inputs.claim.annotation(names::HAS_AGENT).is_some()
}

/// With an agent, this check takes over the class's `kubelet` field from the hash.
pub(super) fn is_checked_live(inputs: Inputs) -> Attempt<bool> {
    Ok(inputs.profile().live == Some(Live::HostKubelet)
        && (had_agent(inputs) || inputs.node()?.annotation(names::AGENT_REPORT).is_some()))
}

pub(super) fn waits_for_repair_to_be_on(inputs: Inputs) -> bool {
    let report = || inputs.node().ok()?.meta.annotations.json::<Report>(names::AGENT_REPORT);
    !inputs.snapshot.settings.in_place_repair
        && report().is_some_and(|report| report.mode == Mode::Remediate && report.managed_by.is_none())
}

pub(super) fn check(inputs: Inputs, outcome: &mut Outcome) -> Attempt {
    if inputs.profile().live != Some(Live::HostKubelet) {
        return Ok(CheckState::NotApplicable("the class is not a HostNodeClass"));
    }
    let wanted = &inputs.class()?.1.revision.spec["kubelet"];
    if wanted.as_object().is_none_or(serde_json::Map::is_empty) {
        let report = inputs.node().ok().and_then(|node| node.meta.annotations.json::<Report>(names::AGENT_REPORT));
        let findings = on_disk::findings(inputs, &report.unwrap_or_default(), wanted, outcome)?;
        return Ok(if findings.is_empty() {
            CheckState::NotApplicable("the class sets no kubelet settings")
        } else {
            CheckState::Drift(findings)
        });
    }
    let Some(report) = inputs.node()?.annotation(names::AGENT_REPORT) else {
        if had_agent(inputs) {
            return Err(MissingInput::new(
                MissingReason::KubeletConfigUnavailable,
                "the agent's report is gone from the Node",
            ));
        }
        return Ok(CheckState::NotApplicable("no agent reports from this host"));
    };
    let report: Report = serde_json::from_str(report)
        .map_err(|_| MissingInput::new(MissingReason::InvalidAgentReport, "the agent's report does not decode"))?;
    let on_disk = on_disk::findings(inputs, &report, wanted, outcome)?;
    let running = report.settings.ok_or_else(|| {
        MissingInput::new(
            MissingReason::KubeletConfigUnavailable,
            format!("the agent cannot read the kubelet's settings: {}", report.settings_error.unwrap_or_default()),
        )
    })?;
    outcome.actual = Sourced::some("the running kubelet's settings", "the agent's report");
    outcome.expected = Sourced::some("spec.kubelet", inputs.claim.class.to_string());

    let ignored = inputs.ignored()?;
    let findings = settings::differences(wanted, &running).into_iter().filter_map(|difference| {
        let path = FieldPath::of(&["kubelet", difference.setting.name]);
        let finding =
            Finding::between(Reason::KubeletConfigDrift, &path.to_string(), difference.actual, difference.expected);
        (!ignored.iter().any(|pattern| pattern.covers(&path))).then_some(finding)
    });
    Ok(findings.chain(on_disk).collect::<Vec<_>>().into())
}
