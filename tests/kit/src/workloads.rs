//! Builders for workloads in `default`, whose pods are labelled `app: <name>`, and ways to look at those pods.
//! They come to life after [`crate::Cluster::run_workloads`].

use serde_json::{Value, json};

use crate::{Api, eventually, holds, is_true, name_of, paths};

const APPS: &str = "/apis/apps/v1/namespaces/default";

#[derive(Clone, Debug)]
pub struct Workload {
    collection: String,
    object: Value,
}

impl Workload {
    /// By default a pod asks for so much that a small node takes one, and a large node two.
    fn new(collection: String, name: &str) -> Self {
        let labels = json!({"app": name});
        // Not 0, or the API server would delete a pod without waiting for its kubelet.
        let pod = json!({"terminationGracePeriodSeconds": 1, "containers": [{"name": "c", "image": "none"}]});
        let spec =
            json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
        Self { collection, object: json!({"metadata": {"name": name}, "spec": spec}) }.millicores(1_500)
    }

    /// Merges fields into its spec.
    #[must_use]
    pub fn spec(mut self, fields: &Value) -> Self {
        json_patch::merge(&mut self.object["spec"], fields);
        self
    }

    /// Merges fields into the spec of its pods.
    #[must_use]
    pub fn pods(self, fields: &Value) -> Self {
        self.spec(&json!({"template": {"spec": fields}}))
    }

    #[must_use]
    pub fn namespace(mut self, namespace: &str) -> Self {
        self.collection = self.collection.replace("/default/", &format!("/{namespace}/"));
        self
    }

    fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.object["spec"][field] = value.into();
        self
    }

    pub fn deployment(name: &str, replicas: usize) -> Self {
        Self::new(format!("{APPS}/deployments"), name).with("replicas", replicas)
    }

    pub fn stateful_set(name: &str, replicas: usize) -> Self {
        Self::new(format!("{APPS}/statefulsets"), name).with("replicas", replicas)
    }

    /// Its pods ask for nothing, since the stand-in Karpenter keeps no room for them.
    pub fn daemon_set(name: &str) -> Self {
        Self::new(format!("{APPS}/daemonsets"), name).millicores(0)
    }

    /// One pod, which succeeds once it has run.
    pub fn job(name: &str) -> Self {
        let mut job = Self::new(paths::JOBS.to_owned(), name).with("selector", Value::Null);
        job.object["spec"]["template"]["spec"]["restartPolicy"] = "Never".into();
        job
    }

    pub fn replicas(&self) -> usize {
        serde_json::from_value(self.object["spec"]["replicas"].clone()).expect("this kind has replicas")
    }

    /// What each pod asks for.
    #[must_use]
    pub fn millicores(mut self, cpu: u64) -> Self {
        self.object["spec"]["template"]["spec"]["containers"][0]["resources"] =
            json!({"requests": {"cpu": format!("{cpu}m")}});
        self
    }
}

impl Api {
    pub async fn add_workload(&self, workload: Workload) {
        self.create(&workload.collection, workload.object).await;
    }

    pub async fn scale(&self, deployment: &str, replicas: usize) {
        self.patch(&format!("{APPS}/deployments"), deployment, json!({"spec": {"replicas": replicas}})).await;
    }

    /// A PodDisruptionBudget on the pods of `app`. `spec` has `minAvailable` or `maxUnavailable`.
    pub async fn add_pdb(&self, name: &str, app: &str, mut spec: Value) {
        spec["selector"] = json!({"matchLabels": {"app": app}});
        self.create(paths::PDBS, json!({"metadata": {"name": name}, "spec": spec})).await;
        self.pdb_is_counted(name).await;
    }

    /// A PodDisruptionBudget on just one pod of a workload. With `min_available` 1 it allows no disruption.
    pub async fn add_pdb_on_pod(&self, name: &str, pod: &str, min_available: usize) {
        let labels = json!({"pod": pod});
        self.patch(paths::PODS, pod, json!({"metadata": {"labels": labels}})).await;
        let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": labels}});
        self.create(paths::PDBS, json!({"metadata": {"name": name}, "spec": spec})).await;
        self.pdb_is_counted(name).await;
    }

    async fn pdb_is_counted(&self, name: &str) {
        eventually(async || {
            let status = self.try_get(paths::PDBS, name).await?["status"].take();
            holds(status["expectedPods"].as_u64() > Some(0), status)
        })
        .await;
    }

    /// Waits until just this many pods of `app` are Ready and staying, and returns them.
    pub async fn ready_pods(&self, app: &str, count: usize) -> Vec<Value> {
        eventually(async || {
            let mut pods = self.try_list(&format!("{}?labelSelector=app%3D{app}", paths::ALL_PODS)).await?;
            let all = pods.len();
            pods.retain(|pod| is_true(pod, "Ready") && pod["metadata"]["deletionTimestamp"].is_null());
            holds(pods.len() == count, format_args!("{} of {all} pods of {app} are Ready, not {count}", pods.len()))
                .map(|()| pods)
        })
        .await
    }

    /// The name of a claim's Node.
    pub async fn node_of(&self, claim: &str) -> String {
        self.get(paths::CLAIMS, claim).await["status"]["nodeName"].as_str().expect("it is registered").to_owned()
    }

    /// Waits for a pod of `app` on a claim's Node, and returns its name.
    pub async fn pod_on(&self, claim: &str, app: &str) -> String {
        let node = self.node_of(claim).await;
        let path = format!("{}?labelSelector=app%3D{app}&fieldSelector=spec.nodeName%3D{node}", paths::PODS);
        eventually(async || {
            let pods = self.try_list(&path).await?;
            pods.first().map(|pod| name_of(pod).to_owned()).ok_or_else(|| format!("no pod of {app} is on {node}"))
        })
        .await
    }
}
