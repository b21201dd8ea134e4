//! What is compared on a Node with no claim, and the verdict that comes of it.

use nodedrift_api::Node;

use crate::{detect::verdict::Verdict, value::Support};

const IMAGE_LABELS: [&str; 2] = ["kubernetes.azure.com/node-image-version", "eks.amazonaws.com/nodegroup-image"];

/// Each is spelled in JSON and in metrics, so none may be renamed.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "camelCase")]
pub enum NodeCheck {
    #[strum(serialize = "kubernetesVersion")]
    Version,
    Image,
    Os,
    Kernel,
    Runtime,
}

impl NodeCheck {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// What the Node says of it, if anything.
    pub fn value_on(self, node: &Node) -> Option<&str> {
        let value = match self {
            Self::Version => &node.kubelet_version,
            Self::Image => IMAGE_LABELS.iter().find_map(|key| node.meta.labels.get(key))?,
            Self::Os => &node.system.os_image,
            Self::Kernel => &node.system.kernel_version,
            Self::Runtime => &node.system.container_runtime_version,
        };
        Some(value).filter(|value| !value.is_empty())
    }
}

#[derive(Clone, Debug)]
pub struct NodeVerdict<'a> {
    pub node: &'a Node,
    pub group: &'a str,
    /// How many nodes of the group have its architecture and operating system, itself included.
    pub peers: usize,
    pub verdict: Verdict<NodeCheck>,
    /// `None` if a version is not known.
    pub support: Option<Support>,
}

impl NodeVerdict<'_> {
    /// Whether its kubelet is known to be outside the skew policy.
    pub fn is_unsupported(&self) -> bool {
        self.support.is_some_and(|support| support != Support::Supported)
    }
}
