//! The revisions of a class or a pool: when each came, who made it, what it changed, and how many nodes run it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodedrift_api::{Claim, ClassRef, GroupKind, Text};
use serde::Serialize;
use serde_json::Value;

use crate::{
    detect::{Finding, FindingKind, Template},
    model::{profile::Profile, spec::Rules},
    observe::{ClassHistory, ClassState, Snapshot},
    value::{Reason, Side},
};

/// A class or a pool that exists, with its past.
#[derive(Clone, Copy)]
pub struct Tracked<'a> {
    pub history: &'a ClassHistory,
    pub current: &'a ClassState,
}

#[derive(Debug, Serialize)]
pub struct Entry {
    /// Its name, which ends in a digest of the spec.
    pub revision: Text,
    /// When it last came into force. For an edit that no controller saw, it is an estimate.
    pub at: Timestamp,
    /// The field manager that made it, which is a tool and not a person. Null if Kubernetes left no trace of it.
    pub by: Option<Text>,
    /// Against the revision before it, each as `{field, from, to}`. Empty if that one is not kept.
    pub changes: Vec<FieldChange>,
    /// How many were launched from it.
    pub nodes: usize,
    /// Whether it is in force.
    pub current: bool,
}

/// Spelled as in a finding, so a sensitive value is only ever "changed".
#[derive(Clone, Debug, Serialize)]
pub struct FieldChange {
    pub field: Text,
    pub from: Side,
    pub to: Side,
    #[serde(skip)]
    kind: FindingKind,
}

impl std::fmt::Display for FieldChange {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.kind {
            FindingKind::Sensitive => write!(f, "{} changed", self.field),
            _ => write!(f, "{}: {} -> {}", self.field, self.from, self.to),
        }
    }
}

impl<'a> Tracked<'a> {
    pub fn of(snapshot: &'a Snapshot, class: &ClassRef) -> Option<Self> {
        let history = snapshot.classes.get(class)?;
        Some(Self { history, current: history.current.as_ref()? })
    }

    pub fn class(self) -> &'a ClassRef {
        &self.current.revision.class
    }

    fn template(self) -> Template {
        if self.class().group_kind() == GroupKind::pool() { Template::Pool } else { Template::Class }
    }

    /// The launched claims that were made from it.
    pub(crate) fn claims(self, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a Claim> {
        let launched = snapshot.claims.values().filter(|claim| claim.is_launched() && !claim.meta.deleting);
        launched.filter(move |claim| self.template().of(claim).as_ref() == Some(self.class()))
    }

    /// The revision that the claim was launched from.
    pub(crate) fn baseline(self, snapshot: &Snapshot, claim: &Claim) -> Text {
        self.template().baseline(snapshot, claim, self.history).revision
    }

    pub(crate) fn run_by(self, snapshot: &Snapshot, claim: &Claim) -> Text {
        self.template().run_by(snapshot, claim, self.history)
    }

    /// Fields that are no drift are edits too, so none is ignored.
    pub(crate) fn changes(self, from: &Value, to: &Value) -> Vec<FieldChange> {
        let profile = Profile { ignore: Vec::new(), implied: Vec::new(), ..Profile::clone(&self.current.profile) };
        let changes = Rules { profile: &profile, schema: &self.current.schema, ignore: &[] }.diff(from, to);
        let findings = changes.iter().map(|change| Finding::of_change(Reason::NodeClassDrift, change));
        findings
            .map(|found| FieldChange { field: found.field, from: found.actual, to: found.expected, kind: found.kind })
            .collect()
    }

    /// Oldest first. A revision that came back is listed once, where it last came.
    pub fn entries(self, snapshot: &'a Snapshot) -> Vec<Entry> {
        let timeline = &self.history.timeline;
        let mut nodes = BTreeMap::<Text, usize>::new();
        for claim in self.claims(snapshot) {
            *nodes.entry(self.run_by(snapshot, claim)).or_default() += 1;
        }
        // A restart can split one stretch of a revision into several epochs.
        let mut edits: Vec<_> = timeline.epochs.iter().collect();
        edits.dedup_by_key(|epoch| epoch.revision.clone());

        let (mut entries, mut before) = (Vec::<Entry>::new(), None);
        for epoch in edits {
            let Some(revision) = timeline.revisions.get(&epoch.revision) else { continue };
            entries.retain(|entry| entry.revision != epoch.revision);
            entries.push(Entry {
                revision: epoch.revision.clone(),
                at: Timestamp::from_second(epoch.from.as_second()).unwrap_or(epoch.from),
                by: epoch.by.clone(),
                changes: before.map(|before| self.changes(before, &revision.spec)).unwrap_or_default(),
                nodes: nodes.get(&epoch.revision).copied().unwrap_or(0),
                current: epoch.revision == self.current.revision.name,
            });
            before = Some(&revision.spec);
        }
        entries
    }
}
