//! Reads a cluster into the engine's snapshot, and sends the engine's writes. It decides nothing.
//!
//! An [`Observer`] lists and watches; an [`Index`] folds what it reports. The controller keeps both
//! running, and most commands stop after the first list. The engine's writes go through a [`Sender`].

mod client;
mod content;
mod error;
mod feed;
mod index;
mod items;
mod kinds;
mod lease;
mod node_pods;
mod objects;
mod observer;
pub mod reads;
pub mod resources;
mod scope;
mod sender;
mod slim;

pub use client::lean_client;
pub use content::{fingerprint, version_in};
pub use error::{Error, within};
pub use feed::{FeedEvent, Object, Update};
pub use index::{Index, Touched};
pub use items::Items;
pub use kinds::{Served, discover};
pub use lease::{CLUSTER_LEASE, CLUSTER_LEASE_NAMESPACE, LEASE_SECONDS, holder, install_lease, is_held};
pub use node_pods::NodePods;
pub use objects::Objects;
pub use observer::Observer;
pub use scope::Scope;
pub use sender::{Sender, feed_of, is_left_to_watch};
pub use slim::Slim;
