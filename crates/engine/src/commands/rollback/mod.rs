//! The patches that undo an edit or stop a bad image. They are only worked out here: the user applies them.

mod image;
mod policy;
mod restore;
mod step;

use jiff::Timestamp;
use serde_json::Value;

use super::subject::Subject;
use crate::{
    decide::Judgements,
    observe::{Policy, Snapshot, stops::halt_of},
};

pub use step::{Refusal, Remedy, Rollback, Step};

/// `to` names a revision. Without it, a class or a pool goes back by one edit.
pub fn rollback(
    snapshot: &Snapshot,
    judgements: &Judgements,
    subject: Subject,
    to: Option<&str>,
    now: Timestamp,
) -> Result<Rollback, Refusal> {
    let mut rollback = match (subject, to) {
        (Subject::Policy(_), Some(_)) => return Err(Refusal::RevisionOfPolicy),
        (Subject::Policy(policy), None) => policy::turn_back(snapshot, judgements, policy, now)?,
        (Subject::Class(tracked), to) => {
            let revision = match (to, restore::earlier(tracked).next()) {
                (Some(given), _) => restore::named(tracked, given)?,
                (None, Some(previous)) => previous.name.clone(),
                (None, None) => return Err(Refusal::NoEarlierRevision(tracked.class().clone())),
            };
            let mut notes = Vec::new();
            Rollback { steps: vec![restore::step(tracked, &revision, &mut notes)?], notes, halted: Vec::new() }
        }
    };
    let is_concerned = |candidate: &&Policy| match subject {
        Subject::Policy(named) => named.meta.name == candidate.meta.name,
        Subject::Class(tracked) => tracked.claims(snapshot).any(|claim| policy::governs(snapshot, candidate, claim)),
    };
    let halted = snapshot.policies.iter().filter(|policy| stays_halted(policy, &rollback.steps)).filter(is_concerned);
    let halted = halted.map(|policy| policy.meta.name.clone()).collect();
    rollback.halted = halted;
    Ok(rollback)
}

/// A halt ends by itself once the revisions that its change came from are back.
fn stays_halted(policy: &Policy, steps: &[Step]) -> bool {
    halt_of(policy).is_some_and(|halt| {
        let from = policy.status.rollout.change(&halt.pool).map(|change| &change.what.from);
        let brings_back = |step: &Step| match (&step.remedy, from) {
            (Remedy::Restore { revision, .. }, Some(from)) => {
                from.node_class == **revision || from.node_pool == **revision
            }
            _ => false,
        };
        !steps.iter().all(brings_back)
    })
}

/// What the API server makes of a value and a merge patch.
pub fn patched(value: &Value, patch: &Value) -> Value {
    let mut value = value.clone();
    json_patch::merge(&mut value, patch);
    value
}
