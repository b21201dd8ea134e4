//! The part of a profile that says where a class names the version and the image that it launches.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::value::FieldPath;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct VersionRule {
    /// Where the class names the kubelet's version, which is then expected instead of the API server's.
    pub pin: Option<FieldPath>,
    /// Where, from the object's root, it says which version a new node would get.
    pub launches: Option<FieldPath>,
    /// The kubelet comes with the image, so only a new image brings a new one.
    pub from_image: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ImageRule {
    /// The form of an ID: `Text`, `Azure`, `AMI` or `Number`. An ID of another form makes the check Unknown.
    pub format: ImageFormat,
    /// Where the class names the version to run.
    pub pin: Option<FieldPath>,
    /// Where it names an Azure image definition.
    pub gallery: Option<FieldPath>,
    /// Where the provider lists the images that it would launch.
    pub published: Option<PublishedRule>,
    /// How `rollback` pins an image that the provider chose: `AmiTerms`, `AksVersions` or `GceTerms`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<ImageSelector>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum ImageSelector {
    AmiTerms,
    AksVersions,
    GceTerms,
}

impl ImageSelector {
    pub(crate) fn field(self) -> &'static str {
        match self {
            Self::AmiTerms => "amiSelectorTerms",
            Self::AksVersions => "versions",
            Self::GceTerms => "imageSelectorTerms",
        }
    }
}

impl ImageRule {
    /// The fields that can pin an image.
    pub(crate) fn pins(&self) -> Vec<FieldPath> {
        self.pin.iter().cloned().chain(self.selector.map(|selector| FieldPath::of(&[selector.field()]))).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum ImageFormat {
    #[default]
    Text,
    Azure,
    #[serde(rename = "AMI")]
    Ami,
    Number,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PublishedRule {
    /// The list's path, from the object's root.
    pub list: FieldPath,
    /// The path of each entry's ID.
    pub id: FieldPath,
    /// The type of the condition that says that the list is current.
    #[serde(default)]
    pub ready: Option<String>,
    /// Only the first entry that fits a node is right for it.
    #[serde(default)]
    pub first_fit: bool,
    /// Each ties a field of an entry to a label of the node, as `{field: architecture, label: kubernetes.io/arch,
    /// values: {x86: amd64}}` does.
    #[serde(default, rename = "match")]
    pub matches: Vec<MatchRule>,
}

/// Ties a field of a published entry to a node label.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct MatchRule {
    pub field: FieldPath,
    pub label: String,
    #[serde(default)]
    pub values: BTreeMap<String, String>,
}
