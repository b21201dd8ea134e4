//! `explain`: the answer first, then what to do, then the evidence. It runs the same checks and the same planner as the
//! controller.

mod checks;
mod departed;
mod group;
mod lines;
mod node;
mod subject;
mod unclaimed;

use anyhow::Result;
use jiff::Timestamp;
use nodedrift_engine::report::warnings::budget_warnings;

use self::{lines::Depth, subject::Subject};
use crate::{
    connection::Connection,
    output,
    selection::node_name,
    session::{Mode, Session},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl drift explain aks-general-x7k2p
  kubectl drift explain driftpolicy/prod
  kubectl drift explain nodepool/general")]
pub struct Args {
    /// A Node, a NodeClaim (also one that was just replaced), a DriftPolicy or a NodePool
    name: String,
    /// Also show the checks that pass or do not apply
    #[arg(long, short = 'A')]
    all: bool,
    /// Compare a Node that has no NodeClaim with those that have the same value of this label
    #[arg(long, value_name = "LABEL")]
    group_by: Option<String>,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let mut session = Session::open_for_nodes(connection, Mode::Once).await?;
    let node = match Subject::find(session.snapshot(), &args.name)? {
        Subject::Claim(claim) => node_name(session.snapshot(), claim).map(str::to_owned),
        _ => None,
    };
    session.read_pods(node.as_deref()).await;
    let (snapshot, judgements) = (session.snapshot(), session.judge());
    let depth = if args.all { Depth::Everything } else { Depth::Notable };
    let (page, pool) = match Subject::find(snapshot, &args.name)? {
        Subject::Claim(claim) => (node::explain(&session, &judgements, claim, depth)?, claim.pool()),
        Subject::Unclaimed(node) => (unclaimed::explain(snapshot, node, args.group_by.as_deref())?, None),
        Subject::Policy(policy) => (group::policy(&session, &judgements, policy, depth), None),
        Subject::Pool(pool) => (group::pool(&session, &judgements, pool), Some(&*pool.meta.name)),
        Subject::Absent(name) => (departed::explain(&session, &judgements, name).await?, None),
    };
    output::print(&page)?;
    budget_warnings(snapshot, Timestamp::now())
        .filter(|(name, _)| pool == Some(*name))
        .for_each(|(_, warning)| output::warning(&warning));
    session.caveats().iter().for_each(|caveat| output::note(caveat));
    Ok(())
}
