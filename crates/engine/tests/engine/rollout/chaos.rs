//! Short seeded histories in which anything may happen at any moment: edits, failures, blocking pods, consolidation,
//! expiry and restarts, with skewed clocks, windows and zones.

use super::karpenter::Replacement;
use crate::workload::protected;
use fastrand::Rng;
use jiff::SignedDuration;
use nodedrift_engine::{
    observe::{Feed, Observations},
    rollout,
};
use serde_json::{Value, json};

use super::karpenter::{Karpenter, ZONE, bring_up, has, pool_of};
use crate::world::{AKS, World, feed};

const HISTORIES: u64 = 200;

struct Settings {
    max_unavailable: usize,
    gate: bool,
    /// Open for the first two of every four minutes.
    window: bool,
    one_zone: bool,
}

struct History {
    seed: u64,
    rng: Rng,
    world: World,
    karpenter: Karpenter,
    settings: Settings,
    paused: bool,
    /// Whether anything has happened that a rollout may halt for.
    harmed: bool,
    class: Value,
    log: Vec<String>,
}

fn other_pool(claim: &str) -> &'static str {
    if pool_of(claim) == "a" { "b" } else { "a" }
}

impl History {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (mut world, karpenter) = Karpenter::fleet(&[("a", rng.usize(1..=3)), ("b", rng.usize(0..=2))]);
        world.skew = SignedDuration::from_secs([0, 0, -15, 15][rng.usize(..4)]);
        let settings = Settings {
            max_unavailable: rng.usize(1..=2),
            gate: rng.bool(),
            window: rng.u8(..4) == 0,
            one_zone: rng.u8(..4) == 0,
        };
        let stages = rng.u8(..3);
        let rollout = json!({
            "maxUnavailable": settings.max_unavailable, "oneZoneAtATime": settings.one_zone, "nodeTimeout": "3m", "maxFailures": rng.u8(1..=2),
            "canary": (stages != 1).then(|| json!({"nodes": u8::from(stages == 0), "soak": "30s"})),
            "steps": (stages == 1).then(|| json!([{"nodes": 1, "soak": "30s"}, {"nodes": "60%"}])),
            "windows": settings.window.then(|| json!([{"schedule": "*/4 * * * *", "duration": "2m"}])),
        });
        world.policy(&json!({"action": "Remediate", "karpenter": {"gate": settings.gate}, "rollout": rollout}));
        world.roll();
        Self {
            seed,
            rng,
            world,
            karpenter,
            settings,
            paused: false,
            harmed: false,
            class: json!({"maxPods": 1}),
            log: Vec::new(),
        }
    }

    #[track_caller]
    fn require(&self, holds: bool, promise: &str) {
        assert!(
            holds,
            "seed {}: {promise}\n{}\n{:#}",
            self.seed,
            self.log.join("\n"),
            self.world.get(Feed::Policies, "prod")
        );
    }

    fn resume(&mut self) {
        self.paused = false;
        self.world.annotate(
            Feed::Policies,
            "prod",
            &json!({"nodedrift.dev/paused": null, "nodedrift.dev/resumed": self.world.now.to_string()}),
        );
    }

    fn disturb(&mut self) {
        let (world, karpenter, rng) = (&mut self.world, &mut self.karpenter, &mut self.rng);
        let Some(claim) = rng.choice(world.names(&Feed::Claims)) else { return };
        let event = rng.u8(..19);
        self.harmed |= matches!(event, 5 | 8 | 9 | 12);
        self.log.push(format!("{} event {event} {claim}", world.now));
        match event {
            0..=2 => {
                self.class = json!({"maxPods": rng.u8(1..=3)});
                world.edit(AKS, &self.class);
            }
            // Without the gate, what Karpenter finds itself is not ours to pace.
            3 | 4 if self.settings.gate => Karpenter::edit_pool(world, pool_of(&claim), rng.u32(1..=2)),
            5 => world.set_kubelet(&claim, "v1.33.0"),
            6 => karpenter.expire(world, &claim),
            7 => world.start(),
            8 => karpenter.sick ^= true,
            9 if !karpenter.no_capacity.insert("a") => karpenter.no_capacity.clear(),
            10 => {
                self.paused = true;
                world.annotate(Feed::Policies, "prod", &json!({"nodedrift.dev/paused": "test"}));
            }
            11 => self.resume(),
            12 => world.delete(feed(AKS), "default"),
            13 => {
                // A crash between two writes of one plan.
                world.edit(AKS, &json!({"maxPods": 4}));
                world.reconcile();
                if let Some(write) = rng.choice(
                    rollout::plan(&world.snapshot, &world.judgements, &Observations::of_command(), world.clock())
                        .writes,
                ) {
                    world.apply(&write);
                }
                world.start();
            }
            14 => _ = karpenter.consolidate(world, &claim),
            15 | 16 => {
                karpenter.next =
                    [Replacement::None, Replacement::Two, Replacement::InPool(other_pool(&claim))][rng.usize(..3)];
            }
            17 => _ = world.workload.pods.insert(claim, vec![protected("true")]),
            18 => _ = world.workload.pods.insert(claim, Vec::new()),
            _ => {}
        }
    }

    /// One look by the controller and one by Karpenter, and the checks on what Karpenter then started.
    fn turn(&mut self) {
        for _ in 0..2 {
            let before = self.world.version;
            Karpenter::detect(&mut self.world);
            if self.world.version == before && self.log.last().is_some_and(|last| last == "planned") {
                break;
            }
            let plan = self.world.roll();
            self.require(plan.writes.is_empty(), "replanning changes nothing");
            self.log.push("planned".to_owned());
        }
        Karpenter::detect(&mut self.world);

        let world = &self.world;
        let claims = world.names(&Feed::Claims);
        let drifted: Vec<_> =
            claims.iter().filter(|name| has(world.get(Feed::Claims, name), "nodedrift.dev/Drifted")).cloned().collect();
        let class_is_known = !world.get(feed(AKS), "default").is_null();
        let halted = !world.get(Feed::Policies, "prod")["status"]["rollout"]["halt"].is_null();
        // A node that has failed waits for neither its window nor its zone.
        let failed: Vec<_> = world.ledger().changes.into_iter().flat_map(|change| change.bad).collect();
        let in_window = !self.settings.window || world.clock().as_second() % 240 < 120;

        self.require(self.harmed || !halted, "no halt without a cause");

        let started = self.karpenter.disrupt(&mut self.world);
        self.log.push(format!("{} started {started:?}", self.world.now));
        self.require(self.karpenter.replacing.len() <= self.settings.max_unavailable, "never more than maxUnavailable");
        if !started.is_empty() {
            self.require(
                started.iter().all(|name| drifted.contains(name)) && class_is_known,
                "nothing starts on Unknown, or in sync",
            );
            self.require(
                !self.paused && !halted && (in_window || started.iter().all(|name| failed.contains(name))),
                "nothing starts while paused or halted, or outside a window",
            );
            let zones: Vec<_> = self
                .karpenter
                .replacing
                .keys()
                .filter(|name| !failed.contains(name))
                .map(|name| &self.world.get(Feed::Claims, name)["metadata"]["labels"][ZONE])
                .collect();
            self.require(!self.settings.one_zone || zones.iter().all(|zone| *zone == zones[0]), "one zone at a time");
        }
        self.world.pass(20);
    }

    fn has_converged(&self) -> bool {
        let clean = |name: &String| {
            let (claim, node) = (self.world.get(Feed::Claims, name), self.world.get(Feed::Nodes, name));
            !has(claim, "nodedrift.dev/Drifted")
                && !has(claim, "Drifted")
                && node["metadata"]["annotations"].as_object().is_none_or(serde_json::Map::is_empty)
        };
        self.world.names(&Feed::Claims).iter().all(clean) && self.world.ledger().slots.is_empty()
    }

    fn run(mut self) -> usize {
        for _ in 0..self.rng.usize(4..14) {
            self.disturb();
            // A launch in the very second of an edit, with a restart after it, is rightly Unknown for good.
            self.world.pass(1);
            self.turn();
        }
        self.karpenter.sick = false;
        self.karpenter.no_capacity.clear();
        self.world.workload.pods.clear();
        for name in self.world.names(&Feed::Nodes) {
            if !has(self.world.get(Feed::Nodes, &name), "Ready") {
                bring_up(&mut self.world, &name);
            }
        }
        self.world.edit(AKS, &self.class);
        self.world.pass(1);
        for turn in 0.. {
            // What went wrong earlier may take one node timeout to come to light.
            if turn == 0
                || (turn < 14 && !self.world.ledger().failed.is_empty())
                || (turn < 14 && self.world.ledger().halt.is_some())
            {
                self.resume();
            }
            self.turn();
            if self.has_converged() {
                break;
            }
            self.require(turn < 120, "a healthy fleet converges");
        }
        self.karpenter.started.len()
    }
}

#[test]
fn the_planner_keeps_its_promises() {
    let half = |first| {
        std::thread::spawn(move || (first..HISTORIES).step_by(2).map(|seed| History::new(seed).run()).sum::<usize>())
    };
    let replaced: usize = [half(0), half(1)].into_iter().map(|thread| thread.join().unwrap()).sum();
    assert!(replaced as u64 > HISTORIES, "the histories replaced only {replaced} nodes");
}
