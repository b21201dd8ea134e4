//! What an operator is told during a rollout. Every report is a view of one object, so they agree.

use nodedrift_testkit::{Process, eventually, holds, paths};
use serde_json::{Value, json};

use super::{Bed, policy};
use crate::assert_has;

impl Bed {
    /// Under the default policy, which has halted on a bad edit of the pool.
    async fn halted(nodes: usize) -> Self {
        let bed = Self::with_web(nodes, json!({})).await;
        bed.cluster.add_policy("prod", json!({"action": "Remediate"})).await;
        bed.policy_is("Gated", "GateInPlace").await;
        bed.karpenter.world().fatal_label = Some("edit");
        bed.karpenter.relabel_pool("general").await;
        bed.policy_is("Halted", "CanaryFailed").await;
        bed.karpenter.settled("general", nodes).await;
        bed
    }

    async fn roll_back(&self) {
        let patch = self.cluster.file("rollback.json", self.cluster.cli(&["rollback", "prod"]).await.exits(0));
        self.cluster.kubectl(&["patch", "nodepool", "general", "--type=merge", "--patch-file", &patch]).await.exits(0);
    }

    /// Waits until the command prints every part, on either stream.
    async fn says(&self, arguments: &[&str], parts: &[&str]) {
        eventually(async || {
            let output = self.cluster.cli(arguments).await;
            let text = output.stdout + &output.stderr;
            holds(parts.iter().all(|part| text.contains(part)), format_args!("not all of {parts:?} in:\n{text}"))
        })
        .await;
    }

    async fn json(&self, arguments: &[&str]) -> Value {
        self.cluster.cli(&[arguments, &["-o", "json"]].concat()).await.exits(0).parse().unwrap()
    }

    async fn has_events(&self, parts: &[&str]) {
        eventually(async || {
            let events = self.cluster.kubectl(&["events", "--for", "driftpolicy/prod"]).await.exits(0);
            holds(parts.iter().all(|part| events.contains(part)), events)
        })
        .await;
    }
}

#[tokio::test]
async fn a_halt_is_one_story_from_the_edit_to_the_way_back() {
    let bed = Bed::halted(3).await;
    let cluster = &bed.cluster;
    let watch = Process::spawn(&mut cluster.nodedrift(&["status", "--watch"]), cluster.dir().join("watch.log"));
    assert_has(&cluster.kubectl(&["get", "driftpolicy"]).await.exits(0), &["PHASE", "STEP", "DONE", "Halted"]);

    cluster.scale("web", 5).await;
    bed.karpenter.settled("general", 5).await;
    eventually(async || {
        let status = bed.json(&["status"]).await;
        let bad = status["items"].as_array().unwrap().iter().filter(|item| item["haltedChange"] == true);
        holds(bad.count() == 3, status)
    })
    .await;
    bed.says(&["status"], &["runs the halted change"]).await;
    bed.explains("prod", &["Phase:      Halted", "general: edit of template.metadata.labels.edit", "At fault:"]).await;

    bed.roll_back().await;
    let again = cluster.cli(&["rollback", "prod"]).await;
    assert_has(&again.stderr, &["nothing to do"]);
    assert_eq!(again.exits(0).trim(), "{}");
    cluster.cli(&["wait", "--rollout", "--timeout", "5m"]).await.exits(0);
    cluster.ready_pods("web", 5).await;
    let now = bed.karpenter.settled("general", 5).await;
    assert_eq!(bed.claims.iter().filter(|claim| !now.contains(claim)).count(), 1);

    let history = bed.json(&["history", "prod"]).await["items"].take();
    let told = json!([history[0]["outcome"], history[0]["pools"], history[0]["fields"], history[1]]);
    assert_eq!(told, json!(["Reverted", ["general"], ["template.metadata.labels.edit"], null]));
    bed.has_events(&["Halted", "Reverting", "RolloutEnded"]).await;
    let log = watch.log();
    assert!(log.contains("Phase:      Reverting") && log.lines().count() < 100, "{log}");
    let said: Vec<_> = log.lines().filter_map(|line| Some(line.split_once(' ')?.1)).collect();
    assert!(said.windows(2).all(|pair| pair[0] != pair[1]), "a line that tells of no change:\n{log}");
}

#[tokio::test]
async fn a_halt_of_a_pool_of_one_outlasts_a_remade_policy_and_has_a_way_back() {
    let bed = Bed::halted(1).await;
    let cluster = &bed.cluster;
    let remade = json!({"apiVersion": "nodedrift.dev/v1alpha1", "kind": "DriftPolicy", "metadata": {"name": "prod"}, "spec": {"action": "Remediate"}});
    cluster
        .until(paths::POOLS, "general", |pool| pool["metadata"]["annotations"]["nodedrift.dev/kept"].is_string())
        .await;
    cluster.kubectl_with(&["replace", "--force", "-f", "-"], &remade.to_string()).await.exits(0);
    bed.policy_is("Halted", "CanaryFailed").await;
    bed.roll_back().await;
    bed.policy_is("InSync", "InSync").await;
    cluster.ready_pods("web", 1).await;
}

#[tokio::test]
async fn explain_gives_the_command_that_frees_a_failed_node_whose_pod_uses_up_its_budget() {
    let bed = Bed::halted(2).await;
    let cluster = &bed.cluster;
    let failed = bed.karpenter.settled("general", 2).await.into_iter().find(|it| !bed.claims.contains(it)).unwrap();
    cluster.add_pdb("web", "web", json!({"minAvailable": 2})).await;
    bed.roll_back().await;
    let patch = r#"{"spec":{"unhealthyPodEvictionPolicy":"AlwaysAllow"}}"#;
    let command = ["patch", "pdb", "web", "-n", "default", "--type=merge", "-p"];
    bed.explains(&failed, &[&format!("run `kubectl {} '{patch}'`", command.join(" "))]).await;
    cluster.kubectl(&[&command[..], &[patch]].concat()).await.exits(0);
    bed.policy_is("InSync", "InSync").await;
    cluster.ready_pods("web", 2).await;
}

#[tokio::test]
async fn a_pause_on_top_of_a_halt_is_shown_and_lifted_apart() {
    let bed = Bed::halted(2).await;
    let cluster = &bed.cluster;
    cluster.cli(&["pause", "prod", "--reason", "freeze"]).await.exits(0);
    bed.explains("prod", &["State:      Halted", "freeze"]).await;
    assert_has(&cluster.cli(&["resume", "prod"]).await.stderr, &["the halt is lifted", "remains paused", "freeze"]);
    bed.policy_is("Progressing", "Paused").await;
    bed.has_events(&["Paused", "freeze", "the halt is lifted by"]).await;
    assert_eq!(bed.karpenter.world().disrupted.len(), 1);

    assert_has(&cluster.cli(&["pause", "prod", "--until", "soon"]).await.fails(), &["neither a duration"]);
    cluster.cli(&["pause", "prod", "--until", "3s"]).await.exits(0);
    bed.policy_is("Paused", "NotPaused").await;
}

#[tokio::test]
async fn a_drain_that_is_stuck_keeps_its_row_and_names_its_culprit() {
    let bed = Bed::with_web(1, json!({})).await;
    let (cluster, node) = (&bed.cluster, bed.cluster.node_of(&bed.claims[0]).await);
    let pod = cluster.list(paths::PODS).await[0]["metadata"]["name"].as_str().unwrap().to_owned();
    cluster.patch(paths::PODS, &pod, json!({"metadata": {"finalizers": ["example.com/backup"]}})).await;
    bed.edit_class().await;
    bed.remediate(json!({"nodeTimeout": "40s"})).await;
    cluster.until(paths::CLAIMS, &bed.claims[0], |claim| claim["metadata"]["deletionTimestamp"].is_string()).await;
    bed.says(&["status", &node], &[&node, "In flight:", "(Working)"]).await;
    bed.explains("prod", &["0 of 1 node done"]).await;

    let halted = bed.policy_is("Halted", "TooManyFailures").await;
    let message = halted["status"]["rollout"]["halt"]["message"].as_str().unwrap();
    assert_has(message, &["its drain waits", &format!("pod default/{pod} has the finalizer example.com/backup")]);
    bed.explains("prod", &["0 of 1 node done"]).await;
    for arguments in [&["status"][..], &["status", &node], &["explain", "prod"]] {
        let output = cluster.cli(arguments).await.exits(0);
        assert!(output.contains(&bed.claims[0]) && !output.contains("rollback"), "{output}");
    }
}

#[tokio::test]
async fn wait_and_status_say_what_the_rollout_waits_for() {
    let bed = Bed::new(3).await;
    let cluster = &bed.cluster;
    bed.edit_class().await;
    bed.remediate(json!({"steps": [{"nodes": 1, "approval": "Manual"}]})).await;
    let wait = Process::spawn(&mut cluster.nodedrift(&["wait", "--rollout"]), cluster.dir().join("wait.log"));
    let waits_for = async |part| eventually(async || holds(wait.log().contains(part), wait.log())).await;
    waits_for("nodedrift promote prod").await;

    let last = bed.claims.iter().find(|claim| !bed.karpenter.world().disrupted.contains(claim)).unwrap();
    cluster.add_pod("db", &cluster.node_of(last).await, Some("StatefulSet"), json!([])).await;
    cluster.annotate(paths::PODS, "db", json!({"karpenter.sh/do-not-disrupt": "true"})).await;
    bed.status_until(|status| status["waiting"] == json!({"AwaitingApproval": 1, "Blocked": 1})).await;
    let (table, items) = (cluster.cli(&["status"]).await.exits(0), bed.json(&["status"]).await["items"].take());
    for reason in ["AwaitingApproval", "Blocked"] {
        let rows = table.lines().filter(|line| line.contains("NodeClassDrift") && line.contains(reason));
        let items = items.as_array().unwrap().iter().filter(|item| item["cure"]["reason"] == reason);
        assert_eq!((rows.count(), items.count()), (1, 1), "{table}");
    }

    cluster.cli(&["promote", "prod"]).await.exits(0);
    waits_for("pod default/db has karpenter.sh/do-not-disrupt").await;
    cluster.cli(&["pause", "prod", "--reason", "freeze"]).await.exits(0);
    waits_for("nodedrift resume prod").await;
}

#[tokio::test]
async fn a_policy_that_governs_nothing_is_warned_of() {
    let bed = Bed::new(1).await;
    bed.cluster.create(paths::POLICIES, policy(json!({}))).await;
    bed.cluster.add_policy("typo", json!({"selector": {"matchLabels": {"typo": "x"}}})).await;
    bed.cluster.add_policy("under", json!({"priority": -1})).await;
    for (name, why) in [("typo", "matches no"), ("under", "other policies")] {
        for arguments in [&["status"][..], &["doctor"], &["pause", name]] {
            bed.says(arguments, &[&format!("DriftPolicy/{name}"), why]).await;
        }
    }
}
