//! The nodes of a policy or of a pool: how many are drifted, for what, and why they wait.

use std::collections::BTreeMap;

use nodedrift_api::Claim;
use nodedrift_engine::{
    detect::{Judgements, Status, Verdict},
    karpenter::Pool,
    observe::Policy,
    report::{advice, outlook::Outlook, overview::Overview, warnings::governs_nothing},
    rollout::WaitReason,
};

use super::lines::{self, Depth};
use crate::{
    output::{self, Clock, DIM, PLAIN, Page, RED, count, rollout, some_of, style_of},
    selection::node_name,
    session::Session,
};

struct Members<'a>(Vec<(&'a Claim, &'a Verdict)>);

pub fn policy(session: &Session, judgements: &Judgements, policy: &Policy, depth: Depth) -> Page {
    let outlook = session.outlook(judgements);
    let overview = Overview::of(&outlook, policy);
    let members = Members::new(&outlook, judgements, |claim| {
        outlook.policy_of(claim).is_some_and(|its| its.meta.name == policy.meta.name)
    });
    let mut page = Page::default();
    rollout::state(&mut page, &overview);
    let idle = || governs_nothing(policy).map(|why| format!("check its selector and its priority, since {why}"));
    let action = overview.action.clone().or_else(|| members.action(&outlook)).or_else(idle);
    lines::action(&mut page, lines::or_start_controller(session, action).as_deref());

    lines::facts(&mut page, [("Policy:", Some(overview.policy))]);
    members.counts(&mut page, "Nodes:");
    rollout::progress(&mut page, &overview, Clock::Running(outlook.now));
    members.details(&mut page, &outlook, Some(&overview));
    conditions(&mut page, policy, depth);
    page
}

pub fn pool(session: &Session, judgements: &Judgements, pool: &Pool) -> Page {
    let outlook = session.outlook(judgements);
    let name = &*pool.meta.name;
    let members = Members::new(&outlook, judgements, |claim| claim.pool() == Some(name));
    let policies = members.0.iter().filter_map(|(claim, _)| outlook.policy_of(claim));
    let policies: BTreeMap<_, _> = policies.map(|policy| (&policy.meta.name, policy)).collect();
    let overviews: Vec<_> = policies.into_values().map(|policy| Overview::of(&outlook, policy)).collect();
    let mut page = Page::default();
    members.counts(&mut page, "Status:");
    let halted = overviews.iter().find(|overview| overview.halt.is_some());
    let action = halted.and_then(|overview| overview.action.clone()).or_else(|| members.action(&outlook));
    lines::action(&mut page, lines::or_start_controller(session, action).as_deref());

    lines::facts(&mut page, [("NodePool:", Some(name))]);
    members.details(&mut page, &outlook, None);
    for overview in &overviews {
        lines::facts(&mut page, [("Policy:", Some(rollout::policy_title(overview)))]);
        rollout::state(&mut page, overview);
        rollout::progress(&mut page, overview, Clock::Running(outlook.now));
    }
    page
}

/// Those that the state does not already tell of.
fn conditions(page: &mut Page, policy: &Policy, depth: Depth) {
    for condition in &policy.status.conditions {
        let is_notable = match &*condition.type_ {
            "Valid" | "Writable" => condition.reason != condition.type_,
            "Gated" => !matches!(&*condition.reason, "GateOff" | "GateInPlace"),
            _ => false,
        };
        if is_notable || (depth == Depth::Everything && condition.type_ != "Progressing") {
            let state = format!("{} ({})", condition.status, condition.reason);
            let colon = if condition.message.is_empty() { "" } else { ": " };
            let parts = [(if is_notable { RED } else { PLAIN }, &*state), (PLAIN, colon), (PLAIN, &condition.message)];
            page.field(&format!("{}:", condition.type_), &parts);
        }
    }
}

impl<'a> Members<'a> {
    fn new(outlook: &Outlook<'a>, judgements: &'a Judgements, belongs: impl Fn(&Claim) -> bool) -> Self {
        let claims = outlook.snapshot.claims.values().filter(|claim| belongs(claim));
        Self(claims.filter_map(|claim| Some((claim, &judgements.get(&claim.meta.name)?.verdict))).collect())
    }

    fn with(&self, status: Status) -> impl Iterator<Item = &'a Claim> {
        self.0.iter().filter(move |(_, verdict)| verdict.status() == status).map(|(claim, _)| *claim)
    }

    /// For the commonest wait that needs somebody, or else for a node that is Unknown.
    fn action(&self, outlook: &Outlook) -> Option<String> {
        let waits = outlook.waits(self.with(Status::Drifted));
        let for_waits = waits.iter().find_map(|(wait, claims)| {
            let action = advice::for_wait(outlook.snapshot, outlook.policy_of(claims.first()?), wait, outlook.now)?;
            Some(format!("{action} ({})", wait.reason))
        });
        for_waits.or_else(|| {
            self.0.iter().find_map(|(claim, verdict)| advice::for_verdict(outlook.snapshot, claim, verdict))
        })
    }

    fn counts(&self, page: &mut Page, label: &str) {
        let [drifted, unknown, in_sync] =
            [Status::Drifted, Status::Unknown, Status::InSync].map(|status| self.with(status).count());
        let worst = match (drifted, unknown) {
            (0, 0) => Status::InSync,
            (0, _) => Status::Unknown,
            _ => Status::Drifted,
        };
        let text =
            format!("{drifted} of {} drifted, {unknown} unknown, {in_sync} in sync", count(self.0.len(), "node"));
        page.field(label, &[(style_of(worst), &text)]);
    }

    /// The cause of a halt is long, and is not repeated if `shown` is already on the page with it.
    fn details(&self, page: &mut Page, outlook: &Outlook, shown: Option<&Overview>) {
        let names = |claims: &[&Claim]| {
            some_of(claims.iter().map(|claim| node_name(outlook.snapshot, claim).unwrap_or(&claim.meta.name)))
        };
        let mut by_reason = BTreeMap::<_, (&Verdict, Vec<_>)>::new();
        for &(claim, verdict) in self.0.iter().filter(|(_, verdict)| verdict.status() != Status::InSync) {
            by_reason.entry((verdict.status(), verdict.reason())).or_insert((verdict, Vec::new())).1.push(claim);
        }
        for ((status, reason), (first, claims)) in by_reason {
            let example = first.findings.first().map(|finding| format!("  ({})", output::change(finding)));
            let (nodes, example) = (format!(" on {}", names(&claims)), example.unwrap_or_default());
            page.field(&format!("{}:", status.name()), &[(style_of(status), reason), (PLAIN, &nodes), (DIM, &example)]);
        }
        for (wait, claims) in outlook.waits(self.with(Status::Drifted)) {
            let text = format!("{} for {}", wait.reason, names(&claims));
            let is_told = wait.reason == WaitReason::Halted && shown.is_some_and(|it| it.message == &*wait.detail);
            let detail = if is_told { String::new() } else { format!("  ({})", wait.detail) };
            page.field("Waiting:", &[(PLAIN, &text), (DIM, &detail)]);
        }
    }
}
