//! What a policy's Prometheus queries say. No answer is never taken for a good one.

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::safeguards::{Query, QueryState, QueryStatus};

use super::wait::{Wait, WaitReason};
use crate::{
    observe::{Ask, Observations, Observer, Policy, QueryAnswer, Reply},
    value::clip,
};

/// How long an answer is trusted.
const FRESH: SignedDuration = SignedDuration::from_secs(30);

#[derive(Default)]
pub(crate) struct QueryResults {
    pub statuses: Vec<QueryStatus>,
    /// When the oldest of the answers was asked for.
    oldest: Option<Timestamp>,
}

fn state(answer: Option<&QueryAnswer>, ask: Ask, now: Timestamp) -> (QueryState, &str) {
    match (answer.map(|answer| (&answer.reply, now < answer.at + FRESH)), ask) {
        (Some((Reply::Rejected(cause), _)), _) => (QueryState::Invalid, cause),
        (_, Ask::Parse) => (QueryState::Idle, ""),
        (Some((Reply::Empty, true)), _) => (QueryState::Passing, ""),
        (Some((Reply::Series(labels), true)), _) => (QueryState::Failing, labels),
        (Some((Reply::NoAnswer(cause), _)), _) => (QueryState::Unknown, cause),
        _ => (QueryState::Unknown, "Prometheus has not answered yet"),
    }
}

impl QueryResults {
    pub fn of(policy: &Policy, ask: Ask, observations: &Observations, now: Timestamp) -> Self {
        let queries = &policy.spec.rollout.health.queries;
        if observations.observer == Observer::Command {
            // A command cannot ask Prometheus, so it goes by what the controller last stored.
            let stored =
                policy.status.health.iter().filter(|status| queries.iter().any(|query| query.name == status.name));
            return Self { statuses: stored.cloned().collect(), oldest: None };
        }
        let answer = |query: &Query| observations.answers.get(&query.query);
        let statuses = queries.iter().map(|query| {
            let (state, detail) = state(answer(query), ask, now);
            QueryStatus { name: query.name.clone(), state, detail: clip(detail, 300) }
        });
        Self { statuses: statuses.collect(), oldest: queries.iter().filter_map(|query| Some(answer(query)?.at)).min() }
    }

    fn with(&self, state: QueryState) -> impl Iterator<Item = &QueryStatus> {
        self.statuses.iter().filter(move |status| status.state == state)
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        self.with(QueryState::Invalid)
            .map(|QueryStatus { name, detail, .. }| format!("rollout.health.queries: {name}: {detail}"))
    }

    pub fn failure(&self) -> Option<String> {
        self.with(QueryState::Failing)
            .next()
            .map(|QueryStatus { name, detail, .. }| format!("the health query {name} returns {detail}"))
    }

    pub fn silence(&self) -> Option<String> {
        let QueryStatus { name, detail, .. } =
            self.with(QueryState::Unknown).chain(self.with(QueryState::Invalid)).next()?;
        Some(format!("the health query {name} has no answer: {detail}"))
    }

    pub fn obstacle(&self) -> Option<Wait> {
        let failing = self.failure().map(|detail| Wait::new(WaitReason::HealthCheckFailing, detail));
        failing.or_else(|| Some(Wait::new(WaitReason::HealthCheckUnknown, self.silence()?)))
    }

    pub fn all_pass(&self) -> bool {
        self.statuses.iter().all(|status| status.state == QueryState::Passing)
    }

    pub fn were_asked_since(&self, time: Timestamp) -> bool {
        self.oldest.is_none_or(|oldest| oldest >= time)
    }
}
