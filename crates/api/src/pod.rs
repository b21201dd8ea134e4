//! A slim view of a Pod. It keeps nothing of the containers, and so no environment.

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use crate::{
    claim::Condition,
    meta::{self, Meta},
    names::karpenter,
    node::ready_since,
    text::Text,
    view::View,
};

const MIRROR: &str = "kubernetes.io/config.mirror";

/// What drains, health and blockers need to know of a Pod. A rollout holds every pod of the cluster like this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Wire")]
pub struct Pod {
    pub meta: Meta,
    pub node_name: Text,
    /// The Node of a DaemonSet's pod that is not scheduled yet.
    pub meant_for: Text,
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
    /// How often its worst container has been restarted. That is one that is down, or else the one that ended last.
    pub restarts: u32,
    /// When that container last ended and was restarted, by the kubelet's clock.
    pub last_exit: Option<Timestamp>,
    /// Why it did, such as `OOMKilled`.
    pub exit_reason: Text,
    /// Why that container is not running, such as `CrashLoopBackOff`.
    pub waiting: Option<Text>,
    /// Only a pod that has failed, or is being deleted, has this.
    pub ending: Option<Box<Ending>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// By itself, or by its kubelet's doing, as with `SysctlForbidden` or `Evicted`.
    Failed { reason: Text, at: Timestamp },
    /// Its grace period lasts until then.
    Deleting { by: Timestamp, finalizer: Option<Text> },
}

impl Pod {
    pub fn is_daemon(&self) -> bool {
        self.owner.as_deref() == Some("DaemonSet")
    }

    /// Whether it runs, or is yet to.
    pub fn is_active(&self) -> bool {
        !self.finished && !self.meta.deleting
    }

    /// Whether it is there for its own sake, and not for its Node's.
    pub fn is_application(&self) -> bool {
        !matches!(self.owner.as_deref(), Some("DaemonSet" | "Node"))
    }

    /// Whether draining its node has to move it.
    pub fn is_evictable(&self) -> bool {
        !self.finished && !self.is_daemon() && !self.meta.annotations.has(MIRROR)
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.meta.namespace, self.meta.name)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: meta::Wire<Vec<Owner>, Vec<Text>>,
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
    affinity: Option<Box<RawValue>>,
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
    reason: Text,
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

impl Container {
    fn exit(&self) -> Option<&Cause> {
        self.last_state.terminated.as_ref()
    }

    /// Between an exit and the kubelet's next try, a crashing container shows as terminated for a while.
    fn waiting(&self) -> Option<Text> {
        let has_crashed = self.restart_count > 0 && self.state.terminated.as_ref().is_some_and(Cause::is_failure);
        let waiting = self.state.waiting.as_ref().map(|cause| cause.reason.clone());
        waiting.or_else(|| has_crashed.then(|| "CrashLoopBackOff".into()))
    }

    fn severity(&self) -> impl Ord + use<> {
        let is_down = self.waiting().is_some_and(|reason| &*reason != "PodInitializing");
        (is_down, is_down.then_some(self.restart_count), self.exit().and_then(|exit| exit.finished_at))
    }
}

impl Cause {
    fn is_failure(&self) -> bool {
        &*self.reason != "Completed"
    }
}

impl Status {
    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| &*condition.kind == kind)
    }

    fn containers(&self) -> impl Iterator<Item = &Container> {
        self.init_container_statuses.iter().chain(&self.container_statuses)
    }

    fn failure(&self, created: Timestamp) -> Option<Ending> {
        // A drain or a preemption also leaves a pod Failed, and so does a machine that shuts down.
        let was_disrupted = self
            .condition("DisruptionTarget")
            .is_some_and(|target| target.is_true() && &*target.reason != "TerminationByKubelet");
        if &*self.phase != "Failed" || was_disrupted || matches!(&*self.reason, "Terminated" | "NodeShutdown") {
            return None;
        }
        let exit = self.containers().filter_map(|it| it.state.terminated.as_ref()).find(|exit| exit.is_failure());
        let reason = exit.filter(|_| self.reason.is_empty()).map_or(&self.reason, |exit| &exit.reason).clone();
        let unready = self.condition("Ready").map(|ready| ready.since);
        let times = [exit.and_then(|exit| exit.finished_at), unready, self.start_time];
        Some(Ending::Failed { reason, at: times.into_iter().flatten().fold(created, Timestamp::max) })
    }
}

/// The DaemonSet controller names the Node in this one place.
fn only_node(affinity: &RawValue) -> Option<Text> {
    const NAME: &str =
        "/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0";
    Some(serde_json::from_str::<serde_json::Value>(affinity.get()).ok()?.pointer(NAME)?.as_str()?.into())
}

impl From<Wire> for Pod {
    fn from(Wire { mut metadata, spec, status }: Wire) -> Self {
        let owner = metadata.owner_references.drain(..).find(|owner| owner.controller);
        let deleting =
            metadata.deletion_timestamp.map(|by| Ending::Deleting { by, finalizer: metadata.finalizers.pop() });
        let mut meta = Meta::from(metadata);
        meta.annotations.retain(|key, _| matches!(key, karpenter::DO_NOT_DISRUPT | MIRROR));
        let worst = status.containers().max_by_key(|container| container.severity());
        let exit = worst.and_then(Container::exit);
        let affinity = spec.affinity.filter(|_| spec.node_name.is_empty());
        Self {
            restarts: worst.map_or(0, |container| container.restart_count),
            last_exit: exit.and_then(|exit| exit.finished_at),
            exit_reason: exit.map(|exit| exit.reason.clone()).unwrap_or_default(),
            waiting: worst.and_then(Container::waiting),
            ending: deleting.or_else(|| status.failure(meta.created)).map(Box::new),
            meta,
            meant_for: affinity.and_then(|affinity| only_node(&affinity)).unwrap_or_default(),
            node_name: spec.node_name,
            owner_name: owner.as_ref().map(|owner| owner.name.clone()).unwrap_or_default(),
            owner: owner.map(|owner| owner.kind),
            has_empty_dir: spec.volumes.iter().any(|volume| volume.empty_dir.is_some()),
            finished: matches!(&*status.phase, "Succeeded" | "Failed"),
            ready_since: ready_since(&status.conditions),
            readiness_changed: status.condition("Ready").map(|ready| ready.since),
            started: status.start_time,
            // By reference, or the list would keep the room of all the tolerations.
            tolerates: (spec.tolerations.iter())
                .filter(|rule| rule.value.is_empty() && matches!(&*rule.effect, "" | "NoSchedule"))
                .map(|rule| rule.key.clone())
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
