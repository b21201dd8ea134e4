//! Builds what a user would install, and follows the docs to install it.

use std::{env, fs, path::PathBuf};

use nodedrift_testkit::{holds, is_true, isolated, repository, run, tool, vm::Host};
use serde_json::{Value, json};

use crate::install::helm;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The binary under test.
pub fn binary() -> PathBuf {
    env::var_os("NODEDRIFT_VM_BINARY").filter(|path| !path.is_empty()).map_or_else(|| crate::BINARY.into(), Into::into)
}

/// Runs a script of `hack/` that packs a binary, and returns the path that it prints.
pub async fn pack(script: &str, binary: PathBuf, version: &str, target: PathBuf) -> PathBuf {
    let mut command = isolated(repository().join("hack").join(script), "/nonexistent".as_ref());
    command.arg(binary).arg(version).arg(target);
    run(command, "").await.exits(0).trim().into()
}

/// A host that has the agent's package and a mirror with kubelet 1.34.3. The chart runs no pods, since a controller
/// on the only Node would drain itself.
pub async fn host_with_package() -> Host {
    let directory = tempfile::tempdir().unwrap();
    let package = pack("deb.sh", binary(), VERSION, directory.path().into()).await;
    let name = package.file_name().unwrap().to_str().unwrap();
    let hold = repository().join("hack/vm-hold.sh");
    let files = [(name, package.clone()), ("kubelet-new", tool("kubelet@1.34.3")), ("hold.sh", hold)];
    let host = Host::start(binary(), &files).await;
    helm(&host.cluster, "helm", "install", &["--set", "crds.nodeClaim=true,replicas=0"]).await.exits(0);
    offer(&host, "kubelet-new").await;
    host
}

/// Has the mirror serve this file of the VM's as kubelet 1.34.3.
pub async fn offer(host: &Host, file: &str) {
    let url = "/srv/release/v1.34.3/bin/linux/amd64/kubelet";
    host.sh(&format!("install -D {file} {url}; sha256sum <{url} | cut -d' ' -f1 >{url}.sha256")).await;
}

pub async fn allow_repairs(host: &Host) {
    host.sh("echo 'download: {baseUrl: \"http://127.0.0.1:8000\"}' >>/etc/nodedrift/agent.yaml").await;
    follow(host, "Allowing repairs").await;
}

/// Runs the commands under a heading of the agent's guide, each block in the VM or beside the cluster as it says.
pub async fn follow(host: &Host, heading: &str) {
    let guide = fs::read_to_string(repository().join("docs/hosts.md")).unwrap();
    let section = guide.split("\n## ").find(|section| section.lines().next() == Some(heading)).unwrap();
    let blocks: Vec<_> = section.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(!blocks.is_empty(), "{heading} has no commands");
    for block in blocks {
        if block.starts_with("# On the host\n") {
            host.sh(block).await;
        } else {
            let path = format!("{}:{}", tool("helm").with_file_name("").display(), env::var("PATH").unwrap());
            let mut shell = host.cluster.command("sh");
            shell.args(["-ec", block]).current_dir(repository()).env("PATH", path);
            run(shell, "").await.exits(0);
        }
    }
}

/// Waits until the agent's status file passes a test, and returns it.
pub async fn status(host: &Host, test: impl Fn(&Value) -> bool) -> Value {
    host.eventually(async || {
        let status = host.try_sh("cat /run/nodedrift/status.json").await.stdout.parse().unwrap_or_default();
        holds(test(&status), &status).map(|()| status)
    })
    .await
}

/// Waits until exactly `count` pods in a collection have the label, and all are Ready. Returns them.
pub async fn ready_pods(host: &Host, collection: &str, label: &str, count: usize) -> Vec<Value> {
    host.eventually(async || {
        let pods = host.cluster.try_list(&format!("{collection}?labelSelector={label}")).await?;
        let is_ready = |pod: &Value| is_true(pod, "Ready") && pod["metadata"]["deletionTimestamp"].is_null();
        let statuses: Vec<_> = pods.iter().map(|pod| pod["status"].to_string()).collect();
        let ready = pods.len() == count && pods.iter().all(is_ready);
        holds(ready, format_args!("{statuses:#?}")).map(|()| pods)
    })
    .await
}

/// Creates a Deployment or a DaemonSet whose pods are labelled `app: <name>`.
pub async fn add_workload(host: &Host, plural: &str, name: &str, mut spec: Value) {
    let labels = json!({"app": name});
    let containers = json!([{"name": "app", "image": "localhost/app:1"}]);
    spec["selector"]["matchLabels"] = labels.clone();
    spec["template"] = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
    let object = json!({"metadata": {"name": name}, "spec": spec});
    host.cluster.create(&format!("/apis/apps/v1/namespaces/default/{plural}"), object).await;
}
