//! Chooses which drifted nodes get a slot, and says why the others wait. A node gets one only after its pods have
//! been looked at, its agent is ready if it is a host, and every limit has room.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{
    Claim, Text,
    ledger::{Ledger, Method, Phase, Slot},
    names::kubernetes,
};

use super::{
    arrivals,
    blocked::{self, Clearance},
    cure, eligibility,
    fleet::Fleet,
    goal,
    image_age::date_images,
    order,
    readiness::{self, Readiness},
    records,
    room::{Candidate, Room},
    scope::PolicyScope,
    steps,
    wait::{Wait, WaitReason},
    workloads,
};
use crate::{
    karpenter::{Consolidation, Hold},
    observe::{Probe, Probes},
    write::{Event, EventReason},
};

/// How long a request that Karpenter does not start may keep other pools waiting.
const TURN: SignedDuration = SignedDuration::from_mins(2);
/// How many nodes behind an unchecked one have their pods looked at too, in case it is blocked.
const LOOKAHEAD: usize = 4;

/// How many of a policy's nodes wait for a first look at once. If all did, the first looks of a wide rollout would be
/// stale before the last were made, and other policies would wait behind them all.
fn most_unchecked(scope: &PolicyScope) -> usize {
    (scope.limit / 10).max(10)
}

type Waits = BTreeMap<Text, Wait>;
/// By pool, the next to go first.
type Queues<'a> = BTreeMap<&'a str, VecDeque<Candidate<'a>>>;

pub(crate) fn fill<'a>(
    fleet: &Fleet<'a>,
    scope: &PolicyScope<'a>,
    ledger: &mut Ledger,
    events: &mut Vec<Event>,
    probes: &mut Probes,
) -> Waits {
    date_images(fleet, scope, ledger);
    order::record(fleet, scope, ledger);
    let (candidates, mut waits) = sort_out(fleet, scope, ledger, probes);
    if candidates.is_empty() && waits.is_empty() && ledger.slots.is_empty() && ledger.halt.is_none() {
        // The rollout is over. What it cured is still watched.
        records::over(ledger, fleet.now);
        let Ledger { cured, images, resumed, proven, history, .. } = std::mem::take(ledger);
        *ledger = Ledger { cured, images, resumed, proven, history, ..Ledger::default() };
    }
    let still_to_do = waits.values().filter(|wait| wait.reason != WaitReason::ReasonNotSelected).count();
    events.extend(steps::advance(fleet, scope, ledger, &candidates, still_to_do));
    let mut room = Room::new(fleet, scope, ledger, &candidates);
    ledger.zone = choose_zone(scope, ledger, &room, &candidates, &waits);
    room.zone.clone_from(&ledger.zone);

    let (mut queues, mut passed_over) = (queue_up(fleet, candidates), Vec::new());
    let mut unchecked = HashSet::new();
    while let Some(pool) = next_pool(&queues, ledger, &room) {
        let Some(queue) = queues.get_mut(pool) else { break };
        let Some(candidate) = queue.pop_front() else { break };
        if room.obstacle(&candidate).is_some() {
            passed_over.push(candidate);
            continue;
        }
        let claim = candidate.claim;
        let checking = |pending| Wait::new(WaitReason::CheckingPods, pending);
        let baselines = match (&candidate.readiness, &candidate.clearance) {
            (Readiness::Preparing, _) | (Readiness::Unasked, Clearance::Clear) => {
                Err(readiness::preparing(fleet, claim))
            }
            (_, Clearance::Clear) => workloads::baselines(fleet, scope.policy, claim, probes).map_err(checking),
            _ => Err(checking("it is next, once its pods have been looked at".to_owned())),
        };
        if baselines.as_ref().is_err_and(|wait| wait.reason == WaitReason::CheckingPods) {
            look_at([&candidate].into_iter().chain(queue.iter().take(LOOKAHEAD)), fleet, scope, &mut unchecked, probes);
        }
        let slot = open_slot(candidate, &room, fleet.now);
        // A node keeps its place while it is looked at or prepares, which also bounds the downloads.
        room.take(&slot);
        match baselines {
            Ok(baselines) => {
                let verb = if slot.method == Method::Replace { "replacing" } else { "repairing" };
                events.push(Event::normal(
                    EventReason::NodeStarted,
                    format!("{verb} {} for {}", slot.claim, slot.reasons.join(", ")),
                ));
                probe(fleet, claim, Probe::Recheck, probes);
                room.bytes += workloads::watch(ledger, &slot, baselines);
                records::node_started(ledger, &slot);
                ledger.slots.push(slot);
            }
            Err(wait) => drop(waits.insert(claim.meta.name.clone(), wait)),
        }
    }
    // The next nodes are looked at while the last ones are verified, so that they can start the moment those are done.
    let finishing = ledger.slots.iter().filter(|slot| slot.phase == Phase::Verifying).count();
    let lacks_only_room =
        |candidate: &&Candidate| room.obstacle(candidate).is_some_and(|wait| wait.reason == WaitReason::MaxUnavailable);
    for candidate in passed_over.iter().filter(lacks_only_room).take(finishing) {
        look_at([candidate].into_iter(), fleet, scope, &mut unchecked, probes);
        workloads::ask_for_censuses(fleet, scope.policy, candidate.claim, probes);
    }
    make_way(fleet, scope, ledger, &room, &passed_over);
    waits.extend(
        passed_over.iter().filter_map(|candidate| Some((candidate.claim.meta.name.clone(), room.obstacle(candidate)?))),
    );
    arrivals::record(fleet, ledger);
    waits
}

fn probe(fleet: &Fleet, claim: &Claim, probe: Probe, probes: &mut Probes) {
    if let Some(node) = fleet.snapshot.node_of(claim) {
        probes.want(node, probe);
    }
}

/// Keeps the looks that these nodes have had fresh, and asks for new ones while `unchecked` has room.
fn look_at<'c, 'a: 'c>(
    candidates: impl Iterator<Item = &'c Candidate<'a>>,
    fleet: &Fleet,
    scope: &PolicyScope,
    unchecked: &mut HashSet<&'a Text>,
    probes: &mut Probes,
) {
    for Candidate { claim, clearance, .. } in candidates {
        if matches!(clearance, Clearance::Unchecked) {
            if unchecked.len() == most_unchecked(scope) {
                continue;
            }
            unchecked.insert(&claim.meta.name);
        }
        probe(fleet, claim, Probe::Candidate, probes);
    }
}

/// The drifted nodes without a slot: those that only need room, and why the others wait.
fn sort_out<'a>(
    fleet: &Fleet<'a>,
    scope: &PolicyScope<'a>,
    ledger: &Ledger,
    probes: &mut Probes,
) -> (Vec<Candidate<'a>>, Waits) {
    let closed = scope.closed_with(ledger, fleet.now);
    let in_progress: HashSet<_> = ledger.slots.iter().map(|slot| &*slot.uid).collect();
    let successors: HashSet<_> = ledger.slots.iter().filter_map(|slot| slot.successor.as_deref()).collect();
    let failed: HashSet<_> = ledger.failed.iter().map(String::as_str).collect();
    // One empty node that was passed over speaks for the others, or each in turn would hold up the pool.
    let passed_over = ledger.blocked.iter().filter(|(_, blocked)| blocked.cause == blocked::PASSES_OVER_EMPTY);
    let keep_empty: HashSet<_> =
        passed_over.filter_map(|(claim, _)| fleet.snapshot.claims.get(&claim.as_str().into())?.pool()).collect();
    let mut consider = |claim: &'a Claim| {
        let obstacle = eligibility::in_other_hands(fleet, &successors, claim)
            .or_else(|| fleet.binding(closed.as_ref(), claim).cloned());
        obstacle.or_else(|| fleet.shut_by_another(claim)).map_or(Ok(()), Err)?;
        if failed.contains(&*claim.meta.name) {
            return Err(Wait::new(WaitReason::Failed, "it failed before; `nodedrift resume` tries it again"));
        }
        let cure = cure::of(fleet, scope, ledger, claim)?;
        order::obstacle(fleet, scope.policy, claim, &cure.reasons).map_or(Ok(()), Err)?;
        if let Some(blocked) = ledger.blocked.get(&*claim.meta.name) {
            return Err(Wait::new(WaitReason::Blocked, &blocked.cause));
        }
        let readiness = match readiness::of(fleet, scope.policy, claim, &cure) {
            Readiness::Unable(cause) => return Err(Wait::new(WaitReason::CannotPrepare, cause)),
            readiness => readiness,
        };
        let wait = match blocked::clearance(fleet, scope.policy, claim, cure.method) {
            Clearance::Blocked(cause) => Wait::new(WaitReason::Blocked, cause),
            Clearance::Unreadable(cause) => Wait::new(WaitReason::InputMissing, cause),
            _ if claim.pool().is_some_and(|pool| keep_empty.contains(pool))
                && fleet.observations.is_empty(&claim.node_name) == Some(true) =>
            {
                Wait::new(WaitReason::Blocked, blocked::PASSES_OVER_EMPTY)
            }
            clearance => {
                let (pool, zone) = (
                    claim.pool().unwrap_or_default(),
                    fleet.snapshot.label(claim, kubernetes::ZONE).unwrap_or_default(),
                );
                return Ok(Candidate { claim, cure, pool, zone, goal: goal::of(fleet, claim), clearance, readiness });
            }
        };
        probe(fleet, claim, Probe::Recheck, probes);
        Err(wait)
    };

    let (mut candidates, mut waits) = (Vec::new(), Waits::new());
    for &claim in
        scope.members.iter().filter(|claim| fleet.is_drifted(claim) && !in_progress.contains(&*claim.meta.uid))
    {
        match consider(claim) {
            Ok(candidate) => candidates.push(candidate),
            Err(wait) => drop(waits.insert(claim.meta.name.clone(), wait)),
        }
    }
    (candidates, waits)
}

/// The oldest goes first. So does an empty node that we hold, since it would otherwise be gone already, and a host
/// that has begun to prepare.
fn queue_up<'a>(fleet: &Fleet, mut candidates: Vec<Candidate<'a>>) -> Queues<'a> {
    let is_kept_empty = |claim: &Claim| {
        let held = fleet.snapshot.node_of(claim).filter(|node| Hold::of(node) == Hold::Ours);
        held.is_some_and(|node| fleet.observations.is_empty(&node.meta.name) == Some(true))
            && fleet.snapshot.pool_of(claim).is_some_and(|(_, pool)| pool.consolidation != Consolidation::Off)
    };
    candidates.sort_by_cached_key(|Candidate { claim, readiness, .. }| {
        (!is_kept_empty(claim) && !matches!(readiness, Readiness::Preparing | Readiness::Ready), claim.meta.created)
    });
    let mut queues = Queues::new();
    for candidate in candidates {
        queues.entry(candidate.pool).or_default().push_back(candidate);
    }
    queues
}

/// The pool with the fewest slots goes first, so that a stuck one cannot take them all.
fn next_pool<'a>(queues: &Queues<'a>, ledger: &Ledger, room: &Room) -> Option<&'a str> {
    let waiting = queues.iter().filter(|(_, queue)| !queue.is_empty()).map(|(pool, _)| *pool);
    waiting.min_by_key(|pool| (ledger.yielded.iter().position(|yielded| yielded == pool), room.slots_in(pool)))
}

fn choose_zone(
    scope: &PolicyScope,
    ledger: &Ledger,
    room: &Room,
    candidates: &[Candidate],
    waits: &Waits,
) -> Option<String> {
    if !scope.policy.spec.rollout.one_zone_at_a_time {
        return None;
    }
    if let Some(slot) = ledger.slots.first() {
        return Some(slot.zone.clone());
    }
    let is_busy = room.strays > 0 || waits.values().any(|wait| wait.reason == WaitReason::Finishing);
    // A pool that gave up its turn does not keep the others out of their zones.
    let eager = candidates.iter().filter(|candidate| !ledger.yielded.iter().any(|pool| pool == candidate.pool));
    let mut zones: BTreeSet<_> = eager.map(|candidate| candidate.zone).collect();
    if zones.is_empty() {
        zones = candidates.iter().map(|candidate| candidate.zone).collect();
    }
    match &ledger.zone {
        Some(zone) if is_busy || zones.is_empty() || zones.contains(&**zone) => Some(zone.clone()),
        None if is_busy => None,
        _ => zones.first().map(|zone| (*zone).to_owned()),
    }
}

fn open_slot(Candidate { claim, cure, pool, zone, goal, .. }: Candidate, room: &Room, now: Timestamp) -> Slot {
    Slot {
        claim: claim.meta.name.to_string(),
        uid: claim.meta.uid.to_string(),
        pool: pool.to_owned(),
        zone: zone.to_owned(),
        method: cure.method,
        reasons: cure.reasons,
        tolerated: cure.tolerated,
        siblings: Vec::new(),
        canary: room.must_soak(claim, &goal),
        goal,
        started_at: now,
        phase: Phase::Requested,
        since: now,
        successor: None,
        note: None,
    }
}

/// Has a pool that Karpenter cannot serve make way for one that waits.
fn make_way(fleet: &Fleet, scope: &PolicyScope, ledger: &mut Ledger, room: &Room, waiting: &[Candidate]) {
    let turn = TURN.min(scope.policy.node_timeout / 2);
    // A pool that has already had its chance cannot claim another, or no request would ever time out.
    let starved = waiting.iter().any(|Candidate { pool, .. }| {
        room.slots_in(pool) == 0 && !ledger.yielded.iter().any(|yielded| yielded == pool) && !room.has_nodes_down(pool)
    });
    let is_stuck = |slot: &&mut Slot| {
        slot.method == Method::Replace
            && slot.phase == Phase::Requested
            && slot.successor.is_none()
            && fleet.now >= slot.started_at + turn
    };
    if starved
        && !ledger.slots.iter().any(|slot| slot.phase == Phase::Withdrawn)
        && let Some(slot) = ledger.slots.iter_mut().find(is_stuck)
    {
        (slot.phase, slot.since, slot.note) = (Phase::Withdrawn, fleet.now, None);
        ledger.yielded.retain(|pool| *pool != slot.pool);
        ledger.yielded.push(slot.pool.clone());
    }
}

/// The few that go next, as far as that can be told now.
pub(crate) fn next_up(fleet: &Fleet, waits: &Waits) -> Vec<Text> {
    let mut queued: Vec<_> = waits.iter().filter(|(_, wait)| wait.reason.is_queued()).collect();
    queued.sort_by_cached_key(|(name, wait)| {
        (!wait.reason.is_next(), wait.reason == WaitReason::OtherZone, fleet.snapshot.claims[name].meta.created)
    });
    queued.into_iter().take(3).map(|(name, _)| name.clone()).collect()
}
