//! The rollback of a policy, a class or a pool.

use jiff::Timestamp;

use super::{
    mark, policy, restore,
    undo::{Refusal, Remedy, Rollback, Undo},
};
use crate::{
    detect::Judgements,
    observe::{Policy, Snapshot, stops::halt_of},
    report::subject::Subject,
};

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
            let epochs = tracked.history.timeline.epochs.iter();
            let has_returned = epochs.filter(|epoch| epoch.revision == tracked.current.revision.name).count() > 1;
            let revision = match (to, restore::earlier(tracked).next()) {
                (Some(given), _) => restore::named(tracked, given)?,
                // Going back once more would bring back what was rolled back.
                (None, Some(previous)) if has_returned && mark::came_from(tracked.current) == Some(&*previous.name) => {
                    return Ok(Rollback::default());
                }
                (None, Some(previous)) => previous.name.clone(),
                (None, None) => return Err(Refusal::NoEarlierRevision(tracked.class().clone())),
            };
            let mut notes = Vec::new();
            let undos = vec![restore::undo(snapshot, tracked, &revision, &mut notes)?];
            Rollback { undos, notes, ..Rollback::default() }
        }
    };
    let is_concerned = |candidate: &&Policy| match subject {
        Subject::Policy(named) => named.meta.name == candidate.meta.name,
        Subject::Class(tracked) => tracked.claims(snapshot).any(|claim| policy::governs(snapshot, candidate, claim)),
    };
    for policy in snapshot.policies.iter().filter(is_concerned) {
        rollback.policies.push(policy.meta.name.clone());
        rollback.halted.extend(stays_halted(snapshot, policy, &rollback.undos).then(|| policy.meta.name.clone()));
    }
    Ok(rollback)
}

/// A halt ends by itself once the revisions that its change came from are back.
fn stays_halted(snapshot: &Snapshot, policy: &Policy, undos: &[Undo]) -> bool {
    halt_of(policy).is_some_and(|halt| {
        let from = policy.status.rollout.change(&halt.pool).map(|change| &change.what.from);
        let brings_back = |undo: &Undo| match (&undo.remedy, from) {
            (Remedy::Restore { revision, .. }, Some(from)) => {
                let is_back = |old: &String| {
                    let history = snapshot.classes.get(&undo.object);
                    history.is_some_and(|it| restore::launches_alike(it, policy, [&old.as_str().into(), revision]))
                };
                is_back(&from.node_class) || is_back(&from.node_pool)
            }
            (Remedy::Pin { .. }, Some(_)) => &*undo.object.kind != "DriftPolicy",
            _ => false,
        };
        !undos.is_empty() && !undos.iter().any(brings_back)
    })
}
