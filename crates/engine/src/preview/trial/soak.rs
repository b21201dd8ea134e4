//! Judges the pods and the conditions of a trial node, by the symptoms that a rollout goes by.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{Claim, Condition, Labels, Node, Pod, Text};
use serde::Deserialize;
use serde_json::Value;

use super::{
    launch::Launch,
    report::{Stop, Subject},
    stages::Progress,
    workloads::Workload,
};
use crate::{
    observe::{Snapshot, pods::workload_of},
    rollout::symptom::{Symptom, common_faults, patience_with},
    value::human,
};

/// How a DaemonSet comes to run on a trial node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    ByItself,
    /// It selects the pool or the class by name, or is fenced out.
    AsCopy,
    /// It would not run on such a node of the pool either.
    Never,
}

pub fn arrival(daemon_set: &Workload, labels: &Labels, launch: &Launch) -> Arrival {
    let accepts = |labels| daemon_set.needs.accepts(labels, &launch.taints) && !daemon_set.needs.names_nodes();
    match (accepts(&launch.in_pool(labels)), accepts(labels)) {
        (false, _) => Arrival::Never,
        (true, true) if !daemon_set.is_fenced_out() => Arrival::ByItself,
        (true, _) => Arrival::AsCopy,
    }
}

/// Something that is to run on the node.
#[derive(Clone, Debug)]
pub enum Resident {
    /// The pod of the DaemonSet that is the subject.
    Daemon,
    /// The pod with this UID.
    Pod(Text),
    /// With its status as it was last read.
    Job { namespace: String, name: String, status: Value },
}

impl Resident {
    /// The newest, if there have been several.
    pub fn pod_among<'p>(&self, subject: &Subject, pods: &'p [Arc<Pod>]) -> Option<&'p Pod> {
        let is_its = |pod: &&Arc<Pod>| match (self, subject) {
            (Self::Daemon, Subject::DaemonSet(title)) => workload_of(pod).as_ref() == Some(title),
            (Self::Daemon, _) => false,
            (Self::Pod(uid), _) => pod.meta.uid == *uid,
            (Self::Job { name, .. }, _) => *pod.owner_name == **name,
        };
        pods.iter().filter(is_its).max_by_key(|pod| pod.meta.created).map(Arc::as_ref)
    }
}

/// It begins once every resident is well. Durations go by our clock alone, since a laptop's may be far from a kubelet's.
#[derive(Debug)]
pub struct Soak {
    length: SignedDuration,
    patience: SignedDuration,
    /// The conditions that the pool's own nodes have too.
    tolerated: Vec<Text>,
    began: Option<Timestamp>,
    /// By UID, how each pod was as the soak began, or when it was first well since.
    steady: BTreeMap<Text, (Option<Timestamp>, u32)>,
    /// Since when each has been other than well.
    doubted: BTreeMap<Subject, Timestamp>,
}

enum Finding {
    Well,
    /// A probe that runs.
    Busy(String),
    Doubtful(String),
    Failed(String),
}

impl Soak {
    pub fn new(snapshot: &Snapshot, pool: &str, length: SignedDuration, patience: SignedDuration) -> Self {
        let old = snapshot.claims_of(pool).filter_map(|claim| snapshot.node_of(claim));
        let tolerated = common_faults(old).into_iter().cloned().collect();
        Self { length, patience, tolerated, began: None, steady: BTreeMap::new(), doubted: BTreeMap::new() }
    }

    pub fn look<'r>(
        &mut self,
        snapshot: &Snapshot,
        claim: &Claim,
        residents: impl Iterator<Item = (&'r Subject, &'r Resident)>,
        now: Timestamp,
    ) -> Result<Progress, Stop> {
        let node = snapshot.node_of(claim).ok_or_else(|| Subject::Node.unknown("the Node was deleted"))?;
        let lasted =
            |soak: &Self, subject| soak.doubted.get(subject).map_or(SignedDuration::ZERO, |it| now.duration_since(*it));
        let mut findings = vec![(&Subject::Node, self.of_node(claim, node, lasted(self, &Subject::Node)))];
        for (subject, resident) in residents {
            let pod = resident.pod_among(subject, snapshot.pods.on(&node.meta.name));
            findings.push((subject, self.of_resident((subject, resident), pod, lasted(self, subject), now)));
        }

        let (mut doubt, mut busy) = (None::<Progress>, None);
        for (subject, finding) in findings {
            match finding {
                Finding::Failed(cause) => return Err(subject.fault(cause)),
                Finding::Doubtful(state) => {
                    self.doubted.entry(subject.clone()).or_insert(now);
                    doubt.get_or_insert(Progress::Waiting(subject.clone(), state));
                    continue;
                }
                Finding::Busy(state) => busy = Some(Progress::Waiting(subject.clone(), state)),
                Finding::Well => {}
            }
            self.doubted.remove(subject);
        }
        if let Some(doubt) = doubt {
            return Ok(doubt);
        }
        let is_over = now >= *self.began.get_or_insert(now) + self.length;
        let soaking = Progress::Waiting(Subject::Node, format!("the node soaks for {}", human(self.length)));
        Ok(if is_over { busy.unwrap_or(Progress::Done) } else { soaking })
    }

    fn of_node(&self, claim: &Claim, node: &Node, lasted: SignedDuration) -> Finding {
        let faults = node.faults.iter().filter(|fault| !self.tolerated.contains(&fault.condition));
        let faults = faults.map(|fault| (patience_with(fault, claim, self.patience), &fault.condition));
        let Some((patience, condition)) = faults.min() else { return Finding::Well };
        let state = format!("Node {} has {condition}", node.meta.name);
        if lasted >= patience { Finding::Failed(state) } else { Finding::Doubtful(state) }
    }

    fn of_resident(
        &mut self,
        (subject, resident): (&Subject, &Resident),
        pod: Option<&Pod>,
        lasted: SignedDuration,
        now: Timestamp,
    ) -> Finding {
        let who = match subject {
            Subject::Copy(title) => format!("the copy of {title}"),
            Subject::DaemonSet(title) => title.clone(),
            other => other.to_string(),
        };
        let symptom = pod.and_then(|pod| Symptom::of(pod, now));
        let symptom = if let Resident::Job { status, .. } = resident {
            let conditions = Vec::<Condition>::deserialize(&status["conditions"]).unwrap_or_default();
            let has = |kind: &str| conditions.iter().find(|condition| *condition.kind == *kind && condition.is_true());
            match (has("Complete"), has("Failed"), symptom) {
                (Some(_), ..) => return Finding::Well,
                (_, Some(failed), _) => {
                    let of_pod = pod.zip(symptom).map(|(pod, symptom)| symptom.predicate(pod));
                    return Finding::Failed(format!(
                        "{who} {}",
                        of_pod.unwrap_or(format!("failed ({})", failed.reason))
                    ));
                }
                // The Job says whether a pod that has failed gets another try.
                (.., None | Some(Symptom::Failed)) if pod.is_some() => return Finding::Busy(format!("{who} runs")),
                _ => symptom,
            }
        } else {
            symptom.max(pod.and_then(|pod| self.relapse(pod, symptom)))
        };
        let (symptom, state) = match (pod, symptom) {
            (Some(pod), Some(symptom)) => (symptom, format!("{who} {}", symptom.predicate(pod))),
            (Some(pod), None) if pod.is_active() => return Finding::Well,
            _ => (Symptom::Unready, format!("{who} has no pod on the node")),
        };
        match symptom {
            _ if !symptom.is_failure(lasted, self.patience) => Finding::Doubtful(state),
            Symptom::Unready => Finding::Failed(format!("{state} after {}", human(self.patience))),
            _ => Finding::Failed(state),
        }
    }

    fn relapse(&mut self, pod: &Pod, symptom: Option<Symptom>) -> Option<Symptom> {
        let state = (pod.ready_since, pod.restarts);
        if self.began.is_none() {
            self.steady.remove(&pod.meta.uid);
        }
        if symptom.is_none() {
            self.steady.entry(pod.meta.uid.clone()).or_insert(state);
        }
        let has_relapsed = pod.is_active() && self.steady.get(&pod.meta.uid).is_some_and(|steady| *steady != state);
        has_relapsed.then_some(Symptom::Relapsed)
    }
}
