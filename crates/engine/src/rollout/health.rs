//! The one judge of health. It compares each workload on a change's new nodes with the same workload on old ones, and
//! the Nodes' conditions likewise. Worse on new nodes alone blames the change. Worse on both blames nobody, and waits.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{
    Claim, Fault, Node, Pod, Text,
    change::Change,
    ledger::{Ledger, Phase, Slot},
    names::{karpenter, kubernetes},
    progress::WatchedWorkload,
};

use super::{
    change, cure,
    fleet::{Fleet, Scope},
    phase::{Run, add},
    size,
    symptom::{
        BLIP, CALM, OldSide, Symptom, common_faults, has_ailing_pod, is_ailing, is_well, patience_with, revision_of,
        since,
    },
};
use crate::{
    observe::pods::{Pods, Workload, place_of, workload_of},
    value::{clip, human},
};

/// A change that has been stuck for this long is no longer suspected of whatever befalls its nodes.
const SUSPECT_FOR: SignedDuration = SignedDuration::from_hours(24);
/// Per node. A kubelet runs 110 pods unless told otherwise.
const MOST_PER_NODE: usize = 110;
/// Of the workloads that no node in progress ran.
const MOST_RELEASED: usize = 200;

/// How one new node is. The worst is last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    /// It runs some pod of the pool's workloads, or the pool has none.
    Proving,
    Well,
    /// It may still come right.
    Doubtful(String),
    /// A workload fails there, and on old nodes too.
    Troubled(String),
    Failed(String),
}

/// By claim. It has no word on a node that is not in service, nor on any while pods are not known.
pub(super) type Health = HashMap<Text, State>;

fn is_daemon_set(workload: &str) -> bool {
    workload.split('/').nth(1) == Some("DaemonSet")
}

/// Whether every application on the node crashes, so that trying a change there costs nothing.
pub(super) fn serves_nothing(fleet: &Fleet, claim: &Claim) -> bool {
    let pods = fleet.snapshot.pods.on(&claim.node_name).iter().filter(|pod| pod.is_application() && pod.is_active());
    pods.map(|pod| Symptom::of(pod, fleet.now)).min() == Some(Some(Symptom::Crashing))
}

/// A node that runs what is being rolled out.
struct NewNode<'r> {
    claim: &'r Claim,
    node: &'r Node,
    slot: Option<&'r Slot>,
    /// A slot's node may come from the change before, and a scale-up's may have an image that did not change.
    is_sample: bool,
    /// Nothing that happened on it before counts.
    since: Timestamp,
}

fn is_starting(claim: &Claim) -> bool {
    claim.pool().is_some() && !claim.is(karpenter::INITIALIZED)
}

/// Every node that was launched from the change or repaired to it, whatever its labels and whoever asked for it.
fn new_nodes<'r>(fleet: &Fleet<'r>, scope: &'r Scope, change: &Change) -> Vec<NewNode<'r>> {
    let slots = scope.stored.slots.iter().filter(|slot| slot.pool == change.what.pool);
    let slots: HashMap<_, _> =
        slots.filter_map(|slot| Some((&cure::by(slot.method).successor(fleet, slot)?.meta.name, slot))).collect();
    let architecture = |claim| fleet.snapshot.label(claim, kubernetes::ARCH);
    let mut to_change = HashMap::default();
    let mut is_changed = |kind| {
        let mut drifted = scope.drifted_in(&change.what.pool).iter();
        *to_change.entry(kind).or_insert_with(|| drifted.any(|old| architecture(old) == kind))
    };
    let new = fleet.claims_in(&change.what.pool).iter().filter_map(|&claim| {
        let (name, slot) = (&*claim.meta.name, slots.get(&claim.meta.name).copied());
        let cured = scope.stored.cured.iter().find(|cured| cured.claim == name && cured.goal == change.goal);
        let launched = claim.pool().is_some() && claim.meta.created > change.claims.newest_at_start;
        let since = slot.map(|slot| slot.started_at).or(launched.then_some(claim.meta.created));
        let since = since.or(cured.map(|cured| cured.at))?;
        let tolerated = slot.map_or(&change.tolerated, |slot| &slot.tolerated);
        let is_in_sync = change::to_cure(fleet, scope.policy, tolerated, claim).next().is_none();
        let is_new = slot.is_some() || (is_in_sync && change.bad.iter().all(|bad| bad != name));
        let is_in_service = !claim.is_leaving() && !is_starting(claim);
        let node = fleet.snapshot.node_of(claim).filter(|_| is_new && is_in_service)?;
        let is_sample = is_in_sync && (slot.is_some() || cured.is_some() || is_changed(architecture(claim)));
        Some(NewNode { claim, node, slot, is_sample, since })
    });
    new.collect()
}

/// The Nodes of every rollout, since two pools that get the same bad edit must not excuse each other.
pub(super) struct Sides<'r> {
    /// By the position of the policy, and then of the change.
    changes: Vec<Vec<Vec<NewNode<'r>>>>,
    new: HashSet<&'r Text>,
    /// They have failed, are still starting, or are a trial's.
    neither: HashSet<&'r Text>,
    /// The new ones that are known to show nothing worse than pods that are starting.
    pub well: HashSet<Text>,
}

impl<'r> Sides<'r> {
    pub fn of(fleet: &'r Fleet<'r>) -> Self {
        let of_scope = |scope: &'r Scope| scope.stored.changes.iter().map(|it| new_nodes(fleet, scope, it)).collect();
        let changes: Vec<Vec<Vec<_>>> = fleet.scopes.iter().map(of_scope).collect();
        let new: HashSet<_> = changes.iter().flatten().flatten().map(|new| &new.node.meta.name).collect();
        let stored = fleet.scopes.iter().flat_map(|scope| &scope.stored.changes);
        let bad = stored.clone().flat_map(|change| &change.bad).filter_map(|bad| fleet.snapshot.claim(bad));
        let starting = stored.flat_map(|change| fleet.claims_in(&change.what.pool)).filter(|it| is_starting(it));
        let neither = bad
            .chain(starting.copied())
            .chain(fleet.snapshot.trials.claims.values())
            .filter_map(|claim| Some(&fleet.snapshot.node_of(claim)?.meta.name));
        let pods = fleet.snapshot.live_pods();
        let well = new.iter().filter(|node| pods.is_some_and(|pods| !has_ailing_pod(pods, node, fleet.now)));
        let well = well.map(|node| (*node).clone()).collect();
        Self { neither: neither.filter(|it| !new.contains(it)).collect(), well, changes, new }
    }

    /// Whether nothing at all is wrong with the new nodes of the policy at this position.
    pub fn are_well(&self, fleet: &Fleet, position: usize) -> bool {
        self.changes[position].iter().flatten().all(|NewNode { claim, node, .. }| {
            node.faults.is_empty() && !fleet.is_drifted(claim) && self.well.contains(&node.meta.name)
        })
    }

    fn pods<'p>(&self, workload: &'p Workload) -> impl Iterator<Item = &'p Arc<Pod>> + Clone {
        workload.pods.iter().filter(|pod| !pod.meta.deleting && !self.neither.contains(place_of(pod)))
    }

    fn count(&self, workload: &Workload, now: Timestamp) -> (usize, usize) {
        count(self.pods(workload), now)
    }

    /// What later counts are held against. A young pod on a new node may yet prove to be the change's doing, so it is
    /// counted only as far as some rollout had found the workload unwell before, unless somebody has accepted it.
    fn baseline(&self, Run { fleet, scope, ledger, .. }: &Run, name: &str, workload: &Workload) -> (usize, usize) {
        let is_accepted = ledger.workloads.get(name).is_some_and(|watched| watched.accepted);
        let is_settled = |pod: &&Arc<Pod>| {
            let judged = pod.started.unwrap_or(pod.meta.created) + scope.policy.workload_timeout;
            is_accepted || !self.new.contains(place_of(pod)) || fleet.now >= judged
        };
        let known = fleet.scopes.iter().filter_map(|scope| scope.stored.workloads.get(name));
        let settled = count(self.pods(workload).filter(is_settled), fleet.now);
        let most = known.fold(settled, |(unwell, crashing), it| (unwell.max(it.unwell), crashing.max(it.crashing)));
        let (unwell, crashing) = self.count(workload, fleet.now);
        (unwell.min(most.0), crashing.min(most.1))
    }
}

/// How many of the pods are not Ready, and how many have something worse.
fn count<'p>(pods: impl Iterator<Item = &'p Arc<Pod>> + Clone, now: Timestamp) -> (usize, usize) {
    let pods = pods.filter(|pod| pod.is_active());
    (pods.clone().filter(|pod| pod.ready_since.is_none()).count(), pods.filter(|pod| is_ailing(pod, now)).count())
}

struct Judge<'r> {
    pods: &'r Pods,
    sides: &'r Sides<'r>,
    timeout: SignedDuration,
    now: Timestamp,
    old: HashMap<String, OldSide<'r>>,
}

impl<'r> Judge<'r> {
    fn symptom(&self, new: &NewNode, pod: &Pod) -> Option<Symptom> {
        let steady = new.slot.and_then(|slot| slot.ready_since).filter(|_| pod.is_daemon() && pod.is_active());
        // A pod that is new since the soak began only has to become Ready.
        let has_relapsed = steady.is_some_and(|steady| {
            pod.started.unwrap_or(pod.meta.created) <= steady && pod.ready_since.is_none_or(|ready| ready > steady)
        });
        let is_from_before = |symptom: &Symptom| match symptom {
            Symptom::Failed => new.claim.pool().is_none() && since(pod) < new.since,
            Symptom::KilledOnce => new.claim.pool().is_none() && pod.last_exit < Some(new.since),
            _ => false,
        };
        Symptom::of(pod, self.now).filter(|it| !is_from_before(it)).max(has_relapsed.then_some(Symptom::Relapsed))
    }

    fn old_side(&mut self, name: &str, workload: &'r Workload) -> &OldSide<'r> {
        let Self { sides, timeout, now, .. } = *self;
        self.old.entry(name.to_owned()).or_insert_with(|| {
            let is_old = |pod: &&Arc<Pod>| !place_of(pod).is_empty() && !sides.new.contains(place_of(pod));
            OldSide::of(sides.pods(workload).filter(is_old).map(Arc::as_ref), timeout, now)
        })
    }

    /// What a pod's symptom says of the new node that it is on. `peers` are all the change's new nodes.
    fn blame(
        &mut self,
        ledger: &mut Ledger,
        new: &NewNode,
        peers: &[NewNode],
        pod: &Pod,
        symptom: Symptom,
    ) -> Option<State> {
        let (name, now) = (workload_of(pod)?, self.now);
        let (workload, watched) = (self.pods.workload(&name)?, ledger.workloads.get(&name));
        if watched.is_some_and(|watched| self.was_so_before(watched, workload, new, pod, symptom)) {
            return None;
        }
        let waited = now.duration_since(since(pod).max(new.since));
        if symptom == Symptom::Unready && waited < self.timeout / 2 {
            // Other pods start all the time. Those that the old node ran are waited for by their count.
            return pod.is_daemon().then(|| State::Doubtful(symptom.describe(pod)));
        }
        let old = self.old_side(&name, workload);
        let (is_shared, has_recovered) = (old.is_unwell(), old.has_recovered());
        let was_well = match watched {
            _ if old.well.contains(revision_of(pod)) => true,
            Some(watched) => watched.ready > 0 && watched.revision == revision_of(pod),
            None => pod.is_daemon() && old.pods == 0 && new.slot.is_some(),
        };
        if is_shared {
            let watched = ledger.workloads.entry(name.clone()).or_default();
            // Not at each look, since that would be a write.
            if watched.excused_until.is_none_or(|until| until < now + CALM - BLIP) {
                watched.excused_until = Some(now + CALM);
            }
        }
        if symptom == Symptom::Unready && ledger.workloads.get(&name).is_some_and(|watched| watched.accepted) {
            return None;
        }
        let what = symptom.describe(pod);
        match ledger.workloads.get_mut(&name).filter(|watched| watched.excused_until > Some(now)) {
            // It was broken before, or still is on old nodes with no sign that it was ever well, so a wait might never end.
            Some(watched) if watched.accepted => return None,
            Some(watched) if watched.ready == 0 && (watched.unwell > 0 || !has_recovered) => return None,
            Some(watched) => {
                watched.trouble.get_or_insert_with(|| clip(&what, 400));
                return Some(State::Troubled(what));
            }
            // It comes from a deploy, or has never run well anywhere.
            None if !was_well => return None,
            None => {}
        }
        let nodes: HashSet<_> = peers.iter().map(|peer| &peer.node.meta.name).collect();
        let on_new: Vec<_> = self.sides.pods(workload).filter(|pod| nodes.contains(place_of(pod))).collect();
        let unwell = on_new.iter().filter(|other| !is_well(other, now)).count();
        // The kubelet of a fresh node may turn one pod away, and take the next.
        if symptom == Symptom::Failed && unwell == 1 && on_new.len() > 1 {
            return None;
        }
        let has_failed = symptom.is_failure(waited, self.timeout);
        // In a long rollout, most mishaps happen on new nodes.
        let is_typical = new.slot.is_some() || unwell * 2 >= on_new.len();
        Some(match symptom {
            _ if !has_failed || !is_typical => State::Doubtful(what),
            Symptom::Unready => State::Failed(format!("{what} after {}", human(self.timeout))),
            _ => State::Failed(what),
        })
    }

    fn was_so_before(
        &self,
        watched: &WatchedWorkload,
        workload: &Workload,
        new: &NewNode,
        pod: &Pod,
        symptom: Symptom,
    ) -> bool {
        match symptom {
            _ if pod.is_daemon() => {
                watched.excused.iter().any(|claim| new.slot.is_none_or(|slot| slot.claim == *claim))
            }
            Symptom::Unready => watched.unwell > 0 && self.sides.count(workload, self.now).0 <= watched.unwell,
            Symptom::Failed | Symptom::Relapsed => false,
            Symptom::KilledOnce | Symptom::Crashing => self.sides.count(workload, self.now).1 <= watched.crashing,
        }
    }

    fn by_condition(&self, new: &NewNode, peers: &[NewNode], fault: &Fault) -> State {
        let patience = patience_with(fault, new.claim, self.timeout);
        let has_it = |peer: &&NewNode| peer.node.faults.iter().any(|other| other.condition == fault.condition);
        let is_typical = new.slot.is_some() || peers.iter().filter(has_it).count() * 2 > peers.len();
        let what = format!("Node {} has {}", new.node.meta.name, fault.condition);
        if is_typical && self.now >= fault.since.max(new.since) + patience {
            State::Failed(what)
        } else {
            State::Doubtful(what)
        }
    }

    /// Notes whether the workload is worse than it was, and whether that keeps further nodes from starting.
    fn review(&self, name: &str, watched: &mut WatchedWorkload) {
        let workload = self.pods.workload(name).filter(|_| !is_daemon_set(name));
        // The first allows for a scale-up, and the second for a scale-down.
        let worse = workload.filter(|it| it.ready < watched.ready && self.sides.count(it, self.now).0 > watched.unwell);
        let Some(workload) = worse else { return (watched.worse_since, watched.trouble) = (None, None) };
        let worse_since = *watched.worse_since.get_or_insert(self.now);
        let unwell = self.sides.pods(workload).filter_map(|pod| Some((Symptom::of(pod, self.now)?, pod)));
        // While one of its nodes is in progress, pods that are starting are to be expected.
        let mut lasting = unwell.filter(|(symptom, pod)| {
            *symptom == Symptom::Crashing
                || watched.claims.is_empty()
                || self.now >= since(pod).max(worse_since) + self.timeout
        });
        let example = lasting.clone().find(|(_, pod)| !self.sides.new.contains(place_of(pod))).or(lasting.next());
        watched.trouble = example.map(|(symptom, pod)| clip(&symptom.describe(pod), 400));
    }
}

/// Judges the new nodes of the policy at this position, and brings its watched workloads up to date.
pub(super) fn judge(run: &mut Run, sides: &Sides, position: usize) -> Health {
    let (fleet, policy, ledger) = (run.fleet, run.scope.policy, &mut run.ledger);
    let Some(pods) = fleet.snapshot.live_pods() else { return Health::default() };
    let mut judge = Judge { pods, sides, timeout: policy.workload_timeout, now: fleet.now, old: HashMap::default() };
    ledger.workloads.iter_mut().for_each(|(name, watched)| judge.review(name, watched));
    let mut health = Health::default();
    for (stored, peers) in run.scope.stored.changes.iter().zip(&sides.changes[position]) {
        let Some(change) = ledger.change_mut(&stored.what.pool) else { continue };
        let nodes = fleet.claims_in(&stored.what.pool).iter().filter_map(|claim| fleet.snapshot.node_of(claim));
        let old =
            nodes.clone().filter(|it| !sides.new.contains(&it.meta.name) && !sides.neither.contains(&it.meta.name));
        add(&mut change.tolerated, &common_faults(old).into_iter().map(ToString::to_string).collect::<Vec<_>>());
        let is_current = change.goal == stored.goal && change.claims.newest_at_start == stored.claims.newest_at_start;
        let is_suspect = is_current && change.claims.last_ended.is_none_or(|ended| fleet.now < ended + SUSPECT_FOR);
        let tolerated = change.tolerated.clone();
        let runs = |node: &Node, test: &dyn Fn(&Pod) -> bool| {
            pods.on(&node.meta.name).iter().any(|pod| pod.is_application() && test(pod))
        };
        let needs_pods = policy.watches_workloads() && nodes.clone().any(|node| runs(node, &Pod::is_active));
        for new in peers.iter().filter(|new| is_suspect || new.slot.is_some()) {
            let faults = new.node.faults.iter().filter(|fault| tolerated.iter().all(|it| **it != *fault.condition));
            let mut worst = faults.map(|fault| judge.by_condition(new, peers, fault)).max();
            let is_judged = |pod: &&Arc<Pod>| {
                policy.watches_workloads() || (pod.is_daemon() && new.slot.is_some_and(|slot| slot.canary))
            };
            for pod in pods.on(&new.node.meta.name).iter().filter(is_judged) {
                worst = worst
                    .max(judge.symptom(new, pod).and_then(|symptom| judge.blame(ledger, new, peers, pod, symptom)));
            }
            let is_proving = || new.is_sample && (!needs_pods || runs(new.node, &|pod| is_well(pod, fleet.now)));
            health.insert(
                new.claim.meta.name.clone(),
                worst.unwrap_or_else(|| if is_proving() { State::Proving } else { State::Well }),
            );
        }
    }
    // The words for hundreds would not fit in the status.
    ledger.workloads.values_mut().filter_map(|it| it.trouble.as_mut()).skip(20).for_each(|it| "unwell".clone_into(it));
    health
}

/// Records how the workloads of a node that starts now are. Returns how many bytes that adds to the status, at most.
pub(super) fn watch(run: &mut Run, sides: &Sides, slot: &Slot) -> usize {
    let (pods, now) = (&run.fleet.snapshot.pods, run.fleet.now);
    let residents = pods
        .on(&slot.node.as_str().into())
        .iter()
        .filter(|pod| pod.is_active() && run.scope.policy.watches_workloads());
    let residents: HashMap<_, _> =
        residents.filter_map(|pod| Some((workload_of(pod)?, pod))).take(MOST_PER_NODE).collect();
    let mut bytes = 0;
    for (name, pod) in residents {
        let Some(workload) = pods.workload(&name) else { continue };
        // What a failed node has done to its pods, its cure is to undo.
        let is_sound = slot.rescue || is_well(pod, now);
        let (ready, (unwell, crashing)) = if pod.is_daemon() {
            (usize::from(is_sound), (0, 0))
        } else {
            (
                workload.ready + usize::from(slot.rescue && pod.ready_since.is_none()),
                sides.baseline(run, &name, workload),
            )
        };
        bytes += size::of_text(&slot.claim)
            + if run.ledger.workloads.contains_key(&name) { 0 } else { size::of_workload(&name) };
        let watched = run.ledger.workloads.entry(name).or_default();
        if watched.claims.is_empty() && (watched.ready == 0 || unwell <= watched.unwell) {
            (watched.ready, watched.unwell, watched.crashing) = (ready, unwell, crashing);
            watched.accepted = false;
            revision_of(pod).clone_into(&mut watched.revision);
        }
        watched.claims.push(slot.claim.clone());
        watched.excused.extend((pod.is_daemon() && !is_sound).then(|| slot.claim.clone()));
        watched.released = None;
    }
    bytes
}

/// Whether the workloads that the slot's node ran are back. The error says what is still to come, if that is news.
pub(super) fn recovery(run: &Run, slot: &Slot, new: Option<&Node>) -> Result<(), Option<String>> {
    /// How long a controller gets to make a new pod, before a missing one is taken to be no longer wanted.
    const MAY_YET_COME: SignedDuration = SignedDuration::from_secs(10);
    /// How far the watch of pods may trail that of claims.
    const LAG: SignedDuration = SignedDuration::from_mins(1);
    let (fleet, now) = (run.fleet, run.fleet.now);
    let pods = fleet.snapshot.live_pods().ok_or_else(|| Some("pods cannot be read".to_owned()))?;
    let is_early = |time| slot.phase == Phase::Verifying && now < slot.since + time;
    let left_behind = pods.on(&slot.node.as_str().into()).iter().any(|pod| pod.is_application() && pod.is_active());
    if left_behind && is_early(LAG) && fleet.claim_of(slot).is_none() && run.scope.policy.watches_workloads() {
        return Err(None);
    }
    for (name, watched) in run.ledger.workloads.iter().filter(|(_, watched)| watched.claims.contains(&slot.claim)) {
        let workload = pods.workload(name);
        let is_missing = if is_daemon_set(name) {
            new.is_some_and(|new| pods.on(&new.meta.name).iter().all(|pod| workload_of(pod).as_ref() != Some(name)))
        } else {
            workload.map_or(0, |workload| workload.ready) < watched.ready
        };
        if watched.worse_since.is_some() {
            let unready =
                workload.into_iter().flat_map(|it| &it.pods).find(|pod| pod.is_active() && pod.ready_since.is_none());
            return Err(unready.and_then(|pod| Some(Symptom::of(pod, now)?.describe(pod))));
        } else if is_missing && is_early(MAY_YET_COME) {
            return Err(None);
        }
    }
    Ok(())
}

/// Lets go of the workloads that no slot needs, once a late crash would have shown.
pub(super) fn release(Run { ledger, scope, fleet, .. }: &mut Run) {
    let in_progress: HashSet<_> = ledger.slots.iter().map(|slot| &slot.claim).collect();
    let mut released = 0;
    ledger.workloads.retain(|_, watched| {
        watched.claims.retain(|claim| in_progress.contains(claim));
        // One name is enough to tell, of the nodes that are done, that it was broken before.
        let last = watched.excused.last().cloned();
        watched.excused.retain(|claim| in_progress.contains(claim) || Some(claim) == last.as_ref());
        if !watched.claims.is_empty() {
            return true;
        }
        let until = (*watched.released.get_or_insert(fleet.now) + scope.policy.workload_timeout)
            .max(watched.excused_until.unwrap_or_default());
        let stays = released < MOST_RELEASED && (fleet.now < until || watched.worse_since.is_some() || last.is_some());
        released += usize::from(stays);
        stays
    });
}
