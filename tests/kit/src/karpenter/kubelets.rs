//! Says what kubelets would say of their Nodes and pods. No container ever runs.

use http::Method;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    Ailment, Size, World,
    snapshot::{Snapshot, conditions_with, has_finished, is_deleting, is_owned_by, path_of},
};
use crate::{Api, fleet::true_since_now, free_port, is_true, name_of, paths};

/// A conflict or an outage only means that the next round does it.
pub(super) async fn round(api: &Api, seen: &Snapshot, world: &Mutex<World>) {
    for node in seen.nodes.iter().filter(|node| node["status"]["conditions"].is_null()) {
        let status = boot(node, &mut world.lock());
        if let Some(status) = status {
            api.try_patch(paths::NODES, &format!("{}/status", name_of(node)), &json!({"status": status})).await.ok();
        }
    }
    for pod in seen.pods.iter().filter(|pod| is_true(seen.node(&pod["spec"]["nodeName"]), "Ready")) {
        tend(api, (pod, seen.node(&pod["spec"]["nodeName"])), world).await.ok();
    }
}

fn is_fatal(node: &Value, world: &World) -> bool {
    world.fatal_label.is_some_and(|label| !node["metadata"]["labels"][label].is_null())
}

/// A new Node's first status.
fn boot(node: &Value, world: &mut World) -> Option<Value> {
    if world.sick_nodes {
        return None;
    }
    let is_fatal = is_fatal(node, world) && world.victims.is_none();
    if let Some(ailment) = world.new_nodes_ail.or(is_fatal.then_some(Ailment::Crashing)) {
        world.ailing_pods.insert(name_of(node).to_owned(), ailment);
    }
    Some(json!({
        "nodeInfo": {"kubeletVersion": world.kubelet},
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        // So that a request for a log finds nothing, whatever else runs on this machine.
        "daemonEndpoints": {"kubeletEndpoint": {"Port": free_port()}},
        "capacity": Size::of(node).capacity(),
        "allocatable": Size::of(node).allocatable(),
        "conditions": [true_since_now("Ready", "KubeletReady")],
    }))
}

async fn tend(api: &Api, (pod, node): (&Value, &Value), world: &Mutex<World>) -> Result<(), String> {
    let (path, metadata) = (path_of(pod), &pod["metadata"]);
    if is_deleting(pod) {
        // By UID, since a StatefulSet's next pod has the same name.
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
        api.request(Method::DELETE, &path, &options).await?;
    } else if !has_finished(pod) {
        world.lock().started_pods.insert(metadata["uid"].to_string());
        let wanted = State::next(pod, node, &world.lock());
        if State::of(pod) != Some(wanted) {
            let patch =
                json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": wanted.status(pod)});
            api.try_patch(&path, "status", &patch).await?;
        }
    }
    Ok(())
}

pub(super) fn ready(pod: &Value) -> Value {
    State::Ready.status(pod)
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ready,
    Ailing(Ailment),
    Succeeded,
}

impl State {
    /// `None` until the pod has started.
    fn of(pod: &Value) -> Option<Self> {
        if pod["status"]["phase"] != "Running" {
            None
        } else if is_true(pod, "Ready") {
            Some(Self::Ready)
        } else if pod["status"]["containerStatuses"][0]["state"]["waiting"].is_object() {
            Some(Self::Ailing(Ailment::Crashing))
        } else {
            Some(Self::Ailing(Ailment::Unready))
        }
    }

    fn next(pod: &Value, node: &Value, world: &World) -> Self {
        let names = [&pod["metadata"]["name"], &pod["metadata"]["labels"]["app"], &pod["spec"]["nodeName"]];
        let victim = world.victims.filter(|(part, _)| is_fatal(node, world) && name_of(pod).contains(part));
        let named = names.iter().find_map(|name| world.ailing_pods.get(name.as_str()?).copied());
        if let Some(ailment) = named.or(victim.map(|(_, ailment)| ailment)) {
            Self::Ailing(ailment)
        } else if is_owned_by(pod, "Job") && Self::of(pod) == Some(Self::Ready) && !world.endless_jobs {
            Self::Succeeded
        } else {
            Self::Ready
        }
    }

    fn status(self, pod: &Value) -> Value {
        let now = format!("{:.0}", Timestamp::now());
        let (phase, state, restarts) = match self {
            Self::Ailing(Ailment::Rejected) => {
                return json!({"phase": "Failed", "reason": "SysctlForbidden", "startTime": now});
            }
            Self::Ailing(Ailment::Failing) => {
                ("Failed", json!({"terminated": {"exitCode": 1, "reason": "Error", "finishedAt": now}}), 0)
            }
            Self::Ready | Self::Ailing(Ailment::Unready) => ("Running", json!({"running": {"startedAt": now}}), 0),
            Self::Ailing(Ailment::Crashing) => ("Running", json!({"waiting": {"reason": "CrashLoopBackOff"}}), 5),
            Self::Succeeded => ("Succeeded", json!({"terminated": {"exitCode": 0, "finishedAt": now}}), 0),
        };
        let mut ready = true_since_now("Ready", "");
        if self != Self::Ready {
            ready["status"] = "False".into();
        }
        let container = json!({
            "name": pod["spec"]["containers"][0]["name"], "image": "none", "imageID": "",
            "ready": self == Self::Ready, "state": state, "restartCount": restarts,
        });
        json!({
            "phase": phase,
            "startTime": pod["status"]["startTime"].as_str().unwrap_or(&now),
            "conditions": conditions_with(pod, "Ready", Some(ready)),
            "containerStatuses": [container],
        })
    }
}
