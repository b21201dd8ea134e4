//! Takes out of stored revisions what an earlier release or profile left readable. A ControllerRevision's data cannot
//! be edited, so it is deleted and made anew, and a spare copy stands in meanwhile: a crash at any point loses nothing.

use crate::{
    observe::{
        Feed, Snapshot,
        timeline::{Revision, Stored, spare_name},
    },
    write::{Op, Purpose, Target, Write},
};

/// The revision as today's rules would store it.
pub(super) fn scrubbed(snapshot: &Snapshot, revision: &Revision) -> Revision {
    let (profile, schema) = snapshot.rules_of(&revision.class.group_kind());
    revision.redacted(&profile, &schema)
}

/// The next step for a revision that is to be kept, if it has to be replaced or has just been.
pub(super) fn step(snapshot: &Snapshot, stored: &Stored, epochs: &str, generation: i64) -> Option<Write> {
    let (revision, name) = (stored.revision.as_deref()?, spare_name(&stored.meta.name));
    // Without its schema, the name of a field could be taken for a secret.
    if !snapshot.is_known(&Feed::Kind(revision.class.group_kind())) {
        return None;
    }
    let is_clean = stored.is_clean(|| scrubbed(snapshot, revision) == *revision);
    match (is_clean, snapshot.revisions.get(&name)) {
        (true, None) => None,
        (false, None) => {
            let spare = scrubbed(snapshot, revision).named(name.clone());
            Some(Write::new(Purpose::Revision, Target::Revision(name), Op::create(&spare.manifest(epochs, generation))))
        }
        (false, Some(_)) => Some(delete(stored)),
        (true, Some(spare)) => Some(delete(spare)),
    }
}

pub(super) fn delete(stored: &Stored) -> Write {
    Write::new(
        Purpose::Revision,
        Target::Revision(stored.meta.name.clone()),
        Op::Delete { version: stored.meta.version },
    )
}
