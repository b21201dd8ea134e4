//! The pods that keep a node from being drained. Karpenter's rules and those of our own drain are both here, so
//! that the planner and `explain` cannot disagree.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use nodedrift_api::{Pod, names::karpenter, policy::Drain};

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
    namespace: String,
    name: String,
    /// `None` selects no pod.
    selector: Option<Selector>,
    allows_one: bool,
    spares_unready: bool,
}

impl From<PodDisruptionBudget> for PodBudget {
    fn from(PodDisruptionBudget { metadata, spec, status }: PodDisruptionBudget) -> Self {
        let spec = spec.unwrap_or_default();
        Self {
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
            selector: spec.selector.and_then(|selector| Selector::new(selector).ok()),
            allows_one: status.is_some_and(|status| status.disruptions_allowed > 0),
            spares_unready: spec.unhealthy_pod_eviction_policy.as_deref() != Some("AlwaysAllow"),
        }
    }
}

fn is_active(pod: &Pod) -> bool {
    !pod.finished && !pod.meta.deleting
}

fn is_mirror(pod: &Pod) -> bool {
    pod.owner.as_deref() == Some("Node")
}

/// Whether Karpenter would have to find no pod of the node a new place.
pub fn is_empty(pods: &[Pod]) -> bool {
    // A StatefulSet makes its next pod only once this one is gone.
    let needs_room = |pod: &Pod| is_active(pod) || (pod.meta.deleting && pod.owner.as_deref() == Some("StatefulSet"));
    !pods.iter().any(|pod| needs_room(pod) && !pod.is_daemon() && !is_mirror(pod))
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

fn by_budget(pod: &Pod, budgets: &[PodBudget]) -> Option<Cause> {
    let selects = |budget: &&PodBudget| {
        budget.namespace == *pod.meta.namespace
            && budget.selector.as_ref().is_some_and(|selector| selector.matches(&pod.meta.labels))
    };
    let name = |budget: &PodBudget| format!("{}/{}", budget.namespace, budget.name);
    match *budgets.iter().filter(selects).collect::<Vec<_>>() {
        [] => None,
        [budget] if budget.allows_one || (pod.ready_since.is_none() && !budget.spares_unready) => None,
        [budget] => Some(Cause::Budget(name(budget))),
        ref several => Some(Cause::SeveralBudgets(several.iter().copied().map(name).collect())),
    }
}

/// What keeps Karpenter from starting on a node with these pods.
pub fn for_karpenter(pods: &[Pod], budgets: &[PodBudget], now: Timestamp) -> Vec<Blocker> {
    let blockers = pods.iter().filter(|pod| is_active(pod)).filter_map(|pod| {
        let stays = is_mirror(pod) || pod.tolerates.iter().any(|key| matches!(&**key, "" | karpenter::DISRUPTED_TAINT));
        let cause = by_annotation(pod, now).or_else(|| if stays { None } else { by_budget(pod, budgets) })?;
        Some(Blocker { pod: pod.full_name(), cause })
    });
    blockers.collect()
}

/// What keeps our own drain from emptying a host with these pods, unless the policy waives it.
pub fn for_drain(pods: &[Pod], budgets: &[PodBudget]) -> Vec<Blocker> {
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

/// Whether one of Karpenter's `DisruptionBlocked` Events says that it found no room for the node's pods. The others
/// are about what we read for ourselves, or about a node that is still coming up. Only the message tells them apart.
pub fn is_about_room(message: &str) -> bool {
    message.starts_with("Not all pods would schedule") && !message.contains("uninitialized")
}
