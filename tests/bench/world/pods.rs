//! The fleet's pods. On each node, two belong to a DaemonSet, and the rest to Deployments with about 20 replicas.

use nodedrift_testkit::{Api, paths};
use serde_json::{Value, json};

use super::fleet::{SERIAL_POOLS, Shape, is_serial};

const DAEMONS: usize = 2;
const REPLICAS: usize = 20;
const NAMESPACES: usize = 100;

/// A running pod with the defaults and the managed fields that the API server adds.
pub async fn sample(api: &Api) -> Value {
    let env: Vec<_> = (0..8).map(|at| json!({"name": format!("SETTING_{at}"), "value": "a value of it"})).collect();
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}});
    let container = json!({
        "name": "app", "image": "registry.example.com/app:v1", "env": env, "ports": [{"containerPort": 8080}],
        "readinessProbe": probe, "livenessProbe": probe,
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
    });
    let metadata = json!({"name": "sample", "labels": {"app": "sample", "pod-template-hash": "sample"}});
    api.create(paths::PODS, json!({"metadata": metadata, "spec": {"nodeName": "sample", "containers": [container]}}))
        .await;
    let now = format!("{:.0}", jiff::Timestamp::now());
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now}));
    let running = json!({
        "name": "app", "image": container["image"], "imageID": format!("registry.example.com/app@sha256:{:064}", 0),
        "containerID": format!("containerd://{:064}", 0), "ready": true, "restartCount": 0,
        "state": {"running": {"startedAt": now}},
    });
    let status =
        json!({"phase": "Running", "startTime": now, "conditions": conditions, "containerStatuses": [running]});
    let mut pod = api.patch(paths::PODS, "sample/status", json!({"status": status})).await;
    pod["metadata"]["resourceVersion"].take();
    pod
}

/// One of a seat's pods, with its key in etcd.
pub fn pod(sample: &Value, shape: Shape, seat: usize, place: usize, node: &str) -> (String, Value) {
    let (namespace, kind, owner, labels) = if place < DAEMONS {
        let app = format!("daemon-{place}");
        ("kube-system".to_owned(), "DaemonSet", app.clone(), json!({"app": app, "controller-revision-hash": "1"}))
    } else {
        // Scattered, so that nodes which go together do not share their workloads. A serial pool has its own, since its
        // next node would rightly wait for a pod that another rollout is moving.
        let groups = shape.nodes / REPLICAS;
        let scattered = || fastrand::Rng::with_seed((seat * 100 + place) as u64).usize(..groups);
        let group = if is_serial(&shape.home(seat).team) { groups + seat % SERIAL_POOLS } else { scattered() };
        let app = format!("app-{group}-{place}");
        let (namespace, hash) = ((group + 13 * place) % NAMESPACES, format!("{group:07}{place:03}"));
        let labels = json!({"app": app, "pod-template-hash": hash});
        (format!("apps-{namespace}"), "ReplicaSet", format!("{app}-{hash}"), labels)
    };
    let (mut pod, name) = (sample.clone(), format!("{owner}-{node}"));
    let owners = [json!({"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": owner, "controller": true})];
    pod["metadata"] = json!({"name": name, "namespace": namespace, "labels": labels, "ownerReferences": owners});
    pod["spec"]["nodeName"] = node.into();
    (format!("pods/{namespace}/{name}"), pod)
}
