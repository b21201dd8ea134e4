//! The controller's client and its watches, when something stands between them and the API server.

use std::time::Duration;

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use nodedrift_cluster::{Error, Index, Observer, Scope, lean_client};
use nodedrift_engine::observe::{Feed, FeedState, Snapshot};
use nodedrift_testkit::{Cluster, Link, Proxy, eventually, holds};
use serde_json::json;

use crate::BINARY;

async fn config(cluster: &Cluster) -> Config {
    let file = Kubeconfig::read_from(cluster.plane.kubeconfig_for("operator", Some("system:masters"))).unwrap();
    Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap()
}

#[tokio::test]
async fn a_kubeconfigs_proxy_is_not_bypassed() {
    let cluster = Cluster::bare(BINARY, "kube-apiserver").await;
    let proxy = Proxy::tunnel_to(cluster.plane.port).await;
    let mut config = config(&cluster).await;
    config.proxy_url = Some(format!("http://127.0.0.1:{}", proxy.port).parse().unwrap());
    let client = lean_client(config).unwrap();
    assert_eq!(client.apiserver_version().await.unwrap().git_version, cluster.version);

    proxy.drop_connections(usize::MAX);
    assert!(client.apiserver_version().await.is_err());
}

/// The connection is accepted and its TLS handshake gets no answer, so each try fails only when its time is up.
#[tokio::test]
async fn a_watch_that_cannot_be_resumed_is_reported_down_however_slowly_it_fails() {
    let cluster = Cluster::bare(BINARY, "kube-apiserver").await;
    let proxy = Proxy::to(cluster.plane.port).await;
    let mut config = config(&cluster).await;
    config.cluster_url = format!("https://127.0.0.1:{}", proxy.port).parse().unwrap();
    config.connect_timeout = Some(Duration::from_secs(12));
    let scope = Scope::default();
    let mut observer = Observer::start(lean_client(config).unwrap(), scope, &Snapshot::default());
    let mut index = Index::default();
    let mut nodes = || {
        while let Some(update) = observer.try_next() {
            index.apply(update, &mut observer, jiff::Timestamp::now());
        }
        index.snapshot.feeds.get(&Feed::Nodes).cloned()
    };
    eventually(async || holds(nodes() == Some(FeedState::Live), "the Nodes are not listed")).await;

    proxy.set(Link::Stalled);
    proxy.drop_connections(0);
    eventually(async || match nodes() {
        Some(FeedState::Down(cause)) if cause.contains("deadline") => Ok(()),
        other => Err(format!("{other:?}")),
    })
    .await;

    proxy.set(Link::Up);
    eventually(async || holds(nodes() == Some(FeedState::Live), "the Nodes are not listed again")).await;
}

#[tokio::test]
async fn the_wait_that_an_overloaded_server_names_in_a_header_is_kept() {
    const FLOW_CONTROL: &str = "/apis/flowcontrol.apiserver.k8s.io/v1";
    let cluster = Cluster::bare(BINARY, "kube-apiserver").await;
    let limited =
        json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    let level = json!({"metadata": {"name": "none"}, "spec": {"type": "Limited", "limited": limited}});
    cluster.create(&format!("{FLOW_CONTROL}/prioritylevelconfigurations"), level).await;
    let rule = json!({
        "subjects": [{"kind": "User", "user": {"name": "shed"}}],
        "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
    });
    let spec = json!({"priorityLevelConfiguration": {"name": "none"}, "matchingPrecedence": 2, "rules": [rule]});
    cluster.create(&format!("{FLOW_CONTROL}/flowschemas"), json!({"metadata": {"name": "shed"}, "spec": spec})).await;

    let proxy = Proxy::tunnel_to(cluster.plane.port).await;
    for proxy_url in [None, Some(format!("http://127.0.0.1:{}", proxy.port).parse().unwrap())] {
        let mut config = config(&cluster).await;
        (config.proxy_url, config.auth_info.impersonate) = (proxy_url, Some("shed".to_owned()));
        let client = lean_client(config).unwrap();
        // The server still takes one request at a time.
        let refused = async || {
            let answers = futures::future::join_all((0..20).map(|_| client.apiserver_version())).await;
            answers.into_iter().find_map(Result::err).map(Error::from).ok_or("all were served".to_owned())
        };
        let error = eventually(refused).await;
        assert!(error.code() == Some(429) && error.retry_after() >= Some(Duration::from_secs(1)), "{error}");
    }
}
