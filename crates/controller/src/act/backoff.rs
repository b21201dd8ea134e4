//! Which writes must wait, and why. It reads no clock and sends nothing.
//!
//! A failure holds back only what it is about: one object and purpose, or for an RBAC denial all that need the
//! same right. Every write that is held back is named by [`Backoffs::wake`] later.

use std::{
    collections::{BTreeMap, HashMap},
    mem::{Discriminant, discriminant},
    time::Duration,
};

use nodedrift_api::Text;
use nodedrift_cluster::Error;
use nodedrift_engine::write::{Op, Purpose, Target, Write};
use tokio::time::Instant;

use super::{
    refusal::{Cause, Refusal},
    repeats::Repeats,
};

const FIRST: Duration = Duration::from_millis(500);
pub(super) const LONGEST: Duration = Duration::from_mins(1);
/// A denial costs one write per try, however many wait.
const LONGEST_DENIAL: Duration = Duration::from_secs(10);
/// A write that nobody has asked for in this long is no longer wanted.
const UNWANTED: Duration = Duration::from_secs(30);
/// A server's error may be a passing one, until it has come this often.
const PERSISTENT: u32 = 3;
const UNDONE: &str =
    "the write is accepted and then undone, by a mutating webhook, another controller or an outdated CRD";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    At(Instant),
    /// The owner has been told that the time is up.
    Since(Instant),
}

struct Backoff {
    failures: u32,
    turn: Turn,
    /// Why, unless it was a mere conflict.
    refusal: Option<Refusal>,
}

/// What RBAC grants: a verb on a resource, perhaps in one namespace.
#[derive(PartialEq, Eq, Hash)]
struct Right {
    purpose: Purpose,
    resource: Discriminant<Target>,
    verb: Discriminant<Op>,
    namespace: Option<Text>,
}

impl Right {
    fn of(write: &Write) -> Self {
        let namespace = if let Target::Pod { namespace, .. } = &write.target { Some(namespace.clone()) } else { None };
        Self { purpose: write.purpose, resource: discriminant(&write.target), verb: discriminant(&write.op), namespace }
    }
}

struct Denial {
    failures: u32,
    /// `None` while one write tries the right again.
    turn: Option<Turn>,
    /// The first one, so that what is made from it does not change with each try.
    refusal: Refusal,
    /// The objects that wait, and when each was last asked for.
    waiting: HashMap<Target, Instant>,
}

#[derive(Default)]
pub(super) struct Backoffs {
    objects: HashMap<(Target, Purpose), Backoff>,
    denials: HashMap<Right, Denial>,
    /// They waited for a right that has since been granted.
    released: Vec<Target>,
    pub repeats: Repeats,
    next_wake: Option<Instant>,
}

fn delay(purpose: Purpose, first: Duration, failures: u32) -> Duration {
    let longest = if matches!(purpose, Purpose::Evict | Purpose::Gate) { Duration::from_secs(5) } else { LONGEST };
    first.saturating_mul(2_u32.saturating_pow(failures)).min(longest)
}

/// Somebody else got there first, which is no fault.
pub(super) fn is_conflict(write: &Write, error: &Error) -> bool {
    error.code() == Some(409)
        || (write.purpose == Purpose::Gate && error.is_failed_test())
        || (error.code() == Some(404) && !matches!(write.op, Op::Create(_)))
}

impl Backoffs {
    /// Whether the write may go now.
    pub fn admits(&mut self, write: &Write, now: Instant) -> bool {
        if let Some(denial) = self.denials.get_mut(&Right::of(write)) {
            denial.waiting.insert(write.target.clone(), now);
            if !matches!(denial.turn, Some(Turn::Since(_))) {
                return false;
            }
        }
        let turn = self.objects.get(&(write.target.clone(), write.purpose)).map(|backoff| backoff.turn);
        match turn {
            Some(Turn::At(_)) => false,
            _ if self.repeats.take_undone(write, now) => {
                self.back_off(write, FIRST, Some(Refusal::new(Some(Cause::Undone), UNDONE)), now);
                false
            }
            _ => true,
        }
    }

    /// Whether the last try of this write was refused.
    pub fn is_retry(&self, write: &Write) -> bool {
        self.refusal_of(write).is_some()
    }

    pub fn is_undone(&self, write: &Write) -> bool {
        self.refusal_of(write).is_some_and(|refusal| refusal.cause == Some(Cause::Undone))
    }

    fn refusal_of(&self, write: &Write) -> Option<&Refusal> {
        self.objects.get(&(write.target.clone(), write.purpose))?.refusal.as_ref()
    }

    pub fn sent(&mut self, write: &Write) {
        if let Some(denial) = self.denials.get_mut(&Right::of(write)) {
            denial.turn = None;
        }
    }

    pub fn accepted(&mut self, write: &Write, now: Instant) {
        self.grant(write, now);
        let is_suspect = self.repeats.accepted(write, now);
        // Being accepted once more does not show that it lasts; `sweep` forgets it if it does.
        if is_suspect && self.is_undone(write) {
            return;
        }
        self.objects.remove(&(write.target.clone(), write.purpose));
        if !write.op.is_patch() {
            // Only a watch or a probe shows that it worked, so it is not repeated before they can.
            self.back_off(write, FIRST, None, now);
        }
    }

    /// Returns whether this is news, and worth a line in the log.
    pub fn failed(&mut self, write: &Write, error: &Error, now: Instant) -> bool {
        let is_unanswered = matches!(error.code(), None | Some(429 | 500..));
        let is_probe = self.denials.get(&Right::of(write)).is_some_and(|denial| denial.turn.is_none());
        if error.is_rbac_denial() || (is_probe && is_unanswered && !matches!(write.op, Op::Evict { .. })) {
            return self.deny(write, error, now);
        }
        self.grant(write, now);
        if is_conflict(write, error) {
            let kept = self.refusal_of(write).filter(|refusal| refusal.cause == Some(Cause::Undone)).cloned();
            self.back_off(write, Duration::from_millis(20), kept, now);
            return false;
        }
        let failures = self.objects.get(&(write.target.clone(), write.purpose)).map_or(0, |backoff| backoff.failures);
        let cause = match (error.code(), &write.op) {
            // A PodDisruptionBudget answers an eviction with 429, and two of them with 500.
            (None | Some(429), _) | (Some(500..), Op::Evict { .. }) => None,
            (Some(500..), _) if failures + 1 < PERSISTENT => None,
            _ => Some(Cause::Other),
        };
        let is_news = !self.is_retry(write);
        self.back_off(write, FIRST, Some(Refusal::new(cause, error.to_string())), now);
        is_news
    }

    fn deny(&mut self, write: &Write, error: &Error, now: Instant) -> bool {
        self.objects.remove(&(write.target.clone(), write.purpose));
        let denial = self.denials.entry(Right::of(write)).or_insert_with(|| Denial {
            failures: 0,
            turn: None,
            refusal: Refusal::new(Some(Cause::Forbidden), error.to_string()),
            waiting: HashMap::new(),
        });
        let is_news = denial.failures == 0;
        denial.waiting.insert(write.target.clone(), now);
        // The others that were in flight with the first do not make the wait longer.
        if denial.turn.is_none() {
            let until = now + delay(write.purpose, FIRST, denial.failures).min(LONGEST_DENIAL);
            (denial.failures, denial.turn) = (denial.failures + 1, Some(Turn::At(until)));
            self.wake_by(until);
        }
        is_news
    }

    /// The write got past authorization.
    fn grant(&mut self, write: &Write, now: Instant) {
        if let Some(denial) = self.denials.remove(&Right::of(write)) {
            self.released.extend(denial.waiting.into_keys());
            self.wake_by(now);
        }
    }

    fn back_off(&mut self, write: &Write, first: Duration, refusal: Option<Refusal>, now: Instant) {
        let key = (write.target.clone(), write.purpose);
        let failures = self.objects.get(&key).map_or(0, |backoff| backoff.failures);
        let until = now + delay(write.purpose, first, failures);
        self.repeats.postpone(&key, until);
        self.objects.insert(key, Backoff { failures: failures + 1, turn: Turn::At(until), refusal });
        self.wake_by(until);
    }

    fn wake_by(&mut self, at: Instant) {
        self.next_wake = Some(self.next_wake.map_or(at, |next| next.min(at)));
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.next_wake
    }

    /// The objects whose wait has ended.
    pub fn wake(&mut self, now: Instant) -> Vec<Target> {
        if self.next_wake.is_none_or(|next| next > now) {
            return Vec::new();
        }
        let (mut due, mut next) = (std::mem::take(&mut self.released), None::<Instant>);
        let mut ends = |turn: &mut Turn| match *turn {
            Turn::At(until) if until <= now => {
                *turn = Turn::Since(now);
                true
            }
            Turn::At(until) => {
                next = Some(next.map_or(until, |next| next.min(until)));
                false
            }
            Turn::Since(_) => false,
        };
        for ((target, _), backoff) in &mut self.objects {
            due.extend(ends(&mut backoff.turn).then(|| target.clone()));
        }
        for denial in self.denials.values_mut() {
            if denial.turn.as_mut().is_some_and(&mut ends) {
                due.extend(denial.waiting.keys().cloned());
            }
        }
        // Not too soon, so that thousands of backoffs do not cost a scan each.
        self.next_wake = next.map(|next| next.max(now + Duration::from_millis(20)));
        due
    }

    /// Forgets failures that were never tried again, because the write is no longer wanted.
    pub fn sweep(&mut self, is_in_flight: impl Fn(&Target) -> bool, now: Instant) {
        self.objects.retain(|key, backoff| match (backoff.turn, &backoff.refusal) {
            (Turn::At(_), _) => true,
            _ if is_in_flight(&key.0) => true,
            (_, Some(Refusal { cause: Some(Cause::Undone), .. })) => self.repeats.has(key),
            (Turn::Since(since), _) => now < since + UNWANTED,
        });
        self.denials.retain(|_, denial| {
            denial.waiting.retain(|_, asked| now < *asked + UNWANTED);
            !denial.waiting.is_empty()
        });
    }

    /// Every write that is held back by a failure, in an order that does not change.
    pub fn refusals(&self) -> BTreeMap<(Purpose, &Target), &Refusal> {
        let objects = self
            .objects
            .iter()
            .filter_map(|((target, purpose), backoff)| Some(((*purpose, target), backoff.refusal.as_ref()?)));
        let denied = self.denials.iter().flat_map(|(right, denial)| {
            denial.waiting.keys().map(move |target| ((right.purpose, target), &denial.refusal))
        });
        objects.chain(denied).collect()
    }
}
