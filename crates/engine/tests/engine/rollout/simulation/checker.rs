//! What a rollout promises. The checker knows what the operator asked for and what happened to nodes and pods. Of
//! nodedrift it reads only the public `status.phase`, and it shares no code with the planner.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use nodedrift_engine::observe::Feed;

use super::site::{Build, Site};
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

#[derive(Default)]
pub struct Checker {
    /// By pool.
    pub policies: BTreeMap<&'static str, &'static str>,
    pub max_unavailable: usize,
    pub soak: SignedDuration,
    pub paused: BTreeSet<&'static str>,
    /// The policies that have halted since the last edit.
    pub halted: BTreeSet<&'static str>,
    /// How often chance has taken a trial's outcome away, as when a canary is interrupted or gets no pod.
    pub excuses: usize,
    proven: BTreeSet<(String, Build)>,
    trials: BTreeMap<(String, Build), usize>,
}

impl Checker {
    /// Takes note of evidence and of halts.
    pub fn observe(&mut self, site: &Site) -> Verdict {
        for (name, machine) in &site.machines {
            let is_well = site.world.workload.on(name).iter().all(|pod| has(pod, "Ready"));
            if is_well && machine.serves.is_some_and(|since| site.world.now >= since + self.soak) {
                self.proven.insert((pool_of(name).to_owned(), machine.build));
            }
        }
        let is_any_bad = site.builds.values().any(|build| site.harm(*build).is_some());
        let has_bad_nodes = site.machines.values().any(|machine| site.harm(machine.build).is_some());
        for policy in self.policies.values() {
            let is_halted = site.world.get(Feed::Policies, policy)["status"]["phase"] == "Halted";
            self.halted.extend((is_halted && is_any_bad).then_some(policy));
            require(!is_halted || is_any_bad || has_bad_nodes, Promise::GoodChangeEnds, format!("{policy} halted"))?;
        }
        Ok(())
    }

    /// Karpenter has just begun to replace this claim.
    pub fn check_start(&mut self, site: &Site, claim: &str) -> Verdict {
        let (pool, started) = (pool_of(claim), |how: &str| format!("{claim} started {how}"));
        let policy = self.policies[pool];
        // A stop takes effect when the controller can see it, and knows the versions of the claims and pools to write.
        let is_blind = [Feed::Policies, Feed::Claims, feed(POOL)].map(Some).contains(&site.world.late);
        let is_stopped = self.paused.contains(policy) || self.halted.contains(policy);
        require(!is_stopped || is_blind, Promise::Stops, started("after a halt or a pause"))?;

        let busy = site.karpenter.replacing.keys().filter(|other| self.policies[pool_of(other)] == policy).count();
        require(busy <= self.max_unavailable, Promise::Pace, started(&format!("as one of {busy}")))?;

        let tried = (pool.to_owned(), site.builds[pool]);
        let has_pods = site.machines.iter().any(|(name, machine)| pool_of(name) == pool && machine.serves.is_some());
        if has_pods && !self.proven.contains(&tried) {
            let trials = self.trials.entry(tried).or_default();
            *trials += 1;
            require(
                *trials <= 1 + self.excuses,
                Promise::Evidence,
                started(&format!("as trial {trials} of its build")),
            )?;
        }
        Ok(())
    }
}
