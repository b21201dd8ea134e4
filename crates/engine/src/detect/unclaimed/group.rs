//! Which nodes should be alike, by the labels that the tools which made them leave.

use nodedrift_api::{
    Node,
    names::{cluster_api, karpenter, kubernetes},
};

/// The first of these that a node has names its group.
const POOL_LABELS: [&str; 6] = [
    "kubernetes.azure.com/agentpool",
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kops.k8s.io/instancegroup",
    "alpha.eksctl.io/nodegroup-name",
    // Karpenter made it, and its claim is gone.
    karpenter::POOL,
];
const CONTROL_PLANE_LABELS: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

pub(super) fn of<'a>(node: &'a Node, group_by: Option<&str>) -> &'a str {
    let labels = &node.meta.labels;
    let pools = group_by.into_iter().chain(POOL_LABELS).filter_map(|key| labels.get(key));
    match pools.chain(node.annotation(cluster_api::OWNER)).find(|name| !name.is_empty()) {
        Some(name) => name,
        None if CONTROL_PLANE_LABELS.iter().any(|key| labels.has(key)) => "control-plane",
        None => "workers",
    }
}

/// Architecture and operating system. Each has its own images and kernels, so they are compared apart.
pub(super) fn platform(node: &Node) -> [&str; 2] {
    [(kubernetes::ARCH, &node.system.architecture), (kubernetes::OS, &node.system.operating_system)]
        .map(|(label, reported)| node.meta.labels.get(label).unwrap_or(reported))
}

/// Whether it stands for a service, such as Fargate, and not for a machine that anybody can patch.
pub fn is_virtual(node: &Node) -> bool {
    node.meta.labels.get("eks.amazonaws.com/compute-type") == Some("fargate") || has_no_kubelet(node)
}

/// Fargate runs a real kubelet, to which the skew policy applies. A virtual kubelet only names a version.
pub fn has_no_kubelet(node: &Node) -> bool {
    node.meta.labels.get("type") == Some("virtual-kubelet")
        || node.taints.iter().any(|key| &**key == "virtual-kubelet.io/provider")
}
