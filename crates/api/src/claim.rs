//! A slim view of a NodeClaim, and the names by which it refers to other objects. Unknown fields are ignored.

use crate::meta::or_default;
use std::{fmt, sync::LazyLock};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    meta::Meta,
    names::{self, karpenter},
    text::Text,
    view::View,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupKind {
    pub group: Text,
    pub kind: Text,
}

impl GroupKind {
    pub fn new(group: &str, kind: &str) -> Self {
        Self { group: group.into(), kind: kind.into() }
    }

    pub fn pool() -> Self {
        static POOL: LazyLock<GroupKind> = LazyLock::new(|| GroupKind::new(karpenter::GROUP, "NodePool"));
        POOL.clone()
    }

    pub fn host_class() -> Self {
        Self::new(names::GROUP, "HostNodeClass")
    }

    pub fn named(&self, name: &str) -> ClassRef {
        ClassRef { group: self.group.clone(), kind: self.kind.clone(), name: name.into() }
    }
}

impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.kind, self.group)
    }
}

/// Names a NodeClass, or a NodePool where its template is tracked like one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(default)]
pub struct ClassRef {
    pub group: Text,
    pub kind: Text,
    pub name: Text,
}

impl ClassRef {
    pub fn group_kind(&self) -> GroupKind {
        GroupKind { group: self.group.clone(), kind: self.kind.clone() }
    }
}

impl fmt::Display for ClassRef {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// A rule on one label, as pools and published images state them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    #[serde(deserialize_with = "or_default")]
    pub values: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: Text,
    pub status: Text,
    pub reason: Text,
    pub message: Text,
    #[serde(rename = "lastTransitionTime", deserialize_with = "or_default")]
    pub since: Timestamp,
    #[serde(rename = "observedGeneration")]
    pub generation: i64,
}

impl Condition {
    pub fn is_true(&self) -> bool {
        &*self.status == "True"
    }
}

/// A NodeClaim.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Wire")]
pub struct Claim {
    pub meta: Meta,
    pub class: ClassRef,
    pub provider_id: Text,
    pub node_name: Text,
    pub image_id: Text,
    /// How long Karpenter drains it before it deletes the pods that are left. Empty if it waits for ever.
    pub termination_grace_period: Text,
    /// A duration, `Never`, or empty.
    pub expire_after: Text,
    /// In the object's order: patches address them by position.
    pub conditions: Box<[Condition]>,
    /// Why the object did not decode.
    pub defect: Option<Text>,
    /// From its label, which nearly every decision asks for.
    pool: Option<Text>,
}

impl Claim {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| &*condition.kind == kind)
    }

    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind).is_some_and(Condition::is_true)
    }

    pub fn is_launched(&self) -> bool {
        self.condition(karpenter::LAUNCHED)
            .map_or(!self.provider_id.is_empty() || !self.node_name.is_empty(), Condition::is_true)
    }

    /// To the second. Without a `Launched` condition, the claim's creation stands in.
    pub fn launched_at(&self) -> Timestamp {
        self.condition(karpenter::LAUNCHED).map_or(self.meta.created, |launched| launched.since.max(self.meta.created))
    }

    /// Whether a replacement has begun. It cannot be recalled.
    pub fn is_leaving(&self) -> bool {
        self.meta.deleting || self.is(karpenter::DISRUPTION_REASON)
    }

    /// Whether it is drained, and only its machine is still to end. Karpenter then counts it against no budget.
    pub fn is_gone(&self) -> bool {
        self.meta.deleting && self.is(karpenter::INSTANCE_TERMINATING)
    }

    /// Karpenter's reason, once it has begun to disrupt the claim.
    pub fn disrupted_for(&self) -> Option<&str> {
        self.condition(karpenter::DISRUPTION_REASON).filter(|why| why.is_true()).map(|why| &*why.reason)
    }

    pub fn pool(&self) -> Option<&str> {
        self.pool.as_deref()
    }

    /// Its pool, where that is tracked like a class.
    pub fn pool_ref(&self) -> Option<ClassRef> {
        let GroupKind { group, kind } = GroupKind::pool();
        Some(ClassRef { group, kind, name: self.pool.clone()? })
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.meta.annotations.get(key)
    }
}

impl View for Claim {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn unreadable(meta: Meta, raw: &str, cause: String) -> Self {
        // With its conditions and whatever says that it is launched, it can still be told why.
        let object: serde_json::Value = serde_json::from_str(raw).unwrap_or_default();
        let status = &object["status"];
        let text = |key: &str| status[key].as_str().unwrap_or_default().into();
        let conditions = status["conditions"].as_array().into_iter().flatten();
        Self {
            pool: meta.labels.get(karpenter::POOL).map(Text::from),
            meta,
            class: ClassRef::deserialize(&object["spec"]["nodeClassRef"]).unwrap_or_default(),
            provider_id: text("providerID"),
            node_name: text("nodeName"),
            image_id: text("imageID"),
            termination_grace_period: Text::default(),
            expire_after: Text::default(),
            conditions: conditions.map(|condition| Condition::deserialize(condition).unwrap_or_default()).collect(),
            defect: Some(cause.into()),
        }
    }
}

#[derive(Deserialize)]
struct Wire {
    metadata: Meta,
    #[serde(default, deserialize_with = "or_default")]
    spec: Spec,
    #[serde(default, deserialize_with = "or_default")]
    status: Status,
}

#[derive(Default, Deserialize)]
struct Spec {
    #[serde(default, rename = "nodeClassRef")]
    class: ClassRef,
    #[serde(default, rename = "terminationGracePeriod")]
    termination_grace_period: Text,
    #[serde(default, rename = "expireAfter", deserialize_with = "or_default")]
    expire_after: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    #[serde(rename = "providerID")]
    provider_id: Text,
    #[serde(rename = "nodeName")]
    node_name: Text,
    #[serde(rename = "imageID")]
    image_id: Text,
    #[serde(deserialize_with = "or_default")]
    conditions: Box<[Condition]>,
}

impl From<Wire> for Claim {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let Status { provider_id, node_name, image_id, conditions } = status;
        let pool = metadata.labels.get(karpenter::POOL).map(Text::from);
        Self {
            pool,
            meta: metadata,
            class: spec.class,
            termination_grace_period: spec.termination_grace_period,
            expire_after: spec.expire_after,
            provider_id,
            node_name,
            image_id,
            conditions,
            defect: None,
        }
    }
}
