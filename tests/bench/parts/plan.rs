//! `nodedrift plan`, for an edit of a tenth of the classes and the pools.

use std::{path::PathBuf, time::Instant};

use nodedrift_testkit::{AKS, name_of, paths};
use serde_json::{Value, json};

use crate::{
    bench::Bench,
    gauges::{percentile, row, usage},
};

const ROUNDS: usize = 3;

async fn edited(bench: &Bench, path: &str, edit: impl Fn(&mut Value)) -> String {
    let objects = bench.cluster.list(path).await.into_iter().step_by(10).map(|mut object| {
        object["metadata"] = json!({"name": name_of(&object)});
        edit(&mut object["spec"]);
        object.to_string()
    });
    objects.collect()
}

/// `EARLIER` may name another release's binary to compare with.
pub async fn measure(bench: &Bench) {
    let taints = json!([{"key": "new", "effect": "NoSchedule"}]);
    let input = edited(bench, &AKS.path(), |spec| spec["maxPods"] = 99.into()).await
        + &edited(bench, paths::POOLS, |spec| spec["template"]["spec"]["taints"] = taints.clone()).await;
    let earlier = std::env::var_os("EARLIER").map(|binary| ("`plan` of the earlier release", PathBuf::from(binary)));
    for (what, binary) in [("`plan`", bench.binary.clone())].into_iter().chain(earlier) {
        let (mut times, mut memory) = (Vec::new(), 0.0_f64);
        for _ in 0..ROUNDS {
            let began = Instant::now();
            let used = usage(&bench.cluster, &binary, &["plan", "-f", "-"], &input).await;
            times.push(began.elapsed());
            used.output.exits(1);
            memory = memory.max(used.mebibytes);
        }
        row(what, format_args!("{:.2?}, in {memory:.0} MiB", percentile(&times, 50)));
    }
}
