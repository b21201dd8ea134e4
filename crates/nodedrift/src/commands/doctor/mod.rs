//! `doctor`: checks the installation. Every write that it sends is a dry run.

mod actor;
mod classes;
mod report;
mod writes;

use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use nodedrift_api::{GroupKind, Text, names, policy::Action};
use nodedrift_engine::{
    karpenter::Release,
    observe::{Feed, FeedState, Snapshot},
    report::{
        outcome::{self, RolloutOutcome},
        warnings::{budget_warnings, governs_nothing, trials},
    },
};

use self::{actor::Actor, report::Report};
use crate::{
    connection::Connection,
    output::{self, count},
    session::{Activity, Mode, Session},
};

#[derive(clap::Args)]
#[command(
    after_help = "Changes nothing: the controller's writes are sent as dry runs, in its name if you may impersonate it.
Exits with 1 if a check fails.

Example:
  kubectl drift doctor"
)]
pub struct Args;

pub async fn run(connection: &Connection) -> Result<ExitCode> {
    let session = Session::open_any(connection, None, Mode::Once).await?;
    let (snapshot, mut report) = (session.snapshot(), Report::default());
    kinds(&mut report, snapshot);
    karpenter(&mut report, snapshot);
    controller(&mut report, &session);
    installs(&mut report, &session);
    let actor = Actor::find(&session, connection).await?;
    classes::check(&mut report, &session, &actor).await;
    writes::check(&mut report, &session, &actor).await;

    budget_warnings(snapshot, Timestamp::now()).for_each(|(_, warning)| report.warn(&warning));
    for warning in trials(snapshot) {
        report.warn(&warning);
    }
    for policy in &snapshot.policies {
        if let Some(warning) = governs_nothing(policy) {
            report.warn(&warning);
        }
        let troubled = [("Valid", "False"), ("Halted", "True")];
        for Condition { type_, status, reason, message, .. } in &policy.status.conditions {
            let line = format!("DriftPolicy/{}: {reason}: {message}", policy.meta.name);
            if troubled.contains(&(type_, status)) || reason == "GateMissing" {
                report.fail(&line);
            } else if reason == "GateContested" || (reason == "GateOff" && policy.spec.action == Action::Remediate) {
                report.warn(&line);
            }
        }
    }
    if let RolloutOutcome::Failed(cause) = outcome::of(&session.outlook(&session.judge()), &[Text::default()].into()) {
        report.fail(&cause);
    }
    match snapshot.unclaimed_nodes().len() {
        _ if !snapshot.is_live(&Feed::Nodes) => {}
        0 => report.ok("every Node has a NodeClaim"),
        unclaimed => report
            .ok(&format!("{} without a NodeClaim will be reported on, and never acted on", count(unclaimed, "Node"))),
    }
    output::print(&report.page)?;
    Ok(ExitCode::from(u8::from(report.failed)))
}

fn kinds(report: &mut Report, snapshot: &Snapshot) {
    for (feed, state) in snapshot.feeds.iter().filter(|(feed, _)| !matches!(feed, Feed::ConfigMap | Feed::Revisions)) {
        let needed = match feed {
            Feed::Kind(kind) => {
                *kind == GroupKind::host_class()
                    || snapshot.claims.values().any(|claim| claim.class.group_kind() == *kind)
            }
            _ => true,
        };
        match state {
            FeedState::Live if *feed == Feed::Nodes => {}
            FeedState::Live => report.ok(&format!("the {feed} CRD is installed")),
            FeedState::NotInstalled if needed => report.fail(&format!("the {feed} CRD is not installed")),
            FeedState::NotInstalled => {}
            FeedState::Down(cause) => report.warn(&format!("you cannot read {feed} objects: {cause}")),
        }
    }
}

fn karpenter(report: &mut Report, snapshot: &Snapshot) {
    match snapshot.karpenter {
        Release::Unknown => {}
        Release::TooOld => report.fail(Release::TOO_OLD),
        Release::Supported => report.ok("Karpenter's CRDs are those of 1.2 or later"),
    }
}

fn controller(report: &mut Report, session: &Session) {
    let config_map = match session.config_map() {
        Ok(config_map) => config_map,
        Err(error) => return report.fail(&error.to_string()),
    };
    let which = format!("controller {} in namespace {}", config_map.version(), config_map.meta.namespace);
    match session.running {
        Some(true) => report.ok(&format!("{which} is running")),
        Some(false) => report.fail(&format!("{which} is not running")),
        None => report.warn(&format!("you cannot read the Lease of {which}")),
    }
    if config_map.version() != env!("CARGO_PKG_VERSION") {
        report.warn(&format!(
            "this command is {}, so its verdicts may differ from the controller's",
            env!("CARGO_PKG_VERSION")
        ));
    }
    if session.running != Some(false) {
        for (purpose, refused) in config_map.settings().refused_writes {
            let (object, message) = (refused.object, refused.message);
            report.fail(&format!("the controller's {purpose} writes do not get through, as to {object}: {message}"));
        }
    }
    let claims = session.snapshot().claims.values().filter(|claim| claim.is_launched() && !claim.meta.deleting);
    match claims.filter(|claim| claim.condition(names::CONDITION).is_none()).count() {
        0 => report.ok("every launched claim has a verdict"),
        missing => report.warn(&format!("no verdict is recorded on {}", count(missing, "launched claim"))),
    }
}

fn installs(report: &mut Report, session: &Session) {
    if session.config_maps.len() < 2 {
        return;
    }
    let mut acting = None;
    for install in &session.installs {
        let which = format!("the install in namespace {}", install.namespace);
        match (install.activity, &install.stands_by_for, acting) {
            (Activity::Stopped, ..) => report.warn(&format!(
                "{which} is not running; if it was uninstalled, delete the ConfigMap and Lease `nodedrift` there"
            )),
            (_, Some(other), _) => {
                report.warn(&format!("{which} stands by for the one in namespace {other}; uninstall one of them"));
            }
            (Activity::Unknown, ..) => report.warn(&format!("{which} acts if it runs, but you cannot read its Lease")),
            (Activity::Running, _, Some(first)) => {
                report.fail(&format!("{which} acts, and so does the one in namespace {first}; uninstall one of them"));
            }
            (Activity::Running, _, None) => {
                acting = Some(&install.namespace);
                report.ok(&format!("{which} is the one that acts"));
            }
        }
    }
}
