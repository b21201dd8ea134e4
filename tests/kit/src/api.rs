//! Plain JSON requests to the API server, so that a test reads like the kubectl session that it stands for.

use std::path::Path;

use futures::{Stream, StreamExt};
use http::Method;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
    core::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};

/// Collections.
pub mod paths {
    pub const ALL_PODS: &str = "/api/v1/pods";
    pub const CLAIMS: &str = "/apis/karpenter.sh/v1/nodeclaims";
    pub const CONFIG_MAPS: &str = "/api/v1/namespaces/nodedrift/configmaps";
    pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    pub const EVENTS: &str = "/apis/events.k8s.io/v1/events";
    pub const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";
    pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/nodedrift/leases";
    pub const NODES: &str = "/api/v1/nodes";
    pub const PDBS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
    pub const PODS: &str = "/api/v1/namespaces/default/pods";
    pub const POLICIES: &str = "/apis/nodedrift.dev/v1alpha1/driftpolicies";
    pub const POOLS: &str = "/apis/karpenter.sh/v1/nodepools";
    pub const REVISIONS: &str = "/apis/apps/v1/namespaces/nodedrift/controllerrevisions";
}

#[derive(Clone)]
pub struct Api(Client);

impl Api {
    pub async fn connect(kubeconfig: &Path) -> Self {
        let file = Kubeconfig::read_from(kubeconfig).expect("we wrote it");
        let mut config =
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.expect("we wrote it");
        config.proxy_url = None;
        Self(config.try_into().expect("we wrote it"))
    }

    pub fn client(&self) -> &Client {
        &self.0
    }

    /// The error is the server's message. A patch that is a list is a JSON patch, and otherwise a merge patch.
    pub async fn request(&self, method: Method, path: &str, body: &Value) -> Result<Value, String> {
        let text = self.request_text(method, path, body).await?;
        Ok(serde_json::from_str(&text).unwrap_or(Value::String(text)))
    }

    pub async fn request_text(&self, method: Method, path: &str, body: &Value) -> Result<String, String> {
        let content = match method {
            Method::PATCH if body.is_array() => "application/json-patch+json",
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", content)
            .body(body)
            .expect("the path is valid");
        match self.0.request_text(request).await {
            Ok(text) => Ok(text),
            Err(kube::Error::Api(status)) => Err(format!("{path}: {}", status.message)),
            Err(error) => Err(format!("{path}: {error}")),
        }
    }

    /// Every version of every claim, bar those that pass while the API server is down.
    pub fn watch_claims(&self) -> impl Stream<Item = Value> + use<> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("karpenter.sh", "v1", "NodeClaim"));
        let claims =
            watcher(kube::Api::<DynamicObject>::all_with(self.0.clone(), &resource), watcher::Config::default());
        claims
            .default_backoff()
            .applied_objects()
            .filter_map(|claim| std::future::ready(claim.ok().map(|claim| json!(claim))))
    }

    pub async fn try_get(&self, collection: &str, name: &str) -> Result<Value, String> {
        self.request(Method::GET, &format!("{collection}/{name}"), &Value::Null).await
    }

    pub async fn try_list(&self, collection: &str) -> Result<Vec<Value>, String> {
        let mut list = self.request(Method::GET, collection, &Value::Null).await?;
        Ok(serde_json::from_value(list["items"].take()).unwrap_or_default())
    }

    pub async fn try_create(&self, collection: &str, object: &Value) -> Result<Value, String> {
        self.request(Method::POST, collection, object).await
    }

    /// `name` may end in `/status`.
    pub async fn try_patch(&self, collection: &str, name: &str, patch: &Value) -> Result<Value, String> {
        self.request(Method::PATCH, &format!("{collection}/{name}"), patch).await
    }

    pub async fn try_delete(&self, collection: &str, name: &str) -> Result<Value, String> {
        self.request(Method::DELETE, &format!("{collection}/{name}"), &json!({"gracePeriodSeconds": 0})).await
    }

    pub async fn get(&self, collection: &str, name: &str) -> Value {
        self.try_get(collection, name).await.expect("get")
    }

    pub async fn list(&self, collection: &str) -> Vec<Value> {
        self.try_list(collection).await.expect("list")
    }

    pub async fn create(&self, collection: &str, object: Value) -> Value {
        self.try_create(collection, &object).await.expect("create")
    }

    pub async fn patch(&self, collection: &str, name: &str, patch: Value) -> Value {
        self.try_patch(collection, name, &patch).await.expect("patch")
    }

    pub async fn delete(&self, collection: &str, name: &str) {
        self.try_delete(collection, name).await.expect("delete");
    }
}
