//! A report as text or Markdown.

use std::collections::BTreeMap;

use nodedrift_engine::{
    detect::Finding,
    preview::plan::{Cause, Deletion, Effect, Prospect},
};

use super::report::{Changed, Node, Report};
use crate::output::{self, BOLD, DIM, GREEN, PLAIN, Page, RED, YELLOW, code, count, first_of, prose};

pub const NAMES_SHOWN: usize = 5;

/// In the order in which they are shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Deleted,
    Released,
    Drifts,
    MayBeConsolidated,
    MayDrift,
    Cured,
    MayBeCured,
    StaysDrifted,
}

impl Fate {
    fn phrase(self) -> &'static str {
        match self {
            Self::Deleted => "would be deleted",
            Self::Released => "would be released for replacement",
            Self::Drifts => "would drift",
            Self::MayBeConsolidated => "may be consolidated",
            Self::MayDrift => "may drift",
            Self::Cured => "would be cured",
            Self::MayBeCured => "may be cured",
            Self::StaysDrifted => "would stay drifted",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Why<'a> {
    Added(&'a Finding),
    Removed(&'a Finding),
    Open(&'a Finding, Cause),
    Said(&'static str),
}

fn because(cause: Cause) -> &'static str {
    match cause {
        Cause::Tool => "it depends on how the file is applied",
        Cause::Provider => "only the provider can resolve this",
        Cause::Cloud => "plan reads no cloud",
        Cause::MissingInput => "the check is Unknown for these nodes",
        Cause::Hash => "nodedrift does not count this, and Karpenter's own hash may",
        Cause::NoRule => "this release does not know the field",
    }
}

fn why_deleted(cause: Deletion) -> Why<'static> {
    Why::Said(match cause {
        Deletion::Pruned => "its pool is pruned",
        Deletion::Recreated => "its pool is deleted and made again",
        Deletion::Surplus => "its pool has fewer replicas; Karpenter may choose other nodes than these",
    })
}

/// What would happen to the node, and each finding that comes or goes.
fn fate_of<'a, I>(Changed { node, effect, added, removed, .. }: &Changed<'a, I>) -> (Node<'a>, Fate, Vec<Why<'a>>) {
    let fate = match effect {
        Effect::NewlyDrifted => Fate::Drifts,
        Effect::Cured => Fate::Cured,
        Effect::StillDrifted => Fate::StaysDrifted,
    };
    let gone =
        removed.iter().filter(|old| !added.iter().any(|new| (&new.reason, &new.field) == (&old.reason, &old.field)));
    (*node, fate, added.iter().map(Why::Added).chain(gone.map(Why::Removed)).collect())
}

/// The nodes that would be outside the skew policy, by why.
fn unsupported<'a>(report: &'a Report) -> BTreeMap<&'a str, Vec<&'a str>> {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for entry in &report.outside_skew_policy {
        nodes.entry(&*entry.message).or_default().push(entry.node);
    }
    nodes
}

/// The nodes of each pool to which the same thing happens for the same reasons.
type Groups<'a> = BTreeMap<(Fate, &'a str, Vec<Why<'a>>), Vec<Node<'a>>>;

fn groups<'a>(report: &Report<'a>) -> Groups<'a> {
    let mut fates: BTreeMap<_, _> =
        report.deleted.iter().map(|it| (it.node.name, (it.node, Fate::Deleted, vec![why_deleted(it.cause)]))).collect();
    fates.extend(report.items.iter().map(|changed| (changed.node.name, fate_of(changed))));
    for open in &report.uncertain {
        let fate = match open.effect {
            Prospect::MayDrift => Fate::MayDrift,
            Prospect::MayBeCured => Fate::MayBeCured,
            // Nothing that matters to its replacement is in doubt.
            Prospect::MayDiffer => continue,
        };
        let entry = fates.entry(open.node.name).or_insert((open.node, fate, Vec::new()));
        entry.1 = fate;
        entry.2.extend(open.doubts.iter().map(|doubt| Why::Open(&doubt.finding, doubt.cause)));
    }
    for (nodes, loss, why) in [
        (&report.released, Fate::Released, "it is drifted already, and would now be replaced"),
        (&report.consolidatable, Fate::MayBeConsolidated, "its pool would consolidate more"),
    ] {
        for node in nodes {
            let (_, fate, whys) = fates.entry(node.name).or_insert((*node, loss, Vec::new()));
            *fate = loss.min(*fate);
            whys.push(Why::Said(why));
        }
    }
    let mut groups = Groups::new();
    for (node, fate, whys) in fates.into_values().chain(report.nodes.iter().map(fate_of)) {
        groups.entry((fate, node.node_pool, whys)).or_default().push(node);
    }
    groups
}

fn size(nodes: &[Node]) -> String {
    let pods: Option<usize> = nodes.iter().map(|node| node.pods).sum();
    count(nodes.len(), "node") + &pods.map(|pods| format!(" running {}", count(pods, "pod"))).unwrap_or_default()
}

fn summary(report: &Report, groups: &Groups) -> String {
    let mut by_fate = BTreeMap::<_, Vec<_>>::new();
    for ((fate, ..), nodes) in groups {
        by_fate.entry(*fate).or_default().extend_from_slice(nodes);
    }
    let is_all_clear = by_fate.keys().all(|fate| *fate > Fate::MayDrift);
    let parts = by_fate.iter().map(|(fate, nodes)| format!("{} {}", size(nodes), fate.phrase()));
    let all_clear = is_all_clear.then(|| "No node would newly drift".to_owned());
    let outside = Some(report.outside_skew_policy.len()).filter(|nodes| *nodes > 0);
    let outside = outside.map(|nodes| format!("{} would be outside the skew policy", count(nodes, "node")));
    all_clear.into_iter().chain(parts).chain(outside).collect::<Vec<_>>().join("; ") + "."
}

pub fn text(report: &Report, names_shown: usize) -> Page {
    let (mut page, groups) = (Page::default(), groups(report));
    for ((fate, pool, whys), nodes) in &groups {
        let pool = if pool.is_empty() { "No NodePool".to_owned() } else { format!("NodePool {pool}") };
        page.gap();
        page.line(&[(BOLD, &pool), (PLAIN, &format!(": {} {}", size(nodes), fate.phrase()))]);
        for why in whys {
            let (style, sign, finding, aside) = match *why {
                Why::Added(finding) => (RED, '+', finding, String::new()),
                Why::Removed(finding) => (GREEN, '-', finding, String::new()),
                Why::Open(finding, cause) => (YELLOW, '?', finding, format!("  ({})", because(cause))),
                Why::Said(text) => {
                    page.line(&[(RED, &format!("  {text}"))]);
                    continue;
                }
            };
            let change = format!("  {}{aside}", output::change(finding));
            page.line(&[(style, &format!("  {sign} {}", finding.reason)), (PLAIN, &change)]);
        }
        page.line(&[(DIM, &format!("  {}", first_of(nodes.iter().map(Node::title), names_shown, str::to_owned)))]);
    }
    for (why, nodes) in unsupported(report) {
        page.gap();
        page.line(&[(RED, why)]);
        page.line(&[(DIM, &format!("  {}", first_of(nodes.into_iter(), names_shown, str::to_owned)))]);
    }
    page.gap();
    page.line(&[(BOLD, &summary(report, &groups))]);
    report.policies.iter().for_each(|policy| page.text(policy));
    report.remarks.warnings.iter().for_each(|warning| page.line(&[(YELLOW.bold(), "warning: "), (PLAIN, warning)]));
    report.remarks.notes.iter().for_each(|note| page.line(&[(YELLOW, "note: "), (PLAIN, note)]));
    page
}

pub fn markdown(report: &Report) -> String {
    let groups = groups(report);
    let mut lines = vec![
        "### Node drift preview".to_owned(),
        String::new(),
        format!("**{}**", summary(report, &groups)),
        String::new(),
    ];
    if !groups.is_empty() {
        lines.extend(["| NodePool | Effect | Why | Nodes |", "|---|---|---|---|"].map(str::to_owned));
    }
    for ((fate, pool, whys), nodes) in &groups {
        let said = |finding: &Finding| format!("{} {}", prose(finding.reason.as_ref()), code(&output::change(finding)));
        let whys = whys.iter().map(|why| match *why {
            Why::Added(finding) => said(finding),
            Why::Removed(finding) => format!("no longer {}", said(finding)),
            Why::Open(finding, cause) => format!("{} ({})", said(finding), because(cause)),
            Why::Said(text) => text.to_owned(),
        });
        let why = whys.collect::<Vec<_>>().join("<br>");
        let pool = if pool.is_empty() { "none".to_owned() } else { code(pool) };
        lines.push(format!(
            "| {pool} | {} {} | {why} | {} |",
            size(nodes),
            fate.phrase(),
            first_of(nodes.iter().map(Node::title), NAMES_SHOWN, code)
        ));
    }
    lines.extend((!groups.is_empty()).then(String::new));
    for (why, nodes) in unsupported(report) {
        lines.push(format!("- {} ({})", prose(why), first_of(nodes.into_iter(), NAMES_SHOWN, code)));
    }
    lines.extend(report.remarks.warnings.iter().map(|warning| format!("- **Warning:** {}", prose(warning))));
    lines.extend(report.policies.iter().chain(&report.remarks.notes).map(|note| format!("- {}", prose(note))));
    lines.join("\n").trim_end().to_owned() + "\n"
}
