//! The states that a real kubelet gives pods and its Node. Tests of health read them from the fixture that this checks.

use std::{collections::BTreeMap, env, fs};

use http::Method;
use nodedrift_testkit::{
    condition, is_true, paths, repository,
    vm::{Host, NODE},
};
use serde_json::{Value, json};

use super::bed::binary;

const FIXTURE: &str = "tests/fixtures/kubelet-states.json";

/// Each state's name, and the object in it.
type Seen = Vec<(&'static str, Value)>;

/// As process 1, it ignores SIGTERM.
const IDLE: &str = "exec /bin/busybox sleep 999999";

/// `/data` outlives a restart.
fn container(name: &str, script: &str) -> Value {
    json!({
        "name": name, "image": "localhost/app:1", "command": ["/bin/busybox", "sh", "-c", script],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    })
}

/// `spec` adds to, or replaces, the fields of a pod with one container that runs `script`.
async fn add_pod(host: &Host, name: &str, script: &str, spec: Value) {
    let mut pod = json!({"metadata": {"name": name}, "spec": {
        "containers": [container("app", script)], "volumes": [{"name": "data", "emptyDir": {}}],
        "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 10,
    }});
    pod["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
    // The namespace may have no service account yet.
    host.eventually(async || host.cluster.try_create(paths::PODS, &pod).await).await;
}

/// The status of the container named `app`, which sorts first.
fn app(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

fn keeps_crashing(pod: &Value) -> bool {
    app(pod)["restartCount"].as_u64() >= Some(3) && app(pod)["lastState"]["terminated"]["reason"] == "Error"
}

fn has_ended(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].as_str(), Some("Failed" | "Succeeded"))
}

async fn ready(host: &Host, name: &str) -> Value {
    host.until(paths::PODS, name, |pod| is_true(pod, "Ready")).await
}

/// The kubelet writes again after the phase has changed, when it has stopped the sandbox.
async fn ended(host: &Host, name: &str) -> Value {
    let has_sandbox = |pod: &Value| is_true(pod, "PodReadyToStartContainers");
    host.until(paths::PODS, name, |pod| has_ended(pod) && !has_sandbox(pod)).await
}

async fn crashing(host: &Host) -> Seen {
    add_pod(host, "crash", "/bin/busybox sleep 2; exit 1", json!({})).await;
    let after_restarts = async |test: fn(&Value) -> bool| {
        host.until(paths::PODS, "crash", |pod| keeps_crashing(pod) && test(&app(pod)["state"])).await
    };
    vec![
        ("crash-between", after_restarts(|state| state["terminated"].is_object()).await),
        ("crash-loop", after_restarts(|state| state["waiting"]["reason"] == "CrashLoopBackOff").await),
    ]
}

/// Waits until `app` runs again after its last restart, and says why it last ended. The kubelet sometimes loses
/// `lastState` in a restart, and then a new pod tries again.
async fn recovered(host: &Host, name: &'static str, containers: Value, restarts: u8, reason: &str) -> Seen {
    for attempt in 1..=3 {
        let pod_name = format!("{name}-{attempt}");
        add_pod(host, &pod_name, "", json!({"containers": containers})).await;
        let is_back = |pod: &Value| app(pod)["restartCount"] == restarts && app(pod)["ready"] == true;
        let pod = host.until(paths::PODS, &pod_name, is_back).await;
        if app(&pod)["lastState"]["terminated"]["reason"] == reason {
            return vec![(name, pod)];
        }
        eprintln!("{pod_name} has the last state {}", app(&pod)["lastState"]);
    }
    panic!("no {name} pod had {reason} as its last state");
}

async fn two_containers(host: &Host) -> Seen {
    let script = format!("echo >>/data/runs; [ $(/bin/busybox wc -l </data/runs) -gt 3 ] || exit 1; {IDLE}");
    let absent = json!({"name": "sidecar", "image": "localhost/absent:1", "imagePullPolicy": "Never"});
    recovered(host, "two-containers", json!([container("app", &script), absent]), 3, "Error").await
}

async fn out_of_memory(host: &Host) -> Seen {
    // The pause lets containerd begin to watch the cgroup.
    let script =
        format!("[ -e /data/ran ] && {IDLE}; : >/data/ran; /bin/busybox sleep 10; /bin/busybox tail /dev/zero");
    let mut hungry = container("app", &script);
    hungry["resources"] = json!({"limits": {"memory": "64Mi"}});
    recovered(host, "oom-killed", json!([hungry]), 1, "OOMKilled").await
}

async fn ending(host: &Host) -> Seen {
    let fill = format!("/bin/busybox dd if=/dev/zero of=/data/fill bs=1M count=4; {IDLE}");
    let sysctls = json!([{"name": "kernel.msgmax", "value": "65536"}]);
    let pods = [
        ("sysctl-forbidden", IDLE, json!({"securityContext": {"sysctls": sysctls}})),
        ("job-failed", "exit 1", json!({"restartPolicy": "Never"})),
        ("job-succeeded", "exit 0", json!({"restartPolicy": "Never"})),
        ("evicted", &fill, json!({"volumes": [{"name": "data", "emptyDir": {"sizeLimit": "1Mi"}}]})),
    ];
    let mut seen = Seen::new();
    for (name, script, spec) in pods {
        add_pod(host, name, script, spec).await;
        seen.push((name, ended(host, name).await));
    }
    seen
}

async fn add_lasting_pod(host: &Host, name: &str, script: &str, spec: Value) {
    add_pod(host, name, script, spec).await;
    host.cluster.patch(paths::PODS, name, json!({"metadata": {"finalizers": ["example.com/keep"]}})).await;
}

/// The kubelet's last act is to delete the pod with no grace.
async fn let_go(host: &Host, name: &str) -> Value {
    host.until(paths::PODS, name, |pod| pod["metadata"]["deletionGracePeriodSeconds"] == 0).await
}

async fn evict(host: &Host, name: &str) -> Value {
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
    host.cluster.request(Method::POST, &format!("{}/{name}/eviction", paths::PODS), &eviction).await.unwrap();
    let_go(host, name).await
}

/// Healthy pods that differ only in how they take SIGTERM.
async fn drained(host: &Host) -> Seen {
    let exits = |code: u8| format!("trap 'exit {code}' TERM; /bin/busybox sleep 999999 & wait");
    let mut seen = Seen::new();
    for (name, script) in [("drained", IDLE.into()), ("drained-exit-143", exits(143)), ("drained-exit-0", exits(0))] {
        add_lasting_pod(host, name, &script, json!({})).await;
        ready(host, name).await;
        seen.push((name, evict(host, name).await));
    }
    seen
}

/// A pod that failed before its eviction, and a healthy one that is deleted without an eviction.
async fn resembling_drained(host: &Host) -> Seen {
    add_lasting_pod(host, "failed-then-drained", "exit 1", json!({"restartPolicy": "Never"})).await;
    ended(host, "failed-then-drained").await;
    let failed = evict(host, "failed-then-drained").await;

    add_lasting_pod(host, "deleted", IDLE, json!({})).await;
    ready(host, "deleted").await;
    host.cluster.kubectl(&["delete", "pod", "--namespace=default", "deleted", "--wait=false"]).await.exits(0);
    vec![("failed-then-drained", failed), ("deleted", let_go(host, "deleted").await)]
}

/// This ends the Node's use, so it comes last.
async fn disk_pressure(host: &Host) -> Seen {
    // The pod that uses the most disk goes first.
    let fill = format!("/bin/busybox dd if=/dev/zero of=/data/fill bs=1M count=4; {IDLE}");
    add_pod(host, "evicted-for-pressure", &fill, json!({})).await;
    ready(host, "evicted-for-pressure").await;
    host.sh("fallocate -l $(($(df --output=avail -m / | tail -1) - 200))M fill").await;
    let node = host.until(paths::NODES, NODE, |node| is_true(node, "DiskPressure")).await;
    // The scheduler would not send it there.
    add_pod(host, "rejected-for-pressure", IDLE, json!({"nodeName": NODE})).await;
    vec![
        ("node-disk-pressure", node),
        ("evicted-for-pressure", ended(host, "evicted-for-pressure").await),
        ("rejected-for-pressure", ended(host, "rejected-for-pressure").await),
    ]
}

/// The object's status, less what describes only this machine.
fn trimmed(object: &Value) -> Value {
    fn trim(value: &mut Value) {
        const LOCAL: [&str; 10] = [
            "hostIP",
            "hostIPs",
            "podIP",
            "podIPs",
            "containerID",
            "imageID",
            "volumeMounts",
            "resources",
            "allocatedResources",
            "user",
        ];
        match value {
            Value::Object(fields) => {
                fields.retain(|name, _| !LOCAL.contains(&name.as_str()));
                fields.values_mut().for_each(trim);
            }
            Value::Array(items) => items.iter_mut().for_each(trim),
            _ => {}
        }
    }
    if object["kind"] == "Node" {
        return json!({"conditions": object["status"]["conditions"]});
    }
    let mut status = object["status"].clone();
    trim(&mut status);
    status
}

/// What a judgement of health rests on, and is the same in every run.
fn essence(status: &Value) -> Value {
    let state = |state: &Value| -> Value {
        let kinds = state.as_object().into_iter().flatten();
        kinds.map(|(kind, detail)| (kind.clone(), json!([detail["reason"], detail["exitCode"]]))).collect()
    };
    // The kubelet removes an evicted pod's containers while it reports on them, so their states are a race.
    let containers =
        status["containerStatuses"].as_array().filter(|_| status["reason"] != "Evicted").into_iter().flatten();
    let containers: Vec<_> =
        containers.map(|it| json!([it["name"], it["ready"], state(&it["state"]), state(&it["lastState"])])).collect();
    let conditions = ["Ready", "DisruptionTarget", "DiskPressure"].map(|kind| {
        let found = condition(&json!({"status": status}), kind);
        json!([kind, found["status"], found["reason"]])
    });
    json!({"phase": status["phase"], "reason": status["reason"], "conditions": conditions, "containers": containers})
}

#[tokio::test]
#[ignore = "needs a VM: make test-host"]
async fn a_real_kubelet_reports_the_states_in_the_fixture() {
    let host = Host::start(binary(), &[]).await;
    add_pod(&host, "running", IDLE, json!({})).await;
    let healthy =
        vec![("running", ready(&host, "running").await), ("node-ready", host.cluster.get(paths::NODES, NODE).await)];
    let (crash, two, memory, ends, drains, others) = tokio::join!(
        crashing(&host),
        two_containers(&host),
        out_of_memory(&host),
        ending(&host),
        drained(&host),
        resembling_drained(&host)
    );
    let seen = [healthy, crash, two, memory, ends, drains, others, disk_pressure(&host).await].concat();
    let live: BTreeMap<_, _> = seen.iter().map(|(name, object)| (*name, trimmed(object))).collect();

    let path = repository().join(FIXTURE);
    if env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        fs::write(&path, format!("{:#}\n", json!(live))).unwrap();
    }
    let stored: BTreeMap<String, Value> = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert_eq!(live.keys().copied().collect::<Vec<_>>(), stored.keys().collect::<Vec<_>>());
    let differences: Vec<_> = live
        .iter()
        .filter(|(name, status)| essence(status) != essence(&stored[**name]))
        .map(|(name, status)| format!("{name}\n  stored: {}\n  live:   {}", essence(&stored[*name]), essence(status)))
        .collect();
    assert!(differences.is_empty(), "INSTA_UPDATE=always rewrites {FIXTURE}\n{}", differences.join("\n"));
}
