//! One of each kind of write that the controller needs here, for `doctor` to send as dry runs.

use jiff::Timestamp;
use nodedrift_api::{Claim, GroupKind, Node, Text, names};
use serde_json::json;

use crate::{
    act::{adoption, conditions},
    observe::{Policy, Snapshot, timeline::Revision},
    rollout::effects::{gate, hand_off, holds},
    write::{MergePatch, Op, Purpose, SpecPatch, Target, Write, add, guarded},
};

/// Each with what it does, to follow "can".
pub fn writes(snapshot: &Snapshot, now: Timestamp) -> Vec<(&'static str, Write)> {
    let mut writes = Vec::new();
    let claims = || snapshot.claims.values().filter(|claim| claim.is_launched() && !claim.meta.deleting);
    let annotate = |claim: &Claim, key| {
        Write::annotate(
            Purpose::Rehearsal,
            Target::Claim(claim.meta.name.clone()),
            &claim.meta,
            [(key, Some("rehearsal".to_owned()))],
        )
    };
    if let Some(claim) = claims().next() {
        let condition =
            conditions::patch(claim, vec![(names::CONDITION, Some(("Unknown", "Rehearsal", String::new())))], now);
        let set = Write::new(
            Purpose::Rehearsal,
            Target::Claim(claim.meta.name.clone()),
            Op::PatchStatus(guarded(&claim.meta, condition)),
        );
        writes.extend([("stamp claims", annotate(claim, names::CLASS_HASH)), ("set conditions", set)]);
        if snapshot.config_map.is_some() {
            let revision = Revision::new(&claim.class, "rehearsal".into(), json!({}));
            writes.push((
                "store revisions",
                Write::new(
                    Purpose::Rehearsal,
                    Target::Revision(revision.name.clone()),
                    Op::create(&revision.manifest("[]", 0)),
                ),
            ));
        }
    }
    if let Some(claim) = claims().find(|claim| snapshot.karpenter_in_charge(claim)) {
        writes.push(("hand claims to Karpenter", hand_off::rehearsal(claim)));
        writes.extend(
            snapshot
                .pool_of(claim)
                .and_then(|(_, pool)| gate::set(pool, 999, now))
                .map(|write| ("gate NodePools", write)),
        );
        if snapshot.policies.iter().any(Policy::gates) {
            writes.extend(
                snapshot.node_of(claim).map(|node| ("hold Nodes for the gate", holds::place(node, Purpose::Hold))),
            );
        }
    }
    if let Some(class) = snapshot.of_kind(&GroupKind::host_class()).next() {
        let mut host = Node::default();
        host.meta.name = "nodedrift-rehearsal".into();
        writes.push(("adopt hosts", adoption::create(&host, &class.meta.name)));
    }
    if let Some(claim) = claims().find(|claim| claim.meta.labels.has(names::ADOPTED)) {
        let delete = Op::Delete { version: claim.meta.version };
        writes.push(("let hosts go", Write::new(Purpose::Rehearsal, Target::Claim(claim.meta.name.clone()), delete)));
    }
    if let Some(config_map) = &snapshot.config_map {
        writes.push((
            "update its ConfigMap",
            Write::merge(
                Purpose::Rehearsal,
                Target::ConfigMap,
                &config_map.meta,
                MergePatch::data([("rehearsal", String::new())]),
            ),
        ));
    }
    if let Some(policy) = snapshot.policies.first() {
        let patch = guarded(&policy.meta, [add(&["status"], &policy.status)]);
        writes.push((
            "update policies' status",
            Write::new(Purpose::Rehearsal, Target::Policy(policy.meta.name.clone()), Op::PatchStatus(patch)),
        ));
        let copy = [(names::HALTED, Some("rehearsal".to_owned()))];
        writes.push((
            "keep a halt on its policy",
            Write::annotate(Purpose::Rehearsal, Target::Policy(policy.meta.name.clone()), &policy.meta, copy),
        ));
    }
    if snapshot.settings.in_place_repair
        && let Some(node) = snapshot.nodes.values().find(|node| node.annotation(names::AGENT_REPORT).is_some())
    {
        writes.push((
            "cordon hosts",
            Write::merge(
                Purpose::Rehearsal,
                Target::Node(node.meta.name.clone()),
                &node.meta,
                MergePatch::default().with_spec(Some(SpecPatch::Unschedulable(true))),
            ),
        ));
        let pod = Target::Pod { namespace: "default".into(), name: "nodedrift-rehearsal".into() };
        writes.push(("evict pods", Write::new(Purpose::Rehearsal, pod, Op::Evict { uid: Text::from("no-such-pod") })));
    }
    writes
}
