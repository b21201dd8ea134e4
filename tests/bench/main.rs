//! `make bench`: the release binary against a real API server. docs/contributing/performance.md has the method.

mod bench;
mod gauges;
mod parts;
mod world;

use std::{fs, path::Path, str::FromStr};

use rustix::process::{Pid, Signal, kill_process};

use crate::{bench::Bench, parts::Part, world::Shape};

const USAGE: &str = "usage: bench NODEDRIFT fleet NODES PODS_PER_NODE [PART...], with at least 200 nodes
       bench NODEDRIFT karpenter NODES
       bench NODEDRIFT plan MIB... [SHAPE...]";

fn parse<T: FromStr>(word: &str) -> T {
    word.parse().unwrap_or_else(|_| panic!("cannot use {word:?}\n{USAGE}"))
}

/// A release build does not unwind, so nothing else would stop our children or remove their files after a panic.
fn clean_up_on_panic(scratch: &Path) {
    let (report, scratch) = (std::panic::take_hook(), scratch.to_owned());
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        let children = fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
        for child in children.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?)) {
            kill_process(child, Signal::KILL).ok();
        }
        fs::remove_dir_all(&scratch).ok();
    }));
}

async fn run(arguments: &[&str]) {
    let [binary, subject, rest @ ..] = arguments else { panic!("{USAGE}") };
    let binary = std::path::absolute(binary).expect(USAGE);
    let start = async || {
        let cluster = nodedrift_testkit::Cluster::start(&binary, &[]).await;
        clean_up_on_panic(cluster.dir());
        cluster
    };
    match (*subject, rest) {
        ("fleet", [nodes, pods, parts @ ..]) => {
            let shape = Shape { nodes: parse(nodes), pods_per_node: parse(pods) };
            assert!(shape.nodes >= 200, "{USAGE}");
            let parts: Vec<Part> = parts.iter().map(|part| parse(part)).collect();
            parts::run(Bench::new(start().await, binary.clone(), shape).await, &parts).await;
        }
        ("karpenter", [nodes]) => parts::real_karpenter::run(start().await, parse(nodes)).await,
        ("plan", words) => {
            let (sizes, words): (Vec<&str>, _) = words.iter().partition(|word| word.parse::<usize>().is_ok());
            let sizes: Vec<_> = sizes.into_iter().map(parse).collect();
            parts::inputs::run(&start().await, &binary, &sizes, &words).await;
        }
        _ => panic!("{USAGE}"),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    // Dropping the benchmark is what stops its processes.
    tokio::select! { () = Box::pin(run(&arguments)) => {}, () = nodedrift_testkit::interrupted() => {} }
}
