//! A Hetzner server against its class and its claim.

use std::collections::{BTreeMap, BTreeSet};

use nodedrift_api::names::kubernetes;
use serde_json::Value;

use super::{
    inputs::Inputs,
    machine::{self, Found},
    outcome::{Attempt, CheckState, Outcome, Sourced},
};
use crate::{
    detect::{baseline::Template, verdict::Finding},
    model::{
        cloud::Machine,
        profile::Live,
        spec::{keys_in, may_show},
    },
    value::{FieldPath, MissingInput, MissingReason, Reason, Side},
};

/// The provider sets these on every server, whatever the class says.
const PROVIDERS_LABELS: [&str; 4] =
    ["karpenter.sh/cluster", "karpenter.sh/managed-by", "karpenter.sh/nodeclaim", "karpenter.sh/nodepool"];

/// What a class asks of a server, or what a server has.
#[derive(Default)]
struct Traits<'a> {
    networks: BTreeSet<i64>,
    firewalls: BTreeSet<i64>,
    labels: BTreeMap<&'a str, &'a str>,
}

impl<'a> Traits<'a> {
    fn of_spec(spec: &'a Value) -> Self {
        let labels = spec["labels"].as_object().into_iter().flatten();
        let labels = labels.filter(|(key, _)| !PROVIDERS_LABELS.contains(&key.as_str()));
        Self {
            networks: spec["networkID"].as_i64().into_iter().collect(),
            firewalls: spec["firewallIDs"].as_array().into_iter().flatten().filter_map(Value::as_i64).collect(),
            labels: labels.filter_map(|(key, value)| Some((&**key, value.as_str()?))).collect(),
        }
    }
}

pub(super) fn check(inputs: Inputs, outcome: &mut Outcome) -> Attempt {
    if inputs.profile().live != Some(Live::HetznerServer) {
        return Ok(CheckState::NotApplicable("the class is not an HCloudNodeClass"));
    }
    let ((history, current), ignored) = (inputs.class()?, inputs.ignored()?);
    let baseline = Template::Class.baseline(inputs.snapshot, inputs.claim, history);
    let (seal, ignored) = (&current.seal, current.seal.paths(ignored));
    let revision = history.launch_spec(&baseline.revision);
    let revision = revision.filter(|old| keys_in([&old.spec["labels"], &current.revision.spec["labels"]]).len() < 2);
    let launched = revision.map(|revision| Traits::of_spec(&revision.spec));
    let label = |key| inputs.snapshot.label(inputs.claim, key);
    let lost = || MissingInput::new(MissingReason::BaselineUnknown, "the revision at launch is gone");

    let (machine, doubt) = match machine::find(inputs, &mut outcome.queries)? {
        Found::TooNew(missing) => return Err(missing),
        Found::Early(machine, doubt) => (Some(machine), Some(doubt)),
        Found::Machine(machine) => (Some(machine), None),
        Found::Unmanaged => (None, None),
    };
    let (actual, server_type, location, source) = if let Some(Machine { server: Some(server), location, .. }) = machine
    {
        let (networks, firewalls) =
            (server.networks.iter().copied().collect(), server.firewalls.iter().copied().collect());
        let traits = Traits { networks, firewalls, labels: server.labels.iter().collect() };
        (traits, Some(&*server.server_type), Some(&**location), "the Hetzner API")
    } else {
        let revision = revision.ok_or_else(lost)?;
        // The cloud controller's zones are data centres, such as `fsn1-dc14`.
        let location = label(kubernetes::ZONE).and_then(|zone| zone.split("-dc").next());
        (Traits::of_spec(&revision.spec), None, location, "the revision at launch and the claim's labels")
    };
    outcome.actual = Sourced::some("networks, firewalls, type, location and labels", source);
    outcome.expected = Sourced::some("networkID, firewallIDs, locations and labels", inputs.claim.class.to_string());

    let (wanted, before) = (Traits::of_spec(&current.revision.spec), launched.as_ref());
    let mut findings = Vec::new();
    let mut find = |reason, path: &[&str], actual: &str, expected: &str| {
        let path = FieldPath::of(path);
        if !ignored.iter().any(|pattern| pattern.covers(&path)) {
            findings.push(Finding::new(reason, &path.brief(), actual, expected));
        }
    };
    if let Some((has, wants)) = compare(&actual.networks, &wanted.networks, before.map(|before| &before.networks)) {
        find(Reason::NetworkDrift, &["networkID"], &has, &wants);
    }
    if let Some((has, wants)) = compare(&actual.firewalls, &wanted.firewalls, before.map(|before| &before.firewalls)) {
        find(Reason::FirewallDrift, &["firewallIDs"], &has, &wants);
    }
    if let Some((has, wants)) =
        server_type.zip(label(kubernetes::INSTANCE_TYPE)).filter(|(has, wants)| !has.is_empty() && has != wants)
    {
        find(Reason::ServerTypeDrift, &["serverType"], has, wants);
    }
    let locations: Vec<_> =
        current.revision.spec["locations"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    if let Some(has) = location.filter(|has| !has.is_empty() && !locations.is_empty() && !locations.contains(has)) {
        find(Reason::LocationDrift, &["locations"], has, &format!("one of [{}]", locations.join(", ")));
    }
    // A label that was never in the class is another tool's.
    let keys: BTreeSet<_> =
        wanted.labels.keys().chain(before.into_iter().flat_map(|before| before.labels.keys())).collect();
    for key in keys {
        let path = FieldPath::of(&["labels", key]);
        let sides = [&actual, &wanted].map(|side| {
            side.labels
                .iter()
                .find(|(other, _)| key == *other || seal.token(key) == seal.token(other))
                .map(|(_, value)| *value)
        });
        if sides[0].map(|it| seal.token(it)) == sides[1].map(|it| seal.token(it))
            || ignored.iter().any(|pattern| pattern.covers(&path))
        {
            continue;
        }
        let [has, wants] = sides.map(Side::of);
        findings.push(if sides.iter().flatten().all(|value| may_show(value, &path, &current.profile)) {
            Finding::between(Reason::LabelsDrift, &path.brief(), has, wants)
        } else {
            Finding::sensitive(Reason::LabelsDrift, &path.brief())
        });
    }
    // Without the revision a removal cannot be seen, so an earlier finding must not be cleared.
    let had_finding = inputs.recorded.is_some_and(|recorded| recorded.has_finding(outcome.check));
    match doubt {
        Some(doubt) if !findings.is_empty() => Err(doubt),
        _ if findings.is_empty() && before.is_none() && had_finding => Err(lost()),
        _ => Ok(findings.into()),
    }
}

/// Both sides as text, if the server lacks an ID that the class has or keeps one that the class dropped.
fn compare(actual: &BTreeSet<i64>, wanted: &BTreeSet<i64>, before: Option<&BTreeSet<i64>>) -> Option<(String, String)> {
    let ours: BTreeSet<_> =
        actual.iter().filter(|id| wanted.contains(id) || before.is_some_and(|ids| ids.contains(id))).copied().collect();
    let show = |ids: &BTreeSet<i64>| format!("{:?}", Vec::from_iter(ids));
    (ours != *wanted).then(|| (show(actual), show(wanted)))
}
