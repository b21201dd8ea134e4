//! The patches that we send. A merge patch can name only the fields that nodedrift ever changes.

use std::collections::BTreeMap;

use json_patch::{
    AddOperation, Patch, PatchOperation, RemoveOperation, ReplaceOperation, TestOperation, jsonptr::PointerBuf,
};
use nodedrift_api::Meta;
use serde::Serialize;
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use crate::value::to_text;

/// Values to set, or with `None` to remove.
type Changes = BTreeMap<String, Option<String>>;

/// A JSON merge patch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct MergePatch {
    metadata: Metadata,
    #[serde(skip_serializing_if = "Option::is_none")]
    spec: Option<SpecPatch>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    data: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    #[serde(skip_serializing_if = "Option::is_none")]
    resource_version: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: Changes,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    annotations: Changes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum SpecPatch {
    /// Of a Node.
    Unschedulable(bool),
    /// Of a NodePool.
    Disruption { budgets: Value },
}

/// A [`MergePatch`] as it is sent. One plan may hold one for every Node, and the maps are several times as large.
#[derive(Clone, Debug, Serialize)]
pub struct MergeText(Box<RawValue>);

impl PartialEq for MergeText {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

impl Eq for MergeText {}

impl From<MergePatch> for MergeText {
    fn from(patch: MergePatch) -> Self {
        Self(to_raw_value(&patch).expect("our own types always serialize"))
    }
}

impl MergePatch {
    pub fn annotations<K: Into<String>>(changes: impl IntoIterator<Item = (K, Option<String>)>) -> Self {
        let annotations = changes.into_iter().map(|(key, value)| (key.into(), value)).collect();
        Self { metadata: Metadata { annotations, ..Metadata::default() }, ..Self::default() }
    }

    pub(crate) fn labels(labels: Changes) -> Self {
        Self { metadata: Metadata { labels, ..Metadata::default() }, ..Self::default() }
    }

    /// Of a ConfigMap.
    pub(crate) fn data<K: Into<String>>(data: impl IntoIterator<Item = (K, String)>) -> Self {
        Self { data: data.into_iter().map(|(key, value)| (key.into(), value)).collect(), ..Self::default() }
    }

    pub(crate) fn with_spec(self, spec: Option<SpecPatch>) -> Self {
        Self { spec, ..self }
    }

    /// Makes it conditional on the object's version.
    pub(super) fn on(mut self, object: &Meta) -> Self {
        self.metadata.resource_version = Some(object.version.to_string());
        self
    }
}

fn pointer(path: &[&str]) -> PointerBuf {
    PointerBuf::from_tokens(path.iter().copied())
}

fn to_value(value: &impl Serialize) -> Value {
    serde_json::to_value(value).expect("our own types always serialize")
}

pub(crate) fn add(path: &[&str], value: &impl Serialize) -> PatchOperation {
    PatchOperation::Add(AddOperation { path: pointer(path), value: to_value(value) })
}

pub(crate) fn replace(path: &[&str], value: &impl Serialize) -> PatchOperation {
    PatchOperation::Replace(ReplaceOperation { path: pointer(path), value: to_value(value) })
}

/// Unlike [`guarded`], a patch that begins with these goes through even if our view of other fields is stale.
pub(crate) fn test(path: &[&str], value: &impl Serialize) -> PatchOperation {
    PatchOperation::Test(TestOperation { path: pointer(path), value: to_value(value) })
}

pub(crate) fn remove(path: &[&str]) -> PatchOperation {
    PatchOperation::Remove(RemoveOperation { path: pointer(path) })
}

/// [`guarded`] as text, for a status that is too large to make a tree of.
pub(crate) fn whole_status(on: &Meta, status: &impl Serialize) -> Box<str> {
    let [guard, status] = [to_text(&guarded(on, [])[0]), to_text(status)];
    format!(r#"[{guard},{{"op":"add","path":"/status","value":{status}}}]"#).into()
}

/// A JSON patch that is conditional on the object's version.
pub(crate) fn guarded(on: &Meta, operations: impl IntoIterator<Item = PatchOperation>) -> Patch {
    // Unlike a failed `test`, this is answered with a conflict.
    let guard = replace(&["metadata", "resourceVersion"], &on.version.to_string());
    Patch([guard].into_iter().chain(operations).collect())
}
