//! The way from a claim to each input of a check. Asking for one that is missing yields what to report, so a check
//! never guesses.

use jiff::Timestamp;
use nodedrift_api::{Claim, ClassRef, GroupKind, Node};

use super::outcome::Attempt;
use crate::{
    detect::{baseline::Template, verdict::Verdict},
    karpenter::Pool,
    model::profile::Profile,
    observe::{ClassHistory, ClassState, Feed, FeedState, Policy, Snapshot},
    value::{FieldPath, MissingInput, MissingReason},
};

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub snapshot: &'a Snapshot,
    pub claim: &'a Claim,
    /// The claim's own, or the one that its replacement would have.
    pub class: &'a ClassRef,
    pub recorded: Option<&'a Verdict>,
    pub now: Timestamp,
}

impl<'a> Inputs<'a> {
    pub(super) fn class(self) -> Attempt<(&'a ClassHistory, &'a ClassState)> {
        let class = self.class;
        let feed = Feed::Kind(class.group_kind());
        if class.kind.is_empty() || class.group.is_empty() {
            return Err(MissingInput::new(
                MissingReason::NodeClassNotFound,
                "the claim's nodeClassRef names no group and kind",
            ));
        }
        self.snapshot.require(&feed, MissingReason::NodeClassUnavailable)?;
        if self.snapshot.feeds.get(&feed) == Some(&FeedState::NotInstalled) {
            return Err(MissingInput::new(
                MissingReason::NodeClassNotFound,
                format!("the cluster has no CRD for {}", class.group_kind()),
            ));
        }
        let found = self.snapshot.classes.get(class).and_then(|history| Some((history, history.current.as_ref()?)));
        let (history, current) = found
            .ok_or_else(|| MissingInput::new(MissingReason::NodeClassNotFound, format!("{class} does not exist")))?;
        current.defect.clone().map_or(Ok((history, current)), Err)
    }

    /// `None` if the claim does not come from a pool.
    pub(super) fn pool(self) -> Attempt<Option<(&'a ClassHistory, &'a ClassState, &'a Pool)>> {
        let Some(name) = Template::Pool.of(self.claim) else { return Ok(None) };
        self.snapshot.require(&Feed::Kind(GroupKind::pool()), MissingReason::NodePoolUnavailable)?;
        let current = self.snapshot.current(&name);
        if let Some(defect) = current.and_then(|current| current.defect.clone()) {
            return Err(defect);
        }
        if current.is_none() && self.claim.annotation(Template::Pool.revision_key()).is_some() {
            return Err(MissingInput::new(MissingReason::NodePoolNotFound, format!("{name} does not exist")));
        }
        Ok(self.snapshot.pool_of(self.claim).map(|(current, pool)| (&self.snapshot.classes[&name], current, pool)))
    }

    pub(super) fn node(self) -> Attempt<&'a Node> {
        self.snapshot.require(&Feed::Nodes, MissingReason::NodeUnavailable)?;
        self.snapshot
            .node_of(self.claim)
            .ok_or_else(|| MissingInput::new(MissingReason::NodeNotRegistered, "the claim has no Node"))
    }

    pub(super) fn policy(self) -> Attempt<Option<&'a Policy>> {
        self.snapshot.require(&Feed::Policies, MissingReason::PolicyUnavailable)?;
        match self.snapshot.policies_for(&self.claim.meta.labels).next() {
            Some(policy) if policy.unreadable => Err(MissingInput::new(
                MissingReason::Undecodable,
                format!("DriftPolicy/{} does not decode: {}", policy.meta.name, policy.problems.join(", ")),
            )),
            policy => Ok(policy),
        }
    }

    pub(super) fn ignored(self) -> Attempt<&'a [FieldPath]> {
        self.ignored_in(self.class)
    }

    pub(super) fn ignored_in(self, object: &ClassRef) -> Attempt<&'a [FieldPath]> {
        Ok(self.policy()?.map_or(&[], |policy| policy.ignored_in(object)))
    }

    pub(super) fn profile(self) -> &'a Profile {
        self.snapshot.profiles.get(&self.class.group_kind())
    }
}
