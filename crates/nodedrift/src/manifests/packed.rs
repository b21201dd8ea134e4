//! Objects as compact JSON, and the decoding of the few that are needed.

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use super::objects::Object;

/// What etcd stores by default.
const OBJECT_BYTES: usize = 3 << 19;
/// Of all the objects that are decoded.
const DECODED_BYTES: usize = 8 << 20;

pub struct Packed {
    /// `file:line`, and the position in a List.
    pub origin: String,
    pub api_version: String,
    pub kind: String,
    json: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manifest {
    pub origin: String,
    pub object: Value,
}

impl Packed {
    pub(super) fn new(Object { origin, api_version, kind, json }: Object) -> Self {
        Self { origin, api_version, kind, json: json.to_owned() }
    }
}

/// Decodes all of them, or none if together they would take too much memory.
pub fn unpack(objects: Vec<Packed>) -> Result<Vec<Manifest>> {
    ensure!(
        objects.iter().map(|object| object.json.len()).sum::<usize>() <= DECODED_BYTES,
        "the input's NodeClasses, NodePools and DriftPolicies are over the limit of {} MiB",
        DECODED_BYTES >> 20
    );
    let manifests = objects.into_iter().map(|Packed { origin, api_version, kind, json }| {
        ensure!(json.len() <= OBJECT_BYTES, "{origin}: the {kind} is over the limit of {} KiB", OBJECT_BYTES >> 10);
        let mut object: Map<_, _> = serde_json::from_str(&json).with_context(|| origin.clone())?;
        object.extend([("apiVersion".to_owned(), api_version.into()), ("kind".to_owned(), kind.into())]);
        Ok(Manifest { origin, object: object.into() })
    });
    manifests.collect()
}
