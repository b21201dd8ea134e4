//! What we remember of holds and gates from one plan to the next. Karpenter reads Nodes and pools through two watches,
//! and either may trail the other. Nothing tells how far, so we wait. A restart only makes us wait again.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{Meta, Text};

use super::snapshot::Snapshot;
use crate::karpenter::{Hold, Pool, gate::Gate};

/// How long Karpenter is given to see what we have seen.
const LAG: SignedDuration = SignedDuration::from_secs(20);

type Since = HashMap<Text, Timestamp>;

/// A gate that a plan wants to be there.
#[derive(Clone, Debug)]
pub struct WantedGate {
    pub state: Gate,
    pub opening: Option<Opening>,
    /// The pool's Nodes whose holds are to be lifted, which may happen before we see it.
    pub lifting: Vec<Text>,
}

/// A write that opens a gate. It may land though we never hear its answer.
#[derive(Clone, Copy, Debug)]
pub struct Opening {
    /// The version of the pool that it is conditional on. Any later one shows what came of it.
    pub version: u64,
    /// When the gate has shut by itself, at the latest.
    pub until: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct Sightings {
    held: Since,
    not_open: Since,
    openings: HashMap<Text, Opening>,
    /// The UID of each pool whose gate we have seen, and still want.
    gated: HashMap<Text, Text>,
    /// When we first looked.
    pub(crate) began: Option<Timestamp>,
}

fn carried_over<'a>(old: &Since, names: impl Iterator<Item = &'a Text>, now: Timestamp) -> Since {
    names.map(|name| (name.clone(), old.get(name).copied().unwrap_or(now))).collect()
}

impl Sightings {
    /// To be called before each plan.
    pub fn update(&mut self, snapshot: &Snapshot, now: Timestamp) {
        let held = snapshot.nodes.values().filter(|node| Hold::of(node) != Hold::None);
        self.held = carried_over(&self.held, held.map(|node| &node.meta.name), now);
        let gates: Vec<_> = snapshot.pools().map(|(_, pool)| (&pool.meta, Gate::of(pool))).collect();
        self.openings.retain(|_, opening| now < opening.until);
        let may_have_opened = |pool: &Meta| self.openings.get(&pool.name).is_some_and(|it| it.version == pool.version);
        let not_open = gates.iter().filter(|(pool, gate)| !matches!(gate, Gate::Open(_)) && !may_have_opened(pool));
        self.not_open = carried_over(&self.not_open, not_open.map(|(pool, _)| &pool.name), now);
        let gated = gates.iter().filter(|(_, gate)| gate.is_in_place());
        self.gated.extend(gated.map(|(pool, _)| (pool.name.clone(), pool.uid.clone())));
        self.began.get_or_insert(now);
    }

    /// To be called after each whole plan, with the gates that it wants.
    pub fn planned(&mut self, gates: &BTreeMap<Text, WantedGate>) {
        self.openings.extend(gates.iter().filter_map(|(pool, gate)| Some((pool.clone(), gate.opening?))));
        for node in gates.values().flat_map(|gate| &gate.lifting) {
            self.held.remove(node);
        }
        self.gated.retain(|pool, _| gates.contains_key(pool));
    }

    /// Whether another writer has removed our record along with the gate, as `kubectl replace` does.
    pub(crate) fn gate_has_vanished(&self, pool: &Pool) -> bool {
        Gate::of(pool) == Gate::Absent && self.gated.get(&pool.meta.name) == Some(&pool.meta.uid)
    }

    pub(crate) fn karpenter_sees_hold(&self, node: &Text, now: Timestamp) -> bool {
        self.held.get(node).is_some_and(|since| now >= *since + LAG)
    }

    pub(crate) fn karpenter_may_see_gate_open(&self, pool: &Text, now: Timestamp) -> bool {
        self.not_open.get(pool).is_none_or(|since| now < *since + LAG)
    }
}
