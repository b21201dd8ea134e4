//! `wait`: blocks until nodes are in sync. Unknown never counts as that.

use std::{collections::BTreeSet, io::IsTerminal, time::Duration};

use anyhow::{Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use nodedrift_api::{Claim, Text};
use nodedrift_engine::{
    detect::{Judgements, Status},
    observe::{Feed, Snapshot},
    report::{
        advice,
        outcome::{self, RolloutOutcome},
        outlook::policy_name,
    },
};

use crate::{
    arguments::duration,
    connection::Connection,
    output,
    selection::Selection,
    session::{Mode, Session},
};

#[derive(clap::Args)]
#[command(after_help = "Unknown is not in sync. A named node that is replaced counts as done.

Examples:
  kubectl drift wait -l karpenter.sh/nodepool=general --timeout 2h
  kubectl drift wait --rollout --timeout 2h   in a pipeline: fails as soon as the rollout halts")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Give up after this long, with exit code 1. 0s checks once [default: never]
    #[arg(long, value_parser = duration)]
    timeout: Option<Duration>,
    /// Also wait for the last soak of the nodes' policies, and fail with the cause if one halts or is invalid
    #[arg(long)]
    rollout: bool,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let deadline = args.timeout.map(|timeout| tokio::time::Instant::now() + timeout);
    let mut session = Session::open(connection, args.selection.selector.as_deref(), Mode::Watch).await?;
    let named: Vec<Text> =
        args.selection.claims(session.snapshot())?.iter().map(|claim| claim.meta.name.clone()).collect();
    // A mistyped selector must not pass for success.
    ensure!(!named.is_empty(), "no NodeClaims match");
    session.caveats().iter().for_each(|caveat| output::note(caveat));

    let bar = std::io::stderr().is_terminal().then(|| ProgressBar::new(0));
    let style = ProgressStyle::with_template("[{bar:40}] {msg} ({elapsed})")?.progress_chars("=> ");
    let bar = bar.map(|bar| bar.with_style(style));
    let (mut shown, mut policies) = (String::new(), BTreeSet::new());
    loop {
        let snapshot = session.snapshot();
        let is_selected = |claim: &&Claim| args.selection.names.is_empty() || named.contains(&claim.meta.name);
        let claims: Vec<_> = snapshot.claims.values().filter(is_selected).collect();
        // A policy still counts once the claims that led us to it have been replaced.
        policies.extend(claims.iter().filter_map(|claim| policy_name(snapshot, claim)));
        let judgements = session.judge();
        let outcome = outcome::of(&session.outlook(&judgements), &policies);
        let (done, total, mut line) = progress(&session, &judgements, &claims);
        match &outcome {
            RolloutOutcome::Failed(cause) if args.rollout => {
                bar.inspect(ProgressBar::abandon);
                bail!("{cause}");
            }
            RolloutOutcome::Failed(cause) => line = format!("{line}; {cause}; with --rollout this would fail now"),
            RolloutOutcome::Unfinished(what) if args.rollout && done == total => line = format!("{line}; {what}"),
            _ => line.extend(policies_at_rest(snapshot, &policies)),
        }
        if let Some(bar) = &bar {
            bar.set_length(total as u64);
            bar.set_position(done as u64);
            bar.set_message(output::clean(&line));
        } else if line != shown {
            output::say(&line)?;
        }
        shown = line;
        if done == total && snapshot.is_live(&Feed::Claims) && (!args.rollout || outcome == RolloutOutcome::Finished) {
            bar.inspect(ProgressBar::finish);
            if let RolloutOutcome::Unfinished(what) = outcome {
                output::note(&format!("the nodes are in sync, but {what}; --rollout waits for that"));
            }
            return Ok(());
        }
        match deadline {
            Some(deadline) if tokio::time::timeout_at(deadline, session.refresh()).await.is_err() => {
                bar.inspect(ProgressBar::abandon);
                bail!("timed out with {shown}");
            }
            Some(_) => {}
            None => session.refresh().await,
        }
    }
}

/// Why each of these policies starts no node, and what to do about that.
fn policies_at_rest(snapshot: &Snapshot, names: &BTreeSet<Text>) -> Vec<String> {
    let policies = snapshot.policies.iter().filter(|policy| names.contains(&policy.meta.name));
    let lines = policies.filter_map(|policy| {
        let state = policy.condition("Progressing").filter(|it| it.status == "False" && it.reason != "Idle")?;
        let action = advice::for_state(snapshot, policy, Timestamp::now()).map(|action| format!("; to do: {action}"));
        Some(format!("; {} is {}: {}{}", policy.title(), state.reason, state.message, action.unwrap_or_default()))
    });
    lines.collect()
}

fn progress(session: &Session, judgements: &Judgements, claims: &[&Claim]) -> (usize, usize, String) {
    let status = |claim: &Claim| {
        let status = judgements.get(&claim.meta.name)?.verdict.status();
        Some(if status == Status::InSync && session.is_about_to_change(claim) { Status::Unknown } else { status })
    };
    let statuses: Vec<_> = claims.iter().copied().map(status).collect();
    let with = |status| statuses.iter().filter(|found| **found == status).count();

    let mut parts = vec![format!("{}/{} in sync", with(Some(Status::InSync)), statuses.len())];
    let others =
        [(Some(Status::Drifted), "drifted"), (Some(Status::Unknown), "unknown"), (None, "launching or leaving")];
    parts.extend(
        others
            .into_iter()
            .filter(|(status, _)| with(*status) > 0)
            .map(|(status, label)| format!("{} {label}", with(status))),
    );

    (with(Some(Status::InSync)), statuses.len(), parts.join(", "))
}
