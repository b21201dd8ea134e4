//! `rollout.after`: a node gets only what another policy's nodes have already run well.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{
    Claim,
    ledger::Ledger,
    progress::{Outcome, Proven},
};

use super::{
    fleet::Fleet,
    scope::PolicyScope,
    standing::Standing,
    wait::{Wait, WaitReason},
};
use crate::{
    decide::{
        checks::{
            image::{self, Next},
            version,
        },
        verdict::Status,
    },
    model::image::ImageId,
    observe::Policy,
    value::{Reason, Skew, Version, human},
};

/// Of images, and of versions. Any more stay unproven.
const MOST_PROVEN: usize = 50;

/// A gallery version is the same release whatever the definition.
fn release(image: &ImageId) -> String {
    image.version.as_ref().map_or_else(|| image.text.to_string(), ToString::to_string)
}

/// Notes since when the policy's nodes have run what they run now.
pub(super) fn record<'a>(fleet: &Fleet<'a>, scope: &PolicyScope<'a>, ledger: &mut Ledger) {
    let Some(standing) = scope.standing else { return ledger.proven = None };
    let proven = ledger.proven.get_or_insert_default();
    match standing {
        Standing::Halted | Standing::Empty => return *proven = Proven::default(),
        // A gap in what we know neither starts the clock nor resets it.
        Standing::Unsure => return,
        Standing::Drifted => proven.in_sync = None,
        Standing::InSync => _ = proven.in_sync.get_or_insert(fleet.now),
    }
    let ready = scope
        .members
        .iter()
        .filter_map(|claim| Some((*claim, fleet.snapshot.node_of(claim).filter(|node| node.is_ready())?)));
    let images = ready
        .clone()
        .filter_map(|(claim, _)| Some(release(&image::running(fleet.inputs(claim), &mut Vec::new()).ok()?.image)));
    let dated = |known: &BTreeMap<String, Timestamp>, running: BTreeSet<String>| {
        running
            .into_iter()
            .take(MOST_PROVEN)
            .map(|name| (name.clone(), known.get(&name).copied().unwrap_or(fleet.now)))
            .collect()
    };
    proven.images = dated(&proven.images, images.collect());
    proven.kubelets = dated(&proven.kubelets, ready.map(|(_, node)| node.kubelet_version.to_string()).collect());
}

/// What must have been run well to cure these reasons, each with since when it has been.
fn needs<'a>(
    fleet: &Fleet<'a>,
    claim: &'a Claim,
    reasons: &[String],
    proven: &Proven,
) -> Vec<(String, Option<Timestamp>)> {
    let inputs = fleet.inputs(claim);
    let needs = reasons.iter().flat_map(|reason| {
        match (Reason::read(reason), image::next(inputs), version::expected(inputs)) {
            (Reason::ImageVersionDrift, Next::OneOf(images), _) => images
                .iter()
                .map(|image| (format!("run {}", release(image)), proven.images.get(&release(image)).copied()))
                .collect(),
            (Reason::K8sVersionDrift, _, Ok(expected)) => {
                let fits = |kubelet: &str| {
                    kubelet.parse::<Version>().is_ok_and(|kubelet| {
                        kubelet.minor() == expected.version.minor()
                            && kubelet.skew(&expected.version, expected.compare) != Skew::Drift
                    })
                };
                let since = proven.kubelets.iter().filter(|(kubelet, _)| fits(kubelet)).map(|(_, since)| *since).min();
                vec![(format!("run Kubernetes {}", expected.version), since)]
            }
            _ => vec![("been in sync".to_owned(), proven.in_sync)],
        }
    });
    needs.collect()
}

/// Whether this rollout launched the claim, and nodes from before it are in sync. Curing it goes back to what they run.
fn is_turning_back(fleet: &Fleet, policy: &Policy, claim: &Claim) -> bool {
    let Some((pool, record)) = claim.pool().and_then(|pool| policy.status.rollout.pools.get_key_value(pool)) else {
        return false;
    };
    let is_in_sync =
        |other: &Claim| fleet.judgement(other).is_some_and(|judgement| judgement.verdict.status() == Status::InSync);
    claim.meta.created > record.newest_at_start
        && policy.status.rollout.history.iter().rev().take(2).any(|earlier| earlier.outcome == Outcome::Halted)
        && fleet.claims_in(pool).iter().any(|other| other.meta.created <= record.newest_at_start && is_in_sync(other))
}

pub(crate) fn obstacle<'a>(fleet: &Fleet<'a>, policy: &Policy, claim: &'a Claim, reasons: &[String]) -> Option<Wait> {
    if policy.after.is_empty() || fleet.is_urgent(claim) || is_turning_back(fleet, policy, claim) {
        return None;
    }
    let shortfall = |name: &str, soak: SignedDuration| {
        let Some(first) = fleet.scopes.iter().find(|scope| *scope.policy.meta.name == *name) else {
            return Some("does not exist".to_owned());
        };
        if let Some(shortfall) = first.standing.and_then(Standing::shortfall) {
            return Some(shortfall.to_owned());
        }
        let nothing = Proven::default();
        let proven = first.policy.status.rollout.proven.as_ref().unwrap_or(&nothing);
        needs(fleet, claim, reasons, proven).into_iter().find_map(|(what, since)| {
            match since.map(|since| since.checked_add(soak).unwrap_or(Timestamp::MAX)) {
                None => Some(format!("has not {what} yet")),
                Some(ripe) => (fleet.now < ripe).then(|| format!("will have {what} for {} at {ripe:.0}", human(soak))),
            }
        })
    };
    policy.after.iter().find_map(|(name, soak)| {
        Some(Wait::new(
            WaitReason::AwaitingPolicy,
            format!("DriftPolicy/{name} goes first, and {}", shortfall(name, *soak)?),
        ))
    })
}
