//! Rules that the API server checks in several of our fields.

/// A Go duration, such as `90s` or `1h30m`.
pub(crate) const DURATION: &str = r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$";

/// The API server does not check a label selector inside a custom resource by itself.
pub(crate) fn selector_rules() -> serde_json::Value {
    let rule = "!has(self.matchExpressions) || self.matchExpressions.all(e, \
        e.operator == 'In' || e.operator == 'NotIn' ? has(e.values) && size(e.values) > 0 : \
        e.operator == 'Exists' || e.operator == 'DoesNotExist')";
    serde_json::json!([{"rule": rule, "message": "each operator must be In or NotIn with at least one value, or Exists or DoesNotExist"}])
}
