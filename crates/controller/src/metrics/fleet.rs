//! The gauges that describe the fleet.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use nodedrift_api::{Text, names, policy::DriftPolicyStatus, safeguards::QueryState};
use nodedrift_engine::{
    detect::{
        FindingKind, Judgements, Status,
        unclaimed::{NodeVerdict, Unclaimed, judge_unclaimed},
    },
    observe::{Feed, Snapshot},
    rollout::Plan,
};
use prometheus_client::{encoding::DescriptorEncoder, metrics::MetricType};

use super::metric::Metric;

/// The client library writes label values as they are.
pub(super) fn escape(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

#[derive(Debug, Default)]
pub(crate) struct FleetGauges(BTreeMap<Metric, BTreeMap<[Text; 3], i64>>);

impl FleetGauges {
    fn at(&mut self, kind: Metric, first: &str, second: &str) -> &mut i64 {
        self.series(kind, [first, second, ""])
    }

    fn series(&mut self, kind: Metric, labels: [&str; 3]) -> &mut i64 {
        let start = if kind.is_age() { i64::MAX } else { 0 };
        self.0.entry(kind).or_default().entry(labels.map(Text::from)).or_insert(start)
    }

    fn set(&mut self, kind: Metric, first: &str, second: &str, count: usize) {
        *self.at(kind, first, second) = count.try_into().unwrap_or(i64::MAX);
    }

    pub fn of(snapshot: &Snapshot, judgements: &Judgements, plan: &Plan, now: Timestamp) -> Self {
        let mut gauges = Self::default();
        for (claim, judgement) in
            snapshot.claims.values().filter_map(|claim| Some((claim, judgements.get(&claim.meta.name)?)))
        {
            let (pool, verdict) = (claim.pool().unwrap_or_default(), &judgement.verdict);
            *gauges.at(Metric::Nodeclaims, pool, verdict.status().name()) += 1;
            match verdict.status() {
                Status::InSync => {}
                Status::Unknown => *gauges.at(Metric::UnknownNodeclaims, pool, verdict.reason()) += 1,
                Status::Drifted => {
                    *gauges.at(Metric::DriftedNodeclaims, pool, verdict.reason()) += 1;
                    let since = claim
                        .condition(names::CONDITION)
                        .filter(|c| c.is_true())
                        .map_or(now, |condition| condition.since)
                        .as_second();
                    let excused = plan.waits.get(&claim.meta.name).is_some_and(|wait| wait.reason.is_deliberate());
                    for kind in
                        [Some(Metric::OldestDriftSeconds), (!excused).then_some(Metric::OldestUnexcusedDriftSeconds)]
                            .into_iter()
                            .flatten()
                    {
                        let oldest = gauges.at(kind, pool, "");
                        *oldest = since.min(*oldest);
                    }
                }
            }
            if verdict.findings.iter().any(|finding| finding.kind == FindingKind::DeniedImage) {
                *gauges.at(Metric::DeniedImageNodeclaims, pool, "") += 1;
            }
            verdict.advisories.iter().for_each(|(check, _)| *gauges.at(Metric::Advisories, pool, check.name()) += 1);
            verdict.missing.iter().for_each(|(check, missing)| {
                *gauges.at(Metric::CheckErrors, check.name(), missing.reason.as_ref()) += 1;
            });
        }
        // A pool has all three series or none, so that sums and ratios need no special case.
        let pools: Vec<_> =
            gauges.0.get(&Metric::Nodeclaims).into_iter().flatten().map(|([pool, ..], _)| pool.clone()).collect();
        for (pool, status) in pools
            .iter()
            .flat_map(|pool| [Status::Drifted, Status::InSync, Status::Unknown].map(|status| (pool, status)))
        {
            gauges.at(Metric::Nodeclaims, pool, status.name());
        }
        gauges.set(Metric::UnclaimedNodes, "", "", snapshot.unclaimed_nodes().len());
        // While claims cannot be listed, any Node may have one.
        if snapshot.is_known(&Feed::Claims) && snapshot.is_known(&Feed::Nodes) {
            gauges.add_groups(&judge_unclaimed(snapshot, None, now));
        }
        gauges.add_rollouts(snapshot, plan);
        gauges
    }

    fn add_groups(&mut self, unclaimed: &Unclaimed) {
        self.set(Metric::VirtualNodes, "", "", unclaimed.virtual_nodes.len());
        for judged @ NodeVerdict { group, verdict, .. } in &unclaimed.judged {
            for status in [Status::Drifted, Status::InSync, Status::Unknown] {
                *self.at(Metric::GroupNodes, group, status.name()) += i64::from(status == verdict.status());
            }
            if verdict.status() == Status::Drifted {
                *self.at(Metric::GroupDriftedNodes, group, verdict.reason()) += 1;
            }
            *self.at(Metric::GroupNodesOutsideSkewPolicy, group, "") += i64::from(judged.is_unsupported());
            verdict
                .advisories
                .iter()
                .for_each(|(check, _)| *self.at(Metric::GroupAdvisories, group, check.into()) += 1);
        }
    }

    fn add_rollouts(&mut self, snapshot: &Snapshot, plan: &Plan) {
        plan.gates
            .states
            .iter()
            .for_each(|(pool, gate)| self.set(Metric::GateInPlace, pool, "", gate.is_in_place().into()));
        for (policy, status) in
            plan.all_statuses(snapshot).filter(|(policy, status)| !policy.is_empty() || status.total > 0)
        {
            let ledger = &status.rollout;
            for (state, count) in
                [("InProgress", status.in_progress), ("Cured", ledger.completed), ("Failed", ledger.failed.len())]
            {
                self.set(Metric::RolloutNodes, policy, state, count);
            }
            status
                .waiting
                .iter()
                .for_each(|(reason, count)| self.set(Metric::RolloutWaitingNodes, policy, reason, *count));
            let progressing = status
                .conditions
                .iter()
                .find(|condition| condition.type_ == "Progressing")
                .map(|condition| &*condition.reason);
            self.set(
                Metric::RolloutState,
                policy,
                if ledger.halt.is_some() { "Halted" } else { progressing.unwrap_or_default() },
                1,
            );
            if let Some(left) = plan.time_left.get(policy) {
                *self.at(Metric::RolloutEstimatedSeconds, policy, "") = left.as_secs();
            }
            self.add_safeguards(policy, status);
        }
    }

    fn add_safeguards(&mut self, policy: &str, status: &DriftPolicyStatus) {
        if let Some(progress) = status.step.and(status.rollout.progress.as_ref()) {
            self.set(Metric::RolloutStep, policy, "", progress.step);
            self.set(Metric::RolloutStepNodes, policy, "Done", progress.done);
            self.set(Metric::RolloutStepNodes, policy, "Wanted", progress.wanted);
            self.set(Metric::RolloutAwaitingApproval, policy, "", progress.awaits_approval.into());
        }
        let unhealthy = status.rollout.workloads.values().filter(|workload| workload.trouble.is_some());
        self.set(Metric::RolloutUnhealthyWorkloads, policy, "", unhealthy.count());
        for query in &status.health {
            let state = match query.state {
                QueryState::Idle => "Idle",
                QueryState::Passing => "Passing",
                QueryState::Failing => "Failing",
                QueryState::Unknown => "Unknown",
                QueryState::Invalid => "Invalid",
            };
            *self.series(Metric::RolloutHealthQuery, [policy, &query.name, state]) = 1;
        }
    }

    pub(super) fn encode(&self, encoder: &mut DescriptorEncoder, now: Timestamp) -> fmt::Result {
        for (kind, series) in &self.0 {
            let mut metric = encoder.encode_descriptor(kind.name(), kind.help(), None, MetricType::Gauge)?;
            for (values, value) in series {
                let labels = kind.labels(values.iter().map(|value| escape(value)));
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
