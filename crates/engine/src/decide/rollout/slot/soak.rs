//! A soak passes only if its Node, its DaemonSet pods and the policy's queries have all been seen to stay well.

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{
    Node, Pod,
    ledger::{Slot, Soak},
};

use super::step::{Context, Step};
use crate::{
    decide::rollout::workloads,
    observe::HaltReason,
    write::{Purpose, Target},
};

pub(super) fn soaking(cx: Context, slot: &Slot, node: &Node, is_sure: bool) -> Step {
    let name = &node.meta.name;
    let began = cx.ledger.soaks.get(&slot.claim);
    // We only take samples, but a new transition time gives away a blip between two of them.
    if began.is_some_and(|began| node.ready_since != Some(began.node_ready)) {
        return Step::Halt(HaltReason::CanaryFailed, format!("Node {name} did not stay Ready"));
    }
    if let Some(step) = began.and_then(|began| by_queries(cx, began)) {
        return step;
    }
    let Some((listed_at, pods)) = cx.fleet.observations.pods(name) else {
        let error = cx.fleet.observations.surveys.get(name).and_then(|survey| survey.found.as_ref().err());
        return Step::Linger(error.or(slot.note.as_ref()).cloned());
    };
    let daemons =
        pods.iter().filter(|pod| pod.is_daemon() && !pod.meta.deleting && !workloads::is_excused(cx.ledger, slot, pod));
    let unready = daemons.clone().find(|pod| pod.ready_since.is_none());
    let Some(began) = began else {
        return match unready {
            Some(pod) => Step::Stay(Some(format!("DaemonSet pod {} is not Ready yet", pod.full_name()))),
            None => Step::Soak(Soak {
                node_ready: node.ready_since.unwrap_or_default(),
                daemons_ready: daemons.filter_map(|pod| Some((pod.meta.name.to_string(), pod.ready_since?))).collect(),
                ..Soak::default()
            }),
        };
    };
    // A pod that is new since then, as after an update of its DaemonSet, only has to become Ready and not crash.
    let broke =
        |pod: &&Pod| began.daemons_ready.get(&*pod.meta.name).is_some_and(|since| pod.ready_since != Some(*since));
    let end = soak_end(cx, slot);
    if let Some(pod) = daemons.clone().find(broke) {
        Step::Halt(HaltReason::CanaryFailed, format!("DaemonSet pod {} on {name} did not stay Ready", pod.full_name()))
    } else if let Some(crash) = workloads::crashing_daemon(cx.ledger, daemons.clone()) {
        Step::Halt(HaltReason::CanaryFailed, crash)
    } else if is_sure && listed_at >= end && unready.is_none() && cx.scope.queries.were_asked_since(end) {
        Step::Cured
    } else {
        let refusal = cx.fleet.observations.refusal(&Target::Node(name.clone()), Purpose::Protect);
        let exposed = refusal.map_or(
            "",
            |_| ", and consolidation may take it, since we may not annotate Nodes; set the chart's gate.enabled",
        );
        Step::Stay(Some(format!("{name} soaks until {end:.0}{exposed}")))
    }
}

pub(super) fn soak_end(cx: Context, slot: &Slot) -> Timestamp {
    let blind = cx.ledger.soaks.get(&slot.claim).map_or(0, |soak| soak.blind_seconds);
    slot.since + cx.scope.policy.soak_in(cx.ledger) + SignedDuration::from_secs(blind)
}

/// Time without an answer does not count towards the soak.
fn by_queries(cx: Context, soak: &Soak) -> Option<Step> {
    let (queries, now) = (&cx.scope.queries, cx.fleet.now);
    if let Some(failure) = queries.failure() {
        return Some(Step::Halt(HaltReason::HealthCheckFailed, failure));
    }
    match (queries.silence(), soak.blind_since) {
        (Some(_), None) => Some(Step::Soak(Soak { blind_since: Some(now), ..soak.clone() })),
        (Some(cause), Some(_)) => Some(Step::Linger(Some(cause))),
        (None, Some(since)) => Some(Step::Soak(Soak {
            blind_since: None,
            blind_seconds: soak.blind_seconds + now.duration_since(since).as_secs(),
            ..soak.clone()
        })),
        (None, None) => None,
    }
}
