//! `rollout.after`: a change starts only once another policy's nodes have run the same thing well.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{
    Claim,
    change::Change,
    ledger::Ledger,
    progress::{Order, Outcome, Proven, RolloutRecord},
};

use super::{
    change,
    fleet::{Fleet, Scope},
    phase::Run,
    wait::{Wait, WaitReason},
};
use crate::{
    detect::{
        Status,
        checks::{
            image::{self, Next},
            version,
        },
    },
    model::image::ImageId,
    observe::ClassState,
    value::{FieldPath, Reason, Skew, Version, human},
};

/// Of images, and of versions. Any more stay unproven.
const MOST_PROVEN: usize = 50;

/// How a policy stands that others come after. The worst is last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    InSync,
    Unsure,
    Drifted,
    Empty,
    Halted,
}

impl Standing {
    fn of(fleet: &Fleet, scope: &Scope) -> Self {
        let of_claims =
            scope.members.iter().filter_map(|claim| fleet.judgement(claim)).map(|it| match it.verdict.status() {
                Status::InSync => Self::InSync,
                Status::Unknown => Self::Unsure,
                Status::Drifted => Self::Drifted,
            });
        if scope.stored.halt.is_some() || scope.copied_halt.is_some() {
            Self::Halted
        } else if !scope.stored.slots.is_empty() {
            Self::Drifted
        } else {
            of_claims.max().unwrap_or(Self::Empty)
        }
    }
}

/// A gallery version is the same release whatever the definition.
fn release(image: &ImageId) -> String {
    image.version.as_ref().map_or_else(|| image.text.to_string(), ToString::to_string)
}

/// Notes since when the policy's nodes have run what they run now, if another policy comes after it.
pub(super) fn record(Run { fleet, scope, ledger, .. }: &mut Run) {
    if fleet.snapshot.policies.iter().flat_map(|other| &other.after).all(|(first, _)| *first != *scope.policy.meta.name)
    {
        return ledger.proven = None;
    }
    let proven = ledger.proven.get_or_insert_default();
    match Standing::of(fleet, scope) {
        Standing::Halted | Standing::Empty => return *proven = Proven::default(),
        // A gap in what we know neither starts the clock nor resets it.
        Standing::Unsure => return,
        Standing::Drifted => proven.in_sync = None,
        Standing::InSync => _ = proven.in_sync.get_or_insert(fleet.now),
    }
    let ready =
        scope.members.iter().filter_map(|it| Some((*it, fleet.snapshot.node_of(it).filter(|node| node.is_ready())?)));
    let images = ready
        .clone()
        .filter_map(|(it, _)| Some(release(&image::running(fleet.inputs(it), &mut Vec::new()).ok()?.image)));
    let dated = |known: &BTreeMap<String, Timestamp>, running: BTreeSet<String>| {
        running
            .into_iter()
            .take(MOST_PROVEN)
            .map(|it| (it.clone(), known.get(&it).copied().unwrap_or(fleet.now)))
            .collect()
    };
    proven.images = dated(&proven.images, images.collect());
    proven.kubelets = dated(&proven.kubelets, ready.map(|(_, node)| node.kubelet_version.to_string()).collect());
}

/// Something that the first policy must have done, and since when it has.
type Need = (String, Option<Timestamp>);

fn for_finding<'a>(fleet: &Fleet<'a>, claim: &'a Claim, reason: &Reason, proven: &Proven) -> Vec<Need> {
    let inputs = fleet.inputs(claim);
    match (reason, image::next(inputs), version::expected(inputs)) {
        (Reason::ImageVersionDrift, Next::OneOf(images), _) => {
            images.iter().map(release).map(|it| (format!("run {it}"), proven.images.get(&it).copied())).collect()
        }
        (Reason::K8sVersionDrift, _, Ok(expected)) => {
            let fits = |kubelet: Version| {
                kubelet.minor() == expected.version.minor()
                    && kubelet.skew(&expected.version, expected.compare) != Skew::Drift
            };
            let since =
                proven.kubelets.iter().filter(|(it, _)| it.parse().is_ok_and(fits)).map(|(_, since)| *since).min();
            vec![(format!("run Kubernetes {}", expected.version), since)]
        }
        _ => vec![("been in sync".to_owned(), proven.in_sync)],
    }
}

/// Values may differ between the two, as a subnet's does. So a rollout of the same field counts as well as the same value.
fn for_edit(
    fleet: &Fleet,
    first: &Scope,
    ledger: &Ledger,
    class: &ClassState,
    path: &FieldPath,
    from: Timestamp,
) -> Need {
    let (field, kind) = (path.brief(), class.revision.class.group_kind());
    let ended = |record: &RolloutRecord| {
        record.ended.filter(|_| record.outcome == Outcome::Completed && record.fields.contains(&field))
    };
    // One that an earlier edit of ours has already followed does not count again.
    let floor = ledger.history.iter().filter_map(ended).fold(from, Timestamp::max);
    let rolled = first.stored.history.iter().filter(|record| record.started > floor).filter_map(ended).max();
    let used: HashSet<_> =
        first.members.iter().flat_map(|claim| [Some(claim.class.clone()), claim.pool_ref()]).flatten().collect();
    let mut theirs =
        used.iter().filter(|used| used.group_kind() == kind).filter_map(|used| fleet.snapshot.current(used));
    let has_value = theirs.any(|theirs| path.get(&theirs.revision.spec) == path.get(&class.revision.spec));
    let all_along = first.stored.proven.as_ref().and_then(|proven| proven.in_sync).filter(|_| has_value);
    (format!("run a change of {field}"), all_along.into_iter().chain(rolled).min())
}

fn needs<'a>(fleet: &Fleet<'a>, scope: &Scope<'a>, ledger: &Ledger, change: &Change, first: &Scope) -> Vec<Need> {
    let (proven, from) = (first.stored.proven.clone().unwrap_or_default(), &change.what.from);
    let mut needs = Vec::new();
    for (class, comparison) in change::compare(fleet, Some(scope.policy), &change.what.pool, from) {
        let epochs = fleet.snapshot.classes.get(&class.revision.class).into_iter().flat_map(|it| &it.timeline.epochs);
        let began = epochs.filter(|it| [&from.node_class, &from.node_pool].iter().any(|name| ***name == *it.revision));
        let began = began.map(|epoch| epoch.from).max().unwrap_or_default();
        let edits = comparison.iter().flat_map(|comparison| &comparison.edits);
        needs.extend(edits.map(|edit| for_edit(fleet, first, ledger, class, &edit.path, began)));
    }
    let mut seen = BTreeSet::new();
    for claim in scope.drifted_in(&change.what.pool) {
        let findings = change::to_cure(fleet, scope.policy, &change.tolerated, claim);
        let findings = findings.filter(|finding| seen.insert((&finding.reason, &claim.image_id)));
        needs.extend(findings.flat_map(|finding| for_finding(fleet, claim, &finding.reason, &proven)));
    }
    needs
}

/// A wait that has a remedy is one that time alone will not end.
pub(super) fn obstacle<'a>(fleet: &Fleet<'a>, scope: &Scope<'a>, ledger: &Ledger, change: &Change) -> Option<Wait> {
    if ledger.progress.as_ref().is_some_and(|progress| progress.after == Order::Waived) {
        return None;
    }
    let promote = format!("nodedrift promote {}", scope.policy.meta.name);
    let wait = |name: &str, soak: SignedDuration| {
        let because =
            |why: &str| Wait::new(WaitReason::AwaitingPolicy, format!("DriftPolicy/{name} goes first, and {why}"));
        let Some(first) = fleet.scopes.iter().find(|scope| *scope.policy.meta.name == *name) else {
            return Some(because("does not exist"));
        };
        let needs = match Standing::of(fleet, first) {
            // Its clocks start with its next status.
            Standing::InSync if first.stored.proven.as_ref().is_none_or(|it| it.in_sync.is_none()) => {
                return Some(because("has only just come in sync"));
            }
            Standing::InSync => needs(fleet, scope, ledger, change, first),
            Standing::Unsure => return Some(because("has nodes whose verdict is Unknown")),
            Standing::Drifted => return Some(because("is not in sync")),
            Standing::Empty => return Some(because("has no nodes")),
            Standing::Halted => return Some(because("has halted")),
        };
        if let Some((what, _)) = needs.iter().find(|(_, since)| since.is_none()) {
            return Some(
                because(&format!("has not {what} yet; `{promote}` goes on without it")).ended_by(promote.clone()),
            );
        }
        let (what, since) = needs.into_iter().max_by_key(|(_, since)| *since)?;
        let ripe = since?.checked_add(soak).unwrap_or(Timestamp::MAX);
        (fleet.now < ripe).then(|| because(&format!("will have {what} for {} at {ripe:.0}", human(soak))))
    };
    scope.policy.after.iter().find_map(|(name, soak)| wait(name, *soak))
}
