//! The pool's requirements against the claim's labels.

use super::{
    inputs::Inputs,
    outcome::{Attempt, CheckState, Outcome, Sourced},
};
use crate::{
    detect::verdict::Finding,
    value::{FieldPath, MissingInput, MissingReason, Reason, requirement},
};

pub(super) fn check(inputs: Inputs, outcome: &mut Outcome) -> Attempt {
    let Some((_, current, pool)) = inputs.pool()? else {
        return Ok(CheckState::NotApplicable("the claim has no NodePool"));
    };
    outcome.actual = Sourced::some("labels", "the claim");
    outcome.expected = Sourced::some("template.spec.requirements", format!("NodePool/{}", current.meta.name));

    let (mut findings, mut missing) = (Vec::new(), None);
    for rule in &pool.requirements {
        let key = requirement::key(rule);
        let label = requirement::label(rule, &inputs.claim.meta.labels);
        match requirement::holds(rule, label) {
            Some(true) => {}
            Some(false) if label.is_none() && requirement::may_be_absent(&pool.requirements, key) => {}
            Some(false) => {
                let field = FieldPath::of(&["labels", key]).brief();
                let expected = requirement::describe(rule);
                findings.push(match label {
                    Some(label) => Finding::new(Reason::RequirementsDrifted, &field, label, expected),
                    None => Finding::label_absent(&field, expected),
                });
            }
            None => {
                missing = Some(MissingInput::new(
                    MissingReason::InvalidRequirement,
                    format!("cannot apply {} to {key}", requirement::describe(rule)),
                ));
            }
        }
    }
    match missing {
        Some(missing) if findings.is_empty() => Err(missing),
        _ => Ok(findings.into()),
    }
}
