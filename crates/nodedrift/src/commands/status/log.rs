//! `status --watch` into a file or a pipe: one line for each thing that has changed.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;

use super::{
    args::Args,
    document::{Document, Rollout},
    render::follow,
    tables::Line,
};
use crate::output::{self, Clock, Page, rollout::policy_title};

#[derive(Default)]
pub struct Log {
    /// The lines about policies, as they last were.
    rollouts: HashSet<String>,
    /// What was last said of each node that is listed.
    nodes: BTreeMap<String, String>,
}

impl Log {
    pub fn news(&mut self, args: &Args, document: &Document, now: Timestamp) -> String {
        let mut lines = Vec::new();
        for Rollout { overview, .. } in &document.rollouts {
            let mut page = Page::default();
            follow(&mut page, overview, Clock::Stopped);
            lines.extend(
                page.to_string().lines().map(|line| format!("{} {line}", output::clean(policy_title(overview)))),
            );
        }
        let earlier = std::mem::replace(&mut self.rollouts, lines.iter().cloned().collect());
        lines.retain(|line| !earlier.contains(line));

        // Why a node waits is its policy's state, and would be a line for every node at each step.
        let mut earlier = std::mem::take(&mut self.nodes);
        for line in Line::all(document) {
            let (before, verdict) = (earlier.remove(line.title), line.verdict());
            if line.is_listed(args) {
                self.nodes.insert(line.title.to_owned(), verdict.clone());
            }
            if before.map_or(line.is_listed(args), |before| before != verdict) {
                lines.push(output::clean(&format!("node/{} {verdict}", line.title)));
            }
        }
        lines.extend(earlier.keys().map(|node| output::clean(&format!("node/{node} is gone"))));
        lines.iter().flat_map(|line| [format!("{now:.0} "), format!("{line}\n")]).collect()
    }
}
