//! The status file, for people and tools on the host. Its keys follow AKSFlexNode's.

use std::{collections::BTreeMap, path::Path, time::Duration};

use jiff::Timestamp;
use nodedrift_api::agent::{Answer, Mode, Report};
use nodedrift_engine::control::REPAIR_IS_OFF;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Cluster, Config, Doing, Result, files,
    host::{self, Processes},
};

const UNKNOWN: &str = "unknown";

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Of the file on disk.
    pub kubelet_version: String,
    pub containerd_version: String,
    pub runc_version: String,
    pub kubelet_running: bool,
    pub containerd_running: bool,
    /// `Ready`, `NotReady` or `Unknown`.
    pub kubelet_ready: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubelet_settings: Option<BTreeMap<String, Value>>,
    /// Absent where the Arc agent is not installed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arc_status: Option<Arc>,
    pub agent_version: String,
    pub mode: Mode,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub managed_by: Option<String>,
    /// Why any repair would have to wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<Answer>,
    pub last_updated: Timestamp,
    pub last_updated_by: String,
    pub last_updated_reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Arc {
    pub registered: bool,
    pub connected: bool,
    pub machine_name: String,
    pub resource_id: String,
    pub resource_group: String,
    pub location: String,
    pub last_heartbeat: String,
    pub agent_version: String,
}

/// Collects the status and replaces the file. `by` and `reason` say which loop asked, and why.
pub(crate) async fn write(
    config: &Config,
    cluster: &Cluster,
    report: Report,
    (by, reason): (&str, &str),
) -> Result<()> {
    let version =
        async |program: &Path| host::version_of(program).await.map_or(UNKNOWN.to_owned(), |version| version.plain());
    let (node, processes) = (cluster.node().await.ok(), Processes::read());
    let repair_is_off = report.mode == Mode::Remediate && cluster.repair_is_off().await;
    let status = Status {
        kubelet_version: version(&config.kubelet.binary).await,
        containerd_version: version("containerd".as_ref()).await,
        runc_version: version("runc".as_ref()).await,
        kubelet_running: processes.has("kubelet"),
        containerd_running: processes.has("containerd"),
        kubelet_ready: node
            .as_ref()
            .map_or("Unknown", |node| if node.is_ready() { "Ready" } else { "NotReady" })
            .to_owned(),
        kubelet_settings: report.settings,
        arc_status: arc().await,
        agent_version: report.agent_version,
        mode: report.mode,
        managed_by: report.managed_by,
        waiting: repair_is_off.then(|| REPAIR_IS_OFF.to_owned()),
        repair: report.repair,
        last_updated: Timestamp::now(),
        last_updated_by: by.to_owned(),
        last_updated_reason: reason.to_owned(),
    };
    files::write(&config.status_file, &serde_json::to_vec_pretty(&status).doing("encode the status")?)
}

async fn arc() -> Option<Arc> {
    let paths = std::env::var_os("PATH").unwrap_or_default();
    let program =
        std::env::split_paths(&paths).map(|directory| directory.join("azcmagent")).find(|path| path.is_file())?;
    let printed =
        host::execute(&[program.as_os_str(), "show".as_ref(), "--json".as_ref()], Duration::from_secs(30)).await;
    let shown: Value = printed.ok().and_then(|printed| serde_json::from_str(&printed).ok()).unwrap_or_default();
    let text = |key: &str| shown[key].as_str().unwrap_or_default().to_owned();
    Some(Arc {
        registered: !text("resourceName").is_empty(),
        connected: text("status").eq_ignore_ascii_case("connected"),
        machine_name: text("resourceName"),
        resource_id: text("resourceId"),
        resource_group: text("resourceGroup"),
        location: text("location"),
        last_heartbeat: text("lastHeartbeat"),
        agent_version: text("agentVersion"),
    })
}
