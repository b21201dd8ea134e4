//! Empties a cordoned Node through the Eviction API.

use nodedrift_api::{Node, Pod, policy::Drain};

use super::governed::Fleet;
use crate::{Op, Target, Write};

fn target(pod: &Pod) -> Target {
    Target::Pod { namespace: pod.meta.namespace.clone(), name: pod.meta.name.clone() }
}

fn remaining<'a>(fleet: &Fleet<'a>, node: &Node) -> Option<Vec<&'a Pod>> {
    Some(fleet.feedback.pods.get(&node.meta.name)?.1.iter().filter(|pod| pod.is_evictable()).collect())
}

fn forbidden(pod: &Pod, rules: Drain) -> Option<String> {
    let name = pod.full_name();
    if pod.meta.deleting {
        None
    } else if pod.owner.is_none() && !rules.evict_bare_pods {
        Some(format!("pod {name} has no controller; rollout.drain.evictBarePods allows evicting it"))
    } else if pod.has_empty_dir && !rules.delete_empty_dir_data {
        Some(format!("pod {name} has emptyDir data; rollout.drain.deleteEmptyDirData allows evicting it"))
    } else {
        None
    }
}

/// Evicts what is left, and says whether the Node is empty. If one pod may not go, none is disturbed.
pub(super) fn step(fleet: &Fleet, node: &Node, rules: Drain, writes: &mut Vec<Write>) -> bool {
    let Some(pods) = remaining(fleet, node) else { return false };
    if pods.iter().all(|pod| forbidden(pod, rules).is_none()) {
        let staying = pods.iter().filter(|pod| !pod.meta.deleting);
        writes.extend(staying.map(|pod| Write::new("evict", target(pod), Op::Evict { uid: pod.meta.uid.clone() })));
    }
    pods.is_empty()
}

/// What the drain is waiting for.
pub(super) fn obstacle(fleet: &Fleet, node: &Node, rules: Drain) -> Option<String> {
    let pods = remaining(fleet, node)?;
    let refused = |pod: &&Pod| Some(format!("pod {}: {}", pod.full_name(), fleet.feedback.refusals.get(&target(pod))?));
    let leaving = || Some(format!("pod {} has not left yet", pods.first()?.full_name()));
    pods.iter().find_map(|pod| forbidden(pod, rules)).or_else(|| pods.iter().find_map(refused)).or_else(leaving)
}
