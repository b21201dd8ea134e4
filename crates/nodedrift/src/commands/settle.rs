//! `accept` and `mark`: the operator's word on a claim.

use anyhow::{Result, bail, ensure};
use futures::StreamExt;
use nodedrift_api::{Claim, names};
use nodedrift_cluster::reads;
use nodedrift_engine::{
    act::stamp,
    detect::{Grace, judge},
    observe::Feed,
    write::{Purpose, Target, Write},
};

use crate::{
    connection::Connection,
    output::{self, count},
    selection::Selection,
    session::{Mode, Session},
};

#[derive(clap::Args)]
#[command(
    after_help = "Only claims that are Unknown with reason BaselineUnknown are changed. Edits that were seen stay drift.

Example:
  kubectl drift accept -l karpenter.sh/nodepool=general"
)]
pub struct Accept {
    #[command(flatten)]
    targets: Targets,
}

#[derive(clap::Args)]
#[command(after_help = "A marked claim has the reason ManualDrift, which a policy cures like any other.

Examples:
  kubectl drift mark aks-general-x7k2p --reason 'bad disk'
  kubectl drift mark aks-general-x7k2p --undo")]
pub struct Mark {
    #[command(flatten)]
    targets: Targets,
    /// Why, for whoever finds the mark
    #[arg(long, conflicts_with = "undo")]
    reason: Option<String>,
    /// Take the mark away
    #[arg(long)]
    undo: bool,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).args(["names", "selector", "all"]))]
struct Targets {
    #[command(flatten)]
    selection: Selection,
    /// Every claim
    #[arg(long)]
    all: bool,
    /// Have the server check the change, and store nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn accept(Accept { targets }: Accept, connection: &Connection) -> Result<()> {
    let decide = |session: &Session, claim: &Claim| {
        let grace = Grace::For(jiff::SignedDuration::ZERO);
        let judgement = judge(session.snapshot(), claim, None, grace, jiff::Timestamp::now())?;
        stamp::accept(session.snapshot(), claim, &judgement.verdict)
    };
    change(&targets, connection, ("accepted", "no selected claim has an unknown baseline"), true, decide).await
}

pub async fn mark(Mark { targets, reason, undo }: Mark, connection: &Connection) -> Result<()> {
    ensure!(
        reason.as_ref().is_none_or(|reason| reason.chars().count() <= 200),
        "--reason may have at most 200 characters"
    );
    let who = reads::whoami(&connection.client().await?).await.unwrap_or_else(|_| "an operator".to_owned());
    let text = (!undo).then(|| format!("by {who}{}", reason.map(|reason| format!(": {reason}")).unwrap_or_default()));
    let decide = |_: &Session, claim: &Claim| {
        let write = Write::annotate(
            Purpose::Mark,
            Target::Claim(claim.meta.name.clone()),
            &claim.meta,
            [(names::MARKED, text.clone())],
        );
        (claim.annotation(names::MARKED) != text.as_deref()).then_some(write)
    };
    change(&targets, connection, (if undo { "unmarked" } else { "marked" }, "nothing to change"), false, decide).await
}

/// Decides again after a conflict, since the controller writes to the same claims.
async fn change(
    targets: &Targets,
    connection: &Connection,
    (done, nothing): (&str, &str),
    needs_revisions: bool,
    decide: impl Fn(&Session, &Claim) -> Option<Write>,
) -> Result<()> {
    let (mut finished, mut failed) = (std::collections::BTreeSet::new(), 0);
    for _ in 0..5 {
        let session = Session::open(connection, targets.selection.selector.as_deref(), Mode::Once).await?;
        if needs_revisions {
            session.config_map()?;
            ensure!(session.snapshot().is_live(&Feed::Revisions), "cannot read the controller's ControllerRevisions");
        }
        let claims = targets.selection.claims(session.snapshot())?;
        ensure!(!claims.is_empty(), "no NodeClaims match");
        let writes = claims
            .into_iter()
            .filter_map(|claim| decide(&session, claim))
            .filter(|write| !finished.contains(&write.target));
        let sender = &session.sender(targets.dry_run);
        let sends = futures::stream::iter(writes.collect::<Vec<_>>())
            .map(|write| async move { (sender.send(&write).await, write.target) });

        let mut conflicts = false;
        for (result, target) in sends.buffered(16).collect::<Vec<_>>().await {
            match result {
                Ok(_) => {
                    output::say(&format!("{target} {done}{}", if targets.dry_run { " (dry run)" } else { "" }))?;
                }
                Err(error) if error.code() == Some(409) || error.is_failed_test() => {
                    conflicts = true;
                    continue;
                }
                Err(error) => {
                    failed += 1;
                    output::error(&format!("{target}: {error}"));
                }
            }
            finished.insert(target);
        }
        if !conflicts {
            ensure!(failed == 0, "{} could not be {done}", count(failed, "claim"));
            if finished.is_empty() {
                output::note(nothing);
            }
            return Ok(());
        }
    }
    bail!("some claims keep changing; run the command again")
}
