//! The pin or the deny that stops a bad image. No revision holds an image that a provider or a gallery chose.

use std::collections::{BTreeMap, BTreeSet};

use nodedrift_api::{
    Claim, ClassRef, GroupKind,
    names::{self, kubernetes},
};
use serde_json::{Value, json};

use super::{
    pin::{self, Pin, Running, commonest},
    undo::{Remedy, Rollback, Undo},
};
use crate::{
    detect::{
        Finding, FindingKind,
        checks::{
            Inputs,
            image::{self, Next},
        },
    },
    model::image::{GalleryVersion, ImageId},
    observe::{ClassState, Policy, Snapshot},
    report::{history::Tracked, subject::listed},
    value::{FieldPath, Segment},
};

/// Pins the classes that allow it. `good` are the images from before the rollout, each with a node that ran or replaced it.
/// Returns those classes.
pub(super) fn pin_classes(snapshot: &Snapshot, good: Vec<(&Claim, ImageId)>, rollback: &mut Rollback) -> Vec<ClassRef> {
    let mut classes = BTreeMap::<&ClassRef, Running>::new();
    for (claim, image) in good {
        let architecture = snapshot.label(claim, kubernetes::ARCH).unwrap_or("amd64");
        classes.entry(&claim.class).or_default().entry(architecture).or_default().push(image);
    }
    let mut pinned = Vec::new();
    for (class, running) in classes {
        let is_restored = rollback.undos.iter().any(|undo| undo.object == *class);
        let tracked = Tracked::of(snapshot, class).filter(|it| !is_restored && pin_of(it.current).is_none());
        match tracked.map(|tracked| (&tracked.current.revision.spec, pin::of(tracked, &running))) {
            None => {}
            Some((_, Err(cause))) => rollback.notes.push(cause),
            Some((spec, Ok(Pin { patch, image, note }))) => {
                let mut patched = spec.clone();
                json_patch::merge(&mut patched, &patch);
                if patched != *spec {
                    let (object, patch) = (class.clone(), json!({"spec": patch}).into());
                    rollback.undos.push(Undo { object, patch, remedy: Remedy::Pin { image } });
                    rollback.notes.push(note);
                }
                pinned.push(class.clone());
            }
        }
    }
    pinned
}

/// Adds what applies to these nodes, which still run the image from before the rollout.
pub(super) fn add(policy: &Policy, nodes: &[(Inputs, &Finding)], rollback: &mut Rollback) {
    let ours = GroupKind::new(names::GROUP, "DriftPolicy").named(&policy.meta.name);
    let mut pins = BTreeMap::<ClassRef, (FieldPath, Vec<String>)>::new();
    let (mut bad, mut notes) = (BTreeSet::new(), BTreeSet::new());
    for &(inputs, finding) in nodes {
        let running = image::running(inputs, &mut Vec::new()).ok().map(|running| running.image);
        let (Some(tracked), Some(running)) = (Tracked::of(inputs.snapshot, inputs.class), running) else {
            notes.insert(format!("the image of some nodes of {} cannot be told", inputs.class));
            continue;
        };
        let (class, next) = (tracked.class(), launched_next(inputs));
        let restored = rollback.undos.iter().any(|undo| undo.object == *class);
        let pin = pin_of(tracked.current);
        let other_family = running.definition.is_some() && next.iter().any(|next| !next.shares_definition(&running));
        if finding.kind == FindingKind::DeniedImage {
            notes.insert(format!("the policy denies {running}, so there is no going back to it"));
        } else if policy.spec.checks.image.version.is_some() {
            // It overrides the class's pin, and a policy may not deny what it pins.
            let path = FieldPath::of(&["checks", "image", "version"]);
            pins.entry(ours.clone()).or_insert((path, Vec::new())).1.push(name_of(&running));
            notes.extend(scale_up(policy, inputs, &next));
        } else if restored && (pin.is_some() || other_family || tracked.current.profile.image.selector.is_some()) {
            notes.insert(format!("the edit of {class} may have chosen the image; if that drift stays, run this again"));
        } else if let Some((pin, version)) = pin.zip(running.version.as_ref()) {
            pins.entry(class.clone()).or_insert((pin.clone(), Vec::new())).1.push(version.to_string());
            notes.insert(if inputs.snapshot.karpenter_in_charge(inputs.claim) {
                format!("on scale-up Karpenter will launch the pinned version, until the pin leaves {class}")
            } else {
                "the pin says which image is expected; nodedrift does not reimage a host".to_owned()
            });
        } else {
            let names = to_deny(&running, &next, finding);
            if names.is_empty() {
                notes.insert(format!("{class} does not say which image it would launch, so none can be denied"));
            }
            bad.extend(names);
            notes.extend(scale_up(policy, inputs, &next));
            let baseline = tracked.baseline(inputs.snapshot, inputs.claim);
            let launched = tracked.history.launch_spec(&baseline);
            if !restored && launched.is_some_and(|then| then.name != tracked.current.revision.name) {
                notes.insert(format!(
                    "if an edit of {class} chose the image, undo that instead: nodedrift rollback {class} --to {baseline}"
                ));
            }
        }
    }

    for (object, (path, images)) in pins {
        let Some(image) = commonest(&images) else { continue };
        let patch = json!({"spec": nested(&path, image.as_str().into())}).into();
        rollback.undos.push(Undo { object, patch, remedy: Remedy::Pin { image } });
    }
    let denied = &policy.spec.checks.image.deny;
    let (known, images): (Vec<_>, Vec<_>) = bad.into_iter().partition(|image| denied.contains(image));
    if !known.is_empty() {
        notes.insert(format!("the policy denies {} already", listed(known)));
    }
    if !images.is_empty() {
        // A merge patch replaces a list whole.
        let deny: Vec<_> = denied.iter().chain(&images).collect();
        let patch = json!({"spec": {"checks": {"image": {"deny": deny}}}}).into();
        rollback.undos.push(Undo { object: ours, patch, remedy: Remedy::Deny { images } });
    }
    rollback.notes.extend(notes);
}

/// AKS's profile names a pin that only its old CRDs have. A class that publishes its images must show that it has one.
fn pin_of(class: &ClassState) -> Option<&FieldPath> {
    let rule = &class.profile.image;
    rule.pin
        .as_ref()
        .filter(|pin| rule.published.is_none() || class.schema.declares(pin) || class.text(Some(pin)).is_some())
}

fn launched_next(inputs: Inputs) -> Vec<ImageId> {
    match image::next(inputs) {
        Next::OneOf(images) => images,
        Next::Unknown | Next::NotReady(_) => Vec::new(),
    }
}

/// As a pin or a deny list spells it.
fn name_of(image: &ImageId) -> String {
    image.version.as_ref().map_or_else(|| image.text.to_string(), ToString::to_string)
}

fn to_deny(running: &ImageId, next: &[ImageId], finding: &Finding) -> Vec<String> {
    // A version would deny the running image too, where another definition has the same one.
    let spell =
        |image: &ImageId| if image.version == running.version { image.text.to_string() } else { name_of(image) };
    if !next.is_empty() {
        return next.iter().filter(|image| !image.is(running)).map(spell).collect();
    }
    // Only the controller reads galleries, and its finding names the version that it found there.
    let version = finding.expected.rsplit('/').next().and_then(GalleryVersion::parse);
    version.filter(|version| Some(version) != running.version.as_ref()).iter().map(ToString::to_string).collect()
}

/// What a policy cannot stop.
fn scale_up(policy: &Policy, inputs: Inputs, next: &[ImageId]) -> Option<String> {
    let images = if next.is_empty() { "the class's image".to_owned() } else { listed(next) };
    let ungated = if policy.gates() {
        ""
    } else {
        ". Without karpenter.gate, it also goes on replacing the nodes that it finds drifted itself"
    };
    inputs.snapshot.karpenter_in_charge(inputs.claim).then(|| {
        format!("Karpenter will still launch {images} on scale-up, until {} selects another{ungated}", inputs.class)
    })
}

fn nested(path: &FieldPath, value: Value) -> Value {
    path.0.iter().rev().fold(value, |inner, segment| match segment {
        Segment::Key(key) => json!({key: inner}),
        Segment::Index(_) | Segment::Any => json!([inner]),
    })
}
