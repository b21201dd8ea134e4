//! What is seen of a cluster, folded into a [`Snapshot`]. Nothing here judges a node.

pub mod census;
mod class;
mod config_map;
mod feed;
mod halt;
mod observations;
mod policy;
mod queries;
pub mod repair;
mod sightings;
mod snapshot;
pub mod step;
pub(crate) mod stops;
mod survey;
pub mod timeline;

pub use class::{ClassHistory, ClassState};
pub use config_map::{ControllerConfigMap, REPAIR_IS_OFF, Settings};
pub(crate) use config_map::{HOST_ROLLOUT, SERVER_VERSION, SETTINGS};
pub use feed::{Feed, FeedState, SeenBy};
pub use observations::{Observations, Unsurveyed};
pub use policy::Policy;
pub use queries::{Ask, QueryAnswer, Reply};
pub use sightings::Sightings;
pub use snapshot::Snapshot;
pub use stops::Stops;
pub use survey::{Occupants, Probe, Probes, ProbesByAsker, Survey};

pub(crate) use halt::HaltReason;
