//! What the planner needs and no watch reports. It may be stale, or absent after a restart.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use nodedrift_api::{Pod, Text};

use super::{
    census::Census,
    queries::QueryAnswer,
    sightings::Sightings,
    survey::{Probe, Survey},
};
use crate::write::{Purpose, Target};

#[derive(Clone, Debug, Default)]
pub struct Observations {
    /// By Node, for those that the last plan asked to have probed.
    pub surveys: HashMap<Text, Survey>,
    /// By workload, for those that the last plan asked to have counted.
    pub censuses: HashMap<String, Census>,
    /// By the text of each query that the last plan asked about.
    pub answers: HashMap<String, QueryAnswer>,
    /// What is taken to be on a Node that has no survey.
    pub unsurveyed: Unsurveyed,
    pub sightings: Sightings,
    /// Why the last write of each purpose to an object did not go through.
    pub refusals: BTreeMap<(Target, Purpose), String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unsurveyed {
    #[default]
    Unknown,
    /// For the commands, which only say what would happen.
    NoBlocker,
}

impl Observations {
    pub fn assuming_no_blocker() -> Self {
        Self { unsurveyed: Unsurveyed::NoBlocker, ..Self::default() }
    }

    pub(crate) fn refusal(&self, target: &Target, purpose: Purpose) -> Option<&str> {
        self.refusals.get(&(target.clone(), purpose)).map(String::as_str)
    }

    /// Of any write with this purpose.
    pub(crate) fn any_refusal(&self, purpose: Purpose) -> Option<&str> {
        self.refusals.iter().find(|((_, of), _)| *of == purpose).map(|(_, cause)| &**cause)
    }

    /// When the Node's pods were asked for, and all of them, if it was probed for that.
    pub(crate) fn pods(&self, node: &Text) -> Option<(Timestamp, &[Pod])> {
        let survey = self.surveys.get(node).filter(|survey| survey.probe == Probe::Pods)?;
        Some((survey.at, &survey.found.as_ref().ok()?.pods))
    }

    /// `None` if that is not known.
    pub(crate) fn is_empty(&self, node: &Text) -> Option<bool> {
        Some(self.surveys.get(node)?.found.as_ref().ok()?.is_empty)
    }
}
