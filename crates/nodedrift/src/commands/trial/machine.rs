//! One trial node, from its claim to a Node that is initialized, cordoned and fenced.

use std::{cell::Cell, time::Duration};

use jiff::Timestamp;
use kube::api::DeleteParams;
use nodedrift_api::{Claim, Labels, Meta, names};
use nodedrift_cluster::{Error, NodePods, reads, resources};
use nodedrift_engine::{
    observe::Snapshot,
    preview::{
        plan::Tenant,
        trial::{
            launch::{self, Launch},
            pods::{Fence, Site},
            report::{Stop, Subject},
            stages::{self, Joining, Milestone, Progress},
        },
    },
};
use serde::Deserialize;
use serde_json::json;

use super::context::{Context, GLANCE, POLL};

pub struct Machine<'a> {
    pub context: &'a Context<'a>,
    pub launch: Launch,
    /// Of its lines of progress.
    pub prefix: &'static str,
    pub site: Site,
    joining: Joining<'a>,
    /// Once it has a Node.
    pods: Option<NodePods>,
    was_fenced: Cell<bool>,
}

pub fn cannot(what: &str) -> impl Fn(Error) -> Stop {
    move |error| Subject::Node.unknown(format!("cannot {what}: {error}"))
}

impl<'a> Machine<'a> {
    /// Returns once DaemonSets may come. `copy` names the copy of the class, if it is launched from one.
    pub async fn launch(
        context: &'a Context<'a>,
        launch: Launch,
        (name, copy): (&str, Option<&str>),
        prefix: &'static str,
    ) -> Result<Self, Stop> {
        let (setup, claims) = (context.setup, context.objects(&resources::claims(), None));
        wait_for_intruders(context, &launch, prefix).await?;
        context.may_go_on(&Subject::Node)?;
        let claim =
            launch.claim(&setup.trial, name, copy.unwrap_or(&launch.class.name), (setup.timing, context.time_left()));
        let claim = claims.create(&claim).await.map_err(cannot("create the NodeClaim"))?;
        let site = Site {
            trial: setup.trial.clone(),
            claim: Meta::deserialize(&claim["metadata"]).unwrap_or_default(),
            node: Meta::default(),
        };
        if let Some(copy) = copy {
            // So that it goes with the machine, should we be killed.
            let owned = json!({"metadata": {"ownerReferences": site.owners()}});
            context
                .objects(&setup.edit.kind, None)
                .merge(copy, &owned)
                .await
                .map_err(cannot("patch the class's copy"))?;
        }
        let joining = Joining::new(setup.timing, &setup.secrets, Timestamp::now());
        let mut machine = Self { context, launch, prefix, site, joining, pods: None, was_fenced: Cell::new(false) };
        if let Err(stop) = machine.reach(Milestone::Joined).await {
            // While any claim has no machine, Karpenter launches none for pending pods.
            if context
                .see(|it| it.trials.claims.get(&machine.site.claim.name).is_some_and(|claim| !claim.is_launched()))
            {
                claims.delete(name, &DeleteParams::background()).await.map_err(cannot("delete the NodeClaim"))?;
            }
            return Err(stop);
        }
        let fences = context.objects(&resources::pods(), Some(&setup.fence.namespace));
        fences.create(&setup.fence.pod(&machine.site)).await.map_err(cannot("keep production off the node"))?;
        machine.pods = Some(NodePods::watch(context.client, &machine.site.node.name).await);
        // Before it is initialized, since a DaemonSet may have to remove a startup taint.
        machine.reach(Milestone::Registered).await?;
        machine.cordon().await.map_err(cannot("cordon the Node"))?;
        Ok(machine)
    }

    pub async fn reach(&mut self, milestone: Milestone) -> Result<(), Stop> {
        let Self { context, prefix, site, joining, pods, .. } = self;
        let look = async || {
            look(context, &site.claim, pods.as_ref(), |snapshot, claim, now| {
                site.node = snapshot.node_of(claim).map(|node| node.meta.clone()).unwrap_or_default();
                joining.look(snapshot, claim, milestone, now)
            })
            .await
        };
        context.until((prefix, GLANCE), look).await
    }

    /// Has `judge` look at the claim. The trial ends if the fence has fallen.
    pub async fn look(
        &self,
        judge: impl FnOnce(&Snapshot, &Claim, Timestamp) -> Result<Progress, Stop>,
    ) -> Result<Progress, Stop> {
        look(self.context, &self.site.claim, self.pods.as_ref(), |snapshot, claim, now| {
            let progress = judge(snapshot, claim, now)?;
            let mut pods = snapshot.pods.on(&self.site.node.name).iter().filter(|pod| pod.is_active());
            let is_fenced = pods.any(|pod| pod.meta.labels.get(names::COMPONENT) == Some(Fence::COMPONENT));
            if self.was_fenced.replace(is_fenced) && !is_fenced {
                return Err(Subject::Node.unknown("the pod that keeps production off the node is gone"));
            }
            Ok(progress)
        })
        .await
    }

    async fn cordon(&self) -> Result<(), Error> {
        let (nodes, mut tries) = (self.context.objects(&resources::nodes(), None), 0);
        loop {
            tries += 1;
            match nodes.merge(&self.site.node.name, &launch::cordon(&nodes.get(&self.site.node.name).await?)).await {
                Err(error) if error.code() == Some(409) && tries < 20 => {}
                answer => return answer.map(drop),
            }
        }
    }

    pub fn labels(&self) -> Labels {
        self.context
            .see(|it| it.nodes.get(&self.site.node.name).map(|node| node.meta.labels.clone()).unwrap_or_default())
    }

    pub fn joined(&self) -> String {
        let waited = Timestamp::now().duration_since(self.joining.began);
        let of =
            |it: &Snapshot| it.trials.claims.get(&self.site.claim.name).map(|claim| stages::joined(it, claim, waited));
        self.context.see(of).unwrap_or_default()
    }

    /// What the result does not cover, and pods that came before the fence was up or that named the Node.
    pub fn notes(&self) -> Vec<String> {
        let labels = self.labels();
        self.context.see(|snapshot| {
            let pods = snapshot.pods.on(&self.site.node.name).iter();
            let pods = pods.filter(|pod| pod.is_application() && pod.is_active() && !pod.meta.labels.has(names::TRIAL));
            let pods = pods.map(|pod| format!("pod {} got onto the trial node, and goes with it", pod.full_name()));
            let untried = launch::untried_architectures(snapshot, &self.context.setup.pool, &labels).into_iter();
            pods.chain(untried.map(|it| format!("the pool also has {it} nodes, and none of those was tried"))).collect()
        })
    }
}

/// Asks `judge` only while the claim is in sight and is not being deleted.
async fn look(
    context: &Context<'_>,
    Meta { name, version, .. }: &Meta,
    pods: Option<&NodePods>,
    judge: impl FnOnce(&Snapshot, &Claim, Timestamp) -> Result<Progress, Stop>,
) -> Result<Progress, Stop> {
    let waiting = |state: &str| Ok(Progress::Waiting(Subject::Node, state.to_owned()));
    if let Err(cause) = context.catch_up(pods) {
        return waiting(&cause);
    }
    let judged = context.see(|snapshot| match snapshot.trials.claims.get(name) {
        None if snapshot.claims_version < *version => Some(waiting("no machine is launched yet")),
        claim => claim.filter(|claim| !claim.meta.deleting).map(|claim| judge(snapshot, claim, Timestamp::now())),
    });
    if let Some(judged) = judged {
        return judged;
    }
    // Karpenter says why only in an Event, which may trail the deletion.
    tokio::time::sleep(Duration::from_secs(1)).await;
    context.may_go_on(&Subject::Node)?;
    let warning = reads::last_warning(context.client, name).await.ok().flatten();
    Err(Subject::Node.unknown(match warning.map(|(reason, message)| (reason, context.setup.secrets.hide(&message))) {
        Some((reason, message)) if reason.starts_with("InsufficientCapacity") => format!("no capacity: {message}"),
        Some((reason, message)) => format!("the NodeClaim was deleted: {reason}: {message}"),
        None => "the NodeClaim was deleted, as when the cloud takes a machine back or has none".to_owned(),
    }))
}

/// A pending pod that tolerates every taint would get the node as it joins, before a fence can be put there.
async fn wait_for_intruders(context: &Context<'_>, launch: &Launch, prefix: &str) -> Result<(), Stop> {
    let began = Timestamp::now();
    let look = async || {
        let pending = reads::pods_on::<Tenant>(context.client, "").await.map_err(cannot("list the pending pods"))?;
        let mut pending = pending.iter().filter(|tenant| tenant.pod.is_active());
        let Some(Tenant { pod, .. }) = pending.find(|it| launch.would_take(&context.setup.trial, &it.needs)) else {
            return Ok(Progress::Done);
        };
        let state = format!("pod {} is Pending and tolerates every taint, so it would get the node", pod.full_name());
        let is_over = Timestamp::now() >= began + context.setup.timing.patience();
        if is_over { Err(Subject::Node.unknown(state)) } else { Ok(Progress::Waiting(Subject::Node, state)) }
    };
    context.until((prefix, POLL * 2), look).await
}
