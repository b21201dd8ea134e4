//! What a rollout needs of a cure, up to the point where there is a new or repaired node to judge.

use std::sync::Arc;

use nodedrift_api::{
    Claim, Pod,
    ledger::{AppliesTo, Culprit, Phase, Slot},
};

use crate::{
    detect::{Finding, checks::on_disk},
    observe::{HaltReason, Policy},
    rollout::{
        change,
        fleet::{Fleet, Scope},
        wait::{Wait, WaitReason},
    },
    write::{Purpose, Target},
};

/// What a cure would do for one node.
pub(crate) struct Prescription {
    pub reasons: Vec<String>,
    /// What the claim will still have afterwards. See [`change::is_tolerated`].
    pub tolerated: Vec<String>,
}

/// What one look at a slot can lead to.
pub(crate) enum Move {
    /// With what it is waiting for, and whose fault it is if that lasts beyond `nodeTimeout`.
    Stay(Culprit, Option<String>),
    /// As [`Self::Stay`], with no time limit.
    Linger(Option<String>),
    Enter(Phase),
    /// Karpenter does not replace it, so it is withdrawn, and not tried again for a while.
    GiveBack(AppliesTo, String),
    /// It ends with nothing done.
    Release,
    /// The old node is gone, and nothing is left in its place to judge. That proves nothing and fails nothing.
    Gone(&'static str),
    /// Likewise, because the cloud or Karpenter's node repair took the new one.
    Lost,
    Cured,
    Fail(Culprit, String),
    Halt(HaltReason, String),
}

pub(crate) trait Cure {
    /// For each finding, whether this would cure it. The outer error holds for them all.
    fn cures<'a>(
        &self,
        fleet: &Fleet<'a>,
        scope: &Scope,
        claim: &'a Claim,
        findings: &[&Finding],
    ) -> Result<Vec<Result<(), Wait>>, Wait>;

    /// Whether these pods let the node go.
    fn clears(&self, fleet: &Fleet, policy: &Policy, claim: &Claim, pods: &[Arc<Pod>]) -> Result<(), Wait>;

    /// Whether the node is past being asked, so that withdrawing the request would not stop it.
    fn has_begun(&self, fleet: &Fleet, slot: &Slot, claim: &Claim) -> bool;

    /// It may start, and has not.
    fn requested(&self, fleet: &Fleet, policy: &Policy, slot: &Slot, claim: &Claim, is_overdue: bool) -> Move;

    fn working(&self, fleet: &Fleet, scope: &Scope, slot: &Slot, is_overdue: bool) -> Move;

    /// Whether nothing is left of a request that was taken back.
    fn is_withdrawn(&self, fleet: &Fleet, claim: &Claim, is_overdue: bool) -> Result<(), Option<String>>;

    /// The replacement, or the repaired host.
    fn successor<'a>(&self, fleet: &Fleet<'a>, slot: &Slot) -> Option<&'a Claim>;

    /// Only findings whose inputs are all there count.
    fn prescribe<'a>(&self, fleet: &Fleet<'a>, scope: &Scope, claim: &'a Claim) -> Result<Prescription, Wait> {
        let Some(judgement) = fleet.judgement(claim) else { return WaitReason::Leaving.because("it is being deleted") };
        let mut findings: Vec<_> = judgement.sure_findings().collect();
        if findings.is_empty() {
            return WaitReason::InputMissing.because("its findings cannot be confirmed now");
        }
        // Whatever changed the file would change it again after each repair. No policy makes a difference to that.
        if findings.iter().all(|finding| on_disk::is_about(finding)) {
            return changed_on_host();
        }
        findings.retain(|finding| scope.policy.acts_on(&finding.reason));
        if findings.is_empty() && scope.policy.is_implicit() {
            return needs_policy();
        } else if findings.is_empty() {
            return WaitReason::ReasonNotSelected.because("its reasons are not in the policy's rollout.reasons");
        }
        let answers = self.cures(fleet, scope, claim, &findings)?;
        let curable: Vec<_> = findings.iter().zip(&answers).filter(|(_, it)| it.is_ok()).map(|(it, _)| *it).collect();
        let mut reasons: Vec<_> = curable.iter().map(|finding| finding.reason.as_ref().to_owned()).collect();
        reasons.dedup();
        let left = judgement.verdict.findings.iter().filter(|finding| !curable.contains(finding));
        let name = |it: &Finding| if it.reason.is_among(&reasons) { change::label(it) } else { it.reason.to_string() };
        let mut tolerated: Vec<_> = left.map(name).collect();
        tolerated.dedup();
        match answers.into_iter().find_map(Result::err) {
            Some(wait) if reasons.is_empty() => Err(wait),
            _ => Ok(Prescription { reasons, tolerated }),
        }
    }
}

pub(super) fn changed_on_host<T>() -> Result<T, Wait> {
    WaitReason::ChangedOnHost.because("the running kubelet is right, and something else changed its files")
}

pub(super) fn needs_policy<T>() -> Result<T, Wait> {
    WaitReason::NoPolicy.because("without a DriftPolicy, a host is upgraded only when it is a minor version behind")
}

/// Says which of these writes the API server refuses, if any.
pub(super) fn refusal(fleet: &Fleet, needed: &[(Target, Purpose)]) -> Option<String> {
    needed.iter().find_map(|(target, purpose)| {
        Some(format!("the write to {target} was refused: {}", fleet.observations.refusal(target, *purpose)?))
    })
}
