//! The ways in which an edit costs nodes though none newly drifts.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use jiff::Timestamp;
use nodedrift_api::{Claim, GroupKind, Meta, Text, names::karpenter, policy::Action};
use serde::Serialize;

use super::proposal::{Edit, Proposal};
use crate::{
    detect::{Finding, Judgements},
    karpenter::{
        gate::{Gate, gate_record, is_wanted_by_karpenter, limits_in_force},
        provider_hash::is_shielded,
    },
    observe::{Policy, Snapshot, stops::Kept},
};

const HELM_HOOK: &str = "helm.sh/hook";

/// Why a claim would be deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Deletion {
    /// A pool owns its claims, so they go with it.
    Pruned,
    /// The tool that applies its pool deletes that first.
    Recreated,
    /// Its static pool has fewer replicas. Karpenter may choose another claim.
    Surplus,
}

/// The annotation by which a tool deletes the object and makes it again, where it would otherwise edit it.
fn recreated_by(edit: &Edit, live: &Meta) -> Option<&'static str> {
    let has = |key: &str, words: &[&str]| {
        let listed = edit.metadata["annotations"][key].as_str().unwrap_or_default().split(',');
        listed.map(str::trim).any(|word| words.iter().any(|wanted| word.eq_ignore_ascii_case(wanted)))
    };
    // Helm drops from its release what becomes a hook, and Argo CD runs Helm's install hooks at each sync.
    let installs_again = !live.annotations.has(HELM_HOOK)
        || live.annotations.has("argocd.argoproj.io/tracking-id")
        || live.labels.has("argocd.argoproj.io/instance");
    let [hook, options] = ["argocd.argoproj.io/hook", "argocd.argoproj.io/sync-options"];
    let rules = [
        (HELM_HOOK, has(HELM_HOOK, &["pre-upgrade", "post-upgrade"])),
        (HELM_HOOK, installs_again && edit.metadata["annotations"][HELM_HOOK].is_string()),
        (hook, has(hook, &["PreSync", "Sync", "PostSync"])),
        (options, has(options, &["Replace=true"]) && has(options, &["Force=true"])),
    ];
    rules.into_iter().find_map(|(annotation, holds)| holds.then_some(annotation))
}

fn recreated<'a>(snapshot: &'a Snapshot, proposal: &'a Proposal) -> impl Iterator<Item = (&'a Edit, &'static str)> {
    proposal.edits.iter().filter_map(|edit| {
        let policy = || snapshot.policies.iter().find(|it| edit.is_of_policy() && it.meta.name == edit.target.name);
        let live = snapshot.current(&edit.target).map(|it| &it.meta).or_else(|| Some(&policy()?.meta))?;
        Some((edit, recreated_by(edit, live)?))
    })
}

pub(super) fn deleted(snapshot: &Snapshot, proposal: &Proposal) -> BTreeMap<Text, Deletion> {
    let mut by_pool = BTreeMap::<_, Vec<&Claim>>::new();
    for claim in snapshot.claims.values().filter(|claim| !claim.meta.deleting) {
        if let Some((_, pool)) = snapshot.pool_of(claim) {
            by_pool.entry(GroupKind::pool().named(&pool.meta.name)).or_default().push(claim);
        }
    }
    let mut deleted = BTreeMap::new();
    let mut delete = |claims: &[&Claim], why| deleted.extend(claims.iter().map(|it| (it.meta.name.clone(), why)));
    for edit in &proposal.edits {
        let Some(claims) = by_pool.get_mut(&edit.target) else { continue };
        let replicas = |spec: &serde_json::Value| usize::try_from(spec["replicas"].as_u64()?).ok();
        let fewest = edit.readings.iter().filter_map(|reading| replicas(&reading.result.spec)).min();
        if let Some((before, after)) = replicas(&edit.live).zip(fewest) {
            claims.sort_by_key(|claim| Reverse(claim.meta.created));
            delete(&claims[..before.min(claims.len()).saturating_sub(after)], Deletion::Surplus);
        }
    }
    let whole = recreated(snapshot, proposal).map(|(edit, _)| (&edit.target, Deletion::Recreated));
    for (pool, why) in whole.chain(proposal.deletions.iter().map(|target| (target, Deletion::Pruned))) {
        delete(by_pool.get(pool).map_or(&[], Vec::as_slice), why);
    }
    deleted
}

/// How a node that somebody calls drifted would go.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Pace {
    Stays,
    OfPolicy,
    OfKarpenter,
}

/// The fleet before or after the edit.
struct Side<'a> {
    snapshot: &'a Snapshot,
    judgements: &'a Judgements,
    gated: BTreeSet<&'a Text>,
}

impl Side<'_> {
    fn findings(&self, claim: &Claim) -> &[Finding] {
        self.judgements.get(&claim.meta.name).map_or(&[], |judgement| &judgement.verdict.findings)
    }

    /// `is_wanted` says whether Karpenter would replace it if nothing held it back.
    fn pace(&self, claim: &Claim, is_wanted: bool, now: Timestamp) -> Pace {
        let pool = self.snapshot.pool_of(claim).map(|(_, pool)| pool);
        let has_policy = pool.is_some_and(|pool| self.gated.contains(&pool.meta.name));
        let is_shut = pool.is_some_and(|pool| {
            // A gate that the user declares outlasts its policy.
            let is_declared = pool.declares_gate || gate_record(pool).is_some_and(|record| record.declared);
            (!has_policy && is_declared && Gate::of(pool).is_in_place())
                || limits_in_force(pool, now).any(|it| it.schedule.is_none() && it.allows(1) == 0)
        });
        let is_held = self.snapshot.node_of(claim).is_some_and(|it| it.meta.annotations.has(karpenter::DO_NOT_DISRUPT));
        let is_gated = has_policy && (is_held || pool.is_some_and(|pool| Gate::of(pool) != Gate::Lost));
        let cures = |policy: &Policy| {
            let is_stopped = policy.spec.paused || policy.status.rollout.halt.is_some() || !policy.problems.is_empty();
            let is_selected = self.findings(claim).iter().any(|finding| policy.acts_on(&finding.reason));
            policy.spec.action == Action::Remediate && !is_stopped && is_selected
        };
        match self.snapshot.policies_for(&claim.meta.labels).next() {
            _ if is_shut => Pace::Stays,
            _ if is_wanted && !is_gated => Pace::OfKarpenter,
            Some(policy) if cures(policy) => Pace::OfPolicy,
            _ => Pace::Stays,
        }
    }
}

/// The pools that a policy gates, or that keep a stop behind their gate.
fn gated(snapshot: &Snapshot, is_lost: impl Fn(&Policy) -> bool) -> BTreeSet<&Text> {
    let gates =
        |claim: &Claim| snapshot.policies_for(&claim.meta.labels).next().is_some_and(|it| it.gates() && !is_lost(it));
    let governed = snapshot.claims.values().filter(|claim| gates(claim)).filter_map(|claim| snapshot.pool_of(claim));
    let stopped = snapshot.pools().filter(|(_, pool)| Gate::of(pool).is_in_place() && !Kept::on(&pool.meta).is_empty());
    governed.chain(stopped).map(|(_, pool)| &pool.meta.name).collect()
}

/// The claims that something holds back now, and less or nothing would then. `altered` have new findings, or may have.
pub(super) fn released(
    (before, was): (&Snapshot, &Judgements),
    (after, judged): (&Snapshot, &Judgements),
    (proposal, altered): (&Proposal, impl Fn(&Text) -> bool),
    now: Timestamp,
) -> Vec<Text> {
    let remade: Vec<_> = recreated(before, proposal).filter(|(edit, _)| edit.is_of_policy()).collect();
    let is_remade = |policy: &Policy| remade.iter().any(|(edit, _)| edit.target.name == policy.meta.name);
    let old = Side { snapshot: before, judgements: was, gated: gated(before, |_| false) };
    let new = Side { snapshot: after, judgements: judged, gated: gated(after, is_remade) };
    let released = after.claims.values().filter(|claim| !claim.is_leaving()).filter(|claim| {
        let is_wanted = is_wanted_by_karpenter(claim) || is_shielded(claim);
        let [was_drifted, is_drifted] = [&old, &new].map(|side| !side.findings(claim).is_empty());
        // One that newly drifts is counted as that.
        if !was_drifted && (is_drifted || !is_wanted) {
            return false;
        }
        let objects = [Some(claim.class.clone()), claim.pool_ref()];
        let is_edited = proposal.edits.iter().any(|edit| objects.iter().flatten().any(|it| *it == edit.target));
        // Only an edit of its class or its pool changes Karpenter's mind.
        let will_be_wanted = match (is_edited, altered(&claim.meta.name)) {
            (true, true) => after.karpenter_in_charge(claim),
            (true, false) if was_drifted && !is_drifted => false,
            _ => is_wanted,
        };
        new.pace(claim, will_be_wanted, now) > old.pace(claim, is_wanted, now)
    });
    released.map(|claim| claim.meta.name.clone()).collect()
}

/// The claims of the pools that would consolidate more. Only Karpenter can tell which of them that removes.
pub(super) fn consolidatable(before: &Snapshot, after: &Snapshot) -> Vec<Text> {
    let is_exposed = |claim: &&Claim| {
        let [old, new] = [before, after].map(|snapshot| snapshot.pool_of(claim).map(|(_, pool)| pool.consolidation));
        old.is_some() && new > old && !claim.is_leaving()
    };
    after.claims.values().filter(is_exposed).map(|claim| claim.meta.name.clone()).collect()
}

pub(super) fn warnings(snapshot: &Snapshot, proposal: &Proposal) -> Vec<String> {
    let warnings = recreated(snapshot, proposal).map(|(Edit { target, .. }, annotation)| {
        format!("{target} has the annotation {annotation}, so each upgrade or sync deletes it and makes it again")
    });
    warnings.collect()
}
