//! A NodeClass or a NodePool as it is now, with its past. Sensitive values are tokens from here on.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, PoisonError},
};

use jiff::Timestamp;
use nodedrift_api::{ClassRef, GroupKind, Meta, Text, Untyped};
use serde_json::{Value, json};

use super::{
    feed::SeenBy,
    timeline::{Observation, Revision, Timeline},
};
use crate::{
    karpenter::{Pool, provider_hash::ProviderHash},
    model::{
        image::Published,
        profile::{ImageSelector, Live, Profile},
        spec::{
            Change, MAX_BYTES, Rules, Schema, Seal, SpecHash, Values, blinded, hidden_in, hides_more_than_strings,
            keys_in, redact, revealed,
        },
    },
    value::{FieldPath, MissingInput, MissingKind, MissingReason, Version, digest},
};

const OTHER_API_VERSION: &str = "it was launched under another API version of the class, and fields may have moved";
const OTHER_KEY: &str =
    "its sensitive values cannot be compared, since the key is lost or the controller has not seen the last edit";

/// A class or a pool, with its past.
#[derive(Debug, Default)]
pub struct ClassHistory {
    /// `None` once it is deleted.
    pub current: Option<ClassState>,
    pub timeline: Timeline,
    /// The sensitive values of the revisions that this process has seen in force. Only one that has the key keeps them.
    pub(crate) values: Values,
    /// Whether each revision hides what today's rules say, with tokens.
    pub(crate) is_sealed: bool,
    /// A command keeps an object that has sensitive values, to read it again once the controller has stored its revision.
    pub(super) sight: Option<Untyped>,
    /// A fleet shares a few revisions, so each comparison is made once per edit, not once per claim.
    comparisons: Mutex<Comparisons>,
}

/// By revision and ignored fields.
type Comparisons = HashMap<(Text, Vec<FieldPath>), Arc<Comparison>>;

impl Clone for ClassHistory {
    fn clone(&self) -> Self {
        let Self { current, timeline, values, is_sealed, sight, .. } = self;
        let (current, timeline, values, sight) = (current.clone(), timeline.clone(), values.clone(), sight.clone());
        Self { current, timeline, values, is_sealed: *is_sealed, sight, comparisons: Mutex::default() }
    }
}

/// A class or a pool as it is now. Sensitive values are already tokens.
#[derive(Clone, Debug)]
pub struct ClassState {
    pub meta: Meta,
    pub profile: Arc<Profile>,
    pub schema: Arc<Schema>,
    /// Why its spec cannot be used.
    pub defect: Option<MissingInput>,
    pub revision: Arc<Revision>,
    pub(crate) seal: Seal,
    /// The spec with plain digests, as releases 0.1.0 and 0.2.0 knew it. `None` if that is the revision's. It is never stored.
    digested: Option<Value>,
    pub hash: SpecHash,
    /// What those releases would have stamped.
    pub first_hash: SpecHash,
    pub provider_hash: Option<ProviderHash>,
    pub published: Published,
    /// The image IDs in its status, whether or not the provider has refreshed them yet.
    pub listed_images: Vec<String>,
    /// A digest of what only the provider checks: the class's selectors, and the IDs in its status. Empty if it has none.
    pub(crate) looked_up: String,
    /// The oldest generation from which, as far as we watched, only its tags have been edited.
    tags_only_since: i64,
    /// The Kubernetes version that it says it launches.
    pub launches: Option<String>,
    pub pool: Option<Pool>,
}

/// An earlier revision against the current one.
#[derive(Debug)]
pub(crate) struct Comparison {
    pub changes: Vec<Change>,
    /// Why there may be further changes.
    pub doubt: Option<&'static str>,
    /// The kind has no profile, and one might find that nothing has changed.
    pub may_be_respelled: bool,
    /// Something that the provider hashes was edited, if only in its spelling.
    pub explains_provider_hash: bool,
    /// Of the earlier revision, under today's rules.
    pub hash: SpecHash,
    /// The edits that reach a launch: `changes`, and those that other checks or the provider find.
    pub edits: Vec<Change>,
    /// A digest of every field of the earlier revision that some check of ours counts.
    pub counted: String,
}

impl ClassState {
    /// [`Self::launches`], if that is a version.
    pub(crate) fn launched_version(&self) -> Option<Version> {
        self.launches.as_ref()?.parse().ok()
    }

    pub fn rules<'a>(&'a self, ignore: &'a [FieldPath]) -> Rules<'a> {
        Rules { profile: &self.profile, schema: &self.schema, ignore }
    }

    /// The fields that the hash leaves out because another check reads them.
    fn checked_apart(&self, ignore: &[FieldPath]) -> Vec<FieldPath> {
        let profile = &self.profile;
        let pins = [&profile.kubernetes_version.pin, &profile.image.pin, &profile.image.gallery];
        let mut paths: Vec<_> = pins.into_iter().flatten().cloned().collect();
        if profile.live == Some(Live::HetznerServer) {
            let fields = ["networkID", "firewallIDs", "labels", "locations"].map(|field| FieldPath::of(&[field]));
            paths.extend(fields.into_iter().filter(|field| !ignore.iter().any(|pattern| pattern.covers(field))));
        }
        paths.extend(self.pool.as_ref().map(|_| FieldPath::of(&["template", "spec", "requirements"])));
        paths
    }

    /// A digest of every field of the spec that some check of ours counts.
    pub(crate) fn counted(&self, spec: &Value, ignore: &[FieldPath]) -> String {
        let apart = self.checked_apart(ignore);
        let values: Vec<_> = apart.iter().map(|path| path.get(spec)).collect();
        digest::short(&(self.rules(ignore).hash(spec), values))
    }

    pub(crate) fn digested(&self) -> &Value {
        self.digested.as_ref().unwrap_or(&self.revision.spec)
    }

    /// Another spec of this class, as a revision would have it.
    pub(crate) fn hide(&self, spec: &Value) -> Value {
        self.seal.apply(&redact(spec, &self.profile, &self.schema))
    }

    /// Whether the object still has the spec that this is made from.
    pub fn is_still(&self, object: &Untyped) -> bool {
        let spec = tracked(&self.revision.class, object);
        object.meta.uid == self.meta.uid && redact(&spec, &self.profile, &self.schema) == *self.digested()
    }

    /// What a stamp of this version would be, if that can be told.
    pub(crate) fn hash_in(&self, version: &str) -> Option<String> {
        let sealed = if let Seal::Key(key) = &self.seal { Some(self.first_hash.sealed(key)) } else { None };
        let known = [&self.hash, &self.first_hash].into_iter().chain(&sealed).find(|known| known.version == version);
        known.map(|known| known.hash.clone())
    }

    /// The text at a path that the profile names.
    pub fn text(&self, path: Option<&FieldPath>) -> Option<String> {
        path?.text(&self.revision.spec)
    }

    /// Whether a change from the other to this can alter a verdict.
    fn differs(&self, other: &Self) -> bool {
        let pool = |current: &Self| current.pool.as_ref().map(|pool| pool.karpenter_in_charge);
        (&self.meta.uid, &self.revision.name, &self.provider_hash, &self.published, &self.defect, pool(self))
            != (
                &other.meta.uid,
                &other.revision.name,
                &other.provider_hash,
                &other.published,
                &other.defect,
                pool(other),
            )
    }
}

/// The part of the object's spec that revisions hold.
pub(super) fn tracked<'a>(class: &ClassRef, object: &'a Untyped) -> Cow<'a, Value> {
    if class.group_kind() == GroupKind::pool() {
        Cow::Owned(json!({"template": object.spec["template"]}))
    } else {
        Cow::Borrowed(&object.spec)
    }
}

impl ClassHistory {
    /// Gives each revision the form that today's rules would store it in, and with that a new name. One may hold the plain
    /// digests of an earlier release, or show or hide other values than today's profile does.
    pub(super) fn reseal(&mut self, (profile, schema): (&Profile, &Schema), seal: &Seal, known: [&Values; 2]) {
        for old in self.timeline.revisions.values().cloned().collect::<Vec<_>>() {
            let value_of = |token: &str| known.iter().find_map(|values| values.get(token));
            let clear = revealed(&seal.apply(&old.spec), value_of);
            let spec = seal.apply(&redact(&clear, profile, schema));
            if spec != old.spec {
                self.values.extend(
                    seal.values_in(&clear).into_iter().filter(|(_, value)| hidden_in(value.expose()).is_empty()),
                );
                self.timeline.rename(&old.name, Revision::new(&old.class, old.served_as.clone(), spec));
            }
        }
        self.is_sealed = true;
        self.reset();
    }

    /// Whether this is a pool whose metadata and template are as they were. Karpenter writes its status all the time.
    fn keeps_template(&self, object: &Untyped, schema: &Arc<Schema>) -> bool {
        self.current.as_ref().is_some_and(|old| {
            (old.pool.is_some() && object.defect.is_none() && old.schema == *schema)
                && old.meta == Meta { version: old.meta.version, ..object.meta.clone() }
                && old.revision.spec["template"] == object.spec["template"]
                && self.timeline.has_seen(object, &old.revision.name)
        })
    }

    /// Takes a new sight of the object, and says whether verdicts may change because of it.
    pub(crate) fn observe(
        &mut self,
        class: &ClassRef,
        object: &Untyped,
        (profile, schema): (Arc<Profile>, Arc<Schema>),
        seal_for: impl FnOnce(&Value) -> Option<Seal>,
        (seen_by, now): (SeenBy, Timestamp),
    ) -> bool {
        let pool = (class.group_kind() == GroupKind::pool()).then(|| Pool::read(object));
        let is_known = seen_by == SeenBy::Watch && self.keeps_template(object, &schema);
        if let Some(current) = self.current.as_mut().filter(|_| is_known) {
            (current.meta.version, current.pool) = (object.meta.version, pool);
            return false;
        }
        let given = tracked(class, object);
        let digested = redact(&given, &profile, &schema);
        // A claim may have the hash from when those were readable, which is not this one.
        let version = profile.hash_version() + if hides_more_than_strings(&given, &digested) { "-hidden" } else { "" };
        let rules = Rules { profile: &profile, schema: &schema, ignore: &[] };
        let (first_hash, has_secrets) =
            (SpecHash { version, hash: rules.hash(&digested) }, !hidden_in(&digested).is_empty());
        let seal = seal_for(&digested);
        let mut defect = object
            .defect
            .as_ref()
            .map(|cause| MissingInput::new(MissingReason::Undecodable, format!("{class} does not decode: {cause}")));
        if seal.is_none() && has_secrets {
            let detail = format!("{class} has sensitive values, and the Secret nodedrift has no key to hide them with");
            defect = Some(MissingInput::new(MissingReason::KeyUnavailable, detail).of_kind(MissingKind::Outage));
        }
        let seal = seal.unwrap_or_default();
        let mut spec = seal.apply(&digested);
        if spec.to_string().len() > MAX_BYTES {
            defect = Some(MissingInput::new(
                MissingReason::SpecTooLarge,
                format!("the spec of {class} is over {} KiB", MAX_BYTES >> 10),
            ));
            spec.take();
        }

        let status = json!({"status": object.status});
        let tags_only = |old: &&ClassState| {
            seen_by == SeenBy::Watch && old.meta.uid == object.meta.uid && same_but_for_tags(&old.revision.spec, &spec)
        };
        let tags_only_since =
            self.current.as_ref().filter(tags_only).map_or(object.meta.generation, |old| old.tags_only_since);
        let listed = profile.image.published.iter().flat_map(|rule| {
            let entries = rule.list.get(&status).and_then(Value::as_array).into_iter().flatten();
            entries.filter_map(|entry| Some((rule.id.text(entry)?, entry["name"].as_str())))
        });
        let named = listed.clone().filter(|_| profile.image.selector == Some(ImageSelector::AmiTerms));
        let images = named.filter_map(|(id, name)| Some((id, name?.to_owned()))).collect();
        let listed_images = listed.map(|(id, _)| id).collect();
        let looked_up = looked_up(&profile, &spec, &object.status);
        let has_published = self.timeline.epochs.iter().any(|epoch| epoch.publishes);
        let published = profile.image.published.as_ref().map_or(Published::Nothing, |rule| {
            Published::read(
                &status,
                &(tags_only_since..=object.meta.generation),
                rule,
                profile.image.format,
                has_published,
            )
        });
        let revision = Revision::new(class, object.api_version.clone(), spec);
        let current = ClassState {
            meta: object.meta.clone(),
            hash: rules.stamp(&revision.spec),
            first_hash,
            digested: has_secrets.then_some(digested),
            revision: self.timeline.shared(Arc::new(revision)),
            provider_hash: profile
                .provider_hash
                .as_ref()
                .and_then(|rule| ProviderHash::read(&object.meta.annotations, rule)),
            launches: profile.kubernetes_version.launches.as_ref().and_then(|path| path.text(&status)),
            published,
            listed_images,
            looked_up,
            tags_only_since,
            seal,
            profile,
            schema,
            defect,
            pool,
        };
        if current.defect.is_some() {
            self.timeline.close(None);
        } else {
            let (revision, provider_hash) = (current.revision.clone(), current.provider_hash.clone());
            let publishes = current.published != Published::Nothing;
            self.timeline.observe(Observation { object, revision, provider_hash, publishes, images, seen_by, now });
        }
        match &current.seal {
            Seal::Key(_) if has_secrets || !self.values.is_empty() => {
                let revisions = self.timeline.revisions.values();
                let kept: BTreeSet<_> = revisions.flat_map(|revision| hidden_in(&revision.spec)).collect();
                self.values.extend(current.seal.values_in(&given));
                self.values.retain(|token, _| kept.contains(&**token));
            }
            Seal::Key(_) => {}
            _ => self.sight = has_secrets.then(|| object.clone()),
        }
        let changed = self.current.as_ref().is_none_or(|old| old.differs(&current) || old.schema != current.schema);
        self.current = Some(current);
        // Each move of a gate is a new generation of the same template.
        if changed || seen_by == SeenBy::List {
            self.reset();
        }
        changed
    }

    pub(crate) fn reset(&mut self) {
        self.comparisons = Mutex::default();
    }

    /// `None` if the revision is not known, or the class is gone.
    pub(crate) fn compare(&self, revision: &Text, ignore: &[FieldPath]) -> Option<Arc<Comparison>> {
        let current = self.current.as_ref()?;
        let key = (revision.clone(), ignore.to_vec());
        let mut comparisons = self.comparisons.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = comparisons.get(&key) {
            return Some(known.clone());
        }

        let (old, ignore) = (self.launch_spec(revision)?, &current.seal.paths(ignore));
        let (mut from, mut to) = (&old.spec, &current.revision.spec);
        let (mut changes, mut doubt) = (current.rules(ignore).diff(from, to), None);
        let (hash, counted) = (current.rules(&[]).stamp(from), current.counted(from, ignore));
        let blind = (keys_in([from, to]).len() > 1).then(|| [from, to].map(blinded));
        if let Some([old, new]) = &blind {
            let sure = current.rules(ignore).diff(old, new);
            doubt = (sure.len() < changes.len()).then_some(OTHER_KEY);
            (from, to, changes) = (old, new, sure);
        }
        if old.served_as != current.revision.served_as {
            let found = changes.len();
            changes.retain(|change| change.from.is_some() && change.to.is_some());
            doubt = doubt.or((changes.len() < found).then_some(OTHER_API_VERSION));
        }
        let explains_provider_hash = current.profile.provider_hash.as_ref().is_some_and(|rule| {
            // With no profile and no schema, a respelled or reordered value is an edit too.
            let literal = Rules { profile: &Profile::default(), schema: &Schema::default(), ignore: &rule.ignores };
            // Under another key, a hidden value may have been edited unseen.
            blind.is_some()
                || !literal.diff(from, to).is_empty()
                || !current.rules(&[]).hashed_diff(from, to).is_empty()
        });
        let may_be_respelled = current.profile.is_fallback() && current.rules(ignore).may_be_respelled(from, to);
        let apart = current.checked_apart(ignore);
        let unhashed = Profile { ignore: Vec::new(), ..Profile::clone(&current.profile) };
        let mut edits = Rules { profile: &unhashed, ..current.rules(ignore) }.diff(from, to);
        edits.retain(|Change { path, .. }| {
            let covers = |pattern: &FieldPath| pattern.covers(path) || path.covers(pattern);
            changes.iter().any(|change| covers(&change.path))
                || apart.iter().chain(selectors(&current.profile)).any(covers)
        });
        let comparison =
            Arc::new(Comparison { changes, doubt, may_be_respelled, explains_provider_hash, hash, edits, counted });
        comparisons.insert(key, comparison.clone());
        Some(comparison)
    }

    /// Fields that were edited since the revision, and that the comparison does not count.
    pub fn uncounted_edits(&self, revision: &Text, ignore: &[FieldPath]) -> Vec<FieldPath> {
        let (Some(current), Some(old), Some(counted)) =
            (&self.current, self.launch_spec(revision), self.compare(revision, ignore))
        else {
            return Vec::new();
        };
        let literal = Rules { profile: &Profile::default(), schema: &current.schema, ignore: &[] };
        let edited = literal.diff(&old.spec, &current.revision.spec).into_iter().map(|change| change.path);
        edited
            .filter(|path| !counted.changes.iter().any(|change| change.path.covers(path) || path.covers(&change.path)))
            .collect()
    }

    /// The revision as it reads today, if the class was read again without having been edited.
    pub(crate) fn launch_spec(&self, revision: &Text) -> Option<&Revision> {
        let readings = self.timeline.readings(revision);
        let current = self.current.as_ref().map(|current| &current.revision.name);
        let name = readings.iter().find(|name| Some(**name) == current).or(readings.last())?;
        self.timeline.revisions.get(*name).map(Arc::as_ref)
    }
}

/// The fields that the hash leaves out because the provider looks them up, by how providers name those.
fn selectors(profile: &Profile) -> impl Iterator<Item = &FieldPath> {
    let is_selector = |path: &&FieldPath| {
        let path = path.to_string();
        ["Selector", "SelectorTerms", "Config", "Configs"].iter().any(|ending| path.ends_with(ending))
    };
    profile.ignore.iter().filter(|_| profile.live != Some(Live::HostKubelet)).filter(is_selector)
}

fn looked_up(profile: &Profile, spec: &Value, status: &Value) -> String {
    fn add_ids<'a>(key: &str, value: &'a Value, ids: &mut BTreeSet<&'a str>) {
        match value {
            // Reservations come and go by themselves.
            _ if key.starts_with("capacityReservation") => {}
            Value::Object(fields) => fields.iter().for_each(|(key, value)| add_ids(key, value, ids)),
            Value::Array(items) => items.iter().for_each(|item| add_ids(key, item, ids)),
            Value::String(id) if key.to_ascii_lowercase().trim_end_matches('s').ends_with("id") => _ = ids.insert(id),
            _ => {}
        }
    }
    let mut ids = BTreeSet::new();
    add_ids("", status, &mut ids);
    let terms: Vec<_> = selectors(profile).flat_map(|path| path.find(spec)).map(|(_, terms)| terms).collect();
    if ids.is_empty() && terms.is_empty() { String::new() } else { digest::short(&(terms, ids)) }
}

/// Tags choose no image, so what a provider resolved before such an edit still holds.
fn same_but_for_tags(old: &Value, new: &Value) -> bool {
    fn fields(spec: &Value) -> impl Iterator<Item = (&String, &Value)> {
        spec.as_object().into_iter().flatten().filter(|(key, _)| *key != "tags")
    }
    fields(old).eq(fields(new))
}
