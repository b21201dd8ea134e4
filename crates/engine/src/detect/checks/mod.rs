//! The checks. Each looks at one claim, and knows nothing of the others' results.

pub mod image;
mod inputs;
mod kubelet;
mod lifetime;
mod machine;
pub(crate) mod on_disk;
mod outcome;
pub mod requirements;
mod revision;
mod server;
pub mod version;

use jiff::Timestamp;
use nodedrift_api::Claim;

use self::outcome::Attempt;
use super::verdict::{Check, Verdict};
use crate::{
    observe::{REPAIR_IS_OFF, Snapshot},
    value::{MissingInput, MissingReason},
};

pub use inputs::Inputs;
pub use outcome::{CheckState, Outcome};

/// Runs every check, in the order in which findings are listed.
pub fn run(snapshot: &Snapshot, claim: &Claim, recorded: Option<&Verdict>, now: Timestamp) -> Vec<Outcome> {
    type Run = fn(Inputs, &mut Outcome) -> Attempt;
    const CHECKS: [(Check, Run); 9] = [
        (Check::NodeClass, revision::class),
        (Check::Version, version::check),
        (Check::Image, image::check),
        (Check::Kubelet, kubelet::check),
        (Check::Server, server::check),
        (Check::NodePool, revision::pool),
        (Check::Requirements, requirements::check),
        (Check::Age, lifetime::age),
        (Check::Mark, |inputs, _| Ok(lifetime::mark(inputs))),
    ];
    let inputs = Inputs { snapshot, claim, class: &claim.class, recorded, now };
    let outcomes = CHECKS.iter().map(|&(check, run)| {
        let (actual, expected, advisories) = (None, None, Some(Vec::new()));
        let mut outcome = Outcome {
            check,
            state: CheckState::Pass,
            actual,
            expected,
            advisories,
            queries: Vec::new(),
            recheck: None,
        };
        let attempt = match &claim.defect {
            Some(cause) if check != Check::Mark => {
                Err(MissingInput::new(MissingReason::Undecodable, format!("the claim does not decode: {cause}")))
            }
            _ => run(inputs, &mut outcome),
        };
        outcome.state = attempt.unwrap_or_else(CheckState::Missing);
        if matches!((check, &outcome.state), (Check::Version | Check::Kubelet, CheckState::Drift(_)))
            && kubelet::waits_for_repair_to_be_on(inputs)
        {
            outcome.advise(REPAIR_IS_OFF);
        }
        outcome
    });
    outcomes.collect()
}
