//! When each image on offer was first seen. Without cloud access that is its only age, so an image is never taken
//! for older than it is.

use std::collections::{BTreeMap, BTreeSet};

use nodedrift_api::ledger::Ledger;

use super::{fleet::Fleet, scope::PolicyScope};
use crate::{
    decide::checks::image::{self, Next},
    model::image::Published,
};

pub(super) fn date_images<'a>(fleet: &Fleet<'a>, scope: &PolicyScope<'a>, ledger: &mut Ledger) {
    if scope.policy.min_age.is_none() {
        return ledger.images.clear();
    }
    let classes: BTreeMap<_, _> =
        scope.members.iter().rev().map(|claim| (fleet.snapshot.launch_class(claim), *claim)).collect();
    let (mut offered, mut complete) = (BTreeSet::new(), true);
    for (class, claim) in classes {
        match fleet.snapshot.current(class).map(|class| &class.published) {
            Some(Published::Images { offers, .. }) => {
                offered.extend(offers.iter().map(|offer| offer.image.text.to_string()));
            }
            Some(Published::Nothing) => {
                if let Next::OneOf(images) = image::next(fleet.inputs(claim)) {
                    offered.extend(images.into_iter().map(|image| image.text.to_string()));
                }
            }
            _ => complete = false,
        }
    }
    ledger.images.retain(|image, _| !complete || offered.contains(image));
    for image in offered {
        ledger.images.entry(image).or_insert(fleet.now);
    }
}
