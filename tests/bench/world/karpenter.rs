//! Replaces nodes with the writes that Karpenter makes, at a fixed pace. It follows a watch, since the tests' stand-in
//! lists the whole fleet on every round.

use std::{
    collections::VecDeque,
    pin::pin,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use futures::StreamExt;
use nodedrift_testkit::{
    karpenter::{DO_NOT_DISRUPT, POOL_HASH},
    name_of, paths,
};
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::sleep};

use super::{World, activity::pace, fleet};

/// From the start of a disruption until the old node is gone.
const NODE_TIME: Duration = Duration::from_secs(30);
/// Karpenter starts one disruption after the other, and simulates scheduling for each.
const STARTS_A_SECOND: usize = 5;

fn add_condition(kind: &str, reason: &str) -> Value {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let condition = json!({"type": kind, "status": "True", "reason": reason, "message": "", "lastTransitionTime": now});
    json!({"op": "add", "path": "/status/conditions/-", "value": condition})
}

impl World {
    /// Records the verdicts, and replaces each claim that is handed over.
    pub async fn follow_claims(self: Arc<Self>) {
        let (mut claims, mut starts) = (pin!(self.api.watch_claims()), pace(STARTS_A_SECOND, Duration::from_secs(1)));
        let (mut waiting, mut tasks, mut tries) = (VecDeque::new(), JoinSet::new(), JoinSet::new());
        loop {
            tokio::select! {
                Some(claim) = claims.next() => {
                    if !claim["metadata"]["labels"]["nodedrift.dev/trial"].is_null() {
                        continue;
                    }
                    self.verdicts.see(&claim);
                    let Some(seat) = self.newly_handed_over(&claim) else { continue };
                    let team = self.shape.home(seat).team;
                    let handed_over = (Instant::now(), self.name(seat));
                    self.replacements.lock().entry(team.clone()).or_default().handed_over.push(handed_over);
                    tasks.spawn(self.clone().mark_drifted(seat));
                    if fleet::is_serial(&team) {
                        tasks.spawn(self.clone().insist(seat));
                    } else {
                        waiting.push_back(seat);
                    }
                }
                _ = starts.tick() => {
                    if let Some(seat) = waiting.pop_front() {
                        tries.spawn(self.clone().cure(seat));
                    }
                }
                Some(tried) = tries.join_next() => waiting.extend(tried.expect("a panic aborts").err()),
            }
        }
    }

    fn newly_handed_over(&self, claim: &Value) -> Option<usize> {
        let (name, hash) = (name_of(claim), &claim["metadata"]["annotations"][POOL_HASH]);
        let seat = fleet::seat_of(name);
        (hash == "nodedrift-handoff" && self.name(seat) == name && self.take(seat)).then_some(seat)
    }

    /// False if the seat is being replaced already.
    pub fn take(&self, seat: usize) -> bool {
        !std::mem::replace(&mut self.seats.lock()[seat].is_being_replaced, true)
    }

    async fn set_conditions(&self, claim: &str, changes: Value) {
        self.api.patch(paths::CLAIMS, &format!("{claim}/status"), changes).await;
    }

    async fn mark_drifted(self: Arc<Self>, seat: usize) {
        self.set_conditions(&self.name(seat), json!([add_condition("Drifted", "NodePoolDrifted")])).await;
    }

    /// Whether neither a shut gate nor a hold keeps Karpenter from the node. It does not count against an open one.
    async fn may_take(&self, seat: usize) -> bool {
        if !self.heeds_gates.load(Ordering::Relaxed) {
            return true;
        }
        let (pool, node) = (self.shape.home(seat).pool, self.name(seat));
        let (pool, node) = tokio::join!(self.api.get(paths::POOLS, &pool), self.api.get(paths::NODES, &node));
        let mut budgets = pool["spec"]["disruption"]["budgets"].as_array().into_iter().flatten();
        !budgets.any(|budget| *budget == json!({"nodes": "0", "reasons": ["Drifted"]}))
            && node["metadata"]["annotations"][DO_NOT_DISRUPT].is_null()
    }

    async fn insist(self: Arc<Self>, seat: usize) {
        while self.clone().cure(seat).await.is_err() {
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// The error is the seat, to be tried again.
    async fn cure(self: Arc<Self>, seat: usize) -> Result<(), usize> {
        if !self.may_take(seat).await {
            return Err(seat);
        }
        let team = self.shape.home(seat).team;
        self.replacements.lock().entry(team.clone()).or_default().started.push(Instant::now());
        self.clone().replace(seat, "Drifted").await;
        let mut replacements = self.replacements.lock();
        let replacements = replacements.entry(team).or_default();
        replacements.done.push(Instant::now());
        replacements.last_seat = Some(seat);
        Ok(())
    }

    /// Where we time the next start, no watch may miss one. Elsewhere that only delays one node, and batches are far cheaper.
    async fn move_pods(&self, seat: usize, machine: u32) {
        let old: Vec<_> = self.pods_in(seat).map(|(key, _)| key).collect();
        let is_timed = fleet::is_serial(&self.shape.home(seat).team);
        for keys in old.chunks(if is_timed { 1 } else { usize::MAX }) {
            self.etcd.delete(keys.iter().cloned()).await;
        }
        self.seats.lock()[seat].machine = machine;
        let new = self.pods_in(seat);
        if is_timed { self.etcd.put_each(new).await } else { self.etcd.put(new).await }
    }

    pub(super) async fn replace(self: Arc<Self>, seat: usize, reason: &str) {
        let (api, old, next) = (&self.api, self.name(seat), self.seats.lock()[seat].machine + 1);
        let new = self.machine(seat, &fleet::name(seat, next));
        let taints = json!([{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]);
        api.patch(paths::NODES, &old, json!({"spec": {"taints": taints}})).await;
        self.set_conditions(&old, json!([add_condition("DisruptionReason", reason)])).await;
        api.create(paths::CLAIMS, new.claim).await;

        sleep(NODE_TIME / 3).await;
        self.azure.put_vm(&new.name, &self.image);
        let mut status = new.status;
        (status["nodeName"], status["conditions"]) =
            (Value::Null, json!([add_condition("Launched", "Launched")["value"]]));
        api.patch(paths::CLAIMS, &format!("{}/status", new.name), json!({"status": status})).await;

        sleep(NODE_TIME / 3).await;
        api.create(paths::NODES, new.node).await;
        let named = json!({"op": "add", "path": "/status/nodeName", "value": new.name});
        self.set_conditions(&new.name, json!([named, add_condition("Registered", "Registered")])).await;
        self.set_conditions(&new.name, json!([add_condition("Initialized", "Initialized")])).await;
        api.delete(paths::CLAIMS, &old).await;
        tokio::join!(self.move_pods(seat, next), sleep(NODE_TIME / 3));
        api.delete(paths::NODES, &old).await;
        api.patch(paths::CLAIMS, &old, json!({"metadata": {"finalizers": null}})).await;
        self.seats.lock()[seat].is_being_replaced = false;
    }
}
