//! Wide rollouts take turns, since each look at one ends in a write that costs the API server much. Between two turns a
//! policy stores only what is news. If Karpenter has many of its requests still to start on, one more would start no
//! sooner, and it sits plans out altogether. Whatever may have to stop it waits for no turn.

use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{
    Text,
    ledger::{Phase, Slot},
    policy::DriftPolicyStatus,
};

use super::{
    fleet::{Fleet, Scope},
    size,
    wait::WaitReason,
};
use crate::{
    observe::{Delivery, Turn, Turns},
    write::{EventReason, Width, Write},
};

/// How many nodes a wide rollout has in progress, and how many requests make a backlog.
const MANY: usize = 10;
/// The size of a status that is cheap however many nodes it names.
const FEW_BYTES: usize = 20_000;
/// How long a turn lasts for each byte of the ledger. So all policies together write some 150 KB a second.
const PER_BYTE: SignedDuration = SignedDuration::from_micros(7);
const LONGEST: SignedDuration = SignedDuration::from_secs(20);
/// While so many statuses have yet to be stored, as when the API server is slow, the next policy waits a little
/// longer. With [`LONGEST`], that is how late a timeout may be noticed.
const AT_ONCE: usize = 2;
const PATIENCE: SignedDuration = SignedDuration::from_secs(10);

/// A rollout with few nodes in progress is narrow whatever its size, since each delay holds up all of it.
pub(super) fn width(nodes: usize, bytes: usize) -> Width {
    if nodes >= MANY && bytes > FEW_BYTES { Width::Wide } else { Width::Narrow }
}

/// Where one policy stands as a plan begins to look at it.
pub(super) struct Place {
    /// The turn that it waits for, unless it has its turn now.
    awaited: Option<Turn>,
    /// If it has, its next comes after this, the last of those that others wait for.
    last: Timestamp,
    may_sit_out: bool,
}

impl Place {
    /// `given` are the turns of this plan so far.
    pub fn of(fleet: &Fleet, scope: &Scope, given: &Turns, may_sit_out: bool) -> Self {
        let before = &fleet.observations.turns.0;
        let turns = given.0.iter().chain(before.iter().filter(|(policy, _)| !given.0.contains_key(policy)));
        let is_crowded = turns.filter(|(_, turn)| turn.delivery != Delivery::Stored).count() >= AT_ONCE;
        let awaited = before.get(&scope.policy.meta.name).copied().filter(|turn| match turn.delivery {
            Delivery::Due => false,
            Delivery::Stored if !is_crowded => fleet.now < turn.next,
            Delivery::Stored | Delivery::Sent => fleet.now < turn.next + PATIENCE,
        });
        let waiting = before.values().filter(|turn| turn.delivery != Delivery::Due);
        let last = given.0.values().chain(waiting).map(|turn| turn.next).fold(fleet.now, Timestamp::max);
        Self { awaited, last, may_sit_out }
    }

    /// The turn until which it sits plans out.
    pub fn sits_out(&self) -> Option<Turn> {
        self.awaited.filter(|_| self.may_sit_out)
    }

    /// Its turn after this plan, if it is wide, and the write of its next status, unless that waits for the turn.
    pub fn pace(
        &self,
        fleet: &Fleet,
        scope: &Scope,
        write: Option<Write>,
        next: &DriftPolicyStatus,
    ) -> (Option<Turn>, Option<Write>) {
        let stored = &scope.policy.status;
        let turn = |delivery| {
            let length = PER_BYTE * i32::try_from(size::of(&scope.stored)).unwrap_or(i32::MAX);
            Turn { delivery, next: (self.last + length).min(fleet.now + LONGEST) }
        };
        match (self.awaited, write) {
            // With a turn to wait for, it could sit out the next plan, and forget a halt that is yet to be stored.
            (_, write) if next.rollout.halt != stored.rollout.halt => (None, write),
            (Some(turn), write) => (Some(turn), write.filter(|write| !can_wait(write, stored, next))),
            (None, None) => (self.may_sit_out.then(|| turn(Delivery::Stored)), None),
            (None, Some(write)) => ((self.may_sit_out || write.is_wide()).then(|| turn(Delivery::Due)), Some(write)),
        }
    }
}

/// Whether it has a backlog, and its stored status is as good as a new one. `may_start` are the UIDs that it has cleared.
pub(super) fn may_sit_out(fleet: &Fleet, scope: &Scope, may_start: &HashSet<Text>) -> bool {
    let (policy, slots) = (scope.policy, &scope.policy.status.rollout.slots);
    let is_unserved = |slot: &&Slot| {
        slot.phase == Phase::Requested
            && fleet.claim_of(slot).is_some_and(|claim| may_start.contains(&claim.meta.uid) && !claim.is_leaving())
    };
    slots.iter().filter(is_unserved).nth(MANY - 1).is_some()
        && scope.closed.is_none()
        && policy.status.observed_generation == policy.meta.generation
        && policy.new_resume().is_none()
        // A soak, a host's preparation and the metrics of excused waits each need every look.
        && slots.iter().all(|slot| !slot.canary)
        && scope.drifted.keys().all(|pool| fleet.pool(pool).is_some_and(|pool| pool.karpenter_in_charge))
        && WaitReason::ALL.iter().all(|reason| !reason.is_deliberate() || reason.count_in(&policy.status) == 0)
}

/// Whether the write of the next status is wide, and says no more than that nodes have moved along.
fn can_wait(write: &Write, stored: &DriftPolicyStatus, next: &DriftPolicyStatus) -> bool {
    fn course(status: &DriftPolicyStatus) -> impl PartialEq {
        let DriftPolicyStatus { observed_generation, phase, step, health, rollout, .. } = status;
        let witnesses: Vec<_> = rollout.changes.iter().map(|change| &change.witness).collect();
        let canaries: Vec<_> = rollout.slots.iter().filter(|slot| slot.canary).collect();
        let evidence = (witnesses, canaries, health, rollout.blind_since);
        (observed_generation, phase, step, &rollout.resumed, evidence)
    }
    write.is_wide()
        && write.events.iter().all(|event| matches!(event.reason, EventReason::NodeCured | EventReason::NodeGone))
        && course(stored) == course(next)
}
