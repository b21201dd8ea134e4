//! A finding is one way in which a node is not what it should be. Its values are short, and never sensitive.

use std::fmt;

use nodedrift_api::Text;
use serde::{Serialize, Serializer, ser::SerializeMap};

use super::check::Check;
use crate::{
    model::{
        profile::Profile,
        spec::{Change, may_show},
    },
    value::{Reason, Side},
};

const CHANGED: &str = "changed";
const KARPENTERS_FIELD: &str = "status.conditions.Drifted";
const NOT_DENIED: &str = "an image that the policy does not deny";
const LABEL_ABSENT: &str = "label absent";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub reason: Reason,
    pub field: Text,
    pub actual: Side,
    pub expected: Side,
    pub kind: FindingKind,
}

/// Code goes by this, and never by the words in `actual` and `expected`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FindingKind {
    /// Two values differ.
    Values,
    /// Two values differ, and may not be shown.
    Sensitive,
    /// We only repeat what Karpenter says.
    FromKarpenter,
    DeniedImage,
    LabelAbsent,
}

impl Finding {
    pub fn new(reason: Reason, field: &str, actual: impl fmt::Display, expected: impl fmt::Display) -> Self {
        Self::between(reason, field, Side::of(Some(actual)), Side::of(Some(expected)))
    }

    pub fn between(reason: Reason, field: &str, actual: Side, expected: Side) -> Self {
        Self { reason, field: field.into(), actual, expected, kind: FindingKind::Values }
    }

    pub fn sensitive(reason: Reason, field: &str) -> Self {
        Self { kind: FindingKind::Sensitive, ..Self::new(reason, field, CHANGED, CHANGED) }
    }

    pub fn of_karpenter(reason: Reason) -> Self {
        Self {
            kind: FindingKind::FromKarpenter,
            ..Self::between(reason, KARPENTERS_FIELD, Side::of(Some("True")), Side::Absent)
        }
    }

    pub(crate) fn denied_image(field: &str, image: impl fmt::Display) -> Self {
        Self { kind: FindingKind::DeniedImage, ..Self::new(Reason::ImageVersionDrift, field, image, NOT_DENIED) }
    }

    pub(crate) fn label_absent(field: &str, expected: impl fmt::Display) -> Self {
        Self { kind: FindingKind::LabelAbsent, ..Self::new(Reason::RequirementsDrifted, field, LABEL_ABSENT, expected) }
    }

    /// The node has what the spec said at launch, and should have what it says now.
    pub fn of_change(reason: Reason, change: &Change) -> Self {
        let field = change.path.brief();
        let [from, to] = [&change.from, &change.to].map(|value| Side::of(value.as_ref()));
        if change.sensitive { Self::sensitive(reason, &field) } else { Self::between(reason, &field, from, to) }
    }

    /// From a stored message, whose format spells two of the kinds as fixed values.
    pub(super) fn stored(reason: Reason, field: &str, actual: Side, expected: Side) -> Self {
        match (reason, &*actual, &*expected) {
            (Reason::ImageVersionDrift, _, NOT_DENIED) => Self::denied_image(field, actual),
            (Reason::RequirementsDrifted, LABEL_ABSENT, _) => Self::label_absent(field, expected),
            (reason, ..) => Self::between(reason, field, actual, expected),
        }
    }

    /// A finding that is kept from a stored message may be an earlier release's, which showed more.
    pub(crate) fn vetted(self, profile: &Profile) -> Self {
        let quotes_a_spec = matches!(self.reason, Reason::NodeClassDrift | Reason::NodePoolDrifted | Reason::LabelsDrift)
            && self.kind == FindingKind::Values
            // These two stand for a comparison of hashes.
            && &*self.field != "spec" && !self.field.starts_with("metadata.annotations");
        let path = self.field.parse().unwrap_or_default();
        let is_safe = |side: &Side| side.is_absent() || may_show(side, &path, profile);
        if !quotes_a_spec || (is_safe(&self.actual) && is_safe(&self.expected)) {
            self
        } else {
            Self::sensitive(self.reason, &self.field)
        }
    }

    pub fn check(&self) -> Check {
        if self.kind == FindingKind::FromKarpenter { Check::Karpenter } else { Check::of_reason(&self.reason) }
    }
}

/// `absent` and `changed` may also be values, so a further key says when they are not.
impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("reason", &self.reason)?;
        for (key, text) in [("field", &*self.field), ("actual", &self.actual), ("expected", &self.expected)] {
            map.serialize_entry(key, text)?;
        }
        let markers = [
            ("actualAbsent", self.actual.is_absent()),
            ("expectedAbsent", self.expected.is_absent()),
            ("sensitive", self.kind == FindingKind::Sensitive),
        ];
        for (key, _) in markers.iter().filter(|(_, holds)| *holds) {
            map.serialize_entry(key, &true)?;
        }
        map.end()
    }
}
