//! Which of a pool's Nodes we hold, and so whether its gate may open.
//!
//! While the gate is open, we hold every Node whose turn it is not, since an edit may drift any of them after
//! we have died. Where the gate cannot be relied on, the drifted ones are held all the time.
//!
//! A hold stops consolidation as well as drift. So all other holds last only while the pool is being worked on, and
//! an empty Node is let go between two steps.

use std::collections::{HashMap, HashSet};

use jiff::SignedDuration;
use nodedrift_api::{
    Claim, Node, Text,
    ledger::{Method, Phase, PoolRecord, Slot},
    names,
};

use super::{eligibility, fleet::Fleet, scope::PolicyScope, wait::WaitReason};
use crate::{
    karpenter::{
        Consolidation, Hold, Pool,
        gate::{Gate, is_contested},
    },
    observe::{Probe, Probes},
    write::Purpose,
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

pub(crate) struct Holds<'a> {
    /// Each Node that is held or should be, and what for. `None` lifts the hold.
    pub wanted: Vec<(&'a Node, Option<Purpose>)>,
    /// How many nodes may start.
    pub starting: usize,
    /// How many Nodes keep the gate shut, because they must not go and Karpenter may not know that yet.
    pub exposed: usize,
}

/// Why Nodes cannot be held, which keeps every gate shut.
pub(crate) fn refusal(fleet: &Fleet) -> Option<String> {
    let cause = fleet.observations.any_refusal(Purpose::Hold)?;
    Some(format!("the gate cannot open, because Nodes cannot be held; is the chart's gate.enabled set? {cause}"))
}

/// The UIDs of the claims that the gate lets through.
fn starting<'a>(fleet: &Fleet<'a>, pool: &Pool) -> HashSet<&'a Text> {
    let claims = fleet.claims_in(&pool.meta.name);
    // Two policies can grant slots in one pool at the same moment, so the limit is applied here too.
    let under_way = claims.iter().filter(|claim| claim.is_leaving() && fleet.stored_slot(claim).is_some()).count();
    let room = fleet.strictest(&pool.meta.name).map_or(0, |(limit, _)| limit.saturating_sub(under_way));
    let starting = claims.iter().filter(|claim| !claim.is_leaving() && eligibility::may_start(fleet, claim));
    starting.take(room).map(|claim| &claim.meta.uid).collect()
}

fn is_between_steps(fleet: &Fleet, pool: &str, slots: &[&Slot], records: &[&PoolRecord]) -> bool {
    let is_brief = |slot: &&Slot| slot.phase != Phase::Soaking && fleet.now < slot.started_at + LONG_STEP;
    let just_ended = |record: &&PoolRecord| record.last_ended.is_some_and(|ended| fleet.now < ended + LONG_GAP);
    let is_choosing =
        fleet.gate_keepers(pool).any(|keeper| WaitReason::CheckingPods.count_in(&keeper.policy.status) > 0);
    let mut keepers = fleet.gate_keepers(pool).peekable();
    let gave_up =
        |claim: &str| fleet.gate_keepers(pool).any(|keeper| keeper.policy.status.rollout.blocked.contains_key(claim));
    let is_to_come = |claim: &&Claim| !claim.is_leaving() && fleet.is_drifted(claim) && !gave_up(&claim.meta.name);
    keepers.peek().is_some()
        && keepers.all(PolicyScope::is_moving)
        && (is_choosing || if slots.is_empty() { records.iter().any(just_ended) } else { slots.iter().any(is_brief) })
        && fleet.claims_in(pool).iter().any(is_to_come)
}

/// Karpenter usually heeds a take-back at once. When it does not, only a hold keeps it from the node.
fn is_late_to_stop(fleet: &Fleet, claim: &Claim) -> bool {
    let is_withdrawn =
        |slot: &Slot| slot.phase == Phase::Withdrawn && fleet.now >= slot.since + SignedDuration::from_secs(2);
    fleet.stored_slot(claim).is_some_and(|(_, slot)| is_withdrawn(slot))
        && !claim.is_leaving()
        && eligibility::is_slow_to_forget(fleet.snapshot, claim)
}

pub(crate) fn of_pool<'a>(fleet: &Fleet<'a>, pool: &Pool, probes: &mut Probes) -> Holds<'a> {
    let (name, claims) = (&*pool.meta.name, fleet.claims_in(&pool.meta.name));
    let ledgers = fleet.scopes.iter().map(|scope| &scope.policy.status.rollout);
    let slots: Vec<_> = ledgers.clone().flat_map(|ledger| &ledger.slots).filter(|slot| slot.pool == name).collect();
    let records: Vec<_> = ledgers.filter_map(|ledger| ledger.pools.get(name)).collect();
    let successors: HashMap<_, _> = slots.iter().filter_map(|slot| Some((slot.successor.as_deref()?, *slot))).collect();
    let starting = starting(fleet, pool);
    let stage = if !starting.is_empty() {
        Stage::Starting
    } else if is_between_steps(fleet, name, &slots, &records) {
        Stage::BetweenSteps
    } else {
        Stage::Resting
    };
    let (gate, sightings) = (Gate::of(pool), &fleet.observations.sightings);
    let stands_in = fleet.wants_gate(name) && (gate == Gate::Absent || is_contested(pool, fleet.now));
    let may_seem_open = gate != Gate::Absent && sightings.karpenter_may_see_gate_open(&pool.meta.name, fleet.now);
    // A Node that is in sync does not shut an open gate, or each scale-up would. Nor does one that we may not hold.
    let needs_all = !matches!(gate, Gate::Open(_)) && fleet.observations.any_refusal(Purpose::Protect).is_none();

    let mut holds = Holds { wanted: Vec::new(), starting: starting.len(), exposed: 0 };
    for claim in claims.iter().filter(|claim| !claim.meta.deleting) {
        let Some(node) = fleet.snapshot.node_of(claim) else { continue };
        let (hold, replaced) = (Hold::of(node), successors.get(&*claim.meta.name));
        let must_stay = !claim.is_leaving() && !starting.contains(&claim.meta.uid);
        let may_be_taken = || eligibility::karpenter_may_take(fleet, claim);
        if stage == Stage::Starting && must_stay {
            holds.exposed += usize::from(if may_be_taken() {
                !sightings.karpenter_sees_hold(&node.meta.name, fleet.now)
            } else {
                needs_all && hold == Hold::None
            });
        }
        let mut is_let_go = || {
            pool.consolidation != Consolidation::Off && {
                probes.want(node, Probe::Held);
                fleet.observations.is_empty(&node.meta.name) == Some(true)
            }
        };
        let mut for_the_stage = || match stage {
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
        let purpose = is_wanted.then(|| if may_be_taken() { Purpose::Hold } else { Purpose::Protect });
        if is_wanted || node.annotation(names::HELD).is_some() {
            holds.wanted.push((node, purpose));
        }
    }
    holds
}
