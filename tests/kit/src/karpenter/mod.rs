//! Karpenter for tests: a stand-in, or the real one with its KWOK provider when `KARPENTER_BIN` names it.
//! Either way the kubelets are ours.

pub mod instant;
mod kubelets;
pub(crate) mod real;
mod sizes;
mod snapshot;
mod stand_in;
mod world;

use std::{sync::Arc, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
pub use sizes::{LARGE, SMALL, Size};
use snapshot::{Snapshot, is_deleting};
use stand_in::StandIn;
use tokio::task::JoinSet;
pub use world::{Ailment, Release, World};

use crate::{Api, Cluster, KWOK, Kind, Process, eventually, holds, is_true, linger, name_of, paths};

pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const POOL_HASH: &str = "karpenter.sh/nodepool-hash";

pub struct Karpenter {
    world: Arc<Mutex<World>>,
    api: Api,
    real: Option<Process>,
    _tasks: JoinSet<()>,
}

impl Karpenter {
    /// The real one if `KARPENTER_BIN` is set, and else the stand-in.
    pub fn start(cluster: &Cluster) -> Self {
        Self::with(cluster, real::binary().map(|binary| real::start(cluster, binary)))
    }

    /// For tests that need a provider or a fault which the KWOK provider does not have.
    pub fn stand_in(cluster: &Cluster) -> Self {
        Self::with(cluster, None)
    }

    fn with(cluster: &Cluster, real: Option<Process>) -> Self {
        let release = if real.is_some() { real::release() } else { Release::Newest };
        let world = Arc::new(Mutex::new(World { kubelet: cluster.version.clone(), release, ..World::default() }));
        let (api, shared, mut tasks) = (cluster.api.clone(), world.clone(), JoinSet::new());
        let mut stand_in = real.is_none().then(|| StandIn::new(api.clone(), world.clone()));
        tasks.spawn(async move {
            loop {
                // A conflict or an outage only means that the next round does it.
                if let Ok(seen) = Snapshot::read(&api).await {
                    shared.lock().record(&seen.claims);
                    kubelets::round(&api, &seen, &shared).await;
                    if let Some(stand_in) = &mut stand_in {
                        stand_in.round(&seen).await.ok();
                    }
                }
                tokio::time::sleep(Duration::from_millis(150)).await;
            }
        });
        Self { world, api: cluster.api.clone(), real, _tasks: tasks }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }

    /// Has the stand-in behave like this release. A real one stays what it is. Returns the release that runs.
    pub fn prefer(&self, release: Release) -> Release {
        let mut world = self.world();
        if self.real.is_none() {
            world.release = release;
        }
        world.release
    }

    /// While frozen it does nothing, so that a test can act between a hand-off and Karpenter's next look.
    pub fn set_frozen(&self, frozen: bool) {
        match &self.real {
            Some(process) => process.set_frozen(frozen),
            None => self.world().frozen = frozen,
        }
    }

    /// A static pool, which keeps its size with no pods to schedule.
    pub fn pool(name: &str, kind: Kind, replicas: usize) -> Value {
        let mut pool = Self::dynamic_pool(name, kind, SMALL);
        pool["spec"]["replicas"] = replicas.into();
        pool
    }

    /// A pool that launches nodes of one size for pending pods. It does not consolidate until told to.
    pub fn dynamic_pool(name: &str, kind: Kind, size: Size) -> Value {
        let mut pool = crate::pool(name, kind, name);
        pool["spec"]["template"]["spec"]["requirements"] = size.requirements();
        pool
    }

    /// Makes a KWOK class and a static pool, both of this name, and returns the claims once they are initialized.
    pub async fn add_pool(&self, name: &str, replicas: usize) -> Vec<String> {
        self.add_class(name).await;
        self.api.create(paths::POOLS, Self::pool(name, KWOK, replicas)).await;
        self.settled(name, replicas).await
    }

    /// Makes a KWOK class and a dynamic pool, both of this name. `fields` are merged into the pool's spec.
    pub async fn add_dynamic_pool(&self, name: &str, size: Size, fields: Value) {
        self.add_class(name).await;
        self.api.create(paths::POOLS, Self::dynamic_pool(name, KWOK, size)).await;
        self.edit_pool(name, fields).await;
    }

    /// Merges fields into the spec.
    pub async fn edit_pool(&self, name: &str, fields: Value) {
        self.api.patch(paths::POOLS, name, json!({"spec": fields})).await;
    }

    /// An edit of the pool that Karpenter itself sees as drift.
    pub async fn relabel_pool(&self, name: &str) {
        self.edit_pool(name, json!({"template": {"metadata": {"labels": {"edit": "1"}}}})).await;
    }

    pub async fn add_class(&self, name: &str) {
        self.api.add_class(KWOK, name, json!({"nodeRegistrationDelay": "0s"})).await;
        self.api.publish(KWOK, name, "Ready", json!({})).await;
    }

    /// An edit of the class that Karpenter does not see as drift, and we do.
    pub async fn edit_class(&self, name: &str, seconds: u32) {
        self.api.edit_class(KWOK, name, json!({"nodeRegistrationDelay": format!("{seconds}s")})).await;
        self.api.publish(KWOK, name, "Ready", json!({})).await;
    }

    /// Waits until the pool has just this many claims, all initialized and staying. Returns their names, oldest first.
    pub async fn settled(&self, pool: &str, replicas: usize) -> Vec<String> {
        let path = format!("{}?labelSelector=karpenter.sh/nodepool%3D{pool}", paths::CLAIMS);
        let is_settled =
            |claim: &Value| is_true(claim, "Initialized") && !is_true(claim, "DisruptionReason") && !is_deleting(claim);
        eventually(async || {
            let mut claims = self.api.try_list(&path).await?;
            claims.sort_by_key(|claim| claim["metadata"]["creationTimestamp"].to_string());
            let states: Vec<_> = claims.iter().map(|claim| (name_of(claim), is_settled(claim))).collect();
            let is_done = claims.len() == replicas && claims.iter().all(is_settled);
            holds(is_done, format_args!("{pool} should have {replicas} settled claims: {states:?}\n{:?}", self.world()))
                .map(|()| claims.iter().map(|claim| name_of(claim).to_owned()).collect())
        })
        .await
    }

    /// Waits until this many disruptions have begun.
    pub async fn disrupts(&self, count: usize) {
        self.until(|world| world.disrupted.len() >= count).await;
    }

    pub async fn until(&self, test: impl Fn(&World) -> bool) {
        let seen = || {
            let world = self.world();
            holds(test(&world), format_args!("{world:?}"))
        };
        eventually(async || seen()).await;
    }

    /// Waits for a `DisruptionBlocked` Event on an object of this kind and name, whose message holds `text`.
    pub async fn reports_blocked(&self, kind: &str, name: &str, text: &str) {
        let fields = format!("reason%3DDisruptionBlocked,involvedObject.kind%3D{kind},involvedObject.name%3D{name}");
        eventually(async || {
            let events = self.api.try_list(&format!("/api/v1/events?fieldSelector={fields}")).await?;
            let messages: Vec<_> = events.iter().filter_map(|event| event["message"].as_str()).collect();
            holds(messages.iter().any(|message| message.contains(text)), format_args!("no {text:?} in {messages:?}"))
        })
        .await;
    }

    /// Waits out Karpenter's next look at the fleet.
    pub async fn has_looked(&self) {
        linger(if self.real.is_some() { 25.0 } else { 2.0 }).await;
    }

    /// Waits out a look, and the second thoughts that Karpenter has before it consolidates.
    pub async fn has_considered_consolidation(&self) {
        linger(if self.real.is_some() { 45.0 } else { 7.0 }).await;
    }
}
