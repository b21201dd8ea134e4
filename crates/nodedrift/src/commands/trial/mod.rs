//! `try`: proves an edit on one throwaway node for each pool, with the user's own rights and no controller.
//!
//! [`setup`] works out and rehearses each trial, [`course`] runs it on a [`machine`] with its [`residents`], and [`teardown`] removes it.

mod context;
mod course;
mod machine;
mod render;
mod residents;
mod setup;
mod teardown;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context as _, Result, anyhow, ensure};
use clap::ValueEnum;
use futures::future::join_all;
use jiff::SignedDuration;
use nodedrift_engine::{
    preview::trial::{
        launch::pools_to_try,
        pods::Probe,
        report::{Item, Outcome, Subject},
        timing::Timing,
    },
    value::parse_duration,
};

use self::{
    context::Context,
    render::Report,
    setup::{Setup, Wishes},
};
use super::plan::{self, Files, Remarks};
use crate::{
    connection::Connection,
    manifests::{self, Manifest},
    output,
    session::{Mode, Session},
    signals,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).args(["filename", "cleanup"]))]
#[command(
    after_help = "Launches a machine that you pay for, and writes no production object. Exits with 0 if the trial passed, 1 if the edit failed it, and 2 if it could not tell.

Examples:
  kubectl drift try -f nodeclass.yaml
  kubectl drift try -R -f karpenter/ --probe smoke-test.yaml --yes -o markdown
  kubectl drift try --cleanup"
)]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// Try this pool, even if it has no node to drift [default: each pool that the edit would or may drift]
    #[arg(long, value_name = "NAME")]
    pool: Vec<String>,
    /// A file of Jobs that must succeed on the trial node
    #[arg(long, value_name = "FILE")]
    probe: Vec<PathBuf>,
    /// How long the node's pods must stay well
    #[arg(long, default_value = "5m", value_parser = parse_duration)]
    soak: SignedDuration,
    /// When Karpenter ends the machines, even if this command is killed
    #[arg(long, default_value = "30m", value_parser = parse_duration)]
    timeout: SignedDuration,
    /// Any image that your policies allow, for the pod that keeps production off the node. It need not run
    #[arg(long, default_value = "registry.k8s.io/pause:3.10", value_name = "IMAGE")]
    fence_image: String,
    /// Leave the node and its pods until the timeout, to look into them
    #[arg(long)]
    keep: bool,
    /// Only show what would be made, and check the rights for it
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Remove all that any trial has made, including one that still runs
    #[arg(long, conflicts_with_all = ["pool", "probe", "keep", "dry_run", "output"])]
    cleanup: bool,
    /// The format
    #[arg(long, short, default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
}

pub async fn run(args: Args, connection: &Connection) -> Result<ExitCode> {
    if args.cleanup {
        return teardown::everything(connection).await.map(|()| ExitCode::SUCCESS);
    }
    let timing = Timing::new(args.soak, args.timeout).map_err(|cause| anyhow!("{cause}; raise --timeout"))?;
    let (input, jobs) = (args.files.scan()?, args.probe.iter().map(|file| manifests::all_in(file)));
    let jobs = jobs.collect::<Result<Vec<_>>>()?.concat();
    let mut session = Session::open(connection, None, Mode::Watch).await?;
    let probes = probes(&jobs, session.client.default_namespace())?;
    let mut remarks = Remarks::default();
    let (proposal, preview) = plan::read(&session, (&args.files, input), None, None, &mut remarks).await?;
    let pools = pools_to_try(&proposal, &preview, &args.pool).map_err(|cause| anyhow!(cause))?;
    drop(preview);
    remarks.warnings.iter().for_each(|warning| output::warning(warning));

    let setups =
        setup::all(&mut session, &proposal, &pools, &Wishes { probes, timing, fence_image: args.fence_image }).await?;
    let ready = setups.iter().filter(|setup| setup.refusal.is_none()).count();
    if ready > 0 {
        output::tell(&render::offer(&setups, timing));
    }
    let items = if args.dry_run || ready == 0 {
        setups.iter().map(untried).collect()
    } else {
        if !args.yes {
            output::confirm(&format!("Launch {}?", output::count(ready, "node")))?;
        }
        try_all(session, &setups, args.keep).await?
    };
    let report = Report { items, warnings: remarks.warnings };
    output::print(&match args.output {
        Format::Text => report.text().to_string(),
        Format::Json => output::json(&report)?,
        Format::Markdown => report.markdown(),
    })?;
    Ok(ExitCode::from(match report.result() {
        _ if args.dry_run && ready > 0 && ready == setups.len() => 0,
        Outcome::Passed => 0,
        Outcome::Failed => 1,
        Outcome::Inconclusive => 2,
    }))
}

fn probes(jobs: &[Manifest], namespace: &str) -> Result<Vec<Probe>> {
    let mut probes = Vec::<Probe>::new();
    for Manifest { origin, object } in jobs {
        let is_job = object["apiVersion"] == "batch/v1" && object["kind"] == "Job";
        ensure!(is_job, "{origin}: a probe must be a Job of batch/v1, and this is {}", object["kind"]);
        let probe = Probe::read(object, namespace).map_err(|cause| anyhow!(cause)).with_context(|| origin.clone())?;
        ensure!(probes.iter().all(|other| other.name != probe.name), "{origin}: another probe is named {}", probe.name);
        probes.push(probe);
    }
    Ok(probes)
}

fn untried(setup: &Setup) -> Item {
    let cause = setup.refusal.as_deref().unwrap_or("this was a dry run, and found nothing in the way");
    setup.item(vec![Subject::Setup.unknown(cause).blame(None)])
}

async fn try_all(session: Session, setups: &[Setup], keep: bool) -> Result<Vec<Item>> {
    let client = session.client.clone();
    let (index, follow) = session.share();
    let (stop, screen) = (signals::stop_on_signal()?, indicatif::MultiProgress::new());
    let trials = setups.iter().map(async |setup| {
        if setup.refusal.is_some() {
            return untried(setup);
        }
        let context = Context::new((&client, &index), setup, (&stop, &screen));
        let mut item = course::run(&context).await;
        if keep && !stop.is_cancelled() {
            item.notes.push("what was made is kept until the timeout, or until `nodedrift try --cleanup`".to_owned());
        } else {
            context.say("removing what was made");
            let removal = teardown::remove(&client, &setup.class_kinds(), Some(&setup.trial)).await;
            item.notes.extend(removal.err().map(|error| format!("{error:#}; `nodedrift try --cleanup` tries again")));
        }
        item
    });
    // Whoever interrupts twice will not wait for the cloud.
    let insists = async {
        stop.cancelled().await;
        signals::stop_on_signal()?.cancelled().await;
        Err(anyhow!("the machines end by the timeout, and `nodedrift try --cleanup` removes the rest"))
    };
    tokio::select! {
        items = join_all(trials) => Ok(items),
        error = insists => error,
        never = follow => match never {},
    }
}
