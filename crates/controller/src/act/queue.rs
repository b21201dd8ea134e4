//! Which write goes next. The claims that may need one are taken from each class in turn, so that a small edit never waits
//! behind a large one.

use std::collections::{HashSet, VecDeque};

use nodedrift_api::{ClassRef, Text};
use nodedrift_engine::write::{Pace, Write};

/// A busy API server answers everyone later for each request that it holds. These few still outpace Karpenter, which starts
/// one disruption after the other.
const MOST_UNHURRIED: usize = 3;

/// Where the next write comes from. The two take turns, so that neither starves the other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Plan,
    Claims,
}

/// The position of the first of a plan's writes that may go, while so many unhurried ones are in flight.
pub fn next_planned(writes: &VecDeque<Write>, unhurried: usize) -> Option<usize> {
    writes.iter().position(|write| write.pace == Pace::Prompt || unhurried < MOST_UNHURRIED)
}

#[derive(Default)]
pub struct FairQueue {
    lanes: VecDeque<(ClassRef, VecDeque<Text>)>,
    queued: HashSet<Text>,
}

impl FairQueue {
    pub fn push(&mut self, class: &ClassRef, claim: Text) {
        if !self.queued.insert(claim.clone()) {
            return;
        }
        match self.lanes.iter_mut().find(|(of, _)| of == class) {
            Some((_, lane)) => lane.push_back(claim),
            None => self.lanes.push_front((class.clone(), [claim].into())),
        }
    }

    pub fn pop(&mut self) -> Option<Text> {
        let (class, mut lane) = self.lanes.pop_front()?;
        let claim = lane.pop_front()?;
        if !lane.is_empty() {
            self.lanes.push_back((class, lane));
        }
        self.queued.take(&claim)
    }

    /// Whether the queue is long, and the next claim is one of many in its class.
    pub fn is_next_in_bulk(&self) -> bool {
        self.len() > 100 && self.lanes.front().is_some_and(|(_, lane)| lane.len() > 5)
    }

    pub fn len(&self) -> usize {
        self.queued.len()
    }

    pub fn is_empty(&self) -> bool {
        self.queued.is_empty()
    }
}
