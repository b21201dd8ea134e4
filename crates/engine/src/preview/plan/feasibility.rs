//! Whether an edit can roll out: there is a class to launch from, the pods fit the new nodes, and the old ones drain.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use nodedrift_api::{Claim, Labels, Requirement, Text, names::kubernetes};
use serde::Deserialize;

use super::{proposal::Proposal, tenant::Tenant};
use crate::{
    karpenter::{
        Hold, Pool,
        blockers::{PodBudgets, for_karpenter},
    },
    observe::{ClassState, Feed, Snapshot, pods::workload_of},
    value::{Needs, Quantity, Taint, requirement, some_of},
};

/// For each edited pool whose class would not exist. The second list is for those where that cannot be told.
pub(super) fn missing_classes(after: &Snapshot, proposal: &Proposal) -> (Vec<String>, Vec<String>) {
    let (mut errors, mut notes) = (Vec::new(), Vec::new());
    for target in proposal.edits.iter().map(|edit| &edit.target) {
        let pool = after.current(target).and_then(|current| current.pool.as_ref());
        let Some(Pool { class, .. }) = pool.filter(|pool| after.current(&pool.class).is_none()) else { continue };
        if after.is_known(&Feed::Kind(class.group_kind())) {
            errors.push(format!("{target} names {class}, which is neither in the cluster nor in the input"));
        } else {
            notes.push(format!("not checked: whether {class} exists, since that kind is not read"));
        }
    }
    (errors, notes)
}

/// A pool before and after its edit.
struct Edited<'a> {
    old: &'a Pool,
    new: &'a Pool,
    new_taints: Vec<Taint>,
}

fn taints(pool: &ClassState) -> Vec<Taint> {
    Vec::deserialize(&pool.revision.spec["template"]["spec"]["taints"]).unwrap_or_default()
}

impl Edited<'_> {
    /// Why a pod that runs on a node with these labels could not run on any new one.
    fn refuses(&self, needs: &Needs, labels: &Labels) -> Option<String> {
        if let Some(taint) = self.new_taints.iter().find(|taint| !needs.tolerates(taint)) {
            return Some(format!("do not tolerate its new taint {}:{}", taint.key, taint.effect));
        }
        let unmet = |all: &Vec<Requirement>| all.iter().find(|it| !self.may_meet(it, labels)).map(|it| it.key.clone());
        if let Some(keys) = needs.alternatives().iter().map(unmet).collect::<Option<Vec<_>>>() {
            return Some(format!("select on the label {}, which its new nodes would not match", keys[0]));
        }
        [("cpu", "1", "CPUs"), ("memory", "1Mi", "MiB")].into_iter().find_map(|(resource, unit, name)| {
            let most = largest(self.new, resource)?;
            // The kubelet keeps some for itself, so a request for all of it does not fit either.
            (needs.request(resource).0 >= i128::from(most) * Quantity::parse(unit)?.0)
                .then(|| format!("request more than its largest new node, of {most} {name}, has room for"))
        })
    }

    fn may_meet(&self, wanted: &Requirement, labels: &Labels) -> bool {
        let key = requirement::key(wanted);
        let (meets, rules) = (|value| requirement::holds(wanted, value) != Some(false), self.new.rules_on(key));
        if let Some(fixed) = self.new.labels.get(key) {
            return meets(Some(fixed));
        }
        if rules.clone().next().is_none() {
            let was_the_pools = self.old.labels.has(key) || self.old.rules_on(key).next().is_some();
            return requirement::is_providers(key) || !was_the_pools || meets(None);
        }
        let is_open = rules.clone().chain([wanted]).all(|rule| !matches!(&*rule.operator, "In" | "DoesNotExist"));
        let listed = rules.clone().chain([wanted]).flat_map(|rule| &rule.values).map(|value| Some(&**value));
        let mut values = listed.chain([requirement::label(wanted, labels), None]);
        is_open || values.any(|it| meets(it) && rules.clone().all(|rule| requirement::holds(rule, it) != Some(false)))
    }
}

/// The most of a resource that the requirements allow, by labels such as `instance-cpu` and `sku-memory`.
fn largest(pool: &Pool, resource: &str) -> Option<i64> {
    let is_size = |rule: &&Requirement| {
        ["/instance-", "/sku-"].iter().any(|it| rule.key.strip_suffix(resource).is_some_and(|key| key.ends_with(it)))
    };
    let bounds = pool.requirements.iter().filter(is_size).filter_map(|rule| {
        let most = rule.values.iter().filter_map(|value| value.parse::<i64>().ok()).max()?;
        match &*rule.operator {
            "In" | "Lte" => Some(most),
            "Lt" => Some(most - 1),
            _ => None,
        }
    });
    bounds.min()
}

/// What stands in the way of the edit, and what could not be checked.
#[derive(Default)]
pub struct Feasibility {
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
}

impl Feasibility {
    pub(super) fn of(
        (before, after): (&Snapshot, &Snapshot),
        disturbed: BTreeSet<&Text>,
        (tenants, budgets): (&BTreeMap<Text, Vec<Tenant>>, &PodBudgets),
        now: Timestamp,
    ) -> Self {
        let mut by_pool = BTreeMap::<_, Vec<_>>::new();
        for claim in disturbed.into_iter().map(|name| &before.claims[name]) {
            let on_node = before.node_of(claim).and_then(|node| tenants.get(&node.meta.name));
            by_pool.entry(claim.pool_ref()).or_default().push((claim, on_node.map_or(&[][..], Vec::as_slice)));
        }
        let mut found = Self::default();
        for (pool, nodes) in by_pool.iter().filter_map(|(pool, nodes)| Some((pool.as_ref()?, nodes))) {
            if let Some((old, new)) = before.current(pool).zip(after.current(pool)) {
                found.check_fit(old, new, nodes);
            }
            let mut blockers =
                nodes.iter().filter_map(|(claim, tenants)| blocker(before, claim, tenants, budgets, now));
            if let Some(first) = blockers.next() {
                let (blocked, all) = (blockers.count() + 1, nodes.len());
                found
                    .warnings
                    .push(format!("{blocked} of the {all} nodes concerned in {pool} cannot be drained now: {first}"));
            }
        }
        found
    }

    fn check_fit(&mut self, before: &ClassState, after: &ClassState, nodes: &[(&Claim, &[Tenant])]) {
        let Some((old, new)) = before.pool.as_ref().zip(after.pool.as_ref()) else { return };
        if before.revision.name == after.revision.name {
            return;
        }
        let (had, mut new_taints) = (taints(before), taints(after));
        new_taints.retain(|taint| !had.contains(taint) && taint.repels());
        let (edited, mut refused) = (Edited { old, new, new_taints }, BTreeMap::<_, BTreeSet<_>>::new());
        for (claim, tenants) in nodes {
            for Tenant { pod, needs } in tenants.iter().filter(|it| it.pod.is_evictable() || it.pod.is_daemon()) {
                if let Some(why) = edited.refuses(needs, &claim.meta.labels) {
                    refused.entry(why).or_default().insert(workload_of(pod).unwrap_or_else(|| pod.full_name()));
                }
            }
        }
        let pool = &after.revision.class;
        self.warnings.extend(refused.into_iter().map(|(why, workloads)| {
            format!("pods in {pool} {why}: {}", some_of(workloads.iter().map(String::as_str)))
        }));
        let names_types = |rule: &&Requirement| {
            requirement::key(rule) == kubernetes::INSTANCE_TYPE
                || ["-size", "-family", "-category", "-name"].iter().any(|ending| rule.key.ends_with(ending))
        };
        if !old.requirements.iter().filter(names_types).eq(new.requirements.iter().filter(names_types)) {
            self.notes.push(format!("not checked: whether the pods of {pool} fit its new instance types, whose sizes only the provider knows"));
        }
    }
}

fn blocker(snapshot: &Snapshot, claim: &Claim, on: &[Tenant], budgets: &PodBudgets, now: Timestamp) -> Option<String> {
    if snapshot.node_of(claim).is_some_and(|node| Hold::of(node) == Hold::Theirs) {
        return Some("its Node has karpenter.sh/do-not-disrupt".to_owned());
    }
    // With a terminationGracePeriod, Karpenter drains it all the same.
    let pods: Vec<_> = on.iter().map(|tenant| Arc::new(tenant.pod.clone())).collect();
    let first = for_karpenter(&pods, budgets, now).into_iter().next();
    first.filter(|_| claim.termination_grace_period.is_empty()).map(|blocker| blocker.to_string())
}
