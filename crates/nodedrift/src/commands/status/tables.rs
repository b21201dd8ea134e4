//! The tables of pools, policies, nodes and advisories. A group of Nodes with no claim is listed as a pool is.

use std::collections::BTreeMap;

use anstyle::Style;
use jiff::Timestamp;
use nodedrift_api::names;
use nodedrift_engine::{
    detect::{Finding, Status},
    value::human,
};

use super::{
    args::Args,
    document::{Cure, Document, NodeRow, Rollout, Row},
};
use crate::output::{self, GREEN, PLAIN, Remark, Table, YELLOW, rollout, some_of, style_of};

/// A node, with or without a claim.
pub struct Line<'a> {
    pub context: Option<&'a str>,
    pub title: &'a str,
    pub pool: &'a str,
    pub status: Status,
    pub claimed: Option<&'a Row<'a>>,
    reason: &'a str,
    findings: &'a [Finding],
    unknown: &'a [Remark<'a>],
    advisories: &'a [Remark<'a>],
}

impl<'a> Line<'a> {
    pub fn all(document: &'a Document) -> Vec<Self> {
        let claims = document.items.iter().map(|row @ Row { context, item, .. }| Self {
            context: *context,
            title: item.title(),
            pool: item.node_pool,
            status: item.status,
            claimed: Some(row),
            reason: item.reason,
            findings: item.findings,
            unknown: &item.unknown,
            advisories: &item.advisories,
        });
        let nodes = document.nodes.iter().map(|NodeRow { context, item }| Self {
            context: *context,
            title: item.name,
            pool: item.group,
            status: item.status,
            claimed: None,
            reason: item.reason,
            findings: item.findings,
            unknown: &item.unknown,
            advisories: &item.advisories,
        });
        claims.chain(nodes).collect()
    }

    fn runs_halted_change(&self) -> bool {
        self.claimed.is_some_and(|row| row.runs_halted_change)
    }

    pub fn is_listed(&self, args: &Args) -> bool {
        args.lists_all() || self.status != Status::InSync || self.runs_halted_change()
    }

    fn details(&self) -> Vec<String> {
        let halted = self.runs_halted_change().then(|| "runs the halted change".to_owned());
        let remarks = self.unknown.iter().chain(self.advisories).map(|remark| remark.message.to_owned());
        halted.into_iter().chain(self.findings.iter().map(output::change)).chain(remarks).collect()
    }

    /// On one line.
    pub fn verdict(&self) -> String {
        let reason = if self.status == Status::InSync { String::new() } else { format!(" ({})", self.reason) };
        let details = self.details().first().map(|first| format!(": {first}")).unwrap_or_default();
        format!("{}{reason}{details}", self.status.name())
    }
}

/// With a first column for the context, if the rows have one.
fn table<'a>(headers: &[&str], rows: impl IntoIterator<Item = (Option<&'a str>, Vec<(Style, String)>)>) -> Table {
    let mut rows = rows.into_iter().peekable();
    let first = rows.peek().and_then(|(context, _)| context.and(Some("CONTEXT")));
    let mut table = Table::new(&[first.as_slice(), headers].concat());
    for (context, cells) in rows {
        table.row(context.map(plain).into_iter().chain(cells));
    }
    table
}

fn plain(text: impl std::fmt::Display) -> (Style, String) {
    (PLAIN, text.to_string())
}

pub fn pools(lines: &[Line]) -> Table {
    let mut pools = BTreeMap::<_, Vec<_>>::new();
    for line in lines {
        pools.entry((line.context, line.claimed.is_none(), line.pool)).or_default().push(line);
    }
    let rows = pools.into_iter().map(|((context, _, pool), lines)| {
        let with = |status| {
            let number = lines.iter().filter(|line| line.status == status).count();
            (if number > 0 { style_of(status) } else { PLAIN }, number.to_string())
        };
        let advised = lines.iter().filter(|line| !line.advisories.is_empty()).count();
        let [synced, drifted, unknown] = [Status::InSync, Status::Drifted, Status::Unknown].map(with);
        (context, vec![plain(pool), plain(lines.len()), synced, drifted, unknown, plain(advised)])
    });
    table(&["NODEPOOL", "NODES", "IN SYNC", "DRIFTED", "UNKNOWN", "ADVISORIES"], rows)
}

pub fn policies(rollouts: &[Rollout]) -> Table {
    let rows = rollouts.iter().map(|Rollout { context, overview }| {
        let state = (rollout::state_style(overview), overview.state.to_owned());
        (*context, vec![plain(rollout::policy_title(overview)), state, plain(overview.message)])
    });
    table(&["POLICY", "STATE", "DETAIL"], rows)
}

pub fn nodes(lines: &[&Line], wide: bool) -> Table {
    let of_claims: &[_] = match (lines.iter().any(|line| line.claimed.is_some()), wide) {
        (false, _) => &[],
        (true, false) => &["WAITING"],
        (true, true) => &["NODECLAIM", "NODECLASS", "SINCE", "WAITING"],
    };
    let rows = lines.iter().map(|line| {
        let mut details = line.details();
        if !wide && details.len() > 1 {
            details = vec![format!("{} (+{} more)", details[0], details.len() - 1)];
        }
        let status = (style_of(line.status), line.status.name().to_owned());
        let mut row = vec![plain(line.title), plain(line.pool), status, plain(line.reason)];
        if !of_claims.is_empty() {
            row.extend(wide.then(|| line.claimed.map(origin).unwrap_or_default().map(plain)).into_iter().flatten());
            row.push(waiting(line));
        }
        row.push(plain(details.join("; ")));
        (line.context, row)
    });
    table(&[&["NODE", "NODEPOOL", "STATUS", "REASON"], of_claims, &["DETAIL"]].concat(), rows)
}

/// The claim, its class, and for how long it has had its status.
fn origin(Row { item, claim, .. }: &Row) -> [String; 3] {
    let since = claim.condition(names::CONDITION).filter(|condition| *condition.status == *item.status.as_condition());
    let since = since.map(|condition| human(Timestamp::now().duration_since(condition.since)));
    [item.name.to_owned(), claim.class.to_string(), since.unwrap_or_default()]
}

fn waiting(line: &Line) -> (Style, String) {
    match line.claimed.map(|row| &row.cure) {
        Some(Some(Cure::Waiting { reason, .. })) => plain(reason),
        Some(Some(Cure::InProgress { stage })) => (GREEN, format!("({stage:?})")),
        Some(Some(Cure::Next)) => (GREEN, "(Next)".to_owned()),
        Some(Some(Cure::Unknown)) => plain("<unknown>"),
        Some(None) => plain(""),
        None => plain("<no claim>"),
    }
}

/// Each advisory on Nodes with no claim once, with the nodes that have it.
pub fn advisories(nodes: &[NodeRow]) -> Table {
    let mut advised = BTreeMap::<_, Vec<_>>::new();
    for NodeRow { context, item } in nodes {
        for advisory in &item.advisories {
            advised.entry((*context, item.group, advisory.message)).or_default().push(item.name);
        }
    }
    let rows = advised.into_iter().map(|((context, group, advice), names)| {
        (context, vec![plain(group), (YELLOW, advice.to_owned()), plain(some_of(names.into_iter()))])
    });
    table(&["NODEPOOL", "ADVISORY", "NODES"], rows)
}
