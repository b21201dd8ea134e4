//! A pod with what it asks of its node. It keeps nothing else of the containers, and so no environment.

use nodedrift_api::{Labels, Meta, Pod, Requirement, Text, View};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::value::Quantity;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub struct Tenant {
    pub pod: Pod,
    pub(super) needs: Needs,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Needs {
    tolerations: Vec<Toleration>,
    node_selector: Labels,
    affinity: Affinity,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(super) struct Taint {
    pub key: Text,
    value: Text,
    pub effect: Text,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: Text,
    operator: Text,
    value: Text,
    effect: Text,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: NodeAffinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Terms,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terms {
    node_selector_terms: Vec<Term>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    resources: Resources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Labels,
}

impl Needs {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|rule| {
            (rule.key.is_empty() || rule.key == taint.key)
                && (rule.effect.is_empty() || rule.effect == taint.effect)
                && (&*rule.operator == "Exists" || rule.value == taint.value)
        })
    }

    /// A node must meet every requirement in one of these.
    pub fn alternatives(&self) -> Vec<Vec<Requirement>> {
        let selected = self.node_selector.iter().map(|(key, value)| Requirement {
            key: key.to_owned(),
            operator: "In".to_owned(),
            values: vec![value.to_owned()],
        });
        let selected: Vec<_> = selected.collect();
        match &*self.affinity.node_affinity.required.node_selector_terms {
            [] => vec![selected],
            terms => terms.iter().map(|term| [&*selected, &term.match_expressions].concat()).collect(),
        }
    }

    /// The least that it requests of a resource. Sidecars and the runtime's overhead come on top.
    pub fn request(&self, resource: &str) -> Quantity {
        let of = |it: &Container| it.resources.requests.get(resource).and_then(Quantity::parse).map_or(0, |it| it.0);
        Quantity(self.init_containers.iter().map(of).fold(self.containers.iter().map(of).sum(), i128::max))
    }
}

impl TryFrom<Box<RawValue>> for Tenant {
    type Error = serde_json::Error;

    fn try_from(raw: Box<RawValue>) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Wire {
            spec: Needs,
        }
        Ok(Self { pod: serde_json::from_str(raw.get())?, needs: serde_json::from_str::<Wire>(raw.get())?.spec })
    }
}

impl View for Tenant {
    fn meta(&self) -> &Meta {
        &self.pod.meta
    }

    fn unreadable(meta: Meta, raw: &str, cause: String) -> Self {
        Self { pod: Pod::unreadable(meta, raw, cause), needs: Needs::default() }
    }
}
