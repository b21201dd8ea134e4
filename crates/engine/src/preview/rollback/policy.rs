//! What a policy was rolling out. Its stored changes, or else its nodes that are still drifted, show what there was before.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nodedrift_api::{
    Claim, ClassRef, Text,
    change::{Build, Change, Difference, Direction},
    progress::Outcome,
};

use super::{
    image, restore,
    undo::{NO_VERSION_ROLLBACK, Refusal, Rollback},
};
use crate::{
    detect::{
        Check, Finding, Judgements, Template,
        checks::{Inputs, image::running},
    },
    model::image::ImageId,
    observe::{Feed, Policy, Snapshot},
    report::{
        history::Tracked,
        subject::{listed, readable},
    },
};

pub(super) fn governs(snapshot: &Snapshot, policy: &Policy, claim: &Claim) -> bool {
    snapshot.policies_for(&claim.meta.labels).next().is_some_and(|first| first.meta.name == policy.meta.name)
}

pub(super) fn turn_back(
    snapshot: &Snapshot,
    judgements: &Judgements,
    policy: &Policy,
    now: Timestamp,
) -> Result<Rollback, Refusal> {
    readable(snapshot, &Feed::Revisions)?;
    let members = snapshot.claims.values().filter(|claim| !claim.meta.deleting && governs(snapshot, policy, claim));
    // For each class and pool, how many drifted nodes run each revision.
    let mut runs = BTreeMap::<ClassRef, BTreeMap<Text, usize>>::new();
    let (mut images, mut notes) = (Vec::new(), BTreeSet::new());
    let (ledger, mut undone, mut restored) = (&policy.status.rollout, BTreeSet::new(), BTreeSet::new());
    for Change { what: Difference { pool, from, to, .. }, direction, .. } in &ledger.changes {
        let revisions = [(&from.node_class, &to.node_class), (&from.node_pool, &to.node_pool)];
        let edited = revisions.into_iter().filter(|(from, to)| from != to).filter_map(|(from, _)| {
            let (class, history) =
                snapshot.classes.iter().find(|(_, it)| it.timeline.revisions.contains_key(&from.as_str().into()))?;
            Some((class, from, history.compare(&from.as_str().into(), policy.ignored_in(class))?.edits.is_empty()))
        });
        let (back, left): (Vec<_>, Vec<_>) = edited.partition(|(.., is_back)| *is_back);
        let back = back.into_iter().map(|(class, ..)| class);
        let come_back: Vec<_> = back.filter(|class| was_edited(snapshot, class, to, policy)).collect();
        if *direction != Direction::Forward || (left.is_empty() && !come_back.is_empty()) {
            undone.insert(&**pool);
            continue;
        }
        restored.extend(come_back);
        for (class, from, _) in left {
            runs.entry(class.clone()).or_default().insert(from.as_str().into(), usize::MAX / 2);
        }
    }
    let is_undone =
        |claim: &&Claim| undone.contains(&*claim.pool().map_or_else(|| claim.class.to_string(), str::to_owned));
    let has_failed =
        |claim: &&Claim| ledger.changes.iter().flat_map(|change| &change.bad).any(|bad| *bad == *claim.meta.name);
    for claim in members.clone().filter(|claim| !is_undone(claim) && !has_failed(claim)) {
        let findings = judgements.get(&claim.meta.name).into_iter().flat_map(|judgement| &judgement.verdict.findings);
        let mut edited = BTreeSet::new();
        for finding in findings.filter(|finding| policy.acts_on(&finding.reason)) {
            let template = match finding.check() {
                Check::NodeClass | Check::Kubelet | Check::Server => Template::Class,
                Check::NodePool | Check::Requirements => Template::Pool,
                Check::Image if follows_another_gallery(snapshot, claim) => Template::Class,
                Check::Image => {
                    images.push((Inputs { snapshot, claim, class: &claim.class, recorded: None, now }, finding));
                    continue;
                }
                Check::Version => {
                    notes.insert(format!(
                        "{NO_VERSION_ROLLBACK}, since neither a control plane nor a host is downgraded"
                    ));
                    continue;
                }
                _ => {
                    notes.insert(format!("{} comes from no edit that a revision records", finding.reason));
                    continue;
                }
            };
            edited.extend(template.of(claim));
        }
        // Where a rollback got halfway, the nodes that differ from what it restored run the bad revision.
        for class in edited.into_iter().filter(|class| !restored.contains(class)) {
            match Tracked::of(snapshot, &class).and_then(|tracked| revision_run(snapshot, tracked, claim)) {
                Some(revision) => *runs.entry(class).or_default().entry(revision).or_default() += 1,
                None => _ = notes.insert(format!("some drifted nodes run no earlier revision of {class} that is kept")),
            }
        }
    }

    let mut rollback = Rollback { notes: notes.into_iter().collect(), ..Rollback::default() };
    for (class, nodes) in &runs {
        let Some(tracked) = Tracked::of(snapshot, class) else { continue };
        // Of those that as many nodes run, the latest.
        let age = |name: &Text| restore::earlier(tracked).position(|revision| revision.name == *name);
        let most = nodes.iter().max_by_key(|(name, nodes)| (**nodes, std::cmp::Reverse(age(name))));
        let Some((revision, _)) = most else { continue };
        if nodes.len() > 1 {
            rollback.notes.push(format!(
                "the drifted nodes run {} revisions of {class}, and this is the one that most run; \
                 nodedrift history {class} lists the others",
                nodes.len()
            ));
        }
        // An earlier edit that drifted nothing, such as of an ignored tag, is kept.
        let latest =
            restore::earlier(tracked).find(|it| restore::launches_alike(tracked.history, policy, [&it.name, revision]));
        let revision = latest.map_or(revision, |latest| &latest.name);
        rollback.undos.push(restore::undo(snapshot, tracked, revision, &mut rollback.notes)?);
    }
    let pinned = image::pin_classes(snapshot, good_images(snapshot, policy, &images, &undone), &mut rollback);
    images.retain(|(inputs, _)| !pinned.contains(inputs.class));
    image::add(policy, &images, &mut rollback);

    let name = policy.meta.name.clone();
    match (&*rollback.undos, &*rollback.notes) {
        ([], _) if !pinned.is_empty() => Ok(rollback),
        ([], [])
            if !undone.is_empty() || ledger.history.last().is_some_and(|last| last.outcome == Outcome::Reverted) =>
        {
            Ok(rollback)
        }
        ([], []) => {
            let used = members.flat_map(|claim| [Template::Class, Template::Pool].map(|template| template.of(claim)));
            Err(Refusal::NothingDrifted { policy: name, choices: listed(used.flatten().collect::<BTreeSet<_>>()) })
        }
        ([], causes) => Err(Refusal::NoRemedy { policy: name, causes: causes.join("; ") }),
        _ => Ok(rollback),
    }
}

/// The images that the nodes ran before the rollout, unless the policy's own pin or deny list decides.
fn good_images<'a>(
    snapshot: &'a Snapshot,
    policy: &Policy,
    drifted: &[(Inputs<'a>, &Finding)],
    undone: &BTreeSet<&str>,
) -> Vec<(&'a Claim, ImageId)> {
    let running = drifted.iter().filter_map(|(it, _)| Some((it.claim, running(*it, &mut Vec::new()).ok()?.image)));
    let mut good: Vec<_> = running.collect();
    // In a pool whose every node has been replaced, only the change remembers.
    for Change { what: Difference { pool, from, to, .. }, bad, .. } in &policy.status.rollout.changes {
        let is_lost =
            from.images != to.images && !undone.contains(&**pool) && good.iter().all(|(it, _)| it.pool() != Some(pool));
        let Some(claim) = bad.iter().find_map(|bad| snapshot.claim(bad)).filter(|_| is_lost) else { continue };
        let format = snapshot.profiles.get(&claim.class.group_kind()).image.format;
        good.extend(from.images.iter().filter_map(|image| Some((claim, ImageId::parse(image, format).ok()?))));
    }
    good.retain(|(_, image)| policy.spec.checks.image.version.is_none() && !policy.denies(image));
    good
}

/// Whether the class or the pool is no longer as it is in `to`.
fn was_edited(snapshot: &Snapshot, class: &ClassRef, to: &Build, policy: &Policy) -> bool {
    let mut compared = [&to.node_class, &to.node_pool]
        .into_iter()
        .filter_map(|it| snapshot.classes.get(class)?.compare(&it.as_str().into(), policy.ignored_in(class)));
    compared.any(|comparison| !comparison.edits.is_empty())
}

/// No pin brings back an image of a gallery that the class has stopped naming.
fn follows_another_gallery(snapshot: &Snapshot, claim: &Claim) -> bool {
    Tracked::of(snapshot, &claim.class).is_some_and(|tracked| {
        let then = tracked.history.launch_spec(&tracked.baseline(snapshot, claim));
        let gallery = tracked.current.profile.image.gallery.as_ref();
        gallery.zip(then).is_some_and(|(path, then)| path.get(&then.spec) != path.get(&tracked.current.revision.spec))
    })
}

/// The earlier revision that a drifted node is in line with.
fn revision_run(snapshot: &Snapshot, tracked: Tracked, claim: &Claim) -> Option<Text> {
    let run = tracked.history.launch_spec(&tracked.run_by(snapshot, claim))?;
    (run.name != tracked.current.revision.name).then(|| run.name.clone())
}
