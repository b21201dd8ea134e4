//! What Karpenter's CRDs tell of its version. Nothing in a cluster names it outright.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Release {
    /// The NodeClaim CRD cannot be read, or is not Karpenter's own.
    #[default]
    Unknown,
    /// It does not mark a claim that it has started on, so we would take no replacement for a canary.
    TooOld,
    Supported,
}

impl Release {
    pub const TOO_OLD: &str = "the NodeClaim CRD is that of Karpenter 1.0 or 1.1, and rollouts need 1.2 or later; upgrade Karpenter and its CRDs";

    /// From the names of the NodeClaim CRD's printer columns. `ImageID` came with 1.2, and `Drifted` with 1.4. The
    /// Azure provider has since dropped `ImageID` and `ID` from its copy.
    pub fn of_columns(columns: &[String]) -> Self {
        let has = |name: &str| columns.iter().any(|column| column == name);
        if has("ImageID") || (has("Drifted") && has("Capacity")) {
            Self::Supported
        } else if has("ID") && has("Capacity") {
            Self::TooOld
        } else {
            Self::Unknown
        }
    }
}
