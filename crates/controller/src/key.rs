//! Makes the key at the first start. The loop would too, but every class would then have to be read twice.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client};
use nodedrift_api::{Untyped, names};
use nodedrift_cluster::{CLUSTER_LEASE, CLUSTER_LEASE_NAMESPACE, Sender, Slim, holder, resources, within};
use nodedrift_engine::{
    act::vault::store_key,
    model::spec::Key,
    observe::vault::{Keying, Vault},
};

use crate::config::Config;

/// The watch of the Secret then says which key counts, and the writer reports a Secret that cannot be written.
pub(crate) async fn propose(client: &Client, config: &Config) -> Keying {
    if config.dry_run {
        return Keying::Unneeded;
    }
    let mut key = Key([0; 32]);
    getrandom::fill(&mut key.0).expect("the kernel has random numbers");
    let secrets = Api::<Slim<Untyped>>::namespaced_with(client.clone(), &config.namespace, &resources::secrets());
    let vault = within(Duration::from_secs(2), secrets.get(names::NODEDRIFT)).await.map(|it| Vault::read(it.view));
    if let Ok(vault @ Vault { key: None, .. }) = vault
        && is_free(client, &config.namespace, names::NODEDRIFT).await
        && is_free(client, CLUSTER_LEASE_NAMESPACE, CLUSTER_LEASE).await
    {
        let sender = Sender { client: client.clone(), namespace: config.namespace.clone(), dry_run: false };
        sender.send(&store_key(Some(&vault), &key)).await.ok();
    }
    Keying::Proposed(key)
}

/// A replica that stands by must write nothing.
async fn is_free(client: &Client, namespace: &str, lease: &str) -> bool {
    let found =
        within(Duration::from_secs(2), Api::<Lease>::namespaced(client.clone(), namespace).get_opt(lease)).await;
    found.is_ok_and(|lease| lease.as_ref().and_then(holder).is_none())
}
