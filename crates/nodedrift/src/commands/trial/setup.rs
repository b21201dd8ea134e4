//! Works out each pool's trial, and has the API server rehearse it, before anything is paid for.

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
    core::v1::{ReplicationController, Service},
    networking::v1::NetworkPolicy,
};
use kube::{api::ListParams, core::ApiResource};
use nodedrift_api::{ClassRef, GroupKind, Meta, Text};
use nodedrift_cluster::{Objects, Served, discover, reads, resources};
use nodedrift_engine::{
    commands::{
        preview::Proposal,
        trial::{
            launch::{self, Launch, edited},
            pods::{self, Probe, Site, labels_of, needs_of},
            report::{Check, Item, worst},
            selections::{Kind, Selections},
            timing::Timing,
            workloads::{Declarations, Workloads},
        },
    },
    model::spec::sensitive_strings,
    observe::{Feed, FeedState, trials::PREFIX},
};
use serde_json::Value;

use crate::{commands::plan::without, session::Session};

/// A pool and its class, with the edit or without.
pub struct Side {
    pub launch: Launch,
    pub kind: ApiResource,
    pub class_spec: Value,
    /// Of the class that the cluster has by this name.
    pub class_status: Value,
    /// The cluster has no such class, so a node needs a copy.
    pub is_class_edited: bool,
    secrets: Vec<String>,
}

pub struct Setup {
    pub pool: Text,
    /// The value of our label.
    pub trial: String,
    pub edit: Side,
    /// `None` for a new pool.
    pub today: Option<Side>,
    pub workloads: Workloads,
    pub probes: Vec<Probe>,
    pub fence_namespace: String,
    /// Why it cannot begin.
    pub refusal: Option<String>,
}

/// One for each pool.
pub async fn all(
    session: &mut Session,
    proposal: &Proposal,
    pools: &[Text],
    (probes, timing): (&[Probe], Timing),
) -> Result<Vec<Setup>> {
    if pools.is_empty() {
        return Ok(Vec::new());
    }
    let client = session.client.clone();
    let (declared, ()) = tokio::join!(declarations(&client), session.read_all_pods());
    if let Some(FeedState::Down(cause)) = session.snapshot().feeds.get(&Feed::Pods) {
        bail!("cannot list pods: {cause}");
    }
    let (session, declared) = (&*session, declared?);
    let setups = pools.iter().map(async |pool| {
        let mut setup = Setup::new(session, proposal, pool, &declared, (probes, timing)).await?;
        let refusal = setup.rehearse(session, &declared.selections, timing).await.err();
        setup.refusal = refusal.map(|error| setup.hide(&format!("{error:#}")));
        Ok(setup)
    });
    try_join_all(setups).await
}

async fn declarations(client: &kube::Client) -> Result<Declarations> {
    let kinds = [
        (Kind::Service, ApiResource::erase::<Service>(&())),
        (Kind::PodDisruptionBudget, resources::pod_budgets()),
        (Kind::NetworkPolicy, ApiResource::erase::<NetworkPolicy>(&())),
        (Kind::Deployment, ApiResource::erase::<Deployment>(&())),
        (Kind::DaemonSet, ApiResource::erase::<DaemonSet>(&())),
        (Kind::StatefulSet, ApiResource::erase::<StatefulSet>(&())),
        (Kind::ReplicaSet, ApiResource::erase::<ReplicaSet>(&())),
        (Kind::ReplicationController, ApiResource::erase::<ReplicationController>(&())),
    ];
    let lists = kinds.iter().map(async |(kind, resource)| {
        // A Deployment has many, and they select by a label that no template has.
        let params = ListParams::default().labels(if *kind == Kind::ReplicaSet { "!pod-template-hash" } else { "" });
        let objects = reads::list(client, resource, params).await;
        anyhow::Ok((*kind, objects.with_context(|| format!("cannot list {}", resource.plural))?))
    });
    let mut declared = Declarations::default();
    for (kind, objects) in try_join_all(lists).await? {
        objects.into_iter().for_each(|object| declared.add(kind, object));
    }
    Ok(declared)
}

/// Null if there is none.
async fn live(session: &Session, resource: &ApiResource, object: &ClassRef) -> Result<Value> {
    match Objects::new(&session.client, resource, None).get(&object.name).await {
        Err(error) if error.code() == Some(404) => Ok(Value::Null),
        found => found.with_context(|| format!("cannot read {object}")),
    }
}

impl Side {
    async fn read(session: &Session, proposal: &Proposal, pool: &Text, spec: &Value) -> Result<Self> {
        let launch = Launch::new(session.snapshot(), pool, spec);
        let kind = launch.class.group_kind();
        let Served { resource, schema, .. } = match session.index.served.get(&kind) {
            Some(served) => served.clone(),
            None => {
                discover(&session.client, &kind, None).await?.ok_or_else(|| anyhow!("the cluster has no {kind}"))?
            }
        };
        let (mut class, edit) = (live(session, &resource, &launch.class).await?, edited(proposal, &launch.class));
        let class_spec = edit.cloned().unwrap_or_else(|| class["spec"].take());
        Ok(Self {
            secrets: sensitive_strings(&class_spec, session.snapshot().profiles.get(&kind), &schema),
            class_status: class["status"].take(),
            is_class_edited: edit.is_some(),
            kind: resource,
            class_spec,
            launch,
        })
    }

    pub fn class_copy(&self, trial: &str, name: &str) -> Value {
        launch::class_copy(trial, name, (&self.kind.api_version, &self.kind.kind), &self.class_spec)
    }
}

impl Setup {
    async fn new(
        session: &Session,
        proposal: &Proposal,
        pool: &Text,
        declared: &Declarations,
        (probes, timing): (&[Probe], Timing),
    ) -> Result<Self> {
        let object = GroupKind::pool().named(pool);
        let spec = live(session, &resources::pools(), &object).await?["spec"].take();
        let mut edit = Side::read(session, proposal, pool, edited(proposal, &object).unwrap_or(&spec)).await?;
        let mut today = None;
        if !spec.is_null() {
            today = Some(Side::read(session, &Proposal::default(), pool, &spec).await?);
        }
        let workloads = Workloads::of(session.snapshot(), pool, declared, timing, Timestamp::now());
        let daemons: Vec<_> =
            workloads.daemons().map(|it| &it.needs).chain(probes.iter().map(|it| &it.needs)).collect();
        let applications: Vec<_> = workloads.applications.iter().map(|it| &it.needs).collect();
        today.iter_mut().chain([&mut edit]).for_each(|side| side.launch.size_for(&daemons, &applications));
        let trial = std::iter::repeat_with(|| fastrand::digit(36)).take(6).collect();
        let (probes, fence_namespace) = (probes.to_vec(), String::new());
        Ok(Self { pool: pool.clone(), trial, edit, today, workloads, probes, fence_namespace, refusal: None })
    }

    /// Of the edit's claim, and of the copy of its class.
    pub fn name(&self) -> String {
        format!("{PREFIX}{}", self.trial)
    }

    pub fn class_kinds(&self) -> Vec<ApiResource> {
        let mut kinds: Vec<_> = self.today.iter().chain([&self.edit]).map(|side| side.kind.clone()).collect();
        kinds.dedup();
        kinds
    }

    /// A provider's or a webhook's message may quote the class.
    pub fn hide(&self, message: &str) -> String {
        self.today.iter().chain([&self.edit]).fold(message.to_owned(), |message, side| without(&message, &side.secrets))
    }

    pub fn item(&self, checks: Vec<Check>) -> Item {
        let (result, left_out) = (worst(checks.iter().map(|check| check.result)), self.workloads.left_out.clone());
        Item { pool: self.pool.to_string(), result, checks, left_out, notes: Vec::new() }
    }

    /// Fails with what would stop the trial, or keep us from removing it. It also finds the fence a namespace.
    async fn rehearse(&mut self, session: &Session, selections: &Selections, timing: Timing) -> Result<()> {
        let (client, name) = (&session.client, self.name());
        let needs = async |resource: &ApiResource, namespace: Option<&str>, verb: &str| {
            let may = Objects::new(client, resource, namespace).may(verb).await?;
            ensure!(may, "you may not {verb} {}; the chart's rbac.triers grants what a trial needs", resource.plural);
            Ok(())
        };
        let (claims, class, pods) = (resources::claims(), &self.edit.kind, resources::pods());
        let of_class = ["create", "patch", "delete"].map(|verb| (class, verb));
        let (nodes, jobs) = (resources::nodes(), resources::jobs());
        let rights = [(&claims, "create"), (&claims, "delete"), (&pods, "delete"), (&nodes, "patch"), (&jobs, "list")];
        let rights = rights.into_iter().chain(of_class.into_iter().filter(|_| self.edit.is_class_edited));
        try_join_all(rights.map(|(resource, verb)| needs(resource, None, verb))).await?;

        if self.edit.is_class_edited {
            let copy = self.edit.class_copy(&self.trial, &name);
            Objects::new(client, class, None).rehearse(&copy).await.context("a copy of the class is refused")?;
        }
        let claim = self.edit.launch.claim(&self.trial, &name, &name, (timing, timing.to_work()));
        let claim = Objects::new(client, &claims, None).rehearse(&claim).await.context("the NodeClaim is refused")?;
        let uid = claim["metadata"]["uid"].as_str().unwrap_or_default().into();
        let claim = Meta { name: name.as_str().into(), uid, ..Meta::default() };
        let site = Site { trial: self.trial.clone(), node: claim.name.clone(), claim };

        let admits = async |namespace: &str, pod: &Value| {
            selections.check(namespace, &labels_of(pod)).map_err(|cause| anyhow!(cause))?;
            anyhow::Ok(Objects::new(client, &pods, Some(namespace)).rehearse(pod).await?)
        };
        for probe in &mut self.probes {
            let job = site.job(&name, probe, &self.edit.launch.taints);
            let rehearsal = async {
                Objects::new(client, &jobs, Some(&probe.namespace)).rehearse(&job).await?;
                needs(&jobs, None, "delete").await?;
                admits(&probe.namespace, &site.pod(&name, &job["spec"]["template"])).await
            };
            probe.needs = needs_of(&rehearsal.await.with_context(|| format!("probe {} cannot run", probe.name))?);
        }
        let mut refusals = Vec::new();
        for namespace in session.namespace.as_deref().into_iter().chain([client.default_namespace(), "kube-system"]) {
            match admits(namespace, &pods::fence(&site)).await {
                Ok(_) => {
                    namespace.clone_into(&mut self.fence_namespace);
                    return Ok(());
                }
                Err(error) => refusals.push(format!("in {namespace}, {error}")),
            }
        }
        bail!("no namespace takes the pod that keeps production off the node: {}", refusals.join("; "))
    }
}
