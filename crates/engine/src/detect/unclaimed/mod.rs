//! Verdicts on Nodes that have no NodeClaim. Nothing says what such a node should be, so it is compared with the API
//! server and with the other nodes of its group. No write is ever made from these verdicts.

mod group;
mod image;
mod peers;
mod subject;
mod version;

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodedrift_api::Node;

use super::verdict::Verdict;
use crate::observe::Snapshot;

pub use group::{has_no_kubelet, is_virtual};
pub use subject::{NodeCheck, NodeVerdict};

#[derive(Clone, Debug, Default)]
pub struct Unclaimed<'a> {
    /// By name.
    pub judged: Vec<NodeVerdict<'a>>,
    /// These have no machine of their own, and are left out.
    pub virtual_nodes: Vec<&'a Node>,
}

/// `group_by` is a label that outranks the well-known ones.
pub fn judge_unclaimed<'a>(snapshot: &'a Snapshot, group_by: Option<&str>, now: Timestamp) -> Unclaimed<'a> {
    let staying = snapshot.unclaimed_nodes().into_iter().filter(|node| !node.meta.deleting);
    let (virtual_nodes, machines): (Vec<_>, Vec<_>) = staying.partition(|node| is_virtual(node));
    let mut alike = BTreeMap::<_, Vec<NodeVerdict>>::new();
    for node in machines {
        let (group, mut verdict) = (group::of(node, group_by), Verdict::default());
        let support = version::check(node, &snapshot.server, &mut verdict);
        let key = (group, group::platform(node));
        alike.entry(key).or_default().push(NodeVerdict { node, group, peers: 0, verdict, support });
    }

    let mut judged = Vec::new();
    for mut peers in alike.into_values() {
        image::check(&mut peers, now);
        peers::check(&mut peers);
        let count = peers.len();
        judged.extend(peers.into_iter().map(|one| NodeVerdict { peers: count, ..one }));
    }
    judged.sort_by_key(|one| &one.node.meta.name);
    Unclaimed { judged, virtual_nodes }
}
