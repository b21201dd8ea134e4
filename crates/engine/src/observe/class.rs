//! A NodeClass or a NodePool as it is now, with its past. Sensitive values are digests from here on.

use std::{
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
        profile::{Live, Profile},
        spec::{Change, MAX_BYTES, Rules, Schema, hides_more_than_strings, redact},
    },
    value::{FieldPath, MissingInput, MissingReason, Version, digest},
};

/// A class or a pool, with its past.
#[derive(Debug, Default)]
pub struct ClassHistory {
    /// `None` once it is deleted.
    pub current: Option<ClassState>,
    pub timeline: Timeline,
    /// A fleet shares a few revisions, so each comparison is made once per edit, not once per claim.
    comparisons: Mutex<Comparisons>,
}

/// By revision and ignored fields.
type Comparisons = HashMap<(Text, Vec<FieldPath>), Arc<Comparison>>;

impl Clone for ClassHistory {
    fn clone(&self) -> Self {
        Self { current: self.current.clone(), timeline: self.timeline.clone(), comparisons: Mutex::default() }
    }
}

/// A class or a pool as it is now. Sensitive values are already digests.
#[derive(Clone, Debug)]
pub struct ClassState {
    pub meta: Meta,
    pub profile: Arc<Profile>,
    pub schema: Arc<Schema>,
    /// Why its spec cannot be used.
    pub defect: Option<MissingInput>,
    pub revision: Arc<Revision>,
    pub hash: Text,
    pub hash_version: Text,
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
    /// They were read in different API versions, so a field on one side only may just have moved.
    pub ambiguous: bool,
    /// The kind has no profile, and one might find that nothing has changed.
    pub may_be_respelled: bool,
    /// Something that the provider hashes was edited, if only in its spelling.
    pub explains_provider_hash: bool,
    /// Of the earlier revision, under today's rules.
    pub hash: String,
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

impl ClassHistory {
    /// Takes a new sight of the object, and says whether verdicts may change because of it.
    pub(crate) fn observe(
        &mut self,
        class: &ClassRef,
        object: &Untyped,
        (profile, schema): (Arc<Profile>, Arc<Schema>),
        seen_by: SeenBy,
        now: Timestamp,
    ) -> bool {
        let pool = (class.group_kind() == GroupKind::pool()).then(|| Pool::read(object));
        let spec = if pool.is_some() { &json!({"template": object.spec["template"]}) } else { &object.spec };
        let (given, mut spec) = (spec, redact(spec, &profile, &schema));
        // A claim may have the hash from when those were readable, which is not this one.
        let hash_version = profile.hash_version() + if hides_more_than_strings(given, &spec) { "-hidden" } else { "" };
        let mut defect = object
            .defect
            .as_ref()
            .map(|cause| MissingInput::new(MissingReason::Undecodable, format!("{class} does not decode: {cause}")));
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
            entries.filter_map(|entry| rule.id.text(entry))
        });
        let listed_images = listed.collect();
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
        let revision = self.timeline.named_as_before(Revision::new(class, object.api_version.clone(), spec));
        let current = ClassState {
            meta: object.meta.clone(),
            hash: Rules { profile: &profile, schema: &schema, ignore: &[] }.hash(&revision.spec).into(),
            hash_version: hash_version.into(),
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
            self.timeline.observe(Observation { object, revision, provider_hash, publishes, seen_by, now });
        }
        let changed = self.current.as_ref().is_none_or(|old| old.differs(&current) || old.schema != current.schema);
        self.current = Some(current);
        self.reset();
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

        let old = self.launch_spec(revision)?;
        let (from, to) = (&old.spec, &current.revision.spec);
        let mut changes = current.rules(ignore).diff(from, to);
        let found = changes.len();
        if old.served_as != current.revision.served_as {
            changes.retain(|change| change.from.is_some() && change.to.is_some());
        }
        let explains_provider_hash = current.profile.provider_hash.as_ref().is_some_and(|rule| {
            // With no profile and no schema, a respelled or reordered value is an edit too.
            let literal = Rules { profile: &Profile::default(), schema: &Schema::default(), ignore: &rule.ignores };
            !literal.diff(from, to).is_empty()
        });
        let hash = current.rules(&[]).hash(&redact(from, &current.profile, &current.schema));
        let may_be_respelled = current.profile.is_fallback() && current.rules(ignore).may_be_respelled(from, to);
        let ambiguous = changes.len() < found;
        let apart = current.checked_apart(ignore);
        let values: Vec<_> = apart.iter().map(|path| path.get(from)).collect();
        let counted = digest::short(&(current.rules(ignore).hash(from), values));
        let unhashed = Profile { ignore: Vec::new(), ..Profile::clone(&current.profile) };
        let mut edits = Rules { profile: &unhashed, ..current.rules(ignore) }.diff(from, to);
        edits.retain(|Change { path, .. }| {
            let covers = |pattern: &FieldPath| pattern.covers(path) || path.covers(pattern);
            changes.iter().any(|change| covers(&change.path))
                || apart.iter().chain(selectors(&current.profile)).any(covers)
        });
        let comparison =
            Arc::new(Comparison { changes, ambiguous, may_be_respelled, explains_provider_hash, hash, edits, counted });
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
