//! What we remember of holds and gates from one plan to the next. Karpenter reads Nodes and pools through two watches,
//! and either may trail the other. Nothing tells how far, so we wait. A restart only makes us wait again.

use std::collections::BTreeMap;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{Meta, Text};

use super::snapshot::Snapshot;
use crate::{
    karpenter::{
        Hold, Pool,
        gate::{Gate, OPEN_AT_MOST},
    },
    write::{Target, Write},
};

/// How long Karpenter is given to see what we have seen.
const LAG: SignedDuration = SignedDuration::from_secs(20);

type Since = HashMap<Text, Timestamp>;

/// A write that opens a gate or lifts a hold. It may land though we never hear its answer.
#[derive(Clone, Copy, Debug)]
struct Release {
    /// The version of the object that it is conditional on. Any later one shows what came of it.
    version: u64,
    sent: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct Sightings {
    held: Since,
    not_open: Since,
    releases: HashMap<Target, Release>,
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
        // By then a gate has shut by itself, and a watch that brings nothing has been made anew.
        self.releases.retain(|_, release| now < release.sent + OPEN_AT_MOST);
        let may_be_released =
            |target, meta: &Meta| self.releases.get(&target).is_some_and(|it| it.version == meta.version);
        let held = snapshot.nodes.values().filter(|node| Hold::of(node) != Hold::None).map(|node| &node.meta);
        let held = held.filter(|node| !may_be_released(Target::Node(node.name.clone()), node));
        self.held = carried_over(&self.held, held.map(|node| &node.name), now);
        let gates: Vec<_> = snapshot.pools().map(|(_, pool)| (&pool.meta, Gate::of(pool))).collect();
        let not_open = gates.iter().filter(|(pool, gate)| {
            !matches!(gate, Gate::Open(_)) && !may_be_released(Target::Pool(pool.name.clone()), pool)
        });
        self.not_open = carried_over(&self.not_open, not_open.map(|(pool, _)| &pool.name), now);
        let gated = gates.iter().filter(|(_, gate)| gate.is_in_place());
        self.gated.extend(gated.map(|(pool, _)| (pool.name.clone(), pool.uid.clone())));
        self.began.get_or_insert(now);
    }

    /// To be called after each whole plan, with the gates that it wants.
    pub fn planned(&mut self, gates: &BTreeMap<Text, Gate>) {
        self.gated.retain(|pool, _| gates.contains_key(pool));
    }

    /// To be called as each write leaves.
    pub fn sent(&mut self, write: &Write, now: Timestamp) {
        self.releases.extend(write.releases.map(|version| (write.target.clone(), Release { version, sent: now })));
    }

    /// Whether another writer has removed our record along with the gate, as `kubectl replace` does.
    pub(crate) fn gate_has_vanished(&self, pool: &Pool) -> bool {
        Gate::of(pool) == Gate::Absent && self.gated.get(&pool.meta.name) == Some(&pool.meta.uid)
    }

    pub(crate) fn is_held(&self, node: &Text) -> bool {
        self.held.contains_key(node)
    }

    pub(crate) fn karpenter_sees_hold(&self, node: &Text, now: Timestamp) -> bool {
        self.held.get(node).is_some_and(|since| now >= *since + LAG)
    }

    pub(crate) fn karpenter_may_see_gate_open(&self, pool: &Text, now: Timestamp) -> bool {
        self.not_open.get(pool).is_none_or(|since| now < *since + LAG)
    }
}
