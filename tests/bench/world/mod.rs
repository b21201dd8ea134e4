//! The simulated fleet: its objects, and the kubelets and the Karpenter that keep changing them.
//!
//! A **seat** is a place for one node. It keeps its pool and its pods while the machine in it is replaced.

mod activity;
mod etcd;
pub mod fleet;
mod karpenter;
mod pods;
mod verdicts;

use std::{collections::HashMap, sync::atomic::AtomicBool, time::Instant};

use nodedrift_testkit::{AKS, Api, Cluster, Machine, cloud::Azure, linger, paths};
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::{etcd::Etcd, verdicts::Verdicts};
pub use self::{fleet::Shape, verdicts::CONDITION};

pub struct World {
    pub api: Api,
    pub azure: Azure,
    pub etcd: Etcd,
    pub shape: Shape,
    pub image: String,
    pub verdicts: Verdicts,
    /// When each hand-off was seen, and when its node was done, by policy.
    pub replacements: Mutex<HashMap<String, Replacements>>,
    /// Whether the policies have gates, which Karpenter must then look at.
    pub heeds_gates: AtomicBool,
    kubelet: String,
    seats: Mutex<Vec<Seat>>,
    /// Objects as the API server completes them, for those that go straight into etcd.
    samples: Samples,
}

#[derive(Clone, Default)]
pub struct Replacements {
    pub handed_over: Vec<(Instant, String)>,
    /// When Karpenter found that no gate and no hold stood in the way.
    pub started: Vec<Instant>,
    pub done: Vec<Instant>,
    pub last_seat: Option<usize>,
}

#[derive(Clone, Default)]
struct Seat {
    machine: u32,
    is_being_replaced: bool,
}

struct Samples {
    claim: Value,
    node: Value,
    pod: Value,
}

/// The metadata that only the API server writes.
fn as_stored(mut object: Value, sample: &Value) -> Value {
    for field in ["creationTimestamp", "generation", "managedFields"] {
        object["metadata"][field] = sample["metadata"][field].clone();
    }
    object["metadata"]["uid"] = format!("{:032x}", fastrand::u128(..)).into();
    object
}

async fn add_templates_and_policies(api: &Api, shape: Shape, image: &str) {
    for class in shape.names(|home| home.class) {
        api.add_class(AKS, &class, json!({"osDiskSizeGB": 128})).await;
        api.publish_image(&class, image).await;
    }
    for home in shape.homes() {
        api.create(paths::POOLS, fleet::pool(&home)).await;
    }
    for team in shape.names(|home| home.team) {
        api.add_policy(&team, json!({"selector": {"matchLabels": {"team": team}}, "action": "Observe"})).await;
    }
}

impl World {
    pub async fn new(cluster: &Cluster, shape: Shape) -> Self {
        let (api, azure) = (cluster.api.clone(), Azure::start().await);
        azure.state().page_size = 1_000;
        let image = azure.publish(Azure::COMMUNITY, "202511.07.0");
        add_templates_and_policies(&api, shape, &image).await;
        // Every claim gets the sample's times, and one from the same second as its class would be Unknown.
        linger(2.0).await;
        fleet::machine("sample", &shape.home(0), &cluster.version).image(&image).launch(&api).await;
        let samples = Samples {
            claim: api.get(paths::CLAIMS, "sample").await,
            node: api.get(paths::NODES, "sample").await,
            pod: pods::sample(&api).await,
        };
        for collection in [paths::CLAIMS, paths::NODES, paths::PODS] {
            api.delete(collection, "sample").await;
        }
        api.patch(paths::CLAIMS, "sample", json!({"metadata": {"finalizers": null}})).await;
        Self {
            etcd: Etcd::new(cluster.plane.etcd_port),
            verdicts: Verdicts::default(),
            replacements: Mutex::default(),
            heeds_gates: AtomicBool::default(),
            kubelet: cluster.version.clone(),
            seats: Mutex::new(vec![Seat::default(); shape.seats()]),
            api,
            azure,
            shape,
            image,
            samples,
        }
    }

    /// The name of the seat's claim, and of its Node.
    pub fn name(&self, seat: usize) -> String {
        fleet::name(seat, self.seats.lock()[seat].machine)
    }

    fn machine(&self, seat: usize, name: &str) -> Machine {
        let provider_id = format!("azure://{}/virtualMachines/{name}", Azure::COMPUTE);
        fleet::machine(name, &self.shape.home(seat), &self.kubelet).image(&self.image).provider_id(&provider_id)
    }

    pub async fn populate(&self) {
        let seats = 0..self.shape.seats();
        let nodes = seats.clone().map(|seat| {
            let name = self.name(seat);
            self.azure.put_vm(&name, &self.image);
            (format!("minions/{name}"), as_stored(self.machine(seat, &name).node, &self.samples.node))
        });
        self.etcd.put(nodes).await;
        self.etcd.put(seats.flat_map(|seat| self.pods_in(seat))).await;
        self.reset_claims().await;
    }

    /// Makes every claim as it was before nodedrift was installed.
    pub async fn reset_claims(&self) {
        let claims = (0..self.shape.seats()).map(|seat| {
            let Machine { name, mut claim, mut status, .. } = self.machine(seat, &self.name(seat));
            status["conditions"] = self.samples.claim["status"]["conditions"].clone();
            (claim["spec"], claim["status"]) = (self.samples.claim["spec"].clone(), status);
            claim["spec"]["nodeClassRef"]["name"] = self.shape.home(seat).class.into();
            (format!("karpenter.sh/nodeclaims/{name}"), as_stored(claim, &self.samples.claim))
        });
        self.etcd.put_each(claims).await;
    }

    /// Has one of the seat's applications crash.
    pub async fn crash(&self, seat: usize) {
        let (key, mut pod) = self.pods_in(seat).last().expect("the nodes have pods");
        let (status, state) = (&mut pod["status"], json!({"waiting": {"reason": "CrashLoopBackOff"}}));
        (status["conditions"], status["containerStatuses"][0]["state"]) = (json!([]), state);
        status["containerStatuses"][0]["restartCount"] = 3.into();
        self.etcd.delete(std::iter::once(key.clone())).await;
        self.etcd.put(std::iter::once((key, pod))).await;
    }

    pub fn pods_in(&self, seat: usize) -> impl Iterator<Item = (String, Value)> {
        let node = self.name(seat);
        // So that the statuses of the serial policies grow large too.
        let crowding = if fleet::is_serial(&self.shape.home(seat).team) { 4 } else { 1 };
        (0..self.shape.pods_per_node * crowding).map(move |place| {
            let (key, pod) = pods::pod(&self.samples.pod, self.shape, seat, place, &node);
            (key, as_stored(pod, &self.samples.pod))
        })
    }
}
