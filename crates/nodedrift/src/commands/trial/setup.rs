//! Works out each pool's trial, and has the API server rehearse it, before anything is paid for.

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
    core::v1::{ReplicationController, Service},
    networking::v1::NetworkPolicy,
};
use kube::{api::ListParams, core::ApiResource};
use nodedrift_api::{ClassRef, GroupKind, Meta, Pod, Text};
use nodedrift_cluster::{Error, Objects, Served, discover, reads, resources};
use nodedrift_engine::{
    model::spec::sensitive_strings,
    observe::{Snapshot, trials::PREFIX},
    preview::{
        plan::Proposal,
        trial::{
            launch::{self, Launch, edited},
            pods::{Fence, Probe, Site, labels_of, needs_of},
            report::{Check, Item, worst},
            secrets::Secrets,
            selections::{Kind, Selections},
            timing::Timing,
            workloads::{Declarations, Workload, Workloads},
        },
    },
};
use serde_json::Value;

use crate::session::Session;

/// Requests in flight. A node takes a hundred copies, and the API server may be far away.
pub const AT_ONCE: usize = 16;

/// A pool and its class, with the edit or without.
pub struct Side {
    pub launch: Launch,
    pub kind: ApiResource,
    pub class_spec: Value,
    /// Of the class that the cluster has by this name.
    pub class_status: Value,
    /// The cluster has no such class, so a node needs a copy.
    pub is_class_edited: bool,
}

/// What the flags ask of each trial.
pub struct Wishes {
    pub probes: Vec<Probe>,
    pub timing: Timing,
    pub fence_image: String,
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
    pub timing: Timing,
    pub fence: Fence,
    pub secrets: Secrets,
    /// Why it cannot begin.
    pub refusal: Option<String>,
}

/// One for each pool.
pub async fn all(session: &mut Session, proposal: &Proposal, pools: &[Text], wishes: &Wishes) -> Result<Vec<Setup>> {
    if pools.is_empty() {
        return Ok(Vec::new());
    }
    let client = session.client.clone();
    let (declared, pods) = tokio::join!(declarations(&client), pods_of(&client, session.snapshot(), pools));
    for pod in pods? {
        session.index.snapshot.pods.put(pod);
    }
    let (session, declared) = (&*session, declared?);
    let setups = pools.iter().map(async |pool| {
        let mut setup = Setup::new(session, proposal, pool, &declared, wishes).await?;
        let refusal = setup.rehearse(session, &declared.selections).await.err();
        setup.refusal = refusal.map(|error| format!("{error:#}"));
        Ok(setup)
    });
    try_join_all(setups).await
}

/// Node by Node, since a pool is a small part of a large cluster.
async fn pods_of(client: &kube::Client, snapshot: &Snapshot, pools: &[Text]) -> Result<Vec<Pod>> {
    let nodes = pools.iter().flat_map(|pool| snapshot.claims_of(pool)).map(|claim| &claim.node_name);
    let lists = nodes.filter(|node| !node.is_empty()).map(|node| reads::pods_on(client, node));
    stream::iter(lists).buffer_unordered(AT_ONCE).try_concat().await.context("cannot list pods")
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
        for object in objects {
            declared.add(kind, object);
        }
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
    async fn read(session: &Session, proposal: &Proposal, launch: Launch, secrets: &mut Secrets) -> Result<Self> {
        let kind = launch.class.group_kind();
        let Served { resource, schema, .. } = match session.index.served.get(&kind) {
            Some(served) => served.clone(),
            None => {
                discover(&session.client, &kind, None).await?.ok_or_else(|| anyhow!("the cluster has no {kind}"))?
            }
        };
        let (mut class, edit) = (live(session, &resource, &launch.class).await?, edited(proposal, &launch.class));
        let class_spec = edit.cloned().unwrap_or_else(|| class["spec"].take());
        secrets.0.extend(sensitive_strings(&class_spec, session.snapshot().profiles.get(&kind), &schema));
        Ok(Self {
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
        wishes: &Wishes,
    ) -> Result<Self> {
        let object = GroupKind::pool().named(pool);
        let spec = live(session, &resources::pools(), &object).await?["spec"].take();
        let launch =
            |spec, today| Launch::new(session.snapshot(), pool, spec, today).map_err(|it| anyhow!("{object}: {it}"));
        let (mut today, mut secrets) = (None, Secrets::default());
        if !spec.is_null() {
            today = Some(Side::read(session, &Proposal::default(), launch(&spec, None)?, &mut secrets).await?);
        }
        let edit = launch(edited(proposal, &object).unwrap_or(&spec), today.as_ref().map(|today| &today.launch))?;
        let mut edit = Side::read(session, proposal, edit, &mut secrets).await?;

        let Wishes { probes, timing, fence_image } = wishes;
        let workloads = Workloads::of(session.snapshot(), pool, declared, *timing, Timestamp::now());
        let daemons: Vec<_> =
            workloads.daemons().map(|it| &it.needs).chain(probes.iter().map(|it| &it.needs)).collect();
        let applications: Vec<_> = workloads.applications.iter().map(|it| (&it.needs, &it.runs_on)).collect();
        today.iter_mut().chain([&mut edit]).for_each(|side| side.launch.size_for(&daemons, &applications));
        let fenced = workloads.daemon_sets.iter().filter(|daemon_set| daemon_set.is_fenced_out());
        let daemon_sets =
            fenced.map(|daemon_set| (daemon_set.namespace.clone(), daemon_set.selector.clone())).collect();
        let fence = Fence { image: fence_image.clone(), daemon_sets, ..Fence::default() };
        let trial = std::iter::repeat_with(|| fastrand::digit(36)).take(6).collect();
        Ok(Self {
            pool: pool.clone(),
            trial,
            edit,
            today,
            workloads,
            probes: probes.clone(),
            timing: *timing,
            fence,
            secrets,
            refusal: None,
        })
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

    pub fn item(&self, checks: Vec<Check>) -> Item {
        let (result, left_out) = (worst(checks.iter().map(|check| check.result)), self.workloads.left_out.clone());
        Item { pool: self.pool.to_string(), result, checks, left_out, notes: self.notes() }
    }

    pub fn notes(&self) -> Vec<String> {
        let exposed = self.workloads.daemons().filter(|daemon_set| !daemon_set.is_fenced_out());
        let notes = exposed.filter_map(|Workload { title, service, .. }| {
            Some(format!(
                "{title} tolerates every taint, so Service/{} may send requests to the node",
                service.as_ref()?
            ))
        });
        notes.collect()
    }

    /// Fails with what would stop the trial, or keep us from removing it. It also finds the fence a namespace.
    async fn rehearse(&mut self, session: &Session, selections: &Selections) -> Result<()> {
        let (client, name) = (&session.client, self.name());
        let needs = async |resource: &ApiResource, namespace: Option<&str>, verb: &str| {
            let may = Objects::new(client, resource, namespace).may(verb).await?;
            ensure!(may, "you may not {verb} {}; the chart's rbac.triers grants what a trial needs", resource.plural);
            Ok(())
        };
        let (claims, class, pods) = (resources::claims(), &self.edit.kind, resources::pods());
        let of_class = ["create", "patch", "delete"].map(|verb| (class, verb));
        let (nodes, jobs) = (resources::nodes(), resources::jobs());
        let rights = [
            (&claims, "create"),
            (&claims, "delete"),
            (&pods, "watch"),
            (&pods, "delete"),
            (&nodes, "patch"),
            (&jobs, "list"),
        ];
        let rights = rights.into_iter().chain(of_class.into_iter().filter(|_| self.edit.is_class_edited));
        try_join_all(rights.map(|(resource, verb)| needs(resource, None, verb))).await?;

        if self.edit.is_class_edited {
            let copy = self.edit.class_copy(&self.trial, &name);
            let refusal =
                |error: Error| anyhow!("a copy of the class is refused: {}", self.secrets.hide(&error.to_string()));
            Objects::new(client, class, None).rehearse(&copy).await.map_err(refusal)?;
        }
        let claim = self.edit.launch.claim(&self.trial, &name, &name, (self.timing, self.timing.to_work()));
        let claim = Objects::new(client, &claims, None).rehearse(&claim).await.context("the NodeClaim is refused")?;
        let uid = claim["metadata"]["uid"].as_str().unwrap_or_default().into();
        let claim = Meta { name: name.as_str().into(), uid, ..Meta::default() };
        let site = Site { trial: self.trial.clone(), node: claim.clone(), claim };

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
        for priority_class in [Some("system-node-critical"), None] {
            refusals.clear();
            for namespace in session.namespace.as_deref().into_iter().chain([client.default_namespace(), "kube-system"])
            {
                (self.fence.namespace, self.fence.priority_class) = (namespace.to_owned(), priority_class);
                match admits(namespace, &self.fence.pod(&site)).await {
                    Ok(_) => return Ok(()),
                    Err(error) => refusals.push(format!("in {namespace}, {error}")),
                }
            }
        }
        bail!("no namespace takes the pod that keeps production off the node: {}", refusals.join("; "))
    }
}
