//! What server-side apply makes of a manifest, with conflicts forced. It is worked out here because a dry run needs
//! the right to write, and cannot show a tool that first takes over another's fields.

use serde_json::{Map, Value};

/// Who owns one place in the spec, as subtrees of `managedFields`.
pub(super) struct Owners<'a> {
    /// The applier's entries.
    pub ours: Vec<&'a Value>,
    pub others: Vec<&'a Value>,
}

impl<'a> Owners<'a> {
    fn below(&self, step: &str) -> Self {
        let below = |trees: &[&'a Value]| trees.iter().filter_map(|tree| tree.get(step)).collect();
        Self { ours: below(&self.ours), others: below(&self.others) }
    }

    /// The fields, keyed items and members of sets that somebody owns directly below.
    fn steps(&self) -> impl Iterator<Item = &'a str> {
        let trees = self.ours.iter().chain(&self.others).filter_map(|tree| tree.as_object());
        trees.flat_map(Map::keys).map(String::as_str).filter(|step| *step != ".")
    }

    /// An owner with nothing below it owns the value as a whole.
    fn is_atomic(&self) -> bool {
        self.ours.len() + self.others.len() > 0 && self.steps().next().is_none()
    }
}

pub(super) fn applied(live: &Value, owners: &Owners, wanted: &Value) -> Value {
    match (live, wanted) {
        _ if owners.is_atomic() => wanted.clone(),
        (Value::Object(live), Value::Object(_) | Value::Null) => {
            let added = wanted.as_object().into_iter().flatten().filter(|(key, _)| !live.contains_key(*key));
            let merged = live.iter().filter_map(|(key, value)| {
                Some((key.clone(), part(value, &owners.below(&format!("f:{key}")), wanted.get(key))?))
            });
            let fields = merged.chain(added.map(|(key, value)| (key.clone(), value.clone())));
            fields.filter(|(_, value)| !value.is_null()).collect::<Map<_, _>>().into()
        }
        (Value::Array(live), Value::Array(_) | Value::Null) if owners.steps().next().is_some() => {
            merged_list(live, owners, wanted.as_array().map_or(&[], Vec::as_slice))
        }
        _ => wanted.clone(),
    }
}

/// One field or item. It goes only if the applier leaves it out and is its only owner.
fn part(live: &Value, owners: &Owners, wanted: Option<&Value>) -> Option<Value> {
    match wanted {
        Some(wanted) => Some(applied(live, owners, wanted)),
        None if owners.ours.is_empty() => Some(live.clone()),
        None if owners.others.is_empty() => None,
        None if owners.is_atomic() => Some(live.clone()),
        None => Some(applied(live, owners, &Value::Null)),
    }
}

/// A list that the CRD declares a set or a map, so that each item has owners of its own.
fn merged_list(live: &[Value], owners: &Owners, wanted: &[Value]) -> Value {
    let keys = owners.steps().find_map(|step| serde_json::from_str::<Map<_, _>>(step.strip_prefix("k:")?).ok());
    let identity = |item: &Value| match &keys {
        Some(keys) => keys.keys().map(|key| (key.clone(), item[key].clone())).collect::<Map<_, _>>().into(),
        None => item.clone(),
    };
    let owners_of = |item: &Value| {
        let names_it = |step: &&str| step.get(2..).and_then(|json| json.parse().ok()) == Some(identity(item));
        owners.below(owners.steps().find(names_it).unwrap_or_default())
    };
    let find = |items: &[Value], item: &Value| items.iter().position(|other| identity(other) == identity(item));
    let set = wanted.iter().map(|item| match find(live, item) {
        Some(at) => applied(&live[at], &owners_of(item), item),
        None => item.clone(),
    });
    let left_out = live.iter().filter(|item| find(wanted, item).is_none());
    set.chain(left_out.filter_map(|item| part(item, &owners_of(item), None))).collect()
}
