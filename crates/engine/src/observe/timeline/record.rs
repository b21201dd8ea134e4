//! Keeps the epochs of one class in order, from what this process sees and what earlier ones stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{Text, Untyped, names};

use super::{
    author::author,
    epoch::{Epoch, date_edit},
    revision::Revision,
};
use crate::{karpenter::provider_hash::ProviderHash, observe::feed::SeenBy, value::digest};

/// How many epochs are kept for one revision.
const MAX_EPOCHS: usize = 8;
/// An alias gives five images with each release.
const EARLIER_IMAGES: usize = 20;
/// How long a provider may take to rehash a class after an edit.
const REHASH: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub struct Timeline {
    /// Oldest first.
    pub epochs: Vec<Epoch>,
    pub revisions: BTreeMap<Text, Arc<Revision>>,
    /// By the name that a revision was stored under, the one that it has now that it hides what it must.
    pub(crate) renamed: BTreeMap<Text, Text>,
    /// Whether the last epoch is still in force.
    pub(super) open: bool,
}

/// What one sight of a class tells.
pub(crate) struct Observation<'a> {
    pub object: &'a Untyped,
    pub revision: Arc<Revision>,
    pub provider_hash: Option<ProviderHash>,
    pub publishes: bool,
    pub images: Vec<(String, String)>,
    pub seen_by: SeenBy,
    pub now: Timestamp,
}

impl Timeline {
    pub(crate) fn observe(&mut self, seen: Observation) {
        let Observation { object, revision, provider_hash, publishes, images, seen_by, now } = seen;
        let meta = &object.meta;
        let annotations: Vec<_> = meta.annotations.iter().filter(|(key, _)| !is_volatile(key)).collect();
        let mut epoch = Epoch {
            uid: meta.uid.clone(),
            born: meta.created,
            first: meta.generation,
            last: meta.generation,
            from: if meta.generation <= 1 { meta.created } else { now },
            until: None,
            noticed: now,
            provider_hash,
            touched: touched(object),
            metadata: digest::short(&(meta.labels.to_map(), annotations)),
            publishes,
            images,
            by: None,
            revision: revision.name.clone(),
            seen: true,
            began_by: None,
            lasted_until: None,
        };
        // Another replica may have stored generations that we are about to see for ourselves.
        self.epochs.retain(|known| known.uid != epoch.uid || known.first <= epoch.first);
        self.revisions.entry(revision.name.clone()).or_insert_with(|| revision.clone());
        self.open = true;

        let Some(previous) = self.epochs.last_mut().filter(|previous| previous.uid == epoch.uid) else {
            if let Some(edited) = epoch.touched.filter(|touched| meta.generation > 1 && *touched > meta.created) {
                epoch.from = edited;
            }
            epoch.by = author(object, &revision, None);
            return self.epochs.push(epoch);
        };
        let steps = epoch.first - previous.last;
        let unbroken = seen_by == SeenBy::Watch && previous.seen;
        if previous.revision == epoch.revision && (steps <= 1 || unbroken) {
            let earlier: Vec<_> = previous.images.drain(..).filter(|image| !epoch.images.contains(image)).collect();
            epoch.images.extend(earlier.into_iter().take(EARLIER_IMAGES));
            let Epoch { first, from, noticed, began_by, lasted_until, .. } = *previous;
            *previous = Epoch { first, from, noticed, began_by, lasted_until, by: previous.by.take(), ..epoch };
            return;
        }
        if steps <= 0 {
            // The same generation reads differently: a new default, API version or profile.
            (epoch.first, epoch.from, epoch.began_by) = (previous.last, previous.from, previous.began_by);
            previous.lasted_until = None;
        } else {
            let old = self.revisions.get(&previous.revision);
            let removed = old.is_none_or(|old| old.has_more_than(&revision));
            epoch.by = author(object, &revision, old.map(|old| (&**old, previous.touched)));
            date_edit(previous, &mut epoch, unbroken, removed);
        }
        self.epochs.push(epoch);
        self.trim();
    }

    /// Whether observing the object would tell nothing more of its spec's past.
    pub(crate) fn has_seen(&self, object: &Untyped, revision: &Text) -> bool {
        self.current().is_some_and(|epoch| {
            epoch.seen
                && (&epoch.uid, epoch.last, &epoch.revision) == (&object.meta.uid, object.meta.generation, revision)
                && epoch.touched == touched(object)
        })
    }

    /// Puts another form of the same spec in a revision's place.
    pub(crate) fn rename(&mut self, old: &Text, new: Revision) {
        let names = self.epochs.iter_mut().map(|epoch| &mut epoch.revision).chain(self.renamed.values_mut());
        names.filter(|name| *name == old).for_each(|name| name.clone_from(&new.name));
        self.epochs.dedup_by(|a, b| (&a.revision, &a.uid, a.first) == (&b.revision, &b.uid, b.first));
        self.renamed.remove(&new.name);
        self.renamed.insert(old.clone(), new.name.clone());
        self.revisions.remove(old);
        self.revisions.entry(new.name.clone()).or_insert_with(|| Arc::new(new));
    }

    pub(crate) fn name_now<'a>(&'a self, revision: &'a Text) -> &'a Text {
        self.renamed.get(revision).unwrap_or(revision)
    }

    /// The name that the class published an image under.
    pub(crate) fn name_of_image(&self, id: &str) -> Option<&str> {
        self.epochs.iter().flat_map(|epoch| &epoch.images).find(|(known, _)| known == id).map(|(_, name)| &**name)
    }

    /// The copy of the revision that is held already, if there is one.
    pub(crate) fn shared(&self, revision: Arc<Revision>) -> Arc<Revision> {
        self.revisions.get(&revision.name).filter(|held| **held == revision).cloned().unwrap_or(revision)
    }

    /// The class is gone. `last_seen` is when, if we watched it go.
    pub(crate) fn close(&mut self, last_seen: Option<Timestamp>) {
        if self.open
            && let Some(last) = self.epochs.last_mut()
        {
            last.until = last_seen;
        }
        self.open = false;
    }

    /// Takes in what a stored revision knows and this process does not. Returns whether that was a further epoch.
    pub(crate) fn adopt(&mut self, revision: Arc<Revision>, epochs: &[Epoch]) -> bool {
        if self.renamed.contains_key(&revision.name) {
            return false;
        }
        // Whoever stored an epoch saw the spec before it, and so knew better who began it.
        for ours in self.epochs.iter_mut().filter(|ours| ours.revision == revision.name) {
            let has_it = |stored: &&Epoch| stored.uid == ours.uid && (stored.first..=stored.last).contains(&ours.first);
            if let Some(stored) = epochs.iter().find(has_it) {
                ours.by.clone_from(&stored.by);
            }
        }
        let (current, before) = (self.current().cloned(), self.epochs.len());
        for stored in epochs {
            let known = |ours: &Epoch| {
                ours.uid == stored.uid
                    && ours.revision == revision.name
                    && ours.first <= stored.last
                    && stored.first <= ours.last
            };
            let is_past = current
                .as_ref()
                .is_none_or(|now| (stored.born, stored.first, stored.noticed) < (now.born, now.first, now.noticed));
            if is_past && !self.epochs.iter().any(known) {
                self.epochs.push(Epoch { revision: revision.name.clone(), ..stored.clone() });
            }
        }
        self.revisions.entry(revision.name.clone()).or_insert(revision);
        self.epochs.sort_by_key(|epoch| (epoch.born, epoch.first, epoch.noticed));
        if let Some(at) = current.and_then(|current| self.epochs.iter().position(|epoch| *epoch == current)) {
            self.epochs[at..].rotate_left(1);
        }
        let has_grown = self.epochs.len() > before;
        self.trim();
        has_grown
    }

    pub(crate) fn forget(&mut self, revision: &Text) {
        self.revisions.remove(revision);
        self.epochs.retain(|epoch| epoch.revision != *revision);
    }

    fn trim(&mut self) {
        let mut kept = BTreeMap::<Text, usize>::new();
        self.epochs.reverse();
        self.epochs.retain(|epoch| {
            let count = kept.entry(epoch.revision.clone()).or_default();
            *count += 1;
            *count <= MAX_EPOCHS
        });
        self.epochs.reverse();
    }

    pub fn current(&self) -> Option<&Epoch> {
        if self.open { self.epochs.last() } else { None }
    }

    /// Each revision once, by when it was last in force.
    pub(crate) fn latest_first(&self) -> Vec<&Text> {
        let mut seen = BTreeSet::new();
        self.epochs.iter().rev().map(|epoch| &epoch.revision).filter(|name| seen.insert(*name)).collect()
    }

    /// The revision itself, then each that reads the same generation of the same class differently.
    pub(crate) fn readings<'a>(&'a self, revision: &'a Text) -> Vec<&'a Text> {
        let mut names = vec![self.name_now(revision)];
        for pair in self.epochs.windows(2) {
            let [old, new] = pair else { continue };
            if old.uid == new.uid
                && old.last == new.first
                && names.contains(&&old.revision)
                && !names.contains(&&new.revision)
            {
                names.push(&new.revision);
            }
        }
        names
    }

    /// If the provider's hash on the class may still be that of the spec before the last edit: by when it will have
    /// caught up.
    pub(crate) fn hash_due(&self) -> Option<Timestamp> {
        let [.., previous, current] = &*self.epochs else { return None };
        (previous.provider_hash == current.provider_hash).then(|| current.noticed + REHASH)
    }
}

/// Annotations that change along with the spec, or that no user writes.
fn is_volatile(key: &str) -> bool {
    names::is_ours(key)
        || key == names::kubernetes::LAST_APPLIED
        || key.ends_with("-hash")
        || key.ends_with("-hash-version")
}

/// When somebody else last wrote to the spec.
fn touched(object: &Untyped) -> Option<Timestamp> {
    let others = object.managers.iter().filter(|manager| manager.name != names::NODEDRIFT);
    others.filter(|manager| manager.spec_fields().is_some()).filter_map(|manager| manager.time).max()
}
