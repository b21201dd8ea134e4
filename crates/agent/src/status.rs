//! The status file, for people and tools on the host. Its keys follow AKSFlexNode's.
//! The agent never reads it, and replaces it whole, so a reader never sees half of one.

use std::{collections::BTreeMap, path::Path};

use jiff::Timestamp;
use nodedrift_api::agent::{Answer, Change, Mode, Preparation, Report, Request};
use nodedrift_engine::observe::REPAIR_IS_OFF;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    cluster::api_server::ApiServer,
    config::Config,
    error::{Doing, Result},
    host::{
        arc::{self, ArcStatus},
        command, files,
        processes::Processes,
    },
};

const UNKNOWN: &str = "unknown";

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Of the file on disk.
    pub kubelet_version: String,
    /// Likewise.
    pub containerd_version: String,
    /// Likewise.
    pub runc_version: String,
    /// Whether its process runs.
    pub kubelet_running: bool,
    /// Likewise.
    pub containerd_running: bool,
    /// The Node is `Ready`, `NotReady`, or `Unknown` if it cannot be read.
    pub kubelet_ready: Readiness,
    /// The running kubelet's values of the settings that a HostNodeClass can set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubelet_settings: Option<BTreeMap<String, Value>>,
    /// The state of the Azure Arc agent, where that is installed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arc_status: Option<ArcStatus>,
    /// The agent's release.
    pub agent_version: String,
    /// As it is configured.
    pub mode: Mode,
    /// Another tool that manages the kubelet, such as `k0s`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub managed_by: Option<String>,
    /// Why any repair would have to wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
    /// How the latest went, as `{id, state, message}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<Answer>,
    /// Whether the host is ready for the repair that is to come, as `{state, id, cause}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preparation: Option<Preparation>,
    /// What has changed on disk, each with a `kind` and a `message`. `KubeletReplaced` has the `version` and `since`
    /// (`FirstLook` or `Later`), `DropInEdited` and `DropInRemoved` the `settings` that the kubelet would start with,
    /// and `NewerKernel` the `running` and the `installed` release.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Described>,
    /// When the file was written.
    pub last_updated: Timestamp,
    /// By which of the agent's loops.
    pub last_updated_by: String,
    /// And why.
    pub last_updated_reason: String,
}

/// A change on the host, and the sentence in which `nodedrift explain` tells of it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Described {
    #[serde(flatten)]
    pub change: Change,
    pub message: String,
}

/// The Node's Ready condition. `Unknown` means that the Node could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Readiness {
    Ready,
    NotReady,
    Unknown,
}

/// Why the file is written.
#[derive(Clone, Copy)]
pub(crate) enum Trigger {
    Interval,
    KubeletDown,
    KubeletRecovered,
    VersionRepair,
    SettingsRepair,
}

impl Trigger {
    pub fn of(request: &Request) -> Self {
        if request.kubernetes_version.is_some() { Self::VersionRepair } else { Self::SettingsRepair }
    }

    /// As `lastUpdatedBy` and `lastUpdatedReason`.
    fn spelling(self) -> (&'static str, &'static str) {
        match self {
            Self::Interval => ("StatusCollectionLoop", "periodicStatusLoop"),
            Self::KubeletDown => ("KubeletHealthLoop", "kubeletDown"),
            Self::KubeletRecovered => ("KubeletHealthLoop", "kubeletRecovered"),
            Self::VersionRepair => ("DriftDetectionAndRemediation", "kubernetesVersionDrift"),
            Self::SettingsRepair => ("DriftDetectionAndRemediation", "kubeletConfigDrift"),
        }
    }
}

/// Adds what the report leaves out, and replaces the file.
pub(crate) async fn write(config: &Config, api: &ApiServer, report: Report, trigger: Trigger) -> Result<()> {
    let (by, reason) = trigger.spelling();
    let version =
        async |program: &Path| command::version_of(program).await.map_or(UNKNOWN.to_owned(), |version| version.plain());
    let kubelet_ready = match api.node().await {
        Ok(node) if node.is_ready() => Readiness::Ready,
        Ok(_) => Readiness::NotReady,
        Err(_) => Readiness::Unknown,
    };
    let processes = Processes::read();
    let repair_is_off = report.mode == Mode::Remediate && api.repair_is_off().await;
    let status = Status {
        kubelet_version: version(&config.kubelet.binary).await,
        containerd_version: version("containerd".as_ref()).await,
        runc_version: version("runc".as_ref()).await,
        kubelet_running: processes.has("kubelet"),
        containerd_running: processes.has("containerd"),
        kubelet_ready,
        kubelet_settings: report.settings,
        arc_status: arc::status().await,
        agent_version: report.agent_version,
        mode: report.mode,
        managed_by: report.managed_by,
        waiting: repair_is_off.then(|| REPAIR_IS_OFF.to_owned()),
        repair: report.repair,
        preparation: report.preparation.filter(|preparation| *preparation != Preparation::Idle),
        changes: report.changes.into_iter().map(|change| Described { message: change.to_string(), change }).collect(),
        last_updated: Timestamp::now(),
        last_updated_by: by.to_owned(),
        last_updated_reason: reason.to_owned(),
    };
    files::write(&config.status_file, &serde_json::to_vec_pretty(&status).doing("encode the status")?)
}
