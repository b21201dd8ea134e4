//! Which workloads a rollout watches, and how healthy each was before. What it stores of them is bounded.

use std::collections::HashSet;

use jiff::Timestamp;
use nodedrift_api::{
    Claim,
    ledger::{Ledger, Slot},
    progress::WatchedWorkload,
};

use crate::{
    decide::rollout::fleet::Fleet,
    observe::{
        Policy, Probes,
        census::{Resident, is_daemon_set},
    },
};

/// Per node. A kubelet runs 110 pods unless told otherwise.
const MOST_PER_NODE: usize = 110;

/// Of those that no node in progress ran. They are watched for a late crash.
const MOST_RELEASED: usize = 200;

pub(crate) type Baselines = Vec<(String, WatchedWorkload)>;

/// The workloads on the claim's Node that would be watched.
fn residents<'a>(
    fleet: &Fleet<'a>,
    policy: &Policy,
    claim: &Claim,
) -> impl Iterator<Item = (&'a String, &'a Resident)> + use<'a> {
    let survey = policy.workload_timeout.and_then(|_| fleet.observations.surveys.get(&claim.node_name));
    survey
        .and_then(|survey| survey.found.as_ref().ok())
        .into_iter()
        .flat_map(|found| &found.workloads)
        .take(MOST_PER_NODE)
}

/// Asks for what [`baselines`] needs.
pub(crate) fn ask_for_censuses(fleet: &Fleet, policy: &Policy, claim: &Claim, probes: &mut Probes) {
    for (name, _) in residents(fleet, policy, claim).filter(|(name, _)| !is_daemon_set(name)) {
        probes.workloads.insert(name.clone());
        probes.awaited.extend((!fleet.observations.censuses.contains_key(name)).then(|| name.clone()));
    }
}

/// How healthy the claim's workloads are now. The error says why that is not known yet.
pub(crate) fn baselines(
    fleet: &Fleet,
    policy: &Policy,
    claim: &Claim,
    probes: &mut Probes,
) -> Result<Baselines, String> {
    ask_for_censuses(fleet, policy, claim, probes);
    let baselines = residents(fleet, policy, claim).map(|(name, resident)| {
        let (ready, unwell, crashing) = if is_daemon_set(name) {
            (usize::from(resident.is_well), usize::from(!resident.is_well), 0)
        } else {
            let census =
                fleet.observations.censuses.get(name).ok_or("it is next, once its workloads have been counted")?;
            let tally = census.found.as_ref()?;
            (tally.ready - tally.shaky, tally.unready + tally.shaky, tally.crashing + tally.shaky)
        };
        Ok((
            name.clone(),
            WatchedWorkload {
                ready,
                unwell,
                crashing,
                revision: resident.revision.clone(),
                ..WatchedWorkload::default()
            },
        ))
    });
    baselines.collect()
}

/// Starts watching them for a slot. Returns how many bytes that adds to the status, at most.
pub(crate) fn watch(ledger: &mut Ledger, slot: &Slot, baselines: Baselines) -> usize {
    let mut bytes = 0;
    for (name, now) in baselines {
        bytes += slot.claim.len() + 3 + if ledger.workloads.contains_key(&name) { 0 } else { weight(&name) };
        let is_excused = is_daemon_set(&name) && now.unwell > 0;
        let watched = ledger.workloads.entry(name).or_insert_with(|| now.clone());
        if watched.claims.is_empty() && now.unwell <= watched.unwell {
            *watched = now;
        }
        watched.claims.push(slot.claim.clone());
        watched.excused.extend(is_excused.then(|| slot.claim.clone()));
        watched.released = None;
    }
    bytes
}

fn weight(name: &str) -> usize {
    name.len() + 200
}

pub(crate) fn bytes(ledger: &Ledger) -> usize {
    let claims = ledger
        .workloads
        .values()
        .flat_map(|watched| watched.claims.iter().chain(&watched.excused))
        .map(|claim| claim.len() + 3);
    ledger.workloads.keys().map(|name| weight(name)).chain(claims).sum()
}

/// Lets go of the workloads that no slot needs, once a late crash would have shown.
pub(crate) fn release(ledger: &mut Ledger, policy: &Policy, now: Timestamp) {
    let Some(timeout) = policy.workload_timeout else { return ledger.workloads.clear() };
    let in_progress: HashSet<_> = ledger.slots.iter().map(|slot| &slot.claim).collect();
    let mut released = 0;
    ledger.workloads.retain(|name, watched| {
        watched.claims.retain(|claim| in_progress.contains(claim));
        watched.excused.retain(|claim| in_progress.contains(claim));
        if !watched.claims.is_empty() {
            return true;
        }
        let since = *watched.released.get_or_insert(now);
        let stays = !is_daemon_set(name)
            && released < MOST_RELEASED
            && (now < since + timeout || watched.worse_since.is_some());
        released += usize::from(stays);
        stays
    });
}
