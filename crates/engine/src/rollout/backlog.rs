//! Wide rollouts take turns. While Karpenter has many of a policy's requests still to start on, one more would start no
//! sooner, and each look at the policy ends in a large write. So it sits plans out, unless something may have to stop it.

use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{
    Text,
    ledger::{Phase, Slot},
};

use super::{
    fleet::{Fleet, Scope},
    wait::WaitReason,
};
use crate::observe::Turns;

/// How many requests make a backlog.
const MANY: usize = 10;
/// How long a policy's turn lasts for each of its slots. So all of them together write some 150 KB a second.
const PER_SLOT: SignedDuration = SignedDuration::from_millis(15);
/// Also how late a timeout may be noticed.
const LONGEST: SignedDuration = SignedDuration::from_secs(20);

/// Whether it has a backlog, and its stored status is as good as a new one. `may_start` are the UIDs that it has cleared.
pub(super) fn can_wait(fleet: &Fleet, scope: &Scope, may_start: &HashSet<Text>) -> bool {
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

/// For a policy that has its turn now: after all those that wait for theirs.
pub(super) fn next_turn(fleet: &Fleet, scope: &Scope, given: &Turns) -> Timestamp {
    let last = given.values().chain(fleet.observations.turns.values()).fold(fleet.now, |last, turn| last.max(*turn));
    let length = PER_SLOT * i32::try_from(scope.stored.slots.len()).unwrap_or(i32::MAX);
    (last + length).min(fleet.now + LONGEST)
}
