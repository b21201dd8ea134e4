//! Our ConfigMap: how the CLI finds the controller, and where state lives that belongs to no policy.

use std::collections::BTreeMap;

use nodedrift_api::{
    Meta, Untyped,
    ledger::{Ledger, Pause},
    policy::DriftPolicyStatus,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::policy::{Policy, lost_ledger, pause_of};
use crate::{
    model::{
        cloud::{Access, Cloud},
        profile::Profile,
    },
    value::Version,
    write::{Purpose, Target},
};

pub const REPAIR_IS_OFF: &str = "in-place repair is off; set the chart's inPlaceRepair.enabled";

pub(crate) const HOST_ROLLOUT: &str = "hostRollout";
pub(crate) const SERVER_VERSION: &str = "serverVersion";
pub(crate) const SETTINGS: &str = "settings";

/// How the controller was started, and how it fares.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    /// The clouds that it reads.
    pub clouds: Vec<String>,
    pub in_place_repair: bool,
    /// It may patch classes and the templates of pools.
    pub rollback: bool,
    /// It runs without a Lease, so this is the only sign of it. Cleared on a clean stop.
    pub running_alone: bool,
    /// Who it is to the API server, so that `doctor` can try its permissions.
    pub user: Option<String>,
    /// The namespace of the install that acts: its own, unless it stands by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acting_install: Option<String>,
    /// One example for each purpose whose writes do not get through.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub refused_writes: BTreeMap<String, RefusedWrite>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct RefusedWrite {
    pub object: String,
    /// As in the metric.
    pub cause: String,
    pub message: String,
}

impl Settings {
    /// Takes each refused write with its cause and message. An example stays for as long as it is true, even if the
    /// server words each answer differently, so that a lasting refusal is published once.
    pub fn set_refused<'a>(&mut self, refused: impl IntoIterator<Item = (Purpose, &'a Target, &'a str, &'a str)>) {
        const LONGEST_MESSAGE: usize = 500;
        let mut old = std::mem::take(&mut self.refused_writes);
        // A refusal to publish cannot be published.
        for (purpose, target, cause, message) in refused.into_iter().filter(|(of, ..)| *of != Purpose::Publish) {
            let (purpose, object) = (purpose.to_string(), target.to_string());
            if old.get(&purpose).is_some_and(|old| old.object == object && old.cause == cause) {
                self.refused_writes.extend(old.remove_entry(&purpose));
            } else {
                self.refused_writes.entry(purpose).or_insert_with(|| RefusedWrite {
                    object,
                    cause: cause.to_owned(),
                    message: message[..message.floor_char_boundary(LONGEST_MESSAGE)].to_owned(),
                });
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct ControllerConfigMap {
    pub meta: Meta,
    pub(crate) data: Value,
}

impl ControllerConfigMap {
    pub fn read(object: Untyped) -> Self {
        Self { meta: object.meta, data: object.spec }
    }

    fn json<T: for<'a> Deserialize<'a>>(&self, key: &str) -> Option<serde_json::Result<T>> {
        self.data[key].as_str().map(serde_json::from_str)
    }

    /// The controller's release.
    pub fn version(&self) -> &str {
        self.data["version"].as_str().unwrap_or("unknown")
    }

    pub fn settings(&self) -> Settings {
        self.json(SETTINGS).and_then(Result::ok).unwrap_or_default()
    }

    pub fn profiles(&self) -> serde_json::Result<Vec<Profile>> {
        self.json("profiles").unwrap_or_else(|| Ok(Vec::new()))
    }

    /// The version that had settled, so that a restart mid-upgrade does not start from a flap.
    pub fn server_version(&self) -> Option<Version> {
        self.data[SERVER_VERSION].as_str()?.parse().ok()
    }

    /// From `nodedrift pause --all`.
    pub fn pause(&self) -> Option<Pause> {
        pause_of(&self.meta)
    }

    /// The rollout of hosts that no policy selects.
    pub fn lone_hosts(&self) -> Policy {
        let rollout = self
            .json::<Ledger>(HOST_ROLLOUT)
            .transpose()
            .map_or_else(|_| lost_ledger(&self.meta), Option::unwrap_or_default);
        Policy::for_lone_hosts(self.meta.clone(), DriftPolicyStatus { rollout, ..DriftPolicyStatus::default() })
    }

    /// Those of the known clouds that the controller reads, as a command without credentials must treat them.
    pub fn clouds(&self, known: &[&'static Cloud]) -> Vec<(&'static Cloud, Access)> {
        let read = self.settings().clouds;
        known
            .iter()
            .filter(|cloud| read.iter().any(|name| name == cloud.name))
            .map(|cloud| (*cloud, Access::Elsewhere))
            .collect()
    }
}
