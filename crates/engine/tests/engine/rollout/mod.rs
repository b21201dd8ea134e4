//! The planner, with a model of Karpenter.

mod blocked;
mod consolidation;
mod defaults;
mod doubts;
mod fleets;
mod gate;
mod health;
pub mod karpenter;
mod pace;
mod replacements;
mod simulation;
mod stages;
mod stops;
mod versions;

use nodedrift_engine::observe::Feed;
use std::collections::BTreeMap;

use nodedrift_api::ledger::Ledger;
use nodedrift_engine::{
    act::{self, Plan},
    observe::Observations,
    write::{Purpose, Target, Write},
};

use crate::world::World;

impl World {
    /// Plans, looks at pods and writes until nothing more can be done, and returns the last plan.
    pub fn roll(&mut self) -> Plan {
        self.roll_with(&BTreeMap::new())
    }

    /// As [`Self::roll`], while the API server refuses these writes.
    pub fn roll_with(&mut self, refusals: &BTreeMap<(Target, Purpose), String>) -> Plan {
        self.roll_through(refusals, |write| !refusals.contains_key(&(write.target.clone(), write.purpose)))
    }

    /// As [`Self::roll`], but a write is sent only if `is_sent`.
    pub fn roll_while(&mut self, is_sent: impl FnMut(&Write) -> bool) -> Plan {
        self.roll_through(&BTreeMap::new(), is_sent)
    }

    fn roll_through(
        &mut self,
        refusals: &BTreeMap<(Target, Purpose), String>,
        mut is_sent: impl FnMut(&Write) -> bool,
    ) -> Plan {
        self.reconcile();
        let mut last = std::mem::take(&mut self.asked);
        for _ in 0..60 {
            let now = self.clock();
            self.sightings.update(&self.snapshot, now);
            let observations = Observations {
                refusals: refusals.clone(),
                sightings: self.sightings.clone(),
                ..self.workload.observe(&self.names(&Feed::Nodes), &last, self.clock())
            };
            let plan = act::plan(&self.snapshot, &self.judgements, &observations, self.clock());
            self.sightings.keep_only(&plan.gates);
            self.assert_parts_agree(&plan, &observations);
            let applied: Vec<_> = plan.writes.iter().filter(|write| is_sent(write) && self.apply(write)).collect();
            if applied.is_empty() && (&plan.probes, &plan.queries) == (&last.probes, &last.queries) {
                self.asked = last;
                return plan;
            } else if applied.iter().any(|write| write.purpose != Purpose::Ledger && write.purpose != Purpose::Gate) {
                self.reconcile();
            }
            last = plan;
        }
        panic!("the planner never comes to rest: {last:#?}");
    }

    /// A plan for one policy has no write that the whole plan lacks, and leaves out nothing that moves its rollout.
    fn assert_parts_agree(&self, whole: &Plan, observations: &Observations) {
        for policy in &self.snapshot.policies {
            let only = [policy.meta.name.clone()].into();
            let part = act::plan_for(&only, &self.snapshot, &self.judgements, observations, self.clock());
            for write in &part.writes {
                assert!(whole.writes.contains(write), "only a part has {write:?}");
                assert!(part.coverage.includes(write), "an earlier plan's write would outlive {write:?}");
            }
            for write in whole.writes.iter().filter(|write| part.coverage.includes(write)) {
                // The end of a preparation, or of a repair whose claim is gone, can wait for the whole plan.
                let can_wait = matches!((write.purpose, &write.target), (Purpose::Repair, Target::Node(_)));
                assert!(can_wait || part.writes.contains(write), "a part lacks {write:?}");
            }
            assert!(part.probes.iter().all(|(asker, probes)| whole.probes.get(asker) == Some(probes)));
        }
    }

    /// Of the policy `prod`.
    pub fn ledger(&self) -> Ledger {
        self.snapshot.policies.iter().find(|policy| &*policy.meta.name == "prod").unwrap().status.rollout.clone()
    }
}
