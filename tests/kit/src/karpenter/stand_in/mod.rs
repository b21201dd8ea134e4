//! What Karpenter and its Azure provider do, as far as the tests need. `tests/e2e/rollout/karpenter.rs` holds it
//! to the real one. It shares no code with the engine, so that one mistake cannot be in both.

mod blockers;
mod budgets;
mod candidates;
mod disruption;
mod drift;
mod lifecycle;
mod scheduling;
mod termination;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    World,
    snapshot::{Snapshot, conditions_with, is_deleting, is_in, items},
};
use crate::{Api, fleet::true_since_now, is_true, name_of, paths};

/// It also tells the stand-in's claims from those that a test made by hand, which it leaves alone.
const FINALIZER: &str = "karpenter.sh/termination";

pub(super) struct StandIn {
    api: Api,
    world: Arc<Mutex<World>>,
    launched: usize,
    /// Each claim that is being disrupted, and the claims that must be initialized before it is deleted.
    replacing: BTreeMap<String, Vec<String>>,
    /// When each claim was last meant for a pod that has yet to move there.
    nominated: BTreeMap<String, Instant>,
    /// The pods of each claim, and since when it has had just those.
    tenants: BTreeMap<String, (Vec<String>, Instant)>,
    /// Since when each Node has been held.
    held: BTreeMap<String, Instant>,
    /// The claim that it means to consolidate, and since when.
    considering: Option<(String, Instant)>,
    /// The Events so far, by object and message.
    reported: BTreeSet<(String, String)>,
}

impl StandIn {
    pub fn new(api: Api, world: Arc<Mutex<World>>) -> Self {
        Self {
            api,
            world,
            launched: 0,
            replacing: BTreeMap::new(),
            nominated: BTreeMap::new(),
            tenants: BTreeMap::new(),
            held: BTreeMap::new(),
            considering: None,
            reported: BTreeSet::new(),
        }
    }

    /// A step that returns true has made the snapshot stale for the decisions after it.
    pub async fn round(&mut self, seen: &Snapshot) -> Result<(), String> {
        if self.world.lock().frozen {
            return Ok(());
        }
        let classes = self.read_classes(seen).await?;
        if self.rehash(seen, &classes).await? {
            return Ok(());
        }
        for claim in seen.claims.iter().filter(|claim| is_of_trial(claim) && claim["metadata"]["finalizers"].is_null())
        {
            self.take_up(claim).await.ok();
        }
        for claim in own_claims(seen) {
            if is_deleting(claim) {
                self.terminate(seen, claim).await.ok();
            } else {
                self.advance(seen, &classes, claim).await.ok();
            }
        }
        self.count_resources(seen).await?;
        self.note_tenants(seen);
        self.note_holds(seen);
        let is_stale = self.mark_drift(seen, &classes).await?
            || self.follow_disruptions(seen).await?
            || self.provision(seen, &classes).await?;
        if is_stale { Ok(()) } else { self.disrupt(seen, &classes).await }
    }

    /// Sets or removes one condition, as Karpenter does: the whole list, on the version that it read.
    async fn set_condition(&self, claim: &Value, kind: &str, reason: Option<&str>) -> Result<(), String> {
        let conditions = conditions_with(claim, kind, reason.map(|reason| true_since_now(kind, reason)));
        let patch = json!({"metadata": {"resourceVersion": version(claim)}, "status": {"conditions": conditions}});
        self.api.try_patch(paths::CLAIMS, &format!("{}/status", name_of(claim)), &patch).await.map(drop)
    }
}

fn own_claims(seen: &Snapshot) -> impl Iterator<Item = &Value> {
    seen.claims.iter().filter(|claim| items(&claim["metadata"]["finalizers"]).contains(&json!(FINALIZER)))
}

fn claims_in<'a>(seen: &'a Snapshot, pool: &'a Value) -> impl Iterator<Item = &'a Value> {
    own_claims(seen).filter(move |claim| is_in(claim, pool))
}

fn is_of_trial(claim: &Value) -> bool {
    claim["metadata"]["labels"]["nodedrift.dev/trial"].is_string()
}

fn is_leaving(claim: &Value) -> bool {
    is_deleting(claim) || is_true(claim, "DisruptionReason")
}

fn is_static(pool: &Value) -> bool {
    pool["spec"]["replicas"].is_number()
}

fn annotation<'a>(object: &'a Value, key: &str) -> &'a Value {
    &object["metadata"]["annotations"][key]
}

fn version(object: &Value) -> &Value {
    &object["metadata"]["resourceVersion"]
}

/// `None` for what is absent, or is `Never`.
fn duration(value: &Value) -> Option<SignedDuration> {
    value.as_str()?.parse().ok()
}

/// How long ago a timestamp was.
fn age(time: &Value) -> Option<SignedDuration> {
    Some(Timestamp::now().duration_since(time.as_str()?.parse().ok()?))
}

/// Whether `period` has passed since `start`. Not if either is absent.
fn has_passed(period: &Value, start: &Value) -> bool {
    duration(period).zip(age(start)).is_some_and(|(period, age)| age >= period)
}
