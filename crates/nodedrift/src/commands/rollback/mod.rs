//! `rollback`: prints the patch that undoes an edit or stops a bad image, or applies it. Standard output holds nothing
//! else than that patch, or what was applied.

mod apply;

use std::{io::Write as _, time::Duration};

use anyhow::{Result, bail};
use jiff::Timestamp;
use nodedrift_engine::{
    preview::rollback::{Refusal, Remedy, Rollback, Undo, in_git, rollback},
    report::subject,
};

use super::plan;
use crate::{
    arguments::duration,
    connection::Connection,
    output::{self, BOLD, PLAIN, Page, YELLOW},
    session::{Mode, Session},
};

#[derive(clap::Args)]
#[command(
    after_help = "Without --apply it changes nothing: standard output is a JSON merge patch, and the rest goes to standard error.

A policy goes back to what most of its drifted nodes ran, and keeps any edit that was no drift. Of a pool only the template is patched. Drift of the version, of age or by a mark cannot be turned back. --apply sends every patch as a dry run first, stops if somebody has edited the object meanwhile, and changes nothing when it is run again. It is needed for several objects, and for sensitive values, which take the right to list the Secret nodedrift.

Examples:
  kubectl drift rollback prod --apply --wait
  kubectl drift rollback aksnodeclass/default > undo.json
  kubectl patch aksnodeclass default --type=merge --patch-file undo.json"
)]
pub struct Args {
    /// A NodeClass or a NodePool as KIND/NAME, or a DriftPolicy for what it was rolling out
    #[arg(value_name = "KIND/NAME|POLICY")]
    subject: String,
    /// A revision that history lists, or the start of its digest [default: the one before the current]
    #[arg(long, value_name = "REVISION")]
    to: Option<String>,
    /// Patch every object concerned, with your own rights, after showing the plan and asking
    #[arg(long)]
    apply: bool,
    /// Do not ask
    #[arg(long, short, requires = "apply")]
    yes: bool,
    /// Then wait until the nodes are turned back
    #[arg(long, requires = "apply")]
    wait: bool,
    /// Give up waiting after this long, with exit code 1 [default: never]
    #[arg(long, value_parser = duration, requires = "wait")]
    timeout: Option<Duration>,
}

async fn work_out(args: &Args, connection: &Connection, mode: Mode) -> Result<(Session, Result<Rollback, Refusal>)> {
    let session = Session::open(connection, None, mode).await?;
    session.config_map()?;
    let subject = subject::find(session.snapshot(), &args.subject)?;
    let rollback = rollback(session.snapshot(), &session.judge(), subject, args.to.as_deref(), Timestamp::now());
    Ok((session, rollback))
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let (mut session, mut rollback) = work_out(&args, connection, Mode::Once).await?;
    if args.apply && session.snapshot().has_sensitive_values() {
        (session, rollback) = work_out(&args, connection, Mode::WithSecret).await?;
    }
    let rollback = match rollback {
        Err(Refusal::AlreadyThere { .. }) if args.apply => Rollback::default(),
        Err(refusal @ Refusal::Sensitive { .. }) => {
            session.caveats().iter().for_each(|caveat| output::note(caveat));
            bail!(refusal)
        }
        other => other?,
    };
    if rollback.undos.is_empty() {
        output::note("nothing to do: the change has been undone already");
    } else {
        // First, so that a patch which the server would refuse is never printed.
        let plan = plan::of_patches(&session, &rollback.undos).await?;
        let commands = if args.apply { Page::default() } else { commands(&rollback)? };
        // There is nowhere left to report a failure to.
        let _ = write!(anstream::stderr(), "{}{commands}\n{plan}", explain(&session, &rollback));
    }
    match &*rollback.undos {
        _ if args.apply => {
            apply::apply(&session, &rollback, args.yes).await?;
            if args.wait { apply::wait(connection, &session, &rollback, args.timeout).await } else { Ok(()) }
        }
        [] => output::say("{}"),
        [undo] => output::print(&output::json(undo.patch.expose())?).map(drop),
        undos => {
            let objects: Vec<_> = undos.iter().map(|undo| undo.object.to_string()).collect();
            bail!(
                "{} each need a patch, so none is on standard output; run the commands above, or add --apply",
                objects.join(" and ")
            )
        }
    }
}

fn explain(session: &Session, rollback: &Rollback) -> Page {
    let mut page = Page::default();
    for Undo { object, remedy, .. } in &rollback.undos {
        match remedy {
            Remedy::Restore { revision, changes } => {
                page.line(&[(BOLD, &format!("{object} goes back to revision {revision}:"))]);
                for change in changes {
                    page.text(&format!("  {change}"));
                }
            }
            Remedy::Pin { image } => {
                page.line(&[(BOLD, &format!("{object} pins the image {image}, which its drifted nodes run."))]);
            }
            Remedy::Deny { images } => {
                let images = images.join(", ");
                page.line(&[(BOLD, &format!("{object} denies the image {images}, and rolls no more nodes to it."))]);
            }
        }
    }
    rollback.notes.iter().for_each(|note| page.line(&[(YELLOW, "note: "), (PLAIN, note)]));
    for undo in &rollback.undos {
        let Some(source) = in_git(session.snapshot(), undo) else { continue };
        let what =
            if matches!(undo.remedy, Remedy::Restore { .. }) { "change the fields above back" } else { "add the pin" };
        let note = format!("{} comes from {source}, which will undo this; {what} in Git too", undo.object);
        page.line(&[(YELLOW, "note: "), (PLAIN, &note)]);
    }
    page
}

fn commands(rollback: &Rollback) -> Result<Page> {
    let mut page = Page::default();
    page.text("");
    page.text("Nothing has been changed. To roll back, run this against the same cluster:");
    for undo in &rollback.undos {
        page.text(&format!("  {}", kubectl_patch(undo)?));
    }
    rollback.halted.iter().for_each(|policy| page.text(&format!("  nodedrift resume {policy}")));
    page.text("If the manifest is in Git, make the same change there, or the next sync undoes this one.");
    Ok(page)
}

fn kubectl_patch(Undo { object, patch, .. }: &Undo) -> Result<String> {
    // From the printed form, in which nothing is left that a terminal would act on.
    let json: String = output::json(patch.expose())?.lines().map(str::trim_start).collect();
    let (kind, quoted) = (object.kind.to_ascii_lowercase(), json.replace('\'', r"'\''"));
    Ok(format!("kubectl patch {kind}.{} {} --type=merge --patch '{quoted}'", object.group, object.name))
}
