use std::path::PathBuf;

use nodedrift_api::agent::{Answer, Request, State};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Step;
use crate::{Config, Doing, Error, Result, files};

const FORMAT: u32 = 1;

/// The latest repair. It stays after the end, so that a request is never carried out twice.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    format: u32,
    pub request: Request,
    pub state: State,
    pub message: String,
    /// Those still to run. The first may have run in part.
    pub steps: Vec<Step>,
    pub undoing: bool,
    /// What the preflight found and decided.
    pub work: Work,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Work {
    pub old_version: String,
    /// The version to install, unless the file on disk is right already.
    pub install: Option<String>,
    /// The drop-in to write, unless the settings stay.
    pub drop_in: Option<Value>,
    /// The CPU manager's state file is of the other policy, and would keep the kubelet from starting.
    pub resets_cpu_state: bool,
}

impl Journal {
    pub(super) fn new(request: Request, steps: &[Step]) -> Self {
        Self {
            format: FORMAT,
            request,
            state: State::Running,
            message: String::new(),
            steps: steps.into(),
            undoing: false,
            work: Work::default(),
        }
    }

    fn path(config: &Config) -> PathBuf {
        config.state_dir.join("journal.json")
    }

    pub fn load(config: &Config) -> Result<Option<Self>> {
        let path = Self::path(config);
        let Some(text) = files::read_if_there(&path)? else { return Ok(None) };
        let journal = serde_json::from_str::<Self>(&text).ok().filter(|journal| journal.format == FORMAT);
        let unreadable = || {
            Error(format!("{} is damaged or from a later release; check the kubelet, then delete it", path.display()))
        };
        journal.map(Some).ok_or_else(unreadable)
    }

    pub(super) fn save(&self, config: &Config) -> Result<()> {
        files::write(&Self::path(config), &serde_json::to_vec_pretty(self).doing("encode the journal")?)
    }

    pub(super) fn end(&mut self, state: State, message: String) {
        (self.state, self.message) = (state, message);
        self.steps.clear();
    }

    pub fn answer(&self) -> Answer {
        let message = if self.state == State::Running { String::new() } else { self.message.clone() };
        Answer { id: self.request.id.clone(), state: self.state, message }
    }
}
