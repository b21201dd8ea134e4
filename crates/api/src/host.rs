//! The `HostNodeClass` CRD. Doc comments here are what `kubectl explain` prints.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What long-lived hosts should run.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "nodedrift.dev",
    version = "v1alpha1",
    kind = "HostNodeClass",
    plural = "hostnodeclasses",
    shortname = "hnc",
    category = "nodedrift",
    doc = "HostNodeClass describes hosts that Karpenter cannot replace, so that their drift is found and repaired in place.",
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".spec.kubernetesVersion"}"#,
    printcolumn = r#"{"name":"Image","type":"string","jsonPath":".spec.image.version"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct HostNodeClassSpec {
    /// Adopts the matching Nodes by giving each a NodeClaim. Without it nothing is adopted; `{}` matches every Node. Of
    /// several classes, the oldest adopts. A Node that has a claim or a karpenter.sh/nodepool label is never adopted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = crate::validation::selector_rules()))]
    pub node_selector: Option<LabelSelector>,
    /// The kubelet version, such as `1.34.3`. The API server's if absent. One that is newer than the
    /// API server's is never installed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(
        regex(pattern = r"^v?(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)([-+][0-9A-Za-z.+-]+)?$"),
        length(max = 64)
    )]
    pub kubernetes_version: Option<String>,
    /// The Azure gallery image. Image drift is reported, never repaired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<HostImage>,
    /// Kubelet settings, under their AKS node pool names. One that is left out is not checked, and keeps its value on
    /// the host. One that a flag of the kubelet sets is not repaired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubelet: Option<KubeletSettings>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct HostImage {
    /// An image definition in a community, shared or compute gallery, without a version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('(?i)^/((community|shared)galleries|subscriptions/[^/]+/resourcegroups/[^/]+/providers/microsoft[.]compute/galleries)/[^/]+/images/[^/]+$')",
        "message": "must name a gallery image definition, such as /CommunityGalleries/GALLERY/images/DEFINITION"
    }]))]
    pub id: Option<String>,
    /// Pins the version, such as `202511.07.0`. The gallery's newest if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^[0-9]{1,10}\.[0-9]{1,10}\.[0-9]{1,10}$"))]
    pub version: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(has(self.imageGcLowThreshold) ? self.imageGcLowThreshold : 80) < (has(self.imageGcHighThreshold) ? self.imageGcHighThreshold : 85)",
    "message": "imageGcLowThreshold (default 80) must be below imageGcHighThreshold (default 85), or the kubelet will not start"
}]))]
pub struct KubeletSettings {
    /// `static` gives whole CPUs to Guaranteed pods. The host must reserve some CPU for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["none", "static"]))]
    pub cpu_manager_policy: Option<String>,
    /// Enforces CPU limits with CFS quotas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_cfs_quota: Option<bool>,
    /// The CFS quota period, from 1ms to 1s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^([0-9]+([.][0-9]+)?(us|ms|s))+$') && duration(self) >= duration('1ms') && duration(self) <= duration('1s')",
        "message": "must be a duration from 1ms to 1s"
    }]))]
    pub cpu_cfs_quota_period: Option<String>,
    /// The disk usage, in percent, above which images are collected. 100 turns that off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub image_gc_high_threshold: Option<i32>,
    /// The disk usage, in percent, that image collection frees down to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub image_gc_low_threshold: Option<i32>,
    /// How resources are aligned to NUMA nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["none", "best-effort", "restricted", "single-numa-node"]))]
    pub topology_manager_policy: Option<String>,
    /// Unsafe sysctls that pods may set, or prefixes ending in `*`. Order does not matter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<Sysctl>>", length(max = 64))]
    pub allowed_unsafe_sysctls: Option<Vec<String>>,
    /// Whether the kubelet refuses to start on a host with swap.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fail_swap_on: Option<bool>,
    /// The size at which a container's log is rotated, in decimal megabytes, as AKS applies it.
    #[serde(default, rename = "containerLogMaxSizeMB", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub container_log_max_size_mb: Option<i32>,
    /// How many log files a container may have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 2))]
    pub container_log_max_files: Option<i32>,
    /// How many processes a pod may have; -1 for no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = -1, max = 4_194_304))]
    pub pod_max_pids: Option<i32>,
}

/// The rule is on each item, so that a refusal names it.
#[derive(JsonSchema)]
#[schemars(inline, description = "A sysctl, or a prefix ending in `*`.")]
#[schemars(extend("maxLength" = 253, "pattern" = "^([a-z0-9]([-_a-z0-9]*[a-z0-9])?[./])*([a-z0-9][-_a-z0-9]*)?[a-z0-9*]$", "x-kubernetes-validations" = [{
    "rule": "self.matches('^(kernel[.]sem|(kernel[.](shm|msg)|fs[.]mqueue[.]|net[.])([*]|[a-z0-9_][a-z0-9_./-]*[*]?))$')",
    "messageExpression": "self + ' is not namespaced: allowed are kernel.sem, kernel.shm*, kernel.msg*, fs.mqueue.* and net.*'"
}]))]
#[expect(dead_code, reason = "only its schema is used")]
struct Sysctl(String);
