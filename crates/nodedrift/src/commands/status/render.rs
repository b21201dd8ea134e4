//! Lays a document out in the format that was asked for.

use anyhow::Result;
use jiff::Timestamp;
use nodedrift_engine::{detect::Status, report::overview::Overview};

use super::{
    args::{Args, Format},
    document::{Document, Rollout},
    tables::{self, Line},
};
use crate::output::{self, Clock, DIM, PLAIN, Page, YELLOW, rollout};

/// How many nodes a screen lists, so that they do not push the rollout off it.
const ROWS_ON_SCREEN: usize = 10;

/// Where the tables go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Medium {
    Once,
    /// A terminal, which is redrawn.
    Screen,
    /// A file or a pipe, which gets only what has changed.
    Log,
}

pub fn render(args: &Args, medium: Medium, document: &Document, now: Timestamp) -> Result<String> {
    match args.output {
        Some(Format::Json) => return output::json(document),
        Some(Format::Yaml) => return output::yaml(document),
        None | Some(Format::Wide | Format::Name) => {}
    }
    let lines = Line::all(document);
    let mut listed: Vec<_> = lines.iter().filter(|line| line.is_listed(args)).collect();
    listed.sort_by_key(|line| (line.context, line.status, line.pool, line.title));
    let mut page = Page::default();
    if args.output == Some(Format::Name) {
        // Only claims: such a list is piped to `kubectl delete`, and nothing would replace another Node.
        for row in listed
            .iter()
            .filter_map(|line| line.claimed)
            .filter(|row| args.lists_all() || row.item.status != Status::InSync)
        {
            page.text(&format!("nodeclaim.karpenter.sh/{}", row.item.name));
        }
        return Ok(page.to_string());
    }
    tables::pools(&lines).add_to(&mut page);
    if medium == Medium::Once {
        summarize(&mut page, &document.rollouts, Clock::Running(now));
    }
    for Rollout { overview, .. } in document.rollouts.iter().filter(|_| medium != Medium::Once) {
        page.gap();
        page.field("Policy:", &[(PLAIN, rollout::policy_title(overview))]);
        follow(&mut page, overview, Clock::Running(now));
    }
    let rows =
        if medium == Medium::Screen && !args.lists_all() { listed.len().min(ROWS_ON_SCREEN) } else { listed.len() };
    tables::nodes(&listed[..rows], args.output.is_some()).add_to(&mut page);
    if rows < listed.len() {
        page.line(&[(DIM, &format!("and {} more; --all lists every node", listed.len() - rows))]);
    }
    tables::advisories(&document.nodes).add_to(&mut page);
    Ok(page.to_string())
}

fn summarize(page: &mut Page, rollouts: &[Rollout], clock: Clock) {
    tables::policies(rollouts).add_to(page);
    for Rollout { context, overview } in rollouts {
        if !overview.in_flight.is_empty() || !overview.next.is_empty() {
            page.gap();
            let place = context.map(|context| format!(" in {context}")).unwrap_or_default();
            page.field("Policy:", &[(PLAIN, &format!("{}{place}", rollout::policy_title(overview)))]);
            rollout::nodes(page, overview, clock);
        }
    }
}

pub fn follow(page: &mut Page, overview: &Overview, clock: Clock) {
    rollout::state(page, overview);
    rollout::progress(page, overview, clock);
    if let Some(action) = &overview.action {
        page.field("To do:", &[(YELLOW, action)]);
    }
}
