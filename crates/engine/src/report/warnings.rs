//! Warnings about pools and policies that are set up in a way that will surprise their owner. They change no verdict.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nodedrift_api::{ClassRef, names};

use crate::{
    detect::{
        unclaimed::{has_no_kubelet, is_virtual},
        versions::of_kubelet,
    },
    karpenter::{
        Headroom, Pool,
        budget::false_window,
        gate::{DECLARATION, Gate, is_restored},
    },
    observe::{Policy, Snapshot, stops::Kept},
    value::{Support, parse_duration},
};

/// By pool, what is wrong with its budgets or its class.
pub fn budget_warnings(snapshot: &Snapshot, now: Timestamp) -> impl Iterator<Item = (&str, String)> {
    snapshot.pools().flat_map(move |(_, pool)| {
        let warnings = [
            pool.unreadable_budget(),
            no_window(pool, now),
            awaits_policy(pool),
            is_kept(snapshot, pool),
            class_is_going(snapshot, &pool.class).map(|it| format!("NodePool/{}: {it}", pool.meta.name)),
        ];
        warnings.into_iter().flatten().map(|warning| (&*pool.meta.name, warning))
    })
}

/// A provider keeps a class until its last node is gone, and launches nothing from it meanwhile.
pub fn class_is_going(snapshot: &Snapshot, class: &ClassRef) -> Option<String> {
    let is_going = snapshot.current(class)?.meta.deleting;
    is_going.then(|| format!("{class} is being deleted, so nothing can launch from it; name another class in the pool"))
}

/// For Fargate's Nodes, which are otherwise left out.
pub fn outside_skew_policy(snapshot: &Snapshot) -> Vec<String> {
    let nodes = snapshot.nodes.values().filter(|node| is_virtual(node) && !has_no_kubelet(node));
    let warnings = nodes.filter_map(|node| {
        let support = Support::of(&of_kubelet(node).ok()?, snapshot.server.settled.as_ref()?);
        let (name, version) = (&node.meta.name, &node.kubelet_version);
        (support != Support::Supported).then(|| format!("kubelet {version} of {name} is {support}; restart its pod"))
    });
    warnings.collect::<BTreeSet<_>>().into_iter().collect()
}

/// Goes by what the controller last stored.
pub fn governs_nothing(policy: &Policy) -> Option<String> {
    let valid = policy
        .condition("Valid")
        .filter(|_| policy.status.total == 0 && policy.status.observed_generation == policy.meta.generation)?;
    let why = if valid.reason == "Outranked" { &valid.message } else { "its selector matches no NodeClaim" };
    Some(format!("{} governs no node: {why}", policy.title()))
}

fn is_kept(snapshot: &Snapshot, pool: &Pool) -> Option<String> {
    let Kept { policy, halt, .. } = Kept::on(&pool.meta).into_iter().find(|kept| kept.is_orphan(snapshot))?;
    let stop = if halt.is_some() { "halt" } else { "pause" };
    Some(format!(
        "NodePool/{} keeps the {stop} of a DriftPolicy/{policy} that was deleted; `nodedrift resume {policy}` lifts it",
        pool.meta.name
    ))
}

fn no_window(pool: &Pool, now: Timestamp) -> Option<String> {
    if Gate::of(pool).is_in_place() {
        return None;
    }
    let (name, schedule) = (&pool.meta.name, false_window(&pool.budgets, now)?.schedule.as_ref()?);
    Some(format!(
        "NodePool/{name} limits drift only during {schedule:?}. That is no maintenance window: at other times Karpenter applies no limit at all. Schedule nodes: \"0\" for the other times, or use a DriftPolicy with windows"
    ))
}

fn awaits_policy(pool: &Pool) -> Option<String> {
    is_restored(pool).then(|| {
        format!(
            "NodePool/{} was restored with our gate, which stays shut until its DriftPolicy is back. To do without, remove the annotation {} and the shut budget",
            pool.meta.name, names::GATE
        )
    })
}

/// For a pool whose nodes are about to need replacing.
pub(crate) fn limits_warning(pool: &Pool) -> Option<String> {
    let name = &pool.meta.name;
    match &pool.headroom {
        Headroom::Ample => None,
        Headroom::AtLimit(usage) => Some(format!(
            "NodePool/{name} is at its limits ({usage}), so a replacement can launch there only if it is no larger than the old node"
        )),
        Headroom::OverLimit(usage) | Headroom::NoSurge(usage) => Some(format!(
            "the limits of NodePool/{name} leave no room for a replacement ({usage}), so its nodes may wait as Blocked"
        )),
    }
}

/// For an edit of a pool that drops our entry from its budgets.
pub(crate) fn gate_warning(before: &Pool, after: &Pool) -> Option<String> {
    (Gate::of(before).is_in_place() && !Gate::of(after).is_in_place()).then(|| {
        format!(
            "the budgets of NodePool/{} would drop our gate until the controller puts it back; to leave no gap, declare `{DECLARATION}` among them",
            before.meta.name
        )
    })
}

/// One for each trial that has a claim or a class in the cluster. Nothing tells whether its command still runs.
pub fn trials(snapshot: &Snapshot) -> Vec<String> {
    let claims = snapshot.trials.claims.values().map(|claim| {
        let end = parse_duration(&claim.expire_after).ok().and_then(|it| claim.meta.created.checked_add(it).ok());
        let end = end.map(|end| format!(" until {end:.0}")).unwrap_or_default();
        (&claim.meta, format!("NodeClaim/{}{end}", claim.meta.name))
    });
    let mut by_trial = BTreeMap::<_, Vec<_>>::new();
    for (meta, object) in claims.chain(snapshot.trials.classes.iter().map(|(class, meta)| (meta, class.to_string()))) {
        by_trial.entry(meta.labels.get(names::TRIAL)).or_default().push(object);
    }
    let advice = "if it is no longer running, `nodedrift try --cleanup` removes that";
    by_trial.into_values().map(|objects| format!("a trial has {}; {advice}", objects.join(" and "))).collect()
}
