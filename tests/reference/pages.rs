//! Each page, as its paragraphs.

use std::path::Path;

use nodedrift_testkit::{isolated, repository};
use serde_json::Value;

use crate::{
    markdown::{codes, table},
    source::{described, members, text, yaml},
};

type Page = Vec<String>;

fn page<const N: usize>(paragraphs: [&str; N]) -> Page {
    paragraphs.map(str::to_owned).into()
}

fn string(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn commands(binary: &Path) -> Page {
    let help = |command: &[&str]| {
        let output =
            isolated(binary, "/nonexistent".as_ref()).args(command).arg("--help").env("COLUMNS", "120").output();
        String::from_utf8(output.expect("the binary runs").stdout).expect("it is text")
    };
    let (top, mut page) = (
        help(&[]),
        page([
            "# Commands",
            "`nodedrift` and `kubectl drift` are one program. Every command takes the flags under `Cluster`.",
        ]),
    );
    page.push(format!("```text\n{top}```"));
    let listed = top.split("\n\n").find_map(|part| part.strip_prefix("Commands:\n")).expect("it lists its commands");
    for command in listed.lines().filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help") {
        let help = help(&[command]);
        let own: Vec<_> = help.trim_end().split("\n\n").filter(|part| !part.starts_with("Cluster:")).collect();
        page.push(format!("## {command}\n\n```text\n{}\n```", own.join("\n\n")));
    }
    page
}

/// A row for each field at or below `path`. Those of Kubernetes' own types, and the stored rollout, stay closed.
fn fields(path: &str, schema: &Value, rows: &mut Vec<[String; 3]>) {
    let (path, schema) =
        if schema["items"].is_object() { (format!("{path}[]"), &schema["items"]) } else { (path.to_owned(), schema) };
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        let kind = match field["enum"].as_array() {
            Some(choices) => codes(choices.iter().filter_map(Value::as_str)),
            None => field["type"].as_str().unwrap_or("integer or string").to_owned(),
        };
        let description =
            field["description"].as_str().unwrap_or_else(|| panic!("{path} needs a comment, for the reference"));
        let default = Some(&field["default"]).filter(|it| it.is_string() || it.is_boolean());
        let default = default.map(|it| format!(" Default `{}`.", string(it))).unwrap_or_default();
        rows.push([path.clone(), kind, format!("{description}{default}")]);
        if !["selector", "nodeSelector", "conditions"].contains(&&**name) && path != "status.rollout" {
            fields(&path, field, rows);
        }
    }
}

pub fn resources() -> Page {
    let mut page = page([
        "# Resources",
        "`kubectl explain` prints the same, and also the fields of `status.rollout`. A duration is written like `30s` or `72h`.",
    ]);
    for crd in ["driftpolicies", "hostnodeclasses"].map(|name| yaml(&format!("config/crd/{name}.yaml"))) {
        let (schema, mut rows) = (&crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], Vec::new());
        for part in ["spec", "status"] {
            fields(part, &schema["properties"][part], &mut rows);
        }
        page.extend([format!("## {}", string(&crd["spec"]["names"]["kind"])), string(&schema["description"])]);
        page.push(table(["Field", "Type", "Meaning"], rows));
    }
    page.push(format!("## The agent's configuration\n\n```yaml\n{}```", text("config/agent/agent.yaml")));
    page
}

/// A value is listed with the comment above it. One that has none must be in a map that has one.
pub fn chart() -> Page {
    let (file, mut path, mut comment) = ("charts/nodedrift/values.yaml", Vec::<(String, bool)>::new(), Vec::new());
    let (values, lines, mut rows) = (yaml(file), text(file), Vec::new());
    for line in lines.lines() {
        if let Some(words) = line.trim_start().strip_prefix("# ") {
            comment.push(words);
            continue;
        }
        let meaning = std::mem::take(&mut comment).join(" ");
        let Some((key, _)) = line.split_once(':') else { continue };
        path.truncate((key.len() - key.trim_start().len()) / 2);
        let is_covered = path.last().is_some_and(|(_, is_described)| *is_described);
        path.push((key.trim_start().to_owned(), is_covered || !meaning.is_empty()));
        let keys: Vec<_> = path.iter().map(|(key, _)| &**key).collect();
        if meaning.is_empty() {
            assert!(
                is_covered || line.ends_with(':'),
                "{} in {file} needs a comment, for the reference",
                keys.join(".")
            );
        } else {
            let default = keys.iter().fold(&values, |value, key| &value[key]);
            rows.push([keys.join("."), format!("`{default}`"), meaning]);
        }
    }
    let mut page =
        page(["# Chart values", "The controller's own flags are under [its command](commands.md#controller)."]);
    page.push(table(["Value", "Default", "Meaning"], rows));
    page
}

fn meanings(what: &str, types: &[(&str, &str)]) -> String {
    let members = types.iter().flat_map(|(path, of)| described(path, of));
    table([what, "Meaning"], members.map(|member| [member.name, member.comment]))
}

pub fn reasons() -> Page {
    let reasons = |path: &str, of| {
        let rows = described(&format!("engine/src/{path}"), of).into_iter().map(|reason| {
            let advice = reason.options.get("message").map(|it| format!("{}{}.", it[..1].to_uppercase(), &it[1..]));
            [reason.name, reason.comment, advice.unwrap_or("Nothing.".to_owned())]
        });
        table(["Reason", "Meaning", "What to do"], rows)
    };
    page([
        "# Conditions and reasons",
        "Each launched claim has the condition `nodedrift.dev/Drifted`. It is False with the reason `InSync` when every check \
         passes. A claim that is not Karpenter's also gets the plain `Drifted` while it is drifted.",
        "## Why a node is drifted",
        "The condition is True. Any other reason, such as `SubnetDrift`, is one that Karpenter found itself.",
        &reasons("value/reason.rs", "Reason"),
        "## Why a node is Unknown",
        "The condition is Unknown. An input may be missing for 30 seconds before it says so.",
        &reasons("value/missing.rs", "MissingReason"),
        "## Why a node waits",
        "`status` and `explain` show these, and a policy counts them in `status.waiting`.",
        &reasons("rollout/wait.rs", "WaitReason"),
        "## Why a rollout halts",
        &reasons("observe/halt.rs", "HaltReason"),
        "## The conditions of a policy",
        &table(
            ["Condition", "True when"],
            described("engine/src/rollout/conditions.rs", "Kind").into_iter().map(|it| [it.name, it.comment]),
        ),
        "Besides the reasons to wait and to halt, they have these:",
        &reasons("rollout/conditions.rs", "Why"),
    ])
}

pub fn metrics() -> Page {
    let metrics = described("controller/src/metrics/metric.rs", "Metric").into_iter().map(|metric| {
        let labels = codes(metric.options.get("labels").into_iter().flat_map(|labels| labels.split(' ')));
        [format!("nodedrift_{}", metric.name), labels, metric.comment]
    });
    let rules = yaml("config/monitoring/rules.yaml");
    let alerts = rules["groups"][0]["rules"].as_array().into_iter().flatten().map(|rule| {
        let lasting = rule["for"].as_str().map(|time| format!(" for {time}")).unwrap_or_default();
        let advice = string(&rule["annotations"]["description"]).replace("{{ $labels.policy }}", "POLICY");
        [
            string(&rule["alert"]),
            string(&rule["labels"]["severity"]),
            format!("`{}`{lasting}", string(&rule["expr"])),
            advice,
        ]
    });
    page([
        "# Metrics, alerts and Events",
        "## Metrics",
        "Every replica serves `/metrics` on port 8080. Only the leader reports those about nodes and rollouts, so a sum counts \
         nothing twice. A name that ends in `_total` is a counter, one that ends in `_duration_seconds` a histogram, and any other a \
         gauge. A claim of no pool has an empty `nodepool`, and hosts that no policy selects an empty `policy`.",
        &table(["Metric", "Labels", "Meaning"], metrics),
        "The label `purpose` says what is written:",
        &table(
            ["Purpose", "What is written"],
            members("engine/src/write/purpose.rs", "Purpose")
                .into_iter()
                .filter(|it| !it.comment.is_empty())
                .map(|it| [it.name, it.comment]),
        ),
        "## Alerts",
        &table(["Alert", "Severity", "Fires on", "What it means"], alerts),
        "## Events",
        "They are in the namespace `default`. A claim also gets one when its verdict changes, with the new reason. Each sort is \
         limited to 30 at once, and then one every 5 seconds.",
        &meanings("Reason", &[("engine/src/write/event.rs", "EventReason")]),
    ])
}

pub fn json() -> Page {
    const STATUS: &str = "nodedrift/src/commands/status/document.rs";
    const ITEMS: &str = "nodedrift/src/output/report.rs";
    const TRIAL: &str = "engine/src/preview/trial/report.rs";
    let keys = |types: &[_]| meanings("Key", types);
    let rollouts = &yaml("config/crd/driftpolicies.yaml")["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
        ["status"];
    let mut history = Vec::new();
    fields("items", &rollouts["properties"]["rollout"]["properties"]["history"], &mut history);
    page([
        "# JSON",
        "This is what `-o json` prints. Later releases may add keys, and a key that has no value may be left out.",
        "## status",
        &keys(&[(STATUS, "Document")]),
        "An entry of `items` has these:",
        &keys(&[(ITEMS, "Item"), (STATUS, "Row")]),
        "An entry of `nodes` has these:",
        &keys(&[(ITEMS, "NodeItem"), (STATUS, "NodeRow")]),
        "An entry of `rollouts` has these:",
        &keys(&[("engine/src/report/overview.rs", "Overview"), (STATUS, "Rollout")]),
        "## plan",
        &keys(&[
            ("nodedrift/src/commands/plan/report.rs", "Report"),
            ("nodedrift/src/commands/plan/remarks.rs", "Remarks"),
        ]),
        "A doubt has one of these causes:",
        &meanings("Cause", &[("engine/src/preview/plan/doubt.rs", "Cause")]),
        "## try",
        "It prints `{items, warnings}`, with an item for each pool:",
        &keys(&[(TRIAL, "Item")]),
        "A check has these:",
        &keys(&[(TRIAL, "Check")]),
        "## history",
        "It prints `{items}`. For a class or a pool, each is a revision:",
        &keys(&[("engine/src/report/history.rs", "Entry")]),
        "For a policy, each is a rollout:",
        &table(["Key", "Type", "Meaning"], history),
        "## The agent's status file",
        "`/run/nodedrift/status.json` describes a host, for people and tools on it.",
        &keys(&[("agent/src/status.rs", "Status")]),
    ])
}

pub fn profiles() -> Page {
    const DEFINITION: &str = "engine/src/model/profile/definition.rs";
    const LAUNCH: &str = "engine/src/model/profile/launch.rs";
    let types = [
        ("", DEFINITION, "Profile"),
        ("providerHash.", DEFINITION, "ProviderHashRule"),
        ("kubernetesVersion.", LAUNCH, "VersionRule"),
        ("image.", LAUNCH, "ImageRule"),
        ("image.published.", LAUNCH, "PublishedRule"),
    ];
    let fields = types.into_iter().flat_map(|(above, path, of)| {
        described(path, of).into_iter().map(move |field| [format!("{above}{}", field.name), field.comment])
    });
    let mut page = page([
        "# Profiles",
        "A profile holds the rules for one kind of class. A path starts inside `spec`, and is written like `kubelet.maxPods`, \
         `disks[0]`, `disks[*]`, `tags.*` or `tags[\"example.com/owner\"]`.",
        &table(["Field", "Meaning"], fields),
        "## Built in",
        "An edit of any field that is not ignored is `NodeClassDrift`. Each profile's file has its defaults, and the reasons for its rules.",
    ]);
    let files = repository().join("crates/engine/profiles").read_dir().expect("it is there");
    let mut files: Vec<_> =
        files.flatten().map(|file| format!("crates/engine/profiles/{}", file.file_name().display())).collect();
    files.sort();
    for file in files {
        let (profile, text) = (yaml(&file), text(&file));
        let about: Vec<_> = text.lines().map_while(|line| line.strip_prefix("# ")).collect();
        page.push(format!("### [{}](../../{file}) of {}", string(&profile["kind"]), string(&profile["group"])));
        page.push(about.join(" "));
        for (field, label) in [("ignore", "Ignored"), ("sensitive", "Never shown")] {
            page.extend(
                profile[field].as_array().map(|paths| format!("{label}: {}.", codes(paths.iter().map(string)))),
            );
        }
    }
    page
}
