//! Writes objects straight into etcd. Through the API server, the pods alone would take longer than the benchmark.

use k8s_openapi::ByteString;
use nodedrift_testkit::cloud::http;
use serde_json::{Value, json};

/// Within etcd's limits for one transaction, which are 128 operations and 1.5 MiB.
const BATCH: usize = 100;

pub struct Etcd {
    url: String,
}

fn full(key: &str) -> ByteString {
    ByteString(format!("/registry/{key}").into())
}

impl Etcd {
    pub fn new(port: u16) -> Self {
        Self { url: format!("http://127.0.0.1:{port}") }
    }

    /// Fails if it is too old for the API server to answer lists from its cache.
    pub async fn version(&self) -> String {
        let answer = http().get(format!("{}/version", self.url)).send().await.expect("etcd answers");
        let version = answer.json::<Value>().await.expect("etcd speaks JSON")["etcdserver"].take();
        let version = version.as_str().unwrap_or_default();
        let numbers: Vec<u32> = version.split('.').filter_map(|number| number.parse().ok()).collect();
        assert!(*numbers >= *[3, 5, 13].as_slice(), "etcd {version} is older than 3.5.13: set KUBEBUILDER_ASSETS");
        version.to_owned()
    }

    /// The keys are those below `/registry`.
    pub async fn put(&self, objects: impl Iterator<Item = (String, Value)>) {
        let value = |object: Value| ByteString(object.to_string().into());
        self.send(objects.map(|(key, object)| json!({"requestPut": {"key": full(&key), "value": value(object)}})))
            .await;
    }

    /// A transaction has one resource version, so a watch that broke off inside one would miss the rest.
    pub async fn put_each(&self, objects: impl Iterator<Item = (String, Value)>) {
        for object in objects {
            self.put(std::iter::once(object)).await;
        }
    }

    pub async fn delete(&self, keys: impl Iterator<Item = String>) {
        self.send(keys.map(|key| json!({"requestDeleteRange": {"key": full(&key)}}))).await;
    }

    async fn send(&self, mut requests: impl Iterator<Item = Value>) {
        loop {
            let batch: Vec<_> = requests.by_ref().take(BATCH).collect();
            if batch.is_empty() {
                return;
            }
            let answer = http().post(format!("{}/v3/kv/txn", self.url)).json(&json!({"success": batch})).send().await;
            answer.and_then(reqwest::Response::error_for_status).expect("etcd takes the objects");
        }
    }
}
