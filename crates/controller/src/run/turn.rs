//! What the loop does on each turn: judge, plan, and feed the writer.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use nodedrift_api::Text;
use nodedrift_cluster::Touched;
use nodedrift_engine::{
    act::conditions::DriftedOwner,
    observe::{Delivery, Feed},
    write::{Event, EventReason, Purpose, Target, Write},
};
use tokio::time::Instant;
use tracing::info;

use super::state::Controller;
use crate::{
    act::{
        queue::{Source, next_planned},
        writer::MOST_IN_BULK,
    },
    decide::{
        judging::needs_write,
        planning::{Planning, is_urgent},
    },
    leadership::Leadership,
    metrics::FleetGauges,
};

const CONTESTED: &str =
    "another controller keeps changing the Drifted condition, so only nodedrift.dev/Drifted is kept on this claim";

impl Controller {
    pub(super) fn decide(&mut self) {
        let is_due = |planning: &Planning| planning.due() <= Instant::now();
        if !self.leading {
            if is_due(&self.planning) {
                self.planning.stand_by(&mut self.index.snapshot, self.grace);
            }
            return;
        }
        for target in self.writer.wake() {
            self.planning.soon();
            match target {
                Target::Claim(name) => self.judging.touch(Touched::Claim(name)),
                Target::Pool(name) => self.planning.on_pool_writable(&name),
                _ => {}
            }
        }
        if is_due(&self.planning) {
            let resealed = self.index.snapshot.reseal_the_rest();
            for class in resealed {
                self.judging.touch(Touched::Class(class));
            }
        }
        let snapshot = &self.index.snapshot;
        let changed = self.judging.step(snapshot, self.grace, |claim, judgement| {
            // One with nothing to write would use up a turn of its class, and make the next wait a whole round.
            if needs_write(snapshot, claim, judgement) {
                self.queue.push(&claim.class, claim.meta.name.clone());
            }
            for (judgement, query) in judgement
                .into_iter()
                .flat_map(|judgement| judgement.queries.iter().map(move |query| (judgement, query)))
            {
                let is_newer = snapshot
                    .clouds
                    .readings
                    .get(query)
                    .is_some_and(|reading| reading.at.as_second() <= claim.launched_at().as_second());
                self.poller.want(query, is_newer && !judgement.unsure.is_empty());
            }
        });
        if changed {
            self.planning.soon();
        }
        if !self.judging.is_current() {
            return;
        }
        if is_due(&self.planning) {
            self.plan();
        }
    }

    /// They are kept for a while after the last rollout, since listing them costs far more than watching.
    fn follow_pods(&mut self, are_needed: bool) {
        if are_needed {
            self.pods_needed_until = Instant::now() + Duration::from_mins(1);
            for feed in Feed::OF_PODS {
                self.observer.want(feed);
            }
        } else if self.pods_needed_until <= Instant::now() {
            self.observer.drop_pods(&mut self.index.snapshot);
        }
    }

    fn plan(&mut self) {
        let began = Instant::now();
        self.writer.sweep(&self.index.snapshot);
        self.writer.report(&mut self.index.snapshot.settings);
        self.observations.refusals = self.writer.refusals();
        self.observations.sightings.update(&self.index.snapshot, Timestamp::now());
        let (snapshot, judgements) = (&mut self.index.snapshot, &self.judging.judgements);
        let plan = self.planning.run(snapshot, judgements, &self.observations, &self.namespace, self.grace);
        // These look at every claim too, and need not keep up with a rollout's plans.
        if !self.planning.is_in_progress() || self.next_census <= began {
            let queries = judgements.values().flat_map(|judgement| &judgement.queries);
            self.poller.keep_only(&queries.collect(), &mut snapshot.clouds);
            self.metrics.set_fleet(Some(FleetGauges::of(snapshot, judgements, &plan, Timestamp::now())));
            self.next_census = began + Duration::from_millis(snapshot.claims.len().max(1_000) as u64);
        }
        self.observations.turns.clone_from(&plan.turns);
        self.observations.sightings.planned(&plan.gates.states);
        self.querier.want(&plan.queries, &mut self.observations.answers);
        self.freshness.sweep(&self.index);
        self.follow_pods(plan.needs_pods);
        // A thousand holds that were refused before must not keep a policy's status from saying so.
        let writes = self.planning.writes.make_contiguous();
        writes.sort_by_cached_key(|write| !is_urgent(write) && self.writer.is_retry(write));
        self.planning.rest(began.elapsed(), self.index.snapshot.claims.len());
        if !self.index.snapshot.settings.refused_writes.is_empty() {
            // No event tells that a refusal has ended.
            self.planning.within(Duration::from_secs(5));
        }
    }

    pub(super) fn act(&mut self) {
        let leadership = self.term.leadership;
        if !self.leading {
            return;
        }
        self.poller.start_due();
        // A few writes per wake-up cost much less than one each.
        let bulk = if self.writer.in_flight() <= MOST_IN_BULK / 2 { MOST_IN_BULK } else { 0 };
        while self.writer.has_room() {
            let has_claims = !self.queue.is_empty()
                && self.index.snapshot.is_live(&Feed::Claims)
                && (!self.queue.is_next_in_bulk() || self.writer.in_flight() < bulk);
            let goes_next = |write: &Write| {
                !has_claims || self.next_source == Source::Plan || (is_urgent(write) && !self.writer.is_retry(write))
            };
            let writes = &mut self.planning.writes;
            let next = next_planned(writes, self.writer.unhurried_in_flight());
            if let Some(write) = next.filter(|at| goes_next(&writes[*at])).and_then(|at| writes.remove(at)) {
                if self.writer.admits(&write) {
                    self.observations.turns.reach(Delivery::Sent, &write);
                    self.observations.sightings.sent(&write, Timestamp::now());
                    self.writer.send(write, leadership);
                    self.next_source = Source::Claims;
                } else {
                    self.planning.overtaken = true;
                }
            } else if let Some(name) = has_claims.then(|| self.queue.pop()).flatten() {
                self.write_claim(&name, leadership);
            } else {
                break;
            }
        }
        if self.freshness.take_lagging() {
            self.observer.resync();
        }
        self.metrics.write_queue.set((self.queue.len() + self.planning.writes.len()).try_into().unwrap_or(i64::MAX));
    }

    /// The write is decided here and now, so that it never waits in a queue and goes stale.
    fn write_claim(&mut self, name: &Text, leadership: Leadership) {
        let Some(claim) = self.index.snapshot.claims.get(name) else { return };
        let awaits_edit = self.edits.is_reading() && self.index.snapshot.launches.contains_key(name);
        if awaits_edit || self.judging.is_dirty(name) || self.writer.awaits_echo(claim) || self.freshness.parks(claim) {
            return;
        }
        let snapshot = &self.index.snapshot;
        let drifted =
            if self.writer.has_conceded(name) { DriftedOwner::Theirs } else { DriftedOwner::on(snapshot, claim) };
        let mut writes: Vec<_> = self.judging.writes(snapshot, claim, drifted).collect();
        let conceded = writes.pop_if(|write| self.writer.concedes(write));
        let write = writes.into_iter().find(|write| self.writer.admits(write));
        if let Some(write) = write
            && self.freshness.admit(&self.index, claim)
        {
            self.writer.expect_echo(&write, claim);
            self.writer.send(write, leadership);
            self.next_source = Source::Plan;
        }
        if let Some(Write { target, purpose, .. }) = conceded {
            let (uid, event) = (claim.meta.uid.clone(), Event::warning(EventReason::DriftedContested, CONTESTED));
            self.record_event(&target, Some(&uid), purpose, event);
        }
    }

    pub(super) fn record_event(&mut self, target: &Target, uid: Option<&Text>, purpose: Purpose, event: Event) {
        if purpose != Purpose::Condition {
            info!(object = %target, reason = %event.reason, "{}", event.message);
        }
        self.metrics.gates_restored.inc_by((event.reason == EventReason::GateRestored).into());
        let reference = || {
            let (resource, namespace, name) = self.writer.sender.locate(target);
            ObjectReference {
                api_version: Some(resource.api_version),
                kind: Some(resource.kind),
                namespace: namespace.map(str::to_owned),
                name: Some(name.to_owned()),
                uid: uid.map(ToString::to_string),
                ..ObjectReference::default()
            }
        };
        self.events.record(reference, purpose, event);
    }

    pub(super) fn unpark(&mut self) {
        for claim in self.freshness.unpark().iter().filter_map(|name| self.index.snapshot.claims.get(name)) {
            self.queue.push(&claim.class, claim.meta.name.clone());
        }
    }
}
