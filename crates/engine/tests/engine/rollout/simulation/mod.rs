//! Seeded histories of good and bad edits, on fast clouds and on slow ones, held to the promises in [`checker`].
//! `NODEDRIFT_ROUNDS` says how many to run, and `NODEDRIFT_SEED` from which seed.

mod checker;
mod site;

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::SignedDuration;
use nodedrift_api::decode;
use nodedrift_engine::{
    commands::promotion,
    observe::{Feed, Policy},
    rollout::{
        Plan,
        effects::stops::{Stop, lift_kept},
    },
    write::{EventReason, Op, Purpose, Write},
};
use serde_json::{Value, json};

use self::{
    checker::{Checker, Promise, Step, Verdict, require},
    site::{Build, POOLS, Site},
};
use super::karpenter::{Karpenter, Replacement, pool_of, remove};
use crate::{
    workload::pod_in,
    world::{AKS, POOL, feed},
};

/// A fault that is planted between the planner and the cluster, to show that the checker would find the like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    TakesTooMany,
    SkipsTheSoak,
    SkipsALaterSoak,
    AsksNobody,
    ForgetsStops,
    NeverTurnsBack,
    ImaginesCrashes,
}

struct History {
    rng: Rng,
    site: Site,
    checker: Checker,
    fault: Option<Fault>,
    /// By name, as they are in Git.
    specs: BTreeMap<&'static str, Value>,
    edits: u32,
    turns: usize,
    /// How often a policy has sat out a plan.
    sat_out: usize,
    /// How many more new nodes the cloud may take away in this rollout. Three in a row rightly halt it.
    interruptions: usize,
    log: Vec<String>,
}

/// Whether its policies have enough nodes in progress to take turns.
fn is_wide(seed: u64) -> bool {
    seed % 10 == 9
}

/// What the operator asked for, unless a fault changes it on the way.
fn rollout(asked: &Checker, fault: Option<Fault>) -> Value {
    let soak =
        |soak: SignedDuration, skipping| format!("{}s", if fault == Some(skipping) { 0 } else { soak.as_secs() });
    let first = soak(asked.soak, Fault::SkipsTheSoak);
    let most = asked.max_unavailable + usize::from(fault == Some(Fault::TakesTooMany));
    let Some(Step { percent, soak: later, is_manual }) = asked.step else {
        return json!({"maxUnavailable": most, "canary": {"soak": first}});
    };
    let approval = if is_manual && fault != Some(Fault::AsksNobody) { "Manual" } else { "Automatic" };
    let later =
        json!({"nodes": format!("{percent}%"), "soak": soak(later, Fault::SkipsALaterSoak), "approval": approval});
    json!({"maxUnavailable": most, "steps": [{"nodes": 1, "soak": first}, later]})
}

impl History {
    fn new(seed: u64, fault: Option<Fault>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let more = if is_wide(seed) { 11 } else { 0 };
        let mut site = Site::new([rng.usize(2..=4) + more, rng.usize(1..=2)]);
        let (mut checker, is_slow) = (Checker::default(), rng.u8(..3) == 0);
        (checker.max_unavailable, checker.soak) =
            (rng.usize(1..=3) + more, SignedDuration::from_mins(if is_slow { 10 } else { 1 }));
        if is_slow {
            site.karpenter.boot = SignedDuration::from_mins(rng.i64(2..=6));
            site.karpenter.drain = SignedDuration::from_mins(rng.i64(5..=60));
        }
        site.world.skew = SignedDuration::from_secs([0, 0, -15, 15][rng.usize(..4)]);
        (site.is_shared, site.eviction) = (rng.bool(), rng.bool().then_some("IfHealthyBudget"));

        checker.step =
            (rng.bool() && !is_wide(seed)).then(|| Step { percent: 50, soak: checker.soak * 3, is_manual: rng.bool() });

        let rollout = rollout(&checker, fault);
        let mut specs = BTreeMap::from([("prod", json!({"action": "Remediate", "rollout": rollout}))]);
        if rng.bool() {
            let selector = json!({"matchLabels": {"karpenter.sh/nodepool": "b"}});
            specs.insert(
                "other",
                json!({"action": "Remediate", "rollout": rollout, "selector": selector, "priority": 1}),
            );
        }
        checker.policies = [("a", "prod"), ("b", if specs.len() > 1 { "other" } else { "prod" })].into();
        let mut history = Self {
            rng,
            site,
            checker,
            fault,
            specs,
            edits: 0,
            turns: 0,
            sat_out: 0,
            interruptions: 0,
            log: Vec::new(),
        };
        history.sync_policies();
        history
    }

    fn note(&mut self, what: impl AsRef<str>) {
        self.log.push(format!("{} {}", self.site.world.now, what.as_ref()));
    }

    fn sync_policies(&mut self) {
        for (name, spec) in &self.specs {
            self.site.world.update(Feed::Policies, name, |policy| policy["spec"] = spec.clone());
        }
    }

    /// One look by the controller, and one by Karpenter.
    fn turn(&mut self) -> Verdict {
        let (fault, site) = (self.fault, &mut self.site);
        site.settle();
        if fault == Some(Fault::ImaginesCrashes) {
            for node in site.machines.iter().filter(|(_, it)| it.build != (0, 0)).map(|(name, _)| name) {
                site.world
                    .workload
                    .pods
                    .insert(node.clone(), vec![pod_in(&site.workload(node), "crash-loop", site.world.now)]);
            }
        }
        let is_sent = |write: &Write| match fault {
            Some(Fault::ForgetsStops) => write.purpose != Purpose::Stop,
            Some(Fault::NeverTurnsBack) => write.events.iter().all(|event| event.reason != EventReason::Reverting),
            _ => true,
        };
        Karpenter::detect(&mut site.world);
        let Plan { waits, statuses, .. } = site.world.roll_while(is_sent);
        self.sat_out += site.world.turns.0.keys().filter(|policy| !statuses.contains_key(policy)).count();
        // As if other wide rollouts had their turns first, for longer than one round.
        let now = site.world.clock();
        for turn in site.world.turns.0.values_mut().filter(|turn| turn.next < now + SignedDuration::from_secs(1)) {
            turn.next = now + SignedDuration::from_secs(25);
        }
        if waits.values().any(|wait| wait.remedy.as_ref().is_some_and(|it| it.starts_with("kubectl patch pdb"))) {
            site.eviction = Some("AlwaysAllow");
        }
        self.checker.observe(site)?;
        Karpenter::detect(&mut site.world);
        let started = site.karpenter.disrupt(&mut site.world);
        site.settle();
        let events = std::mem::take(&mut site.world.events);
        events
            .into_iter()
            .filter(|event| !event.starts_with("InSync") && !event.contains(", expected "))
            .for_each(|event| self.note(event));
        for claim in started {
            self.note(format!("Karpenter starts on {claim}, for {:?}", self.site.karpenter.replacing[&claim]));
            self.checker.check_start(&self.site, &claim)?;
        }
        self.turns += 1;
        let is_leap = self.site.karpenter.boot.is_positive() && self.turns.is_multiple_of(3);
        if self.site.world.late.is_some() && (is_leap || self.rng.bool()) {
            self.site.world.catch_up();
            self.note("the watch catches up");
        }
        self.site.world.pass(if is_leap { 300 } else { 20 });
        Ok(())
    }

    /// Something that happens in any cluster, and is no change's fault.
    fn disturb(&mut self) {
        let (Self { rng, site, checker, interruptions, .. }, mut excused) = (&mut *self, true);
        let Some(claim) = rng.choice(site.machines.keys()).cloned() else { return };
        let (pool, karpenter) = (pool_of(&claim), &mut site.karpenter);
        let is_busy = karpenter.replacing.iter().any(|(old, new)| *old == claim || new.contains(&claim));
        let may_go = !is_busy && site.machines.keys().filter(|other| pool_of(other) == pool).count() > 1;
        let event = rng.u8(..90);
        match event {
            0 => site.next_is_idle = true,
            1 => karpenter.next = Replacement::Two,
            2 if may_go => _ = karpenter.consolidate(&mut site.world, &claim),
            3 if may_go && *interruptions > 0 => {
                remove(&mut site.world, &claim);
                karpenter.launch(&mut site.world, pool, "0");
                *interruptions -= 1;
            }
            _ => excused = false,
        }
        checker.excuses += usize::from(excused);
        match event {
            4 => drop(karpenter.launch(&mut site.world, pool, "0")),
            5 | 6 => site.world.start(),
            7..=11 if site.world.late.is_none() => {
                site.world.late =
                    rng.choice([Feed::Claims, Feed::Nodes, Feed::Pods, Feed::Policies, feed(POOL), feed(AKS)]);
            }
            12 => self.begin_outage(),
            13 => self.set_pause(Some("prod")),
            14..=30 if !checker.paused.is_empty() => self.set_pause(None),
            _ if excused => {}
            _ => return,
        }
        self.note(format!("event {event} on {claim}, late: {:?}", self.site.world.late));
    }

    /// Every pod crashes, and those on old nodes recover a minute sooner. With no old pod, nothing could tell it from a
    /// bad change.
    fn begin_outage(&mut self) {
        let site = &mut self.site;
        let is_old = |name: &String, build: Build| build != site.builds[pool_of(name)];
        let staying = site.machines.iter().filter(|(name, it)| it.serves.is_some() && is_old(name, it.build));
        let staying: Vec<_> = staying.map(|(name, _)| pool_of(name)).collect();
        if POOLS.iter().all(|pool| staying.iter().filter(|it| *it == pool).count() > self.checker.max_unavailable)
            || (site.is_shared && staying.len() > self.checker.max_unavailable * self.specs.len())
        {
            for (name, machine) in site.machines.iter_mut().filter(|(_, it)| it.serves.is_some()) {
                let minutes = if is_old(name, machine.build) { 2 } else { 3 };
                machine.outage = Some(site.world.now + SignedDuration::from_mins(minutes));
            }
        }
    }

    fn set_pause(&mut self, policy: Option<&'static str>) {
        self.checker.paused = policy.into_iter().collect();
        let world = &mut self.site.world;
        world.catch_up();
        world.annotate(Feed::Policies, "prod", &json!({"nodedrift.dev/paused": policy}));
        for write in lift_kept(&world.snapshot, "prod", Stop::Pause).iter().filter(|_| policy.is_none()) {
            world.apply(write);
        }
    }

    /// Runs `nodedrift promote` on each policy, whether or not it waits for that.
    fn promote(&mut self) {
        for name in self.specs.keys().copied().collect::<Vec<_>>() {
            let world = &mut self.site.world;
            let policy = Policy::read(&decode(&world.get(Feed::Policies, name).to_string()).unwrap());
            if let Ok((Write { op: Op::Merge(patch), .. }, _)) =
                promotion::approve(&policy, "admin".to_owned(), world.now)
            {
                world.merge(Feed::Policies, name, &json!(patch));
                self.checker.approve(name);
                self.note(format!("{name} is promoted"));
            }
        }
    }

    /// Edits the class, a pool or both. Returns the number of the edit.
    fn edit(&mut self) -> u32 {
        self.site.settle();
        self.edits += 1;
        let (what, edit, mut builds) = (self.rng.u8(..4), self.edits, self.site.builds.clone());
        for (pool, build) in &mut builds {
            build.0 = if what < 2 { edit } else { build.0 };
            build.1 = if what == 3 || (what > 0 && *pool == "a") { edit } else { build.1 };
        }
        self.note(format!("edit to {builds:?}"));
        let pools: Vec<_> = POOLS.into_iter().filter(|pool| builds[pool] != self.site.builds[pool]).collect();
        self.site.apply(builds);
        self.specs.keys().for_each(|policy| self.checker.begin(&self.site, policy, &pools));
        // A launch in the very second of an edit, with a restart after it, is rightly Unknown for good.
        self.site.world.pass(1);
        edit
    }

    /// Disturbs the cluster for a while, and then leaves it alone. Returns whether it got there.
    fn until(&mut self, is_there: impl Fn(&Self) -> bool) -> Result<bool, (Promise, String)> {
        let mut last_busy = 60;
        for turn in 0..500 {
            last_busy = if self.site.karpenter.replacing.is_empty() { last_busy } else { turn.max(60) };
            if turn > last_busy + 60 {
                break;
            }
            if turn < 60 {
                self.disturb();
            } else if !self.checker.paused.is_empty() {
                self.set_pause(None);
            }
            if self.rng.u8(..8) == 0 {
                self.promote();
            }
            if self.checker.paused.contains("prod") && self.rng.u8(..6) == 0 {
                self.meddle("prod")?;
            }
            self.turn()?;
            if is_there(self) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_done(&self) -> bool {
        let is_done = |policy: &&str| self.site.world.get(Feed::Policies, policy)["status"]["phase"] == "Done";
        self.site.is_in_sync() && self.site.world.late.is_none() && self.specs.keys().all(is_done)
    }

    fn good_round(&mut self) -> Verdict {
        self.edit();
        if self.rng.u8(..3) == 0 {
            let end = self.turns + self.rng.usize(..30);
            self.until(|history| history.turns > end)?;
            self.site.world.catch_up();
            self.edit();
        }
        require(self.until(Self::is_done)?, Promise::GoodChangeEnds, "it never ends")
    }

    fn bad_round(&mut self) -> Verdict {
        let (before, edit) = (self.site.builds.clone(), self.edit());
        let harms = [
            ("crash-loop", SignedDuration::ZERO),
            ("crash-loop", self.checker.soak / 2),
            ("sysctl-forbidden", SignedDuration::ZERO),
        ];
        self.site.bad.insert(edit, harms[self.rng.usize(..harms.len())]);
        self.note(format!("it is bad: {:?}", self.site.bad[&edit]));
        self.until(|history| !history.checker.halted.is_empty() || history.is_done())?;
        if let Some(&policy) = self.checker.halted.first() {
            let end = self.turns + self.rng.usize(..20);
            self.until(|history| history.turns > end)?;
            self.meddle(policy)?;
        }

        self.note("the edit is undone");
        self.site.apply(before);
        self.site.world.pass(1);
        self.checker.revert();
        require(self.until(Self::is_done)?, Promise::RevertEnds, "it never ends")
    }

    /// What people do to a policy that has stopped, until Git puts it back.
    fn meddle(&mut self, policy: &'static str) -> Verdict {
        self.site.world.catch_up();
        self.turn()?;
        let meddling = self.rng.u8(..3);
        self.note(format!("meddling {meddling} with {policy}"));
        let (world, typo) = (&mut self.site.world, json!({"matchLabels": {"typo": "x"}}));
        match meddling {
            0 => world.update(Feed::Policies, policy, |policy| policy["spec"]["selector"] = typo),
            1 => world.delete(Feed::Policies, policy),
            _ => world.start(),
        }
        (0..4).try_for_each(|_| self.turn())?;
        self.sync_policies();
        if meddling < 2 {
            self.checker.begin_again(&self.site, policy);
        }
        (0..4).try_for_each(|_| self.turn())
    }

    fn run(&mut self) -> Verdict {
        self.turn()?;
        self.site.world.pass(600);
        self.turn()?;
        (0..2).try_for_each(|_| {
            let lately = Some(self.site.world.now - SignedDuration::from_mins(10));
            let had_outage = self.site.machines.values().any(|machine| machine.outage > lately);
            (self.checker.excuses, self.interruptions) =
                (usize::from(self.site.next_is_idle) + usize::from(had_outage), 2);
            if self.rng.bool() { self.good_round() } else { self.bad_round() }
        })
    }
}

#[test]
fn a_rollout_keeps_its_promises() {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (first, rounds): (u64, u64) = (setting("NODEDRIFT_SEED", 0), setting("NODEDRIFT_ROUNDS", 60));
    let (mut replaced, mut sat_out) = (0, 0);
    for seed in first..first + rounds {
        let mut history = History::new(seed, None);
        if let Err((promise, how)) = history.run() {
            let statuses: Vec<_> =
                history.specs.keys().map(|name| history.site.world.get(Feed::Policies, name)).collect();
            panic!("seed {seed} breaks {promise:?}: {how}\n{}\n{}", history.log.join("\n"), json!(statuses));
        }
        sat_out += history.sat_out;
        replaced += history.site.karpenter.started.len() as u64;
    }
    assert!(replaced > rounds, "the histories replaced only {replaced} nodes");
    assert!(sat_out > 0 || rounds < 60, "no policy sat out a plan");
}

#[test]
fn the_checker_finds_a_planted_fault_for_each_promise() {
    for (fault, promise) in [
        (Fault::TakesTooMany, Promise::Pace),
        (Fault::SkipsTheSoak, Promise::Evidence),
        (Fault::SkipsALaterSoak, Promise::Steps),
        (Fault::AsksNobody, Promise::Approval),
        (Fault::ForgetsStops, Promise::Stops),
        (Fault::NeverTurnsBack, Promise::RevertEnds),
        (Fault::ImaginesCrashes, Promise::GoodChangeEnds),
    ] {
        let broken = (0..60).find_map(|seed| History::new(seed, Some(fault)).run().err());
        assert_eq!(broken.map(|(promise, _)| promise), Some(promise), "{fault:?}");
    }
}
