//! One kubelet's version against the one expected of it, with or without a claim. A server whose version is changing
//! never makes a finding.

use nodedrift_api::{Node, policy::Compare};

use super::verdict::Finding;
use crate::value::{MissingInput, MissingKind, MissingReason, Reason, ServerVersion, Skew, Version};

pub(super) enum Gap {
    None,
    Advice(String),
    Drift(Finding),
}

pub(crate) fn of_kubelet(node: &Node) -> Result<Version, MissingInput> {
    match &*node.kubelet_version {
        "" => Err(MissingInput::new(MissingReason::NodeNotRegistered, "the Node reports no kubelet version")),
        text => text.parse().map_err(|cause| {
            MissingInput::new(MissingReason::InvalidVersion, format!("the Node's kubelet version: {cause}"))
        }),
    }
}

pub(super) fn of_server(server: &ServerVersion) -> Result<&Version, MissingInput> {
    let missing = |cause: &str, kind| {
        MissingInput::new(MissingReason::ServerVersionUnknown, format!("cannot read the API server's version: {cause}"))
            .of_kind(kind)
    };
    match (&server.settled, &server.error) {
        (_, Some(cause)) => Err(missing(cause, MissingKind::Outage)),
        (None, _) => Err(missing("no answer yet", MissingKind::Pending)),
        (Some(version), None) => Ok(version),
    }
}

/// `contender` is the version that may be expected next.
pub(super) fn gap(
    kubelet: &Version,
    expected: &Version,
    contender: Option<&Version>,
    compare: Compare,
) -> Result<Gap, MissingInput> {
    let skew = kubelet.skew(expected, compare);
    if contender.is_some_and(|other| skew == Skew::Drift || kubelet.skew(other, compare) != skew) {
        return Err(MissingInput::new(MissingReason::ServerVersionSettling, "the API server's version is changing")
            .of_kind(MissingKind::Deferred));
    }
    Ok(match skew {
        Skew::Drift => Gap::Drift(Finding::new(Reason::K8sVersionDrift, "kubeletVersion", kubelet, expected)),
        Skew::AheadByPatch => Gap::Advice(format!("kubelet {kubelet} is a later patch than {expected}")),
        Skew::None => Gap::None,
    })
}
