//! What the end-to-end tests, the demo and the benchmark stand on: a real control plane on loopback,
//! simulators of the clouds, of Karpenter and of kubelets, and builders for a fleet and its workloads.
//!
//! Trouble here is a broken test bed, so it panics.

mod admission;
mod api;
pub mod cloud;
mod cluster;
mod control;
mod controller;
mod crds;
pub mod expired;
mod fleet;
pub mod karpenter;
pub mod monitoring;
mod pki;
mod plane;
mod process;
mod proxy;
pub mod vm;
mod workloads;

use std::time::Duration;

pub use api::{Api, paths};
pub use cluster::{Cluster, NAMESPACE, SERVICE_ACCOUNT};
pub use controller::{Controller, Launcher};
pub use crds::{upstream, upstream_crd};
pub use fleet::{AKS, EC2, HCLOUD, HOST, KWOK, Kind, Machine, condition, is_true, name_of, pool};
pub use plane::Request;
pub use process::{Output, Process, free_port, isolated, repository, run, tool};
pub use proxy::{Link, Proxy};
use tokio::time::{Instant, sleep};
pub use workloads::Workload;

/// Only a bound on hanging: no test asserts a speed.
fn patience() -> Duration {
    // The real Karpenter says why an object is blocked at most once in two minutes, whatever the cause.
    Duration::from_mins(if karpenter::real::binary().is_some() { 5 } else { 2 })
}

/// Tries until `attempt` succeeds. Its last error is the panic's message.
pub async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + patience();
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(seen) => assert!(Instant::now() < deadline, "still, after {:?}: {seen}", patience()),
        }
        sleep(Duration::from_millis(100)).await;
    }
}

/// For [`eventually`]: `seen` is reported if the condition never holds.
pub fn holds(condition: bool, seen: impl std::fmt::Display) -> Result<(), String> {
    condition.then_some(()).ok_or_else(|| seen.to_string())
}

/// Gives something that must not happen its chance to.
pub async fn linger(seconds: f32) {
    sleep(Duration::from_secs_f32(seconds)).await;
}

/// Resolves on SIGINT or SIGTERM.
pub async fn interrupted() {
    use tokio::signal::unix::{SignalKind, signal};
    let [mut interrupt, mut terminate] =
        [SignalKind::interrupt(), SignalKind::terminate()].map(|kind| signal(kind).expect("signals can be caught"));
    tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
}
