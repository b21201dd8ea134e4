//! Keeps each claim's judgement current, and turns it into the claim's next write.

use std::collections::BTreeSet;

use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{Claim, ClassRef, GroupKind, Text};
use nodedrift_cluster::Touched;
use nodedrift_engine::{
    act::{
        conditions::{self, DriftedOwner},
        stamp,
    },
    detect::{Grace, Judgement, Judgements, judge},
    model::cloud::{Query, Reading},
    observe::Snapshot,
    write::{Purpose, Write},
};

#[derive(Default)]
pub(crate) struct Judging {
    pub judgements: Judgements,
    dirty: BTreeSet<Text>,
    /// Touched since the last scan for the claims that they concern.
    nodes: HashSet<Text>,
    classes: HashSet<ClassRef>,
    everything: bool,
    next_recheck: Option<Timestamp>,
}

pub(crate) fn needs_write(snapshot: &Snapshot, claim: &Claim, judgement: Option<&Judgement>) -> bool {
    stamp::write(snapshot, claim).is_some()
        || conditions::write(claim, judgement, DriftedOwner::on(snapshot, claim), Timestamp::UNIX_EPOCH).is_some()
}

impl Judging {
    pub fn touch(&mut self, touched: Touched) {
        match touched {
            Touched::Nothing | Touched::Version | Touched::Progress | Touched::Pods(_) | Touched::Plan => {}
            Touched::Claim(name) | Touched::Conditions(name) => drop(self.dirty.insert(name)),
            Touched::Node { name, provider_id } => {
                self.nodes.extend([name, provider_id].into_iter().filter(|id| !id.is_empty()));
            }
            Touched::Class(class) | Touched::Stored(class) => drop(self.classes.insert(class)),
            Touched::Everything => self.everything = true,
        }
    }

    /// Call it before the reading is in the snapshot. Every launch has all machines listed again, and few have changed.
    pub fn touch_query(&mut self, snapshot: &Snapshot, query: &Query, reading: &Reading) {
        let before = snapshot.clouds.readings.get(query);
        let concerned = self.judgements.iter().filter(|(name, judgement)| {
            let is_news = |(before, claim)| reading.is_news(before, query.cloud, claim);
            judgement.queries.contains(query)
                && (!judgement.unsure.is_empty() || before.zip(snapshot.claims.get(*name)).is_none_or(is_news))
        });
        self.dirty.extend(concerned.map(|(name, _)| name.clone()));
    }

    /// Whether the claim's conditions say what its judgement does, so that nothing is left to do.
    pub fn is_recorded(&self, snapshot: &Snapshot, name: &Text) -> bool {
        let judged = snapshot.claims.get(name).zip(self.judgements.get(name));
        judged.is_some_and(|(claim, judgement)| !needs_write(snapshot, claim, Some(judgement)))
    }

    pub fn is_current(&self) -> bool {
        self.dirty.is_empty() && self.nodes.is_empty() && self.classes.is_empty() && !self.everything
    }

    pub fn is_dirty(&self, claim: &Text) -> bool {
        self.dirty.contains(claim)
    }

    pub fn next_recheck(&self) -> Option<Timestamp> {
        self.next_recheck
    }

    /// Works out which claims all that was touched concerns, in one scan.
    fn spread(&mut self, snapshot: &Snapshot, now: Timestamp) {
        if self.next_recheck.is_some_and(|next| next <= now) {
            let due = self.judgements.iter().filter(|(_, judgement)| judgement.recheck.is_some_and(|at| at <= now));
            self.dirty.extend(due.map(|(name, _)| name.clone()));
            // Not too soon, so that deadlines a millisecond apart share a scan.
            let next = self.judgements.values().filter_map(|judgement| judgement.recheck).filter(|at| *at > now).min();
            self.next_recheck = next.map(|next| next.max(now + SignedDuration::from_millis(200)));
        }
        if std::mem::take(&mut self.everything) {
            self.dirty.extend(snapshot.claims.keys().chain(self.judgements.keys()).cloned());
        }
        let (nodes, classes) = (std::mem::take(&mut self.nodes), std::mem::take(&mut self.classes));
        if nodes.is_empty() && classes.is_empty() {
            return;
        }
        let pools: HashSet<&str> =
            classes.iter().filter(|class| class.group_kind() == GroupKind::pool()).map(|pool| &*pool.name).collect();
        let concerned = snapshot.claims.values().filter(|claim| {
            (!nodes.is_empty() && (nodes.contains(&claim.node_name) || nodes.contains(&claim.provider_id)))
                || classes.contains(&claim.class)
                || (!pools.is_empty() && claim.pool().is_some_and(|pool| pools.contains(pool)))
        });
        self.dirty.extend(concerned.map(|claim| claim.meta.name.clone()));
    }

    /// Judges some of the dirty claims, few enough not to keep the loop from its other work. Tells
    /// `judged` of each, and returns whether any judgement changed.
    pub fn step(
        &mut self,
        snapshot: &Snapshot,
        grace: SignedDuration,
        mut judged: impl FnMut(&Claim, Option<&Judgement>),
    ) -> bool {
        let now = Timestamp::now();
        self.spread(snapshot, now);
        let mut changed = false;
        for name in std::iter::from_fn(|| self.dirty.pop_first()).take(200) {
            let earlier = self.judgements.remove(&name);
            let claim = snapshot.claims.get(&name).filter(|claim| !claim.meta.deleting);
            let judgement = claim.and_then(|claim| judge(snapshot, claim, earlier.as_ref(), Grace::For(grace), now));
            changed |= earlier.as_ref().map(|j| (&j.verdict, &j.unsure))
                != judgement.as_ref().map(|j| (&j.verdict, &j.unsure));
            if let Some(claim) = claim {
                judged(claim, judgement.as_ref());
            }
            if let Some(judgement) = judgement {
                self.next_recheck = self.next_recheck.into_iter().chain(judgement.recheck).min();
                self.judgements.insert(name, judgement);
            }
        }
        changed
    }

    /// What the claim needs written, the stamp first.
    pub fn writes(
        &self,
        snapshot: &Snapshot,
        claim: &Claim,
        drifted: DriftedOwner,
    ) -> impl Iterator<Item = Write> + use<> {
        let (judgement, now) = (self.judgements.get(&claim.meta.name), Timestamp::now());
        let mut conditions = conditions::write(claim, judgement, drifted, now);
        // Our own condition is right and `Drifted` is not, so somebody else has been at it.
        if let Some(write) = &mut conditions
            && drifted == DriftedOwner::Ours
            && conditions::write(claim, judgement, DriftedOwner::Undecided, now).is_none()
        {
            write.purpose = Purpose::Contest;
        }
        stamp::write(snapshot, claim).into_iter().chain(conditions)
    }
}
