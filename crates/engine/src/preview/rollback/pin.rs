//! Each provider's own way to pin an image on a class, so that scale-ups launch it too.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use nodedrift_api::names::kubernetes;
use regex::Regex;
use serde_json::{Value, json};

use crate::{
    model::{
        image::{ImageId, Offer, Published},
        profile::ImageSelector,
    },
    report::{history::Tracked, subject::listed},
    value::FieldPath,
};

/// The image of each good node, by its architecture.
pub(super) type Running<'a> = BTreeMap<&'a str, Vec<ImageId>>;

pub(super) struct Pin {
    /// A merge patch of the spec.
    pub patch: Value,
    pub image: String,
    pub note: String,
}

pub(super) fn commonest<T: PartialEq + Clone>(items: &[T]) -> Option<T> {
    let distinct = items.iter().enumerate().filter(|(at, item)| !items[at + 1..].contains(item)).map(|(_, item)| item);
    distinct.max_by_key(|item| items.iter().filter(|other| other == item).count()).cloned()
}

/// The error says why the class cannot be pinned.
pub(super) fn of(tracked: Tracked, running: &Running) -> Result<Pin, String> {
    let (class, name) = (tracked.current, tracked.class());
    let is_declared = |selector: &ImageSelector| {
        *selector != ImageSelector::AksVersions
            || class.schema.declares(&FieldPath::of(&["versions", "nodeImageVersion"]))
    };
    match class.profile.image.selector.filter(is_declared) {
        None => Err(format!("{name} has no field that pins an image")),
        Some(ImageSelector::AksVersions) => {
            let versions: Vec<_> = running.values().flatten().filter_map(|image| image.version.clone()).collect();
            let (image, kubernetes) = commonest(&versions)
                .zip(class.launches.as_ref())
                .ok_or_else(|| format!("the versions of {name} are not known"))?;
            Ok(Pin {
                patch: json!({"versions": {"nodeImageVersion": image.to_string(), "kubernetesVersion": kubernetes}}),
                image: image.to_string(),
                note: format!(
                    "the provider takes only an image that the status of {name} lists as recently used, and the pin also keeps it on Kubernetes {kubernetes}"
                ),
            })
        }
        Some(selector) => by_alias(tracked, running).map_or_else(|| by_ids(tracked, selector, running), Ok),
    }
}

/// An alias keeps every architecture and GPU variant. Its release is in the names of its images, but for Windows.
fn by_alias(tracked: Tracked, running: &Running) -> Option<Pin> {
    static RELEASE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:amazon-eks-.*-(v[0-9]{8})|bottlerocket-.*-(v[0-9.]+)-[0-9a-f]+)$")
            .expect("the pattern is tested")
    });
    let (family, _) = tracked.current.revision.spec["amiSelectorTerms"][0]["alias"].as_str()?.split_once('@')?;
    let release = |image: &ImageId| {
        let found = RELEASE.captures(tracked.history.timeline.name_of_image(&image.text)?)?;
        Some(found.get(1).or(found.get(2))?.as_str())
    };
    let releases: Vec<_> = running.values().flatten().filter_map(release).collect();
    let image = format!("{family}@{}", commonest(&releases)?);
    let note = format!(
        "{} launches that release in every variant, and no newer one until you remove the pin",
        tracked.class()
    );
    Some(Pin { patch: json!({"amiSelectorTerms": [{"alias": image}]}), image, note })
}

/// The provider then tells images apart by their architecture alone.
fn by_ids(tracked: Tracked, selector: ImageSelector, running: &Running) -> Result<Pin, String> {
    let (class, name, mut ids) = (tracked.current, tracked.class(), Vec::new());
    let offers = if let Published::Images { offers, .. } = &class.published { &**offers } else { &[] };
    for architecture in running.keys().copied().chain(["amd64", "arm64"]).collect::<BTreeSet<_>>() {
        let offered = Offer::fitting(offers, false, |key| (key == kubernetes::ARCH).then_some(architecture));
        let good: Vec<_> = running.get(architecture).into_iter().flatten().map(|image| &*image.text).collect();
        if good.iter().any(|image| *image != good[0]) && class.listed_images.len() > running.len().max(2) {
            return Err(format!(
                "the {architecture} nodes of {name} run several images, which a pin by ID cannot tell apart"
            ));
        }
        // An architecture that has no good node to go by keeps what it launches now.
        ids.extend(commonest(&good).or(offered.first().map(|image| &*image.text)));
    }
    if offers.is_empty() {
        // The provider has yet to list the images of the last edit, which may be this very pin.
        let terms = class.revision.spec[selector.field()].as_array().into_iter().flatten();
        let pinned: Vec<_> = terms.filter_map(|term| term["id"].as_str()).collect();
        if !ids.iter().all(|id| pinned.iter().any(|pinned| id.ends_with(pinned))) {
            return Err(format!("the status of {name} does not list its images now"));
        }
        return Ok(Pin { patch: json!({}), image: listed(pinned), note: String::new() });
    }
    // A claim of GCE has the image's whole URL.
    let ids: BTreeSet<_> = ids.into_iter().map(|id| id.find("projects/").map_or(id, |at| &id[at..])).collect();
    let mut patch = json!({selector.field(): ids.iter().map(|id| json!({"id": id})).collect::<Vec<_>>()});
    // Without an alias, nothing else says which family the image is of.
    for rule in class.profile.implied.iter().filter(|rule| class.revision.spec.get(&rule.field).is_none()) {
        let Some(source) = rule.from.text(&class.revision.spec) else { continue };
        let family = source.split(&*rule.before).next().unwrap_or_default();
        let capitals = if family.starts_with("al2") { 2 } else { family.len().min(1) };
        patch[&rule.field] = format!("{}{}", family[..capitals].to_ascii_uppercase(), &family[capitals..]).into();
    }
    let note =
        format!("{name} launches one image for each architecture, also on GPU machines, until you remove the pin");
    Ok(Pin { patch, image: listed(ids), note })
}
