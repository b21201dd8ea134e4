//! The main loop.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use nodedrift_api::Text;
use nodedrift_cluster::{Index, Object, Observer, Scope, Touched, Update, reads};
use nodedrift_engine::{
    Feed, FeedState, Note, Op, Snapshot, Target,
    control::{self, Settings},
    rollout::Feedback,
    value::{Version, version::ServerVersion},
};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::{
    Config, Error,
    clouds::Poller,
    events::Events,
    fence::Fences,
    judging::Judging,
    lease::{Elector, Term},
    metrics::{FleetGauges, Metrics},
    planning::Planning,
    probes::Probes,
    request::{self, Sender},
    writer::{Done, Lanes, Writer},
};

/// How long one slow feed may hold up the first verdicts of the checks that do not need it.
const FIRST_LISTS: Duration = Duration::from_secs(20);

type VersionReading = Result<Result<Version, String>, nodedrift_cluster::Error>;

/// Runs until `stop`. The client must have its own retries turned off.
pub async fn run(client: Client, config: Config, stop: CancellationToken) -> Result<(), Error> {
    let listener = crate::http::listen(config.listen).await.map_err(|error| Error::Listen(config.listen, error))?;
    let address = listener.local_addr().map_err(|error| Error::Listen(config.listen, error))?;
    info!(version = env!("CARGO_PKG_VERSION"), namespace = config.namespace, listen = %address, dry_run = config.dry_run, "starting");

    let elect = config.leader_elect && !config.dry_run;
    let elector = Elector::new(client.clone(), &config.namespace, config.identity.clone());
    let (term, terms) = watch::channel(if elect { Term::None } else { Term::Forever });
    let mut controller = Controller::new(client, config, terms);
    tokio::spawn(crate::http::serve(listener, controller.metrics.clone()));
    if stop.run_until_cancelled(controller.warm_up()).await.is_none() {
        return Ok(());
    }

    // Only a replica with warm caches stands for election.
    let resign = CancellationToken::new();
    let election = elect.then(|| tokio::spawn(elector.run(term, resign.clone())));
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

struct Controller {
    client: Client,
    namespace: String,
    grace: SignedDuration,
    settle: SignedDuration,
    dry_run: bool,
    metrics: Arc<Metrics>,
    terms: watch::Receiver<Term>,
    leading: bool,

    observer: Observer,
    index: Index,
    versions: mpsc::Receiver<VersionReading>,
    /// The last request for the version got no answer at all.
    cut_off: bool,
    poller: Poller,
    probes: Probes,

    judging: Judging,
    planning: Planning,

    fences: Fences,
    lanes: Lanes,
    writer: Writer,
    events: Events,
}

impl Controller {
    fn new(client: Client, config: Config, terms: watch::Receiver<Term>) -> Self {
        let mut snapshot = Snapshot::default();
        snapshot.clouds = config.readers.clouds();
        snapshot.profiles = config.profiles;
        snapshot.settings = Settings {
            clouds: snapshot.clouds.access.keys().map(|cloud| cloud.name().to_owned()).collect(),
            in_place_repair: config.in_place_repair,
            running_alone: !config.leader_elect,
            user: None,
        };
        let metrics = Arc::new(Metrics::new(snapshot.clouds.access.keys().copied()));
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
                Scope { namespace: Some(config.namespace.clone()), once: false, selector: None },
                &snapshot,
            ),
            index: Index::new(snapshot),
            poller: Poller::new(Arc::new(config.readers), config.cloud_poll, metrics.clone()),
            probes: Probes::new(client.clone()),
            fences: Fences::new(client.clone()),
            writer: Writer::new(sender, config.dry_run, metrics.clone()),
            events: Events::start(client.clone(), &config.identity, metrics.clone()),
            namespace: config.namespace,
            grace: signed(config.input_grace),
            settle: signed(config.version_settle),
            dry_run: config.dry_run,
            leading: false,
            cut_off: false,
            judging: Judging::default(),
            planning: Planning::new(),
            lanes: Lanes::default(),
            client,
            metrics,
            terms,
            versions,
        }
    }

    async fn warm_up(&mut self) {
        let answered =
            |index: &Index| [Feed::Claims, Feed::Nodes].iter().all(|feed| index.snapshot.feeds.contains_key(feed));
        while timeout(FIRST_LISTS, self.index.catch_up(&mut self.observer)).await.is_err() && !answered(&self.index) {}
        let snapshot = &mut self.index.snapshot;
        if !self.dry_run {
            snapshot.settings.user = reads::whoami(&self.client).await.ok();
        }
        if let Some(version) = snapshot.control.as_ref().and_then(control::Control::server_version) {
            snapshot.server = ServerVersion::settled(version);
        }
        if snapshot.feeds.get(&Feed::Claims) == Some(&FeedState::NotInstalled) {
            warn!("the cluster has no NodeClaim CRD; install Karpenter, or apply `nodedrift crds --with-nodeclaim`");
        }
        if let Some(reading) = self.versions.recv().await {
            self.on_version(reading);
        }
        self.on_feeds();
    }

    async fn work(&mut self) {
        loop {
            self.follow_term();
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
                () = self.fences.progress() => self.unpark(),
                Some(reading) = self.versions.recv() => self.on_version(reading),
                (query, reading) = self.poller.next() => {
                    self.judging.touch_query(&query);
                    self.index.snapshot.clouds.readings.insert(query, reading);
                }
                () = self.probes.progress() => self.planning.soon(),
                Ok(()) = self.terms.changed() => {}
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
        let when_leading =
            [recheck, self.writer.next_wake(), self.poller.next_due()].into_iter().flatten().filter(|_| self.leading);
        when_leading.fold(self.planning.due(), Instant::min).min(now + Duration::from_secs(1))
    }

    fn follow_term(&mut self) {
        let leading = self.terms.borrow().is_running();
        if leading == self.leading {
            return;
        }
        info!("{}", if leading { "leading" } else { "no longer leading" });
        self.leading = leading;
        self.metrics.leader.set((leading && !self.dry_run).into());
        // What we knew as leader before may be stale, and another has led since.
        (self.judging, self.planning, self.lanes) = (Judging::default(), Planning::new(), Lanes::default());
        self.fences = Fences::new(self.client.clone());
        self.poller.keep_only(&HashSet::new(), &mut self.index.snapshot.clouds);
        self.probes.want(&[]);
        self.metrics.set_fleet(None);
        if leading {
            self.judging.touch(Touched::Everything);
        } else {
            self.observer.resync();
        }
    }

    fn touch(&mut self, touched: Touched) {
        if touched == Touched::Everything {
            self.on_feeds();
        }
        if !self.leading {
            return;
        }
        match touched {
            Touched::Nothing => {}
            // After a fleet-wide edit there are thousands of these, and they change no plan.
            Touched::Conditions(ref name) if self.judging.is_recorded(&self.index.snapshot, name) => return,
            Touched::Claim(_) | Touched::Conditions(_) | Touched::Node { .. } => self.planning.soon(),
            Touched::Plan | Touched::Class(_) | Touched::Everything => {
                self.planning.at_once();
                self.unpark();
            }
        }
        self.judging.touch(touched);
    }

    fn on_update(&mut self, update: Update) {
        let touched = self.index.apply(update, &mut self.observer, Timestamp::now());
        self.touch(touched);
    }

    fn on_feeds(&self) {
        let snapshot = &self.index.snapshot;
        for (feed, _) in snapshot
            .feeds
            .iter()
            .filter(|(feed, state)| **state != FeedState::NotInstalled || !matches!(feed, Feed::Kind(_)))
        {
            self.metrics.watching(feed.to_string(), snapshot.is_known(feed));
        }
        if snapshot.is_known(&Feed::Claims) && snapshot.is_known(&Feed::Nodes) {
            self.metrics.set_ready();
        }
    }

    fn on_version(&mut self, reading: VersionReading) {
        // Connections that a dead network swallowed look alive for another minute.
        let cut_off = reading.as_ref().is_err_and(|error| matches!(error, nodedrift_cluster::Error::TimedOut(_)));
        if std::mem::replace(&mut self.cut_off, cut_off) && !cut_off {
            self.observer.resync();
        }
        let reading = reading.unwrap_or_else(|error| Err(error.to_string()));
        if reading.is_ok() {
            self.metrics.read("serverVersion");
        }
        let server = &mut self.index.snapshot.server;
        if server.observe(reading, Timestamp::now(), self.settle) {
            let [settled, contender] =
                [&server.settled, &server.contender].map(|version| version.as_ref().map(ToString::to_string));
            info!(settled, contender, error = server.error, "the API server's version");
            self.touch(Touched::Everything);
        }
    }

    fn on_done(&mut self, Done { write, answer }: Done) {
        let is_patch = matches!(write.op, Op::Merge(_) | Op::Patch(_) | Op::PatchStatus(_));
        let feed = request::feed(&write.target);
        let claim = if let Target::Claim(name) = &write.target { self.index.snapshot.claims.get(name) } else { None };
        // The watch brings the same object, and thousands of conditions are not worth decoding twice.
        let left_to_watch = write.purpose == "condition" && answer.is_some();
        let object = feed
            .as_ref()
            .zip(answer.as_ref())
            .filter(|_| !left_to_watch)
            .and_then(|(feed, answer)| Object::decode(feed, answer).ok());
        let awaits_echo = claim.is_some_and(|claim| self.writer.awaits_echo(claim));
        if answer.is_some() {
            let uid = object.as_ref().map(Object::meta).or(claim.map(|claim| &claim.meta)).map(|meta| meta.uid.clone());
            write.notes.into_iter().for_each(|note| self.note(&write.target, uid.as_ref(), write.purpose, note));
        }
        let touched = match feed.zip(object).filter(|_| is_patch) {
            Some((feed, object)) => self.index.fold(&feed, object, Timestamp::now()),
            None => Touched::Nothing,
        };
        if !matches!(write.purpose, "condition" | "stamp") {
            self.touch(touched);
            self.planning.soon();
        } else if std::mem::take(&mut self.planning.overtaken) {
            self.planning.soon();
        }
        // Whatever came up for the claim while this was in flight was passed over.
        if let Target::Claim(name) = write.target
            && !awaits_echo
            && (write.purpose != "condition" || !self.judging.is_recorded(&self.index.snapshot, &name))
        {
            self.judging.touch(Touched::Claim(name));
        }
    }

    fn note(&mut self, target: &Target, uid: Option<&Text>, purpose: &str, note: Note) {
        if purpose != "condition" {
            info!(object = %target, reason = note.reason, "{}", note.message.escape_debug());
        }
        self.metrics.gates_restored.inc_by((note.reason == "GateRestored").into());
        let reference = || {
            let (resource, namespace, name) = self.writer.sender.locate(target);
            ObjectReference {
                api_version: Some(resource.api_version),
                kind: Some(resource.kind),
                namespace: namespace.map(str::to_owned),
                name: Some(name.to_owned()),
                uid: uid.map(ToString::to_string),
                ..ObjectReference::default()
            }
        };
        self.events.record(reference, purpose, note);
    }

    fn unpark(&mut self) {
        for claim in self.fences.unpark().iter().filter_map(|name| self.index.snapshot.claims.get(name)) {
            self.lanes.push(&claim.class, claim.meta.name.clone());
        }
    }

    fn decide(&mut self) {
        let is_due = |planning: &Planning| planning.due() <= Instant::now();
        if !self.leading {
            if is_due(&self.planning) {
                self.planning.stand_by(&mut self.index.snapshot, self.grace);
            }
            return;
        }
        for target in self.writer.wake() {
            self.planning.soon();
            if let Target::Claim(name) = target {
                self.judging.touch(Touched::Claim(name));
            }
        }
        let snapshot = &self.index.snapshot;
        let changed = self.judging.step(snapshot, self.grace, |claim, judgement| {
            self.lanes.push(&claim.class, claim.meta.name.clone());
            for (judgement, query) in judgement
                .into_iter()
                .flat_map(|judgement| judgement.queries.iter().map(move |query| (judgement, query)))
            {
                let is_newer = snapshot
                    .clouds
                    .readings
                    .get(query)
                    .is_some_and(|reading| reading.at.as_second() <= claim.launched_at().as_second());
                self.poller.want(query, is_newer && !judgement.unsure.is_empty());
            }
        });
        if changed {
            self.planning.soon();
        }
        if self.judging.is_current() && is_due(&self.planning) {
            self.plan();
        }
    }

    fn plan(&mut self) {
        let feedback = Feedback { pods: self.probes.pods.clone(), refusals: self.writer.refusals() };
        let (snapshot, judgements) = (&mut self.index.snapshot, &self.judging.judgements);
        let plan = self.planning.run(snapshot, judgements, &feedback, &self.namespace, self.grace);
        self.probes.want(&plan.probes);
        self.poller
            .keep_only(&judgements.values().flat_map(|judgement| &judgement.queries).collect(), &mut snapshot.clouds);
        self.metrics.set_fleet(Some(FleetGauges::of(snapshot, judgements, &plan, Timestamp::now())));
        self.writer.sweep(&self.index.snapshot);
        self.fences.sweep(&self.index);
    }

    fn act(&mut self) {
        let term = *self.terms.borrow();
        if !self.leading {
            return;
        }
        self.poller.start_due();
        while self.writer.has_room() {
            if let Some(write) = self.planning.writes.pop_front() {
                if self.writer.may_send(&write) {
                    self.writer.send(write, term);
                } else {
                    self.planning.overtaken = true;
                }
            } else if let Some(name) = self.index.snapshot.is_live(&Feed::Claims).then(|| self.lanes.pop()).flatten() {
                self.write_claim(&name, term);
            } else {
                break;
            }
        }
        if self.fences.take_lagging() {
            self.observer.resync();
        }
        self.metrics.write_queue.set((self.lanes.len() + self.planning.writes.len()).try_into().unwrap_or(i64::MAX));
    }

    /// The write is decided here and now, so that it never waits in a queue and goes stale.
    fn write_claim(&mut self, name: &Text, term: Term) {
        let Some(claim) = self.index.snapshot.claims.get(name).filter(|_| !self.judging.is_dirty(name)) else { return };
        if self.writer.awaits_echo(claim) || self.fences.parks(claim) {
            return;
        }
        let write = self.judging.writes(&self.index.snapshot, claim).find(|write| self.writer.may_send(write));
        if let Some(write) = write.filter(|_| self.fences.admit(&self.index, claim)) {
            self.writer.expect_echo(&write, claim);
            self.writer.send(write, term);
        }
        if let Some(note) = self.judging.take_defeat(claim).filter(|_| !self.dry_run) {
            let uid = claim.meta.uid.clone();
            self.note(&Target::Claim(name.clone()), Some(&uid), "contest", note);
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
            && let Some(write) = control::publish(snapshot, &self.namespace).filter(|_| !self.dry_run)
            && let Err(error) = self.writer.sender.send(&write).await
        {
            warn!(%error, "cannot record that the controller has stopped");
        }
    }
}
