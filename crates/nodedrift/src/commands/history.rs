//! `history`: the revisions of a class or a pool, or the recent rollouts of a policy.

use anyhow::Result;
use clap::ValueEnum;
use jiff::Timestamp;
use nodedrift_api::progress::{Outcome, RolloutRecord};
use nodedrift_engine::{
    report::{
        history::Entry,
        subject::{self, Subject},
    },
    value::human,
};
use serde::Serialize;

use crate::{
    connection::Connection,
    output::{self, BOLD, GREEN, PLAIN, Page, RED, Table, YELLOW},
    session::{Mode, Session},
};

const CHANGES_SHOWN: usize = 3;

#[derive(clap::Args)]
#[command(
    after_help = "The last ten revisions are kept, and any older one that a node still runs. So are a policy's last ten rollouts.

Examples:
  kubectl drift history aksnodeclass/default
  kubectl drift history nodepool/general -o json
  kubectl drift history prod"
)]
pub struct Args {
    /// A NodeClass or a NodePool as KIND/NAME, or the name of a DriftPolicy
    #[arg(value_name = "KIND/NAME|POLICY")]
    subject: String,
    /// The format. Wide shows every changed field
    #[arg(long, short)]
    output: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Wide,
    Json,
    Yaml,
}

#[derive(Serialize)]
struct Document<'a, T> {
    items: &'a [T],
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let session = Session::open(connection, None, Mode::Once).await?;
    session.config_map()?;
    let snapshot = session.snapshot();
    session.caveats().iter().for_each(|caveat| output::note(caveat));
    match subject::find(snapshot, &args.subject)? {
        Subject::Class(tracked) => {
            let entries = tracked.entries(snapshot);
            let most = if args.output == Some(Format::Wide) { usize::MAX } else { CHANGES_SHOWN };
            show(&entries, args.output, &revisions(&entries, most))
        }
        Subject::Policy(policy) => {
            let records = &policy.status.rollout.history;
            if records.is_empty() {
                output::note(&format!("{} has no rollout on record", policy.title()));
            }
            show(records, args.output, &rollouts(records, Timestamp::now()))
        }
    }
}

fn show<T: Serialize>(items: &[T], format: Option<Format>, table: &Table) -> Result<()> {
    let text = match format {
        Some(Format::Json) => output::json(&Document { items })?,
        Some(Format::Yaml) => output::yaml(&Document { items })?,
        Some(Format::Wide) | None => {
            let mut page = Page::default();
            table.add_to(&mut page);
            page.to_string()
        }
    };
    output::print(&text).map(drop)
}

fn revisions(entries: &[Entry], most: usize) -> Table {
    let mut table = Table::new(&["REVISION", "AT", "BY", "NODES", "CHANGES"]);
    for (at, entry) in entries.iter().enumerate() {
        let mut changes: Vec<_> = entry.changes.iter().take(most).map(ToString::to_string).collect();
        changes.extend((entry.changes.len() > most).then(|| format!("and {} more", entry.changes.len() - most)));
        changes.extend((at == 0 && changes.is_empty()).then(|| "<oldest kept>".to_owned()));
        table.row([
            if entry.current {
                (BOLD, format!("{} (current)", entry.revision))
            } else {
                (PLAIN, entry.revision.to_string())
            },
            (PLAIN, entry.at.to_string()),
            (PLAIN, entry.by.as_deref().unwrap_or("<unknown>").to_owned()),
            (PLAIN, entry.nodes.to_string()),
            (PLAIN, changes.join("; ")),
        ]);
    }
    table
}

fn rollouts(records: &[RolloutRecord], now: Timestamp) -> Table {
    let mut table = Table::new(&[
        "STARTED",
        "DURATION",
        "OUTCOME",
        "NODES",
        "POOLS",
        "REASONS",
        "FIELDS",
        "APPROVED BY",
        "MESSAGE",
    ]);
    for record in records {
        let style = match record.outcome {
            Outcome::InProgress | Outcome::Reverted => YELLOW,
            Outcome::Completed => GREEN,
            Outcome::Halted => RED,
            Outcome::Withdrawn | Outcome::Superseded => PLAIN,
        };
        table.row([
            (PLAIN, format!("{:.0}", record.started)),
            (PLAIN, human(record.ended.unwrap_or(now).duration_since(record.started))),
            (style, format!("{:?}", record.outcome)),
            (PLAIN, record.nodes.to_string()),
            (PLAIN, record.pools.join(",")),
            (PLAIN, record.reasons.join(",")),
            (PLAIN, record.fields.join(",")),
            (PLAIN, record.approved_by.join(",")),
            (PLAIN, record.message.clone()),
        ]);
    }
    table
}
