//! Why a rollout has halted. Each reason is stored as it is spelled here.

use jiff::Timestamp;
use nodedrift_api::ledger::{Culprit, Halt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub(crate) enum HaltReason {
    /// A canary, or another new node before the first step had passed, timed out, drifted or was unhealthy. Or three
    /// new nodes in a row were deleted before they had proved anything.
    #[strum(message = "run `nodedrift rollback`, or fix the cause and run `nodedrift resume`")]
    CanaryFailed,
    /// `maxFailures` nodes have failed.
    #[strum(message = "run `nodedrift rollback`, or fix the cause and run `nodedrift resume`")]
    TooManyFailures,
    /// A cured node has the same drift again, with nothing edited in between, so going on would be a loop. The first 20
    /// are watched for this for a day.
    #[strum(message = "find out why a new node is drifted, and then run `nodedrift resume`")]
    ReplacementDrifted,
    /// The agent could not repair a host.
    #[strum(message = "read `journalctl -u nodedrift-agent` on the host, and then run `nodedrift resume`")]
    RepairFailed,
    /// A change that halted and was undone has come back, as it does when a sync applies it again. That costs no
    /// further node.
    #[strum(message = "undo it in Git")]
    ChangeReturned,
    /// After the first step, half or more of a workload's pods are unwell on nodes that were done or that a scale-up
    /// launched.
    #[strum(message = "run `nodedrift rollback`, or fix the cause and run `nodedrift resume`")]
    WorkloadFailed,
    /// A health query returned a series during a soak.
    #[strum(message = "run `nodedrift rollback`, or fix the cause and run `nodedrift resume`")]
    HealthCheckFailed,
    /// The rollout's stored state could not be read, so nodes may be in progress that nodedrift does not know of.
    #[strum(message = "wait until no node is being replaced, and then run `nodedrift resume`")]
    StateLost,
}

impl HaltReason {
    pub fn halt(self, message: String, at: Timestamp) -> Halt {
        Halt { reason: self.to_string(), message, at, pool: String::new(), culprit: Culprit::Other }
    }
}
