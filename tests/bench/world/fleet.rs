//! The fleet's layout, and its pools, claims and Nodes. They have the size that Karpenter's Azure provider gives them.

use std::collections::BTreeSet;

use nodedrift_testkit::{AKS, Machine};
use serde_json::{Value, json};

const POOLS: usize = 200;
pub const CLASSES: usize = 50;
const TEAMS: usize = 20;
/// The size that drifts a class's nodes.
pub const EDITED_DISK: u32 = 256;
const HASH: &str = "11946285714873590317";

/// A class, a pool and a policy beside the fleet, with one node.
pub const SMALL: &str = "small";
/// One more class. Each of its pools has a policy that replaces one node after the other.
const SERIAL: &str = "serial";
pub const SERIAL_POOLS: usize = 5;
const SERIAL_NODES: usize = 60;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub nodes: usize,
    pub pods_per_node: usize,
}

/// Where a seat belongs. Each team has a policy.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Home {
    pub pool: String,
    pub class: String,
    pub team: String,
}

impl Shape {
    /// The fleet's, then the small pool's, and then the serial pools'.
    pub fn seats(self) -> usize {
        self.nodes + 1 + SERIAL_NODES
    }

    pub fn home(self, seat: usize) -> Home {
        if seat < self.nodes {
            let [pool, class, team] = [("pool", POOLS), ("class", CLASSES), ("team", TEAMS)]
                .map(|(kind, count)| format!("{kind}-{}", seat % count));
            return Home { pool, class, team };
        }
        let (class, pool) = if seat == self.nodes {
            (SMALL, SMALL.to_owned())
        } else {
            (SERIAL, format!("{SERIAL}-{}", seat % SERIAL_POOLS))
        };
        Home { team: pool.clone(), class: class.to_owned(), pool }
    }

    /// One for each pool.
    pub fn homes(self) -> BTreeSet<Home> {
        (0..self.seats()).map(|seat| self.home(seat)).collect()
    }

    pub fn names(self, of: impl Fn(Home) -> String) -> BTreeSet<String> {
        self.homes().into_iter().map(of).collect()
    }
}

pub fn is_serial(team: &str) -> bool {
    team.starts_with(SERIAL)
}

pub fn name(seat: usize, machine: u32) -> String {
    format!("node-{seat:05}-{machine}")
}

/// Whether the machine is the first in its seat.
pub fn is_original(name: &str) -> bool {
    name.ends_with("-0")
}

pub fn seat_of(name: &str) -> usize {
    name.split('-').nth(1).and_then(|seat| seat.parse().ok()).expect("we named it")
}

pub fn pool(home: &Home) -> Value {
    let mut pool = nodedrift_testkit::pool(&home.pool, AKS, &home.class);
    pool["spec"]["template"]["metadata"]["labels"] = json!({"team": home.team});
    pool["metadata"]["annotations"] =
        json!({"karpenter.sh/nodepool-hash": HASH, "karpenter.sh/nodepool-hash-version": "v3"});
    pool
}

pub fn machine(name: &str, home: &Home, kubelet: &str) -> Machine {
    let zone = format!("westus2-{}", name.bytes().map(usize::from).sum::<usize>() % 3 + 1);
    let mut machine = Machine::new(name, AKS, &home.class, kubelet).pool(&home.pool).label("team", &home.team);
    machine.claim["metadata"]["finalizers"] = json!(["karpenter.sh/termination"]);
    machine = machine.label("topology.kubernetes.io/zone", &zone).label("topology.kubernetes.io/region", "westus2");
    for index in 0..26 {
        machine = machine.label(&format!("karpenter.azure.com/sku-property-{index}"), &format!("value-{index}"));
    }
    for key in ["karpenter.sh/nodepool-hash", "karpenter.azure.com/aksnodeclass-hash"] {
        machine = machine.annotation(key, HASH).annotation(&format!("{key}-version"), "v3");
    }
    let resources = json!({"cpu": "8", "memory": "32863060Ki", "pods": "110", "ephemeral-storage": "129886128Ki"});
    let requirement = |key: &str, values: Value| json!({"key": key, "operator": "In", "values": values});
    let sizes: Vec<_> = (1..=20).map(|size| format!("Standard_D{size}ds_v5")).collect();
    machine.claim["spec"]["requirements"] = json!([
        requirement("node.kubernetes.io/instance-type", sizes.into()),
        requirement("kubernetes.io/os", json!(["linux"]))
    ]);
    (machine.status["capacity"], machine.status["allocatable"]) = (resources.clone(), resources.clone());

    let images = (0..30).map(|index| {
        let repository = format!("registry.example.com/platform/component-{index}");
        json!({"names": [format!("{repository}@sha256:{index:064}"), format!("{repository}:v1.{index}.0")], "sizeBytes": 123_456_789})
    });
    let node = &mut machine.node;
    node["metadata"]["labels"]["kubernetes.io/hostname"] = name.into();
    node["status"]["images"] = images.collect();
    (node["status"]["capacity"], node["status"]["allocatable"]) = (resources.clone(), resources);
    machine
}
