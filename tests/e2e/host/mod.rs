//! The agent with a real kubelet, under the kubelet's own identity.

mod bed;
mod crashes;
mod downloads;
mod mirror;
mod repairs;

use nodedrift_testkit::{Cluster, eventually, paths};

/// The name of the one claim, once a Node has been adopted.
pub async fn adopted(cluster: &Cluster) -> String {
    let first = async || {
        Ok(cluster.try_list(paths::CLAIMS).await?.first().ok_or("no Node is adopted")?["metadata"]["name"]
            .as_str()
            .unwrap()
            .to_owned())
    };
    eventually(first).await
}
