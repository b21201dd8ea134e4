//! Edits and churn under seeded faults. `make soak` runs more rounds.
//!
//! Each edit of the class `moving` is to a new value, so a claim is clean until the edit after its
//! launch and drifted for good after that. That is all the checker needs to know.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fastrand::Rng;
use futures::StreamExt;
use nodedrift_testkit::{
    AKS, Cluster, Controller, HCLOUD, Link, Machine, Proxy,
    cloud::{Azure, Fault, Hetzner},
    condition, eventually, holds,
    karpenter::Karpenter,
    linger, name_of, paths,
};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::{OURS, cluster};

const FAULTS: usize = 9;
/// The first so many faults can keep the controller from seeing a launch, or from recording it.
const BLINDING: usize = 6;

/// What is true, written down before it is made so.
#[derive(Default)]
struct Truth {
    generation: u32,
    /// Of each claim of `moving`.
    launched_at: BTreeMap<String, u32>,
    /// From a blinding fault until the recovery: the claims that were stamped before it.
    stamped_before_fault: Option<BTreeSet<String>>,
    /// Claims whose launch an earlier fault could have hidden.
    hidden: BTreeSet<String>,
    seen_drifted: BTreeSet<String>,
    violations: Vec<String>,
}

impl Truth {
    /// `None` for Karpenter's claims, whose drift is another test's subject.
    fn is_drifted(&self, name: &str) -> Option<bool> {
        match name.split('-').next()? {
            "clean" => Some(false),
            "stale" => Some(true),
            _ => Some(*self.launched_at.get(name)? < self.generation),
        }
    }

    fn may_be_missed(&self, name: &str) -> bool {
        self.hidden.contains(name) || self.stamped_before_fault.as_ref().is_some_and(|stamped| !stamped.contains(name))
    }

    fn check(&mut self, claim: &Value) {
        let (name, ours) = (name_of(claim), condition(claim, OURS));
        let Some(is_drifted) = self.is_drifted(name) else { return };
        let says_drifted = ours["status"] == "True";
        let others = claim["metadata"]["annotations"]["example.com/theirs"] == "kept"
            && (ours.is_null() || condition(claim, "Registered")["status"] == "True");
        let broken = [
            (says_drifted && !is_drifted, "a clean node is marked drifted"),
            (!says_drifted && self.seen_drifted.contains(name), "a finding is lost"),
            (
                ours["reason"] == "BaselineUnknown" && !self.may_be_missed(name),
                "a launch in plain sight is not settled",
            ),
            (!others, "somebody else's annotation or condition is changed"),
        ];
        self.violations.extend(
            broken.iter().filter(|(broken, _)| *broken).map(|(_, promise)| format!("{promise}: {name} {ours}")),
        );
        self.seen_drifted.extend(says_drifted.then(|| name.to_owned()));
    }
}

fn is_stamped(claim: &Value) -> bool {
    claim["metadata"]["annotations"]["nodedrift.dev/nodeclass-hash"].is_string()
}

struct Replica {
    controller: Controller,
    proxy: Proxy,
    /// Resident KiB when it was ready.
    at_start: u32,
}

struct Bed {
    rng: Rng,
    truth: Arc<Mutex<Truth>>,
    replicas: Vec<Replica>,
    karpenter: Karpenter,
    azure: Azure,
    hetzner: Hetzner,
    cluster: Cluster,
}

impl Bed {
    async fn replica(&self) -> Replica {
        let proxy = Proxy::to(self.cluster.plane.port).await;
        let controller =
            self.cluster.launcher().through(proxy.port).env(self.azure.env()).env(self.hetzner.env()).start().await;
        Replica { at_start: controller.memory("RssAnon"), controller, proxy }
    }

    async fn launch(&self, machine: Machine) {
        machine.annotation("example.com/theirs", "kept").launch(&self.cluster).await;
    }

    async fn populate(&self) {
        let cluster = &self.cluster;
        cluster.add_class(AKS, "steady", json!({})).await;
        cluster.add_class(AKS, "moving", json!({"osDiskSizeGB": 100})).await;
        cluster.add_class(HCLOUD, "steady", crate::cloud::hetzner::class()).await;
        for (name, version) in [("stale-vm", "1.0.0"), ("clean-vm", "2.0.0"), ("clean-newest", "2.0.0")] {
            let image = self.azure.publish(Azure::COMMUNITY, version);
            self.launch(
                cluster.machine(name, AKS, "steady").provider_id(&self.azure.put_vm(name, &image)).image(&image),
            )
            .await;
        }
        for (id, name) in [(1, "clean-server"), (2, "stale-server")] {
            self.launch(cluster.machine(name, HCLOUD, "steady").provider_id(&self.hetzner.add_server(id))).await;
        }
        self.hetzner.change(2, "/public_net/firewalls", json!([]));
        self.launch(cluster.machine("stale-kubelet", AKS, "steady").kubelet(&cluster.old_version())).await;
        self.karpenter.add_pool("pool", 4).await;
        cluster.add_policy("prod", json!({"selector": {"matchLabels": {"karpenter.sh/nodepool": "pool"}}, "action": "Remediate", "rollout": {"maxUnavailable": 2, "canary": {"nodes": 0}}})).await;
    }

    /// In a second of its own: a launch within moments of an edit may rightly be Unknown.
    async fn edit_moving(&self) {
        let next_second = || linger(1.01 - f32::from(jiff::Zoned::now().millisecond()) / 1_000.0);
        next_second().await;
        let mut truth = self.truth.lock().await;
        truth.generation += 1;
        self.cluster.edit_class(AKS, "moving", json!({"osDiskSizeGB": 100 + truth.generation})).await;
        drop(truth);
        next_second().await;
    }

    async fn launch_moving(&self) -> String {
        let mut truth = self.truth.lock().await;
        let (name, generation) = (format!("moving-{}", truth.launched_at.len()), truth.generation);
        truth.launched_at.insert(name.clone(), generation);
        self.launch(self.cluster.machine(&name, AKS, "moving")).await;
        name
    }

    async fn churn(&mut self) {
        for _ in 0..self.rng.usize(2..5) {
            let (cluster, number) = (&self.cluster, self.rng.u32(..));
            match self.rng.u8(..7) {
                0 | 1 => self.edit_moving().await,
                2 => drop(cluster.edit_class(AKS, "steady", json!({"tags": {"round": number.to_string()}})).await),
                3 => self.karpenter.edit_class("pool", number % 3 + 1).await,
                _ => {
                    let launched = self.truth.lock().await.launched_at.len();
                    if launched > 6 {
                        let old = format!("moving-{}", self.rng.usize(..launched));
                        for collection in [paths::CLAIMS, paths::NODES] {
                            cluster.try_delete(collection, &old).await.ok();
                        }
                    }
                    self.launch_moving().await;
                }
            }
            linger(self.rng.f32()).await;
        }
    }

    /// From now until [`Self::recover`], a claim that has no stamp yet may end up Unknown.
    async fn excuse_launches(&self) {
        let claims = self.cluster.list(paths::CLAIMS).await;
        let stamped = claims.iter().filter(|claim| is_stamped(claim)).map(|claim| name_of(claim).to_owned());
        self.truth.lock().await.stamped_before_fault.get_or_insert(stamped.collect());
    }

    /// Waits until the leader shows that it sees launches and edits again. Later launches have no excuse.
    async fn recover(&self) {
        if self.truth.lock().await.stamped_before_fault.is_none() {
            return;
        }
        let probe = self.launch_moving().await;
        self.cluster.until(paths::CLAIMS, &probe, is_stamped).await;
        self.edit_moving().await;
        self.cluster.verdict(&probe, "True", "NodeClassDrift").await;

        let (claims, mut truth) = (self.cluster.list(paths::CLAIMS).await, self.truth.lock().await);
        let names = claims.iter().map(name_of).chain(truth.launched_at.keys().map(String::as_str));
        truth.hidden = names.filter(|name| truth.may_be_missed(name)).map(str::to_owned).collect();
        truth.stamped_before_fault = None;
    }

    async fn fault(&mut self, which: usize) {
        if which < BLINDING {
            self.excuse_launches().await;
        } else {
            self.recover().await;
        }
        let leader = usize::from(self.replicas[1].controller.leads().await);
        match which {
            0 => {
                self.replicas[leader].controller.kill();
                self.churn().await;
                self.replicas[leader] = self.replica().await;
            }
            1 => self.replicas[leader].proxy.set(Link::Cut),
            2 => self.replicas[leader].proxy.set(Link::Stalled),
            3 => self.cluster.plane.restart("kube-apiserver").await,
            4 => {
                // With a new watch cache and no history in etcd, no watch can resume.
                self.replicas.iter().for_each(|replica| replica.proxy.set(Link::Stalled));
                self.churn().await;
                self.cluster.plane.compact().await;
                self.cluster.plane.restart("kube-apiserver").await;
            }
            5 => {
                self.cluster
                    .deny_writes(
                        "*",
                        &["nodeclaims", "nodeclaims/status", "controllerrevisions", "driftpolicies/status"],
                    )
                    .await;
            }
            6 => self.cluster.delete(paths::REVISIONS, "").await,
            7 => self.azure.expire_tokens(),
            _ => {
                let faults =
                    [Fault::Throttle(2), Fault::Hang, Fault::Empty, Fault::Broken, Fault::Error(500, "InternalError")];
                self.azure.state().fault = self.rng.choice(faults.clone());
                self.hetzner.state().fault = self.rng.choice(faults);
            }
        }
        self.churn().await;
        linger(self.rng.f32() * if which <= 2 { 18.0 } else { 3.0 }).await;

        if which == 5 {
            self.cluster.allow_writes().await;
        }
        self.replicas.iter().for_each(|replica| replica.proxy.set(Link::Up));
        self.azure.state().fault = None;
        self.hetzner.state().fault = None;
        self.churn().await;
    }

    /// Waits until every verdict is the true one, or is Unknown for a launch that a fault could have hidden.
    async fn settled(&self) -> BTreeMap<String, Value> {
        eventually(async || {
            let (claims, truth) = (self.cluster.try_list(paths::CLAIMS).await?, self.truth.lock().await);
            let verdicts = claims.iter().map(|claim| {
                let (name, ours) = (name_of(claim), condition(claim, OURS));
                let wanted = if truth.is_drifted(name) == Some(true) { "True" } else { "False" };
                let missed = ours["reason"] == "BaselineUnknown" && truth.may_be_missed(name);
                holds(is_stamped(claim) && (ours["status"] == wanted || missed), format_args!("{name} is {ours}"))
                    .map(|()| (name.to_owned(), ours["reason"].clone()))
            });
            verdicts.collect()
        })
        .await
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("it is a number"))
}

#[tokio::test]
async fn no_verdict_is_wrong_under_faults() {
    let (seed, rounds) = (setting("NODEDRIFT_SEED", 1), setting("NODEDRIFT_ROUNDS", FAULTS as u64));
    println!("seed {seed}, {rounds} rounds");
    let (cluster, azure, hetzner) = (cluster().await, Azure::start().await, Hetzner::start().await);
    let truth = Arc::new(Mutex::new(Truth::default()));
    let (checker, mut claims) = (truth.clone(), cluster.watch_claims().boxed());
    let watch = tokio::spawn(async move {
        while let Some(claim) = claims.next().await {
            checker.lock().await.check(&claim);
        }
    });
    let mut bed = Bed {
        rng: Rng::with_seed(seed),
        truth,
        replicas: Vec::new(),
        karpenter: Karpenter::stand_in(&cluster),
        azure,
        hetzner,
        cluster,
    };
    bed.populate().await;
    bed.replicas = vec![bed.replica().await, bed.replica().await];
    bed.settled().await;
    // Whatever the seed, there is a rollout for `maxUnavailable` to bound.
    bed.karpenter.edit_class("pool", 1).await;

    let mut deck = Vec::new();
    for round in 0..rounds {
        if deck.is_empty() {
            deck.extend(0..FAULTS);
            bed.rng.shuffle(&mut deck);
        }
        let which = deck.pop().unwrap();
        bed.fault(which).await;
        let resident: Vec<_> = bed.replicas.iter().map(|replica| replica.controller.memory("RssAnon")).collect();
        println!("round {round}: fault {which}, {resident:?} KiB, {} replaced", bed.karpenter.world().disrupted.len());
        assert_eq!(bed.truth.lock().await.violations, [""; 0], "seed {seed}");
        assert!(bed.karpenter.world().most_at_once <= 2, "seed {seed}: maxUnavailable");
        assert!(
            bed.replicas.iter().zip(resident).all(|(replica, now)| now < replica.at_start + 12 * 1_024),
            "seed {seed}: memory grows"
        );
    }
    // A later edit makes even an unsettled launch drifted, so end with one on each side of the last edit.
    bed.recover().await;
    bed.launch_moving().await;
    bed.edit_moving().await;
    bed.launch_moving().await;
    bed.settled().await;
    bed.cluster.quiet().await;
    let verdicts = bed.settled().await;
    assert!(bed.karpenter.world().disrupted.len() >= 4, "seed {seed}: the pool did not roll");
    assert!(bed.karpenter.world().most_at_once <= 2, "seed {seed}: maxUnavailable");
    assert!(!watch.is_finished() && bed.truth.lock().await.seen_drifted.contains("stale-vm"), "the checker is blind");
    watch.abort();
    assert_eq!(bed.truth.lock().await.violations, [""; 0], "seed {seed}");

    // A fresh run: no conditions, and a new process.
    for replica in bed.replicas.drain(..) {
        replica.controller.stop().await;
    }
    for claim in bed.cluster.list(paths::CLAIMS).await {
        let others: Vec<_> = claim["status"]["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|c| c["type"] != OURS && c["type"] != "Drifted")
            .collect();
        bed.cluster
            .patch(paths::CLAIMS, &format!("{}/status", name_of(&claim)), json!({"status": {"conditions": others}}))
            .await;
    }
    let _fresh = bed.replica().await;
    assert_eq!(bed.settled().await, verdicts, "seed {seed}");
}
