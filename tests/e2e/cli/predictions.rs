//! Seeded edits, applied by the real tools in any order. `plan` must say exactly what the controller then finds, or
//! say "may". `make soak` runs more rounds.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use nodedrift_engine::detect::Verdict;
use nodedrift_testkit::{AKS, Cluster, EC2, HOST, Kind, condition, eventually, holds, name_of, paths, pool};
use serde_json::{Value, json};

use super::appliers::{Tool, yaml};
use crate::{BINARY, OURS, TOY};

/// Each episode has new objects and its own tools. After many tools, no field would have a single owner.
const ROUNDS_PER_EPISODE: u64 = 4;
const POOL: Kind = Kind { group: "karpenter.sh", version: "v1", kind: "NodePool", plural: "nodepools" };
const POLICY: Kind = Kind { kind: "DriftPolicy", plural: "driftpolicies", ..HOST };
const KINDS: [Kind; 5] = [AKS, EC2, TOY, POOL, POLICY];

/// By claim, each as JSON.
type Findings = BTreeMap<String, BTreeSet<String>>;

/// What an edit may set: the kind, the field, and its values. Null leaves the field out.
fn knobs() -> Vec<(Kind, &'static str, Value)> {
    let terms = |term: Value| json!([term]);
    let disk = |name, size| json!({"name": name, "size": size});
    vec![
        (AKS, "osDiskSizeGB", json!([null, 64, 128])),
        (AKS, "maxPods", json!([null, 30, 50])),
        (
            AKS,
            "kubelet",
            json!([null, {"containerLogMaxSize": "51200Ki"}, {"containerLogMaxFiles": 9}, {"containerLogMaxSize": "1Gi", "containerLogMaxFiles": 9}]),
        ),
        (AKS, "tags", json!([null, {"a": "1"}, {"b": "1"}])),
        (EC2, "tags", json!([null, {"a": "1"}, {"a": "2", "b": "1"}])),
        (
            EC2,
            "amiSelectorTerms",
            json!([
                terms(json!({"id": "ami-1"})),
                terms(json!({"id": "ami-2"})),
                terms(json!({"name": "one"})),
                terms(json!({"name": "two"}))
            ]),
        ),
        (TOY, "disks", json!([null, [disk("a", 1)], [disk("b", 1), disk("a", 2)], [{"name": "b"}]])),
        (TOY, "zones", json!([null, ["a"], ["b", "a"]])),
        (TOY, "network", json!([null, {"a": "1"}, {"b": "1"}])),
        (POOL, "template/spec/expireAfter", json!([null, "1h", "60m", "2h"])),
        (
            POOL,
            "template/spec/requirements",
            json!([[], [{"key": "kubernetes.io/arch", "operator": "In", "values": ["arm64"]}], [{"key": "kubernetes.io/arch", "operator": "Exists"}]]),
        ),
        (POOL, "template/metadata", json!([null, {"annotations": {"a": "1"}}, {"annotations": {"b": "1"}}])),
        (
            POLICY,
            "checks",
            json!([null, {"nodeClass": {"ignoreFields": ["maxPods", "disks"]}}, {"nodeClass": {"ignoreFields": ["kubelet", "tags"]}}]),
        ),
    ]
}

/// Each way in which server-side apply merges a collection.
fn toy_crd() -> Value {
    let text = json!({"type": "string"});
    let disk =
        json!({"type": "object", "required": ["name"], "properties": {"name": text, "size": {"type": "integer"}}});
    TOY.crd(&json!({
        "disks": {"type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"], "items": disk},
        "zones": {"type": "array", "x-kubernetes-list-type": "set", "items": text},
        "network": {"type": "object", "x-kubernetes-map-type": "atomic", "additionalProperties": text},
    }))
}

/// One set of objects that all have one name, as a repository holds them.
struct Episode<'a> {
    cluster: &'a Cluster,
    name: String,
    objects: Vec<Value>,
    tools: Vec<Tool>,
}

impl<'a> Episode<'a> {
    async fn begin(cluster: &'a Cluster, number: u64, rng: &mut Rng) -> Self {
        let (name, terms) = (format!("e{number}"), json!([{"tags": {"a": "b"}}]));
        let ec2 = json!({"role": "r", "amiFamily": "AL2023", "amiSelectorTerms": [{"id": "ami-1"}], "subnetSelectorTerms": terms, "securityGroupSelectorTerms": terms});
        let mut objects = vec![
            AKS.object(&name, &json!({"imageFamily": "Ubuntu"})),
            EC2.object(&name, &ec2),
            TOY.object(&name, &json!({"size": 1})),
            pool(&name, AKS, &name),
            POLICY.object(&name, &json!({"selector": {"matchLabels": {"episode": name}}})),
        ];
        // So that Helm adopts what another tool has made.
        for metadata in objects.iter_mut().map(|object| &mut object["metadata"]) {
            metadata["labels"] = json!({"app.kubernetes.io/managed-by": "Helm"});
            metadata["annotations"] =
                json!({"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": "default"});
        }
        // Every tool gets its turn to go first, and most episodes add others.
        let first = Tool::ALL[usize::try_from(number).unwrap() % Tool::ALL.len()];
        let others = (0..rng.usize(..3)).map(|_| Tool::ALL[rng.usize(..Tool::ALL.len())]);
        let mut episode = Self { cluster, name, objects, tools: [first].into_iter().chain(others).collect() };
        (0..2 * knobs().len()).for_each(|_| _ = episode.edit(rng));
        episode.apply(first).await;
        episode
    }

    /// Returns the field that it set.
    fn edit(&mut self, rng: &mut Rng) -> &'static str {
        let (kind, path, values) = rng.choice(knobs()).unwrap();
        let value = rng.choice(values.as_array().unwrap()).unwrap().clone();
        let object = self.objects.iter_mut().find(|object| object["kind"] == kind.kind).unwrap();
        let (parent, field) = path.rsplit_once('/').unwrap_or(("", path));
        let parent = object.pointer_mut(format!("/spec/{parent}").trim_end_matches('/')).unwrap();
        parent[field] = value;
        parent.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        field
    }

    /// The image that the provider would look up.
    async fn image(&self) -> &'static str {
        let term = self.cluster.get(&EC2.path(), &self.name).await["spec"]["amiSelectorTerms"][0].take();
        if term["id"] == "ami-1" || term["name"] == "one" { "ami-1" } else { "ami-2" }
    }

    async fn apply(&self, tool: Tool) {
        tool.apply(self.cluster, &self.name, &self.objects).await;
        let amis = json!([{"id": self.image().await, "requirements": []}]);
        self.cluster.publish(EC2, &self.name, "AMIsReady", json!({"amis": amis})).await;
    }

    /// Adds a node of each class, and keeps only those of the round before, so that there are two baselines.
    async fn launch(&self, round: u64) {
        let Self { cluster, name, .. } = self;
        let is_recent = |claim: &Value| {
            claim["metadata"]["labels"]["episode"] == **name
                && name_of(claim).ends_with(&format!("-{}", round.wrapping_sub(1)))
        };
        for claim in cluster.list(paths::CLAIMS).await.iter().filter(|claim| !is_recent(claim)) {
            cluster.delete(paths::CLAIMS, name_of(claim)).await;
        }
        let machine =
            |prefix: &str, kind| cluster.machine(&format!("{prefix}-{round}"), kind, name).label("episode", name);
        for machine in
            [machine("aks", AKS).pool(name), machine("ec2", EC2).image(self.image().await), machine("toy", TOY)]
        {
            machine.launch(cluster).await;
            let revisions = if machine.name.starts_with("aks") { 2 } else { 1 };
            let is_stamped = |claim: &Value| {
                claim["metadata"]["annotations"].to_string().matches("-revision\"").count() == revisions
            };
            cluster
                .until(paths::CLAIMS, &machine.name, |claim| condition(claim, OURS).is_object() && is_stamped(claim))
                .await;
        }
    }

    async fn plan(&self, flags: &[String]) -> Value {
        let file = self.cluster.file("edit.yaml", yaml(&self.objects));
        let mut command = self.cluster.nodedrift(&["plan", "-f", &file, "-o", "json"]);
        command.args(flags);
        let output = nodedrift_testkit::run(command, "").await;
        let mut plan: Value = output.stdout.parse().unwrap_or_else(|_| panic!("{output:?}"));
        plan["code"] = output.code.into();
        plan
    }

    /// Whether the objects show that this tool has applied them.
    async fn is_on_record(&self, tool: Tool) -> bool {
        let mut on_record = true;
        for kind in KINDS {
            let object = self.cluster.get(&kind.path(), &self.name).await;
            on_record &= list(&object["metadata"]["managedFields"]).any(|entry| {
                let has_spec = entry["fieldsV1"].get("f:spec").is_some();
                has_spec && entry["manager"] == tool.manager().0 && entry["operation"] == tool.manager().1
            });
        }
        on_record
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn spelled(findings: &Value) -> BTreeSet<String> {
    list(findings)
        .map(|finding| json!(["reason", "field", "actual", "expected"].map(|key| &finding[key])).to_string())
        .collect()
}

fn by_claim(items: &Value) -> Findings {
    list(items).map(|item| (item["name"].as_str().unwrap().to_owned(), spelled(&item["findings"]))).collect()
}

async fn conditions(cluster: &Cluster) -> Findings {
    let recorded = |claim: &Value| Verdict::parse(condition(claim, OURS)["message"].as_str().unwrap_or_default());
    let claims = cluster.list(paths::CLAIMS).await;
    claims.iter().map(|claim| (name_of(claim).to_owned(), spelled(&json!(recorded(claim).findings)))).collect()
}

/// The conditions, once the controller has caught up with the cluster as `status` reads it.
async fn settled(cluster: &Cluster) -> Findings {
    eventually(async || {
        let status: Value = cluster.cli(&["status", "-o", "json"]).await.exits(0).parse().unwrap();
        let (read, recorded) = (by_claim(&status["items"]), conditions(cluster).await);
        holds(read == recorded, format_args!("{recorded:?} is not yet {read:?}")).map(|()| recorded)
    })
    .await
}

/// The first way in which the plan was wrong.
fn mistake(plan: &Value, before: &Findings, after: &Findings) -> Option<String> {
    let changed = by_claim(&plan["items"]);
    let mut alarm = false;
    for (name, actual) in after {
        let predicted = changed.get(name).unwrap_or(&before[name]);
        let open = list(&plan["uncertain"]).find(|open| open["name"] == **name);
        alarm |= before[name].is_empty() && (open.is_some() || !predicted.is_empty());
        let is_right = open.map_or(predicted == actual, |open| {
            // A doubt about the tool is the very finding, and one about the provider is about the image.
            let by_provider = list(&open["doubts"]).any(|doubt| doubt["cause"] == "Provider");
            let doubts = spelled(&open["doubts"]);
            let is_doubted =
                |finding: &String| doubts.contains(finding) || (by_provider && finding.contains("ImageVersionDrift"));
            // A node that would lose all that it has is not called cured while it may get something else.
            let may_lose_all = open["effect"] == "MayBeCured" && !changed.contains_key(name);
            (predicted.symmetric_difference(actual).all(is_doubted) || (may_lose_all && actual.iter().all(is_doubted)))
                && !(open["effect"] == "MayDiffer" && actual.is_empty())
        });
        if !is_right {
            return Some(format!("{name} had {:?}, and now has {actual:?}", before[name]));
        }
    }
    (plan["code"] != u8::from(alarm)).then(|| "the exit code".to_owned())
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("it is a number"))
}

#[tokio::test]
async fn plan_predicts_what_any_tool_then_does_or_says_may() {
    let (seed, rounds) = (setting("NODEDRIFT_SEED", 1), setting("NODEDRIFT_ROUNDS", 6 * ROUNDS_PER_EPISODE));
    println!("seed {seed}, {rounds} rounds");
    let cluster = Cluster::start(BINARY, &["rbac.viewers[0].kind=User", "rbac.viewers[0].name=viewer"]).await;
    cluster.install_crds(vec![toy_crd()]).await;
    let _controller = cluster.launcher().start().await;
    let mut rng = Rng::with_seed(seed);
    let (mut nodes, mut changes, mut mays) = ([0; 2], [0; 2], [0; 2]);

    for number in 0..rounds.div_ceil(ROUNDS_PER_EPISODE) {
        let mut episode = Episode::begin(&cluster, number, &mut rng).await;
        let mut used = vec![episode.tools[0]];
        for round in (0..ROUNDS_PER_EPISODE).map(|round| number * ROUNDS_PER_EPISODE + round) {
            episode.launch(round).await;
            let (before, tool) = (conditions(&cluster).await, *rng.choice(&episode.tools).unwrap());
            let fields: Vec<_> = (0..4).map(|_| episode.edit(&mut rng)).collect();
            used.push(tool);
            let (is_alone, is_on_record) = (used.iter().all(|other| *other == tool), episode.is_on_record(tool).await);
            let user = Vec::from_iter(rng.bool().then(|| "--as=viewer".to_owned()));
            let told = episode.plan(&[&user[..], &tool.flags()].concat()).await;
            let untold = episode.plan(&user).await;

            episode.apply(tool).await;
            let after = settled(&cluster).await;
            let story = format!("seed {seed}, round {round}, {fields:?} after {used:?}\n{}", yaml(&episode.objects));
            assert_eq!(mistake(&told, &before, &after), None, "{story}\n{told:#}");
            // Left to itself, `plan` goes by the tools on record, and a later one outranks a client-side one.
            if is_alone || (is_on_record && tool.manager().1 == "Apply") {
                assert_eq!(mistake(&untold, &before, &after), None, "{story}\n{untold:#}");
            }
            // Only client-side Helm can remove fields by a record that the object does not have.
            if is_on_record || tool != Tool::Helm3 {
                let mut drifted = after.iter().filter(|(name, found)| before[*name].is_empty() && !found.is_empty());
                let is_named = |name: &str| {
                    ["items", "uncertain"].iter().any(|key| list(&untold[key]).any(|item| item["name"] == name))
                };
                assert!(drifted.all(|(name, _)| untold["code"] == 1 && is_named(name)), "{story}\n{untold:#}");
            }
            for (at, plan) in [&told, &untold].into_iter().enumerate() {
                let open = list(&plan["uncertain"]).count();
                assert!(open == 0 || !is_alone || fields.contains(&"amiSelectorTerms"), "{story}\n{plan:#}");
                (nodes[at], mays[at]) = (nodes[at] + after.len(), mays[at] + open);
                changes[at] += list(&plan["items"]).count();
            }
        }
    }
    println!("told and untold: of {nodes:?} nodes, {changes:?} would change and {mays:?} may");
    for at in 0..2 {
        assert!(changes[at] > 0 && 3 * mays[at] < nodes[at], "\"may\" is no blanket answer");
    }
}
