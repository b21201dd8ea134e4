//! Whether a rollout can be promoted, and the write that does it.

use jiff::Timestamp;
use nodedrift_api::{
    names,
    progress::{Order, Progress, Promotion},
    safeguards::Approval,
};

use crate::{
    observe::Policy,
    report::overview::Position,
    value::to_text,
    write::{MergePatch, Op, Purpose, Target, Write},
};

/// Returns the step that is approved too, unless it is `after` that is waived. The error says where the rollout is instead.
///
/// The write is unconditional, since the controller writes the policy's status all the while. It names its target and
/// step, so one that arrives late approves nothing else.
pub fn approve(policy: &Policy, by: String, at: Timestamp) -> Result<(Write, Option<usize>), String> {
    let title = policy.title();
    if policy.status.observed_generation != policy.meta.generation {
        return Err(format!("the controller has not caught up with {title}, so its step is not known"));
    }
    let waits = |progress: &&Progress| progress.awaits_approval || progress.after == Order::Unshown;
    let Some(progress) = policy.status.rollout.progress.as_ref().filter(waits) else {
        return Err(format!("{title} does not wait for approval: {}", position(policy)));
    };
    let step = progress.awaits_approval.then_some(progress.step);
    let at = Timestamp::from_second(at.as_second()).ok();
    let promotion = Promotion { target: progress.target.clone(), step: step.unwrap_or(0), by, at };
    let patch = MergePatch::annotations([(names::PROMOTED, Some(to_text(&promotion)))]);
    Ok((Write::new(Purpose::Promote, Target::Policy(policy.meta.name.clone()), Op::Merge(patch.into())), step))
}

fn position(policy: &Policy) -> String {
    if !policy.spec.rollout.steps.iter().any(|step| step.approval == Approval::Manual) {
        return "none of its steps has `approval: Manual`".to_owned();
    }
    let state = policy.condition("Progressing");
    let state = state.map(|state| format!("{} ({})", state.reason, state.message));
    let parts: Vec<_> = state.into_iter().chain(Position::of(policy).map(|step| step.to_string())).collect();
    parts.join("; ")
}
