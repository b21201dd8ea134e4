//! Which of a pool's workloads may run on its trial node, and why the others may not.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use nodedrift_api::{
    Meta, Pod, Text,
    names::{self, kubernetes::INSTANCE_TYPE},
};
use serde_json::{Value, json};

use super::{
    pods::{labels_of, needs_of},
    selections::{Declared, Kind, Selections},
    timing::Timing,
};
use crate::{
    observe::{Snapshot, pods::workload_of},
    rollout::symptom::OldSide,
    value::{Needs, Taint},
};

/// A volume of any other kind may hold data that outlives the pod.
const PASSING_VOLUMES: [&str; 8] =
    ["configMap", "csi", "downwardAPI", "emptyDir", "hostPath", "image", "projected", "secret"];

/// The reason, by `namespace/Kind/name`.
pub type LeftOut = BTreeMap<String, String>;

/// What a cluster declares about its pods.
#[derive(Debug, Default)]
pub struct Declarations {
    pub selections: Selections,
    /// By `namespace/Kind/name`.
    controllers: BTreeMap<String, (Kind, Declared)>,
}

impl Declarations {
    pub fn add(&mut self, kind: Kind, object: Declared) {
        self.selections.add(kind, &object);
        if matches!(kind, Kind::Deployment | Kind::DaemonSet) && !object.metadata.deleting {
            let Meta { namespace, name, .. } = &object.metadata;
            self.controllers.insert(format!("{namespace}/{kind}/{name}"), (kind, object));
        }
    }
}

#[derive(Clone, Debug)]
pub struct Workload {
    /// `namespace/Kind/name`.
    pub title: String,
    pub namespace: Text,
    pub name: Text,
    pub needs: Needs,
    /// The pod template of a copy, or why there can be none. A template has no injected sidecars, as a pod would.
    pub copy: Result<Value, String>,
    /// A Service that sends requests to its pods.
    pub service: Option<Text>,
    pub selector: Value,
    /// The instance types that it runs on in the pool.
    pub runs_on: BTreeSet<String>,
}

#[derive(Debug, Default)]
pub struct Workloads {
    /// The Deployments that can be copied. Those with the most pods in the pool come first.
    pub applications: Vec<Workload>,
    /// All of the cluster's that are well, since an edit can make a node match any.
    pub daemon_sets: Vec<Workload>,
    /// The titles of those that the pool runs today.
    pub running: Vec<String>,
    pub left_out: LeftOut,
}

fn title_of(pod: &Pod) -> String {
    let hash = pod.meta.labels.get("pod-template-hash").filter(|_| pod.owner.as_deref() == Some("ReplicaSet"));
    match hash.and_then(|hash| pod.owner_name.strip_suffix(hash)?.strip_suffix('-')) {
        Some(name) => format!("{}/Deployment/{name}", pod.meta.namespace),
        None => workload_of(pod).unwrap_or_else(|| format!("{}/Pod/{}", pod.meta.namespace, pod.meta.name)),
    }
}

impl Workloads {
    pub fn of(snapshot: &Snapshot, pool: &str, declared: &Declarations, timing: Timing, now: Timestamp) -> Self {
        let mut in_pool = BTreeMap::<_, Vec<&Pod>>::new();
        let pods = snapshot.claims_of(pool).flat_map(|claim| snapshot.pods.on(&claim.node_name)).map(Arc::as_ref);
        for pod in pods.filter(|it| it.is_active() && !it.node_name.is_empty() && it.owner.as_deref() != Some("Node")) {
            in_pool.entry(title_of(pod)).or_default().push(pod);
        }
        let mut found = Self { running: in_pool.keys().cloned().collect(), ..Self::default() };
        let daemon_sets = declared.controllers.iter().filter(|(_, (kind, _))| *kind == Kind::DaemonSet);
        for (title, _) in daemon_sets {
            in_pool.entry(title.clone()).or_default();
        }
        let types = snapshot.claims_of(pool).filter_map(|it| Some((&it.node_name, it.meta.labels.get(INSTANCE_TYPE)?)));
        let types: BTreeMap<_, _> = types.collect();
        let mut in_pool: Vec<_> = in_pool.into_iter().collect();
        in_pool.sort_by_key(|(_, pods)| Reverse(pods.len()));
        for (title, pods) in in_pool {
            let runs_on = pods.iter().filter_map(|pod| types.get(&pod.node_name)).map(|it| (*it).to_owned()).collect();
            let today = OldSide::of(pods.into_iter(), timing.patience(), now);
            let refusal = match declared.controllers.get(&title) {
                None => "only a Deployment declares that one more pod is fine".to_owned(),
                Some(_) if today.is_unwell() && today.well.is_empty() => "it is unwell on today's nodes".to_owned(),
                Some((kind, object)) => match Workload::new(&title, *kind, object, &declared.selections, runs_on) {
                    workload if *kind == Kind::DaemonSet => {
                        found.daemon_sets.push(workload);
                        continue;
                    }
                    Workload { copy: Err(refusal), .. } => refusal,
                    workload => {
                        found.applications.push(workload);
                        continue;
                    }
                },
            };
            found.left_out.insert(title, refusal);
        }
        found
    }

    /// The DaemonSets that the pool runs today.
    pub fn daemons(&self) -> impl Iterator<Item = &Workload> {
        self.daemon_sets.iter().filter(|daemon_set| self.running.contains(&daemon_set.title))
    }
}

impl Workload {
    /// Whether a DaemonSet's own pod is kept off the node, since it would get requests there, and a copy runs instead.
    /// One that tolerates every taint is there before the fence is.
    pub fn is_fenced_out(&self) -> bool {
        self.service.is_some() && !self.needs.tolerates(&Taint::new(names::TRIAL, ""))
    }

    fn new(title: &str, kind: Kind, object: &Declared, selections: &Selections, runs_on: BTreeSet<String>) -> Self {
        let (Meta { namespace, name, .. }, template) = (&object.metadata, &object.spec["template"]);
        let copy =
            refusal(kind, object).map_or_else(|| selections.escape(namespace, template), |it| Err(it.to_owned()));
        Self {
            title: title.to_owned(),
            namespace: namespace.clone(),
            name: name.clone(),
            needs: needs_of(template),
            service: selections.balancer(namespace, &labels_of(template)),
            selector: object.spec["selector"].clone(),
            runs_on,
            copy: copy.map(|labels| {
                let mut template = template.clone();
                template["metadata"]["labels"] = json!(labels.to_map());
                template
            }),
        }
    }
}

/// Why its owner has not declared that one more pod is fine.
fn refusal(kind: Kind, Declared { metadata, spec }: &Declared) -> Option<&'static str> {
    let (template, strategy) = (&spec["template"], &spec["strategy"]);
    let marks = ["labels", "annotations"].map(|field| template["metadata"][field][names::TRY].as_str());
    let marks = marks.into_iter().chain([metadata.labels.get(names::TRY), metadata.annotations.get(names::TRY)]);
    let surge = &strategy["rollingUpdate"]["maxSurge"];
    let is_persistent = |volume: &Value| PASSING_VOLUMES.iter().all(|kind| volume[kind].is_null());
    if marks.flatten().any(|mark| mark.eq_ignore_ascii_case("false")) {
        Some("it has nodedrift.dev/try: \"false\"")
    } else if kind == Kind::Deployment && (strategy["type"] == "Recreate" || *surge == 0 || surge == "0%") {
        Some("its strategy allows no surge")
    } else if spec["paused"] == true {
        Some("it is paused, so its template may not be meant to run yet")
    } else if template["spec"]["volumes"].as_array().is_some_and(|volumes| volumes.iter().any(is_persistent)) {
        Some("it has a persistent volume")
    } else if template["spec"]["resourceClaims"].is_array() {
        Some("it has a resource claim, which only the scheduler can allocate")
    } else {
        None
    }
}
