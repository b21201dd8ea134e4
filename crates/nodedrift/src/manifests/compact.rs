//! Writes a document out as compact JSON while it is parsed. As a tree it could take eighty times the memory.

use std::{
    collections::HashSet,
    fmt,
    hash::{BuildHasher, RandomState},
    io,
};

use nodedrift_engine::model::spec::shown_name;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor},
};

use super::limits::{DOCUMENT_BYTES, MAX_DEPTH, OBJECT_BYTES, OPEN_KEYS};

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
    open_keys: usize,
    hasher: RandomState,
}

impl io::Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.json.len() + bytes.len() > DOCUMENT_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.json.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Writer {
    fn scalar<E: Error>(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), E> {
        serde_json::to_writer(self, value)
            .map_err(|_| E::custom(format!("as JSON a document is over the limit of {} MiB", DOCUMENT_BYTES >> 20)))
    }

    /// A longer string is cut, since its object is already too large ever to be decoded.
    fn string<E: Error>(&mut self, text: &str) -> Result<(), E> {
        self.scalar(&text[..text.ceil_char_boundary(OBJECT_BYTES)])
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
        self.string(value)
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
            if !seen.insert(self.hasher.hash_one(&key)) {
                return Err(Error::custom(format!("duplicate key {}", shown_name(&key))));
            }
            self.open_keys += 1;
            if self.open_keys > OPEN_KEYS {
                return Err(Error::custom(format!("a map has more than the limit of {OPEN_KEYS} keys")));
            }
            self.string(&key)?;
            self.json.push(b':');
            fields.next_value_seed(&mut *self)?;
            self.json.push(b',');
        }
        self.open_keys -= seen.len();
        self.close(b'}');
        Ok(())
    }
}
