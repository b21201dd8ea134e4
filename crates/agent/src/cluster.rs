//! The API server and the local kubelet, both reached with the kubelet's own credentials.

use std::time::Duration;

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Node as FullNode;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    config::{KubeConfigOptions, Kubeconfig},
    runtime::{WatchStreamExt, watcher},
};
use nodedrift_api::{Node, agent::Report, names};
use nodedrift_engine::{control::Control, value::Version};
use serde_json::{Value, json};

use crate::{Config, Doing, Error, Result};

const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Cluster {
    config: Config,
    pub(crate) node_name: String,
}

async fn timed<T>(what: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    match tokio::time::timeout(TIMEOUT, request).await.doing(what)? {
        Err(kube::Error::Api(status)) => {
            Err(Error(format!("cannot {what}: {} (HTTP {})", status.message.trim(), status.code)))
        }
        other => other.doing(what),
    }
}

fn is_forbidden(error: &Error) -> bool {
    error.0.ends_with("(HTTP 403)")
}

fn get(path: &str) -> Result<http::Request<Vec<u8>>> {
    http::Request::get(path).body(Vec::new()).doing("build a request")
}

impl Cluster {
    pub fn new(config: &Config) -> Self {
        Self { config: config.clone(), node_name: config.node_name() }
    }

    /// Read anew each time, since the kubelet rotates its certificate.
    async fn kube_config(&self) -> Result<kube::Config> {
        let what = format!("load {}", self.config.kubeconfig.display());
        let file = Kubeconfig::read_from(&self.config.kubeconfig).doing(&what)?;
        let mut config =
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.doing(&what)?;
        config.default_retry = false;
        Ok(config)
    }

    pub(crate) async fn client(&self) -> Result<Client> {
        Client::try_from(self.kube_config().await?).doing("use the kubelet's credentials")
    }

    pub async fn node(&self) -> Result<Node> {
        timed("read the Node", self.client().await?.request(get(&format!("/api/v1/nodes/{}", self.node_name))?)).await
    }

    /// Yields whenever the Node may have changed, and ends on an error.
    pub(crate) async fn changes(&self) -> Result<impl Stream<Item = ()> + use<>> {
        let config = watcher::Config::default().fields(&format!("metadata.name={}", self.node_name)).timeout(60);
        let nodes = watcher(Api::<kube::core::PartialObjectMeta<FullNode>>::all(self.client().await?), config)
            .applied_objects();
        Ok(nodes.take_while(|node| std::future::ready(node.is_ok())).map(drop))
    }

    pub(crate) async fn server_version(&self) -> Result<Version> {
        timed("read the API server's version", self.client().await?.apiserver_version())
            .await?
            .git_version
            .parse()
            .map_err(Error)
    }

    /// Whether the controller is known not to repair. The chart lets us ask only once a value for hosts is on.
    pub(crate) async fn repair_is_off(&self) -> bool {
        let ask = async || -> Result<Value> {
            let request = get(&format!(
                "/api/v1/configmaps?fieldSelector=metadata.name%3D{}&labelSelector={}%3Dcontroller",
                names::NODEDRIFT,
                names::COMPONENT
            ));
            timed("find the controller", self.client().await?.request(request?)).await
        };
        match ask().await {
            Ok(mut list) => list
                .pointer_mut("/items/0")
                .and_then(|found| serde_json::from_value(found.take()).ok())
                .is_some_and(|found| !Control::read(found).settings().in_place_repair),
            Err(error) => is_forbidden(&error),
        }
    }

    /// Only if the Node is still as given, so that a request which was just withdrawn is never claimed.
    pub(crate) async fn publish(&self, node: &Node, report: &Report) -> Result<()> {
        let text = serde_json::to_string(report).doing("encode the report")?;
        if node.annotation(names::AGENT_REPORT) == Some(&text) {
            return Ok(());
        }
        let patch = json!({"metadata": {"resourceVersion": node.meta.version.to_string(), "annotations": {names::AGENT_REPORT: text}}});
        let (api, params) = (Api::<FullNode>::all(self.client().await?), PatchParams::apply("nodedrift-agent"));
        timed("report on the Node", api.patch_metadata(&self.node_name, &params, &Patch::Merge(patch))).await.map(drop)
    }

    /// A client for the kubelet's own port. Its certificate is signed by the cluster, or else by itself.
    async fn kubelet(&self) -> Result<Client> {
        let mut config = self.kube_config().await?;
        let self_signed = std::fs::read(self.config.kubelet.root_dir.join("pki/kubelet.crt")).unwrap_or_default();
        let roots = pem::parse_many(self_signed).unwrap_or_default().into_iter().map(pem::Pem::into_contents);
        config.root_cert.get_or_insert_default().extend(roots);
        config.cluster_url = self.config.kubelet.endpoint.as_str().parse().doing("use kubelet.endpoint")?;
        (config.root_cert_file, config.proxy_url, config.tls_server_name) = (None, None, Some(self.node_name.clone()));
        Client::try_from(config).doing("use the kubelet's credentials")
    }

    /// The running kubelet's whole `KubeletConfiguration`.
    pub async fn configuration(&self) -> Result<Value> {
        let answer: Result<Value> =
            timed("read the kubelet's /configz", self.kubelet().await?.request(get("/configz")?)).await;
        match answer {
            Ok(mut answer) => answer
                .get_mut("kubeletconfig")
                .map(Value::take)
                .ok_or_else(|| Error("/configz has no kubeletconfig".to_owned())),
            Err(error) if is_forbidden(&error) => {
                Err(Error("the kubelet's identity may not get nodes/configz; set the chart's agent.enabled".to_owned()))
            }
            Err(error) => Err(error),
        }
    }

    /// Whether a kubelet answers on its port. A refusal is an answer.
    pub(crate) async fn kubelet_answers(&self) -> bool {
        let (Ok(client), Ok(request)) = (self.kubelet().await, get("/healthz")) else { return false };
        matches!(
            tokio::time::timeout(TIMEOUT, client.request_text(request)).await,
            Ok(Ok(_) | Err(kube::Error::Api(_)))
        )
    }
}
