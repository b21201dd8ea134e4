//! A command's view of the cluster, made to agree with the controller's where there is one.

use std::{cell::RefCell, convert::Infallible, rc::Rc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use jiff::{SignedDuration, Timestamp};
use kube::{Api, Client, api::ListParams};
use nodedrift_api::{Claim, GroupKind, Text, Untyped, names, policy::Action};
use nodedrift_cluster::{
    Error, Index, Observer, Scope, Sender, Slim, Touched, install_lease, is_held, reads, resources, within,
};
use nodedrift_engine::{
    detect::{
        Grace, Judgements, Verdict,
        checks::{self, CheckState},
        judge_all,
    },
    model::profile::Profiles,
    observe::{ControllerConfigMap, Feed, FeedState, Snapshot},
    report::outlook::Outlook,
    value::{MissingKind, ServerVersion},
};

use crate::{clouds::KNOWN, connection::Connection};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Once,
    /// Also reads our Secret, which only a rollback of sensitive values does.
    WithSecret,
    Watch,
}

pub struct Session {
    pub client: Client,
    pub index: Index,
    /// Where the controller is installed, as far as we can see.
    pub namespace: Option<String>,
    /// Whether a controller is at work. `None` if we may not read its Lease.
    pub running: Option<bool>,
    /// We may not look for the controller's ConfigMap, so not finding it proves nothing.
    pub blind: bool,
    /// The ConfigMap of every install that we can see, running or left over, as it was when the session opened.
    pub config_maps: Vec<ControllerConfigMap>,
    /// The same installs, where there are several, with the one that acts first.
    pub installs: Vec<Install>,
    observer: Observer,
}

pub struct Install {
    pub namespace: Text,
    pub activity: Activity,
    /// The namespace of the install that acts in its place.
    pub stands_by_for: Option<String>,
}

fn stands_by_for(config_map: &ControllerConfigMap) -> Option<String> {
    config_map.settings().acting_install.filter(|acting| *acting != *config_map.meta.namespace)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    Running,
    /// We may not read its Lease.
    Unknown,
    Stopped,
}

impl Session {
    /// For a command that has nothing to say without NodeClaims.
    pub async fn open(connection: &Connection, selector: Option<&str>, mode: Mode) -> Result<Self> {
        let session = Self::open_any(connection, selector, mode).await?;
        match &session.snapshot().feeds[&Feed::Claims] {
            FeedState::Live => Ok(session),
            FeedState::Down(cause) => bail!("cannot list NodeClaims: {cause}"),
            FeedState::NotInstalled => {
                bail!("the cluster has no NodeClaim CRD; without Karpenter, install nodedrift with crds.nodeClaim=true")
            }
        }
    }

    /// For a command that also covers Nodes with no claim, and so works on any cluster.
    pub async fn open_for_nodes(connection: &Connection, mode: Mode) -> Result<Self> {
        let session = Self::open_any(connection, None, mode).await?;
        let feeds = &session.snapshot().feeds;
        match (&feeds[&Feed::Claims], &feeds[&Feed::Nodes]) {
            (FeedState::Down(cause), _) => bail!("cannot list NodeClaims: {cause}"),
            (_, FeedState::Down(cause)) if session.snapshot().claims.is_empty() => bail!("cannot list Nodes: {cause}"),
            _ => Ok(session),
        }
    }

    pub async fn open_any(connection: &Connection, selector: Option<&str>, mode: Mode) -> Result<Self> {
        let client = connection.client().await?;
        let named = connection.namespace.as_deref();
        let (config_maps, blind) = match find_controllers(&client, named).await {
            Err(error) if error.code() == Some(403) => (Vec::new(), true),
            found => (found?, false),
        };
        let installs = rank(&client, &config_maps).await;
        let of = |namespace: &str| config_maps.iter().find(|config_map| *config_map.meta.namespace == *namespace);
        // A wrong `-n` must not hide a running controller.
        let config_map = named.and_then(of).or_else(|| of(&installs.first()?.namespace)).or(config_maps.first());
        let namespace =
            config_map.map(|config_map| config_map.meta.namespace.to_string()).or_else(|| connection.namespace.clone());

        let mut snapshot = Snapshot::default();
        if let Some(config_map) = config_map {
            let profiles = config_map.profiles().with_context(|| {
                format!("cannot read the profiles of controller {}; upgrade this command", config_map.version())
            })?;
            snapshot.profiles = Profiles::with(profiles);
            snapshot.settings = config_map.settings();
            snapshot.clouds.access = config_map.clouds(KNOWN);
        }
        let scope = Scope {
            namespace: namespace.clone(),
            secret: mode == Mode::WithSecret,
            once: mode != Mode::Watch,
            selector: selector.map(str::to_owned),
            node: None,
        };
        let observer = Observer::start(client.clone(), scope, &snapshot);
        let mut session = Self {
            client,
            index: Index::new(snapshot),
            namespace,
            running: Some(false),
            blind,
            config_maps,
            installs,
            observer,
        };
        session.index.catch_up(&mut session.observer).await;
        session.poll().await;
        Ok(session)
    }

    /// Reads what no watch reports.
    async fn poll(&mut self) {
        let snapshot = &mut self.index.snapshot;
        self.running = match (&snapshot.config_map, &self.namespace) {
            (Some(config_map), _) if config_map.settings().running_alone => Some(true),
            (_, Some(namespace)) => {
                let lease = install_lease(&self.client, namespace).await;
                lease.ok().map(|lease| lease.is_some_and(|lease| is_held(&lease, Timestamp::now())))
            }
            (_, None) => Some(false),
        };
        let settled = if self.running == Some(false) {
            None
        } else {
            snapshot.config_map.as_ref().and_then(ControllerConfigMap::server_version)
        };
        snapshot.server = settled.map(ServerVersion::settled).unwrap_or_default();
        let reading = reads::server_version(&self.client).await.unwrap_or_else(|error| Err(error.to_string()));
        snapshot.server.observe(reading, Timestamp::now(), SignedDuration::MAX);
    }

    /// Waits for a change, or for a few seconds, and takes in all that has happened.
    pub async fn refresh(&mut self) {
        let mut deadline = tokio::time::Instant::now() + Duration::from_secs(5);
        while let Ok(update) = tokio::time::timeout_at(deadline, self.observer.next()).await {
            if self.index.apply(update, &mut self.observer, Timestamp::now()) != Touched::Nothing {
                deadline = deadline.min(tokio::time::Instant::now() + Duration::from_millis(500));
            }
            if deadline <= tokio::time::Instant::now() {
                break;
            }
        }
        self.poll().await;
    }

    /// Reads the pods of one Node, or of all, since they may be why a node waits. A policy that only observes needs none.
    pub async fn read_pods(&mut self, node: Option<&str>) {
        match node {
            Some(node) => self.observer.narrow_pods(node),
            None if self.snapshot().claims.values().any(|claim| self.may_be_cured(claim)) => {}
            None => return,
        }
        self.observer.want(Feed::PodBudgets);
        self.observer.want(Feed::Pods);
        self.index.catch_up(&mut self.observer).await;
    }

    /// For several tasks that each look at the cluster. It is kept up to date while the future is polled.
    pub fn share(self) -> (Rc<RefCell<Index>>, impl Future<Output = Infallible>) {
        let (index, mut observer) = (Rc::new(RefCell::new(self.index)), self.observer);
        (index.clone(), async move {
            loop {
                let update = observer.next().await;
                index.borrow_mut().apply(update, &mut observer, Timestamp::now());
            }
        })
    }

    fn may_be_cured(&self, claim: &Claim) -> bool {
        let policy = self.snapshot().policies_for(&claim.meta.labels).next();
        claim.is(names::CONDITION)
            && policy.map_or(claim.annotation(names::HAS_AGENT).is_some(), |it| it.spec.action == Action::Remediate)
    }

    pub fn outlook(&self, judgements: &Judgements) -> Outlook<'_> {
        Outlook::new(self.snapshot(), judgements, Timestamp::now())
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.index.snapshot
    }

    pub fn grace(&self) -> Grace {
        // Conditions with no ConfigMap in sight come from a controller in a namespace that we may not read.
        let hidden = self.snapshot().config_map.is_none() && self.has_conditions();
        if self.running != Some(false) || hidden { Grace::DeferToController } else { Grace::For(SignedDuration::ZERO) }
    }

    fn has_conditions(&self) -> bool {
        self.snapshot().claims.values().any(|claim| claim.condition(names::CONDITION).is_some())
    }

    pub fn judge(&self) -> Judgements {
        let snapshot = self.snapshot();
        let mut judgements = judge_all(snapshot, self.grace(), Timestamp::now());
        if snapshot.config_map.is_none() {
            // Without its profiles and its revisions, the controller's word is better than ours.
            for (name, judgement) in &mut judgements {
                if let Some(recorded) = Verdict::recorded(&snapshot.claims[name]) {
                    judgement.verdict = recorded;
                }
            }
        }
        judgements
    }

    /// A node that is being drained is still there, and keeps its last verdict.
    pub fn judge_with_leaving(&self) -> Judgements {
        let mut judgements = self.judge();
        for claim in self.snapshot().claims.values().filter(|claim| claim.meta.deleting && !claim.is_gone()) {
            let Some(verdict) = Verdict::recorded(claim) else { continue };
            judgements.entry(claim.meta.name.clone()).or_default().verdict = verdict;
        }
        judgements
    }

    /// Whether the claim's verdict merely stands from before, while the cluster works through an edit or an upgrade.
    pub fn is_about_to_change(&self, claim: &Claim) -> bool {
        let snapshot = self.snapshot();
        let is_lacking = |outcome: &checks::Outcome| matches!(&outcome.state, CheckState::Missing(missing) if missing.kind == MissingKind::Missing);
        // Without the controller's profiles and revisions, what we lack says nothing about what it lacks.
        snapshot.config_map.is_some()
            && (snapshot.server.contender.is_some()
                || checks::run(snapshot, claim, None, Timestamp::now()).iter().any(is_lacking))
    }

    /// What the user should know about how far this view can be trusted.
    pub fn caveats(&self) -> Vec<String> {
        let snapshot = self.snapshot();
        let mut caveats = Vec::from_iter(match (&snapshot.config_map, self.running) {
            (None, _) if self.has_conditions() => Some("the controller's ConfigMap is not in sight (try --namespace), so verdicts are those that it last recorded"),
            (None, _) if snapshot.claims.is_empty() => None,
            (None, _) => Some("nodedrift is not installed here: with no record of each launch, edits are found only through the provider's own hashes, with no field names, and no cloud is read"),
            (Some(_), Some(false)) => Some("the controller is not running, so the conditions on claims may be stale"),
            (Some(_), _) => None,
        }.map(str::to_owned));
        if let Some(other) = snapshot.config_map.as_ref().and_then(stands_by_for) {
            caveats.push(format!("this install stands by for the one in namespace {other}"));
        }
        for (feed, state) in &snapshot.feeds {
            let is_used = match feed {
                Feed::Kind(kind) => {
                    *kind == GroupKind::pool() || snapshot.claims.values().any(|claim| claim.class.kind == kind.kind)
                }
                _ => true,
            };
            if let (FeedState::Down(cause), true) = (state, is_used) {
                caveats.push(format!("cannot read {feed} objects: {cause}"));
            }
        }
        caveats
    }

    pub fn config_map(&self) -> Result<&ControllerConfigMap> {
        self.snapshot().config_map.as_ref().ok_or_else(|| {
            anyhow!("found no nodedrift controller; if it is installed, check that its pods have started, or name its namespace with --namespace")
        })
    }

    pub fn sender(&self, dry_run: bool) -> Sender {
        Sender { client: self.client.clone(), namespace: self.namespace.clone().unwrap_or_default(), dry_run }
    }

    /// For writes to the install that this ConfigMap belongs to.
    pub fn sender_to(&self, config_map: &ControllerConfigMap) -> Sender {
        Sender { namespace: config_map.meta.namespace.to_string(), ..self.sender(false) }
    }
}

/// Looks everywhere, and in the namespace too, which may be all that we may read.
async fn find_controllers(client: &Client, namespace: Option<&str>) -> Result<Vec<ControllerConfigMap>, Error> {
    // By name too, since that is what lets a role grant the list for this one ConfigMap.
    let params = ListParams::default()
        .labels(&format!("{}=controller", names::COMPONENT))
        .fields(&format!("metadata.name={}", names::NODEDRIFT));
    let api = Api::<Slim<Untyped>>::all_with(client.clone(), &resources::config_maps());
    let all = within(Duration::from_secs(30), api.list(&params)).await;
    let all: Result<Vec<_>, _> =
        all.map(|all| all.into_iter().map(|found| ControllerConfigMap::read(found.view)).collect());
    let is_listed = |namespace: &&str| all.iter().flatten().any(|found| *found.meta.namespace == **namespace);
    let Some(namespace) = namespace.filter(|namespace| !is_listed(namespace)) else { return all };
    let api = Api::<Slim<Untyped>>::namespaced_with(client.clone(), namespace, &resources::config_maps());
    match within(Duration::from_secs(30), api.get(names::NODEDRIFT)).await {
        Err(error) if matches!(error.code(), Some(403 | 404)) => all,
        found => Ok([ControllerConfigMap::read(found?.view)].into_iter().chain(all.unwrap_or_default()).collect()),
    }
}

/// Orders the installs by how likely each is to be the one that acts. A lone one needs no ranking.
async fn rank(client: &Client, config_maps: &[ControllerConfigMap]) -> Vec<Install> {
    let mut ranked = Vec::new();
    if config_maps.len() < 2 {
        return ranked;
    }
    for config_map in config_maps {
        let activity = match install_lease(client, &config_map.meta.namespace).await {
            _ if config_map.settings().running_alone => Activity::Running,
            Ok(Some(lease)) if is_held(&lease, Timestamp::now()) => Activity::Running,
            Ok(_) => Activity::Stopped,
            Err(_) => Activity::Unknown,
        };
        let namespace = config_map.meta.namespace.clone();
        ranked.push(Install { namespace, activity, stands_by_for: stands_by_for(config_map) });
    }
    ranked.sort_by_key(|install| {
        (install.activity == Activity::Stopped, install.stands_by_for.is_some(), install.activity)
    });
    ranked
}
