//! The real Prometheus with the project's rules, the real Alertmanager, and what stands on either side of them.

use std::sync::Arc;

use axum::{Json, Router, routing};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    Cluster, Process,
    cloud::{Server, http},
    eventually, free_port, holds,
    pki::Authority,
    repository, tool,
};

fn read(path: &str) -> String {
    std::fs::read_to_string(repository().join(path)).expect("it is in the repository")
}

/// The title and the query of each of the dashboard's graphs.
pub fn panel_queries() -> Vec<(String, String)> {
    let dashboard: Value = read("config/monitoring/dashboard.json").parse().expect("it is JSON");
    let text = |value: &Value| value.as_str().expect("it is a string").to_owned();
    let mut queries = Vec::new();
    for panel in dashboard["panels"].as_array().expect("it has panels") {
        for target in panel["targets"].as_array().expect("it has targets") {
            let query = text(&target["expr"]).replace("$nodepool", ".*").replace("$__rate_interval", "1m");
            queries.push((text(&panel["title"]), query));
        }
    }
    queries
}

/// A new CA's certificate, and a certificate with its key for a [`Server`].
pub fn certificates() -> (String, String) {
    let authority = Authority::new();
    (authority.pem(), authority.issue("server", None))
}

pub struct Prometheus {
    port: u16,
    pub process: Process,
}

impl Prometheus {
    /// With the project's rules, and a copy of them that does not wait. It scrapes the ports in `targets`.
    pub fn start(cluster: &Cluster, port: u16, targets: &[u16], alertmanager: Option<&Alertmanager>) -> Self {
        Self::with_flags(cluster, port, targets, alertmanager, &[])
    }

    /// Behind TLS with this certificate and key, for the user `me` with the password `hunter2`.
    pub fn secured(cluster: &Cluster, port: u16, pem: &str) -> Self {
        let pem = cluster.file("prometheus.pem", pem);
        let web = json!({
            "tls_server_config": {"cert_file": pem, "key_file": pem},
            "basic_auth_users": {"me": "$2b$04$9z0tZrhjpHRNw2F29ZGojuhKmzCvdyhG/bOlQ4X9iDWaiLdQ2VZ.G"},
        });
        Self::with_flags(cluster, port, &[], None, &["--web.config.file", &cluster.file("web.yaml", web.to_string())])
    }

    fn with_flags(
        cluster: &Cluster,
        port: u16,
        targets: &[u16],
        alertmanager: Option<&Alertmanager>,
        flags: &[&str],
    ) -> Self {
        let rules = read("config/monitoring/rules.yaml");
        let eager: Vec<_> = rules.lines().filter(|line| !line.trim().starts_with("for:")).collect();
        // The label keeps the copies' series apart. If two groups write one series, a delay puts its samples out of
        // order, and Prometheus calls the rule unhealthy.
        let eager = eager.join("\n").replace("> 86400", "> 1").replace("labels: {", "labels: {copy: eager, ");
        let files = [cluster.file("rules.yaml", &rules), cluster.file("eager.yaml", eager)];
        let at = |ports: &[u16]| json!([{"targets": ports.iter().map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>()}]);
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": files,
            "scrape_configs": [{"job_name": "nodedrift", "static_configs": at(targets)}],
            "alerting": {"alertmanagers": [{"static_configs": at(alertmanager.map(|found| found.port).as_slice())}]},
        });
        let mut command = cluster.command(tool("prometheus"));
        command.current_dir(cluster.dir()).args(flags).args([
            "--config.file",
            &cluster.file("prometheus.yaml", config.to_string()),
            &format!("--web.listen-address=127.0.0.1:{port}"),
        ]);
        Self { port, process: Process::spawn(&mut command, cluster.dir().join("prometheus.log")) }
    }

    pub async fn ask(&self, path: &str, query: &str) -> Result<Value, String> {
        let request = http().get(format!("http://127.0.0.1:{}/api/v1/{path}", self.port)).query(&[("query", query)]);
        let mut answer: Value =
            request.send().await.map_err(|error| error.to_string())?.json().await.map_err(|error| error.to_string())?;
        holds(answer["status"] == "success", &answer).map(|()| answer["data"].take())
    }

    /// Waits until the query has a result, or has none.
    pub async fn until(&self, query: &str, has_result: bool) {
        eventually(async || {
            let result = self.ask("query", query).await?["result"].take();
            holds((result != json!([])) == has_result, format_args!("{query}: {result}"))
        })
        .await;
    }

    pub async fn fires(&self, alert: &str) {
        self.until(&format!(r#"ALERTS{{alertname="{alert}",alertstate="firing"}}"#), true).await;
    }

    /// Waits until every graph of the dashboard's panel has a series of the policy.
    pub async fn shows(&self, panel: &str, policy: &str) {
        let queries: Vec<_> = panel_queries().into_iter().filter(|(title, _)| title == panel).collect();
        assert!(!queries.is_empty(), "no panel is called {panel}");
        for (_, query) in queries {
            self.until(&format!(r#"({query}) and on (policy) nodedrift_rollout_state{{policy="{policy}"}}"#), true)
                .await;
        }
    }

    /// Whether anybody has sent it an instant query, this test included.
    pub async fn was_queried(&self) -> bool {
        let fetch = async || http().get(format!("http://127.0.0.1:{}/metrics", self.port)).send().await?.text().await;
        let metrics = eventually(async || fetch().await.map_err(|error| error.to_string())).await;
        metrics.contains(r#"prometheus_http_requests_total{code="200",handler="/api/v1/query"}"#)
    }
}

/// A target whose metrics the test writes.
pub struct Exporter {
    pub port: u16,
    metrics: Arc<Mutex<String>>,
    _server: Server,
}

impl Exporter {
    pub async fn start() -> Self {
        let metrics = Arc::<Mutex<String>>::default();
        let shown = metrics.clone();
        let routes = Router::new().route("/metrics", routing::get(move || std::future::ready(shown.lock().clone())));
        let server = Server::start(routes, None).await;
        let port = server.url.rsplit(':').next().and_then(|port| port.parse().ok()).expect("the URL has a port");
        Self { port, metrics, _server: server }
    }

    pub fn set(&self, metrics: &str) {
        *self.metrics.lock() = format!("{metrics}\n");
    }
}

/// With the sample's route, and a webhook at its end.
pub struct Alertmanager {
    port: u16,
    messages: Arc<Mutex<Vec<Value>>>,
    _process: Process,
    _webhook: Server,
}

impl Alertmanager {
    pub async fn start(cluster: &Cluster) -> Self {
        let messages = Arc::<Mutex<Vec<Value>>>::default();
        let inbox = messages.clone();
        let receive = move |Json(message): Json<Value>| {
            inbox.lock().push(message);
            std::future::ready(())
        };
        let webhook = Server::start(Router::new().route("/", routing::post(receive)), None).await;

        let mut config: Value = serde_saphyr::from_str(&read("config/examples/alertmanager.yaml")).expect("it is YAML");
        config["receivers"][1]["webhook_configs"][0]["url"] = webhook.url.clone().into();
        assert!(!config.to_string().contains("https://"), "the example has another receiver: {config}");

        let (port, mut command) = (free_port(), cluster.command(tool("alertmanager")));
        command.arg("--storage.path").arg(cluster.dir().join("alertmanager")).args([
            "--config.file",
            &cluster.file("alertmanager.yaml", config.to_string()),
            &format!("--web.listen-address=127.0.0.1:{port}"),
            // No gossip, which listens on every address.
            "--cluster.listen-address=",
        ]);
        let mut process = Process::spawn(&mut command, cluster.dir().join("alertmanager.log"));
        eventually(async || {
            process.assert_running();
            http().get(format!("http://127.0.0.1:{port}/-/ready")).send().await.map_err(|error| error.to_string())
        })
        .await;
        Self { port, messages, _process: process, _webhook: webhook }
    }

    /// Waits for the webhook's first message about this alert.
    pub async fn delivers(&self, alert: &str) -> Value {
        eventually(async || {
            let messages = self.messages.lock();
            let found = messages.iter().find(|message| message["commonLabels"]["alertname"] == alert);
            found.cloned().ok_or_else(|| format!("no {alert} in {messages:?}"))
        })
        .await
    }
}
