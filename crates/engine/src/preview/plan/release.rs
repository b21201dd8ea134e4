//! Objects of a Helm release that the input lacks. An upgrade deletes them, which is how a renamed pool loses its nodes.

use std::collections::{BTreeMap, BTreeSet};

use nodedrift_api::{ClassRef, GroupKind, Meta};
use serde_json::Value;

use super::proposal::{Proposal, policy_kind};
use crate::observe::Snapshot;

const NAME: &str = "meta.helm.sh/release-name";
const NAMESPACE: &str = "meta.helm.sh/release-namespace";
const INSTANCE: &str = "app.kubernetes.io/instance";

/// The release that a manifest names. Helm adds its annotations only as it installs, but most charts set a label.
fn release_in(metadata: &Value) -> Option<&str> {
    metadata["annotations"][NAME].as_str().or(metadata["labels"][INSTANCE].as_str())
}

/// Whether Helm leaves the object in place when its release drops it.
pub fn is_kept_by_helm(meta: &Meta) -> bool {
    meta.annotations.has(NAME) && meta.annotations.get("helm.sh/resource-policy") == Some("keep")
}

/// Its namespace and name.
fn release_of(meta: &Meta) -> Option<(&str, &str)> {
    Some((meta.annotations.get(NAMESPACE).unwrap_or_default(), meta.annotations.get(NAME)?))
}

/// One for each release that the input may be, and that has objects which the proposal does not mention.
pub(super) fn warnings(snapshot: &Snapshot, proposal: &Proposal) -> Vec<String> {
    let classes = snapshot.classes.iter().filter_map(|(class, h)| Some((class.clone(), &h.current.as_ref()?.meta)));
    let policies = snapshot.policies.iter().map(|policy| (policy_kind().named(&policy.meta.name), &policy.meta));
    let live: BTreeMap<_, _> = classes.chain(policies).collect();
    let is_pool = |target: &ClassRef| target.group_kind() == GroupKind::pool();

    let edited: BTreeSet<_> = proposal.edits.iter().map(|edit| &edit.target).collect();
    let named: BTreeSet<_> = proposal.edits.iter().filter_map(|edit| release_in(&edit.metadata)).collect();
    let releases = || live.iter().filter_map(|(target, meta)| Some((target, release_of(meta)?)));
    let is_ours = |(target, (_, name)): &(&ClassRef, (&str, &str))| edited.contains(target) || named.contains(name);
    let mut ours: BTreeSet<_> = releases().filter(is_ours).map(|(_, release)| release).collect();
    // With nothing to tie it to a release, a new pool may be any release's pool under another name.
    if ours.is_empty() && edited.iter().any(|target| is_pool(target) && !live.contains_key(target)) {
        ours = releases().filter(|(target, _)| is_pool(target)).map(|(_, release)| release).collect();
    }

    let mut lacking = BTreeMap::<_, Vec<_>>::new();
    for (target, release) in releases().filter(|(_, release)| ours.contains(release)) {
        let meta = live[target];
        if edited.contains(target) || proposal.deletions.contains(target) || meta.deleting || is_kept_by_helm(meta) {
            continue;
        }
        let nodes = snapshot.claims.values().filter(|claim| is_pool(target) && claim.pool() == Some(&target.name));
        lacking.entry(release).or_default().push(match nodes.count() {
            0 => target.to_string(),
            1 => format!("{target} with 1 node"),
            nodes => format!("{target} with {nodes} nodes"),
        });
    }
    let warnings = lacking.into_iter().map(|((namespace, name), objects)| {
        format!(
            "the input lacks {} of the Helm release {namespace}/{name}. If the input is that whole release, an upgrade deletes what it lacks, and a pool's nodes go with the pool. To count that, add --prune -l SELECTOR",
            objects.join(", ")
        )
    });
    warnings.collect()
}
