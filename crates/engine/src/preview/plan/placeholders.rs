//! Variables such as `${name}` that Flux, Terraform or envsubst was meant to fill in.

use serde_json::Value;

use crate::value::{FieldPath, Segment};

/// The fields of `wanted` that have one. A text that the `live` spec also has is meant as it is, as in a script.
pub fn placeholders(wanted: &Value, live: &Value) -> Vec<String> {
    let mut found = Vec::new();
    search(wanted, live, &FieldPath::default(), &mut found);
    found
}

fn search(wanted: &Value, live: &Value, path: &FieldPath, found: &mut Vec<String>) {
    match wanted {
        Value::String(text) if is_unfilled(text, live.as_str().unwrap_or_default()) => found.push(path.brief()),
        Value::Array(items) => {
            for (at, item) in items.iter().enumerate() {
                search(item, &live[at], &path.join(Segment::Index(at)), found);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                let path = path.join(Segment::Key(key.clone()));
                if live.get(key).is_none() && variables(key).next().is_some() {
                    found.push(path.brief());
                } else {
                    search(field, &live[key], &path, found);
                }
            }
        }
        _ => {}
    }
}

fn is_unfilled(text: &str, live: &str) -> bool {
    let literal: std::collections::BTreeSet<_> = variables(live).collect();
    variables(text).any(|variable| !literal.contains(variable))
}

/// What stands between each `${` and its `}`.
pub fn variables(text: &str) -> impl Iterator<Item = &str> {
    let insides = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    insides.filter(|inside| inside.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_'))
}
