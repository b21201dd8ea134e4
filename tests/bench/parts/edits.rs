//! From a change to the condition that shows it, in a calm fleet and in one that is being marked.

use std::time::Instant;

use nodedrift_testkit::{AKS, Controller, linger};
use serde_json::json;

use crate::{
    bench::Bench,
    gauges::{cpu, row, spread},
    world::fleet::{CLASSES, EDITED_DISK, SMALL},
};

pub async fn small_class(bench: &Bench) {
    let Bench { cluster, world, .. } = bench;
    let (name, mut times) = (world.name(world.shape.nodes), Vec::new());
    for size in 200..220 {
        let began = Instant::now();
        cluster.edit_class(AKS, SMALL, json!({"osDiskSizeGB": size})).await;
        times.push(world.verdicts.of(&name, "True").await - began);
        bench.resize_disk(SMALL, 128).await;
        world.verdicts.of(&name, "False").await;
        linger(0.7).await;
    }
    row("A one-node class is edited, until its condition", spread(&times));
}

/// Edits every class but the first, and meanwhile changes the kubelets of the first.
pub async fn fleet_wide(bench: &Bench, controller: &Controller) {
    let Bench { cluster, world, .. } = bench;
    let (writes, used, began) = (cluster.writes().len(), cpu(controller.id()), Instant::now());
    // New nodes have the new spec, so only those that are still there count.
    let seats = (0..world.shape.nodes).filter(|seat| seat % CLASSES != 0);
    let edited: std::collections::HashSet<_> = seats.map(|seat| world.name(seat)).collect();
    let marking = async {
        for class in 1..CLASSES {
            bench.resize_disk(&format!("class-{class}"), EDITED_DISK).await;
        }
        world.verdicts.of_all("True", |claim| edited.contains(claim)).await - began
    };
    let mut times = Vec::new();
    let changing = async {
        for name in (0..world.shape.nodes).step_by(CLASSES).map(|seat| world.name(seat)).cycle() {
            for (version, status) in [(&cluster.old_version(), "True"), (&cluster.version, "False")] {
                // From the server's answer, since it is slow to take the kubelet's write as well.
                cluster.set_kubelet(&name, version).await;
                let changed = Instant::now();
                times.push(world.verdicts.of(&name, status).await.saturating_duration_since(changed));
            }
        }
    };
    let took = tokio::select! { took = marking => took, () = changing => unreachable!("it cycles") };
    let used = cpu(controller.id()).saturating_sub(used);
    row("A fleet-wide edit, until all are marked", format_args!("{took:.1?}, {used:.2?} of CPU"));
    row("A kubelet changes meanwhile, until its condition", spread(&times));
    let writes = cluster.writes().split_off(writes);
    let count = |resource| writes.iter().filter(|write| write.resource == resource).count();
    row(
        "Writes for both",
        format_args!("{} of status, {} Events, {} in all", count("nodeclaims/status"), count("events"), writes.len()),
    );
}
