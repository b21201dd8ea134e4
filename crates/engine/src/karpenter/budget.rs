//! A pool's disruption budgets, read as Karpenter reads them.

use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use nodedrift_api::names::karpenter;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::schedule::Schedule;
use crate::value::parse_duration;

/// Cron has no year, so a deadline lasts until just before it would strike again. This also tells ours from the user's.
const ALMOST_A_YEAR: &str = "8759h";

/// A disruption budget. Fields that we do not know are kept, since the list is written whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Budget {
    pub nodes: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasons: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<String>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Activity {
    Off,
    Until(Timestamp),
    Always,
    Unreadable,
}

impl Budget {
    /// What a pool without budgets gets.
    pub(super) fn standard() -> Self {
        Self { nodes: "10%".to_owned(), ..Self::default() }
    }

    /// The shape of the gate's entry.
    pub fn for_drift(nodes: &str) -> Self {
        Self { nodes: nodes.to_owned(), reasons: Some(vec![karpenter::DRIFTED.to_owned()]), ..Self::default() }
    }

    /// The entry that stops all drift from the start of this minute on, with no write of ours.
    pub fn deadline(at: Timestamp) -> Self {
        let at = TimeZone::UTC.to_datetime(at);
        let schedule = format!("{} {} {} {} *", at.minute(), at.hour(), at.day(), at.month());
        Self { schedule: Some(schedule), duration: Some(ALMOST_A_YEAR.to_owned()), ..Self::for_drift("0") }
    }

    /// The entry that stops consolidation during a halt. Its schedule always holds, and tells it from one of the user's.
    pub fn freeze() -> Self {
        let (reasons, schedule) = (Some(vec!["Underutilized".to_owned()]), Some("* * * * *".to_owned()));
        Self { reasons, schedule, ..Self::deadline(Timestamp::UNIX_EPOCH) }
    }

    pub(super) fn is_deadline(&self) -> bool {
        *self == Self { schedule: self.schedule.clone(), ..Self::deadline(Timestamp::UNIX_EPOCH) }
    }

    pub fn limits_drift(&self) -> bool {
        self.reasons.as_ref().is_none_or(|reasons| reasons.iter().any(|reason| reason == karpenter::DRIFTED))
    }

    fn activity(&self, now: Timestamp) -> Activity {
        if self.schedule.is_none() && self.duration.is_none() {
            return Activity::Always;
        }
        let schedule = self.schedule.as_deref().and_then(Schedule::parse);
        let duration = self.duration.as_deref().map_or(Ok(SignedDuration::ZERO), parse_duration);
        let (Some(schedule), Ok(duration)) = (schedule, duration) else { return Activity::Unreadable };
        match schedule.last_strike(now.saturating_sub(duration).unwrap_or(now), now) {
            Some(strike) => Activity::Until(strike.saturating_add(duration).unwrap_or(Timestamp::MAX)),
            None if schedule.ever_strikes() => Activity::Off,
            // Karpenter takes "no next time" for a time in the past.
            None => Activity::Always,
        }
    }

    /// One that cannot be read counts as active.
    pub fn is_active(&self, now: Timestamp) -> bool {
        self.activity(now) != Activity::Off
    }

    /// Karpenter then disrupts nothing in the pool, whichever reasons the budget names.
    pub fn is_unreadable(&self) -> bool {
        self.activity(Timestamp::UNIX_EPOCH) == Activity::Unreadable
    }

    /// How many of a pool's nodes it lets Karpenter disrupt at once. Percentages round up.
    pub fn allows(&self, total: usize) -> usize {
        match self.nodes.strip_suffix('%') {
            Some(percent) => (percent.parse::<usize>().unwrap_or(0).min(100) * total).div_ceil(100),
            None => self.nodes.parse().unwrap_or(0),
        }
    }
}

/// A budget that looks like a maintenance window and is not one: outside its schedule, Karpenter
/// applies no limit to drift at all.
pub fn false_window(budgets: &[Budget], now: Timestamp) -> Option<&Budget> {
    let limits: Vec<_> = budgets.iter().filter(|budget| budget.limits_drift()).collect();
    if limits.iter().any(|budget| budget.allows(100) == 0) || budgets.iter().any(Budget::is_unreadable) {
        return None;
    }
    // From one budget's end to the next, through a year or until that is plainly the pattern.
    let (mut at, year) = (now, now + SignedDuration::from_hours(366 * 24));
    for _ in 0..10_000 {
        match limits.iter().map(|budget| budget.activity(at)).max()? {
            Activity::Off => return limits.first().copied(),
            Activity::Until(end) if end < year => at = end,
            _ => break,
        }
    }
    None
}
