//! `rollout.onFailure: Rollback`: the controller does what `rollback --apply` would, once for each change.

use jiff::Timestamp;
use nodedrift_api::{ClassRef, GroupKind, change::Direction, ledger::Halt, names};

use super::{mark, subject::rollback, undo::Undo};
use crate::{
    detect::Judgements,
    observe::{Feed, HaltReason, Policy, Snapshot, Stops},
    report::subject::Subject,
    write::{Event, EventReason, Purpose, Target, Write},
};

/// Each write follows from what is stored, so a controller that dies between two of them leaves the rest to the next.
pub fn automatic(snapshot: &Snapshot, judgements: &Judgements, now: Timestamp) -> Vec<Write> {
    let policies = snapshot.policies.iter().filter(|policy| snapshot.settings.rollback && policy.rolls_back());
    let halted = policies.filter_map(|policy| Some((policy, policy.status.rollout.halt.as_ref()?)));
    let is_due = |(policy, halt): &(&Policy, &Halt)| {
        halt.culprit.is_change()
            && halt.reason != HaltReason::ChangeReturned.to_string()
            && policy.new_resume().is_none()
            && policy.pause(now).or_else(|| Stops::in_force(snapshot).paused_by(now)).is_none()
            && policy.status.rollout.change(&halt.pool).is_some_and(|change| change.direction == Direction::Forward)
            && [Feed::Claims, Feed::Policies, Feed::Revisions, Feed::ConfigMap].iter().all(|it| snapshot.is_live(it))
    };
    let writes = halted.filter(is_due).flat_map(|(policy, halt)| {
        of_policy(snapshot, judgements, policy, halt, now)
            .unwrap_or_else(|cause| Vec::from_iter(give_up(policy, halt, &cause)))
    });
    writes.collect()
}

fn of_policy(
    snapshot: &Snapshot,
    judgements: &Judgements,
    policy: &Policy,
    halt: &Halt,
    now: Timestamp,
) -> Result<Vec<Write>, String> {
    let rollback = rollback(snapshot, judgements, Subject::Policy(policy), None, now).map_err(|it| it.to_string())?;
    let write = |undo: &Undo| {
        let class = snapshot.current(&undo.object).ok_or_else(|| rollback.notes.join("; "))?;
        let changes = policy.status.rollout.changes.iter();
        let has_halted = changes
            .flat_map(|it| [&it.what.to.node_class, &it.what.to.node_pool])
            .any(|to| **to == *class.revision.name);
        if !has_halted {
            return Err(format!("{} has been edited again", undo.object));
        } else if mark::came_from(class) == Some(&mark::of(undo, class)) {
            return Err(format!("{} was rolled back before, and has come back; change it in Git", undo.object));
        }
        let news = format!("rolled back, because DriftPolicy/{} halted", policy.meta.name);
        Ok(mark::write(snapshot, undo, &class.meta).with_events([Event::warning(EventReason::RolledBack, news)]))
    };
    // Another pool's change may be a good one.
    let failed = policy.status.rollout.changes.iter().filter(|it| it.what.pool == halt.pool || !it.bad.is_empty());
    let is_at_fault = |undo: &&Undo| {
        let mut pools = failed.clone().map(|change| &change.what.pool);
        snapshot.current(&undo.object).is_none() || pools.any(|pool| is_made_from(snapshot, pool, &undo.object))
    };
    rollback.undos.iter().filter(is_at_fault).map(write).collect()
}

/// Hosts have no pool, and go by the name of their class.
fn is_made_from(snapshot: &Snapshot, pool: &str, object: &ClassRef) -> bool {
    let own = GroupKind::pool().named(pool);
    let class = snapshot.current(&own).and_then(|current| Some(&current.pool.as_ref()?.class));
    own == *object || class == Some(object) || pool == object.to_string()
}

/// Says so once for each halt.
fn give_up(policy: &Policy, halt: &Halt, cause: &str) -> Option<Write> {
    let (meta, at) = (&policy.meta, halt.at.to_string());
    (meta.annotations.get(names::ROLLED_BACK) != Some(&at)).then(|| {
        Write::annotate(Purpose::Stop, Target::Policy(meta.name.clone()), meta, [(names::ROLLED_BACK, Some(at))])
            .with_events([Event::warning(EventReason::RollbackFailed, format!("it stays halted: {cause}"))])
    })
}
