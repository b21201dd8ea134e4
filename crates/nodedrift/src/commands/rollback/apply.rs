//! `rollback --apply`: patches the objects with the user's own rights, and follows the revert.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::Api;
use nodedrift_api::Untyped;
use nodedrift_cluster::{Slim, within};
use nodedrift_engine::{
    observe::Policy,
    preview::rollback::{Rollback, Undo, write},
};
use tokio::time::Instant;

use crate::{
    connection::Connection,
    output,
    session::{Mode, Session},
};

/// Its status and a pool's budgets change all the time. So only a change of what was planned from is somebody's edit.
async fn patch(session: &Session, undo: &Undo, dry_run: bool) -> Result<()> {
    let (snapshot, sender) = (session.snapshot(), session.sender(dry_run));
    let target = write(snapshot, undo, &nodedrift_api::Meta::default()).target;
    let (resource, _, name) = sender.locate(&target);
    let objects = Api::<Slim<Untyped>>::all_with(session.client.clone(), &resource);
    for _ in 0..10 {
        let live = within(Duration::from_secs(10), objects.get(name)).await?.view;
        let is_it =
            |policy: &Policy| (&policy.meta.uid, policy.meta.generation) == (&live.meta.uid, live.meta.generation);
        let is_as_planned =
            snapshot.current(&undo.object).map_or(snapshot.policies.iter().any(is_it), |it| it.is_still(&live));
        ensure!(is_as_planned, "somebody has edited it since the plan was made; run this again to see what that means");
        match sender.send(&write(snapshot, undo, &live.meta)).await {
            Err(error) if error.code() == Some(409) => {}
            answer => return Ok(answer.map(drop)?),
        }
    }
    bail!("it keeps changing")
}

pub async fn apply(session: &Session, Rollback { undos, halted, .. }: &Rollback, is_confirmed: bool) -> Result<()> {
    if undos.is_empty() {
        return Ok(());
    }
    if !is_confirmed {
        output::confirm("Roll back?")?;
    }
    for undo in undos {
        patch(session, undo, true)
            .await
            .with_context(|| format!("nothing was changed, because {} cannot be patched", undo.object))?;
    }
    for (at, undo) in undos.iter().enumerate() {
        let names = |undos: &[Undo]| undos.iter().map(|undo| undo.object.to_string()).collect::<Vec<_>>().join(", ");
        let done = if at == 0 { "nothing".to_owned() } else { format!("only {}", names(&undos[..at])) };
        patch(session, undo, false)
            .await
            .with_context(|| format!("{done} was rolled back, and not {}", names(&undos[at..])))?;
        output::say(&format!("{} rolled back", undo.object))?;
    }
    for policy in halted {
        output::warning(&format!("DriftPolicy/{policy} stays halted until you run `nodedrift resume {policy}`"));
    }
    Ok(())
}

/// `before` is the cluster as it was, whose halts may outlast the patch until the provider has caught up.
pub async fn wait(
    connection: &Connection,
    before: &Session,
    rollback: &Rollback,
    timeout: Option<Duration>,
) -> Result<()> {
    ensure!(rollback.halted.is_empty(), "the patch does not end the halt, so there is nothing to wait for");
    let halts = before.snapshot().policies.iter().filter_map(|policy| policy.status.rollout.halt.as_ref());
    let (halts, deadline): (Vec<_>, _) = (halts.collect(), timeout.map(|timeout| Instant::now() + timeout));
    let (mut session, mut shown) = (Session::open(connection, None, Mode::Watch).await?, String::new());
    session.caveats().iter().for_each(|caveat| output::note(caveat));
    loop {
        let (outlook, mut lines) = (session.outlook(&session.judge()), Vec::new());
        for policy in
            outlook.policies().filter(|it| rollback.policies.contains(&it.meta.name) && outlook.has_rollout(it))
        {
            let state = match (&policy.status.rollout.halt, policy.condition("Progressing")) {
                (Some(halt), _) if !halts.contains(&halt) => {
                    bail!("{} has halted again: {}", policy.title(), halt.message)
                }
                (Some(_), _) | (_, None) => "waiting for the controller and the provider to see the patch",
                (None, Some(progressing)) => &progressing.message,
            };
            lines.push(format!("{}: {state}", policy.title()));
        }
        if lines.is_empty() {
            return output::say("the rollback is complete");
        } else if std::mem::replace(&mut shown, lines.join("; ")) != shown {
            output::say(&shown)?;
        }
        ensure!(deadline.is_none_or(|deadline| Instant::now() < deadline), "timed out with {shown}");
        session.refresh().await;
    }
}
