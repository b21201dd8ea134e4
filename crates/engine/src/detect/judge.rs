//! Combines the checks of one claim into a verdict. A check that lacks its input keeps what it last said.

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{Claim, ClassRef, GroupKind, Text, names};

use super::{
    checks::{self, CheckState, Outcome},
    verdict::{Check, Finding, Verdict},
};
use crate::{
    karpenter::{handoff::HandOff, karpenters_drifted},
    model::{cloud::Query, profile::Profiles},
    observe::Snapshot,
    value::{MissingInput, MissingKind, MissingReason, Reason},
};

/// How long a new claim's first verdict waits for a first answer from a cloud or a watch.
const FIRST_ANSWER: SignedDuration = SignedDuration::from_secs(5);

/// How long a check keeps its last word once its input is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grace {
    For(SignedDuration),
    /// A running controller keeps the condition, and may know what we do not.
    DeferToController,
}

/// A verdict, and what the next judgement and the planner need to know about it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Judgement {
    pub verdict: Verdict,
    /// Checks that lack an input now, whatever the verdict still says of them. Nothing acts on these.
    pub unsure: Vec<Check>,
    /// It is not worth recording yet.
    pub premature: bool,
    /// When it may change though nothing else does.
    pub recheck: Option<Timestamp>,
    /// The cloud lists that it rests on.
    pub queries: Vec<Query>,
    /// Since when each check's change has been held back. A time to come starts at the next judgement.
    held_since: Vec<(Check, Timestamp)>,
}

/// By claim, in no order. A plan looks up every claim here several times.
pub type Judgements = HashMap<Text, Judgement>;

impl Judgement {
    /// The findings that may be acted on.
    pub fn sure_findings(&self) -> impl Iterator<Item = &Finding> {
        self.verdict.findings.iter().filter(|finding| !self.unsure.contains(&finding.check()))
    }
}

/// Judges a claim. `None` if it is not launched. `earlier` is this process's last judgement of it.
pub fn judge(
    snapshot: &Snapshot,
    claim: &Claim,
    earlier: Option<&Judgement>,
    grace: Grace,
    now: Timestamp,
) -> Option<Judgement> {
    if !claim.is_launched() {
        return None;
    }
    let recorded = Verdict::recorded(claim);
    let (grace, defer) = match grace {
        Grace::For(grace) => (grace, false),
        Grace::DeferToController => (SignedDuration::ZERO, true),
    };
    let mut judging = Judging {
        judgement: Judgement::default(),
        profiles: &snapshot.profiles,
        class: &claim.class,
        recorded: recorded.as_ref(),
        earlier,
        grace,
        defer,
        now,
    };
    let mut passed = Vec::new();
    for outcome in checks::run(snapshot, claim, recorded.as_ref(), now) {
        if outcome.state == CheckState::Pass {
            passed.push(outcome.check);
        }
        judging.take(outcome);
    }
    if snapshot.karpenter_in_charge(claim) {
        judging.hear_karpenter(claim, &passed);
    }

    let mut judgement = judging.judgement;
    judgement.premature &= judgement.verdict.findings.is_empty();
    judgement.verdict.findings.shrink_to_fit();
    judgement.queries.dedup();
    judgement.queries.shrink_to_fit();
    Some(judgement)
}

/// Judges every claim that is launched and not being deleted.
pub fn judge_all(snapshot: &Snapshot, grace: Grace, now: Timestamp) -> Judgements {
    let claims = snapshot.claims.iter().filter(|(_, claim)| !claim.meta.deleting);
    claims.filter_map(|(name, claim)| Some((name.clone(), judge(snapshot, claim, None, grace, now)?))).collect()
}

struct Judging<'a> {
    judgement: Judgement,
    profiles: &'a Profiles,
    class: &'a ClassRef,
    recorded: Option<&'a Verdict>,
    earlier: Option<&'a Judgement>,
    grace: SignedDuration,
    defer: bool,
    now: Timestamp,
}

impl Judging<'_> {
    fn take(&mut self, outcome: Outcome) {
        let Outcome { check, state, advisories, queries, recheck, .. } = outcome;
        self.judgement.queries.extend(queries);
        self.recheck_at(recheck);
        match state {
            CheckState::Pass => {}
            CheckState::NotApplicable(_) => self.judgement.verdict.not_applicable.push(check),
            CheckState::Drift(findings) => self.judgement.verdict.findings.extend(findings),
            CheckState::Missing(missing) => return self.lack(check, missing),
        }
        match advisories {
            Some(advisories) => {
                self.judgement.verdict.advisories.extend(advisories.into_iter().map(|text| (check, text.into())));
            }
            None => self.repeat_advisories(check),
        }
    }

    fn lack(&mut self, check: Check, missing: MissingInput) {
        let Some(recorded) = (if missing.kind == MissingKind::Baseline { None } else { self.recorded }) else {
            self.judgement.premature |=
                missing.kind == MissingKind::Pending && self.holds(check, self.grace.min(FIRST_ANSWER));
            self.judgement.unsure.push(check);
            return self.judgement.verdict.missing.push((check, missing));
        };
        let reported = recorded.missing_input(check);
        let unchanged = match missing.kind {
            MissingKind::Deferred => true,
            _ if self.defer => true,
            _ if reported.is_some_and(|old| (&old.reason, &old.detail) == (&missing.reason, &missing.detail)) => false,
            MissingKind::Missing if reported.is_some_and(|old| old.reason != MissingReason::BaselineUnknown) => false,
            _ => self.holds(check, self.grace),
        };
        let kept = recorded.findings_of(check).cloned();
        let profile =
            self.profiles.get(&if check == Check::NodePool { GroupKind::pool() } else { self.class.group_kind() });
        self.judgement
            .verdict
            .findings
            .extend(kept.map(|finding| if unchanged { finding } else { finding.vetted(profile) }));
        // The controller's word on a cloud check is as good to the CLI as its own would be.
        if !(self.defer && missing.kind == MissingKind::Deferred && reported.is_none()) {
            self.judgement.unsure.push(check);
        }
        if unchanged {
            self.judgement.verdict.missing.extend(reported.map(|old| (check, old.clone())));
            self.judgement.verdict.not_applicable.extend(recorded.not_applicable.iter().filter(|of| **of == check));
            self.repeat_advisories(check);
        } else {
            self.judgement.verdict.missing.push((check, missing));
        }
    }

    /// Karpenter's reason is a finding where we have no answer of our own, and otherwise at most advice.
    fn hear_karpenter(&mut self, claim: &Claim, passed: &[Check]) {
        let Some(drifted) = karpenters_drifted(claim) else { return };
        if HandOff::of(claim).is_recorded() {
            // Our hand-off hides Karpenter's own reason. Its echo outlasts the take-back by a moment.
            self.judgement.held_since.push((Check::Karpenter, Timestamp::MAX));
            return;
        }
        let is_word = |reason: &&str| {
            !reason.is_empty() && reason.len() <= 128 && reason.chars().all(|c| c.is_ascii_alphanumeric())
        };
        let reason = Reason::read(Some(&*drifted.reason).filter(is_word).unwrap_or(names::karpenter::DRIFTED));
        let check = Check::of_reason(&reason);
        let verdict = &self.judgement.verdict;
        if check != Check::Karpenter && verdict.has_finding(check) {
            return;
        }
        if check == Check::Karpenter
            || verdict.missing_input(check).is_some()
            || verdict.not_applicable.contains(&check)
        {
            return self.judgement.verdict.findings.push(Finding::of_karpenter(reason));
        }
        // After a revert Karpenter needs a moment to agree, which is not worth two writes per claim.
        let just_cured =
            self.recorded.is_some_and(|recorded| recorded.has_finding(check)) || self.held(Check::Karpenter).is_some();
        let advised =
            self.recorded.is_some_and(|recorded| recorded.advisories.iter().any(|(of, _)| *of == Check::Karpenter));
        if !passed.contains(&check) {
            // Our check is holding its last word, so this holds too.
            self.judgement
                .verdict
                .findings
                .extend(self.recorded.into_iter().flat_map(|recorded| recorded.findings_of(Check::Karpenter)).cloned());
            self.judgement.unsure.push(Check::Karpenter);
            return self.repeat_advisories(Check::Karpenter);
        }
        if self.defer || (just_cured && !advised && self.holds(Check::Karpenter, self.grace)) {
            return self.repeat_advisories(Check::Karpenter);
        }
        let advice =
            format!("Karpenter reports {reason}, which our {check} check does not count; it will replace the node");
        self.judgement.verdict.advisories.push((Check::Karpenter, advice.into()));
    }

    fn held(&self, check: Check) -> Option<Timestamp> {
        self.earlier?.held_since.iter().find(|(of, _)| *of == check).map(|(_, since)| *since)
    }

    /// Whether a change of this check is still held back. The first call starts its clock.
    fn holds(&mut self, check: Check, limit: SignedDuration) -> bool {
        let since = self.held(check).map_or(self.now, |since| since.min(self.now));
        self.judgement.held_since.push((check, since));
        let holds = self.now < since + limit;
        self.recheck_at(holds.then_some(since + limit));
        holds
    }

    fn recheck_at(&mut self, at: Option<Timestamp>) {
        self.judgement.recheck = self.judgement.recheck.into_iter().chain(at).min();
    }

    fn repeat_advisories(&mut self, check: Check) {
        let recorded = self.recorded.into_iter().flat_map(|recorded| &recorded.advisories);
        self.judgement.verdict.advisories.extend(recorded.filter(|(of, _)| *of == check).cloned());
    }
}
