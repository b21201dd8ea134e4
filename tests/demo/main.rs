//! `make demo`: each of the three drifts appears and clears on a real API server, and then a bad edit is stopped.

mod screen;
mod story;

use std::path::PathBuf;

use nodedrift_testkit::{AKS, Cluster, cloud::Azure, paths, pool};
use screen::{heading, show};
use serde_json::json;

const NODES: [&str; 3] = ["general-a", "general-b", "general-c"];

/// Waits for the controller to write the verdict, and prints it as the API server has it.
async fn read_back(cluster: &Cluster, claim: &str, status: &str, reason: &str) {
    let message = cluster.verdict(claim, status, reason).await;
    println!("nodeclaim/{claim} nodedrift.dev/Drifted={status} {}", if status == "True" { &message } else { reason });
}

async fn build_fleet(cluster: &Cluster, azure: &Azure) {
    cluster.add_class(AKS, "default", json!({"imageFamily": "Ubuntu", "osDiskSizeGB": 128})).await;
    cluster.create(paths::POOLS, pool("general", AKS, "default")).await;
    let image = azure.publish(Azure::COMMUNITY, "202511.07.0");
    for name in NODES {
        cluster
            .machine(name, AKS, "default")
            .pool("general")
            .provider_id(&azure.put_vm(name, &image))
            .image(&image)
            .launch(cluster)
            .await;
        cluster.add_pod(&format!("web-{name}"), name, Some("ReplicaSet"), json!([])).await;
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut arguments = std::env::args().skip(1);
    let binary = PathBuf::from(arguments.next().expect("usage: demo NODEDRIFT [--keep]"))
        .canonicalize()
        .expect("the binary is built");
    // Dropping the demo is what stops its processes.
    tokio::select! {
        () = Box::pin(demo(binary, arguments.next().is_some())) => {}
        () = nodedrift_testkit::interrupted() => {}
    }
}

async fn demo(binary: PathBuf, keep: bool) {
    println!("# Starting etcd, kube-apiserver, an Azure simulator and the controller, all on loopback");
    let (cluster, azure) = (Cluster::start(&binary, &[]).await, Azure::start().await);
    build_fleet(&cluster, &azure).await;
    let _controller = cluster.launcher().env(azure.env()).start().await;
    for name in NODES {
        read_back(&cluster, name, "False", "InSync").await;
    }

    heading("1. A kubelet falls behind the API server");
    cluster.set_kubelet(NODES[0], &cluster.old_version()).await;
    read_back(&cluster, NODES[0], "True", "K8sVersionDrift").await;

    heading("2. The gallery gets a new image, and all but one VM move to it");
    let image = azure.publish(Azure::COMMUNITY, "202512.02.0");
    read_back(&cluster, NODES[2], "True", "ImageVersionDrift").await;
    azure.put_vm(NODES[0], &image);
    azure.put_vm(NODES[2], &image);
    read_back(&cluster, NODES[2], "False", "InSync").await;
    show(&cluster, &["status"], 0).await;

    heading("Both are cured");
    cluster.set_kubelet(NODES[0], &cluster.version).await;
    azure.put_vm(NODES[1], &image);
    for name in &NODES[..2] {
        read_back(&cluster, name, "False", "InSync").await;
    }

    heading("3. An edit of the NodeClass is previewed, applied, and reverted");
    let edited = AKS.object("default", &json!({"imageFamily": "Ubuntu", "osDiskSizeGB": 256}));
    cluster.file("nodeclass.yaml", serde_saphyr::to_string(&edited).expect("it is JSON"));
    show(&cluster, &["plan", "-f", "nodeclass.yaml"], 1).await;
    println!();
    cluster.edit_class(AKS, "default", edited["spec"].clone()).await;
    read_back(&cluster, NODES[0], "True", "NodeClassDrift").await;
    show(&cluster, &["explain", NODES[0]], 0).await;
    println!();
    cluster.edit_class(AKS, "default", json!({"osDiskSizeGB": 128})).await;
    for name in NODES {
        read_back(&cluster, name, "False", "InSync").await;
    }

    story::tell(&binary).await;

    if keep {
        let tools = cluster.dir().join("bin");
        let link = |target: PathBuf, name| std::os::unix::fs::symlink(target, tools.join(name));
        let linked = std::fs::create_dir(&tools)
            .and_then(|()| link(binary, "kubectl-drift"))
            .and_then(|()| link(nodedrift_testkit::tool("kubectl"), "kubectl"));
        linked.expect("the directory is ours");
        heading("The first cluster stays up until Ctrl-C. In another terminal:");
        println!("export KUBECONFIG={} PATH={}:$PATH", cluster.kubeconfig().display(), tools.display());
        println!("kubectl edit aksnodeclass default && kubectl drift status");
        std::future::pending::<()>().await;
    }
}
