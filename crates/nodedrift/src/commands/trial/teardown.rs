//! Removes what a trial has made, or what every trial has. It goes by our label and our names, so it needs no record.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream};
use kube::{
    Client,
    api::{DeleteParams, ListParams},
    core::ApiResource,
};
use nodedrift_api::{Meta, names};
use nodedrift_cluster::{Objects, reads, resources};
use nodedrift_engine::{
    observe::trials::is_of_trial,
    preview::trial::{pods::Fence, selections::Declared},
};
use tokio::time::{Instant, sleep};

use super::setup::AT_ONCE;
use crate::{
    connection::Connection,
    output,
    session::{Mode, Session},
};

/// Karpenter keeps a claim until the cloud has ended its machine. A class with narrow IAM rights may never go.
const FOR_MACHINES: Duration = Duration::from_mins(5);
const FOR_CLASSES: Duration = Duration::from_mins(1);

/// `--cleanup`.
pub async fn everything(connection: &Connection) -> Result<()> {
    let session = Session::open(connection, None, Mode::Once).await?;
    let mut kinds: Vec<_> = session.snapshot().trials.classes.keys().map(nodedrift_api::ClassRef::group_kind).collect();
    kinds.dedup();
    let kinds: Vec<_> = kinds.iter().map(|kind| session.index.served[kind].resource.clone()).collect();
    match &*remove(&session.client, &kinds, None).await? {
        [] => output::say("no trial has left anything"),
        removed => removed.iter().try_for_each(|object| output::say(&format!("{object} deleted"))),
    }
}

/// Returns what there was.
pub async fn remove(client: &Client, classes: &[ApiResource], trial: Option<&str>) -> Result<Vec<String>> {
    let selector = trial.map_or(names::TRIAL.to_owned(), |trial| format!("{}={trial}", names::TRIAL));
    let mut sweep = Sweep { client, selector, removed: Vec::new() };
    let (claims, pods, gently) = (resources::claims(), resources::pods(), DeleteParams::background());
    // The machines come first, whatever else fails: they cost money.
    let machines = sweep.delete(&claims, &gently, |_| true).await?;
    sweep.delete(&resources::jobs(), &gently, |_| true).await?;
    sweep.delete(&pods, &gently, |pod| pod.labels.get(names::COMPONENT) != Some(Fence::COMPONENT)).await?;
    sweep.wait(&claims, &machines, FOR_MACHINES).await?;
    // No kubelet is left to confirm their end.
    sweep.delete(&pods, &gently.clone().grace_period(0), |_| true).await?;
    for kind in classes {
        let copies = sweep.delete(kind, &gently, |_| true).await?;
        sweep.wait(kind, &copies, FOR_CLASSES).await?;
    }
    Ok(sweep.removed)
}

struct Sweep<'a> {
    client: &'a Client,
    selector: String,
    removed: Vec<String>,
}

impl Sweep<'_> {
    async fn delete(&mut self, kind: &ApiResource, how: &DeleteParams, is_due: fn(&Meta) -> bool) -> Result<Vec<Meta>> {
        let params = ListParams::default().labels(&self.selector);
        // Pods are too many to read from etcd. One that the cache does not have yet is in the second sweep.
        let found = match &*kind.kind {
            "Pod" => reads::cached::<Declared>(self.client, kind, params).await,
            _ => reads::list(self.client, kind, params).await,
        };
        let found = found.with_context(|| format!("cannot list {}", kind.plural))?.into_iter().map(|it| it.metadata);
        let found: Vec<_> = found.filter(|meta| is_of_trial(meta) && is_due(meta)).collect();
        let client = self.client;
        let deletions = found.iter().map(async |Meta { namespace, name, .. }| {
            let (namespace, object) = (Some(&**namespace).filter(|it| !it.is_empty()), format!("{}/{name}", kind.kind));
            let deleted = Objects::new(client, kind, namespace).delete(name, how).await;
            deleted.with_context(|| format!("cannot delete {object}")).map(|()| object)
        });
        for deleted in stream::iter(deletions).buffered(AT_ONCE).collect::<Vec<_>>().await {
            let object = deleted?;
            if !self.removed.contains(&object) {
                self.removed.push(object);
            }
        }
        Ok(found)
    }

    async fn wait(&self, kind: &ApiResource, objects: &[Meta], patience: Duration) -> Result<()> {
        let (api, deadline) = (Objects::new(self.client, kind, None), Instant::now() + patience);
        for Meta { name, .. } in objects {
            while api.get(name).await.err().and_then(|error| error.code()) != Some(404) {
                if Instant::now() > deadline {
                    bail!("{}/{name} is still being deleted", kind.kind);
                }
                sleep(Duration::from_millis(250)).await;
            }
        }
        Ok(())
    }
}
