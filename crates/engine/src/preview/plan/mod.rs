//! What an edit would do, worked out on copies of the snapshot. What cannot be foreseen is a doubt, and never
//! passes for "no change".

mod applier;
mod change;
mod class_edit;
mod client_side;
mod doubt;
mod feasibility;
mod forecast;
mod images;
mod losses;
mod placeholders;
mod proposal;
mod release;
mod rollouts;
mod selectors;
mod server_side;
mod tenant;
mod unknown;
mod upgrade;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nodedrift_api::{Text, Untyped};

use self::{
    doubt::Found,
    forecast::{Bench, Forecast},
};
use crate::{
    detect::{Finding, FindingKind, Judgements},
    karpenter::blockers::PodBudgets,
    observe::Snapshot,
    report::warnings::limits_warning,
};

pub use applier::{Applier, KUBECTL, Reading, Standing, readings};
pub use change::{Change, Effect};
pub use client_side::merge_patch;
pub use doubt::{Cause, Doubt, Prospect, Uncertainty};
pub use feasibility::Feasibility;
pub use losses::Deletion;
pub use placeholders::{placeholders, variables};
pub use proposal::{Edit, Proposal, policy_kind};
pub use release::is_kept_by_helm;
pub use tenant::Tenant;
pub use upgrade::Upgrade;

pub struct Preview {
    /// Under the likeliest reading of each edit.
    pub after: Snapshot,
    /// By claim, for those whose findings would certainly change.
    pub changes: BTreeMap<Text, Change>,
    /// By claim, for those whose findings may end up otherwise than `changes` says.
    pub uncertain: BTreeMap<Text, Uncertainty>,
    pub deleted: BTreeMap<Text, Deletion>,
    /// The claims that are drifted already, and that a gate, a budget or a policy would no longer hold back.
    pub released: Vec<Text>,
    /// The claims of pools that would consolidate more.
    pub consolidatable: Vec<Text>,
    /// The pools whose nodes would then be replaced.
    pub pools: BTreeSet<Text>,
    /// What each policy concerned would then do.
    pub policies: Vec<String>,
    pub notes: Vec<String>,
    /// Signs that the input is not all that will happen.
    pub warnings: Vec<String>,
    /// Why the edit cannot work.
    pub errors: Vec<String>,
}

impl Preview {
    /// Whether no node would or may newly drift, and none would be deleted or released.
    pub fn is_all_clear(&self) -> bool {
        self.deleted.is_empty()
            && self.released.is_empty()
            && self.consolidatable.is_empty()
            && self.changes.values().all(|change| change.effect != Effect::NewlyDrifted)
            && self.uncertain.values().all(|open| open.prospect != Prospect::MayDrift)
    }

    /// For the claims that the edit would or may have replaced. The pods are by Node.
    pub fn feasibility(
        &self,
        before: &Snapshot,
        pods: (&BTreeMap<Text, Vec<Tenant>>, &PodBudgets),
        now: Timestamp,
    ) -> Feasibility {
        let drifted = self.changes.iter().filter(|(_, change)| !change.added.is_empty()).map(|(name, _)| name);
        let doubted = self.uncertain.iter().filter(|(_, it)| it.prospect == Prospect::MayDrift).map(|(name, _)| name);
        Feasibility::of((before, &self.after), drifted.chain(doubted).chain(&self.released).collect(), pods, now)
    }
}

/// `current` is what the fleet's verdicts are now.
pub fn preview(snapshot: &Snapshot, current: &Judgements, proposal: &Proposal, now: Timestamp) -> Preview {
    let deleted = losses::deleted(snapshot, proposal);
    let bench = Bench::new(snapshot, current, &deleted, now);
    let Forecast { after, mut judgements, found, mut notes } = bench.try_out(proposal, |edit| &edit.readings[0].result);
    let others = other_forecasts(&bench, proposal, &found);
    if others.iter().any(|(_, differences)| !differences.is_empty()) {
        notes.extend(proposal.edits.iter().filter_map(tools_note));
    }

    let (mut changes, mut uncertain) = (BTreeMap::new(), BTreeMap::new());
    for (name, judgement) in &mut judgements {
        let (Some(was), Some(likeliest)) = (current.get(name), found.get(name)) else { continue };
        let rest = others.iter().map(|(standing, differences)| (*standing, differences.get(name).unwrap_or(likeliest)));
        let forecasts: Vec<_> = [(Standing::InUse, likeliest)].into_iter().chain(rest).collect();
        let (findings, open) = doubt::add_up(&was.verdict.findings, &forecasts);
        judgement.verdict.findings = findings;
        let change = change::compare(&was.verdict, &judgement.verdict);
        let is_certain = |change: &Change| change.effect != Effect::Cured || open.is_none();
        changes.extend(change.filter(is_certain).map(|change| (name.clone(), change)));
        uncertain.extend(open.map(|open| (name.clone(), open)));
    }
    let absent = |finding: &Finding| finding.kind == FindingKind::LabelAbsent;
    if changes.values().any(|change| change.added.iter().any(absent)) {
        notes.push(
            "a requirement names a label that existing nodes lack, so Karpenter replaces every one of them".to_owned(),
        );
    }
    let pools = rollouts::pools_to_roll(&after, &judgements, proposal, &changes);
    notes.extend(pools.values().copied().filter_map(limits_warning));
    let (errors, unchecked) = feasibility::missing_classes(&after, proposal);
    notes.extend(unchecked);
    let altered = |name: &Text| {
        changes.get(name).is_some_and(|change| !change.added.is_empty())
            || uncertain.get(name).is_some_and(|open| open.prospect == Prospect::MayDiffer)
    };
    let mut released = losses::released((snapshot, current), (&after, &judgements), (proposal, altered), now);
    // Those that go in any case are counted once.
    released.retain(|name| !deleted.contains_key(name));
    changes.retain(|name, _| !deleted.contains_key(name));
    uncertain.retain(|name, _| !deleted.contains_key(name));
    let warnings = [
        release::warnings(snapshot, proposal),
        losses::warnings(snapshot, proposal),
        ahead_of_server(&after, proposal),
    ];
    Preview {
        pools: pools.into_keys().cloned().collect(),
        policies: rollouts::policies(&after, &judgements, proposal, &changes, now),
        deleted,
        released,
        consolidatable: losses::consolidatable(snapshot, &after),
        errors,
        warnings: warnings.concat(),
        after,
        changes,
        uncertain,
        notes,
    }
}

fn ahead_of_server(after: &Snapshot, proposal: &Proposal) -> Vec<String> {
    let warnings = proposal.edits.iter().filter_map(|edit| {
        let (class, server) = (&edit.readings[0].result, after.server.settled.as_ref()?);
        let (major, minor) = images::kubernetes_chosen(&class.spec, &class.status)?;
        server.is_just_behind((major, minor)).then(|| {
            format!(
                "{} would launch Kubernetes {major}.{minor}, which is ahead of the API server's {server}; a rollout waits for the control plane, and a scale-up does not",
                edit.target
            )
        })
    });
    warnings.collect()
}

/// The n-th reading of that standing, or else the likeliest.
fn reading(edit: &Edit, (standing, n): (Standing, usize)) -> &Untyped {
    &edit.readings.iter().filter(|reading| reading.standing == standing).nth(n).unwrap_or(&edit.readings[0]).result
}

/// For each other choice of readings, the claims for which it finds something else than the `likeliest`.
///
/// A class and a pool are checked apart, so they can move on to their next reading together. A policy changes how a
/// class is checked, so each of its readings is tried with each of theirs.
fn other_forecasts(
    bench: &Bench,
    proposal: &Proposal,
    likeliest: &BTreeMap<Text, Found>,
) -> Vec<(Standing, BTreeMap<Text, Found>)> {
    let choices = |of_policies: bool| {
        let edits = proposal.edits.iter().filter(|edit| edit.is_of_policy() == of_policies);
        let ranks = edits.flat_map(|edit| {
            let ahead =
                |at: usize, standing| edit.readings[..at].iter().filter(|other| other.standing == standing).count();
            edit.readings.iter().enumerate().map(move |(at, reading)| (reading.standing, ahead(at, reading.standing)))
        });
        ranks.chain([(Standing::InUse, 0)]).collect::<BTreeSet<_>>()
    };
    let (of_classes, of_policies) = (choices(false), choices(true));
    let pairs = of_classes.iter().flat_map(|class| of_policies.iter().map(move |policy| (*class, *policy)));
    let forecasts = pairs.skip(1).map(|(class, policy)| {
        let mut found =
            bench.try_out(proposal, |edit| reading(edit, if edit.is_of_policy() { policy } else { class })).found;
        found.retain(|name, found| likeliest.get(name) != Some(found));
        (class.0.max(policy.0), found)
    });
    forecasts.collect()
}

fn tools_note(edit: &Edit) -> Option<String> {
    let mut tools: Vec<_> = edit.readings.iter().map(|reading| &reading.by).collect();
    tools.dedup();
    let target = &edit.target;
    Some(match &*tools {
        _ if edit.readings.len() < 2 => return None,
        [only] => format!("{target} has fields that another tool wrote, and {only} may or may not change them"),
        _ => format!(
            "{target} would come out differently from {}; say how it will be applied with --server-side and --field-manager",
            tools.iter().map(ToString::to_string).collect::<Vec<_>>().join(" than from ")
        ),
    })
}
