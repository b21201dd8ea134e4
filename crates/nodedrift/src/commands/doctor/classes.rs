//! Whether the controller may read each kind of class that a claim or a pool names, and how to let it.

use std::collections::BTreeSet;

use kube::{Client, core::ApiResource};
use nodedrift_api::GroupKind;
use nodedrift_cluster::{Error, Objects};
use nodedrift_engine::{
    detect::{Check, Verdict},
    observe::Snapshot,
    value::MissingReason,
};

use super::{actor::Actor, report::Report};
use crate::session::Session;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Right {
    Granted,
    Denied,
    Unknown,
}

pub(super) async fn check(report: &mut Report, session: &Session, actor: &Actor) {
    let snapshot = session.snapshot();
    if snapshot.config_map.is_none() {
        return;
    }
    for kind in in_use(snapshot) {
        // One that the cluster does not serve is no matter of rights.
        let Some(served) = session.index.served.get(&kind) else { continue };
        let asked = match actor.client() {
            Some(client) => review(client, &served.resource).await.unwrap_or(Right::Unknown),
            None => Right::Unknown,
        };
        let right = match (asked, actor) {
            (Right::Granted, _) | (Right::Denied, Actor::Controller(_)) => asked,
            _ if session.running == Some(false) => Right::Unknown,
            _ => recorded(snapshot, &kind),
        };
        let ApiResource { group, plural, .. } = &served.resource;
        let remedy = format!(
            "add {{group: {group}, resource: {plural}}} to the chart's rbac.extraNodeClasses, or with \
             rbac.create=false let it list and watch {plural}.{group}"
        );
        match right {
            Right::Granted => {}
            Right::Denied => report.fail(&format!("the controller may not read {kind}, which is in use; {remedy}")),
            Right::Unknown => {
                report.warn(&format!("cannot tell whether the controller may read {kind}; if not, {remedy}"));
            }
        }
    }
}

/// Our own kind is in use as soon as it has an object, since the claims of hosts are made from it.
fn in_use(snapshot: &Snapshot) -> BTreeSet<GroupKind> {
    let of_claims = snapshot.claims.values().map(|claim| claim.class.group_kind());
    let of_pools = snapshot.pools().map(|(_, pool)| pool.class.group_kind());
    let of_hosts = snapshot.of_kind(&GroupKind::host_class()).next().map(|_| GroupKind::host_class());
    let pools = snapshot.pools().next().map(|_| GroupKind::pool());
    of_claims.chain(of_pools).chain(of_hosts).chain(pools).collect()
}

async fn review(client: &Client, resource: &ApiResource) -> Result<Right, Error> {
    for verb in ["list", "watch"] {
        if !Objects::new(client, resource, None).may(verb).await? {
            return Ok(Right::Denied);
        }
    }
    Ok(Right::Granted)
}

/// What the controller's own verdicts say of its right, for when we cannot ask in its name.
fn recorded(snapshot: &Snapshot, kind: &GroupKind) -> Right {
    let (check, unavailable) = if *kind == GroupKind::pool() {
        (Check::NodePool, MissingReason::NodePoolUnavailable)
    } else {
        (Check::NodeClass, MissingReason::NodeClassUnavailable)
    };
    let claims = snapshot.claims.values().filter(|claim| !claim.meta.deleting);
    let concerned = claims.filter(|claim| match check {
        Check::NodePool => claim.pool().is_some(),
        _ => claim.class.group_kind() == *kind,
    });
    let mut right = Right::Unknown;
    for verdict in concerned.filter_map(Verdict::recorded) {
        match verdict.missing_input(check).filter(|missing| missing.reason == unavailable) {
            Some(missing) if missing.detail.contains("is forbidden") => return Right::Denied,
            Some(_) => {}
            None => right = Right::Granted,
        }
    }
    right
}
