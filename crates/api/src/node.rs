//! A slim view of a Node. A heartbeat changes nothing in it but the resource version.

use std::borrow::Cow;

use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, de::IgnoredAny};

use crate::{
    claim::Condition,
    meta::{self, Labels, Meta},
    names::{self, cluster_api, karpenter, kubernetes},
    text::Text,
    untyped::Manager,
    view::View,
};

/// A Node, without its images, addresses and heartbeats.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Wire")]
pub struct Node {
    pub meta: Meta,
    pub provider_id: Text,
    pub unschedulable: bool,
    pub kubelet_version: Text,
    /// Since when it has been Ready; `None` if it is not.
    pub ready_since: Option<Timestamp>,
    /// Its conditions that say that something is wrong.
    pub faults: Box<[Fault]>,
    pub seconded: Seconded,
    /// The key of each of its taints, in order.
    pub taints: Box<[Text]>,
    pub system: System,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// Such as `DiskPressure=True`.
    pub condition: Text,
    pub since: Timestamp,
}

impl Fault {
    /// Nothing says which way round a condition is meant, so this goes by how the kubelet and the problem detectors
    /// name theirs. Others, such as a cloud's notice of maintenance, say nothing of how the node was made.
    fn of(condition: &Condition) -> Option<Self> {
        const BAD: [&str; 8] =
            ["Pressure", "Unavailable", "Deadlock", "Problem", "Unhealthy", "Restart", "Filesystem", "Overlay2"];
        let Condition { kind, status, since, .. } = condition;
        let is_wrong = match &**status {
            "True" => BAD.iter().any(|ending| kind.ends_with(ending)),
            "False" => kind.ends_with("Ready") || kind.ends_with("Healthy"),
            _ => &**kind == "Ready",
        };
        is_wrong.then(|| Self { condition: format!("{kind}={status}").into(), since: *since })
    }
}

/// What the kubelet reports of the machine. A field is empty if it has not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct System {
    pub architecture: Text,
    pub operating_system: Text,
    pub os_image: Text,
    pub kernel_version: Text,
    pub container_runtime_version: Text,
}

/// What we set on a Node and somebody else has since set too, as far as `managedFields` tells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seconded {
    pub hold: bool,
    pub cordon: bool,
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.ready_since.is_some()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.meta.annotations.get(key)
    }
}

impl View for Node {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn unreadable(meta: Meta, _: &str, _: String) -> Self {
        Self { meta, ..Self::default() }
    }

    fn refined(self, raw: &str) -> Self {
        if self.annotation(names::HELD).is_none() && self.annotation(names::CORDONED).is_none() {
            return self;
        }
        let managers = serde_json::from_str::<Managed>(raw).unwrap_or_default().metadata.managed_fields;
        let annotation =
            |manager: &Manager, key: &str| !manager.fields["f:metadata"]["f:annotations"][format!("f:{key}")].is_null();
        // Whoever also owns our mark has only copied the Node, as a restore does.
        let others = |mark| {
            managers.iter().filter(move |manager| manager.name != names::NODEDRIFT && !annotation(manager, mark))
        };
        let seconded = Seconded {
            hold: others(names::HELD).any(|manager| annotation(manager, karpenter::DO_NOT_DISRUPT)),
            cordon: others(names::CORDONED).any(|manager| !manager.fields["f:spec"]["f:unschedulable"].is_null()),
        };
        Self { seconded, ..self }
    }
}

#[derive(Default, Deserialize)]
struct Managed {
    metadata: Managers,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Managers {
    managed_fields: Vec<Manager>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: meta::Wire<IgnoredAny, IgnoredAny, KeptLabels>,
    spec: Spec,
    status: Status,
}

/// Only a Node that may be adopted needs all its labels, and a trial's. A pool's are on the claim, and to intern them
/// with each heartbeat would be a tenth of our work at rest.
#[derive(Default)]
struct KeptLabels(Labels);

impl<'de> Deserialize<'de> for KeptLabels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(PartialEq, Eq, Hash, Deserialize)]
        struct Word<'a>(#[serde(borrow)] Cow<'a, str>);

        let all: HashMap<Word, Word> = meta::or_default(deserializer)?;
        let all = all.iter().map(|(key, value)| (&*key.0, &*value.0));
        let is_pooled = all.clone().any(|(key, value)| key == karpenter::POOL && !value.is_empty());
        let is_kept = |key| !is_pooled || matches!(key, karpenter::POOL | kubernetes::ARCH | kubernetes::ZONE);
        Ok(Self(all.filter(|(key, _)| is_kept(*key)).collect()))
    }
}

impl From<KeptLabels> for Labels {
    fn from(kept: KeptLabels) -> Self {
        kept.0
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Text,
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Taint {
    key: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    node_info: Info,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Info {
    kubelet_version: Text,
    architecture: Text,
    operating_system: Text,
    os_image: Text,
    kernel_version: Text,
    container_runtime_version: Text,
}

pub(crate) fn ready_since(conditions: &[Condition]) -> Option<Timestamp> {
    conditions.iter().find(|condition| &*condition.kind == "Ready" && condition.is_true()).map(|ready| ready.since)
}

impl From<Wire> for Node {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let mut meta = Meta::from(metadata);
        meta.annotations
            .retain(|key, _| names::is_ours(key) || matches!(key, karpenter::DO_NOT_DISRUPT | cluster_api::OWNER));
        let Info {
            kubelet_version,
            architecture,
            operating_system,
            os_image,
            kernel_version,
            container_runtime_version,
        } = status.node_info;
        Self {
            meta,
            provider_id: spec.provider_id,
            unschedulable: spec.unschedulable,
            kubelet_version,
            ready_since: ready_since(&status.conditions),
            faults: status.conditions.iter().filter_map(Fault::of).collect(),
            seconded: Seconded::default(),
            taints: spec.taints.into_iter().map(|taint| taint.key).collect(),
            system: System { architecture, operating_system, os_image, kernel_version, container_runtime_version },
        }
    }
}
