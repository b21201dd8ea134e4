//! What a NodePool says besides its template's hashed fields.

use jiff::Timestamp;
use nodedrift_api::{ClassRef, Labels, Requirement, Untyped, names, names::karpenter};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::value::Window;

#[derive(Clone, Debug)]
pub struct Pool {
    pub class: ClassRef,
    /// The labels that all its claims get.
    pub labels: Labels,
    pub requirements: Vec<Requirement>,
    pub budgets: Vec<Budget>,
    /// A running Karpenter has hashed it.
    pub karpenter_in_charge: bool,
    /// Whether the shut gate is among the budgets that the user last applied.
    pub(crate) declares_gate: bool,
    /// Where our entry is in `managedFields`, if it claims part of the spec.
    pub(crate) our_manager: Option<usize>,
}

/// A disruption budget. Fields that we do not know are kept, since the list is written whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Budget {
    pub nodes: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasons: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<String>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

impl Budget {
    /// The shape of the gate's entry.
    pub fn for_drift(nodes: &str) -> Self {
        Self { nodes: nodes.to_owned(), reasons: Some(vec![karpenter::DRIFTED.to_owned()]), ..Self::default() }
    }

    pub fn limits_drift(&self) -> bool {
        self.reasons.as_ref().is_none_or(|reasons| reasons.iter().any(|reason| reason == karpenter::DRIFTED))
    }

    pub fn is_active(&self, now: Timestamp) -> bool {
        let Some((schedule, duration)) = self.schedule.as_ref().zip(self.duration.as_ref()) else { return true };
        Window::new(schedule, duration, None).is_ok_and(|window| window.is_open(now))
    }

    /// How many of a pool's nodes it lets Karpenter disrupt at once. Percentages round up.
    pub fn allows(&self, total: usize) -> usize {
        match self.nodes.strip_suffix('%') {
            Some(percent) => (percent.parse::<usize>().unwrap_or(0).min(100) * total).div_ceil(100),
            None => self.nodes.parse().unwrap_or(0),
        }
    }
}

fn budgets(spec: &Value) -> Option<Vec<Budget>> {
    Vec::deserialize(&spec["disruption"]["budgets"]).ok()
}

impl Pool {
    pub(crate) fn read(object: &Untyped) -> Self {
        let template = &object.spec["template"];
        let own_labels = Labels::deserialize(&template["metadata"]["labels"]).unwrap_or_default();
        let live =
            budgets(&object.spec).unwrap_or_else(|| vec![Budget { nodes: "10%".to_owned(), ..Budget::default() }]);
        let applied_server_side = object.managers.iter().any(|manager| {
            manager.applies_server_side() && manager.fields["f:spec"]["f:disruption"].get("f:budgets").is_some()
        });
        let applied =
            if applied_server_side { Some(live.clone()) } else { object.last_applied.as_ref().and_then(budgets) };
        Self {
            class: ClassRef::deserialize(&template["spec"]["nodeClassRef"]).unwrap_or_default(),
            labels: own_labels.iter().chain([(karpenter::POOL, &*object.meta.name)]).collect(),
            requirements: Vec::deserialize(&template["spec"]["requirements"]).unwrap_or_default(),
            budgets: live,
            karpenter_in_charge: object.meta.annotations.has(karpenter::POOL_HASH),
            declares_gate: applied.is_some_and(|budgets| budgets.contains(&Budget::for_drift("0"))),
            our_manager: object.managers.iter().position(|m| m.name == names::NODEDRIFT && m.spec_fields().is_some()),
        }
    }
}

/// A budget that looks like a maintenance window and is not one: outside its schedule, Karpenter
/// applies no limit to drift at all.
pub fn false_window(budgets: &[Budget]) -> Option<&Budget> {
    let mut limits = budgets.iter().filter(|budget| budget.limits_drift());
    let first = limits.clone().next()?;
    limits.all(|budget| budget.schedule.is_some() && budget.allows(100) > 0).then_some(first)
}
