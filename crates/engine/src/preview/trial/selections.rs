//! Who selects pods by their labels. A pod of a trial must escape all of them, and still be under its NetworkPolicies.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use nodedrift_api::{Labels, Meta, Text, View};
use serde::Deserialize;
use serde_json::{Value, json};

use super::pods::labels_of;
use crate::value::Selector;

/// An object of any kind, without its status and its managers.
#[derive(Clone, Debug, Deserialize)]
pub struct Declared {
    pub metadata: Meta,
    #[serde(default)]
    pub spec: Value,
}

impl View for Declared {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn unreadable(metadata: Meta, _: &str, _: String) -> Self {
        Self { metadata, spec: Value::Null }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Kind {
    Service,
    PodDisruptionBudget,
    NetworkPolicy,
    // These would adopt the pod, or have an autoscaler that would count it.
    Deployment,
    DaemonSet,
    StatefulSet,
    ReplicaSet,
    ReplicationController,
}

#[derive(Debug)]
struct Selection {
    kind: Kind,
    name: Text,
    selector: Selector,
    /// It is a Service that sends requests from other nodes to its pods.
    balances: bool,
}

#[derive(Debug, Default)]
pub struct Selections {
    by_namespace: BTreeMap<Text, Vec<Selection>>,
    /// The pods that NetworkPolicies let through, each with its namespace, or with none if it may be in another.
    peers: Vec<(Option<Text>, Selection)>,
}

fn selector(value: &Value) -> Option<Selector> {
    Selector::new(LabelSelector::deserialize(value).ok()?).ok()
}

/// By these, the workload's own pods keep away from each other, and so would from a copy.
fn spreading(spec: &Value) -> impl Iterator<Item = Selector> {
    let apart = &spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let terms = [apart, &spec["topologySpreadConstraints"]].into_iter().filter_map(Value::as_array).flatten();
    terms.filter_map(|term| selector(&term["labelSelector"]))
}

impl Selections {
    pub fn add(&mut self, kind: Kind, Declared { metadata, spec }: &Declared) {
        let selector = match kind {
            Kind::Service | Kind::ReplicationController => {
                let labels = spec["selector"].as_object().filter(|labels| !labels.is_empty());
                labels.and_then(|labels| selector(&json!({"matchLabels": labels})))
            }
            Kind::NetworkPolicy => Some(selector(&spec["podSelector"]).unwrap_or_default()),
            _ => selector(&spec["selector"]),
        };
        let is_local = spec["internalTrafficPolicy"] == "Local" && spec["type"] == "ClusterIP";
        let balances = kind == Kind::Service && spec["clusterIP"] != "None" && !is_local;
        let selection = selector.map(|selector| Selection { kind, name: metadata.name.clone(), selector, balances });
        self.by_namespace.entry(metadata.namespace.clone()).or_default().extend(selection);

        let list = |value: &'_ Value| value.as_array().cloned().unwrap_or_default();
        for peer in list(&spec["ingress"]).iter().flat_map(|rule| list(&rule["from"])) {
            let namespace = peer["namespaceSelector"].is_null().then(|| metadata.namespace.clone());
            let selection = |selector| Selection { kind, name: metadata.name.clone(), selector, balances: false };
            self.peers.extend(self::selector(&peer["podSelector"]).map(|it| (namespace, selection(it))));
        }
    }

    fn of<'a>(&'a self, namespace: &str, labels: &'a Labels) -> impl Iterator<Item = &'a Selection> + Clone + use<'a> {
        self.by_namespace
            .get(&namespace.into())
            .into_iter()
            .flatten()
            .filter(|selection| selection.selector.matches(labels))
    }

    /// Fails if anything but a NetworkPolicy selects such a pod.
    pub fn check(&self, namespace: &str, labels: &Labels) -> Result<(), String> {
        let selection = self.of(namespace, labels).find(|selection| selection.kind != Kind::NetworkPolicy);
        selection.map_or(Ok(()), |Selection { kind, name, .. }| Err(format!("{kind}/{name} would select it")))
    }

    pub(super) fn balancer(&self, namespace: &str, labels: &Labels) -> Option<Text> {
        Some(self.of(namespace, labels).find(|selection| selection.balances)?.name.clone())
    }

    /// The labels that a copy of the pod template can keep.
    pub(super) fn escape(&self, namespace: &str, template: &Value) -> Result<Labels, String> {
        let labels = labels_of(template);
        let (mut policies, others): (Vec<_>, Vec<_>) =
            self.of(namespace, &labels).partition(|selection| selection.kind == Kind::NetworkPolicy);
        let peers = self.peers.iter().filter(|(only, _)| only.as_deref().is_none_or(|only| only == namespace));
        policies.extend(peers.map(|(_, peer)| peer).filter(|peer| peer.selector.matches(&labels)));
        let spreading: Vec<_> = spreading(&template["spec"]).collect();
        let selectors = others.iter().map(|other| &other.selector).chain(&spreading);
        let selected: BTreeSet<_> = selectors.flat_map(Selector::wanted_keys).collect();
        let without = |is_dropped: &dyn Fn(&str) -> bool| labels.iter().filter(|(key, _)| !is_dropped(key)).collect();

        let is_needed = |key: &str| policies.iter().any(|it| it.selector.wanted_keys().any(|wanted| wanted == key));
        let kept: Labels = without(&|key| selected.contains(key) && !is_needed(key));
        if self.check(namespace, &kept).is_ok() && !spreading.iter().any(|selector| selector.matches(&kept)) {
            return Ok(kept);
        }
        let bare: Labels = without(&|key| selected.contains(key));
        self.check(namespace, &bare).map_err(|cause| format!("{cause}, whatever labels it drops"))?;
        match policies.iter().find(|policy| !policy.selector.matches(&bare)) {
            Some(policy) => Err(format!("it must drop labels that NetworkPolicy/{} goes by", policy.name)),
            None => Ok(bare),
        }
    }
}
