//! Which of a pool's Nodes we hold, and so whether its gate may open.
//!
//! While the gate is open, we hold every Node whose turn it is not, since an edit may drift any of them after
//! we have died. Where the gate cannot be relied on, the drifted ones are held all the time.
//!
//! A hold stops consolidation as well as drift. So all other holds last only while the pool is being worked on, and
//! an empty Node is let go between two steps.

use std::cell::LazyCell;

use foldhash::{HashMap, HashSet};
use jiff::SignedDuration;
use nodedrift_api::{
    Claim, Node, Text,
    change::Change,
    ledger::{Method, Phase, Slot},
    names::{self, karpenter},
};

use crate::{
    karpenter::{
        Consolidation, Hold, Pool,
        gate::{Gate, is_contested},
    },
    rollout::{
        cure::replace,
        fleet::{Fleet, Scope},
        wait::WaitReason,
    },
    write::{Purpose, Target, Write},
};

/// How long one node may keep the others held, and how long holds wait for the pool's next node. Within these, no
/// Node is written twice.
const LONG_STEP: SignedDuration = SignedDuration::from_mins(15);
const LONG_GAP: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Some nodes may start.
    Starting,
    /// The gate is shut, and is about to open again.
    BetweenSteps,
    Resting,
}

#[derive(Default)]
pub(super) struct Holds {
    /// The writes that place a hold, and those that lift one.
    pub placed: Vec<Write>,
    pub lifted: Vec<Write>,
    /// How many nodes may start.
    pub starting: usize,
    /// How many Nodes keep the gate shut, because they must not go and Karpenter may not know that yet.
    pub exposed: usize,
}

/// Whether the claim may start, and has yet to.
pub(super) fn is_to_start(fleet: &Fleet, cleared: &HashSet<Text>, claim: &Claim) -> bool {
    cleared.contains(&claim.meta.uid)
        && !claim.is_leaving()
        && fleet.stored_slot(claim).is_some_and(|(_, slot)| slot.phase == Phase::Requested)
}

/// The UIDs of the claims that the gate lets through.
fn starting<'a>(fleet: &Fleet<'a>, cleared: &HashSet<Text>, pool: &Pool) -> HashSet<&'a Text> {
    let claims = fleet.claims_in(&pool.meta.name);
    // Two policies can grant slots in one pool at the same moment, so the limit is applied here too.
    let under_way = claims.iter().filter(|claim| claim.is_leaving() && fleet.stored_slot(claim).is_some()).count();
    let room = fleet.strictest(&pool.meta.name).map_or(0, |(limit, _)| limit.saturating_sub(under_way));
    let starting = claims.iter().filter(|claim| is_to_start(fleet, cleared, claim));
    starting.take(room).map(|claim| &claim.meta.uid).collect()
}

fn is_between_steps(fleet: &Fleet, pool: &str, slots: &[&Slot]) -> bool {
    let keepers = fleet.gate_keepers(pool);
    let changes = keepers.clone().filter_map(|keeper| keeper.stored.change(pool));
    let is_brief = |slot: &&Slot| slot.phase != Phase::Soaking && fleet.now < slot.started_at + LONG_STEP;
    let just_ended = |change: &Change| change.claims.last_ended.is_some_and(|ended| fleet.now < ended + LONG_GAP);
    let is_choosing = keepers.clone().any(|keeper| WaitReason::CheckingPods.count_in(&keeper.policy.status) > 0);
    let gave_up = |claim: &str| changes.clone().any(|change| change.blocked.contains_key(claim));
    let is_to_come = |claim: &&Claim| !claim.is_leaving() && fleet.is_drifted(claim) && !gave_up(&claim.meta.name);
    keepers.clone().next().is_some()
        && keepers.clone().all(Scope::is_moving)
        && (is_choosing || if slots.is_empty() { changes.clone().any(just_ended) } else { slots.iter().any(is_brief) })
        && fleet.claims_in(pool).iter().any(is_to_come)
}

/// Karpenter usually heeds a take-back at once. When it does not, only a hold keeps it from the node.
fn is_late_to_stop(fleet: &Fleet, claim: &Claim) -> bool {
    let is_withdrawn =
        |slot: &Slot| slot.phase == Phase::Withdrawn && fleet.now >= slot.since + SignedDuration::from_secs(2);
    fleet.stored_slot(claim).is_some_and(|(_, slot)| is_withdrawn(slot))
        && !claim.is_leaving()
        && replace::is_slow_to_forget(fleet.snapshot, claim)
}

pub(super) fn of_pool(fleet: &Fleet, cleared: &HashSet<Text>, pool: &Pool) -> Holds {
    let (name, claims) = (&*pool.meta.name, fleet.claims_in(&pool.meta.name));
    let slots = fleet.scopes.iter().filter(|scope| scope.stored.change(name).is_some()).flat_map(|it| &it.stored.slots);
    let slots: Vec<_> = slots.filter(|slot| slot.pool == name).collect();
    let successors: HashMap<_, _> = slots.iter().filter_map(|slot| Some((slot.successor.as_deref()?, *slot))).collect();
    let starting = starting(fleet, cleared, pool);
    let stage = if !starting.is_empty() {
        Stage::Starting
    } else if is_between_steps(fleet, name, &slots) {
        Stage::BetweenSteps
    } else {
        Stage::Resting
    };
    let (gate, sightings) = (Gate::of(pool), &fleet.observations.sightings);
    let stands_in =
        (fleet.all_paused || fleet.is_gated(name)) && (gate == Gate::Absent || is_contested(pool, fleet.now));
    let may_seem_open = gate != Gate::Absent && sightings.karpenter_may_see_gate_open(&pool.meta.name, fleet.now);
    // A Node that is in sync does not shut an open gate, or each scale-up would. Nor does one that we may not hold.
    let needs_all = !matches!(gate, Gate::Open(_)) && fleet.observations.any_refusal(Purpose::Protect).is_none();

    let mut holds = Holds { starting: starting.len(), ..Holds::default() };
    for claim in claims.iter().filter(|claim| !claim.meta.deleting) {
        let Some(node) = fleet.snapshot.node_of(claim) else { continue };
        let (hold, replaced) = (Hold::of(node), successors.get(&*claim.meta.name));
        let must_stay = !claim.is_leaving() && !starting.contains(&claim.meta.uid);
        let may_be_taken = || replace::karpenter_may_take(fleet, claim);
        if stage == Stage::Starting && must_stay && !sightings.karpenter_sees_hold(&node.meta.name, fleet.now) {
            holds.exposed += usize::from((needs_all && !sightings.is_held(&node.meta.name)) || may_be_taken());
        }
        let is_let_go = || pool.consolidation != Consolidation::Off && fleet.is_empty(claim);
        let for_the_stage = || match stage {
            Stage::Starting => true,
            Stage::BetweenSteps => replaced.is_some() || (hold == Hold::Ours && !is_let_go()),
            Stage::Resting => false,
        };
        let for_the_gate = || (may_seem_open && hold == Hold::Ours) || (stands_in && may_be_taken());
        let for_a_soak = pool.consolidation != Consolidation::Off
            && replaced.is_some_and(|slot| slot.canary && slot.method == Method::Replace);
        let is_wanted = must_stay
            && hold != Hold::Theirs
            && (for_the_stage() || for_the_gate() || for_a_soak || is_late_to_stop(fleet, claim));
        if is_wanted && hold == Hold::None {
            holds.placed.push(place(node, if may_be_taken() { Purpose::Hold } else { Purpose::Protect }));
        } else if !is_wanted && node.annotation(names::HELD).is_some() {
            holds.lifted.push(lift(node));
        }
    }
    holds
}

pub(crate) fn place(node: &Node, purpose: Purpose) -> Write {
    let annotations = [karpenter::DO_NOT_DISRUPT, names::HELD].map(|key| (key, Some("true".to_owned())));
    Write::annotate(purpose, Target::Node(node.meta.name.clone()), &node.meta, annotations)
}

/// A hold that somebody else has set too is theirs, and outlives ours.
pub(crate) fn lift(node: &Node) -> Write {
    let keys = [Some(names::HELD), (Hold::of(node) == Hold::Ours).then_some(karpenter::DO_NOT_DISRUPT)];
    let annotations = keys.into_iter().flatten().map(|key| (key, None));
    let write = Write::annotate(Purpose::Hold, Target::Node(node.meta.name.clone()), &node.meta, annotations);
    Write { releases: Some(node.meta.version), ..write }
}

/// Lifts our holds from the Nodes that are in no pool any more.
pub(super) fn lift_strays(fleet: &Fleet) -> Vec<Write> {
    let snapshot = fleet.snapshot;
    let in_a_pool = LazyCell::new(|| {
        let claims = snapshot.pools().flat_map(|(_, pool)| fleet.claims_in(&pool.meta.name));
        claims.filter_map(|claim| Some(&snapshot.node_of(claim)?.meta.name)).collect::<HashSet<_>>()
    });
    let held = snapshot.nodes.values().filter(|node| node.annotation(names::HELD).is_some());
    held.filter(|node| !in_a_pool.contains(&node.meta.name)).map(lift).collect()
}
