//! An epoch is a stretch of time during which one revision of a class was in force. Its bounds are only ever what
//! is certain.

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::Text;
use serde::{Deserialize, Serialize};

use crate::karpenter::provider_hash::ProviderHash;

/// How long after an edit a watch may bring it. The controller replaces a watch that it finds further behind.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Epoch {
    pub uid: Text,
    /// When the class was created.
    pub born: Timestamp,
    pub first: i64,
    pub last: i64,
    /// It was certainly in force from this time on, and perhaps earlier.
    pub from: Timestamp,
    /// It was certainly in force until this time. Absent while it is, or if that is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    pub noticed: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_hash: Option<ProviderHash>,
    /// The latest `managedFields` time of the spec's managers, at our last sight.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub touched: Option<Timestamp>,
    /// A digest of labels and annotations, whose edits move that time too.
    pub metadata: String,
    /// Whether the class has published images.
    #[serde(default)]
    pub publishes: bool,
    /// The IDs and names of the images that it has published, the latest first, where a pin needs the name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<(String, String)>,
    /// The field manager whose edit began it, if that could be told. 0.1.0 stored none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Text>,
    #[serde(skip)]
    pub revision: Text,
    /// This process has seen it in force, and did not only read of it.
    #[serde(skip)]
    pub(crate) seen: bool,
    /// It had begun before NodeClaims passed this resource version.
    #[serde(skip)]
    pub(super) began_by: Option<u64>,
    /// It had not ended when NodeClaims reached this resource version.
    #[serde(skip)]
    pub(super) lasted_until: Option<u64>,
}

/// Dates the edit between two epochs of one class.
pub(super) fn date_edit(old: &mut Epoch, new: &mut Epoch, watched: bool, removed_a_field: bool) {
    // The API server's own clock, if it has moved since our last sight of the old spec.
    let touched = new.touched.filter(|touched| old.touched.is_none_or(|before| *touched > before));
    if watched {
        // Any edit but a removal sets that time, so one that has not moved is still in the same second.
        let edited = if removed_a_field { touched } else { new.touched };
        new.from = edited.unwrap_or(new.noticed);
        old.until = Some(edited.unwrap_or(old.from.max(new.noticed - WATCH_LAG)));
        return;
    }
    // The time also moves on a label edit by the same manager, and stays on a removal by patch.
    let only_edit = new.first == old.last + 1 && new.metadata == old.metadata;
    if let Some(touched) = touched
        && (only_edit || !removed_a_field)
    {
        new.from = touched;
        old.until = only_edit.then_some(touched);
    }
}
