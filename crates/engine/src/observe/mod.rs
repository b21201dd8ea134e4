//! What is seen of a cluster, folded into a [`Snapshot`]. Nothing here judges a node.

mod class;
mod config_map;
mod feed;
mod halt;
mod observations;
pub mod pods;
mod policy;
mod queries;
pub mod repair;
mod sightings;
mod snapshot;
pub mod step;
pub mod stops;
pub mod timeline;
pub mod trials;
pub mod vault;

pub(crate) use class::Comparison;
pub use class::{ClassHistory, ClassState};
pub use config_map::{ControllerConfigMap, REPAIR_IS_OFF, Settings};
pub(crate) use config_map::{HOST_ROLLOUT, SERVER_VERSION, SETTINGS};
pub use feed::{Feed, FeedState, SeenBy};
pub(crate) use halt::HaltReason;
pub use observations::{Delivery, Observations, Observer, Turn, Turns};
pub use policy::Policy;
pub use queries::{Ask, QueryAnswer, Reply};
pub use sightings::Sightings;
pub use snapshot::Snapshot;
pub use stops::Stops;
