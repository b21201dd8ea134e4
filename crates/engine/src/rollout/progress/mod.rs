//! Moves each slot along, from what the cluster shows of its node.

mod verify;

use jiff::SignedDuration;
use nodedrift_api::{
    Claim, Text,
    agent::State,
    ledger::{Cured, Halt, Ledger, Method, Phase, Slot},
    names,
};

use super::{
    cure, drain, gate,
    governed::{Fleet, Governed, closed},
    repair::{self, Record, Stage},
};
use crate::{Note, Target, reason, record::foreign_drifted, value::human};

/// How long Karpenter may still act on a request that was taken back.
const ECHO: SignedDuration = SignedDuration::from_secs(5);
/// How long Karpenter gets to agree that a handed-over claim is drifted.
const PICK_UP: SignedDuration = SignedDuration::from_secs(15);
/// How long, and on how many nodes, cured drift is watched for coming back. The oldest are kept,
/// since drift that returns after a delay returns there first.
const WATCH_FOR: SignedDuration = SignedDuration::from_hours(24);
const WATCH_AT_MOST: usize = 20;

enum Step {
    Stay(Option<String>),
    Enter(Phase),
    /// It ends without having shown anything.
    Release,
    Cured,
    Fail(String),
    Halt(&'static str, String),
}

pub(super) fn advance(fleet: &Fleet, governed: &Governed, probes: &mut Vec<Text>) -> (Ledger, Vec<Note>) {
    let mut run = Run { fleet, governed, ledger: governed.policy.status.rollout.clone(), notes: Vec::new(), probes };
    run.resume();
    run.watch_cured();
    for at in (0..run.ledger.slots.len()).rev() {
        run.step(at);
    }
    (run.ledger, run.notes)
}

struct Run<'r, 'a> {
    fleet: &'r Fleet<'a>,
    governed: &'r Governed<'a>,
    ledger: Ledger,
    notes: Vec<Note>,
    probes: &'r mut Vec<Text>,
}

impl Run<'_, '_> {
    fn resume(&mut self) {
        let token = self.governed.policy.meta.annotations.get(names::RESUMED);
        if token.is_some() && token != self.ledger.resumed.as_deref() {
            self.ledger.resumed = token.map(str::to_owned);
            self.ledger.failed.clear();
            if self.ledger.halt.take().is_some() {
                self.ledger.cured.clear();
                self.notes.push(Note::normal("Resumed", "the rollout continues"));
            }
        }
    }

    fn halt(&mut self, reason: &str, message: String) {
        if self.ledger.halt.is_none() {
            self.notes.push(Note::warning("Halted", format!("{reason}: {message}")));
            self.ledger.halt = Some(Halt { reason: reason.to_owned(), message, at: self.fleet.now });
        }
    }

    /// One of the reasons, if the claim surely has it. That is a loop only if the goal is what it was.
    fn relapse(&self, claim: &Claim, reasons: &[String], tolerated: &[String]) -> Option<String> {
        let mut findings =
            self.fleet.judgement(claim)?.sure_findings().filter(|finding| !cure::is_tolerated(tolerated, finding));
        let again = findings.find(|finding| reasons.iter().any(|reason| *reason == *finding.reason))?;
        Some(format!("{} is drifted for the reason that it was to cure: {again}", claim.meta.name))
    }

    fn watch_cured(&mut self) {
        let fleet = self.fleet;
        let claim = |cured: &Cured| fleet.snapshot.claims.get(&cured.claim.as_str().into());
        let relapse = self.ledger.cured.iter().find_map(|cured| {
            let claim = claim(cured)?;
            self.relapse(claim, &cured.reasons, &cured.tolerated).filter(|_| cure::goal(fleet, claim) == cured.goal)
        });
        if let Some(message) = relapse {
            self.halt("ReplacementDrifted", message);
        }
        self.ledger.cured.retain(|cured| {
            // While an input is missing the goal cannot be told, and is taken to be unchanged.
            let unsure = |claim| fleet.judgement(claim).is_some_and(|judgement| !judgement.unsure.is_empty());
            fleet.now < cured.at + WATCH_FOR
                && claim(cured).is_some_and(|claim| unsure(claim) || cure::goal(fleet, claim) == cured.goal)
        });
    }

    fn step(&mut self, at: usize) {
        let mut slot = self.ledger.slots[at].clone();
        let step = match (slot.phase, slot.method) {
            (Phase::Requested | Phase::Withdrawn, _) => self.before_start(&slot),
            (Phase::Working, Method::Replace) => self.replacing(&mut slot),
            (Phase::Working, Method::Repair) => self.repairing(&slot),
            (Phase::Verifying | Phase::Soaking, _) => self.verifying(&mut slot),
        };
        let now = self.fleet.now;
        let step = match step {
            Step::Stay(note) if self.is_overdue(&slot) => {
                let limit = human(self.governed.policy.node_timeout);
                Step::Fail(format!(
                    "it was not done after {limit}{}",
                    note.map(|note| format!(" ({note})")).unwrap_or_default()
                ))
            }
            other => other,
        };
        let enter = |slot, phase| Some(Slot { phase, since: now, note: None, ..slot });
        let next = match step {
            Step::Stay(note) => Some(Slot { note, ..slot }),
            Step::Enter(phase) => enter(slot, phase),
            Step::Release => None,
            Step::Cured => {
                self.complete(&slot);
                None
            }
            Step::Fail(why) => {
                self.fail(&slot, slot.canary.then_some("CanaryFailed"), &why);
                (slot.phase == Phase::Requested).then(|| enter(slot, Phase::Withdrawn)).flatten()
            }
            Step::Halt(reason, why) => {
                self.fail(&slot, Some(reason), &why);
                None
            }
        };
        match next {
            Some(slot) => self.ledger.slots[at] = slot,
            None => drop(self.ledger.slots.remove(at)),
        }
    }

    fn is_overdue(&self, slot: &Slot) -> bool {
        let policy = self.governed.policy;
        match slot.phase {
            Phase::Withdrawn => false,
            Phase::Soaking => self.fleet.now >= slot.since + policy.soak + policy.node_timeout,
            _ => self.fleet.now >= slot.started_at + policy.node_timeout,
        }
    }

    fn fail(&mut self, slot: &Slot, halt: Option<&str>, why: &str) {
        let message = format!("{}: {why}", slot.claim);
        self.notes.push(Note::warning("NodeFailed", &message));
        if !self.ledger.failed.contains(&slot.claim) {
            self.ledger.failed.push(slot.claim.clone());
        }
        if let Some(reason) =
            halt.or((self.ledger.failed.len() >= self.governed.policy.max_failures()).then_some("TooManyFailures"))
        {
            self.halt(reason, message);
        }
    }

    fn complete(&mut self, slot: &Slot) {
        let (now, ledger) = (self.fleet.now, &mut self.ledger);
        let worked_until = if slot.phase == Phase::Soaking { slot.since } else { now };
        ledger.completed += 1;
        ledger.seconds_spent += worked_until.duration_since(slot.started_at).as_secs();
        if slot.phase == Phase::Soaking {
            *ledger.canaries.entry(slot.goal.clone()).or_default() += 1;
        }
        self.notes.push(Note::normal("NodeCured", format!("{} is cured of {}", slot.claim, slot.reasons.join(", "))));
        let Some(successor) = &slot.successor else { return };
        ledger
            .slots
            .iter_mut()
            .filter(|other| other.successor.is_none())
            .for_each(|other| other.siblings.push(successor.clone()));
        // Age and marks come back without anything being wrong.
        let reasons: Vec<_> =
            slot.reasons.iter().filter(|r| ![reason::AGE, reason::MANUAL].contains(&r.as_str())).cloned().collect();
        if !reasons.is_empty() && ledger.cured.len() < WATCH_AT_MOST {
            ledger.cured.push(Cured {
                claim: successor.clone(),
                reasons,
                tolerated: slot.tolerated.clone(),
                goal: slot.goal.clone(),
                at: now,
            });
        }
    }

    fn before_start(&self, slot: &Slot) -> Step {
        let (fleet, claim) = (self.fleet, self.fleet.claim_of(slot));
        let begun = match (slot.method, claim) {
            (Method::Replace, _) => claim.is_none_or(Claim::is_leaving),
            (Method::Repair, None) => return Step::Release,
            (Method::Repair, Some(claim)) if slot.phase == Phase::Requested => Record::of(claim, slot).is_some(),
            (Method::Repair, Some(claim)) => {
                fleet.snapshot.node_of(claim).and_then(|node| repair::answer(node, &slot.id())).is_some()
            }
        };
        let Some(claim) = claim.filter(|_| !begun) else { return Step::Enter(Phase::Working) };

        if slot.phase == Phase::Withdrawn {
            // A sick host keeps its cordon and its record, and not its slot.
            let node = fleet.snapshot.node_of(claim);
            let repairing = repair::is_winding_down(claim, node)
                || node.is_some_and(|node| node.annotation(names::REPAIR_REQUEST).is_some());
            let undone = claim.annotation(names::HANDOFF).is_none() && !repairing && !gate::is_exposed(fleet, claim);
            return if undone && fleet.now >= slot.since + ECHO {
                Step::Release
            } else {
                Step::Stay(self.refusal(claim))
            };
        }
        let is_member = self.governed.members.iter().any(|member| member.meta.uid == claim.meta.uid);
        let is_open = closed(fleet.snapshot, self.governed, &self.ledger, fleet.now)
            .or_else(|| fleet.shut_by_another(claim))
            .is_none();
        let same_cure =
            || cure::of(fleet, self.governed, &self.ledger, claim).is_ok_and(|cure| cure.method == slot.method);
        let same_goal = || cure::goal(fleet, claim) == slot.goal;
        if !(is_member && is_open && same_cure() && same_goal()) || cure::left_to_karpenter(fleet, claim).is_some() {
            return Step::Enter(Phase::Withdrawn);
        }
        let ignored = claim.annotation(names::HANDOFF).is_some()
            && foreign_drifted(claim).is_none()
            && fleet.now >= slot.since + PICK_UP;
        Step::Stay(
            self.refusal(claim).or_else(|| ignored.then(|| "Karpenter has not picked up the hand-off".to_owned())),
        )
    }

    fn refusal(&self, claim: &Claim) -> Option<String> {
        let pool = claim.pool().map(|pool| Target::Pool(pool.into()));
        let mut targets =
            [Target::Claim(claim.meta.name.clone()), Target::Node(claim.node_name.clone())].into_iter().chain(pool);
        targets
            .find_map(|target| {
                Some(format!("the write to {target} was refused: {}", self.fleet.feedback.refusals.get(&target)?))
            })
            .or_else(|| gate::hold_refusal(self.fleet).filter(|_| self.fleet.is_gated(claim)))
    }

    fn replacing(&self, slot: &mut Slot) -> Step {
        let relapse = self.successor(slot).and_then(|successor| {
            self.relapse(successor, &slot.reasons, &slot.tolerated)
                .filter(|_| cure::goal_stands(self.fleet, successor, slot))
        });
        match (relapse, self.fleet.claim_of(slot)) {
            (Some(message), _) => Step::Halt("ReplacementDrifted", message),
            (_, None) => Step::Enter(Phase::Verifying),
            (_, Some(claim)) if claim.is_leaving() => Step::Stay(Some("Karpenter is replacing it".to_owned())),
            // Karpenter gave up, as it does when it gets no capacity.
            (_, Some(_)) => Step::Enter(Phase::Requested),
        }
    }

    fn repairing(&self, slot: &Slot) -> Step {
        let fleet = self.fleet;
        let Some((claim, node)) = fleet.claim_of(slot).and_then(|claim| Some((claim, fleet.snapshot.node_of(claim)?)))
        else {
            return Step::Release;
        };
        let record = Record::of(claim, slot);
        match (repair::answer(node, &slot.id()), record) {
            (Some(answer), _) if answer.state == State::Succeeded => Step::Enter(Phase::Verifying),
            (Some(answer), _) if answer.state != State::Running => {
                Step::Halt("RepairFailed", crate::verdict::clip(&answer.message, 500))
            }
            (_, None) => Step::Release,
            (None, _) if self.governed.is_stopped() => Step::Enter(Phase::Withdrawn),
            (_, Some(record)) if record.stage == Stage::Repairing => {
                Step::Stay(Some("the agent is repairing it".to_owned()))
            }
            _ if repair::is_called_off(fleet, self.governed, claim) => Step::Enter(Phase::Withdrawn),
            _ => Step::Stay(
                self.refusal(claim).or_else(|| drain::obstacle(fleet, node, self.governed.policy.spec.rollout.drain)),
            ),
        }
    }
}

/// Whether the claim may have been made in the pool since then. Creation times are whole seconds.
pub(super) fn is_new(claim: &Claim, pool: &str, since: jiff::Timestamp) -> bool {
    claim.meta.created.as_second() >= since.as_second() && claim.pool() == Some(pool)
}
