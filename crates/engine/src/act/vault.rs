//! Keeps the key in our Secret, and the sensitive values of the revisions that `rollback` may go back to.

use k8s_openapi::ByteString;
use nodedrift_api::names;
use serde_json::{Map, Value, json};

use crate::{
    model::spec::{Key, Values, hidden_in},
    observe::{
        Feed, Snapshot,
        vault::{KEY, Keying, Vault},
    },
    value::to_text,
    write::{Op, Purpose, Target, Write},
};

/// A Secret holds 1 MiB.
const MOST_BYTES: usize = 900_000;

pub(super) fn write(snapshot: &Snapshot) -> Option<Write> {
    let (Keying::Proposed(key) | Keying::Stored(key)) = &snapshot.keying else { return None };
    match snapshot.vault.as_ref() {
        _ if !snapshot.is_live(&Feed::Secret) => None,
        Some(vault) if vault.key.as_ref() == Some(key) => {
            let (wanted, name) =
                (wanted(snapshot, vault), |token: &str| token.rsplit(':').next().unwrap_or_default().to_owned());
            let added = wanted.iter().filter(|(token, _)| !vault.values.contains_key(*token));
            let added = added.map(|(token, value)| (name(token), json!(ByteString(to_text(value.expose()).into()))));
            let dropped = vault.values.keys().filter(|it| !wanted.contains_key(*it)).map(|it| (name(it), Value::Null));
            let data: Map<_, _> = added.chain(dropped).collect();
            (!data.is_empty()).then(|| patch(vault, &data.into()))
        }
        vault => Some(store_key(vault, key)),
    }
}

/// The chart makes the Secret, so that the controller needs no right to create one.
pub fn store_key(vault: Option<&Vault>, key: &Key) -> Write {
    let empty = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": names::NODEDRIFT}});
    match vault {
        Some(vault) => patch(vault, &json!({KEY: ByteString(key.0.to_vec())})),
        None => Write::new(Purpose::Secret, Target::Secret, Op::Create(empty)),
    }
}

fn patch(vault: &Vault, data: &Value) -> Write {
    Write::sensitive(Purpose::Secret, Target::Secret, &vault.meta, json!({"data": data}))
}

/// Where they do not all fit, those of each class's latest revisions.
fn wanted(snapshot: &Snapshot, vault: &Vault) -> Values {
    let mut ranked = Vec::new();
    for history in snapshot.classes.values() {
        let revisions = history.timeline.latest_first().into_iter().filter_map(|it| history.timeline.revisions.get(it));
        for (age, revision) in revisions.enumerate().filter(|(_, revision)| revision.is_sealed()) {
            let known = |token| Some((age, token, history.values.get(token).or_else(|| vault.values.get(token))?));
            ranked.extend(hidden_in(&revision.spec).into_iter().filter_map(known));
        }
    }
    ranked.sort_by_key(|(age, ..)| *age);
    let (mut wanted, mut bytes) = (Values::new(), 0);
    for (_, token, value) in ranked {
        let size = token.len() + to_text(value.expose()).len();
        if bytes + size <= MOST_BYTES && wanted.insert(token.to_owned(), value.clone()).is_none() {
            bytes += size;
        }
    }
    wanted
}
