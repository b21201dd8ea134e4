//! What the controller reads over HTTP besides the cluster: the trait that it polls the clouds through, the client
//! for Prometheus, and the GET that they share.

mod credentials;
mod get;
mod prometheus;
mod replies;

use std::fmt;

pub use credentials::Credentials;
pub use get::{Page, check_endpoint, client, fetch, header_number};
use nodedrift_engine::model::cloud::{Cloud, Failure, Listing, Subject};
pub use prometheus::Prometheus;

/// Reads one cloud. Making one sends no request, and no method ever changes anything there.
#[async_trait::async_trait]
pub trait CloudReader: fmt::Debug + Send + Sync {
    fn cloud(&self) -> &'static Cloud;

    /// For nodes that do not say where they are.
    fn default_region(&self) -> Option<&str> {
        None
    }

    /// Every page of one list. It is only asked for the lists that its [`Cloud`] leads to.
    async fn list(&self, subject: &Subject) -> Result<Listing, Failure>;
}
