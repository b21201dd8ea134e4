//! Has the kubelet that a repair would start read the running one's flags and the configuration to come.
//!
//! A kubelet has no dry run. But it validates its flags and its configuration first, and sets up TLS next, before it
//! touches the host. So it is given a TLS version that does not exist: if that is its complaint, it had no other.

use std::{fs, io, os::unix::fs::symlink, path::Path, process::Stdio, time::Duration};

use serde_json::Value;
use tokio::process::Command;
use tracing::warn;

use super::{
    journal::Work,
    paths::{Binaries, DropIns, Owner},
};
use crate::{
    config::Config,
    error::{Doing, Error, Result},
    host::{kubelet_files, processes::Processes},
};

const MARK: &str = "nodedrift-rehearsal";
const DEAD_ENDS: [&str; 4] = [
    // Without these two it might make itself a certificate.
    "--tls-cert-file=/dev/null",
    "--tls-private-key-file=/dev/null",
    "--tls-min-version=nodedrift-rehearsal",
    // Should a later kubelet get past TLS, it takes this lock before anything else, and cannot.
    "--lock-file=/dev/null/nodedrift-rehearsal",
];
const TIMEOUT: Duration = Duration::from_mins(3);

/// Fails only on the kubelet's own word. If the rehearsal tells nothing, the rollback is still there.
pub(super) async fn run(config: &Config, work: &Work, owner: Owner) -> Result<()> {
    let (processes, binaries) = (Processes::read(), Binaries::of(config, owner));
    let Some(running) = processes.find("kubelet") else {
        warn!("no process is named kubelet, so its flags are not tried");
        return Ok(());
    };
    let mut command = Command::new(if work.install.is_some() { &binaries.staged } else { &binaries.live });
    // Under another name, so that it is never taken for the running kubelet.
    command.arg0(MARK).args(&running.arguments).args(DEAD_ENDS).current_dir(processes.kubelet_directory());

    let scratch = config.state_dir.join(format!("{}trial", owner.prefix()));
    if let Some(drop_in) = work.drop_in.as_ref().filter(|_| processes.kubelet_path("--config-dir").is_some()) {
        lay_out(config, drop_in, &scratch).doing(format_args!("write {}", scratch.display()))?;
        command.arg("--config-dir").arg(&scratch);
    }
    let output = tokio::time::timeout(TIMEOUT, command.stdin(Stdio::null()).kill_on_drop(true).output()).await;
    fs::remove_dir_all(&scratch).ok();
    let output = output.doing("finish the rehearsal of the kubelet")?.doing("run the rehearsal of the kubelet")?;

    let version = work.install.as_ref().unwrap_or(&work.old_version);
    match complaint(&String::from_utf8_lossy(&output.stderr)) {
        Some(complaint) if complaint.contains(MARK) => Ok(()),
        Some(complaint) => {
            let complaint =
                complaint.replace(&*scratch.to_string_lossy(), &config.kubelet.drop_in_dir.to_string_lossy());
            Err(Error::Other(format!("kubelet {version} {}", explain(&complaint, config, &processes))))
        }
        None => {
            warn!(version, status = %output.status, "the rehearsal does not tell whether the kubelet would start");
            Ok(())
        }
    }
}

/// The drop-ins as they will be. The others are links, so that no secret of theirs is copied.
fn lay_out(config: &Config, drop_in: &Value, scratch: &Path) -> io::Result<()> {
    let (directory, ours) = (&config.kubelet.drop_in_dir, DropIns::of(config).live);
    let stand_in = |file: &Path| scratch.join(file.strip_prefix(directory).unwrap_or(file));
    fs::remove_dir_all(scratch).ok();
    fs::create_dir_all(scratch)?;
    for file in kubelet_files::drop_ins(directory).iter().filter(|file| **file != ours) {
        let link = stand_in(file);
        fs::create_dir_all(link.parent().unwrap_or(scratch))?;
        symlink(file, link)?;
    }
    fs::write(stand_in(&ours), drop_in.to_string())
}

/// Why the kubelet ended, in either of its log formats. An unknown feature gate makes it panic.
fn complaint(log: &str) -> Option<String> {
    log.lines().rev().find_map(|line| {
        if let Some((_, quoted)) = line.split_once(r#""command failed" err="#) {
            Some(serde_json::from_str(quoted).unwrap_or_else(|_| quoted.to_owned()))
        } else if let Some(cause) = line.strip_prefix("panic: ") {
            Some(cause.to_owned())
        } else {
            let entry = serde_json::from_str::<Value>(line).ok().filter(|entry| entry["msg"] == "command failed")?;
            entry["err"].as_str().map(str::to_owned)
        }
    })
}

/// Never repeats a flag's value or a file's text, since either may hold a secret.
fn explain(complaint: &str, config: &Config, processes: &Processes) -> String {
    let word_after = |lead: &str| {
        let (_, rest) = complaint.rsplit_once(lead)?;
        rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').find(|word| !word.is_empty())
    };
    let place = |name: &str| match kubelet_files::that_sets(name, config, processes) {
        Some(file) => format!("which is set in {}", file.display()),
        None => "which the running kubelet was started with".to_owned(),
    };
    let refused_flag = complaint.split("\" for \"").nth(1).and_then(|rest| Some(rest.split_once("\" flag")?.0));
    if let Some(flag) = word_after("unknown flag: ") {
        format!("has no flag {flag}, {}; remove it and restart the kubelet", place(flag))
    } else if let Some(gate) = word_after("unrecognized feature gate: ") {
        format!("has no feature gate {gate}, {}; remove it and restart the kubelet", place(gate))
    } else if let Some(flag) = refused_flag {
        format!("refuses the value of {flag}, {}; change it and restart the kubelet", place(flag))
    } else {
        let quotes_from =
            [", path: &", " in '", "unknown command"].iter().filter_map(|lead| complaint.find(lead)).min();
        format!("would not start: {:.400}", &complaint[..quotes_from.unwrap_or(complaint.len())])
    }
}
