//! What the loop does with each thing that it hears.

use jiff::Timestamp;
use nodedrift_api::{Claim, ClassRef, GroupKind};
use nodedrift_cluster::{Object, Touched, Update, feed_of, is_left_to_watch};
use nodedrift_engine::{
    karpenter::gate::Gate,
    observe::{Delivery, Feed, FeedState, timeline::Generation},
    rollout::effects::gate,
    write::{Op, Purpose, Target, Write},
};
use tracing::info;

use super::state::{Controller, VersionReading};
use crate::act::writer::Done;

impl Controller {
    pub(super) fn touch(&mut self, touched: Touched) {
        if touched == Touched::Everything {
            self.on_feeds();
        }
        if matches!(
            touched,
            Touched::Progress | Touched::Plan | Touched::Class(_) | Touched::Stored(_) | Touched::Everything
        ) {
            // A standby too, which may have to stamp what is launched while nobody leads.
            self.edits.look(&self.index.snapshot);
        }
        if !self.leading {
            return;
        }
        match touched {
            Touched::Nothing => {}
            // After a fleet-wide edit there are thousands of these, and they change no plan.
            Touched::Conditions(ref name) if self.judging.is_recorded(&self.index.snapshot, name) => return,
            Touched::Claim(ref name) if self.index.snapshot.claims.get(name).is_none_or(Claim::is_gone) => {
                self.planning.on_gone(name);
            }
            Touched::Pods(ref node) => self.planning.on_pods(&self.index.snapshot, node),
            Touched::Claim(_) | Touched::Conditions(_) | Touched::Node { .. } | Touched::Stored(_) => {
                self.planning.soon();
            }
            // Claims may have waited for our view of the pool to catch up.
            Touched::Version => self.unpark(),
            Touched::Progress => {
                self.planning.soon();
                self.unpark();
            }
            Touched::Plan | Touched::Class(_) | Touched::Everything => {
                self.planning.at_once();
                self.unpark();
            }
        }
        self.judging.touch(touched);
    }

    pub(super) fn on_update(&mut self, update: Update) {
        let touched = self.index.apply(update, &mut self.observer, Timestamp::now());
        self.touch(touched);
    }

    pub(super) fn on_class_read(&mut self, learnt: Option<(ClassRef, Generation, u64)>) {
        if let Some((class, generation, claims)) = learnt
            && let Some(history) = self.index.snapshot.classes.get_mut(&class)
        {
            history.timeline.lasted_until(&generation, claims);
            self.reconsider_launches(|claim| claim.class == class || claim.pool_ref().as_ref() == Some(&class));
        }
        self.unpark();
    }

    pub(super) fn on_edits_placed(&mut self, edits: &[(ClassRef, Generation)], claims: u64) {
        for (class, generation) in edits {
            if let Some(history) = self.index.snapshot.classes.get_mut(class) {
                history.timeline.began_by(generation, claims);
            }
        }
        self.edits.look(&self.index.snapshot);
        self.reconsider_launches(|_| true);
    }

    fn reconsider_launches(&mut self, is_concerned: impl Fn(&Claim) -> bool) {
        if !self.leading {
            return;
        }
        let snapshot = &self.index.snapshot;
        for name in snapshot.launches.keys().filter(|name| snapshot.claims.get(*name).is_some_and(&is_concerned)) {
            self.judging.touch(Touched::Claim(name.clone()));
        }
    }

    pub(super) fn on_feeds(&self) {
        let snapshot = &self.index.snapshot;
        for (feed, _) in snapshot
            .feeds
            .iter()
            .filter(|(feed, _)| !Feed::OF_PODS.contains(feed))
            .filter(|(feed, state)| **state != FeedState::NotInstalled || !matches!(feed, Feed::Kind(_)))
        {
            self.metrics.watching(feed.to_string(), snapshot.is_known(feed));
        }
        if snapshot.is_known(&Feed::Claims) && snapshot.is_known(&Feed::Nodes) {
            self.metrics.set_ready();
        }
    }

    pub(super) fn on_version(&mut self, reading: VersionReading) {
        // Connections that a dead network swallowed look alive for another minute.
        let cut_off = reading.as_ref().is_err_and(|error| matches!(error, nodedrift_cluster::Error::TimedOut(_)));
        if std::mem::replace(&mut self.cut_off, cut_off) && !cut_off {
            self.observer.resync();
        }
        let reading = reading.unwrap_or_else(|error| Err(error.to_string()));
        if reading.is_ok() {
            self.metrics.read("serverVersion");
        }
        let server = &mut self.index.snapshot.server;
        if server.observe(reading, Timestamp::now(), self.settle) {
            let [settled, contender] =
                [&server.settled, &server.contender].map(|version| version.as_ref().map(ToString::to_string));
            info!(settled, contender, error = server.error, "the API server's version");
            self.touch(Touched::Everything);
        }
    }

    /// `version` is that of the server's answer.
    fn on_pool_written(&mut self, name: &str, version: u64, write: &Write) {
        let pool = self.index.snapshot.current(&GroupKind::pool().named(name));
        let Some(pool) = pool.and_then(|pool| pool.pool.as_ref()) else { return };
        if write.purpose == Purpose::Gate
            && pool.meta.version == version
            && Gate::of(pool) == Gate::Lost
            && matches!(write.op, Op::Merge(_))
        {
            self.writer.undone_in_answer(write);
        }
        // A plan that ran meanwhile has asked for it again.
        self.planning.writes.retain(|queued| queued.target != write.target || queued.op != write.op);
        // Until this has gone out, the user's server-side apply conflicts. So it does not wait for a plan.
        if let Some(write) = gate::disown(pool) {
            self.planning.writes.push_front(write);
        }
    }

    pub(super) fn on_done(&mut self, Done { mut write, answer, version }: Done) {
        let is_patch = write.op.is_patch();
        let feed = feed_of(&write.target);
        let claim = if let Target::Claim(name) = &write.target { self.index.snapshot.claims.get(name) } else { None };

        let object = match (&feed, &answer) {
            (Some(feed), Some(answer)) if !is_left_to_watch(&write) => Object::decode(feed, answer).ok(),
            _ => None,
        };
        let awaits_echo = claim.is_some_and(|claim| self.writer.awaits_echo(claim));
        if answer.is_some() {
            let policies = self.index.snapshot.policies.iter().map(|policy| &policy.meta);
            let mut known = claim
                .map(|claim| &claim.meta)
                .into_iter()
                .chain(policies.filter(|it| write.target == Target::Policy(it.name.clone())));
            let uid = object.as_ref().map(Object::meta).or(known.next()).map(|meta| meta.uid.clone());
            for event in std::mem::take(&mut write.events) {
                self.record_event(&write.target, uid.as_ref(), write.purpose, event);
            }
        }
        self.observations.turns.reach(if answer.is_some() { Delivery::Stored } else { Delivery::Due }, &write);
        if let (Target::Claim(name), Purpose::Condition | Purpose::Contest | Purpose::Stamp) =
            (&write.target, write.purpose)
        {
            self.freshness.wrote(name, version);
        }
        let answered = object.as_ref().map(|object| object.meta().version);
        let touched = match feed.zip(object) {
            Some((feed, object)) if is_patch => self.index.fold(&feed, object, Timestamp::now()),
            _ => Touched::Nothing,
        };
        if !matches!(write.purpose, Purpose::Condition | Purpose::Contest | Purpose::Stamp) {
            self.touch(touched);
            if write.purpose == Purpose::Ledger && answer.is_some() {
                self.planning.on_ledger_stored(&mut write);
            }
            if let (Target::Pool(name), Some(version)) = (&write.target, answered) {
                self.on_pool_written(name, version, &write);
            }
            self.planning.soon();
        } else if std::mem::take(&mut self.planning.overtaken) {
            self.planning.soon();
        }
        // Whatever came up for the claim while this was in flight was passed over.
        if let Target::Claim(name) = write.target
            && !awaits_echo
            && (write.purpose != Purpose::Condition || !self.judging.is_recorded(&self.index.snapshot, &name))
        {
            self.judging.touch(Touched::Claim(name));
        }
    }
}
