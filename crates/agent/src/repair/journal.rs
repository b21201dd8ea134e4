//! The latest repair, on disk. Every later release must read what this one writes, so `Stored` never changes.

use std::path::PathBuf;

use nodedrift_api::agent::{Answer, Request, State};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::state::{RepairState, RepairStep};
use crate::{
    config::Config,
    error::{Doing, Error, Result},
    host::files,
};

const FORMAT: u32 = 1;

/// It stays after the repair has ended, so that a request which is still on the Node is not carried out again.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub struct Journal {
    pub request: Request,
    pub state: RepairState,
    pub work: Work,
}

/// What the preflight found and decided.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Work {
    pub old_version: String,
    /// The version to install, unless the file on disk is right already.
    pub install: Option<String>,
    /// The drop-in to write, if the request has settings or an earlier repair left one.
    pub drop_in: Option<Value>,
    /// The CPU manager's state file is of the other policy, and would keep the kubelet from starting.
    pub resets_cpu_state: bool,
}

impl Work {
    /// The drop-in, exactly as it is written.
    pub(crate) fn drop_in_bytes(&self) -> Option<Vec<u8>> {
        self.drop_in.as_ref().map(|drop_in| format!("{drop_in:#}").into_bytes())
    }
}

impl Journal {
    fn path(config: &Config) -> PathBuf {
        config.state_dir.join("journal.json")
    }

    pub fn load(config: &Config) -> Result<Option<Self>> {
        let path = Self::path(config);
        let Some(text) = files::read_if_there(&path)? else { return Ok(None) };
        serde_json::from_str(&text).map(Some).map_err(|_| {
            let path = path.display();
            Error::Other(format!("{path} is damaged or from a later release; check the kubelet, then delete it"))
        })
    }

    pub(super) fn save(&self, config: &Config) -> Result<()> {
        files::write(&Self::path(config), &serde_json::to_vec_pretty(self).doing("encode the journal")?)
    }

    pub fn answer(&self) -> Answer {
        let (state, message) = self.state.reported();
        Answer { id: self.request.id.clone(), state, message: message.to_owned() }
    }
}

/// Format 1, which spells a [`RepairState`] in four fields.
#[derive(Deserialize, Serialize)]
struct Stored {
    format: u32,
    request: Request,
    state: State,
    message: String,
    steps: Vec<RepairStep>,
    undoing: bool,
    work: Work,
}

impl From<Journal> for Stored {
    fn from(Journal { request, state, work }: Journal) -> Self {
        let (state, undoing, steps, message) = match state {
            RepairState::Repairing { steps } => (State::Running, false, steps, String::new()),
            RepairState::RollingBack { steps, cause } => (State::Running, true, steps, cause),
            RepairState::Succeeded => (State::Succeeded, false, Vec::new(), String::new()),
            RepairState::Unchanged { message } => (State::Failed, false, Vec::new(), message),
            RepairState::RolledBack { message } => (State::Failed, true, Vec::new(), message),
            RepairState::Broken { message } => (State::Broken, true, Vec::new(), message),
        };
        Self { format: FORMAT, request, state, message, steps, undoing, work }
    }
}

impl TryFrom<Stored> for Journal {
    type Error = Error;

    fn try_from(Stored { format, request, state, message, steps, undoing, work }: Stored) -> Result<Self> {
        if format != FORMAT {
            return Err(Error::Other(format!("format {format} is unknown")));
        }
        let state = match (state, undoing) {
            (State::Running, false) => RepairState::Repairing { steps },
            (State::Running, true) => RepairState::RollingBack { steps, cause: message },
            (State::Succeeded, _) => RepairState::Succeeded,
            (State::Failed, false) => RepairState::Unchanged { message },
            (State::Failed, true) => RepairState::RolledBack { message },
            (State::Broken, _) => RepairState::Broken { message },
        };
        Ok(Self { request, state, work })
    }
}
