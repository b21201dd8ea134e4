//! The machine's image against a pin, the class's published images, or the gallery's newest.

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{Text, names::kubernetes};

use super::{
    inputs::Inputs,
    machine::{self, Found},
    outcome::{Attempt, CheckState, Outcome, Sourced},
};
use crate::{
    detect::{stored, verdict::Finding},
    model::{
        cloud::{Access, Listing, Location, Query, Release, Subject},
        image::{Definition, Gallery, GalleryVersion, ImageId, Offer, Published, is_name},
        profile::ImageFormat,
    },
    observe::Policy,
    value::{MissingInput, MissingKind, MissingReason, Reason},
};

const FIELD: &str = "image";

/// The image that a machine runs.
pub struct Running {
    pub image: ImageId,
    source: &'static str,
    region: Option<Text>,
}

/// What the class would launch in a node's place.
pub enum Next {
    /// The class does not say, and we cannot work it out.
    Unknown,
    NotReady(MissingInput),
    OneOf(Vec<ImageId>),
}

pub fn running(inputs: Inputs, queries: &mut Vec<Query>) -> Attempt<Running> {
    let (text, source, region) = match machine::find(inputs, queries)? {
        Found::Machine(machine) | Found::Early(machine, _) if !machine.image.is_empty() => {
            (&machine.image, "the cloud", Some(machine.location.clone()))
        }
        Found::TooNew(missing) if inputs.claim.image_id.is_empty() => return Err(missing),
        // Hetzner forgets a server's image when the image is deleted.
        Found::Machine(_) | Found::Early(..) | Found::TooNew(_) | Found::Unmanaged => {
            (&inputs.claim.image_id, "the claim's status.imageID", None)
        }
    };
    if text.is_empty() {
        return Err(MissingInput::new(MissingReason::ImageUnknown, "the claim has no status.imageID"));
    }
    let image = ImageId::parse(text, inputs.profile().image.format)
        .map_err(|cause| MissingInput::new(MissingReason::InvalidImageID, cause))?;
    if image.is_floating() {
        return Err(MissingInput::new(
            MissingReason::ImageUnknown,
            format!("{:?} does not say which version it resolved to", &**text),
        ));
    }
    Ok(Running { image, source, region: region.filter(|region| !region.is_empty()) })
}

/// What the class has to say about images.
#[derive(Default)]
struct Wishes<'a> {
    pin: Option<String>,
    definition: Option<Definition>,
    published: Option<&'a Published>,
}

fn wishes(inputs: Inputs) -> Attempt<Wishes> {
    let rule = &inputs.profile().image;
    if rule.pin.is_none() && rule.gallery.is_none() && rule.published.is_none() {
        return Ok(Wishes::default());
    }
    let (_, class) = inputs.class()?;
    let named = class.text(rule.gallery.as_ref()).map(|id| ImageId::parse(&id, ImageFormat::Azure)).transpose();
    let named =
        named.map_err(|cause| MissingInput::new(MissingReason::InvalidImageID, format!("in the class: {cause}")))?;
    Ok(Wishes {
        pin: class.text(rule.pin.as_ref()),
        definition: named.and_then(|image| image.definition),
        published: Some(&class.published).filter(|published| **published != Published::Nothing),
    })
}

pub(super) fn check(inputs: Inputs, outcome: &mut Outcome) -> Attempt {
    let policy = inputs.policy()?;
    let rule = policy.map(|policy| &policy.spec.checks.image);
    let policy_pin = rule.and_then(|rule| rule.version.clone());
    let wishes = match wishes(inputs) {
        Err(_) if policy_pin.is_some() && inputs.profile().image.gallery.is_none() => Wishes::default(),
        other => other?,
    };
    let pin = policy_pin.map(|pin| (pin, "the policy's pin")).or(wishes.pin.map(|pin| (pin, "the class's pin")));
    let galleries = inputs.snapshot.clouds.of_galleries();
    let has_wish = pin.is_some()
        || wishes.published.is_some()
        || wishes.definition.is_some()
        || rule.is_some_and(|rule| !rule.deny.is_empty());
    let may_be_from_gallery = inputs.snapshot.clouds.of_machine(&inputs.claim.provider_id) == galleries
        || inputs.claim.image_id.starts_with('/');
    if !(has_wish || galleries.is_some() && may_be_from_gallery) {
        return Ok(CheckState::NotApplicable("no pin, no published images and no gallery to read"));
    }

    let running = running(inputs, &mut outcome.queries)?;
    let image = &running.image;
    outcome.actual = Sourced::some(&image.text, running.source);
    let drift =
        |expected: String| Ok(CheckState::Drift(vec![Finding::new(Reason::ImageVersionDrift, FIELD, image, expected)]));
    if policy.is_some_and(|policy| policy.denies(image)) {
        let finding = Finding::denied_image(FIELD, image);
        outcome.expected = Sourced::some(&finding.expected, "the policy's deny list");
        return Ok(CheckState::Drift(vec![finding]));
    }
    if let Some(wanted) =
        wishes.definition.as_ref().filter(|wanted| !image.definition.as_ref().is_some_and(|ours| ours.is(wanted)))
    {
        outcome.expected = Sourced::some(wanted, "the class");
        return Ok(CheckState::Drift(vec![Finding::new(
            Reason::ImageVersionDrift,
            FIELD,
            &image.text,
            format!("an image of {wanted}"),
        )]));
    }
    if let Some((pin, source)) = pin {
        outcome.expected = Sourced::some(&pin, source);
        return if image.answers_to(&pin) { Ok(CheckState::Pass) } else { drift(pin) };
    }
    match (wishes.published, wishes.definition.as_ref().or(image.definition.as_ref())) {
        (Some(Published::Unusable(missing)), _) => Err(missing.clone()),
        (Some(Published::Images { offers, first_fit }), _) => {
            against_offers(inputs, &running, (offers, *first_fit), outcome)
        }
        (_, Some(definition)) if galleries.is_some() && definition.place != Gallery::Unplaced => {
            against_gallery(inputs, &running, definition, outcome)
        }
        _ if wishes.definition.is_some() => Err(MissingInput::new(
            MissingReason::CloudNotConfigured,
            "the class names a gallery and no version, and Azure access is not set up",
        )),
        _ if has_wish => Ok(CheckState::Pass),
        _ => Ok(CheckState::NotApplicable("the image is not from a gallery that can be listed")),
    }
}

fn against_offers(
    inputs: Inputs,
    running: &Running,
    (offers, first_fit): (&[Offer], bool),
    outcome: &mut Outcome,
) -> Attempt {
    let image = &running.image;
    // AKS picks the gallery of a VM that it creates itself, so there the claim's ID, which names none, counts too.
    let launched = ImageId::parse(&inputs.claim.image_id, inputs.profile().image.format).ok();
    let is_ours = |offer: &ImageId| offer.is(image) || launched.as_ref().is_some_and(|id| id.is(image) && id.is(offer));
    let fitting = Offer::fitting(offers, first_fit, |key| inputs.snapshot.label(inputs.claim, key));
    let exact = fitting.iter().find(|offer| is_ours(offer));
    let closest = exact.or_else(|| fitting.iter().find(|offer| offer.shares_definition(image))).or(fitting.first());
    let Some(closest) = closest else {
        let was_false = inputs.recorded.is_some_and(|recorded| stored::has_false_finding(recorded, outcome.check));
        return Err(if was_false { none_fits().of_kind(MissingKind::Baseline) } else { none_fits() });
    };
    outcome.expected = Sourced::some(&closest.text, "the class's status");

    if let Some((definition, version)) = closest.definition.as_ref().zip(closest.version.as_ref())
        && inputs.snapshot.clouds.of_galleries().is_some()
    {
        // The gallery only adds advice here, and we may have no right to list it, so a failure changes no verdict.
        match releases(inputs, running, definition, &mut outcome.queries).map(|releases| newest(releases.iter())) {
            Ok(Some(newer)) if exact.is_some() && newer > version => {
                outcome.advise(&format!("the gallery has {newer}, which the class does not launch yet"));
            }
            Err(_) if exact.is_some() => outcome.advisories = None,
            _ => {}
        }
    }
    if exact.is_some() {
        return Ok(CheckState::Pass);
    }
    if let Some(until) = list_may_lag_until(inputs).filter(|until| inputs.now < *until)
        && launched.is_none_or(|launched| launched.is(image))
        && !image.is_older_than(closest)
    {
        outcome.recheck = Some(until);
        return Err(MissingInput::new(
            MissingReason::ImagesNotReady,
            "the class's images may be older than the launch",
        ));
    }
    // Two galleries may hold the same names.
    let finding = if closest.to_string() == image.to_string() {
        Finding::new(Reason::ImageVersionDrift, FIELD, &image.text, &closest.text)
    } else {
        Finding::new(Reason::ImageVersionDrift, FIELD, image, closest)
    };
    Ok(CheckState::Drift(vec![finding]))
}

/// Providers leave out an image whose lookup failed, and still call the list ready.
fn none_fits() -> MissingInput {
    MissingInput::new(MissingReason::NoImageFits, "none of the class's images fits this node")
}

/// What is missing, if the class lists images and none of them fits the node.
pub fn unlisted(inputs: Inputs) -> Option<MissingInput> {
    let Published::Images { offers, .. } = wishes(inputs).ok()?.published? else { return None };
    Offer::fitting(offers, false, |key| inputs.snapshot.label(inputs.claim, key)).is_empty().then(none_fits)
}

/// `None` if the provider launches from its list, which is then never behind a launch.
fn list_may_lag_until(inputs: Inputs) -> Option<Timestamp> {
    let lag = SignedDuration::from_secs(inputs.profile().image_list_lag_seconds?.into());
    inputs.claim.launched_at().checked_add(lag).ok()
}

fn against_gallery(inputs: Inputs, running: &Running, definition: &Definition, outcome: &mut Outcome) -> Attempt {
    let policy = inputs.policy()?;
    let releases = releases(inputs, running, definition, &mut outcome.queries)?;
    let Some(latest) = newest(releases.iter()) else {
        return Err(MissingInput::new(
            MissingReason::GalleryEmpty,
            format!("{definition} has no usable version in this region"),
        ));
    };
    let ripe_at = |release: &Release| {
        policy?.min_age.map(|age| {
            release.published.and_then(|published| published.checked_add(age).ok()).unwrap_or(Timestamp::MAX)
        })
    };
    let denied = |policy: &Policy, release: &Release| policy.denies(&ImageId::of_version(definition, &release.version));
    let allowed = releases.iter().filter(|release| {
        ripe_at(release).is_none_or(|ripe| ripe <= inputs.now) && !policy.is_some_and(|policy| denied(policy, release))
    });
    outcome.recheck = releases.iter().filter_map(ripe_at).filter(|ripe| *ripe > inputs.now).min();

    let (wanted, version) = (newest(allowed), running.image.version.as_ref());
    outcome.expected =
        wanted.and_then(|wanted| Sourced::some(wanted, format!("the newest usable version of {definition}")));
    if let Some(wanted) = wanted.filter(|wanted| version < Some(*wanted)) {
        // That version may have been withdrawn in between, so that the launch rightly passed it over.
        if let Some(query) = outcome.queries.last()
            && inputs.snapshot.clouds.listing(query)?.1 < inputs.claim.launched_at()
        {
            return Err(machine::listed_before_launch(query));
        }
        return Ok(CheckState::Drift(vec![Finding::new(
            Reason::ImageVersionDrift,
            FIELD,
            &running.image,
            ImageId::of_version(definition, wanted),
        )]));
    }
    match version.cmp(&Some(latest)) {
        std::cmp::Ordering::Less => {
            outcome.advise(&format!("the gallery has {latest}, which the policy does not allow yet"));
        }
        // A page that came back short must not look like a cure.
        std::cmp::Ordering::Greater if !releases.iter().any(|release| Some(&release.version) == version) => {
            return Err(MissingInput::new(
                MissingReason::GalleryIncomplete,
                format!("{definition} lists neither the running version nor a later one"),
            ));
        }
        std::cmp::Ordering::Greater => {
            outcome.advise(&format!("the image is newer than the gallery's newest usable version, {latest}"));
        }
        std::cmp::Ordering::Equal => {}
    }
    Ok(CheckState::Pass)
}

fn newest<'a>(releases: impl Iterator<Item = &'a Release>) -> Option<&'a GalleryVersion> {
    releases.filter(|release| release.usable).map(|release| &release.version).max()
}

fn releases<'a>(
    inputs: Inputs<'a>,
    running: &Running,
    definition: &Definition,
    queries: &mut Vec<Query>,
) -> Attempt<&'a [Release]> {
    let clouds = &inputs.snapshot.clouds;
    let cloud = clouds
        .of_galleries()
        .ok_or_else(|| MissingInput::new(MissingReason::CloudNotConfigured, "Azure access is not set up"))?;
    let label = |key| inputs.snapshot.label(inputs.claim, key);
    let in_zone = || label(kubernetes::ZONE)?.rsplit_once('-').map(|(region, _)| region);
    let region = running.region.as_deref().or_else(|| label(kubernetes::REGION)).or_else(in_zone);
    let region = region
        .or(inputs.snapshot.clouds.default_region.as_deref())
        .map(|region| region.replace(' ', "").to_ascii_lowercase());
    let region = region.filter(|region| is_name(region)).ok_or_else(|| {
        let elsewhere = clouds.access_to(cloud) == Some(Access::Elsewhere);
        let missing = MissingInput::new(
            MissingReason::RegionUnknown,
            "the node has no region label, and AZURE_LOCATION is not set",
        );
        if elsewhere { missing.of_kind(MissingKind::Deferred) } else { missing }
    })?;
    let account = match (cloud.locate)(&inputs.claim.provider_id.to_lowercase()) {
        Location::Listed(scope, _) => scope.account,
        Location::Unlisted | Location::Malformed => Text::default(),
    };
    let query =
        Query { cloud, subject: Subject::Releases { definition: definition.clone(), account, region: region.into() } };
    queries.push(query.clone());
    match inputs.snapshot.clouds.listing(&query)? {
        (Listing::Releases(releases), _) => Ok(releases),
        (Listing::Machines(_), _) => Ok(&[]),
    }
}

/// When the gallery published an image, if we read the gallery.
pub(crate) fn published_at(inputs: Inputs, image: &ImageId) -> Option<Timestamp> {
    let running = running(inputs, &mut Vec::new()).ok()?;
    let all = releases(inputs, &running, image.definition.as_ref()?, &mut Vec::new()).ok()?;
    all.iter().find(|release| Some(&release.version) == image.version.as_ref())?.published
}

/// What replacing the node would launch. Karpenter knows nothing of the policy, so this ignores it.
pub fn next(inputs: Inputs) -> Next {
    match wishes(inputs) {
        Err(missing) => Next::NotReady(missing),
        Ok(Wishes { pin: None, published: Some(Published::Unusable(missing)), .. }) => Next::NotReady(missing.clone()),
        Ok(Wishes { pin: None, published: Some(Published::Images { offers, .. }), .. }) => {
            let pool = inputs.snapshot.pool_of(inputs.claim);
            let label = |key: &str| {
                let current = inputs.snapshot.label(inputs.claim, key);
                pool.map_or(current, |(_, pool)| pool.next_label(key, current))
            };
            // A provider may count any fitting image as current, but it launches the first.
            let mut fitting = Offer::fitting(offers, true, label);
            if fitting.is_empty() && inputs.profile().image_list_lag_seconds.is_some() {
                // It would look up an image that the list does not show.
                return Next::NotReady(none_fits());
            } else if fitting.is_empty() {
                fitting = offers.iter().map(|offer| &offer.image).collect();
            }
            Next::OneOf(fitting.into_iter().cloned().collect())
        }
        Ok(Wishes { pin, definition, .. }) => {
            let running = running(inputs, &mut Vec::new()).ok();
            let listed =
                |definition: &Definition| releases(inputs, running.as_ref()?, definition, &mut Vec::new()).ok();
            let definition = definition.or_else(|| running.as_ref()?.image.definition.clone());
            let image = definition.and_then(|definition| match pin {
                Some(pin) => Some(ImageId::of_version(&definition, &GalleryVersion::parse(&pin)?)),
                None => Some(ImageId::of_version(&definition, newest(listed(&definition)?.iter())?)),
            });
            image.map_or(Next::Unknown, |image| Next::OneOf(vec![image]))
        }
    }
}
