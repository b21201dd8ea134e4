//! What a rollout promises. The checker knows what the operator asked for and what happened to nodes and pods. Of
//! nodedrift it reads only the public `status.phase`, and it shares no code with the planner.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use nodedrift_engine::observe::Feed;

use super::site::{Build, POOLS, Site};
use crate::{
    rollout::karpenter::{has, pool_of},
    world::{POOL, feed},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    /// No more nodes are in progress than the policy allows.
    Pace,
    /// Until a node of the new build has run the pool's pods well for the soak, the build gets one node.
    Evidence,
    /// No node goes beyond a later step until that step's nodes have run well for its soak.
    Steps,
    /// Nor until somebody has approved it, since the last edit.
    Approval,
    /// Nothing starts after a halt or a pause, whatever becomes of the policy.
    Stops,
    /// Once the bad edit is undone, the rollout ends with no `resume`.
    RevertEnds,
    /// A good change is rolled out to the end, and never halts.
    GoodChangeEnds,
}

/// The promise, and how it was broken.
pub type Verdict = Result<(), (Promise, String)>;

pub fn require(holds: bool, promise: Promise, how: impl Into<String>) -> Verdict {
    if holds { Ok(()) } else { Err((promise, how.into())) }
}

/// The step that follows the canary.
#[derive(Clone, Copy)]
pub struct Step {
    pub percent: usize,
    pub soak: SignedDuration,
    pub is_manual: bool,
}

impl Step {
    fn nodes(self, of: usize) -> usize {
        (of * self.percent).div_ceil(100).max(2).min(of)
    }
}

/// What one policy has done since the last edit.
#[derive(Default)]
struct Course {
    /// The pools that the edit changed, and how many of their nodes were then in service.
    pools: BTreeSet<String>,
    changed: usize,
    /// With those that an earlier edit left to do.
    outdated: usize,
    started: usize,
    is_approved: bool,
}

#[derive(Default)]
pub struct Checker {
    /// By pool.
    pub policies: BTreeMap<&'static str, &'static str>,
    pub max_unavailable: usize,
    pub soak: SignedDuration,
    pub step: Option<Step>,
    pub paused: BTreeSet<&'static str>,
    /// The policies that have halted since the last edit.
    pub halted: BTreeSet<&'static str>,
    /// The policies whose halt or pause the controller has seen while no watch was late.
    seen_stopped: BTreeSet<&'static str>,
    /// How often chance has taken a trial's outcome away, as when a canary is interrupted or gets no pod.
    pub excuses: usize,
    /// By pool and build, how long each node has been seen to run well.
    runs: BTreeMap<(String, Build), BTreeMap<String, SignedDuration>>,
    trials: BTreeMap<(String, Build), usize>,
    /// By policy. A revert takes no steps, and has none.
    courses: BTreeMap<&'static str, Course>,
}

impl Checker {
    /// The policy's steps begin anew, for the nodes of these pools.
    pub fn begin(&mut self, site: &Site, policy: &'static str, pools: &[&str]) {
        let mut course = Course::default();
        for (name, machine) in site.machines.iter().filter(|(name, _)| self.policies[pool_of(name)] == policy) {
            let (pool, is_leaving) = (pool_of(name), site.karpenter.replacing.contains_key(name));
            let is_outdated = machine.build != site.builds[pool];
            course.outdated += usize::from(is_outdated);
            if pools.contains(&pool) {
                course.pools.insert(pool.to_owned());
                course.changed += usize::from(is_outdated && !is_leaving && machine.serves.is_some());
            }
        }
        self.courses.insert(policy, course);
    }

    /// A policy that has been made anew knows nothing of the steps that it took.
    pub fn begin_again(&mut self, site: &Site, policy: &'static str) {
        if let Some(Course { pools, .. }) = self.courses.remove(policy) {
            self.begin(site, policy, &pools.iter().map(String::as_str).collect::<Vec<_>>());
        }
    }

    pub fn approve(&mut self, policy: &'static str) {
        self.courses.entry(policy).and_modify(|course| course.is_approved = true);
    }

    pub fn revert(&mut self) {
        self.halted.clear();
        self.courses.clear();
    }

    /// Takes note of evidence and of halts.
    pub fn observe(&mut self, site: &Site) -> Verdict {
        for (name, machine) in &site.machines {
            let is_well = site.world.workload.on(name).iter().all(|pod| has(pod, "Ready"));
            let runs = self.runs.entry((pool_of(name).to_owned(), machine.build)).or_default();
            // Nobody can tell a watch that is late from one that has no news.
            let seems_well = is_well || (site.world.late == Some(Feed::Pods) && runs.contains_key(name));
            if let Some(since) = machine.serves.filter(|_| seems_well) {
                runs.insert(name.clone(), site.world.now.duration_since(since));
            }
        }
        let is_any_bad = site.builds.values().any(|build| site.harm(*build).is_some());
        let has_bad_nodes = site.machines.values().any(|machine| site.harm(machine.build).is_some());
        for policy in self.policies.values() {
            let is_halted = site.world.get(Feed::Policies, policy)["status"]["phase"] == "Halted";
            self.halted.extend((is_halted && is_any_bad).then_some(policy));
            require(!is_halted || is_any_bad || has_bad_nodes, Promise::GoodChangeEnds, format!("{policy} halted"))?;
            if !self.is_stopped(policy) {
                self.seen_stopped.remove(policy);
            } else if site.world.late.is_none() {
                self.seen_stopped.insert(policy);
            }
        }
        Ok(())
    }

    fn is_stopped(&self, policy: &str) -> bool {
        self.paused.contains(policy) || self.halted.contains(policy)
    }

    /// Karpenter has just begun to replace this claim.
    pub fn check_start(&mut self, site: &Site, claim: &str) -> Verdict {
        let (pool, started) = (pool_of(claim), |how: &str| format!("{claim} started {how}"));
        let policy = self.policies[pool];
        // A stop takes effect when the controller can see it, and knows the versions of the claims and pools to write.
        let is_blind = [Feed::Policies, Feed::Claims, feed(POOL)].map(Some).contains(&site.world.late);
        let is_excused = is_blind && !self.seen_stopped.contains(policy);
        require(!self.is_stopped(policy) || is_excused, Promise::Stops, started("after a halt or a pause"))?;

        let busy = site.karpenter.replacing.keys().filter(|other| self.policies[pool_of(other)] == policy).count();
        require(busy <= self.max_unavailable, Promise::Pace, started(&format!("as one of {busy}")))?;

        if !self.courses.contains_key(policy) {
            return Ok(());
        }
        // A node whose turn comes while its pods crash everywhere cannot be blamed for them.
        let lately = Some(site.world.now - SignedDuration::from_mins(1));
        self.excuses += usize::from(site.machines.values().any(|machine| machine.outage > lately));
        let tried = (pool.to_owned(), site.builds[pool]);
        let has_pods = site.machines.iter().any(|(name, machine)| pool_of(name) == pool && machine.serves.is_some());
        if has_pods && self.soaked(site, pool, self.soak) == 0 {
            let trials = self.trials.entry(tried).or_default();
            *trials += 1;
            require(
                *trials <= 1 + self.excuses,
                Promise::Evidence,
                started(&format!("as trial {trials} of its build")),
            )?;
        }

        self.check_step(site, claim)
    }

    fn check_step(&mut self, site: &Site, claim: &str) -> Verdict {
        let policy = self.policies[pool_of(claim)];
        let course = self.courses.get_mut(policy).filter(|course| course.pools.contains(pool_of(claim)));
        let (Some(step), Some(course)) = (self.step, course) else { return Ok(()) };
        course.started += 1;
        let course = &self.courses[policy];
        // Each further pool may send its own canary.
        if course.started < step.nodes(course.outdated) + course.pools.len() + self.excuses {
            return Ok(());
        }
        let counts = |pool: &&str| {
            self.policies[pool] == policy && (course.pools.contains(*pool) || course.outdated > course.changed)
        };
        let soaked: usize = POOLS.into_iter().filter(counts).map(|pool| self.soaked(site, pool, step.soak)).sum();
        let how =
            format!("{claim} started as node {} of {}, when {soaked} had soaked", course.started, course.outdated);
        require(soaked + self.excuses >= step.nodes(course.changed), Promise::Steps, &how)?;
        require(course.is_approved || !step.is_manual, Promise::Approval, how)
    }

    /// How many nodes of what the pool launches now have run well for so long.
    fn soaked(&self, site: &Site, pool: &str, soak: SignedDuration) -> usize {
        let runs = self.runs.get(&(pool.to_owned(), site.builds[pool]));
        runs.into_iter().flat_map(BTreeMap::values).filter(|run| **run >= soak).count()
    }
}
