//! The way back from a bad edit: with one command, or with none.

use nodedrift_testkit::{
    Cluster, KWOK, Workload, eventually, holds,
    karpenter::{Ailment, SMALL},
    linger, paths,
};
use serde_json::{Value, json};

use super::Bed;
use crate::{BINARY, assert_has};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Bad {
    Pool,
    Class,
    Both,
}

impl Bed {
    /// Three nodes under the default policy, with this `onFailure`.
    async fn on_failure(what: &str) -> Self {
        let cluster = Cluster::start(BINARY, &[&format!("rollback.enabled={}", what == "Rollback")]).await;
        let mut bed = Self::dynamic_on(cluster, SMALL, json!({}), Workload::deployment("web", 3), 3).await;
        if what == "Rollback" {
            bed.controller.terminate().await;
            bed.controller = bed.cluster.launcher().set("ROLLBACK", "true").start().await;
        }
        bed.karpenter.world().fatal_label = Some("edit");
        bed.cluster.add_policy("prod", json!({"action": "Remediate", "rollout": {"onFailure": what}})).await;
        bed.policy_is("Gated", "GateInPlace").await;
        bed
    }

    async fn make_bad(&self, bad: Bad) {
        self.cluster.cli(&["pause", "prod"]).await.exits(0);
        if bad != Bad::Pool {
            self.karpenter.edit_class("general", 1).await;
        }
        if bad != Bad::Class {
            self.karpenter.relabel_pool("general").await;
        }
        self.cluster.cli(&["resume", "prod"]).await.exits(0);
    }

    async fn class_is_bad(&self) -> bool {
        self.cluster.get(&KWOK.path(), "general").await["spec"]["nodeRegistrationDelay"] != "0s"
    }

    /// Meanwhile does what a provider would: keeps the class Ready, and launches what it says.
    async fn with_provider(&self, work: impl Future<Output = ()>) {
        let provider = async {
            let mut seen = Value::Null;
            loop {
                let generation = self.cluster.get(&KWOK.path(), "general").await["metadata"]["generation"].take();
                if std::mem::replace(&mut seen, generation) != seen {
                    let is_bad = self.class_is_bad().await;
                    self.karpenter.world().new_nodes_ail = is_bad.then_some(Ailment::Crashing);
                    self.cluster.publish(KWOK, "general", "Ready", json!({})).await;
                }
                linger(0.2).await;
            }
        };
        tokio::select! { () = Box::pin(work) => {}, () = provider => {} }
    }

    async fn has_lost_one_and_all_is_ready(&self) {
        self.cluster.ready_pods("web", 3).await;
        let now = self.karpenter.settled("general", 3).await;
        assert_eq!(self.claims.iter().filter(|claim| !now.contains(claim)).count(), 1);
        assert!(!self.class_is_bad().await);
        assert_eq!(self.karpenter.world().disrupted.len(), 2);
    }

    async fn is_reverted(&self) {
        let has_ended = |policy: &Value| {
            policy["status"]["phase"] == "Done"
                && policy["status"]["rollout"]["history"].to_string().contains("Reverted")
        };
        self.cluster.until(paths::POLICIES, "prod", |policy| policy["status"]["rollout"]["undone"].is_object()).await;
        self.cluster.until(paths::POLICIES, "prod", has_ended).await;
    }
}

async fn one_command_turns_back(bad: Bad) {
    const COMMAND: [&str; 7] = ["rollback", "prod", "--apply", "--yes", "--wait", "--timeout", "4m"];
    let bed = Bed::on_failure("Halt").await;
    bed.with_provider(async {
        bed.make_bad(bad).await;
        bed.policy_is("Halted", "CanaryFailed").await;
        assert_has(&bed.cluster.cli(&COMMAND[..3]).await.fails(), &["nothing was changed", "--yes"]);
        assert_has(&bed.cluster.cli(&COMMAND).await.exits(0), &["/general rolled back", "the rollback is complete"]);
        let pods = bed.cluster.list(paths::PODS).await;
        assert_eq!(pods.iter().filter(|pod| nodedrift_testkit::is_true(pod, "Ready")).count(), 3);
        bed.has_lost_one_and_all_is_ready().await;
        for subject in ["prod", if bad == Bad::Class { "kwoknodeclass/general" } else { "nodepool/general" }] {
            let again = bed.cluster.cli(&["rollback", subject, "--apply", "--yes"]).await;
            assert_eq!(
                (again.code, &*again.stdout, again.stderr.contains("nothing to do")),
                (0, "", true),
                "{again:?}"
            );
        }
    })
    .await;
}

#[tokio::test]
async fn one_command_turns_back_a_pool() {
    one_command_turns_back(Bad::Pool).await;
}

#[tokio::test]
async fn one_command_turns_back_a_class() {
    one_command_turns_back(Bad::Class).await;
}

#[tokio::test]
async fn one_command_turns_back_both() {
    one_command_turns_back(Bad::Both).await;
}

#[tokio::test]
async fn the_controller_turns_back_a_class() {
    let bed = Bed::on_failure("Rollback").await;
    bed.with_provider(async {
        bed.make_bad(Bad::Class).await;
        bed.is_reverted().await;
        bed.has_lost_one_and_all_is_ready().await;
    })
    .await;
}

#[tokio::test]
async fn the_controller_turns_back_a_pool_once_however_often_a_sync_brings_the_edit_back() {
    let bed = Bed::on_failure("Rollback").await;
    bed.make_bad(Bad::Pool).await;
    bed.is_reverted().await;
    bed.has_lost_one_and_all_is_ready().await;

    bed.karpenter.relabel_pool("general").await;
    bed.policy_is("Halted", "ChangeReturned").await;
    bed.karpenter.has_looked().await;
    let pool = bed.cluster.get(paths::POOLS, "general").await;
    assert_eq!(pool["spec"]["template"]["metadata"]["labels"]["edit"], "1");
    bed.has_lost_one_and_all_is_ready().await;
}

#[tokio::test]
async fn a_controller_that_is_killed_between_two_patches_leaves_the_rest_to_the_next() {
    let bed = Bed::on_failure("Rollback").await;
    let cluster = &bed.cluster;
    bed.with_provider(async {
        cluster.deny_writes(KWOK.group, &[KWOK.plural]).await;
        bed.make_bad(Bad::Both).await;
        cluster
            .until(paths::POOLS, "general", |it| it["metadata"]["annotations"]["nodedrift.dev/rolled-back"].is_string())
            .await;
        assert!(bed.class_is_bad().await);
    })
    .await;
    let Bed { mut controller, cluster, karpenter, claims } = bed;
    controller.kill();
    cluster.allow_writes().await;
    let bed = Bed { controller: cluster.launcher().set("ROLLBACK", "true").start().await, cluster, karpenter, claims };
    bed.with_provider(async {
        bed.is_reverted().await;
        bed.has_lost_one_and_all_is_ready().await;
    })
    .await;
}

#[tokio::test]
async fn a_policy_that_asks_for_more_than_the_chart_allows_is_not_valid() {
    let bed = Bed::new(1).await;
    bed.remediate(json!({"onFailure": "Rollback"})).await;
    assert_has(&bed.policy_is("Valid", "InvalidPolicy").await.to_string(), &["needs the chart's rollback.enabled"]);
}

#[tokio::test]
async fn a_halted_pool_that_consolidates_loses_no_good_node() {
    let web = Workload::deployment("web", 8).millicores(900);
    let bed = Bed::dynamic(SMALL, json!({"disruption": {"consolidateAfter": "10s"}}), web, 4).await;
    let Bed { cluster, karpenter, .. } = &bed;
    cluster.add_policy("prod", json!({"action": "Remediate"})).await;
    bed.policy_is("Gated", "GateInPlace").await;
    karpenter.world().fatal_label = Some("edit");
    karpenter.relabel_pool("general").await;
    bed.policy_is("Halted", "CanaryFailed").await;
    let before = karpenter.settled("general", 4).await;

    // One pod on each of two good nodes, which would then fit on one.
    for claim in &before[..2] {
        let (node, pods) = (cluster.node_of(claim).await, cluster.list(paths::PODS).await);
        let pod = pods.iter().find(|pod| pod["spec"]["nodeName"] == *node).unwrap();
        let cheap = json!({"controller.kubernetes.io/pod-deletion-cost": "-1"});
        cluster.annotate(paths::PODS, nodedrift_testkit::name_of(pod), cheap).await;
    }
    cluster.scale("web", 4).await;
    eventually(async || holds(bed.budgets().await.to_string().contains("Underutilized"), bed.budgets().await)).await;
    for _ in 0..3 {
        karpenter.has_considered_consolidation().await;
    }
    assert!(karpenter.world().disrupted_as("Underutilized").is_empty(), "{:?}", karpenter.world());

    // The same fleet does consolidate once the halt has ended.
    cluster.cli(&["rollback", "prod", "--apply", "--yes"]).await.exits(0);
    karpenter.until(|world| !world.disrupted_as("Underutilized").is_empty()).await;
}
