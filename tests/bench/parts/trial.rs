//! `nodedrift try`, where the launch takes no time and there is no soak, so that all the time is its own.

use std::{collections::BTreeSet, time::Instant};

use nodedrift_testkit::{
    AKS,
    karpenter::instant::{Machine, answer_trials},
    paths,
};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::{
    bench::Bench,
    gauges::{percentile, row, usage},
};

const ROUNDS: usize = 3;

/// The fleet's pods have owners only in name.
async fn add_deployments(bench: &Bench) {
    let (shape, cluster) = (bench.world.shape, &bench.cluster);
    let (mut namespaces, mut apps) = (BTreeSet::new(), BTreeSet::new());
    let spec = cluster.list(&format!("{}?limit=1", paths::ALL_PODS)).await[0]["spec"].take();
    for (_, pod) in (0..shape.nodes).flat_map(|seat| bench.world.pods_in(seat)) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (namespace, app) = (text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["labels"]["app"]));
        if !app.starts_with("app-") || !apps.insert(app.clone()) {
            continue;
        }
        if namespaces.insert(namespace.clone()) {
            cluster.create("/api/v1/namespaces", json!({"metadata": {"name": namespace}})).await;
        }
        let template = json!({"metadata": {"labels": {"app": app}}, "spec": spec});
        let spec = json!({"selector": {"matchLabels": {"app": app}}, "template": template});
        let deployments = format!("/apis/apps/v1/namespaces/{namespace}/deployments");
        cluster.create(&deployments, json!({"metadata": {"name": app}, "spec": spec})).await;
    }
}

pub async fn measure(bench: &Bench) {
    add_deployments(bench).await;
    let mut provider = JoinSet::new();
    provider.spawn(answer_trials(bench.cluster.api.clone(), AKS, Machine::Simulated));
    let class = AKS.object("class-0", &json!({"osDiskSizeGB": 256})).to_string();
    let arguments = ["try", "-f", "-", "--pool", "pool-0", "--soak", "0s", "--yes", "-o", "json"];
    let (mut times, mut memory, mut copies) = (Vec::new(), 0.0_f64, String::new());
    for _ in 0..ROUNDS {
        let began = Instant::now();
        let used = usage(&bench.cluster, &bench.binary, &arguments, &class).await;
        times.push(began.elapsed());
        let report: Value = used.output.exits(0).parse().expect("it is JSON");
        (memory, copies) = (memory.max(used.mebibytes), report["items"][0]["checks"][2]["message"].to_string());
    }
    row(
        "`try`, with an instant launch and no soak",
        format_args!("{:.2?}, in {memory:.0} MiB", percentile(&times, 50)),
    );
    row("Its copies", copies);
}
