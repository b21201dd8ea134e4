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
    queue,
    wait::WaitReason,
};
use crate::{
    observe::{Turn, Turns},
    write::{EventReason, Write},
};

/// How many requests make a backlog.
const MANY: usize = 10;
/// How long a turn lasts for each byte of the ledger. So all policies together write some 150 KB a second.
const PER_BYTE: SignedDuration = SignedDuration::from_micros(7);
const LONGEST: SignedDuration = SignedDuration::from_secs(20);
/// While so many statuses have yet to be sent, the next policy waits a little longer. With [`LONGEST`], that is how late
/// a timeout may be noticed.
const AT_ONCE: usize = 2;
const PATIENCE: SignedDuration = SignedDuration::from_secs(10);

/// The turn that the policy waits for, unless it has its turn now. `given` are those of this plan so far.
pub(super) fn awaited(fleet: &Fleet, scope: &Scope, given: &Turns) -> Option<Timestamp> {
    let Turn::At(turn) = *fleet.observations.turns.0.get(&scope.policy.meta.name)? else { return None };
    let is_crowded = given.0.values().filter(|turn| matches!(turn, Turn::NowThen(_))).count() >= AT_ONCE;
    (fleet.now < if is_crowded { turn + PATIENCE } else { turn }).then_some(turn)
}

/// For a policy that has its turn now: after all those that wait for theirs.
pub(super) fn next(fleet: &Fleet, scope: &Scope, given: &Turns) -> Timestamp {
    let turns = given.0.values().chain(fleet.observations.turns.0.values().filter(|turn| matches!(turn, Turn::At(_))));
    let last = turns.fold(fleet.now, |last, (Turn::At(turn) | Turn::NowThen(turn))| last.max(*turn));
    let length = PER_BYTE * i32::try_from(queue::bytes(&scope.stored)).unwrap_or(i32::MAX);
    (last + length).min(fleet.now + LONGEST)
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

/// Whether the write of the next status is large, and says no more than that nodes have moved along.
pub(super) fn can_wait(write: &Write, stored: &DriftPolicyStatus, next: &DriftPolicyStatus) -> bool {
    fn course(status: &DriftPolicyStatus) -> impl PartialEq {
        let DriftPolicyStatus { observed_generation, phase, step, health, rollout, .. } = status;
        let witnesses: Vec<_> = rollout.changes.iter().map(|change| &change.witness).collect();
        let canaries: Vec<_> = rollout.slots.iter().filter(|slot| slot.canary).collect();
        let evidence = (witnesses, canaries, health, rollout.blind_since);
        (observed_generation, phase, step, &rollout.halt, &rollout.resumed, evidence)
    }
    write.is_large()
        && write.events.iter().all(|event| matches!(event.reason, EventReason::NodeCured | EventReason::NodeGone))
        && course(stored) == course(next)
}
