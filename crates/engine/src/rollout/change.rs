//! What each pool is rolling from and to. A change begins when nodes drift, starts again when a launch would give
//! something else, and stands still during a halt, which belongs to it: only undoing it, or `resume`, ends that.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashSet;
use nodedrift_api::{
    Claim, ClassRef,
    change::{Build, Change, Difference, Direction},
    ledger::{Culprit, Ledger, PoolRecord, Undone},
    names,
    policy::Action,
    progress::{Outcome, Progress, WatchedWorkload},
};

use super::{
    fleet::{Fleet, Scope},
    phase::Run,
};
use crate::{
    detect::{
        Check, Finding, Template,
        checks::image::{self, Next},
    },
    observe::{ClassState, Comparison, HaltReason, Policy},
    value::{FieldPath, Reason, Version, digest},
    write::EventReason,
};

/// Tells a goal from those of earlier releases.
pub(super) const GOAL_PREFIX: &str = "3-";
const MOST_FIELDS: usize = 10;

/// What a launch in one pool gives now.
pub(super) struct Aim {
    pub build: Build,
    /// An edit that no check counts leaves it as it is.
    pub goal: String,
}

/// The class that a pool launches from and the pool itself, each compared with its revision in `build`.
pub(super) fn compare<'a>(
    fleet: &Fleet<'a>,
    policy: Option<&Policy>,
    pool: &str,
    build: &Build,
) -> Vec<(&'a ClassState, Option<Arc<Comparison>>)> {
    let Some((template, class)) = fleet.templates(pool) else { return Vec::new() };
    let one = |class: &ClassRef, revision: &str| {
        let history = fleet.snapshot.classes.get(class)?;
        let ignore = policy.map_or(&[][..], |policy| policy.ignored_in(class));
        Some((history.current.as_ref()?, history.compare(&revision.into(), ignore)))
    };
    let of_pool = template.and_then(|pool| one(&pool, &build.node_pool));
    one(class, &build.node_class).into_iter().chain(of_pool).collect()
}

/// `None` while that cannot be told, as just after a restart. A change then stays as it is.
pub(super) fn aim(fleet: &Fleet, policy: Option<&Policy>, pool: &str) -> Option<Aim> {
    let (snapshot, (template, class)) = (fleet.snapshot, fleet.templates(pool)?);
    let class = snapshot.current(class).filter(|class| class.defect.is_none())?;
    let launches = class.launched_version();
    let pinned = || class.text(class.profile.kubernetes_version.pin.as_ref());
    let build = Build {
        node_class: class.revision.name.to_string(),
        node_pool: template
            .and_then(|pool| Some(snapshot.current(&pool)?.revision.name.to_string()))
            .unwrap_or_default(),
        images: if class.listed_images.is_empty() {
            gallery_versions(fleet, pool)
        } else {
            class.listed_images.clone()
        },
        kubernetes_version: (launches.as_ref().map(Version::plain).or_else(pinned))
            .or_else(|| Some(snapshot.server.settled.as_ref()?.plain()))?,
    };
    let compared = compare(fleet, policy, pool, &build);
    let specs: Vec<_> = compared.iter().map(|(_, same)| Some(&same.as_ref()?.counted)).collect::<Option<_>>()?;
    Some(Aim {
        goal: format!("{GOAL_PREFIX}{}{}", digest_of(fleet, policy, pool, &build, &specs), class.looked_up),
        build,
    })
}

/// `specs` are the digests of what counts in the class and in the pool.
pub(super) fn digest_of(
    fleet: &Fleet,
    policy: Option<&Policy>,
    pool: &str,
    build: &Build,
    specs: &[&String],
) -> String {
    let version = fleet.snapshot.server.settled.as_ref().map(|version| version.numbers);
    let launches = fleet.templates(pool).and_then(|(_, class)| fleet.snapshot.current(class)?.launched_version());
    let mut images = build.images.clone();
    // A class follows the server late, and a canary from before then has not run the new kubelet.
    images.extend(launches.filter(|launches| Some(launches.numbers) != version).map(|launches| launches.plain()));
    let checks = policy.filter(|policy| !policy.is_implicit()).map(|policy| &policy.spec.checks);
    let checks = checks.map(|checks| (&checks.image, &checks.kubernetes_version));
    digest::short(&((!pool.contains('/')).then_some(pool), specs, images, version, checks))
}

/// The versions that a class which follows a gallery would launch.
pub(super) fn gallery_versions(fleet: &Fleet, pool: &str) -> Vec<String> {
    let mut seen = HashSet::default();
    let samples = fleet.claims_in(pool).iter().filter(|claim| claim.is_launched() && seen.insert(&claim.image_id));
    let images = samples.flat_map(|claim| match image::next(fleet.inputs(claim)) {
        Next::OneOf(images) => images,
        Next::Unknown | Next::NotReady(_) => Vec::new(),
    });
    images.filter_map(|image| Some(image.version?.to_string())).collect::<BTreeSet<_>>().into_iter().collect()
}

/// The change's goal as it is now, unless an input of it is missing.
pub(super) fn goal_now(fleet: &Fleet, policy: &Policy, change: &Change) -> Option<String> {
    let aim = aim(fleet, Some(policy), &change.what.pool)?;
    let is_unsure = |claim: &&Claim| fleet.judgement(claim).is_some_and(|it| it.unsure.contains(&Check::Image));
    let lacks_images = aim.build.images.is_empty() && !change.what.to.images.is_empty();
    let cannot_read = || fleet.is_command() || fleet.claims_in(&change.what.pool).iter().any(is_unsure);
    (!lacks_images || !cannot_read()).then_some(aim.goal)
}

pub(super) fn label(finding: &Finding) -> String {
    format!("{} {}", finding.reason, finding.field)
}

/// Each entry is a reason, or the [`label`] of a finding.
pub(super) fn is_tolerated(tolerated: &[String], finding: &Finding) -> bool {
    tolerated.iter().any(|entry| entry == finding.reason.as_ref() || *entry == label(finding))
}

/// The claim's findings that the policy is to cure, sure or not.
pub(super) fn to_cure<'f, 'a: 'f>(
    fleet: &Fleet<'a>,
    policy: &'f Policy,
    tolerated: &'f [String],
    claim: &Claim,
) -> impl Iterator<Item = &'a Finding> + use<'f, 'a> {
    let findings = fleet.judgement(claim).into_iter().flat_map(|judgement| &judgement.verdict.findings);
    findings.filter(|finding| policy.acts_on(&finding.reason) && !is_tolerated(tolerated, finding))
}

/// The change's nodes that have not had their turn.
pub(super) fn remaining<'a>(fleet: &Fleet<'a>, scope: &Scope<'a>, ledger: &Ledger, change: &Change) -> Vec<&'a Claim> {
    let slots = ledger.slots.iter().filter(|slot| slot.pool == change.what.pool);
    let busy: HashSet<_> = slots.flat_map(|slot| [Some(&*slot.claim), slot.successor.as_deref()]).flatten().collect();
    let claims = scope.drifted_in(&change.what.pool).iter().filter(|claim| !busy.contains(&*claim.meta.name));
    claims.filter(|claim| to_cure(fleet, scope.policy, &change.tolerated, claim).next().is_some()).copied().collect()
}

/// Of its class and its pool.
fn revisions_of(fleet: &Fleet, claim: &Claim) -> [Option<String>; 2] {
    [Template::Class, Template::Pool].map(|template| {
        let history = fleet.snapshot.classes.get(&template.of(claim)?)?;
        Some(template.run_by(fleet.snapshot, claim, history).to_string())
    })
}

/// Whether the claim runs the build's revisions of its class and its pool.
fn runs_spec(fleet: &Fleet, claim: &Claim, build: &Build) -> bool {
    let [node_class, node_pool] = revisions_of(fleet, claim).map(Option::unwrap_or_default);
    node_class == build.node_class && node_pool == build.node_pool
}

/// What most of these nodes run. Where they do not differ from `to`, it says what `to` says.
fn run_by(fleet: &Fleet, policy: &Policy, claims: &[&Claim], to: &Build) -> Option<Build> {
    let (snapshot, mut counts) = (fleet.snapshot, BTreeMap::<_, usize>::new());
    for claim in claims {
        *counts.entry(revisions_of(fleet, claim)).or_default() += 1;
    }
    let ([node_class, node_pool], _) = counts.into_iter().max_by_key(|(_, nodes)| *nodes)?;
    let with = |check| {
        let has_it = move |claim: &&&Claim| {
            to_cure(fleet, policy, &[], claim).any(|finding| Check::of_reason(&finding.reason) == check)
        };
        claims.iter().filter(has_it)
    };
    let running = with(Check::Image).filter_map(|claim| image::running(fleet.inputs(claim), &mut Vec::new()).ok());
    let images: BTreeSet<_> = running.map(|running| running.image.text.to_string()).collect();
    let kubelet = with(Check::Version).find_map(|claim| snapshot.node_of(claim)?.kubelet_version.parse().ok());
    Some(Build {
        node_class: node_class.unwrap_or_default(),
        node_pool: node_pool.unwrap_or_default(),
        images: if images.is_empty() { to.images.clone() } else { images.into_iter().take(MOST_FIELDS).collect() },
        kubernetes_version: kubelet.as_ref().map_or_else(|| to.kubernetes_version.clone(), Version::plain),
    })
}

/// The change that the pool needs now. Of an `earlier` one it takes only what is true of the pool's nodes.
pub(super) fn begin(fleet: &Fleet, scope: &Scope, pool: &str, earlier: Option<&Change>) -> Option<Change> {
    let (policy, Aim { build: to, goal }) = (scope.policy, aim(fleet, Some(scope.policy), pool)?);
    let bad = earlier.map(|earlier| earlier.bad.clone()).unwrap_or_default();
    let is_old = |claim: &&Claim| {
        to_cure(fleet, policy, &[], claim).next().is_some() && bad.iter().all(|bad| *bad != *claim.meta.name)
    };
    let old: Vec<_> = scope.drifted_in(pool).iter().copied().filter(is_old).collect();
    let from = run_by(fleet, policy, &old, &to).or_else(|| Some(earlier?.what.from.clone()))?;
    // Of the nodes that there are already, only an edit tells which were launched from `to`.
    let is_edit = earlier.is_none() && (&from.node_class, &from.node_pool) != (&to.node_class, &to.node_pool);
    let is_from_to = |claim: &Claim| is_edit && !fleet.is_drifted(claim) && runs_spec(fleet, claim, &to);
    let before = fleet.claims_in(pool).iter().filter(|claim| !is_from_to(claim));
    let newest_at_start = before.map(|claim| claim.meta.created).max().unwrap_or_default();
    let claims = PoolRecord { newest_at_start, ..earlier.map(|earlier| earlier.claims.clone()).unwrap_or_default() };
    Some(Change { what: difference(fleet, policy, pool, from, to), goal, bad, claims, ..Change::default() })
}

fn difference(fleet: &Fleet, policy: &Policy, pool: &str, from: Build, to: Build) -> Difference {
    let compared = compare(fleet, Some(policy), pool, &from);
    let edits = compared.iter().flat_map(|(_, comparison)| comparison).flat_map(|comparison| &comparison.edits);
    let fields = edits.map(|edit| edit.path.brief()).take(MOST_FIELDS).collect();
    Difference { pool: pool.to_owned(), from, to, fields }
}

/// A build names an image by its ID, or by its version in a gallery.
fn has_image(build: &Build, id: &str) -> bool {
    build.images.iter().any(|it| it.eq_ignore_ascii_case(id) || id.rsplit('/').next() == Some(it))
}

/// Whether a launch gives what the pool ran before the change, and the nodes that the change made are seen to differ.
pub(super) fn is_undone(fleet: &Fleet, policy: Option<&Policy>, change: &Change) -> bool {
    let Difference { pool, from, to, .. } = &change.what;
    let Some(Aim { build: now, .. }) = aim(fleet, policy, pool) else { return false };
    let is_offered = |image: &String| has_image(&now, image);
    let gives = |build: &Build| {
        let compared = compare(fleet, policy, pool, build);
        compared.iter().all(|(class, comparison)| {
            // A pin is how an image is turned back.
            let pins = if from.images == to.images { Vec::new() } else { class.profile.image.pins() };
            let is_pin = |path: &FieldPath| pins.iter().any(|pin| pin.covers(path) || path.covers(pin));
            comparison.as_ref().is_some_and(|it| it.doubt.is_none() && it.edits.iter().all(|edit| is_pin(&edit.path)))
        }) && build.kubernetes_version == now.kubernetes_version
    };
    let is_from_undoing = |claim: &Claim| {
        (runs_spec(fleet, claim, &now) && !runs_spec(fleet, claim, to))
            || (has_image(from, &claim.image_id) && !has_image(to, &claim.image_id))
    };
    let is_new = |claim: &&&Claim| {
        claim.meta.created > change.claims.newest_at_start && claim.is_launched() && !claim.is_leaving()
    };
    let mut new = fleet.claims_in(pool).iter().filter(is_new).filter(|claim| !is_from_undoing(claim)).peekable();
    // What a revert came from is the change that halted.
    change.direction == Direction::Forward
        && gives(from)
        // The old nodes may run several images, and a pin brings back one.
        && (from.images.is_empty() || from.images.iter().any(is_offered))
        && !(gives(to) && to.images.iter().all(is_offered))
        && (new.peek().is_none() || new.any(|claim| fleet.is_drifted(claim)))
}

/// Takes up a halt that the ledger has lost, or that a policy which is gone has left on one of this one's pools.
fn recall_halt(run: &mut Run) -> bool {
    let (fleet, scope) = (run.fleet, run.scope);
    let pools: BTreeSet<_> = scope.members.iter().filter_map(|claim| claim.pool()).collect();
    let mut kept = pools.into_iter().filter_map(|pool| fleet.group(pool)).flat_map(|group| &group.kept);
    let orphan = kept.find(|kept| kept.halt.is_some() && kept.is_orphan(fleet.snapshot));
    let halt = scope.copied_halt.clone().or_else(|| orphan?.halt.clone());
    let (None, Some(halt)) = (&run.ledger.halt, halt) else { return false };
    if let Some(change) = orphan.and_then(|kept| kept.change.clone()) {
        run.ledger.changes.retain(|other| other.what.pool != change.what.pool);
        run.ledger.changes.push(change);
    }
    // An earlier resume, which a lost ledger has forgotten too, must not lift it.
    run.ledger.resumed = scope.policy.meta.annotations.get(names::RESUMED).map(str::to_owned);
    run.ledger.halt = Some(halt);
    true
}

/// Ends a halt whose change is undone, or that somebody has resumed.
pub(super) fn settle_halt(run: &mut Run) {
    let (fleet, policy) = (run.fleet, run.scope.policy);
    if recall_halt(run) {
        return;
    }
    let halted = run.ledger.halt.as_ref().and_then(|halt| run.ledger.change(&halt.pool));
    if halted.is_some_and(|change| is_undone(fleet, Some(policy), change)) {
        turn_back(run);
    }
    let Some(token) = policy.new_resume() else { return };
    run.ledger.resumed = Some(token.to_owned());
    run.ledger.failed.clear();
    for change in &mut run.ledger.changes {
        (change.blocked, change.lost) = (BTreeMap::new(), 0);
    }
    // Whoever resumes accepts the workloads as they are.
    for watched in run.ledger.workloads.values_mut().filter(|watched| watched.trouble.is_some()) {
        *watched = WatchedWorkload { accepted: true, ..WatchedWorkload::default() };
    }
    if run.ledger.halt.is_some() {
        run.ledger.undone.iter_mut().for_each(|undone| undone.goals.clear());
        run.lift(Outcome::InProgress);
        run.tell(EventReason::Resumed, format!("the halt is lifted{}", lifted_by(policy)));
    }
}

/// Lifts the halt, and reverses each change that is undone.
fn turn_back(run: &mut Run) {
    let (fleet, scope, policy, mut goals) = (run.fleet, run.scope, run.scope.policy, Vec::new());
    for change in run.ledger.changes.iter_mut().filter(|change| is_undone(fleet, Some(policy), change)) {
        let Some(back) = begin(fleet, scope, &change.what.pool, Some(change)) else { continue };
        let what = difference(fleet, policy, &change.what.pool, change.what.to.clone(), back.what.to.clone());
        goals.push(std::mem::replace(change, Change { what, direction: Direction::Back, ..back }).goal);
    }
    run.ledger.undone = run.ledger.halt.as_ref().map(|halt| Undone { at: halt.at, goals });
    run.lift(Outcome::Reverted);
    (run.ledger.completed, run.ledger.seconds_spent) = (0, 0);
    start_again(run);
    run.tell(EventReason::Reverting, "the change that halted is undone, so the nodes that run it are turned back");

    let still_runs = |bad: &&String| fleet.snapshot.claim(bad).is_some_and(|claim| !fleet.is_drifted(claim));
    let mut others = run.ledger.changes.iter().filter(|change| change.direction == Direction::Forward);
    if let Some((pool, bad)) =
        others.find_map(|it| Some((it.what.pool.clone(), it.bad.iter().find(still_runs)?.clone())))
    {
        let cause = format!("{bad} has failed too, on a change that is not undone");
        run.halt(HaltReason::WorkloadFailed, &pool, Culprit::Change, &cause);
    }
}

/// A sync that brings back a change which was undone must not cost another node.
fn halt_if_returned(run: &mut Run) {
    let Some(Undone { at, goals }) = &run.ledger.undone else { return };
    let Some(change) = run.ledger.changes.iter().find(|change| goals.contains(&change.goal)) else { return };
    let (pool, cause) =
        (change.what.pool.clone(), format!("the change that halted at {at:.0} and was undone has come back"));
    run.halt(HaltReason::ChangeReturned, &pool, Culprit::Change, &format!("{cause}, as it does if it is still in Git"));
}

/// ` by USER`, as far as the last `nodedrift resume` says.
pub(super) fn lifted_by(policy: &Policy) -> &str {
    let token = policy.meta.annotations.get(names::RESUMED).unwrap_or_default();
    token.find(" by ").map_or("", |at| &token[at..])
}

/// Brings the ledger's changes in line with the fleet.
pub(super) fn track(run: &mut Run) {
    let (fleet, scope) = (run.fleet, run.scope);
    let (mut is_superseded, mut is_new) = (false, run.ledger.progress.is_none());
    for at in 0..run.ledger.changes.len() {
        follow_renames(fleet, &mut run.ledger.changes[at].what);
        run.ledger.changes[at].bad.retain(|bad| fleet.snapshot.claim(bad).is_some());
        let change = &run.ledger.changes[at];
        let (left, slots) = (remaining(fleet, scope, &run.ledger, change), run.ledger.slots.iter());
        let nodes = change.done + left.len() + slots.filter(|slot| slot.goal == change.goal).count();
        let has_moved = || goal_now(fleet, scope.policy, change).is_some_and(|goal| goal != change.goal);
        let skips_steps = nodes > change.nodes && would_skip_steps(run, change, &left);
        if run.ledger.halt.is_none()
            && (skips_steps || has_moved())
            && let Some(next) = begin(fleet, scope, &change.what.pool, Some(change))
        {
            // A provider looks its subnets up again some time after the edit is undone.
            if change.direction == Direction::Back && !skips_steps && next.what.to == change.what.to {
                run.ledger.changes[at].goal = next.goal;
                continue;
            }
            let left = remaining(fleet, scope, &run.ledger, &next).len();
            is_superseded |= left > 0 || run.ledger.slots.iter().any(|slot| slot.pool == next.what.pool);
            let direction =
                if is_undone(fleet, Some(scope.policy), change) { Direction::Recalled } else { Direction::Forward };
            run.ledger.changes[at] = Change { nodes: left, direction, ..next };
        } else {
            // The provider may call nodes drifted minutes after their goal has moved.
            is_new |= change.nodes == 0 && nodes > 0;
            let is_judged =
                |claim: &&Claim| !claim.is_launched() || claim.meta.deleting || fleet.judgement(claim).is_some();
            let is_sure = fleet.claims_in(&change.what.pool).iter().all(is_judged);
            run.ledger.changes[at].nodes = if is_sure { nodes } else { nodes.max(change.nodes) };
        }
    }
    if scope.policy.spec.action == Action::Remediate {
        let pools = scope.drifted.keys().filter(|pool| run.ledger.change(pool).is_none());
        for mut change in pools.filter_map(|pool| begin(fleet, scope, pool, None)).collect::<Vec<_>>() {
            change.nodes = remaining(fleet, scope, &run.ledger, &change).len();
            run.ledger.changes.push(change);
            is_new = true;
        }
    }
    if is_superseded {
        run.close_record(Outcome::Superseded);
    }
    if (is_new || is_superseded) && !run.ledger.changes.is_empty() {
        start_again(run);
    }
    halt_if_returned(run);
}

fn follow_renames(fleet: &Fleet, Difference { pool, from, to, .. }: &mut Difference) {
    let templates = fleet.templates(pool).into_iter().flat_map(|(pool, class)| pool.into_iter().chain([class.clone()]));
    for (old, new) in templates.filter_map(|it| fleet.snapshot.classes.get(&it)).flat_map(|it| &it.timeline.renamed) {
        let names = [&mut from.node_class, &mut from.node_pool, &mut to.node_class, &mut to.node_pool];
        names.into_iter().filter(|name| ***name == **old).for_each(|name| *name = new.to_string());
    }
}

/// Whether nodes that join the change now would go on what others have passed. Those that only grow old may.
fn would_skip_steps(run: &Run, change: &Change, left: &[&Claim]) -> bool {
    let policy = run.scope.policy;
    let mut findings = left.iter().flat_map(|claim| to_cure(run.fleet, policy, &change.tolerated, claim));
    match change.direction {
        Direction::Back => findings.any(|finding| finding.reason == Reason::ManualDrift),
        _ => change.passed > 0 && findings.any(|finding| finding.reason != Reason::AgeDrift),
    }
}

/// Goes back to the first step. No approval carries over.
fn start_again(run: &mut Run) {
    let (steps, ledger) = (run.scope.policy.steps.len(), &mut run.ledger);
    let is_through = steps > 0 && ledger.progress.as_ref().is_some_and(|progress| progress.step > steps);
    for change in &mut ledger.changes {
        change.proven |= is_through && change.passed >= steps;
        change.passed *= usize::from(change.proven);
    }
    ledger.workloads.retain(|_, watched| !watched.accepted || !watched.claims.is_empty());
    let goals: Vec<_> = ledger.changes.iter().map(|change| &change.goal).collect();
    ledger.progress = Some(Progress { target: digest::short(&(goals, run.fleet.now)), step: 1, ..Progress::default() });
}

/// Ends the rollout once no change has anything left to do. Until then a pool that is done stays part of it, so that a late
/// crash there still stops it, and undoing the change turns that pool back too.
pub(super) fn finish(run: &mut Run) {
    let (fleet, scope, ledger) = (run.fleet, run.scope, &run.ledger);
    let is_left = |claim: &&Claim| claim.meta.deleting || to_cure(fleet, scope.policy, &[], claim).next().is_some();
    let has_work = |change: &Change| scope.drifted_in(&change.what.pool).iter().any(is_left);
    let goes_on = scope.policy.spec.action == Action::Remediate && ledger.changes.iter().any(has_work);
    if ledger.halt.is_none() && ledger.slots.is_empty() && !goes_on {
        run.end();
    }
}
