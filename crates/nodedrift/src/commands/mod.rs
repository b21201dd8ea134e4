//! One module per command.

mod cleanup;
mod daemon;
mod doctor;
mod explain;
mod history;
mod pause;
mod plan;
mod promote;
mod rollback;
mod settle;
mod status;
mod trial;
mod wait;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use nodedrift_api::crds;

use crate::{connection::Connection, output};

#[derive(Subcommand)]
pub enum Command {
    /// Show which nodes are drifted
    Status(status::Args),
    /// Show why a node is drifted, and what a node, a policy or a pool waits for
    Explain(explain::Args),
    /// Show which nodes an edit would drift or cure
    Plan(plan::Args),
    /// Prove an edit on a throwaway node
    Try(trial::Args),
    /// Wait until nodes are in sync
    Wait(wait::Args),
    /// Check the installation
    Doctor(doctor::Args),
    /// Declare that nodes with an unknown baseline are as their class says
    Accept(settle::Accept),
    /// Declare that nodes are drifted
    Mark(settle::Mark),
    /// Stop starting replacements and repairs
    Pause(pause::Pause),
    /// Continue after a pause or a halt
    Resume(pause::Resume),
    /// Approve the step that a rollout waits at
    Promote(promote::Args),
    /// Show the revisions of a class or a pool, or a policy's recent rollouts
    History(history::Args),
    /// Turn back an edit or a bad image, or print the patch that would
    Rollback(rollback::Args),
    /// Undo what nodedrift did to claims, Nodes and pools, after uninstalling it
    Cleanup(cleanup::Args),
    /// Run the controller
    Controller(Box<daemon::Controller>),
    /// Run the agent on a long-lived host
    Agent(daemon::Agent),
    /// Print the CRDs
    #[command(after_help = "Example:\n  nodedrift crds | kubectl apply --server-side -f -")]
    Crds {
        /// Also print a NodeClaim CRD, for clusters without Karpenter
        #[arg(long)]
        with_nodeclaim: bool,
    },
    /// Print shell completions
    #[command(
        after_help = "For `kubectl drift`, with names from the cluster, link this binary as kubectl_complete-drift.

Example:
  source <(nodedrift completions bash)"
    )]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// For `plan` and `try`, 1 is an answer about the edit.
    pub fn exit_code_on_error(&self) -> ExitCode {
        ExitCode::from(if matches!(self, Self::Plan(_) | Self::Try(_)) { 2 } else { 1 })
    }

    pub async fn run(self, connection: &Connection, mut cli: clap::Command) -> Result<ExitCode> {
        match self {
            Self::Plan(args) => return plan::run(args, connection).await,
            Self::Try(args) => return Box::pin(trial::run(args, connection)).await,
            Self::Doctor(_) => return doctor::run(connection).await,
            Self::Status(args) => status::run(args, connection).await?,
            Self::Explain(args) => explain::run(args, connection).await?,
            Self::Wait(args) => wait::run(args, connection).await?,
            Self::Accept(args) => settle::accept(args, connection).await?,
            Self::Mark(args) => settle::mark(args, connection).await?,
            Self::Pause(args) => pause::pause(args, connection).await?,
            Self::Resume(args) => pause::resume(args, connection).await?,
            Self::Promote(args) => promote::run(args, connection).await?,
            Self::History(args) => history::run(args, connection).await?,
            Self::Rollback(args) => rollback::run(args, connection).await?,
            Self::Cleanup(args) => cleanup::run(args, connection).await?,
            Self::Controller(args) => Box::pin(daemon::controller(*args, connection)).await?,
            Self::Agent(args) => Box::pin(daemon::agent(args)).await?,
            Self::Crds { with_nodeclaim } => {
                for crd in crds::ours().into_iter().chain(with_nodeclaim.then(crds::node_claim)) {
                    output::print(&format_args!("---\n{}", output::yaml(&crd)?))?;
                }
            }
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut cli, "nodedrift", &mut script);
                output::print(&String::from_utf8(script)?)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
