//! The images that a class lists in its status. A list that is stale or empty is unusable, and never means "no
//! image".

use nodedrift_api::{Condition, Requirement};
use serde::Deserialize;
use serde_json::Value;

use super::{id::ImageId, name::kubernetes_in};
use crate::{
    model::profile::{ImageFormat, PublishedRule},
    value::{MissingInput, MissingReason, requirement},
};

/// What a class says that it launches from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Published {
    /// It does not say.
    Nothing,
    Unusable(MissingInput),
    Images {
        offers: Vec<Offer>,
        first_fit: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub image: ImageId,
    /// The version of Kubernetes in its name.
    pub kubernetes: Option<(u64, u64)>,
    requirements: Vec<Requirement>,
}

impl Published {
    /// `object` has the class's `status`, which is current if it is for one of the `generations`.
    /// One that `has_published` before never goes back to `Nothing`.
    pub(crate) fn read(
        object: &Value,
        generations: &std::ops::RangeInclusive<i64>,
        rule: &PublishedRule,
        format: ImageFormat,
        has_published: bool,
    ) -> Self {
        let conditions = Vec::<Condition>::deserialize(&object["status"]["conditions"]).unwrap_or_default();
        let ready = conditions.iter().find(|condition| rule.ready.as_deref() == Some(&*condition.kind));
        let entries = rule.list.get(object).and_then(Value::as_array);
        let unusable = |detail: String| Self::Unusable(MissingInput::new(MissingReason::ImagesNotReady, detail));
        match (&rule.ready, ready) {
            (_, None) if entries.is_none() && !has_published => return Self::Nothing,
            (Some(kind), None) => return unusable(format!("the class has no {kind} condition")),
            (Some(kind), Some(ready)) if !ready.is_true() => {
                return unusable(format!("the class's {kind} condition is {} ({})", ready.status, ready.reason));
            }
            // Older providers do not record the generation at all.
            (Some(_), Some(ready)) if ready.generation != 0 && !generations.contains(&ready.generation) => {
                return unusable(format!("the provider has not refreshed {} since the class was edited", rule.list));
            }
            _ => {}
        }
        match entries.into_iter().flatten().map(|entry| Offer::read(entry, rule, format)).collect::<Result<Vec<_>, _>>()
        {
            Ok(offers) if offers.is_empty() => unusable(format!("{} is empty", rule.list)),
            Ok(offers) => Self::Images { offers, first_fit: rule.first_fit },
            Err(cause) => Self::Unusable(MissingInput::new(
                MissingReason::InvalidImageID,
                format!("in the class's {}: {cause}", rule.list),
            )),
        }
    }
}

impl Offer {
    fn read(entry: &Value, rule: &PublishedRule, format: ImageFormat) -> Result<Self, String> {
        let image = ImageId::parse(&rule.id.text(entry).unwrap_or_default(), format)?;
        if image.is_floating() {
            return Err(format!("{:?} names no version", &*image.text));
        }
        let mut requirements = Vec::<Requirement>::deserialize(&entry["requirements"]).unwrap_or_default();
        requirements.extend(rule.matches.iter().filter_map(|rule| {
            let value = rule.field.text(entry)?;
            let value = rule.values.get(&value).cloned().unwrap_or(value);
            Some(Requirement { key: rule.label.clone(), operator: "In".to_owned(), values: vec![value] })
        }));
        Ok(Self { image, kubernetes: entry["name"].as_str().and_then(kubernetes_in), requirements })
    }

    /// The images that may be right for a node. Where it lacks a label that would tell, all that could be.
    pub fn fitting<'a, 'l>(
        offers: &'a [Self],
        first_fit: bool,
        label: impl Fn(&str) -> Option<&'l str>,
    ) -> Vec<&'a ImageId> {
        let mut fitting = Vec::new();
        for offer in offers {
            let answers =
                offer.requirements.iter().map(|rule| match (label(requirement::key(rule)), &*rule.operator) {
                    (None, "In" | "Gt" | "Gte" | "Lt" | "Lte") => None,
                    (value, _) => requirement::holds(rule, value),
                });
            let answers: Vec<_> = answers.collect();
            if !answers.contains(&Some(false)) {
                fitting.push(&offer.image);
                if first_fit && !answers.contains(&None) {
                    break;
                }
            }
        }
        fitting
    }
}
