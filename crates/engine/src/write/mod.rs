//! A request that changes the cluster, as data. The engine makes these, and never sends one.

mod event;
mod patch;
mod purpose;

use std::fmt;

use nodedrift_api::{ClassRef, Meta, Text};
use serde::Serialize;
use serde_json::Value;

use crate::value::Sensitive;

pub use event::{Event, EventReason, Severity};
pub use patch::{MergePatch, MergeText, SpecPatch};
pub(crate) use patch::{add, guarded, remove, replace, test, whole_status};
pub use purpose::Purpose;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    Claim(Text),
    Node(Text),
    Pool(Text),
    Policy(Text),
    Revision(Text),
    Pod {
        namespace: Text,
        name: Text,
    },
    Class {
        class: ClassRef,
        api_version: Text,
        plural: Text,
    },
    /// Our ConfigMap, and our Secret.
    ConfigMap,
    Secret,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Claim(name) => write!(f, "nodeclaim/{name}"),
            Self::Node(name) => write!(f, "node/{name}"),
            Self::Pool(name) => write!(f, "nodepool/{name}"),
            Self::Policy(name) => write!(f, "driftpolicy/{name}"),
            Self::Revision(name) => write!(f, "controllerrevision/{name}"),
            Self::Pod { namespace, name } => write!(f, "pod/{namespace}/{name}"),
            Self::Class { class, .. } => write!(f, "{}/{}", class.kind.to_ascii_lowercase(), class.name),
            Self::Secret => f.write_str("secret/nodedrift"),
            Self::ConfigMap => f.write_str("configmap/nodedrift"),
        }
    }
}

/// A wide rollout's status costs the API server much to store, and us to decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    Narrow,
    Wide,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Prompt,
    /// Nothing stands still until it has gone, so it must not make a busy API server slower for the others.
    Unhurried,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    Create(Value),
    Merge(MergeText),
    /// A merge patch that may hold sensitive values. So may the refusal of it, which is never shown.
    Sensitive(Sensitive),
    Patch(json_patch::Patch),
    /// A JSON patch of the status subresource.
    PatchStatus(json_patch::Patch),
    /// The same, as JSON text. One plan may hold the ledger of every policy, and a tree is far larger.
    PatchLedger(Box<str>, Width),
    Delete {
        version: u64,
    },
    /// Through the Eviction API, which respects PodDisruptionBudgets.
    Evict {
        uid: Text,
    },
}

/// One request that changes the cluster.
///
/// Patches and deletes name the resource version that they were decided on, so a stale view gets a conflict
/// instead of doing harm. A create needs none, an eviction names its pod's UID, and `pause` and `resume` are
/// unconditional on purpose. A write that only stops something may test the values that it changes instead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub purpose: Purpose,
    pub target: Target,
    pub op: Op,
    pub pace: Pace,
    pub events: Vec<Event>,
    /// What the next plan would ask for once this has succeeded. These need not wait for it.
    pub then: Vec<Write>,
    /// If it opens a gate or lifts a hold, the version of the object that it is conditional on.
    pub releases: Option<u64>,
}

impl Write {
    /// Whether it stores a halt that has just come about.
    pub fn is_halt(&self) -> bool {
        self.events.iter().any(|event| event.reason == EventReason::Halted)
    }

    pub fn is_wide(&self) -> bool {
        matches!(self.op, Op::PatchLedger(_, Width::Wide))
    }

    pub fn new(purpose: Purpose, target: Target, op: Op) -> Self {
        Self { purpose, target, op, pace: Pace::Prompt, events: Vec::new(), then: Vec::new(), releases: None }
    }

    pub fn merge(purpose: Purpose, target: Target, on: &Meta, patch: MergePatch) -> Self {
        Self::new(purpose, target, Op::Merge(patch.on(on).into()))
    }

    pub fn sensitive(purpose: Purpose, target: Target, on: &Meta, mut patch: Value) -> Self {
        patch["metadata"]["resourceVersion"] = on.version.to_string().into();
        Self::new(purpose, target, Op::Sensitive(patch.into()))
    }

    /// Sets annotations, or with `None` removes them.
    pub fn annotate<K: Into<String>>(
        purpose: Purpose,
        target: Target,
        on: &Meta,
        annotations: impl IntoIterator<Item = (K, Option<String>)>,
    ) -> Self {
        Self::merge(purpose, target, on, MergePatch::annotations(annotations))
    }

    #[must_use]
    pub fn unhurried(self) -> Self {
        Self { pace: Pace::Unhurried, ..self }
    }

    #[must_use]
    pub fn with_events(mut self, events: impl IntoIterator<Item = Event>) -> Self {
        self.events.extend(events);
        self
    }
}

impl Op {
    /// Whether the answer is the changed object.
    pub fn is_patch(&self) -> bool {
        matches!(
            self,
            Self::Merge(_) | Self::Sensitive(_) | Self::Patch(_) | Self::PatchStatus(_) | Self::PatchLedger(..)
        )
    }

    /// Creates one of k8s-openapi's or kube's objects.
    pub(crate) fn create(object: &impl Serialize) -> Self {
        Self::Create(serde_json::to_value(object).expect("API objects always serialize"))
    }
}
