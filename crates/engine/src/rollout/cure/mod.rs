//! The two ways to cure a node, behind one [`Cure`]: Karpenter replaces it, or its agent repairs it in place.

mod interface;
pub(crate) mod repair;
pub(crate) mod replace;

use nodedrift_api::{Claim, ledger::Method};

pub(super) use self::interface::{Cure, Move, Prescription};
use crate::observe::Snapshot;

pub(super) fn by(method: Method) -> &'static dyn Cure {
    match method {
        Method::Replace => &replace::Replace,
        Method::Repair => &repair::Repair,
    }
}

pub(super) fn method_for(snapshot: &Snapshot, claim: &Claim) -> Method {
    if snapshot.karpenter_in_charge(claim) { Method::Replace } else { Method::Repair }
}
