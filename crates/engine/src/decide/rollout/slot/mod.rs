//! Moves each slot along, and keeps the ledger's counts of what came of them. Only `nodedrift resume` lifts a halt.

mod soak;
mod step;
mod transition;
mod verify;

use jiff::SignedDuration;
use nodedrift_api::{
    ledger::{Blocked, Cured, Ledger, Method, Phase, Slot},
    names,
};

use self::{
    step::{Context, Step},
    transition::transition,
    verify::{relapse, successor},
};
use super::{arrivals, fleet::Fleet, goal, records, scope::PolicyScope, workloads};
use crate::{
    observe::{HaltReason, Probes},
    value::{Reason, clip, digest},
    write::{Event, EventReason},
};

/// How long, and on how many nodes, cured drift is watched for coming back. The oldest are kept,
/// since drift that returns after a delay returns there first.
const WATCH_FOR: SignedDuration = SignedDuration::from_hours(24);
const WATCH_AT_MOST: usize = 20;

/// How long a node for which Karpenter found no room is left alone, and how many such nodes are remembered.
const BLOCKED_FOR: SignedDuration = SignedDuration::from_mins(10);
const BLOCKED_AT_MOST: usize = 200;
/// How many slots say what they wait for. The notes of a thousand would not fit in the status.
const NOTES_AT_MOST: usize = 50;

pub(crate) fn advance<'a>(fleet: &Fleet<'a>, scope: &PolicyScope<'a>, probes: &mut Probes) -> (Ledger, Vec<Event>) {
    let mut run = Run { fleet, scope, ledger: scope.policy.status.rollout.clone(), events: Vec::new() };
    goal::migrate(fleet, scope, &mut run.ledger);
    run.resume();
    run.watch_cured();
    arrivals::assign(fleet, &mut run.ledger);

    let mut blames = workloads::review(fleet, scope, &mut run.ledger, probes);
    let closed = scope.closed_with(&run.ledger, fleet.now);
    for slot in std::mem::take(&mut run.ledger.slots) {
        let cx = Context { fleet, scope, ledger: &run.ledger, closed: closed.as_ref() };
        let node = successor(cx, &slot).map(|claim| &claim.node_name);
        let blamed: Vec<_> = blames.extract_if(.., |blame| Some(&blame.node) == node).collect();
        let step =
            blamed.into_iter().next().map_or_else(|| transition(cx, &slot, probes), |blame| Step::Fail(blame.message));
        run.apply(slot, step);
    }
    if let Some(blame) = blames.pop() {
        run.halt(HaltReason::WorkloadFailed, blame.message);
    }
    run.tidy();
    (run.ledger, run.events)
}

struct Run<'r, 'a> {
    fleet: &'r Fleet<'a>,
    scope: &'r PolicyScope<'a>,
    ledger: Ledger,
    events: Vec<Event>,
}

impl Run<'_, '_> {
    fn resume(&mut self) {
        let token = self.scope.policy.meta.annotations.get(names::RESUMED);
        if let Some(halt) = &self.scope.copied_halt {
            // An earlier resume, which a lost ledger has forgotten too, must not lift it.
            self.ledger.halt.get_or_insert_with(|| halt.clone());
            self.ledger.resumed = token.map(str::to_owned);
        } else if token.is_some() && token != self.ledger.resumed.as_deref() {
            self.ledger.resumed = token.map(str::to_owned);
            self.ledger.failed.clear();
            self.ledger.blocked.clear();
            // Whoever resumes accepts the workloads as they are.
            self.ledger.workloads.retain(|_, watched| watched.trouble.is_none());
            if self.ledger.halt.take().is_some() {
                self.ledger.cured.clear();
                self.ledger.workloads.retain(|_, watched| !watched.claims.is_empty());
                self.events.push(Event::normal(EventReason::Resumed, "the rollout continues"));
            }
        }
    }

    fn halt(&mut self, reason: HaltReason, message: String) {
        if self.ledger.halt.is_none() {
            records::halted(&mut self.ledger, &message, self.fleet.now);
            let policy = self.scope.policy;
            let message = if policy.is_implicit() {
                message
            } else {
                format!("{message}; `nodedrift rollback {}` shows the way back", policy.meta.name)
            };
            self.events.push(Event::warning(EventReason::Halted, format!("{reason}: {message}")));
            self.ledger.halt = Some(reason.halt(message, self.fleet.now));
        }
    }

    fn watch_cured(&mut self) {
        let fleet = self.fleet;
        let claim = |cured: &Cured| fleet.snapshot.claims.get(&cured.claim.as_str().into());
        let relapsed = self.ledger.cured.iter().find_map(|cured| {
            let claim = claim(cured)?;
            let message = relapse(fleet, claim, &cured.reasons, &cured.tolerated)?;
            (goal::of(fleet, claim) == cured.goal).then_some(message)
        });
        if let Some(message) = relapsed {
            self.halt(HaltReason::ReplacementDrifted, message);
        }
        self.ledger.cured.retain(|cured| {
            // While an input is missing the goal cannot be told, and is taken to be unchanged.
            let unsure = |claim| fleet.judgement(claim).is_some_and(|judgement| !judgement.unsure.is_empty());
            fleet.now < cured.at + WATCH_FOR
                && claim(cured).is_some_and(|claim| unsure(claim) || goal::of(fleet, claim) == cured.goal)
        });
    }

    fn apply(&mut self, mut slot: Slot, step: Step) {
        let now = self.fleet.now;
        let enter = |slot, phase| Some(Slot { phase, since: now, note: None, ..slot });
        if slot.method == Method::Repair && slot.phase == Phase::Verifying {
            slot.successor = Some(slot.claim.clone());
        }
        let pool = slot.pool.clone();
        let next = match step {
            Step::Stay(note) | Step::Linger(note) => Some(Slot { note, ..slot }),
            Step::Enter(phase) => enter(slot, phase),
            Step::Soak(soak) => {
                self.ledger.soaks.insert(slot.claim.clone(), soak);
                // 0.1.0 kept no record, and its soak goes on.
                if slot.phase == Phase::Soaking {
                    Some(slot)
                } else {
                    self.ledger.last_done = Some(now);
                    enter(slot, Phase::Soaking)
                }
            }
            Step::GiveBack(cause) => {
                self.give_back(&slot, cause);
                enter(slot, Phase::Withdrawn)
            }
            Step::Release => {
                // Nothing was learned, and what is rolled out next may be the cure.
                self.ledger
                    .workloads
                    .retain(|_, watched| watched.claims != [&*slot.claim] || slot.phase == Phase::Withdrawn);
                None
            }
            Step::Gone(how) => {
                self.count(&slot);
                self.events.push(Event::normal(EventReason::NodeGone, format!("{} is gone, {how}", slot.claim)));
                None
            }
            Step::Cured => {
                self.complete(&slot);
                None
            }
            Step::Fail(why) => {
                self.fail(&slot, slot.canary.then_some(HaltReason::CanaryFailed), &why);
                if slot.phase == Phase::Requested { enter(slot, Phase::Withdrawn) } else { None }
            }
            Step::Halt(reason, why) => {
                self.fail(&slot, Some(reason), &why);
                None
            }
        };
        match next {
            Some(slot) => self.ledger.slots.push(slot),
            None => self.ledger.pools.get_mut(&pool).into_iter().for_each(|record| record.last_ended = Some(now)),
        }
    }

    fn pool_digest(&self, claim: &str) -> Option<String> {
        let snapshot = self.fleet.snapshot;
        let (template, pool) = snapshot.pool_of(snapshot.claims.get(&claim.into())?)?;
        Some(digest::short(&(&template.revision.name, &pool.limits)))
    }

    fn give_back(&mut self, slot: &Slot, cause: String) {
        self.events.push(Event::warning(EventReason::NodeBlocked, format!("{}: {cause}", slot.claim)));
        if self.ledger.blocked.len() < BLOCKED_AT_MOST {
            let pool = self.pool_digest(&slot.claim).unwrap_or_default();
            self.ledger
                .blocked
                .insert(slot.claim.clone(), Blocked { cause, until: self.fleet.now + BLOCKED_FOR, pool });
        }
    }

    /// Drops what no slot needs any more.
    fn tidy(&mut self) {
        let mut blocked = std::mem::take(&mut self.ledger.blocked);
        blocked.retain(|claim, blocked| {
            self.fleet.now < blocked.until && self.pool_digest(claim).as_ref() == Some(&blocked.pool)
        });
        let Ledger { slots, soaks, .. } = &mut self.ledger;
        soaks.retain(|claim, _| slots.iter().any(|slot| slot.phase == Phase::Soaking && slot.claim == *claim));
        for (at, slot) in slots.iter_mut().enumerate() {
            slot.note = slot.note.take().and_then(|note| (at < NOTES_AT_MOST).then(|| clip(&note, 600)));
        }
        self.ledger.blocked = blocked;
        workloads::release(&mut self.ledger, self.scope.policy, self.fleet.now);
    }

    fn count(&mut self, slot: &Slot) {
        let worked_until = if slot.phase == Phase::Soaking { slot.since } else { self.fleet.now };
        // The nodes of a step go on while its first ones soak, so for those the interval ran from the start of the soak.
        if slot.phase != Phase::Soaking || self.scope.policy.steps.is_empty() {
            self.ledger.last_done = Some(self.fleet.now);
        }
        records::node_done(&mut self.ledger);
        self.ledger.completed += 1;
        self.ledger.seconds_spent += worked_until.duration_since(slot.started_at).as_secs();
    }

    fn complete(&mut self, slot: &Slot) {
        self.count(slot);
        if let Some(progress) = &mut self.ledger.progress {
            let counts = progress.goals.contains(&slot.goal);
            progress.done += usize::from(counts);
            progress.soaked += usize::from(counts && slot.phase == Phase::Soaking);
        } else if slot.phase == Phase::Soaking {
            *self.ledger.canaries.entry(slot.goal.clone()).or_default() += 1;
        }
        self.events.push(Event::normal(
            EventReason::NodeCured,
            format!("{} is cured of {}", slot.claim, slot.reasons.join(", ")),
        ));
        // Age and marks come back without anything being wrong.
        let lasting = slot
            .reasons
            .iter()
            .filter(|reason| !matches!(Reason::read(reason), Reason::AgeDrift | Reason::ManualDrift));
        let reasons: Vec<_> = lasting.cloned().collect();
        if let Some(claim) = slot.successor.clone()
            && !reasons.is_empty()
            && self.ledger.cured.len() < WATCH_AT_MOST
        {
            let (tolerated, goal) = (slot.tolerated.clone(), slot.goal.clone());
            self.ledger.cured.push(Cured { claim, reasons, tolerated, goal, at: self.fleet.now });
        }
    }

    fn fail(&mut self, slot: &Slot, halt: Option<HaltReason>, why: &str) {
        let message = format!("{}: {why}", slot.claim);
        self.events.push(Event::warning(EventReason::NodeFailed, &message));
        if !self.ledger.failed.contains(&slot.claim) {
            self.ledger.failed.push(slot.claim.clone());
        }
        if let Some(reason) = halt
            .or((self.ledger.failed.len() >= self.scope.policy.max_failures()).then_some(HaltReason::TooManyFailures))
        {
            self.halt(reason, message);
        }
    }
}
