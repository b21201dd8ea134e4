//! The write that carries out one undo. It marks the object with what it rolls back from, in the same patch, so that a
//! second run and the controller can tell what has been done.

use nodedrift_api::{Meta, names};

use super::undo::{Remedy, Undo};
use crate::{
    observe::{ClassState, Snapshot},
    value::digest,
    write::{Purpose, Target, Write},
};

pub(super) fn of(undo: &Undo, class: &ClassState) -> String {
    match undo.remedy {
        Remedy::Restore { .. } => class.revision.name.to_string(),
        _ => format!("{} with images {}", class.revision.name, digest::short(&class.listed_images)),
    }
}

/// What the class or the pool was last rolled back from.
pub(super) fn came_from(class: &ClassState) -> Option<&str> {
    class.meta.annotations.get(names::ROLLED_BACK)
}

/// `on` is the object as it was last read.
pub fn write(snapshot: &Snapshot, undo: &Undo, on: &Meta) -> Write {
    let (mut patch, class) = (undo.patch.expose().clone(), snapshot.current(&undo.object));
    if let Some(class) = class {
        patch["metadata"]["annotations"][names::ROLLED_BACK] = of(undo, class).into();
    }
    let target = class.map_or_else(|| Target::Policy(undo.object.name.clone()), |class| snapshot.target_of(class));
    Write::sensitive(Purpose::Rollback, target, on, patch)
}

/// Where the object comes from, if a tool would apply it again.
pub fn in_git(snapshot: &Snapshot, undo: &Undo) -> Option<String> {
    let history = snapshot.classes.get(&undo.object)?;
    let Meta { labels, annotations, .. } = &history.current.as_ref()?.meta;
    let named = |tool: &str, name: &str| format!("{tool} {}", name.split(':').next().unwrap_or(name));
    let marked = [
        annotations.get("argocd.argoproj.io/tracking-id").map(|id| named("the Argo CD application", id)),
        labels.get("kustomize.toolkit.fluxcd.io/name").map(|name| named("the Flux Kustomization", name)),
        annotations.get("meta.helm.sh/release-name").map(|name| named("the Helm release", name)),
    ];
    let editor = history.timeline.current().and_then(|epoch| epoch.by.as_deref());
    let editor = editor.filter(|by| ["argocd", "kustomize-controller", "helm"].iter().any(|tool| by.starts_with(tool)));
    marked.into_iter().flatten().next().or(editor.map(str::to_owned))
}
