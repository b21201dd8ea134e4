//! A survey is one look at the pods of one Node. It keeps a few conclusions, and the pods themselves only for a
//! drain or a soak, so that memory does not grow with the number of pods.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{Node, Pod, Text};

use super::census::{Resident, workload_of};
use crate::{
    karpenter::blockers::{self, Blocker, PodBudget},
    value::{MAX_VALUE, clip},
    write::Target,
};

/// Why a Node's pods are looked at. Of several reasons the latest in this list counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Probe {
    /// We hold it, and must not if it is empty.
    Held,
    /// It may have become blocked, or no longer be.
    Recheck,
    /// Karpenter has not started on it, and its Events may say why.
    Stalled,
    /// Its turn has come, unless it is blocked.
    Candidate,
    /// It is being drained, or soaks.
    Pods,
}

impl Probe {
    pub fn finds_blockers(self) -> bool {
        matches!(self, Self::Recheck | Self::Stalled | Self::Candidate)
    }

    /// Whether a rollout is waiting for the answer.
    pub fn is_urgent(self) -> bool {
        matches!(self, Self::Candidate | Self::Pods)
    }

    /// How long an answer is good for.
    pub fn period(self) -> SignedDuration {
        SignedDuration::from_secs(match self {
            Self::Pods => 2,
            Self::Recheck | Self::Stalled | Self::Candidate => 4,
            Self::Held => 10,
        })
    }
}

/// By the policy or the pool that needs them.
pub type ProbesByAsker = BTreeMap<Target, Probes>;

/// The pods that must be looked at.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Probes {
    pub nodes: BTreeMap<Text, Probe>,
    /// Those that need a census, by [`workload_of`].
    pub workloads: BTreeSet<String>,
    /// Those of them whose next census a node is waiting for.
    pub awaited: BTreeSet<String>,
}

impl Probes {
    /// Each Node that anybody asks about, with the reason that counts.
    pub fn nodes_of(asked: &ProbesByAsker) -> HashMap<Text, Probe> {
        let mut nodes = HashMap::new();
        for (node, &probe) in asked.values().flat_map(|probes| &probes.nodes) {
            let wanted = nodes.entry(node.clone()).or_insert(probe);
            *wanted = probe.max(*wanted);
        }
        nodes
    }

    pub(crate) fn want(&mut self, node: &Node, probe: Probe) {
        let wanted = self.nodes.entry(node.meta.name.clone()).or_insert(probe);
        *wanted = probe.max(*wanted);
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survey {
    pub probe: Probe,
    /// When the pods were asked for.
    pub at: Timestamp,
    /// The error says what could not be read.
    pub found: Result<Occupants, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Occupants {
    pub is_empty: bool,
    /// The first that keeps Karpenter from starting.
    pub blocks_karpenter: Option<Blocker>,
    /// The first of each cause that keeps our own drain from finishing.
    pub block_drain: Vec<Blocker>,
    /// When Karpenter last found no room for them, and what it said.
    pub no_room: Option<(Timestamp, String)>,
    /// One pod of each workload, by [`workload_of`].
    pub workloads: BTreeMap<String, Resident>,
    pub pods: Vec<Pod>,
}

impl Occupants {
    /// `events` are the times and messages of Karpenter's `DisruptionBlocked` Events on the Node, the oldest first.
    pub fn new(
        probe: Probe,
        pods: Vec<Pod>,
        budgets: &[PodBudget],
        events: &[(Timestamp, String)],
        now: Timestamp,
    ) -> Self {
        let mut found = Self { is_empty: blockers::is_empty(&pods), ..Self::default() };
        if probe.finds_blockers() {
            let mut causes = HashSet::new();
            found.blocks_karpenter = blockers::for_karpenter(&pods, budgets, now).into_iter().next();
            found.block_drain = blockers::for_drain(&pods, budgets)
                .into_iter()
                .filter(|blocker| causes.insert(std::mem::discriminant(&blocker.cause)))
                .collect();
            found.no_room = events
                .iter()
                .rfind(|(_, message)| blockers::is_about_room(message))
                .map(|(at, message)| (*at, clip(message, MAX_VALUE)));
            found.workloads = pods.iter().filter_map(|pod| Some((workload_of(pod)?, Resident::of(pod, now)))).collect();
        } else if probe == Probe::Pods {
            found.pods = pods;
        }
        found
    }
}
