//! The lines that several kinds of explanation share.

use nodedrift_api::ledger::{Method, Slot};
use nodedrift_engine::{
    detect::Status,
    observe::Policy,
    report::{advice, outlook::Outlook, overview::Soak},
    rollout::WaitReason,
};

use crate::{
    output::{Clock, DIM, PLAIN, Page, RED, rollout, style_of},
    session::Session,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// What passes is folded into one line.
    Notable,
    Everything,
}

pub fn status(page: &mut Page, status: Status, reason: &str) {
    let reason = if status == Status::InSync { String::new() } else { format!(" ({reason})") };
    page.field("Status:", &[(style_of(status), status.name()), (PLAIN, &reason)]);
}

pub fn action(page: &mut Page, action: Option<&str>) {
    page.field("To do:", &[action.map_or((DIM, "nothing"), |action| (PLAIN, action))]);
}

/// What would move by itself does not while the controller is down.
pub fn or_start_controller(session: &Session, action: Option<String>) -> Option<String> {
    action.or_else(|| (session.running == Some(false)).then(|| "start the controller".to_owned()))
}

pub fn slot(page: &mut Page, outlook: &Outlook, policy: &Policy, slot: &Slot) {
    let verb = if slot.method == Method::Replace { "replacement" } else { "repair" };
    let note = slot.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
    page.field("Cure:", &[(PLAIN, &format!("{verb} in progress ({:?}){note}", slot.phase))]);
    if let Some(soak) = Soak::of(policy, slot) {
        page.field("Soak:", &[(PLAIN, &rollout::soak(soak, Clock::Running(outlook.now)))]);
    }
}

/// Says so if the policy has halted, and returns what to do about that.
pub fn halt(page: &mut Page, outlook: &Outlook, policy: &Policy) -> Option<String> {
    let halt = policy.status.rollout.halt.as_ref()?;
    page.field("Rollout:", &[(RED, "halted"), (PLAIN, &format!(" ({}): {}", halt.reason, halt.message))]);
    advice::for_reason(outlook.snapshot, Some(policy), WaitReason::Halted, outlook.now)
}

/// Leaves out those with no value.
pub fn facts<'a>(page: &mut Page, facts: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) {
    page.gap();
    for (label, value) in facts {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            page.field(label, &[(PLAIN, value)]);
        }
    }
}
