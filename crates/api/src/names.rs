//! Names of labels, annotations and conditions. Ours are a stored format: see docs/contributing/formats.md.

/// Our API group, and the prefix of everything that we put on other objects.
pub const GROUP: &str = "nodedrift.dev";
/// Our field manager, Lease and ConfigMap.
pub const NODEDRIFT: &str = "nodedrift";

pub const CONDITION: &str = "nodedrift.dev/Drifted";

// Annotations on claims.
pub const CLASS_HASH: &str = "nodedrift.dev/nodeclass-hash";
pub const CLASS_HASH_VERSION: &str = "nodedrift.dev/nodeclass-hash-version";
pub const CLASS_REVISION: &str = "nodedrift.dev/nodeclass-revision";
pub const CLASS_BASELINE: &str = "nodedrift.dev/nodeclass-baseline";
pub const POOL_REVISION: &str = "nodedrift.dev/nodepool-revision";
pub const POOL_BASELINE: &str = "nodedrift.dev/nodepool-baseline";
pub const MARKED: &str = "nodedrift.dev/marked";
pub const HANDOFF: &str = "nodedrift.dev/handoff";
pub const PROVIDER_HASH: &str = "nodedrift.dev/provider-hash";
pub const KARPENTER_HASH: &str = "nodedrift.dev/karpenter-hash";
pub const HAS_AGENT: &str = "nodedrift.dev/has-agent";
pub const REPAIR: &str = "nodedrift.dev/repair";

// Annotations on Nodes.
pub const HELD: &str = "nodedrift.dev/held";
pub const CORDONED: &str = "nodedrift.dev/cordoned";
pub const PREPARE_REQUEST: &str = "nodedrift.dev/prepare-request";
pub const REPAIR_REQUEST: &str = "nodedrift.dev/repair-request";
pub const AGENT_REPORT: &str = "nodedrift.dev/agent-report";

// Annotations on pools, policies, revisions and our ConfigMap.
pub const GATE: &str = "nodedrift.dev/gate";
pub const PAUSED: &str = "nodedrift.dev/paused";
pub const RESUMED: &str = "nodedrift.dev/resumed";
pub const PROMOTED: &str = "nodedrift.dev/promoted";
pub const HALTED: &str = "nodedrift.dev/halted";
pub const STOPPED: &str = "nodedrift.dev/stopped";
pub const KEPT: &str = "nodedrift.dev/kept";
/// On a class or a pool: what it was last rolled back from. On a policy: the halt that could not be rolled back.
pub const ROLLED_BACK: &str = "nodedrift.dev/rolled-back";
pub const EPOCHS: &str = "nodedrift.dev/epochs";

/// The taint on Nodes that wait their turn.
pub const AVOID: &str = "nodedrift.dev/drifted";

// Labels.
pub const ADOPTED: &str = "nodedrift.dev/adopted";
pub const COMPONENT: &str = "nodedrift.dev/component";
/// On all that a trial makes, with the trial's name. It is also the key of a trial node's first taint.
pub const TRIAL: &str = "nodedrift.dev/trial";
/// A label or an annotation of a Deployment or a DaemonSet. With `false`, a trial makes no copy of it.
pub const TRY: &str = "nodedrift.dev/try";

/// Whether a label, annotation or condition type is ours.
pub fn is_ours(key: &str) -> bool {
    key.strip_prefix(GROUP).is_some_and(|rest| rest.starts_with('/'))
}

pub mod cluster_api {
    /// An annotation on a Node: the name of its `MachineSet`, `MachinePool` or control plane.
    pub const OWNER: &str = "cluster.x-k8s.io/owner-name";
}

pub mod karpenter {
    pub const GROUP: &str = "karpenter.sh";
    pub const POOL: &str = "karpenter.sh/nodepool";
    pub const POOL_HASH: &str = "karpenter.sh/nodepool-hash";
    pub const POOL_HASH_VERSION: &str = "karpenter.sh/nodepool-hash-version";
    pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

    pub const DISRUPTED_TAINT: &str = "karpenter.sh/disrupted";

    pub const DISRUPTION_REASON: &str = "DisruptionReason";
    pub const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
    pub const INSTANCE_TERMINATING: &str = "InstanceTerminating";
    pub const DRIFTED: &str = "Drifted";
    pub const INITIALIZED: &str = "Initialized";
    pub const LAUNCHED: &str = "Launched";
    pub const REGISTERED: &str = "Registered";
}

pub mod kubernetes {
    pub const ARCH: &str = "kubernetes.io/arch";
    pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
    pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
    pub const OS: &str = "kubernetes.io/os";
    pub const REGION: &str = "topology.kubernetes.io/region";
    pub const ZONE: &str = "topology.kubernetes.io/zone";
}
