//! Stores and collects revisions. One is deleted only when no claim refers to it, or may yet, and it is not among
//! the last ten of a class that exists.

use std::collections::BTreeSet;

use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{ClassRef, Text, names};

use super::scrub;
use crate::{
    decide::Template,
    observe::{
        ClassHistory, Feed, Snapshot,
        timeline::{Epoch, spare_name},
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
        let has_answered = has_answered(snapshot, class);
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
                (None, true) => {
                    let manifest = scrub::scrubbed(snapshot, revision).manifest(&text, generation);
                    upkeep.writes.push(Write::new(Purpose::Revision, target, Op::create(&manifest)));
                }
                // Until the kind has answered, we lack the schema that says what may stay readable.
                (Some(stored), true)
                    if has_answered && let Some(step) = scrub::step(snapshot, stored, &text, generation) =>
                {
                    upkeep.writes.push(step);
                }
                (Some(stored), true)
                    if !epochs.is_empty() && stored.meta.annotations.get(names::EPOCHS) != Some(&text) =>
                {
                    upkeep.writes.push(Write::annotate(
                        Purpose::Revision,
                        target,
                        &stored.meta,
                        [(names::EPOCHS, Some(text))],
                    ));
                }
                (Some(_), true) => {}
                (_, false) => match stored.or_else(|| snapshot.revisions.get(&spare_name(name))) {
                    Some(stored) => upkeep.writes.push(scrub::delete(stored)),
                    None => upkeep.forget.push((class.clone(), name.clone())),
                },
            }
        }
    }
    upkeep
}

/// Whether we know all that we will of the class's kind. One with no profile is not read unless a claim names it.
fn has_answered(snapshot: &Snapshot, class: &ClassRef) -> bool {
    let kind = class.group_kind();
    let is_named = || snapshot.claims.values().any(|claim| claim.class.group_kind() == kind);
    let is_unread = || snapshot.profiles.get(&kind).is_fallback() && snapshot.is_known(&Feed::Claims) && !is_named();
    snapshot.feeds.contains_key(&Feed::Kind(kind.clone())) || is_unread()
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
    let in_use =
        history.revisions.keys().filter(|name| stamped.contains(&***name)).flat_map(|name| history.readings(name));
    let ended = history.epochs.iter().enumerate().filter_map(|(at, epoch)| {
        let end = history.epochs.get(at + 1).map(|next| next.noticed).or(epoch.until)?;
        (now.duration_since(end) < linger).then_some(&epoch.revision)
    });
    (in_use.chain(history.current().map(|epoch| &epoch.revision)).collect(), ended.collect())
}
