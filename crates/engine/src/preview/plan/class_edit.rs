//! Puts an edited class or pool into a snapshot, and foresees what the provider and Karpenter will make of it.

use std::{cell::RefCell, collections::BTreeMap};

use jiff::Timestamp;
use nodedrift_api::{Claim, GroupKind, Text, Untyped, names};
use serde_json::Value;

use super::{
    doubt::{Cause, Doubt, Found},
    images::ImageEdit,
    selectors::{Foresight, SelectorEdit, all_changes},
};
use crate::{
    detect::{Check, Finding, Template, Verdict},
    karpenter::gate::Gate,
    model::spec::Change,
    observe::{ClassState, Policy, SeenBy, Snapshot},
    report::warnings::gate_warning,
    value::{FieldPath, Reason},
};

/// An edit of a class or a pool that exists.
pub(super) struct ClassEdit {
    template: Template,
    before: ClassState,
    images: Option<ImageEdit>,
    selectors: Vec<SelectorEdit>,
    /// What moves Karpenter's hash, by the revision that it is compared from.
    hashed: RefCell<BTreeMap<Text, Vec<Change>>>,
}

impl ClassEdit {
    /// `None` if the object is new.
    pub fn put(snapshot: &mut Snapshot, kind: &GroupKind, object: &Untyped, now: Timestamp) -> Option<Self> {
        let mut object = object.clone();
        let edit = snapshot.current(&kind.named(&object.meta.name)).cloned().map(|before| {
            keep_status_current(&mut object, &before);
            let template = if before.pool.is_some() { Template::Pool } else { Template::Class };
            if template == Template::Pool || &*kind.group == names::GROUP {
                return Self { template, before, images: None, selectors: Vec::new(), hashed: RefCell::default() };
            }
            let spec = before.hide(&object.spec);
            let changes = all_changes(&before, &spec);
            let selectors = SelectorEdit::all(&before, &changes, &spec, &object.status);
            let images = ImageEdit::of(&before, &changes, &spec, &object.status);
            if let Some(images) = &images {
                images.publish(&mut object);
            }
            Self { template, before, images, selectors, hashed: RefCell::default() }
        });
        snapshot.put_class(kind, &object, SeenBy::Watch, now);
        edit
    }

    /// Corrects what the checks `found` for one of its claims. `was` is the verdict now, and `judged` the checks' own.
    pub fn foresee(&self, after: &Snapshot, claim: &Claim, (was, judged): (&Verdict, &Verdict), found: &mut Found) {
        if let Some(images) = &self.images {
            if images.foresee(claim, &found.findings) == Foresight::Unknown {
                found.findings.retain(|finding| finding.check() != Check::Image);
                found.findings.extend(was.findings_of(Check::Image).cloned());
                let edits = images.findings.iter().cloned();
                found.doubts.extend(edits.map(|finding| Doubt { finding, cause: Cause::Provider }));
            } else {
                found.findings.iter_mut().for_each(|finding| images.reword(finding));
            }
        }
        for selector in &self.selectors {
            let reported = Finding::of_karpenter(selector.finding.reason.clone());
            match selector.foresee(after, claim) {
                // What a node has is unknown once it has drifted from the selector, so any edit may cure it.
                Foresight::Unaffected if !was.findings.contains(&reported) => {}
                Foresight::Drifts if !was.findings.contains(&reported) => found.findings.push(reported),
                _ => found.doubts.push(Doubt { finding: selector.finding.clone(), cause: Cause::Provider }),
            }
        }
        let check = self.template.check();
        let reason = if check == Check::NodePool { Reason::NodePoolDrifted } else { Reason::NodeClassDrift };
        if judged.missing_input(check).is_some()
            && !judged.has_finding(check)
            && let Some(history) = after.classes.get(&self.before.revision.class)
            && let Some(edit) = history.compare(&self.before.revision.name, self.ignored(after, claim))
        {
            let findings = edit.changes.iter().map(|change| Finding::of_change(reason.clone(), change));
            found.doubts.extend(findings.map(|finding| Doubt { finding, cause: Cause::MissingInput }));
        }
        if !judged.has_finding(check) && found.doubts.is_empty() {
            let moved = self.moves_hash(after, claim);
            let findings = moved.iter().map(|change| Finding::of_change(reason.clone(), change));
            if self.before.profile.provider_hash.as_ref().is_some_and(|rule| rule.exact) {
                found.findings.extend(findings);
            } else {
                found.doubts.extend(findings.map(|finding| Doubt { finding, cause: Cause::Hash }));
            }
        }
    }

    /// The edits for which Karpenter would replace the claim though we do not count them. Under the gate it does not.
    fn moves_hash(&self, after: &Snapshot, claim: &Claim) -> Vec<Change> {
        let object = &self.before.revision.class;
        let is_gated = after.policies_for(&claim.meta.labels).next().is_some_and(Policy::gates)
            && after.pool_of(claim).is_some_and(|(_, pool)| Gate::of(pool) != Gate::Lost);
        let Some((history, edited)) = after.classes.get(object).zip(after.current(object)) else { return Vec::new() };
        if is_gated || !after.karpenter_in_charge(claim) || self.before.revision.name == edited.revision.name {
            return Vec::new();
        }
        // A claim whose hash is behind is compared from its launch, since the edit may be a way back.
        let hashes = self.template.provider_hash(claim, history).zip(self.before.provider_hash.as_ref());
        let is_behind = hashes.is_none_or(|(ours, theirs)| ours.contradicts(theirs));
        let launched = history.launch_spec(&self.template.baseline(after, claim, history).revision);
        let from = launched.filter(|_| is_behind).unwrap_or(&self.before.revision);
        let mut known = self.hashed.borrow_mut();
        let diff = || edited.rules(&[]).hashed_diff(&from.spec, &edited.revision.spec);
        known.entry(from.name.clone()).or_insert_with(diff).clone()
    }

    fn ignored<'a>(&self, after: &'a Snapshot, claim: &'a Claim) -> &'a [FieldPath] {
        let policy = after.policies_for(&claim.meta.labels).next();
        policy.map_or(&[], |policy| policy.ignored_in(&self.before.revision.class))
    }

    pub fn notes(&self, after: &Snapshot) -> Vec<String> {
        let class = &self.before.revision.class;
        let Some(edited) = after.current(class) else { return Vec::new() };
        let mut notes = Vec::from_iter(
            edited.defect.as_ref().map(|defect| format!("its nodes would be Unknown: {}", defect.detail)),
        );
        notes.extend(self.before.pool.as_ref().zip(edited.pool.as_ref()).and_then(|(old, new)| gate_warning(old, new)));
        if self.before.revision.name == edited.revision.name {
            return notes;
        }
        let claims = || after.claims.values().filter(|claim| self.template.of(claim).as_ref() == Some(class));
        for selector in &self.selectors {
            if claims().any(|claim| selector.foresee(after, claim) == Foresight::Drifts) {
                let (field, reason) = (&selector.field, &selector.finding.reason);
                notes.push(format!("{field} of {class} would name other IDs, for which Karpenter reports {reason}"));
            }
        }
        notes.dedup();
        notes
    }
}

/// Unless the edit says otherwise, the provider will publish what it publishes now.
fn keep_status_current(object: &mut Untyped, before: &ClassState) {
    let conditions = object.status.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten();
    for condition in conditions.filter(|condition| condition["observedGeneration"] == before.meta.generation) {
        condition["observedGeneration"] = object.meta.generation.into();
    }
}
