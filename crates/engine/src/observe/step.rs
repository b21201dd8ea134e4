//! A policy's steps, parsed. A canary is one step.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use nodedrift_api::{
    policy::{Canary, Rollout},
    safeguards::Approval,
};

use crate::value::parse_duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    Nodes(usize),
    Percent(usize),
}

impl Amount {
    pub(super) fn read(value: &IntOrString) -> Result<Self, &'static str> {
        let amount = match value {
            IntOrString::Int(number) => usize::try_from(*number).ok().filter(|number| *number > 0).map(Self::Nodes),
            IntOrString::String(text) => {
                let percent = text.strip_suffix('%').and_then(|percent| percent.parse().ok());
                percent.filter(|percent| (1..=100).contains(percent)).map(Self::Percent)
            }
        };
        amount.ok_or("must be a number from 1, or a percentage from 1% to 100%")
    }

    /// Which of a number and a percentage is larger depends on the fleet, except that nothing exceeds 100%.
    fn grows_from(self, earlier: Self) -> bool {
        match (earlier, self) {
            (Self::Nodes(earlier), Self::Nodes(later)) | (Self::Percent(earlier), Self::Percent(later)) => {
                later > earlier
            }
            _ => earlier != Self::Percent(100),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub nodes: Amount,
    pub soak: SignedDuration,
    pub approval: Approval,
}

pub(super) fn read_all(rollout: &Rollout) -> Result<Vec<Step>, String> {
    if rollout.canary.is_some() && !rollout.steps.is_empty() {
        return Err("rollout.steps: set either canary or steps; a canary is one step".to_owned());
    }
    if rollout.steps.is_empty() {
        return canary(&rollout.canary.clone().unwrap_or_default());
    }
    let mut steps = Vec::<Step>::new();
    for (number, step) in (1..).zip(&rollout.steps) {
        let nodes =
            Amount::read(&step.nodes).map_err(|cause| format!("rollout.steps: step {number}: nodes {cause}"))?;
        if let Some(at) = steps.iter().position(|earlier| !nodes.grows_from(earlier.nodes)) {
            return Err(format!(
                "rollout.steps: step {number} must have more nodes than step {}, since each counts all that are done by its end",
                at + 1
            ));
        }
        let soak = step
            .soak
            .as_deref()
            .map(parse_duration)
            .transpose()
            .map_err(|cause| format!("rollout.steps: step {number}: {cause}"))?;
        steps.push(Step { nodes, soak: soak.unwrap_or_default(), approval: step.approval });
    }
    Ok(steps)
}

fn canary(Canary { nodes, soak }: &Canary) -> Result<Vec<Step>, String> {
    let soak =
        parse_duration(soak.as_deref().unwrap_or("10m")).map_err(|cause| format!("rollout.canary.soak: {cause}"))?;
    let nodes = nodes.and_then(|nodes| usize::try_from(nodes).ok()).unwrap_or(1);
    let step = Step { nodes: Amount::Nodes(nodes), soak, approval: Approval::Automatic };
    Ok(Vec::from_iter((nodes > 0).then_some(step)))
}
