//! What is measured. The parts of the fleet's benchmark share one controller, so that its peak memory covers them all.

mod edits;
mod failover;
mod first_start;
pub mod inputs;
mod plan;
pub mod real_karpenter;
mod rollout;
mod status;
mod trial;

use std::sync::atomic::Ordering;

use nodedrift_testkit::linger;

use crate::{
    bench::Bench,
    gauges::{load, memory, peak, row},
};

#[derive(Clone, Copy, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Part {
    Floor,
    Rest,
    Status,
    Plan,
    Try,
    Failover,
    Edits,
    Rollout,
    /// Runs the rollout under the gate. Only if it is chosen.
    Gate,
}

/// Runs the chosen parts, or else all.
pub async fn run(mut bench: Bench, chosen: &[Part]) {
    let wants = |part| chosen.is_empty() || chosen.contains(&part);
    let (mut controller, took) = first_start::measure(&bench).await;
    if wants(Part::Floor) {
        controller.stop().await;
        first_start::floor(&bench, took).await;
        controller = bench.start().await;
    }
    if wants(Part::Failover) {
        controller = failover::takeovers(&bench, controller).await;
        failover::server_restart(&mut bench).await;
    }
    if wants(Part::Rest) {
        let writes = bench.cluster.quiet().await.len();
        row("CPU with heartbeats and pool updates", load(&controller, 60.0).await);
        row("Memory after that", memory(&controller, "VmRSS"));
        row("Writes meanwhile", bench.cluster.writes().len() - writes);
    }
    if wants(Part::Status) {
        status::measure(&bench).await;
    }
    if wants(Part::Plan) {
        plan::measure(&bench).await;
    }
    if wants(Part::Try) {
        trial::measure(&bench).await;
    }

    bench.activity.spawn(bench.world.clone().churn());
    if wants(Part::Rest) {
        linger(30.0).await;
        row("CPU with churn as well", load(&controller, 60.0).await);
    }
    if wants(Part::Edits) {
        edits::small_class(&bench).await;
        edits::fleet_wide(&bench, &controller).await;
        row("Peak memory so far", peak(&controller));
    }
    if wants(Part::Rollout) {
        bench.world.heeds_gates.store(chosen.contains(&Part::Gate), Ordering::Relaxed);
        rollout::measure(&bench, &controller).await;
    }
    row("Peak memory", peak(&controller));
}
