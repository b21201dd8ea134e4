//! All that `status` has to say, which is also its JSON and YAML. Keys may be added, and never removed.

use std::collections::BTreeSet;

use nodedrift_api::{Claim, Node, Text, ledger::Phase};
use nodedrift_engine::{
    detect::{Judgements, Status, Verdict, unclaimed::Unclaimed},
    report::{
        outlook::{Outlook, Turn, policy_name},
        overview::Overview,
    },
};
use serde::Serialize;

use super::chosen::{Chosen, Name};
use crate::output::{Item, NodeItem};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Document<'a> {
    /// Every chosen claim that is launched. One that is being deleted is listed only if it is drifted.
    pub items: Vec<Row<'a>>,
    /// The chosen Nodes that have no claim.
    pub nodes: Vec<NodeRow<'a>>,
    /// How many virtual Nodes were left out.
    pub virtual_nodes: usize,
    /// One for each policy that is shown.
    pub rollouts: Vec<Rollout<'a>>,
    /// With several contexts, each cluster that could not be read, as `{context, message}`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<Failure<'a>>,
}

/// A cluster, of several, that could not be read.
#[derive(Serialize)]
pub struct Failure<'a> {
    pub context: &'a str,
    pub message: String,
}

#[derive(Serialize)]
pub struct Rollout<'a> {
    /// Only with several contexts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<&'a str>,
    #[serde(flatten)]
    pub overview: Overview<'a>,
}

#[derive(Serialize)]
pub struct NodeRow<'a> {
    /// Only with several contexts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<&'a str>,
    #[serde(flatten)]
    pub item: NodeItem<'a>,
}

#[derive(Serialize)]
pub struct Row<'a> {
    /// Only with several contexts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<&'a str>,
    #[serde(skip)]
    pub claim: &'a Claim,
    #[serde(flatten)]
    pub item: Item<'a>,
    /// Only if it is drifted. Its `state` is `InProgress` with a `stage`, `Waiting` with a `reason` and a `message`,
    /// `Next` or `Unknown`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cure: Option<Cure<'a>>,
    /// True if it was launched from a change that has halted, and otherwise absent.
    #[serde(rename = "haltedChange", skip_serializing_if = "std::ops::Not::not")]
    pub runs_halted_change: bool,
}

#[derive(Serialize)]
#[serde(tag = "state")]
pub enum Cure<'a> {
    InProgress { stage: Phase },
    Waiting { reason: &'a str, message: &'a str },
    Next,
    Unknown,
}

impl<'a> Document<'a> {
    /// `context` is given only where there are several.
    pub fn new(
        context: Option<&'a str>,
        outlook: &'a Outlook,
        judgements: &'a Judgements,
        unclaimed: &'a Unclaimed,
        chosen: &Chosen,
    ) -> Self {
        let snapshot = outlook.snapshot;
        let has_claim = |name: &Text| chosen.has(&Name::Claim(name.clone()));
        let has_node = |node: &Node| chosen.has(&Name::Node(node.meta.name.clone()));
        let claims = snapshot.claims.values().filter(|claim| has_claim(&claim.meta.name));
        let row =
            |claim: &'a Claim| Some(Row::new(context, outlook, claim, &judgements.get(&claim.meta.name)?.verdict));
        let items = claims.clone().filter_map(row);
        let nodes = unclaimed.judged.iter().filter(|judged| has_node(judged.node));
        let governing: BTreeSet<_> = claims.filter_map(|claim| policy_name(snapshot, claim)).collect();
        let policies = outlook.policies().filter(|policy| {
            let ledger = &policy.status.rollout;
            (matches!(chosen, Chosen::Everything) || governing.contains(&policy.meta.name))
                && (!policy.is_implicit() || !ledger.slots.is_empty() || ledger.halt.is_some())
        });
        Self {
            items: items.collect(),
            nodes: nodes.map(|judged| NodeRow { context, item: NodeItem::new(judged) }).collect(),
            virtual_nodes: unclaimed.virtual_nodes.iter().filter(|node| has_node(node)).count(),
            rollouts: policies.map(|policy| Rollout { context, overview: Overview::of(outlook, policy) }).collect(),
            errors: Vec::new(),
        }
    }

    pub fn append(&mut self, Self { items, nodes, virtual_nodes, rollouts, errors }: Self) {
        self.items.extend(items);
        self.nodes.extend(nodes);
        self.virtual_nodes += virtual_nodes;
        self.rollouts.extend(rollouts);
        self.errors.extend(errors);
    }
}

impl<'a> Row<'a> {
    fn new(context: Option<&'a str>, outlook: &'a Outlook, claim: &'a Claim, verdict: &'a Verdict) -> Self {
        let cure = (verdict.status() == Status::Drifted).then(|| match outlook.turn(claim) {
            Turn::InProgress(slot) => Cure::InProgress { stage: slot.phase },
            Turn::Waiting(wait) => Cure::Waiting { reason: wait.reason.name(), message: &wait.detail },
            Turn::Next => Cure::Next,
            Turn::Leaving | Turn::Unknown => Cure::Unknown,
        });
        Self {
            context,
            claim,
            item: Item::new(outlook.snapshot, claim, verdict),
            cure,
            runs_halted_change: outlook.runs_halted_change(claim),
        }
    }
}
