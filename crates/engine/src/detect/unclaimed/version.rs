//! The kubelet of a node with no claim, against the API server and against the skew policy.

use nodedrift_api::{Node, policy::Compare};

use super::subject::NodeCheck;
use crate::{
    detect::{
        verdict::Verdict,
        versions::{Gap, gap, of_kubelet, of_server},
    },
    value::{MissingInput, ServerVersion, Support},
};

pub(super) fn check(node: &Node, server: &ServerVersion, verdict: &mut Verdict<NodeCheck>) -> Option<Support> {
    compare(node, server, verdict).map_err(|missing| verdict.missing.push((NodeCheck::Version, missing))).ok()
}

fn compare(node: &Node, server: &ServerVersion, verdict: &mut Verdict<NodeCheck>) -> Result<Support, MissingInput> {
    let (kubelet, expected) = (of_kubelet(node)?, of_server(server)?);
    match gap(&kubelet, expected, server.contender.as_ref(), Compare::Auto)? {
        Gap::Drift(finding) => verdict.findings.push(finding),
        Gap::Advice(advice) => verdict.advisories.push((NodeCheck::Version, advice.into())),
        Gap::None => {}
    }
    let support = Support::of(&kubelet, expected);
    if support != Support::Supported {
        verdict.advisories.push((NodeCheck::Version, format!("kubelet {kubelet} is {support}").into()));
    }
    Ok(support)
}
