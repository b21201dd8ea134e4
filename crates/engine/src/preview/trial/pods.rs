//! The pods that a trial runs: copies, probes, and the fence that keeps production off its node.

use nodedrift_api::{
    Labels, Meta, Text,
    names::{self, karpenter},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::launch::metadata;
use crate::value::{Needs, Taint};

/// A Job's name becomes the value of a label.
const LONGEST_NAME: usize = 63;

/// Where the pods go.
#[derive(Clone, Debug)]
pub struct Site {
    pub trial: String,
    /// Its name begins theirs, and they are collected with it.
    pub claim: Meta,
    pub node: Meta,
}

fn remove(object: &mut Value, fields: &[&str]) {
    if let Some(object) = object.as_object_mut() {
        object.retain(|field, _| !fields.contains(&field.as_str()));
    }
}

impl Site {
    /// The claim does not control them: a PodDisruptionBudget could not count a pod whose controller has no scale.
    pub fn owners(&self) -> Value {
        json!([{"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "name": self.claim.name, "uid": self.claim.uid}])
    }

    /// `position` tells apart those whose names are cut to the same.
    pub fn name(&self, position: usize, of: &str) -> String {
        let name: String = format!("{}-{position}-{of}", self.claim.name).chars().take(LONGEST_NAME).collect();
        name.trim_end_matches(['-', '.']).to_owned()
    }

    /// Binds a pod template to the node. What steers the scheduler goes: the kubelet would turn away a pod that selects
    /// the pool by name, and an anti-affinity would push production's pods around.
    fn bind(&self, template: &Value) -> Value {
        let given = |field| template["metadata"][field].as_object().cloned().unwrap_or_default();
        let metadata = json!({"labels": given("labels"), "annotations": given("annotations")});
        let mut bound = json!({"metadata": metadata, "spec": template["spec"]});
        bound["metadata"]["labels"][names::TRIAL] = json!(self.trial);
        remove(&mut bound["metadata"]["annotations"], &[karpenter::DO_NOT_DISRUPT]);
        remove(&mut bound["spec"], &["affinity", "topologySpreadConstraints"]);
        // Or Karpenter would launch a production node for it as soon as this one is being deleted.
        bound["spec"]["nodeSelector"] = json!({names::TRIAL: self.trial});
        bound["spec"]["nodeName"] = json!(self.node.name);
        bound
    }

    pub fn pod(&self, name: &str, template: &Value) -> Value {
        let mut pod = self.bind(template);
        (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
        (pod["metadata"]["name"], pod["metadata"]["ownerReferences"]) = (name.into(), self.owners());
        pod
    }

    /// It tolerates the pool's taints.
    pub fn job(&self, name: &str, probe: &Probe, taints: &[Taint]) -> Value {
        let (mut metadata, mut spec) = (metadata(&self.trial, name), probe.spec.clone());
        metadata["ownerReferences"] = self.owners();
        spec["template"] = self.bind(&spec["template"]);
        let pod = &mut spec["template"]["spec"];
        let ours = taints.iter().map(|taint| json!({"key": taint.key, "operator": "Exists"}));
        pod["tolerations"] = pod["tolerations"].as_array().into_iter().flatten().cloned().chain(ours).collect();
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
    }
}

/// A pod that tolerates every taint is stopped by no cordon. But the scheduler and Karpenter both keep it from a node
/// where another pod refuses its company, whether or not that one runs.
#[derive(Clone, Debug, Default)]
pub struct Fence {
    pub namespace: String,
    pub image: String,
    /// So that nothing preempts it, where the namespace allows that.
    pub priority_class: Option<&'static str>,
    /// The namespace and the selector of each DaemonSet that is kept off too.
    pub daemon_sets: Vec<(Text, Value)>,
}

impl Fence {
    /// Its value of [`names::COMPONENT`].
    pub const COMPONENT: &str = "fence";

    pub fn pod(&self, site: &Site) -> Value {
        let size = json!({"cpu": "10m", "memory": "32Mi"});
        let restricted = json!({
            "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": true,
            "runAsNonRoot": true, "runAsUser": 65535, "seccompProfile": {"type": "RuntimeDefault"},
        });
        let container = json!({
            "name": "fence", "image": self.image,
            "resources": {"requests": size, "limits": size}, "securityContext": restricted,
        });
        let spec = json!({
            "containers": [container], "tolerations": [{"operator": "Exists"}], "priorityClassName": self.priority_class,
            "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 0,
        });
        let mut pod = site.pod(&format!("{}-fence", site.claim.name), &json!({"spec": spec}));
        pod["metadata"]["labels"][names::COMPONENT] = Self::COMPONENT.into();
        // The Node may not have our label yet. Karpenter neither moves nor drains a pod that belongs to its Node.
        remove(&mut pod["spec"], &["nodeSelector"]);
        pod["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": "Node", "name": site.node.name, "uid": site.node.uid}]);
        // Only a DaemonSet's pods have this label.
        let applications =
            json!({"matchExpressions": [{"key": "pod-template-generation", "operator": "DoesNotExist"}]});
        let applications = json!({"labelSelector": applications, "namespaceSelector": {}});
        let daemons =
            self.daemon_sets.iter().map(|(namespace, pods)| json!({"labelSelector": pods, "namespaces": [namespace]}));
        let mut terms: Vec<_> = daemons.chain([applications]).collect();
        for term in &mut terms {
            term["topologyKey"] = "kubernetes.io/hostname".into();
        }
        pod["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] = terms.into();
        pod
    }
}

pub fn labels_of(object: &Value) -> Labels {
    Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default()
}

pub fn needs_of(pod: &Value) -> Needs {
    Needs::deserialize(&pod["spec"]).unwrap_or_default()
}

/// A Job of the user's.
#[derive(Clone, Debug)]
pub struct Probe {
    pub name: String,
    pub namespace: String,
    pub needs: Needs,
    spec: Value,
}

impl Probe {
    pub fn read(job: &Value, default_namespace: &str) -> Result<Self, String> {
        let Some(name) = ["name", "generateName"].iter().find_map(|field| job["metadata"][field].as_str()) else {
            return Err("metadata.name is missing, or is not a string".to_owned());
        };
        let namespace = job["metadata"]["namespace"].as_str().unwrap_or(default_namespace);
        if namespace.is_empty() || !namespace.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(format!("{namespace:?} is not the name of a namespace"));
        }
        let mut spec = job["spec"].clone();
        if !spec["template"]["spec"]["containers"].is_array() {
            return Err("spec.template.spec.containers is missing, or is not a list".to_owned());
        }
        if !matches!(spec["template"]["metadata"], Value::Null | Value::Object(_)) {
            return Err("spec.template.metadata is not an object".to_owned());
        }
        // A Job that was exported from a cluster has the selector and the labels that were made for it.
        let made = ["controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"];
        spec.pointer_mut("/template/metadata/labels").into_iter().for_each(|labels| remove(labels, &made));
        remove(&mut spec, &["selector", "manualSelector", "suspend", "ttlSecondsAfterFinished"]);
        // A pod that restarts in place is deleted with its log when the Job fails.
        spec["template"]["spec"]["restartPolicy"] = "Never".into();
        if spec["backoffLimit"].is_null() && spec["backoffLimitPerIndex"].is_null() {
            spec["backoffLimit"] = 0.into();
        }
        let needs = needs_of(&spec["template"]);
        Ok(Self { name: name.trim_end_matches('-').to_owned(), namespace: namespace.to_owned(), needs, spec })
    }

    pub fn containers(&self) -> impl Iterator<Item = &str> {
        let pod = &self.spec["template"]["spec"];
        let containers = ["initContainers", "containers"].into_iter().filter_map(|list| pod[list].as_array());
        containers.flatten().filter_map(|container| container["name"].as_str())
    }
}
