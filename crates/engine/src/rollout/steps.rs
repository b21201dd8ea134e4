//! Moves a rollout through its steps. They count nodes across all its pools, and each change passes them on evidence of
//! its own: a new node that has run the pool's workloads well for the soak. Until then its nodes go one at a time.

use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{
    change::{Change, Direction, Witness},
    ledger::{Ledger, Phase, Slot},
    names,
    progress::{Order, Progress, Promotion},
    safeguards::Approval,
};

use super::{
    change,
    health::{Health, State},
    phase::{Run, add},
    wait::{Wait, WaitReason},
};
use crate::{
    observe::{
        Policy,
        step::{Amount, Step},
    },
    value::clip,
    write::EventReason,
};

/// How many of a step's nodes soak, which are its last.
const MOST_SOAKING: usize = 10;

fn takes_steps(change: &Change) -> bool {
    change.direction != Direction::Back && !change.proven
}

/// The steps that the change has yet to pass, up to the one that the rollout is in.
fn owed<'p>(policy: &'p Policy, ledger: &Ledger, change: &Change) -> &'p [Step] {
    let until = ledger.progress.as_ref().map_or(0, |progress| progress.step).min(policy.steps.len());
    policy.steps.get(change.passed..until).filter(|_| takes_steps(change)).unwrap_or_default()
}

pub(crate) fn soak(policy: &Policy, ledger: &Ledger, slot: &Slot) -> SignedDuration {
    let Some((change, progress)) = ledger.change(&slot.pool).zip(ledger.progress.as_ref()) else {
        return SignedDuration::ZERO;
    };
    let current = policy.steps.get(progress.step.saturating_sub(1)).filter(|_| takes_steps(change));
    owed(policy, ledger, change).iter().chain(current).map(|step| step.soak).max().unwrap_or_default()
}

pub(crate) fn soak_end(policy: &Policy, ledger: &Ledger, slot: &Slot) -> Timestamp {
    slot.since.saturating_add(soak(policy, ledger, slot)).unwrap_or(Timestamp::MAX)
}

/// Counts a node that is cured towards its step.
pub(super) fn count(ledger: &mut Ledger, slot: &Slot) {
    let counts = ledger.change(&slot.pool).is_some_and(|change| change.goal == slot.goal && takes_steps(change));
    ledger.progress.iter_mut().for_each(|progress| progress.done += usize::from(counts));
}

/// Keeps each change's witness, and stops every soak's clock while the health queries vouch for nothing.
pub(super) fn gather_evidence(run: &mut Run, health: &Health) {
    let (fleet, now, ledger) = (run.fleet, run.fleet.now, &mut run.ledger);
    for change in ledger.changes.iter_mut().filter(|_| fleet.snapshot.live_pods().is_some()) {
        let state = |claim: &str| health.get(&claim.into());
        change.witness.take_if(|it| !matches!(state(&it.claim), Some(State::Proving | State::Doubtful(_))));
        // One that is still in doubt when it should have passed makes way for another.
        let soak = run.scope.policy.steps.get(change.passed).filter(|_| takes_steps(change)).map(|step| step.soak);
        let stalls =
            |it: &Witness| state(&it.claim) != Some(&State::Proving) && soak < Some(now.duration_since(it.since));
        if soak.is_some() && change.witness.as_ref().is_none_or(stalls) {
            let mut claims = fleet.claims_in(&change.what.pool).iter().map(|claim| &claim.meta.name);
            let proving = claims.find(|claim| health.get(claim) == Some(&State::Proving));
            change.witness =
                proving.map(|claim| Witness { claim: claim.to_string(), since: now }).or(change.witness.take());
        }
    }
    let soaks = ledger.slots.iter_mut().filter(|slot| slot.phase == Phase::Soaking).map(|slot| &mut slot.since);
    let mut clocks =
        soaks.chain(ledger.changes.iter_mut().filter_map(|it| Some(&mut it.witness.as_mut()?.since))).peekable();
    if clocks.peek().is_some() && !run.scope.queries.all_pass() {
        ledger.blind_since.get_or_insert(now);
    } else if let Some(blind_since) = ledger.blind_since.take() {
        clocks.for_each(|since| *since += now.duration_since(blind_since.max(*since)));
    }
}

fn has_evidence(run: &Run, health: &Health, change: &Change, step: &Step) -> bool {
    change.witness.as_ref().is_some_and(|Witness { claim, since }| {
        let end = since.saturating_add(step.soak).unwrap_or(Timestamp::MAX);
        run.fleet.now >= end
            && run.ledger.blind_since.is_none()
            && run.scope.queries.were_asked_since(end)
            && health.get(&claim.as_str().into()) == Some(&State::Proving)
    })
}

/// How many nodes must be done by the end of a step, counted from 1, in a rollout of this size.
fn quota(steps: &[Step], number: usize, size: usize) -> usize {
    let total = steps.iter().take(number).fold(0, |before, step| {
        let nodes = match step.nodes {
            Amount::Nodes(nodes) => nodes,
            Amount::Percent(percent) => (size * percent).div_ceil(100),
        };
        nodes.max(before + 1)
    });
    if number > steps.len() { size } else { total.min(size) }
}

fn in_flight(ledger: &Ledger) -> usize {
    let pools: HashSet<_> = ledger.changes.iter().filter(|it| takes_steps(it)).map(|it| &it.what.pool).collect();
    ledger.slots.iter().filter(|slot| pools.contains(&slot.pool)).count()
}

/// `can_move` says whether a pool has a node that could start.
pub(super) fn advance(run: &mut Run, health: &Health, can_move: impl Fn(&str) -> bool) {
    let left = |change: &Change| change::remaining(run.fleet, run.scope, &run.ledger, change).len();
    let policy = run.scope.policy;
    let Some(mut progress) = run.ledger.progress.clone() else { return };
    let size = progress.done
        + in_flight(&run.ledger)
        + run.ledger.changes.iter().filter(|it| takes_steps(it)).map(left).sum::<usize>();
    progress.wanted = quota(&policy.steps, progress.step, size);
    let step = policy.steps.get(progress.step.saturating_sub(1));
    // The last step that each change has evidence for.
    let evidence = run.ledger.changes.iter().map(|change| {
        let owed = owed(policy, &run.ledger, change).iter();
        change.passed + owed.take_while(|step| has_evidence(run, health, change, step)).count()
    });
    let evidence: Vec<_> = evidence.collect();
    let stepping = run.ledger.changes.iter().zip(&evidence).filter(|(change, _)| takes_steps(change));
    let is_shown = |(_, evidence): (&Change, &usize)| *evidence >= progress.step;
    let has_passed = step.is_some_and(|step| {
        // A node from a scale-up stands for a canary that we have not sent.
        progress.done.max(usize::from(progress.step == 1)) >= progress.wanted
            && in_flight(&run.ledger) == 0
            && stepping.clone().any(is_shown)
            // Nobody is asked to approve what has not been tried.
            && (step.approval == Approval::Automatic || stepping.clone().filter(|(it, _)| can_move(&it.what.pool)).all(is_shown))
    });
    let is_over = (has_passed && run.ledger.halt.is_none()) || progress.awaits_approval;
    for (change, evidence) in run.ledger.changes.iter_mut().zip(evidence) {
        change.passed = change.passed.max(evidence.min(progress.step - usize::from(!is_over)));
    }
    let promotion =
        policy.meta.annotations.json::<Promotion>(names::PROMOTED).filter(|it| it.target == progress.target);
    let approver = |step| promotion.as_ref().filter(|it| it.step == step).map(|it| clip(&it.by, 200));
    if let Some(by) = approver(0).filter(|_| progress.after != Order::Waived) {
        progress.after = Order::Waived;
        approve(run, &by, "going before the policies in rollout.after");
    }
    if is_over {
        let which = format!("step {} of {}", progress.step, policy.steps.len());
        if !progress.awaits_approval {
            run.tell(EventReason::StepPassed, format!("{which} has passed, with {} nodes done", progress.done));
        }
        progress.awaits_approval = step.is_some_and(|step| step.approval == Approval::Manual);
        if let Some(by) = approver(progress.step).filter(|_| progress.awaits_approval) {
            approve(run, &by, &which);
            (progress.awaits_approval, progress.approved_by) = (false, Some(by));
        }
        if !progress.awaits_approval {
            progress.step += 1;
            progress.wanted = quota(&policy.steps, progress.step, size);
        }
    }
    run.ledger.progress = Some(progress);
}

fn approve(run: &mut Run, by: &str, what: &str) {
    run.tell(EventReason::Promoted, format!("{by} approved {what}"));
    run.record().into_iter().for_each(|record| add(&mut record.approved_by, &[by.to_owned()]));
}

/// How many more nodes the steps let start.
pub(super) struct Allowance {
    left: usize,
    is_busy: bool,
    /// Whether a node is under way in a pool that owes an earlier step. Such nodes go one at a time.
    is_catching_up: bool,
    wait: Wait,
}

impl Allowance {
    pub fn of(policy: &Policy, ledger: &Ledger) -> Self {
        let Progress { step, done, wanted, .. } = ledger.progress.clone().unwrap_or_default();
        let behind = ledger.changes.iter().filter(|change| is_behind(policy, ledger, change));
        let behind: HashSet<_> = behind.map(|change| &change.what.pool).collect();
        let wait = if policy.spec.rollout.steps.is_empty() {
            Wait::new(WaitReason::Canary, "the canary has not passed yet")
        } else {
            Wait::new(WaitReason::Step, format!("step {} has not passed yet", step.min(policy.steps.len())))
        };
        Self {
            left: wanted.saturating_sub(done + in_flight(ledger)),
            is_busy: in_flight(ledger) > 0,
            is_catching_up: ledger.slots.iter().any(|slot| behind.contains(&slot.pool)),
            wait,
        }
    }

    /// Whether a node of the change may start, and if so whether it must soak.
    pub fn allows(&self, policy: &Policy, ledger: &Ledger, change: &Change) -> Result<bool, Wait> {
        let needs_witness = |is_taken: bool| (change.witness.is_none() && !is_taken).then_some(true);
        let must_soak = if owed(policy, ledger, change).is_empty() {
            Some(false)
        } else if is_behind(policy, ledger, change) {
            needs_witness(self.is_catching_up)
        } else if self.left > 0 {
            Some(self.left <= MOST_SOAKING)
        } else {
            needs_witness(self.is_busy)
        };
        must_soak.ok_or_else(|| self.wait.clone())
    }

    pub fn take(&mut self, policy: &Policy, ledger: &Ledger, change: &Change) {
        if takes_steps(change) {
            (self.left, self.is_busy) = (self.left.saturating_sub(1), true);
            self.is_catching_up |= is_behind(policy, ledger, change);
        }
    }
}

/// Whether the rollout has left a step behind that this change has no evidence for.
fn is_behind(policy: &Policy, ledger: &Ledger, change: &Change) -> bool {
    !owed(policy, ledger, change).is_empty() && ledger.progress.as_ref().is_some_and(|it| change.passed + 1 < it.step)
}
