//! A goal is a digest of what a node should be. While it stays the same, a canary counts for every node, and drift
//! that comes back is a loop. An edit that no check counts leaves it as it is.

use std::collections::HashMap;

use nodedrift_api::{
    Claim,
    ledger::{Ledger, Slot},
};
use serde_json::Value;

use super::{
    fleet::{Fleet, GoalKey},
    scope::PolicyScope,
};
use crate::{
    decide::{
        baseline::Template,
        checks::{
            Inputs,
            image::{self, Next},
        },
    },
    model::{image::Published, profile::Live},
    observe::{ClassHistory, ClassState},
    value::{FieldPath, digest},
};

/// Tells a goal from one that 0.1.0 stored.
const PREFIX: &str = "2-";
/// What the server check compares, and the hash therefore leaves out.
const SERVER_FIELDS: [&str; 4] = ["networkID", "firewallIDs", "labels", "locations"];

fn key<'a>(fleet: &Fleet<'a>, claim: &'a Claim) -> GoalKey<'a> {
    (claim.pool(), &claim.class, &claim.image_id, fleet.policy_of(claim).map(|policy| &policy.meta.name))
}

/// A digest of every field of a class's or a pool's spec that some check counts.
fn counted(class: &ClassState, spec: &Value, ignore: &[FieldPath]) -> String {
    let profile = &class.profile;
    let pins = [&profile.kubernetes_version.pin, &profile.image.pin, &profile.image.gallery];
    let mut live: Vec<_> = pins.into_iter().flatten().cloned().collect();
    if profile.live == Some(Live::HetznerServer) {
        let fields = SERVER_FIELDS.into_iter().map(|field| FieldPath::of(&[field]));
        live.extend(fields.filter(|field| !ignore.iter().any(|pattern| pattern.covers(field))));
    }
    if class.pool.is_some() {
        live.push(FieldPath::of(&["template", "spec", "requirements"]));
    }
    let live: Vec<_> = live.iter().map(|path| path.get(spec)).collect();
    digest::short(&(class.rules(ignore).hash(spec), live))
}

/// The class that would launch and the pool, each with the fields that are ignored in it.
fn templates<'a>(
    fleet: &Fleet<'a>,
    claim: &'a Claim,
) -> impl Iterator<Item = (&'a ClassHistory, &'a ClassState, &'a [FieldPath])> {
    let snapshot = fleet.snapshot;
    let ignore = fleet.policy_of(claim).map_or(&[][..], |policy| &policy.ignore);
    let templates = [(Some(snapshot.launch_class(claim).clone()), ignore), (Template::Pool.of(claim), &[])];
    templates.into_iter().filter_map(|(class, ignore)| {
        let history = snapshot.classes.get(&class?)?;
        Some((history, history.current.as_ref()?, ignore))
    })
}

/// The versions that a class which follows a gallery would launch.
fn gallery_versions(inputs: Inputs) -> Vec<String> {
    let Next::OneOf(images) = image::next(inputs) else { return Vec::new() };
    images.iter().filter_map(|image| Some(image.version.as_ref()?.to_string())).collect()
}

pub(crate) fn of<'a>(fleet: &Fleet<'a>, claim: &'a Claim) -> String {
    let work_out = || {
        let snapshot = fleet.snapshot;
        let specs: Vec<_> =
            templates(fleet, claim).map(|(_, class, ignore)| counted(class, &class.revision.spec, ignore)).collect();
        let class = snapshot.current(snapshot.launch_class(claim));
        let mut images = match class {
            Some(class) if !class.listed_images.is_empty() => class.listed_images.clone(),
            _ => gallery_versions(fleet.inputs(claim)),
        };
        let version = snapshot.server.settled.as_ref().map(|version| version.numbers);
        // A class follows the server late, and a canary from before then has not run the new kubelet.
        let launches = class.and_then(ClassState::launched_version);
        images.extend(launches.filter(|launches| Some(launches.numbers) != version).map(|launches| launches.plain()));
        let checks =
            fleet.policy_of(claim).map(|policy| (&policy.spec.checks.image, &policy.spec.checks.kubernetes_version));
        format!("{PREFIX}{}", digest::short(&(claim.pool(), specs, images, version, checks)))
    };
    fleet.goals.borrow_mut().entry(key(fleet, claim)).or_insert_with(work_out).clone()
}

/// Whether the goal has stood since the slot was opened. An edit and its revert leave the goal as it was,
/// but a node launched between the two is rightly drifted.
pub(crate) fn stands<'a>(fleet: &Fleet<'a>, claim: &'a Claim, slot: &Slot) -> bool {
    let was_edited = templates(fleet, claim).any(|(history, class, ignore)| {
        let since = history.timeline.epochs.iter().filter(|epoch| epoch.noticed > slot.started_at);
        let mut specs = since.filter_map(|epoch| history.timeline.revisions.get(&epoch.revision));
        specs.any(|old| counted(class, &old.spec, ignore) != counted(class, &class.revision.spec, ignore))
    });
    !was_edited && of(fleet, claim) == slot.goal
}

/// Respells the goals that 0.1.0 stored, so that its canaries still count and its slots carry on.
pub(crate) fn migrate<'a>(fleet: &Fleet<'a>, scope: &PolicyScope<'a>, ledger: &mut Ledger) {
    let in_use = ledger.slots.iter().map(|slot| &slot.goal).chain(ledger.cured.iter().map(|cured| &cured.goal));
    if in_use.chain(ledger.canaries.keys()).all(|goal| goal.starts_with(PREFIX)) {
        return;
    }
    let samples: HashMap<_, _> = scope.members.iter().map(|claim| (key(fleet, claim), *claim)).collect();
    let respelt: HashMap<_, _> =
        samples.into_values().map(|claim| (of_0_1_0(fleet, claim), of(fleet, claim))).collect();
    let respell = |goal: &String| respelt.get(goal).unwrap_or(goal).clone();
    ledger.slots.iter_mut().for_each(|slot| slot.goal = respell(&slot.goal));
    ledger.cured.iter_mut().for_each(|cured| cured.goal = respell(&cured.goal));
    ledger.canaries = ledger.canaries.iter().map(|(goal, passed)| (respell(goal), *passed)).collect();
}

fn of_0_1_0<'a>(fleet: &Fleet<'a>, claim: &'a Claim) -> String {
    let snapshot = fleet.snapshot;
    let class = snapshot.current(&claim.class);
    let images = class.map(|class| match &class.published {
        Published::Images { offers, .. } => offers.iter().map(|offer| offer.image.text.to_string()).collect(),
        _ => gallery_versions(Inputs { class: &claim.class, ..fleet.inputs(claim) }),
    });
    let pool = snapshot.pool_of(claim).map(|(pool, _)| &pool.revision.name);
    let version = snapshot.server.settled.as_ref().map(|version| version.numbers);
    let checks = fleet.policy_of(claim).map(|policy| &policy.spec.checks);
    digest::short(&(class.map(|class| &class.revision.name), images, pool, version, checks))
}
