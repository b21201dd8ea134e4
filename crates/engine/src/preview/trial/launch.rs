//! Which pools are tried, and the claim and the class that a trial node is launched from.
//!
//! The claim belongs to no pool. With the pool's label it would count against the pool's limits and budgets, and a
//! temporary pool could launch nodes for production pods.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use nodedrift_api::{
    Claim, ClassRef, GroupKind, Labels, Requirement, Text,
    names::{self, karpenter, kubernetes},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::timing::Timing;
use crate::{
    observe::Snapshot,
    preview::plan::{Preview, Proposal, Prospect},
    value::{Needs, Taint, requirement, some_of},
};

/// Enough for one of them to have capacity.
const INSTANCE_TYPES: usize = 3;

/// The spec that the object would get, if that is not the one that it has.
pub fn edited<'a>(proposal: &'a Proposal, object: &ClassRef) -> Option<&'a Value> {
    let edit = proposal.edits.iter().find(|edit| edit.target == *object)?;
    Some(&edit.readings[0].result.spec).filter(|spec| **spec != edit.live)
}

/// The pools that the edit would or may drift, or else those that are named, as far as they would launch anything new.
pub fn pools_to_try(proposal: &Proposal, preview: &Preview, named: &[String]) -> Result<Vec<Text>, String> {
    let Preview { after, changes, uncertain, .. } = preview;
    let launches_anew = |name: &&str| {
        let object = GroupKind::pool().named(name);
        let class = after.current(&object).and_then(|it| it.pool.as_ref()).map(|pool| &pool.class);
        let template = proposal.edits.iter().find(|edit| edit.target == object);
        template.is_some_and(|edit| edit.readings[0].result.spec["template"] != edit.live["template"])
            || class.is_some_and(|class| edited(proposal, class).is_some())
    };
    if let Some(name) = named.iter().find(|name| after.current(&GroupKind::pool().named(name)).is_none()) {
        return Err(format!("NodePool/{name} is neither in the cluster nor in the input"));
    }
    let drifted = changes.iter().filter(|(_, change)| !change.added.is_empty()).map(|(claim, _)| claim);
    let doubted = uncertain.iter().filter(|(_, open)| open.prospect != Prospect::MayBeCured).map(|(claim, _)| claim);
    let pools: BTreeSet<_> = match named {
        [] => drifted.chain(doubted).filter_map(|claim| after.claims.get(claim)?.pool()).collect(),
        named => named.iter().map(String::as_str).collect(),
    };
    Ok(pools.into_iter().filter(launches_anew).map(Text::from).collect())
}

/// The metadata of anything that the trial makes.
pub(super) fn metadata(trial: &str, name: &str) -> Value {
    json!({"name": name, "labels": {names::TRIAL: trial}})
}

/// It has none of the original's labels and annotations, by which a GitOps tool would take it for its own.
pub fn class_copy(trial: &str, name: &str, (api_version, kind): (&str, &str), spec: &Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata(trial, name), "spec": spec})
}

/// What a pool launches, with the edit or without.
#[derive(Clone, Debug)]
pub struct Launch {
    pool: Text,
    pub class: ClassRef,
    pub taints: Vec<Taint>,
    template: Value,
    requirements: Vec<Requirement>,
    /// Those that Karpenter would put on the claim, but for the class's and the pool's name.
    labels: BTreeMap<String, String>,
    /// The commonest in the pool that the requirements allow. Left to itself, a provider takes the smallest there is.
    instance_types: Vec<String>,
    /// Sizes the machine where there is no such type.
    requests: Value,
}

impl Launch {
    /// `today` is the launch without the edit. With read-only access to pools, nothing has validated the spec.
    pub fn new(snapshot: &Snapshot, pool: &Text, spec: &Value, today: Option<&Self>) -> Result<Self, String> {
        fn read<T: DeserializeOwned + Default>(template: &Value, part: &str, field: &str) -> Result<T, String> {
            let value = Option::deserialize(&template[part][field]);
            value.map(Option::unwrap_or_default).map_err(|error| format!("spec.template.{part}.{field}: {error}"))
        }
        let template = spec["template"].clone();
        let mut requirements: Vec<Requirement> = read(&template, "spec", "requirements")?;
        if let Some(today) = today {
            narrow_to_news(&mut requirements, &today.requirements);
        }
        let mut labels: BTreeMap<String, String> = read(&template, "metadata", "labels")?;
        let class: ClassRef = read(&template, "spec", "nodeClassRef")?;
        // With no label at all, Azure's provider holds up all of Karpenter's launches while it waits for the VM, and
        // leaves that out of its list of machines. An empty one costs some errors in Karpenter's log.
        labels.extend((&*class.group == "karpenter.azure.com").then(|| (karpenter::POOL.to_owned(), String::new())));
        for rule in requirements.iter().filter(|rule| !requirement::is_providers(&rule.key)) {
            let rules = requirements.iter().filter(|other| other.key == rule.key);
            let in_use = snapshot.claims_of(pool).filter_map(|claim| claim.meta.labels.get(&rule.key));
            let listed = rules.clone().flat_map(|rule| &rule.values).map(String::as_str);
            let is_allowed = |value: &&str| rules.clone().all(|it| requirement::holds(it, Some(value)) == Some(true));
            if let Some(value) = in_use.chain(listed).chain(["0", "2147483647"]).find(is_allowed) {
                labels.entry(rule.key.clone()).or_insert_with(|| value.to_owned());
            }
        }
        Ok(Self {
            pool: pool.clone(),
            class,
            taints: read(&template, "spec", "taints")?,
            instance_types: instance_types(snapshot.claims_of(pool), &requirements),
            requests: Value::Null,
            template,
            requirements,
            labels,
        })
    }

    /// Where it has no type, makes sure of room for all the `daemons` and any one application. It also asks for one
    /// application's devices, so that Karpenter waits for them before it calls the node initialized.
    pub fn size_for(&mut self, daemons: &[&Needs], applications: &[(&Needs, &BTreeSet<String>)]) {
        let thousandths = |resource| {
            let of = |needs: &Needs| needs.request(resource).0 / 1_000_000;
            daemons.iter().copied().map(of).sum::<i128>() + applications.iter().map(|it| of(it.0)).max().unwrap_or(0)
        };
        let types = &self.instance_types;
        if types.is_empty() {
            self.requests = json!({"cpu": format!("{}m", thousandths("cpu")), "memory": (thousandths("memory") / 1_000).to_string()});
        }
        let is_at_home = |runs_on: &BTreeSet<String>| types.is_empty() || types.iter().any(|it| runs_on.contains(it));
        let resources = applications.iter().filter(|(_, runs_on)| is_at_home(runs_on)).flat_map(|it| it.0.resources());
        if let Some(device) = resources.into_iter().find(|resource| resource.contains('/')) {
            self.requests[device] = "1".into();
        }
    }

    /// The same, on this type of machine if it is one of those that it may have.
    #[must_use]
    pub fn on(&self, instance_type: Option<&str>) -> Self {
        let same = self.instance_types.iter().find(|ours| Some(ours.as_str()) == instance_type);
        Self { instance_types: same.map_or(self.instance_types.clone(), |it| vec![it.clone()]), ..self.clone() }
    }

    /// Whether it keeps a pod off a node that `today` would let it on.
    pub fn shuts_out(&self, today: &Self, needs: &Needs, labels: &Labels) -> bool {
        let shared =
            labels.iter().filter(|(key, _)| !self.labels.contains_key(*key) && !today.labels.contains_key(*key));
        let todays = shared.chain(today.labels.iter().map(|(key, value)| (&**key, &**value))).collect();
        needs.accepts(&today.in_pool(&todays), &today.taints) && !needs.accepts(&self.in_pool(labels), &self.taints)
    }

    /// What it may pay for.
    pub fn machines(&self) -> String {
        if !self.instance_types.is_empty() {
            return format!("instance type {}", self.instance_types.join(" or "));
        }
        let rules = self.requirements.iter().filter(|rule| is_about_machines(rule));
        let rules: Vec<_> = rules.map(|rule| format!("{} {}", rule.key, requirement::describe(rule))).collect();
        let with = if rules.is_empty() { "" } else { " with " };
        format!("the cheapest instance type that fits{with}{}", some_of(rules.iter().map(String::as_str)))
    }

    /// The labels that the Node would have in the pool.
    pub fn in_pool(&self, labels: &Labels) -> Labels {
        let of_class = format!("{}/{}", self.class.group, self.class.kind.to_lowercase());
        let own = [(karpenter::POOL, &*self.pool), (&*of_class, &*self.class.name)];
        labels.iter().filter(|(key, _)| own.iter().all(|(ours, _)| ours != key)).chain(own).collect()
    }

    /// Whether the scheduler might put such a pod on the node in the moment that it joins, when nothing but its
    /// taints can keep it off.
    pub fn would_take(&self, trial: &str, needs: &Needs) -> bool {
        let may_meet = |rule: &Requirement| {
            let is_open = requirement::is_providers(&rule.key) && rule.key != karpenter::POOL;
            is_open || requirement::holds(rule, self.labels.get(&rule.key).map(String::as_str)) != Some(false)
        };
        let ours = Taint::new(names::TRIAL, trial);
        self.taints.iter().chain([&ours]).filter(|taint| taint.repels()).all(|taint| needs.tolerates(taint))
            && !needs.names_nodes()
            && needs.alternatives().iter().any(|all| all.iter().all(may_meet))
    }

    /// It expires when the time that is `left` to work has passed, so Karpenter ends it even if we are killed.
    pub fn claim(&self, trial: &str, name: &str, class: &str, (timing, left): (Timing, SignedDuration)) -> Value {
        let (mut metadata, mut spec) = (metadata(trial, name), self.template["spec"].clone());
        self.labels.iter().for_each(|(key, value)| metadata["labels"][key] = json!(value));
        metadata["labels"]["node.kubernetes.io/exclude-from-external-load-balancers"] = "true".into();
        metadata["annotations"] = self.template["metadata"]["annotations"].clone();

        // `minValues` is left behind, since it asks for a choice of types that one node does not need.
        let is_narrowed = |rule: &&Requirement| {
            !self.instance_types.is_empty() && requirement::key(rule) == kubernetes::INSTANCE_TYPE
        };
        let rules = self.requirements.iter().filter(|rule| !is_narrowed(rule));
        let rules = rules.map(|it| json!({"key": it.key, "operator": it.operator, "values": it.values}));
        let types = json!({"key": kubernetes::INSTANCE_TYPE, "operator": "In", "values": self.instance_types});
        spec["requirements"] = rules.chain((!self.instance_types.is_empty()).then_some(types)).collect();
        spec["resources"] = json!({"requests": self.requests});
        spec["nodeClassRef"]["name"] = class.into();
        let ours = json!({"key": names::TRIAL, "value": trial, "effect": "NoSchedule"});
        spec["taints"] = spec["taints"].as_array().into_iter().flatten().cloned().chain([ours]).collect();
        spec["expireAfter"] = format!("{}s", left.as_secs().max(1)).into();
        spec["terminationGracePeriod"] = format!("{}s", timing.to_drain().as_secs().max(1)).into();
        json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "spec": spec})
    }
}

fn is_about_machines(rule: &Requirement) -> bool {
    requirement::is_providers(&rule.key)
        && ![kubernetes::ZONE, karpenter::CAPACITY_TYPE].contains(&requirement::key(rule))
}

/// Where the edit allows machines that the pool could not launch before, those are the ones to try.
fn narrow_to_news(requirements: &mut [Requirement], today: &[Requirement]) {
    for rule in requirements.iter_mut().filter(|rule| rule.operator == "In" && is_about_machines(rule)) {
        let earlier = today.iter().filter(|old| requirement::key(old) == requirement::key(rule));
        let is_new = |value: &&String| earlier.clone().any(|old| requirement::holds(old, Some(value)) == Some(false));
        let news: Vec<_> = rule.values.iter().filter(is_new).cloned().collect();
        if !news.is_empty() {
            return rule.values = news;
        }
    }
}

/// One node cannot stand for another architecture.
pub fn untried_architectures(snapshot: &Snapshot, pool: &str, tried: &Labels) -> BTreeSet<String> {
    let in_use = snapshot.claims_of(pool).filter_map(|claim| snapshot.label(claim, kubernetes::ARCH));
    in_use.filter(|other| tried.get(kubernetes::ARCH).is_some_and(|tried| tried != *other)).map(str::to_owned).collect()
}

fn instance_types<'a>(claims: impl Iterator<Item = &'a Claim>, requirements: &[Requirement]) -> Vec<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    for labels in claims.map(|claim| &claim.meta.labels) {
        let mut rules = requirements.iter().filter(|rule| is_about_machines(rule));
        let is_allowed = rules.all(|rule| requirement::holds(rule, requirement::label(rule, labels)) == Some(true));
        if let Some(name) = labels.get(kubernetes::INSTANCE_TYPE).filter(|_| is_allowed) {
            *counts.entry(name).or_default() += 1;
        }
    }
    let mut types: Vec<_> = counts.into_iter().collect();
    types.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    types.into_iter().take(INSTANCE_TYPES).map(|(name, _)| name.to_owned()).collect()
}

/// Swaps our taint for a cordon, which DaemonSets tolerate. Karpenter knows of a cordon only by its taint, and would
/// count on the node for pending pods until the node controller has added that.
pub fn cordon(node: &Value) -> Value {
    let cordon = json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"});
    let taints = node["spec"]["taints"].as_array().into_iter().flatten();
    let others = taints.filter(|taint| taint["key"] != names::TRIAL && taint["key"] != cordon["key"]);
    let taints: Vec<_> = others.chain([&cordon]).collect();
    json!({
        "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
        "spec": {"unschedulable": true, "taints": taints},
    })
}
