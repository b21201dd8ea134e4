//! Chooses the next node to disrupt: an empty one, else a drifted one, else one whose pods fit elsewhere.

use std::{
    cmp::Reverse,
    time::{Duration, Instant},
};

use serde_json::Value;

use super::{
    StandIn, annotation, blockers, budgets, claims_in, duration, is_leaving, is_static, own_claims,
    scheduling::movable_pods,
};
use crate::{
    condition, is_true,
    karpenter::{DO_NOT_DISRUPT, Release, World, snapshot::Snapshot},
    name_of,
};

pub(super) const DRIFTED: &str = "Drifted";
const EMPTY: &str = "Empty";
const UNDERUTILIZED: &str = "Underutilized";

/// How long a node is kept for a pod that was meant for it. The real one's is 10 s or more.
const NOMINATION: Duration = Duration::from_secs(2);

pub(super) struct Choice<'a> {
    pub claim: &'a Value,
    pub reason: &'static str,
    /// The pool of each node that is launched first.
    pub replacements: Vec<&'a Value>,
}

/// A claim or a pool that stands in the way, and why.
pub(super) type Blocked<'a> = Vec<(&'a Value, String)>;

impl StandIn {
    /// `consolidateAfter` counts from the last time that a pod came or went.
    pub(super) fn note_tenants(&mut self, seen: &Snapshot) {
        for claim in own_claims(seen).filter(|claim| is_true(claim, "Initialized")) {
            let pods: Vec<_> = movable_pods(seen, claim).map(|pod| name_of(pod).to_owned()).collect();
            if self.tenants.get(name_of(claim)).is_none_or(|(known, _)| *known != pods) {
                self.tenants.insert(name_of(claim).to_owned(), (pods, Instant::now()));
            }
        }
    }

    pub(super) fn note_holds(&mut self, seen: &Snapshot) {
        let held = seen.nodes.iter().filter(|node| annotation(node, DO_NOT_DISRUPT) == "true").map(name_of);
        self.held =
            held.map(|node| (node.to_owned(), self.held.get(node).copied().unwrap_or(Instant::now()))).collect();
    }

    pub(super) fn choose<'a>(&self, seen: &'a Snapshot, blocked: &mut Blocked<'a>) -> Option<Choice<'a>> {
        for reason in [EMPTY, DRIFTED, UNDERUTILIZED] {
            for claim in self.candidates(seen, reason, blocked) {
                let pool = seen.pool_of(claim);
                if !is_in_budget(seen, pool, reason, blocked) {
                    continue;
                }
                if is_static(pool) {
                    if self.can_grow(seen, pool) {
                        return Some(Choice { claim, reason, replacements: vec![pool] });
                    }
                    continue;
                }
                let placement = self.simulate(seen, Some(claim));
                match (reason, placement.failure) {
                    (DRIFTED, Some(cause)) => blocked.push((claim, cause)),
                    (DRIFTED, None) => return Some(Choice { claim, reason, replacements: placement.new }),
                    // No size is cheaper than another, so consolidation only ever deletes.
                    (_, None) if placement.new.is_empty() => {
                        return Some(Choice { claim, reason, replacements: vec![] });
                    }
                    _ => {}
                }
            }
        }
        None
    }

    /// The claims that could go for this reason, budgets aside, in the order in which they are tried.
    fn candidates<'a>(&self, seen: &'a Snapshot, reason: &str, blocked: &mut Blocked<'a>) -> Vec<&'a Value> {
        let mut claims = Vec::new();
        for claim in own_claims(seen).filter(|claim| is_true(claim, "Initialized") && !is_leaving(claim)) {
            let is_nominated = self.nominated.get(name_of(claim)).is_some_and(|at| at.elapsed() < NOMINATION);
            if let Some(cause) = self.blocker(seen, claim, reason) {
                blocked.push((claim, cause));
            } else if !is_nominated && self.is_due(seen, claim, reason) {
                claims.push(claim);
            }
        }
        // Karpenter's ties fall anyhow. Here the newest goes, which a planner that takes the oldest least expects.
        claims.reverse();
        claims.sort_by_key(|claim| Reverse(claim["metadata"]["creationTimestamp"].as_str()));
        if reason == DRIFTED {
            let since = |claim| condition(claim, DRIFTED)["lastTransitionTime"].to_string();
            claims.sort_by_key(|claim| (movable_pods(seen, claim).count() > 0, since(claim)));
        } else {
            claims.sort_by_key(|claim| seen.pods_on(claim).count());
        }
        claims
    }

    fn is_due(&self, seen: &Snapshot, claim: &Value, reason: &str) -> bool {
        if reason == DRIFTED {
            let is_passed_over = self.world.lock().release == Release::V1_6_1 && movable_pods(seen, claim).count() == 0;
            return is_true(claim, DRIFTED) && !is_passed_over;
        }
        let pool = seen.pool_of(claim);
        let rules = &pool["spec"]["disruption"];
        let (Some(after), Some((pods, since))) =
            (duration(&rules["consolidateAfter"]), self.tenants.get(name_of(claim)))
        else {
            return false;
        };
        let applies = if reason == EMPTY { pods.is_empty() } else { rules["consolidationPolicy"] != "WhenEmpty" };
        applies && !is_static(pool) && since.elapsed() >= after.unsigned_abs()
    }

    fn blocker(&self, seen: &Snapshot, claim: &Value, reason: &str) -> Option<String> {
        let World { release, hold_lag, .. } = *self.world.lock();
        let held_since = claim["status"]["nodeName"].as_str().and_then(|node| self.held.get(node));
        if held_since.is_some_and(|since| since.elapsed() >= hold_lag) {
            Some(format!("the Node is annotated with {DO_NOT_DISRUPT}"))
        } else if reason == DRIFTED && claim["spec"]["terminationGracePeriod"].is_string() {
            // Its pods will be deleted in the end, so drift does not wait for them.
            None
        } else {
            seen.pods_on(claim).find_map(|pod| blockers::of_pod(seen, pod, release))
        }
    }
}

/// Nodes that are leaving for any reason, or are not Ready, use up every budget.
fn is_in_budget<'a>(seen: &'a Snapshot, pool: &'a Value, reason: &str, blocked: &mut Blocked<'a>) -> bool {
    let claims: Vec<_> = claims_in(seen, pool).filter(|claim| is_true(claim, "Initialized")).collect();
    let down = claims.iter().filter(|claim| is_leaving(claim) || !is_true(seen.node_of(claim), "Ready")).count();
    let allowed = budgets::allowed(pool, reason, claims.len());
    if allowed == 0 {
        blocked.push((pool, format!("the budgets let no node go as {reason}")));
    }
    down < allowed
}
