//! Whether a node that should be cured can go at all. One that cannot never gets a turn, and gives back one that it
//! has.

use jiff::SignedDuration;
use nodedrift_api::{Claim, ledger::Method, policy::Drain};

use super::fleet::Fleet;
use crate::{
    karpenter::{Headroom, Pool, blockers::Blocker},
    observe::{Occupants, Policy, Snapshot, Unsurveyed},
};

/// How old a look at a node's pods may be when the node gets its slot.
const FRESH: SignedDuration = SignedDuration::from_secs(15);

/// The cause for which an empty node gives its turn back. The ledger stores it.
pub(crate) const PASSES_OVER_EMPTY: &str =
    "Karpenter does not start on the pool's empty nodes, as 1.5.0 to 1.5.3, 1.6.0 and 1.6.1 never do";

pub(crate) enum Clearance {
    Clear,
    /// Its pods have not been looked at lately.
    Unchecked,
    /// They cannot be read.
    Unreadable(String),
    Blocked(String),
}

pub(crate) fn clearance(fleet: &Fleet, policy: &Policy, claim: &Claim, method: Method) -> Clearance {
    let pool = fleet.snapshot.pool_of(claim).map(|(_, pool)| pool);
    let survey = fleet.snapshot.node_of(claim).and_then(|node| fleet.observations.surveys.get(&node.meta.name));
    let survey = survey.filter(|survey| survey.probe.finds_blockers());
    let no_blocker = Occupants::default();
    let found = match survey.map(|survey| &survey.found) {
        Some(Ok(found)) => found,
        Some(Err(cause)) => return Clearance::Unreadable(cause.clone()),
        None if fleet.observations.unsurveyed == Unsurveyed::NoBlocker => &no_blocker,
        None => return Clearance::Unchecked,
    };
    let rules = policy.spec.rollout.drain;
    let blocker = match method {
        Method::Replace => by_pods(claim, found, rules).or_else(|| by_limits(fleet.snapshot, pool?, found.is_empty)),
        Method::Repair => found.block_drain.iter().find(|blocker| !blocker.is_waived(rules)).map(ToString::to_string),
    };
    match blocker {
        Some(cause) => Clearance::Blocked(cause),
        None if survey.is_some_and(|survey| fleet.now > survey.at + FRESH) => Clearance::Unchecked,
        None => Clearance::Clear,
    }
}

fn by_pods(claim: &Claim, found: &Occupants, rules: Drain) -> Option<String> {
    let blocker = found.blocks_karpenter.as_ref()?;
    match forced_deletion(claim, blocker) {
        None => Some(blocker.to_string()),
        Some(_) if rules.force_after_grace_period => None,
        Some(warning) => Some(format!("{warning}; rollout.drain.forceAfterGracePeriod allows that")),
    }
}

/// What Karpenter does to a blocking pod, if the claim has a `terminationGracePeriod`.
pub(crate) fn forced_deletion(claim: &Claim, blocker: &Blocker) -> Option<String> {
    let period = &claim.termination_grace_period;
    (!period.is_empty()).then(|| {
        format!("{blocker}, but Karpenter would start all the same, and delete the pod when the claim's terminationGracePeriod of {period} ends")
    })
}

pub(crate) fn by_limits(snapshot: &Snapshot, pool: &Pool, node_is_empty: bool) -> Option<String> {
    let has_room = |other: &Pool| !other.is_static && other.headroom == Headroom::Ample;
    match &pool.headroom {
        // Only Karpenter can tell whether the pods may run in another pool.
        Headroom::OverLimit(_) if node_is_empty || snapshot.pools().any(|(_, other)| has_room(other)) => None,
        Headroom::OverLimit(usage) | Headroom::NoSurge(usage) => {
            Some(format!("the limits of NodePool/{} leave no room for a replacement ({usage})", pool.meta.name))
        }
        Headroom::Ample | Headroom::AtLimit(_) => None,
    }
}
