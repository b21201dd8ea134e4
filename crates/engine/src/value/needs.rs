//! What a pod's spec asks of a node. It keeps nothing else of the containers, and so no environment.

use std::collections::BTreeSet;

use nodedrift_api::{Labels, Requirement, Text};
use serde::{Deserialize, de::IgnoredAny};

use super::{quantity::Quantity, requirement};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Needs {
    tolerations: Vec<Toleration>,
    node_selector: Labels,
    affinity: Affinity,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Resources,
    overhead: Labels,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: Text,
    value: Text,
    pub effect: Text,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: Text,
    operator: Text,
    value: Text,
    effect: Text,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: NodeAffinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Terms,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terms {
    node_selector_terms: Vec<Term>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Resources,
    restart_policy: Text,
    ports: Vec<Port>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    host_port: u16,
    protocol: Option<Text>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Labels,
}

impl Needs {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|rule| {
            (rule.key.is_empty() || rule.key == taint.key)
                && (rule.effect.is_empty() || rule.effect == taint.effect)
                && (&*rule.operator == "Exists" || rule.value == taint.value)
        })
    }

    /// A node must meet every requirement in one of these.
    pub fn alternatives(&self) -> Vec<Vec<Requirement>> {
        let selected = self.node_selector.iter().map(|(key, value)| Requirement {
            key: key.to_owned(),
            operator: "In".to_owned(),
            values: vec![value.to_owned()],
        });
        let selected: Vec<_> = selected.collect();
        match &*self.affinity.node_affinity.required.node_selector_terms {
            [] => vec![selected],
            terms => terms.iter().map(|term| [&*selected, &term.match_expressions].concat()).collect(),
        }
    }

    /// Whether it could be scheduled on a node that has room.
    pub fn accepts(&self, labels: &Labels, taints: &[Taint]) -> bool {
        let is_met = |rule: &Requirement| requirement::holds(rule, labels.get(&rule.key)) == Some(true);
        taints.iter().all(|taint| self.tolerates(taint) || !taint.repels())
            && self.alternatives().iter().any(|all| all.iter().all(is_met))
    }

    /// Whether it is meant only for Nodes of certain names.
    pub fn names_nodes(&self) -> bool {
        let terms = &self.affinity.node_affinity.required.node_selector_terms;
        !terms.is_empty() && terms.iter().all(|term| !term.match_fields.is_empty())
    }

    /// As the kubelet counts it.
    pub fn request(&self, resource: &str) -> Quantity {
        let amount = |of: &Labels| of.get(resource).and_then(Quantity::parse).map_or(0, |it| it.0);
        let (mut sidecars, mut starting) = (0, 0);
        for container in &self.init_containers {
            let own = amount(&container.resources.requests);
            starting = starting.max(sidecars + own);
            sidecars += if &*container.restart_policy == "Always" { own } else { 0 };
        }
        let running = sidecars + self.containers.iter().map(|it| amount(&it.resources.requests)).sum::<i128>();
        Quantity(running.max(starting).max(amount(&self.resources.requests)) + amount(&self.overhead))
    }

    /// The names of those that it requests.
    pub fn resources(&self) -> BTreeSet<&str> {
        let requests = self.containers.iter().chain(&self.init_containers).map(|it| &it.resources.requests);
        requests
            .chain([&self.resources.requests, &self.overhead])
            .flat_map(Labels::iter)
            .map(|(name, _)| name)
            .collect()
    }

    /// Each with its protocol.
    pub fn host_ports(&self) -> impl Iterator<Item = (u16, &str)> {
        let ports = self.containers.iter().chain(&self.init_containers).flat_map(|container| &container.ports);
        ports.filter(|port| port.host_port != 0).map(|port| (port.host_port, port.protocol.as_deref().unwrap_or("TCP")))
    }
}

impl Taint {
    pub fn new(key: &str, value: &str) -> Self {
        Self { key: key.into(), value: value.into(), effect: "NoSchedule".into() }
    }

    pub fn repels(&self) -> bool {
        &*self.effect != "PreferNoSchedule"
    }
}
