//! Under a gate, keeps Karpenter from replacing nodes over edits that we do not count, by giving the claim the
//! current hash of its class or its pool.

use nodedrift_api::{Claim, names};

use crate::{
    detect::Template,
    karpenter::{
        handoff::HandOff,
        provider_hash::{ProviderHash, Saved, is_shielded, saved},
    },
    rollout::fleet::Fleet,
    value::to_text,
    write::{Purpose, Target, Write},
};

type Annotations = Vec<(String, Option<String>)>;

/// The annotations that put the original hash back, if `record` has one.
pub(crate) fn undo(claim: &Claim, record: &str) -> Annotations {
    let restored = saved(claim, record).map(|saved| (saved.annotation, Some(saved.original.hash.to_string())));
    restored.into_iter().chain(claim.meta.annotations.has(record).then(|| (record.to_owned(), None))).collect()
}

pub(super) fn write<'a>(fleet: &Fleet<'a>, claim: &'a Claim) -> Option<Write> {
    if claim.is_leaving() || !(is_shielded(claim) || claim.pool().is_some_and(|pool| fleet.is_gated(pool))) {
        return None;
    }
    let mut annotations = shield(fleet, claim, Template::Class, names::PROVIDER_HASH).unwrap_or_default();
    // A hand-off uses the pool's hash too, and puts back what it found.
    if !HandOff::of(claim).is_recorded() {
        annotations.extend(shield(fleet, claim, Template::Pool, names::KARPENTER_HASH).into_iter().flatten());
    }
    (!annotations.is_empty()).then(|| {
        Write::annotate(Purpose::ProviderHash, Target::Claim(claim.meta.name.clone()), &claim.meta, annotations)
    })
}

fn shield<'a>(fleet: &Fleet<'a>, claim: &'a Claim, template: Template, record: &str) -> Option<Annotations> {
    let judgement = fleet.judgement(claim).filter(|judgement| !judgement.unsure.contains(&template.check()))?;
    let (earlier, gating) = (saved(claim, record), fleet.selecting(claim).next().is_some_and(|it| it.policy.gates()));
    let is_overwritten = earlier.is_none() && claim.meta.annotations.has(record);
    if !gating || judgement.verdict.has_finding(template.check()) || is_overwritten {
        return Some(undo(claim, record));
    }

    let history = fleet.snapshot.classes.get(&template.of(claim)?)?;
    let current = history.current.as_ref()?;
    let (rule, wanted) = current.profile.provider_hash.as_ref().zip(current.provider_hash.as_ref())?;
    let on_claim = ProviderHash::read(&claim.meta.annotations, rule).filter(|on_claim| on_claim.contradicts(wanted))?;
    let original = earlier.map_or(on_claim, |earlier| earlier.original);
    if original == *wanted {
        return Some(undo(claim, record));
    }
    // Only a difference that we can account for is hidden.
    let comparison = history.compare(&template.baseline(fleet.snapshot, claim, history).revision, &[]);
    comparison.filter(|comparison| comparison.explains_provider_hash)?;
    let saved = Saved { annotation: rule.annotation.clone(), original, given: wanted.hash.clone() };
    Some(vec![(rule.annotation.clone(), Some(wanted.hash.to_string())), (record.to_owned(), Some(to_text(&saved)))])
}
