//! The chart's defaults and `{action: Remediate}` hold a bad edit to one node of five, also beside a sync that resets
//! the pool's budgets, and with the controller killed. Then a good edit completes.

use std::time::Duration;

use nodedrift_testkit::{
    KWOK, condition,
    karpenter::{DO_NOT_DISRUPT, Karpenter, SMALL},
    linger, paths,
};
use serde_json::{Value, json};

use super::Bed;
use crate::assert_has;

const BAD: &str = "bad";

fn is_open(pool: &Value) -> bool {
    pool["spec"]["disruption"]["budgets"][1]["nodes"] == "1"
}

impl Bed {
    /// Five nodes under the shortest policy that remediates. Pods crash on a node with the label [`BAD`].
    async fn with_defaults() -> Self {
        let bed = Self::with_web(5, json!({})).await;
        bed.karpenter.world().fatal_label = Some(BAD);
        bed.cluster.add_policy("prod", json!({"action": "Remediate"})).await;
        bed.policy_is("Gated", "GateInPlace").await;
        bed
    }

    async fn label_pool(&self, labels: Value) {
        self.karpenter.edit_pool("general", json!({"template": {"metadata": {"labels": labels}}})).await;
    }

    /// Gives Karpenter two more looks, and checks that four of the first nodes still serve.
    async fn has_lost_one(&self) {
        self.karpenter.disrupts(1).await;
        self.karpenter.has_looked().await;
        let now = self.karpenter.settled("general", 5).await;
        assert_eq!(self.claims.iter().filter(|claim| now.contains(claim)).count(), 4, "{:?}", self.karpenter.world());
        self.cluster.ready_pods("web", 4).await;
    }

    /// Runs a controller until it has seen what became of the bad edit.
    async fn halts(&self) {
        let controller = self.cluster.launcher().start().await;
        self.policy_is("Halted", "CanaryFailed").await;
        self.has_lost_one().await;
        controller.stop().await;
    }

    /// Starts the controller again, and waits until the edit that is now in the pool has reached every node.
    async fn completes(&self) {
        self.edit_rollout(json!({"canary": {"soak": "1s"}})).await;
        let _controller = self.cluster.launcher().start().await;
        self.cluster.cli(&["resume", "prod"]).await.exits(0);
        self.cluster.cli(&["wait", "--rollout", "--timeout", "10m"]).await.exits(0);
        for claim in self.karpenter.settled("general", 5).await {
            assert_eq!(self.cluster.get(paths::CLAIMS, &claim).await["metadata"]["labels"]["good"], "1");
        }
        self.cluster.ready_pods("web", 5).await;
        assert_eq!(self.karpenter.world().most_at_once, 1);
        self.held_nodes_become(&[]).await;
    }
}

async fn beside_a_sync(flags: &[&str]) {
    let mut bed = Bed::with_defaults().await;
    bed.controller.terminate().await;
    let mut controller = bed.cluster.launcher().start().await;
    let commit = |label: Option<&str>| {
        let mut pool = Karpenter::dynamic_pool("general", KWOK, SMALL);
        if let Some(label) = label {
            pool["spec"]["template"]["metadata"]["labels"][label] = "1".into();
        }
        // Whole, or a sync under way would read half of it.
        let (draft, file) = (bed.cluster.file("draft.json", pool.to_string()), bed.cluster.dir().join("pool.json"));
        std::fs::rename(draft, &file).unwrap();
        file.display().to_string()
    };
    let file = commit(None);
    let sync = async {
        loop {
            bed.cluster.kubectl(&[&["apply", "-f", &file], flags].concat()).await.exits(0);
            linger(2.0).await;
        }
    };
    let story = async {
        let gated = condition(&bed.policy_is("Gated", "GateContested").await, "Gated");
        assert_has(gated["message"].as_str().unwrap(), &["NodePool/general", r#"{nodes: "0", reasons: [Drifted]}"#]);
        linger(8.0).await;
        commit(Some(BAD));
        bed.policy_is("Halted", "CanaryFailed").await;
        bed.has_lost_one().await;

        // From here on the pool has no gate at all.
        controller.kill();
        bed.has_lost_one().await;
        assert_eq!(bed.budgets().await, json!([{"nodes": "100%"}]));
        commit(Some("good"));
        bed.cluster.until(paths::POOLS, "general", |pool| pool["spec"].to_string().contains("good")).await;
        bed.completes().await;
    };
    tokio::select! { () = sync => {}, () = story => {} }
}

#[tokio::test]
async fn beside_a_client_side_apply_every_two_seconds() {
    beside_a_sync(&[]).await;
}

#[tokio::test]
async fn beside_a_forced_server_side_apply_every_two_seconds() {
    beside_a_sync(&["--server-side", "--force-conflicts"]).await;
}

#[tokio::test]
async fn killed_before_the_edit() {
    let mut bed = Bed::with_defaults().await;
    bed.controller.kill();
    bed.label_pool(json!({BAD: "1"})).await;
    bed.karpenter.has_looked().await;
    assert_eq!(bed.karpenter.world().disrupted, [""; 0]);
    bed.label_pool(json!({BAD: null, "good": "1"})).await;
    bed.completes().await;
}

/// Nothing but the hand-off is drifted to Karpenter when the gate opens.
#[tokio::test]
async fn killed_with_the_gate_open_for_an_edit_of_the_class() {
    let mut bed = Bed::with_defaults().await;
    bed.karpenter.set_frozen(true);
    bed.edit_class().await;
    bed.cluster.until(paths::POOLS, "general", is_open).await;
    bed.controller.kill();
    bed.label_pool(json!({BAD: "1"})).await;
    bed.karpenter.set_frozen(false);
    bed.has_lost_one().await;

    // Nobody has held the new node, so only the gate's deadline keeps it.
    linger(90.0).await;
    let disrupted = bed.karpenter.world().disrupted.clone();
    bed.label_pool(json!({BAD: null, "good": "1"})).await;
    bed.karpenter.has_looked().await;
    assert_eq!(bed.karpenter.world().disrupted, disrupted);

    // The node whose pod crashes is the next edit's canary.
    let controller = bed.cluster.launcher().start().await;
    bed.soaking().await;
    assert!(!bed.claims.contains(&bed.karpenter.world().disrupted[1]));
    controller.stop().await;
    bed.completes().await;
}

#[tokio::test]
async fn killed_with_the_gate_open_for_the_bad_edit() {
    let mut bed = Bed::with_defaults().await;
    bed.label_pool(json!({BAD: "1"})).await;
    bed.cluster.until(paths::POOLS, "general", is_open).await;
    bed.controller.kill();
    bed.has_lost_one().await;
    bed.halts().await;
    bed.label_pool(json!({BAD: null, "good": "1"})).await;
    bed.completes().await;
}

#[tokio::test]
async fn a_karpenter_that_learns_of_holds_late_takes_the_chosen_node() {
    let bed = Bed::with_defaults().await;
    bed.karpenter.world().hold_lag = Duration::from_secs(15);
    bed.karpenter.relabel_pool("general").await;
    let status = bed.status_until(|status| status["inProgress"] == 1).await;
    bed.soaking().await;
    assert_eq!(json!(bed.karpenter.world().disrupted), json!([status["rollout"]["slots"][0]["claim"]]));
}

#[tokio::test]
async fn a_hold_by_hand_on_top_of_ours_is_refused_with_the_command_that_lasts() {
    let bed = Bed::with_defaults().await;
    bed.karpenter.set_frozen(true);
    bed.edit_class().await;
    bed.cluster.until(paths::POOLS, "general", is_open).await;
    let node = bed.held_nodes().await.remove(0);
    let annotate = async |change: &str| bed.cluster.kubectl(&["annotate", "--overwrite", "node", &node, change]).await;
    let refusal = annotate(&format!("{DO_NOT_DISRUPT}=true")).await;
    assert_eq!(refusal.code, 1);
    assert_has(&refusal.stderr, &[&format!("kubectl annotate node {node} nodedrift.dev/held-")]);
    annotate("team=payments").await.exits(0);
    annotate("nodedrift.dev/held-").await.exits(0);
    annotate(&format!("{DO_NOT_DISRUPT}=true")).await.exits(0);

    bed.cluster.delete(paths::POLICIES, "prod").await;
    bed.held_nodes_become(std::slice::from_ref(&node)).await;
}
