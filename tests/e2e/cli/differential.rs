//! `plan` against what Karpenter does. Seeded edits of a NodePool are applied by each tool, and the claims that real
//! Karpenter then marks Drifted must be those that `plan` named. Its answers are kept in `differential.txt`, which stands
//! in for it. `make test-karpenter TESTS=differential` checks them, and with `RECORD=1` writes them.

use nodedrift_testkit::{
    Cluster, KWOK, eventually, holds, is_true,
    karpenter::{Karpenter, POOL_HASH, SMALL},
    linger, name_of, paths, run,
};
use serde_json::{Value, json};

use super::appliers::{Tool, yaml};
use crate::cluster;

const TABLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/e2e/cli/differential.txt");
const BATCHES: usize = 5;
const POOLS: usize = 60;

/// Each field with its spellings. Null leaves it out.
fn fields() -> Vec<(&'static str, Vec<Value>)> {
    let taint = |key: &str| json!({"key": key, "effect": "NoSchedule"});
    let with = |field: &str, value: &str| json!({"key": "a", "effect": "NoSchedule", field: value});
    let taints = json!([
        null,
        [],
        [taint("a")],
        [taint("a"), taint("b")],
        [taint("b"), taint("a")],
        [taint("b")],
        [with("value", "x")],
        [with("effect", "NoExecute")],
        [with("timeAdded", "2026-01-01T00:00:00Z")],
    ]);
    let maps = json!([null, {}, {"a": "1"}, {"a": "2"}, {"a": ""}, {"a": "1", "b": "2"}]);
    let rule = |key: &str, operator: &str, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
    let (arch, team) = ("kubernetes.io/arch", "example.com/team");
    let amd64 = rule(arch, "In", &["amd64"]);
    let requirements = json!([
        [amd64], [], [rule(arch, "In", &["arm64", "amd64"])], [rule(arch, "In", &["arm64"])],
        [rule(arch, "NotIn", &["arm64"])], [rule(arch, "NotIn", &["amd64"])], [rule(arch, "Exists", &[])],
        [rule("beta.kubernetes.io/arch", "In", &["amd64"])], [amd64, rule(team, "DoesNotExist", &[])],
        [rule(team, "NotIn", &["a"]), amd64], [amd64, rule(team, "In", &["a"])], [amd64, rule(team, "Exists", &[])],
        [amd64, rule(team, "Gt", &["1"])], [{"key": arch, "operator": "In", "values": ["amd64"], "minValues": 1}],
    ]);
    let shut = json!({"nodes": "0"});
    let fields = [
        ("template/metadata", json!([null, {}, {"labels": {}}, {"annotations": {}}])),
        ("template/metadata/labels", maps.clone()),
        ("template/metadata/annotations", maps),
        ("template/spec/taints", taints.clone()),
        ("template/spec/startupTaints", taints),
        ("template/spec/expireAfter", json!([null, "720h", "43200m", "720h0m0s", "Never", "100h"])),
        ("template/spec/terminationGracePeriod", json!([null, "0s", "1h", "60m", "2h"])),
        ("template/spec/nodeClassRef/name", json!(["one", "two"])),
        ("template/spec/requirements", requirements),
        (
            "disruption/budgets",
            json!([[shut], [shut, {"nodes": "10%", "schedule": "@daily", "duration": "1h", "reasons": ["Empty"]}]]),
        ),
        ("disruption/consolidateAfter", json!(["Never", "100h"])),
        ("disruption/consolidationPolicy", json!([null, "WhenEmpty", "WhenEmptyOrUnderutilized"])),
        ("limits", json!([null, {}, {"nodes": "9"}])),
    ];
    fields.into_iter().map(|(path, values)| (path, values.as_array().unwrap().clone())).collect()
}

#[derive(Clone)]
struct Case {
    name: String,
    tool: Tool,
    path: &'static str,
    spellings: [Value; 2],
}

/// Every pair of spellings of every field, shuffled, and cut to what the batches hold. Requirements start from the
/// first, which a node can be launched for.
fn cases() -> Vec<Case> {
    let mut pairs = Vec::new();
    for (path, values) in fields() {
        let starts = if path.ends_with("requirements") { &values[..3] } else { &values[..] };
        for (from, to) in starts.iter().flat_map(|from| values.iter().map(move |to| (from, to))) {
            pairs.extend((from != to).then(|| (path, [from.clone(), to.clone()])));
        }
    }
    fastrand::Rng::with_seed(1).shuffle(&mut pairs);
    let case = |(at, (path, spellings)): (usize, (_, [Value; 2]))| {
        // The API server refuses a server-side apply that empties a map, since that leaves a null.
        let empties_map = !spellings[0].is_null() && spellings[1] == json!({});
        let tool = if empties_map { [Tool::Kubectl, Tool::Helm3][at % 2] } else { Tool::ALL[at % 6] };
        Case { name: format!("p{at}"), tool, path, spellings }
    };
    pairs.into_iter().take(BATCHES * POOLS).enumerate().map(case).collect()
}

impl Case {
    /// Before the edit, or after it. No budget lets Karpenter act on what it finds.
    fn pool(&self, side: usize) -> Value {
        let mut pool = nodedrift_testkit::pool(&self.name, KWOK, "one");
        pool["spec"]["replicas"] = 1.into();
        pool["spec"]["disruption"]["budgets"] = json!([{"nodes": "0"}]);
        if !self.spellings[side].is_null() {
            *self.path.split('/').fold(&mut pool["spec"], |value, key| &mut value[key]) = self.spellings[side].clone();
        }
        // The KWOK provider launches nothing for a static pool that names no instance type.
        let requirements = pool["spec"]["template"]["spec"]["requirements"].as_array_mut().unwrap();
        requirements.push(SMALL.requirements()[0].take());
        pool
    }

    fn line(&self, is_drifted: bool) -> String {
        let Self { tool, path, spellings: [from, to], .. } = self;
        format!("{} {tool:?} {path}: {from} -> {to}", if is_drifted { "drifts" } else { "stays " })
    }
}

async fn apply(cluster: &Cluster, cases: &[Case], side: usize) {
    for tool in Tool::ALL {
        let pools: Vec<_> = cases.iter().filter(|case| case.tool == tool).map(|case| case.pool(side)).collect();
        tool.apply(cluster, &format!("{tool:?}").to_lowercase(), &pools).await;
    }
}

/// The tests' own CRD of a pool lacks this default of the real one.
async fn add_default_lifetime(cluster: &Cluster) {
    let open = |name: &str, field: Value| json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {name: field}});
    let template = open("spec", open("expireAfter", json!({"type": "string", "default": "720h"})));
    let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/template";
    let patch = json!([{"op": "add", "path": path, "value": template}]).to_string();
    cluster.kubectl_with(&["patch", "crd", "nodepools.karpenter.sh", "--type=json", "-p", &patch], "").await.exits(0);
    linger(1.0).await;
}

/// Applies the edits, and returns the pools whose claim Karpenter then calls drifted.
async fn karpenters_answer(cluster: &Cluster, cases: &[Case]) -> Vec<String> {
    apply(cluster, cases, 1).await;
    linger(10.0).await;
    let claims = cluster.list(paths::CLAIMS).await;
    let drifted = claims.iter().filter(|claim| is_true(claim, "Drifted"));
    drifted.map(|claim| claim["metadata"]["labels"]["karpenter.sh/nodepool"].as_str().unwrap().to_owned()).collect()
}

/// One line for each case, as `plan` would have it, and as real Karpenter does if that runs.
async fn batch(cases: &[Case], is_real: bool) -> (Vec<String>, Vec<String>) {
    let cluster = cluster().await;
    let karpenter = is_real.then(|| Karpenter::start(&cluster));
    if nodedrift_testkit::upstream().is_none() {
        add_default_lifetime(&cluster).await;
    }
    for class in ["one", "two"] {
        cluster.add_class(KWOK, class, json!({"nodeRegistrationDelay": "0s"})).await;
        cluster.publish(KWOK, class, "Ready", json!({})).await;
    }
    apply(&cluster, cases, 0).await;
    for case in cases.iter().filter(|_| !is_real) {
        let hash = json!({POOL_HASH: "1", "karpenter.sh/nodepool-hash-version": "v3"});
        cluster.annotate(paths::POOLS, &case.name, hash).await;
        let class = case.pool(0)["spec"]["template"]["spec"]["nodeClassRef"]["name"].take();
        let machine = cluster.machine(&case.name, KWOK, class.as_str().unwrap()).pool(&case.name);
        machine.label("node.kubernetes.io/instance-type", SMALL.name).launch(&cluster).await;
    }
    eventually(async || {
        let claims = cluster.list(paths::CLAIMS).await;
        let waiting: Vec<_> = claims.iter().filter(|claim| !is_true(claim, "Launched")).map(name_of).collect();
        holds(claims.len() == cases.len() && waiting.is_empty(), format_args!("{} claims: {waiting:?}", claims.len()))
    })
    .await;

    let mut named = Vec::new();
    for tool in Tool::ALL {
        let pools: Vec<_> = cases.iter().filter(|case| case.tool == tool).map(|case| case.pool(1)).collect();
        let [side, manager] = tool.flags();
        let output = run(cluster.nodedrift(&["plan", "-f", "-", "-o", "json", &side, &manager]), yaml(&pools)).await;
        let report: Value = output.stdout.parse().unwrap_or_else(|_| panic!("{output:?}"));
        assert_eq!(report["uncertain"], json!([]), "{tool:?}");
        named.extend(
            report["items"].as_array().unwrap().iter().map(|item| item["nodePool"].as_str().unwrap().to_owned()),
        );
    }
    let lines = |drifted: &[String]| cases.iter().map(|case| case.line(drifted.contains(&case.name))).collect();
    let answer = if karpenter.is_some() { lines(&karpenters_answer(&cluster, cases).await) } else { Vec::new() };
    (lines(&named), answer)
}

#[tokio::test]
async fn plan_names_the_claims_that_karpenter_marks() {
    let is_real = std::env::var_os("KARPENTER_BIN").is_some();
    let (mut predicted, mut answers) = (Vec::new(), String::new());
    for cases in cases().chunks(POOLS) {
        let (of_plan, of_karpenter) = batch(cases, is_real).await;
        predicted.extend(of_plan);
        answers.extend(of_karpenter.into_iter().map(|line| line + "\n"));
    }
    if is_real && std::env::var_os("RECORD").is_some() {
        std::fs::write(TABLE, &answers).unwrap();
    }
    let table = std::fs::read_to_string(TABLE).unwrap();
    assert!(!is_real || answers == table, "Karpenter now answers otherwise:\n{answers}");
    let wrong: Vec<_> = table.lines().zip(&predicted).filter(|(theirs, ours)| theirs != ours).map(|it| it.0).collect();
    assert!(wrong.is_empty() && table.lines().count() == predicted.len(), "plan misses:\n{}", wrong.join("\n"));
}
