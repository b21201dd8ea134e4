//! Label selectors. One that makes no sense is an error, and never matches by default.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Expression;
use nodedrift_api::Labels;

/// A label selector that reads interned labels in place. The default matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(Vec<Expression>);

impl Selector {
    pub fn new(selector: LabelSelector) -> Result<Self, String> {
        let parsed = kube::core::Selector::try_from(selector).map_err(|error| error.0)?;
        Ok(Self(parsed.into_iter().collect()))
    }

    /// What the API server would refuse in it today. One that was stored earlier still matches what it did.
    pub fn flaw(&self) -> Option<String> {
        self.0.iter().find_map(|expression| match expression {
            Expression::In(key, values) | Expression::NotIn(key, values) if values.is_empty() => {
                Some(format!("the expression for {key} needs at least one value"))
            }
            _ => None,
        })
    }

    /// The labels that it asks for.
    pub fn wanted_keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|expression| match expression {
            Expression::In(key, _) | Expression::Equal(key, _) | Expression::Exists(key) => Some(&**key),
            Expression::NotIn(..) | Expression::NotEqual(..) | Expression::DoesNotExist(_) => None,
        })
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|expression| match expression {
            Expression::In(key, values) => labels.get(key).is_some_and(|value| values.contains(value)),
            Expression::NotIn(key, values) => labels.get(key).is_none_or(|value| !values.contains(value)),
            Expression::Equal(key, value) => labels.get(key) == Some(value),
            Expression::NotEqual(key, value) => labels.get(key) != Some(value),
            Expression::Exists(key) => labels.has(key),
            Expression::DoesNotExist(key) => !labels.has(key),
        })
    }
}
