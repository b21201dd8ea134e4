//! Whose turn it is. Of the nodes that are admitted, as many get a slot as every limit of the policy has room for.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use foldhash::{HashMap, HashSet};
use jiff::SignedDuration;
use nodedrift_api::{
    Claim, Text,
    ledger::{Ledger, Method, Phase, Slot},
    names::{karpenter, kubernetes},
    progress::Progress,
};

use super::{
    admit::{Candidate, Haste},
    cure::replace,
    fleet::{Fleet, Scope, pool_name},
    health::{self, Sides},
    phase::{Run, add},
    size,
    steps::Allowance,
    wait::{Wait, WaitReason},
};
use crate::{
    karpenter::{Consolidation, Hold, handoff::HandOff},
    observe::repair,
    write::EventReason,
};

/// How long a request that Karpenter does not start may keep other pools waiting.
const TURN: SignedDuration = SignedDuration::from_mins(2);

/// By claim.
pub(super) type Waits = BTreeMap<Text, Wait>;
/// By pool.
pub(super) type Candidates<'a> = BTreeMap<String, VecDeque<Candidate<'a>>>;

#[derive(Default)]
struct PoolLoad {
    slots: usize,
    /// Those of them that Karpenter has yet to start on.
    requested: usize,
    others_slots: usize,
    /// Nodes that are down for any reason but drift.
    down: HashSet<Text>,
    /// How many more its own budgets and limits let Karpenter start on.
    budget: Option<usize>,
}

/// How many more nodes a policy may start, by each of its limits. Taking room never makes more.
struct Room {
    slots: usize,
    /// Nodes that are down for drift without holding one of our slots.
    strays: usize,
    bytes: usize,
    pools: HashMap<String, PoolLoad>,
    allowance: Allowance,
    /// What keeps every node from starting, whatever its pool.
    hindrance: Option<Wait>,
}

impl Room {
    fn new(Run { fleet, scope, ledger, .. }: &Run, candidates: &Candidates) -> Self {
        let (policy, name) = (scope.policy, scope.policy.resume_argument());
        let rested = ledger.last_done.map(|done| done + policy.interval).filter(|rested| fleet.now < *rested);
        let hindrance = if let Some(trouble) = ledger.workloads.values().find_map(|watched| watched.trouble.as_ref()) {
            Some(Wait::new(
                WaitReason::WorkloadsUnhealthy,
                format!("{trouble}; `nodedrift resume {name}` goes on regardless"),
            ))
        } else if let Some(Progress { step, awaits_approval: true, .. }) = &ledger.progress {
            Some(Wait::new(
                WaitReason::AwaitingApproval,
                format!("step {step} has passed; continue with `nodedrift promote {name}`"),
            ))
        } else {
            rested.map(|rested| Wait::new(WaitReason::Interval, format!("the next node starts at {rested:.0}")))
        };
        let (allowance, bytes) = (Allowance::of(policy, ledger), size::of_workloads(ledger));
        let mut room = Self { slots: 0, strays: 0, bytes, pools: HashMap::default(), allowance, hindrance };
        for pool in candidates.keys() {
            let others =
                fleet.gate_keepers(pool).filter(|other| !other.is(scope)).flat_map(|other| &other.stored.slots);
            let others_slots = others.filter(|slot| slot.pool == *pool && slot.phase != Phase::Soaking).count();
            let budget =
                fleet.pool(pool).filter(|it| it.karpenter_in_charge).map(|it| replace::karpenter_allows(fleet, it));
            room.pools.insert(pool.clone(), PoolLoad { others_slots, budget, ..PoolLoad::default() });
        }
        ledger.slots.iter().for_each(|slot| room.take(fleet, slot));
        // With their claims gone, nothing says whose they were.
        if candidates.values().flatten().any(|candidate| candidate.method == Method::Repair) {
            room.strays += repair::orphans(fleet.snapshot).filter(|node| node.is_ready()).count();
        }
        let busy = ledger.slots.iter().flat_map(|slot| [Some(&*slot.claim), slot.successor.as_deref()]).flatten();
        let busy: HashSet<_> = busy.collect();
        scope
            .members
            .iter()
            .filter(|it| !busy.contains(&*it.meta.name))
            .for_each(|it| room.count_if_down(fleet, scope, it));
        room
    }

    fn count_if_down(&mut self, fleet: &Fleet, scope: &Scope, claim: &Claim) {
        let node = fleet.snapshot.node_of(claim);
        let in_service = || claim.is(karpenter::INITIALIZED) || !fleet.snapshot.karpenter_in_charge(claim);
        if claim.disrupted_for() == Some(karpenter::DRIFTED)
            || HandOff::of(claim).is_recorded()
            || repair::is_winding_down(claim, node)
            || fleet.stored_slot(claim).is_some_and(|(by, _)| !by.is(scope))
        {
            self.strays += 1;
        } else if (claim.is_leaving() || (node.is_some_and(|node| !node.is_ready()) && in_service()))
            && let Some(load) = self.pools.get_mut(&*pool_name(claim))
        {
            load.down.insert(claim.meta.name.clone());
        }
    }

    fn take(&mut self, fleet: &Fleet, slot: &Slot) {
        self.bytes += size::of_slot(slot);
        // It is in service, and the rest of its step need not wait for it.
        if slot.phase == Phase::Soaking {
            return;
        }
        self.slots += 1;
        let load = self.pools.entry(slot.pool.clone()).or_default();
        load.slots += 1;
        load.requested += usize::from(fleet.claim_of(slot).is_some_and(|claim| !claim.is_leaving()));
        load.down.remove(&slot.claim.as_str().into());
    }

    /// Whether the candidate fits in every limit, and if so whether it must soak.
    fn fits(&self, Run { fleet, scope, ledger, .. }: &Run, pool: &str, candidate: &Candidate) -> Result<bool, Wait> {
        let (policy, load, limit) = (scope.policy, &self.pools[pool], scope.limit);
        let by_steps = ledger.change(pool).map_or(Ok(false), |change| self.allowance.allows(policy, ledger, change));
        let must_soak = match candidate.haste {
            Haste::None => self.hindrance.clone().map_or(by_steps, Err)?,
            Haste::Rescue => by_steps.unwrap_or(true),
            Haste::Unsupported => false,
        };
        let is_rescue = candidate.haste == Haste::Rescue;
        if policy.spec.rollout.one_zone_at_a_time
            && !is_rescue
            && ledger.zone.as_deref() != Some(zone(fleet, candidate.claim))
        {
            let first = ledger.zone.as_ref().map(|first| format!("zone {first} goes first"));
            return WaitReason::OtherZone
                .because(first.as_deref().unwrap_or("the nodes that are already leaving go first"));
        }
        let full = |detail: String| WaitReason::MaxUnavailable.because(detail);
        // A pool's own sick nodes hold up that pool alone, and not their own replacement.
        let down =
            if is_rescue { 0 } else { load.down.len() - usize::from(load.down.contains(&candidate.claim.meta.name)) };
        if self.slots + self.strays + down >= limit {
            let why = if down > 0 { "in progress, not Ready or leaving" } else { "in progress" };
            full(format!("maxUnavailable is {limit}, and as many nodes are {why}"))
        } else if load.budget.is_some_and(|allowed| load.requested >= allowed) {
            // A slot that Karpenter cannot serve yet would only run down its clock.
            full(format!(
                "the budgets or limits of NodePool/{pool} are used up by nodes that are in progress, not Ready or leaving"
            ))
        } else if let Some((limit, name)) =
            fleet.strictest(pool).filter(|(most, _)| load.slots + load.others_slots >= *most)
        {
            full(format!("DriftPolicy/{name} also gates this pool, with maxUnavailable {limit}"))
        } else if self.bytes >= size::MOST {
            WaitReason::StatusFull
                .because(format!("the policy's status has room for no more than the {} nodes in progress", self.slots))
        } else {
            Ok(must_soak)
        }
    }
}

fn zone<'a>(fleet: &Fleet<'a>, claim: &'a Claim) -> &'a str {
    fleet.snapshot.label(claim, kubernetes::ZONE).unwrap_or_default()
}

/// Gives slots to the candidates that fit, and adds to `waits` why the others do not.
pub(super) fn fill(run: &mut Run, sides: &Sides, mut candidates: Candidates, waits: &mut Waits) {
    let (fleet, policy) = (run.fleet, run.scope.policy);
    candidates.retain(|_, queue| !queue.is_empty());
    if candidates.is_empty() {
        return;
    }
    let mut room = Room::new(run, &candidates);
    run.ledger.zone =
        policy.spec.rollout.one_zone_at_a_time.then(|| choose_zone(run, &room, &candidates, waits)).flatten();
    for (pool, queue) in &mut candidates {
        // An empty node that we hold would otherwise be gone already.
        let consolidates = fleet.pool(pool).is_some_and(|pool| pool.consolidation != Consolidation::Off);
        let is_held = |claim| fleet.snapshot.node_of(claim).is_some_and(|node| Hold::of(node) == Hold::Ours);
        queue.make_contiguous().sort_by_cached_key(|&Candidate { claim, haste, is_preparing, .. }| {
            let is_spare =
                (consolidates && is_held(claim) && fleet.is_empty(claim)) || health::serves_nothing(fleet, claim);
            (haste, !is_preparing && !is_spare, claim.meta.created)
        });
    }
    let mut passed_over = Vec::new();
    while let Some(pool) = next_pool(&run.ledger, &room, &candidates) {
        let Some(queue) = candidates.get_mut(&pool) else { break };
        let mut fitting = std::iter::from_fn(|| queue.pop_front()).filter_map(|it| {
            let Ok(must_soak) = room.fits(run, &pool, &it) else {
                passed_over.push(it);
                return None;
            };
            Some((it, must_soak))
        });
        let Some((mut candidate, must_soak)) = fitting.next() else { continue };
        let (name, last_look) = (candidate.claim.meta.name.clone(), candidate.last_look.take());
        let Some(change) = run.ledger.change(&pool) else { continue };
        let slot = open_slot(fleet, candidate, &change.what.pool, &change.goal, must_soak);
        // A node keeps its place while pods are listed or its agent prepares, which also bounds the downloads.
        room.take(fleet, &slot);
        room.allowance.take(policy, &run.ledger, change);
        match last_look {
            Some(wait) => drop(waits.insert(name, wait)),
            None => room.bytes += start(run, sides, slot),
        }
    }
    make_way(run, &room, &passed_over);
    let waiting = passed_over.iter().map(|it| (&it.claim.meta.name, room.fits(run, &pool_name(it.claim), it)));
    waits.extend(waiting.filter_map(|(name, fits)| Some((name.clone(), fits.err()?))));
}

/// Failed nodes go first, then a pool that owes evidence, and then the one with the fewest slots, so that a stuck one cannot
/// take them all.
fn next_pool(ledger: &Ledger, room: &Room, candidates: &Candidates) -> Option<String> {
    let waiting = ledger.changes.iter().filter_map(|it| Some((it, candidates.get(&it.what.pool)?.front()?.haste)));
    let first = waiting
        .min_by_key(|&(it, haste)| (haste, it.yielded, it.passed, room.pools[&it.what.pool].slots, &it.what.pool));
    first.map(|(change, _)| change.what.pool.clone())
}

fn choose_zone(Run { fleet, ledger, .. }: &Run, room: &Room, candidates: &Candidates, waits: &Waits) -> Option<String> {
    if let Some(slot) = ledger.slots.first() {
        return Some(slot.zone.clone());
    }
    let is_busy = room.strays > 0 || waits.values().any(|wait| wait.reason == WaitReason::Finishing);
    // A pool that gave up its turn does not keep the others out of their zones.
    let is_eager = |pool: &str| ledger.change(pool).is_some_and(|change| change.yielded.is_none());
    let any_is_eager = candidates.keys().any(|pool| is_eager(pool));
    let queues = candidates.iter().filter(|(pool, _)| !any_is_eager || is_eager(pool));
    let zones: BTreeSet<_> = queues.flat_map(|(_, queue)| queue).map(|it| zone(fleet, it.claim)).collect();
    match &ledger.zone {
        Some(zone) if is_busy || zones.contains(&**zone) => Some(zone.clone()),
        None if is_busy => None,
        _ => zones.first().map(|zone| (*zone).to_owned()),
    }
}

fn open_slot(fleet: &Fleet, candidate: Candidate, pool: &str, goal: &str, canary: bool) -> Slot {
    let Candidate { claim, method, prescription, haste, .. } = candidate;
    Slot {
        claim: claim.meta.name.to_string(),
        uid: claim.meta.uid.to_string(),
        node: fleet.snapshot.node_of(claim).map(|node| node.meta.name.to_string()).unwrap_or_default(),
        pool: pool.to_owned(),
        zone: zone(fleet, claim).to_owned(),
        method,
        reasons: prescription.reasons,
        tolerated: prescription.tolerated,
        siblings: Vec::new(),
        goal: goal.to_owned(),
        canary,
        rescue: haste == Haste::Rescue,
        started_at: fleet.now,
        phase: Phase::Requested,
        since: fleet.now,
        successor: None,
        launched: false,
        drain: None,
        ready_since: None,
        note: None,
    }
}

/// Returns how many bytes its workloads add to the status.
fn start(run: &mut Run, sides: &Sides, slot: Slot) -> usize {
    let verb = if slot.method == Method::Replace { "replacing" } else { "repairing" };
    run.tell(EventReason::NodeStarted, format!("{verb} {} for {}", slot.claim, slot.reasons.join(", ")));
    add(&mut run.record_change(&slot.pool).reasons, &slot.reasons);
    let bytes = health::watch(run, sides, &slot);
    run.ledger.slots.push(slot);
    bytes
}

/// Has a pool that Karpenter cannot serve make way for one that waits.
fn make_way(Run { fleet, scope, ledger, .. }: &mut Run, room: &Room, waiting: &[Candidate]) {
    let turn = TURN.min(scope.policy.node_timeout / 2);
    let is_stuck = |slot: &Slot| {
        (slot.method, slot.phase) == (Method::Replace, Phase::Requested)
            && !slot.launched
            && fleet.now >= slot.started_at + turn
    };
    // A pool that has already had its chance cannot claim another, or no request would ever time out.
    let is_starved = |candidate: &Candidate| {
        let pool = pool_name(candidate.claim);
        let load = &room.pools[&*pool];
        load.slots == 0 && load.down.is_empty() && ledger.change(&pool).is_some_and(|change| change.yielded.is_none())
    };
    let Some(at) = ledger.slots.iter().position(is_stuck) else { return };
    if ledger.slots.iter().all(|slot| slot.phase != Phase::Withdrawn) && waiting.iter().any(is_starved) {
        let slot = &mut ledger.slots[at];
        (slot.phase, slot.since, slot.note) = (Phase::Withdrawn, fleet.now, None);
        let pool = slot.pool.clone();
        ledger.change_mut(&pool).into_iter().for_each(|change| change.yielded = Some(fleet.now));
    }
}

/// The few that go next, as far as that can be told now.
pub(super) fn next_up(fleet: &Fleet, waits: &Waits) -> Vec<Text> {
    let mut queued: Vec<_> = waits.iter().filter(|(_, wait)| wait.reason.is_queued()).collect();
    queued.sort_by_cached_key(|(name, wait)| {
        (!wait.reason.is_next(), wait.reason == WaitReason::OtherZone, fleet.snapshot.claims[*name].meta.created)
    });
    queued.into_iter().take(3).map(|(name, _)| name.clone()).collect()
}
