//! Why a rollout has halted. Each reason is stored as it is spelled here.

use jiff::Timestamp;
use nodedrift_api::ledger::{Culprit, Halt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub(crate) enum HaltReason {
    CanaryFailed,
    TooManyFailures,
    ReplacementDrifted,
    RepairFailed,
    ChangeReturned,
    /// On a node that was already done.
    WorkloadFailed,
    HealthCheckFailed,
    /// The stored ledger did not decode.
    StateLost,
}

impl HaltReason {
    pub fn halt(self, message: String, at: Timestamp) -> Halt {
        Halt { reason: self.to_string(), message, at, pool: String::new(), culprit: Culprit::Other }
    }
}
