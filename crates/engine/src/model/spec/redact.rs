//! Replaces with a digest every string that is not known to be harmless, and every number or key of a map that seems
//! to be a credential. Every spec passes through here before it is kept.

use serde_json::{Number, Value};

use super::{
    harmless::{is_harmless, is_sensitive_key, is_sensitive_number},
    schema::Schema,
};
use crate::{
    model::profile::Profile,
    value::{FieldPath, Segment, digest},
};

const PREFIX: &str = "redacted:sha256:";
pub(super) const TOKEN: &str = "redacted:hmac:";

/// Whether it stands for a sensitive value: as its digest, or as its token.
pub(crate) fn is_digest(text: &str) -> bool {
    let hex = text.strip_prefix(PREFIX).or_else(|| Some(text.strip_prefix(TOKEN)?.split_once(':')?.1));
    hex.is_some_and(|hex| hex.len() == 64 && hex.bytes().all(|b| b.is_ascii_hexdigit()))
}

pub(crate) fn to_digest(text: &str) -> String {
    if is_digest(text) { text.to_owned() } else { format!("{PREFIX}{}", digest::of_secret(text)) }
}

/// As text, because RFC 8785 passes numbers through `f64`. `1.0` prints as `1`.
pub(super) fn exact(number: &Number) -> String {
    match number.as_f64() {
        Some(float) if number.is_f64() => format!("number:{}", float + 0.0),
        _ => format!("number:{number}"),
    }
}

/// The spec with each sensitive part replaced by its digest. Doing it twice changes nothing.
pub fn redact(spec: &Value, profile: &Profile, schema: &Schema) -> Value {
    Redactor { profile, hidden: Vec::new() }.run(spec, schema)
}

/// The text of each part that [`redact`] would hide.
pub fn sensitive_strings(spec: &Value, profile: &Profile, schema: &Schema) -> Vec<String> {
    let mut redactor = Redactor { profile, hidden: Vec::new() };
    redactor.run(spec, schema);
    redactor.hidden
}

/// Whether a number or a key was hidden. A hash counts a string and its digest the same, but not those.
pub fn hides_more_than_strings(spec: &Value, redacted: &Value) -> bool {
    match spec {
        Value::Number(_) => !redacted.is_number(),
        Value::Array(items) => items.iter().enumerate().any(|(at, item)| hides_more_than_strings(item, &redacted[at])),
        Value::Object(fields) => {
            fields.iter().any(|(key, field)| redacted.get(key).is_none_or(|kept| hides_more_than_strings(field, kept)))
        }
        _ => false,
    }
}

pub(crate) fn has_hidden_key(path: &FieldPath) -> bool {
    path.0.iter().any(|segment| matches!(segment, Segment::Key(key) if is_digest(key)))
}

/// The path as it is in a redacted spec, if a key in it may be hidden there.
pub(crate) fn with_keys_hidden(path: &FieldPath) -> Option<FieldPath> {
    let hidden = path.0.iter().fold(FieldPath::default(), |above, segment| match segment {
        Segment::Key(key) if is_sensitive_key(key, &above) => above.join(Segment::Key(to_digest(key))),
        other => above.join(other.clone()),
    });
    (hidden != *path).then_some(hidden)
}

/// Whether a string that is not from the spec may be shown where it is compared with this field.
pub(crate) fn may_show(text: &str, path: &FieldPath, profile: &Profile) -> bool {
    !is_digest(text) && is_harmless(text, path, None, profile, None)
}

struct Redactor<'a> {
    profile: &'a Profile,
    hidden: Vec<String>,
}

impl Redactor<'_> {
    fn run(&mut self, spec: &Value, schema: &Schema) -> Value {
        self.value(spec, &FieldPath::default(), None, Some(schema))
    }

    fn hide(&mut self, text: &str) -> String {
        self.hidden.push(text.to_owned());
        to_digest(text)
    }

    fn value(&mut self, value: &Value, path: &FieldPath, label: Option<&str>, schema: Option<&Schema>) -> Value {
        // A hidden key no longer says what lies below it.
        let is_unnamed = has_hidden_key(path);
        match value {
            Value::String(text) if is_digest(text) => value.clone(),
            Value::String(text) if is_unnamed || !is_harmless(text, path, label, self.profile, schema) => {
                self.hide(text).into()
            }
            Value::Number(number) if is_unnamed || is_sensitive_number(value, path, label, self.profile, schema) => {
                self.hidden.push(number.to_string());
                to_digest(&exact(number)).into()
            }
            Value::Array(items) => {
                let is_flag = |text: &&str| text.starts_with('-') && !text.contains('=');
                let items = items.iter().enumerate().map(|(at, item)| {
                    let flag = at.checked_sub(1).and_then(|before| items[before].as_str()).filter(is_flag);
                    self.value(item, &path.join(Segment::Index(at)), flag.or(label), schema.map(Schema::item))
                });
                items.collect()
            }
            Value::Object(fields) => {
                let beside = ["name", "key"].iter().find_map(|key| fields.get(*key)?.as_str());
                let fields = fields.iter().map(|(name, field)| {
                    let label = label.or(beside.filter(|_| name == "value"));
                    let key = if self.hides_key(name, path, schema) { self.hide(name) } else { name.clone() };
                    let (path, schema) = (path.join(Segment::Key(key.clone())), schema.and_then(|it| it.field(name)));
                    (key, self.value(field, &path, label, schema))
                });
                fields.collect()
            }
            other => other.clone(),
        }
    }

    /// A key that the CRD or the profile spells out is the name of a field.
    fn hides_key(&self, key: &str, map: &FieldPath, schema: Option<&Schema>) -> bool {
        let Profile { ignore, harmless, .. } = self.profile;
        !is_digest(key)
            && is_sensitive_key(key, map)
            && !schema.is_some_and(|schema| schema.declares(&FieldPath::of(&[key])))
            && !ignore.iter().any(|pattern| pattern.0.contains(&Segment::Key(key.to_owned())))
            && !harmless.iter().any(|pattern| pattern.names(&map.join(Segment::Key(key.to_owned()))))
    }
}
