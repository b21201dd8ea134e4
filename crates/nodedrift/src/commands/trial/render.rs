//! What `try` prints: its offer before it asks, and its report.

use std::collections::BTreeMap;

use anstyle::Style;
use nodedrift_engine::{
    preview::trial::{
        report::{Item, Outcome, worst},
        timing::Timing,
    },
    value::human,
};
use serde::Serialize;

use super::setup::Setup;
use crate::output::{BOLD, DIM, GREEN, PLAIN, Page, RED, YELLOW, code, count, first_of, prose, some_of};

const NOTHING: &str = "There is nothing to try: the edit drifts no pool's nodes. --pool names one that has none.";
const NAMES_SHOWN: usize = 10;

pub fn offer(setups: &[Setup], timing: Timing) -> Page {
    let mut page = Page::default();
    for setup @ Setup { edit, workloads, .. } in setups.iter().filter(|setup| setup.refusal.is_none()) {
        page.line(&[(BOLD, &format!("The trial of NodePool {} would make:", setup.pool))]);
        let mut line = |text: String| page.text(&format!("  {text}"));
        if edit.is_class_edited {
            line(format!("{}/{}, a copy of the edited class", edit.kind.kind, setup.name()));
        }
        line(format!("NodeClaim/{}, of {}", setup.name(), edit.launch.machines()));
        line(format!("a pod in {} that keeps production pods off that node", setup.fence.namespace));
        if !workloads.applications.is_empty() {
            line(format!("a copy of each that fits: {}", some_of(workloads.applications.iter().map(|it| &*it.title))));
        }
        setup.probes.iter().for_each(|probe| line(format!("a Job in {} for probe {}", probe.namespace, probe.name)));
        if let Some(today) = &setup.today {
            line(format!("if something fails, a node of today's spec, of {}", today.launch.machines()));
        }
        setup.notes().iter().for_each(|note| page.line(&[(YELLOW, "note: "), (PLAIN, note)]));
    }
    page.text(&format!(
        "Karpenter ends the machines within {}, even if this command is killed.",
        human(timing.timeout)
    ));
    page
}

#[derive(Serialize)]
pub struct Report {
    pub items: Vec<Item>,
    /// About the input.
    pub warnings: Vec<String>,
}

fn style(outcome: Outcome) -> Style {
    match outcome {
        Outcome::Passed => GREEN,
        Outcome::Inconclusive => YELLOW,
        Outcome::Failed => RED,
    }
}

/// The workloads, by the reason.
fn left_out(item: &Item) -> BTreeMap<&str, Vec<&str>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    item.left_out.iter().for_each(|(workload, why)| groups.entry(&**why).or_default().push(&**workload));
    groups
}

impl Report {
    pub fn result(&self) -> Outcome {
        worst(self.items.iter().map(|item| item.result))
    }

    fn summary(&self) -> String {
        let with = |outcome| count(self.items.iter().filter(|item| item.result == outcome).count(), "pool");
        let untried = self.items.iter().map(|item| item.left_out.len()).sum();
        match self.result() {
            _ if self.items.is_empty() => NOTHING.to_owned(),
            Outcome::Failed => format!("The edit failed its trial in {}.", with(Outcome::Failed)),
            Outcome::Inconclusive => format!("The trial could not tell in {}.", with(Outcome::Inconclusive)),
            Outcome::Passed if untried == 0 => format!("The edit passed its trial in {}.", with(Outcome::Passed)),
            Outcome::Passed => {
                format!(
                    "The edit passed its trial in {}, without {}.",
                    with(Outcome::Passed),
                    count(untried, "workload")
                )
            }
        }
    }

    pub fn text(&self) -> Page {
        let mut page = Page::default();
        for item in &self.items {
            page.line(&[
                (BOLD, &format!("NodePool {}: ", item.pool)),
                (style(item.result).bold(), &item.result.to_string()),
            ]);
            let width = item.checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
            for check in &item.checks {
                let (result, rest) = (check.result, format!("{:width$}  {}", check.name, check.message));
                page.line(&[(style(result), &format!("  {result:12}  ")), (PLAIN, &rest)]);
                check.log.iter().for_each(|line| page.line(&[(DIM, &format!("    | {line}"))]));
            }
            for (why, workloads) in left_out(item) {
                let names = first_of(workloads.into_iter(), NAMES_SHOWN, str::to_owned);
                page.line(&[(DIM, &format!("  {:12}  ", "Left out")), (PLAIN, &format!("{names}: {why}"))]);
            }
            item.notes.iter().for_each(|note| page.line(&[(YELLOW, "  note: "), (PLAIN, note)]));
            page.gap();
        }
        page.line(&[(BOLD, &self.summary())]);
        page
    }

    pub fn markdown(&self) -> String {
        let mut lines = vec!["### Node trial".to_owned(), String::new(), format!("**{}**", self.summary())];
        for item in &self.items {
            lines.push(format!("\nNodePool {}: **{}**\n", code(&item.pool), item.result));
            for check in &item.checks {
                lines.push(format!("- {} {}: {}", check.result, code(&check.name), prose(&check.message)));
                lines.extend(check.log.iter().map(|line| format!("  - {}", code(line).replace("\\|", "|"))));
            }
            for (why, workloads) in left_out(item) {
                lines.push(format!(
                    "- Left out {}: {}",
                    first_of(workloads.into_iter(), NAMES_SHOWN, code),
                    prose(why)
                ));
            }
            lines.extend(item.notes.iter().map(|note| format!("- {}", prose(note))));
        }
        lines.extend(self.warnings.iter().map(|warning| format!("\n**Warning:** {}", prose(warning))));
        lines.join("\n") + "\n"
    }
}
