//! A DriftPolicy, parsed. Parsing never fails: what is wrong is kept as a problem, and the policy starts nothing.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::{apis::meta::v1::Condition, util::intstr::IntOrString};
use nodedrift_api::{
    ClassRef, GroupKind, Meta, Untyped,
    ledger::{Ledger, Pause},
    names,
    policy::{Action, Canary, DriftPolicySpec, DriftPolicyStatus, OnFailure},
};
use serde::Deserialize;

use super::{
    halt::HaltReason,
    step::{self, Amount, Step},
};
use crate::{
    model::{image::ImageId, spec::with_keys_hidden},
    value::{FieldPath, Reason, Selector, Window, parse_duration},
};

#[derive(Clone, Debug)]
pub struct Policy {
    pub meta: Meta,
    pub spec: DriftPolicySpec,
    pub status: DriftPolicyStatus,
    /// What is wrong with it. A policy with problems starts nothing.
    pub problems: Vec<String>,
    /// We cannot tell what it asks for, or of which claims, so it selects them all and nothing is concluded.
    pub unreadable: bool,
    pub selector: Selector,
    /// In classes.
    pub ignore: Vec<FieldPath>,
    pub ignore_in_pool: Vec<FieldPath>,
    pub min_age: Option<SignedDuration>,
    pub max_age: Option<SignedDuration>,
    pub windows: Vec<Window>,
    pub node_timeout: SignedDuration,
    pub steps: Vec<Step>,
    pub interval: SignedDuration,
    /// How long a pod on a new node may take to become Ready.
    pub workload_timeout: SignedDuration,
    /// The policies that go first, each with its soak.
    pub after: Vec<(String, SignedDuration)>,
}

fn keep<T>(problems: &mut Vec<String>, field: &str, parsed: Result<T, impl ToString>) -> Option<T> {
    parsed.map_err(|cause| problems.push(format!("{field}: {}", cause.to_string()))).ok()
}

fn ignored(problems: &mut Vec<String>, field: &str, paths: &[String]) -> Vec<FieldPath> {
    let paths = paths.iter().filter_map(|path| keep(problems, field, path.parse::<FieldPath>()));
    paths.flat_map(|path| with_keys_hidden(&path).into_iter().chain([path])).collect()
}

fn decode<'a, T: Deserialize<'a> + Default>(value: &'a serde_json::Value) -> serde_json::Result<T> {
    Ok(Option::deserialize(value)?.unwrap_or_default())
}

impl Policy {
    pub fn read(object: &Untyped) -> Self {
        let mut problems = Vec::from_iter(object.defect.clone());
        let spec = keep(&mut problems, "spec", decode(&object.spec)).unwrap_or_default();
        let status = decode(&object.status).unwrap_or_else(|_| DriftPolicyStatus {
            rollout: lost_ledger(&object.meta),
            ..DriftPolicyStatus::default()
        });
        let mut policy = Self::new(object.meta.clone(), spec, status);
        policy.unreadable |= !problems.is_empty();
        policy.problems.extend(problems);
        policy
    }

    pub fn new(meta: Meta, spec: DriftPolicySpec, status: DriftPolicyStatus) -> Self {
        let mut problems = Vec::new();
        let (checks, rollout) = (&spec.checks, &spec.rollout);
        let mut duration = |field, text: Option<&String>| keep(&mut problems, field, parse_duration(text?));
        let min_age = duration("checks.image.minAge", checks.image.min_age.as_ref());
        let max_age = duration("checks.maxAge", checks.max_age.as_ref());
        let node_timeout = duration("rollout.nodeTimeout", rollout.node_timeout.as_ref());
        let interval = duration("rollout.interval", rollout.interval.as_ref());
        let workloads = &rollout.health.workloads;
        let workload_timeout = duration("rollout.health.workloads.timeout", workloads.timeout.as_ref());
        let after = rollout
            .after
            .iter()
            .map(|after| {
                (after.policy.clone(), duration("rollout.after.soak", after.soak.as_ref()).unwrap_or_default())
            })
            .collect();
        let steps = step::read_all(rollout).map_err(|problem| problems.push(problem)).unwrap_or_default();
        for (field, value) in [
            ("checks.maxAge", max_age),
            ("rollout.nodeTimeout", node_timeout),
            ("rollout.health.workloads.timeout", workload_timeout),
        ] {
            if value.is_some_and(|value| value.is_zero()) {
                problems.push(format!("{field}: must be more than zero"));
            }
        }

        let selector = keep(&mut problems, "selector", Selector::new(spec.selector.clone().unwrap_or_default()));
        problems.extend(selector.as_ref().and_then(Selector::flaw).map(|flaw| format!("selector: {flaw}")));
        let ignore = ignored(&mut problems, "checks.nodeClass.ignoreFields", &checks.node_class.ignore_fields);
        let of_pool = checks.node_pool.as_ref().map_or(&[][..], |check| &check.ignore_fields);
        let ignore_in_pool = ignored(&mut problems, "checks.nodePool.ignoreFields", of_pool);
        let windows = rollout.windows.iter().map(|w| Window::new(&w.schedule, &w.duration, w.time_zone.as_deref()));
        let windows = windows.filter_map(|window| keep(&mut problems, "rollout.windows", window)).collect();
        keep(&mut problems, "rollout.maxUnavailable", max_unavailable(rollout.max_unavailable.as_ref(), 1));

        Self {
            workload_timeout: workload_timeout.unwrap_or(SignedDuration::from_mins(10)),
            meta,
            spec,
            status,
            problems,
            unreadable: selector.is_none(),
            selector: selector.unwrap_or_default(),
            ignore,
            ignore_in_pool,
            min_age,
            max_age: max_age.filter(|age| !age.is_zero()),
            windows,

            node_timeout: node_timeout.unwrap_or(SignedDuration::from_mins(30)),
            steps,
            interval: interval.unwrap_or_default(),
            after,
        }
    }

    /// Whether `next` is this policy with more of its rollout on record, and with no new reason to stop.
    pub fn only_progresses_to(&self, next: &Self) -> bool {
        fn orders(policy: &Policy) -> impl PartialEq {
            let Policy { meta, status, problems, .. } = policy;
            (&meta.uid, meta.generation, meta.deleting, &meta.annotations, &status.rollout.halt, problems)
        }
        orders(self) == orders(next)
    }

    /// What governs a host that no policy selects: version upgrades, one at a time. It has no name.
    pub(crate) fn for_lone_hosts(meta: Meta, status: DriftPolicyStatus) -> Self {
        let mut spec = DriftPolicySpec { action: Action::Remediate, ..DriftPolicySpec::default() };
        spec.rollout.reasons = vec![Reason::K8sVersionDrift.to_string()];
        spec.rollout.canary = Some(Canary { nodes: Some(0), soak: None });
        spec.karpenter.gate = Some(false);
        Self::new(Meta { name: "".into(), ..meta }, spec, status)
    }

    /// The fields that it does not count in this class or pool.
    pub fn ignored_in(&self, object: &ClassRef) -> &[FieldPath] {
        if object.group_kind() == GroupKind::pool() { &self.ignore_in_pool } else { &self.ignore }
    }

    /// How messages name it.
    pub fn title(&self) -> String {
        if self.is_implicit() {
            "the repair of hosts without a policy".to_owned()
        } else {
            format!("DriftPolicy/{}", self.meta.name)
        }
    }

    /// What to put after `nodedrift resume` for it.
    pub fn resume_argument(&self) -> &str {
        if self.is_implicit() { "--hosts" } else { &self.meta.name }
    }

    pub fn is_implicit(&self) -> bool {
        self.meta.name.is_empty()
    }

    /// From `nodedrift pause`, or else from `spec.paused`.
    pub fn pause(&self, now: Timestamp) -> Option<Pause> {
        let in_spec = || self.spec.paused.then(|| Pause { by: "spec.paused".to_owned(), ..Pause::default() });
        pause_of(&self.meta).filter(|pause| pause.holds(now)).or_else(in_spec)
    }

    /// The word of a `nodedrift resume` that the controller has yet to act on.
    pub fn new_resume(&self) -> Option<&str> {
        self.meta.annotations.get(names::RESUMED).filter(|token| self.status.rollout.resumed.as_deref() != Some(token))
    }

    /// As the controller last stored it.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.type_ == kind)
    }

    pub fn priority(&self) -> i32 {
        self.spec.priority.unwrap_or(0)
    }

    pub fn watches_workloads(&self) -> bool {
        self.spec.rollout.health.workloads.enabled.unwrap_or(true)
    }

    pub fn in_window(&self, now: Timestamp) -> bool {
        self.spec.rollout.windows.is_empty() || self.windows.iter().any(|window| window.is_open(now))
    }

    pub fn max_unavailable(&self, total: usize) -> usize {
        max_unavailable(self.spec.rollout.max_unavailable.as_ref(), total).unwrap_or(0)
    }

    pub fn max_failures(&self) -> usize {
        self.spec.rollout.max_failures.and_then(|number| usize::try_from(number).ok()).unwrap_or(1).max(1)
    }

    pub(crate) fn rolls_back(&self) -> bool {
        self.spec.rollout.on_failure == Some(OnFailure::Rollback)
    }

    /// Whether it keeps the gate on its pools. Turning a halted policy to `Observe` must not release the bad change.
    pub fn gates(&self) -> bool {
        self.spec.karpenter.gate.unwrap_or(self.spec.action == Action::Remediate || self.status.rollout.halt.is_some())
    }

    pub fn acts_on(&self, reason: &Reason) -> bool {
        self.spec.rollout.reasons.is_empty() || reason.is_among(&self.spec.rollout.reasons)
    }

    pub fn denies(&self, image: &ImageId) -> bool {
        self.spec.checks.image.deny.iter().any(|denied| image.answers_to(denied))
    }
}

/// What stands in for stored state that does not decode. Nodes may be in progress, so it halts.
pub(crate) fn lost_ledger(meta: &Meta) -> Ledger {
    let message = "the stored state of the rollout did not decode".to_owned();
    Ledger {
        halt: Some(HaltReason::StateLost.halt(message, meta.created)),
        resumed: meta.annotations.get(names::RESUMED).map(str::to_owned),
        ..Ledger::default()
    }
}

pub(crate) fn pause_of(meta: &Meta) -> Option<Pause> {
    meta.annotations.get(names::PAUSED).map(read_pause)
}

/// Any value pauses: one written by hand is taken as the reason.
pub(crate) fn read_pause(text: &str) -> Pause {
    serde_json::from_str(text).unwrap_or_else(|_| Pause {
        by: "an annotation".to_owned(),
        reason: text.to_owned(),
        ..Pause::default()
    })
}

fn max_unavailable(value: Option<&IntOrString>, total: usize) -> Result<usize, &'static str> {
    Ok(match value.map_or(Ok(Amount::Nodes(1)), Amount::read)? {
        Amount::Nodes(nodes) => nodes,
        Amount::Percent(percent) => (total * percent / 100).max(1),
    })
}
