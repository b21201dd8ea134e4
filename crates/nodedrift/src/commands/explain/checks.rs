//! One node, check by check: the two values that each compared, and where they came from.

use jiff::Timestamp;
use nodedrift_api::Claim;
use nodedrift_engine::{
    detect::{
        Check, Finding, FindingKind, Template, Verdict,
        checks::{self, CheckState, Outcome},
    },
    observe::Snapshot,
};

use super::lines::Depth;
use crate::output::{BOLD, DIM, GREEN, PLAIN, Page, RED, YELLOW};

pub fn add_to(page: &mut Page, snapshot: &Snapshot, claim: &Claim, verdict: &Verdict, depth: Depth) {
    let outcomes = checks::run(snapshot, claim, Verdict::recorded(claim).as_ref(), Timestamp::now());
    let (mut passed, mut skipped) = (Vec::new(), 0);
    for outcome in outcomes.iter().filter(|outcome| outcome.check != Check::Mark || verdict.has_finding(Check::Mark)) {
        let remarks =
            if outcome.check == Check::NodeClass { class_remarks(snapshot, claim, verdict) } else { Vec::new() };
        if depth == Depth::Everything || !remarks.is_empty() || is_notable(outcome, verdict) {
            check(page, outcome, verdict);
            for (label, text, source) in remarks {
                detail(page, label, &text, source);
            }
        } else if matches!(outcome.state, CheckState::NotApplicable(_))
            || verdict.not_applicable.contains(&outcome.check)
        {
            skipped += 1;
        } else {
            passed.push(outcome.check.name());
        }
    }
    karpenter(page, verdict);
    if !passed.is_empty() || skipped > 0 {
        let names = if passed.is_empty() { "no other check".to_owned() } else { passed.join(", ") };
        let rest = format!("  ({skipped} not applicable; --all shows every check)");
        page.line(&[(BOLD, &format!("{:19}", "in sync")), (GREEN, &names), (DIM, &rest)]);
    }
}

fn is_notable(outcome: &Outcome, verdict: &Verdict) -> bool {
    verdict.has_finding(outcome.check)
        || verdict.missing_input(outcome.check).is_some()
        || matches!(outcome.state, CheckState::Missing(_))
        || verdict.advisories.iter().any(|(check, _)| *check == outcome.check)
}

pub fn detail(page: &mut Page, label: &str, text: &str, source: &str) {
    let source = if source.is_empty() { String::new() } else { format!("  ({source})") };
    page.line(&[(PLAIN, &format!("  {label:10}{text}")), (DIM, &source)]);
}

fn check(page: &mut Page, outcome: &Outcome, verdict: &Verdict) {
    let check = outcome.check;
    let (style, state) = match (&outcome.state, verdict.missing_input(check)) {
        _ if verdict.has_finding(check) => (RED, "drifted".to_owned()),
        (_, Some(_)) => (YELLOW, "unknown".to_owned()),
        (CheckState::NotApplicable(why), _) => (DIM, format!("does not apply: {why}")),
        _ if verdict.not_applicable.contains(&check) => (DIM, "does not apply".to_owned()),
        _ => (GREEN, "in sync".to_owned()),
    };
    page.line(&[(BOLD, &format!("{check:19}")), (style, &state)]);
    for (label, side) in [("actual", &outcome.actual), ("expected", &outcome.expected)] {
        if let Some(side) = side {
            detail(page, label, &side.value, &side.source);
        }
    }
    match (verdict.missing_input(check), &outcome.state) {
        (Some(missing), _) => detail(page, "missing", &missing.detail, missing.reason.as_ref()),
        (None, CheckState::Missing(missing)) => {
            detail(page, "note", "this is what the controller last recorded", &missing.detail);
        }
        _ => {}
    }
    // Where the one value is the whole story, it has been told.
    let told = outcome.expected.is_some() && matches!(check, Check::Version | Check::Image | Check::Age);
    if !told {
        verdict.findings_of(check).for_each(|finding| difference(page, finding));
    }
    verdict
        .advisories
        .iter()
        .filter(|(of, _)| *of == check)
        .for_each(|(_, advice)| detail(page, "advisory", advice, ""));
}

fn difference(page: &mut Page, finding: &Finding) {
    if finding.kind == FindingKind::Sensitive {
        return page
            .line(&[(YELLOW, &format!("  ~ {}: changed", finding.field)), (DIM, "  (sensitive, so not shown)")]);
    }
    for (style, sign, value) in [(RED, '-', &finding.actual), (GREEN, '+', &finding.expected)] {
        if !value.is_absent() {
            page.line(&[(style, &format!("  {sign} {}: {value}", finding.field))]);
        }
    }
}

/// Each with its label, its text and its source.
fn class_remarks(snapshot: &Snapshot, claim: &Claim, verdict: &Verdict) -> Vec<(&'static str, String, &'static str)> {
    let mut remarks = Vec::new();
    let Some((history, class)) =
        snapshot.classes.get(&claim.class).and_then(|history| Some((history, history.current.as_ref()?)))
    else {
        return remarks;
    };
    let policy = snapshot.policies_for(&claim.meta.labels).next();
    let uncounted = history.uncounted_edits(
        &Template::Class.baseline(snapshot, claim, history).revision,
        policy.map_or(&[], |policy| &policy.ignore),
    );
    if !uncounted.is_empty() {
        let fields: Vec<_> = uncounted.iter().map(ToString::to_string).collect();
        remarks.push(("edited", fields.join(", "), "ignored, respelled or checked live, so no drift here"));
    }
    if let Some(rule) = &class.profile.provider_hash
        && verdict.findings_of(Check::NodeClass).any(|finding| finding.field.starts_with("metadata.annotations"))
    {
        let besides =
            rule.besides.as_deref().unwrap_or("defaults that an upgrade of the provider or its CRD can change");
        let note = format!(
            "the provider's hash moved, and nodedrift saw nobody edit the class; the provider also hashes {besides}"
        );
        remarks.push(("note", note, ""));
    }
    for (path, _) in class.profile.secret_refs.iter().flat_map(|pattern| pattern.find(&class.revision.spec)) {
        let note = format!("{path} names a Secret; its contents are not read, so an edit there is not found");
        remarks.push(("note", note, ""));
    }
    remarks
}

fn karpenter(page: &mut Page, verdict: &Verdict) {
    for finding in verdict.findings_of(Check::Karpenter) {
        page.line(&[
            (BOLD, &format!("{:19}", Check::Karpenter)),
            (RED, &format!("drifted: Karpenter reports {}", finding.reason)),
        ]);
    }
    for (check, advice) in verdict.advisories.iter().filter(|(check, _)| *check == Check::Karpenter) {
        page.line(&[(BOLD, &format!("{check:19}")), (YELLOW, advice)]);
    }
}
