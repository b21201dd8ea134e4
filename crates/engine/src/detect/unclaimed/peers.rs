//! The odd nodes out: those whose operating system, kernel or runtime is older than a peer's, or of another
//! kind than most of their peers have.
//! Unattended upgrades make such differences on healthy fleets, so they are only advisories.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::subject::{NodeCheck, NodeVerdict};
use crate::value::{MAX_VALUE, clip};

pub(super) fn check(peers: &mut [NodeVerdict]) {
    let total = peers.len();
    for check in [NodeCheck::Os, NodeCheck::Kernel, NodeCheck::Runtime] {
        // Between values that are as common, that of the latest node is taken for the usual one.
        let mut tally = BTreeMap::<&str, (usize, Timestamp)>::new();
        for (value, node) in peers.iter().filter_map(|one| Some((check.value_on(one.node)?, one.node))) {
            let (count, latest) = tally.entry(value).or_insert((0, node.meta.created));
            (*count, *latest) = (*count + 1, node.meta.created.max(*latest));
        }
        let commonest = tally.iter().max_by_key(|(_, weight)| **weight).map(|(value, _)| parts(value).0);
        let alike = tally.into_iter().filter(|(value, _)| Some(parts(value).0) == commonest);
        let usual = alike.max_by_key(|(value, _)| parts(value).1);
        for NodeVerdict { node, verdict, .. } in &mut *peers {
            match (check.value_on(node), usual) {
                (Some(value), Some((usual, (count, _)))) if value != usual => {
                    let advice = format!("{check} is {value}, and {usual} on {count} of {total} nodes");
                    verdict.advisories.push((check, clip(&advice, MAX_VALUE).into()));
                }
                (Some(_), _) => {}
                (None, _) => verdict.not_applicable.push(check),
            }
        }
    }
}

/// What a value is, such as `Ubuntu LTS`, and the numbers that order its versions.
fn parts(value: &str) -> (String, Vec<u64>) {
    let numbers = value.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok());
    (value.chars().filter(|c| c.is_alphabetic()).collect(), numbers.collect())
}
