//! The pool's requirements against the claim's labels.

use super::{Attempt, Inputs, Outcome, Result, Sourced};
use crate::{
    Finding, Gap, reason,
    value::{FieldPath, requirement},
};

pub const LABEL_ABSENT: &str = "label absent";

pub(super) fn check(inputs: Inputs, outcome: &mut Outcome) -> Attempt {
    let Some((_, current, pool)) = inputs.pool()? else {
        return Ok(Result::NotApplicable("the claim has no NodePool"));
    };
    outcome.actual = Sourced::some("labels", "the claim");
    outcome.expected = Sourced::some("template.spec.requirements", format!("NodePool/{}", current.meta.name));

    let (mut findings, mut gap) = (Vec::new(), None);
    for rule in &pool.requirements {
        let key = requirement::key(rule);
        let label = inputs.claim.meta.labels.get(key).or_else(|| inputs.claim.meta.labels.get(&rule.key));
        match requirement::holds(rule, label) {
            Some(true) => {}
            Some(false) if label.is_none() && requirement::may_be_absent(&pool.requirements, key) => {}
            Some(false) => {
                let field = FieldPath::of(&["labels", key]).brief();
                findings.push(Finding::new(
                    reason::REQUIREMENTS,
                    &field,
                    label.unwrap_or(LABEL_ABSENT),
                    requirement::describe(rule),
                ));
            }
            None => {
                gap = Some(Gap::new(
                    "InvalidRequirement",
                    format!("cannot apply {} to {key}", requirement::describe(rule)),
                ));
            }
        }
    }
    gap.filter(|_| findings.is_empty()).map_or(Ok(findings.into()), Err)
}
