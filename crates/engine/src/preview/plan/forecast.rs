//! Judges a copy of the fleet with one reading of each edit.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{Claim, Labels, Text, Untyped, names};

use super::{
    class_edit::ClassEdit,
    doubt::{Cause, Doubt, Found},
    losses::Deletion,
    proposal::{Edit, Proposal, policy_kind},
    unknown,
};
use crate::{
    act::stamp::missing_stamps,
    detect::{Check, Finding, Grace, Judgements, Template, judge_all},
    observe::{Feed, Policy, SeenBy, Snapshot},
    value::{Reason, ServerVersion},
};

/// The fleet as it is now. Forecasts are judged without clouds, which we may not be able to read, so only the checks
/// whose result an edit changes there replace those of the current verdict.
pub(super) struct Bench<'a> {
    snapshot: &'a Snapshot,
    current: &'a Judgements,
    deleted: &'a BTreeMap<Text, Deletion>,
    offline: Snapshot,
    judged_offline: Judgements,
    now: Timestamp,
}

pub(super) struct Forecast {
    pub after: Snapshot,
    pub judgements: Judgements,
    /// By claim.
    pub found: BTreeMap<Text, Found>,
    pub notes: Vec<String>,
}

fn judge(snapshot: &Snapshot, now: Timestamp) -> Judgements {
    judge_all(snapshot, Grace::For(SignedDuration::ZERO), now)
}

impl<'a> Bench<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        current: &'a Judgements,
        deleted: &'a BTreeMap<Text, Deletion>,
        now: Timestamp,
    ) -> Self {
        let mut offline = snapshot.clone();
        offline.clouds.access.clear();
        offline.server.contender = None;
        if !snapshot.is_live(&Feed::Revisions) {
            unstamp_all(&mut offline);
        }
        stamp_all(&mut offline);
        Self { snapshot, current, deleted, judged_offline: judge(&offline, now), offline, now }
    }

    pub fn try_out(&self, proposal: &Proposal, choose: impl Fn(&Edit) -> &Untyped) -> Forecast {
        let (mut after, mut notes, mut edited) = (self.offline.clone(), Vec::new(), BTreeMap::new());
        for edit in &proposal.edits {
            if edit.is_of_policy() {
                after.put_policy(Policy::read(choose(edit)));
            } else if let Some(class) = ClassEdit::put(&mut after, &edit.target.group_kind(), choose(edit), self.now) {
                edited.insert(&edit.target, class);
            } else {
                notes.push(format!("{} is new", edit.target));
            }
        }
        notes.extend(self.delete(&mut after, proposal));
        notes.extend(edited.values().flat_map(|edit| edit.notes(&after)));
        if let Some(version) = &proposal.version {
            after.server = ServerVersion::settled(version.clone());
            if !after.claims.is_empty() {
                notes.push(
                    "providers may publish other images for the new version, which cannot be foreseen".to_owned(),
                );
            }
        }

        let judgements = judge(&after, self.now);
        let unknown = proposal.edits.iter().map(|edit| (edit, unknown::doubts(edit, &choose(edit).spec)));
        let unknown: Vec<_> = unknown.filter(|(_, doubts)| !doubts.is_empty()).collect();
        let found = judgements.iter().filter_map(|(name, judgement)| {
            let (was, offline) = (&self.current.get(name)?.verdict, &self.judged_offline.get(name)?.verdict);
            let (claim, judged) = (&after.claims[name], &judgement.verdict);
            let side = |check| if offline.findings_of(check).eq(judged.findings_of(check)) { was } else { judged };
            let findings = Check::ALL.iter().flat_map(|check| side(*check).findings_of(*check)).cloned().collect();
            let mut found = Found { findings, doubts: Vec::from_iter(self.gallery_doubt(&after, claim)) };
            for class in [Template::Class, Template::Pool].into_iter().filter_map(|template| template.of(claim)) {
                if let Some(edit) = edited.get(&class) {
                    edit.foresee(&after, claim, (was, judged), &mut found);
                }
            }
            let governs = |edit: &Edit| {
                let policy = after.policies_for(&claim.meta.labels).next().map(|it| policy_kind().named(&it.meta.name));
                [claim.pool_ref(), policy].into_iter().flatten().any(|object| object == edit.target)
            };
            found.doubts.extend(unknown.iter().filter(|(edit, _)| governs(edit)).flat_map(|(_, it)| it.clone()));
            Some((name.clone(), found))
        });
        let found = found.collect();
        Forecast { after, judgements, found, notes }
    }

    /// Returns notes on what the deletions leave behind.
    fn delete(&self, after: &mut Snapshot, proposal: &Proposal) -> Vec<String> {
        after.claims.retain(|name, _| self.deleted.get(name).is_none_or(|why| *why == Deletion::Surplus));
        let notes = proposal.deletions.iter().map(|target| {
            let users = after.claims.values().filter(|claim| claim.class == *target).count();
            if target.group_kind() == policy_kind() {
                after.remove_policy(&target.name);
            } else if users == 0 {
                after.remove_class(target, SeenBy::Watch, self.now);
            } else {
                return format!("{target} would be deleted while nodes use it, and nothing can launch from it then");
            }
            format!("{target} would be deleted")
        });
        notes.collect()
    }

    /// An edit of which image is expected, where the controller also reads galleries and machines.
    fn gallery_doubt(&self, after: &Snapshot, claim: &Claim) -> Option<Doubt> {
        let galleries = self.snapshot.clouds.of_galleries()?;
        let is_read =
            self.snapshot.clouds.of_machine(&claim.provider_id) == Some(galleries) || claim.image_id.starts_with('/');
        (is_read && image_wishes(self.snapshot, claim) != image_wishes(after, claim)).then(|| Doubt {
            finding: Finding::new(Reason::ImageVersionDrift, "image", "the machine's", "what the edit asks for"),
            cause: Cause::Cloud,
        })
    }
}

/// What the claim's policy and class say about its image.
fn image_wishes<'a>(snapshot: &'a Snapshot, claim: &'a Claim) -> impl PartialEq + use<> {
    let policy = snapshot.policies_for(&claim.meta.labels).next().map(|policy| policy.spec.checks.image.clone());
    let class = snapshot
        .current(&claim.class)
        .map(|class| [&class.profile.image.pin, &class.profile.image.gallery].map(|path| class.text(path.as_ref())));
    (policy.unwrap_or_default(), class)
}

/// A stamp whose revision cannot be read would make the check Unknown before and after, and so hide the edit.
fn unstamp_all(snapshot: &mut Snapshot) {
    let stamps = [names::CLASS_REVISION, names::CLASS_HASH, names::POOL_REVISION];
    for claim in snapshot.claims.values_mut() {
        claim.meta.annotations = claim.meta.annotations.iter().filter(|(key, _)| !stamps.contains(key)).collect();
    }
}

/// Gives each claim the stamps that the controller would, so that its baseline is from before the edit.
fn stamp_all(snapshot: &mut Snapshot) {
    let launched = snapshot.claims.values().filter(|claim| claim.is_launched());
    let stamps: Vec<_> = launched.map(|claim| (claim.meta.name.clone(), missing_stamps(snapshot, claim))).collect();
    for (name, stamps) in stamps {
        let (Some(claim), false) = (snapshot.claims.get_mut(&name), stamps.is_empty()) else { continue };
        let mut annotations = claim.meta.annotations.to_map();
        annotations.extend(
            stamps.into_iter().flat_map(|(_, stamp)| stamp).filter_map(|(key, value)| Some((key.to_owned(), value?))),
        );
        claim.meta.annotations = Labels::from_iter(annotations);
    }
}
