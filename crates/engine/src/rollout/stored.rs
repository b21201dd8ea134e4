//! Reads the ledgers of releases 0.1.0 and 0.2.0, which stored no changes. A rollout of theirs carries on where it was.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{
    Claim,
    change::{Build, Change, Witness},
    ledger::{Blocked, Ledger, Method, Phase, PoolRecord},
    progress::Progress,
};
use serde::Deserialize;

use super::{
    change::{self, Aim, GOAL_PREFIX},
    fleet::{Fleet, Scope, pool_name},
};
use crate::{
    model::image::Published,
    observe::ClassState,
    value::{MissingReason, digest},
};

/// The fields that a ledger no longer has.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Earlier {
    /// How many had passed, by goal.
    canaries: BTreeMap<String, usize>,
    yielded: Vec<String>,
    pools: BTreeMap<String, PoolRecord>,
    /// By the claim of the slot.
    soaks: BTreeMap<String, Soak>,
    blocked: BTreeMap<String, Blocked>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Soak {
    node_ready: Timestamp,
    daemons_ready: BTreeMap<String, Timestamp>,
    blind_since: Option<Timestamp>,
    blind_seconds: i64,
}

fn is_under_way(ledger: &Ledger) -> bool {
    !ledger.slots.is_empty() || ledger.progress.is_some() || !ledger.earlier.is_empty()
}

fn is_old(ledger: &Ledger) -> bool {
    ledger.changes.is_empty()
        && (is_under_way(ledger) || ledger.cured.iter().any(|it| !it.goal.starts_with(GOAL_PREFIX)))
}

/// Goals rest on galleries and on the key. Until those are there, an old goal would look like one that has changed.
pub(super) fn must_wait(fleet: &Fleet, scope: &Scope) -> bool {
    let mut queries = scope.members.iter().filter_map(|claim| fleet.judgement(claim)).flat_map(|it| &it.queries);
    let lacks_key = |claim: &&Claim| {
        fleet
            .snapshot
            .current(&claim.class)
            .is_some_and(|it| it.defect.as_ref().is_some_and(|it| it.reason == MissingReason::KeyUnavailable))
    };
    is_old(&scope.stored)
        && !fleet.is_command()
        && (queries.any(|it| !fleet.snapshot.clouds.readings.contains_key(it)) || scope.members.iter().any(lacks_key))
}

/// `None` if the stored ledger is in today's format.
pub(super) fn migrate<'a>(fleet: &Fleet<'a>, scope: &Scope<'a>) -> Option<Ledger> {
    let (old, is_under_way) = (&*scope.stored, is_under_way(&scope.stored));
    if !is_old(old) || must_wait(fleet, scope) {
        return None;
    }
    let mut ledger = old.clone();
    let earlier = Earlier::deserialize(serde_json::json!(std::mem::take(&mut ledger.earlier))).unwrap_or_default();
    let mut goals = BTreeMap::new();
    for (pool, claim) in scope.members.iter().map(|claim| (pool_name(claim), *claim)).collect::<BTreeMap<_, _>>() {
        let Some(Aim { goal, build }) = change::aim(fleet, Some(scope.policy), &pool) else { continue };
        goals.extend(
            [of_0_1_0(fleet, scope, claim), of_0_2_0(fleet, scope, &pool, &build)].map(|old| (old, goal.clone())),
        );
    }
    let respell = |goal: &String| goals.get(goal).unwrap_or(goal).clone();
    ledger.cured.iter_mut().for_each(|cured| cured.goal = respell(&cured.goal));
    for slot in &mut ledger.slots {
        let claim = fleet.claim_of(slot);
        slot.goal = respell(&slot.goal);
        slot.node = claim.map(|claim| claim.node_name.to_string()).unwrap_or_default();
        slot.pool = claim.map_or(slot.pool.clone(), |claim| pool_name(claim).into_owned());
        slot.launched = slot.successor.is_some();
        if let Some(soak) = earlier.soaks.get(&slot.claim) {
            slot.ready_since = soak.daemons_ready.values().copied().chain([soak.node_ready]).max();
            slot.since += SignedDuration::from_secs(soak.blind_seconds);
            ledger.blind_since = ledger.blind_since.or(soak.blind_since);
        }
    }
    let pools = scope.drifted.keys().map(|pool| &**pool).chain(ledger.slots.iter().map(|slot| &*slot.pool));
    let pools: BTreeSet<_> = pools.filter(|_| is_under_way).collect();
    ledger.changes = pools.into_iter().filter_map(|pool| to_change(fleet, scope, &ledger, &earlier, pool)).collect();
    let canaries: BTreeMap<_, _> = earlier.canaries.iter().map(|(goal, passed)| (respell(goal), *passed)).collect();
    let wanted = scope.policy.spec.rollout.canary.as_ref().and_then(|canary| usize::try_from(canary.nodes?).ok());
    let steps = scope.policy.steps.len();
    match &mut ledger.progress {
        Some(progress)
            if ledger.changes.iter().all(|it| progress.goals.iter().any(|goal| respell(goal) == it.goal)) =>
        {
            // Those releases passed a step for all pools at once. One that has done no node still owes its evidence.
            let has_begun = |change: &&mut Change| change.claims.last_ended.is_some() || change.what.pool.contains('/');
            let passed = progress.step - usize::from(!progress.awaits_approval);
            ledger.changes.iter_mut().filter(has_begun).for_each(|change| change.passed = passed.min(steps));
            progress.goals.clear();
        }
        progress => {
            let passed = |change: &Change| canaries.get(&change.goal).copied().unwrap_or(0);
            ledger.changes.iter_mut().filter(|it| passed(it) >= wanted.unwrap_or(1)).for_each(|it| it.passed = steps);
            let step = 1 + ledger.changes.iter().map(|change| change.passed).max().unwrap_or(0);
            let (target, done) = (digest::short(&fleet.now), ledger.changes.iter().map(passed).sum());
            *progress = is_under_way.then(|| Progress { target, step, done, ..Progress::default() });
        }
    }
    if let Some(halt) = &mut ledger.halt {
        // Where the edit was undone before the upgrade, the drifted nodes are the new ones, and only `resume` goes on.
        let is_forward = |change: &&Change| {
            scope.drifted_in(&change.what.pool).iter().all(|claim| claim.meta.created <= change.claims.newest_at_start)
        };
        let last = ledger.changes.iter().max_by_key(|change| change.claims.last_ended).filter(is_forward);
        halt.pool = last.map(|change| change.what.pool.clone()).unwrap_or_default();
    }
    Some(ledger)
}

fn to_change<'a>(
    fleet: &Fleet<'a>,
    scope: &Scope<'a>,
    ledger: &Ledger,
    earlier: &Earlier,
    pool: &str,
) -> Option<Change> {
    let slots = ledger.slots.iter().filter(|slot| slot.pool == pool);
    // The last node may be gone, and nothing then says what the pool ran.
    let unknown = slots.clone().next().map(|_| Change::default());
    let mut change =
        change::begin(fleet, scope, pool, None).or_else(|| change::begin(fleet, scope, pool, unknown.as_ref()))?;
    change.yielded = earlier.yielded.iter().any(|yielded| yielded == pool).then_some(fleet.now);
    let is_here = |name: &String| fleet.snapshot.claim(name).is_some_and(|claim| claim.pool() == Some(pool));
    change.blocked = earlier.blocked.clone().into_iter().filter(|(name, _)| is_here(name)).collect();
    let soaking = slots.clone().filter(|slot| slot.phase == Phase::Soaking).min_by_key(|slot| slot.since);
    change.witness = soaking.and_then(|slot| Some(Witness { claim: slot.successor.clone()?, since: slot.since }));
    let replaced = slots.filter(|slot| slot.method == Method::Replace);
    if let Some(record) = earlier.pools.get(pool) {
        change.claims = record.clone();
    } else if let Some(began) = replaced.clone().map(|slot| slot.started_at.as_second()).min() {
        // 0.1.0 took any claim for new that was created since a slot began, and was not among its siblings.
        change.claims.newest = Timestamp::from_second(began).unwrap_or_default();
        change.claims.newest_claims = replaced.flat_map(|slot| slot.siblings.iter().cloned()).collect();
    }
    change.nodes = change::remaining(fleet, scope, ledger, &change).len()
        + ledger.slots.iter().filter(|it| it.pool == pool).count();
    Some(change)
}

/// It lacked what only the provider checks, and its specs were not sealed.
fn of_0_2_0(fleet: &Fleet, scope: &Scope, pool: &str, build: &Build) -> String {
    let compared = change::compare(fleet, Some(scope.policy), pool, build);
    let ignored = |class: &ClassState| scope.policy.ignored_in(&class.revision.class);
    let specs: Vec<_> = compared.iter().map(|(class, _)| class.counted(class.digested(), ignored(class))).collect();
    format!("2-{}", change::digest_of(fleet, Some(scope.policy), pool, build, &Vec::from_iter(&specs)))
}

fn of_0_1_0<'a>(fleet: &Fleet<'a>, scope: &Scope, claim: &'a Claim) -> String {
    let snapshot = fleet.snapshot;
    let class = snapshot.current(&claim.class);
    let images = class.map(|class| match &class.published {
        Published::Images { offers, .. } => offers.iter().map(|offer| offer.image.text.to_string()).collect(),
        _ => change::gallery_versions(fleet, &pool_name(claim)),
    });
    let name = |class: &'a ClassState| {
        let mut renamed = snapshot.classes[&class.revision.class].timeline.renamed.iter();
        renamed.find(|(_, new)| **new == class.revision.name).map_or(&class.revision.name, |(old, _)| old)
    };
    let pool = snapshot.pool_of(claim).map(|(pool, _)| name(pool));
    let version = snapshot.server.settled.as_ref().map(|version| version.numbers);
    let checks = (!scope.policy.is_implicit()).then_some(&scope.policy.spec.checks);
    digest::short(&(class.map(name), images, pool, version, checks))
}
