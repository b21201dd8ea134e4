//! Tells whether two writes say the same, and whether a write changed anything.

use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use json_patch::{AddOperation, PatchOperation, ReplaceOperation, TestOperation};
use nodedrift_engine::write::Op;
use serde::Deserialize;
use serde_json::{Value, json};

/// The same for two writes that differ only in their resource version and their times. It is never stored.
pub fn fingerprint(op: &Op) -> u64 {
    let mut hasher = DefaultHasher::new();
    match op {
        Op::Create(object) => hash(object, &mut hasher),
        Op::Sensitive(patch) => hash(patch.expose(), &mut hasher),
        Op::Merge(patch) => hash(&json!(patch), &mut hasher),
        Op::Patch(patch) | Op::PatchStatus(patch) => {
            for operation in patch.iter().filter(|operation| operation.path() != "/metadata/resourceVersion") {
                (std::mem::discriminant(operation), operation.path().as_str()).hash(&mut hasher);
                if let PatchOperation::Add(AddOperation { value, .. })
                | PatchOperation::Replace(ReplaceOperation { value, .. })
                | PatchOperation::Test(TestOperation { value, .. }) = operation
                {
                    hash(value, &mut hasher);
                }
            }
        }
        Op::PatchLedger(text, _) => {
            let pieces = text.split('"').skip_while(|piece| *piece != "/status");
            pieces.filter(|piece| !is_time(piece)).for_each(|piece| piece.hash(&mut hasher));
        }
        Op::Delete { .. } | Op::Evict { .. } => {}
    }
    hasher.finish()
}

fn is_time(text: &str) -> bool {
    // A failed parse allocates its error, and few strings end as a time does.
    text.ends_with('Z') && text.parse::<Timestamp>().is_ok()
}

fn hash(value: &Value, hasher: &mut impl Hasher) {
    match value {
        Value::String(text) if is_time(text) => {}
        Value::Array(items) => {
            items.len().hash(hasher);
            for item in items {
                hash(item, hasher);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields.iter().filter(|(name, _)| *name != "resourceVersion") {
                name.hash(hasher);
                hash(field, hasher);
            }
        }
        other => other.hash(hasher),
    }
}

/// The object's resource version after a write, whether the answer is the object or a table of it.
pub fn version_in(answer: &str) -> Option<u64> {
    #[derive(Deserialize)]
    struct Answer<'a> {
        #[serde(borrow)]
        metadata: Metadata<'a>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata<'a> {
        resource_version: &'a str,
    }
    serde_json::from_str::<Answer>(answer).ok()?.metadata.resource_version.parse().ok()
}
