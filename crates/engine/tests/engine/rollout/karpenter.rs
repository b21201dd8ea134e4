//! Karpenter as it was measured. It reads the JSON objects, and shares no code with the planner.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use nodedrift_engine::observe::Feed;
use serde_json::{Value, json};

use crate::{
    providers::pool_hash,
    world::{AKS, POOL, World, condition, feed},
};

pub const HASH: &str = "karpenter.sh/nodepool-hash";
pub const ZONE: &str = "topology.kubernetes.io/zone";

pub struct Karpenter {
    pub kubelet: &'static str,
    /// What it launches where the class publishes nothing.
    pub image: Option<String>,
    pub no_capacity: BTreeSet<&'static str>,
    /// New Nodes never become Ready.
    pub sick: bool,
    /// It never starts on a node with no pods, as 1.5.0 to 1.5.3, 1.6.0 and 1.6.1.
    pub passes_over_empty: bool,
    /// How long a new Node takes to become Ready, and an old one to be drained.
    pub boot: SignedDuration,
    pub drain: SignedDuration,
    /// By claim, when that is over.
    booting: BTreeMap<String, Timestamp>,
    pub draining: BTreeMap<String, Timestamp>,
    /// Each claim that is being replaced, and its replacements.
    pub replacing: BTreeMap<String, Vec<String>>,
    /// What comes in the place of the next node.
    pub next: Replacement,
    /// Every claim whose replacement has begun, in order.
    pub started: Vec<String>,
    launched: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Replacement {
    #[default]
    One,
    /// The pods fit on the other nodes.
    None,
    Two,
    InPool(&'static str),
}

pub fn has(object: &Value, kind: &str) -> bool {
    object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|condition| condition["type"] == kind && condition["status"] == "True")
}

pub fn pool_of(claim: &str) -> &str {
    claim.split('-').next().unwrap()
}

pub fn remove(world: &mut World, name: &str) {
    world.delete(Feed::Claims, name);
    world.delete(Feed::Nodes, name);
}

/// Of schedules it knows only those that name one minute of the year.
fn is_active(budget: &Value, now: Timestamp) -> bool {
    let Some(schedule) = budget["schedule"].as_str() else { return true };
    let duration: SignedDuration = budget["duration"].as_str().unwrap().parse().unwrap();
    let year = TimeZone::UTC.to_datetime(now).year();
    [year - 1, year].into_iter().any(|year| {
        let strike = Timestamp::strptime("%M %H %d %m * %Y %z", format!("{schedule} {year} +0000")).unwrap();
        (strike..strike + duration).contains(&now)
    })
}

/// Whether neither the Node nor any of its pods asks not to be disrupted, and no PodDisruptionBudget forbids it.
fn is_free(world: &World, name: &str) -> bool {
    let asks = |object: &Value| object["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true";
    let is_guarded = |pod: &Value| {
        world.workload.budgets.iter().any(|budget| {
            budget["spec"]["selector"]["matchLabels"]["app"] == pod["metadata"]["labels"]["app"]
                && pod["status"]["phase"] != "Failed"
                && budget["status"]["disruptionsAllowed"] == 0
                && (has(pod, "Ready") || budget["spec"]["unhealthyPodEvictionPolicy"] != "AlwaysAllow")
        })
    };
    !asks(world.get(Feed::Nodes, name)) && !world.workload.on(name).iter().any(|pod| asks(pod) || is_guarded(pod))
}

pub fn bring_up(world: &mut World, name: &str) {
    world.merge(Feed::Nodes, name, &json!({"status": {"conditions": [condition("Ready", "", world.now)]}}));
    world.set_condition(name, "Initialized", Some("Initialized"));
}

impl Karpenter {
    /// Pools of the `AKSNodeClass` `default`, in zones `0` and `1`. Claims are named `POOL-NUMBER`.
    pub fn fleet(pools: &[(&str, usize)]) -> (World, Self) {
        let mut karpenter = Self {
            kubelet: "v1.34.3",
            image: None,
            no_capacity: BTreeSet::new(),
            sick: false,
            passes_over_empty: false,
            boot: SignedDuration::ZERO,
            drain: SignedDuration::ZERO,
            booting: BTreeMap::new(),
            draining: BTreeMap::new(),
            next: Replacement::One,
            replacing: BTreeMap::new(),
            started: Vec::new(),
            launched: 0,
        };
        let mut world = World::new();
        world.edit(AKS, &json!({"maxPods": 1}));
        for (pool, size) in pools {
            let template = json!({"spec": {"nodeClassRef": {"group": AKS.0, "kind": AKS.1, "name": "default"}}});
            let spec = json!({"template": template, "disruption": {"budgets": [{"nodes": "100"}]}});
            world.merge(feed(POOL), pool, &json!({"metadata": {"annotations": pool_hash("0")}, "spec": spec}));
            (0..*size).for_each(|number| drop(karpenter.launch(&mut world, pool, &(number % 2).to_string())));
        }
        world.reconcile();
        world.pass(60);
        (world, karpenter)
    }

    /// For a [`Self::fleet`] that was stored, in which the newest claim replaces any that is leaving.
    pub fn resumed(world: &World) -> Self {
        let names = world.names(&Feed::Claims);
        let leaving = names.iter().filter(|name| has(world.get(Feed::Claims, name), "DisruptionReason"));
        let replacing = leaving.map(|name| (name.clone(), names[names.len() - 1..].to_vec())).collect();
        Self { replacing, launched: 50, ..Self::fleet(&[]).1 }
    }

    /// An edit that Karpenter finds by itself. The value 0 undoes them all.
    pub fn edit_pool(world: &mut World, pool: &str, value: u32) {
        let template = json!({"metadata": (value > 0).then(|| json!({"labels": {"edit": value.to_string()}}))});
        world.merge(
            feed(POOL),
            pool,
            &json!({"metadata": {"annotations": pool_hash(&value.to_string())}, "spec": {"template": template}}),
        );
    }

    pub fn launch(&mut self, world: &mut World, pool: &str, zone: &str) -> String {
        self.launched += 1;
        let name = format!("{pool}-{}", self.launched);
        let annotations = pool_hash(world.get(feed(POOL), pool)["metadata"]["annotations"][HASH].as_str().unwrap());
        let metadata = json!({"labels": {"karpenter.sh/nodepool": pool, ZONE: zone}, "annotations": annotations});
        let image = world.get(feed(AKS), "default")["status"]["images"][0]["id"].as_str().or(self.image.as_deref());
        world.launch(&name, AKS, &json!({"metadata": metadata, "status": {"imageID": image}}));
        world.set_kubelet(&name, self.kubelet);
        if self.boot.is_positive() {
            self.booting.insert(name.clone(), world.now + self.boot);
        }
        if self.sick || self.boot.is_positive() {
            world.merge(Feed::Nodes, &name, &json!({"status": {"conditions": []}}));
            world.set_condition(&name, "Initialized", None);
        }
        name
    }

    /// Marks and unmarks drift, which the real one does within milliseconds.
    pub fn detect(world: &mut World) {
        for name in world.names(&Feed::Claims) {
            let claim = world.get(Feed::Claims, &name);
            let drifted = claim["metadata"]["annotations"][HASH]
                != world.get(feed(POOL), pool_of(&name))["metadata"]["annotations"][HASH];
            let is_providers = claim["status"]["conditions"]
                .as_array()
                .unwrap()
                .iter()
                .any(|it| (it["reason"] == "SubnetDrift" || it["reason"] == "AMIDrift") && it["type"] == "Drifted");
            if drifted != has(claim, "Drifted") && !is_providers {
                world.set_condition(&name, "Drifted", drifted.then_some("NodePoolDrifted"));
            }
        }
    }

    /// Moves on the launches and the replacements that are under way.
    fn carry_on(&mut self, world: &mut World) {
        for (name, _) in self.booting.extract_if(.., |_, ready| *ready <= world.now).collect::<Vec<_>>() {
            if !world.get(Feed::Claims, &name).is_null() {
                bring_up(world, &name);
            }
        }
        for (old, new) in std::mem::take(&mut self.replacing) {
            let is_up = |new: &String| has(world.get(Feed::Claims, new), "Initialized");
            if self.draining.contains_key(&old) || new.iter().all(is_up) {
                let has_pods = world.workload.on(&old).iter().any(|pod| pod["status"]["phase"] != "Failed");
                let end = if has_pods { world.now + self.drain } else { world.now };
                if *self.draining.entry(old.clone()).or_insert(end) <= world.now {
                    self.draining.remove(&old);
                    remove(world, &old);
                    continue;
                } else if world.get(Feed::Claims, &old)["metadata"]["deletionTimestamp"].is_null() {
                    world.merge(Feed::Claims, &old, &json!({"metadata": {"deletionTimestamp": world.now}}));
                }
            } else if new.iter().any(|new| world.get(Feed::Claims, new).is_null())
                || !(self.sick || self.boot.is_positive())
            {
                // It gives up on a replacement that never comes up.
                for new in &new {
                    remove(world, new);
                }
                if !world.get(Feed::Claims, &old).is_null() {
                    world.set_condition(&old, "DisruptionReason", None);
                }
                continue;
            }
            self.replacing.insert(old, new);
        }
    }

    /// Finishes the replacements that are ready, and starts what the budgets allow. Returns those started.
    pub fn disrupt(&mut self, world: &mut World) -> Vec<String> {
        self.carry_on(world);
        let before = self.started.len();
        // Newest first, which is not the planner's order.
        for name in world.names(&Feed::Claims).into_iter().rev() {
            let (claim, pool) = (world.get(Feed::Claims, &name), pool_of(&name));

            if has(claim, "Drifted")
                && has(claim, "Initialized")
                && is_free(world, &name)
                && !(self.passes_over_empty && world.workload.on(&name).is_empty())
                && !self.replacing.contains_key(&name)
                && !self.no_capacity.contains(pool)
                && self.has_budget(world, pool)
            {
                let zone = claim["metadata"]["labels"][ZONE].as_str().unwrap().to_owned();
                world.set_condition(&name, "DisruptionReason", Some("Drifted"));
                let pools = match std::mem::take(&mut self.next) {
                    Replacement::None => vec![],
                    Replacement::One => vec![pool],
                    Replacement::Two => vec![pool, pool],
                    Replacement::InPool(other) => vec![other],
                };
                let new = pools.into_iter().map(|pool| self.launch(world, pool, &zone)).collect();
                self.replacing.insert(name.clone(), new);
                self.started.push(name);
            }
        }
        self.started[before..].to_vec()
    }

    /// Removes a node to save cost, unless something keeps it. A gate does not, since it limits only drift.
    pub fn consolidate(&self, world: &mut World, name: &str) -> bool {
        let is_busy = self.replacing.iter().any(|(old, new)| old == name || new.iter().any(|new| new == name));
        let goes = is_free(world, name) && !is_busy;
        if goes {
            world.set_condition(name, "DisruptionReason", Some("Underutilized"));
            remove(world, name);
        }
        goes
    }

    /// Expiry heeds no hold and no budget, and the replacement comes only afterwards.
    pub fn expire(&mut self, world: &mut World, name: &str) {
        remove(world, name);
        self.replacing.remove(name);
        self.draining.remove(name);
        self.launch(world, pool_of(name), "0");
    }

    fn has_budget(&self, world: &World, pool: &str) -> bool {
        let is_down = |name: &&String| {
            has(world.get(Feed::Claims, name), "Initialized")
                && !has(world.get(Feed::Claims, name), "InstanceTerminating")
                && (self.replacing.contains_key(*name) || !has(world.get(Feed::Nodes, name), "Ready"))
        };
        let down = world.names(&Feed::Claims).iter().filter(|name| pool_of(name) == pool).filter(is_down).count();
        let budgets = budgets(world, pool);
        let limits_drift =
            |budget: &&Value| budget["reasons"].as_array().is_none_or(|it| it.contains(&json!("Drifted")));
        let mut active = budgets.as_array().unwrap().iter().filter(limits_drift).filter(|it| is_active(it, world.now));
        active.all(|budget| down < budget["nodes"].as_str().unwrap().parse().unwrap())
    }

    /// Lets the controller and Karpenter take turns, ten seconds apart.
    pub fn run(&mut self, world: &mut World, seconds: usize) {
        for _ in 0..seconds / 10 {
            for _ in 0..2 {
                Self::detect(world);
                world.roll();
            }
            Self::detect(world);
            self.disrupt(world);
            world.roll();
            world.pass(10);
        }
    }
}

pub fn budgets(world: &World, pool: &str) -> Value {
    world.get(feed(POOL), pool)["spec"]["disruption"]["budgets"].clone()
}
