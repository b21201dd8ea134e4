//! What the benchmark reads off a running controller.

use std::time::{Duration, Instant};

use nodedrift_testkit::{Controller, linger};

pub fn row(what: &str, figure: impl std::fmt::Display) {
    println!("{what:58}{figure}");
}

/// A process's user and system time, from the scheduler's own count.
pub fn cpu(process: u32) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{process}/task")).expect("this is Linux").flatten();
    let nanos = threads.filter_map(|thread| {
        std::fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
    });
    Duration::from_nanos(nanos.sum())
}

pub fn peak(controller: &Controller) -> String {
    format!("{:.1} MiB", f64::from(controller.memory("VmHWM")) / 1024.0)
}

/// How many writes of conditions and stamps have succeeded.
pub async fn written(controller: &Controller) -> usize {
    let metrics = controller.fetch("/metrics").await.expect("the controller serves metrics");
    let value = |purpose| {
        let series = format!("nodedrift_writes_total{{purpose=\"{purpose}\",result=\"ok\"}} ");
        metrics.lines().find_map(|line| line.strip_prefix(&series)?.parse::<usize>().ok())
    };
    value("condition").unwrap_or(0) + value("stamp").unwrap_or(0)
}

pub async fn until_written(controller: &Controller, count: usize) {
    let deadline = Instant::now() + Duration::from_mins(30);
    while written(controller).await < count {
        assert!(Instant::now() < deadline, "the controller did not finish");
        linger(0.25).await;
    }
}
