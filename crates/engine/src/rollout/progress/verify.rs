//! Finds a node's successor, and holds it to being Ready and in sync.

use jiff::SignedDuration;
use nodedrift_api::{
    Claim, Node,
    ledger::{Method, Phase, Slot},
    names::{self, karpenter},
};

use super::{Run, Step, is_new};
use crate::{Check, rollout::cure};

/// How long to look for a replacement once a node is gone. An empty node needs none.
const SUCCESSOR_SEARCH: SignedDuration = SignedDuration::from_secs(15);

impl<'a> Run<'_, 'a> {
    /// The pool's oldest new claim that is not spoken for. Karpenter does not say which replaces which.
    pub(super) fn successor(&self, slot: &mut Slot) -> Option<&'a Claim> {
        let claims = &self.fleet.snapshot.claims;
        if slot.method == Method::Repair {
            slot.successor = Some(slot.claim.clone());
            return self.fleet.claim_of(slot);
        }
        let known = slot
            .successor
            .as_ref()
            .and_then(|name| claims.get(&name.as_str().into()))
            .filter(|claim| !claim.meta.deleting);
        let is_free = |claim: &&Claim| {
            let name = &*claim.meta.name;
            let taken =
                self.ledger.slots.iter().any(|other| other.claim == name || other.successor.as_deref() == Some(name));
            !taken && !claim.meta.deleting && !slot.siblings.iter().any(|sibling| sibling == name)
        };
        let new = claims.values().filter(|claim| is_new(claim, &slot.pool, slot.started_at));
        let found = known.or_else(|| {
            new.filter(is_free).min_by_key(|claim| claim.meta.created).filter(|_| slot.phase != Phase::Soaking)
        });
        slot.successor = found.map(|claim| claim.meta.name.to_string());
        found
    }

    pub(super) fn verifying(&mut self, slot: &mut Slot) -> Step {
        let fleet = self.fleet;
        let Some(claim) = self.successor(slot) else {
            return match slot.phase {
                _ if slot.method == Method::Repair => Step::Release,
                Phase::Soaking => Step::Halt("CanaryFailed", "the canary went away during its soak".to_owned()),
                _ if fleet.now >= slot.since + SUCCESSOR_SEARCH => Step::Cured,
                _ => Step::Stay(Some("looking for its replacement".to_owned())),
            };
        };
        // Karpenter consolidating it says nothing against it, and nothing for it.
        if claim.disrupted_for().is_some_and(|why| why != karpenter::DRIFTED) {
            return Step::Release;
        }
        let name = &claim.meta.name;
        let waiting = |what: &str| Step::Stay(Some(format!("{name} {what}")));
        let Some(judgement) = fleet.judgement(claim) else { return waiting("is not launched yet") };
        let concerns = |check: &Check| {
            slot.method == Method::Replace || slot.reasons.iter().any(|reason| Check::of_reason(reason) == *check)
        };
        let is_sure = !judgement.unsure.iter().any(concerns);

        if let Some(finding) = judgement.sure_findings().find(|finding| !cure::is_tolerated(&slot.tolerated, finding)) {
            if !cure::goal_stands(fleet, claim, slot) {
                return Step::Release;
            } else if let Some(message) = self.relapse(claim, &slot.reasons, &slot.tolerated) {
                return Step::Halt("ReplacementDrifted", message);
            } else if slot.canary {
                return Step::Halt("CanaryFailed", format!("{name} is drifted: {finding}"));
            }
        }
        let node = fleet.snapshot.node_of(claim).filter(|node| node.is_ready());
        match node.filter(|_| slot.method == Method::Repair || claim.is(karpenter::INITIALIZED)) {
            None if slot.phase == Phase::Soaking => {
                Step::Halt("CanaryFailed", format!("the Node of {name} is no longer Ready"))
            }
            None => waiting("is not Ready yet"),
            Some(_) if claim.annotation(names::REPAIR).is_some() => waiting("is still cordoned"),
            Some(node) if slot.phase == Phase::Soaking => self.soaking(slot, node, is_sure),
            Some(_) if !is_sure => waiting("is not known to be in sync yet"),
            Some(node) if slot.canary => self.soaking(slot, node, is_sure),
            Some(_) => Step::Cured,
        }
    }

    fn soaking(&mut self, slot: &Slot, node: &Node, is_sure: bool) -> Step {
        let (name, begun) = (&node.meta.name, slot.phase == Phase::Soaking);
        self.probes.push(name.clone());
        // Pods are only sampled, but a later transition time gives away a blip between two samples.
        let broke = |ready_since: Option<jiff::Timestamp>| ready_since.is_none_or(|since| begun && since > slot.since);
        if broke(node.ready_since) {
            return Step::Halt("CanaryFailed", format!("Node {name} did not stay Ready"));
        }
        let Some((listed_at, pods)) = self.fleet.feedback.pods.get(name) else { return Step::Stay(slot.note.clone()) };
        let mut daemons = pods.iter().filter(|pod| pod.is_daemon() && !pod.meta.deleting);
        let is_newcomer = |pod: &nodedrift_api::Pod| pod.meta.created > slot.since;
        match daemons.clone().find(|pod| broke(pod.ready_since) && !(begun && is_newcomer(pod))) {
            Some(pod) if begun => {
                Step::Halt("CanaryFailed", format!("DaemonSet pod {} on {name} did not stay Ready", pod.full_name()))
            }
            Some(pod) => Step::Stay(Some(format!("DaemonSet pod {} is not Ready yet", pod.full_name()))),
            None if !begun => Step::Enter(Phase::Soaking),
            None if is_sure
                && *listed_at >= slot.since + self.governed.policy.soak
                && daemons.all(|pod| pod.ready_since.is_some()) =>
            {
                Step::Cured
            }
            None => Step::Stay(Some(format!("{name} soaks until {:.0}", slot.since + self.governed.policy.soak))),
        }
    }
}
