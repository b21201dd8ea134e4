//! Works out where pods would go, by CPU alone, and launches nodes for those that fit nowhere.

use std::{cmp::Reverse, time::Instant};

use serde_json::Value;

use super::{StandIn, blockers, claims_in, drift::Classes, is_leaving, is_of_trial, is_static, own_claims};
use crate::{
    condition, is_true,
    karpenter::{
        Size,
        snapshot::{Snapshot, is_deleting, is_in, is_owned_by},
    },
    name_of,
};

#[derive(Default)]
pub(super) struct Placement<'a> {
    /// The claims that would get a pod.
    pub existing: Vec<&'a Value>,
    /// The pool of each node that would be launched.
    pub new: Vec<&'a Value>,
    /// Why a pod of the node that is to go would have no place.
    pub failure: Option<String>,
}

/// A node that is there, or with no claim one that would be launched.
struct Room<'a> {
    claim: Option<&'a Value>,
    millicores: u64,
}

/// Of a quantity in whole or thousandth parts.
fn thousandths(quantity: &Value) -> Option<u64> {
    let text = quantity.as_str().map_or_else(|| quantity.to_string(), str::to_owned);
    text.strip_suffix('m').map_or_else(|| Some(text.parse::<u64>().ok()? * 1_000), |part| part.parse().ok())
}

fn request(pod: &Value) -> u64 {
    thousandths(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]).unwrap_or(0)
}

/// The pods that would need another node. A claim with none is empty.
pub(super) fn movable_pods<'a>(seen: &'a Snapshot, claim: &'a Value) -> impl Iterator<Item = &'a Value> {
    // A StatefulSet makes its next pod only when the last is gone, so that one stands for it.
    seen.pods_on(claim)
        // No pool has that label.
        .filter(|pod| !is_owned_by(pod, "Node") && pod["spec"]["nodeSelector"]["nodedrift.dev/trial"].is_null())
        .filter(|pod| !is_owned_by(pod, "DaemonSet") && (!is_deleting(pod) || is_owned_by(pod, "StatefulSet")))
}

/// Whether a pool with nodes of these sizes is within its `limits`.
fn is_within_limits(pool: &Value, sizes: &[Size]) -> bool {
    let used = [("cpu", sizes.iter().map(|size| size.cores).sum()), ("nodes", sizes.len() as u64)];
    used.iter().all(|(name, used)| thousandths(&pool["spec"]["limits"][name]).is_none_or(|limit| used * 1_000 <= limit))
}

impl StandIn {
    /// Places the pending pods, those of nodes that are leaving, and those of `candidate` as if it were gone.
    pub(super) fn simulate<'a>(&self, seen: &'a Snapshot, candidate: Option<&'a Value>) -> Placement<'a> {
        let (leaving, mut staying): (Vec<_>, Vec<_>) =
            own_claims(seen).partition(|claim| is_leaving(claim) || Some(name_of(claim)) == candidate.map(name_of));
        staying.sort_by_key(|claim| !is_true(claim, "Initialized"));
        let mut rooms: Vec<_> = staying
            .iter()
            .filter(|claim| !is_of_trial(claim) && seen.node_of(claim)["spec"]["unschedulable"] != true)
            .map(|claim| {
                let used = seen.pods_on(claim).map(request).sum();
                Room { claim: Some(claim), millicores: Size::of(claim).allocatable_millicores().saturating_sub(used) }
            })
            .collect();

        let pending = seen.pods.iter().filter(|pod| {
            condition(pod, "PodScheduled")["reason"] == "Unschedulable" && !is_owned_by(pod, "DaemonSet")
        });
        let moving = leaving.iter().flat_map(|claim| movable_pods(seen, claim));
        // No room is made for a pod that may never let itself be evicted.
        let mut pods: Vec<_> =
            pending.chain(moving.filter(|pod| !blockers::is_pinned(seen, pod, self.world.lock().release))).collect();
        pods.sort_by_key(|pod| Reverse(request(pod)));

        let mut placement = Placement::default();
        for pod in pods {
            let is_candidates = candidate.is_some_and(|claim| claim["status"]["nodeName"] == pod["spec"]["nodeName"]);
            let mut failure = None;
            if let Some(room) = rooms.iter_mut().find(|room| room.millicores >= request(pod)) {
                room.millicores -= request(pod);
                placement.existing.extend(room.claim);
                if room.claim.is_some_and(|claim| !is_true(claim, "Initialized")) {
                    failure = Some("it would land on a node that is still starting");
                }
            } else if let Some(pool) = self.pool_for(seen, pod, &staying, &placement.new) {
                rooms.push(Room {
                    claim: None,
                    millicores: Size::of_pool(pool).allocatable_millicores() - request(pod),
                });
                placement.new.push(pool);
            } else if self.pools_for(seen, pod).next().is_some() {
                failure = Some("a new node would exceed limits");
            } else {
                failure = Some("no pool can launch a node for it");
            }
            if let (true, Some(cause)) = (is_candidates, failure) {
                placement.failure = Some(format!("default/{} has nowhere to go: {cause}", name_of(pod)));
            }
        }
        placement
    }

    /// The pools that could launch a node for the pod, were it not for their limits.
    fn pools_for<'a>(&self, seen: &'a Snapshot, pod: &Value) -> impl Iterator<Item = &'a Value> {
        let fits = |pool| Size::of_pool(pool).allocatable_millicores() >= request(pod);
        seen.pools.iter().filter(move |pool| !is_static(pool) && self.has_capacity(pool) && fits(pool))
    }

    /// The weightiest of them that has room, or the last by name. Nodes that are to go do not count against limits.
    fn pool_for<'a>(&self, seen: &'a Snapshot, pod: &Value, staying: &[&Value], new: &[&Value]) -> Option<&'a Value> {
        let has_room = |pool: &&Value| {
            let size = Size::of_pool(pool);
            let old = staying.iter().filter(|claim| is_in(claim, pool)).map(|claim| Size::of(claim));
            let planned = new.iter().filter(|other| name_of(other) == name_of(pool)).map(|_| size);
            let sizes: Vec<_> = old.chain(planned).chain([size]).collect();
            is_within_limits(pool, &sizes)
        };
        self.pools_for(seen, pod).filter(has_room).max_by_key(|pool| pool["spec"]["weight"].as_u64())
    }

    fn has_capacity(&self, pool: &Value) -> bool {
        !self.world.lock().no_capacity.contains(name_of(pool))
    }

    /// Whether a static pool can launch one more. Here the node that is to go does count against limits.
    pub(super) fn can_grow(&self, seen: &Snapshot, pool: &Value) -> bool {
        let sizes: Vec<_> = claims_in(seen, pool).map(Size::of).chain([Size::of_pool(pool)]).collect();
        self.has_capacity(pool) && is_within_limits(pool, &sizes)
    }

    /// Launches what pods or static pools lack, and says whether there was any.
    pub(super) async fn provision(&mut self, seen: &Snapshot, classes: &Classes) -> Result<bool, String> {
        let Placement { existing, mut new, .. } = self.simulate(seen, None);
        self.nominated.extend(existing.iter().map(|claim| (name_of(claim).to_owned(), Instant::now())));
        new.extend(seen.pools.iter().filter(|pool| {
            let staying = claims_in(seen, pool).filter(|claim| !is_leaving(claim)).count() as u64;
            pool["spec"]["replicas"].as_u64().is_some_and(|replicas| staying < replicas) && self.can_grow(seen, pool)
        }));
        for pool in &new {
            self.create_claim(pool, classes).await?;
        }
        Ok(!new.is_empty())
    }
}
