//! An object's metadata. Long annotations of other projects are dropped on the way in, since they may hold secrets.

use std::{collections::BTreeMap, fmt};

use internment::ArcIntern;
use jiff::Timestamp;
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, MapAccess, Visitor},
};

use crate::{names, text::Text};

/// Labels or annotations, sorted by key. Equal sets share one allocation, since most nodes of a pool have the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Option<ArcIntern<Pairs>>);

type Pairs = Box<[(Text, Text)]>;

impl Labels {
    fn of_sorted(pairs: Pairs) -> Self {
        Self((!pairs.is_empty()).then(|| ArcIntern::new(pairs)))
    }

    fn pairs(&self) -> &[(Text, Text)] {
        self.0.as_deref().map_or(&[], |pairs| pairs)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        // Lengths rule out nearly every key, which makes this quicker than a binary search.
        self.pairs().iter().find(|(ours, _)| **ours == *key).map(|(_, value)| &**value)
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// The value of an annotation that holds JSON, if it is there and readable.
    pub fn json<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.get(key)?).ok()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs().iter().map(|(k, v)| (&**k, &**v))
    }

    pub fn to_map(&self) -> BTreeMap<String, String> {
        self.iter().map(|(k, v)| (k.to_owned(), v.to_owned())).collect()
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&str, &str) -> bool) {
        if !self.iter().all(|(k, v)| keep(k, v)) {
            *self = Self::of_sorted(self.pairs().iter().filter(|(k, v)| keep(k, v)).cloned().collect());
        }
    }
}

impl<K: Into<Text>, V: Into<Text>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut pairs: Vec<(Text, Text)> = pairs.into_iter().map(|(k, v)| (k.into(), v.into())).collect();
        pairs.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Self::of_sorted(pairs.into())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Map;
        impl<'de> Visitor<'de> for Map {
            type Value = Labels;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a map of strings")
            }

            fn visit_unit<E>(self) -> Result<Labels, E> {
                Ok(Labels::default())
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Labels, A::Error> {
                std::iter::from_fn(|| map.next_entry::<Text, Text>().transpose()).collect()
            }
        }
        deserializer.deserialize_any(Map)
    }
}

/// The part of `metadata` that we use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Wire<de::IgnoredAny, de::IgnoredAny>")]
pub struct Meta {
    pub name: Text,
    pub namespace: Text,
    pub uid: Text,
    /// Its `resourceVersion`.
    pub version: u64,
    pub generation: i64,
    pub created: Timestamp,
    pub deleting: bool,
    pub labels: Labels,
    pub annotations: Labels,
}

/// Only pods need their owners and finalizers, and a Node needs few of its labels.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Wire<Owners: Default, Finalizers: Default, Kept: Default = Labels> {
    name: Text,
    namespace: Text,
    uid: Text,
    #[serde(deserialize_with = "number")]
    resource_version: u64,
    generation: i64,
    #[serde(deserialize_with = "or_default")]
    creation_timestamp: Timestamp,
    pub deletion_timestamp: Option<Timestamp>,
    labels: Kept,
    #[serde(deserialize_with = "annotations")]
    annotations: Labels,
    pub owner_references: Owners,
    pub finalizers: Finalizers,
}

impl<Owners: Default, Finalizers: Default, Kept: Default + Into<Labels>> From<Wire<Owners, Finalizers, Kept>> for Meta {
    fn from(wire: Wire<Owners, Finalizers, Kept>) -> Self {
        Self {
            name: wire.name,
            namespace: wire.namespace,
            uid: wire.uid,
            version: wire.resource_version,
            generation: wire.generation,
            created: wire.creation_timestamp,
            deleting: wire.deletion_timestamp.is_some(),
            labels: wire.labels.into(),
            annotations: wire.annotations,
        }
    }
}

fn number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
}

pub(crate) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(d: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(d)?.unwrap_or_default())
}

fn annotations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    // Of other projects' annotations we read only hashes and flags; a long one may hold a secret.
    const LONGEST_FOREIGN: usize = 128;
    let mut all = Labels::deserialize(deserializer)?;
    all.retain(|key, value| names::is_ours(key) || value.len() <= LONGEST_FOREIGN);
    Ok(all)
}
