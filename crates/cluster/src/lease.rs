//! Our Leases, as others see them. The election itself is in the controller.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client};
use nodedrift_api::names;

use crate::error::{Error, within};

pub const LEASE_SECONDS: u8 = 15;
/// The Lease that all installs contend for. Its holder is a namespace.
pub const CLUSTER_LEASE: &str = "nodedrift-cluster";
/// Every cluster has it, and some forbid writes in `kube-system`.
pub const CLUSTER_LEASE_NAMESPACE: &str = "default";

/// The Lease that the replicas in this namespace contend for.
pub async fn install_lease(client: &Client, namespace: &str) -> Result<Option<Lease>, Error> {
    within(Duration::from_secs(10), Api::<Lease>::namespaced(client.clone(), namespace).get_opt(names::NODEDRIFT)).await
}

/// Whether somebody has renewed the Lease lately. For commands, which must go by their own clock.
pub fn is_held(lease: &Lease, now: Timestamp) -> bool {
    if holder(lease).is_none() {
        return false;
    }
    let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    renewed.is_some_and(|renewed| now < renewed.0 + Duration::from_secs(LEASE_SECONDS.into()) * 2)
}

pub fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}
