//! Drift by decree: a claim is too old, or somebody marked it.

use nodedrift_api::names;

use super::{
    inputs::Inputs,
    outcome::{Attempt, CheckState, Outcome, Sourced},
};
use crate::{
    detect::verdict::Finding,
    value::{Reason, Side},
};

pub(super) fn age(inputs: Inputs, outcome: &mut Outcome) -> Attempt {
    let limit = inputs.policy()?.and_then(|policy| policy.max_age.zip(policy.spec.checks.max_age.as_ref()));
    let Some((max_age, spelled)) = limit else { return Ok(CheckState::NotApplicable("no policy sets maxAge")) };
    let created = inputs.claim.meta.created;
    outcome.actual = Sourced::some(format_args!("created {created}"), "the claim");
    outcome.expected = Sourced::some(format_args!("at most {spelled} old"), "the policy");
    if inputs.now < created + max_age {
        outcome.recheck = Some(created + max_age);
        return Ok(CheckState::Pass);
    }
    Ok(CheckState::Drift(vec![Finding::new(
        Reason::AgeDrift,
        "age",
        format_args!("over {spelled}"),
        format_args!("at most {spelled}"),
    )]))
}

pub(super) fn mark(inputs: Inputs) -> CheckState {
    let mark = inputs.claim.annotation(names::MARKED);
    Vec::from_iter(mark.map(|why| Finding::between(Reason::ManualDrift, "mark", Side::of(Some(why)), Side::Absent)))
        .into()
}
