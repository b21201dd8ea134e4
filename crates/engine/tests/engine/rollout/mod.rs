//! The planner, with a model of Karpenter.

mod blocked;
mod changes;
mod chaos;
mod consolidation;
mod defaults;
mod doubts;
mod evidence;
pub mod fleets;
mod gate;
mod health;
pub mod karpenter;
mod pace;
mod replacements;
mod reverts;
mod rollback;
mod simulation;
mod stages;
mod stops;
mod turns;
mod versions;

use std::collections::BTreeMap;

use nodedrift_api::ledger::Ledger;
use nodedrift_engine::{
    observe::{Delivery, Feed, FeedState, Observations, QueryAnswer},
    rollout::{self, Plan},
    write::{Purpose, Target, Write},
};
use serde_json::{Value, json};

use crate::world::World;

impl World {
    /// Plans and writes until nothing more can be done, and returns the last plan.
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
        let (mut last, mut has_watched) = (Plan::default(), false);
        for _ in 0..60 {
            let now = self.clock();
            if !has_watched && (last.needs_pods || self.snapshot.is_live(&Feed::Pods)) {
                if self.late != Some(Feed::Pods) || !self.snapshot.is_live(&Feed::Pods) {
                    self.snapshot.pods = self.workload.watched(&self.names(&Feed::Nodes));
                }
                self.snapshot.feeds.extend(Feed::OF_PODS.map(|feed| (feed, FeedState::Live)));
                has_watched = true;
            }
            self.sightings.update(&self.snapshot, now);
            let queries = self.snapshot.policies.iter().flat_map(|policy| &policy.spec.rollout.health.queries);
            let answer = self.workload.reply.clone().map(|reply| QueryAnswer { at: now, reply });
            let observations = Observations {
                refusals: refusals.clone(),
                sightings: self.sightings.clone(),
                turns: self.turns.clone(),
                answers: queries.filter_map(|query| Some((query.query.clone(), answer.clone()?))).collect(),
                ..Observations::default()
            };
            let plan = rollout::plan(&self.snapshot, &self.judgements, &observations, now);
            self.turns.clone_from(&plan.turns);
            self.sightings.planned(&plan.gates.states);
            let mut applied = Vec::new();
            for write in plan.writes.iter().filter(|write| is_sent(write)) {
                self.sightings.sent(write, now);
                applied.extend(self.apply(write).then_some(write));
            }
            for write in &applied {
                self.turns.reach(Delivery::Stored, write);
            }
            if applied.is_empty() && (has_watched || !plan.needs_pods) {
                self.snapshot.feeds.retain(|feed, _| plan.needs_pods || !Feed::OF_PODS.contains(feed));
                return plan;
            } else if applied.iter().any(|write| write.purpose != Purpose::Ledger && write.purpose != Purpose::Gate) {
                self.prepare_agents();
                self.reconcile();
            }
            last = plan;
        }
        panic!("the planner never comes to rest: {last:#?}");
    }

    fn prepare_agents(&mut self) {
        for node in if self.agents_prepare { self.names(&Feed::Nodes) } else { Vec::new() } {
            let read = |key: &str| {
                self.get(Feed::Nodes, &node)["metadata"]["annotations"][key].as_str()?.parse::<Value>().ok()
            };
            let Some(asked) = read("nodedrift.dev/prepare-request") else { continue };
            let mut report = read("nodedrift.dev/agent-report").unwrap();
            report["preparation"] = json!({"state": "Ready", "id": asked["id"]});
            self.annotate(Feed::Nodes, &node, &json!({"nodedrift.dev/agent-report": report.to_string()}));
        }
    }

    /// Of the policy `prod`.
    pub fn ledger(&self) -> Ledger {
        self.snapshot.policies.iter().find(|policy| &*policy.meta.name == "prod").unwrap().status.rollout.clone()
    }
}
