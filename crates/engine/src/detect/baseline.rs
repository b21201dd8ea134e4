//! A claim's baseline is the revision that it was launched from. Once that is stamped on the claim, it is never
//! worked out again.

use jiff::Timestamp;
use nodedrift_api::{Claim, ClassRef, Text, agent::Report, names};

use super::verdict::Check;
use crate::{
    karpenter::{
        handoff,
        provider_hash::{self, ProviderHash},
    },
    model::{profile::Live, settings},
    observe::{
        ClassHistory, Snapshot,
        timeline::{Launch, LaunchedFrom},
    },
};

/// What a node is made from. A claim has a baseline for each, kept in the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Template {
    Class,
    Pool,
}

/// The revision that a claim is compared from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Baseline {
    /// Empty if the claim has only a hash.
    pub revision: Text,
    /// The launch was not settled, so this is merely the latest revision that it can have had.
    pub assumed: bool,
}

impl Template {
    pub fn of(self, claim: &Claim) -> Option<ClassRef> {
        match self {
            Self::Class => Some(claim.class.clone()),
            Self::Pool => claim.pool_ref(),
        }
    }

    pub(crate) fn revision_key(self) -> &'static str {
        match self {
            Self::Class => names::CLASS_REVISION,
            Self::Pool => names::POOL_REVISION,
        }
    }

    pub(crate) fn baseline_key(self) -> &'static str {
        match self {
            Self::Class => names::CLASS_BASELINE,
            Self::Pool => names::POOL_BASELINE,
        }
    }

    pub(crate) fn check(self) -> Check {
        match self {
            Self::Class => Check::NodeClass,
            Self::Pool => Check::NodePool,
        }
    }

    pub(crate) fn is_stamped(self, claim: &Claim) -> bool {
        claim.annotation(self.revision_key()).is_some()
            || (self == Self::Class && claim.annotation(names::CLASS_HASH).is_some())
    }

    /// The provider's hash as the provider wrote it, whatever we have put in its place since.
    pub(crate) fn provider_hash(self, claim: &Claim, history: &ClassHistory) -> Option<ProviderHash> {
        let on_claim =
            ProviderHash::read(&claim.meta.annotations, history.current.as_ref()?.profile.provider_hash.as_ref()?)?;
        let original = match self {
            Self::Class => provider_hash::original(claim),
            Self::Pool => provider_hash::behind(claim, handoff::original(claim).unwrap_or(on_claim.clone())).into(),
        };
        Some(original.unwrap_or(on_claim))
    }

    /// Whether the provider's own hash calls the claim drifted, or will once it has caught up with an edit.
    pub(crate) fn provider_finds(self, snapshot: &Snapshot, claim: &Claim, now: Timestamp) -> Option<bool> {
        let history = snapshot.classes.get(&self.of(claim)?)?;
        let (ours, theirs) = (self.provider_hash(claim, history)?, history.current.as_ref()?.provider_hash.as_ref()?);
        let lags = history.timeline.hash_due().is_some_and(|due| now < due);
        let comparison = history.compare(&self.baseline(snapshot, claim, history).revision, &[]);
        Some(ours.contradicts(theirs) || (lags && ours.version == theirs.version && comparison?.explains_provider_hash))
    }

    /// The baseline, unless the node is a host that has since been repaired to a later revision. Its stamp stays.
    pub(crate) fn run_by(self, snapshot: &Snapshot, claim: &Claim, history: &ClassHistory) -> Text {
        let (baseline, timeline) = (self.baseline(snapshot, claim, history).revision, &history.timeline);
        if history.current.as_ref().is_none_or(|current| current.profile.live != Some(Live::HostKubelet)) {
            return baseline;
        }
        let report = snapshot.node_of(claim).and_then(|node| node.meta.annotations.json::<Report>(names::AGENT_REPORT));
        let Some(running) = report.and_then(|report| report.settings) else { return baseline };
        // No repair changes the image.
        let image = timeline.revisions.get(&baseline).map(|launched| &launched.spec["image"]);
        let mut revisions = timeline.latest_first().into_iter().filter_map(|name| timeline.revisions.get(name));
        let fitting = revisions.find(|revision| {
            image.is_none_or(|image| *image == revision.spec["image"])
                && settings::differences(&revision.spec["kubelet"], &running).is_empty()
        });
        fitting.map_or(baseline, |revision| revision.name.clone())
    }

    /// The claim's stamp, or else the one that it is about to get.
    pub fn baseline(self, snapshot: &Snapshot, claim: &Claim, history: &ClassHistory) -> Baseline {
        if self.is_stamped(claim) {
            let revision =
                history.timeline.name_now(&claim.annotation(self.revision_key()).unwrap_or_default().into()).clone();
            return Baseline { revision, assumed: claim.annotation(self.baseline_key()).is_some() };
        }
        let launch = Launch {
            at: claim.launched_at(),
            version: snapshot.launches.get(&claim.meta.name).copied(),
            by_version: snapshot.launched_by.get(&claim.meta.name).copied(),
            provider_hash: self.provider_hash(claim, history),
        };
        let hash = |revision: &Text| history.compare(revision, &[]).map(|comparison| comparison.hash.clone());
        let current = history.current.as_ref().map(|current| current.revision.name.clone()).unwrap_or_default();
        match history.timeline.launched_from(&launch, |a, b| hash(a) == hash(b)) {
            LaunchedFrom::Certainly(revision) => Baseline { revision: revision.clone(), assumed: false },
            // Whichever it was, the class has been edited since.
            LaunchedFrom::OneOf(revisions) if revisions.iter().all(|revision| hash(revision) != hash(&current)) => {
                Baseline { revision: revisions.last().map_or(current, |latest| (*latest).clone()), assumed: true }
            }
            LaunchedFrom::OneOf(_) | LaunchedFrom::Unknown => Baseline { revision: current, assumed: true },
        }
    }
}
