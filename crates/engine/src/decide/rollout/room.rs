//! How many more nodes a policy may start, by each of its limits. Taking room never makes more.

use nodedrift_api::progress::Progress;
use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use nodedrift_api::{
    Claim, Text,
    ledger::{Ledger, Method, Phase, Slot},
    names::karpenter,
};

use super::{
    blocked::Clearance,
    cure::Cure,
    fleet::Fleet,
    readiness::Readiness,
    scope::PolicyScope,
    wait::{Wait, WaitReason},
    workloads,
};
use crate::{
    karpenter::{gate, handoff::HandOff},
    observe::{Policy, repair},
};

/// What the slots may take of a policy's status. With its other fields, that stays under half of the 1.5 MiB that etcd takes.
const MOST_BYTES: usize = 500_000;

/// How many of a step's nodes soak, which are its last. Each costs a look at its pods every two seconds.
const MOST_SOAKING: usize = 10;

/// A node that could be cured now, if there were room.
pub(super) struct Candidate<'a> {
    pub claim: &'a Claim,
    pub cure: Cure,
    pub pool: &'a str,
    pub zone: &'a str,
    pub goal: String,
    pub clearance: Clearance,
    pub readiness: Readiness,
}

pub(super) struct Room<'r, 'a> {
    fleet: &'r Fleet<'a>,
    scope: &'r PolicyScope<'a>,
    /// The zone being worked on, if the policy goes by zones.
    pub zone: Option<String>,
    slots: usize,
    pub bytes: usize,
    /// Nodes that are down for drift without holding one of our slots.
    pub strays: usize,
    pools: HashMap<String, PoolLoad>,
    /// By goal: the canaries that have passed, and those under way.
    passed: BTreeMap<String, usize>,
    canaries: HashMap<String, usize>,
    /// What keeps every node from starting, whatever its pool.
    hindrance: Option<Wait>,
    /// The step that is being filled.
    batch: Option<Batch>,
}

struct Batch {
    number: usize,
    goals: Vec<String>,
    /// How many more nodes it takes.
    left: usize,
}

fn hindrance(policy: &Policy, ledger: &Ledger, now: Timestamp) -> Option<Wait> {
    let name = policy.resume_argument();
    let rested = ledger.last_done.map(|done| done + policy.interval);
    if let Some(trouble) = workloads::trouble(ledger) {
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
        rested
            .filter(|rested| now < *rested)
            .map(|rested| Wait::new(WaitReason::Interval, format!("the next node starts at {rested:.0}")))
    }
}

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

/// The most that a slot can grow to in the status, apart from its note.
fn weight(slot: &Slot) -> usize {
    let texts = [&slot.claim, &slot.claim, &slot.uid, &slot.pool, &slot.zone, &slot.goal]
        .into_iter()
        .chain(&slot.reasons)
        .chain(&slot.tolerated);
    240 + texts.map(|text| text.len() + 3).sum::<usize>() + if slot.canary { 2_000 } else { 0 }
}

impl<'r, 'a> Room<'r, 'a> {
    pub fn new(fleet: &'r Fleet<'a>, scope: &'r PolicyScope<'a>, ledger: &Ledger, candidates: &[Candidate]) -> Self {
        let (pools, passed, canaries) = (HashMap::new(), ledger.canaries.clone(), HashMap::new());
        let (hindrance, bytes) = (hindrance(scope.policy, ledger, fleet.now), workloads::bytes(ledger));
        let batch =
            ledger.progress.as_ref().filter(|progress| progress.step <= scope.policy.steps.len()).map(|progress| {
                Batch {
                    number: progress.step,
                    goals: progress.goals.clone(),
                    left: progress.wanted.saturating_sub(progress.done),
                }
            });
        let mut room =
            Self { fleet, scope, zone: None, slots: 0, bytes, strays: 0, pools, passed, canaries, hindrance, batch };
        ledger.slots.iter().for_each(|slot| room.take(slot));
        if candidates.is_empty() {
            return room;
        }
        let others = fleet.scopes.iter().filter(|other| other.policy.meta.uid != scope.policy.meta.uid);
        others
            .flat_map(|other| &other.policy.status.rollout.slots)
            .for_each(|slot| room.pool(&slot.pool).others_slots += 1);
        for Candidate { claim, pool, .. } in
            candidates.iter().filter(|candidate| candidate.cure.method == Method::Replace)
        {
            room.pool(pool).budget.get_or_insert_with(|| karpenter_allows(fleet, claim));
        }
        // With their claims gone, nothing says whose they were.
        if candidates.iter().any(|candidate| candidate.cure.method == Method::Repair) {
            room.strays += repair::orphans(fleet.snapshot).filter(|node| node.is_ready()).count();
        }
        let in_progress: HashSet<&str> =
            ledger.slots.iter().flat_map(|slot| [Some(&*slot.claim), slot.successor.as_deref()]).flatten().collect();
        scope
            .members
            .iter()
            .filter(|claim| !in_progress.contains(&*claim.meta.name))
            .for_each(|claim| room.count_if_down(claim));
        room
    }

    fn pool(&mut self, name: &str) -> &mut PoolLoad {
        self.pools.entry(name.to_owned()).or_default()
    }

    fn count_if_down(&mut self, claim: &Claim) {
        let (fleet, node) = (self.fleet, self.fleet.snapshot.node_of(claim));
        let in_service = || claim.is(karpenter::INITIALIZED) || !fleet.snapshot.karpenter_in_charge(claim);
        if claim.disrupted_for() == Some(karpenter::DRIFTED)
            || HandOff::of(claim).is_recorded()
            || repair::is_winding_down(claim, node)
            || fleet.stored_slot(claim).is_some_and(|(by, _)| by.policy.meta.uid != self.scope.policy.meta.uid)
        {
            self.strays += 1;
        } else if claim.is_leaving() || (node.is_some_and(|node| !node.is_ready()) && in_service()) {
            self.pool(claim.pool().unwrap_or_default()).down.insert(claim.meta.name.clone());
        }
    }

    pub fn take(&mut self, slot: &Slot) {
        self.bytes += weight(slot);
        if let Some(batch) = &mut self.batch {
            batch.left = batch.left.saturating_sub(batch.goals.contains(&slot.goal).into());
            // It is in service, and the rest of its step need not wait for it.
            if slot.phase == Phase::Soaking {
                return;
            }
        }
        self.slots += 1;
        let is_requested = self.fleet.claim_of(slot).is_some_and(|claim| !claim.is_leaving());
        if slot.canary {
            *self.canaries.entry(slot.goal.clone()).or_default() += 1;
        }
        let pool = self.pool(&slot.pool);
        pool.slots += 1;
        pool.requested += usize::from(is_requested);
        pool.down.remove(&slot.claim.as_str().into());
    }

    pub fn slots_in(&self, pool: &str) -> usize {
        self.pools.get(pool).map_or(0, |load| load.slots)
    }

    pub fn has_nodes_down(&self, pool: &str) -> bool {
        self.pools.get(pool).is_some_and(|load| !load.down.is_empty())
    }

    /// Whether the claim has to soak, if it is the next to start.
    pub fn must_soak(&self, claim: &Claim, goal: &str) -> bool {
        !self.fleet.is_urgent(claim)
            && self.batch.as_ref().map_or_else(|| self.unproven(goal) > 0, |batch| batch.left <= MOST_SOAKING)
    }

    /// How many more canaries the goal needs.
    fn unproven(&self, goal: &str) -> usize {
        self.scope.policy.canaries().saturating_sub(self.passed.get(goal).copied().unwrap_or(0))
    }

    /// The first limit that the candidate does not fit in.
    pub fn obstacle(&self, Candidate { claim, pool, zone, goal, .. }: &Candidate) -> Option<Wait> {
        let full = |detail| Some(Wait::new(WaitReason::MaxUnavailable, detail));
        let is_paced = !self.fleet.is_urgent(claim);
        if is_paced && self.hindrance.is_some() {
            return self.hindrance.clone();
        }
        if is_paced && let Some(Batch { number, left: 0, .. }) = self.batch {
            return Some(Wait::new(WaitReason::Step, format!("step {number} has not passed yet")));
        }
        if self.scope.policy.spec.rollout.one_zone_at_a_time && self.zone.as_deref() != Some(zone) {
            let detail = self.zone.as_ref().map_or("the nodes that are already leaving go first".to_owned(), |first| {
                format!("zone {first} goes first")
            });
            return Some(Wait::new(WaitReason::OtherZone, detail));
        }
        let unproven = self.unproven(goal);
        if is_paced
            && unproven > 0
            && (self.canaries.values().sum::<usize>() >= self.scope.policy.canaries()
                || self.canaries.get(goal).is_some_and(|sent| *sent >= unproven))
        {
            return Some(Wait::new(WaitReason::Canary, "the canary has not passed yet"));
        }
        let idle = PoolLoad::default();
        let load = self.pools.get(*pool).unwrap_or(&idle);
        // A pool's own sick nodes hold up that pool alone, and not their own replacement.
        let (down, limit) = (load.down.len() - usize::from(load.down.contains(&claim.meta.name)), self.scope.limit);
        if self.slots + self.strays + down >= limit {
            let why = if down > 0 { "in progress, not Ready or leaving" } else { "in progress" };
            return full(format!("maxUnavailable is {limit}, and as many nodes are {why}"));
        }
        // A slot that Karpenter cannot serve yet would only run down its clock.
        if load.budget.is_some_and(|allowed| load.requested >= allowed) {
            return full(format!(
                "the budgets or limits of NodePool/{pool} are used up by nodes that are in progress, not Ready or leaving"
            ));
        }
        if let Some((limit, name)) =
            self.fleet.strictest(pool).filter(|(limit, _)| load.slots + load.others_slots >= *limit)
        {
            return full(format!("DriftPolicy/{name} also gates this pool, with maxUnavailable {limit}"));
        }
        (self.bytes >= MOST_BYTES).then(|| {
            Wait::new(
                WaitReason::StatusFull,
                format!("the policy's status has room for no more than the {} nodes in progress", self.slots),
            )
        })
    }
}

/// How many more of the claim's pool Karpenter would start on now. It counts every node that is down against a budget.
pub(crate) fn karpenter_allows(fleet: &Fleet, claim: &Claim) -> usize {
    let Some((_, pool)) = fleet.snapshot.pool_of(claim) else { return usize::MAX };
    let in_service = fleet.claims_in(&pool.meta.name).iter().filter(|other| other.is(karpenter::INITIALIZED));
    let leaving = in_service.clone().filter(|other| other.is_leaving()).count();
    let is_sick =
        |other: &&&Claim| !other.is_leaving() && fleet.snapshot.node_of(other).is_some_and(|node| !node.is_ready());
    let (sick, size) = (in_service.clone().filter(is_sick).count(), in_service.count());
    let by_budgets =
        gate::limits_in_force(pool, fleet.now).map(|budget| budget.allows(size).saturating_sub(leaving + sick));
    by_budgets.chain(pool.surge.map(|surge| surge.saturating_sub(leaving))).min().unwrap_or(usize::MAX)
}
