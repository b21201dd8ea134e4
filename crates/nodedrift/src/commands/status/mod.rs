//! `status`: the nodes and their rollouts, once or as they change. It needs only read access.

mod args;
mod chosen;
mod document;
mod fleet;
mod log;
mod remarks;
mod render;
mod tables;

use std::io::{IsTerminal, Write as _};

use anyhow::{Result, bail, ensure};
use nodedrift_engine::detect::unclaimed::judge_unclaimed;

use self::{
    args::Format,
    chosen::Chosen,
    document::Document,
    log::Log,
    remarks::remarks,
    render::{Medium, render},
};
use crate::{
    connection::Connection,
    output,
    session::{Mode, Session},
};

pub use args::Args;

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    if args.all_contexts {
        ensure!(connection.contexts.is_empty(), "give --all-contexts or --context, and not both");
        fleet::run(&args, connection, &connection.every_context()?).await
    } else if connection.contexts.len() > 1 {
        fleet::run(&args, connection, &connection.contexts).await
    } else {
        of_one_cluster(&args, connection).await
    }
}

async fn of_one_cluster(args: &Args, connection: &Connection) -> Result<()> {
    let medium = match (args.watch, std::io::stdout().is_terminal()) {
        (false, _) => Medium::Once,
        (true, true) => Medium::Screen,
        (true, false) => Medium::Log,
    };
    let mut session = Session::open_for_nodes(connection, if args.watch { Mode::Watch } else { Mode::Once }).await?;
    if let Some(name) = args.selection.names.iter().find(|name| !Chosen::has_name(&session, name)) {
        bail!("no Node or NodeClaim is named {name:?}");
    }
    let mut chosen = Chosen::new(&args.selection, &session).await?;
    let (mut shown, mut log) = (None, Log::default());
    loop {
        session.read_pods(None).await;
        let judgements = session.judge_with_leaving();
        let outlook = session.outlook(&judgements);
        let unclaimed = judge_unclaimed(session.snapshot(), args.group_by.as_deref(), outlook.now);
        let document = Document::new(None, &outlook, &judgements, &unclaimed, &chosen);
        let is_table = matches!(args.output, None | Some(Format::Wide));
        let is_log = medium == Medium::Log && is_table;
        let text =
            if is_log { log.news(args, &document, outlook.now) } else { render(args, medium, &document, outlook.now)? };
        // A controller that stops changes no table, and a watcher must hear of it.
        let frame = Some((text, session.caveats()));
        if let Some((text, caveats)) = &frame
            && shown != frame
        {
            let gap = if shown.is_some() { "\n" } else { "" };
            let separator = match medium {
                Medium::Screen if is_table => "\x1b[H\x1b[2J".to_owned(),
                Medium::Log if is_table => String::new(),
                _ if shown.is_some() && args.output == Some(Format::Yaml) => "---\n".to_owned(),
                _ => gap.to_owned(),
            };
            // Past the colour filter, which would drop the clearing of the screen too.
            let _ = std::io::stdout().write_all(separator.as_bytes());
            if !output::print(text)? {
                return Ok(());
            }
            // Clearing the screen takes the remarks with it.
            if (is_table && medium == Medium::Screen) || shown.as_ref().is_none_or(|(_, told)| told != caveats) {
                for remark in remarks(args, &session, &document) {
                    remark.say("");
                }
            }
        }
        if !args.watch {
            return Ok(());
        }
        shown = frame;
        session.refresh().await;
        chosen.refresh(&session).await;
    }
}
