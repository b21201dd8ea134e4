//! What a NodePool says besides its template's hashed fields.

use nodedrift_api::{
    ClassRef, Labels, Meta, Requirement, Untyped,
    names::{self, karpenter},
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    budget::Budget,
    limits::{self, Headroom},
};
use crate::value::requirement;

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Pool {
    pub meta: Meta,
    pub class: ClassRef,
    /// The labels that all its claims get.
    pub labels: Labels,
    pub requirements: Vec<Requirement>,
    /// All but the `deadline` and the freeze.
    pub budgets: Vec<Budget>,
    /// Our entry that shuts an open gate, should we die.
    pub(crate) deadline: Option<Budget>,
    pub(crate) is_frozen: bool,
    pub consolidation: Consolidation,
    pub limits: Value,
    pub headroom: Headroom,
    /// How many nodes a static pool may have beyond its replicas.
    pub surge: Option<usize>,
    /// It keeps a fixed number of nodes, and takes no pods from other pools.
    pub is_static: bool,
    /// A running Karpenter has hashed it.
    pub karpenter_in_charge: bool,
    /// Whether the shut gate is among the budgets that the user last applied.
    pub(crate) declares_gate: bool,
    /// Where our entry is in `managedFields`, if it claims part of the spec.
    pub(crate) our_manager: Option<usize>,
}

/// Which of a pool's nodes Karpenter removes to save cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Consolidation {
    Off,
    WhenEmpty,
    WhenUnderutilized,
}

impl Consolidation {
    fn read(spec: &Value) -> Self {
        let disruption = &spec["disruption"];
        if spec.get("replicas").is_some() || disruption["consolidateAfter"] == "Never" {
            Self::Off
        } else if disruption["consolidationPolicy"] == "WhenEmpty" {
            Self::WhenEmpty
        } else {
            Self::WhenUnderutilized
        }
    }
}

fn budgets(spec: &Value) -> Option<Vec<Budget>> {
    Vec::deserialize(&spec["disruption"]["budgets"]).ok()
}

impl Pool {
    /// EKS Auto Mode undoes edits of the two pools that it brings. Its label alone would also match a user's copy of one.
    pub fn is_editable(&self) -> bool {
        let is_built_in = matches!(&*self.meta.name, "general-purpose" | "system");
        !(is_built_in && self.meta.labels.get("app.kubernetes.io/managed-by") == Some("eks"))
    }

    pub(crate) fn rules_on<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a Requirement> + Clone {
        self.requirements.iter().filter(move |rule| requirement::key(rule) == key)
    }

    /// The value that a label will have on the claim's replacement, if that can be told. `current` is the claim's.
    pub(crate) fn next_label<'a>(&'a self, key: &str, current: Option<&'a str>) -> Option<&'a str> {
        let mut rules = self.rules_on(key);
        match self.labels.get(key) {
            Some(fixed) => Some(fixed),
            None if rules.clone().all(|rule| requirement::holds(rule, current) != Some(false)) => current,
            None => rules.find(|rule| rule.operator == "In" && rule.values.len() == 1).map(|rule| &*rule.values[0]),
        }
    }

    /// Why Karpenter disrupts nothing at all in the pool.
    pub(crate) fn unreadable_budget(&self) -> Option<String> {
        let schedule =
            self.budgets.iter().find(|budget| budget.is_unreadable())?.schedule.as_deref().unwrap_or_default();
        Some(format!(
            "Karpenter cannot read the schedule {schedule:?} of a budget of NodePool/{}, so it disrupts nothing there",
            self.meta.name
        ))
    }

    pub(crate) fn read(object: &Untyped) -> Self {
        let template = &object.spec["template"];
        let own_labels = Labels::deserialize(&template["metadata"]["labels"]).unwrap_or_default();
        let live = budgets(&object.spec).unwrap_or_else(|| vec![Budget::standard()]);
        let (mut deadlines, live): (Vec<_>, Vec<_>) = live.into_iter().partition(Budget::is_deadline);
        let (freezes, live): (Vec<_>, Vec<_>) = live.into_iter().partition(|budget| *budget == Budget::freeze());
        let applied_server_side = object.managers.iter().any(|manager| {
            manager.applies_server_side() && manager.fields["f:spec"]["f:disruption"].get("f:budgets").is_some()
        });
        let applied =
            if applied_server_side { Some(live.clone()) } else { object.last_applied.as_ref().and_then(budgets) };
        Self {
            meta: object.meta.clone(),
            class: ClassRef::deserialize(&template["spec"]["nodeClassRef"]).unwrap_or_default(),
            labels: own_labels.iter().chain([(karpenter::POOL, &*object.meta.name)]).collect(),
            requirements: Vec::deserialize(&template["spec"]["requirements"]).unwrap_or_default(),
            budgets: live,
            deadline: deadlines.pop(),
            is_frozen: !freezes.is_empty(),
            consolidation: Consolidation::read(&object.spec),
            limits: object.spec["limits"].clone(),
            headroom: Headroom::read(&object.spec, &object.status),
            surge: limits::surge(&object.spec),
            is_static: object.spec.get("replicas").is_some(),
            karpenter_in_charge: object.meta.annotations.has(karpenter::POOL_HASH),
            declares_gate: applied.is_some_and(|budgets| budgets.contains(&Budget::for_drift("0"))),
            our_manager: object.managers.iter().position(|m| m.name == names::NODEDRIFT && m.spec_fields().is_some()),
        }
    }
}
