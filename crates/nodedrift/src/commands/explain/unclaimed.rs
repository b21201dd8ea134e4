//! A Node with no claim: its verdict, and each thing that was compared.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use nodedrift_api::Node;
use nodedrift_engine::{
    detect::{
        Status,
        unclaimed::{NodeCheck, NodeVerdict, is_virtual, judge_unclaimed},
    },
    observe::Snapshot,
};

use super::{checks::detail, lines};
use crate::output::{self, BOLD, DIM, GREEN, PEERS_ONLY, Page, RED, YELLOW, count};

pub fn explain(snapshot: &Snapshot, node: &Node, group_by: Option<&str>) -> Result<Page> {
    let name = &node.meta.name;
    ensure!(!is_virtual(node), "Node {name} is virtual, so it has no machine to check");
    let unclaimed = judge_unclaimed(snapshot, group_by, Timestamp::now());
    let Some(judged @ NodeVerdict { group, peers, verdict, .. }) =
        unclaimed.judged.iter().find(|judged| judged.node.meta.name == *name)
    else {
        bail!("Node {name} is being deleted, or a NodeClaim of another machine names it");
    };

    let (mut page, status) = (Page::default(), verdict.status());
    lines::status(&mut page, status, verdict.reason());
    let action = "upgrade or replace it with the tool that made it; nodedrift acts only on a node with a NodeClaim";
    lines::action(&mut page, (status == Status::Drifted).then_some(action));
    let group = format!("{group} ({} with this architecture and operating system)", count(*peers, "node"));
    lines::facts(&mut page, [("Node:", Some(&**name)), ("NodeClaim:", Some("none")), ("Group:", Some(&*group))]);
    page.gap();
    for check in NodeCheck::ALL {
        add_check(&mut page, snapshot, judged, *check);
    }
    output::note(PEERS_ONLY);
    Ok(page)
}

fn add_check(page: &mut Page, snapshot: &Snapshot, judged: &NodeVerdict, check: NodeCheck) {
    let NodeVerdict { node, verdict, peers, .. } = judged;
    let finding = verdict.findings.iter().find(|finding| finding.check().name() == <&str>::from(check));
    let advisories: Vec<_> = verdict.advisories.iter().filter(|(of, _)| *of == check).collect();
    let state = match (finding, verdict.missing_input(check)) {
        (Some(_), _) => (RED, "drifted"),
        (_, Some(_)) => (YELLOW, "unknown"),
        _ if verdict.not_applicable.contains(&check) => (DIM, "does not apply: the Node does not say"),
        _ if check == NodeCheck::Version => (GREEN, "in sync"),
        _ if *peers == 1 => (DIM, "no other node to compare with"),
        _ if check != NodeCheck::Image && !advisories.is_empty() => (YELLOW, "differs"),
        _ => (GREEN, "in sync"),
    };
    page.line(&[(BOLD, &format!("{check:19}")), state]);
    if let Some(value) = check.value_on(node) {
        detail(page, "actual", value, "");
    }
    match (check, &snapshot.server.settled, finding) {
        (NodeCheck::Version, Some(version), _) => detail(page, "expected", &version.to_string(), "the API server"),
        (_, _, Some(finding)) => detail(page, "expected", &finding.expected, "the newest in the group"),
        _ => {}
    }
    if let Some(missing) = verdict.missing_input(check) {
        detail(page, "missing", &missing.detail, missing.reason.as_ref());
    }
    for (_, advice) in advisories {
        detail(page, "advisory", advice, "");
    }
}
