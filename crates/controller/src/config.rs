//! How the controller is started. It is fixed for the life of the process.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use nodedrift_engine::model::profile::Profiles;
use nodedrift_http::{CloudReader, Prometheus};

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag of its own")]
pub struct Config {
    pub namespace: String,
    /// This replica, in the Lease and in Events.
    pub identity: String,
    pub listen: SocketAddr,
    pub leader_elect: bool,
    pub dry_run: bool,
    pub in_place_repair: bool,
    pub rollback: bool,
    pub version_poll: Duration,
    pub version_settle: Duration,
    pub cloud_poll: Duration,
    pub input_grace: Duration,
    pub profiles: Profiles,
    /// The clouds that we have credentials for.
    pub readers: Vec<Arc<dyn CloudReader>>,
    /// Where health queries go.
    pub prometheus: Option<Prometheus>,
}
