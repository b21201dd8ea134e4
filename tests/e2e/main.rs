//! The real binary against a real API server. One test binary, since each costs a link.
#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod cli;
mod cloud;
mod connections;
mod controller;
mod faults;
mod host;
mod install;
mod lists;
mod manual;
mod rollout;
mod trial;
mod upstream;
mod vm;

use nodedrift_testkit::{Cluster, Kind};

const BINARY: &str = env!("CARGO_BIN_EXE_nodedrift");
const OURS: &str = "nodedrift.dev/Drifted";
/// A kind that has no profile.
const TOY: Kind = Kind { group: "example.com", version: "v1", kind: "ToyNodeClass", plural: "toynodeclasses" };

/// With Karpenter's CRDs and the chart's defaults.
async fn cluster() -> Cluster {
    Cluster::start(BINARY, &[]).await
}

/// A command that needs no cluster.
fn offline(arguments: &[&str]) -> std::process::Command {
    let mut command = nodedrift_testkit::isolated(BINARY, "/nonexistent".as_ref());
    command.args(arguments);
    command
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
