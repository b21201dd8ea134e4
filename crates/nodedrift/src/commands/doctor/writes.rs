//! Sends each kind of write that the controller needs as a dry run, to see whether RBAC and admission allow it.

use jiff::Timestamp;
use nodedrift_cluster::{Error, Sender};
use nodedrift_engine::{commands::rehearsal, write::Write};

use super::{actor::Actor, report::Report};
use crate::session::Session;

enum Answer {
    Taken,
    /// It got past authorization, which is all that can be learnt.
    Authorized,
    DeniedByRbac(Error),
    Failed(Error),
}

pub(super) async fn check(report: &mut Report, session: &Session, actor: &Actor) {
    let yours = session.sender(true);
    let theirs = actor.client().map(|client| Sender { client: client.clone(), ..session.sender(true) });
    // Said once, before the first write that is tried in your name.
    let mut caveat = match actor {
        Actor::Controller(_) => None,
        Actor::WithoutGroups { user, .. } => Some(format!(
            "cannot tell whether the controller has its rights, which may come from the groups of its user {user}; \
             writes are tried in your name instead, so they test admission but not its role"
        )),
        Actor::You => {
            report.warn("writes are tried in your name, not the controller's, so they test admission but not its role");
            None
        }
    };
    for (what, write) in rehearsal::writes(session.snapshot(), Timestamp::now()) {
        if let Some(theirs) = &theirs {
            let answer = send(theirs, &write).await;
            if !matches!((actor, &answer), (Actor::WithoutGroups { .. }, Answer::DeniedByRbac(_))) {
                tell(report, "the controller", what, answer);
                continue;
            }
        }
        if let Some(caveat) = caveat.take() {
            report.warn(&caveat);
        }
        match send(&yours, &write).await {
            Answer::DeniedByRbac(_) => report.warn(&format!("not tried, since you may not {what}")),
            answer => tell(report, "you", what, answer),
        }
    }
}

async fn send(sender: &Sender, write: &Write) -> Answer {
    match sender.send(write).await {
        Ok(_) => Answer::Taken,
        Err(error) if matches!(error.code(), Some(404 | 409)) => Answer::Authorized,
        Err(error) if error.is_rbac_denial() => Answer::DeniedByRbac(error),
        Err(error) => Answer::Failed(error),
    }
}

fn tell(report: &mut Report, who: &str, what: &str, answer: Answer) {
    match answer {
        Answer::Taken => report.ok(&format!("{who} can {what}")),
        Answer::Authorized => report.ok(&format!("{who} may {what}")),
        Answer::DeniedByRbac(error) | Answer::Failed(error) => report.fail(&format!("{who} cannot {what}: {error}")),
    }
}
