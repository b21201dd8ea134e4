//! The JSON and YAML that `status` and `plan` print. Keys may be added, and never removed.

use anyhow::Result;
use nodedrift_api::Claim;
use nodedrift_engine::{
    detect::{Finding, Status, Verdict, unclaimed::NodeVerdict},
    observe::Snapshot,
};
use serde::Serialize;

use super::text::{escape_json, is_unprintable};
use crate::selection::node_name;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Item<'a> {
    /// The claim's.
    pub name: &'a str,
    /// Empty if it has none.
    pub node: &'a str,
    /// Empty if it has none.
    pub node_pool: &'a str,
    /// The class's name.
    pub node_class: &'a str,
    /// Its kind.
    pub node_class_kind: &'a str,
    /// `Drifted`, `InSync` or `Unknown`.
    pub status: Status,
    /// That of the first finding, or of what is missing.
    pub reason: &'a str,
    /// Each difference, as `{reason, field, actual, expected}`. A value that is not set reads `absent`, and both sides
    /// of a sensitive one `changed`. The entry then also has `actualAbsent`, `expectedAbsent` or `sensitive`.
    pub findings: &'a [Finding],
    /// Each check that lacks an input, as `{check, reason, message}`.
    pub unknown: Vec<Remark<'a>>,
    /// Each remark that does not count as drift, as `{check, message}`.
    pub advisories: Vec<Remark<'a>>,
}

/// A Node that has no claim.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeItem<'a> {
    /// The Node's.
    pub name: &'a str,
    /// The nodes that it is compared with.
    pub group: &'a str,
    /// `Drifted`, `InSync` or `Unknown`.
    pub status: Status,
    /// That of the first finding, or of what is missing.
    pub reason: &'a str,
    /// Each difference, as `{reason, field, actual, expected}`. A value that is not set reads `absent`, and both sides
    /// of a sensitive one `changed`. The entry then also has `actualAbsent`, `expectedAbsent` or `sensitive`.
    pub findings: &'a [Finding],
    /// Each check that lacks an input, as `{check, reason, message}`.
    pub unknown: Vec<Remark<'a>>,
    /// Each remark that does not count as drift, as `{check, message}`.
    pub advisories: Vec<Remark<'a>>,
    /// Whether Kubernetes does not support its kubelet beside this API server.
    outside_skew_policy: bool,
}

#[derive(Serialize)]
pub struct Remark<'a> {
    check: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
    pub message: &'a str,
}

impl<'a> Remark<'a> {
    fn unknown<C: Copy + Into<&'static str>>(verdict: &'a Verdict<C>) -> Vec<Self> {
        let remarks = verdict.missing.iter().map(|(check, missing)| Self {
            check: (*check).into(),
            reason: Some(missing.reason.as_ref()),
            message: &missing.detail,
        });
        remarks.collect()
    }

    fn advisories<C: Copy + Into<&'static str>>(verdict: &'a Verdict<C>) -> Vec<Self> {
        verdict
            .advisories
            .iter()
            .map(|(check, message)| Self { check: (*check).into(), reason: None, message })
            .collect()
    }
}

impl<'a> NodeItem<'a> {
    pub fn new(judged @ NodeVerdict { node, group, verdict, .. }: &'a NodeVerdict) -> Self {
        Self {
            name: &node.meta.name,
            group,
            status: verdict.status(),
            reason: verdict.reason(),
            findings: &verdict.findings,
            unknown: Remark::unknown(verdict),
            advisories: Remark::advisories(verdict),
            outside_skew_policy: judged.is_unsupported(),
        }
    }
}

impl<'a> Item<'a> {
    pub fn new(snapshot: &'a Snapshot, claim: &'a Claim, verdict: &'a Verdict) -> Self {
        Self {
            name: &claim.meta.name,
            node: node_name(snapshot, claim).unwrap_or_default(),
            node_pool: claim.pool().unwrap_or_default(),
            node_class: &claim.class.name,
            node_class_kind: &claim.class.kind,
            status: verdict.status(),
            reason: verdict.reason(),
            findings: &verdict.findings,
            unknown: Remark::unknown(verdict),
            advisories: Remark::advisories(verdict),
        }
    }

    /// The Node's name, or the claim's until there is a Node.
    pub fn title(&self) -> &'a str {
        if self.node.is_empty() { self.name } else { self.node }
    }
}

pub fn json(document: &impl Serialize) -> Result<String> {
    Ok(escape_json(&serde_json::to_string_pretty(document)?) + "\n")
}

pub fn yaml(document: &impl Serialize) -> Result<String> {
    let text = serde_saphyr::to_string(document)?;
    // JSON is YAML too, and its escapes are the ones that we trust.
    if text.contains(|c| c != '\n' && is_unprintable(c)) { json(document) } else { Ok(text) }
}
