//! A cluster whose pods come and go with its nodes, and the truth about what each node runs.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use nodedrift_engine::observe::Feed;
use serde_json::{Value, json};

use crate::{
    rollout::karpenter::{Karpenter, has, pool_of},
    workload::{pod, pod_budget, pod_in},
    world::{AKS, World, condition},
};

pub const POOLS: [&str; 2] = ["a", "b"];

/// The number of the class's last edit, and of the pool's.
pub type Build = (u32, u32);

/// What a bad edit does to pods: the state that a real kubelet gave one, and how long after its start.
pub type Harm = (&'static str, SignedDuration);

pub struct Machine {
    pub build: Build,
    /// Since when it has had a pod.
    pub serves: Option<Timestamp>,
    /// The scheduler never gives it one.
    pub is_idle: bool,
    /// When the last outage ended for its pod, or will.
    pub outage: Option<Timestamp>,
}

pub struct Site {
    pub world: World,
    pub karpenter: Karpenter,
    pub machines: BTreeMap<String, Machine>,
    /// What each pool launches now.
    pub builds: BTreeMap<&'static str, Build>,
    /// By the number of the edit.
    pub bad: BTreeMap<u32, Harm>,
    pub next_is_idle: bool,
    /// Whether both pools run the same workload.
    pub is_shared: bool,
    /// The `unhealthyPodEvictionPolicy` of the PodDisruptionBudgets, if there are any.
    pub eviction: Option<&'static str>,
}

impl Site {
    pub fn new(sizes: [usize; 2]) -> Self {
        let (world, karpenter) = Karpenter::fleet(&[(POOLS[0], sizes[0]), (POOLS[1], sizes[1])]);
        Self {
            world,
            karpenter,
            machines: BTreeMap::new(),
            builds: POOLS.map(|pool| (pool, (0, 0))).into(),
            bad: BTreeMap::new(),
            next_is_idle: false,
            is_shared: false,
            eviction: None,
        }
    }

    /// Edits the class and the pools so that they launch these.
    pub fn apply(&mut self, builds: BTreeMap<&'static str, Build>) {
        if builds["a"].0 != self.builds["a"].0 {
            self.world.edit(AKS, &json!({"maxPods": builds["a"].0 + 1}));
        }
        for pool in POOLS.into_iter().filter(|pool| builds[pool].1 != self.builds[pool].1) {
            Karpenter::edit_pool(&mut self.world, pool, builds[pool].1);
        }
        self.builds = builds;
    }

    pub fn workload(&self, node: &str) -> String {
        if self.is_shared { "web".to_owned() } else { format!("web-{}", pool_of(node)) }
    }

    pub fn harm(&self, (class, pool): Build) -> Option<Harm> {
        self.bad.get(&class).or(self.bad.get(&pool)).copied()
    }

    fn pod_on(&self, node: &str, machine: &Machine) -> Option<Value> {
        let (name, now, since) = (self.workload(node), self.world.now, machine.serves?);
        let harm = self.harm(machine.build).filter(|(_, delay)| now >= since + *delay).map(|(state, _)| state);
        let mut made = match (harm, machine.outage) {
            (Some(state), _) => pod_in(&name, state, if state == "crash-loop" { now } else { since }),
            (_, Some(end)) if now < end => pod_in(&name, "crash-loop", now),
            (_, Some(end)) => {
                let exit = json!({"terminated": {"reason": "Error", "finishedAt": end}});
                let container = json!({"restartCount": 4, "lastState": exit});
                pod(
                    &name,
                    &json!({"status": {"conditions": [condition("Ready", "", end)], "containerStatuses": [container]}}),
                )
            }
            _ => pod_in(&name, "running", since),
        };
        made["status"]["startTime"] = json!(since);
        made["metadata"]["deletionTimestamp"] = json!(self.karpenter.draining.get(node));
        Some(made)
    }

    /// Does what the scheduler, the kubelets and the controller manager do. Call it after each launch, before any edit.
    pub fn settle(&mut self) {
        let (names, karpenter) = (self.world.names(&Feed::Claims), &self.karpenter);
        self.machines.retain(|name, _| names.contains(name));
        for name in names {
            let machine = self.machines.entry(name.clone()).or_insert_with(|| {
                let is_idle = std::mem::take(&mut self.next_is_idle);
                Machine { build: self.builds[pool_of(&name)], serves: None, is_idle, outage: None }
            });
            let awaits_pods =
                |(old, new): (&String, &Vec<_>)| new.contains(&name) && !karpenter.draining.contains_key(old);
            if has(self.world.get(Feed::Claims, &name), "Initialized")
                && !machine.is_idle
                && !karpenter.replacing.iter().any(awaits_pods)
            {
                machine.serves.get_or_insert(self.world.now);
            }
        }
        let pods =
            self.machines.iter().map(|(name, machine)| (name.clone(), Vec::from_iter(self.pod_on(name, machine))));
        self.world.workload.pods = pods.collect();
        let workloads: BTreeSet<_> = self.machines.keys().map(|node| self.workload(node)).collect();
        self.world.workload.budgets = workloads.iter().filter_map(|name| self.budget_of(name)).collect();
    }

    /// With `maxUnavailable: 1`.
    fn budget_of(&self, name: &str) -> Option<Value> {
        let mut pods = self.world.workload.pods.values().flatten().filter(|pod| pod["metadata"]["name"] == name);
        let mut budget = pod_budget(name, name, pods.all(|pod| has(pod, "Ready")).into());
        budget["spec"]["unhealthyPodEvictionPolicy"] = self.eviction?.into();
        Some(budget)
    }

    /// Whether every node is in service, and runs what its pool launches.
    pub fn is_in_sync(&self) -> bool {
        self.karpenter.replacing.is_empty()
            && self.machines.iter().all(|(name, it)| it.build == self.builds[pool_of(name)])
    }
}
