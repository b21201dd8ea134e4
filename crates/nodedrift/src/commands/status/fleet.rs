//! `status` of several clusters, read side by side. One that cannot be read is reported, and hides no other.

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use nodedrift_engine::detect::unclaimed::judge_unclaimed;

use super::{
    args::{Args, Format},
    chosen::Chosen,
    document::{Document, Failure},
    remarks::remarks,
    render::{Medium, render},
};
use crate::{
    connection::Connection,
    output::{self, count},
    session::{Mode, Session},
};

/// Each may run a credential plugin, which is a process of its own.
const AT_ONCE: usize = 16;

pub async fn run(args: &Args, connection: &Connection, contexts: &[String]) -> Result<()> {
    ensure!(!args.watch, "--watch follows one cluster; give one --context");
    ensure!(args.output != Some(Format::Name), "-o name cannot say which cluster a name is in; use -o json");
    let open = async |context: &String| -> Result<_> {
        let mut session = Session::open_for_nodes(&connection.to(context), Mode::Once).await?;
        session.read_pods(None).await;
        Ok((Chosen::new(&args.selection, &session).await?, session.judge_with_leaving(), session))
    };
    let opened: Vec<_> = stream::iter(contexts).map(open).buffered(AT_ONCE).collect().await;

    let (mut document, mut clusters) = (Document::default(), Vec::new());
    for (context, opened) in contexts.iter().zip(&opened) {
        match opened {
            Ok(cluster) => clusters.push((context, cluster)),
            Err(error) => document.errors.push(Failure { context, message: format!("{error:#}") }),
        }
    }
    let looks = clusters.iter().map(|(_, (_, judgements, session))| {
        (session.outlook(judgements), judge_unclaimed(session.snapshot(), args.group_by.as_deref(), Timestamp::now()))
    });
    let looks: Vec<_> = looks.collect();
    let mut said = Vec::new();
    for ((context, (chosen, judgements, session)), (outlook, unclaimed)) in clusters.iter().zip(&looks) {
        let part = Document::new(Some(context), outlook, judgements, unclaimed, chosen);
        said.extend(remarks(args, session, &part).into_iter().map(|remark| (remark, &***context)));
        document.append(part);
    }

    output::print(&render(args, Medium::Once, &document, Timestamp::now())?)?;
    // What holds for many clusters is said once.
    said.sort();
    for same in said.chunk_by(|(a, _), (b, _)| a == b) {
        same[0].0.say(&format!("{}: ", output::some_of(same.iter().map(|(_, context)| *context))));
    }
    for Failure { context, message } in &document.errors {
        output::error(&format!("{context}: {message}"));
    }
    if !document.errors.is_empty() {
        bail!("{} of {} could not be read", document.errors.len(), count(contexts.len(), "cluster"));
    }
    let is_known = |name: &&String| clusters.iter().any(|(_, (.., session))| Chosen::has_name(session, name));
    match args.selection.names.iter().find(|name| !is_known(name)) {
        Some(name) => bail!("no Node or NodeClaim is named {name:?}"),
        None => Ok(()),
    }
}
