//! What the tools that work out a patch themselves make of a manifest: `kubectl apply`, and Helm before version 4.

use serde_json::{Map, Value};

/// The spec that `kubectl apply` leaves: what it applied `before` and is no longer `wanted` goes, and what others
/// set stays.
pub(super) fn applied(live: &Value, before: &Value, wanted: &Value) -> Value {
    let (Some(live), Some(wanted)) = (live.as_object(), wanted.as_object()) else { return wanted.clone() };
    let kept = live.iter().filter(|(key, _)| !wanted.contains_key(*key) && before.get(key).is_none());
    let set = wanted.iter().filter(|(_, value)| !value.is_null());
    kept.map(|(key, value)| (key.clone(), value.clone()))
        .chain(
            set.map(|(key, value)| (key.clone(), applied(live.get(key).unwrap_or(&Value::Null), &before[key], value))),
        )
        .collect::<Map<_, _>>()
        .into()
}

/// The spec that is left if only the `owned` fields are touched.
pub(super) fn applied_to_owned(live: &Value, owned: &Value, wanted: &Value) -> Value {
    let (Some(live), Some(wanted)) = (live.as_object(), wanted.as_object()) else { return wanted.clone() };
    let fields = live.iter().filter_map(|(key, value)| {
        let Some(owned) = owned.get(key) else { return Some((key.clone(), value.clone())) };
        Some((key.clone(), applied_to_owned(value, owned, wanted.get(key).filter(|value| !value.is_null())?)))
    });
    fields.collect::<Map<_, _>>().into()
}

/// The JSON merge patch that turns one value into the other.
pub fn merge_patch(from: &Value, to: &Value) -> Value {
    let (Some(old), Some(new)) = (from.as_object(), to.as_object()) else { return to.clone() };
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    removed
        .chain(new.iter().map(|(key, value)| (key.clone(), merge_patch(&from[key], value))))
        .collect::<Map<_, _>>()
        .into()
}
