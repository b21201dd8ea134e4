//! The objects in a document, which may be a List. Only their kinds are decoded here.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{Error, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

/// Longer than any `apiVersion` or `kind` that Kubernetes allows.
const LONGEST_NAME: usize = 512;

pub(super) struct Object<'a> {
    pub origin: String,
    pub api_version: String,
    pub kind: String,
    pub json: &'a str,
}

type Visit<'v> = &'v mut dyn FnMut(Object);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header<'a> {
    #[serde(borrow)]
    api_version: Option<&'a RawValue>,
    kind: Option<&'a RawValue>,
    #[serde(default, deserialize_with = "even_if_null")]
    items: Option<&'a RawValue>,
}

fn even_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

/// `implied` is the `apiVersion` and `kind` that the items of a typed list leave out, as the API returns them.
pub(super) fn each(origin: String, json: &str, implied: [&str; 2], visit: Visit) -> Result<(), String> {
    let header = Some(json).filter(|json| json.starts_with('{')).and_then(|json| serde_json::from_str(json).ok());
    let Header { api_version, kind, items } =
        header.ok_or_else(|| format!("{origin}: a document must be an object with apiVersion and kind"))?;
    let text = |key: &str, raw: Option<&RawValue>, implied: &str| {
        if raw.is_some_and(|raw| raw.get().len() > LONGEST_NAME) {
            return Err(format!("{origin}: {key} is too long"));
        }
        let text = raw.map_or_else(|| Some(implied.to_owned()), |raw| serde_json::from_str(raw.get()).ok());
        text.filter(|text| !text.is_empty()).ok_or_else(|| format!("{origin}: {key} is missing"))
    };
    let (api_version, kind) = (text("apiVersion", api_version, implied[0])?, text("kind", kind, implied[1])?);
    let Some(item_kind) = kind.strip_suffix("List").filter(|item_kind| item_kind.is_empty() || items.is_some()) else {
        visit(Object { origin, api_version, kind, json });
        return Ok(());
    };
    let Some(items) = items.map(RawValue::get).filter(|items| *items != "null") else { return Ok(()) };
    let implied = if item_kind.is_empty() { ["", ""] } else { [&*api_version, item_kind] };
    let mut list = List { origin: &origin, implied, visit, fault: None };
    let read = serde_json::Deserializer::from_str(items).deserialize_seq(&mut list);
    read.map_err(|_| list.fault.unwrap_or_else(|| format!("{origin}: items must be a list")))
}

/// Visits the items one by one, and keeps none.
struct List<'a, 'v> {
    origin: &'a str,
    implied: [&'a str; 2],
    visit: Visit<'v>,
    fault: Option<String>,
}

impl<'de> Visitor<'de> for &mut List<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        for (at, item) in std::iter::from_fn(|| items.next_element::<&RawValue>().transpose()).enumerate() {
            if let Err(fault) = each(format!("{}, items[{at}]", self.origin), item?.get(), self.implied, self.visit) {
                self.fault = Some(fault);
                return Err(Error::custom("an item is at fault"));
            }
        }
        Ok(())
    }
}
