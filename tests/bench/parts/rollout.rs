//! A rollout in every pool at once. One more policy replaces its nodes one by one, which shows how long each waits
//! for the one before.

use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use nodedrift_testkit::{Controller, eventually, holds, linger, paths};
use serde_json::{Value, json};

use crate::{
    bench::Bench,
    gauges::{load, row, spread},
    world::{
        Replacements,
        fleet::{EDITED_DISK, SERIAL, SMALL, is_original},
    },
};

async fn remediate(bench: &Bench, policy: &str, at_once: Value) {
    let gate = bench.world.heeds_gates.load(Ordering::Relaxed);
    let spec = json!({"action": "Remediate", "karpenter": {"gate": gate}, "rollout": {"maxUnavailable": at_once, "canary": {"nodes": 0}}});
    bench.cluster.patch(paths::POLICIES, policy, json!({"spec": spec})).await;
}

fn serial(bench: &Bench) -> Replacements {
    bench.world.replacements.lock().get(SERIAL).cloned().unwrap_or_default()
}

fn done(bench: &Bench) -> usize {
    bench.world.replacements.lock().values().map(|replacements| replacements.done.len()).sum()
}

/// Leaves out the first `skipped` nodes.
fn gaps(bench: &Bench, skipped: usize) -> String {
    let Replacements { handed_over, done, .. } = serial(bench);
    let gaps = done.iter().zip(&handed_over[1..]).map(|(done, next)| next.saturating_duration_since(*done));
    spread(&gaps.skip(skipped).collect::<Vec<_>>())
}

/// In each of a few policies, crashes a pod on a node that is done. Times until the controller has seen that, and until the
/// halt is stored.
async fn crashes(bench: &Bench) -> (Vec<Duration>, Vec<Duration>) {
    let replacements = bench.world.replacements.lock().clone();
    let seats = replacements.iter().filter_map(|(policy, it)| Some((policy, it.last_seat?)));
    // Churn must leave them alone, since a crash on a node that is leaving halts nothing.
    let seats: Vec<_> = seats.filter(|(_, seat)| bench.world.take(*seat)).take(10).collect();
    let (mut seen, mut stored) = (Vec::new(), Vec::new());
    for (policy, seat) in seats {
        bench.world.crash(seat).await;
        let (began, at) = (Instant::now(), Timestamp::now());
        let halted = bench.cluster.until(paths::POLICIES, policy, |policy| policy["status"]["phase"] == "Halted").await;
        stored.push(began.elapsed());
        let decided = halted["status"]["rollout"]["halt"]["at"].as_str().and_then(|at| at.parse().ok());
        seen.push(at.duration_until(decided.expect("a halt has a time")).unsigned_abs());
    }
    (seen, stored)
}

pub async fn measure(bench: &Bench, controller: &Controller) {
    let shape = bench.world.shape;
    for class in shape.names(|home| home.class) {
        bench.resize_disk(&class, EDITED_DISK).await;
    }
    // Churn goes on, and the nodes that it brings may have the new spec.
    bench.world.verdicts.of_all("True", is_original).await;

    remediate(bench, SERIAL, 1.into()).await;
    for count in 1..=6 {
        eventually(async || holds(serial(bench).handed_over.len() >= count, "no further node is handed over")).await;
    }
    row("A node is done, until the next is handed over: one rollout", gaps(bench, 0));

    for team in shape.names(|home| home.team).iter().filter(|team| ![SERIAL, SMALL].contains(&team.as_str())) {
        remediate(bench, team, "20%".into()).await;
    }
    // Until nodes finish as fast as they start.
    linger(60.0).await;
    let (skipped, before) = (serial(bench).done.len(), done(bench));
    row("CPU while 20% of every policy's nodes are in progress", load(controller, 90.0).await);
    let policies = bench.cluster.list(paths::POLICIES).await;
    let in_progress: u64 = policies.iter().filter_map(|policy| policy["status"]["inProgress"].as_u64()).sum();
    row("Nodes done meanwhile, and in progress at the end", format_args!("{}, {in_progress}", done(bench) - before));
    row("A node is done, until the next is handed over: meanwhile", gaps(bench, skipped));
    let (seen, stored) = crashes(bench).await;
    row("A pod crashes on a new node, until the controller halts", spread(&seen));
    row("A pod crashes on a new node, until the halt is stored", spread(&stored));
}
