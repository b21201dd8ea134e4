//! `promote`: approves the step that a rollout waits at. It writes an annotation, which a GitOps sync leaves alone.

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use nodedrift_cluster::reads;
use nodedrift_engine::{commands::promotion, observe::Stops};

use super::pause::{NO_CLAIMS, find_policy};
use crate::{
    connection::Connection,
    output,
    session::{Mode, Session},
};

#[derive(clap::Args)]
#[command(after_help = "The approval counts only for the step that waits now, and for the change that is rolling out.

Example:
  kubectl drift promote prod")]
pub struct Args {
    /// A DriftPolicy that waits at a step with `approval: Manual`, or for a policy in `after` that lacks its change
    policy: String,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let session = Session::open_any(connection, Some(NO_CLAIMS), Mode::Once).await?;
    let policy = find_policy(&session, &args.policy)?;
    let by = reads::whoami(&session.client).await.unwrap_or_else(|_| "an operator".to_owned());
    let (write, step) = promotion::approve(policy, by, Timestamp::now()).map_err(|refusal| anyhow!(refusal))?;
    let target = &write.target;
    session.sender(false).send(&write).await.with_context(|| target.to_string())?;
    let past = step.map_or("the policies that it comes after".to_owned(), |step| format!("step {step}"));
    output::say(&format!("{target} promoted past {past}"))?;
    if policy.status.rollout.halt.is_some() {
        output::warning(&format!("{target} has halted, so no node starts until it is resumed"));
    } else if policy
        .pause(Timestamp::now())
        .or(Stops::in_force(session.snapshot()).paused_by(Timestamp::now()))
        .is_some()
    {
        output::warning(&format!("{target} is paused, so no node starts until it is resumed"));
    } else if session.running == Some(false) {
        output::warning("the controller is not running, so no node starts until it is");
    }
    Ok(())
}
