//! What the controller knows and no watch reports. It is absent after a restart, and in a command.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use nodedrift_api::Text;

use super::{queries::QueryAnswer, sightings::Sightings};
use crate::write::{Purpose, Target, Write};

#[derive(Clone, Debug, Default)]
pub struct Observations {
    pub observer: Observer,
    /// By the text of each query that the last plan asked about.
    pub answers: HashMap<String, QueryAnswer>,
    pub sightings: Sightings,
    /// Why the last write of each purpose to an object did not go through.
    pub refusals: BTreeMap<(Target, Purpose), String>,
    /// As the last plan gave them.
    pub turns: Turns,
}

/// By the name of a policy whose rollout is wide.
#[derive(Clone, Debug, Default)]
pub struct Turns(pub BTreeMap<Text, Turn>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    pub delivery: Delivery,
    /// When its next turn comes.
    pub next: Timestamp,
}

/// How far the status of a policy's last turn has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// It keeps its turn, since a write may be dropped from the queue, or fail.
    Due,
    Sent,
    Stored,
}

impl Turns {
    pub fn reach(&mut self, delivery: Delivery, write: &Write) {
        if let (Purpose::Ledger, Target::Policy(name)) = (write.purpose, &write.target)
            && let Some(turn) = self.0.get_mut(name)
        {
            turn.delivery = delivery;
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Observer {
    #[default]
    Controller,
    /// It only says what would happen. So it goes by the answers that the controller stored, and pods that it has not
    /// read block nothing.
    Command,
}

impl Observations {
    pub fn of_command() -> Self {
        Self { observer: Observer::Command, ..Self::default() }
    }

    pub(crate) fn refusal(&self, target: &Target, purpose: Purpose) -> Option<&str> {
        self.refusals.get(&(target.clone(), purpose)).map(String::as_str)
    }

    /// Of any write with this purpose.
    pub(crate) fn any_refusal(&self, purpose: Purpose) -> Option<&str> {
        self.refusals.iter().find(|((_, of), _)| *of == purpose).map(|(_, cause)| &**cause)
    }
}
