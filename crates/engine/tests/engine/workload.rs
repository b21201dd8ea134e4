//! The pods and PodDisruptionBudgets of a cluster in memory.

use std::{collections::BTreeMap, sync::LazyLock};

use jiff::Timestamp;
use nodedrift_api::{Pod, decode};
use nodedrift_engine::{
    karpenter::blockers::PodBudget,
    observe::{Reply, pods::Pods},
};
use serde_json::{Value, json};

use crate::world::condition;

#[derive(Default)]
pub struct Workload {
    /// By Node. One that is not listed runs one pod of `web`. The empty name holds those that have no Node.
    pub pods: BTreeMap<String, Vec<Value>>,
    pub budgets: Vec<Value>,
    /// By Node, the messages of Karpenter's `DisruptionBlocked` Events.
    pub events: BTreeMap<String, Vec<(Timestamp, String)>>,
    /// What Prometheus says to any query that is run.
    pub reply: Option<Reply>,
}

/// A Ready pod with the name of its ReplicaSet and of its `app` label, and `extra` merged in.
pub fn pod(name: &str, extra: &Value) -> Value {
    let owner = json!({"kind": "ReplicaSet", "name": name, "controller": true});
    let metadata = json!({"name": name, "namespace": "shop", "labels": {"app": name}, "ownerReferences": [owner]});
    let mut pod = json!({"metadata": metadata, "status": {"phase": "Running", "conditions": [condition("Ready", "", Timestamp::UNIX_EPOCH)]}});
    json_patch::merge(&mut pod, extra);
    pod
}

/// As [`pod`], with a container that waits for this reason.
pub fn ailing(name: &str, reason: &str) -> Value {
    let container = json!({"restartCount": 4, "state": {"waiting": {"reason": reason}}});
    pod(name, &json!({"status": {"conditions": [], "containerStatuses": [container]}}))
}

/// What a real kubelet wrote as a pod's or its Node's status, moved in time so that the last of it happened at `last`.
pub fn recorded(state: &str, last: Timestamp) -> Value {
    static STATES: LazyLock<Value> =
        LazyLock::new(|| include_str!("../../../../tests/fixtures/kubelet-states.json").parse().unwrap());
    let text = STATES.get(state).unwrap().to_string();
    let latest = text.split('"').filter_map(|word| word.parse::<Timestamp>().ok()).max().unwrap();
    let moved = |word: &str| word.parse().map_or(word.to_owned(), |at| (last - latest.duration_since(at)).to_string());
    text.split('"').map(moved).collect::<Vec<_>>().join("\"").parse().unwrap()
}

/// As [`pod`], in a state that is [`recorded`].
pub fn pod_in(name: &str, state: &str, last: Timestamp) -> Value {
    let mut pod = pod(name, &json!({}));
    pod["status"] = recorded(state, last);
    pod
}

pub fn owned_by(kind: &str, mut pod: Value) -> Value {
    pod["metadata"]["ownerReferences"][0]["kind"] = kind.into();
    pod
}

pub fn pod_budget(name: &str, app: &str, allowed: u32) -> Value {
    let status = json!({"disruptionsAllowed": allowed, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1});
    json!({"metadata": {"name": name, "namespace": "shop"}, "spec": {"selector": {"matchLabels": {"app": app}}}, "status": status})
}

impl Workload {
    pub fn on(&self, node: &str) -> Vec<Value> {
        self.pods.get(node).cloned().unwrap_or_else(|| vec![pod("web", &json!({}))])
    }

    /// What a watch would show.
    pub fn watched(&self, nodes: &[String]) -> Pods {
        let mut pods = Pods::default();
        for node in nodes.iter().chain(self.pods.keys().filter(|node| node.is_empty())) {
            for (at, pod) in self.on(node).iter().enumerate() {
                let mut pod = Pod { node_name: node.as_str().into(), ..decode(&pod.to_string()).unwrap() };
                pod.meta.uid = format!("{node}/{at}").into();
                pods.put(pod);
            }
        }
        for budget in &self.budgets {
            pods.put_budget(PodBudget::read(&decode(&budget.to_string()).unwrap()));
        }
        for (node, (at, message)) in
            self.events.iter().flat_map(|(node, events)| events.iter().map(move |it| (node, it)))
        {
            let event =
                json!({"metadata": {}, "involvedObject": {"name": node}, "lastTimestamp": at, "message": message});
            pods.put_complaint(&decode(&event.to_string()).unwrap());
        }
        pods
    }
}

/// A pod with this value of `do-not-disrupt`.
pub fn protected(value: &str) -> Value {
    pod("db", &json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": value}}}))
}
