//! Looks at the pods of the Nodes that the last plan asked about. There is no Pod watch, and only a few Nodes' pods
//! are in memory at a time.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use kube::Client;
use nodedrift_api::Text;
use nodedrift_cluster::{Error, reads};
use nodedrift_engine::{
    karpenter::blockers::PodBudget,
    observe::{Occupants, Probe, Probes, ProbesByAsker, Survey},
};
use parking_lot::Mutex;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::turn::{Rule, Turn};

const MOST_IN_FLIGHT: usize = 8;
/// How many lists of PodDisruptionBudgets one look has in flight. Each costs a connection.
const BUDGET_LISTS: usize = 2;
/// Between two looks that no rollout is waiting for, so that thousands of held Nodes are a trickle of requests.
const SPACING: Duration = Duration::from_millis(100);
/// How long the Nodes of one namespace share a list of its PodDisruptionBudgets.
const BUDGETS_KEEP: Duration = Duration::from_secs(1);
/// Likewise for looks that no rollout is waiting for.
const BUDGETS_KEEP_ROUTINE: Duration = Duration::from_secs(4);

type Budgets = Arc<Mutex<HashMap<Text, (Instant, Vec<PodBudget>)>>>;

pub(crate) struct Prober {
    client: Client,
    wanted: HashMap<Text, Probe>,
    urgent: HashMap<Text, Turn>,
    rule: Rule,
    /// The one that has been due longest is first.
    routine: VecDeque<Text>,
    next_routine: Instant,
    in_flight: HashSet<Text>,
    looks: JoinSet<(Text, Survey)>,
    budgets: Budgets,
}

/// Whether a survey made for one reason answers another.
fn answers(survey: &Survey, probe: Probe) -> bool {
    match probe {
        Probe::Held => survey.probe != Probe::Pods,
        Probe::Recheck | Probe::Stalled | Probe::Candidate => survey.probe.finds_blockers(),
        Probe::Pods => survey.probe == Probe::Pods,
    }
}

impl Prober {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            wanted: HashMap::new(),
            urgent: HashMap::new(),
            rule: Rule::Fewest,
            routine: VecDeque::new(),
            next_routine: Instant::now(),
            in_flight: HashSet::new(),
            looks: JoinSet::new(),
            budgets: Budgets::default(),
        }
    }

    /// Forgets the surveys that are no longer wanted, and queues the Nodes that are due another.
    pub fn want(&mut self, asked: &ProbesByAsker, surveys: &mut HashMap<Text, Survey>) {
        let wanted = Probes::nodes_of(asked);
        // Whether a Node is empty holds for any reason. Its pods may be from before a cordon, so they never do.
        surveys.retain(|node, survey| {
            wanted.get(node).is_some_and(|probe| survey.probe != Probe::Pods || answers(survey, *probe))
        });
        self.budgets.lock().retain(|_, (at, _)| at.elapsed() < BUDGETS_KEEP_ROUTINE);
        let due_at = |node: &Text, probe: Probe| {
            surveys.get(node).filter(|survey| answers(survey, probe)).map(|survey| survey.at + probe.period())
        };
        let (now, earlier, mut routine) = (Timestamp::now(), std::mem::take(&mut self.urgent), Vec::new());
        for probes in asked.values() {
            let due = probes.nodes.iter().filter(|&(node, &probe)| {
                wanted[node] == probe
                    && due_at(node, probe).is_none_or(|at| at <= now)
                    && !self.in_flight.contains(node)
            });
            let (awaited, others): (Vec<_>, Vec<_>) = due.partition(|(_, probe)| probe.is_urgent());
            let turn = |node| Turn::new(awaited.len(), earlier.get(node).copied());
            self.urgent.extend(awaited.iter().map(|&(node, _)| (node.clone(), turn(node))));
            routine.extend(others);
        }
        routine.sort_by_cached_key(|&(node, &probe)| (due_at(node, probe), probe == Probe::Held));
        self.routine = routine.into_iter().map(|(node, _)| node.clone()).collect();
        self.wanted = wanted;
    }

    fn start_due(&mut self) {
        while self.in_flight.len() < MOST_IN_FLIGHT {
            let first = self.urgent.iter().min_by_key(|(_, turn)| self.rule.rank(**turn));
            let node = match first.map(|(node, _)| node.clone()) {
                Some(node) => {
                    self.urgent.remove(&node);
                    self.rule = self.rule.next();
                    node
                }
                None if Instant::now() < self.next_routine => return,
                None => {
                    let Some(node) = self.routine.pop_front() else { return };
                    self.next_routine = Instant::now() + SPACING;
                    node
                }
            };
            let Some(&probe) = self.wanted.get(&node) else { continue };
            self.in_flight.insert(node.clone());
            let (client, budgets) = (self.client.clone(), self.budgets.clone());
            self.looks.spawn(async move {
                let at = Timestamp::now();
                let found = look(&client, &node, probe, &budgets).await;
                (node, Survey { probe, at, found })
            });
        }
    }

    /// Resolves with the next survey that is still wanted.
    pub async fn next(&mut self) -> (Text, Survey) {
        loop {
            self.start_due();
            let may_start = !self.routine.is_empty() && self.in_flight.len() < MOST_IN_FLIGHT;
            tokio::select! {
                Some(Ok((node, survey))) = self.looks.join_next() => {
                    self.in_flight.remove(&node);
                    if self.wanted.get(&node).is_some_and(|probe| answers(&survey, *probe)) {
                        return (node, survey);
                    }
                }
                () = sleep_until(self.next_routine), if may_start => {}
                else => std::future::pending().await,
            }
        }
    }
}

async fn look(client: &Client, node: &str, probe: Probe, shared: &Budgets) -> Result<Occupants, String> {
    let pods = reads::pods(client, Some(node)).await.map_err(|error| format!("cannot list its pods: {error}"))?;
    let mut budgets = Vec::new();
    if probe.finds_blockers() {
        let keep = if probe.is_urgent() { BUDGETS_KEEP } else { BUDGETS_KEEP_ROUTINE };
        let namespaces: BTreeSet<_> = pods.iter().map(|pod| pod.meta.namespace.clone()).collect();
        let lists = stream::iter(namespaces).map(|namespace| budgets_of(client, namespace, keep, shared));
        budgets = (lists.buffered(BUDGET_LISTS).try_concat().await)
            .map_err(|error| format!("cannot list the PodDisruptionBudgets of its pods: {error}"))?;
    }
    // Without them the node merely keeps its turn until it times out.
    let events = if probe == Probe::Stalled {
        reads::disruption_blocked(client, node).await.unwrap_or_default()
    } else {
        Vec::new()
    };
    Ok(Occupants::new(probe, pods, &budgets, &events, Timestamp::now()))
}

async fn budgets_of(
    client: &Client,
    namespace: Text,
    keep: Duration,
    shared: &Budgets,
) -> Result<Vec<PodBudget>, Error> {
    if let Some((_, budgets)) = shared.lock().get(&namespace).filter(|(at, _)| at.elapsed() < keep) {
        return Ok(budgets.clone());
    }
    let (at, budgets) = (Instant::now(), reads::pod_budgets(client, &namespace).await?);
    shared.lock().insert(namespace, (at, budgets.clone()));
    Ok(budgets)
}
