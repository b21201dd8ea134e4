//! Finding a claim's machine in what the cloud listed.

use super::{inputs::Inputs, outcome::Attempt};
use crate::{
    detect::verdict::Check,
    model::{
        cloud::{Listing, Location, Machine, Query, Subject},
        image::{Gallery, ImageId},
        profile::ImageFormat,
    },
    value::{MissingInput, MissingKind, MissingReason},
};

pub(super) enum Found<'a> {
    Machine(&'a Machine),
    /// It was listed before its launch was over, so it may have been half built.
    Early(&'a Machine, MissingInput),
    /// We do not read its cloud, or it is not a kind of machine that the cloud lists.
    Unmanaged,
    /// The list was taken too soon to have it.
    TooNew(MissingInput),
}

pub(super) fn find<'a>(inputs: Inputs<'a>, queries: &mut Vec<Query>) -> Attempt<Found<'a>> {
    let (clouds, provider_id) = (&inputs.snapshot.clouds, &inputs.claim.provider_id);
    let Some(cloud) = clouds.of_machine(provider_id) else { return Ok(Found::Unmanaged) };
    let (query, key) = match (cloud.locate)(&provider_id.to_lowercase()) {
        Location::Listed(scope, key) => (Query { cloud, subject: Subject::Machines(scope) }, key),
        Location::Unlisted => return Ok(Found::Unmanaged),
        Location::Malformed => {
            return Err(MissingInput::new(
                MissingReason::InvalidProviderID,
                format!("{provider_id:?} is not a valid provider ID"),
            ));
        }
    };
    queries.push(query.clone());
    let (listing, listed_at) = clouds.listing(&query)?;
    let launched_at = inputs.claim.launched_at();
    let machine = if let Listing::Machines(machines) = listing { machines.get(&key) } else { None };
    let Some(machine) = machine else {
        let lag = if may_be_yet_to_come(inputs) { cloud.list_lag.as_secs().cast_signed() } else { 0 };
        let missing = MissingInput::new(MissingReason::MachineNotFound, format!("it is not among {query}"));
        return if listed_at.as_second() <= launched_at.as_second() + lag {
            Ok(Found::TooNew(missing.of_kind(MissingKind::Pending)))
        } else {
            Err(missing)
        };
    };
    Ok(if listed_at.as_second() <= launched_at.as_second() {
        Found::Early(machine, listed_before_launch(&query))
    } else {
        Found::Machine(machine)
    })
}

/// A finding may rest on the machine's own image, and then the claim's must not clear it. But a claim of the AKS Machine
/// API, whose image ID names no place, is known to be judged before its VM exists.
fn may_be_yet_to_come(inputs: Inputs) -> bool {
    let definition = ImageId::parse(&inputs.claim.image_id, ImageFormat::Azure).ok().and_then(|id| id.definition);
    definition.is_some_and(|definition| definition.place == Gallery::Unplaced)
        || !inputs.recorded.is_some_and(|recorded| recorded.has_finding(Check::Image))
}

/// The controller reads such a list again within seconds.
pub(super) fn listed_before_launch(query: &Query) -> MissingInput {
    MissingInput::new(MissingReason::CloudUnavailable, format!("{query} have not been listed since the launch"))
        .of_kind(MissingKind::Pending)
}
