//! One list and watch, decoded into slim views as it arrives.

use std::time::Duration;

use futures::StreamExt;
use kube::{Api, Client, api::ListParams, core::ApiResource, runtime::watcher};
use nodedrift_api::{Claim, Meta, Node, Pod, Untyped, View, decode, names};
use nodedrift_engine::{
    karpenter::{Release, blockers::Complaint},
    observe::Feed,
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use crate::{
    error::Error,
    kinds::Served,
    reads::{self, on_node},
    scope::Scope,
    slim::Slim,
};

/// A page of Nodes is held three times over while it is decoded, and that is our peak memory.
const PAGE: u32 = 100;

/// How long we try to resume a watch. The first tries may be given idle connections that broke along with its own.
const RESUME_FOR: Duration = Duration::from_secs(2);
/// Only after this long is it resumed again. That is longer than a try can take to fail.
const STEADY: Duration = Duration::from_mins(1);
const RESUME_AFTER: Duration = Duration::from_millis(100);
const PAGE_TIMEOUT: Duration = Duration::from_mins(1);
/// Also how long a connection can be dead before we notice.
const WATCH_SECONDS: u32 = 60;

#[derive(Clone, Debug)]
pub enum Object {
    Claim(Claim),
    Node(Node),
    Pod(Pod),
    Complaint(Complaint),
    Other(Untyped),
}

impl Object {
    pub fn decode(feed: &Feed, raw: &str) -> serde_json::Result<Self> {
        match feed {
            Feed::Claims => decode(raw).map(Self::Claim),
            Feed::Nodes => decode(raw).map(Self::Node),
            _ => decode(raw).map(Self::Other),
        }
    }

    pub fn meta(&self) -> &Meta {
        match self {
            Self::Claim(claim) => &claim.meta,
            Self::Node(node) => &node.meta,
            Self::Pod(pod) => &pod.meta,
            Self::Complaint(complaint) => complaint.meta(),
            Self::Other(other) => &other.meta,
        }
    }
}

#[derive(Debug)]
pub enum FeedEvent {
    /// A kind of class was discovered. Its list follows.
    Discovered(Box<Served>),
    /// Read with the pools, since it matters only where there are any.
    Karpenter(Release),
    ListBegan,
    Listed(Object),
    ListEnded,
    Applied(Object),
    Deleted(Object),
    NotInstalled,
    Down(String),
}

#[derive(Debug)]
pub struct Update {
    pub feed: Feed,
    pub event: FeedEvent,
}

pub(crate) struct Source {
    pub client: Client,
    pub feed: Feed,
    pub scope: Scope,
    pub updates: mpsc::Sender<Update>,
}

impl Source {
    pub async fn send(&self, event: FeedEvent) {
        // The receiver goes only with the observer, which also ends this task.
        let _ = self.updates.send(Update { feed: self.feed.clone(), event }).await;
    }

    /// Lists and then watches. A connection that breaks is resumed. If that fails, or after any other error, the
    /// caller starts over, so that the end of a list always tells that the feed is whole again.
    pub async fn follow(&self, resource: &ApiResource) -> Result<(), Error> {
        let of_claims = ListParams { label_selector: self.scope.selector.clone(), ..ListParams::default() };
        let of_pods = ListParams { field_selector: self.scope.node.as_deref().map(on_node), ..ListParams::default() };
        match self.feed {
            Feed::Claims if self.scope.once => self.list(resource, of_claims, Object::Claim).await,
            Feed::Nodes if self.scope.once => self.list(resource, ListParams::default(), Object::Node).await,
            Feed::Pods if self.scope.once => self.list(resource, of_pods, Object::Pod).await,
            Feed::Claims => self.follow_as(resource, Object::Claim).await,
            Feed::Nodes => self.follow_as(resource, Object::Node).await,
            Feed::Pods => self.follow_as(resource, Object::Pod).await,
            Feed::Complaints => self.follow_as(resource, Object::Complaint).await,
            _ => self.follow_as(resource, Object::Other).await,
        }
    }

    async fn list<T: View>(
        &self,
        resource: &ApiResource,
        params: ListParams,
        wrap: fn(T) -> Object,
    ) -> Result<(), Error> {
        let objects = reads::cached(&self.client, resource, params).await?;
        self.send(FeedEvent::ListBegan).await;
        for object in objects {
            self.send(FeedEvent::Listed(wrap(object))).await;
        }
        self.send(FeedEvent::ListEnded).await;
        Ok(())
    }

    async fn follow_as<T: View>(&self, resource: &ApiResource, wrap: fn(T) -> Object) -> Result<(), Error> {
        let config = watcher::Config::default().page_size(PAGE).timeout(WATCH_SECONDS);
        let ours =
            || Api::namespaced_with(self.client.clone(), self.scope.namespace.as_deref().unwrap_or_default(), resource);
        let (api, config): (Api<Slim<T>>, _) = match self.feed {
            Feed::ConfigMap | Feed::Secret => (ours(), config.fields(&format!("metadata.name={}", names::NODEDRIFT))),
            Feed::Revisions => (ours(), config.labels(&format!("{}=revision", names::COMPONENT))),
            Feed::Claims => (
                Api::all_with(self.client.clone(), resource),
                watcher::Config { label_selector: self.scope.selector.clone(), ..config },
            ),
            Feed::Pods => (
                Api::all_with(self.client.clone(), resource),
                match &self.scope.node {
                    // Only the API server's cache has an index of pods by Node.
                    Some(node) => config.fields(&on_node(node)).any_semantic(),
                    None => config,
                },
            ),
            // Events of objects that have no namespace are kept in this one.
            Feed::Complaints => {
                (Api::namespaced_with(self.client.clone(), "default", resource), config.fields(Complaint::FIELDS))
            }
            _ => (Api::all_with(self.client.clone(), resource), config),
        };
        let mut events = watcher(api, config).boxed();
        let (mut listing, mut broke) = (true, None::<Instant>);
        while listing || !self.scope.once {
            let grace = if listing { PAGE_TIMEOUT } else { Duration::MAX };
            let next = tokio::time::timeout(grace, events.next()).await.map_err(|_| Error::TimedOut(grace))?;
            let Some(next) = next else { break };
            if next.as_ref().is_err_and(is_broken_connection) {
                broke.take_if(|broke| broke.elapsed() > STEADY);
                if broke.get_or_insert_with(Instant::now).elapsed() < RESUME_FOR {
                    sleep(RESUME_AFTER).await;
                    continue;
                }
            }
            let event = match next.map_err(unwrap_error)? {
                watcher::Event::Init => FeedEvent::ListBegan,
                watcher::Event::InitApply(object) => FeedEvent::Listed(wrap(object.view)),
                watcher::Event::InitDone => FeedEvent::ListEnded,
                watcher::Event::Apply(object) => FeedEvent::Applied(wrap(object.view)),
                watcher::Event::Delete(object) => FeedEvent::Deleted(wrap(object.view)),
            };
            listing = matches!(event, FeedEvent::ListBegan | FeedEvent::Listed(_));
            self.send(event).await;
        }
        Ok(())
    }
}

fn is_broken_connection(error: &watcher::Error) -> bool {
    use kube::Error::{HyperError, ReadEvents, Service};
    use watcher::Error::{WatchFailed, WatchStartFailed};
    matches!(error, WatchFailed(ReadEvents(_)) | WatchStartFailed(HyperError(_) | Service(_)))
}

fn unwrap_error(error: watcher::Error) -> Error {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        WatchError(status) => Error::Refused(status),
        other @ watcher::Error::NoResourceVersion => Error::Unreachable(other.to_string()),
    }
}
