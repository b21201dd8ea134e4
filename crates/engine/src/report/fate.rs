//! What became of a claim that no longer exists, going by the Events and the ledgers of policies.

use jiff::Timestamp;

use crate::{observe::Snapshot, write::EventReason};

/// An Event that the controller recorded on a policy.
#[derive(Clone, Debug)]
pub struct PolicyEvent {
    pub policy: String,
    pub reason: String,
    pub message: String,
    pub at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Ending {
    Replaced,
    /// It went, and no replacement proved anything.
    Gone,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fate {
    pub ending: Ending,
    pub policy: String,
    pub message: String,
    pub at: Option<Timestamp>,
}

pub fn of(snapshot: &Snapshot, events: &[PolicyEvent], claim: &str) -> Option<Fate> {
    let endings = [
        (EventReason::NodeCured, Ending::Replaced),
        (EventReason::NodeGone, Ending::Gone),
        (EventReason::NodeFailed, Ending::Failed),
    ];
    let told = events.iter().filter(|event| is_about(&event.message, claim)).filter_map(|event| {
        let (_, ending) = endings.iter().find(|(reason, _)| reason.to_string() == event.reason)?;
        Some(Fate { ending: *ending, policy: event.policy.clone(), message: event.message.clone(), at: event.at })
    });
    told.max_by_key(|fate| fate.at).or_else(|| in_ledgers(snapshot, claim))
}

/// Each of these messages begins with the claim's name.
fn is_about(message: &str, claim: &str) -> bool {
    message.strip_prefix(claim).is_some_and(|rest| rest.starts_with([' ', ':']))
}

/// Events expire, but a failure stays on record until `nodedrift resume`.
fn in_ledgers(snapshot: &Snapshot, claim: &str) -> Option<Fate> {
    let policy =
        snapshot.policies.iter().find(|policy| policy.status.rollout.failed.iter().any(|name| name == claim))?;
    let halt = policy.status.rollout.halt.as_ref().filter(|halt| is_about(&halt.message, claim));
    Some(Fate {
        ending: Ending::Failed,
        policy: policy.meta.name.to_string(),
        message: halt.map_or_else(|| format!("{claim} failed or timed out"), |halt| halt.message.clone()),
        at: halt.map(|halt| halt.at),
    })
}
