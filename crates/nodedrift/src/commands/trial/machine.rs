//! One trial node: its launch, and the pods that are put on it.

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod as CorePod;
use kube::{
    Api,
    api::{ListParams, LogParams},
};
use nodedrift_api::{Claim, Meta, names};
use nodedrift_cluster::{Error, reads, resources, within};
use nodedrift_engine::{
    commands::{
        preview::Tenant,
        trial::{
            launch,
            pods::{self, Probe, Site, needs_of},
            report::{Stop, Subject},
            room::Room,
            soak::{Arrival, Resident, Soak, arrival},
            stages::{self, Milestone, Progress},
            workloads::{LeftOut, Workload},
        },
    },
    observe::Snapshot,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    context::{Context, GLANCE, POLL},
    setup::Side,
};

const LOG_LINES: i64 = 20;

pub struct Machine<'a> {
    context: &'a Context<'a>,
    side: &'a Side,
    /// Of its lines of progress.
    prefix: &'static str,
    site: Site,
    created: Timestamp,
    pub residents: BTreeMap<Subject, Resident>,
    pub left_out: LeftOut,
}

fn cannot(what: &str) -> impl Fn(Error) -> Stop {
    move |error| Subject::Node.unknown(format!("cannot {what}: {error}"))
}

impl<'a> Machine<'a> {
    /// Returns once its Node is initialized. `copy` names the copy of the class, if it is launched from one.
    pub async fn launch(
        context: &'a Context<'a>,
        side: &'a Side,
        (name, copy): (&str, Option<&str>),
        prefix: &'static str,
    ) -> Result<Self, Stop> {
        let (trial, class) = (&context.setup.trial, copy.unwrap_or(&side.launch.class.name));
        wait_for_intruders(context, side, prefix).await?;
        context.may_go_on(&Subject::Node)?;
        let claim = side.launch.claim(trial, name, class, (context.timing, context.time_left()));
        let claim = context.objects(&resources::claims(), None).create(&claim).await;
        let claim = Meta::deserialize(&claim.map_err(cannot("create the NodeClaim"))?["metadata"]).unwrap_or_default();
        let (site, created) = (Site { trial: trial.clone(), claim, node: "".into() }, Timestamp::now());
        if let Some(copy) = copy {
            // So that it goes with the machine, should we be killed.
            let owned = json!({"metadata": {"ownerReferences": site.owners()}});
            context.objects(&side.kind, None).merge(copy, &owned).await.map_err(cannot("patch the class's copy"))?;
        }
        let mut machine = Self { context, side, prefix, site, created, residents: [].into(), left_out: [].into() };
        machine.reach(Milestone::Joined).await?;
        let fences = context.objects(&resources::pods(), Some(&context.setup.fence_namespace));
        fences.create(&pods::fence(&machine.site)).await.map_err(cannot("keep production off the node"))?;
        // Before it is initialized, since a DaemonSet may have to remove a startup taint.
        machine.reach(Milestone::Registered).await?;
        machine.cordon().await.map_err(cannot("cordon the Node"))?;
        machine.admit_daemons().await?;
        machine.reach(Milestone::Initialized).await?;
        Ok(machine)
    }

    async fn reach(&mut self, milestone: Milestone) -> Result<(), Stop> {
        let (context, mut node) = (self.context, None);
        let look = async || {
            self.look(|snapshot, claim, now| {
                node = snapshot.node_of(claim).map(|node| node.meta.name.clone());
                stages::node(snapshot, claim, milestone, (now.duration_since(self.created), context.timing, now))
            })
            .await
        };
        context.until((self.prefix, GLANCE), look).await?;
        self.site.node = node.unwrap_or_default();
        Ok(())
    }

    /// Has `judge` look at the claim, while it is in sight and is not being deleted.
    async fn look(
        &self,
        judge: impl FnOnce(&Snapshot, &Claim, Timestamp) -> Result<Progress, Stop>,
    ) -> Result<Progress, Stop> {
        let (context, Meta { name, version, .. }) = (self.context, &self.site.claim);
        let judged = context.see(|snapshot| match snapshot.trials.claims.get(name) {
            _ if !context.is_in_sight() => Some(Ok(Progress::Waiting(Subject::Node, "a watch is down".to_owned()))),
            None if snapshot.claims_version < *version => {
                Some(Ok(Progress::Waiting(Subject::Node, "no machine is launched yet".to_owned())))
            }
            claim => claim.filter(|claim| !claim.meta.deleting).map(|claim| judge(snapshot, claim, Timestamp::now())),
        });
        if let Some(judged) = judged {
            return judged;
        }
        // Karpenter says why only in an Event, which may trail the deletion.
        tokio::time::sleep(Duration::from_secs(1)).await;
        context.may_go_on(&Subject::Node)?;
        let warning = reads::last_warning(context.client, name).await.ok().flatten();
        Err(Subject::Node.unknown(match warning {
            Some((reason, message)) if reason.starts_with("InsufficientCapacity") => format!("no capacity: {message}"),
            Some((reason, message)) => format!("the NodeClaim was deleted: {reason}: {message}"),
            None => "the NodeClaim was deleted, as when the cloud takes a machine back or has none".to_owned(),
        }))
    }

    async fn cordon(&self) -> Result<(), Error> {
        let (nodes, mut tries) = (self.context.objects(&resources::nodes(), None), 0);
        loop {
            tries += 1;
            match nodes.merge(&self.site.node, &launch::cordon(&nodes.get(&self.site.node).await?)).await {
                Err(error) if error.code() == Some(409) && tries < 20 => {}
                answer => return answer.map(drop),
            }
        }
    }

    /// Expects the DaemonSets that would run on such a node of the pool, and copies those that will not come. It is
    /// asked again later, since some wait for a label that another sets.
    pub async fn admit_daemons(&mut self) -> Result<(), Stop> {
        let Self { context, side, .. } = *self;
        let Some(node) = context.see(|snapshot| snapshot.nodes.get(&self.site.node).cloned()) else { return Ok(()) };
        for daemon_set in &context.setup.workloads.daemon_sets {
            let subject = Subject::DaemonSet(daemon_set.title.clone());
            match arrival(daemon_set, &node, &side.launch) {
                _ if self.residents.contains_key(&subject) => {}
                Arrival::ByItself => drop(self.residents.insert(subject, Resident::Daemon)),
                Arrival::AsCopy => self.copy(subject, daemon_set, None).await?,
                Arrival::Never => {}
            }
        }
        Ok(())
    }

    /// As many as fit beside what is there, after `first`, and with room to spare for the probes.
    pub async fn copy_applications(&mut self, first: Option<&Subject>) -> Result<(), Stop> {
        let Self { context, side, .. } = *self;
        let node = context.objects(&resources::nodes(), None).get(&self.site.node).await;
        let node = node.map_err(cannot("read the Node"))?;
        let on_it = ListParams::default().fields(&format!("spec.nodeName={}", self.site.node));
        let tenants = reads::cached::<Tenant>(context.client, &resources::pods(), on_it).await;
        let (tenants, mut room) = (tenants.map_err(cannot("list its pods"))?, Room::of(&node));
        let there = tenants.iter().filter(|tenant| !tenant.pod.finished).map(|tenant| &tenant.needs);
        there.chain(context.setup.probes.iter().map(|probe| &probe.needs)).for_each(|needs| room.take(needs));

        let labels = side.launch.in_pool(&pods::labels_of(&node));
        let applications = context.setup.workloads.applications.iter();
        let mut applications: Vec<_> = applications.map(|it| (Subject::Copy(it.title.clone()), it)).collect();
        applications.sort_by_key(|(subject, _)| Some(subject) != first);
        for (subject, application) in applications {
            if application.needs.accepts(&labels, &side.launch.taints) {
                self.copy(subject, application, Some(&mut room)).await?;
            } else {
                let why = "it would not be scheduled on a node with these labels and taints";
                self.left_out.insert(application.title.clone(), why.to_owned());
            }
        }
        Ok(())
    }

    /// Makes a copy, or notes why there is none.
    async fn copy(&mut self, subject: Subject, workload: &Workload, room: Option<&mut Room>) -> Result<(), Stop> {
        self.context.may_go_on(&subject)?;
        let pods = self.context.objects(&resources::pods(), Some(&workload.namespace));
        // A quota or a policy is the namespace's answer. An API server that does not answer is no reason to go without.
        let refusal = |error: Error| match error.code() {
            Some(400..429) => Ok(format!("it is refused: {error}")),
            _ => Err(subject.unknown(format!("cannot copy {}: {error}", workload.title))),
        };
        let made = async {
            let template = workload.copy.as_ref().map_err(|why| Ok(why.clone()))?;
            let pod = self.site.pod(&self.site.name(self.residents.len(), &workload.name), template);
            if let Some(room) = &room {
                room.check(&workload.needs).map_err(Ok)?;
                // Defaults and injected sidecars add to it.
                room.check(&needs_of(&pods.rehearse(&pod).await.map_err(refusal)?)).map_err(Ok)?;
            }
            pods.create(&pod).await.map_err(refusal)
        };
        match made.await {
            Ok(pod) => {
                room.into_iter().for_each(|room| room.take(&needs_of(&pod)));
                self.left_out.remove(&workload.title);
                let uid = pod["metadata"]["uid"].as_str().unwrap_or_default();
                self.residents.insert(subject, Resident::Pod(uid.into()));
            }
            Err(why) => drop(self.left_out.insert(workload.title.clone(), why?)),
        }
        Ok(())
    }

    pub async fn start(&mut self, probe: &Probe) -> Result<(), Stop> {
        let (subject, name) = (Subject::Probe(probe.name.clone()), self.site.name(self.residents.len(), "probe"));
        self.context.may_go_on(&subject)?;
        let job = self.site.job(&name, probe, &self.side.launch.taints);
        let made = self.context.objects(&resources::jobs(), Some(&probe.namespace)).create(&job).await;
        made.map_err(|error| subject.unknown(format!("cannot create the Job: {error}")))?;
        self.residents.insert(subject, Resident::Job { namespace: probe.namespace.clone(), name, status: Value::Null });
        Ok(())
    }

    pub fn soak(&self, length: SignedDuration) -> Soak {
        let Context { setup, timing, .. } = self.context;
        self.context.see(|snapshot| Soak::new(snapshot, &setup.pool, length, timing.patience()))
    }

    /// Until the residents that count have come through the soak.
    pub async fn watch(&mut self, soak: &mut Soak, counts: impl Fn(&Subject) -> bool) -> Result<(), Stop> {
        let (context, prefix) = (self.context, self.prefix);
        let look = async || {
            for resident in self.residents.values_mut() {
                if let Resident::Job { namespace, name, status } = resident
                    && let Ok(mut job) = context.objects(&resources::jobs(), Some(namespace)).get(name).await
                {
                    *status = job["status"].take();
                }
            }
            let residents = self.residents.iter().filter(|(subject, _)| counts(subject));
            self.look(|snapshot, claim, now| soak.look(snapshot, claim, residents, now)).await
        };
        let mut outcome = context.until((prefix, POLL), look).await;
        if let Err(Stop::Fault { subject, log, .. }) = &mut outcome {
            *log = self.log(subject).await.unwrap_or_default();
        }
        outcome
    }

    /// Only a probe's. An application's may hold what its reader here should not see.
    async fn log(&self, subject: &Subject) -> Option<Vec<String>> {
        let Self { context, site, .. } = self;
        let probe = context.setup.probes.iter().find(|probe| *subject == Subject::Probe(probe.name.clone()))?;
        let pod =
            context.see(|it| Some(self.residents[subject].pod_among(subject, it.pods.on(&site.node))?.meta.clone()))?;
        let (pods, mut lines) = (Api::<CorePod>::namespaced(context.client.clone(), &pod.namespace), Vec::new());
        for container in probe.containers() {
            let params = LogParams {
                container: Some(container.to_owned()),
                tail_lines: Some(LOG_LINES),
                ..LogParams::default()
            };
            match within(Duration::from_secs(10), pods.logs(&pod.name, &params)).await {
                Ok(log) => lines.extend(log.lines().map(|line| line.chars().take(500).collect())),
                Err(error) => lines.push(format!("(the log of {container} cannot be read: {error})")),
            }
        }
        Some(lines)
    }

    pub fn joined(&self) -> String {
        let waited = Timestamp::now().duration_since(self.created);
        let of =
            |it: &Snapshot| it.trials.claims.get(&self.site.claim.name).map(|claim| stages::joined(it, claim, waited));
        self.context.see(of).unwrap_or_default()
    }

    /// Those that came in the moment before the fence was up, or that named the Node.
    pub fn strangers(&self) -> Vec<String> {
        self.context.see(|snapshot| {
            let pods = snapshot.pods.on(&self.site.node).iter();
            let pods = pods.filter(|pod| pod.is_application() && pod.is_active() && !pod.meta.labels.has(names::TRIAL));
            pods.map(|pod| pod.full_name()).collect()
        })
    }
}

/// A pending pod that tolerates every taint would get the node as it joins, before a fence can be put there.
async fn wait_for_intruders(context: &Context<'_>, side: &Side, prefix: &str) -> Result<(), Stop> {
    let began = Timestamp::now();
    let look = async || {
        let unscheduled = ListParams::default().fields("spec.nodeName=");
        let pending = reads::cached::<Tenant>(context.client, &resources::pods(), unscheduled).await;
        let pending = pending.map_err(cannot("list the pending pods"))?;
        let mut pending = pending.iter().filter(|tenant| tenant.pod.is_active());
        let Some(Tenant { pod, .. }) = pending.find(|it| side.launch.would_take(&context.setup.trial, &it.needs))
        else {
            return Ok(Progress::Done);
        };
        let state = format!("pod {} is Pending and tolerates every taint, so it would get the node", pod.full_name());
        let is_over = Timestamp::now() >= began + context.timing.patience();
        if is_over { Err(Subject::Node.unknown(state)) } else { Ok(Progress::Waiting(Subject::Node, state)) }
    };
    context.until((prefix, POLL * 2), look).await
}
