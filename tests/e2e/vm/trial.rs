//! A trial whose copies and probes really run. The VM's Node stands for the machine that Karpenter would launch.

use nodedrift_testkit::{
    KWOK, Workload,
    karpenter::instant::{Machine, answer_trials},
    name_of, paths, pool,
    vm::{Host, NODE},
};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::bed::binary;
use crate::assert_has;

fn running(script: &str) -> Value {
    let command = ["/bin/busybox", "sh", "-c", &format!("/bin/busybox --install -s /bin; {script}")];
    json!({"containers": [{"name": "c", "image": "localhost/app:1", "command": command}]})
}

fn probe(host: &Host, name: &str, script: &str) -> String {
    let spec = json!({"template": {"spec": running(script)}});
    host.cluster.file(
        name,
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}).to_string(),
    )
}

#[tokio::test]
#[ignore = "needs the VM: make test-host"]
async fn copies_and_probes_run_on_a_real_kubelet() {
    let host = Host::start(binary(), &[]).await;
    let (cluster, mut provider) = (&host.cluster, JoinSet::new());
    host.serve_logs().await;
    cluster.install_karpenter_crds().await;
    provider.spawn(answer_trials(cluster.api.clone(), KWOK, Machine::Real(NODE)));
    let closed = json!({"spec": {"taints": [{"key": "example.com/unlaunched", "effect": "NoSchedule"}]}});
    cluster.patch(paths::NODES, NODE, closed).await;

    // The pool's own node has no kubelet, so its pod never starts, and any endpoint of the Service would be a copy.
    cluster.add_class(KWOK, "general", json!({"nodeRegistrationDelay": "0s"})).await;
    cluster.create(paths::POOLS, pool("general", KWOK, "general")).await;
    cluster.machine("old", KWOK, "general").pool("general").launch(cluster).await;
    let mut web = running("mkdir /www; echo hello >/www/index.html; exec httpd -f -p 8080 -h /www");
    web["containers"][0]["readinessProbe"] = json!({"httpGet": {"port": 8080}, "timeoutSeconds": 30});
    (web["nodeName"], web["tolerations"]) = ("old".into(), json!([{"operator": "Exists"}]));
    cluster.add_workload(Workload::deployment("web", 1).pods(&web)).await;
    cluster.add_workload(Workload::daemon_set("agent").pods(&running("exec sleep 999999"))).await;
    let service = json!({"metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": [{"port": 8080}]}});
    cluster.create("/api/v1/namespaces/default/services", service).await;
    host.eventually(async || {
        cluster.try_list(&format!("{}?labelSelector=app%3Dweb", paths::PODS)).await?.pop().ok_or("no pod".into())
    })
    .await;

    let class = cluster.file("class.json", KWOK.object("general", &json!({"nodeRegistrationDelay": "1s"})).to_string());
    let arguments = ["try", "-f", &class, "--pool", "general", "--soak", "20s", "--yes", "--keep"];
    let report =
        cluster.cli(&[&arguments[..], &["--probe", &probe(&host, "smoke", "test -r /proc/meminfo")]].concat()).await;
    eprintln!("{}{}", report.stderr, report.stdout);
    let passed = ["well for 20s: default/DaemonSet/agent", "well for 20s: default/Deployment/web", "it succeeded"];
    assert_has(&report.exits(0), &passed);
    let pods = cluster.list(paths::PODS).await;
    let copy = pods.iter().find(|pod| name_of(pod).ends_with("-web")).unwrap();
    let address = copy["status"]["podIP"].as_str().unwrap();
    assert_eq!(host.sh(&format!("busybox wget -qO- http://{address}:8080")).await, "hello");
    let slices =
        cluster.list("/apis/discovery.k8s.io/v1/endpointslices?labelSelector=kubernetes.io/service-name%3Dweb").await;
    assert!(!slices.is_empty() && slices.iter().all(|slice| slice["endpoints"].is_null()), "{slices:?}");
    cluster.cli(&["try", "--cleanup"]).await.exits(0);

    // A new pool has no spec of today's, which would take a second machine.
    let new = cluster.file("pool.json", pool("new", KWOK, "general").to_string());
    let failing = probe(&host, "disk", "echo checking; echo the disk is too small; exit 3");
    let report = cluster.cli(&["try", "-f", &new, "--pool", "new", "--probe", &failing, "--yes"]).await;
    eprintln!("{}{}", report.stderr, report.stdout);
    assert_has(&report.exits(1), &["probe/disk failed on host-1 (Error)", "| the disk is too small"]);
    assert_eq!(cluster.list(&format!("{}?labelSelector=nodedrift.dev/trial", paths::ALL_PODS)).await, [Value::Null; 0]);
}
