//! The `nodedrift` binary, also installed as `kubectl-drift` and `kubectl_complete-drift`: arguments in, text out.

mod arguments;
mod clouds;
mod commands;
mod completion;
mod connection;
mod logging;
pub mod manifests;
mod output;
mod selection;
mod session;
mod signals;

use std::{path::Path, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};

use crate::{commands::Command, connection::Connection};

/// Finds, explains and cures drift of Kubernetes nodes.
#[derive(Parser)]
#[command(name = "nodedrift", version, max_term_width = 120)]
#[command(after_help = "Examples:
  kubectl drift status                  which nodes are drifted
  kubectl drift status --watch          follow a rollout
  kubectl drift explain NODE            why, and what keeps it from being replaced
  kubectl drift plan -f nodeclass.yaml  which nodes an edit would drift
  kubectl drift try -f nodeclass.yaml   whether a node made that way works")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

pub fn main() -> ExitCode {
    let invoked_as = std::env::args_os().next().unwrap_or_default();
    let bin_name = match Path::new(&invoked_as).file_stem().and_then(|name| name.to_str()) {
        Some("kubectl_complete-drift") => {
            let completed = completion::run(Cli::command(), std::env::args_os().collect());
            return exit(completed.map(|()| ExitCode::SUCCESS), ExitCode::FAILURE);
        }
        Some("kubectl-drift") => "kubectl drift",
        _ => "nodedrift",
    };
    let matches = Cli::command().bin_name(bin_name).get_matches();
    let Cli { command, connection } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());

    let on_error = command.exit_code_on_error();
    exit(block_on(command.run(&connection, Cli::command())), on_error)
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

fn exit(outcome: Result<ExitCode>, on_error: ExitCode) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        output::error(&format!("{error:#}"));
        on_error
    })
}
