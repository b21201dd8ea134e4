//! What goes on in any fleet: heartbeats, the pools' usage, and nodes that come and go.

use std::{sync::Arc, time::Duration};

use nodedrift_testkit::paths;
use serde_json::json;
use tokio::{
    task::JoinSet,
    time::{Interval, MissedTickBehavior, interval},
};

use super::{World, fleet::CLASSES};

/// Ticks `count` times in each period.
pub(super) fn pace(count: usize, period: Duration) -> Interval {
    let mut ticks = interval(period / u32::try_from(count).expect("it is a fleet"));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    ticks
}

impl World {
    /// A kubelet posts its status every five minutes when nothing changes.
    pub async fn send_heartbeats(self: Arc<Self>) {
        let mut ticks = pace(self.shape.nodes, Duration::from_mins(5));
        for seat in (0..self.shape.nodes).cycle() {
            ticks.tick().await;
            let now = format!("{:.0}", jiff::Timestamp::now());
            let beat = json!([{"op": "add", "path": "/status/conditions/0/lastHeartbeatTime", "value": now}]);
            // The Node may just have gone.
            self.api.try_patch(paths::NODES, &format!("{}/status", self.name(seat)), &beat).await.ok();
        }
    }

    /// Karpenter counts what each pool uses, in its status.
    pub async fn update_pools(self: Arc<Self>) {
        let pools = self.shape.names(|home| home.pool);
        let mut ticks = pace(pools.len(), Duration::from_secs(30));
        for (count, pool) in pools.iter().cycle().enumerate() {
            ticks.tick().await;
            let status = json!({"status": {"resources": {"cpu": count.to_string(), "nodes": "25"}}});
            self.api.try_patch(paths::POOLS, &format!("{pool}/status"), &status).await.ok();
        }
    }

    /// Replaces one node in a hundred each minute. It spares the first class, whose nodes are used to time reactions.
    pub async fn churn(self: Arc<Self>) {
        let (mut ticks, mut replacements) = (pace(self.shape.nodes / 100, Duration::from_mins(1)), JoinSet::new());
        let mut seats: Vec<_> = (0..self.shape.nodes).filter(|seat| seat % CLASSES != 0).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut seats);
        for seat in seats.into_iter().cycle().filter(|seat| self.take(*seat)) {
            replacements.spawn(self.clone().replace(seat, "Underutilized"));
            ticks.tick().await;
        }
    }
}
