//! Whether a node may be worked on now, whatever its turn. [`Terms::admit`] is the one test of that: it chooses the
//! candidates for a slot, and every write that starts something rests on it too.

use std::cell::LazyCell;

use foldhash::HashSet;
use nodedrift_api::{
    Claim,
    change::{Change, Direction},
    ledger::{AppliesTo, Ledger, Method, Slot},
    names,
};

use super::{
    after, change,
    cure::{
        self, Prescription,
        repair::{self, Readiness},
        replace,
    },
    fleet::{Fleet, Scope},
    wait::{Wait, WaitReason},
};
use crate::{
    detect::{Check, versions::of_kubelet},
    karpenter::handoff::HandOff,
    observe::{Feed, FeedState, repair::has_our_marks, stops::Kept},
};

/// Whether a node waits for windows, queries, steps and other policies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Haste {
    /// It failed on the change before this one. Nothing that its failure caused may hold up its cure.
    Rescue,
    /// Its kubelet is a minor version ahead of an API server that was turned back, which Kubernetes does not support.
    Unsupported,
    None,
}

/// A node that could be cured now, if it were its turn.
pub(super) struct Candidate<'a> {
    pub claim: &'a Claim,
    pub method: Method,
    pub prescription: Prescription,
    pub haste: Haste,
    /// What it must still wait for once its turn has come.
    pub last_look: Option<Wait>,
    /// Its agent has been asked to prepare.
    pub is_preparing: bool,
}

/// What holds for all of one policy's nodes in one pool.
pub(super) struct Terms<'r, 'a> {
    fleet: &'r Fleet<'a>,
    scope: &'r Scope<'a>,
    ledger: &'r Ledger,
    /// Unless it is not what a launch would give now.
    change: Option<&'r Change>,
    /// Why the policy starts nothing, and then why others stop the pool.
    stops: Vec<Wait>,
    kept: Vec<Wait>,
    successors: HashSet<&'r str>,
    /// Why the policies in `after` hold it up.
    order: LazyCell<Option<Wait>, Box<dyn FnOnce() -> Option<Wait> + 'r>>,
}

impl<'r, 'a> Terms<'r, 'a> {
    pub fn new(fleet: &'r Fleet<'a>, scope: &'r Scope<'a>, ledger: &'r Ledger, pool: &str) -> Self {
        let is_current = |change: &&Change| {
            change::goal_now(fleet, scope.policy, change).map_or(fleet.is_command(), |goal| goal == change.goal)
        };
        let change = ledger.change(pool).filter(is_current);
        // Where policies share a gated pool, the strictest wins.
        let keepers = fleet
            .gate_keepers(pool)
            .filter(|keeper| !keeper.is(scope))
            .filter_map(|keeper| Some(anothers(keeper, keeper.closed.as_ref()?, "also gates this pool")));
        let kept = fleet
            .group(pool)
            .into_iter()
            .flat_map(|group| &group.kept)
            .filter_map(|kept| left_by(fleet, Some(scope), kept));
        let slots = ledger.slots.iter().filter(|slot| slot.pool == pool);
        let forward = change.filter(|change| change.direction != Direction::Back);
        Self {
            stops: scope.closed_with(ledger).into_iter().chain(keepers).collect(),
            kept: kept.collect(),
            successors: slots.filter_map(|slot| slot.successor.as_deref()).collect(),
            order: LazyCell::new(Box::new(move || after::obstacle(fleet, scope, ledger, forward?))),
            fleet,
            scope,
            ledger,
            change,
        }
    }

    /// Admits a drifted node, or names the one reason why it waits. `slot` is the one that it has already.
    pub fn admit(&self, claim: &'a Claim, slot: Option<&Slot>) -> Result<Candidate<'a>, Wait> {
        let Self { fleet, scope, .. } = *self;
        replace::left_to_karpenter(fleet, claim).map_or(Ok(()), Err)?;
        let has_failed = self.ledger.failed.iter().any(|failed| *failed == *claim.meta.name);
        if slot.is_none() && !has_failed {
            self.is_free(claim)?;
        }
        let haste = self.haste(claim);
        let peers = fleet
            .selecting(claim)
            .filter(|peer| !peer.is(scope))
            .flat_map(|peer| peer.pause.iter().chain(&peer.window).map(|wait| anothers(peer, wait, "also selects it")));
        let mut stops = self.stops.iter().cloned().chain(peers).chain(self.kept.iter().cloned());
        // The nodes that are being turned back may be what sets a query off.
        let is_back = self.change.is_some_and(|change| change.direction == Direction::Back);
        let is_waived =
            |it: WaitReason| if haste == Haste::None { is_back && it.is_about_health() } else { it.is_about_timing() };
        stops.find(|wait| !is_waived(wait.reason)).map_or(Ok(()), Err)?;
        if has_failed {
            return WaitReason::Failed.because("it failed before; `nodedrift resume` tries it again");
        }
        let method = cure::method_for(fleet.snapshot, claim);
        let prescription = cure::by(method).prescribe(fleet, scope, claim)?;
        let Some(change) =
            self.change.filter(|it| slot.is_none_or(|slot| slot.goal == it.goal && slot.method == method))
        else {
            return WaitReason::InputMissing.because("what a launch would give is not known now");
        };
        if haste == Haste::None {
            self.order.clone().map_or(Ok(()), Err)?;
        }
        // One empty node that was passed over speaks for the others, or each in turn would hold up the pool.
        let of_empty =
            change.blocked.values().find(|it| it.applies_to == AppliesTo::EmptyNodes && fleet.is_empty(claim));
        if let (Some(blocked), None) = (change.blocked.get(&*claim.meta.name).or(of_empty), slot) {
            let is_spare = haste == Haste::Rescue && blocked.applies_to == AppliesTo::EmptyNodes;
            let remedy = is_spare.then(|| format!("kubectl delete nodeclaim {}", claim.meta.name));
            return Err(Wait::new(WaitReason::Blocked, &*blocked.cause).ended_by(remedy));
        }
        let readiness = match (method, slot) {
            (Method::Repair, None) => Some(repair::readiness(fleet, scope.policy, claim, &prescription.reasons)?),
            (Method::Repair, Some(_)) if repair::is_retracted(fleet, claim) => {
                return WaitReason::CannotPrepare.because("its agent has found that the repair cannot work");
            }
            _ => None,
        };
        let unready = readiness.filter(|it| *it != Readiness::Ready).map(|_| repair::preparing(fleet, claim));
        let last_look = self.look_at_pods(claim, method, slot)?.or(unready);
        let is_preparing = readiness.is_some_and(|readiness| readiness != Readiness::Unasked);
        Ok(Candidate { claim, method, prescription, haste, last_look, is_preparing })
    }

    fn is_free(&self, claim: &Claim) -> Result<(), Wait> {
        let is_ours = HandOff::of(claim).is_recorded()
            || claim.annotation(names::REPAIR).is_some()
            || self.fleet.snapshot.node_of(claim).is_some_and(has_our_marks);
        if claim.is_leaving() {
            WaitReason::Leaving.because("Karpenter is already replacing it")
        } else if is_ours || self.successors.contains(&*claim.meta.name) || self.fleet.stored_slot(claim).is_some() {
            WaitReason::Finishing.because("an earlier attempt is being wound up")
        } else {
            Ok(())
        }
    }

    fn haste(&self, claim: &Claim) -> Haste {
        let (fleet, server) = (self.fleet, &self.fleet.snapshot.server);
        let is_ahead = |node| {
            of_kubelet(node).ok().zip(server.settled.as_ref()).is_some_and(|(it, server)| it.minor() > server.minor())
        };
        if self.change.is_some_and(|change| change.bad.iter().any(|bad| *bad == *claim.meta.name)) {
            Haste::Rescue
        } else if fleet.judgement(claim).is_some_and(|judgement| judgement.verdict.has_finding(Check::Version))
            && server.contender.is_none()
            && fleet.snapshot.node_of(claim).is_some_and(is_ahead)
        {
            Haste::Unsupported
        } else {
            Haste::None
        }
    }

    /// A request that has been made stands while pods are listed again.
    fn look_at_pods(&self, claim: &Claim, method: Method, slot: Option<&Slot>) -> Result<Option<Wait>, Wait> {
        let (fleet, snapshot) = (self.fleet, self.fleet.snapshot);
        let pods = snapshot.node_of(claim).and_then(|node| fleet.pods_on(node));
        if pods.is_some() || fleet.is_command() {
            return cure::by(method).clears(fleet, self.scope.policy, claim, pods.unwrap_or_default()).map(|()| None);
        }
        let down = [Feed::Pods, Feed::PodBudgets].into_iter().find_map(|feed| match snapshot.feeds.get(&feed)? {
            FeedState::Down(cause) if slot.is_none() => Some(format!("cannot read {feed} objects: {cause}")),
            _ => None,
        });
        let checking = Wait::new(WaitReason::CheckingPods, "it is next, once pods have been listed");
        down.map_or(Ok(Some(checking)), |cause| WaitReason::InputMissing.because(cause))
    }
}

fn anothers(other: &Scope, wait: &Wait, how: &str) -> Wait {
    let is_stop = matches!(wait.reason, WaitReason::Halted | WaitReason::Paused) && !other.policy.spec.paused;
    let name = &other.policy.meta.name;
    Wait::new(wait.reason, format!("DriftPolicy/{name} {how}: {}", wait.detail))
        .ended_by(is_stop.then(|| format!("nodedrift resume {name}")))
}

/// A pause or a halt that another policy keeps on the pool, whether or not it still selects it, or still exists.
fn left_by(fleet: &Fleet, scope: Option<&Scope>, kept: &Kept) -> Option<Wait> {
    let name = &kept.policy;
    let wait = match (&kept.halt, &kept.pause) {
        _ if scope.is_some_and(|scope| scope.policy.meta.uid == kept.uid) => return None,
        (Some(halt), _) => {
            Wait::new(WaitReason::Halted, format!("DriftPolicy/{name} halted this pool: {}", halt.message))
        }
        (_, Some(pause)) if pause.holds(fleet.now) => {
            Wait::new(WaitReason::Paused, format!("this pool is kept from when DriftPolicy/{name} was paused {pause}"))
        }
        _ => return None,
    };
    Some(wait.ended_by(format!("nodedrift resume {name}")))
}

/// Why a drifted node that no policy governs waits.
pub(super) fn without_policy(fleet: &Fleet, claim: &Claim) -> Wait {
    let pool = claim.pool().unwrap_or_default();
    let kept = || fleet.group(pool)?.kept.iter().find_map(|kept| left_by(fleet, None, kept));
    replace::left_to_karpenter(fleet, claim).or_else(kept).unwrap_or_else(|| {
        match (fleet.all_paused, fleet.is_gated(pool)) {
            (true, _) => Wait::new(WaitReason::Paused, "everything is paused"),
            (_, true) => {
                Wait::new(WaitReason::NoPolicy, "no DriftPolicy selects it, and another's gate holds its pool")
            }
            _ => Wait::new(WaitReason::NoPolicy, "no DriftPolicy selects it"),
        }
    })
}
