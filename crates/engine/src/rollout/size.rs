//! Roughly how many bytes a ledger takes as it is stored.

use nodedrift_api::ledger::{Ledger, Slot};

/// What slots and workloads may take. With its other fields, a policy stays under half of the 1.5 MiB that etcd takes.
pub(super) const MOST: usize = 550_000;

pub(super) fn of(ledger: &Ledger) -> usize {
    of_workloads(ledger) + ledger.slots.iter().map(of_slot).sum::<usize>()
}

/// The most that it can grow to, apart from its note.
pub(super) fn of_slot(slot: &Slot) -> usize {
    let texts = [&slot.claim, &slot.claim, &slot.uid, &slot.node, &slot.pool, &slot.zone, &slot.goal];
    240 + texts.into_iter().chain(&slot.reasons).chain(&slot.tolerated).map(|text| of_text(text)).sum::<usize>()
}

pub(super) fn of_workloads(ledger: &Ledger) -> usize {
    let claims = ledger.workloads.values().flat_map(|watched| watched.claims.iter().chain(&watched.excused));
    ledger.workloads.keys().map(|name| of_workload(name)).chain(claims.map(|claim| of_text(claim))).sum()
}

/// Apart from the claims that it names.
pub(super) fn of_workload(name: &str) -> usize {
    name.len() + 200
}

pub(super) fn of_text(text: &str) -> usize {
    text.len() + 3
}
