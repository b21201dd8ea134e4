//! Which tools may apply a manifest, and the spec that each would leave. They differ over the fields that the
//! manifest leaves out.

use std::{cmp::Reverse, fmt};

use jiff::Timestamp;
use nodedrift_api::{
    Manager, Untyped,
    names::{self, kubernetes},
};
use serde_json::{Map, Value};

use super::{client_side, server_side};

/// The field manager of `kubectl apply --server-side`.
pub const KUBECTL: &str = "kubectl";
const FLUX: &str = "kustomize-controller";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Applier {
    /// `kubectl apply`, or a tool that keeps the same annotation.
    ClientSide,
    /// Helm without server-side apply, by its field manager.
    Helm(String),
    /// By field manager.
    ServerSide(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// Drift is certain only if it comes of every such reading.
    InUse,
    /// A client-side tool after which another has applied. It can raise a doubt, and never lessens a certainty.
    Superseded,
}

/// One thing that applying a manifest may leave.
#[derive(Clone, Debug)]
pub struct Reading<T> {
    pub result: T,
    pub by: Applier,
    pub standing: Standing,
}

impl<T> Reading<T> {
    /// Where every tool would leave the same.
    pub fn only(result: T) -> Self {
        Self { result, by: Applier::ClientSide, standing: Standing::InUse }
    }
}

impl fmt::Display for Applier {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::ClientSide => f.write_str("client-side apply"),
            Self::Helm(manager) => write!(f, "client-side Helm as {manager}"),
            Self::ServerSide(manager) => write!(f, "server-side apply as {manager}"),
        }
    }
}

impl Applier {
    pub fn client_side(manager: &str) -> Self {
        if is_helm(manager) { Self::Helm(manager.to_owned()) } else { Self::ClientSide }
    }

    /// Several where the object does not tell, the likeliest first.
    fn specs(&self, live: &Untyped, wanted: &Value) -> Vec<Value> {
        match self {
            Self::ClientSide => {
                vec![client_side::applied(&live.spec, live.last_applied.as_ref().unwrap_or(&Value::Null), wanted)]
            }
            Self::Helm(name) => by_helm(name, live, wanted),
            Self::ServerSide(name) => by_server(name, live, wanted),
        }
    }
}

/// The distinct specs that applying `wanted` may leave, the likeliest first. There is at least one.
pub fn readings(live: &Untyped, wanted: &Value, told: Option<&Applier>) -> Vec<Reading<Value>> {
    let appliers = told.map_or_else(|| appliers(live, wanted), |applier| vec![(applier.clone(), Standing::InUse)]);
    let mut readings = Vec::<Reading<Value>>::new();
    for (by, standing) in appliers {
        for result in by.specs(live, wanted) {
            if !readings.iter().any(|known| known.result == result) {
                readings.push(Reading { result, by: by.clone(), standing });
            }
        }
    }
    readings
}

/// The tools that have applied the object, the latest first.
fn appliers(live: &Untyped, wanted: &Value) -> Vec<(Applier, Standing)> {
    let recorded = live.managers.iter().filter_map(|manager| {
        let applier = match &manager.name {
            name if manager.applies_server_side() => Applier::ServerSide(name.clone()),
            name if is_helm(name) => Applier::Helm(name.clone()),
            _ => return None,
        };
        Some((applier, manager.time, overlaps(&plain(manager.spec_fields()?), wanted)))
    });
    let annotated = live.last_applied.as_ref().map(|spec| {
        let written = live.managers.iter().filter(|manager| wrote_last_applied(manager));
        (Applier::ClientSide, written.filter_map(|manager| manager.time).max(), overlaps(spec, wanted))
    });
    let mut found: Vec<(_, Option<Timestamp>, _)> = recorded.chain(annotated).collect();
    // A manager that shares no field with the manifest looks after some other part of the object.
    if found.iter().any(|(.., overlaps)| *overlaps) {
        found.retain(|(.., overlaps)| *overlaps);
    }
    // The sort is stable, so within one second `managedFields` outranks the annotation.
    found.sort_by_key(|(_, time, _)| Reverse(*time));
    let ranked = found.into_iter().enumerate().map(|(rank, (applier, ..))| {
        let is_stale = rank > 0 && !matches!(applier, Applier::ServerSide(_));
        (applier, if is_stale { Standing::Superseded } else { Standing::InUse })
    });
    let mut appliers: Vec<_> = ranked.collect();
    appliers.sort_by_key(|(_, standing)| *standing);
    if appliers.is_empty() { vec![(Applier::ClientSide, Standing::InUse)] } else { appliers }
}

/// Flux and Terraform embed Helm, under names such as `helm-controller`.
fn is_helm(manager: &str) -> bool {
    manager.to_ascii_lowercase().contains("helm")
}

fn wrote_last_applied(manager: &Manager) -> bool {
    let annotations = &manager.fields["f:metadata"]["f:annotations"];
    !manager.applies_server_side() && annotations.get(format!("f:{}", kubernetes::LAST_APPLIED)).is_some()
}

/// A tree of `managedFields` notation as a tree of plain keys.
fn plain(fields: &Value) -> Value {
    let children = fields.as_object().into_iter().flatten();
    children
        .filter_map(|(key, child)| Some((key.strip_prefix("f:")?.to_owned(), plain(child))))
        .collect::<Map<_, _>>()
        .into()
}

fn is_leaf(tree: &Value) -> bool {
    tree.as_object().is_none_or(Map::is_empty)
}

/// The tree with the live value at each leaf, since an atomic map is owned as one.
fn filled(tree: &Value, live: &Value) -> Value {
    let fill = |(key, child): (&String, &Value)| {
        (key.clone(), if is_leaf(child) { live[key].clone() } else { filled(child, &live[key]) })
    };
    tree.as_object().into_iter().flatten().map(fill).collect::<Map<_, _>>().into()
}

/// Whether `wanted` has any of the tree's leaves.
fn overlaps(tree: &Value, wanted: &Value) -> bool {
    let mut children = tree.as_object().into_iter().flatten();
    children.any(|(key, child)| wanted.get(key).is_some_and(|wanted| is_leaf(child) || overlaps(child, wanted)))
}

/// Helm sends the difference from its last release, which it keeps in a Secret that we do not read. Its fields
/// stand in for that release, except where another tool has written since.
fn by_helm(name: &str, live: &Untyped, wanted: &Value) -> Vec<Value> {
    let is_ours = |manager: &Manager| manager.name == name && !manager.applies_server_side();
    let entry = live.managers.iter().filter(|manager| is_ours(manager)).find_map(Manager::spec_fields);
    let owned = entry.map(plain).unwrap_or_default();
    let likeliest = client_side::applied(&live.spec, &filled(&owned, &live.spec), wanted);
    let is_other = |manager: &Manager| !is_ours(manager) && manager.name != names::NODEDRIFT;
    if live.last_applied.is_none() && !live.managers.iter().any(|m| is_other(m) && m.spec_fields().is_some()) {
        return vec![likeliest];
    }
    let most = client_side::applied(&live.spec, &live.spec, wanted);
    vec![likeliest, most, client_side::applied_to_owned(&live.spec, &owned, wanted)]
}

/// Some tools first take over what was applied client-side, and so also remove those fields.
fn by_server(name: &str, live: &Untyped, wanted: &Value) -> Vec<Value> {
    let with = |takes_over: &dyn Fn(&Manager) -> bool| {
        let is_ours =
            |manager: &&Manager| (manager.name == name && manager.applies_server_side()) || takes_over(manager);
        let (ours, others): (Vec<_>, Vec<_>) = live.managers.iter().partition(is_ours);
        let [ours, others] = [ours, others].map(|side| side.into_iter().filter_map(Manager::spec_fields).collect());
        server_side::applied(&live.spec, &server_side::Owners { ours, others }, wanted)
    };
    let may_take_over = |manager: &Manager| {
        manager.name == name
            || (wrote_last_applied(manager) && !is_helm(name))
            || (name == FLUX && manager.name.starts_with(KUBECTL))
    };
    if name == KUBECTL { vec![with(&wrote_last_applied)] } else { vec![with(&|_| false), with(&may_take_over)] }
}
