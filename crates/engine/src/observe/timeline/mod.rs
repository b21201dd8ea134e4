//! Which spec a class had when. Revisions hold the specs, and epochs say when each was in force.

mod author;
mod epoch;
mod evidence;
mod record;
mod revision;

pub use epoch::Epoch;
pub(crate) use evidence::LaunchedFrom;
pub use evidence::{Generation, Launch};
pub(crate) use record::Observation;
pub use record::Timeline;
pub use revision::{Revision, Stored};
