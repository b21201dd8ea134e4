//! Counts the pods of the workloads that the last plan asked about, one namespace at a time. Those that a node is
//! waiting for are listed without a pause, and the others are a trickle however many there are.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use jiff::Timestamp;
use kube::Client;
use nodedrift_cluster::{Error, reads};
use nodedrift_engine::observe::{
    ProbesByAsker,
    census::{Census, Tally, namespace_of, template_hash, workload_of},
};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::turn::{Rule, Turn};

const PERIOD: Duration = Duration::from_secs(2);
/// A large namespace is listed less often, so that it takes only this share of the time.
const DUTY: u32 = 10;
/// Between two lists that no node is waiting for: at least this long, and this long for each pod of the first.
const SPACING: Duration = Duration::from_millis(100);
const SPACING_PER_POD: Duration = Duration::from_millis(1);
const MOST_IN_FLIGHT: usize = 8;
/// More would make the request's URL too long.
const MOST_SELECTED: usize = 200;

pub(crate) type Counts = HashMap<String, Census>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Routine,
    Awaited,
}

/// How much of a namespace was listed.
#[derive(Clone, Copy)]
enum Extent {
    Selected,
    Whole,
}

struct Listed {
    namespace: String,
    need: Need,
    extent: Extent,
    pods: u32,
    began: Instant,
    counts: Counts,
}

pub(crate) struct Counter {
    client: Client,
    namespaces: BTreeMap<String, Namespace>,
    lists: JoinSet<Listed>,
    next_routine: Instant,
    rule: Rule,
}

struct Namespace {
    workloads: BTreeSet<String>,
    awaited: BTreeSet<String>,
    /// While any workload is awaited. A list uses it up.
    turn: Option<Turn>,
    due: Instant,
    /// The soonest that it may be listed again, even for a node that waits. `None` while it is being listed.
    rested: Option<Instant>,
}

impl Counter {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            namespaces: BTreeMap::new(),
            lists: JoinSet::new(),
            next_routine: Instant::now(),
            rule: Rule::Fewest,
        }
    }

    /// Forgets the censuses that are no longer wanted. A workload without one is counted as if it were awaited.
    pub fn want(&mut self, asked: &ProbesByAsker, censuses: &mut Counts) {
        for namespace in self.namespaces.values_mut() {
            (namespace.workloads, namespace.awaited) = Default::default();
        }
        let now = Instant::now();
        for probes in asked.values() {
            for workload in &probes.workloads {
                let namespace = self.namespaces.entry(namespace_of(workload).to_owned()).or_insert(Namespace {
                    workloads: BTreeSet::new(),
                    awaited: BTreeSet::new(),
                    turn: None,
                    due: now + PERIOD,
                    rested: Some(now),
                });
                namespace.workloads.insert(workload.clone());
                if probes.awaited.contains(workload) || !censuses.contains_key(workload) {
                    namespace.awaited.insert(workload.clone());
                    namespace.turn = Some(Turn::new(probes.awaited.len(), namespace.turn));
                }
            }
        }
        self.namespaces.retain(|_, namespace| {
            namespace.turn.take_if(|_| namespace.awaited.is_empty());
            !namespace.workloads.is_empty() || namespace.rested.is_none()
        });
        censuses.retain(|workload, _| {
            self.namespaces.get(namespace_of(workload)).is_some_and(|namespace| namespace.workloads.contains(workload))
        });
    }

    /// The next list, and from when it may start. A routine one goes first, since those are rationed anyway.
    fn next_list(&self) -> Option<(Instant, Need, &str)> {
        let now = Instant::now();
        let lists = self.namespaces.iter().filter_map(|(name, namespace)| {
            let rested = namespace.rested?.max(now);
            Some(match namespace.turn {
                Some(turn) => (rested, Need::Awaited, self.rule.rank(turn), name),
                None => (namespace.due.max(rested).max(self.next_routine), Need::Routine, (0, namespace.due), name),
            })
        });
        lists.min().map(|(start, need, _, name)| (start, need, &**name))
    }

    /// Resolves with the next censuses that are still wanted.
    pub async fn next(&mut self) -> Counts {
        loop {
            let next = if self.lists.len() < MOST_IN_FLIGHT { self.next_list() } else { None };
            let start = next.map(|(start, ..)| start);
            if let Some((_, need, name)) = next.filter(|(start, ..)| *start <= Instant::now()) {
                self.start(name.to_owned(), need);
                continue;
            }
            tokio::select! {
                Some(Ok(listed)) = self.lists.join_next() => return self.finish(listed),
                () = sleep_until(start.unwrap_or(self.next_routine)), if start.is_some() => {}
                else => std::future::pending().await,
            }
        }
    }

    fn start(&mut self, name: String, need: Need) {
        let Some(namespace) = self.namespaces.get_mut(&name) else { return };
        (namespace.rested, namespace.turn) = (None, None);
        match need {
            Need::Routine => self.next_routine = Instant::now() + SPACING,
            Need::Awaited => self.rule = self.rule.next(),
        }
        let selected = if need == Need::Awaited { &namespace.awaited } else { &namespace.workloads };
        self.lists.spawn(count(self.client.clone(), name, need, selected.clone(), namespace.workloads.clone()));
    }

    fn finish(&mut self, Listed { namespace, need, extent, pods, began, mut counts }: Listed) -> Counts {
        if need == Need::Routine {
            self.next_routine = self.next_routine.max(began + SPACING_PER_POD * pods);
        }
        let Some(namespace) = self.namespaces.get_mut(&namespace) else { return Counts::new() };
        let (now, rest) = (Instant::now(), began.elapsed() * DUTY);
        namespace.rested = Some(now + if matches!(extent, Extent::Whole) { rest } else { began.elapsed() });
        if namespace.workloads.iter().all(|workload| counts.contains_key(workload)) {
            namespace.due = now + PERIOD.max(rest);
        }
        namespace.awaited.retain(|workload| !counts.contains_key(workload));
        namespace.turn.take_if(|_| namespace.awaited.is_empty());
        counts.retain(|workload, _| namespace.workloads.contains(workload));
        counts
    }
}

/// Lists only the pods of the `selected` workloads if it can. Otherwise it lists the namespace, and counts `all`.
async fn count(
    client: Client,
    namespace: String,
    need: Need,
    selected: BTreeSet<String>,
    all: BTreeSet<String>,
) -> Listed {
    let (at, began, mut pods) = (Timestamp::now(), Instant::now(), 0);
    let mut list = async |workloads: &BTreeSet<String>, selector: &str| {
        let mut tallies: HashMap<_, _> = workloads.iter().map(|name| (name.clone(), Tally::default())).collect();
        let listed = reads::visit_pods(&client, &namespace, selector, |pod| {
            pods += 1;
            if let Some(tally) = workload_of(&pod).and_then(|workload| tallies.get_mut(&workload)) {
                tally.add(&pod, at);
            }
        });
        listed.await.map(|()| tallies)
    };
    let hashes: Option<Vec<_>> = selected.iter().map(|workload| template_hash(workload)).collect();
    let by_hash = match hashes.filter(|hashes| (1..=MOST_SELECTED).contains(&hashes.len())) {
        Some(hashes) => list(&selected, &format!("pod-template-hash in ({})", hashes.join(","))).await.ok(),
        None => None,
    };
    // A ReplicaSet of which no pod was found may just not be a Deployment's.
    let (extent, tallies): (_, Result<_, Error>) =
        match by_hash.filter(|tallies| tallies.values().all(|tally| *tally != Tally::default())) {
            Some(tallies) => (Extent::Selected, Ok(tallies)),
            None => (Extent::Whole, list(&all, "").await),
        };
    let counts = match tallies {
        Ok(tallies) => tallies.into_iter().map(|(name, tally)| (name, Census { at, found: Ok(tally) })).collect(),
        Err(error) => {
            let found = Err(format!("cannot list the pods in {namespace}: {error}"));
            all.into_iter().map(|name| (name, Census { at, found: found.clone() })).collect()
        }
    };
    Listed { namespace, need, extent, pods, began, counts }
}
