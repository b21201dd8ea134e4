//! What an operator can do about a node or a rollout that does not move. `None` means that it moves by itself.

use jiff::Timestamp;
use nodedrift_api::{Claim, ledger::Culprit, names};

use super::warnings::class_is_going;
use crate::{
    decide::{Status, Verdict},
    observe::{Policy, Snapshot, Stops, stops::halt_of},
    rollout::{Wait, WaitReason},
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
    let for_unknown = (verdict.status() == Status::Unknown).then(|| match verdict.reason() {
        "BaselineUnknown" => {
            format!("run `nodedrift accept {name}` if it is as it should be, or else `nodedrift mark {name}`")
        }
        _ => "see to the input that is missing; nothing is done to the node until then".to_owned(),
    });
    for_unknown.or_else(|| class_is_going(snapshot, snapshot.launch_class(claim)))
}

pub fn for_reason(snapshot: &Snapshot, policy: Option<&Policy>, reason: WaitReason, now: Timestamp) -> Option<String> {
    use WaitReason as Why;
    let name = policy.map_or("--hosts", Policy::resume_argument);
    let fixed = match reason {
        Why::Paused => return Some(lift_pause(snapshot, policy, now)),
        Why::Halted => return Some(lift_halt(policy)),
        Why::Failed => return Some(format!("fix the cause, then run `nodedrift resume {name}`")),
        Why::AwaitingApproval => return Some(format!("run `nodedrift promote {name}` to approve this step")),
        Why::NoPolicy => "select it with a DriftPolicy that has `action: Remediate`",
        Why::Observing => "set the policy's `action` to Remediate",
        Why::ReasonNotSelected => "add the reason to the policy's `rollout.reasons`, if it should be cured",
        Why::InvalidPolicy => "correct the policy",
        Why::WorkloadsUnhealthy => "bring the workload back to health; the rollout then goes on by itself",
        Why::HealthCheckFailing => "see to what the query reports; the rollout goes on once it returns nothing",
        Why::HealthCheckUnknown => "check that the controller has `--prometheus-url`, and that the server answers",
        Why::InputMissing => "run `nodedrift doctor` to see what cannot be read",
        Why::ClassNotReady => "check the status of the NodeClass",
        Why::WouldNotCure => "change what the NodeClass would launch, or cure the node by hand",
        Why::ImageDenied | Why::ImageNotPinned => "make the NodeClass and the policy's `checks.image` agree",
        Why::AwaitingControlPlane => "upgrade the control plane, or turn the NodeClass back",
        Why::Blocked => "remove what blocks it",
        Why::DoNotDisrupt => "take karpenter.sh/do-not-disrupt off the Node once it may go",
        Why::BudgetZero => "raise the NodePool's budget, or wait for its schedule to end",
        Why::NotInitialized | Why::NodeNotReady => "find out why the Node does not become Ready",
        Why::HandOffImpossible => "delete the NodeClaim yourself once it may go",
        Why::NoAgent => "run `nodedrift agent` on the host",
        Why::SelfManaged | Why::ManagedElsewhere => "upgrade the host with the tool that manages it",
        Why::RepairDisabled => "turn on in-place repair, or repair the host by hand",
        Why::ChangedOnHost => "put the file back on the host, and stop whatever changed it",
        Why::CannotPrepare => {
            "fix the cause on the host, where `nodedrift agent --check` shows it too; the agent tries again by itself"
        }
        Why::WindowClosed
        | Why::AwaitingPolicy
        | Why::MaxUnavailable
        | Why::Canary
        | Why::Step
        | Why::Interval
        | Why::OtherZone
        | Why::CheckingPods
        | Why::Preparing
        | Why::StatusFull
        | Why::ImageTooYoung
        | Why::LeftToKarpenter
        | Why::Leaving
        | Why::Finishing => return None,
    };
    Some(fixed.to_owned())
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
        format!("undo the change with `nodedrift rollback {name}`; or {go_on}")
    } else {
        go_on
    }
}
