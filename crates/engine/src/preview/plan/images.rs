//! Edits that change which images a provider publishes. Where the class pins them, the new list is worked out here.

use nodedrift_api::{Claim, Untyped};
use serde_json::{Value, json};

use super::selectors::{Foresight, chooses_images, exact_ids, field_of, stem, terms};
use crate::{
    detect::{Check, Finding},
    model::{
        image::kubernetes_in,
        profile::{ImageFormat, PublishedRule},
        spec::{Change, is_digest},
    },
    observe::ClassState,
    value::{FieldPath, Reason, Segment},
};

pub(super) struct ImageEdit {
    /// The edit itself.
    pub findings: Vec<Finding>,
    choice: Choice,
    rule: Option<PublishedRule>,
    /// The IDs that the provider lists now.
    listed: Vec<String>,
}

enum Choice {
    Ids(Vec<String>),
    /// An alias moves from one fixed release to another. We know only that its images are not the listed ones.
    Release {
        alias: String,
        stand_in: &'static str,
    },
    /// The provider has to look it up.
    Open,
}

/// The one alias of a selector, such as `al2023@v20260101`, unless it follows the latest release.
fn fixed_alias(selector: &Value) -> Option<&str> {
    let [term] = terms(selector) else { return None };
    let alias = term["alias"].as_str().filter(|alias| !is_digest(alias))?;
    let (_, version) = alias.split_once('@')?;
    version.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit()).then_some(alias)
}

impl Choice {
    fn of(class: &ClassState, spec: &Value) -> Option<Self> {
        let mut fields = spec.as_object()?.iter();
        let (field, selector) = fields.find(|(field, _)| chooses_images(field) && stem(field).is_some())?;
        if let Some(ids) = exact_ids(selector) {
            return Some(Self::Ids(ids));
        }
        let (old, new) = (fixed_alias(&class.revision.spec[field])?, fixed_alias(selector)?);
        let stand_in = match class.profile.image.format {
            ImageFormat::Ami => "ami-0",
            _ => "0",
        };
        let spelling = |alias: &str| alias.to_ascii_lowercase().replace("@v", "@");
        (spelling(old) != spelling(new)).then(|| Self::Release { alias: new.to_owned(), stand_in })
    }
}

fn has(ids: &[String], id: &str) -> bool {
    ids.iter().any(|other| other.eq_ignore_ascii_case(id))
}

/// A value that has `leaf` at this path and nothing else.
fn nested(path: &FieldPath, leaf: Value) -> Value {
    path.0.iter().rev().fold(leaf, |inner, segment| match segment {
        Segment::Key(key) => json!({key: inner}),
        Segment::Index(_) | Segment::Any => json!([inner]),
    })
}

fn entries(rule: &PublishedRule, status: &Value) -> Vec<Value> {
    rule.list.get(&json!({"status": status})).and_then(Value::as_array).cloned().unwrap_or_default()
}

/// The latest version of Kubernetes that the class's image selectors name. `spec` is not redacted.
pub(super) fn kubernetes_chosen(spec: &Value, status: &Value) -> Option<(u64, u64)> {
    let selectors = spec.as_object()?.iter().filter(|(field, _)| chooses_images(field));
    let listed =
        || status.as_object().into_iter().flat_map(|fields| fields.values()).filter_map(Value::as_array).flatten();
    let names = selectors.flat_map(|(_, selector)| terms(selector)).flat_map(|term| {
        let by_id = listed().filter(|entry| term["id"].is_string() && entry["id"] == term["id"]);
        [&term["name"], &term["ssmParameter"]].into_iter().chain(by_id.map(|entry| &entry["name"]))
    });
    names.filter_map(|name| kubernetes_in(name.as_str()?)).max()
}

impl ImageEdit {
    /// `spec` is redacted. The profile's own pin and gallery are left out, as the image check reads those itself.
    pub fn of(class: &ClassState, changes: &[Change], spec: &Value, status: &Value) -> Option<Self> {
        let image = &class.profile.image;
        let is_checked = |change: &Change| image.pin.iter().chain(&image.gallery).any(|path| path.covers(&change.path));
        let changes = changes.iter().filter(|change| chooses_images(field_of(change)) && !is_checked(change));
        let findings: Vec<_> = changes.map(|change| Finding::of_change(Reason::ImageVersionDrift, change)).collect();
        if findings.is_empty() {
            return None;
        }
        let rule = image.published.clone();
        let listed = rule.iter().flat_map(|rule| entries(rule, status).into_iter().filter_map(|e| rule.id.text(&e)));
        Some(Self {
            findings,
            choice: rule.as_ref().and_then(|_| Choice::of(class, spec)).unwrap_or(Choice::Open),
            listed: listed.collect(),
            rule,
        })
    }

    /// The images that would join the list. We do not know which nodes they fit.
    fn newcomers(&self) -> Vec<&str> {
        match &self.choice {
            Choice::Ids(ids) => ids.iter().filter(|id| !has(&self.listed, id)).map(String::as_str).collect(),
            Choice::Release { stand_in, .. } => vec![stand_in],
            Choice::Open => Vec::new(),
        }
    }

    /// Gives the class the status that its provider would, as far as that can be told.
    pub fn publish(&self, object: &mut Untyped) {
        let (rule, kept) = match (&self.rule, &self.choice) {
            (Some(rule), Choice::Ids(ids)) => (rule, &**ids),
            (Some(rule), Choice::Release { .. }) => (rule, &[][..]),
            _ => return,
        };
        let mut list = entries(rule, &object.status);
        list.retain(|entry| rule.id.text(entry).is_some_and(|id| has(kept, &id)));
        list.extend(self.newcomers().into_iter().map(|id| nested(&rule.id, id.into())));
        json_patch::merge(&mut object.status, &nested(&rule.list, list.into())["status"]);
        if let Some(ready) = &rule.ready {
            let condition = json!({"type": ready, "status": "True", "observedGeneration": object.meta.generation});
            json_patch::merge(&mut object.status, &json!({"conditions": [condition]}));
        }
    }

    /// Whether the claim's `findings`, which were made under [`Self::publish`], can be trusted.
    pub fn foresee(&self, claim: &Claim, findings: &[Finding]) -> Foresight {
        let running = &*claim.image_id;
        let is_drifted = findings.iter().any(|finding| finding.check() == Check::Image);
        let first_fit = self.rule.as_ref().is_some_and(|rule| rule.first_fit);
        match &self.choice {
            Choice::Ids(ids) if has(ids, running) => {
                let has_rival = first_fit && self.newcomers().iter().any(|id| !id.eq_ignore_ascii_case(running));
                if has_rival { Foresight::Unknown } else { Foresight::Unaffected }
            }
            Choice::Ids(_) if is_drifted => Foresight::Drifts,
            Choice::Release { .. } if is_drifted && has(&self.listed, running) => Foresight::Drifts,
            _ => Foresight::Unknown,
        }
    }

    /// Makes a finding say no more than we know of the image that is expected.
    pub fn reword(&self, finding: &mut Finding) {
        let newcomers = self.newcomers();
        if finding.check() != Check::Image || !newcomers.contains(&&*finding.expected) {
            return;
        }
        let expected = match &self.choice {
            Choice::Release { alias, .. } => format!("an image of {alias}"),
            _ if newcomers.len() > 1 => format!("one of [{}]", newcomers.join(", ")),
            _ => return,
        };
        *finding = Finding::new(finding.reason.clone(), &finding.field, &finding.actual, expected);
    }
}
