use std::collections::{BTreeSet, HashSet};

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{ClassRef, Text, names};

use super::Epoch;
use crate::{Feed, Op, Snapshot, Target, Tracked, Write, record::Role, write::to_text};

#[derive(Debug, Default)]
pub struct Upkeep {
    pub writes: Vec<Write>,
    /// Revisions that are neither needed nor stored any more.
    pub forget: Vec<(ClassRef, Text)>,
    /// Whether any is kept only because it was in force a short while ago.
    pub lingering: bool,
}

/// Stores the revisions that a claim refers to or may yet, and collects the others.
pub fn upkeep(snapshot: &Snapshot, now: Timestamp, linger: SignedDuration) -> Upkeep {
    let mut upkeep = Upkeep::default();
    if !snapshot.is_live(&Feed::Revisions) {
        return upkeep;
    }
    let (mut stamped, mut unstamped) = (HashSet::new(), HashSet::new());
    for claim in snapshot.claims.values() {
        for role in [Role::Class, Role::Pool] {
            match claim.annotation(role.revision_key()) {
                Some(revision) => drop(stamped.insert(revision)),
                None if claim.meta.deleting => {}
                None => unstamped.extend(role.of(claim)),
            }
        }
    }
    for (class, tracked) in &snapshot.tracked {
        let may_collect = snapshot.is_known(&Feed::Claims)
            && snapshot.is_known(&Feed::Kind(class.group_kind()))
            && (!unstamped.contains(class) || tracked.current.is_none());
        let (needed, recent) = needed(tracked, &stamped, now, linger);
        for (name, revision) in &tracked.history.revisions {
            let epochs: Vec<&Epoch> = tracked.history.epochs.iter().filter(|epoch| epoch.revision == *name).collect();
            let (text, target) = (to_text(&epochs), Target::Revision(name.clone()));
            upkeep.lingering |= !needed.contains(name) && recent.contains(name);
            match (snapshot.stored.get(name), needed.contains(name) || recent.contains(name) || !may_collect) {
                (None, true) => {
                    let manifest = revision.manifest(&text, epochs.last().map_or(0, |epoch| epoch.first));
                    upkeep.writes.push(Write::new("revision", target, Op::Create(manifest)));
                }
                (Some(stored), true)
                    if !epochs.is_empty() && stored.meta.annotations.get(names::EPOCHS) != Some(&text) =>
                {
                    upkeep.writes.push(Write::annotate(
                        "revision",
                        target,
                        &stored.meta,
                        [(names::EPOCHS, Some(text))],
                    ));
                }
                (Some(_), true) => {}
                (Some(stored), false) => {
                    upkeep.writes.push(Write::new("revision", target, Op::Delete { version: stored.meta.version }));
                }
                (None, false) => upkeep.forget.push((class.clone(), name.clone())),
            }
        }
    }
    upkeep
}

/// The revisions in use, and those that a launch which we have not heard of yet may still need.
fn needed<'a>(
    tracked: &'a Tracked,
    stamped: &HashSet<&str>,
    now: Timestamp,
    linger: SignedDuration,
) -> (BTreeSet<&'a Text>, BTreeSet<&'a Text>) {
    let history = &tracked.history;
    let in_use =
        history.revisions.keys().filter(|name| stamped.contains(&***name)).flat_map(|name| history.readings(name));
    let ended = history.epochs.iter().enumerate().filter_map(|(at, epoch)| {
        let end = history.epochs.get(at + 1).map(|next| next.noticed).or(epoch.until)?;
        (now.duration_since(end) < linger).then_some(&epoch.revision)
    });
    (in_use.chain(history.current().map(|epoch| &epoch.revision)).collect(), ended.collect())
}
