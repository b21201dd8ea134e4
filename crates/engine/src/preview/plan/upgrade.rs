//! What a new version of the API server would mean beyond the claims' verdicts: for the Nodes that have no claim, and
//! for the skew policy.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodedrift_api::Node;

use super::change::{Change, Effect, compare};
use crate::{
    detect::{
        unclaimed::{NodeCheck, NodeVerdict, has_no_kubelet, judge_unclaimed},
        versions::of_kubelet,
    },
    observe::Snapshot,
    value::{Support, Version},
};

#[derive(Default)]
pub struct Upgrade<'a> {
    /// The Nodes with no claim whose findings would change, as they would then be.
    pub changes: Vec<(NodeVerdict<'a>, Change<NodeCheck>)>,
    /// Every node, with a claim or without, that would be outside the skew policy. By name.
    pub unsupported: Vec<(&'a Node, Support)>,
    /// The nodes whose kubelet has no version that can be read.
    pub unknown: Vec<&'a Node>,
}

impl<'a> Upgrade<'a> {
    /// `after` is `before` with the API server at `version`.
    pub fn of(before: &Snapshot, after: &'a Snapshot, version: &Version, now: Timestamp) -> Self {
        let was = judge_unclaimed(before, None, now).judged.into_iter();
        let was: BTreeMap<_, _> = was.map(|judged| (&judged.node.meta.name, judged.verdict)).collect();
        let changes = judge_unclaimed(after, None, now).judged.into_iter().filter_map(|judged| {
            let change = compare(was.get(&judged.node.meta.name)?, &judged.verdict)?;
            Some((judged, change))
        });
        let mut upgrade = Self { changes: changes.collect(), ..Self::default() };

        let mut machines: Vec<_> =
            after.nodes.values().filter(|node| !node.meta.deleting && !has_no_kubelet(node)).collect();
        machines.sort_by_key(|node| &node.meta.name);
        for node in machines {
            match of_kubelet(node).map(|kubelet| Support::of(&kubelet, version)) {
                Ok(Support::Supported) => {}
                Ok(support) => upgrade.unsupported.push((node, support)),
                Err(_) => upgrade.unknown.push(node),
            }
        }
        upgrade
    }

    pub fn is_all_clear(&self) -> bool {
        self.unsupported.is_empty() && self.changes.iter().all(|(_, change)| change.effect != Effect::NewlyDrifted)
    }
}
