//! A slim view of a Pod. It keeps nothing of the containers, and so no environment.

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use crate::{
    claim::Condition,
    meta::{self, Meta},
    node::ready_since,
    text::Text,
    view::View,
};

/// What drains, canaries and blockers need to know of a Pod. Pods are listed on demand, never watched.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Wire")]
pub struct Pod {
    pub meta: Meta,
    pub node_name: Text,
    /// The kind of its controller.
    pub owner: Option<Text>,
    pub owner_name: Text,
    pub has_empty_dir: bool,
    pub finished: bool,
    pub ready_since: Option<Timestamp>,
    /// When its `Ready` condition last changed, either way.
    pub readiness_changed: Option<Timestamp>,
    /// When the kubelet took it on.
    pub started: Option<Timestamp>,
    /// The keys of the `NoSchedule` taints that it tolerates whatever their value, or with an empty one. An empty key is any.
    pub tolerates: Vec<Text>,
    /// The most that any of its containers has been restarted.
    pub restarts: u32,
    /// When one last ended and was restarted, by the kubelet's clock.
    pub last_exit: Option<Timestamp>,
    /// Why a container is not running, such as `CrashLoopBackOff`.
    pub waiting: Option<Text>,
}

impl Pod {
    pub fn is_daemon(&self) -> bool {
        self.owner.as_deref() == Some("DaemonSet")
    }

    /// Whether draining its node has to move it.
    pub fn is_evictable(&self) -> bool {
        !self.finished && !self.is_daemon() && !self.meta.annotations.has("kubernetes.io/config.mirror")
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.meta.namespace, self.meta.name)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: meta::Wire<Vec<Owner>>,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: Text,
    name: Text,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Text,
    volumes: Vec<Volume>,
    tolerations: Vec<Toleration>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: Text,
    value: Text,
    effect: Text,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    empty_dir: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Text,
    start_time: Option<Timestamp>,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    restart_count: u32,
    state: ContainerState,
    last_state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<Cause>,
    terminated: Option<Cause>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Cause {
    reason: Text,
    finished_at: Option<Timestamp>,
}

impl TryFrom<Box<RawValue>> for Pod {
    type Error = serde_json::Error;

    fn try_from(raw: Box<RawValue>) -> serde_json::Result<Self> {
        serde_json::from_str(raw.get())
    }
}

impl From<Wire> for Pod {
    fn from(Wire { mut metadata, spec, status }: Wire) -> Self {
        let owner = metadata.owner_references.drain(..).find(|owner| owner.controller);
        let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
        Self {
            restarts: containers.clone().map(|container| container.restart_count).max().unwrap_or(0),
            last_exit: containers
                .clone()
                .filter_map(|container| container.last_state.terminated.as_ref()?.finished_at)
                .max(),
            waiting: containers
                .filter_map(|container| container.state.waiting.as_ref())
                .max_by_key(|cause| &*cause.reason != "PodInitializing")
                .map(|cause| cause.reason.clone()),
            meta: metadata.into(),
            node_name: spec.node_name,
            owner_name: owner.as_ref().map(|owner| owner.name.clone()).unwrap_or_default(),
            owner: owner.map(|owner| owner.kind),
            has_empty_dir: spec.volumes.iter().any(|volume| volume.empty_dir.is_some()),
            finished: matches!(&*status.phase, "Succeeded" | "Failed"),
            ready_since: ready_since(&status.conditions),
            readiness_changed: status
                .conditions
                .iter()
                .find(|condition| &*condition.kind == "Ready")
                .map(|ready| ready.since),
            started: status.start_time,
            tolerates: (spec.tolerations.into_iter())
                .filter(|rule| rule.value.is_empty() && matches!(&*rule.effect, "" | "NoSchedule"))
                .map(|rule| rule.key)
                .collect(),
        }
    }
}

impl View for Pod {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    /// It looks like a pod with no controller, which nothing evicts without being told to.
    fn unreadable(meta: Meta, _: &str, _: String) -> Self {
        Self { meta, ..Self::default() }
    }
}
