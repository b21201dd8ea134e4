//! Everything that the main loop owns. Only that one task ever touches it.

use std::sync::Arc;

use jiff::SignedDuration;
use kube::Client;
use nodedrift_cluster::{Index, Observer, Scope, Sender, reads};
use nodedrift_engine::{
    observe::{Observations, Settings, Snapshot, vault::Keying},
    value::Version,
};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep},
};

use crate::{
    act::{
        events::Events,
        queue::{FairQueue, Source},
        writer::Writer,
    },
    config::Config,
    decide::{judging::Judging, planning::Planning},
    leadership::Term,
    metrics::Metrics,
    observe::{
        clouds::{self, Poller},
        edits::Edits,
        freshness::Freshness,
        queries::Querier,
    },
};

pub(super) type VersionReading = Result<Result<Version, String>, nodedrift_cluster::Error>;

pub(super) struct Controller {
    pub client: Client,
    pub namespace: String,
    pub grace: SignedDuration,
    pub settle: SignedDuration,
    pub dry_run: bool,
    pub metrics: Arc<Metrics>,
    pub terms: watch::Receiver<Term>,
    /// As of this turn, so that a turn never mixes two.
    pub term: Term,
    pub next_announcement: Instant,
    /// It holds both Leases.
    pub leading: bool,

    pub observer: Observer,
    pub index: Index,
    pub versions: mpsc::Receiver<VersionReading>,
    /// The last request for the version got no answer at all.
    pub cut_off: bool,
    pub edits: Edits,
    pub poller: Poller,
    pub querier: Querier,
    pub pods_needed_until: Instant,
    pub observations: Observations,

    pub judging: Judging,
    pub planning: Planning,
    /// When to work out the gauges again, and the cloud queries that are still wanted.
    pub next_census: Instant,

    pub freshness: Freshness,
    pub queue: FairQueue,
    pub next_source: Source,
    pub writer: Writer,
    pub events: Events,
}

impl Controller {
    pub fn new(client: Client, config: Config, keying: Keying, terms: watch::Receiver<Term>) -> Self {
        let mut snapshot = Snapshot::default();
        snapshot.clouds = clouds::access(&config.readers);
        snapshot.profiles = config.profiles;
        snapshot.keying = keying;
        snapshot.settings = Settings {
            clouds: snapshot.clouds.access.iter().map(|(cloud, _)| cloud.name.to_owned()).collect(),
            in_place_repair: config.in_place_repair,
            rollback: config.rollback,
            running_alone: !config.leader_elect,
            ..Settings::default()
        };
        let metrics = Arc::new(Metrics::new(snapshot.clouds.access.iter().map(|(cloud, _)| *cloud)));
        let (readings, versions) = mpsc::channel(1);
        let (version_client, period) = (client.clone(), config.version_poll);
        tokio::spawn(async move {
            while readings.send(reads::server_version(&version_client).await).await.is_ok() {
                sleep(period).await;
            }
        });
        let signed = |duration| SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX);
        let sender = Sender { client: client.clone(), namespace: config.namespace.clone(), dry_run: false };
        Self {
            observer: Observer::start(
                client.clone(),
                Scope { namespace: Some(config.namespace.clone()), secret: true, ..Scope::default() },
                &snapshot,
            ),
            index: Index::new(snapshot),
            poller: Poller::new(config.readers, config.cloud_poll, metrics.clone()),
            querier: Querier::new(config.prometheus),
            edits: Edits::new(client.clone()),
            pods_needed_until: Instant::now(),
            observations: Observations::default(),
            freshness: Freshness::new(client.clone()),
            writer: Writer::new(sender, config.dry_run, metrics.clone()),
            events: Events::start(client.clone(), &config.identity, metrics.clone()),
            namespace: config.namespace,
            grace: signed(config.input_grace),
            settle: signed(config.version_settle),
            dry_run: config.dry_run,
            term: Term::default(),
            next_announcement: Instant::now(),
            next_source: Source::Plan,
            leading: false,
            cut_off: false,
            judging: Judging::default(),
            planning: Planning::new(),
            next_census: Instant::now(),
            queue: FairQueue::default(),
            client,
            metrics,
            terms,
            versions,
        }
    }
}
