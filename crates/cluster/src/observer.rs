//! Keeps every feed running.

use std::{collections::BTreeMap, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{StreamExt, future::OptionFuture};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, ResourceExt,
    core::PartialObjectMeta,
    runtime::{WatchStreamExt, watcher},
};
use nodedrift_api::GroupKind;
use nodedrift_engine::{
    karpenter::Release,
    observe::{Feed, Snapshot},
};
use tokio::{
    sync::{mpsc, watch},
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep},
};
use tracing::{debug, warn};

use crate::{
    error::Error,
    feed::{FeedEvent, Source, Update},
    kinds::{Served, discover, from_crd},
    resources,
    scope::Scope,
};

/// The generation of each CRD, by name.
type Generations = BTreeMap<String, i64>;
type Crds = watch::Receiver<Generations>;

pub struct Observer {
    client: Client,
    scope: Scope,
    feeds: BTreeMap<Feed, AbortHandle>,
    sender: mpsc::Sender<Update>,
    updates: mpsc::Receiver<Update>,
    crds: Crds,
    resync: watch::Sender<()>,
    /// Whether classes and pools may be listed yet.
    kinds: watch::Sender<bool>,
    tasks: JoinSet<()>,
}

impl Observer {
    /// Follows our own objects, claims, Nodes, and every kind that has a profile.
    pub fn start(client: Client, scope: Scope, snapshot: &Snapshot) -> Self {
        let (sender, updates) = mpsc::channel(256);
        let (publish, crds) = watch::channel(BTreeMap::new());
        let mut tasks = JoinSet::new();
        if !scope.once {
            tasks.spawn(follow_crds(client.clone(), publish));
        }
        let mut observer = Self {
            client,
            scope,
            feeds: BTreeMap::new(),
            sender,
            updates,
            crds,
            resync: watch::Sender::new(()),
            kinds: watch::Sender::new(false),
            tasks,
        };
        let kinds = snapshot.profiles.iter().map(|profile| Feed::Kind(profile.group_kind()));
        let kinds = observer.scope.secret.then_some(Feed::Secret).into_iter().chain(kinds);
        for feed in
            [Feed::ConfigMap, Feed::Revisions, Feed::Policies, Feed::Claims, Feed::Nodes].into_iter().chain(kinds)
        {
            observer.want(feed);
        }
        observer
    }

    /// Starts a feed, unless it is running.
    pub fn want(&mut self, feed: Feed) {
        if !self.follows(&feed) {
            let absent = self.scope.namespace.is_none() && matches!(feed, Feed::ConfigMap | Feed::Revisions);
            let source = Source {
                client: self.client.clone(),
                feed: feed.clone(),
                scope: self.scope.clone(),
                updates: self.sender.clone(),
            };
            let (crds, resync) = (self.crds.clone(), self.resync.subscribe());
            let mut kinds = self.kinds.subscribe();
            let task = self.tasks.spawn(async move {
                if matches!(source.feed, Feed::Kind(_)) {
                    kinds.wait_for(|may| *may).await.ok();
                }
                if absent { source.send(FeedEvent::NotInstalled).await } else { keep(source, crds, resync).await }
            });
            self.feeds.insert(feed, task);
        }
    }

    pub(crate) fn follows(&self, feed: &Feed) -> bool {
        self.feeds.contains_key(feed)
    }

    /// For a command that lists once, and asks about one Node.
    pub fn narrow_pods(&mut self, node: &str) {
        self.scope.node = Some(node.to_owned());
    }

    /// Stops following pods, and frees what was kept of them.
    pub fn drop_pods(&mut self, snapshot: &mut Snapshot) {
        for feed in &Feed::OF_PODS {
            self.feeds.remove(feed).iter().for_each(AbortHandle::abort);
            snapshot.feeds.remove(feed);
            snapshot.pods.forget(feed);
        }
        while self.tasks.try_join_next().is_some() {}
    }

    /// Returns whether they had been started before.
    pub(crate) fn start_kinds(&self) -> bool {
        !self.kinds.send_if_modified(|may| !std::mem::replace(may, true))
    }

    /// Drops every connection and lists afresh, for when the network may have swallowed them.
    pub fn resync(&self) {
        self.resync.send_replace(());
    }

    pub async fn next(&mut self) -> Update {
        self.updates.recv().await.expect("we hold a sender")
    }

    pub fn try_next(&mut self) -> Option<Update> {
        self.updates.try_recv().ok()
    }

    /// Whether every feed has answered, if only with an error.
    pub fn has_answers(&self, snapshot: &Snapshot) -> bool {
        self.feeds.keys().all(|feed| snapshot.feeds.contains_key(feed))
    }
}

pub(crate) async fn keep(source: Source, mut crds: Crds, mut resync: watch::Receiver<()>) {
    let backoff = |longest| {
        ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(longest)
            .with_jitter()
            .without_max_times()
            .build()
    };
    let (mut retry, mut look_again) = (backoff(Duration::from_secs(5)), backoff(Duration::from_secs(30)));
    loop {
        let (began, known) = (Instant::now(), crds_for(&source.feed, &crds.borrow()));
        resync.mark_unchanged();
        let ended = tokio::select! {
            ended = attempt(&source, crds.clone()) => ended,
            Ok(()) = resync.changed() => Ok(true),
        };
        let installed = !matches!(ended, Ok(false)) && ended.as_ref().err().and_then(Error::code) != Some(404);
        match &ended {
            _ if !installed => source.send(FeedEvent::NotInstalled).await,
            Ok(_) => {}
            Err(error) => {
                // An expired watch is routine.
                if !source.scope.once && error.code() != Some(410) {
                    warn!(feed = %source.feed, %error, "cannot list or watch");
                }
                source.send(FeedEvent::Down(error.to_string())).await;
            }
        }
        if source.scope.once {
            return;
        }
        if began.elapsed() > Duration::from_secs(10) {
            retry = backoff(Duration::from_secs(5));
        }
        if installed {
            let asked = ended.as_ref().err().and_then(Error::retry_after);
            sleep(ended.map_or_else(|_| retry.next().max(asked).unwrap_or_default(), |_| Duration::ZERO)).await;
            continue;
        }
        tokio::select! {
            () = sleep(look_again.next().unwrap_or_default()) => {}
            Ok(()) = resync.changed() => {}
            // Discovery trails the CRD by a moment, so we look several times.
            true = crds_changed(&mut crds, &source.feed, &known) => look_again = backoff(Duration::from_secs(30)),
        }
    }
}

/// The CRDs that may bring the feed's kind. Most kinds that have a profile are absent from any one cluster, and must not
/// all look again whenever somebody installs a CRD.
fn crds_for(feed: &Feed, crds: &Generations) -> Generations {
    let concerns = |name: &str| match feed {
        Feed::Kind(kind) => name.split_once('.').is_some_and(|(_, group)| group == &*kind.group),
        _ => true,
    };
    crds.iter().filter(|(name, _)| concerns(name)).map(|(name, generation)| (name.clone(), *generation)).collect()
}

/// False if CRDs are not watched.
async fn crds_changed(crds: &mut Crds, feed: &Feed, known: &Generations) -> bool {
    crds.wait_for(|crds| crds_for(feed, crds) != *known).await.is_ok()
}

/// Returns whether the kind is served.
async fn attempt(source: &Source, mut crds: Crds) -> Result<bool, Error> {
    let resource = match &source.feed {
        Feed::ConfigMap => resources::config_maps(),
        Feed::Secret => resources::secrets(),
        Feed::Revisions => resources::revisions(),
        Feed::Policies => resources::policies(),
        Feed::Claims => resources::claims(),
        Feed::Nodes => resources::nodes(),
        Feed::Pods => resources::pods(),
        Feed::PodBudgets => resources::pod_budgets(),
        Feed::Complaints => resources::events(),
        Feed::Kind(kind) => {
            let Some(served) = discover(&source.client, kind, None).await? else { return Ok(false) };
            source.send(FeedEvent::Discovered(Box::new(served.clone()))).await;
            let karpenter_changed = read_karpenter(source, kind, crds.clone()).await?;
            return tokio::select! {
                ended = source.follow(&served.resource) => ended.map(|()| true),
                Some(()) = karpenter_changed => Ok(true),
                () = schema_changed(&mut crds, &served) => Ok(true),
            };
        }
    };
    // Authorization comes before routing, so a 403 does not say that the kind exists.
    match source.follow(&resource).await {
        Err(error) if error.code() == Some(403) && matches!(source.feed, Feed::Claims | Feed::Policies) => {
            let kind = GroupKind::new(&resource.group, &resource.kind);
            discover(&source.client, &kind, None).await?.map_or(Ok(false), |_| Err(error))
        }
        ended => ended.map(|()| true),
    }
}

/// Before the pools are listed, tells which Karpenter they belong to. What it returns waits for that to change.
async fn read_karpenter(
    source: &Source,
    kind: &GroupKind,
    mut crds: Crds,
) -> Result<OptionFuture<impl Future<Output = ()>>, Error> {
    if *kind != GroupKind::pool() {
        return Ok(None.into());
    }
    let claims = from_crd(&source.client, &resources::claims()).await?;
    let release = claims.as_ref().map_or(Release::Unknown, |claims| Release::of_columns(&claims.columns));
    source.send(FeedEvent::Karpenter(release)).await;
    Ok(claims.map(|claims| async move { schema_changed(&mut crds, &claims).await }).into())
}

/// A new default shows on existing objects with no event, so the list and the schema are read together.
async fn schema_changed(crds: &mut Crds, served: &Served) {
    let name = served.crd_name();
    let newer =
        |crds: &Generations| served.generation.zip(crds.get(&name)).is_some_and(|(ours, theirs)| *theirs > ours);
    if crds.wait_for(newer).await.is_err() {
        std::future::pending::<()>().await;
    }
    // The handler for the new schema, and discovery, are swapped in just after the CRD is stored.
    sleep(Duration::from_millis(200)).await;
}

async fn follow_crds(client: Client, publish: watch::Sender<Generations>) {
    let api = Api::<PartialObjectMeta<CustomResourceDefinition>>::all(client);
    let mut events = watcher(api, watcher::Config::default().page_size(20).timeout(60)).default_backoff().boxed();
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Apply(crd) | watcher::Event::InitApply(crd)) => {
                publish
                    .send_modify(|crds| crds.extend([(crd.name_any(), crd.metadata.generation.unwrap_or_default())]));
            }
            Ok(watcher::Event::Delete(crd)) => {
                publish.send_modify(|crds| crds.retain(|name, _| *name != crd.name_any()));
            }
            Ok(watcher::Event::Init) => publish.send_modify(BTreeMap::clear),
            Ok(watcher::Event::InitDone) => {}
            Err(error) => debug!(%error, "cannot watch CRDs; new kinds are found by polling"),
        }
    }
}
