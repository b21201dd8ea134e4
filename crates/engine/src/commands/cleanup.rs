//! Removes what we wrote on other projects' objects. A gate that the user declares stays, as does our cordon on a
//! Node that is not Ready.

use jiff::Timestamp;
use nodedrift_api::{
    Claim, Node,
    names::{self, karpenter},
};

use crate::{
    act::conditions,
    detect::Verdict,
    karpenter::{
        handoff::HandOff,
        karpenters_drifted,
        provider_hash::{RECORDS, is_shielded},
    },
    observe::{Snapshot, stops::stoppable},
    rollout::effects::{gate, hand_off, holds, provider_hash, repair, taint},
    write::{Op, Purpose, Target, Write, guarded},
};

const STOPS: [&str; 2] = [names::STOPPED, names::KEPT];

/// The next write for each object, and what it does. Repeat until none is left.
pub fn steps(snapshot: &Snapshot) -> Vec<(Write, String)> {
    let mut steps: Vec<_> = snapshot
        .claims
        .values()
        .filter(|claim| !claim.meta.deleting)
        .filter_map(|claim| of_claim(snapshot, claim))
        .collect();
    // Hand-offs are taken back before any gate opens.
    if snapshot.claims.values().all(|claim| claim.meta.deleting || !HandOff::of(claim).is_recorded()) {
        steps.extend(others(snapshot));
    }
    steps
}

/// As [`steps`], but all at once: for showing.
pub fn preview(snapshot: &Snapshot) -> Vec<(Write, String)> {
    let claims = snapshot.claims.values().filter(|claim| !claim.meta.deleting);
    claims.filter_map(|claim| of_claim(snapshot, claim)).chain(others(snapshot)).collect()
}

fn others(snapshot: &Snapshot) -> impl Iterator<Item = (Write, String)> {
    let pools = snapshot.pools().filter_map(|(current, pool)| {
        let of_pool = snapshot.claims_of(&current.meta.name).filter(|claim| !HandOff::of(claim).is_recorded());
        let released = of_pool.filter(|claim| karpenters_drifted(claim).is_some() || is_shielded(claim)).count();
        let removal = gate::take_away(pool)
            .map(|write| (write, format!("remove the gate, which releases {released} drifted nodes to Karpenter")));
        removal.or_else(|| Some((gate::disown(pool)?, "give up ownership of the budgets".to_owned())))
    });
    let revisions = snapshot.revisions.values().map(|stored| {
        (
            Write::new(
                Purpose::Cleanup,
                Target::Revision(stored.meta.name.clone()),
                Op::Delete { version: stored.meta.version },
            ),
            "delete".to_owned(),
        )
    });
    let copies = stoppable(snapshot).filter(|(target, meta)| {
        !matches!(target, Target::Claim(_)) && STOPS.iter().any(|key| meta.annotations.has(key))
    });
    let copies = copies.map(|(target, meta)| {
        (
            Write::annotate(Purpose::Cleanup, target, meta, STOPS.map(|key| (key, None))),
            "remove the copy of the pause or the halt".to_owned(),
        )
    });
    let marked = snapshot.classes.values().filter_map(|it| it.current.as_ref());
    let marks = marked.filter(|class| class.meta.annotations.has(names::ROLLED_BACK)).map(|class| {
        let write =
            Write::annotate(Purpose::Cleanup, snapshot.target_of(class), &class.meta, [(names::ROLLED_BACK, None)]);
        (write, "remove the mark of the last rollback".to_owned())
    });
    let untainted = |node| Some((taint::untaint(node)?, "remove our taint".to_owned()));
    pools
        .chain(copies)
        .chain(marks)
        .chain(snapshot.nodes.values().filter_map(move |node| untainted(node).or_else(|| of_node(node))))
        .chain(revisions)
}

fn ours(meta: &nodedrift_api::Meta) -> Vec<(String, Option<String>)> {
    meta.annotations.iter().filter(|(key, _)| names::is_ours(key)).map(|(key, _)| (key.to_owned(), None)).collect()
}

fn of_claim(snapshot: &Snapshot, claim: &Claim) -> Option<(Write, String)> {
    let target = Target::Claim(claim.meta.name.clone());
    if claim.meta.labels.has(names::ADOPTED) {
        return Some((
            Write::new(Purpose::Cleanup, target, Op::Delete { version: claim.meta.version }),
            "delete; its Node stays".to_owned(),
        ));
    }
    let (mut annotations, mut effect) = (ours(&claim.meta), "remove our annotations and conditions".to_owned());
    if HandOff::of(claim).is_recorded() {
        let undo = hand_off::undo(snapshot, claim, &Verdict::recorded(claim).unwrap_or_default());
        annotations.extend(undo.into_iter().map(|(key, value)| (key.to_owned(), value)));
        effect += ", and take back the hand-off";
    }
    for record in RECORDS {
        annotations.extend(provider_hash::undo(claim, record));
    }
    if !annotations.is_empty() {
        return Some((Write::annotate(Purpose::Cleanup, target, &claim.meta, annotations), effect));
    }
    let drifted =
        (claim.is(karpenter::DRIFTED) && karpenters_drifted(claim).is_none()).then_some((karpenter::DRIFTED, None));
    let removals = conditions::patch(
        claim,
        [(names::CONDITION, None)].into_iter().chain(drifted).collect(),
        Timestamp::UNIX_EPOCH,
    );
    (!removals.is_empty())
        .then(|| (Write::new(Purpose::Cleanup, target, Op::PatchStatus(guarded(&claim.meta, removals))), effect))
}

fn of_node(node: &Node) -> Option<(Write, String)> {
    if node.annotation(names::HELD).is_some() {
        return Some((holds::lift(node), "lift our do-not-disrupt hold".to_owned()));
    }
    if node.annotation(names::CORDONED).is_some() && node.is_ready() {
        return Some((repair::release(node, true)?, "lift our cordon".to_owned()));
    }
    // Karpenter copies a claim's annotations to its Node.
    let mut annotations = ours(&node.meta);
    // A sick Node stays cordoned, and a later run must still know that the cordon is ours.
    annotations.retain(|(key, _)| key != names::CORDONED);
    let write =
        Write::annotate(Purpose::Cleanup, Target::Node(node.meta.name.clone()), &node.meta, annotations.clone());
    (!annotations.is_empty()).then(|| (write, "remove our annotations".to_owned()))
}
