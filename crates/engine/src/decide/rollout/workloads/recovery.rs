//! Whether the workloads of one slot's node are back, so that the node is done.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{
    Pod,
    ledger::{Ledger, Method, Phase, Slot},
    progress::WatchedWorkload,
};

use super::review::{has_failed, verdict};
use crate::{
    decide::rollout::fleet::Fleet,
    observe::{
        Policy, Probe, Probes, Unsurveyed,
        census::{Ailing, Census, Symptom, Tally, is_daemon_set, revision_of, workload_of},
    },
};

/// How long a controller gets to make a new pod, before a missing one is taken to be no longer wanted.
const SETTLE: SignedDuration = SignedDuration::from_secs(10);
/// How often a workload is counted while a node waits for it to recover.
const RECOUNT: SignedDuration = SignedDuration::from_secs(2);

/// Whether a DaemonSet's pod was broken before, or comes from a deploy since, so that it says nothing of its node.
pub(crate) fn is_excused(ledger: &Ledger, slot: &Slot, pod: &Pod) -> bool {
    let watched = workload_of(pod).and_then(|name| ledger.workloads.get(&name));
    watched.is_some_and(|watched| watched.excused.contains(&slot.claim) || watched.revision != revision_of(pod))
}

/// Whether its only unready pods are those of a scale-up since the node was done. They are watched, and not waited for.
fn only_grows(watched: &WatchedWorkload, tally: &Tally, slot: &Slot) -> bool {
    tally.ready >= watched.ready
        && tally.ailing.values().all(|ailing| ailing.symptom == Symptom::Unready && ailing.since > slot.since)
}

/// Whether a pod that was missing at that time may merely not have been made yet.
fn may_yet_come(slot: &Slot, at: Timestamp) -> bool {
    slot.phase == Phase::Verifying && at < slot.since + SETTLE
}

/// Describes the crash, if one of these pods belongs to a watched DaemonSet and crashes.
pub(crate) fn crashing_daemon<'a>(ledger: &Ledger, daemons: impl Iterator<Item = &'a Pod>) -> Option<String> {
    let mut watched =
        daemons.filter_map(|pod| Some((workload_of(pod).filter(|name| ledger.workloads.contains_key(name))?, pod)));
    watched.find_map(|(name, pod)| {
        let crash = Ailing::of(pod).filter(|ailing| ailing.symptom == Symptom::Crashing)?;
        Some(crash.describe(&name, &pod.node_name))
    })
}

pub(crate) enum Recovery {
    Done,
    Waiting(Option<String>),
    Failed(String),
}

fn by_census(name: &str, watched: &WatchedWorkload, census: Option<&Census>, slot: &Slot) -> Recovery {
    let Some(Census { at, found }) = census else { return Recovery::Waiting(slot.note.clone()) };
    match found {
        Err(cause) => Recovery::Waiting(Some(cause.clone())),
        Ok(tally) if watched.worse_since.is_some() && !only_grows(watched, tally, slot) => {
            Recovery::Waiting(tally.ailing.iter().next_back().map(|(node, ailing)| ailing.describe(name, node)))
        }
        Ok(tally) if tally.ready < watched.ready && may_yet_come(slot, *at) => Recovery::Waiting(slot.note.clone()),
        Ok(_) => Recovery::Done,
    }
}

/// Whether the workloads that the slot's node ran are back, going by looks taken at `since` or later.
pub(crate) fn recovery(
    fleet: &Fleet,
    policy: &Policy,
    ledger: &Ledger,
    slot: &Slot,
    since: Timestamp,
    probes: &mut Probes,
) -> Recovery {
    let (Some(timeout), Unsurveyed::Unknown) = (policy.workload_timeout, fleet.observations.unsurveyed) else {
        return Recovery::Done;
    };
    let ran: BTreeMap<_, _> =
        ledger.workloads.iter().filter(|(_, watched)| watched.claims.contains(&slot.claim)).collect();
    // Before the DaemonSets, so that the pods of both are asked for at once.
    let mut pending = None;
    for (name, watched) in ran.iter().filter(|(name, _)| !is_daemon_set(name)) {
        let census = fleet.observations.censuses.get(*name).filter(|census| census.at >= since);
        let Recovery::Waiting(note) = by_census(name, watched, census, slot) else { continue };
        pending.get_or_insert(note);
        if census.is_none_or(|census| census.at + RECOUNT <= fleet.now) {
            probes.awaited.insert((*name).clone());
        }
    }
    let successor = slot.successor.as_deref().or((slot.method == Method::Repair).then_some(&slot.claim));
    let node = successor.and_then(|name| fleet.snapshot.node_of(fleet.snapshot.claims.get(&name.into())?));
    if let (Some(node), true) = (node, ran.keys().any(|name| is_daemon_set(name))) {
        probes.want(node, Probe::Pods);
        let Some((at, pods)) = fleet.observations.pods(&node.meta.name).filter(|(at, _)| *at >= since) else {
            return Recovery::Waiting(slot.note.clone());
        };
        let daemons = pods.iter().filter(|pod| pod.is_daemon() && !is_excused(ledger, slot, pod));
        let ailing =
            daemons.filter_map(|pod| Some((workload_of(pod).filter(|name| ran.contains_key(name))?, Ailing::of(pod)?)));
        if let Some((name, ailing)) = ailing.max_by_key(|(_, ailing)| ailing.symptom) {
            return if has_failed(&ailing, slot.since, timeout, fleet.now) {
                Recovery::Failed(verdict(&ailing, &name, &node.meta.name, timeout))
            } else {
                Recovery::Waiting(Some(ailing.describe(&name, &node.meta.name)))
            };
        }
        let is_absent = |name: &str| pods.iter().all(|pod| workload_of(pod).as_deref() != Some(name));
        if may_yet_come(slot, at) && ran.keys().any(|name| is_daemon_set(name) && is_absent(name)) {
            return Recovery::Waiting(slot.note.clone());
        }
    }
    pending.map_or(Recovery::Done, Recovery::Waiting)
}
