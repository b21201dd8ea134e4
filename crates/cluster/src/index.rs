//! Folds updates into the snapshot, and says what each may have changed.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use nodedrift_api::{ClassRef, GroupKind, Meta, Text};
use nodedrift_engine::{
    karpenter::{blockers::PodBudget, gate},
    observe::{ControllerConfigMap, Feed, FeedState, Policy, SeenBy, Snapshot, vault::Vault},
};

use crate::{
    feed::{FeedEvent, Object, Update},
    kinds::Served,
    observer::Observer,
};

/// What an update calls into question.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Touched {
    Nothing,
    /// Only the resource version of a pool, as when Karpenter counts what it uses.
    Version,
    /// What the last plan asked for still holds, and the next may ask for more.
    Progress,
    /// Likewise, and it is about pods alone: those of this Node, unless the name is empty.
    Pods(Text),
    /// No verdict, but perhaps what the last plan asked for.
    Plan,
    /// A revision of this class or pool is now stored, which its claims may wait for.
    Stored(ClassRef),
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
        if Feed::OF_PODS.contains(&feed) {
            let node =
                if let FeedEvent::Applied(Object::Pod(pod)) = &event { &pod.node_name } else { &Text::default() };
            let touched = Touched::Pods(node.clone());
            // Some may still be on their way once pods are no longer followed.
            let is_news = observer.follows(&feed) && self.apply_to_pods(feed, event);
            return if is_news { touched } else { Touched::Nothing };
        }
        if let FeedEvent::Listed(object) | FeedEvent::Applied(object) = &event {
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
        let keying = self.snapshot.keying.clone();
        let touched = self.apply_event(feed, event, now);

        // An edit is dated against what was stored, and sealed with the key. So both must be known before a class is seen.
        let has_answered = |feed| self.snapshot.feeds.contains_key(feed) || !observer.follows(feed);
        if has_answered(&Feed::Revisions) && has_answered(&Feed::Secret) {
            let is_whole = self.snapshot.is_known(&Feed::Revisions);
            let is_news = (is_whole && !self.has_history) || self.snapshot.keying != keying;
            self.has_history |= is_whole;
            if observer.start_kinds() && is_news {
                self.snapshot.reload_history();
                observer.resync();
                return Touched::Everything;
            }
        }
        touched
    }

    fn apply_event(&mut self, feed: Feed, event: FeedEvent, now: Timestamp) -> Touched {
        match event {
            FeedEvent::Discovered(served) => {
                if let Feed::Kind(kind) = feed {
                    self.snapshot.schemas.insert(kind.clone(), served.schema.clone());
                    self.snapshot.plurals.insert(kind.clone(), served.resource.plural.as_str().into());
                    self.served.insert(kind, *served);
                }
                Touched::Nothing
            }
            FeedEvent::Karpenter(release) => {
                self.snapshot.karpenter = release;
                Touched::Nothing
            }
            FeedEvent::ListBegan => {
                self.listed.insert(feed.clone(), HashSet::new());
                if feed == Feed::Claims {
                    // After a restore of etcd, versions start lower.
                    self.snapshot.claims_version = 0;
                }
                let relisting = self.snapshot.is_live(&feed);
                if relisting {
                    self.set(feed, FeedState::Down("it is being listed again".to_owned()))
                } else {
                    Touched::Nothing
                }
            }
            FeedEvent::Listed(object) => {
                self.listed.entry(feed.clone()).or_default().insert(object.meta().name.clone());
                if self.snapshot.feeds.get(&feed) == Some(&FeedState::NotInstalled) {
                    self.snapshot.feeds.remove(&feed);
                }
                self.put(&feed, object, SeenBy::List, now);
                Touched::Nothing
            }
            FeedEvent::ListEnded | FeedEvent::NotInstalled => {
                let installed = matches!(event, FeedEvent::ListEnded);
                // No event says that something went while we were not watching.
                let listed = self.listed.remove(&feed).unwrap_or_default();
                for name in self.names(&feed).iter().filter(|name| !(installed && listed.contains(name))) {
                    self.remove(&feed, name, SeenBy::List, now);
                }
                self.set(feed, if installed { FeedState::Live } else { FeedState::NotInstalled })
            }
            FeedEvent::Applied(object) => self.put_if_newer(&feed, object, SeenBy::Watch, now),
            FeedEvent::Deleted(object)
                if self.meta(&feed, &object.meta().name).is_some_and(|ours| ours.version > object.meta().version) =>
            {
                Touched::Nothing
            }
            FeedEvent::Deleted(object) => self.remove(&feed, &object.meta().name, SeenBy::Watch, now),
            FeedEvent::Down(cause) => self.set(feed, FeedState::Down(cause)),
        }
    }

    /// Nothing is concluded from pods that are being listed, so a list starts from none.
    fn apply_to_pods(&mut self, feed: Feed, event: FeedEvent) -> bool {
        let Snapshot { pods, feeds, .. } = &mut self.snapshot;
        match event {
            FeedEvent::ListBegan => {
                pods.forget(&feed);
                feeds.retain(|other, state| *other != feed || *state != FeedState::Live);
            }
            FeedEvent::ListEnded | FeedEvent::NotInstalled => drop(feeds.insert(feed, FeedState::Live)),
            FeedEvent::Down(cause) => drop(feeds.insert(feed, FeedState::Down(cause))),
            FeedEvent::Listed(object) | FeedEvent::Applied(object) => match object {
                Object::Pod(pod) => return pods.put(pod) && feeds.get(&feed) == Some(&FeedState::Live),
                Object::Complaint(complaint) => pods.put_complaint(&complaint),
                Object::Other(budget) => pods.put_budget(PodBudget::read(&budget)),
                Object::Claim(_) | Object::Node(_) => {}
            },
            FeedEvent::Deleted(Object::Pod(pod)) => pods.remove(&pod),
            FeedEvent::Deleted(Object::Complaint(complaint)) => pods.remove_complaint(&complaint),
            FeedEvent::Deleted(Object::Other(budget)) => pods.remove_budget(&PodBudget::read(&budget)),
            FeedEvent::Deleted(_) | FeedEvent::Discovered(_) | FeedEvent::Karpenter(_) => {}
        }
        true
    }

    /// Takes the answer to one of our own writes, which may come before or after its watch event.
    pub fn fold(&mut self, feed: &Feed, object: Object, now: Timestamp) -> Touched {
        // Only `apply` can have the classes read again under a new key.
        let known = *feed != Feed::Secret
            && self.meta(feed, &object.meta().name).is_some_and(|ours| ours.uid == object.meta().uid);
        // While the feed is down this is our only way to learn that a hand-off is taken back, or a gate shut.
        let seen_by = if self.snapshot.is_live(feed) { SeenBy::Watch } else { SeenBy::List };
        if known { self.put_if_newer(feed, object, seen_by, now) } else { Touched::Nothing }
    }

    fn set(&mut self, feed: Feed, state: FeedState) -> Touched {
        if self.snapshot.feeds.insert(feed, state.clone()) == Some(state) {
            Touched::Nothing
        } else {
            Touched::Everything
        }
    }

    fn put_if_newer(&mut self, feed: &Feed, object: Object, seen_by: SeenBy, now: Timestamp) -> Touched {
        if self.meta(feed, &object.meta().name).is_some_and(|ours| ours.version >= object.meta().version) {
            return Touched::Nothing;
        }
        self.put(feed, object, seen_by, now)
    }

    fn put(&mut self, feed: &Feed, object: Object, seen_by: SeenBy, now: Timestamp) -> Touched {
        let (snapshot, name) = (&mut self.snapshot, object.meta().name.clone());
        match (object, feed) {
            (Object::Claim(claim), _) => {
                if snapshot.put_claim(claim, seen_by) {
                    Touched::Claim(name)
                } else {
                    Touched::Conditions(name)
                }
            }
            (Object::Node(node), _) => {
                let provider_id = node.provider_id.clone();
                if snapshot.put_node(node) { Touched::Node { name, provider_id } } else { Touched::Nothing }
            }
            (Object::Pod(_) | Object::Complaint(_), _) => Touched::Nothing,
            (Object::Other(class), Feed::Kind(kind)) => {
                let key = kind.named(&name);
                let mut old = snapshot.current(&key).and_then(|current| current.pool.clone());
                if let Some(old) = &mut old {
                    old.meta.version = class.meta.version;
                }
                if snapshot.put_class(kind, &class, seen_by, now) {
                    return Touched::Class(key);
                }
                match old.as_ref().zip(snapshot.current(&key).and_then(|new| new.pool.as_ref())) {
                    Some((old, new)) if old == new => Touched::Version,
                    Some((old, new)) if gate::has_only_moved(old, new) => Touched::Progress,
                    _ => Touched::Plan,
                }
            }
            (Object::Other(policy), Feed::Policies) => {
                let policy = Policy::read(&policy);
                let goes_on = snapshot.policies.iter().any(|old| old.only_progresses_to(&policy));
                if snapshot.put_policy(policy) {
                    Touched::Everything
                } else if goes_on {
                    Touched::Progress
                } else {
                    Touched::Plan
                }
            }
            (Object::Other(revision), Feed::Revisions) => {
                snapshot.put_revision(revision).map_or(Touched::Progress, Touched::Stored)
            }
            (Object::Other(secret), Feed::Secret) => {
                snapshot.put_vault(Vault::read(secret));
                Touched::Progress
            }
            (Object::Other(config_map), _) => {
                snapshot.config_map = Some(ControllerConfigMap::read(config_map));
                Touched::Plan
            }
        }
    }

    fn remove(&mut self, feed: &Feed, name: &Text, seen_by: SeenBy, now: Timestamp) -> Touched {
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
                snapshot.remove_class(&kind.named(name), seen_by, now);
                Touched::Class(kind.named(name))
            }
            Feed::Policies => snapshot.remove_policy(name).map_or(Touched::Nothing, |_| Touched::Everything),
            Feed::Revisions => snapshot.revisions.remove(name).map_or(Touched::Nothing, |_| Touched::Plan),
            Feed::Pods | Feed::PodBudgets | Feed::Complaints => Touched::Nothing,
            Feed::Secret => snapshot.take_vault().map_or(Touched::Nothing, |_| Touched::Plan),
            Feed::ConfigMap => snapshot.config_map.take().map_or(Touched::Nothing, |_| Touched::Plan),
        }
    }

    fn meta(&self, feed: &Feed, name: &Text) -> Option<&Meta> {
        let snapshot = &self.snapshot;
        match feed {
            Feed::Claims => snapshot.claims.get(name).map(|claim| &claim.meta),
            Feed::Nodes => snapshot.nodes.get(name).map(|node| &node.meta),
            Feed::Kind(kind) => snapshot.current(&kind.named(name)).map(|current| &current.meta),
            Feed::Policies => snapshot.policies.iter().map(|policy| &policy.meta).find(|meta| meta.name == *name),
            Feed::Revisions => snapshot.revisions.get(name).map(|stored| &stored.meta),
            Feed::Pods | Feed::PodBudgets | Feed::Complaints => None,
            Feed::Secret => snapshot.vault.as_ref().map(|vault| &vault.meta),
            Feed::ConfigMap => snapshot.config_map.as_ref().map(|config_map| &config_map.meta),
        }
    }

    fn names(&self, feed: &Feed) -> Vec<Text> {
        let snapshot = &self.snapshot;
        match feed {
            Feed::Claims => snapshot.claims.keys().chain(snapshot.trials.claims.keys()).cloned().collect(),
            Feed::Nodes => snapshot.nodes.keys().cloned().collect(),
            Feed::Kind(kind) => {
                let of_trials = snapshot.trials.classes.keys().filter(|class| class.group_kind() == *kind);
                let names = snapshot.of_kind(kind).map(|current| &current.meta.name);
                names.chain(of_trials.map(|class| &class.name)).cloned().collect()
            }
            Feed::Policies => snapshot.policies.iter().map(|policy| policy.meta.name.clone()).collect(),
            Feed::Revisions => snapshot.revisions.keys().cloned().collect(),
            Feed::Pods | Feed::PodBudgets | Feed::Complaints => Vec::new(),
            Feed::Secret => snapshot.vault.iter().map(|vault| vault.meta.name.clone()).collect(),
            Feed::ConfigMap => snapshot.config_map.iter().map(|config_map| config_map.meta.name.clone()).collect(),
        }
    }
}
