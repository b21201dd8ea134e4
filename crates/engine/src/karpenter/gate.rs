//! The gate is one extra `Drifted` budget on a pool. This tells our entry from the user's, which are never changed.

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{Claim, Meta, Text, names};
use serde::{Deserialize, Serialize};

use super::{budget::Budget, drifted::karpenters_drifted, handoff::HandOff, pool::Pool};

pub(crate) const SHUT: &str = "0";

/// The shut entry, as a user would put it in a manifest.
pub(crate) const DECLARATION: &str = r#"{nodes: "0", reasons: [Drifted]}"#;

/// How far ahead an open gate's deadline may be.
pub(crate) const OPEN_AT_MOST: SignedDuration = SignedDuration::from_secs(90);

/// How long after another writer removed the gate we expect it to do so again.
const CONTESTED_FOR: SignedDuration = SignedDuration::from_hours(24);

/// The `nodedrift.dev/gate` annotation, which says which entry of the list is ours.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct GateRecord {
    /// What we last set it to.
    pub nodes: String,
    /// The user declares the shut entry, so it stays when we go.
    pub declared: bool,
    /// How many of the user's entries looked the same as ours.
    #[serde(rename = "twins")]
    pub lookalikes: usize,
    /// The pool's UID when a policy last gated it. Another UID means that the pool was restored from a backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<Text>,
    /// When another writer last removed our entry, to within an hour.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removed: Option<Timestamp>,
}

pub(crate) fn gate_record(pool: &Pool) -> Option<GateRecord> {
    pool.meta.annotations.json(names::GATE)
}

/// Where our entry is. After a sync has reset the list, that is the declared shut entry.
pub(crate) fn position(record: &GateRecord, pool: &Pool) -> Option<usize> {
    let like = |nodes: &str| -> Vec<usize> {
        pool.budgets
            .iter()
            .enumerate()
            .filter(|(_, budget)| **budget == Budget::for_drift(nodes))
            .map(|(at, _)| at)
            .collect()
    };
    let as_left = like(&record.nodes);
    if as_left.len() > record.lookalikes { as_left.last().copied() } else { like(SHUT).pop() }
}

/// The gate's entry, if the pool has one.
pub fn entry(pool: &Pool) -> Option<&Budget> {
    pool.budgets.get(position(&gate_record(pool)?, pool)?)
}

/// The pool's budgets without the gate.
pub fn users_budgets(pool: &Pool) -> impl Iterator<Item = &Budget> {
    let ours = gate_record(pool).and_then(|record| position(&record, pool));
    pool.budgets.iter().enumerate().filter(move |(at, _)| Some(*at) != ours).map(|(_, budget)| budget)
}

/// Those of them that limit drift now.
pub(crate) fn limits_in_force(pool: &Pool, now: Timestamp) -> impl Iterator<Item = &Budget> {
    users_budgets(pool).filter(move |budget| budget.limits_drift() && budget.is_active(now))
}

/// The state of a pool's gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Absent,
    /// A sync has removed our entry from the budgets.
    Lost,
    Shut,
    /// Karpenter may have this many of the pool's nodes down at once.
    Open(usize),
}

impl Gate {
    pub fn of(pool: &Pool) -> Self {
        match entry(pool).map(|budget| budget.allows(1)) {
            None if pool.meta.annotations.has(names::GATE) => Self::Lost,
            None => Self::Absent,
            Some(0) => Self::Shut,
            Some(width) => Self::Open(width),
        }
    }

    pub fn is_in_place(self) -> bool {
        matches!(self, Self::Shut | Self::Open(_))
    }
}

/// Whether all that differs is what we ourselves write as we open and shut the gate.
pub fn has_only_moved(old: &Pool, new: &Pool) -> bool {
    let without_gate = |pool: &Pool| {
        entry(pool).zip(gate_record(pool)).filter(|(entry, record)| entry.nodes == record.nodes)?;
        let annotations = pool.meta.annotations.iter().filter(|(key, _)| *key != names::GATE).collect();
        let meta = Meta { version: 0, generation: 0, annotations, ..pool.meta.clone() };
        let budgets = users_budgets(pool).cloned().collect();
        Some(Pool { meta, budgets, deadline: None, our_manager: None, ..pool.clone() })
    };
    without_gate(old).is_some_and(|old| without_gate(new) == Some(old))
}

/// Whether another writer has lately removed our entry, so that it may be gone at any moment.
pub(crate) fn is_contested(pool: &Pool, now: Timestamp) -> bool {
    let removed = gate_record(pool).and_then(|record| record.removed);
    Gate::of(pool) == Gate::Lost || removed.is_some_and(|removed| now.duration_since(removed) < CONTESTED_FOR)
}

/// Whether Karpenter would replace the claim if a budget let it.
pub(crate) fn is_wanted_by_karpenter(claim: &Claim) -> bool {
    !claim.is_leaving() && (karpenters_drifted(claim).is_some() || HandOff::of(claim).is_recorded())
}

/// Whether the gate came back from a backup, and no policy has claimed it since. Its policy may be yet to come.
pub(crate) fn is_restored(pool: &Pool) -> bool {
    gate_record(pool).and_then(|record| record.uid).is_some_and(|uid| uid != pool.meta.uid)
}
