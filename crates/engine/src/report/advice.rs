//! What an operator can do about a node or a rollout that does not move. `None` means that it moves by itself.

use jiff::Timestamp;
use nodedrift_api::{Claim, ledger::Culprit, names};
use strum::EnumMessage;

use super::warnings::class_is_going;
use crate::{
    detect::{Status, Verdict},
    observe::{Policy, Snapshot, Stops, stops::halt_of},
    rollout::{Wait, WaitReason},
    value::MissingReason,
};

/// Goes by the reason of the policy's `Progressing` condition.
pub fn for_state(snapshot: &Snapshot, policy: &Policy, now: Timestamp) -> Option<String> {
    let state = &policy.condition("Progressing")?.reason;
    for_reason(snapshot, Some(policy), *WaitReason::ALL.iter().find(|reason| reason.name() == state)?, now)
}

pub fn for_wait(snapshot: &Snapshot, policy: Option<&Policy>, wait: &Wait, now: Timestamp) -> Option<String> {
    let remedy = wait.remedy.as_ref().map(|command| format!("run `{command}`"));
    remedy.or_else(|| for_reason(snapshot, policy, wait.reason, now))
}

/// For a node that is not drifted.
pub fn for_verdict(snapshot: &Snapshot, claim: &Claim, verdict: &Verdict) -> Option<String> {
    let name = &claim.meta.name;
    let for_unknown = (verdict.status() == Status::Unknown).then(|| match MissingReason::read(verdict.reason()) {
        MissingReason::BaselineUnknown => {
            format!("run `nodedrift accept {name}` if it is as it should be, or else `nodedrift mark {name}`")
        }
        other => format!(
            "{}; nothing is done to the node until then",
            other.get_message().unwrap_or("see to what is missing")
        ),
    });
    for_unknown.or_else(|| class_is_going(snapshot, snapshot.launch_class(claim)))
}

pub fn for_reason(snapshot: &Snapshot, policy: Option<&Policy>, reason: WaitReason, now: Timestamp) -> Option<String> {
    use WaitReason as Why;
    let name = policy.map_or("--hosts", Policy::resume_argument);
    match reason {
        Why::Paused => Some(lift_pause(snapshot, policy, now)),
        Why::Halted => Some(lift_halt(policy)),
        Why::Failed => Some(format!("fix the cause, then run `nodedrift resume {name}`")),
        Why::AwaitingApproval => Some(format!("run `nodedrift promote {name}` to approve this step")),
        other => other.get_message().map(str::to_owned),
    }
}

/// A node also waits for a policy that is not its own, if that selects it or gates its pool.
const ANOTHERS: &str = "resume the other policy that the message names";

fn lift_pause(snapshot: &Snapshot, policy: Option<&Policy>, now: Timestamp) -> String {
    match policy {
        _ if Stops::in_force(snapshot).paused_by(now).is_some() => "run `nodedrift resume --all`".to_owned(),
        Some(policy) if policy.meta.annotations.has(names::PAUSED) => {
            format!("run `nodedrift resume {}`", policy.meta.name)
        }
        Some(policy) if policy.spec.paused => "set the policy's `spec.paused` to false".to_owned(),
        _ => ANOTHERS.to_owned(),
    }
}

fn lift_halt(policy: Option<&Policy>) -> String {
    let Some((policy, halt)) = policy.and_then(|policy| Some((policy, halt_of(policy)?))) else {
        return ANOTHERS.to_owned();
    };
    let name = policy.resume_argument();
    let go_on = format!("fix the cause, then run `nodedrift resume {name}`");
    if halt.culprit == Culprit::Change && !policy.is_implicit() {
        format!("undo the change with `nodedrift rollback {name} --apply`; or {go_on}")
    } else {
        go_on
    }
}
