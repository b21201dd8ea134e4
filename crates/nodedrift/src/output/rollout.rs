//! A rollout on a page, as `status --watch` and `explain` show it.

use std::cmp::Ordering;

use anstyle::Style;
use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{
    change::{Build, Difference},
    ledger::Method,
    safeguards::{Approval, QueryState},
};
use nodedrift_engine::{
    observe::step::Amount,
    report::overview::{Flight, Named, Overview, Position, Soak, WorkloadState},
    value::{count, human, some_of},
};

use super::page::{DIM, GREEN, PLAIN, Page, RED, YELLOW};

const BAR: usize = 30;
/// How many nodes in flight, or unwell workloads, get a line each.
const LINES: usize = 10;

/// How times are told.
#[derive(Clone, Copy)]
pub enum Clock {
    /// As the time that is left at this moment.
    Running(Timestamp),
    /// As times of day, so that a log gets no new entry merely because time passes.
    Stopped,
}

pub fn policy_title<'a>(overview: &Overview<'a>) -> &'a str {
    if overview.policy.is_empty() { "(hosts)" } else { overview.policy }
}

pub fn state_style(overview: &Overview) -> Style {
    match overview.action {
        _ if overview.halt.is_some() => RED,
        Some(_) => YELLOW,
        None => PLAIN,
    }
}

/// The answer: what state it is in, and why.
pub fn state(page: &mut Page, overview: &Overview) {
    if overview.state.is_empty() {
        return page.field("State:", &[(YELLOW, "not known, since the controller has not reported on it")]);
    }
    // The lines below say the same, and a log would have each thing twice.
    let message = if overview.message.is_empty() || overview.state == "RollingOut" {
        String::new()
    } else {
        format!(": {}", overview.message)
    };
    page.field("State:", &[(state_style(overview), overview.state), (PLAIN, &message)]);
}

/// How far it has come. Adds nothing while there is no rollout.
pub fn progress(page: &mut Page, overview: &Overview, clock: Clock) {
    if !overview.has_work() {
        return;
    }
    if let Some(phase) = overview.phase {
        page.field("Phase:", &[(if overview.halt.is_some() { RED } else { PLAIN }, &format!("{phase:?}"))]);
    }
    some_lines(page, "Change:", overview.changes.iter().map(|it| change(it)));
    let Overview { done, total, .. } = *overview;
    let cells = |nodes: usize| (nodes * BAR).div_ceil(total.max(1)).min(BAR);
    let (full, begun) = (cells(done), cells(done + overview.in_flight.len()));
    // It changes with each node, and a log has the times.
    let left = overview
        .time_left
        .filter(|_| matches!(clock, Clock::Running(_)))
        .map(|left| format!(", about {left} left"))
        .unwrap_or_default();
    page.field(
        "Progress:",
        &[
            (PLAIN, "["),
            (GREEN, &"#".repeat(full)),
            (YELLOW, &">".repeat(begun - full)),
            (DIM, &"-".repeat(BAR - begun)),
            (PLAIN, &format!("] {done} of {} done{left}", count(total, "node"))),
        ],
    );
    if let Some(step) = &overview.step {
        let approval = match step.approved_by {
            _ if step.awaits_approval => "; it waits for approval".to_owned(),
            Some(by) => format!("; last approved by {by}"),
            None => String::new(),
        };
        page.field("Step:", &[(PLAIN, &format!("{step}{approval}"))]);
        steps(page, step);
    }
    if !overview.halted_nodes.is_empty() {
        let nodes = some_of(overview.halted_nodes.iter().map(Named::title));
        page.field("At fault:", &[(RED, &format!("the halted change runs on {nodes}"))]);
    }
    nodes(page, overview, clock);
    workloads(page, overview);
    for query in overview.queries {
        let style = match query.state {
            QueryState::Idle => DIM,
            QueryState::Passing => GREEN,
            QueryState::Unknown => YELLOW,
            QueryState::Failing | QueryState::Invalid => RED,
        };
        let detail = if query.detail.is_empty() { String::new() } else { format!(": {}", query.detail) };
        let (name, state) = (format!("{} is ", query.name), format!("{:?}", query.state));
        page.field("Query:", &[(PLAIN, &name), (style, &state), (PLAIN, &detail)]);
    }
}

fn some_lines(page: &mut Page, label: &str, lines: impl ExactSizeIterator<Item = String>) {
    let more = lines.len().saturating_sub(LINES);
    lines.take(LINES).for_each(|line| page.field(label, &[(PLAIN, &line)]));
    if more > 0 {
        page.field(label, &[(DIM, &format!("and {more} more"))]);
    }
}

fn change(Difference { pool, from, to, fields }: &Difference) -> String {
    let images = |build: &Build| some_of(build.images.iter().filter_map(|image| image.rsplit('/').next()));
    let differences = [
        (!fields.is_empty()).then(|| format!("edit of {}", fields.join(", "))),
        (from.images != to.images).then(|| format!("image {} -> {}", images(from), images(to))),
        (from.kubernetes_version != to.kubernetes_version)
            .then(|| format!("Kubernetes {} -> {}", from.kubernetes_version, to.kubernetes_version)),
    ];
    let differences: Vec<_> = differences.into_iter().flatten().collect();
    format!(
        "{pool}: {}",
        if differences.is_empty() { "new nodes of the same spec".to_owned() } else { differences.join("; ") }
    )
}

fn steps(page: &mut Page, current: &Position) {
    let described = current.all.iter().map(|step| {
        let nodes = match step.nodes {
            Amount::Nodes(nodes) => count(nodes, "node"),
            Amount::Percent(percent) => format!("{percent}%"),
        };
        let soak = if step.soak.is_zero() { String::new() } else { format!(", soak {}", human(step.soak)) };
        format!("{nodes}{soak}{}", if step.approval == Approval::Manual { ", approval" } else { "" })
    });
    for (number, step) in (1..).zip(described.chain(["the rest".to_owned()])) {
        let (style, mark) = match current.number.cmp(&number) {
            Ordering::Greater => (GREEN, "[x]"),
            Ordering::Equal => (YELLOW, "[>]"),
            Ordering::Less => (DIM, "[ ]"),
        };
        page.field("", &[(style, &format!("{mark} {step}"))]);
    }
}

/// The nodes in flight, and those that go next.
pub fn nodes(page: &mut Page, overview: &Overview, clock: Clock) {
    some_lines(page, "In flight:", overview.in_flight.iter().map(|flight| in_flight(flight, clock)));
    if !overview.next.is_empty() {
        page.field("Up next:", &[(PLAIN, &some_of(overview.next.iter().map(Named::title)))]);
    }
}

fn in_flight(flight: &Flight, clock: Clock) -> String {
    let what = match (flight.method, flight.successor) {
        (Method::Repair, _) => "repair".to_owned(),
        (Method::Replace, Some(successor)) => format!("replacement by {successor}"),
        (Method::Replace, None) => "replacement".to_owned(),
    };
    let time = match (flight.soak, clock) {
        (Some(record), _) => format!(", {}", soak(record, clock)),
        (None, Clock::Running(now)) => format!(" for {}", human(now.duration_since(flight.since))),
        (None, Clock::Stopped) => String::new(),
    };
    let note = flight.note.map(|note| format!(": {note}")).unwrap_or_default();
    format!("{} ({what}) {:?}{time}{note}", flight.named.title(), flight.stage)
}

pub fn soak(soak: Soak, clock: Clock) -> String {
    let length = human(SignedDuration::from_secs(soak.seconds));
    let held = if soak.held_since.is_some() { ", held while a health query has no answer" } else { "" };
    match clock {
        Clock::Running(now) => format!("{} left of {length}{held}", human(soak.left(now))),
        Clock::Stopped => format!("{length} in all{held}"),
    }
}

fn workloads(page: &mut Page, overview: &Overview) {
    let (healthy, unwell): (Vec<_>, Vec<_>) =
        overview.workloads.iter().partition(|workload| workload.state == WorkloadState::Healthy);
    if !overview.workloads.is_empty() {
        let summary = format!("{} of {} as healthy as before", healthy.len(), overview.workloads.len());
        page.field("Workloads:", &[(if unwell.is_empty() { GREEN } else { YELLOW }, &summary)]);
    }
    for workload in unwell.into_iter().take(LINES) {
        let style = if workload.state == WorkloadState::Unhealthy { RED } else { YELLOW };
        let detail = workload.detail.map(|detail| format!(": {detail}")).unwrap_or_default();
        let (name, state) = (format!("{} is ", workload.name), format!("{:?}", workload.state));
        page.field("", &[(PLAIN, &name), (style, &state), (PLAIN, &detail)]);
    }
}
