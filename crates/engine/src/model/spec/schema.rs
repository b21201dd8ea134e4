//! Defaults and list types from a CRD's schema. What the schema does not say is never assumed.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::value::{FieldPath, Segment};

/// What a CRD's schema says about comparing values. The default knows nothing and allows anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schema {
    pub(super) default: Option<Value>,
    pub(super) unordered: bool,
    /// The values of its `enum`.
    choices: Vec<Value>,
    properties: BTreeMap<String, Schema>,
    /// Of list items, or of a map's values.
    element: Option<Box<Schema>>,
    /// The API server prunes fields that are not in `properties`.
    closed: bool,
}

static ANY: Schema = Schema {
    default: None,
    unordered: false,
    choices: Vec::new(),
    properties: BTreeMap::new(),
    element: None,
    closed: false,
};

impl Schema {
    /// From an OpenAPI v3 schema.
    pub fn new(openapi: &Value) -> Self {
        let properties = openapi["properties"].as_object().into_iter().flatten();
        let element = openapi.get("items").or_else(|| openapi.get("additionalProperties"));
        let keeps_unknown = openapi["x-kubernetes-preserve-unknown-fields"] == true;
        Self {
            default: openapi.get("default").cloned(),
            unordered: matches!(openapi["x-kubernetes-list-type"].as_str(), Some("set" | "map")),
            choices: openapi["enum"].as_array().cloned().unwrap_or_default(),
            properties: properties.map(|(name, schema)| (name.clone(), Self::new(schema))).collect(),
            element: element.map(|schema| Box::new(Self::new(schema))),
            closed: openapi["type"].is_string() && element.is_none() && !keeps_unknown,
        }
    }

    /// `None` if the API server would prune the field.
    pub(super) fn field(&self, name: &str) -> Option<&Self> {
        self.properties.get(name).or_else(|| (!self.closed).then(|| self.item()))
    }

    pub(super) fn item(&self) -> &Self {
        self.element.as_deref().unwrap_or(&ANY)
    }

    /// Whether the CRD itself has this value, as one of the field's choices or as its default.
    pub(super) fn spells_out<T: ?Sized>(&self, value: &T) -> bool
    where
        Value: PartialEq<T>,
    {
        self.choices.iter().chain(&self.default).any(|choice| choice == value)
    }

    /// Whether the CRD spells the field out, and does not merely tolerate it.
    pub(crate) fn declares(&self, path: &FieldPath) -> bool {
        let found = path.0.iter().try_fold(self, |schema, segment| match segment {
            Segment::Key(name) => schema.properties.get(name),
            Segment::Index(_) | Segment::Any => schema.element.as_deref(),
        });
        found.is_some()
    }

    /// Whether the pattern can name anything in such an object.
    pub fn admits(&self, pattern: &FieldPath) -> bool {
        self.admits_from(&pattern.0)
    }

    fn admits_from(&self, segments: &[Segment]) -> bool {
        let Some((first, rest)) = segments.split_first() else { return true };
        let any_item = || !self.closed && self.item().admits_from(rest);
        match first {
            Segment::Key(name) => self.field(name).is_some_and(|field| field.admits_from(rest)),
            Segment::Index(_) => any_item(),
            Segment::Any => any_item() || self.properties.values().any(|field| field.admits_from(rest)),
        }
    }

    /// Fills in defaults as the API server would. Returns the fields that it would refuse as unknown.
    pub fn complete(&self, value: &mut Value) -> Vec<FieldPath> {
        let mut unknown = Vec::new();
        self.complete_at(value, &FieldPath::default(), &mut unknown);
        unknown
    }

    fn complete_at(&self, value: &mut Value, path: &FieldPath, unknown: &mut Vec<FieldPath>) {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                for (name, default) in self.properties.iter().filter_map(|(name, s)| Some((name, s.default.as_ref()?)))
                {
                    fields.entry(name).or_insert_with(|| default.clone());
                }
                for (name, field) in fields {
                    let path = path.join(Segment::Key(name.clone()));
                    match self.field(name) {
                        Some(schema) => schema.complete_at(field, &path, unknown),
                        None => unknown.push(path),
                    }
                }
            }
            Value::Array(items) => {
                for (at, item) in items.iter_mut().enumerate() {
                    self.item().complete_at(item, &path.join(Segment::Index(at)), unknown);
                }
            }
            _ => {}
        }
    }
}
