//! The cluster's pods, by Node and by workload, and what may keep them from moving. They are watched only while a
//! rollout has work.

use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use nodedrift_api::{Pod, Text};

use super::feed::Feed;
use crate::karpenter::blockers::{Complaint, PodBudget};

/// `namespace/Kind/name` of the pod's controller, so that any controller works. The runs of a `CronJob` are one workload.
pub fn workload_of(pod: &Pod) -> Option<String> {
    let kind = pod.owner.as_deref().filter(|kind| *kind != "Node")?;
    let is_run = |(_, minute): &(&str, &str)| kind == "Job" && minute.len() == 8 && minute.parse::<u32>().is_ok();
    let name = pod.owner_name.rsplit_once('-').filter(is_run).map_or(&*pod.owner_name, |(name, _)| name);
    Some([&pod.meta.namespace, kind, name].join("/"))
}

/// The Node that the pod runs on, or the only one that it may. Empty if there is none.
pub(crate) fn place_of(pod: &Pod) -> &Text {
    if pod.node_name.is_empty() { &pod.meant_for } else { &pod.node_name }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Workload {
    pub pods: Vec<Arc<Pod>>,
    /// Of those that have neither finished nor are being deleted.
    pub ready: usize,
}

fn is_ready(pod: &Pod) -> bool {
    pod.is_active() && pod.ready_since.is_some()
}

#[derive(Clone, Debug, Default)]
pub struct Pods {
    by_node: HashMap<Text, Vec<Arc<Pod>>>,
    by_workload: HashMap<String, Workload>,
    /// By namespace.
    budgets: HashMap<Text, Vec<PodBudget>>,
    /// By Node.
    no_room: HashMap<Text, (Timestamp, Text)>,
}

impl Pods {
    pub fn on(&self, node: &Text) -> &[Arc<Pod>] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn workload(&self, name: &str) -> Option<&Workload> {
        self.by_workload.get(name)
    }

    pub fn budgets(&self) -> &HashMap<Text, Vec<PodBudget>> {
        &self.budgets
    }

    /// When Karpenter last found no room for the Node's pods, and what it said.
    pub(crate) fn no_room(&self, node: &Text) -> Option<&(Timestamp, Text)> {
        self.no_room.get(node)
    }

    /// Returns whether anything that we keep of it has changed.
    pub fn put(&mut self, mut pod: Pod) -> bool {
        pod.meta.version = 0;
        if self.on(place_of(&pod)).iter().any(|old| **old == pod) {
            return false;
        }
        self.remove(&pod);
        let pod = Arc::new(pod);
        if let Some(name) = workload_of(&pod) {
            let workload = self.by_workload.entry(name).or_default();
            workload.ready += usize::from(is_ready(&pod));
            workload.pods.push(pod.clone());
        }
        self.by_node.entry(place_of(&pod).clone()).or_default().push(pod);
        true
    }

    pub fn remove(&mut self, pod: &Pod) {
        // It may have had no Node when we last saw it.
        let Some(old) = self.take(place_of(pod), pod).or_else(|| self.take(&Text::default(), pod)) else { return };
        let Some(name) = workload_of(&old) else { return };
        let Some(workload) = self.by_workload.get_mut(&name) else { return };
        workload.ready -= usize::from(is_ready(&old));
        workload.pods.retain(|other| !Arc::ptr_eq(other, &old));
        if workload.pods.is_empty() {
            self.by_workload.remove(&name);
        }
    }

    fn take(&mut self, place: &Text, pod: &Pod) -> Option<Arc<Pod>> {
        let pods = self.by_node.get_mut(place)?;
        let old = pods.remove(pods.iter().position(|old| old.meta.uid == pod.meta.uid)?);
        if pods.is_empty() {
            self.by_node.remove(place);
        }
        Some(old)
    }

    pub fn put_budget(&mut self, budget: PodBudget) {
        self.remove_budget(&budget);
        let budgets = self.budgets.entry(budget.namespace.clone()).or_default();
        budgets.insert(budgets.partition_point(|other| other.name < budget.name), budget);
    }

    pub fn remove_budget(&mut self, budget: &PodBudget) {
        self.budgets.entry(budget.namespace.clone()).or_default().retain(|other| other.name != budget.name);
    }

    pub fn put_complaint(&mut self, complaint: &Complaint) {
        let Some((node, at)) = complaint.is_about_room() else { return };
        if self.no_room(node).is_none_or(|(earlier, _)| *earlier <= at) {
            self.no_room.insert(node.clone(), (at, complaint.message.clone()));
        }
    }

    pub fn remove_complaint(&mut self, complaint: &Complaint) {
        self.no_room.retain(|node, (at, _)| complaint.is_about_room() != Some((node, *at)));
    }

    /// Drops all that came from the feed.
    pub fn forget(&mut self, feed: &Feed) {
        match feed {
            Feed::Pods => (self.by_node, self.by_workload) = Default::default(),
            Feed::PodBudgets => self.budgets.clear(),
            Feed::Complaints => self.no_room.clear(),
            _ => {}
        }
    }
}
