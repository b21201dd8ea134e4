//! What `status` says on standard error: what stops a rollout, and what was not checked.

use jiff::Timestamp;
use nodedrift_engine::{
    observe::Stops,
    report::warnings::{budget_warnings, governs_nothing, outside_skew_policy, trials},
};

use super::{args::Args, document::Document};
use crate::{
    output::{self, PEERS_ONLY, count},
    session::Session,
};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Remark {
    Warning(String),
    Note(String),
}

impl Remark {
    pub fn say(&self, prefix: &str) {
        match self {
            Self::Warning(text) => output::warning(&format!("{prefix}{text}")),
            Self::Note(text) => output::note(&format!("{prefix}{text}")),
        }
    }
}

pub fn remarks(args: &Args, session: &Session, document: &Document) -> Vec<Remark> {
    let (snapshot, Document { items, nodes, .. }) = (session.snapshot(), document);
    let concerns = |pool: &str| args.selection.is_everything() || items.iter().any(|row| row.item.node_pool == pool);
    let budgets = budget_warnings(snapshot, Timestamp::now()).filter(|(pool, _)| concerns(pool));
    let mut warnings: Vec<_> = budgets.map(|(_, warning)| warning).collect();
    warnings.extend(snapshot.policies.iter().filter(|_| args.selection.is_everything()).filter_map(governs_nothing));
    warnings.extend(outside_skew_policy(snapshot).into_iter().filter(|_| args.selection.is_everything()));
    warnings.extend(trials(snapshot).into_iter().filter(|_| args.selection.is_everything()));
    let stops = Stops::in_force(snapshot);
    if let Some(pause) = stops.paused_by(Timestamp::now()) {
        warnings.push(format!("everything is paused {pause}; `resume --all` lifts that"));
    }
    if let Some(halt) = stops.hosts_halt {
        warnings.push(format!("host upgrades have halted: {}; `resume --hosts` continues", halt.message));
    }
    if let Some(label) = &args.group_by
        && !nodes.iter().any(|row| snapshot.nodes[&row.item.name.into()].meta.labels.has(label))
    {
        warnings.push(format!("no Node without a NodeClaim has the label {label:?}, so --group-by has no effect"));
    }

    let mut notes = session.caveats();
    if !nodes.is_empty() {
        notes.push(PEERS_ONLY.to_owned());
    } else if items.is_empty() {
        notes.push("no nodes found".to_owned());
    }
    if document.virtual_nodes > 0 {
        notes.push(format!("left out: {}, such as Fargate's", count(document.virtual_nodes, "virtual Node")));
    }
    warnings.into_iter().map(Remark::Warning).chain(notes.into_iter().map(Remark::Note)).collect()
}
