//! A spec as Karpenter and its providers hash it, which is not by its meaning. They hash the decoded Go value: an empty
//! list or map differs from none, a field at its default from an absent one, and a quantity by its spelling. A list has
//! no order, and two equal items in it cancel out. A duration counts by its length.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::{canonical::Rules, diff::Change};
use crate::value::{FieldPath, Segment, parse_duration};

impl Rules<'_> {
    /// The fields that move such a hash. Both specs must be as a revision has them.
    pub(crate) fn hashed_diff(&self, from: &Value, to: &Value) -> Vec<Change> {
        let (mut changes, root) = (Vec::new(), FieldPath::default());
        if self.profile.provider_hash.is_some() {
            let [from, to] = [from, to].map(|spec| self.with_implied(spec));
            self.compare_hashed([Some(&from), Some(&to)], &root, &mut changes);
        }
        changes
    }

    fn compare_hashed(&self, sides: [Option<&Value>; 2], path: &FieldPath, out: &mut Vec<Change>) {
        let [from, to] = sides.map(|side| self.hashed(side?, path));
        if from == to {
            return;
        }
        let (before, objects) = (out.len(), sides.map(|side| side.and_then(Value::as_object)));
        let names: BTreeSet<_> = objects.into_iter().flatten().flat_map(Map::keys).collect();
        for name in names {
            self.compare_hashed(objects.map(|side| side?.get(name)), &path.join(Segment::Key(name.clone())), out);
        }
        if out.len() == before {
            out.push(Change::between(path, sides));
        }
    }

    /// `None` where the field adds nothing to the hash.
    fn hashed(&self, value: &Value, path: &FieldPath) -> Option<Value> {
        let is_named = |patterns: &[FieldPath]| patterns.iter().any(|pattern| pattern.names(path));
        let rule = self.profile.provider_hash.as_ref()?;
        let is_implied = || self.profile.implied.iter().any(|it| FieldPath::of(&[&it.field]) == *path);
        let form = match value {
            _ if value.is_null() || is_named(&rule.ignores) => return None,
            Value::Object(fields) => {
                let kept = fields.iter().filter_map(|(name, field)| {
                    Some((name.clone(), self.hashed(field, &path.join(Segment::Key(name.clone())))?))
                });
                Value::Object(kept.collect())
            }
            Value::Array(items) => {
                let mut unpaired = BTreeSet::new();
                for (at, item) in items.iter().enumerate() {
                    let form = self.hashed(item, &path.join(Segment::Index(at))).unwrap_or_default().to_string();
                    if !unpaired.remove(&form) {
                        unpaired.insert(form);
                    }
                }
                unpaired.into_iter().collect()
            }
            Value::String(text) if is_named(&self.profile.durations) => {
                parse_duration(text).map_or_else(|_| value.clone(), |length| length.as_nanos().to_string().into())
            }
            Value::String(text) if is_implied() && is_named(&self.profile.case_blind) => {
                text.to_ascii_lowercase().into()
            }
            _ => value.clone(),
        };
        let is_empty = form.as_object().is_some_and(Map::is_empty);
        (!(is_empty && is_named(&rule.empty_is_absent))).then_some(form)
    }
}
