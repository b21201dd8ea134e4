//! A provider that answers a trial at once, and knows nothing else. It is for where no Karpenter can run.

use http::Method;
use serde_json::{Value, json};

use super::{
    kubelets,
    snapshot::{is_deleting, items, path_of},
};
use crate::{Api, Kind, fleet::true_since_now, is_true, linger, name_of, paths};

/// What a claim gets.
#[derive(Clone, Copy)]
pub enum Machine {
    /// A Node of its own, with 8 cores, whose pods are Ready at once.
    Simulated,
    /// This Node, which has a real kubelet. It gets the claim's labels and taints.
    Real(&'static str),
}

/// It never returns.
pub async fn answer_trials(api: Api, classes: Kind, machine: Machine) {
    loop {
        // A conflict only means that the next round does it.
        round(&api, classes, machine).await.ok();
        linger(if let Machine::Real(_) = machine { 1.0 } else { 0.05 }).await;
    }
}

async fn round(api: &Api, classes: Kind, machine: Machine) -> Result<(), String> {
    let of_trials =
        async |path: &str| api.try_list(&format!("{path}?resourceVersion=0&labelSelector=nodedrift.dev/trial")).await;
    for class in of_trials(&classes.path()).await?.iter().filter(|class| !is_true(class, "Ready")) {
        let status = json!({"status": {"conditions": [true_since_now("Ready", "Ready")]}});
        api.try_patch(&classes.path(), &format!("{}/status", name_of(class)), &status).await?;
    }
    for claim in of_trials(paths::CLAIMS).await? {
        let node = if let Machine::Real(node) = machine { node } else { name_of(&claim) };
        if !is_true(&claim, "Launched") {
            launch(api, &claim, node, machine).await?;
        } else if let Machine::Simulated = machine {
            let pods = format!("{}?resourceVersion=0&fieldSelector=spec.nodeName%3D{node}", paths::ALL_PODS);
            for pod in api.try_list(&pods).await?.iter().filter(|pod| !is_true(pod, "Ready") && !is_deleting(pod)) {
                let status = json!({"status": kubelets::ready(pod)});
                api.request(Method::PATCH, &format!("{}/status", path_of(pod)), &status).await?;
            }
        }
    }
    Ok(())
}

async fn launch(api: &Api, claim: &Value, name: &str, machine: Machine) -> Result<(), String> {
    let mut node = json!({
        "metadata": {"name": name, "labels": claim["metadata"]["labels"]},
        "spec": {"taints": items(&claim["spec"]["taints"]), "unschedulable": null},
    });
    if let Machine::Real(_) = machine {
        api.try_patch(paths::NODES, name, &node).await?;
    } else {
        let size = json!({"cpu": "8", "memory": "32Gi", "pods": "110"});
        node["status"] = json!({"allocatable": size, "conditions": [true_since_now("Ready", "KubeletReady")]});
        api.try_create(paths::NODES, &node).await?;
    }
    let conditions = ["Launched", "Registered", "Initialized"].map(|kind| true_since_now(kind, kind));
    let status = json!({"status": {"nodeName": name, "conditions": conditions}});
    api.try_patch(paths::CLAIMS, &format!("{}/status", name_of(claim)), &status).await.map(drop)
}
