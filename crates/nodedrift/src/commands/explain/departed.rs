//! A claim that a rollout has just taken away.

use anyhow::{Result, bail};
use nodedrift_cluster::reads;
use nodedrift_engine::{
    detect::Judgements,
    report::fate::{self, Ending},
    value::human,
};

use super::lines;
use crate::{
    output::{self, GREEN, PLAIN, Page, RED, YELLOW},
    session::Session,
};

pub async fn explain(session: &Session, judgements: &Judgements, name: &str) -> Result<Page> {
    let outlook = session.outlook(judgements);
    let mut page = Page::default();
    if let Some((policy, slot)) = outlook.find_slot(|slot| slot.claim == name) {
        page.field("Status:", &[(YELLOW, "Gone"), (PLAIN, &format!(": it was drifted ({})", slot.reasons.join(", ")))]);
        lines::slot(&mut page, &outlook, policy, slot);
        let halted = lines::halt(&mut page, &outlook, policy);
        lines::action(&mut page, lines::or_start_controller(session, halted).as_deref());
        let facts = [
            ("NodeClaim:", Some(name)),
            ("Successor:", slot.successor.as_deref()),
            ("NodePool:", Some(&*slot.pool)),
            ("Policy:", Some(&*policy.meta.name)),
        ];
        lines::facts(&mut page, facts);
        return Ok(page);
    }

    let events = reads::policy_events(&session.client).await.unwrap_or_else(|error| {
        output::note(&format!("Events would tell of a claim that was replaced, but cannot be read: {error}"));
        Vec::new()
    });
    let Some(fate) = fate::of(outlook.snapshot, &events, name) else {
        bail!("no Node or NodeClaim is named {name:?}, nor any DriftPolicy or NodePool");
    };
    let style = match fate.ending {
        Ending::Replaced => GREEN,
        Ending::Gone => YELLOW,
        Ending::Failed => RED,
    };
    let ago = fate.at.map(|at| format!(" {} ago", human(outlook.now.duration_since(at)))).unwrap_or_default();
    page.field("Status:", &[(style, &fate.ending.to_string()), (PLAIN, &format!("{ago}: {}", fate.message))]);
    let policy = outlook.policies().find(|policy| *policy.meta.name == *fate.policy);
    let halted = policy.and_then(|policy| lines::halt(&mut page, &outlook, policy));
    lines::action(&mut page, halted.as_deref());
    lines::facts(&mut page, [("NodeClaim:", Some(name)), ("Policy:", Some(&*fate.policy))]);
    Ok(page)
}
