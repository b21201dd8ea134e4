//! What runs on a trial node: its DaemonSets, the copies and the probes.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Pod as CorePod;
use kube::{Api, api::LogParams};
use nodedrift_api::names::kubernetes;
use nodedrift_cluster::{Error, Objects, reads, resources, within};
use nodedrift_engine::preview::{
    plan::Tenant,
    trial::{
        pods::{Probe, needs_of},
        report::{Stop, Subject},
        room::Room,
        soak::{Arrival, Resident, Soak, arrival},
        stages::Milestone,
        workloads::{LeftOut, Workload},
    },
};
use serde_json::Value;

use super::{
    context::POLL,
    machine::{Machine, cannot},
    setup::{AT_ONCE, Setup},
};

const LOG_LINES: i64 = 20;

pub struct Residents<'a> {
    pub machine: Machine<'a>,
    pub all: BTreeMap<Subject, Resident>,
    pub left_out: LeftOut,
    /// The workloads that such a node runs today, and would not after the edit.
    pub shut_out: Vec<String>,
    /// How many names have been given out.
    names: usize,
}

type Wanted<'a> = (Subject, &'a Workload);
type Draft = Result<Value, NoCopy>;

enum NoCopy {
    LeftOut(String),
    Unanswered(Error),
}

impl From<Error> for NoCopy {
    /// A quota or a policy is the namespace's answer. An API server that does not answer is no reason to go without.
    fn from(error: Error) -> Self {
        match error.code() {
            Some(400..429) => Self::LeftOut(format!("it is refused: {error}")),
            _ => Self::Unanswered(error),
        }
    }
}

impl<'a> Residents<'a> {
    /// Returns once the node is initialized, which may take one of the DaemonSets.
    pub async fn of(machine: Machine<'a>) -> Result<Self, Stop> {
        let mut residents = Self { machine, all: [].into(), left_out: [].into(), shut_out: Vec::new(), names: 0 };
        residents.admit_daemons().await?;
        residents.machine.reach(Milestone::Initialized).await?;
        Ok(residents)
    }

    /// Expects the DaemonSets that would run on such a node of the pool, and copies those that will not come.
    async fn admit_daemons(&mut self) -> Result<(), Stop> {
        let (context, labels) = (self.machine.context, self.machine.labels());
        for daemon_set in &context.setup.workloads.daemon_sets {
            let subject = Subject::DaemonSet(daemon_set.title.clone());
            match arrival(daemon_set, &labels, &self.machine.launch) {
                _ if self.all.contains_key(&subject) => {}
                Arrival::ByItself => drop(self.all.insert(subject, Resident::Daemon)),
                Arrival::AsCopy => {
                    let wanted = [(subject, daemon_set)];
                    let drafts = self.drafts(&wanted)?;
                    self.create(&wanted, drafts).await?;
                }
                Arrival::Never => {}
            }
        }
        Ok(())
    }

    /// Copies as many of the wanted applications as fit beside what is there, with room to spare for the probes.
    pub async fn fill(&mut self, is_wanted: impl Fn(&Subject) -> bool) -> Result<(), Stop> {
        // Some wait for a label that another sets.
        self.admit_daemons().await?;
        let Machine { context, site, launch, .. } = &self.machine;
        let (setup, launch, labels) = (context.setup, launch.clone(), self.machine.labels());
        let node =
            context.objects(&resources::nodes(), None).get(&site.node.name).await.map_err(cannot("read the Node"))?;
        let tenants = reads::pods_on::<Tenant>(context.client, &site.node.name).await;
        let (tenants, mut room) = (tenants.map_err(cannot("list its pods"))?, Room::of(&node));
        tenants.iter().filter(|tenant| tenant.pod.is_daemon()).for_each(|daemon| room.take(&daemon.needs));

        let is_too_small = |it: &Workload| {
            labels.get(kubernetes::INSTANCE_TYPE).is_some_and(|size| it.runs_on.contains(size))
                && room.check(&it.needs).is_err()
        };
        let is_barred = |it: &Workload| {
            setup.today.as_ref().is_some_and(|today| launch.shuts_out(&today.launch, &it.needs, &labels))
        };
        let applications = setup.workloads.applications.iter().filter(|it| is_barred(it) || is_too_small(it));
        let shut_out = setup.workloads.daemons().filter(|it| is_barred(it)).chain(applications);
        self.shut_out = shut_out.map(|workload| workload.title.clone()).collect();

        let others = tenants.iter().filter(|it| !it.pod.is_daemon() && !it.pod.finished).map(|tenant| &tenant.needs);
        others.chain(setup.probes.iter().map(|probe| &probe.needs)).for_each(|needs| room.take(needs));
        let (mut wanted, in_pool) = (Vec::new(), launch.in_pool(&labels));
        for application in &setup.workloads.applications {
            let subject = Subject::Copy(application.title.clone());
            if !application.needs.accepts(&in_pool, &launch.taints) {
                let why = "it would not be scheduled on a node with these labels and taints";
                self.left_out.insert(application.title.clone(), why.to_owned());
            } else if is_wanted(&subject) {
                wanted.push((subject, application));
            }
        }
        for some in wanted.chunks(AT_ONCE) {
            let drafts = self.drafts(some)?;
            let drafts = self.fit(some, drafts, &mut room).await;
            self.create(some, drafts).await?;
        }
        Ok(())
    }

    fn pods_beside(&self, workload: &Workload) -> Objects {
        self.machine.context.objects(&resources::pods(), Some(&workload.namespace))
    }

    fn drafts(&mut self, wanted: &[Wanted]) -> Result<Vec<Draft>, Stop> {
        let Machine { context, site, .. } = &self.machine;
        wanted.iter().try_for_each(|(subject, _)| context.may_go_on(subject))?;
        let numbers = self.names..;
        self.names += wanted.len();
        let drafts = numbers.zip(wanted).map(|(number, (_, workload))| {
            let template = workload.copy.as_ref().map_err(|why| NoCopy::LeftOut(why.clone()))?;
            Ok(site.pod(&site.name(number, &workload.name), template))
        });
        Ok(drafts.collect())
    }

    /// Earlier ones have first call on the room. Each is rehearsed, since defaults and injected sidecars add to its needs.
    async fn fit(&self, wanted: &[Wanted<'_>], drafts: Vec<Draft>, room: &mut Room) -> Vec<Draft> {
        let rehearsed = wanted.iter().zip(drafts).map(async |((_, workload), draft)| {
            let pod = draft?;
            room.check(&workload.needs).map_err(NoCopy::LeftOut)?;
            Ok::<_, NoCopy>((needs_of(&self.pods_beside(workload).rehearse(&pod).await?), pod))
        });
        let fitted = join_all(rehearsed).await.into_iter().map(|rehearsed| {
            let (needs, pod) = rehearsed?;
            room.check(&needs).map_err(NoCopy::LeftOut)?;
            room.take(&needs);
            Ok(pod)
        });
        fitted.collect()
    }

    /// Makes these copies at once, or notes why there is none.
    async fn create(&mut self, wanted: &[Wanted<'_>], drafts: Vec<Draft>) -> Result<(), Stop> {
        let made = wanted.iter().zip(drafts).map(async |((_, it), pod)| Ok(self.pods_beside(it).create(&pod?).await?));
        let made = join_all(made).await;
        for ((subject, Workload { title, .. }), made) in wanted.iter().zip(made) {
            match made {
                Ok(pod) => {
                    self.left_out.remove(title);
                    let uid = pod["metadata"]["uid"].as_str().unwrap_or_default();
                    self.all.insert(subject.clone(), Resident::Pod(uid.into()));
                }
                Err(NoCopy::LeftOut(why)) => drop(self.left_out.insert(title.clone(), why)),
                Err(NoCopy::Unanswered(error)) => return Err(subject.unknown(format!("cannot copy {title}: {error}"))),
            }
        }
        Ok(())
    }

    pub async fn start(&mut self, probe: &Probe) -> Result<(), Stop> {
        let Machine { context, site, launch, .. } = &self.machine;
        let (subject, name) = (Subject::Probe(probe.name.clone()), site.name(self.names, "probe"));
        self.names += 1;
        context.may_go_on(&subject)?;
        let jobs = context.objects(&resources::jobs(), Some(&probe.namespace));
        let made = jobs.create(&site.job(&name, probe, &launch.taints)).await;
        made.map_err(|error| subject.unknown(format!("cannot create the Job: {error}")))?;
        self.all.insert(subject, Resident::Job { namespace: probe.namespace.clone(), name, status: Value::Null });
        Ok(())
    }

    pub fn soak(&self, length: SignedDuration) -> Soak {
        let Setup { pool, timing, .. } = self.machine.context.setup;
        self.machine.context.see(|snapshot| Soak::new(snapshot, pool, length, timing.patience()))
    }

    /// Until those that count have come through the soak.
    pub async fn watch(&mut self, soak: &mut Soak, counts: impl Fn(&Subject) -> bool) -> Result<(), Stop> {
        let Machine { context, prefix, .. } = self.machine;
        let look = async || {
            for resident in self.all.values_mut() {
                if let Resident::Job { namespace, name, status } = resident
                    && let Ok(mut job) = context.objects(&resources::jobs(), Some(namespace)).get(name).await
                {
                    *status = job["status"].take();
                }
            }
            let residents = self.all.iter().filter(|(subject, _)| counts(subject));
            self.machine.look(|snapshot, claim, now| soak.look(snapshot, claim, residents, now)).await
        };
        let mut outcome = context.until((prefix, POLL), look).await;
        if let Err(Stop::Fault { subject, log, .. }) = &mut outcome {
            *log = self.log(subject).await.unwrap_or_default();
        }
        outcome
    }

    /// Only a probe's. An application's may hold what its reader here should not see.
    async fn log(&self, subject: &Subject) -> Option<Vec<String>> {
        let Machine { context, site, .. } = &self.machine;
        let probe = context.setup.probes.iter().find(|probe| *subject == Subject::Probe(probe.name.clone()))?;
        let pod =
            context.see(|it| Some(self.all[subject].pod_among(subject, it.pods.on(&site.node.name))?.meta.clone()))?;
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
}
