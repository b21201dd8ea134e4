//! A cluster in memory: JSON objects, a clock, and the engine's writes applied to them.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{GroupKind, decode};
use nodedrift_engine::{
    act::{
        conditions::{self, DriftedOwner},
        publish, revisions, stamp, vault,
    },
    detect::{Grace, Judgements, Verdict, judge},
    model::{
        profile::Profiles,
        spec::{Key, Schema},
    },
    observe::{
        ControllerConfigMap, Feed, FeedState, Policy, SeenBy, Sightings, Snapshot, Turns,
        timeline::Generation,
        vault::{Keying, Vault},
    },
    value::ServerVersion,
    write::{Op, Purpose, Target, Write},
};
use serde_json::{Value, json};

use crate::workload::Workload;

pub type Kind = (&'static str, &'static str);

pub const AKS: Kind = ("karpenter.azure.com", "AKSNodeClass");
pub const EC2: Kind = ("karpenter.k8s.aws", "EC2NodeClass");
pub const HCLOUD: Kind = ("karpenter.hetzner.cloud", "HCloudNodeClass");
pub const GCE: Kind = ("karpenter.k8s.gcp", "GCENodeClass");
pub const OCI: Kind = ("oci.oraclecloud.com", "OCINodeClass");
pub const OCI_ZOOM: Kind = ("karpenter.k8s.oracle", "OciNodeClass");
pub const IBM: Kind = ("karpenter-ibm.sh", "IBMNodeClass");
pub const ALIBABA: Kind = ("karpenter.alibabacloud.com", "ECSNodeClass");
pub const ALIBABA_CLOUDPILOT: Kind = ("karpenter.k8s.alibabacloud", "ECSNodeClass");
pub const CLUSTER_API: Kind = ("karpenter.cluster.x-k8s.io", "ClusterAPINodeClass");
pub const EKS_AUTO: Kind = ("eks.amazonaws.com", "NodeClass");
pub const HOST: Kind = ("nodedrift.dev", "HostNodeClass");
pub const POOL: Kind = ("karpenter.sh", "NodePool");
pub const TOY: Kind = ("example.com", "ToyNodeClass");

pub const GRACE: SignedDuration = SignedDuration::from_secs(30);

pub fn feed((group, kind): Kind) -> Feed {
    Feed::Kind(GroupKind::new(group, kind))
}

pub fn condition(kind: &str, reason: &str, now: Timestamp) -> Value {
    json!({"type": kind, "status": "True", "reason": reason, "lastTransitionTime": format!("{now:.0}")})
}

pub struct World {
    pub snapshot: Snapshot,
    pub judgements: Judgements,
    pub now: Timestamp,
    pub objects: BTreeMap<(Feed, String), Value>,
    /// While false, the snapshot hears of nothing.
    running: bool,
    /// While false, the controller's reads of classes and claims get no answer.
    pub reads_answer: bool,
    /// The watch that is behind, and what it has yet to bring.
    pub late: Option<Feed>,
    unseen: Vec<(Feed, String)>,
    /// Counts every change.
    pub version: u64,
    /// How far the controller's clock is ahead of the cluster's.
    pub skew: SignedDuration,
    pub workload: Workload,
    /// Whether the hosts' agents say that they are ready as soon as they are asked.
    pub agents_prepare: bool,
    /// Every Event so far, as `REASON: MESSAGE`.
    pub events: Vec<String>,
    pub sightings: Sightings,
    pub turns: Turns,
}

impl World {
    /// With a controller running, and a server at v1.34.3.
    pub fn new() -> Self {
        let mut world = Self::before_install();
        world.start();
        world
    }

    pub fn before_install() -> Self {
        let mut snapshot = Snapshot::default();
        snapshot.server = ServerVersion::settled("v1.34.3".parse().unwrap());
        let now = "2026-03-02T12:00:00Z".parse().unwrap();
        Self {
            snapshot,
            judgements: Judgements::default(),
            now,
            objects: BTreeMap::new(),
            running: false,
            reads_answer: true,
            late: None,
            unseen: Vec::new(),
            version: 0,
            skew: SignedDuration::ZERO,
            workload: Workload::default(),
            agents_prepare: true,
            events: Vec::new(),
            sightings: Sightings::default(),
            turns: Turns::default(),
        }
    }

    pub fn stop(&mut self) {
        self.running = false;
    }

    /// A new process, which knows only what the cluster has stored.
    pub fn start(&mut self) {
        let old = std::mem::take(&mut self.snapshot);
        let new = &mut self.snapshot;
        (new.profiles, new.schemas, new.server, new.settings) = (old.profiles, old.schemas, old.server, old.settings);
        new.clouds.access = old.clouds.access;
        new.keying = Keying::Proposed(Key([self.version.to_le_bytes()[0]; 32]));
        new.feeds = Self::feeds().into_iter().map(|feed| (feed, FeedState::Live)).collect();
        (self.running, self.judgements) = (true, Judgements::default());
        (self.sightings, self.turns, self.late) = (Sightings::default(), Turns::default(), None);
        self.update(Feed::Secret, "nodedrift", |_| {});
        if let (Keying::Proposed(key), vault) = (self.snapshot.keying.clone(), self.snapshot.vault.clone()) {
            self.apply(&vault::store_key(vault.as_ref(), &key));
        }
        self.relist();
    }

    /// What a command sees, which has no key.
    pub fn as_command(&self) -> Self {
        let mut world = Self::before_install();
        (world.objects, world.now, world.running) = (self.objects.clone(), self.now, true);
        world.objects.retain(|(feed, _), _| *feed != Feed::Secret);
        (world.snapshot.profiles, world.snapshot.schemas) =
            (self.snapshot.profiles.clone(), self.snapshot.schemas.clone());
        world.snapshot.feeds = self.snapshot.feeds.clone();
        world.snapshot.feeds.remove(&Feed::Secret);
        world.relist();
        world.judge();
        world
    }

    pub fn feeds() -> Vec<Feed> {
        static KINDS: LazyLock<Vec<Feed>> = LazyLock::new(|| {
            Profiles::default().iter().map(|profile| Feed::Kind(profile.group_kind())).chain([feed(TOY)]).collect()
        });
        let fixed = [Feed::Claims, Feed::Nodes, Feed::Policies, Feed::Revisions, Feed::ConfigMap, Feed::Secret];
        fixed.into_iter().chain(KINDS.iter().cloned()).collect()
    }

    pub fn relist(&mut self) {
        for key in self.objects.keys().cloned().collect::<Vec<_>>() {
            self.show(&key, SeenBy::List);
        }
    }

    pub fn catch_up(&mut self) {
        self.late = None;
        for key in std::mem::take(&mut self.unseen) {
            self.show(&key, SeenBy::Watch);
        }
        self.read();
    }

    pub fn set_schema(&mut self, (group, kind): Kind, spec: &Value) {
        self.snapshot.schemas.insert(GroupKind::new(group, kind), Arc::new(Schema::new(spec)));
    }

    /// What the controller's clock says.
    pub fn clock(&self) -> Timestamp {
        self.now + self.skew
    }

    pub fn pass(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }

    fn show(&mut self, key: &(Feed, String), seen_by: SeenBy) {
        let (snapshot, name, now) = (&mut self.snapshot, key.1.as_str().into(), self.now + self.skew);
        match (&key.0, self.objects.get(key).map(Value::to_string)) {
            _ if !self.running => {}
            (feed, _) if self.late.as_ref() == Some(feed) => self.unseen.push(key.clone()),
            (Feed::Claims, Some(raw)) => _ = snapshot.put_claim(decode(&raw).unwrap(), seen_by),
            (Feed::Claims, None) => snapshot.remove_claim(&name),
            (Feed::Nodes, Some(raw)) => _ = snapshot.put_node(decode(&raw).unwrap()),
            (Feed::Nodes, None) => _ = snapshot.remove_node(&name),
            (Feed::Kind(kind), Some(raw)) => _ = snapshot.put_class(kind, &decode(&raw).unwrap(), seen_by, now),
            (Feed::Kind(kind), None) => snapshot.remove_class(&kind.named(&name), seen_by, now),
            (Feed::Policies, Some(raw)) => _ = snapshot.put_policy(Policy::read(&decode(&raw).unwrap())),
            (Feed::Policies, None) => _ = snapshot.remove_policy(&name),
            (Feed::Revisions, Some(raw)) => _ = snapshot.put_revision(decode(&raw).unwrap()),
            (Feed::Revisions, None) => _ = snapshot.revisions.remove(&name),
            (Feed::Pods | Feed::PodBudgets | Feed::Complaints, _) => unreachable!("the workload has these"),
            (Feed::Secret, Some(raw)) => snapshot.put_vault(Vault::read(decode(&raw).unwrap())),
            (Feed::Secret, None) => snapshot.vault = None,
            (Feed::ConfigMap, raw) => {
                snapshot.config_map = raw.map(|raw| ControllerConfigMap::read(decode(&raw).unwrap()));
            }
        }
    }

    /// The reads by which the controller orders launches and edits.
    fn read(&mut self) {
        let claims = self.snapshot.claims_version;
        for history in self.snapshot.classes.values_mut() {
            let Some(meta) = history.current.as_ref().map(|current| &current.meta) else { continue };
            let generation = Generation { uid: meta.uid.clone(), number: meta.generation };
            history.timeline.began_by(&generation, claims);
            history.timeline.lasted_until(&generation, claims);
        }
    }

    /// Null if there is none.
    pub fn get(&self, feed: Feed, name: &str) -> &Value {
        self.objects.get(&(feed, name.to_owned())).unwrap_or(&Value::Null)
    }

    pub fn names(&self, feed: &Feed) -> Vec<String> {
        self.objects.keys().filter(|(of, _)| of == feed).map(|(_, name)| name.clone()).collect()
    }

    /// Changes or creates an object, and keeps its metadata as the API server would.
    pub fn update(&mut self, feed: Feed, name: &str, change: impl FnOnce(&mut Value)) {
        self.version += 1;
        let metadata = json!({"name": name, "uid": format!("uid-{}", self.version), "creationTimestamp": format!("{:.0}", self.now), "generation": 0});
        let key = (feed, name.to_owned());
        let object =
            self.objects.entry(key.clone()).or_insert_with(|| json!({"apiVersion": "v1", "metadata": metadata}));
        let spec = object["spec"].clone();
        change(object);
        let edited = object["spec"] != spec;
        object["metadata"]["generation"] =
            (object["metadata"]["generation"].as_i64().unwrap_or(0) + i64::from(edited)).into();
        // Only versions of one resource have an order, so those of classes are far from those of claims.
        let offset = if matches!(key.0, Feed::Kind(_)) { 1 << 40 } else { 0 };
        object["metadata"]["resourceVersion"] = (self.version + offset).to_string().into();
        self.show(&key, SeenBy::Watch);
        if self.running && self.reads_answer && self.late.is_none() {
            self.read();
        }
    }

    pub fn merge(&mut self, feed: Feed, name: &str, patch: &Value) {
        self.update(feed, name, |object| json_patch::merge(object, patch));
    }

    pub fn delete(&mut self, feed: Feed, name: &str) {
        let key = (feed, name.to_owned());
        self.objects.remove(&key);
        self.show(&key, SeenBy::Watch);
    }

    /// Patches the class `default` as a user would, which moves that user's `managedFields` time.
    pub fn touch(&mut self, kind: Kind, patch: &Value) {
        let mut patch = patch.clone();
        patch["metadata"]["managedFields"] =
            json!([{"manager": "kubectl", "operation": "Update", "time": self.now, "fieldsV1": {"f:spec": {}}}]);
        self.merge(feed(kind), "default", &patch);
    }

    /// Creates the class `default`, or merges fields into its spec.
    pub fn edit(&mut self, kind: Kind, spec: &Value) {
        self.touch(kind, &json!({"spec": spec}));
    }

    /// Sets the status of the class `default`, with `ready` True for its generation.
    pub fn publish(&mut self, kind: Kind, ready: &str, status: &Value) {
        let (mut ready, mut status) = (condition(ready, ready, self.now), status.clone());
        ready["observedGeneration"] = self.get(feed(kind), "default")["metadata"]["generation"].clone();
        status["conditions"] = json!([ready]);
        self.merge(feed(kind), "default", &json!({"status": status}));
    }

    /// A launched claim of the class `default`, with `extra` merged in, and its Ready amd64 Node.
    pub fn launch(&mut self, name: &str, (group, kind): Kind, extra: &Value) {
        let status =
            json!({"nodeInfo": {"kubeletVersion": "v1.34.3"}, "conditions": [condition("Ready", "", self.now)]});
        self.merge(Feed::Nodes, name, &json!({"status": status}));
        let mut claim = json!({
            "metadata": {"labels": {"kubernetes.io/arch": "amd64"}},
            "spec": {"nodeClassRef": {"group": group, "kind": kind, "name": "default"}},
            "status": {"nodeName": name, "conditions": (["Launched", "Initialized"].map(|kind| condition(kind, kind, self.now)))},
        });
        json_patch::merge(&mut claim, extra);
        self.merge(Feed::Claims, name, &claim);
    }

    /// A class `default` with this spec, and one settled claim `a`.
    pub fn with(kind: Kind, spec: &Value, claim: &Value) -> Self {
        let mut world = Self::new();
        world.edit(kind, spec);
        world.launch("a", kind, claim);
        world.reconcile();
        world.pass(60);
        world
    }

    pub fn set_kubelet(&mut self, node: &str, version: &str) {
        self.merge(Feed::Nodes, node, &json!({"status": {"nodeInfo": {"kubeletVersion": version}}}));
    }

    pub fn annotate(&mut self, feed: Feed, name: &str, annotations: &Value) {
        self.merge(feed, name, &json!({"metadata": {"annotations": annotations}}));
    }

    pub fn policy(&mut self, spec: &Value) {
        self.merge(Feed::Policies, "prod", &json!({"spec": spec}));
    }

    /// A policy with no gate, and with no canary unless `spec` has one or steps: for tests of the rest of the pace.
    pub fn plain_policy(&mut self, spec: &Value) {
        let rollout = &spec["rollout"];
        let canary = (rollout["canary"].is_null() && rollout["steps"].is_null()).then(|| json!({"nodes": 0}));
        self.policy(&json!({"action": "Remediate", "karpenter": {"gate": false}, "rollout": {"canary": canary}}));
        self.policy(spec);
    }

    /// Sets or removes a condition of a claim, as Karpenter would.
    pub fn set_condition(&mut self, claim: &str, kind: &str, reason: Option<&str>) {
        let now = self.now;
        self.update(Feed::Claims, claim, |claim| {
            let conditions = claim["status"]["conditions"].as_array_mut().unwrap();
            conditions.retain(|condition| condition["type"] != kind);
            conditions.extend(reason.map(|reason| condition(kind, reason, now)));
        });
    }

    /// Returns whether the API server would have taken it.
    pub fn apply(&mut self, write: &Write) -> bool {
        let (feed, name) = match &write.target {
            Target::Claim(name) => (Feed::Claims, &**name),
            Target::Node(name) => (Feed::Nodes, &**name),
            Target::Pool(name) => (feed(POOL), &**name),
            Target::Policy(name) => (Feed::Policies, &**name),
            Target::Revision(name) => (Feed::Revisions, &**name),
            Target::ConfigMap => (Feed::ConfigMap, "nodedrift"),
            Target::Secret => (Feed::Secret, "nodedrift"),
            Target::Class { class, .. } => (Feed::Kind(class.group_kind()), &*class.name),
            Target::Pod { .. } => return false,
        };
        let version = &self.get(feed.clone(), name)["metadata"]["resourceVersion"];
        match &write.op {
            Op::Create(object) if version.is_null() => self.merge(feed, name, object),
            Op::Merge(patch) if json!(patch)["metadata"]["resourceVersion"] == *version => {
                self.merge(feed, name, &json!(patch));
            }
            Op::Sensitive(patch) if patch.expose()["metadata"]["resourceVersion"] == *version => {
                self.merge(feed, name, patch.expose());
            }
            Op::Patch(patch) | Op::PatchStatus(patch) if self.passes_guard(&feed, name, patch) => {
                self.update(feed, name, |object| json_patch::patch(object, patch).unwrap());
            }
            Op::PatchLedger(text, _) => {
                return self
                    .apply(&Write { op: Op::PatchStatus(serde_json::from_str(text).unwrap()), ..write.clone() });
            }
            Op::Delete { version: wanted } if *version == *wanted.to_string() => self.delete(feed, name),
            _ => return false,
        }
        self.events.extend(write.events.iter().map(|event| format!("{}: {}", event.reason, event.message)));
        true
    }

    fn passes_guard(&self, feed: &Feed, name: &str, patch: &json_patch::Patch) -> bool {
        let (object, guard) = (self.get(feed.clone(), name), &json!(patch)[0]);
        match guard["op"].as_str() {
            Some("test") => json_patch::patch(&mut object.clone(), patch).is_ok(),
            _ => guard["value"] == object["metadata"]["resourceVersion"],
        }
    }

    pub fn judge(&mut self) {
        let (snapshot, earlier) = (&self.snapshot, std::mem::take(&mut self.judgements));
        let judged = snapshot.claims.iter().filter(|(_, claim)| !claim.meta.deleting).filter_map(|(name, claim)| {
            Some((name.clone(), judge(snapshot, claim, earlier.get(name), Grace::For(GRACE), self.clock())?))
        });
        self.judgements = judged.collect();
    }

    /// Does what the controller does short of rollouts, and returns how many conditions it wrote.
    pub fn reconcile(&mut self) -> usize {
        let mut conditions = 0;
        for _ in 0..10 {
            self.snapshot.reseal_the_rest();
            self.judge();
            let snapshot = &self.snapshot;
            let upkeep = revisions::upkeep(snapshot, self.clock(), GRACE);
            let claims = snapshot.claims.iter().filter_map(|(name, claim)| {
                let drifted = DriftedOwner::on(snapshot, claim);
                stamp::write(snapshot, claim)
                    .or_else(|| conditions::write(claim, self.judgements.get(name), drifted, self.clock()))
            });
            let writes: Vec<_> =
                upkeep.writes.into_iter().chain(claims).chain(publish(snapshot, "nodedrift")).collect();
            for (class, revision) in &upkeep.forget {
                self.snapshot.forget_revision(class, revision);
            }
            let applied: Vec<_> = writes.iter().filter(|write| self.apply(write)).collect();
            if writes.is_empty() || (applied.is_empty() && self.late.is_some()) {
                return conditions;
            }
            conditions += applied.iter().filter(|write| write.purpose == Purpose::Condition).count();
        }
        panic!("the controller never comes to rest");
    }

    /// The claim's recorded verdict, once the controller has come to rest.
    pub fn verdict(&mut self, claim: &str) -> Verdict {
        self.reconcile();
        Verdict::recorded(self.snapshot.claim(claim).unwrap()).unwrap()
    }

    pub fn reason(&mut self, claim: &str) -> String {
        self.verdict(claim).reason().to_owned()
    }

    /// As [`Self::verdict`], once any grace period is over.
    pub fn lasting(&mut self, claim: &str) -> Verdict {
        self.reconcile();
        self.pass(31);
        self.verdict(claim)
    }

    /// The findings as the message has them.
    pub fn findings(&mut self, claim: &str) -> Vec<String> {
        self.verdict(claim).findings.iter().map(ToString::to_string).collect()
    }
}
