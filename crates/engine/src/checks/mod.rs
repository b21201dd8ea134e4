//! The checks. Each looks at one claim, and knows nothing of the others' results.

pub mod image;
mod kubelet;
mod lifetime;
mod machine;
pub mod requirements;
mod revision;
mod server;
pub mod version;

use jiff::Timestamp;
use nodedrift_api::{Claim, GroupKind, Node};

use crate::{
    Check, Current, Feed, FeedState, Finding, Gap, Snapshot, Tracked, Verdict, cloud::Query, policy::Policy,
    pool::Pool, record::Role, value::FieldPath,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Result {
    Pass,
    Drift(Vec<Finding>),
    Missing(Gap),
    NotApplicable(&'static str),
}

impl From<Vec<Finding>> for Result {
    fn from(findings: Vec<Finding>) -> Self {
        if findings.is_empty() { Self::Pass } else { Self::Drift(findings) }
    }
}

/// A value that a check compared, and where it came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sourced {
    pub value: String,
    pub source: String,
}

impl Sourced {
    fn some(value: impl std::fmt::Display, source: impl Into<String>) -> Option<Self> {
        Some(value).map(|value| Self { value: value.to_string(), source: source.into() })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub check: Check,
    pub result: Result,
    pub actual: Option<Sourced>,
    pub expected: Option<Sourced>,
    /// `None` if their input is missing, so that the earlier ones stand.
    pub advisories: Option<Vec<String>>,
    pub queries: Vec<Query>,
    pub recheck: Option<Timestamp>,
}

impl Outcome {
    fn advise(&mut self, advice: &str) {
        self.advisories.get_or_insert_default().push(crate::verdict::clip(advice, 300));
    }
}

type Attempt<T = Result> = std::result::Result<T, Gap>;

/// One claim, and the way to each input. Asking for one that is missing yields the gap to report.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub snapshot: &'a Snapshot,
    pub claim: &'a Claim,
    pub recorded: Option<&'a Verdict>,
    pub now: Timestamp,
}

impl<'a> Inputs<'a> {
    fn class(self) -> Attempt<(&'a Tracked, &'a Current)> {
        let class = &self.claim.class;
        let feed = Feed::Kind(class.group_kind());
        if class.kind.is_empty() || class.group.is_empty() {
            return Err(Gap::new("NodeClassNotFound", "the claim's nodeClassRef names no group and kind"));
        }
        self.snapshot.require(&feed, "NodeClassUnavailable")?;
        if self.snapshot.feeds.get(&feed) == Some(&FeedState::NotInstalled) {
            return Err(Gap::new("NodeClassNotFound", format!("the cluster has no CRD for {}", class.group_kind())));
        }
        let found = self.snapshot.tracked.get(class).and_then(|tracked| Some((tracked, tracked.current.as_ref()?)));
        let (tracked, current) =
            found.ok_or_else(|| Gap::new("NodeClassNotFound", format!("{class} does not exist")))?;
        current.defect.clone().map_or(Ok((tracked, current)), Err)
    }

    /// `None` if the claim does not come from a pool.
    fn pool(self) -> Attempt<Option<(&'a Tracked, &'a Current, &'a Pool)>> {
        let Some(name) = Role::Pool.of(self.claim) else { return Ok(None) };
        self.snapshot.require(&Feed::Kind(GroupKind::pool()), "NodePoolUnavailable")?;
        let current = self.snapshot.current(&name);
        if let Some(defect) = current.and_then(|current| current.defect.clone()) {
            return Err(defect);
        }
        if current.is_none() && self.claim.annotation(Role::Pool.revision_key()).is_some() {
            return Err(Gap::new("NodePoolNotFound", format!("{name} does not exist")));
        }
        Ok(self.snapshot.pool_of(self.claim).map(|(current, pool)| (&self.snapshot.tracked[&name], current, pool)))
    }

    fn node(self) -> Attempt<&'a Node> {
        self.snapshot.require(&Feed::Nodes, "NodeUnavailable")?;
        self.snapshot.node_of(self.claim).ok_or_else(|| Gap::new("NodeNotRegistered", "the claim has no Node"))
    }

    fn policy(self) -> Attempt<Option<&'a Policy>> {
        self.snapshot.require(&Feed::Policies, "PolicyUnavailable")?;
        match self.snapshot.policies_for(&self.claim.meta.labels).next() {
            Some(policy) if policy.unreadable => Err(Gap::new(
                "Undecodable",
                format!("DriftPolicy/{} does not decode: {}", policy.meta.name, policy.problems.join(", ")),
            )),
            policy => Ok(policy),
        }
    }

    fn ignored(self) -> Attempt<&'a [FieldPath]> {
        Ok(self.policy()?.map_or(&[], |policy| &policy.ignore))
    }

    fn profile(self) -> &'a crate::profile::Profile {
        self.snapshot.profiles.get(&self.claim.class.group_kind())
    }
}

/// Runs every check, in the order in which findings are listed.
pub fn run(snapshot: &Snapshot, claim: &Claim, recorded: Option<&Verdict>, now: Timestamp) -> Vec<Outcome> {
    type Run = fn(Inputs, &mut Outcome) -> Attempt;
    const CHECKS: [(Check, Run); 9] = [
        (Check::NodeClass, revision::class),
        (Check::Version, version::check),
        (Check::Image, image::check),
        (Check::Kubelet, kubelet::check),
        (Check::Server, server::check),
        (Check::NodePool, revision::pool),
        (Check::Requirements, requirements::check),
        (Check::Age, lifetime::age),
        (Check::Mark, |inputs, _| Ok(lifetime::mark(inputs))),
    ];
    let inputs = Inputs { snapshot, claim, recorded, now };
    let outcomes = CHECKS.iter().map(|&(check, run)| {
        let (actual, expected, advisories) = (None, None, Some(Vec::new()));
        let mut outcome =
            Outcome { check, result: Result::Pass, actual, expected, advisories, queries: Vec::new(), recheck: None };
        let attempt = match &claim.defect {
            Some(cause) if check != Check::Mark => {
                Err(Gap::new("Undecodable", format!("the claim does not decode: {cause}")))
            }
            _ => run(inputs, &mut outcome),
        };
        outcome.result = attempt.unwrap_or_else(Result::Missing);
        if matches!((check, &outcome.result), (Check::Version | Check::Kubelet, Result::Drift(_)))
            && kubelet::waits_for_repair_to_be_on(inputs)
        {
            outcome.advise(crate::control::REPAIR_IS_OFF);
        }
        outcome
    });
    outcomes.collect()
}
