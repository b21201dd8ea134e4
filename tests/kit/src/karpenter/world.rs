//! What a test can turn, and the record of what either Karpenter did.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::Value;

use crate::{condition, is_true, name_of};

/// How a pod fails to become Ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ailment {
    Unready,
    Crashing,
    /// The kubelet turns it away.
    Rejected,
    /// It exits with an error, and is not restarted.
    Failing,
}

/// The releases of Karpenter that differ in a way that matters here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Release {
    /// It takes a duration in a pod's `do-not-disrupt` for no protection, as every release before 1.12 does.
    V1_2,
    /// It also never replaces a drifted node that is empty.
    V1_6_1,
    #[default]
    Newest,
}

#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a switch of its own")]
pub struct World {
    /// The version that new Nodes report.
    pub kubelet: String,
    /// New Nodes do not become Ready while this is set.
    pub sick_nodes: bool,
    /// By the name of a pod, of its workload or of its Node. Removing an entry heals the pods.
    pub ailing_pods: BTreeMap<String, Ailment>,
    /// Each Node that comes up while this is set is entered in `ailing_pods`.
    pub new_nodes_ail: Option<Ailment>,
    /// Pods crash on each Node that comes up with this label, as after a bad edit of its pool.
    pub fatal_label: Option<&'static str>,
    /// Spares all on those Nodes but the pods that have this in their name, and says how those ail.
    pub victims: Option<(&'static str, Ailment)>,
    /// Every pod that a kubelet has started, by UID.
    pub started_pods: BTreeSet<String>,
    /// Jobs' pods keep running while this is set.
    pub endless_jobs: bool,
    /// Stand-in only: pools for which nothing can be launched.
    pub no_capacity: BTreeSet<String>,
    /// Stand-in only: it no longer looks at `karpenter.sh/nodepool-hash`.
    pub deaf: bool,
    /// The one that is running, or that the stand-in behaves like.
    pub release: Release,
    /// Stand-in only: how long it takes to learn of a hold on a Node.
    pub hold_lag: Duration,
    /// The stand-in skips its rounds.
    pub(super) frozen: bool,
    /// Every claim that there has been, in order.
    pub launched: Vec<String>,
    /// Claims whose disruption has begun, in order.
    pub disrupted: Vec<String>,
    /// Why each of them was: `Drifted`, `Empty` or `Underutilized`.
    pub reasons: BTreeMap<String, String>,
    /// The most that were being disrupted at once.
    pub most_at_once: usize,
}

impl World {
    pub(super) fn record(&mut self, claims: &[Value]) {
        let mut at_once = 0;
        for claim in claims {
            let name = name_of(claim).to_owned();
            if !self.launched.contains(&name) {
                self.launched.push(name.clone());
            }
            if is_true(claim, "DisruptionReason") {
                at_once += 1;
                let reason = condition(claim, "DisruptionReason")["reason"].as_str().unwrap_or_default().to_owned();
                if self.reasons.insert(name.clone(), reason).is_none() {
                    self.disrupted.push(name);
                }
            }
        }
        self.most_at_once = self.most_at_once.max(at_once);
    }

    /// The claims that were disrupted for this reason, in order.
    pub fn disrupted_as(&self, reason: &str) -> Vec<String> {
        self.disrupted.iter().filter(|claim| self.reasons[*claim] == reason).cloned().collect()
    }
}
