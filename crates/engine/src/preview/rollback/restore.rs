//! The patch that takes a class or a pool back to one of its revisions.

use nodedrift_api::Text;
use serde_json::{Map, Value, json};

use super::undo::{NO_VERSION_ROLLBACK, Refusal, Remedy, Undo};
use crate::{
    model::{
        profile::Live,
        spec::{is_digest, revealed},
    },
    observe::{ClassHistory, Feed, Policy, Snapshot, timeline::Revision},
    report::{history::Tracked, subject::listed},
    value::{FieldPath, Segment},
};

/// The revisions that an edit has since replaced, the latest first. Another reading of today's spec is not one.
pub(super) fn earlier(tracked: Tracked<'_>) -> impl Iterator<Item = &Revision> {
    let Tracked { history, current } = tracked;
    let revisions = history.timeline.latest_first().into_iter().filter_map(|name| history.launch_spec(name));
    revisions.filter(|revision| revision.name != current.revision.name)
}

/// Whether two revisions differ only in what neither a check of the policy nor the provider looks at.
pub(super) fn launches_alike(history: &ClassHistory, policy: &Policy, revisions: [&Text; 2]) -> bool {
    let Some(current) = &history.current else { return false };
    let [a, b] = revisions.map(|revision| history.compare(revision, policy.ignored_in(&current.revision.class)));
    a.zip(b).is_some_and(|(a, b)| (&a.counted, &a.edits) == (&b.counted, &b.edits))
}

/// By its whole name, or by the start of the digest that ends the name.
pub(super) fn named(tracked: Tracked, given: &str) -> Result<Text, Refusal> {
    let timeline = &tracked.history.timeline;
    let is_meant = |name: &&Text| {
        ***name == *given || name.rsplit('-').next().is_some_and(|digest| given.len() >= 4 && digest.starts_with(given))
    };
    match timeline.revisions.keys().filter(is_meant).collect::<Vec<_>>()[..] {
        [name] => Ok(name.clone()),
        _ => Err(unknown(tracked, given)),
    }
}

fn unknown(tracked: Tracked, given: &str) -> Refusal {
    let choices = listed(tracked.history.timeline.latest_first());
    Refusal::UnknownRevision { class: tracked.class().clone(), given: given.to_owned(), choices }
}

pub(super) fn undo(
    snapshot: &Snapshot,
    tracked: Tracked,
    name: &Text,
    notes: &mut Vec<String>,
) -> Result<Undo, Refusal> {
    let (class, revision, now) = (tracked.class().clone(), name.clone(), &tracked.current.revision);
    let then = tracked.history.launch_spec(name).ok_or_else(|| unknown(tracked, name))?;
    if then.served_as != now.served_as {
        let (then, now) = (then.served_as.clone(), now.served_as.clone());
        return Err(Refusal::OtherApiVersion { class, revision, then, now });
    }
    // The revision may be older than the profile that now hides one of its values.
    let wanted = tracked.current.hide(&then.spec);
    let Some(patch) = difference(&now.spec, &wanted) else { return Err(Refusal::AlreadyThere { class, revision }) };
    let changes = tracked.changes(&now.spec, &wanted);
    let value_of =
        |token: &str| tracked.history.values.get(token).or_else(|| snapshot.vault.as_ref()?.values.get(token));
    let patch = revealed(&patch, value_of);
    let hidden = digests(&patch, &FieldPath::default());
    if !hidden.is_empty() {
        let advice = if snapshot.feeds.contains_key(&Feed::Secret) {
            "Restore the class from your own manifest"
        } else {
            "With --apply they are taken from nodedrift's Secret; or restore the class from your own manifest"
        };
        return Err(Refusal::Sensitive { class, revision, fields: listed(hidden), changes: listed(changes), advice });
    }
    let version = tracked.current.profile.kubernetes_version.pin.as_ref();
    if let Some(pin) = version.filter(|pin| pin.get(&now.spec) != pin.get(&wanted)) {
        notes.push(format!("the patch changes {pin}, which says what version is expected. {NO_VERSION_ROLLBACK}"));
    }
    let unsets = |key: &String| wanted["kubelet"].get(key).is_none();
    if tracked.current.profile.live == Some(Live::HostKubelet)
        && now.spec["kubelet"].as_object().is_some_and(|settings| settings.keys().any(unsets))
    {
        notes.push(
            "a host keeps a kubelet setting that the class stops setting; to change it back, set its old value"
                .to_owned(),
        );
    }
    Ok(Undo { object: class, patch: json!({"spec": patch}).into(), remedy: Remedy::Restore { revision, changes } })
}

/// A merge patch with only what differs, so that an unchanged sensitive value needs no restoring.
fn difference(from: &Value, to: &Value) -> Option<Value> {
    if from == to {
        return None;
    }
    let none = Map::new();
    let (Some(old), Some(new)) = (from.as_object(), to.as_object().or(to.is_null().then_some(&none))) else {
        return Some(to.clone());
    };
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new.iter().filter_map(|(key, value)| Some((key.clone(), difference(&from[key], value)?)));
    Some(Value::Object(removed.chain(changed).collect()))
}

fn digests(value: &Value, path: &FieldPath) -> Vec<FieldPath> {
    match value {
        Value::String(text) if is_digest(text) => vec![path.clone()],
        Value::Array(items) => {
            items.iter().enumerate().flat_map(|(at, item)| digests(item, &path.join(Segment::Index(at)))).collect()
        }
        Value::Object(fields) => {
            let below = |(key, field): (&String, _)| {
                if is_digest(key) { vec![path.clone()] } else { digests(field, &path.join(Segment::Key(key.clone()))) }
            };
            let mut paths: Vec<_> = fields.iter().flat_map(below).collect();
            paths.dedup();
            paths
        }
        _ => Vec::new(),
    }
}
