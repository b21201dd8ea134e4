//! A preview as `-o json` prints it. Keys may be added, and never changed.

use std::collections::HashMap;

use nodedrift_api::Text;
use nodedrift_engine::{
    detect::Finding,
    observe::Snapshot,
    preview::plan::{Change, Deletion, Doubt, Effect, Preview, Prospect, Upgrade},
};
use serde::Serialize;

use super::remarks::Remarks;
use crate::{
    output::{Item, NodeItem},
    selection::node_name,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<'a> {
    /// The claims whose findings would change, as `status` would then list them. Each also has `effect`
    /// (`NewlyDrifted`, `Cured` or `StillDrifted`), the findings that are `added` and `removed`, and `pods`, unless
    /// those cannot be listed.
    pub items: Vec<Changed<'a, Item<'a>>>,
    /// The same for Nodes with no claim, under `--kubernetes-version`.
    pub nodes: Vec<Changed<'a, NodeItem<'a>>>,
    /// The nodes that this version would no longer support, each as `{node, kubeletVersion, message}`.
    pub outside_skew_policy: Vec<Unsupported<'a>>,
    /// The claims that may end up otherwise than `items` says, each as `{name, node, nodePool, pods, effect, doubts}`.
    /// The effect is `MayDrift`, `MayBeCured` or `MayDiffer`, and a doubt is a finding with a `cause`.
    pub uncertain: Vec<Uncertain<'a>>,
    /// Each as `{name, node, nodePool, pods, cause}`. The cause is `Pruned`, `Recreated` for a pool that each sync
    /// makes anew, or `Surplus` for a static pool that shrinks.
    pub deleted: Vec<Deleted<'a>>,
    /// The claims that are drifted already, and would no longer be held back, each as `{name, node, nodePool, pods}`.
    pub released: Vec<Node<'a>>,
    /// Likewise, those of a pool that would consolidate more.
    pub consolidatable: Vec<Node<'a>>,
    /// What each policy concerned would do, as text.
    pub policies: &'a [String],
    #[serde(flatten)]
    pub remarks: Remarks,
}

#[derive(Serialize)]
pub struct Changed<'a, I> {
    #[serde(flatten)]
    item: I,
    #[serde(skip)]
    pub node: Node<'a>,
    pub effect: Effect,
    pub added: &'a [Finding],
    pub removed: &'a [Finding],
    #[serde(skip_serializing_if = "Option::is_none")]
    pods: Option<usize>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Unsupported<'a> {
    pub node: &'a str,
    kubelet_version: &'a str,
    pub message: String,
}

#[derive(Serialize)]
pub struct Uncertain<'a> {
    #[serde(flatten)]
    pub node: Node<'a>,
    pub effect: Prospect,
    pub doubts: &'a [Doubt],
}

#[derive(Serialize)]
pub struct Deleted<'a> {
    #[serde(flatten)]
    pub node: Node<'a>,
    pub cause: Deletion,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "they are the keys that an item has")]
pub struct Node<'a> {
    pub name: &'a str,
    node: &'a str,
    pub node_pool: &'a str,
    /// Absent if pods cannot be listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods: Option<usize>,
}

impl<'a> Node<'a> {
    /// The Node's name, or the claim's until there is a Node.
    pub fn title(&self) -> &'a str {
        if self.node.is_empty() { self.name } else { self.node }
    }
}

impl<'a, I> Changed<'a, I> {
    fn new<C>(item: I, node: Node<'a>, Change { effect, added, removed, .. }: &'a Change<C>) -> Self {
        Self { item, node, effect: *effect, added, removed, pods: node.pods }
    }
}

impl<'a> Report<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        preview: &'a Preview,
        upgrade: &'a Upgrade,
        pods: Option<&HashMap<Text, usize>>,
        remarks: Remarks,
    ) -> Self {
        let pods_on = |node: &str| pods.map(|pods| pods.get(&node.into()).copied().unwrap_or(0));
        let node = |name: &'a Text| {
            let claim = &snapshot.claims[name];
            let node = node_name(snapshot, claim).unwrap_or_default();
            Node { name, node, node_pool: claim.pool().unwrap_or_default(), pods: pods_on(node) }
        };
        let items = preview.changes.iter().map(|(name, change)| {
            Changed::new(Item::new(snapshot, &snapshot.claims[name], &change.verdict), node(name), change)
        });
        let nodes = upgrade.changes.iter().map(|(judged, change)| {
            let name = &*judged.node.meta.name;
            Changed::new(
                NodeItem::new(judged),
                Node { name, node: name, node_pool: judged.group, pods: pods_on(name) },
                change,
            )
        });
        let unsupported = upgrade.unsupported.iter().map(|(node, support)| Unsupported {
            node: &node.meta.name,
            kubelet_version: &node.kubelet_version,
            message: format!("kubelet {} would be {support}", node.kubelet_version),
        });
        let uncertain = preview.uncertain.iter();
        let uncertain =
            uncertain.map(|(name, open)| Uncertain { node: node(name), effect: open.prospect, doubts: &open.doubts });
        Self {
            items: items.collect(),
            nodes: nodes.collect(),
            outside_skew_policy: unsupported.collect(),
            uncertain: uncertain.collect(),
            deleted: preview.deleted.iter().map(|(name, cause)| Deleted { node: node(name), cause: *cause }).collect(),
            released: preview.released.iter().map(node).collect(),
            consolidatable: preview.consolidatable.iter().map(node).collect(),
            policies: &preview.policies,
            remarks,
        }
    }
}
