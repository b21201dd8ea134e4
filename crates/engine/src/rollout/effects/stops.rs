//! Keeps the copies of pauses and halts, and puts back what our ConfigMap has lost. A copy is changed only once the
//! ConfigMap has all that it said.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodedrift_api::{Meta, Text, change::Change, ledger::Ledger, names, policy::DriftPolicyStatus};

use crate::{
    observe::{
        Snapshot, Stops,
        stops::{HaltCopy, Kept, StopsCopy, stoppable},
    },
    rollout::{
        change,
        fleet::{Fleet, Scope},
    },
    value::to_text,
    write::{Purpose, Target, Write},
};

pub fn writes(snapshot: &Snapshot) -> Vec<Write> {
    let Some(config_map) = &snapshot.config_map else { return Vec::new() };
    let (stored, in_force) = (Stops::in_config_map(snapshot), Stops::in_force(snapshot));
    if stored.pause != in_force.pause {
        return vec![Write::annotate(
            Purpose::Stop,
            Target::ConfigMap,
            &config_map.meta,
            [(names::PAUSED, in_force.pause)],
        )];
    }
    // A halt comes back with the next write of the ledger.
    if stored != in_force {
        return Vec::new();
    }
    let wanted = (stored != Stops::default()).then(|| StopsCopy {
        config_map: config_map.meta.uid.clone(),
        version: config_map.meta.version,
        stops: stored,
    });
    let says = |copy: &StopsCopy| (copy.config_map.clone(), copy.stops.clone());
    let stale = stoppable(snapshot)
        .filter(|(_, meta)| !meta.deleting && StopsCopy::of(meta).as_ref().map(says) != wanted.as_ref().map(says));
    stale
        .map(|(target, meta)| {
            Write::annotate(Purpose::Stop, target, meta, [(names::STOPPED, wanted.as_ref().map(to_text))])
        })
        .collect()
}

/// Copies the pause to the pools that lack it, for `nodedrift pause --all`. Any install's copy will do: to replace the
/// acting one's would start a fight with it.
pub fn copy_pause_to_pools(snapshot: &Snapshot, now: Timestamp) -> Vec<Write> {
    let lacking: Vec<_> = snapshot
        .pools()
        .filter(|(_, pool)| StopsCopy::of(&pool.meta).is_none_or(|copy| copy.stops.paused_by(now).is_none()))
        .map(|(_, pool)| Target::Pool(pool.meta.name.clone()))
        .collect();
    writes(snapshot).into_iter().filter(|write| lacking.contains(&write.target)).collect()
}

/// Takes the pause of everything out of each copy, for `nodedrift resume --all`, which does not wait for the controller.
pub fn lift_pause(snapshot: &Snapshot) -> Vec<Write> {
    let writes = stoppable(snapshot).filter_map(|(target, meta)| {
        let mut copy = StopsCopy::of(meta)?;
        copy.stops.pause.take()?;
        let left = copy.stops.hosts_halt.is_some().then(|| to_text(&copy));
        Some(Write::annotate(Purpose::Stop, target, meta, [(names::STOPPED, left)]))
    });
    writes.collect()
}

/// Keeps a policy's halt in an annotation too, because a backup has no status.
pub(super) fn copy_halt(scope: &Scope) -> Option<Write> {
    let (policy, ledger) = (scope.policy, &scope.stored);
    let wanted = ledger.halt.clone().map(|halt| to_text(&HaltCopy { halt, resumed: ledger.resumed.clone() }));
    let is_only_copy = wanted.is_none() && scope.copied_halt.is_some();
    if policy.is_implicit() || is_only_copy || policy.meta.annotations.get(names::HALTED) == wanted.as_deref() {
        return None;
    }
    Some(Write::annotate(
        Purpose::Stop,
        Target::Policy(policy.meta.name.clone()),
        &policy.meta,
        [(names::HALTED, wanted)],
    ))
}

/// Keeps each policy's halt and pause on the pools that they stop, so that editing its selector or deleting it ends
/// neither. `statuses` are the next ones, since a halt does not wait to be stored.
pub(super) fn keep_on_pools(fleet: &Fleet, statuses: &BTreeMap<Text, DriftPolicyStatus>) -> Vec<Write> {
    let stopped = fleet.scopes.iter().filter(|scope| !scope.policy.is_implicit()).filter_map(|scope| {
        let next = statuses.get(&scope.policy.meta.name).map(|status| &status.rollout);
        let halted = [Some(&*scope.stored), next].into_iter().flatten().find(|ledger| ledger.halt.is_some());
        (halted.is_some() || scope.policy.pause(fleet.now).is_some()).then_some((scope, halted))
    });
    let stopped: Vec<_> = stopped.collect();
    let pools = fleet.snapshot.pools().filter(|(_, pool)| pool.is_editable() && !pool.meta.deleting);
    let writes = pools.filter_map(|(_, pool)| {
        let (name, old) = (&pool.meta.name, &fleet.group(&pool.meta.name)?.kept);
        let live = stopped.iter().map(|(scope, halted)| kept_by(fleet, scope, *halted, name, old));
        let orphans =
            old.iter().filter(|kept| kept.is_orphan(fleet.snapshot)).map(|kept| still_kept(fleet, name, kept));
        keep(&pool.meta, old, orphans.chain(live))
    });
    writes.collect()
}

fn kept_by(fleet: &Fleet, scope: &Scope, halted: Option<&Ledger>, pool: &str, old: &[Kept]) -> Kept {
    let Meta { name, uid, .. } = &scope.policy.meta;
    let mut binding = fleet.gate_keepers(pool).chain(fleet.claims_in(pool).iter().flat_map(|it| fleet.selecting(it)));
    let old = old.iter().find(|kept| kept.uid == *uid);
    let has_found = (fleet.is_gated(pool) && binding.any(|other| other.is(scope))) || old.is_some();
    let halted = halted.filter(|ledger| ledger.change(pool).is_some());
    // Neither the time of a halt that is yet to be stored nor a change's counts are worth a write of every pool.
    let provisional = old.and_then(|old| old.halt.as_ref()).filter(|_| scope.stored.halt.is_none());
    let halt = halted.and_then(|ledger| provisional.or(ledger.halt.as_ref())).cloned();
    let change = halted.zip(halt.as_ref()).and_then(|(ledger, halt)| {
        let change = ledger.change(&halt.pool)?;
        let is_alike = |old: &&Change| (&old.what, &old.goal, &old.bad) == (&change.what, &change.goal, &change.bad);
        Some(old.and_then(|old| old.change.as_ref()).filter(is_alike).unwrap_or(change).clone())
    });
    let pause = scope.policy.pause(fleet.now).filter(|_| has_found);
    Kept { policy: name.clone(), uid: uid.clone(), pause, halt, change }
}

/// What is left of the entry of a policy that is gone.
fn still_kept(fleet: &Fleet, pool: &str, kept: &Kept) -> Kept {
    let mut heirs = fleet.scopes.iter().filter(|scope| scope.members.iter().any(|claim| claim.pool() == Some(pool)));
    let at = kept.halt.as_ref().map(|halt| halt.at);
    let has_ended = match heirs.clone().next() {
        Some(_) => heirs.clone().any(|heir| heir.stored.halt.as_ref().map(|halt| halt.at) == at),
        None => kept.change.as_ref().is_some_and(|change| change::is_undone(fleet, None, change)),
    };
    let is_taken_over =
        heirs.any(|heir| heir.policy.meta.name == kept.policy && heir.policy.pause(fleet.now).is_some());
    let pause = kept.pause.clone().filter(|pause| pause.holds(fleet.now) && !is_taken_over);
    if has_ended { Kept { pause, halt: None, change: None, ..kept.clone() } } else { Kept { pause, ..kept.clone() } }
}

fn keep(pool: &Meta, old: &[Kept], entries: impl Iterator<Item = Kept>) -> Option<Write> {
    let new: Vec<_> = entries.filter(|kept| kept.halt.is_some() || kept.pause.is_some()).collect();
    let annotation = || [(names::KEPT, (!new.is_empty()).then(|| to_text(&new)))];
    (new != old).then(|| Write::annotate(Purpose::Stop, Target::Pool(pool.name.clone()), pool, annotation()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Halt,
    Pause,
}

/// Lifts what a policy of this name that is gone has left on pools, for `nodedrift resume`.
pub fn lift_kept(snapshot: &Snapshot, policy: &str, stop: Stop) -> Vec<Write> {
    let lift = |kept: &Kept| match stop {
        _ if *kept.policy != *policy || !kept.is_orphan(snapshot) => kept.clone(),
        Stop::Halt => Kept { halt: None, change: None, ..kept.clone() },
        Stop::Pause => Kept { pause: None, ..kept.clone() },
    };
    let pools = snapshot.pools().map(|(_, pool)| (&pool.meta, Kept::on(&pool.meta)));
    pools.filter_map(|(pool, old)| keep(pool, &old, old.iter().map(lift))).collect()
}
