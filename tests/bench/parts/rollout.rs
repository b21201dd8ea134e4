//! A rollout in every pool at once. A few more policies replace their nodes one by one, which shows how long each
//! waits for the one before.

use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use nodedrift_testkit::{Controller, Request, eventually, holds, linger, paths};
use serde_json::{Value, json};

use crate::{
    bench::Bench,
    gauges::{load, row, spread},
    world::fleet::{EDITED_DISK, SMALL, is_original, is_serial},
};

async fn remediate(bench: &Bench, policy: &str, at_once: Value) {
    let gate = bench.world.heeds_gates.load(Ordering::Relaxed);
    let spec = json!({"action": "Remediate", "karpenter": {"gate": gate}, "rollout": {"maxUnavailable": at_once, "canary": {"nodes": 0}}});
    bench.cluster.patch(paths::POLICIES, policy, json!({"spec": spec})).await;
}

fn done(bench: &Bench) -> usize {
    bench.world.replacements.lock().values().map(|replacements| replacements.done.len()).sum()
}

/// From a serial policy's node being done until the next was handed over.
struct Gap {
    policy: String,
    next: String,
    took: Duration,
    /// Until Karpenter could start on it, which under the gate takes two more writes.
    until_start: Duration,
}

fn gaps(bench: &Bench, since: Instant) -> Vec<Gap> {
    let mut gaps = Vec::new();
    for (policy, it) in bench.world.replacements.lock().iter().filter(|(policy, _)| is_serial(policy)) {
        let next = it.handed_over.iter().zip(&it.started).skip(1);
        for (done, ((at, next), start)) in it.done.iter().zip(next).filter(|(done, _)| **done > since) {
            let [took, until_start] = [at, start].map(|then| then.saturating_duration_since(*done));
            gaps.push(Gap { policy: policy.clone(), next: next.clone(), took, until_start });
        }
    }
    gaps
}

/// Also without the time that the API server took over the two writes of each start, by its audit log.
fn show_gaps(bench: &Bench, when: &str, gaps: &[Gap]) {
    let writes = bench.cluster.writes();
    let rest = gaps.iter().map(|gap| {
        let is_hand_off = |write: &Request| write.resource == "nodeclaims" && write.name == gap.next;
        let hand_off = writes.iter().rposition(is_hand_off).expect("it was handed over");
        let status = writes[..hand_off].iter().rfind(|write| write.name == gap.policy).expect("it has a slot");
        gap.took.saturating_sub(status.took + writes[hand_off].took)
    });
    let whole: Vec<_> = gaps.iter().map(|gap| gap.took).collect();
    row(&format!("A node is done, until the next is handed over: {when}"), spread(&whole));
    row("That, less the API server's time for the two writes", spread(&rest.collect::<Vec<_>>()));
    let starts: Vec<_> = gaps.iter().map(|gap| gap.until_start).collect();
    row("A node is done, until no gate and no hold keeps the next", spread(&starts));
}

/// In each of a few policies, crashes a pod on a node that is done. Times until the controller has seen that, and until the
/// halt is stored.
async fn crashes(bench: &Bench) -> (Vec<Duration>, Vec<Duration>) {
    let replacements = bench.world.replacements.lock().clone();
    let wide = replacements.iter().filter(|(policy, _)| !is_serial(policy));
    let seats = wide.filter_map(|(policy, it)| Some((policy, it.last_seat?)));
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

    let (serial, wide): (Vec<_>, Vec<_>) = shape.names(|home| home.team).into_iter().partition(|team| is_serial(team));
    let began = Instant::now();
    for team in &serial {
        remediate(bench, team, 1.into()).await;
        // So that their nodes do not end together.
        linger(6.0).await;
    }
    for count in 1..=10 {
        eventually(async || holds(gaps(bench, began).len() >= count, "no further node is handed over")).await;
    }
    show_gaps(bench, "one at a time", &gaps(bench, began));

    for team in wide.iter().filter(|team| *team != SMALL) {
        remediate(bench, team, "20%".into()).await;
    }
    // Until nodes finish as fast as they start.
    linger(60.0).await;
    let (began, before) = (Instant::now(), done(bench));
    row("CPU while 20% of every policy's nodes are in progress", load(controller, 90.0).await);
    let policies = bench.cluster.list(paths::POLICIES).await;
    let in_progress: u64 = policies.iter().filter_map(|policy| policy["status"]["inProgress"].as_u64()).sum();
    row("Nodes done meanwhile, and in progress at the end", format_args!("{}, {in_progress}", done(bench) - before));
    let gaps = gaps(bench, began);
    let (seen, stored) = crashes(bench).await;
    show_gaps(bench, "meanwhile", &gaps);
    row("A pod crashes on a new node, until the controller halts", spread(&seen));
    row("A pod crashes on a new node, until the halt is stored", spread(&stored));
}
