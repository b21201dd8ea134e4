//! The pods that a trial goes by: those of its pool, read once, and those of its own nodes, watched. To list all of a
//! large cluster's would take longer than all the rest of its work.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Client,
    api::ListParams,
    runtime::watcher::{Config, Event, watcher},
};
use nodedrift_api::{Pod, Text};
use nodedrift_cluster::{Slim, reads, resources};
use nodedrift_engine::{
    commands::trial::launch::claims_of,
    observe::{Snapshot, pods::Pods},
};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::context::{AT_ONCE, POLL};

pub async fn of_pools(client: &Client, snapshot: &Snapshot, pools: &[Text]) -> Result<Vec<Pod>> {
    let nodes = pools.iter().flat_map(|pool| claims_of(snapshot, pool)).map(|claim| &claim.node_name);
    let lists = nodes.filter(|node| !node.is_empty()).map(async |node| {
        let on_it = ListParams::default().fields(&format!("spec.nodeName={node}"));
        reads::cached::<Pod>(client, &resources::pods(), on_it).await
    });
    stream::iter(lists).buffer_unordered(AT_ONCE).try_concat().await.context("cannot list pods")
}

/// By UID. `None` while the watch is down.
type Seen = Option<BTreeMap<Text, Pod>>;

pub struct NodeWatch {
    node: Text,
    /// Those that wait for the scheduler, as a DaemonSet's that does not fit, and then those that are bound.
    seen: [watch::Receiver<Seen>; 2],
    _tasks: JoinSet<()>,
}

impl NodeWatch {
    pub async fn start(client: &Client, node: &Text) -> Self {
        let mut tasks = JoinSet::new();
        let mut seen = ["", &**node].map(|bound_to| {
            let (sender, receiver) = watch::channel(None);
            tasks.spawn(follow(client.clone(), format!("spec.nodeName={bound_to}"), sender));
            receiver
        });
        for seen in &mut seen {
            // One that is slow to start only delays the next look.
            timeout(POLL * 4, seen.wait_for(Option::is_some)).await.ok();
        }
        Self { node: node.clone(), seen, _tasks: tasks }
    }

    /// Brings the Node's pods up to date, and returns whether it could.
    pub fn update(&self, pods: &mut Pods) -> bool {
        let [waiting, bound] = self.seen.each_ref().map(watch::Receiver::borrow);
        let Some((waiting, bound)) = waiting.as_ref().zip(bound.as_ref()) else { return false };
        for old in pods.on(&self.node).to_owned() {
            pods.remove(&old);
        }
        for pod in waiting.values().filter(|pod| pod.meant_for == self.node).chain(bound.values()) {
            pods.put(pod.clone());
        }
        true
    }
}

async fn follow(client: Client, fields: String, seen: watch::Sender<Seen>) {
    let api = Api::<Slim<Pod>>::all_with(client, &resources::pods());
    loop {
        let config = Config::default().fields(&fields).any_semantic().timeout(60);
        let (mut events, mut listed) = (watcher(api.clone(), config).boxed(), BTreeMap::new());
        // After an error only a new list tells that the view is whole again.
        while let Some(Ok(event)) = events.next().await {
            seen.send_modify(|seen| match (event, seen) {
                (Event::InitApply(Slim { view, .. }), _) => drop(listed.insert(view.meta.uid.clone(), view)),
                (Event::InitDone, seen) => *seen = Some(std::mem::take(&mut listed)),
                (Event::Apply(Slim { view, .. }), Some(pods)) => drop(pods.insert(view.meta.uid.clone(), view)),
                (Event::Delete(Slim { view, .. }), Some(pods)) => drop(pods.remove(&view.meta.uid)),
                (_, seen) => *seen = None,
            });
        }
        seen.send_replace(None);
        sleep(Duration::from_secs(1)).await;
    }
}
