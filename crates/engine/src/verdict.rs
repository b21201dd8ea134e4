use std::fmt;

use nodedrift_api::{Claim, Text, names};
use serde::Serialize;

use crate::spec::Change;

/// The reasons of our own findings, in the order in which they are listed.
pub mod reason {
    pub const NODE_CLASS: &str = "NodeClassDrift";
    pub const VERSION: &str = "K8sVersionDrift";
    pub const IMAGE: &str = "ImageVersionDrift";
    pub const KUBELET: &str = "KubeletConfigDrift";
    pub const NETWORK: &str = "NetworkDrift";
    pub const FIREWALL: &str = "FirewallDrift";
    pub const SERVER_TYPE: &str = "ServerTypeDrift";
    pub const LOCATION: &str = "LocationDrift";
    pub const LABELS: &str = "LabelsDrift";
    pub const NODE_POOL: &str = "NodePoolDrifted";
    pub const REQUIREMENTS: &str = "RequirementsDrifted";
    pub const AGE: &str = "AgeDrift";
    pub const MANUAL: &str = "ManualDrift";

    pub const IN_SYNC: &str = "InSync";
    pub const BASELINE_UNKNOWN: &str = "BaselineUnknown";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Check {
    NodeClass,
    Version,
    Image,
    Kubelet,
    Server,
    NodePool,
    Requirements,
    Age,
    Mark,
    /// What Karpenter finds and we cannot check.
    Karpenter,
}

impl Check {
    pub const ALL: [Self; 10] = [
        Self::NodeClass,
        Self::Version,
        Self::Image,
        Self::Kubelet,
        Self::Server,
        Self::NodePool,
        Self::Requirements,
        Self::Age,
        Self::Mark,
        Self::Karpenter,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::NodeClass => "nodeClass",
            Self::Version => "kubernetesVersion",
            Self::Image => "image",
            Self::Kubelet => "kubelet",
            Self::Server => "server",
            Self::NodePool => "nodePool",
            Self::Requirements => "requirements",
            Self::Age => "maxAge",
            Self::Mark => "mark",
            Self::Karpenter => "karpenter",
        }
    }

    /// The check that looks at the same thing as one of our reasons, or one of Karpenter's.
    pub fn of_reason(reason: &str) -> Self {
        match reason {
            reason::NODE_CLASS => Self::NodeClass,
            reason::VERSION => Self::Version,
            reason::IMAGE | "ImageDrift" | "AMIDrift" => Self::Image,
            reason::KUBELET => Self::Kubelet,
            reason::NETWORK | reason::FIREWALL | reason::SERVER_TYPE | reason::LOCATION | reason::LABELS => {
                Self::Server
            }
            reason::NODE_POOL => Self::NodePool,
            reason::REQUIREMENTS => Self::Requirements,
            reason::AGE => Self::Age,
            reason::MANUAL => Self::Mark,
            _ => Self::Karpenter,
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

/// One way in which a node is not what it should be.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub reason: Text,
    pub field: Text,
    pub actual: Text,
    pub expected: Text,
}

/// The longest value that a finding shows, in characters.
const MAX_VALUE: usize = 300;

/// At most `most` characters of the text, and an ellipsis if there were more.
pub(crate) fn clip(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) if &text[end..] != "…" => format!("{}…", &text[..end]),
        _ => text.to_owned(),
    }
}

impl Finding {
    pub const ABSENT: &str = "absent";
    const CHANGED: &str = "changed";
    const KARPENTER_FIELD: &str = "status.conditions.Drifted";

    pub fn new(reason: &str, field: &str, actual: impl fmt::Display, expected: impl fmt::Display) -> Self {
        let [actual, expected] = [actual.to_string(), expected.to_string()].map(|value| clip(&value, MAX_VALUE).into());
        Self { reason: reason.into(), field: field.into(), actual, expected }
    }

    pub fn sensitive(reason: &str, field: &str) -> Self {
        Self::new(reason, field, Self::CHANGED, Self::CHANGED)
    }

    pub fn of_karpenter(reason: &str) -> Self {
        Self::new(reason, Self::KARPENTER_FIELD, "True", Self::ABSENT)
    }

    /// The node has what the spec said at launch, and should have what it says now.
    pub fn of_change(reason: &str, change: &Change) -> Self {
        let field = change.path.brief();
        let [from, to] = [&change.from, &change.to].map(|value| value.as_deref().unwrap_or(Self::ABSENT));
        if change.sensitive { Self::sensitive(reason, &field) } else { Self::new(reason, &field, from, to) }
    }

    pub fn is_sensitive(&self) -> bool {
        &*self.actual == Self::CHANGED && &*self.expected == Self::CHANGED
    }

    pub fn is_karpenters(&self) -> bool {
        *self == Self::of_karpenter(&self.reason)
    }

    pub fn check(&self) -> Check {
        if &*self.field == Self::KARPENTER_FIELD && self.is_karpenters() {
            Check::Karpenter
        } else {
            Check::of_reason(&self.reason)
        }
    }
}

/// An input that a check lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    pub reason: Text,
    /// Holds no clock time and no counter: it goes into every condition concerned.
    pub detail: Text,
    pub kind: GapKind,
}

/// How a gap bears on what the check said before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GapKind {
    /// Earlier findings stay, and the gap is reported once it has outlasted the grace period.
    Missing,
    /// As `Missing`, but the trouble is with our own reading, so it does not replace another gap sooner.
    Outage,
    /// As `Outage`: the first reading is under way.
    Pending,
    /// What the check said before stands for as long as this lasts.
    Deferred,
    /// Every input is there and shows no edit, but what came before our first sight is not known.
    Baseline,
}

impl Gap {
    pub fn new(reason: &str, detail: impl fmt::Display) -> Self {
        Self { reason: reason.into(), detail: clip(&detail.to_string(), MAX_VALUE).into(), kind: GapKind::Missing }
    }

    #[must_use]
    pub fn of_kind(self, kind: GapKind) -> Self {
        Self { kind, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Status {
    Drifted,
    Unknown,
    InSync,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Drifted => "Drifted",
            Self::Unknown => "Unknown",
            Self::InSync => "InSync",
        }
    }

    pub fn as_condition(self) -> &'static str {
        match self {
            Self::Drifted => "True",
            Self::Unknown => "Unknown",
            Self::InSync => "False",
        }
    }
}

/// Everything that a claim's condition says. Each list is in the order of the checks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub findings: Vec<Finding>,
    pub gaps: Vec<(Check, Gap)>,
    pub advisories: Vec<(Check, Text)>,
    pub not_applicable: Vec<Check>,
}

impl Verdict {
    /// The verdict that the claim's condition holds.
    pub fn recorded(claim: &Claim) -> Option<Self> {
        claim.condition(names::CONDITION).map(|condition| Self::parse(&condition.message))
    }

    pub fn status(&self) -> Status {
        match (self.findings.is_empty(), self.gaps.is_empty()) {
            (false, _) => Status::Drifted,
            (true, false) => Status::Unknown,
            (true, true) => Status::InSync,
        }
    }

    pub fn reason(&self) -> &str {
        let gap = || self.gaps.first().map(|(_, gap)| &*gap.reason);
        self.findings.first().map(|finding| &*finding.reason).or_else(gap).unwrap_or(reason::IN_SYNC)
    }

    pub fn gap(&self, check: Check) -> Option<&Gap> {
        self.gaps.iter().find(|(of, _)| *of == check).map(|(_, gap)| gap)
    }

    pub fn findings_of(&self, check: Check) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(move |finding| finding.check() == check)
    }

    pub fn has_finding(&self, check: Check) -> bool {
        self.findings_of(check).next().is_some()
    }
}
