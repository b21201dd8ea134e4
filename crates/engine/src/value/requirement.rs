//! Requirements on labels, with Karpenter's meaning of each operator.

use nodedrift_api::{Labels, Requirement, names::kubernetes};

/// Labels that Karpenter or one of its providers reads as another.
const ALIASES: [(&str, &str); 8] = [
    ("beta.kubernetes.io/arch", kubernetes::ARCH),
    ("beta.kubernetes.io/os", "kubernetes.io/os"),
    ("beta.kubernetes.io/instance-type", kubernetes::INSTANCE_TYPE),
    ("failure-domain.beta.kubernetes.io/region", kubernetes::REGION),
    ("failure-domain.beta.kubernetes.io/zone", kubernetes::ZONE),
    ("topology.ebs.csi.aws.com/zone", kubernetes::ZONE),
    ("topology.disk.csi.azure.com/zone", kubernetes::ZONE),
    ("csi.hetzner.cloud/location", kubernetes::ZONE),
];

/// The usual name of the label that the requirement is on.
pub fn key(requirement: &Requirement) -> &str {
    ALIASES.iter().find(|(alias, _)| *alias == requirement.key).map_or(&requirement.key, |(_, key)| key)
}

/// The value of the label that the requirement is on, under any of its names.
pub fn label<'a>(requirement: &Requirement, labels: &'a Labels) -> Option<&'a str> {
    let key = key(requirement);
    let aliases = ALIASES.iter().filter(|(_, of)| *of == key).map(|(alias, _)| *alias);
    [&*requirement.key, key].into_iter().chain(aliases).find_map(|name| labels.get(name))
}

/// Whether a provider sets the label by itself, going by its domain.
pub fn is_providers(key: &str) -> bool {
    const DOMAINS: [&str; 5] = ["kubernetes.io", "k8s.aws", "karpenter", "azure.com", "amazonaws.com"];
    let is_users = ["node-role.", "node-restriction."].iter().any(|start| key.starts_with(start));
    !is_users && key.split_once('/').is_some_and(|(domain, _)| DOMAINS.iter().any(|it| domain.contains(it)))
}

/// An Azure VM that is in no zone has `""` from the disk driver, and `"0"` from the cloud controller.
fn same_value(key: &str, a: &str, b: &str) -> bool {
    a == b || (key == kubernetes::ZONE && matches!((a, b), ("", "0") | ("0", "")))
}

/// Whether a label's value, or its absence, meets the requirement. `None` if the requirement makes
/// no sense to us.
pub fn holds(requirement: &Requirement, label: Option<&str>) -> Option<bool> {
    let listed =
        || label.is_some_and(|label| requirement.values.iter().any(|value| same_value(key(requirement), value, label)));
    let compare = |test: fn(&i64, &i64) -> bool| {
        let bound = requirement.values.first()?.parse().ok()?;
        Some(label.and_then(|label| label.parse().ok()).is_some_and(|number| test(&number, &bound)))
    };
    match &*requirement.operator {
        "In" => Some(listed()),
        "NotIn" => Some(!listed()),
        "Exists" => Some(label.is_some()),
        "DoesNotExist" => Some(label.is_none()),
        "Gt" => compare(i64::gt),
        "Gte" => compare(i64::ge),
        "Lt" => compare(i64::lt),
        "Lte" => compare(i64::le),
        _ => None,
    }
}

/// Karpenter intersects the requirements on one key, and lets a label be absent if what remains only
/// excludes values.
pub fn may_be_absent(all: &[Requirement], label: &str) -> bool {
    let has = |operator| all.iter().any(|requirement| key(requirement) == label && requirement.operator == operator);
    has("DoesNotExist") || (has("NotIn") && !has("In"))
}

pub fn describe(requirement: &Requirement) -> String {
    if requirement.values.is_empty() {
        requirement.operator.clone()
    } else {
        format!("{} [{}]", requirement.operator, requirement.values.join(", "))
    }
}
