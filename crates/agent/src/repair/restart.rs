//! What a kubelet finds out only once it is starting for real, so that no rehearsal shows it. Any restart, a rollback's
//! too, brings in what has changed on the host since the kubelet started.

use std::fs;

use nodedrift_api::host::KubeletSettings;
use serde_json::Value;

use crate::{
    config::Config,
    error::{Error, Result},
    host::{kubelet_files, processes::Processes},
};

/// Flags override our drop-in, which overrides the other files.
pub(super) fn check(processes: &Processes, wanted: Option<&KubeletSettings>) -> Result<()> {
    let on_disk = kubelet_files::settings_at_restart(processes);
    let fails_on_swap = processes
        .kubelet_flag("--fail-swap-on")
        .map(|value| !value.starts_with(['f', 'F', '0']))
        .or_else(|| wanted?.fail_swap_on)
        .or_else(|| on_disk.get("failSwapOn")?.as_bool());
    let cpu_policy = processes
        .kubelet_flag("--cpu-manager-policy")
        .or_else(|| wanted?.cpu_manager_policy.as_deref())
        .or_else(|| on_disk.get("cpuManagerPolicy")?.as_str());

    let problem = if fails_on_swap == Some(true) && has_swap() {
        "failSwapOn would be true while the host has swap"
    } else if cpu_policy == Some("static") && !may_reserve_cpu(processes) {
        "cpuManagerPolicy static needs CPU in kubeReserved, systemReserved or reservedSystemCPUs"
    } else {
        return Ok(());
    };
    Err(Error::Other(format!("{problem}, so the kubelet would not start")))
}

fn has_swap() -> bool {
    fs::read_to_string("/proc/swaps").is_ok_and(|table| table.lines().count() > 1)
}

/// A file that cannot be read is for the rehearsal to report.
fn may_reserve_cpu(processes: &Processes) -> bool {
    let in_flag = |flag| processes.kubelet_flag(flag).is_some_and(|resources| resources.contains("cpu="));
    let in_files = |fields: Value| {
        [&fields["kubeReserved"]["cpu"], &fields["systemReserved"]["cpu"], &fields["reservedSystemCPUs"]]
            .iter()
            .any(|cpu| !cpu.is_null())
    };
    ["--kube-reserved", "--system-reserved"].into_iter().any(in_flag)
        || processes.kubelet_flag("--reserved-cpus").is_some()
        || kubelet_files::configuration(processes).map(Value::Object).is_none_or(in_files)
}

/// Whether the CPU manager's state file is of another policy than the kubelet's files name.
pub(super) fn is_cpu_state_stale(config: &Config, processes: &Processes) -> bool {
    let state = fs::read(config.kubelet.root_dir.join("cpu_manager_state")).unwrap_or_default();
    let state: Value = serde_json::from_slice(&state).unwrap_or_default();
    let on_disk = kubelet_files::settings_at_restart(processes);
    state.get("policyName").zip(on_disk.get("cpuManagerPolicy")).is_some_and(|(stored, next)| stored != next)
}
