//! The canonical form of a spec, and its hash. Specs that mean the same have the same form.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::{
    redact::{TOKEN, exact, to_digest},
    schema::Schema,
    seal::{Key, hidden_in},
};
use crate::{
    model::profile::Profile,
    value::{FieldPath, Quantity, Segment, digest, parse_duration},
};

/// Today's rules for comparing two specs of one kind.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub profile: &'a Profile,
    /// Of the spec.
    pub schema: &'a Schema,
    /// Left out besides what the profile leaves out.
    pub ignore: &'a [FieldPath],
}

/// Only hashes of the same version are compared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpecHash {
    pub version: String,
    pub hash: String,
}

impl SpecHash {
    /// For a stamp of the first scheme whose revision is gone, so that its spec cannot be hashed again.
    pub(crate) fn sealed(&self, key: &Key) -> Self {
        Self { version: format!("v2-{}-of-{}", key.id(), self.version), hash: key.sign(&self.hash) }
    }
}

impl Rules<'_> {
    /// What a claim is stamped with, for a sealed spec.
    pub(crate) fn stamp(&self, spec: &Value) -> SpecHash {
        let (form, version) = (self.canonical(spec), self.profile.hash_version().replacen("v1", "v2", 1));
        // The hash also moves with the key, and with what is hidden.
        let tokens: Vec<_> = hidden_in(&form).into_iter().filter_map(|it| it.strip_prefix(TOKEN)?.get(..8)).collect();
        let version = if tokens.is_empty() { version } else { format!("{version}-{:.8}", digest::short(&tokens)) };
        SpecHash { version, hash: digest::of_json(&form) }
    }

    /// SHA-256 of the canonical form.
    pub fn hash(&self, spec: &Value) -> String {
        digest::of_json(&self.canonical(spec))
    }

    /// A form in which specs that mean the same are equal. Every string is a digest, so that it makes
    /// no difference which ones a profile hides.
    pub fn canonical(&self, spec: &Value) -> Value {
        self.field(Some(&self.with_implied(spec)), self.schema, &FieldPath::default()).unwrap_or_default()
    }

    pub(super) fn with_implied<'v>(&self, spec: &'v Value) -> Cow<'v, Value> {
        let mut spec = Cow::Borrowed(spec);
        for rule in &self.profile.implied {
            if let Some(source) = rule.from.text(&spec)
                && spec.get(&rule.field).is_none()
                && let Some(fields) = spec.to_mut().as_object_mut()
            {
                fields.insert(rule.field.clone(), source.split(&*rule.before).next().into());
            }
        }
        spec
    }

    pub(super) fn is_set(&self, schema: &Schema, path: &FieldPath) -> bool {
        schema.unordered || named(&self.profile.sets, path)
    }

    /// `None` where the field says nothing: it is ignored, absent, empty or at its default.
    pub(super) fn field(&self, value: Option<&Value>, schema: &Schema, path: &FieldPath) -> Option<Value> {
        if self.profile.ignore.iter().chain(self.ignore).any(|pattern| pattern.covers(path)) {
            return None;
        }
        let value = value.filter(|value| !value.is_null())?;
        let mut form = self.form(value, schema, path);
        if path.0.is_empty() {
            self.drop_conditional_defaults(value, &mut form);
        }
        let says_nothing = match schema.default.as_ref().or_else(|| self.profile.defaults.at(path)) {
            Some(default) => form == self.form(default, schema, path),
            None => form.as_object().is_some_and(Map::is_empty) || form.as_array().is_some_and(Vec::is_empty),
        };
        (!says_nothing).then_some(form)
    }

    fn drop_conditional_defaults(&self, spec: &Value, form: &mut Value) {
        let Value::Object(fields) = form else { return };
        for rule in self.profile.conditional_defaults.iter().filter(|rule| rule.holds_in(spec)) {
            let Some(schema) = self.schema.field(&rule.field).filter(|schema| schema.default.is_none()) else {
                continue;
            };
            if fields.get(&rule.field) == self.field(Some(&rule.value), schema, &FieldPath::of(&[&rule.field])).as_ref()
            {
                fields.remove(&rule.field);
            }
        }
    }

    fn form(&self, value: &Value, schema: &Schema, path: &FieldPath) -> Value {
        match value {
            Value::Object(fields) => {
                let kept = fields.iter().filter_map(|(name, field)| {
                    let path = path.join(Segment::Key(name.clone()));
                    Some((name.clone(), self.field(Some(field), schema.field(name)?, &path)?))
                });
                Value::Object(kept.collect())
            }
            Value::Array(items) => {
                let item = |(at, item)| self.field(Some(item), schema.item(), &path.join(Segment::Index(at)));
                // An empty item keeps its place: in a list of selector terms it matches everything.
                let mut forms: Vec<Value> = items.iter().enumerate().map(item).map(Option::unwrap_or_default).collect();
                if self.profile.ignore.iter().chain(self.ignore).any(|pattern| pattern.covers(&path.join(Segment::Any)))
                {
                    forms.clear();
                }
                if self.is_set(schema, path) {
                    forms.sort_by_cached_key(digest::of_json);
                    forms.dedup();
                }
                Value::Array(forms)
            }
            Value::String(text) => self.measure(text, path).unwrap_or_else(|| {
                if named(&self.profile.case_blind, path) {
                    to_digest(&text.to_ascii_lowercase()).into()
                } else {
                    to_digest(text).into()
                }
            }),
            Value::Number(number) => self.measure(&number.to_string(), path).unwrap_or_else(|| exact(number).into()),
            Value::Bool(_) | Value::Null => value.clone(),
        }
    }

    fn measure(&self, text: &str, path: &FieldPath) -> Option<Value> {
        if named(&self.profile.quantities, path) {
            Some(format!("quantity:{}", Quantity::parse(text)?.0).into())
        } else if named(&self.profile.durations, path) {
            Some(format!("duration:{}", parse_duration(text).ok()?.as_nanos()).into())
        } else {
            None
        }
    }
}

fn named(patterns: &[FieldPath], path: &FieldPath) -> bool {
    patterns.iter().any(|pattern| pattern.names(path))
}
