//! The main loop: hear, decide, act. It writes only while this replica leads.

mod hear;
mod state;
mod turn;

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use kube::Client;
use nodedrift_cluster::{CLUSTER_LEASE, CLUSTER_LEASE_NAMESPACE, Index, Touched, reads};
use nodedrift_engine::{
    act::publish,
    observe::{ControllerConfigMap, Feed, FeedState},
    value::ServerVersion,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::state::Controller;
use crate::{
    act::queue::FairQueue,
    config::Config,
    decide::{judging::Judging, planning::Planning},
    http,
    leadership::{Elector, Leadership, Role, Term},
    observe::freshness::Freshness,
};

/// How long one slow feed may hold up the first verdicts of the checks that do not need it.
const FIRST_LISTS: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {0}: {1}; choose another address with --listen")]
    Listen(std::net::SocketAddr, std::io::Error),
}

/// Runs until `stop`. The client must not retry by itself.
pub async fn run(client: Client, config: Config, stop: CancellationToken) -> Result<(), StartError> {
    let listener = http::listen(config.listen).await.map_err(|error| StartError::Listen(config.listen, error))?;
    let address = listener.local_addr().map_err(|error| StartError::Listen(config.listen, error))?;
    info!(version = env!("CARGO_PKG_VERSION"), namespace = config.namespace, listen = %address, dry_run = config.dry_run, "starting");

    let elector = (!config.dry_run).then(|| Elector::new(&client, &config));
    let unopposed = Term { leadership: Leadership::Forever, role: Role::Acts };
    let (elected, terms) = watch::channel(if config.dry_run { unopposed } else { Term::default() });
    let keying = crate::key::propose(&client, &config).await;
    let mut controller = Controller::new(client, config, keying, terms);
    tokio::spawn(http::serve(listener, controller.metrics.clone()));
    if stop.run_until_cancelled(controller.warm_up()).await.is_none() {
        return Ok(());
    }

    // Only a replica with warm caches stands for election.
    let resign = CancellationToken::new();
    let election = elector.map(|elector| tokio::spawn(elector.run(elected, resign.clone())));
    stop.run_until_cancelled(controller.work()).await;
    info!("stopping");
    let _ = timeout(Duration::from_secs(2), controller.wind_down()).await;
    drop(controller);
    resign.cancel();
    if let Some(election) = election {
        let _ = election.await;
    }
    Ok(())
}

impl Controller {
    async fn warm_up(&mut self) {
        let answered =
            |index: &Index| [Feed::Claims, Feed::Nodes].iter().all(|feed| index.snapshot.feeds.contains_key(feed));
        while timeout(FIRST_LISTS, self.index.catch_up(&mut self.observer)).await.is_err() && !answered(&self.index) {}
        let snapshot = &mut self.index.snapshot;
        if !self.dry_run {
            snapshot.settings.user = reads::whoami(&self.client).await.ok();
        }
        if let Some(version) = snapshot.config_map.as_ref().and_then(ControllerConfigMap::server_version) {
            snapshot.server = ServerVersion::settled(version);
        }
        if snapshot.feeds.get(&Feed::Claims) == Some(&FeedState::NotInstalled) {
            warn!("the cluster has no NodeClaim CRD; install Karpenter, or apply `nodedrift crds --with-nodeclaim`");
        }
        if let Some(reading) = self.versions.recv().await {
            self.on_version(reading);
        }
        self.on_feeds();
        self.edits.look(&self.index.snapshot);
    }

    async fn work(&mut self) {
        loop {
            self.follow_role();
            self.follow_leadership();
            self.announce_standby();
            self.decide();
            self.act();
            let wake = self.next_wake();
            tokio::select! {
                done = self.writer.next() => self.on_done(done),
                update = self.observer.next() => {
                    self.on_update(update);
                    for _ in 0..200 {
                        let Some(update) = self.observer.try_next() else { break };
                        self.on_update(update);
                    }
                }
                learnt = self.freshness.progress() => self.on_class_read(learnt),
                (edits, claims) = self.edits.next() => self.on_edits_placed(&edits, claims),
                Some(reading) = self.versions.recv() => self.on_version(reading),
                (query, reading) = self.poller.next() => {
                    self.judging.touch_query(&self.index.snapshot, &query, &reading);
                    self.index.snapshot.clouds.readings.insert(query, reading);
                }
                Ok(()) = self.terms.changed() => {}
                () = self.querier.next(&mut self.observations.answers) => self.planning.soon(),
                () = tokio::task::yield_now(), if self.leading && !self.judging.is_current() => {}
                () = sleep_until(wake) => self.unpark(),
            }
        }
    }

    fn next_wake(&self) -> Instant {
        let now = Instant::now();
        let recheck = self.judging.next_recheck().map(|at| {
            now + Timestamp::now()
                .duration_until(at)
                .clamp(SignedDuration::ZERO, SignedDuration::from_secs(1))
                .unsigned_abs()
        });
        let mut wake = self.planning.due().min(now + Duration::from_secs(1));
        if self.leading {
            wake = [recheck, self.writer.next_wake(), self.poller.next_due()]
                .into_iter()
                .flatten()
                .fold(wake, Instant::min);
        }
        wake
    }

    fn follow_role(&mut self) {
        let term = Some(self.terms.borrow().clone()).filter(|term| term.leadership.is_running()).unwrap_or_default();
        if std::mem::replace(&mut self.term, term).role == self.term.role {
            return;
        }
        let acting = &mut self.index.snapshot.settings.acting_install;
        match &self.term.role {
            Role::Waits => {}
            Role::Acts => *acting = Some(self.namespace.clone()),
            Role::StandsBy(other) => {
                warn!("standing by, because the nodedrift in namespace {other} acts on this cluster; uninstall one");
                *acting = Some(other.clone());
            }
            Role::Refused(error) => warn!(
                %error,
                "not acting without the Lease {CLUSTER_LEASE} in namespace {CLUSTER_LEASE_NAMESPACE}; grant get, create and update on it"
            ),
        }
        self.metrics.standing_by.set(matches!(self.term.role, Role::StandsBy(_)).into());
        self.next_announcement = Instant::now();
    }

    /// An install that may not act says why in its ConfigMap, for the commands.
    fn announce_standby(&mut self) {
        if matches!(self.term.role, Role::Waits | Role::Acts) || Instant::now() < self.next_announcement {
            return;
        }
        let snapshot = &mut self.index.snapshot;
        snapshot.settings.refused_writes.clear();
        if let Role::Refused(message) = &self.term.role {
            let refused = snapshot.settings.refused_writes.entry("lease".to_owned()).or_default();
            (refused.object, refused.cause, refused.message) =
                (format!("lease/{CLUSTER_LEASE}"), "forbidden".to_owned(), message.clone());
        }
        self.writer.wake();
        if snapshot.is_live(&Feed::ConfigMap)
            && let Some(write) = publish(snapshot, &self.namespace)
            && self.writer.admits(&write)
        {
            self.writer.send(write, self.term.leadership);
            // Time for even a slow watch to show it, so that it is not sent twice.
            self.next_announcement = Instant::now() + Duration::from_secs(5);
        }
    }

    fn follow_leadership(&mut self) {
        let leading = self.term.role == Role::Acts;
        if leading == self.leading {
            return;
        }
        info!("{}", if leading { "leading" } else { "no longer leading" });
        self.leading = leading;
        self.metrics.leader.set(leading.into());
        // What we knew as leader before may be stale, and another has led since.
        (self.judging, self.planning, self.queue) = (Judging::default(), Planning::new(), FairQueue::default());
        self.freshness = Freshness::new(self.client.clone());
        self.poller.keep_only(&HashSet::new(), &mut self.index.snapshot.clouds);
        self.observer.drop_pods(&mut self.index.snapshot);
        self.metrics.set_fleet(None);
        self.querier.want(&BTreeMap::new(), &mut self.observations.answers);
        self.metrics.set_refused(BTreeMap::new());
        self.index.snapshot.settings.refused_writes.clear();
        if leading {
            self.judging.touch(Touched::Everything);
        } else {
            self.observer.resync();
        }
    }

    /// Lets writes in flight finish, so that none lands after the Lease is free.
    async fn wind_down(&mut self) {
        while !self.writer.is_idle() {
            let done = self.writer.next().await;
            self.on_done(done);
        }
        let snapshot = &mut self.index.snapshot;
        if std::mem::take(&mut snapshot.settings.running_alone)
            && !self.dry_run
            && self.term.role != Role::Waits
            && let Some(write) = publish(snapshot, &self.namespace)
            && let Err(error) = self.writer.sender.send(&write).await
        {
            warn!(%error, "cannot record that the controller has stopped");
        }
    }
}
