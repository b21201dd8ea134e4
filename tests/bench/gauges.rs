//! What the benchmark reads off processes, and how it prints that.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use nodedrift_testkit::{Cluster, Controller, Output, linger, run};

pub fn row(what: &str, figure: impl std::fmt::Display) {
    println!("{what:66}{figure}");
}

/// A process's user and system time, from the scheduler's own count.
pub fn cpu(process: u32) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{process}/task")).expect("this is Linux").flatten();
    let nanos = threads.filter_map(|thread| {
        std::fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
    });
    Duration::from_nanos(nanos.sum())
}

/// What the controller takes of one core over the next seconds.
pub async fn load(controller: &Controller, seconds: f32) -> String {
    let (used, began) = (cpu(controller.id()), Instant::now());
    linger(seconds).await;
    format!("{:.1}% of a core", cpu(controller.id()).saturating_sub(used).div_duration_f64(began.elapsed()) * 100.0)
}

pub fn memory(controller: &Controller, field: &str) -> String {
    format!("{:.1} MiB", f64::from(controller.memory(field)) / 1024.0)
}

pub fn peak(controller: &Controller) -> String {
    memory(controller, "VmHWM")
}

pub fn percentile(times: &[Duration], percent: usize) -> Duration {
    let mut times = times.to_vec();
    times.sort();
    times[(times.len() * percent).div_ceil(100) - 1]
}

pub fn spread(times: &[Duration]) -> String {
    if times.is_empty() {
        return "none".to_owned();
    }
    let [median, p99, worst] = [50, 99, 100].map(|percent| percentile(times, percent).as_millis());
    format!("median {median} ms, 99th percentile {p99} ms, worst {worst} ms, of {}", times.len())
}

pub struct Usage {
    pub output: Output,
    pub mebibytes: f64,
    pub cpu_seconds: f64,
}

/// Runs a command under GNU time.
pub async fn usage(cluster: &Cluster, binary: &Path, arguments: &[&str], input: &str) -> Usage {
    let mut command = cluster.command("time");
    command.args(["--quiet", "--format=%M %U %S"]).arg(binary).args(arguments);
    let output = run(command, input).await;
    let figures = output.stderr.lines().last().unwrap_or_default().split(' ').filter_map(|figure| figure.parse().ok());
    let [kibibytes, user, system]: [f64; 3] = figures.collect::<Vec<_>>().try_into().expect("GNU time ran");
    Usage { output, mebibytes: kibibytes / 1024.0, cpu_seconds: user + system }
}
