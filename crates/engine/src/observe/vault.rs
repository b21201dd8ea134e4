//! Our Secret. It holds the key that seals specs, and the sensitive values of the revisions that are kept.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use nodedrift_api::{Meta, Untyped};
use serde::Deserialize;
use serde_json::Value;

use crate::model::spec::{Key, Values};

/// Each other entry of the Secret is a value in JSON, under the last part of its token.
pub(crate) const KEY: &str = "key";

#[derive(Clone, Debug)]
pub struct Vault {
    pub meta: Meta,
    pub key: Option<Key>,
    pub(crate) values: Values,
}

impl Vault {
    pub fn read(object: Untyped) -> Self {
        let mut data = BTreeMap::<String, ByteString>::deserialize(&object.spec).unwrap_or_default();
        let key = data.remove(KEY).and_then(|bytes| Some(Key(bytes.0.try_into().ok()?)));
        let value = |(name, bytes): (&String, &ByteString)| {
            Some((key.as_ref()?.token(name), serde_json::from_slice::<Value>(&bytes.0).ok()?.into()))
        };
        Self { meta: object.meta, values: data.iter().filter_map(value).collect(), key }
    }
}

/// What a process has of the key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Keying {
    /// A command does without.
    #[default]
    Unneeded,
    /// The controller has made this one. It seals nothing until the Secret has it, since a restart would lose it.
    Proposed(Key),
    Stored(Key),
}
