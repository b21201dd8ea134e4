//! The gate: one extra `Drifted` budget on a pool, and holds on the Nodes that must not go yet.
//!
//! It opens only once every drifted Node without a slot is held, so Karpenter has nothing else to
//! pick, even if we die with the gate open.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodedrift_api::{
    Claim, Node,
    names::{self, karpenter},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Plan, governed::Fleet};
use crate::{
    Current, Note, Op, Target, Write,
    pool::{Budget, Pool},
    record::foreign_drifted,
    write::{guarded, to_text},
};

const SHUT: &str = "0";

/// The `nodedrift.dev/gate` annotation, which says which entry of the list is ours.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
struct Record {
    /// What we last set it to.
    nodes: String,
    /// The user declares the shut entry, so it stays when we go.
    declared: bool,
    /// How many of the user's entries looked the same as ours.
    twins: usize,
}

fn record(current: &Current) -> Option<Record> {
    current.meta.annotations.json(names::GATE)
}

/// Where our entry is. After a sync has reset the list, that is the declared shut entry.
fn position(record: &Record, pool: &Pool) -> Option<usize> {
    let like = |nodes: &str| -> Vec<usize> {
        pool.budgets
            .iter()
            .enumerate()
            .filter(|(_, budget)| **budget == Budget::for_drift(nodes))
            .map(|(at, _)| at)
            .collect()
    };
    let as_left = like(&record.nodes);
    as_left.last().filter(|_| as_left.len() > record.twins).copied().or_else(|| like(SHUT).pop())
}

/// The gate's entry, if the pool has one.
pub fn entry<'a>(current: &Current, pool: &'a Pool) -> Option<&'a Budget> {
    pool.budgets.get(position(&record(current)?, pool)?)
}

/// The pool's budgets without the gate.
pub fn users_budgets<'a>(current: &Current, pool: &'a Pool) -> impl Iterator<Item = &'a Budget> + use<'a> {
    let ours = record(current).and_then(|record| position(&record, pool));
    pool.budgets.iter().enumerate().filter(move |(at, _)| Some(*at) != ours).map(|(_, budget)| budget)
}

/// Those of them that limit drift now.
pub(crate) fn limits_in_force<'a>(
    current: &Current,
    pool: &'a Pool,
    now: Timestamp,
) -> impl Iterator<Item = &'a Budget> + use<'a> {
    users_budgets(current, pool).filter(move |budget| budget.limits_drift() && budget.is_active(now))
}

/// Sets the gate's entry, making it if need be. `None` if it is as wanted.
pub fn set(current: &Current, pool: &Pool, nodes: &str) -> Option<Write> {
    let old = record(current);
    let found = position(old.as_ref().unwrap_or(&Record::default()), pool);
    let mut budgets = pool.budgets.clone();
    match found {
        Some(at) => budgets[at] = Budget::for_drift(nodes),
        None => budgets.push(Budget::for_drift(nodes)),
    }
    // A shut entry that we did not put there, or that a sync put back, is the user's.
    let declared = found.is_some_and(|at| {
        old.as_ref().is_none_or(|old| old.declared || pool.declares_gate || old.nodes != pool.budgets[at].nodes)
    });
    let twins = budgets.iter().filter(|budget| **budget == Budget::for_drift(nodes)).count() - 1;
    let new = Record { nodes: nodes.to_owned(), declared, twins };
    if budgets == pool.budgets && old.as_ref() == Some(&new) {
        return None;
    }
    let restored = (old.is_some() && found.is_none()).then(|| {
        Note::warning("GateRestored", "another writer removed the gate's budget; declare the shut entry in your manifest, so that a sync fails shut")
    });
    Some(write(current, pool, &budgets, Some(&new)).noting(restored))
}

/// Why Nodes cannot be held, which keeps every gate shut.
pub(super) fn hold_refusal(fleet: &Fleet) -> Option<String> {
    let of_nodes = fleet.feedback.refusals.iter().filter(|(target, _)| matches!(target, Target::Node(_)));
    let (_, cause) = of_nodes.min()?;
    Some(format!("the gate cannot open, because Nodes cannot be held; is the chart's gate.enabled set? {cause}"))
}

/// Shuts the gate, for `nodedrift pause --all`, which does not wait for the controller.
pub fn shut(current: &Current, pool: &Pool) -> Option<Write> {
    set(current, pool, SHUT)
}

/// Takes our entry away, or leaves it shut if the user declares it.
pub(crate) fn remove(current: &Current, pool: &Pool) -> Option<Write> {
    current.meta.annotations.get(names::GATE)?;
    let (record, mut budgets) = (record(current).unwrap_or_default(), pool.budgets.clone());
    match position(&record, pool) {
        Some(at) if record.declared || pool.declares_gate || budgets[at].nodes != record.nodes => {
            budgets[at] = Budget::for_drift(SHUT);
        }
        Some(at) => drop(budgets.remove(at)),
        None => {}
    }
    Some(write(current, pool, &budgets, None))
}

fn write(current: &Current, pool: &Pool, budgets: &[Budget], record: Option<&Record>) -> Write {
    let mut patch = json!({"metadata": {"annotations": {names::GATE: record.map(to_text)}}});
    if budgets != pool.budgets {
        patch["spec"] = json!({"disruption": {"budgets": budgets}});
    }
    Write::merge("gate", Target::Pool(current.meta.name.clone()), &current.meta, patch)
}

/// Gives up our ownership of the list, which would make the user's next server-side apply conflict.
pub fn disown(current: &Current, pool: &Pool) -> Option<Write> {
    let removal = json!({"op": "remove", "path": format!("/metadata/managedFields/{}", pool.our_manager?)});
    Some(Write::new("gate", Target::Pool(current.meta.name.clone()), Op::Patch(guarded(&current.meta, [removal]))))
}

fn is_unheld(node: &Node) -> bool {
    node.annotation(karpenter::DO_NOT_DISRUPT) != Some("true")
}

/// Whether Karpenter would replace the claim if a budget let it.
fn is_wanted_by_karpenter(claim: &Claim) -> bool {
    !claim.is_leaving() && (foreign_drifted(claim).is_some() || claim.annotation(names::HANDOFF).is_some())
}

/// Whether a gate stands open on the claim.
pub(super) fn is_exposed(fleet: &Fleet, claim: &Claim) -> bool {
    let gate = fleet.snapshot.pool_of(claim).and_then(|(current, pool)| entry(current, pool));
    gate.is_some_and(|gate| gate.nodes != SHUT)
        && is_wanted_by_karpenter(claim)
        && fleet.snapshot.node_of(claim).is_some_and(is_unheld)
}

pub(crate) fn hold(node: &Node, held: bool) -> Write {
    let value = held.then(|| "true".to_owned());
    Write::annotate(
        "hold",
        Target::Node(node.meta.name.clone()),
        &node.meta,
        [(karpenter::DO_NOT_DISRUPT, value.clone()), (names::HELD, value)],
    )
}

pub(super) fn plan(fleet: &Fleet, plan: &mut Plan) {
    let snapshot = fleet.snapshot;
    // A policy that we cannot read may well want its gate.
    let may_release = !snapshot.policies.iter().any(|policy| policy.unreadable);
    let mut claims = BTreeMap::<&str, Vec<&Claim>>::new();
    for claim in snapshot.claims.values() {
        claims.entry(claim.pool().unwrap_or_default()).or_default().push(claim);
    }

    let mut holds = Vec::new();
    let mut gated_nodes = std::collections::HashSet::new();
    for (current, pool) in snapshot.pools().filter(|(current, _)| current.defect.is_none()) {
        let name = &current.meta.name;
        let claims = claims.get(&**name).map_or(&[][..], Vec::as_slice);
        let write = if fleet.all_paused() || fleet.gate_keepers(name).next().is_some() {
            plan.gates.insert(name.clone(), entry(current, pool).is_some());
            gated_nodes.extend(claims.iter().filter_map(|claim| Some(&snapshot.node_of(claim)?.meta.name)));
            set(current, pool, &work(fleet, (current, pool), claims, &mut holds).to_string())
        } else {
            remove(current, pool).filter(|_| may_release).map(|write| {
                let released = claims
                    .iter()
                    .filter(|claim| foreign_drifted(claim).is_some() && claim.annotation(names::HANDOFF).is_none())
                    .count();
                let declared = record(current).is_some_and(|record| record.declared) || pool.declares_gate;
                write.noting([Note::normal(
                    "GateRemoved",
                    if declared {
                        format!("the shut budget that you declare stays, and holds {released} drifted nodes")
                    } else {
                        format!("this releases {released} drifted nodes to Karpenter")
                    },
                )])
            })
        };
        plan.writes.extend(write.or_else(|| disown(current, pool)));
    }
    let leftovers = snapshot
        .nodes
        .values()
        .filter(|node| node.annotation(names::HELD).is_some() && !gated_nodes.contains(&node.meta.name));
    plan.writes.extend(holds.into_iter().chain(leftovers.filter(|_| may_release).map(|node| hold(node, false))));
}

/// Holds and releases one pool's Nodes, and returns how wide its gate should be.
fn work<'a>(
    fleet: &Fleet<'a>,
    (current, pool): (&Current, &Pool),
    claims: &[&'a Claim],
    holds: &mut Vec<Write>,
) -> usize {
    // Two policies can grant slots in one pool at the same moment, so the limit is applied here too.
    let under_way = claims.iter().filter(|claim| claim.is_leaving() && fleet.stored_slot(claim).is_some()).count();
    let room = fleet.strictest(&current.meta.name).map_or(0, |(limit, _)| limit.saturating_sub(under_way));
    let through: Vec<_> = claims
        .iter()
        .filter(|claim| !claim.is_leaving() && fleet.may_start(claim))
        .take(room)
        .map(|claim| &claim.meta.uid)
        .collect();
    let is_shut = entry(current, pool).is_some_and(|gate| gate.nodes == SHUT);
    // Holds also block consolidation, so they last only while nodes are in progress.
    let flowing = fleet.governed.iter().any(|governed| {
        let concerned =
            fleet.gate_keepers(&current.meta.name).any(|keeper| keeper.policy.meta.uid == governed.policy.meta.uid);
        governed.policy.status.rollout.slots.iter().any(|slot| concerned || slot.pool == *current.meta.name)
    });

    let (mut exposed, mut down) = (false, 0);
    for claim in claims {
        let node = fleet.snapshot.node_of(claim);
        let must_stay = is_wanted_by_karpenter(claim) && !through.contains(&&claim.meta.uid);
        // Karpenter counts these against every budget.
        down += usize::from(
            claim.is(karpenter::INITIALIZED) && (claim.is_leaving() || node.is_some_and(|node| !node.is_ready())),
        );
        let Some(node) = node.filter(|_| !claim.meta.deleting) else { continue };
        if must_stay && is_unheld(node) && !through.is_empty() {
            exposed = true;
            holds.push(hold(node, true));
        } else if node.annotation(names::HELD).is_some() && (!must_stay || (is_shut && !flowing)) {
            holds.push(hold(node, false));
        }
    }
    if through.is_empty() || exposed { 0 } else { through.len() + down }
}
