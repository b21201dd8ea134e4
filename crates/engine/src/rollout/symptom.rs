//! What can be wrong with a pod or a Node, and how long that may last. A rollout and a trial both go by this.

use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{Claim, Ending, Fault, Node, Pod, Text, names::karpenter};

use crate::observe::pods::{Pods, place_of};

/// One or two restarts are common while a node's network comes up.
const CRASH_LOOP: u32 = 3;
/// The longest that a kubelet waits between two tries, and that a cloud or a starting node takes over most things.
const SETTLING: SignedDuration = SignedDuration::from_mins(5);
/// How long a pod that keeps crashing must be quiet to count as well.
pub(super) const CALM: SignedDuration = SignedDuration::from_mins(10);
/// Failed pods lie about for weeks.
const FAILURES_COUNT_FOR: SignedDuration = SignedDuration::from_hours(1);
/// How long a Node's condition must last, unless a cloud may be taking the machine away.
pub(super) const BLIP: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Symptom {
    Unready,
    KilledOnce,
    Failed,
    /// It did not stay Ready through a soak.
    Relapsed,
    Crashing,
}

impl Symptom {
    pub fn of(pod: &Pod, now: Timestamp) -> Option<Self> {
        let exit = pod.last_exit.filter(|exit| now < *exit + CALM);
        let was_killed = exit.is_some() && &*pod.exit_reason == "OOMKilled";
        let exits_late = exit.zip(pod.started).is_some_and(|(exit, started)| exit > started + SETTLING);
        match pod.ending.as_deref() {
            // A nightly Job has no later run to go by.
            Some(Ending::Failed { at, .. }) => (is_job(pod) || now < *at + FAILURES_COUNT_FOR).then_some(Self::Failed),
            _ if !pod.is_active() => None,
            _ if was_killed && pod.restarts > 1 => Some(Self::Crashing),
            _ if pod.restarts >= CRASH_LOOP && (exits_late || pod.waiting.as_deref() == Some("CrashLoopBackOff")) => {
                Some(Self::Crashing)
            }
            _ if was_killed => Some(Self::KilledOnce),
            _ => pod.ready_since.is_none().then_some(Self::Unready),
        }
    }

    /// Whether it is more than a doubt, once it has lasted this long.
    pub fn is_failure(self, lasted: SignedDuration, timeout: SignedDuration) -> bool {
        match self {
            Self::Unready => lasted >= timeout,
            Self::KilledOnce => false,
            Self::Failed | Self::Relapsed | Self::Crashing => true,
        }
    }

    pub fn describe(self, pod: &Pod) -> String {
        let owner = pod.owner.as_deref().unwrap_or_default();
        format!("pod {} of {owner}/{} {}", pod.full_name(), pod.owner_name, self.predicate(pod))
    }

    /// Such as `crashes on general-1 (Error)`.
    pub fn predicate(self, pod: &Pod) -> String {
        let node = place_of(pod);
        let state = match self {
            Self::Unready if node.is_empty() => "has no node".to_owned(),
            Self::Unready if pod.node_name.is_empty() => format!("cannot be scheduled on {node}"),
            Self::Unready => format!("is not Ready on {node}"),
            Self::KilledOnce => format!("has been restarted on {node}"),
            Self::Failed => format!("failed on {node}"),
            Self::Relapsed => format!("did not stay Ready on {node}"),
            Self::Crashing => format!("crashes on {node}"),
        };
        let cause = match pod.ending.as_deref() {
            Some(Ending::Failed { reason, .. }) => reason,
            _ if &*pod.exit_reason == "OOMKilled" => &pod.exit_reason,
            _ => pod.waiting.as_ref().unwrap_or(&pod.exit_reason),
        };
        if cause.is_empty() { state } else { format!("{state} ({cause})") }
    }
}

fn is_job(pod: &Pod) -> bool {
    pod.owner.as_deref() == Some("Job")
}

pub(super) fn revision_of(pod: &Pod) -> &str {
    pod.meta.labels.get("controller-revision-hash").unwrap_or_default()
}

/// Since when it has been as it is, by its kubelet's clock.
pub(super) fn since(pod: &Pod) -> Timestamp {
    match pod.ending.as_deref() {
        Some(Ending::Failed { at, .. }) => *at,
        _ => pod.readiness_changed.or(pod.started).unwrap_or(pod.meta.created),
    }
}

/// Whether it has something worse than not being Ready.
pub(super) fn is_ailing(pod: &Pod, now: Timestamp) -> bool {
    Symptom::of(pod, now) > Some(Symptom::Unready)
}

pub fn has_ailing_pod(pods: &Pods, node: &Text, now: Timestamp) -> bool {
    pods.on(node).iter().any(|pod| is_ailing(pod, now))
}

pub(super) fn is_well(pod: &Pod, now: Timestamp) -> bool {
    pod.ending.is_none() && Symptom::of(pod, now).is_none()
}

/// How a workload is on old nodes.
#[derive(Default)]
pub(crate) struct OldSide<'r> {
    pub pods: usize,
    unwell: usize,
    /// Those of them that have recovered, a short while ago.
    recovered: usize,
    /// The revisions of those that are well.
    pub well: HashSet<&'r str>,
}

impl<'r> OldSide<'r> {
    pub fn of(pods: impl Iterator<Item = &'r Pod>, timeout: SignedDuration, now: Timestamp) -> Self {
        let mut side = Self::default();
        for pod in pods {
            let is_recent = |at| now < at + CALM;
            let had_started = pod.started.is_some_and(|started| since(pod) > started + SETTLING);
            let is_unwell = match Symptom::of(pod, now) {
                // One that is merely starting excuses nothing.
                Some(Symptom::Unready) => had_started || pod.restarts > 0 || now >= since(pod) + timeout / 2,
                Some(_) => true,
                // In an outage, some pods recover sooner than others.
                None => {
                    pod.is_active() && (pod.last_exit.is_some_and(is_recent) || (had_started && is_recent(since(pod))))
                }
            };
            (side.pods, side.unwell) = (side.pods + 1, side.unwell + usize::from(is_unwell));
            if is_well(pod, now) {
                side.recovered += usize::from(is_unwell);
                side.well.insert(revision_of(pod));
            }
        }
        side
    }

    pub fn is_unwell(&self) -> bool {
        self.are_many(self.unwell)
    }

    /// Whether it is well now, whatever it was a short while ago.
    pub fn has_recovered(&self) -> bool {
        !self.well.is_empty() && !self.are_many(self.unwell - self.recovered)
    }

    /// One in ten, since a large workload always has some pod that is unwell.
    fn are_many(&self, pods: usize) -> bool {
        pods > 0 && pods * 10 >= self.pods
    }
}

/// How long the claim's Node may have the condition before it has failed.
pub(crate) fn patience_with(fault: &Fault, claim: &Claim, timeout: SignedDuration) -> SignedDuration {
    let is_spot = claim.meta.labels.get(karpenter::CAPACITY_TYPE) == Some("spot");
    let is_slow = matches!(
        (&*fault.condition, is_spot),
        ("Ready=Unknown" | "NetworkUnavailable=True", _) | ("Ready=False", true)
    );
    timeout.min(if is_slow { SETTLING } else { BLIP })
}

/// The conditions that one in ten of the old nodes has too, and that therefore say nothing of a new one.
pub(crate) fn common_faults<'n>(old: impl Iterator<Item = &'n Node> + Clone) -> Vec<&'n Text> {
    let nodes = old.clone().count();
    let faults = old.flat_map(|node| &node.faults).map(|fault| &fault.condition);
    let mut faults: Vec<_> = faults.filter(|condition| !condition.starts_with("Ready=")).collect();
    faults.sort_unstable();
    faults.chunk_by(PartialEq::eq).filter(|same| same.len() * 10 >= nodes).map(|same| same[0]).collect()
}
