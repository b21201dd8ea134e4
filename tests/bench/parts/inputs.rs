//! `make bench-plan`: the memory and time that `plan` takes for each shape of input.

use std::path::Path;

use nodedrift_testkit::{AKS, Cluster, repository};
use serde_json::json;

use crate::gauges::{Usage, usage};

const EDIT: &str =
    "apiVersion: karpenter.azure.com/v1beta1\nkind: AKSNodeClass\nmetadata: {name: default}\nspec: {maxPods: 50}\n";
const HEAD: &str = "apiVersion: example.com/v1\nkind: Other\n";
const JSON_HEAD: &str = r#"{"apiVersion": "example.com/v1", "kind": "Other", "spec": ["#;
const FILES: &str = "Files of 4 KiB";
const SMALL: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}\n";

/// A text of up to `bytes`, with as many units as fit.
fn fill(bytes: usize, head: &str, unit: &str, tail: &str) -> String {
    [head, &unit.repeat((bytes - head.len() - tail.len()) / unit.len()), tail].concat()
}

fn shapes(bytes: usize) -> Vec<(&'static str, String)> {
    let repeat = |head: &str, unit: &str, tail: &str| fill(bytes, head, unit, tail);
    let crd = std::fs::read_to_string(repository().join("config/crd/driftpolicies.yaml")).expect("it is generated");
    let spec = format!("{HEAD}spec:\n");
    let keys: Vec<_> = (0..190_000).map(|key| format!("{key:x}x: 1")).collect();
    let anchored = format!("---\n{HEAD}a: &a {{b: [1, 2, 3]}}\nc: {{<<: *a}}\nd: [*a, *a, *a]\n");
    let class = |name: usize| {
        let spec = json!({"extra": vec![json!({"a": {"b": {"c": {}}}}); 1_150]});
        format!("{}\n", AKS.object(&format!("c{name}"), &spec))
    };
    let merged =
        format!("{HEAD}a: &a [{}]\nb: {{<<: {{b: {{<<: {{b: {{<<: {{b: *a}}}}}}}}}}}}\nspec: |\n", "1,".repeat(29_000));
    let classes: String = (0..10).map(class).collect();
    vec![
        ("CRDs on standard input, as from Helm", repeat("", &format!("---\n{crd}"), "")),
        ("Small documents", repeat("", &format!("---\n{SMALL}"), "")),
        ("One List", repeat("apiVersion: v1\nitems:\n", &format!("- {SMALL}"), "kind: List\n")),
        ("One document of small maps", repeat(&spec, "- a: 1\n", "")),
        ("The same in JSON", repeat(JSON_HEAD, r#"{"a":1},"#, "1]}")),
        ("Maps of 190,000 keys", repeat(&spec, &format!("- {{{}}}\n", keys.join(", ")), "")),
        ("Lists 60 deep", repeat(&spec, &format!("- {}{}\n", "[".repeat(60), "]".repeat(60)), "")),
        ("Documents with aliases", repeat("", &anchored.replace("example.com/", ""), "")),
        ("One long string", repeat(&format!("{HEAD}spec: |\n"), &format!("  {}\n", "\"x".repeat(40)), "")),
        ("Merge keys at their limits, and a long string", repeat(&merged, &format!("  {}\n", "\"x".repeat(40)), "")),
        ("The most classes allowed, and JSON", repeat(&(classes + JSON_HEAD), r#"{"a":1},"#, "1]}")),
        ("A class of small maps", repeat(&format!("{EDIT}extra:\n"), "- a: 1\n", "")),
        (
            "Aliases that expand without end",
            repeat("", &format!("---\n{spec} a: &a {}\n b: [{}]\n", "x".repeat(999), "*a,".repeat(999)), ""),
        ),
    ]
}

/// Peak memory and CPU time, from GNU time. `input` is a path, and `piped` goes to standard input.
async fn measure(cluster: &Cluster, binary: &Path, input: &str, piped: &str) -> String {
    let arguments = ["plan", "-f", input, "-f", &cluster.file("edit.yaml", EDIT)];
    let Usage { output, mebibytes, cpu_seconds } = usage(cluster, binary, &arguments, piped).await;
    let is_refusal = output.code == 2 && output.stderr.contains("limit");
    assert!(is_refusal || output.stdout.contains("maxPods: 30 -> 50"), "{output:?}");
    format!("{mebibytes:.0} MiB, {cpu_seconds:.1} s{}", if is_refusal { ", refused" } else { "" })
}

/// Prints one Markdown table for each size in MiB. Any `words` choose the shapes whose names have one of them.
pub async fn run(cluster: &Cluster, binary: &Path, sizes: &[usize], words: &[&str]) {
    let is_chosen = |shape: &str| words.is_empty() || words.iter().any(|word| shape.contains(*word));
    cluster.add_class(AKS, "default", json!({"maxPods": 30})).await;
    cluster.machine("a", AKS, "default").launch(cluster).await;
    for size in sizes {
        println!("\n| Input | {size} MiB |\n|---|---|");
        let shapes = shapes(size << 20);
        for (shape, text) in shapes.iter().filter(|(shape, _)| is_chosen(shape)) {
            let (input, piped) = if shape.contains("standard input") {
                ("-".to_owned(), &**text)
            } else {
                (cluster.file("input.yaml", text), "")
            };
            println!("| {shape} | {} |", measure(cluster, binary, &input, piped).await);
        }
        if !is_chosen(FILES) {
            continue;
        }
        let text = fill(4 << 10, "", &format!("---\n{SMALL}"), "");
        for file in 0..size << 8 {
            cluster.file(&format!("files-{size}/{file}.yaml"), &text);
        }
        let directory = cluster.dir().join(format!("files-{size}")).display().to_string();
        println!("| {FILES} | {} |", measure(cluster, binary, &directory, "").await);
    }
    println!("\nA file over the limit: {}", measure(cluster, binary, "-", &" ".repeat(64 << 20)).await);
}
