//! `nodedrift status`, against fetching the same lists and throwing them away.

use std::time::{Duration, Instant};

use futures::{future::join_all, io};
use nodedrift_testkit::{AKS, paths};

use crate::{
    bench::Bench,
    gauges::{percentile, row, usage},
};

const ROUNDS: usize = 7;

pub async fn measure(Bench { cluster, binary, .. }: &Bench) {
    let classes = AKS.path();
    let lists = [paths::NODES, paths::CLAIMS, paths::POOLS, paths::POLICIES, paths::REVISIONS, &classes];
    let fetch = async |list| {
        // Whole and from the server's cache, which is the quickest way.
        let request = http::Request::get(format!("{list}?resourceVersion=0")).body(vec![]).expect("the path is valid");
        let body = cluster.client().request_stream(request).await.expect("the list begins");
        io::copy_buf(body, &mut io::sink()).await.expect("the list ends")
    };
    let (mut ours, mut bare, mut memory, mut bytes) = (Vec::new(), Vec::new(), 0.0_f64, 0);
    let mut cpu = Vec::new();
    for _ in 0..ROUNDS {
        let began = Instant::now();
        let used = usage(cluster, binary, &["status"], "").await;
        ours.push(began.elapsed());
        used.output.exits(0);
        cpu.push(Duration::from_secs_f64(used.cpu_seconds));
        memory = memory.max(used.mebibytes);

        let began = Instant::now();
        bytes = join_all(lists.map(&fetch)).await.iter().sum();
        bare.push(began.elapsed());
    }
    let [ours, cpu, bare] = [ours, cpu, bare].map(|times| percentile(&times, 50));
    row("`status`", format_args!("{ours:.2?}, {cpu:.2?} of CPU, in {memory:.0} MiB"));
    row(
        "The same lists fetched bare",
        format_args!("{bare:.2?} for {} MiB, so {:.2} times", bytes >> 20, ours.div_duration_f64(bare)),
    );
}
