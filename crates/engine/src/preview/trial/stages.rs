//! Judges a trial's class and its node, from their creation until they are ready for pods.

use jiff::{SignedDuration, Timestamp};
use nodedrift_api::{
    Claim, Condition,
    names::{karpenter, kubernetes},
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    report::{Stop, Subject},
    secrets::Secrets,
    timing::Timing,
};
use crate::{
    observe::Snapshot,
    rollout::symptom::Symptom,
    value::{human, some_of},
};

/// The reason of a condition that its controller has yet to look at.
const UNSEEN: &str = "AwaitingReconciliation";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// With what it waits for.
    Waiting(Subject, String),
}

/// Providers have no common word for it.
const NO_CAPACITY: [&str; 5] = ["Capacity", "Quota", "Allocation", "NotAvailable", "LimitExceeded"];

fn said(condition: &Condition, secrets: &Secrets) -> String {
    if condition.message.is_empty() { condition.reason.to_string() } else { secrets.hide(&condition.message) }
}

pub fn class(status: &Value, waited: SignedDuration, timing: Timing, secrets: &Secrets) -> Result<Progress, Stop> {
    let conditions = Vec::<Condition>::deserialize(&status["conditions"]).unwrap_or_default();
    let ready = conditions.iter().find(|condition| &*condition.kind == "Ready");
    let is_refused = ready.is_some_and(|ready| &*ready.status == "False");
    if ready.is_some_and(Condition::is_true) {
        return Ok(Progress::Done);
    } else if waited < if is_refused { timing.for_errors() } else { timing.patience() } {
        return Ok(Progress::Waiting(Subject::Class, "the class is not Ready yet".to_owned()));
    }
    // `Ready` only lists the others, and one that is Unknown mostly waits for one that is False.
    let unmet = conditions.iter().filter(|condition| !condition.is_true());
    let cause = unmet.min_by_key(|condition| (&*condition.status != "False", &*condition.kind == "Ready"));
    let cause =
        cause.map_or("the provider says nothing of it".to_owned(), |it| format!("{}: {}", it.kind, said(it, secrets)));
    Err(Subject::Class.fault(format!("the class is not Ready after {}: {cause}", human(waited))))
}

/// What the selectors of a class give, by its status, beside what today's give.
pub fn resolved(status: &Value, today: &Value) -> String {
    let found = |value: &Value| {
        let ids = value.as_array().into_iter().flatten().filter_map(|it| it["id"].as_str().or(it["name"].as_str()));
        let mut ids: Vec<_> = ids.chain(value.as_str()).map(str::to_owned).collect();
        ids.sort();
        ids.dedup();
        ids
    };
    let listed = |ids: &[String]| some_of(ids.iter().map(String::as_str));
    // A copy has an instance profile of its own.
    let fields = status.as_object().into_iter().flatten().filter(|(field, _)| *field != "instanceProfile");
    let fields = fields.filter_map(|(field, value)| {
        let (new, old) = (found(value), found(&today[field]));
        let today = if new == old { "as today".to_owned() } else { format!("today {}", listed(&old)) };
        let today = if old.is_empty() { String::new() } else { format!(" ({today})") };
        (!new.is_empty()).then(|| format!("; {field}: {}{today}", listed(&new)))
    });
    ["the class is Ready".to_owned()].into_iter().chain(fields).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Milestone {
    /// It has a Node.
    Joined,
    /// Karpenter has put the claim's taints on the Node, and will not again.
    Registered,
    Initialized,
}

/// A node on its way to those.
pub struct Joining<'a> {
    timing: Timing,
    secrets: &'a Secrets,
    pub began: Timestamp,
    /// Since when the provider has reported an error.
    erring: Option<Timestamp>,
}

impl<'a> Joining<'a> {
    pub fn new(timing: Timing, secrets: &'a Secrets, now: Timestamp) -> Self {
        Self { timing, secrets, began: now, erring: None }
    }

    pub fn look(
        &mut self,
        snapshot: &Snapshot,
        claim: &Claim,
        milestone: Milestone,
        now: Timestamp,
    ) -> Result<Progress, Stop> {
        let is_reached = match milestone {
            Milestone::Joined => true,
            Milestone::Registered => claim.is(karpenter::REGISTERED),
            Milestone::Initialized => claim.is(karpenter::INITIALIZED),
        };
        let unmet = |kind| claim.condition(kind).filter(|it| !it.is_true() && &*it.reason != UNSEEN);
        let waited = now.duration_since(self.began);
        let mut is_over = waited >= self.timing.to_join();
        let state = match (snapshot.node_of(claim), unmet(karpenter::LAUNCHED)) {
            (Some(_), _) if is_reached => return Ok(Progress::Done),
            (Some(node), _) => {
                let why =
                    unmet(karpenter::REGISTERED).or(unmet(karpenter::INITIALIZED)).map(|it| said(it, self.secrets));
                let pods =
                    snapshot.pods.on(&node.meta.name).iter().filter(|pod| pod.is_daemon() && !pod.node_name.is_empty());
                let worst =
                    pods.filter_map(|pod| Some((Symptom::of(pod, now)?, pod))).max_by_key(|(symptom, _)| *symptom);
                let causes = why.into_iter().chain(worst.map(|(symptom, pod)| symptom.describe(pod)));
                let state = format!("Node {} is not initialized", node.meta.name);
                [state].into_iter().chain(causes).collect::<Vec<_>>().join("; ")
            }
            _ if claim.is_launched() => "the machine has not joined the cluster".to_owned(),
            (None, Some(error)) => {
                is_over |= now >= *self.erring.get_or_insert(now) + self.timing.for_errors();
                if is_over && NO_CAPACITY.iter().any(|word| error.reason.contains(word)) {
                    return Err(Subject::Node.unknown(format!("no capacity: {}", said(error, self.secrets))));
                }
                format!("no machine is launched: {}", said(error, self.secrets))
            }
            (None, None) if is_over => {
                let cause = format!("Karpenter has not acted on the NodeClaim in {}; is it running?", human(waited));
                return Err(Subject::Node.unknown(cause));
            }
            (None, None) => "no machine is launched yet".to_owned(),
        };
        if is_over {
            return Err(Subject::Node.fault(format!("after {}, {state}", human(waited))));
        }
        Ok(Progress::Waiting(Subject::Node, state))
    }
}

pub fn joined(snapshot: &Snapshot, claim: &Claim, waited: SignedDuration) -> String {
    let version = snapshot.node_of(claim).map(|node| &*node.kubelet_version);
    let labels = [kubernetes::INSTANCE_TYPE, karpenter::CAPACITY_TYPE].map(|key| snapshot.label(claim, key));
    let facts = labels.into_iter().chain([version, Some(&*claim.image_id)]).flatten().filter(|fact| !fact.is_empty());
    format!("{} joined in {} ({})", claim.node_name, human(waited), facts.collect::<Vec<_>>().join(", "))
}
