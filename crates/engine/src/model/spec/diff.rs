//! The fields in which two specs differ. There are none exactly when their canonical forms are equal.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    canonical::Rules,
    redact::{exact, is_digest, redact, to_digest},
    schema::Schema,
};
use crate::value::{FieldPath, Segment};

/// One field that differs, with both values as they were spelled. `None` is an absent field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub path: FieldPath,
    pub from: Option<String>,
    pub to: Option<String>,
    /// Neither value may be shown.
    pub sensitive: bool,
}

impl Change {
    pub(super) fn between(path: &FieldPath, sides: [Option<&Value>; 2]) -> Self {
        let sensitive = sides.iter().flatten().any(|side| side.as_str().is_some_and(is_digest));
        // What one side hides, the other must not give away.
        let hide = sides.iter().flatten().any(|side| has_digest(side));
        let [from, to] = sides.map(|side| side.map(|value| show(value, hide)));
        Self { path: path.clone(), from, to, sensitive }
    }
}

impl Rules<'_> {
    /// The fields in which two specs differ in meaning.
    pub fn diff(&self, from: &Value, to: &Value) -> Vec<Change> {
        // A revision may be older than the profile that now hides one of its values.
        let [from, to] = [from, to].map(|spec| redact(&self.with_implied(spec), self.profile, self.schema));
        let mut changes = Vec::new();
        self.compare(Some(&from), Some(&to), self.schema, &FieldPath::default(), &mut changes);
        changes
    }

    fn same(&self, from: Option<&Value>, to: Option<&Value>, schema: &Schema, path: &FieldPath) -> bool {
        // A digest cannot be respelled, so it is also compared with the other side as written.
        from.zip(to).is_some_and(|(from, to)| alike(from, to))
            || self.field(from, schema, path) == self.field(to, schema, path)
    }

    fn compare(
        &self,
        from: Option<&Value>,
        to: Option<&Value>,
        schema: &Schema,
        path: &FieldPath,
        out: &mut Vec<Change>,
    ) {
        if self.same(from, to, schema, path) {
            return;
        }
        let [from, to] = [from, to].map(|side| side.filter(|value| !value.is_null()).or(schema.default.as_ref()));
        if [from, to].iter().flatten().all(|side| side.is_object()) {
            let names: BTreeSet<&String> =
                [from, to].iter().flatten().filter_map(|v| v.as_object()).flat_map(|o| o.keys()).collect();
            for (name, schema) in names.into_iter().filter_map(|name| Some((name, schema.field(name)?))) {
                let [from, to] = [from, to].map(|side| side.and_then(|value| value.get(name)));
                self.compare(from, to, schema, &path.join(Segment::Key(name.clone())), out);
            }
        } else if let (Some(Value::Array(from)), Some(Value::Array(to))) = (from, to)
            && let Some(pairs) = self.pair_up(from, to, schema, path)
        {
            for (old, new) in pairs {
                self.compare(from.get(old), to.get(new), schema.item(), &path.join(Segment::Index(new)), out);
            }
        } else {
            out.push(Change::between(path, [from, to]));
        }
    }

    /// Which items to compare with which, where that is plain. Otherwise the list is one change.
    fn pair_up(&self, from: &[Value], to: &[Value], schema: &Schema, path: &FieldPath) -> Option<Vec<(usize, usize)>> {
        if !self.is_set(schema, path) {
            return (from.len() == to.len()).then(|| (0..to.len()).map(|at| (at, at)).collect());
        }
        let forms = |items: &[Value]| -> Vec<_> {
            let form = |(at, item)| self.field(Some(item), schema.item(), &path.join(Segment::Index(at)));
            items.iter().enumerate().map(form).collect()
        };
        let (old, new) = (forms(from), forms(to));
        let kept = |a: usize, b: usize| old[a] == new[b] || alike(&from[a], &to[b]);
        let gone: Vec<_> = (0..from.len()).filter(|&a| !(0..to.len()).any(|b| kept(a, b))).collect();
        let added: Vec<_> = (0..to.len()).filter(|&b| !(0..from.len()).any(|a| kept(a, b))).collect();
        match (&*gone, &*added) {
            ([], []) => Some(Vec::new()),
            (&[a], &[b]) if from[a].is_object() && to[b].is_object() => Some(vec![(a, b)]),
            _ => None,
        }
    }
}

/// Equal as written, anything and its digest being the same.
fn alike(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::String(a), Value::String(b)) => is_same_text(a, b),
        (Value::Number(number), Value::String(text)) | (Value::String(text), Value::Number(number)) => {
            is_digest(text) && *text == to_digest(&exact(number))
        }
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| alike(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            let hidden = |key: &str| b.iter().find(|(other, _)| is_same_text(key, other)).map(|(_, field)| field);
            a.len() == b.len()
                && a.iter().all(|(key, a)| b.get(key).or_else(|| hidden(key)).is_some_and(|b| alike(a, b)))
        }
        _ => a == b,
    }
}

fn is_same_text(a: &str, b: &str) -> bool {
    a == b || (is_digest(a) != is_digest(b) && to_digest(a) == to_digest(b))
}

fn has_digest(value: &Value) -> bool {
    match value {
        Value::String(text) => is_digest(text),
        Value::Array(items) => items.iter().any(has_digest),
        Value::Object(fields) => fields.values().any(has_digest),
        _ => false,
    }
}

/// Flow YAML without quotes: it is for reading, and goes inside a quoted string.
fn show(value: &Value, hide_strings: bool) -> String {
    let list = |items: Vec<String>| items.join(", ");
    match value {
        Value::String(_) if hide_strings => "(hidden)".to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", list(items.iter().map(|item| show(item, hide_strings)).collect())),
        Value::Object(fields) => {
            format!(
                "{{{}}}",
                list(fields.iter().map(|(name, v)| format!("{name}: {}", show(v, hide_strings))).collect())
            )
        }
        other => other.to_string(),
    }
}
