//! Sets each pool's gate. It opens only once every Node that has no slot is held, and with a deadline at which
//! Karpenter takes it as shut again. So if we die, the holds keep the Nodes that there are, and the deadline keeps
//! those that come later.

use std::{collections::BTreeMap, hash::BuildHasher, time::Duration};

use foldhash::{HashSet, quality::FixedState};
use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{Claim, Text, names};
use serde_json::json;

use super::holds::{self, Holds};
use crate::{
    karpenter::{
        Consolidation, Pool,
        budget::Budget,
        gate::{DECLARATION, Gate, GateRecord, OPEN_AT_MOST, SHUT, gate_record, is_restored, position},
        handoff::HandOff,
    },
    observe::Feed,
    rollout::fleet::Fleet,
    value::{MissingReason, to_text},
    write::{Event, EventReason, MergePatch, Op, Purpose, SpecPatch, Target, Write, remove, replace, test},
};

/// Over how many seconds of each minute the pools move their deadlines. Hundreds at once would hold up every other write.
const STAGGER: u64 = 20;

/// More than the holds that one further node of a rollout needs.
const FEW: usize = 5;

/// What a plan knows of the gates.
#[derive(Clone, Debug, Default)]
pub struct Gates {
    /// The pools that should have one, and what they have now.
    pub states: BTreeMap<Text, Gate>,
    /// The pools whose gates are open for a wide rollout, so that no write to them is urgent.
    pub unhurried: HashSet<Text>,
}

#[derive(Default)]
pub(super) struct Writes {
    /// These shut a gate, or put it in place.
    pub urgent: Vec<Write>,
    /// These let nodes of narrow rollouts start, and those of wide ones.
    pub narrow: Vec<Write>,
    pub wide: Vec<Write>,
    /// There may be thousands of these.
    pub holds: Vec<Write>,
}

/// It is a whole minute, so it lies 10 to 90 seconds ahead, and moves once a minute.
fn deadline(pool: &Pool, now: Timestamp) -> Budget {
    let later = FixedState::default().hash_one(&*pool.meta.name) % STAGGER;
    Budget::deadline(now + OPEN_AT_MOST - Duration::from_secs(later))
}

/// Sets the gate's entry, making it if need be. A width of 0 shuts it. `None` if it is as wanted, or cannot be had.
pub fn set(pool: &Pool, width: usize, now: Timestamp) -> Option<Write> {
    let old = gate_record(pool);
    set_for(pool, (width, pool.is_frozen), old.as_ref(), old.as_ref().and_then(|old| old.uid.clone()), now)
}

fn set_for(
    pool: &Pool,
    (width, is_frozen): (usize, bool),
    old: Option<&GateRecord>,
    uid: Option<Text>,
    now: Timestamp,
) -> Option<Write> {
    if !pool.is_editable() {
        return None;
    }
    let nodes = &width.to_string();
    let found = position(old.unwrap_or(&GateRecord::default()), pool);
    let mut budgets = pool.budgets.clone();
    match found {
        Some(at) => budgets[at] = Budget::for_drift(nodes),
        None => budgets.push(Budget::for_drift(nodes)),
    }
    // A shut entry that we did not put there, or that a sync put back, is the user's.
    let declared = found.is_some_and(|at| {
        old.is_none_or(|old| old.declared || pool.declares_gate || old.nodes != pool.budgets[at].nodes)
    });
    let lookalikes = budgets.iter().filter(|budget| **budget == Budget::for_drift(nodes)).count() - 1;
    let is_lost = old.is_some() && found.is_none();
    // If it moved with each removal, a writer that undoes ours at once would never be seen to repeat itself.
    let is_stale = |removed: Timestamp| now.duration_since(removed) > SignedDuration::from_hours(1);
    let removed = match old.and_then(|old| old.removed) {
        _ if declared => None,
        removed if is_lost && removed.is_none_or(is_stale) => Some(now),
        removed => removed,
    };
    let new = GateRecord { nodes: nodes.clone(), declared, lookalikes, uid, removed };
    let deadline = (width > 0).then(|| deadline(pool, now));
    if budgets == pool.budgets && deadline == pool.deadline && is_frozen == pool.is_frozen && old == Some(&new) {
        return None;
    }
    let restored = is_lost.then(|| {
        Event::warning(
            EventReason::GateRestored,
            format!("another writer removed the gate; add {DECLARATION} to the budgets in your manifest"),
        )
    });
    let write = write(pool, budgets, (deadline, is_frozen), Some(&new)).with_events(restored);
    Some(Write { releases: (width > 0).then_some(pool.meta.version), ..write })
}

/// Shuts an open gate, even if our view of the pool's other fields is stale.
pub(super) fn shut_blindly(pool: &Pool) -> Option<Write> {
    let record = gate_record(pool)?;
    let at = position(&record, pool)?;
    let entry = ["spec", "disruption", "budgets", &at.to_string()];
    let (shut, annotation) = (Budget::for_drift(SHUT), ["metadata", "annotations", names::GATE]);
    let lookalikes = pool.budgets.iter().filter(|budget| **budget == shut).count();
    let patch = vec![
        test(&annotation, &pool.meta.annotations.get(names::GATE)),
        test(&entry, &pool.budgets[at]),
        replace(&entry, &shut),
        replace(&annotation, &to_text(&GateRecord { nodes: SHUT.to_owned(), lookalikes, ..record })),
    ];
    Some(Write::new(Purpose::Gate, Target::Pool(pool.meta.name.clone()), Op::Patch(json_patch::Patch(patch))))
}

/// Takes our entry away, or leaves it shut if the user declares it.
pub(crate) fn take_away(pool: &Pool) -> Option<Write> {
    pool.meta.annotations.get(names::GATE)?;
    let (record, mut budgets) = (gate_record(pool).unwrap_or_default(), pool.budgets.clone());
    match position(&record, pool) {
        Some(at) if record.declared || pool.declares_gate || budgets[at].nodes != record.nodes => {
            budgets[at] = Budget::for_drift(SHUT);
        }
        Some(at) => drop(budgets.remove(at)),
        None => {}
    }
    Some(write(pool, budgets, (None, false), None))
}

fn write(
    pool: &Pool,
    mut budgets: Vec<Budget>,
    (deadline, is_frozen): (Option<Budget>, bool),
    record: Option<&GateRecord>,
) -> Write {
    let is_changed = budgets != pool.budgets || deadline != pool.deadline || is_frozen != pool.is_frozen;
    budgets.extend(deadline.into_iter().chain(is_frozen.then(Budget::freeze)));
    let spec = is_changed.then(|| SpecPatch::Disruption { budgets: json!(budgets) });
    let patch = MergePatch::annotations([(names::GATE, record.map(to_text))]).with_spec(spec);
    Write::merge(Purpose::Gate, Target::Pool(pool.meta.name.clone()), &pool.meta, patch)
}

/// Gives up our ownership of the list, which would make the user's next server-side apply conflict. Karpenter answers
/// the write before it in the pool's status, so this must not depend on the pool's version.
pub fn disown(pool: &Pool) -> Option<Write> {
    let at = pool.our_manager?.to_string();
    let patch = vec![
        test(&["metadata", "managedFields", &at, "manager"], &names::NODEDRIFT),
        remove(&["metadata", "managedFields", &at]),
    ];
    Some(Write::new(Purpose::Gate, Target::Pool(pool.meta.name.clone()), Op::Patch(json_patch::Patch(patch))))
}

/// What the pool's gate should be, which is now in this `state`.
fn wish(fleet: &Fleet, pool: &Pool, state: Gate, holds: &Holds) -> Gate {
    let snapshot = fleet.snapshot;
    if fleet.gate_keepers(&pool.meta.name).next().is_some() && holds.starting > 0 && holds.exposed == 0 {
        // Karpenter counts these against every budget.
        Gate::Open(holds.starting + fleet.claims_in(&pool.meta.name).iter().filter(|it| fleet.is_down(it)).count())
    } else if fleet.all_paused || fleet.is_gated(&pool.meta.name) {
        Gate::Shut
    } else if !snapshot.is_live(&Feed::Policies)
        || snapshot.policies.iter().any(|policy| policy.unreadable || policy.selector.flaw().is_some())
        || is_restored(pool)
    {
        // A policy that gates it may be unreadable, or yet to be restored.
        if state == Gate::Absent { Gate::Absent } else { Gate::Shut }
    } else {
        Gate::Absent
    }
}

pub(super) fn plan(fleet: &Fleet, cleared: &HashSet<Text>) -> (Gates, Writes) {
    let (mut gates, mut writes, mut on_nodes) = (Gates::default(), Writes::default(), Vec::new());
    for (template, pool) in fleet.snapshot.pools() {
        let (name, state) = (&pool.meta.name, Gate::of(pool));
        if template.defect.as_ref().is_some_and(|defect| defect.reason != MissingReason::KeyUnavailable) {
            continue;
        }
        let mut holds = holds::of_pool(fleet, cleared, pool);
        let next = wish(fleet, pool, state, &holds);
        let is_wide = fleet.gate_keepers(name).any(|keeper| fleet.takes_turns(keeper));
        let width = match (state, next) {
            // Its next node would widen it again within seconds, and the holds say which may go. So it narrows only along
            // with its deadline.
            (Gate::Open(now), Gate::Open(width)) if is_wide && pool.deadline == Some(deadline(pool, fleet.now)) => {
                width.max(now)
            }
            (_, Gate::Open(width)) => width,
            _ => 0,
        };
        // Consolidation would trade good nodes for ones of the change that halted.
        let is_frozen = pool.consolidation == Consolidation::WhenUnderutilized && fleet.is_halted(name);
        let write = if next == Gate::Absent {
            take_away(pool).map(|write| write.with_events([removal(pool, fleet.claims_in(name))]))
        } else if fleet.gate_keepers(name).next().is_some() {
            let old = gate_record(pool)
                .or_else(|| fleet.observations.sightings.gate_has_vanished(pool).then(GateRecord::default));
            set_for(pool, (width, is_frozen), old.as_ref(), Some(pool.meta.uid.clone()), fleet.now)
        } else {
            let old = gate_record(pool);
            set_for(pool, (width, is_frozen), old.as_ref(), old.as_ref().and_then(|old| old.uid.clone()), fleet.now)
        };
        gates.states.extend((next != Gate::Absent && pool.is_editable()).then(|| (name.clone(), state)));
        let queue = if width == 0 || !state.is_in_place() {
            &mut writes.urgent
        } else if is_wide {
            gates.unhurried.insert(name.clone());
            &mut writes.wide
        } else {
            &mut writes.narrow
        };
        queue.extend(write.or_else(|| disown(pool)));
        if width > 0 && state.is_in_place() {
            // A node's start also waits for its own hold to go.
            queue.append(&mut holds.lifted);
        }
        holds.placed.append(&mut holds.lifted);
        let is_bulk = holds.placed.len() > FEW;
        on_nodes.extend(holds.placed.into_iter().map(|write| (is_bulk, write)));
    }
    // A pool that needs few writes does not wait for the thousands of others. Then drifted Nodes are held first, and a
    // canary is protected before the holds around it go.
    on_nodes.sort_by_key(|(is_bulk, write)| (*is_bulk, write.releases.is_some(), write.purpose));
    (gates, Writes { holds: on_nodes.into_iter().map(|(_, write)| write).collect(), ..writes })
}

fn removal(pool: &Pool, claims: &[&Claim]) -> Event {
    let released = claims.iter().filter(|claim| HandOff::of(claim) == HandOff::Unneeded).count();
    let message = if gate_record(pool).is_some_and(|record| record.declared) || pool.declares_gate {
        format!("the shut budget that you declare stays, and holds {released} drifted nodes")
    } else {
        format!("this releases {released} drifted nodes to Karpenter")
    };
    Event::normal(EventReason::GateRemoved, message)
}
