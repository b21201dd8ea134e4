//! Finds the class, pool or policy that `history` or `rollback` is asked about. An error names the choices.

use nodedrift_api::GroupKind;

use super::history::Tracked;
use crate::observe::{Feed, FeedState, Policy, Snapshot};

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// A class or a pool.
    Class(Tracked<'a>),
    Policy(&'a Policy),
}

#[derive(Debug, thiserror::Error)]
pub enum NotFound {
    #[error("no kind is named {given:?}; the kinds are {choices}")]
    Kind { given: String, choices: String },
    #[error("several groups have the kind {given:?}; name one of {choices}")]
    AmbiguousKind { given: String, choices: String },
    #[error("no {kind} is named {given:?}; the cluster has {choices}")]
    Name { kind: String, given: String, choices: String },
    #[error("no DriftPolicy is named {given:?}; the cluster has {choices}. Name a class or a pool as KIND/NAME")]
    Policy { given: String, choices: String },
    #[error("cannot read {feed} objects: {cause}")]
    Unreadable { feed: String, cause: String },
    #[error("{0}")]
    Defective(String),
}

pub(crate) fn listed(choices: impl IntoIterator<Item = impl ToString>) -> String {
    let choices: Vec<_> = choices.into_iter().map(|choice| choice.to_string()).collect();
    if choices.is_empty() { "none".to_owned() } else { choices.join(", ") }
}

/// `given` is `KIND/NAME`, with the kind as kubectl takes it, or a policy's name.
pub fn find<'a>(snapshot: &'a Snapshot, given: &str) -> Result<Subject<'a>, NotFound> {
    let (kind, name) = given.split_once('/').unwrap_or(("dp", given));
    let lower = kind.to_ascii_lowercase();
    let (word, group) = lower.split_once('.').unwrap_or((&lower, ""));
    if ["dp", "driftpolicy", "driftpolicies"].contains(&word) {
        readable(snapshot, &Feed::Policies)?;
        let choices = || listed(snapshot.policies.iter().map(|policy| &policy.meta.name));
        let policy = snapshot.policies.iter().find(|policy| *policy.meta.name == *name);
        return policy
            .map(Subject::Policy)
            .ok_or_else(|| NotFound::Policy { given: name.to_owned(), choices: choices() });
    }

    let is_meant = |known: &&GroupKind| {
        let ending = word.strip_prefix(&known.kind.to_ascii_lowercase());
        matches!(ending, Some("" | "s" | "es")) && (group.is_empty() || group == &*known.group)
    };
    let kind = match kinds(snapshot).filter(is_meant).collect::<Vec<_>>()[..] {
        [kind] => kind,
        [] => {
            let choices = listed(kinds(snapshot).map(|known| &*known.kind).chain(["DriftPolicy"]));
            return Err(NotFound::Kind { given: kind.to_owned(), choices });
        }
        ref several => return Err(NotFound::AmbiguousKind { given: kind.to_owned(), choices: listed(several) }),
    };
    readable(snapshot, &Feed::Kind(kind.clone()))?;
    readable(snapshot, &Feed::Revisions)?;
    let tracked = Tracked::of(snapshot, &kind.named(name)).ok_or_else(|| NotFound::Name {
        kind: kind.kind.to_string(),
        given: name.to_owned(),
        choices: listed(snapshot.of_kind(kind).map(|class| &class.meta.name)),
    })?;
    match &tracked.current.defect {
        Some(defect) => Err(NotFound::Defective(defect.detail.to_string())),
        None => Ok(Subject::Class(tracked)),
    }
}

fn kinds(snapshot: &Snapshot) -> impl Iterator<Item = &GroupKind> {
    snapshot.feeds.iter().filter_map(|(feed, state)| match feed {
        Feed::Kind(kind) if *state != FeedState::NotInstalled => Some(kind),
        _ => None,
    })
}

pub(crate) fn readable(snapshot: &Snapshot, feed: &Feed) -> Result<(), NotFound> {
    match snapshot.feeds.get(feed) {
        Some(FeedState::Down(cause)) => Err(NotFound::Unreadable { feed: feed.to_string(), cause: cause.clone() }),
        _ => Ok(()),
    }
}
