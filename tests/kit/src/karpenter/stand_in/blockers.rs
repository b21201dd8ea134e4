//! What keeps a pod from being evicted: its `do-not-disrupt`, or a PodDisruptionBudget.

use serde_json::Value;

use super::{annotation, duration, has_passed};
use crate::{
    condition,
    karpenter::{
        DO_NOT_DISRUPT, Release,
        snapshot::{Snapshot, is_deleting},
    },
    name_of,
};

/// A duration counts from the pod's start, and any other word but `true` means nothing.
fn opts_out(pod: &Value, release: Release) -> bool {
    let value = annotation(pod, DO_NOT_DISRUPT);
    let is_running = duration(value).is_some() && !has_passed(value, &pod["status"]["startTime"]);
    value == "true" || (is_running && release == Release::Newest)
}

fn pdbs_of<'a>(seen: &'a Snapshot, pod: &Value) -> Vec<&'a Value> {
    let selects = |pdb: &&Value| {
        let labels = pdb["spec"]["selector"]["matchLabels"].as_object();
        labels.is_some_and(|labels| labels.iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value))
    };
    seen.pdbs.iter().filter(selects).collect()
}

/// Why the pod cannot be evicted now.
pub(super) fn of_pod(seen: &Snapshot, pod: &Value, release: Release) -> Option<String> {
    if is_deleting(pod) {
        return None;
    }
    if opts_out(pod, release) {
        return Some(format!("default/{} is annotated with {DO_NOT_DISRUPT}", name_of(pod)));
    }
    let is_unready = condition(pod, "Ready")["status"] == "False";
    match pdbs_of(seen, pod)[..] {
        [] => None,
        [pdb] if pdb["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow" && is_unready => None,
        [pdb] if pdb["status"]["disruptionsAllowed"].as_u64() > Some(0) => None,
        [pdb] => Some(format!("the PDB default/{} allows no disruption", name_of(pdb))),
        [one, other, ..] => Some(format!("default/{} and default/{} select one pod", name_of(one), name_of(other))),
    }
}

/// Whether it is blocked in a way that no other pod's recovery can end.
pub(super) fn is_pinned(seen: &Snapshot, pod: &Value, release: Release) -> bool {
    let pdbs = pdbs_of(seen, pod);
    let never_allows = |pdb: &&Value| pdb["spec"]["maxUnavailable"] == 0 || pdb["spec"]["minAvailable"] == "100%";
    !is_deleting(pod) && (opts_out(pod, release) || pdbs.len() > 1 || pdbs.iter().any(never_allows))
}
