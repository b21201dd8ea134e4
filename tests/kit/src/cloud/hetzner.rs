//! The Hetzner Cloud API's list of servers.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use axum::{
    Json, Router,
    extract::{Query, State},
    response::{IntoResponse, Response},
    routing::get,
};
use http::HeaderMap;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use super::{Fault, Server, after_hang, page};

#[derive(Default)]
pub struct Project {
    pub servers: BTreeMap<u64, Value>,
    pub fault: Option<Fault>,
    pub requests: usize,
    /// What is left of the hourly rate limit.
    pub remaining: u32,
}

pub struct Hetzner {
    state: Arc<Mutex<Project>>,
    server: Server,
}

impl Hetzner {
    pub const TOKEN: &str = "simulated-hcloud-token";

    pub async fn start() -> Self {
        let state = Arc::new(Mutex::new(Project { remaining: 3_600, ..Project::default() }));
        Self {
            server: Server::start(Router::new().route("/v1/servers", get(list)).with_state(state.clone()), None).await,
            state,
        }
    }

    pub fn state(&self) -> MutexGuard<'_, Project> {
        self.state.lock()
    }

    pub fn env(&self) -> Vec<(String, String)> {
        vec![
            ("HCLOUD_TOKEN".to_owned(), Self::TOKEN.to_owned()),
            ("NODEDRIFT_HETZNER_ENDPOINT".to_owned(), format!("{}/v1", self.server.url)),
        ]
    }

    /// Adds a `cpx31` in `nbg1` with image 100, network 1, firewall 10 and the label `env=prod`, and
    /// returns its provider ID.
    pub fn add_server(&self, id: u64) -> String {
        let server = json!({
            "id": id, "name": format!("server-{id}"), "status": "running", "labels": {"env": "prod"},
            "location": {"name": "nbg1"}, "server_type": {"name": "cpx31", "architecture": "x86"},
            "image": {"id": 100, "name": null}, "private_net": [{"network": 1}], "placement_group": null,
            "public_net": {"ipv4": null, "ipv6": null, "firewalls": [{"id": 10, "status": "applied"}]},
        });
        self.state().servers.insert(id, server);
        format!("hcloud://{id}")
    }

    /// Replaces the value at a JSON pointer.
    pub fn change(&self, id: u64, pointer: &str, value: Value) {
        *self
            .state()
            .servers
            .get_mut(&id)
            .and_then(|server| server.pointer_mut(pointer))
            .expect("the server has that field") = value;
    }
}

async fn list(
    State(state): State<Arc<Mutex<Project>>>,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> Response {
    state.lock().requests += 1;
    let mut fault = after_hang(|| state.lock().fault.clone()).await;
    if headers.get("authorization").is_none_or(|value| *value != format!("Bearer {}", Hetzner::TOKEN)) {
        fault = Some(Fault::Error(401, "unauthorized"));
    }
    if let Some(answer) = fault.as_ref().and_then(Fault::answer) {
        return answer;
    }
    let state = state.lock();
    let number = |key: &str, default| query.get(key).and_then(|text| text.parse::<usize>().ok()).unwrap_or(default);
    let (current, size) = (number("page", 1), number("per_page", 25).min(50));
    let (servers, more) = page(&state.servers.values().cloned().collect::<Vec<_>>(), current - 1, size, fault.as_ref());
    let pagination = json!({"page": current, "per_page": size, "next_page": more.then_some(current + 1), "total_entries": state.servers.len()});
    let limits = [("ratelimit-limit", "3600".to_owned()), ("ratelimit-remaining", state.remaining.to_string())];
    (limits, Json(json!({"servers": servers, "meta": {"pagination": pagination}}))).into_response()
}
