//! What the controller and the agent tell each other, as JSON in annotations on the Node.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::host::KubeletSettings;

/// The controller's order to a drained host. It never holds a URL, a path or a command.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubernetes_version: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubelet: Option<KubeletSettings>,
}

/// The controller's wish that a host which is still in service get ready for a repair.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct PrepareRequest {
    /// By the controller's clock, and read by the controller alone.
    pub at: Timestamp,
    #[serde(flatten)]
    pub request: Request,
}

/// The agent's account of its host. It holds no clock time, so it changes only when the host does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub agent_version: String,
    pub mode: Mode,
    /// What else manages the kubelet, such as `k0s`. The agent then only reports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub managed_by: Option<String>,
    /// The running kubelet's settings, under the kubelet's own names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<BTreeMap<String, Value>>,
    /// Why `settings` is absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings_error: Option<String>,
    /// Settings that a command-line flag fixes, so that no drop-in can change them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fixed: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<Answer>,
    /// A host whose agent leaves this out is not repaired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preparation: Option<Preparation>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
}

/// Something on the host's disk that the cluster cannot see, and that a restart or a reboot would bring into effect.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(tag = "kind")]
pub enum Change {
    /// The kubelet's file is not the program that runs.
    KubeletReplaced {
        /// The file's. Absent if the file is gone or prints none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        version: Option<String>,
        since: Since,
    },
    /// `settings` are those that the edit changes, with the values that the kubelet would start with.
    DropInEdited {
        settings: BTreeMap<String, Value>,
    },
    DropInRemoved {
        settings: BTreeMap<String, Value>,
    },
    NewerKernel {
        running: String,
        installed: String,
    },
    /// A kind of a later release.
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Since {
    /// It was so before any agent looked, so it is never drift: upgrading the agent must not drift its host.
    FirstLook,
    Later,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::KubeletReplaced { version: Some(version), .. } => {
                write!(f, "the kubelet on disk, {version}, is not the one that runs; it takes over at the next restart")
            }
            Self::KubeletReplaced { version: None, .. } => f.write_str("the kubelet on disk is gone, or does not run"),
            Self::DropInEdited { .. } => f.write_str("nodedrift's kubelet drop-in was edited on the host"),
            Self::DropInRemoved { .. } => f.write_str("nodedrift's kubelet drop-in was removed from the host"),
            Self::NewerKernel { running, installed } => write!(f, "kernel {installed} awaits a reboot; {running} runs"),
            Self::Other => f.write_str("the agent reports a change that this release does not know"),
        }
    }
}

/// The agent's answer to a [`PrepareRequest`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(tag = "state")]
pub enum Preparation {
    Preparing {
        id: String,
    },
    Ready {
        id: String,
    },
    /// The agent keeps trying for as long as the request stands.
    Unable {
        id: String,
        cause: String,
    },
    /// Nothing is asked. A state of a later release reads as this, and so as no answer.
    #[default]
    #[serde(other)]
    Idle,
}

impl Preparation {
    /// The request that it answers.
    pub fn id(&self) -> Option<&str> {
        match self {
            Self::Preparing { id } | Self::Ready { id } | Self::Unable { id, .. } => Some(id),
            Self::Idle => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Remediate,
    SelfManaged,
}

/// How the latest request went.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Answer {
    pub id: String,
    pub state: State,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum State {
    Running,
    Succeeded,
    /// The host is as it was before: nothing was changed, or everything was put back.
    Failed,
    /// Putting things back did not bring the kubelet up either.
    Broken,
}
