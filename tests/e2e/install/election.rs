//! Leader election: never two writers.

use nodedrift_testkit::{AKS, Cluster, Controller, Link, Proxy, SERVICE_ACCOUNT, eventually, holds, linger, paths};
use serde_json::json;

use crate::{cluster, controller::fleet};

async fn holder(cluster: &Cluster) -> serde_json::Value {
    cluster.get(paths::LEASES, "nodedrift").await["spec"]["holderIdentity"].take()
}

fn lists(cluster: &Cluster, resource: &str) -> usize {
    let requests = cluster.plane.audit(SERVICE_ACCOUNT);
    requests.iter().filter(|request| request.verb == "list" && request.resource == resource).count()
}

async fn takes_over(standby: &Controller) {
    eventually(async || holds(standby.leads().await, "it is still on standby")).await;
}

#[tokio::test]
async fn the_standby_is_warm_and_silent_and_takes_over() {
    let cluster = cluster().await;
    let leader = fleet(&cluster, &["a"]).await;
    let mut standby = cluster.launcher().start().await;
    assert!(!standby.leads().await && !standby.fetch("/metrics").await.unwrap().contains("nodedrift_nodeclaims"));

    // SIGTERM frees the Lease, so nobody has to wait for it to expire.
    let (first, listed) = (holder(&cluster).await, lists(&cluster, "nodes"));
    leader.stop().await;
    assert_ne!(holder(&cluster).await, first);
    takes_over(&standby).await;
    standby.reports(r#"nodedrift_nodeclaims{nodepool="",status="InSync"} 1"#).await;
    assert_eq!(lists(&cluster, "nodes"), listed);

    // After SIGKILL, what happens while nobody leads is still seen exactly.
    let third = cluster.launcher().start().await;
    standby.kill();
    cluster.machine("before", AKS, "default").launch(&cluster).await;
    // With no leader to read the class, only whole seconds put a launch before an edit.
    linger(1.1).await;
    let listed = lists(&cluster, "nodeclaims");
    cluster.edit_class(AKS, "default", json!({"maxPods": 50})).await;
    // Its list of the claims is what puts a launch of the same second after the edit.
    eventually(async || holds(lists(&cluster, "nodeclaims") > listed, "the standby has not placed the edit")).await;
    cluster.machine("after", AKS, "default").launch(&cluster).await;
    takes_over(&third).await;
    cluster.verdict("before", "True", "NodeClassDrift").await;
    cluster.in_sync("after").await;
}

#[tokio::test]
async fn a_leader_that_is_cut_off_stops_before_another_starts() {
    let cluster = cluster().await;
    let proxy = Proxy::to(cluster.plane.port).await;
    cluster.add_class(AKS, "default", json!({})).await;
    cluster.machine("a", AKS, "default").launch(&cluster).await;
    let cut_off = cluster.launcher().through(proxy.port).start().await;
    cluster.in_sync("a").await;
    // A write that went into the stalled link would arrive when it is up again.
    cluster.quiet().await;
    let standby = cluster.launcher().start().await;

    proxy.set(Link::Stalled);
    takes_over(&standby).await;
    assert!(!cut_off.leads().await);
    cluster.set_kubelet("a", "v1.20.0").await;
    cluster.verdict("a", "True", "K8sVersionDrift").await;

    // Back on the network, it is a standby, and a good one.
    let writes = cluster.quiet().await.len();
    proxy.set(Link::Up);
    assert_eq!((cluster.quiet().await.len(), cut_off.leads().await), (writes, false));
    standby.stop().await;
    cluster.set_kubelet("a", &cluster.version).await;
    cluster.in_sync("a").await;
}
