//! Under a gate, keeps Karpenter from replacing nodes over edits that we do not count, by giving the
//! claim the provider's current hash of the class.

use nodedrift_api::{Claim, names};

use crate::{
    decide::{Check, Template},
    karpenter::provider_hash::{ProviderHash, Saved, original, saved},
    rollout::fleet::Fleet,
    value::to_text,
    write::{Purpose, Target, Write},
};

/// The annotations that put the provider's own hash back.
pub(crate) fn undo(claim: &Claim) -> Vec<(String, Option<String>)> {
    let restored = saved(claim).map(|saved| (saved.annotation, Some(saved.original.hash.to_string())));
    restored.into_iter().chain([(names::PROVIDER_HASH.to_owned(), None)]).collect()
}

pub(super) fn write<'a>(fleet: &Fleet<'a>, claim: &'a Claim) -> Option<Write> {
    let recorded = claim.annotation(names::PROVIDER_HASH).is_some();
    if claim.is_leaving() || !(recorded || claim.pool().is_some_and(|pool| fleet.is_gated(pool))) {
        return None;
    }
    let judgement = fleet.judgement(claim).filter(|judgement| !judgement.unsure.contains(&Check::NodeClass))?;
    let annotate = |annotations| {
        Some(Write::annotate(Purpose::ProviderHash, Target::Claim(claim.meta.name.clone()), &claim.meta, annotations))
    };
    let gating = fleet.selecting(claim).next().is_some_and(|scope| scope.policy.gates());
    if !gating || judgement.verdict.has_finding(Check::NodeClass) || (recorded && saved(claim).is_none()) {
        return recorded.then(|| annotate(undo(claim))).flatten();
    }

    let history = fleet.snapshot.classes.get(&claim.class)?;
    let class = history.current.as_ref()?;
    let (rule, wanted) = class.profile.provider_hash.as_ref().zip(class.provider_hash.as_ref())?;
    let on_claim = ProviderHash::read(&claim.meta.annotations, rule).filter(|on_claim| on_claim.contradicts(wanted))?;
    let original = original(claim).unwrap_or(on_claim);
    if original == *wanted {
        return annotate(undo(claim));
    }
    // Only a difference that we can account for is hidden.
    history
        .compare(&Template::Class.baseline(fleet.snapshot, claim, history).revision, &[])
        .filter(|c| c.explains_provider_hash)?;
    let saved = Saved { annotation: rule.annotation.clone(), original, given: wanted.hash.clone() };
    annotate(vec![
        (rule.annotation.clone(), Some(wanted.hash.to_string())),
        (names::PROVIDER_HASH.to_owned(), Some(to_text(&saved))),
    ])
}
