//! A cluster whose pool `general` runs `web` and the DaemonSet `agent`, and the proof that a trial left it as it was.

use std::{collections::BTreeMap, path::PathBuf, process::Command};

use nodedrift_testkit::{
    Api, Cluster, KWOK, Process, Request, Workload, eventually, holds,
    karpenter::{Karpenter, SMALL},
    linger, name_of, paths, run,
};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::BINARY;

const TRIER: &str = "system:serviceaccount:default:trier";
/// The provider never finds a class with this delay Ready.
pub const UNRESOLVABLE: &str = "13s";

pub struct Bed {
    pub karpenter: Karpenter,
    kubeconfig: PathBuf,
    /// What a trial must not change.
    production: BTreeMap<String, Value>,
    _provider: JoinSet<()>,
    pub cluster: Cluster,
}

pub fn is_trials(name: &str) -> bool {
    name.contains("nodedrift-try-")
}

fn state(path: &str, object: &Value) -> (String, Value) {
    let meta = &object["metadata"];
    (
        format!("{path}/{}", name_of(object)),
        json!([meta["uid"], meta["labels"], meta["deletionTimestamp"], object["spec"]]),
    )
}

/// The KWOK provider has no controller for its classes.
async fn resolve_classes(api: Api) {
    loop {
        for class in api.try_list(&KWOK.path()).await.unwrap_or_default() {
            let is_bad = class["spec"]["nodeRegistrationDelay"] == UNRESOLVABLE;
            let ready = json!({
                "type": "Ready", "status": if is_bad { "False" } else { "True" }, "reason": "Resolved",
                "message": if is_bad { "no subnet matches the selector" } else { "" }, "lastTransitionTime": "2026-01-01T00:00:00Z",
            });
            if is_trials(name_of(&class)) && class["status"].is_null() {
                let (name, status) =
                    (format!("{}/status", name_of(&class)), json!({"status": {"conditions": [ready]}}));
                api.try_patch(&KWOK.path(), &name, &status).await.ok();
            }
        }
        linger(0.3).await;
    }
}

/// A check of the first pool's, as `result: message`.
#[track_caller]
pub fn check(report: &Value, name: &str) -> String {
    let checks = report["items"][0]["checks"].as_array().unwrap();
    let check = checks.iter().find(|check| check["name"] == name).unwrap_or_else(|| panic!("no {name} in {report:#}"));
    format!("{}: {}", check["result"].as_str().unwrap(), check["message"].as_str().unwrap())
}

pub fn probe(name: &str) -> Value {
    let pod = json!({"restartPolicy": "OnFailure", "containers": [{"name": "c", "image": "none"}]});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": {"spec": pod}}})
}

impl Bed {
    /// With no pool yet.
    pub async fn empty() -> Self {
        let triers =
            ["kind=ServiceAccount", "name=trier", "namespace=default"].map(|it| format!("rbac.triers[0].{it}"));
        let mut cluster = Cluster::start(BINARY, &[&triers.join(",")]).await;
        cluster.run_workloads().await;
        // The real CRD has every class born Ready.
        let default = "/spec/versions/0/schema/openAPIV3Schema/properties/status/default";
        if cluster.get(paths::CRDS, &KWOK.crd_name()).await.pointer(default).is_some() {
            cluster.patch(paths::CRDS, &KWOK.crd_name(), json!([{"op": "remove", "path": default}])).await;
        }
        cluster.create("/api/v1/namespaces/default/serviceaccounts", json!({"metadata": {"name": "trier"}})).await;
        let kubeconfig = cluster.kubeconfig_of("default", "trier", cluster.plane.port).await;
        let (karpenter, mut provider) = (Karpenter::start(&cluster), JoinSet::new());
        provider.spawn(resolve_classes(cluster.api.clone()));
        Self { karpenter, kubeconfig, production: BTreeMap::new(), _provider: provider, cluster }
    }

    pub async fn new() -> Self {
        let mut bed = Self::empty().await;
        bed.karpenter.add_dynamic_pool("general", SMALL, json!({})).await;
        bed.cluster.add_workload(Workload::daemon_set("agent")).await;
        bed.cluster.add_workload(Workload::deployment("web", 2)).await;
        let service =
            json!({"metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}});
        bed.cluster.create("/api/v1/namespaces/default/services", service).await;
        for app in ["web", "agent"] {
            bed.cluster.ready_pods(app, 2).await;
        }
        bed.karpenter.settled("general", 2).await;
        bed.note_production().await;
        bed
    }

    async fn production(&self) -> BTreeMap<String, Value> {
        let mut found = BTreeMap::new();
        for path in [paths::NODES, paths::ALL_PODS, paths::CLAIMS, paths::POOLS, &KWOK.path()] {
            found.extend(self.cluster.list(path).await.iter().map(|object| state(path, object)));
        }
        found
    }

    pub async fn note_production(&mut self) {
        self.production = self.production().await;
    }

    /// For those that production's own pods have brought about.
    pub fn expect_claims(&mut self, claims: &[Value]) {
        self.production.extend(claims.iter().map(|claim| state(paths::CLAIMS, claim)));
    }

    /// A file with the class, and this delay before a machine joins.
    pub fn class_edit(&self, delay: &str) -> String {
        let class = KWOK.object("general", &json!({"nodeRegistrationDelay": delay}));
        self.cluster.file(&format!("class-{delay}.json"), class.to_string())
    }

    /// A file with the pool, whose nodes get the label `edit`.
    pub async fn pool_edit(&self, name: &str) -> String {
        let mut pool = self.cluster.get(paths::POOLS, name).await;
        (pool["metadata"], pool["status"]) = (json!({"name": name}), Value::Null);
        pool["spec"]["template"]["metadata"]["labels"]["edit"] = "1".into();
        self.cluster.file(&format!("pool-{name}.json"), pool.to_string())
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.cluster.nodedrift(&[&["try"], arguments].concat());
        command.env("KUBECONFIG", &self.kubeconfig);
        command
    }

    pub fn spawn(&self, arguments: &[&str]) -> Process {
        let log = self.cluster.dir().join(format!("try-{}.log", fastrand::u64(..)));
        let mut process = Process::spawn(self.command(arguments).arg("--yes"), log);
        process.telling = true;
        process
    }

    /// The report, having checked the exit code. The soak is short unless the arguments name one.
    pub async fn tries(&self, code: i32, arguments: &[&str]) -> Value {
        let soak = if arguments.contains(&"--soak") { [].as_slice() } else { &["--soak", "2s"] };
        let output = run(self.command(&[arguments, soak, &["--yes", "-o", "json"]].concat()), "").await;
        println!("{}{}", output.stderr, output.stdout);
        output.exits(code).parse().unwrap()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.cluster.plane.audit(TRIER)
    }

    /// The trial's own objects, and Nodes that were launched for it.
    pub async fn leftovers(&self) -> Vec<String> {
        let mut names = Vec::new();
        for path in [paths::NODES, paths::ALL_PODS, paths::CLAIMS, "/apis/batch/v1/jobs", &KWOK.path()] {
            let objects = self.cluster.list(&format!("{path}?labelSelector=nodedrift.dev/trial")).await;
            names.extend(objects.iter().map(|object| format!("{path}/{}", name_of(object))));
        }
        names
    }

    /// Waits for a trial's object in the collection.
    pub async fn trials(&self, collection: &str, test: impl Fn(&Value) -> bool) -> Value {
        eventually(async || {
            let objects = self.cluster.try_list(&format!("{collection}?labelSelector=nodedrift.dev/trial")).await?;
            objects.into_iter().find(&test).ok_or_else(|| format!("no such object is in {collection}"))
        })
        .await
    }

    /// Checks that nothing is left, and by the audit log that no trial so far has touched production.
    pub async fn is_unharmed(&self) {
        assert_eq!(self.leftovers().await, [""; 0]);
        let requests = self.requests();
        let writes = requests.iter().filter(|it| it.is_write() && !it.is_dry_run && !it.resource.ends_with("reviews"));
        assert!(writes.clone().any(|write| write.verb == "create"), "the audit log has no trial");
        for write in writes {
            assert!(is_trials(&write.name), "{write:?}");
            assert!(write.body["metadata"]["labels"]["app"].is_null(), "a Service would select {write:?}");
        }
        let bindings = self.cluster.plane.audit("admin");
        assert!(!bindings.is_empty(), "the audit log has no binding");
        for Request { name, body, .. } in bindings {
            let is_daemon = name.starts_with("agent");
            assert!(is_daemon || !is_trials(body["target"]["name"].as_str().unwrap()), "{name} got the trial node");
        }
        eventually(async || {
            let now = self.production().await;
            let changed: Vec<_> = self.production.iter().filter(|(name, was)| now.get(*name) != Some(was)).collect();
            holds(changed.is_empty(), format_args!("{changed:?} are not in {now:?}"))
        })
        .await;
        let world = self.karpenter.world();
        let is_new =
            |claim: &&String| !is_trials(claim) && !self.production.contains_key(&format!("{}/{claim}", paths::CLAIMS));
        assert_eq!(world.launched.iter().find(is_new), None, "Karpenter launched a production node");
        assert_eq!(world.disrupted, [""; 0]);
    }
}
