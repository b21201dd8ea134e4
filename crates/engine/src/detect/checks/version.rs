//! The kubelet's version against the API server's, or against the class's pin.

use nodedrift_api::policy::Compare;

use super::{
    inputs::Inputs,
    outcome::{Attempt, CheckState, Outcome, Sourced},
};
use crate::{
    detect::versions::{Gap, gap, of_kubelet, of_server},
    value::{MissingInput, MissingReason, Version},
};

pub struct Expected {
    pub version: Version,
    pub pinned: bool,
    pub compare: Compare,
}

/// A kind that cannot pin needs no class, so that a missing class hides no old kubelet.
fn pin(inputs: Inputs) -> Attempt<Option<Version>> {
    let Some(path) = &inputs.profile().kubernetes_version.pin else { return Ok(None) };
    let schema = inputs.snapshot.schemas.get(&inputs.class.group_kind());
    let class = match inputs.class() {
        // The provider's CRD is older than the pin.
        Err(_) if schema.is_some_and(|schema| !schema.admits(path)) => return Ok(None),
        class => class?.1,
    };
    let pin = class.text(Some(path)).map(|pin| pin.parse()).transpose();
    pin.map_err(|cause| MissingInput::new(MissingReason::InvalidVersion, format!("the class's {path}: {cause}")))
}

pub fn expected(inputs: Inputs) -> Attempt<Expected> {
    let compare = inputs.policy()?.map(|policy| policy.spec.checks.kubernetes_version.compare).unwrap_or_default();
    if let Some(version) = pin(inputs)? {
        return Ok(Expected {
            version,
            pinned: true,
            compare: if compare == Compare::Auto { Compare::Patch } else { compare },
        });
    }
    Ok(Expected { version: of_server(&inputs.snapshot.server)?.clone(), pinned: false, compare })
}

pub fn actual(inputs: Inputs) -> Attempt<Version> {
    of_kubelet(inputs.node()?)
}

pub(super) fn check(inputs: Inputs, outcome: &mut Outcome) -> Attempt {
    let kubelet = actual(inputs)?;
    outcome.actual = Sourced::some(&kubelet, "the Node's status.nodeInfo");
    let Expected { version, pinned, compare } = expected(inputs)?;
    outcome.expected = Sourced::some(&version, if pinned { "the class's pin" } else { "the API server" });

    let contender = if pinned { None } else { inputs.snapshot.server.contender.as_ref() };
    match gap(&kubelet, &version, contender, compare)? {
        Gap::Drift(finding) => return Ok(CheckState::Drift(vec![finding])),
        Gap::Advice(advice) => outcome.advise(&advice),
        Gap::None => {}
    }
    Ok(CheckState::Pass)
}
