//! The gauges that describe the fleet.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use nodedrift_api::{Text, names, policy::DriftPolicyStatus, safeguards::QueryState};
use nodedrift_engine::{
    decide::{
        FindingKind, Judgements, Status,
        unclaimed::{NodeVerdict, Unclaimed, judge_unclaimed},
    },
    observe::{Feed, Snapshot},
    rollout::Plan,
};
use prometheus_client::{encoding::DescriptorEncoder, metrics::MetricType};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Claims,
    Drifted,
    Unknown,
    OldestDrift,
    OldestUnexcused,
    Advisories,
    CheckErrors,
    DeniedImages,
    Unclaimed,
    GroupNodes,
    GroupDrifted,
    GroupAdvisories,
    OutsideSkew,
    Virtual,

    Gate,
    RolloutNodes,
    RolloutWaiting,
    RolloutState,
    RolloutLeft,
    Step,
    StepNodes,
    AwaitingApproval,
    UnhealthyWorkloads,
    HealthQuery,
}

impl Kind {
    /// Its name, its labels and its help.
    fn describe(self) -> (&'static str, &'static [&'static str], &'static str) {
        match self {
            Self::Claims => ("nodeclaims", &["nodepool", "status"], "Launched claims by verdict."),
            Self::Drifted => ("drifted_nodeclaims", &["nodepool", "reason"], "Drifted claims by their first reason."),
            Self::Unknown => {
                ("unknown_nodeclaims", &["nodepool", "reason"], "Unknown claims by their first missing input.")
            }
            Self::OldestDrift => ("oldest_drift_seconds", &["nodepool"], "Age of the oldest drift."),
            Self::OldestUnexcused => (
                "oldest_unexcused_drift_seconds",
                &["nodepool"],
                "Age of the oldest drift that is not in a deliberate wait.",
            ),
            Self::Advisories => ("advisories", &["nodepool", "check"], "Advisories on claims."),
            Self::CheckErrors => ("check_errors", &["check", "reason"], "Claims on which a check lacks its input."),
            Self::DeniedImages => {
                ("denied_image_nodeclaims", &["nodepool"], "Claims that run an image which their policy denies.")
            }
            Self::Unclaimed => ("unclaimed_nodes", &[], "Nodes with no claim."),
            Self::GroupNodes => ("group_nodes", &["group", "status"], "Nodes with no claim, by verdict."),
            Self::GroupDrifted => {
                ("group_drifted_nodes", &["group", "reason"], "Drifted Nodes with no claim, by their first reason.")
            }
            Self::GroupAdvisories => ("group_advisories", &["group", "check"], "Advisories on Nodes with no claim."),
            Self::OutsideSkew => (
                "group_nodes_outside_skew_policy",
                &["group"],
                "Nodes with no claim whose kubelet Kubernetes does not support.",
            ),
            Self::Virtual => ("virtual_nodes", &[], "Virtual Nodes, which are not checked."),
            Self::Gate => ("gate_in_place", &["nodepool"], "Whether a pool that should have the gate has it."),
            Self::RolloutNodes => ("rollout_nodes", &["policy", "state"], "Nodes of the current rollout."),
            Self::RolloutWaiting => {
                ("rollout_waiting_nodes", &["policy", "reason"], "Drifted nodes that wait, by why.")
            }
            Self::RolloutState => {
                ("rollout_state", &["policy", "state"], "1 for the reason of the policy's Progressing condition.")
            }
            Self::RolloutLeft => ("rollout_estimated_seconds", &["policy"], "Estimated time left in the rollout."),
            Self::Step => ("rollout_step", &["policy"], "The step that the rollout is in, counted from 1."),
            Self::StepNodes => {
                ("rollout_step_nodes", &["policy", "state"], "Nodes done, and wanted by the end of the step.")
            }
            Self::AwaitingApproval => {
                ("rollout_awaiting_approval", &["policy"], "Whether the step waits for approval.")
            }
            Self::UnhealthyWorkloads => {
                ("rollout_unhealthy_workloads", &["policy"], "Workloads that keep further nodes from starting.")
            }
            Self::HealthQuery => {
                ("rollout_health_query", &["policy", "query", "state"], "1 for the state of each health query.")
            }
        }
    }

    /// Its values are Unix times, to be reported as ages.
    fn is_age(self) -> bool {
        matches!(self, Self::OldestDrift | Self::OldestUnexcused)
    }
}

/// The client library writes label values as they are.
pub(super) fn escape(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

#[derive(Debug, Default)]
pub(crate) struct FleetGauges(BTreeMap<Kind, BTreeMap<[Text; 3], i64>>);

impl FleetGauges {
    fn at(&mut self, kind: Kind, first: &str, second: &str) -> &mut i64 {
        self.series(kind, [first, second, ""])
    }

    fn series(&mut self, kind: Kind, labels: [&str; 3]) -> &mut i64 {
        let start = if kind.is_age() { i64::MAX } else { 0 };
        self.0.entry(kind).or_default().entry(labels.map(Text::from)).or_insert(start)
    }

    fn set(&mut self, kind: Kind, first: &str, second: &str, count: usize) {
        *self.at(kind, first, second) = count.try_into().unwrap_or(i64::MAX);
    }

    pub fn of(snapshot: &Snapshot, judgements: &Judgements, plan: &Plan, now: Timestamp) -> Self {
        let mut gauges = Self::default();
        for (claim, judgement) in
            snapshot.claims.values().filter_map(|claim| Some((claim, judgements.get(&claim.meta.name)?)))
        {
            let (pool, verdict) = (claim.pool().unwrap_or_default(), &judgement.verdict);
            *gauges.at(Kind::Claims, pool, verdict.status().name()) += 1;
            match verdict.status() {
                Status::InSync => {}
                Status::Unknown => *gauges.at(Kind::Unknown, pool, verdict.reason()) += 1,
                Status::Drifted => {
                    *gauges.at(Kind::Drifted, pool, verdict.reason()) += 1;
                    let since = claim
                        .condition(names::CONDITION)
                        .filter(|c| c.is_true())
                        .map_or(now, |condition| condition.since)
                        .as_second();
                    let excused = plan.waits.get(&claim.meta.name).is_some_and(|wait| wait.reason.is_deliberate());
                    for kind in
                        [Some(Kind::OldestDrift), (!excused).then_some(Kind::OldestUnexcused)].into_iter().flatten()
                    {
                        let oldest = gauges.at(kind, pool, "");
                        *oldest = since.min(*oldest);
                    }
                }
            }
            if verdict.findings.iter().any(|finding| finding.kind == FindingKind::DeniedImage) {
                *gauges.at(Kind::DeniedImages, pool, "") += 1;
            }
            verdict.advisories.iter().for_each(|(check, _)| *gauges.at(Kind::Advisories, pool, check.name()) += 1);
            verdict
                .missing
                .iter()
                .for_each(|(check, missing)| *gauges.at(Kind::CheckErrors, check.name(), missing.reason.as_ref()) += 1);
        }
        // A pool has all three series or none, so that sums and ratios need no special case.
        let pools: Vec<_> =
            gauges.0.get(&Kind::Claims).into_iter().flatten().map(|([pool, ..], _)| pool.clone()).collect();
        for (pool, status) in pools
            .iter()
            .flat_map(|pool| [Status::Drifted, Status::InSync, Status::Unknown].map(|status| (pool, status)))
        {
            gauges.at(Kind::Claims, pool, status.name());
        }
        gauges.set(Kind::Unclaimed, "", "", snapshot.unclaimed_nodes().len());
        // While claims cannot be listed, any Node may have one.
        if snapshot.is_known(&Feed::Claims) && snapshot.is_known(&Feed::Nodes) {
            gauges.add_groups(&judge_unclaimed(snapshot, None, now));
        }
        gauges.add_rollouts(plan);
        gauges
    }

    fn add_groups(&mut self, unclaimed: &Unclaimed) {
        self.set(Kind::Virtual, "", "", unclaimed.virtual_nodes.len());
        for judged @ NodeVerdict { group, verdict, .. } in &unclaimed.judged {
            for status in [Status::Drifted, Status::InSync, Status::Unknown] {
                *self.at(Kind::GroupNodes, group, status.name()) += i64::from(status == verdict.status());
            }
            if verdict.status() == Status::Drifted {
                *self.at(Kind::GroupDrifted, group, verdict.reason()) += 1;
            }
            *self.at(Kind::OutsideSkew, group, "") += i64::from(judged.is_unsupported());
            verdict.advisories.iter().for_each(|(check, _)| *self.at(Kind::GroupAdvisories, group, check.into()) += 1);
        }
    }

    fn add_rollouts(&mut self, plan: &Plan) {
        plan.gates.iter().for_each(|(pool, gate)| self.set(Kind::Gate, pool, "", gate.is_in_place().into()));
        for (policy, status) in plan.statuses.iter().filter(|(policy, status)| !policy.is_empty() || status.total > 0) {
            let ledger = &status.rollout;
            for (state, count) in
                [("InProgress", status.in_progress), ("Cured", ledger.completed), ("Failed", ledger.failed.len())]
            {
                self.set(Kind::RolloutNodes, policy, state, count);
            }
            status.waiting.iter().for_each(|(reason, count)| self.set(Kind::RolloutWaiting, policy, reason, *count));
            let progressing = status
                .conditions
                .iter()
                .find(|condition| condition.type_ == "Progressing")
                .map(|condition| &*condition.reason);
            self.set(
                Kind::RolloutState,
                policy,
                if ledger.halt.is_some() { "Halted" } else { progressing.unwrap_or_default() },
                1,
            );
            if let Some(left) = plan.time_left.get(policy) {
                *self.at(Kind::RolloutLeft, policy, "") = left.as_secs();
            }
            self.add_safeguards(policy, status);
        }
    }

    fn add_safeguards(&mut self, policy: &str, status: &DriftPolicyStatus) {
        if let Some(progress) = status.step.and(status.rollout.progress.as_ref()) {
            self.set(Kind::Step, policy, "", progress.step);
            self.set(Kind::StepNodes, policy, "Done", progress.done);
            self.set(Kind::StepNodes, policy, "Wanted", progress.wanted);
            self.set(Kind::AwaitingApproval, policy, "", progress.awaits_approval.into());
        }
        let unhealthy = status.rollout.workloads.values().filter(|workload| workload.trouble.is_some());
        self.set(Kind::UnhealthyWorkloads, policy, "", unhealthy.count());
        for query in &status.health {
            let state = match query.state {
                QueryState::Idle => "Idle",
                QueryState::Passing => "Passing",
                QueryState::Failing => "Failing",
                QueryState::Unknown => "Unknown",
                QueryState::Invalid => "Invalid",
            };
            *self.series(Kind::HealthQuery, [policy, &query.name, state]) = 1;
        }
    }

    pub(super) fn encode(&self, encoder: &mut DescriptorEncoder, now: Timestamp) -> fmt::Result {
        for (kind, series) in &self.0 {
            let (name, keys, help) = kind.describe();
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (values, value) in series {
                let labels: Vec<_> = keys.iter().zip(values).map(|(key, value)| (*key, escape(value))).collect();
                let value = if kind.is_age() { (now.as_second() - value).max(0) } else { *value };
                if labels.is_empty() {
                    metric.encode_gauge(&value)?;
                } else {
                    metric.encode_family(&labels)?.encode_gauge(&value)?;
                }
            }
        }
        Ok(())
    }
}
