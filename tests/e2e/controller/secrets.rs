//! Values that nobody marked as sensitive, in everything that we write and print.

use nodedrift_testkit::{AKS, Cluster, Controller, eventually, holds, paths};
use serde_json::{Value, json};

use crate::{TOY, assert_has, cluster};

const SECRET: &str = "planted";

fn spec(number: u32) -> Value {
    let secret = format!("{SECRET}{number}");
    json!({
        "headers": {"Authorization": format!("Bearer {secret}")}, "args": ["--token", secret, format!("--join={secret}")],
        "source": format!("https://example.com/a.vhd?sig={secret}"), "adminPwd": secret, "luks": {"key": secret},
        "machine": format!("m{number}.large"), "placement": if number == 1 { "spread" } else { "packed" },
    })
}

async fn toys() -> Cluster {
    let cluster = cluster().await;
    cluster.install_crds(vec![TOY.crd(&json!({"placement": {"type": "string", "enum": ["spread", "packed"]}}))]).await;
    cluster.add_class(TOY, "default", spec(1)).await;
    cluster.machine("old", TOY, "default").launch(&cluster).await;
    cluster
}

async fn stored(cluster: &Cluster, collections: &[&str]) -> String {
    let mut text = String::new();
    for collection in collections {
        text += &json!(cluster.list(collection).await).to_string();
    }
    text
}

async fn printed(cluster: &Cluster, controller: &Controller) -> String {
    let mut text = controller.log();
    for command in [&["explain", "old"][..], &["status", "-o", "json"], &["history", "toynodeclass/default"]] {
        text += &cluster.cli(command).await.exits(0);
    }
    text
}

#[tokio::test]
async fn an_unknown_kind_shows_only_what_is_known_to_be_harmless() {
    let cluster = toys().await;
    let controller = cluster.launcher().env([("RUST_LOG".to_owned(), "trace".to_owned())]).start().await;
    cluster.in_sync("old").await;
    let edit = cluster.file("class.json", TOY.object("default", &spec(2)).to_string());
    let mut seen = cluster.cli(&["plan", "-f", &edit, "-o", "json"]).await.exits(1);

    cluster.edit_class(TOY, "default", spec(2)).await;
    let message = cluster.verdict("old", "True", "NodeClassDrift").await;
    let readable = [r#"machine is "m1.large", expected "m2.large""#, r#"placement is "spread", expected "packed""#];
    assert_has(&message, &[&readable[..], &["adminPwd changed", "args[1] changed", "luks.key changed"]].concat());
    cluster.quiet().await;
    seen += &stored(&cluster, &[paths::CLAIMS, paths::EVENTS, paths::REVISIONS, paths::CONFIG_MAPS]).await;
    seen += &printed(&cluster, &controller).await;
    seen += &cluster.cli(&["rollback", "toynodeclass/default"]).await.fails();
    assert!(!seen.contains(SECRET), "{seen}");
}

#[tokio::test]
async fn a_number_a_key_and_a_line_that_lost_its_indentation_are_never_shown() {
    const TOKEN: &str = "ghp_16C7e42F292c6912E7710c838347Ae178B4a";
    let cluster = toys().await;
    let controller = cluster.launcher().start().await;
    cluster.in_sync("old").await;
    let added = json!({"adminPassword": 48_392_071, "users": {TOKEN: "admin"}});
    let edit = cluster.file("class.json", TOY.object("default", &added).to_string());
    let mut seen = cluster.cli(&["plan", "-f", &edit]).await.exits(1);
    cluster.edit_class(TOY, "default", added).await;
    cluster.verdict_saying("old", "True", "NodeClassDrift", "adminPassword changed").await;
    cluster.quiet().await;
    seen += &stored(&cluster, &[paths::CLAIMS, paths::EVENTS, paths::REVISIONS, paths::CONFIG_MAPS]).await;
    seen += &printed(&cluster, &controller).await;

    let head = "apiVersion: nodedrift.dev/v1alpha1\nkind: HostNodeClass\nmetadata: {name: a}\nspec:\n  kubernetesVersion: |\n    a\n";
    let lines = [format!("curl -u me {TOKEN} -H Accept: text"), format!("export KEY={TOKEN}"), format!("{TOKEN}: a")];
    for (line, indent) in lines.iter().flat_map(|line| ["", "  ", "   "].map(|indent| (line, indent))) {
        for text in [format!("{head}{indent}{line}\n"), format!("{head}{indent}{line}\n{indent}{line}\n")] {
            seen += &cluster.cli(&["plan", "-f", &cluster.file("class.yaml", text)]).await.fails();
        }
    }
    assert_has(&seen, &["has a line of a text lost its indentation?"]);
    assert!(!seen.contains("48392071") && !seen.contains(&TOKEN[4..20]), "{seen}");
}

#[tokio::test]
async fn revisions_that_hold_a_secret_are_scrubbed_and_no_node_drifts() {
    let cluster = toys().await;
    let lax = "{group: example.com, kind: ToyNodeClass, harmless: [headers.*, args, adminPwd, luks.key]}";
    let profiles = cluster.file("profiles/toy.yaml", lax);
    let controller = cluster.launcher().set("PROFILES", profiles.trim_end_matches("toy.yaml")).start().await;
    cluster.in_sync("old").await;
    cluster.edit_class(TOY, "default", spec(2)).await;
    cluster.verdict_saying("old", "True", "NodeClassDrift", SECRET).await;
    cluster.quiet().await;
    cluster.machine("new", TOY, "default").launch(&cluster).await;
    cluster.in_sync("new").await;
    cluster.quiet().await;
    controller.stop().await;
    let count = async || cluster.list(paths::REVISIONS).await.len();
    let (before, verdict) = (count().await, cluster.get(paths::CLAIMS, "new").await["status"].take());
    assert!(stored(&cluster, &[paths::REVISIONS]).await.contains(SECRET));

    let controller = cluster.launcher().start().await;
    eventually(async || {
        let text = stored(&cluster, &[paths::REVISIONS, paths::CLAIMS]).await;
        holds(!text.contains(SECRET) && count().await == before, text)
    })
    .await;
    assert_has(&cluster.verdict("old", "True", "NodeClassDrift").await, &["adminPwd changed", "spread"]);
    cluster.quiet().await;
    assert_eq!(cluster.get(paths::CLAIMS, "new").await["status"], verdict);
    assert!(!printed(&cluster, &controller).await.contains(SECRET));
}

#[tokio::test]
async fn text_from_the_cluster_cannot_act_on_a_terminal_through_the_log() {
    let cluster = cluster().await;
    cluster.add_class(AKS, "default", json!({})).await;
    cluster.machine("a", AKS, "default").launch(&cluster).await;
    cluster.annotate(paths::CLAIMS, "a", json!({"nodedrift.dev/marked": "x\u{9b}2J\u{202e}\u{7f}y"})).await;
    for format in ["text", "json"] {
        // A dry run logs the Event that it would record.
        let controller = cluster.launcher().set("DRY_RUN", "true").set("LOG_FORMAT", format).start().await;
        eventually(async || holds(controller.log().contains("ManualDrift"), controller.log())).await;
        let log = controller.log();
        assert!(!log.contains(['\u{9b}', '\u{202e}', '\u{7f}']) && log.contains("2J"), "{log}");
        assert!(format == "text" || log.lines().all(|line| line.parse::<Value>().is_ok()), "{log}");
    }
}
