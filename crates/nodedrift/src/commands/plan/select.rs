//! Picks the classes, pools and policies out of the input.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use nodedrift_api::{ClassRef, GroupKind, names};
use nodedrift_cluster::discover;
use nodedrift_engine::{observe::Feed, preview::plan::variables};

use super::remarks::Remarks;
use crate::{
    manifests::{self, Input, Manifest},
    output::some_of,
    session::Session,
};

const LONGEST_NAME: usize = 253;

pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

pub async fn select(session: &Session, input: Input, remarks: &mut Remarks) -> Result<BTreeMap<ClassRef, Manifest>> {
    let (mut relevant, mut kinds, mut checked) = (Vec::new(), Vec::new(), BTreeSet::new());
    for object in input.custom {
        let (group, _) = split_api_version(&object.api_version);
        let kind = GroupKind::new(group, &object.kind);
        // By name too, so that a mistyped group is an error and not a file that changes nothing.
        let named_like_ours = kind.kind.ends_with("NodeClass")
            || group == names::GROUP
            || (&*kind.kind == "NodePool" && group.contains("karp"));
        if named_like_ours || session.snapshot().feeds.contains_key(&Feed::Kind(kind.clone())) {
            kinds.push(kind);
            relevant.push(object);
        } else if group.contains("karpenter") && checked.insert(kind.clone()) {
            let is_served = discover(&session.client, &kind, None).await?.is_some();
            ensure!(is_served, "{}: the cluster has no kind {:?} in {group}", object.origin, object.kind);
        }
    }

    let (mut manifests, mut origins) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    for (kind, manifest) in kinds.into_iter().zip(manifests::unpack(relevant)?) {
        let target = kind.named(name_in(&manifest)?);
        origins.entry(target.clone()).or_default().push(manifest.origin.clone());
        manifests.insert(target, manifest);
    }
    for (target, origins) in origins.iter().filter(|(_, origins)| origins.len() > 1) {
        remarks.warnings.push(format!(
            "{target} is defined {} times, at {}. This plan is of the last, as kubectl would leave it; other tools may refuse them or pick another",
            origins.len(),
            some_of(origins.iter().map(String::as_str)),
        ));
    }
    Ok(manifests)
}

fn name_in(Manifest { origin, object }: &Manifest) -> Result<&str> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.len() <= LONGEST_NAME
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    };
    let name = &object["metadata"]["name"];
    match name.as_str() {
        Some(name) if is_name(name) => Ok(name),
        Some(name) if variables(name).next().is_some() => {
            bail!("{origin}: metadata.name has an unsubstituted ${{...}}; fill in the variables first")
        }
        _ if name.is_null() => bail!("{origin}: metadata.name is missing"),
        _ => bail!(
            "{origin}: metadata.name is {:.300}, and must be a string of letters, digits, - and .",
            name.to_string()
        ),
    }
}
