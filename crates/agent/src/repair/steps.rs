//! What each step does to the host. Each is safe to run again after a crash, wherever it was cut short.

use std::path::Path;

use nodedrift_api::agent::Request;

use super::{
    confirm::confirm,
    journal::Work,
    paths::{Binaries, DropIns, Owner},
    prepare, rehearsal,
    state::RepairStep,
};
use crate::{
    config::Config,
    error::Result,
    host::{files, service},
};

/// The preflight fills in `work`, and the other steps follow it.
pub(super) async fn run(step: RepairStep, config: &Config, request: &Request, work: &mut Work) -> Result<()> {
    let (binaries, drop_ins) = (Binaries::of(config, Owner::Agent), DropIns::of(config));
    match step {
        RepairStep::Preflight => *work = prepare::inspect(config, request, Owner::Agent).await?,
        RepairStep::Download => {
            prepare::fetch(config, work, Owner::Agent).await?;
            rehearsal::run(config, work, Owner::Agent).await?;
        }
        RepairStep::Backup => back_up(&binaries, &drop_ins)?,
        RepairStep::Stop => service::stop(config).await?,
        RepairStep::Install => {
            // If the staged file is gone, this step had got that far before a crash.
            if work.install.is_some() && binaries.staged.exists() {
                files::rename(&binaries.staged, &binaries.live)?;
            }
        }
        RepairStep::Configure => {
            if let Some(drop_in) = work.drop_in_bytes() {
                files::write(&drop_ins.live, &drop_in)?;
            }
        }
        RepairStep::Start => start(config, work).await?,
        RepairStep::Confirm => {
            let version = request.kubernetes_version.as_ref().unwrap_or(&work.old_version);
            confirm(config, version, request.kubelet.as_ref()).await?;
        }
        RepairStep::Restore => restore(&binaries, &drop_ins)?,
        RepairStep::ConfirmRestored => confirm(config, &work.old_version, None).await?,
    }
    Ok(())
}

fn back_up(binaries: &Binaries, drop_ins: &DropIns) -> Result<()> {
    files::link(&binaries.live, &binaries.previous)?;
    files::remove_if_there(&drop_ins.previous)?;
    if drop_ins.live.exists() {
        files::link(&drop_ins.live, &drop_ins.previous)?;
    }
    Ok(())
}

pub(super) fn reset_cpu_state(config: &Config, work: &Work) -> Result<()> {
    if work.resets_cpu_state {
        files::remove_if_there(&config.kubelet.root_dir.join("cpu_manager_state"))
    } else {
        Ok(())
    }
}

async fn start(config: &Config, work: &Work) -> Result<()> {
    // After a reboot mid-repair, the service manager has started the kubelet on what was there then.
    service::stop(config).await.ok();
    let reset = reset_cpu_state(config, work);
    // Even if the reset failed, since in a rollback this is the kubelet's last chance.
    service::start(config).await?;
    reset
}

/// Only links and renames, which need no room for data on a full disk. The backups stay, so it can run twice.
fn restore(binaries: &Binaries, drop_ins: &DropIns) -> Result<()> {
    put_back(&binaries.previous, &binaries.restoring, &binaries.live)?;
    if drop_ins.previous.exists() {
        put_back(&drop_ins.previous, &drop_ins.restoring, &drop_ins.live)
    } else {
        files::remove_if_there(&drop_ins.live)
    }
}

fn put_back(backup: &Path, spare: &Path, live: &Path) -> Result<()> {
    files::link(backup, spare)?;
    files::rename(spare, live)?;
    // Renaming one name of a file to another of the same file leaves both.
    files::remove_if_there(spare)
}
