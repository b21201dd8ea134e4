//! A policy together with the claims that it governs, and whether it may start any of them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nodedrift_api::{
    Claim, ClassRef,
    ledger::{Halt, Ledger, Pause},
    policy::Action,
};

use super::{
    queries::QueryResults,
    standing::Standing,
    wait::{Wait, WaitReason},
};
use crate::{
    decide::{judge::Judgements, verdict::Status},
    karpenter::Release,
    model::spec::has_hidden_key,
    observe::{Ask, Observations, Policy, Snapshot},
};

pub(crate) struct PolicyScope<'a> {
    pub policy: &'a Policy,
    /// In the order of their names.
    pub members: Vec<&'a Claim>,
    /// Older policies that took claims which this one selects, and how many.
    pub outranked: BTreeMap<&'a str, usize>,
    pub problems: Vec<String>,
    /// Its `maxUnavailable` as a number.
    pub limit: usize,
    /// Why it starts nothing, going by its stored state.
    pub closed: Option<Wait>,
    /// From `nodedrift pause --all`.
    pub all_paused: Option<Pause>,
    /// A halt that its ledger may have lost, and a copy has kept.
    pub copied_halt: Option<Halt>,
    /// Its queries run only while it has work.
    pub ask: Ask,
    pub queries: QueryResults,
    /// How it stands, if another policy comes after it.
    pub standing: Option<Standing>,
}

impl PolicyScope<'_> {
    pub fn member(&self, name: &str) -> Option<&Claim> {
        self.members.binary_search_by(|member| (*member.meta.name).cmp(name)).ok().map(|at| self.members[at])
    }

    pub fn consult_queries(&mut self, judgements: &Judgements, observations: &Observations, now: Timestamp) {
        let ledger = &self.policy.status.rollout;
        let is_drifted = |claim: &&Claim| {
            judgements.get(&claim.meta.name).is_some_and(|judgement| judgement.verdict.status() == Status::Drifted)
        };
        if !ledger.slots.is_empty() || (self.closed_with(ledger, now).is_none() && self.members.iter().any(is_drifted))
        {
            self.ask = Ask::Run;
        }
        self.queries = QueryResults::of(self.policy, self.ask, observations, now);
        self.problems.extend(self.queries.problems());
    }

    /// Why it starts nothing, if its ledger is this one.
    pub fn closed_with(&self, ledger: &Ledger, now: Timestamp) -> Option<Wait> {
        let policy = self.policy;
        let paused = |what: &str, Pause { by, reason, .. }: &Pause| {
            let colon = if reason.is_empty() { "" } else { ": " };
            Wait::new(WaitReason::Paused, format!("{what} paused by {by}{colon}{reason}"))
        };
        if !self.problems.is_empty() {
            Some(Wait::new(WaitReason::InvalidPolicy, self.problems.join("; ")))
        } else if let Some(halt) = ledger.halt.as_ref().or(self.copied_halt.as_ref()) {
            let name = policy.resume_argument();
            Some(Wait::new(WaitReason::Halted, format!("{}; continue with `nodedrift resume {name}`", halt.message)))
        } else if let Some(pause) = &self.all_paused {
            Some(paused("everything is", pause))
        } else if let Some(pause) = policy.pause() {
            Some(paused("the policy is", &pause))
        } else if policy.spec.action == Action::Observe {
            Some(Wait::new(WaitReason::Observing, "the policy's action is Observe"))
        } else if !policy.in_window(now) {
            let next = policy.windows.iter().filter_map(|window| window.next_opening(now)).min();
            Some(Wait::new(
                WaitReason::WindowClosed,
                next.map_or("no window opens again".to_owned(), |next| format!("the next window opens at {next}")),
            ))
        } else {
            self.queries.obstacle()
        }
    }

    /// Closed in a way that also calls off what has begun and can still be called off.
    pub fn is_stopped(&self) -> bool {
        self.closed.as_ref().is_some_and(|wait| !wait.reason.is_about_timing())
    }

    /// Open, or closed only by a health check, which may pass again at any moment.
    pub fn is_moving(&self) -> bool {
        self.closed.as_ref().is_none_or(|wait| wait.reason.is_about_health())
    }
}

pub(super) fn old_karpenter(snapshot: &Snapshot, scope: &PolicyScope) -> Option<String> {
    let is_concerned = snapshot.karpenter == Release::TooOld
        && scope.policy.spec.action == Action::Remediate
        && scope.members.iter().any(|claim| snapshot.karpenter_in_charge(claim));
    is_concerned.then(|| Release::TOO_OLD.to_owned())
}

/// Ignored paths that none of the selected kinds has: a typo would leave a field unignored.
pub(super) fn unknown_fields(snapshot: &Snapshot, scope: &PolicyScope) -> Vec<String> {
    if scope.policy.ignore.is_empty() {
        return Vec::new();
    }
    let kinds: BTreeSet<_> = scope.members.iter().map(|claim| &claim.class).map(ClassRef::group_kind).collect();
    let known = |path| {
        kinds.is_empty() || kinds.iter().any(|kind| snapshot.schemas.get(kind).is_none_or(|schema| schema.admits(path)))
    };
    // The parser added those with a hidden key, beside the paths that the user wrote.
    let unknown = scope.policy.ignore.iter().filter(|path| !known(path) && !has_hidden_key(path));
    unknown.map(|path| format!("checks.nodeClass.ignoreFields: no selected class has a field {path}")).collect()
}
