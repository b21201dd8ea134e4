//! A cluster with the controller, Karpenter and the pool `general`, and the steps that rollout tests share.
//! The policy is always `prod`.

use nodedrift_testkit::{
    Cluster, Controller, HOST, Kind, Workload, condition, eventually, holds, is_true,
    karpenter::{DO_NOT_DISRUPT, Karpenter, SMALL, Size},
    name_of, paths,
};
use serde_json::{Value, json};

use crate::BINARY;

pub struct Bed {
    pub controller: Controller,
    pub karpenter: Karpenter,
    /// The first claims of the pool `general`, oldest first. Its class has the same name.
    pub claims: Vec<String>,
    pub cluster: Cluster,
}

/// A policy that remediates `general` at this pace, with no gate, and with no canary unless it has one or steps.
pub fn policy(mut rollout: Value) -> Value {
    if rollout["canary"].is_null() && rollout["steps"].is_null() {
        rollout["canary"] = json!({"nodes": 0});
    }
    let mut spec = json!({"selector": {"matchLabels": {"karpenter.sh/nodepool": "general"}}, "action": "Remediate"});
    (spec["rollout"], spec["karpenter"]) = (rollout, json!({"gate": false}));
    Kind { kind: "DriftPolicy", ..HOST }.object("prod", &spec)
}

/// A soak that lasts until [`Bed::end_soak`].
pub fn long_soak() -> Value {
    json!({"canary": {"soak": "1h"}})
}

/// The claim that soaks, in a policy's status.
pub fn canary_in(status: &Value) -> Option<&str> {
    status["rollout"]["slots"].as_array()?.iter().find(|slot| slot["phase"] == "Soaking")?["successor"].as_str()
}

impl Bed {
    /// With a static pool, and no pods.
    pub async fn new(nodes: usize) -> Self {
        let mut bed = Self::on(Cluster::start(BINARY, &[]).await).await;
        bed.karpenter.add_pool("general", nodes).await;
        bed.find_claims(nodes).await;
        bed
    }

    /// With a dynamic pool, and one pod of `web` on each node. `pool` is merged into its spec.
    pub async fn with_web(nodes: usize, pool: Value) -> Self {
        Self::dynamic(SMALL, pool, Workload::deployment("web", nodes), nodes).await
    }

    /// With a dynamic pool, in which `web` fills this many nodes.
    pub async fn dynamic(size: Size, pool: Value, web: Workload, nodes: usize) -> Self {
        Self::dynamic_on(Cluster::start(BINARY, &[]).await, size, pool, web, nodes).await
    }

    pub async fn dynamic_on(mut cluster: Cluster, size: Size, pool: Value, web: Workload, nodes: usize) -> Self {
        cluster.run_workloads().await;
        let mut bed = Self::on(cluster).await;
        bed.karpenter.add_dynamic_pool("general", size, pool).await;
        let pods = web.replicas();
        bed.cluster.add_workload(web).await;
        bed.cluster.ready_pods("web", pods).await;
        bed.find_claims(nodes).await;
        bed
    }

    async fn on(cluster: Cluster) -> Self {
        let (controller, karpenter) = (cluster.launcher().start().await, Karpenter::start(&cluster));
        Self { controller, karpenter, claims: Vec::new(), cluster }
    }

    async fn find_claims(&mut self, nodes: usize) {
        self.claims = self.karpenter.settled("general", nodes).await;
        for claim in &self.claims {
            self.cluster.in_sync(claim).await;
        }
    }

    /// Drifts every first claim in a way that only nodedrift sees.
    pub async fn edit_class(&self) {
        self.karpenter.edit_class("general", 1).await;
        for claim in &self.claims {
            self.cluster.verdict(claim, "True", "NodeClassDrift").await;
        }
    }

    pub async fn remediate(&self, rollout: Value) {
        self.cluster.create(paths::POLICIES, policy(rollout)).await;
    }

    pub async fn remediate_gated(&self, rollout: Value) {
        let mut policy = policy(rollout);
        policy["spec"]["karpenter"] = json!({});
        self.cluster.create(paths::POLICIES, policy).await;
        self.policy_is("Gated", "GateInPlace").await;
    }

    pub async fn edit_rollout(&self, fields: Value) {
        let mut patch = json!({});
        patch["spec"]["rollout"] = fields;
        self.cluster.patch(paths::POLICIES, "prod", patch).await;
    }

    /// Waits until the policy has a condition with this reason.
    pub async fn policy_is(&self, kind: &str, reason: &str) -> Value {
        self.cluster.until(paths::POLICIES, "prod", |policy| condition(policy, kind)["reason"] == reason).await
    }

    /// Waits until the policy's status passes a test, and returns it. A halt fails at once.
    pub async fn status_until(&self, test: impl Fn(&Value) -> bool) -> Value {
        let passes = |policy: &Value| {
            assert!(!is_true(policy, "Halted"), "{}", condition(policy, "Halted"));
            test(&policy["status"])
        };
        self.cluster.until(paths::POLICIES, "prod", passes).await["status"].take()
    }

    pub async fn waiting(&self, reason: &str, count: usize) {
        self.status_until(|status| status["waiting"][reason] == count).await;
    }

    /// Waits until this many of the first claims are replaced, and none is in progress.
    pub async fn completed(&self, count: usize) {
        self.karpenter.disrupts(count).await;
        self.status_until(|status| status["drifted"] == self.claims.len() - count && status["inProgress"] == 0).await;
    }

    /// Waits until a canary soaks, and returns its claim.
    pub async fn soaking(&self) -> String {
        self.soaking_other_than("").await
    }

    pub async fn soaking_other_than(&self, claim: &str) -> String {
        let status = self.status_until(|status| canary_in(status).is_some_and(|canary| canary != claim)).await;
        canary_in(&status).unwrap().to_owned()
    }

    /// Lets the canary pass, and waits for the rest of the rollout.
    pub async fn end_soak(&self) {
        self.edit_rollout(json!({"canary": {"soak": "1s"}})).await;
        self.status_until(|status| status["drifted"] == 0 && status["inProgress"] == 0).await;
        self.policy_is("InSync", "InSync").await;
    }

    /// Waits until every first claim has been replaced and the policy is content.
    pub async fn rolled(&self) {
        for done in 1..=self.claims.len() {
            self.karpenter.disrupts(done).await;
        }
        self.policy_is("InSync", "InSync").await;
        let now = self.karpenter.settled("general", self.claims.len()).await;
        assert!(now.iter().all(|claim| !self.claims.contains(claim)), "{now:?}");
        assert_eq!(self.karpenter.world().disrupted.len(), self.claims.len());
    }

    /// The names of the Nodes that have `do-not-disrupt`.
    pub async fn held_nodes(&self) -> Vec<String> {
        let nodes = self.cluster.list(paths::NODES).await;
        let held = nodes.iter().filter(|node| node["metadata"]["annotations"][DO_NOT_DISRUPT] == "true");
        held.map(|node| name_of(node).to_owned()).collect()
    }

    pub async fn held_nodes_become(&self, wanted: &[String]) {
        eventually(async || {
            let held = self.held_nodes().await;
            holds(held == wanted, format_args!("{held:?} are held, not {wanted:?}"))
        })
        .await;
    }

    /// Waits until `explain` of the claim holds every part.
    pub async fn explains(&self, claim: &str, parts: &[&str]) {
        eventually(async || {
            let text = self.cluster.cli(&["explain", claim]).await.exits(0);
            holds(parts.iter().all(|part| text.contains(part)), format_args!("not all of {parts:?} in:\n{text}"))
        })
        .await;
    }

    /// All that `plan` prints for this object.
    pub async fn plan(&self, object: &Value) -> String {
        let output = self.cluster.cli(&["plan", "-f", &self.cluster.file("plan.json", object.to_string())]).await;
        // 1 only says that the edit would cause drift.
        assert!(matches!(output.code, 0 | 1), "{output:?}");
        output.stdout + &output.stderr
    }

    pub async fn budgets(&self) -> Value {
        self.cluster.get(paths::POOLS, "general").await["spec"]["disruption"]["budgets"].take()
    }
}
