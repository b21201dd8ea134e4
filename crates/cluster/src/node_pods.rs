//! The pods of one Node, watched. To list all of a large cluster's would take longer than all the rest of a trial's work.

use std::{collections::BTreeMap, time::Duration};

use kube::Client;
use nodedrift_api::{Pod, Text};
use nodedrift_engine::observe::{Feed, pods::Pods};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::timeout,
};

use crate::{
    feed::{FeedEvent, Object, Source, Update},
    observer::keep,
    scope::Scope,
};

/// By UID, or why the watch is down.
type Seen = Result<BTreeMap<Text, Pod>, String>;

pub struct NodePods {
    node: Text,
    /// Those that wait for the scheduler, as a DaemonSet's that does not fit, and then those that are bound. They are kept
    /// apart, since either watch may be the first to tell that a pod was bound.
    seen: [watch::Receiver<Seen>; 2],
    _tasks: JoinSet<()>,
}

impl NodePods {
    pub async fn watch(client: &Client, node: &Text) -> Self {
        let mut tasks = JoinSet::new();
        let mut seen = ["", &**node].map(|bound_to| {
            let ((updates, received), (publish, seen)) = (mpsc::channel(64), watch::channel(listing()));
            let scope = Scope { node: Some(bound_to.to_owned()), ..Scope::default() };
            let source = Source { client: client.clone(), feed: Feed::Pods, scope, updates };
            tasks.spawn(keep(source, watch::channel(BTreeMap::new()).1, watch::channel(()).1));
            tasks.spawn(fold(received, publish));
            seen
        });
        for seen in &mut seen {
            // One that is slow to start only delays the next look.
            timeout(Duration::from_secs(2), seen.wait_for(Result::is_ok)).await.ok();
        }
        Self { node: node.clone(), seen, _tasks: tasks }
    }

    /// Brings the Node's pods up to date, or says why it cannot.
    pub fn update(&self, pods: &mut Pods) -> Result<(), String> {
        let [waiting, bound] = self.seen.each_ref().map(watch::Receiver::borrow);
        let (waiting, bound) = (waiting.as_ref()?, bound.as_ref()?);
        for old in pods.on(&self.node).to_owned() {
            pods.remove(&old);
        }
        for pod in waiting.values().filter(|pod| pod.meant_for == self.node).chain(bound.values()) {
            pods.put(pod.clone());
        }
        Ok(())
    }
}

fn listing() -> Seen {
    Err("they are being listed".to_owned())
}

async fn fold(mut updates: mpsc::Receiver<Update>, seen: watch::Sender<Seen>) {
    let mut listed = BTreeMap::new();
    while let Some(Update { event, .. }) = updates.recv().await {
        seen.send_modify(|seen| match (event, seen) {
            (FeedEvent::ListBegan, seen) => {
                listed.clear();
                *seen = seen.clone().and(listing());
            }
            (FeedEvent::Listed(Object::Pod(pod)), _) => drop(listed.insert(pod.meta.uid.clone(), pod)),
            (FeedEvent::ListEnded, seen) => *seen = Ok(std::mem::take(&mut listed)),
            (FeedEvent::Applied(Object::Pod(pod)), Ok(pods)) => drop(pods.insert(pod.meta.uid.clone(), pod)),
            (FeedEvent::Deleted(pod), Ok(pods)) => drop(pods.remove(&pod.meta().uid)),
            (FeedEvent::Down(cause), seen) => *seen = Err(cause),
            _ => {}
        });
    }
}
