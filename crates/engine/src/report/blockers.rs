//! Everything that keeps Karpenter, or a drain, from taking one node, for `explain`. The planner stops at the
//! first, by the same rules.

use jiff::Timestamp;
use nodedrift_api::{Claim, names::karpenter};

use crate::{
    karpenter::{
        Hold, Pool,
        blockers::{for_drain, for_karpenter},
        gate,
    },
    observe::Snapshot,
    rollout::cure::replace::{by_limits, forced_deletion},
};

#[derive(Debug, Default)]
pub struct Obstacles {
    pub blockers: Vec<String>,
    /// Pods that refuse to go, and that Karpenter deletes all the same.
    pub forced: Vec<String>,
}

/// Our own gate and holds are none of them: they are how the node waits its turn.
pub fn obstacles(snapshot: &Snapshot, claim: &Claim, now: Timestamp) -> Obstacles {
    let pods = snapshot.node_of(claim).map_or(&[][..], |node| snapshot.pods.on(&node.meta.name));
    let budgets = snapshot.pods.budgets();
    let mut found = Obstacles::default();
    if !snapshot.karpenter_in_charge(claim) {
        let policy = snapshot.policies_for(&claim.meta.labels).next();
        let rules = policy.map(|policy| policy.spec.rollout.drain).unwrap_or_default();
        let blockers = for_drain(pods, budgets).into_iter().filter(|blocker| !blocker.is_waived(rules));
        found.blockers.extend(blockers.map(|blocker| blocker.to_string()));
        return found;
    }
    if snapshot.node_of(claim).is_some_and(|node| Hold::of(node) == Hold::Theirs) {
        found.blockers.push(format!("the Node has {}", karpenter::DO_NOT_DISRUPT));
    }
    for blocker in for_karpenter(pods, budgets, now) {
        match forced_deletion(claim, &blocker) {
            Some(warning) => found.forced.push(warning),
            None => found.blockers.push(blocker.to_string()),
        }
    }
    if !claim.is_leaving()
        && let Some((_, pool)) = snapshot.pool_of(claim)
    {
        found.blockers.extend(by_budgets(snapshot, pool, now));
        found.blockers.extend(by_limits(snapshot, pool, pods));
    }
    found
}

fn by_budgets(snapshot: &Snapshot, pool: &Pool, now: Timestamp) -> Vec<String> {
    let name = &pool.meta.name;
    let mut blockers = Vec::from_iter(pool.unreadable_budget());
    let members: Vec<_> =
        snapshot.claims_of(name).filter(|claim| !claim.is_gone() && claim.is(karpenter::INITIALIZED)).collect();
    let down = members
        .iter()
        .filter(|claim| claim.is_leaving() || snapshot.node_of(claim).is_some_and(|node| !node.is_ready()))
        .count();
    for budget in gate::limits_in_force(pool, now).filter(|budget| !budget.is_unreadable()) {
        let nodes = &budget.nodes;
        match budget.allows(members.len().max(1)) {
            0 => blockers.push(format!("a budget of NodePool/{name} is zero (nodes: {nodes:?})")),
            allowed if allowed <= down => {
                blockers.push(format!("a budget of NodePool/{name} (nodes: {nodes:?}) is spent: {down} of its nodes are not Ready or leaving"));
            }
            _ => {}
        }
    }
    blockers
}
