//! The checks by name. Each is spelled in conditions, so none may be renamed.

use crate::value::Reason;

/// In the order in which their findings are listed.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "camelCase")]
pub enum Check {
    NodeClass,
    #[strum(serialize = "kubernetesVersion")]
    Version,
    Image,
    Kubelet,
    Server,
    NodePool,
    Requirements,
    #[strum(serialize = "maxAge")]
    Age,
    Mark,
    /// What Karpenter finds and we cannot check.
    Karpenter,
}

impl Check {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The check that looks at the same thing as one of our reasons, or one of Karpenter's.
    pub fn of_reason(reason: &Reason) -> Self {
        match reason {
            Reason::NodeClassDrift | Reason::NodeClassHashChanged | Reason::NodeClassStaticFieldDrift => {
                Self::NodeClass
            }
            Reason::K8sVersionDrift => Self::Version,
            Reason::ImageVersionDrift | Reason::ImageDrift | Reason::AmiDrift => Self::Image,
            Reason::KubeletConfigDrift => Self::Kubelet,
            Reason::NetworkDrift
            | Reason::FirewallDrift
            | Reason::ServerTypeDrift
            | Reason::LocationDrift
            | Reason::LabelsDrift => Self::Server,
            Reason::NodePoolDrifted => Self::NodePool,
            Reason::RequirementsDrifted => Self::Requirements,
            Reason::AgeDrift => Self::Age,
            Reason::ManualDrift => Self::Mark,
            Reason::Other(_) => Self::Karpenter,
        }
    }
}
