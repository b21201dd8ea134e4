//! Writes a document out as compact JSON while it is parsed. As a tree it could take eighty times the memory.

use std::{collections::HashSet, fmt};

use nodedrift_engine::model::spec::shown_name;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor},
};

pub(super) const MAX_DEPTH: usize = 64;

/// One document, from any format.
pub(super) struct Compact(pub String);

pub(super) fn too_deep() -> String {
    format!("it is nested deeper than the limit of {MAX_DEPTH} levels")
}

impl<'de> Deserialize<'de> for Compact {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut writer = Writer::default();
        (&mut writer).deserialize(deserializer)?;
        String::from_utf8(writer.json).map(Self).map_err(Error::custom)
    }
}

#[derive(Default)]
struct Writer {
    json: Vec<u8>,
    depth: usize,
}

impl Writer {
    fn scalar<E: Error>(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), E> {
        serde_json::to_writer(&mut self.json, value).map_err(E::custom)
    }

    fn open<E: Error>(&mut self, bracket: u8) -> Result<(), E> {
        self.json.push(bracket);
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(E::custom(too_deep())) } else { Ok(()) }
    }

    fn close(&mut self, bracket: u8) {
        self.json.pop_if(|last| *last == b',');
        self.json.push(bracket);
        self.depth -= 1;
    }
}

impl<'de> DeserializeSeed<'de> for &mut Writer {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Writer {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.scalar(&())
    }

    fn visit_none<E: Error>(self) -> Result<(), E> {
        self.scalar(&())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.scalar(&value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.scalar(&value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.scalar(&value)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.scalar(&value)
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.open(b'[')?;
        while items.next_element_seed(&mut *self)?.is_some() {
            self.json.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        self.open(b'{')?;
        let mut seen = HashSet::new();
        while let Some(key) = fields.next_key::<String>()? {
            self.scalar(&key)?;
            if let Some(key) = seen.replace(key) {
                return Err(Error::custom(format!("duplicate key {}", shown_name(&key))));
            }
            self.json.push(b':');
            fields.next_value_seed(&mut *self)?;
            self.json.push(b',');
        }
        self.close(b'}');
        Ok(())
    }
}
