//! Folds updates into the snapshot, and says what each may have changed.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use nodedrift_api::{ClassRef, GroupKind, Meta, Text};
use nodedrift_engine::{Feed, FeedState, Sight, Snapshot, control::Control, policy::Policy};

use crate::{Event, Object, Observer, Served, Update};

/// What an update calls into question.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Touched {
    Nothing,
    /// No verdict, but perhaps the plan.
    Plan,
    Claim(Text),
    /// Only the conditions that we write on the claim.
    Conditions(Text),
    Node {
        name: Text,
        provider_id: Text,
    },
    /// The claims of a class or a pool.
    Class(ClassRef),
    Everything,
}

#[derive(Debug, Default)]
pub struct Index {
    pub snapshot: Snapshot,
    pub served: BTreeMap<GroupKind, Served>,
    /// The stored revisions have been read.
    has_history: bool,
    /// The names that each list in progress has shown.
    listed: BTreeMap<Feed, HashSet<Text>>,
}

impl Index {
    pub fn new(snapshot: Snapshot) -> Self {
        Self { snapshot, ..Self::default() }
    }

    /// Folds updates in until every feed has answered.
    pub async fn catch_up(&mut self, observer: &mut Observer) {
        while !observer.has_answers(&self.snapshot) {
            let update = observer.next().await;
            self.apply(update, observer, Timestamp::now());
        }
    }

    /// Also has the observer follow any kind of class that the update refers to.
    pub fn apply(&mut self, Update { feed, event }: Update, observer: &mut Observer, now: Timestamp) -> Touched {
        if let Event::Listed(object) | Event::Applied(object) = &event {
            let class = match object {
                Object::Claim(claim) => Some(claim.class.clone()),
                Object::Other(pool) if feed == Feed::Kind(GroupKind::pool()) => {
                    serde_json::from_value(pool.spec["template"]["spec"]["nodeClassRef"].clone()).ok()
                }
                _ => None,
            };
            if let Some(class) = class {
                observer.want(Feed::Kind(class.group_kind()));
            }
        }
        if feed == Feed::Revisions && matches!(event, Event::ListEnded | Event::NotInstalled | Event::Down(_)) {
            // An edit is dated against what was stored, so that must be known before the class is seen.
            let is_whole = !matches!(event, Event::Down(_));
            if observer.start_kinds() && is_whole && !self.has_history {
                self.snapshot.reload_history();
                observer.resync();
            }
            self.has_history |= is_whole;
        }
        match event {
            Event::Discovered(served) => {
                if let Feed::Kind(kind) = feed {
                    self.snapshot.schemas.insert(kind.clone(), served.schema.clone());
                    self.served.insert(kind, *served);
                }
                Touched::Nothing
            }
            Event::ListBegan => {
                self.listed.insert(feed.clone(), HashSet::new());
                let relisting = self.snapshot.is_live(&feed);
                if relisting {
                    self.set(feed, FeedState::Down("it is being listed again".to_owned()))
                } else {
                    Touched::Nothing
                }
            }
            Event::Listed(object) => {
                self.listed.entry(feed.clone()).or_default().insert(object.meta().name.clone());
                if self.snapshot.feeds.get(&feed) == Some(&FeedState::NotInstalled) {
                    self.snapshot.feeds.remove(&feed);
                }
                self.put(&feed, object, Sight::Listed, now);
                Touched::Nothing
            }
            Event::ListEnded | Event::NotInstalled => {
                let installed = matches!(event, Event::ListEnded);
                // No event says that something went while we were not watching.
                let listed = self.listed.remove(&feed).filter(|_| installed).unwrap_or_default();
                for name in self.names(&feed).iter().filter(|name| !listed.contains(name)) {
                    self.remove(&feed, name, Sight::Listed, now);
                }
                self.set(feed, if installed { FeedState::Live } else { FeedState::NotInstalled })
            }
            Event::Applied(object) => self.put_if_newer(&feed, object, now),
            Event::Deleted(object)
                if self.meta(&feed, &object.meta().name).is_some_and(|ours| ours.version > object.meta().version) =>
            {
                Touched::Nothing
            }
            Event::Deleted(object) => self.remove(&feed, &object.meta().name, Sight::Watched, now),
            Event::Down(cause) => self.set(feed, FeedState::Down(cause)),
        }
    }

    /// Takes the answer to one of our own writes, which may come before or after its watch event.
    pub fn fold(&mut self, feed: &Feed, object: Object, now: Timestamp) -> Touched {
        let known = self.meta(feed, &object.meta().name).is_some_and(|ours| ours.uid == object.meta().uid);
        if known && self.snapshot.is_live(feed) { self.put_if_newer(feed, object, now) } else { Touched::Nothing }
    }

    fn set(&mut self, feed: Feed, state: FeedState) -> Touched {
        if self.snapshot.feeds.insert(feed, state.clone()) == Some(state) {
            Touched::Nothing
        } else {
            Touched::Everything
        }
    }

    fn put_if_newer(&mut self, feed: &Feed, object: Object, now: Timestamp) -> Touched {
        if self.meta(feed, &object.meta().name).is_some_and(|ours| ours.version >= object.meta().version) {
            return Touched::Nothing;
        }
        self.put(feed, object, Sight::Watched, now)
    }

    fn put(&mut self, feed: &Feed, object: Object, sight: Sight, now: Timestamp) -> Touched {
        let (snapshot, name) = (&mut self.snapshot, object.meta().name.clone());
        match (object, feed) {
            (Object::Claim(claim), _) => {
                if snapshot.put_claim(claim, sight) {
                    Touched::Claim(name)
                } else {
                    Touched::Conditions(name)
                }
            }
            (Object::Node(node), _) => {
                let provider_id = node.provider_id.clone();
                if snapshot.put_node(node) { Touched::Node { name, provider_id } } else { Touched::Nothing }
            }
            (Object::Other(class), Feed::Kind(kind)) => {
                if snapshot.put_class(kind, &class, sight, now) {
                    Touched::Class(kind.named(&name))
                } else {
                    Touched::Plan
                }
            }
            (Object::Other(policy), Feed::Policies) => {
                if snapshot.put_policy(Policy::read(&policy)) {
                    Touched::Everything
                } else {
                    Touched::Plan
                }
            }
            (Object::Other(revision), Feed::Revisions) => {
                snapshot.put_revision(revision).map_or(Touched::Plan, Touched::Class)
            }
            (Object::Other(control), _) => {
                snapshot.control = Some(Control::read(control));
                Touched::Plan
            }
        }
    }

    fn remove(&mut self, feed: &Feed, name: &Text, sight: Sight, now: Timestamp) -> Touched {
        let snapshot = &mut self.snapshot;
        match feed {
            Feed::Claims => {
                snapshot.remove_claim(name);
                Touched::Claim(name.clone())
            }
            Feed::Nodes => snapshot
                .remove_node(name)
                .map_or(Touched::Nothing, |node| Touched::Node { name: node.meta.name, provider_id: node.provider_id }),
            Feed::Kind(kind) => {
                snapshot.remove_class(&kind.named(name), sight, now);
                Touched::Class(kind.named(name))
            }
            Feed::Policies => snapshot.remove_policy(name).map_or(Touched::Nothing, |_| Touched::Everything),
            Feed::Revisions => snapshot.stored.remove(name).map_or(Touched::Nothing, |_| Touched::Plan),
            Feed::Control => snapshot.control.take().map_or(Touched::Nothing, |_| Touched::Plan),
        }
    }

    fn meta(&self, feed: &Feed, name: &Text) -> Option<&Meta> {
        let snapshot = &self.snapshot;
        match feed {
            Feed::Claims => snapshot.claims.get(name).map(|claim| &claim.meta),
            Feed::Nodes => snapshot.nodes.get(name).map(|node| &node.meta),
            Feed::Kind(kind) => snapshot.current(&kind.named(name)).map(|current| &current.meta),
            Feed::Policies => snapshot.policies.iter().map(|policy| &policy.meta).find(|meta| meta.name == *name),
            Feed::Revisions => snapshot.stored.get(name).map(|stored| &stored.meta),
            Feed::Control => snapshot.control.as_ref().map(|control| &control.meta),
        }
    }

    fn names(&self, feed: &Feed) -> Vec<Text> {
        let snapshot = &self.snapshot;
        match feed {
            Feed::Claims => snapshot.claims.keys().cloned().collect(),
            Feed::Nodes => snapshot.nodes.keys().cloned().collect(),
            Feed::Kind(kind) => snapshot.of_kind(kind).map(|current| current.meta.name.clone()).collect(),
            Feed::Policies => snapshot.policies.iter().map(|policy| policy.meta.name.clone()).collect(),
            Feed::Revisions => snapshot.stored.keys().cloned().collect(),
            Feed::Control => snapshot.control.iter().map(|control| control.meta.name.clone()).collect(),
        }
    }
}
