//! The pods that keep a node from being drained. Karpenter's rules and those of our own drain are both here, so
//! that the planner and `explain` cannot disagree.

use std::{fmt, sync::Arc};

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::policy::v1::PodDisruptionBudgetSpec;
use nodedrift_api::{Meta, Pod, Text, Untyped, View, names::karpenter, policy::Drain};
use serde::Deserialize;

use crate::value::{Selector, parse_duration};

/// A pod that does not let its node go, with the names that an operator needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocker {
    pub pod: String,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// For good, or until then.
    DoNotDisrupt(Option<Timestamp>),
    Budget(String),
    /// The pod is not even Ready.
    BudgetOfUnready(String),
    /// The Eviction API refuses such a pod, whatever the budgets allow.
    SeveralBudgets(Vec<String>),
    NoController,
    EmptyDir,
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let pod = &self.pod;
        match &self.cause {
            Cause::DoNotDisrupt(None) => write!(f, "pod {pod} has {}", karpenter::DO_NOT_DISRUPT),
            Cause::DoNotDisrupt(Some(end)) => write!(
                f,
                "pod {pod} has {} until {end:.0}, which Karpenter itself honours only from 1.12 on",
                karpenter::DO_NOT_DISRUPT
            ),
            Cause::Budget(budget) => write!(f, "PodDisruptionBudget {budget} allows no disruption of pod {pod}"),
            Cause::BudgetOfUnready(budget) => {
                write!(f, "PodDisruptionBudget {budget} allows no disruption of pod {pod}, though that is not Ready")
            }
            Cause::SeveralBudgets(budgets) => write!(
                f,
                "pod {pod} cannot be evicted, because several PodDisruptionBudgets select it: {}",
                budgets.join(", ")
            ),
            Cause::NoController => {
                write!(f, "pod {pod} has no controller; rollout.drain.evictBarePods allows evicting it")
            }
            Cause::EmptyDir => {
                write!(f, "pod {pod} has emptyDir data; rollout.drain.deleteEmptyDirData allows evicting it")
            }
        }
    }
}

impl Blocker {
    /// The command that frees the node, and costs no pod that works.
    pub fn remedy(&self) -> Option<String> {
        let Cause::BudgetOfUnready(budget) = &self.cause else { return None };
        let (namespace, name) = budget.split_once('/')?;
        let patch = r#"{"spec":{"unhealthyPodEvictionPolicy":"AlwaysAllow"}}"#;
        Some(format!("kubectl patch pdb {name} -n {namespace} --type=merge -p '{patch}'"))
    }

    /// Whether the policy lets our own drain take the pod all the same.
    pub fn is_waived(&self, rules: Drain) -> bool {
        match self.cause {
            Cause::NoController => rules.evict_bare_pods,
            Cause::EmptyDir => rules.delete_empty_dir_data,
            _ => false,
        }
    }
}

/// What a PodDisruptionBudget says about evictions.
#[derive(Clone, Debug)]
pub struct PodBudget {
    pub(crate) namespace: Text,
    pub(crate) name: Text,
    /// `None` selects no pod.
    selector: Option<Selector>,
    allows_one: bool,
    spares_unready: bool,
}

/// By namespace.
pub type PodBudgets = HashMap<Text, Vec<PodBudget>>;

impl PodBudget {
    pub fn read(Untyped { meta, spec, status, .. }: &Untyped) -> Self {
        let spec = PodDisruptionBudgetSpec::deserialize(spec).unwrap_or_default();
        Self {
            namespace: meta.namespace.clone(),
            name: meta.name.clone(),
            selector: spec.selector.and_then(|selector| Selector::new(selector).ok()),
            allows_one: status["disruptionsAllowed"].as_i64() > Some(0),
            spares_unready: spec.unhealthy_pod_eviction_policy.as_deref() != Some("AlwaysAllow"),
        }
    }
}

fn is_mirror(pod: &Pod) -> bool {
    pod.owner.as_deref() == Some("Node")
}

/// Whether Karpenter would have to find no pod of the node a new place.
pub fn is_empty(pods: &[Arc<Pod>]) -> bool {
    // A StatefulSet makes its next pod only once this one is gone.
    let needs_room = |pod: &Pod| pod.is_active() || (pod.meta.deleting && pod.owner.as_deref() == Some("StatefulSet"));
    !pods.iter().any(|pod| needs_room(pod) && pod.is_application())
}

fn by_annotation(pod: &Pod, now: Timestamp) -> Option<Cause> {
    let value = pod.meta.annotations.get(karpenter::DO_NOT_DISRUPT)?;
    if value == "true" {
        return Some(Cause::DoNotDisrupt(None));
    }
    let duration = parse_duration(value).ok().filter(SignedDuration::is_positive)?;
    let end = pod.started.and_then(|started| started.checked_add(duration).ok());
    end.is_none_or(|end| now < end).then_some(Cause::DoNotDisrupt(end))
}

fn by_budget(pod: &Pod, budgets: &PodBudgets) -> Option<Cause> {
    let selects =
        |budget: &&PodBudget| budget.selector.as_ref().is_some_and(|selector| selector.matches(&pod.meta.labels));
    let name = |budget: &PodBudget| format!("{}/{}", budget.namespace, budget.name);
    match *budgets.get(&pod.meta.namespace)?.iter().filter(selects).collect::<Vec<_>>() {
        [] => None,
        [budget] if budget.allows_one || (pod.ready_since.is_none() && !budget.spares_unready) => None,
        [budget] if pod.ready_since.is_none() => Some(Cause::BudgetOfUnready(name(budget))),
        [budget] => Some(Cause::Budget(name(budget))),
        ref several => Some(Cause::SeveralBudgets(several.iter().copied().map(name).collect())),
    }
}

/// What keeps Karpenter from starting on a node with these pods.
pub fn for_karpenter(pods: &[Arc<Pod>], budgets: &PodBudgets, now: Timestamp) -> Vec<Blocker> {
    let blockers = pods.iter().filter(|pod| pod.is_active()).filter_map(|pod| {
        let stays = is_mirror(pod) || pod.tolerates.iter().any(|key| matches!(&**key, "" | karpenter::DISRUPTED_TAINT));
        let cause = by_annotation(pod, now).or_else(|| if stays { None } else { by_budget(pod, budgets) })?;
        Some(Blocker { pod: pod.full_name(), cause })
    });
    blockers.collect()
}

/// What keeps our own drain from emptying a host with these pods, unless the policy waives it.
pub fn for_drain(pods: &[Arc<Pod>], budgets: &PodBudgets) -> Vec<Blocker> {
    let blockers = pods.iter().filter(|pod| pod.is_evictable() && !pod.meta.deleting).flat_map(|pod| {
        let causes = [
            pod.owner.is_none().then_some(Cause::NoController),
            pod.has_empty_dir.then_some(Cause::EmptyDir),
            by_budget(pod, budgets),
        ];
        causes.into_iter().flatten().map(|cause| Blocker { pod: pod.full_name(), cause })
    });
    blockers.collect()
}

/// One of Karpenter's `DisruptionBlocked` Events on a Node.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Complaint {
    metadata: Meta,
    involved_object: Named,
    last_timestamp: Option<Timestamp>,
    pub(crate) message: Text,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Named {
    name: Text,
}

impl Complaint {
    pub const FIELDS: &str = "involvedObject.kind=Node,reason=DisruptionBlocked";

    /// Its Node and its time, if Karpenter found no room for that node's pods. The others are about what we read for
    /// ourselves, or about a node that is still coming up. Only the message tells them apart.
    pub(crate) fn is_about_room(&self) -> Option<(&Text, Timestamp)> {
        let is_about_room =
            self.message.starts_with("Not all pods would schedule") && !self.message.contains("uninitialized");
        Some((&self.involved_object.name, self.last_timestamp.filter(|_| is_about_room)?))
    }
}

impl View for Complaint {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn unreadable(metadata: Meta, _: &str, _: String) -> Self {
        Self { metadata, ..Self::default() }
    }
}
