//! A feed is the list and watch of one kind of object. Only a live feed shows all that there is.

use std::fmt;

use nodedrift_api::GroupKind;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Feed {
    ConfigMap,
    Secret,
    Revisions,
    Policies,
    Claims,
    Nodes,
    /// NodePools, or one kind of class.
    Kind(GroupKind),
    Pods,
    PodBudgets,
    /// Karpenter's Events about Nodes that it does not disrupt.
    Complaints,
}

impl Feed {
    /// These run only while a rollout has work. No verdict rests on them.
    pub const OF_PODS: [Self; 3] = [Self::Pods, Self::PodBudgets, Self::Complaints];
}

impl fmt::Display for Feed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::ConfigMap => f.write_str("ConfigMap"),
            Self::Secret => f.write_str("Secret"),
            Self::Revisions => f.write_str("ControllerRevision"),
            Self::Policies => f.write_str("DriftPolicy"),
            Self::Claims => f.write_str("NodeClaim"),
            Self::Nodes => f.write_str("Node"),
            Self::Pods => f.write_str("Pod"),
            Self::PodBudgets => f.write_str("PodDisruptionBudget"),
            Self::Complaints => f.write_str("Event"),
            Self::Kind(kind) => f.write_str(&kind.kind),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FeedState {
    Live,
    /// The cluster does not serve the kind, so it has no such objects.
    NotInstalled,
    /// What we hold of it may be stale.
    Down(String),
}

/// How an object came to our notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SeenBy {
    /// Anything may have happened to it before.
    List,
    /// Nothing happened to it since we last saw it.
    Watch,
}
