//! Why a node is drifted. Reasons are spelled in conditions and in policies as they are here, so none may be
//! renamed.

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, strum::AsRefStr, strum::Display, strum::EnumString)]
pub enum Reason {
    /// The class's spec differs from what it was at the launch, or the provider's own hash of it does.
    #[strum(message = "let a policy replace the node, or undo the edit")]
    NodeClassDrift,
    /// The kubelet's version differs from the one that its class pins, or else from the API server's.
    #[strum(message = "let a policy replace or repair the node")]
    K8sVersionDrift,
    /// The machine does not run the expected image, or runs one that its policy denies.
    #[strum(message = "let a policy replace the node, or pin the image that it runs")]
    ImageVersionDrift,
    /// A host's kubelet has other settings than its HostNodeClass, or would after a restart.
    #[strum(message = "let a policy repair the host")]
    KubeletConfigDrift,
    /// A Hetzner server is not in the class's network, or is in one that the class has dropped.
    #[strum(message = "let a policy replace the node, or correct the server")]
    NetworkDrift,
    /// A Hetzner server lacks one of the class's firewalls, or has one that the class has dropped.
    #[strum(message = "let a policy replace the node, or correct the server")]
    FirewallDrift,
    /// A Hetzner server is of another type than its claim says.
    #[strum(message = "let a policy replace the node, or correct the server")]
    ServerTypeDrift,
    /// A Hetzner server is in none of the class's locations.
    #[strum(message = "let a policy replace the node, or undo the edit")]
    LocationDrift,
    /// A Hetzner server's labels differ from the class's, apart from those that the provider sets.
    #[strum(message = "let a policy replace the node, or correct the server")]
    LabelsDrift,
    /// The pool's template differs from what it was at the launch.
    #[strum(message = "let a policy replace the node, or undo the edit")]
    NodePoolDrifted,
    /// The claim's labels no longer meet the pool's requirements, by Karpenter's rules.
    #[strum(message = "let a policy replace the node, or undo the edit")]
    RequirementsDrifted,
    /// The claim is older than its policy's `checks.maxAge`.
    #[strum(message = "let a policy replace the node")]
    AgeDrift,
    /// Somebody has run `nodedrift mark` on it.
    #[strum(message = "let a policy replace the node, or run `nodedrift mark --undo`")]
    ManualDrift,
    /// A provider's own word for another image, which nodedrift repeats.
    #[strum(message = "let a policy replace the node")]
    ImageDrift,
    /// The AWS provider's word for that.
    #[strum(message = "let a policy replace the node")]
    #[strum(serialize = "AMIDrift")]
    AmiDrift,
    /// The IBM provider's word for an edit of the class.
    #[strum(message = "let a policy replace the node, or undo the edit")]
    NodeClassHashChanged,
    /// Oracle's word for that.
    #[strum(message = "let a policy replace the node, or undo the edit")]
    NodeClassStaticFieldDrift,
    /// Any other that Karpenter gives, such as `SubnetDrift`.
    #[strum(default, transparent)]
    Other(Box<str>),
}

impl Reason {
    pub fn read(text: &str) -> Self {
        text.parse().unwrap_or_else(|_| Self::Other(text.into()))
    }

    /// Whether it is in a list as policies and ledgers spell them.
    pub fn is_among(&self, reasons: &[String]) -> bool {
        reasons.iter().any(|reason| reason == self.as_ref())
    }
}

impl Serialize for Reason {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_ref())
    }
}
