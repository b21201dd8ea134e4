//! Edits of the fields by which a provider looks things up in its cloud, such as `subnetSelectorTerms`. Providers
//! share a convention for their names, so a profile has to list only those that are named otherwise.

use nodedrift_api::{
    Claim,
    names::{karpenter, kubernetes},
};
use serde_json::Value;

use crate::{
    detect::Finding,
    model::{
        profile::Profile,
        spec::{Change, Rules, is_digest},
    },
    observe::{ClassState, Snapshot},
    value::{FieldPath, Reason, Segment},
};

const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";

/// What an edit of a selector does to one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Foresight {
    Unaffected,
    Drifts,
    /// Only the provider can tell.
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Selected {
    /// A node is in one of them.
    Subnets,
    /// A node has all of them, and no other.
    SecurityGroups,
    /// Only a reserved node uses one.
    Reservations,
    Other,
}

/// An edit of a selector of something other than images.
pub(super) struct SelectorEdit {
    /// The edit itself, with the reason that the provider would give.
    pub finding: Finding,
    pub field: String,
    selected: Selected,
    /// Every term that there was is still there.
    only_adds: bool,
    /// What it selects now, each with its zone. Empty if that is not known.
    old: Vec<(String, Option<String>)>,
    /// What it would select, if every term is an ID.
    new: Option<Vec<String>>,
}

/// `subnet` for `subnetSelectorTerms`.
pub(super) fn stem(field: &str) -> Option<&str> {
    field.strip_suffix("SelectorTerms").or_else(|| field.strip_suffix("Selector"))
}

/// Whether the top-level field has a say in which images the provider publishes.
pub(super) fn chooses_images(field: &str) -> bool {
    field.starts_with("ami") || field.starts_with("fips") || field.to_ascii_lowercase().contains("image")
}

/// The top-level field that the change is in.
pub(super) fn field_of(change: &Change) -> &str {
    match change.path.0.first() {
        Some(Segment::Key(field)) => field,
        _ => "",
    }
}

pub(super) fn terms(selector: &Value) -> &[Value] {
    match selector {
        Value::Array(terms) => terms,
        Value::Null => &[],
        term => std::slice::from_ref(term),
    }
}

/// The IDs of a selector that has nothing else. A hidden ID is a digest, and cannot be compared with a status.
pub(super) fn exact_ids(selector: &Value) -> Option<Vec<String>> {
    let id =
        |term: &Value| FieldPath::of(&["id"]).text(term).filter(|_| term.as_object().is_some_and(|t| t.len() == 1));
    terms(selector)
        .iter()
        .map(id)
        .collect::<Option<Vec<_>>>()
        .filter(|ids| !ids.is_empty() && !ids.iter().any(|id| is_digest(id)))
}

/// Every change from the class to `spec`, in ignored fields too. The order of terms is none.
pub(super) fn all_changes(class: &ClassState, spec: &Value) -> Vec<Change> {
    let fields = spec.as_object().into_iter().flat_map(|fields| fields.keys());
    let selectors = fields.filter(|field| stem(field).is_some()).map(|field| FieldPath::of(&[field]));
    let sets = class.profile.sets.iter().cloned().chain(selectors).collect();
    let profile = Profile { ignore: Vec::new(), sets, ..Profile::clone(&class.profile) };
    Rules { profile: &profile, schema: &class.schema, ignore: &[] }.diff(&class.revision.spec, spec)
}

impl SelectorEdit {
    /// `spec` is redacted. A selector that the profile does not ignore is left out, as its edit is drift in itself.
    pub fn all(class: &ClassState, changes: &[Change], spec: &Value, status: &Value) -> Vec<Self> {
        let is_ignored = |change: &&Change| class.profile.ignore.iter().any(|path| path.covers(&change.path));
        let edits = changes.iter().filter(is_ignored).filter_map(|change| {
            let field = field_of(change);
            if class.profile.provider_resolves.iter().any(|path| path.covers(&change.path) || change.path.covers(path))
            {
                return Some(Self::opaque(change));
            }
            let stem = stem(field).filter(|_| !chooses_images(field))?;
            let (was, is) = (&class.revision.spec[field], &spec[field]);
            let listed = terms(&status[format!("{stem}s")]);
            let zone_of = |id: &str| Some(listed.iter().find(|entry| entry["id"] == id)?["zone"].as_str()?.to_owned());
            let resolved = || listed.iter().filter_map(|entry| Some(entry["id"].as_str()?.to_owned())).collect();
            let (initial, rest) = stem.split_at_checked(1)?;
            Some(Self {
                finding: Finding::of_change(Reason::read(&format!("{}{rest}Drift", initial.to_uppercase())), change),
                field: field.to_owned(),
                selected: match stem {
                    "subnet" => Selected::Subnets,
                    "securityGroup" => Selected::SecurityGroups,
                    "capacityReservation" => Selected::Reservations,
                    _ => Selected::Other,
                },
                only_adds: terms(was).iter().all(|term| terms(is).contains(term)),
                old: exact_ids(was).unwrap_or_else(resolved).iter().map(|id| (id.clone(), zone_of(id))).collect(),
                new: exact_ids(is),
            })
        });
        edits.collect()
    }

    /// We know only that the provider may call a node drifted for it.
    fn opaque(change: &Change) -> Self {
        let finding = Finding::of_change(Reason::read(karpenter::DRIFTED), change);
        let field = field_of(change).to_owned();
        Self { finding, field, selected: Selected::Other, only_adds: false, old: Vec::new(), new: None }
    }

    pub fn foresee(&self, snapshot: &Snapshot, claim: &Claim) -> Foresight {
        let drifts = if snapshot.karpenter_in_charge(claim) { Foresight::Drifts } else { Foresight::Unknown };
        let is_unreserved = snapshot.label(claim, CAPACITY_TYPE).is_some_and(|capacity| capacity != "reserved");
        match (self.selected, self.new.as_ref().filter(|_| !self.old.is_empty())) {
            (Selected::Reservations, _) if self.only_adds || is_unreserved => Foresight::Unaffected,
            (Selected::Subnets, _) if self.only_adds => Foresight::Unaffected,
            (Selected::Subnets, Some(new)) => {
                let zone = snapshot.label(claim, kubernetes::ZONE);
                let possible = self.old.iter().filter(|(_, of)| of.as_deref().zip(zone).is_none_or(|(a, b)| a == b));
                let kept: Vec<_> = possible.map(|(id, _)| new.contains(id)).collect();
                match (kept.contains(&true), kept.contains(&false)) {
                    (true, false) => Foresight::Unaffected,
                    (false, true) => drifts,
                    _ => Foresight::Unknown,
                }
            }
            (Selected::SecurityGroups, Some(new)) => {
                let is_old = |id: &String| self.old.iter().any(|(old, _)| old == id);
                let is_same = new.iter().all(is_old) && self.old.iter().all(|(id, _)| new.contains(id));
                if is_same { Foresight::Unaffected } else { drifts }
            }
            _ => Foresight::Unknown,
        }
    }
}
