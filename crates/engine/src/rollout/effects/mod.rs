//! The writes that follow from the stored ledgers. Each compares what is wanted with what is there, so running it again
//! writes nothing.

pub mod gate;
pub(crate) mod hand_off;
pub(crate) mod holds;
pub(crate) mod provider_hash;
pub(crate) mod repair;
pub mod stops;
pub(crate) mod taint;

use std::collections::BTreeMap;

use foldhash::HashSet;
use nodedrift_api::{Claim, Text, policy::DriftPolicyStatus};

use self::gate::Gates;
use super::{fleet::Fleet, queue::Waits};
use crate::{
    karpenter::{gate::Gate, handoff::HandOff},
    observe::Feed,
    write::Write,
};

/// Every write of a plan, the most urgent first. `cleared` are the UIDs of the claims that may start.
pub(super) fn writes(
    fleet: &Fleet,
    cleared: &HashSet<Text>,
    ledgers: Vec<Write>,
    statuses: &BTreeMap<Text, DriftPolicyStatus>,
    waits: &Waits,
) -> (Vec<Write>, Gates) {
    // A halt that a restart would forget must not wait behind all that follows from it.
    let (mut writes, ledgers): (Vec<_>, Vec<_>) = ledgers.into_iter().partition(Write::is_halt);
    let (gates, gate::Writes { urgent, narrow, mut wide, holds }) = gate::plan(fleet, cleared);
    writes.extend(urgent);
    for claim in fleet.snapshot.claims.values().filter(|claim| !claim.meta.deleting) {
        if let Some(write) = hand_off::write(fleet, cleared, claim).or_else(|| provider_hash::write(fleet, claim)) {
            let is_wide = holds::is_to_start(fleet, cleared, claim)
                && fleet.stored_slot(claim).is_some_and(|(scope, _)| fleet.takes_turns(scope));
            if is_wide { &mut wide } else { &mut writes }.push(write);
        }
        repair::plan(fleet, cleared, claim, &mut writes);
    }
    writes.extend(stops::keep_on_pools(fleet, statuses));
    writes.extend(stops::writes(fleet.snapshot));
    writes.extend(fleet.scopes.iter().filter_map(stops::copy_halt));
    // A narrow rollout stands still until its write has gone, whereas a wide one has other nodes to get on with.
    let (wide_ledgers, ledgers): (Vec<_>, Vec<_>) = ledgers.into_iter().partition(Write::is_wide);
    let wide = wide.into_iter().map(Write::unhurried).collect();
    writes.extend([narrow, ledgers, wide, wide_ledgers].into_iter().flatten());
    writes.extend(repair::release_orphans(fleet.snapshot));
    writes.extend(repair::preparations(fleet, statuses, waits));
    // Last, since there may be thousands of each.
    writes.extend(holds);
    writes.extend(holds::lift_strays(fleet));
    writes.extend(taint::writes(fleet, statuses, waits));
    (writes, gates)
}

/// What is safe while some feed is down: every open gate shuts, and a hand-off is taken back if its policy is stopped,
/// or if we could not see that it was.
pub(super) fn only_stop(fleet: &Fleet) -> Vec<Write> {
    let snapshot = fleet.snapshot;
    let gates = snapshot.pools().filter_map(|(_, pool)| match Gate::of(pool) {
        Gate::Open(_) => gate::shut_blindly(pool),
        Gate::Lost => gate::set(pool, 0, fleet.now),
        Gate::Absent if fleet.all_paused => gate::set(pool, 0, fleet.now),
        Gate::Absent | Gate::Shut => None,
    });
    let sees_pauses = snapshot.is_known(&Feed::Policies) && snapshot.is_known(&Feed::ConfigMap);
    let is_stopped = |claim: &&Claim| {
        let mut others = fleet.gate_keepers(claim.pool().unwrap_or_default());
        !sees_pauses
            || others.any(|keeper| keeper.closed.is_some())
            || fleet.selecting(claim).any(|peer| peer.pause.is_some())
            || fleet.stored_slot(claim).is_none_or(|(scope, _)| scope.closed.is_some())
    };
    let claims = snapshot.claims.values().filter(|claim| !claim.meta.deleting && HandOff::of(claim).is_recorded());
    gates.chain(claims.filter(is_stopped).filter_map(|claim| hand_off::stop(fleet, claim))).collect()
}
