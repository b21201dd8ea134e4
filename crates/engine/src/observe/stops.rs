//! Pauses and halts, and the copies that keep them safe. Losing an object never lifts one.
//!
//! The pause of everything and the halt of hosts with no policy live in our ConfigMap, and are copied to the
//! objects that they stop. A policy's halt lives in its status, and is copied to an annotation, which a backup
//! keeps. Its halt and its pause are also kept on its pools, where they outlive the policy.

use jiff::Timestamp;
use nodedrift_api::{
    Meta, Text,
    change::Change,
    ledger::{Halt, Pause},
    names,
};
use serde::{Deserialize, Serialize};

use super::{
    policy::{Policy, read_pause},
    snapshot::Snapshot,
};
use crate::write::Target;

/// What our ConfigMap stops.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Stops {
    /// The value of `nodedrift.dev/paused`, from `nodedrift pause --all`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts_halt: Option<Halt>,
}

/// The `nodedrift.dev/stopped` annotation.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StopsCopy {
    /// The UID of the ConfigMap that it was taken from, and its resource version then.
    pub config_map: Text,
    pub version: u64,
    #[serde(flatten)]
    pub stops: Stops,
}

/// The `nodedrift.dev/halted` annotation.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct HaltCopy {
    #[serde(flatten)]
    pub halt: Halt,
    /// The policy's `nodedrift.dev/resumed` at the time. Any other value lifts the halt.
    pub resumed: Option<String>,
}

/// An entry of a pool's `nodedrift.dev/kept` annotation: what one policy has stopped there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Kept {
    pub policy: Text,
    pub uid: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halt: Option<Halt>,
    /// The one that halted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<Change>,
}

impl Kept {
    /// A value that does not decode is taken for a pause.
    pub fn on(pool: &Meta) -> Vec<Self> {
        let unreadable =
            |text| vec![Self { policy: pool.name.clone(), pause: Some(read_pause(text)), ..Self::default() }];
        let read = |text| serde_json::from_str(text).unwrap_or_else(|_| unreadable(text));
        pool.annotations.get(names::KEPT).map(read).unwrap_or_default()
    }

    /// Whether the policy that made it is gone, even if another has its name now.
    pub fn is_orphan(&self, snapshot: &Snapshot) -> bool {
        snapshot.policies.iter().all(|policy| policy.meta.uid != self.uid)
    }
}

impl StopsCopy {
    /// One that does not decode is taken for a pause.
    pub fn of(meta: &Meta) -> Option<Self> {
        let text = meta.annotations.get(names::STOPPED)?;
        let unreadable =
            |_| Self { stops: Stops { pause: Some(text.to_owned()), hosts_halt: None }, ..Self::default() };
        Some(serde_json::from_str(text).unwrap_or_else(unreadable))
    }
}

impl Stops {
    pub(crate) fn in_config_map(snapshot: &Snapshot) -> Self {
        snapshot.config_map.as_ref().map_or_else(Self::default, |config_map| Self {
            pause: config_map.meta.annotations.get(names::PAUSED).map(str::to_owned),
            hosts_halt: config_map.lone_hosts().status.rollout.halt,
        })
    }

    /// What the copies say that the ConfigMap cannot answer for, because it is gone, is another, or is older.
    pub(crate) fn in_copies(snapshot: &Snapshot) -> Self {
        let is_answered = |copy: &StopsCopy| {
            snapshot
                .config_map
                .as_ref()
                .is_some_and(|ours| ours.meta.uid == copy.config_map && ours.meta.version >= copy.version)
        };
        let copies = stoppable(snapshot).filter_map(|(_, meta)| StopsCopy::of(meta));
        copies.filter(|copy| !is_answered(copy)).map(|copy| copy.stops).fold(Self::default(), Self::or)
    }

    pub fn in_force(snapshot: &Snapshot) -> Self {
        Self::in_config_map(snapshot).or(Self::in_copies(snapshot))
    }

    pub(crate) fn or(self, other: Self) -> Self {
        Self { pause: self.pause.or(other.pause), hosts_halt: self.hosts_halt.or(other.hosts_halt) }
    }

    pub fn paused_by(&self, now: Timestamp) -> Option<Pause> {
        self.pause.as_deref().map(read_pause).filter(|pause| pause.holds(now))
    }
}

/// The objects that carry a copy: pools, policies, and the claims of hosts that no policy selects.
pub(crate) fn stoppable(snapshot: &Snapshot) -> impl Iterator<Item = (Target, &Meta)> {
    let pools = snapshot.pools().filter(|(_, pool)| pool.is_editable());
    let pools = pools.map(|(_, pool)| (Target::Pool(pool.meta.name.clone()), &pool.meta));
    let policies = snapshot.policies.iter().map(|policy| (Target::Policy(policy.meta.name.clone()), &policy.meta));
    let hosts = snapshot.claims.values().filter(|claim| {
        claim.annotation(names::STOPPED).is_some()
            || (claim.annotation(names::HAS_AGENT).is_some()
                && snapshot.policies_for(&claim.meta.labels).next().is_none())
    });
    pools.chain(policies).chain(hosts.map(|claim| (Target::Claim(claim.meta.name.clone()), &claim.meta)))
}

/// The halt that the policy's annotation holds, unless it has been resumed or undone since.
pub(crate) fn copied_halt(Policy { meta, status, .. }: &Policy) -> Option<Halt> {
    let HaltCopy { halt, resumed } = meta.annotations.json(names::HALTED)?;
    (resumed.as_deref() == meta.annotations.get(names::RESUMED) && !status.rollout.has_undone(&halt)).then_some(halt)
}

/// The policy's halt, unless somebody has resumed it, whether or not the controller has caught up with either.
pub fn halt_of(policy: &Policy) -> Option<Halt> {
    copied_halt(policy).or_else(|| policy.status.rollout.halt.clone().filter(|_| policy.new_resume().is_none()))
}
