//! A revision: one distinct spec of a class, stored as a ControllerRevision. Its name follows from its content.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::{api::apps::v1::ControllerRevision, apimachinery::pkg::runtime::RawExtension};
use kube::core::ObjectMeta;

use nodedrift_api::{ClassRef, Meta, Text, Untyped, names};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::epoch::Epoch;
use crate::{
    model::spec::hidden_in,
    value::{digest, to_text},
};

/// A revision that has tokens is of format 2, so that an earlier release leaves it alone.
const FORMATS: [u32; 2] = [1, 2];
/// Release 0.2.0 stored a copy under this name while it replaced a revision.
const SPARE: &str = "-spare";

/// One distinct spec of a class, whole but for its sensitive values: a ControllerRevision's `data`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    #[serde(skip)]
    pub name: Text,
    format: u32,
    pub class: ClassRef,
    /// The API version in which the spec was read.
    pub served_as: Text,
    pub spec: Value,
}

impl Revision {
    /// `spec` must be sealed already.
    pub(crate) fn new(class: &ClassRef, served_as: Text, spec: Value) -> Self {
        let format = FORMATS[usize::from(!hidden_in(&spec).is_empty())];
        let mut revision = Self { name: Text::default(), format, class: class.clone(), served_as, spec };
        let stem: String =
            format!("{}-{}", class.kind, class.name).to_ascii_lowercase().replace('.', "-").chars().take(46).collect();
        // As text, because RFC 8785 would round large integers.
        revision.name = format!("{}-{}", stem.trim_end_matches('-'), digest::short(&to_text(&revision))).into();
        revision
    }

    pub(crate) fn is_sealed(&self) -> bool {
        self.format == FORMATS[1]
    }

    /// Whether getting from this spec to the other may have taken a removal.
    pub(super) fn has_more_than(&self, other: &Self) -> bool {
        fn more(ours: &Value, theirs: &Value) -> bool {
            match (ours, theirs) {
                (Value::Object(ours), _) => {
                    ours.iter().any(|(key, v)| theirs.get(key).is_none_or(|other| more(v, other)))
                }
                (Value::Array(ours), Value::Array(theirs)) => ours.len() > theirs.len(),
                _ => false,
            }
        }
        more(&self.spec, &other.spec)
    }

    pub(crate) fn manifest(&self, epochs: &str, generation: i64) -> ControllerRevision {
        let metadata = ObjectMeta {
            name: Some(self.name.to_string()),
            labels: Some([(names::COMPONENT.to_owned(), "revision".to_owned())].into()),
            annotations: Some([(names::EPOCHS.to_owned(), epochs.to_owned())].into()),
            ..ObjectMeta::default()
        };
        ControllerRevision { metadata, revision: generation, data: Some(RawExtension(json!(self))) }
    }
}

/// A ControllerRevision as the cluster has it.
#[derive(Clone, Debug)]
pub struct Stored {
    pub meta: Meta,
    /// `None` if we cannot read it. It may be a later release's, so it is left alone.
    pub revision: Option<Arc<Revision>>,
}

impl Stored {
    pub(crate) fn read(object: Untyped) -> Self {
        let revision = Revision::deserialize(&object.spec).ok().filter(|revision| FORMATS.contains(&revision.format));
        let name = object.meta.name.strip_suffix(SPARE).unwrap_or(&object.meta.name);
        let revision = revision.map(|revision| Arc::new(Revision { name: name.into(), ..revision }));
        Self { meta: object.meta, revision }
    }

    /// The revision, if it is the spec that this object has, and when that was noticed.
    pub(crate) fn reading_of(&self, class: &ClassRef, object: &Meta) -> Option<(Timestamp, &Revision)> {
        let revision = self.revision.as_deref().filter(|revision| revision.class == *class)?;
        let covers = |epoch: &Epoch| epoch.uid == object.uid && (epoch.first..=epoch.last).contains(&object.generation);
        Some((self.epochs().into_iter().find(covers)?.noticed, revision))
    }

    pub fn epochs(&self) -> Vec<Epoch> {
        self.meta.annotations.json(names::EPOCHS).unwrap_or_default()
    }
}
