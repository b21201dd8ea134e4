//! The states of a repair, and the one pure function that moves between them.
//! Once the kubelet has been touched, a failure always leads through the whole rollback.
//!
//! ```text
//! Repairing ──every step done──────────────────▶ Succeeded
//!   ├──called off, or failed before Stop───────▶ Unchanged
//!   └──failed from Stop on──▶ RollingBack ─────▶ RolledBack, or Broken if the old kubelet is not confirmed
//! ```

use nodedrift_api::agent::State;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum RepairStep {
    Preflight,
    Download,
    Backup,
    Stop,
    Install,
    Configure,
    Start,
    Confirm,
    Restore,
    ConfirmRestored,
}

/// The checks and the download come before the kubelet is stopped, so that their failure costs nothing.
pub const REPAIR: [RepairStep; 8] = [
    RepairStep::Preflight,
    RepairStep::Download,
    RepairStep::Backup,
    RepairStep::Stop,
    RepairStep::Install,
    RepairStep::Configure,
    RepairStep::Start,
    RepairStep::Confirm,
];
pub const ROLLBACK: [RepairStep; 4] =
    [RepairStep::Stop, RepairStep::Restore, RepairStep::Start, RepairStep::ConfirmRestored];

/// `steps` are those still to run, and the first of them may have run in part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RepairState {
    Repairing {
        steps: Vec<RepairStep>,
    },
    /// `cause` is why the repair failed, followed by whatever has failed in the rollback.
    RollingBack {
        steps: Vec<RepairStep>,
        cause: String,
    },
    Succeeded,
    /// It was refused, called off, or failed before it touched the kubelet.
    Unchanged {
        message: String,
    },
    /// It failed, and the old kubelet is back.
    RolledBack {
        message: String,
    },
    /// It failed, and the old kubelet did not come back.
    Broken {
        message: String,
    },
}

/// How a step went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Failed(String),
    /// The step did not run, because the agent could not confirm that the request still stands.
    CalledOff(String),
}

impl RepairState {
    /// The step to run now, unless the repair has ended.
    pub fn step(&self) -> Option<RepairStep> {
        match self {
            Self::Repairing { steps } | Self::RollingBack { steps, .. } => steps.first().copied(),
            Self::Succeeded | Self::Unchanged { .. } | Self::RolledBack { .. } | Self::Broken { .. } => None,
        }
    }

    /// The state after [`Self::step`] has had this outcome.
    #[must_use]
    pub fn after(&self, outcome: &Outcome) -> Self {
        let unchanged = |error| Self::Unchanged { message: format!("{error}; nothing was changed") };
        match self {
            Self::Repairing { steps } => match (steps.as_slice(), outcome) {
                ([] | [_], Outcome::Done) => Self::Succeeded,
                ([_, rest @ ..], Outcome::Done) => Self::Repairing { steps: rest.into() },
                (_, Outcome::CalledOff(error))
                | ([RepairStep::Preflight | RepairStep::Download | RepairStep::Backup, ..], Outcome::Failed(error)) => {
                    unchanged(error)
                }
                (_, Outcome::Failed(error)) => Self::RollingBack { steps: ROLLBACK.into(), cause: error.clone() },
            },
            Self::RollingBack { steps, cause } => match (steps.as_slice(), outcome) {
                ([] | [_], Outcome::Done) => Self::RolledBack { message: format!("{cause}; rolled back") },
                ([_, rest @ ..], Outcome::Done) => Self::RollingBack { steps: rest.into(), cause: cause.clone() },
                ([] | [_], Outcome::Failed(error) | Outcome::CalledOff(error)) => {
                    Self::Broken { message: format!("{cause}; the rollback failed too: {error}") }
                }
                // The kubelet may come back all the same, so only the last step, which confirms it, decides.
                ([_, rest @ ..], Outcome::Failed(error) | Outcome::CalledOff(error)) => {
                    Self::RollingBack { steps: rest.into(), cause: format!("{cause}; in the rollback, {error}") }
                }
            },
            Self::Succeeded | Self::Unchanged { .. } | Self::RolledBack { .. } | Self::Broken { .. } => self.clone(),
        }
    }

    /// What the controller is told.
    pub fn reported(&self) -> (State, &str) {
        match self {
            Self::Repairing { .. } | Self::RollingBack { .. } => (State::Running, ""),
            Self::Succeeded => (State::Succeeded, ""),
            Self::Unchanged { message } | Self::RolledBack { message } => (State::Failed, message),
            Self::Broken { message } => (State::Broken, message),
        }
    }
}
