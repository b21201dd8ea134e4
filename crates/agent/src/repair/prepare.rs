//! Everything that can be found out about a repair while the host stays in service. It leaves only the download
//! behind. A repair begins with the same steps, since the host may have changed during the drain.

use std::path::{Path, PathBuf};

use nodedrift_api::agent::Request;

use super::{
    download,
    journal::Work,
    paths::{Binaries, Owner},
    preflight::preflight,
    preparation::Attempt,
    rehearsal,
};
use crate::{
    config::Config,
    error::{Error, Result},
    host::{files, processes::Processes},
};

pub(crate) async fn attempt(config: &Config, request: &Request, owner: Owner) -> Attempt {
    let running = || Processes::read().find("kubelet").map(|kubelet| kubelet.directory.clone());
    let before = running();
    let work = match inspect(config, request, owner).await {
        Ok(work) => work,
        Err(error) => return Attempt::HostUnfit(error.to_string()),
    };
    if let Err(error) = fetch(config, &work, owner).await {
        return Attempt::DownloadFailed(error.to_string());
    }
    match rehearsal::run(config, &work, owner).await {
        Err(error) => Attempt::HostUnfit(error.to_string()),
        // The checks read the running kubelet's flags, and a download leaves it time to go.
        Ok(()) if running() != before => {
            Attempt::HostUnfit("the kubelet stopped or restarted during the checks".into())
        }
        Ok(()) => Attempt::Passed,
    }
}

/// The checks that need no download.
pub(super) async fn inspect(config: &Config, request: &Request, owner: Owner) -> Result<Work> {
    let (work, binaries) = (preflight(config, request).await?, Binaries::of(config, owner));
    for (field, words) in [("stop", &config.commands.stop), ("start", &config.commands.start)] {
        if let Some(program) = words.first().filter(|program| !is_installed(program)) {
            return Err(Error::Other(format!("commands.{field} names {program}, which is not installed")));
        }
    }
    let drop_in_dir = work.drop_in.as_ref().map(|_| &*config.kubelet.drop_in_dir);
    for directory in [Some(&*config.state_dir), binaries.live.parent(), drop_in_dir].into_iter().flatten() {
        let probe = directory.join(format!(".nodedrift-{}probe", owner.prefix()));
        files::write(&probe, b"nodedrift").and_then(|()| files::remove_if_there(&probe))?;
    }
    if let Some(version) = &work.install
        && !download::is_staged(version, &binaries).await
    {
        tidy(config, owner);
        download::check_space(&config.download, &binaries)?;
    }
    Ok(work)
}

fn is_installed(program: &str) -> bool {
    let paths = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let mut directories = std::env::split_paths(&paths).chain([PathBuf::new()]);
    directories.any(|directory| directory.join(Path::new(program)).is_file())
}

/// Downloads the new kubelet, unless that is done already.
pub(super) async fn fetch(config: &Config, work: &Work, owner: Owner) -> Result<()> {
    let binaries = Binaries::of(config, owner);
    match &work.install {
        Some(version) if !download::is_staged(version, &binaries).await => {
            download::stage(&config.download, version, &binaries).await.inspect_err(|_| tidy(config, owner))
        }
        _ => Ok(()),
    }
}

/// Removes what is left of the download. The backups stay, for the operator.
pub(crate) fn tidy(config: &Config, owner: Owner) {
    let binaries = Binaries::of(config, owner);
    for leftover in [&binaries.staged, &binaries.archive] {
        files::remove_if_there(leftover).ok();
    }
}
