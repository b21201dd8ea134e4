//! The pods and PodDisruptionBudgets of a cluster in memory, and the surveys that the controller would make of them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use nodedrift_api::{Pod, decode};
use nodedrift_engine::{
    act::Plan,
    observe::{
        Observations, Occupants, Probes, QueryAnswer, Reply, Survey,
        census::{Census, Tally, workload_of},
    },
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

pub fn pod_budget(name: &str, app: &str, allowed: u32) -> Value {
    let status = json!({"disruptionsAllowed": allowed, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1});
    json!({"metadata": {"name": name, "namespace": "shop"}, "spec": {"selector": {"matchLabels": {"app": app}}}, "status": status})
}

impl Workload {
    pub fn on(&self, node: &str) -> Vec<Value> {
        self.pods.get(node).cloned().unwrap_or_else(|| vec![pod("web", &json!({}))])
    }

    pub fn observe(&self, nodes: &[String], plan: &Plan, now: Timestamp) -> Observations {
        let budget = |budget: &Value| serde_json::from_value::<PodDisruptionBudget>(budget.clone()).unwrap().into();
        let budgets: Vec<_> = self.budgets.iter().map(budget).collect();
        let pods_on = |node: &str| -> Vec<Pod> {
            self.on(node)
                .iter()
                .map(|pod| Pod { node_name: node.into(), ..decode(&pod.to_string()).unwrap() })
                .collect()
        };
        let surveys = Probes::nodes_of(&plan.probes).into_iter().map(|(node, probe)| {
            let events = self.events.get(&*node).map_or(&[][..], Vec::as_slice);
            (
                node.clone(),
                Survey { probe, at: now, found: Ok(Occupants::new(probe, pods_on(&node), &budgets, events, now)) },
            )
        });
        let censuses = plan.probes.values().flat_map(|probes| &probes.workloads).map(|name| {
            let mut tally = Tally::default();
            let pods =
                nodes.iter().chain(self.pods.keys().filter(|node| node.is_empty())).flat_map(|node| pods_on(node));
            pods.filter(|pod| workload_of(pod).as_ref() == Some(name)).for_each(|pod| tally.add(&pod, now));
            (name.clone(), Census { at: now, found: Ok(tally) })
        });
        let answers = plan
            .queries
            .keys()
            .filter_map(|query| Some((query.clone(), QueryAnswer { at: now, reply: self.reply.clone()? })));
        Observations {
            surveys: surveys.collect(),
            censuses: censuses.collect(),
            answers: answers.collect(),
            ..Observations::default()
        }
    }
}

/// A pod with this value of `do-not-disrupt`.
pub fn protected(value: &str) -> Value {
    pod("db", &json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": value}}}))
}
