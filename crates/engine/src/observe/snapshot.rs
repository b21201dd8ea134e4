//! Everything that has been observed of a cluster. Decisions read this, and nothing else.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet, fast::RandomState};
use indexmap::IndexMap;
use jiff::Timestamp;
use nodedrift_api::{
    Claim, ClassRef, GroupKind, Labels, Node, Text, Untyped,
    names::{self, karpenter},
};

use super::{
    class::{ClassHistory, ClassState, tracked},
    config_map::{ControllerConfigMap, Settings},
    feed::{Feed, FeedState, SeenBy},
    pods::Pods,
    policy::Policy,
    timeline::Stored,
    trials::{Trials, is_of_trial},
    vault::{Keying, Vault},
};
use crate::{
    karpenter::{Pool, Release, karpenters_drifted},
    model::{
        cloud::Clouds,
        profile::{Profile, Profiles},
        spec::{Schema, Seal, Values, hidden_in},
    },
    value::{MissingInput, MissingKind, MissingReason, ServerVersion},
    write::Target,
};

/// Everything that decisions are made from.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub profiles: Profiles,
    pub settings: Settings,
    /// A feed that is not in here has not answered yet.
    pub feeds: BTreeMap<Feed, FeedState>,
    pub server: ServerVersion,
    pub karpenter: Release,
    pub clouds: Clouds,
    pub config_map: Option<ControllerConfigMap>,
    pub vault: Option<Vault>,
    pub keying: Keying,
    /// Sorted by name. They lie side by side, since a plan walks through them several times.
    pub claims: IndexMap<Text, Claim, RandomState>,
    pub nodes: HashMap<Text, Node>,
    pub pods: Pods,
    pub trials: Trials,
    /// By priority, and then the oldest first.
    pub policies: Vec<Policy>,
    /// Classes and pools.
    pub classes: BTreeMap<ClassRef, ClassHistory>,
    /// The ControllerRevisions that the cluster has.
    pub revisions: BTreeMap<Text, Stored>,
    /// Of each kind's `spec`.
    pub schemas: BTreeMap<GroupKind, Arc<Schema>>,
    /// The name of each kind's resource.
    pub plurals: BTreeMap<GroupKind, Text>,
    /// The resource version at which we watched a claim launch, until it is stamped.
    pub launches: HashMap<Text, u64>,
    /// The resource version at which we first saw a claim launched, by a watch or in a list, until it is stamped.
    pub(crate) launched_by: HashMap<Text, u64>,
    /// The latest resource version that we have seen on any claim.
    pub claims_version: u64,
    nodes_by_provider_id: HashMap<Text, Text>,
}

/// Questions.
impl Snapshot {
    pub fn is_live(&self, feed: &Feed) -> bool {
        self.feeds.get(feed) == Some(&FeedState::Live)
    }

    /// Whether what we hold of the feed is all there is.
    pub fn is_known(&self, feed: &Feed) -> bool {
        matches!(self.feeds.get(feed), Some(FeedState::Live | FeedState::NotInstalled))
    }

    pub(crate) fn require(&self, feed: &Feed, reason: MissingReason) -> Result<(), MissingInput> {
        let missing =
            |cause: &str, kind| MissingInput::new(reason, format!("cannot read {feed} objects: {cause}")).of_kind(kind);
        match self.feeds.get(feed) {
            Some(FeedState::Live | FeedState::NotInstalled) => Ok(()),
            Some(FeedState::Down(cause)) => Err(missing(cause, MissingKind::Outage)),
            None => Err(missing("no answer yet", MissingKind::Pending)),
        }
    }

    /// `None` unless we know them all, and their PodDisruptionBudgets.
    pub fn live_pods(&self) -> Option<&Pods> {
        (self.is_live(&Feed::Pods) && self.is_live(&Feed::PodBudgets)).then_some(&self.pods)
    }

    pub fn claim(&self, name: &str) -> Option<&Claim> {
        self.claims.get(&Text::from(name))
    }

    pub fn claims_of(&self, pool: &str) -> impl Iterator<Item = &Claim> + Clone {
        self.claims.values().filter(move |claim| claim.pool() == Some(pool))
    }

    pub fn node_of(&self, claim: &Claim) -> Option<&Node> {
        let name = Some(&claim.node_name).filter(|name| !name.is_empty());
        let node = self.nodes.get(name.or_else(|| self.nodes_by_provider_id.get(&claim.provider_id))?)?;
        // A name can be reused by another machine.
        let (ours, theirs) = (&claim.provider_id, &node.provider_id);
        (ours == theirs || ours.is_empty() || theirs.is_empty() || ours.eq_ignore_ascii_case(theirs)).then_some(node)
    }

    /// A label of the claim, or else of its Node.
    pub fn label<'a>(&'a self, claim: &'a Claim, key: &str) -> Option<&'a str> {
        claim.meta.labels.get(key).or_else(|| self.node_of(claim)?.meta.labels.get(key))
    }

    pub(crate) fn rules_of(&self, kind: &GroupKind) -> (Arc<Profile>, Arc<Schema>) {
        (self.profiles.get(kind).clone(), self.schemas.get(kind).cloned().unwrap_or_default())
    }

    /// Whether we know all that we will of the kind. One with no profile is not read unless a claim names it.
    pub(crate) fn has_answered(&self, kind: &GroupKind) -> bool {
        let is_named = || self.claims.values().any(|claim| claim.class.group_kind() == *kind);
        let is_unread = || self.profiles.get(kind).is_fallback() && self.is_known(&Feed::Claims) && !is_named();
        self.is_known(&Feed::Kind(kind.clone())) || is_unread()
    }

    pub fn has_sensitive_values(&self) -> bool {
        self.revisions.values().filter_map(|stored| stored.revision.as_ref()).any(|revision| revision.is_sealed())
    }

    /// What a write to a class or a pool is aimed at.
    pub fn target_of(&self, class: &ClassState) -> Target {
        let (api_version, class) = (class.revision.served_as.clone(), class.revision.class.clone());
        if class.group_kind() == GroupKind::pool() {
            return Target::Pool(class.name);
        }
        Target::Class { plural: self.plurals.get(&class.group_kind()).cloned().unwrap_or_default(), api_version, class }
    }

    pub fn current(&self, class: &ClassRef) -> Option<&ClassState> {
        self.classes.get(class)?.current.as_ref()
    }

    pub fn of_kind<'a>(&'a self, kind: &GroupKind) -> impl Iterator<Item = &'a ClassState> + use<'a> {
        let kind = kind.clone();
        let history =
            self.classes.iter().filter(move |(class, _)| class.group == kind.group && class.kind == kind.kind);
        history.filter_map(|(_, history)| history.current.as_ref())
    }

    pub fn pools(&self) -> impl Iterator<Item = (&ClassState, &Pool)> {
        self.of_kind(&GroupKind::pool()).filter_map(|current| Some((current, current.pool.as_ref()?)))
    }

    /// The pool that the claim's label names, if it makes claims of this kind.
    pub fn pool_of(&self, claim: &Claim) -> Option<(&ClassState, &Pool)> {
        let current = self.current(&claim.pool_ref()?)?;
        let makes_it = |pool: &&Pool| pool.class.group == claim.class.group && pool.class.kind == claim.class.kind;
        Some((current, current.pool.as_ref().filter(makes_it)?))
    }

    /// The class that a replacement of the claim would be launched from: the one that its pool names now.
    pub fn launch_class<'a>(&'a self, claim: &'a Claim) -> &'a ClassRef {
        self.pool_of(claim).filter(|(_, pool)| pool.karpenter_in_charge).map_or(&claim.class, |(_, pool)| &pool.class)
    }

    pub fn karpenter_in_charge(&self, claim: &Claim) -> bool {
        match self.pool_of(claim) {
            Some((_, pool)) => pool.karpenter_in_charge,
            // While we cannot tell, we do not risk a fight.
            None => claim.meta.labels.has(karpenter::POOL) && !self.is_known(&Feed::Kind(GroupKind::pool())),
        }
    }

    /// Every policy that selects these labels. The first one governs.
    pub fn policies_for<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = &'a Policy> {
        self.policies.iter().filter(|policy| policy.selector.matches(labels))
    }

    /// Nodes that no claim accounts for.
    pub fn unclaimed_nodes(&self) -> Vec<&Node> {
        let claimed: HashSet<&Text> = self
            .claims
            .values()
            .chain(self.trials.claims.values())
            .flat_map(|claim| [&claim.node_name, &claim.provider_id])
            .filter(|id| !id.is_empty())
            .collect();
        self.nodes
            .values()
            .filter(|node| !claimed.contains(&node.meta.name) && !claimed.contains(&node.provider_id))
            .collect()
    }
}

/// Whether two versions of a claim differ only in the conditions that we write.
fn is_echo(old: &Claim, new: &Claim) -> bool {
    fn inputs(claim: &Claim) -> impl PartialEq {
        let (meta, status) = (&claim.meta, [&claim.provider_id, &claim.node_name, &claim.image_id]);
        let others = claim
            .conditions
            .iter()
            .filter(|condition| ![names::CONDITION, karpenter::DRIFTED].contains(&&*condition.kind));
        (
            &meta.uid,
            meta.deleting,
            &meta.labels,
            &meta.annotations,
            &claim.class,
            status,
            &claim.defect,
            others.collect::<Vec<_>>(),
            karpenters_drifted(claim),
        )
    }
    inputs(old) == inputs(new)
}

/// Observations. Those that return a `bool` say whether verdicts may change.
impl Snapshot {
    /// The echo of our own conditions is no news to the checks, as long as it is what they concluded.
    pub fn put_claim(&mut self, claim: Claim, seen_by: SeenBy) -> bool {
        let name = claim.meta.name.clone();
        self.claims_version = self.claims_version.max(claim.meta.version);
        if is_of_trial(&claim.meta) {
            self.trials.claims.insert(name.clone(), claim);
            return self.claims.shift_remove(&name).is_some();
        }
        self.trials.claims.remove(&name);
        let known = self.claims.get(&name);
        let old = known.filter(|old| old.meta.uid == claim.meta.uid);
        if !claim.is_launched() || claim.annotation(names::CLASS_REVISION).is_some() {
            self.launches.remove(&name);
            self.launched_by.remove(&name);
        } else if !old.is_some_and(Claim::is_launched) {
            self.launched_by.insert(name.clone(), claim.meta.version);
            match seen_by {
                SeenBy::Watch => self.launches.insert(name.clone(), claim.meta.version),
                SeenBy::List => self.launches.remove(&name),
            };
        }
        let changed = known.is_none_or(|old| !is_echo(old, &claim));
        match self.claims.get_mut(&name) {
            Some(known) => *known = claim,
            None => drop(self.claims.insert_sorted(name, claim)),
        }
        changed
    }

    pub fn remove_claim(&mut self, name: &Text) {
        self.claims.shift_remove(name);
        self.trials.claims.remove(name);
        self.launches.remove(name);
        self.launched_by.remove(name);
    }

    /// Heartbeats change nothing that we keep but the resource version.
    pub fn put_node(&mut self, node: Node) -> bool {
        if let Some(old) = self.nodes.get_mut(&node.meta.name) {
            old.meta.version = node.meta.version;
            if *old == node {
                return false;
            }
        }
        self.remove_node(&node.meta.name);
        if !node.provider_id.is_empty() {
            self.nodes_by_provider_id.insert(node.provider_id.clone(), node.meta.name.clone());
        }
        self.nodes.insert(node.meta.name.clone(), node);
        true
    }

    pub fn remove_node(&mut self, name: &Text) -> Option<Node> {
        let node = self.nodes.remove(name)?;
        if self.nodes_by_provider_id.get(&node.provider_id) == Some(name) {
            self.nodes_by_provider_id.remove(&node.provider_id);
        }
        Some(node)
    }

    /// Takes a class or a pool.
    pub fn put_class(&mut self, kind: &GroupKind, object: &Untyped, seen_by: SeenBy, now: Timestamp) -> bool {
        let (rules, class) = (self.rules_of(kind), kind.named(&object.meta.name));
        if is_of_trial(&object.meta) {
            self.trials.classes.insert(class, object.meta.clone());
            return false;
        }
        self.trials.classes.remove(&class);
        let history = self.classes.entry(class.clone()).or_default();
        history.is_sealed &= history.current.as_ref().is_some_and(|old| old.schema == rules.1);
        self.reseal(&class, Some(object));
        let Self { classes, revisions, keying, .. } = self;
        let history = classes.entry(class.clone()).or_default();
        let earlier = history.current.as_ref().map(|old| old.seal.clone()).unwrap_or_default();
        let seal_for = |digested: &serde_json::Value| match keying {
            Keying::Stored(key) => Some(Seal::Key(key.clone())),
            Keying::Proposed(_) => None,
            Keying::Unneeded if hidden_in(digested).is_empty() => Some(earlier),
            Keying::Unneeded => {
                let readings = revisions.values().filter_map(|stored| stored.reading_of(&class, &object.meta));
                let latest = readings.max_by_key(|(noticed, revision)| (*noticed, revision.is_sealed()));
                Some(latest.map_or(earlier, |(_, stored)| Seal::learn(digested, &stored.spec)))
            }
        };
        history.observe(&class, object, rules, seal_for, (seen_by, now))
    }

    /// `object` is the class as it is about to be observed.
    fn reseal(&mut self, class: &ClassRef, object: Option<&Untyped>) {
        let (Keying::Stored(key), (profile, schema)) = (&self.keying, self.rules_of(&class.group_kind())) else {
            return;
        };
        let Some(history) = self.classes.get_mut(class).filter(|history| !history.is_sealed) else { return };
        let (seal, none) = (Seal::Key(key.clone()), Values::new());
        let seen = object.map(|object| seal.values_in(&tracked(class, object))).unwrap_or_default();
        history.reseal((&profile, &schema), &seal, [&seen, self.vault.as_ref().map_or(&none, |vault| &vault.values)]);
    }

    /// For the classes that are gone, and for revisions that came after their class. Returns those classes.
    pub fn reseal_the_rest(&mut self) -> Vec<ClassRef> {
        let has_key = matches!(self.keying, Keying::Stored(_));
        let unsealed = self.classes.iter().filter(|(_, history)| has_key && !history.is_sealed).map(|(class, _)| class);
        // Without the schema, the name of a field could be taken for a secret.
        let unsealed: Vec<_> = unsealed.filter(|class| self.has_answered(&class.group_kind())).cloned().collect();
        for class in &unsealed {
            self.reseal(class, None);
        }
        unsealed
    }

    /// If it brings another key, every class must be read again.
    pub fn put_vault(&mut self, vault: Vault) {
        if let Some(key) = &vault.key {
            self.keying = Keying::Stored(key.clone());
        }
        self.take_vault();
        self.vault = Some(vault);
    }

    /// The values that revisions still need are kept, in case the Secret has been emptied.
    pub fn take_vault(&mut self) -> Option<Vault> {
        let vault = self.vault.take()?;
        for ClassHistory { timeline, values, .. } in self.classes.values_mut() {
            let tokens = timeline.revisions.values().flat_map(|revision| hidden_in(&revision.spec));
            values.extend(tokens.filter_map(|token| Some((token.to_owned(), vault.values.get(token)?.clone()))));
        }
        Some(vault)
    }

    pub fn remove_class(&mut self, class: &ClassRef, seen_by: SeenBy, now: Timestamp) {
        self.trials.classes.remove(class);
        if let Some(history) = self.classes.get_mut(class) {
            history.current = None;
            history.timeline.close((seen_by == SeenBy::Watch).then_some(now));
            history.reset();
        }
    }

    pub fn put_policy(&mut self, policy: Policy) -> bool {
        let old = self.remove_policy(&policy.meta.name);
        let changed = old.is_none_or(|old| old.spec != policy.spec || old.meta.uid != policy.meta.uid);
        self.policies.push(policy);
        self.policies.sort_by_key(|policy| (Reverse(policy.priority()), policy.meta.created, policy.meta.name.clone()));
        changed
    }

    pub fn remove_policy(&mut self, name: &Text) -> Option<Policy> {
        Some(self.policies.remove(self.policies.iter().position(|policy| policy.meta.name == *name)?))
    }

    /// Returns the class that it belongs to, if it was not stored before: claims may wait for that.
    pub fn put_revision(&mut self, object: Untyped) -> Option<ClassRef> {
        let mut stored = Stored::read(object);
        let Some(revision) = stored.revision.clone() else {
            self.revisions.insert(stored.meta.name.clone(), stored);
            return None;
        };
        let (class, history) = (revision.class.clone(), self.classes.entry(revision.class.clone()).or_default());
        // A command made the tokens up, or had none, until the controller stored these.
        let guess = history.current.as_ref().map(|current| current.revision.name.clone());
        let guess = guess.filter(|guess| *guess != revision.name && !self.revisions.contains_key(guess));
        let sight = history.sight.take_if(|sight| guess.is_some() && stored.reading_of(&class, &sight.meta).is_some());
        let noticed = history.timeline.current().map(|epoch| epoch.noticed).unwrap_or_default();
        if let Some(guess) = guess.filter(|_| sight.is_some()) {
            history.timeline.close(None);
            history.timeline.forget(&guess);
        }
        history.is_sealed &= history.timeline.revisions.contains_key(history.timeline.name_now(&revision.name));
        let revision = stored.revision.insert(history.timeline.shared(revision)).clone();
        let is_news = history.timeline.adopt(revision, &stored.epochs());
        let is_new = self.revisions.insert(stored.meta.name.clone(), stored).is_none();
        if is_new || is_news || sight.is_some() {
            history.reset();
        }
        let is_read_again =
            sight.is_some_and(|sight| self.put_class(&class.group_kind(), &sight, SeenBy::List, noticed));
        (is_new || is_read_again).then_some(class)
    }

    /// Starts every history again from the stored revisions. The classes must then be listed afresh.
    pub fn reload_history(&mut self) {
        self.classes.clear();
        self.feeds.retain(|feed, _| !matches!(feed, Feed::Kind(_)));
        for (revision, stored) in self.revisions.values().filter_map(|stored| Some((stored.revision.clone()?, stored)))
        {
            self.classes.entry(revision.class.clone()).or_default().timeline.adopt(revision, &stored.epochs());
        }
    }

    pub fn forget_revision(&mut self, class: &ClassRef, revision: &Text) {
        let Some(history) = self.classes.get_mut(class) else { return };
        history.timeline.forget(revision);
        history.reset();
        if history.current.is_none() && history.timeline.revisions.is_empty() {
            self.classes.remove(class);
        }
    }
}
