//! One node: its verdict, where its cure stands, and its checks.

use anyhow::{Result, bail};
use jiff::Timestamp;
use nodedrift_api::Claim;
use nodedrift_engine::{
    detect::{Judgements, Status, judge},
    report::{
        advice,
        blockers::{Obstacles, obstacles},
        outlook::{Outlook, Turn},
    },
};

use super::{
    checks,
    lines::{self, Depth},
};
use crate::{
    output::{PLAIN, Page, RED, YELLOW},
    selection::node_name,
    session::Session,
};

pub fn explain(session: &Session, judgements: &Judgements, claim: &Claim, depth: Depth) -> Result<Page> {
    let (snapshot, name) = (session.snapshot(), &*claim.meta.name);
    let deleting =
        claim.meta.deleting.then(|| judge(snapshot, claim, None, session.grace(), Timestamp::now())).flatten();
    let Some(verdict) = judgements.get(&claim.meta.name).or(deleting.as_ref()).map(|judgement| &judgement.verdict)
    else {
        bail!("NodeClaim {name} is not launched yet, so there is nothing to compare");
    };
    let (status, outlook) = (verdict.status(), session.outlook(judgements));
    let found = if status == Status::Drifted { obstacles(snapshot, claim, outlook.now) } else { Obstacles::default() };
    let policy = outlook.policy_of(claim);

    let mut page = Page::default();
    lines::status(&mut page, status, verdict.reason());
    let slot = outlook.find_slot(|slot| slot.uid == *claim.meta.uid || slot.successor.as_deref() == Some(name));
    let action = if let Some((policy, slot)) = slot {
        lines::slot(&mut page, &outlook, policy, slot);
        lines::or_start_controller(session, lines::halt(&mut page, &outlook, policy))
    } else if status == Status::Drifted {
        turn(&mut page, session, &outlook, claim)
    } else {
        // The node that a rollout halted on is often in sync.
        let halted = policy.and_then(|policy| lines::halt(&mut page, &outlook, policy));
        advice::for_verdict(snapshot, claim, verdict).or(halted)
    };
    lines::action(&mut page, action.as_deref());
    found.blockers.iter().for_each(|blocker| page.field("Blocked by:", &[(RED, blocker)]));
    found.forced.iter().for_each(|warning| page.field("At risk:", &[(YELLOW, warning)]));

    let class = claim.class.to_string();
    lines::facts(
        &mut page,
        [
            ("Node:", node_name(snapshot, claim)),
            ("NodeClaim:", Some(name)),
            ("Replaces:", slot.map(|(_, slot)| &*slot.claim).filter(|replaced| *replaced != name)),
            ("NodePool:", claim.pool()),
            ("NodeClass:", Some(&*class)),
            ("Policy:", policy.map(|policy| &*policy.meta.name)),
        ],
    );
    page.gap();
    checks::add_to(&mut page, snapshot, claim, verdict, depth);
    Ok(page)
}

/// Says why a drifted node has no slot, and returns what to do about that.
fn turn(page: &mut Page, session: &Session, outlook: &Outlook, claim: &Claim) -> Option<String> {
    let (cure, action) = match outlook.turn(claim) {
        Turn::Waiting(wait) => (
            format!("waiting ({}): {}", wait.reason, wait.detail),
            advice::for_wait(outlook.snapshot, outlook.policy_of(claim), wait, outlook.now),
        ),
        Turn::Leaving => ("it is being deleted".to_owned(), None),
        Turn::Unknown => ("not known, since policies or pools cannot be read".to_owned(), None),
        Turn::Next | Turn::InProgress(_) => ("it is next".to_owned(), None),
    };
    page.field("Cure:", &[(PLAIN, &cure)]);
    lines::or_start_controller(session, action)
}
