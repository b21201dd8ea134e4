//! Starts the real Karpenter, built with its KWOK provider, that `KARPENTER_BIN` names.

use std::ffi::OsString;

use super::{Release, sizes};
use crate::{Cluster, Process, free_port};

pub(crate) fn binary() -> Option<OsString> {
    std::env::var_os("KARPENTER_BIN")
}

pub(super) fn release() -> Release {
    match std::env::var("KARPENTER_VERSION").as_deref() {
        Ok("1.2") => Release::V1_2,
        Ok("1.6.1") => Release::V1_6_1,
        Err(_) => Release::Newest,
        Ok(other) => panic!("KARPENTER_VERSION is {other}, and may be 1.2, 1.6.1, or unset for 1.12 and later"),
    }
}

pub(super) fn start(cluster: &Cluster, binary: OsString) -> Process {
    assert!(crate::upstream().is_some(), "a real Karpenter needs the real CRDs: set NODEDRIFT_UPSTREAM");
    // It listens on every address that there is, so there must be only loopback.
    let routes = std::fs::read_to_string("/proc/net/route").expect("this is Linux");
    assert!(
        routes.lines().count() <= 1,
        "a real Karpenter runs only in a network namespace: use `make test-karpenter`"
    );
    let mut command = cluster.command(binary);
    command.envs([
        ("METRICS_PORT", "0"),
        ("HEALTH_PROBE_PORT", "0"),
        ("SYSTEM_NAMESPACE", "default"),
        ("DISABLE_LEADER_ELECTION", "true"),
        ("FEATURE_GATES", "StaticCapacity=true"),
        // A node that a pending pod is meant for is left alone for twice this long.
        ("BATCH_MAX_DURATION", "5s"),
        ("INSTANCE_TYPES_FILE_PATH", &cluster.file("instance-types.json", sizes::catalogue().to_string())),
    ]);
    let mut process = Process::spawn(&mut command, cluster.dir().join(format!("karpenter-{}.log", free_port())));
    process.telling = true;
    process
}
