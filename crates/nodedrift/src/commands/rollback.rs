//! `rollback`: prints the patch that undoes an edit or stops a bad image. Standard output holds nothing else.

use std::io::Write as _;

use anyhow::{Result, bail};
use jiff::Timestamp;
use nodedrift_engine::commands::{
    rollback::{Remedy, Rollback, Step, rollback},
    subject,
};

use super::plan;
use crate::{
    connection::Connection,
    output::{self, BOLD, PLAIN, Page, YELLOW},
    session::{Mode, Session},
};

#[derive(clap::Args)]
#[command(after_help = "Changes nothing. Standard output is a JSON merge patch, and the rest goes to standard error.

Examples:
  kubectl drift rollback prod
  kubectl drift rollback aksnodeclass/default > undo.json
  kubectl patch aksnodeclass default --type=merge --patch-file undo.json")]
pub struct Args {
    /// A NodeClass or a NodePool as KIND/NAME, or a DriftPolicy for what it was rolling out
    #[arg(value_name = "KIND/NAME|POLICY")]
    subject: String,
    /// A revision that history lists, or the start of its digest [default: the one before the current]
    #[arg(long, value_name = "REVISION")]
    to: Option<String>,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let session = Session::open(connection, None, Mode::Once).await?;
    session.config_map()?;
    let snapshot = session.snapshot();
    let subject = subject::find(snapshot, &args.subject)?;
    let rollback = rollback(snapshot, &session.judge(), subject, args.to.as_deref(), Timestamp::now())?;
    if rollback.steps.is_empty() {
        output::note("nothing to do: the change has been undone already");
        return output::say("{}");
    }
    // First, so that a patch which the server would refuse is never printed.
    let plan = plan::of_patches(&session, &rollback.steps).await?;

    let text = format!("{}\n{plan}", explain(&rollback)?);
    // There is nowhere left to report a failure to.
    let _ = anstream::stderr().write_all(text.as_bytes());
    let [step] = &*rollback.steps else {
        let objects: Vec<_> = rollback.steps.iter().map(|step| step.object.to_string()).collect();
        bail!("{} each need a patch, so none is on standard output; run the commands above", objects.join(" and "));
    };
    output::print(&output::json(&step.patch)?).map(drop)
}

fn explain(rollback: &Rollback) -> Result<Page> {
    let mut page = Page::default();
    for Step { object, remedy, .. } in &rollback.steps {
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

    page.gap();
    page.text("Nothing has been changed. To roll back, run this against the same cluster:");
    for step in &rollback.steps {
        page.text(&format!("  {}", kubectl_patch(step)?));
    }
    rollback.halted.iter().for_each(|policy| page.text(&format!("  nodedrift resume {policy}")));
    page.text("If the manifest is in Git, make the same change there, or the next sync undoes this one.");
    Ok(page)
}

fn kubectl_patch(Step { object, patch, .. }: &Step) -> Result<String> {
    // From the printed form, in which nothing is left that a terminal would act on.
    let json: String = output::json(patch)?.lines().map(str::trim_start).collect();
    let (kind, quoted) = (object.kind.to_ascii_lowercase(), json.replace('\'', r"'\''"));
    Ok(format!("kubectl patch {kind}.{} {} --type=merge --patch '{quoted}'", object.group, object.name))
}
