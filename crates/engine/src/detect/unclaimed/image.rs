//! A node's image against those of its peers, and against the calendar.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp, civil::Date, tz::TimeZone};
use nodedrift_api::Node;

use super::subject::{NodeCheck, NodeVerdict};
use crate::{
    detect::verdict::Finding,
    value::{MissingInput, MissingReason, Reason, Support},
};

/// For how long AKS supports a node image. No other provider states a limit.
const OLD_AFTER_DAYS: i64 = 90;

fn image_of(node: &Node) -> Option<&str> {
    NodeCheck::Image.value_on(node)
}

pub(super) fn check(peers: &mut [NodeVerdict], now: Timestamp) {
    // An image whose kubelet is ahead of the server is nothing to move to.
    let usable: Vec<_> = peers.iter().filter(|one| one.support != Some(Support::TooNew)).collect();
    let newest = Some(newest(&usable)).filter(|it| !it.is_empty()).unwrap_or_else(|| newest(&Vec::from_iter(&*peers)));
    for NodeVerdict { node, verdict, .. } in peers {
        match image_of(node) {
            None => verdict.not_applicable.push(NodeCheck::Image),
            Some(image) if !newest.contains(&image) => {
                verdict.findings.push(Finding::new(Reason::ImageVersionDrift, "image", image, newest.join(" or ")));
            }
            Some(_) if newest.len() > 1 => {
                let detail = format!("nodes with {} were created at once, so none is the newer", newest.join(" and "));
                verdict.missing.push((NodeCheck::Image, MissingInput::new(MissingReason::ImageUnknown, detail)));
            }
            Some(_) => {}
        }
        let mut names = image_of(node).into_iter().chain([&*node.system.os_image]);
        if let Some((name, date)) = names.find_map(|name| Some((name, date_in(name)?)))
            && is_old(date, now)
        {
            let advice = format!("{name} dates from {date}, over {OLD_AFTER_DAYS} days ago");
            verdict.advisories.push((NodeCheck::Image, advice.into()));
        }
    }
}

/// The image that the group is moving to, or several if nothing tells between them. Versions order the images of one
/// family, such as AKS's Ubuntu 22.04. Between families, and an AMI is a family of its own, the latest node decides.
fn newest<'a>(peers: &[&NodeVerdict<'a>]) -> Vec<&'a str> {
    let mut families = BTreeMap::<&str, (Timestamp, Vec<Vec<u32>>, &str)>::new();
    for (image, created) in peers.iter().filter_map(|one| Some((image_of(one.node)?, one.node.meta.created))) {
        let versions: Vec<_> = versions_in(image).collect();
        let family = image.rsplitn(versions.len() + 1, '-').last().unwrap_or(image);
        let (latest, highest, best) = families.entry(family).or_insert((created, Vec::new(), image));
        *latest = created.max(*latest);
        if versions > *highest {
            (*highest, *best) = (versions, image);
        }
    }
    let top = families.values().map(|(latest, versions, _)| (latest, versions)).max();
    families
        .values()
        .filter(|(latest, versions, _)| Some((latest, versions)) == top)
        .map(|(.., image)| *image)
        .collect()
}

/// `AKSUbuntu-2204gen2containerd-202410.27.0-2024.12.01` has two: the image's, and that of a security patch on it.
fn versions_in(name: &str) -> impl Iterator<Item = Vec<u32>> {
    let numbers = |part: &str| part.split('.').map(|number| number.parse().ok()).collect::<Option<Vec<u32>>>();
    name.split('-').filter_map(numbers).filter(|numbers| numbers.len() == 3)
}

/// The latest date that the name of an image or an operating system spells.
fn date_in(name: &str) -> Option<Date> {
    let in_versions = versions_in(name).map(|version| match version[..] {
        // AKS on Windows: the build, its revision and YYMMDD.
        [_, _, day @ 100_000..1_000_000] => 20_000_000 + day,
        [month @ 100_000..1_000_000, day @ ..32, _] => month * 100 + day,
        [year @ ..10_000, month @ ..13, day @ ..32] => year * 10_000 + month * 100 + day,
        _ => 0,
    });
    // As in `Amazon Linux 2023.5.20240624`. Not after a hyphen alone, since an old AMI's ID may be eight digits.
    let words = name.split(['.', ' ', 'v']);
    let dates = in_versions.chain(words.filter_map(|word| word.parse().ok()));
    let dates = dates.filter(|date| (20_140_000..21_000_000).contains(date));
    dates.filter_map(|date| date.to_string().parse().ok()).max()
}

fn is_old(date: Date, now: Timestamp) -> bool {
    now.to_zoned(TimeZone::UTC).date().duration_since(date) > SignedDuration::from_hours(24 * OLD_AFTER_DAYS)
}
