//! Stores and collects revisions. One is deleted only when no claim refers to it, or may yet, and it is not among
//! the last ten of a class that exists.

use std::collections::BTreeSet;

use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{ClassRef, Text, names};

use super::{stamp, vault};
use crate::{
    detect::Template,
    model::spec::hidden_in,
    observe::{
        ClassHistory, Feed, Snapshot,
        timeline::{Epoch, Stored},
    },
    value::to_text,
    write::{Op, Purpose, Target, Write},
};

/// How long a restore from backup may take.
const RESTORE: SignedDuration = SignedDuration::from_hours(1);
/// How many revisions of each class are kept for `history` and `rollback`, used or not.
const KEPT: usize = 10;

#[derive(Debug, Default)]
pub struct Upkeep {
    pub writes: Vec<Write>,
    /// Revisions that are neither needed nor stored any more.
    pub forget: Vec<(ClassRef, Text)>,
    /// Whether any is kept only because it was in force a short while ago.
    pub lingering: bool,
}

/// Stores the revisions that a claim refers to or may yet, and the latest of each class. Collects the others.
pub fn upkeep(snapshot: &Snapshot, now: Timestamp, linger: SignedDuration) -> Upkeep {
    let mut upkeep = Upkeep::default();
    if !snapshot.is_live(&Feed::Revisions) {
        return upkeep;
    }
    let (mut stamped, mut unstamped) = (HashSet::default(), HashSet::default());
    for claim in snapshot.claims.values() {
        for template in [Template::Class, Template::Pool] {
            match claim.annotation(template.revision_key()) {
                Some(revision) => drop(stamped.insert(revision)),
                None if claim.meta.deleting => {}
                None => unstamped.extend(template.of(claim)),
            }
        }
    }
    for (class, history) in &snapshot.classes {
        let may_collect = snapshot.is_known(&Feed::Claims)
            && snapshot.is_known(&Feed::Kind(class.group_kind()))
            && (!unstamped.contains(class) || history.current.is_none());
        let (mut needed, recent) = needed(history, &stamped, now, linger);
        needed.extend(latest(history));
        for (name, revision) in &history.timeline.revisions {
            let epochs: Vec<&Epoch> = history.timeline.epochs.iter().filter(|epoch| epoch.revision == *name).collect();
            let (text, target) = (to_text(&epochs), Target::Revision(name.clone()));
            upkeep.lingering |= !needed.contains(name) && recent.contains(name);
            let stored = snapshot.revisions.get(name);
            // A restore may bring a revision back before the claims that refer to it.
            let is_restored = epochs
                .iter()
                .all(|epoch| !epoch.seen && history.current.as_ref().is_none_or(|class| class.meta.uid != epoch.uid))
                && stored.is_some_and(|stored| now < stored.meta.created + RESTORE);
            let generation = epochs.last().map_or(0, |epoch| epoch.first);
            let is_kept = needed.contains(name) || recent.contains(name) || is_restored || !may_collect;
            match (stored, is_kept) {
                (None, true) if revision.is_sealed() || hidden_in(&revision.spec).is_empty() => {
                    let manifest = revision.manifest(&text, generation);
                    upkeep.writes.push(Write::new(Purpose::Revision, target, Op::create(&manifest)));
                }
                (Some(stored), true)
                    if !epochs.is_empty() && stored.meta.annotations.get(names::EPOCHS) != Some(&text) =>
                {
                    let write = Write::annotate(Purpose::Revision, target, &stored.meta, [(names::EPOCHS, Some(text))]);
                    upkeep.writes.push(write.unhurried());
                }
                (_, true) => {}
                (Some(stored), false) => upkeep.writes.push(delete(stored)),
                (None, false) => upkeep.forget.push((class.clone(), name.clone())),
            }
        }
    }
    // A revision that was renamed goes once nothing needs it any more, so that a crash at any point loses nothing.
    let is_replaced = |stored: &&Stored| {
        let Some(old) = &stored.revision else { return false };
        let Some(timeline) = snapshot.classes.get(&old.class).map(|history| &history.timeline) else { return false };
        let is_safe = |new: &Text| snapshot.revisions.contains_key(new) || !timeline.revisions.contains_key(new);
        timeline.renamed.get(&old.name).is_some_and(is_safe) && !stamped.contains(&*old.name)
    };
    let replaced = snapshot.revisions.values().filter(|_| snapshot.is_known(&Feed::Claims)).filter(is_replaced);
    upkeep.writes.extend(replaced.map(delete).chain(vault::write(snapshot)).chain(stamp::old_copies(snapshot)));
    upkeep
}

fn delete(stored: &Stored) -> Write {
    let target = Target::Revision(stored.meta.name.clone());
    Write::new(Purpose::Revision, target, Op::Delete { version: stored.meta.version })
}

/// Those that are kept for going back to.
fn latest(history: &ClassHistory) -> Vec<&Text> {
    let kept = if history.current.is_some() { KEPT } else { 0 };
    history.timeline.latest_first().into_iter().take(kept).collect()
}

/// The revisions in use, and those that a launch which we have not heard of yet may still need.
fn needed<'a>(
    history: &'a ClassHistory,
    stamped: &HashSet<&str>,
    now: Timestamp,
    linger: SignedDuration,
) -> (BTreeSet<&'a Text>, BTreeSet<&'a Text>) {
    let history = &history.timeline;
    let in_use = (history.revisions.keys().chain(history.renamed.keys()))
        .filter(|name| stamped.contains(&***name))
        .flat_map(|name| history.readings(name));
    let ended = history.epochs.iter().enumerate().filter_map(|(at, epoch)| {
        let end = history.epochs.get(at + 1).map(|next| next.noticed).or(epoch.until)?;
        (now.duration_since(end) < linger).then_some(&epoch.revision)
    });
    (in_use.chain(history.current().map(|epoch| &epoch.revision)).collect(), ended.collect())
}
