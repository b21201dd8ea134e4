//! The version of Kubernetes that an image was built for, as far as its name says.

use std::sync::LazyLock;

use regex::Regex;

/// As in `amazon-eks-node-al2023-x86_64-standard-1.34-v20260101` or `/aws/service/bottlerocket/aws-k8s-1.34/…`.
static NAMED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u:eks|k8s|kube).*?[-_/]1\.([0-9]{2})(?:[-_/.*]|$)").expect("the pattern is tested")
});

/// Its major and minor version.
pub fn kubernetes_in(name: &str) -> Option<(u64, u64)> {
    Some((1, NAMED.captures(name)?[1].parse().ok()?))
}
