//! A plain digest lets anybody check a guess at its value. So before a spec is kept, each of its digests is replaced by a
//! **token**, which takes our secret key to work out. Names, hashes and goals all follow from such sealed specs.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use hmac::{Hmac, KeyInit, Mac};
use serde_json::Value;
use sha2::Sha256;

use super::redact::{TOKEN, exact, is_digest, to_digest};
use crate::value::{FieldPath, Segment, Sensitive, digest};

/// By token.
pub type Values = BTreeMap<String, Sensitive>;

#[derive(Clone, PartialEq, Eq)]
pub struct Key(pub [u8; 32]);

impl Key {
    pub(crate) fn sign(&self, text: &str) -> String {
        let mac = Hmac::<Sha256>::new_from_slice(&self.0).expect("HMAC takes a key of any length");
        hex::encode(mac.chain_update(text).finalize().into_bytes())
    }

    /// Every token names its key, since those of two keys cannot be compared.
    pub(crate) fn id(&self) -> String {
        self.sign("id")[..8].to_owned()
    }

    pub(crate) fn token(&self, signature: &str) -> String {
        format!("{TOKEN}{}:{signature}", self.id())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Key({})", self.id())
    }
}

/// How digests become tokens.
#[derive(Clone, Debug, Default)]
pub enum Seal {
    /// They stay as they are, for a command that has seen no token.
    #[default]
    None,
    Key(Key),
    /// A command has no key. It learns the tokens of a class's values from the revision that the controller stored for it.
    Learned {
        key: String,
        tokens: Arc<BTreeMap<String, String>>,
    },
}

impl Seal {
    /// `digested` and `sealed` are the same spec.
    pub(crate) fn learn(digested: &Value, sealed: &Value) -> Self {
        fn pair(digested: &Value, sealed: &Value, tokens: &mut BTreeMap<String, String>) {
            match (digested, sealed) {
                (Value::String(digest), Value::String(token)) if key_of(token).is_some() => {
                    tokens.insert(digest.clone(), token.clone());
                }
                (Value::Array(ours), Value::Array(theirs)) => {
                    ours.iter().zip(theirs).for_each(|(a, b)| pair(a, b, tokens));
                }
                // Hidden keys sort among the others alike. Which is which cannot be told, and any order gives the same map.
                (Value::Object(ours), Value::Object(theirs)) => {
                    for ((our_key, ours), (their_key, theirs)) in ours.iter().zip(theirs) {
                        pair(&our_key.as_str().into(), &their_key.as_str().into(), tokens);
                        pair(ours, theirs, tokens);
                    }
                }
                _ => {}
            }
        }
        let mut tokens = BTreeMap::new();
        pair(digested, sealed, &mut tokens);
        let key = tokens.values().find_map(|token| key_of(token)).map(str::to_owned);
        key.map_or(Self::None, |key| Self::Learned { key, tokens: Arc::new(tokens) })
    }

    /// The token of a text, or of its digest.
    pub(crate) fn token(&self, text: &str) -> String {
        let digest = to_digest(text);
        match self {
            _ if key_of(&digest).is_some() || is_of_nothing(&digest) => digest,
            Self::None => digest,
            Self::Key(key) => key.token(&key.sign(&digest)),
            // Any other value differs from those that the class has, which is all that a preview needs.
            Self::Learned { key, tokens } => {
                tokens.get(&digest).cloned().unwrap_or_else(|| format!("{TOKEN}{key}:{}", digest::of_json(&digest)))
            }
        }
    }

    pub(crate) fn apply(&self, spec: &Value) -> Value {
        replace_hidden(spec, &|digest| Some(self.token(digest).into()))
    }

    /// The paths as they are in a sealed spec.
    pub(crate) fn paths(&self, paths: &[FieldPath]) -> Vec<FieldPath> {
        let sealed = |segment: &Segment| match segment {
            Segment::Key(key) if is_digest(key) => Segment::Key(self.token(key)),
            other => other.clone(),
        };
        paths.iter().map(|path| FieldPath(path.0.iter().map(sealed).collect())).collect()
    }

    /// Every string, number and key of a spec that is not redacted.
    pub(crate) fn values_in(&self, spec: &Value) -> Values {
        let entry = |text: &str, value: Value| (self.token(text), value.into());
        match spec {
            Value::String(text) => [entry(text, spec.clone())].into(),
            Value::Number(number) => [entry(&exact(number), spec.clone())].into(),
            Value::Array(items) => items.iter().flat_map(|item| self.values_in(item)).collect(),
            Value::Object(fields) => {
                let keys = fields.keys().map(|key| entry(key, key.as_str().into()));
                keys.chain(fields.values().flat_map(|field| self.values_in(field))).collect()
            }
            Value::Bool(_) | Value::Null => Values::new(),
        }
    }
}

/// The empty string is no secret, and must stay equal to a default that is empty.
fn is_of_nothing(digest: &str) -> bool {
    digest == to_digest("")
}

fn key_of(token: &str) -> Option<&str> {
    Some(token.strip_prefix(TOKEN)?.split_once(':')?.0)
}

/// The spec's digests and tokens.
pub(crate) fn hidden_in(spec: &Value) -> Vec<&str> {
    let is_hidden = |text: &&str| is_digest(text) && !is_of_nothing(text);
    match spec {
        Value::String(text) => Some(text.as_str()).into_iter().filter(is_hidden).collect(),
        Value::Array(items) => items.iter().flat_map(hidden_in).collect(),
        Value::Object(fields) => {
            fields.keys().map(String::as_str).filter(is_hidden).chain(fields.values().flat_map(hidden_in)).collect()
        }
        _ => Vec::new(),
    }
}

/// The keys that these specs are sealed with. `None` stands for a plain digest.
pub(crate) fn keys_in<'a>(specs: impl IntoIterator<Item = &'a Value>) -> BTreeSet<Option<&'a str>> {
    specs.into_iter().flat_map(hidden_in).map(key_of).collect()
}

/// The spec with all that is hidden made alike, for when its tokens cannot be compared.
pub(crate) fn blinded(spec: &Value) -> Value {
    match spec {
        Value::String(_) if !hidden_in(spec).is_empty() => to_digest("hidden").into(),
        Value::Array(items) => items.iter().map(blinded).collect(),
        Value::Object(fields) => {
            fields.iter().filter(|(key, _)| !is_digest(key)).map(|(key, field)| (key.clone(), blinded(field))).collect()
        }
        other => other.clone(),
    }
}

/// The spec with each token replaced by its value, as far as that is known.
pub(crate) fn revealed<'v>(spec: &Value, value_of: impl Fn(&str) -> Option<&'v Sensitive>) -> Value {
    replace_hidden(spec, &|it| if is_of_nothing(it) { Some("".into()) } else { Some(value_of(it)?.expose().clone()) })
}

fn replace_hidden(spec: &Value, by: &impl Fn(&str) -> Option<Value>) -> Value {
    let replaced = |text: &str| is_digest(text).then(|| by(text)).flatten();
    match spec {
        Value::String(text) => replaced(text).unwrap_or_else(|| spec.clone()),
        Value::Array(items) => items.iter().map(|item| replace_hidden(item, by)).collect(),
        Value::Object(fields) => {
            let name = |key: &str| replaced(key).as_ref().and_then(Value::as_str).unwrap_or(key).to_owned();
            fields.iter().map(|(key, field)| (name(key), replace_hidden(field, by))).collect()
        }
        other => other.clone(),
    }
}
