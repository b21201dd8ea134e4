//! Decodes the items of a list as its bytes arrive, so that the answer is never held whole.
//!
//! kube holds an answer three times over, and 5,000 Nodes are 50 MB. `serde_json` can decode from a reader, but that goes
//! byte by byte, and took twice the CPU.

use kube::core::ListMeta;
use nodedrift_api::{View, decode};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Deserializer, value::RawValue};

/// Each round ends in an item that is cut off, and is decoded again by the next.
const ROUND: usize = 48 * 1024;

/// Relative to the array of items.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Before,
    Within,
    After,
}

#[derive(Default)]
pub struct Items {
    place: Place,
    /// What has been read of the answer, without the items.
    envelope: Vec<u8>,
    unread: Vec<u8>,
}

impl Items {
    pub fn push<T: View>(&mut self, bytes: &[u8], visit: &mut impl FnMut(T)) {
        self.unread.extend_from_slice(bytes);
        if self.unread.len() >= ROUND {
            self.read(visit);
        }
    }

    /// Fails if the answer was cut off, or is no list.
    pub fn finish<T: View>(mut self, visit: &mut impl FnMut(T)) -> serde_json::Result<ListMeta> {
        #[derive(Deserialize)]
        struct Envelope {
            #[serde(default)]
            metadata: ListMeta,
            #[serde(deserialize_with = "Option::deserialize")]
            items: Option<Vec<IgnoredAny>>,
        }
        self.read(visit);
        self.envelope.append(&mut self.unread);
        let Envelope { metadata, items } = serde_json::from_slice(&self.envelope)?;
        match items.as_deref() {
            None | Some([]) => Ok(metadata),
            Some(_) => Err(serde::de::Error::custom("an item of the list has no readable metadata")),
        }
    }

    fn read<T: View>(&mut self, visit: &mut impl FnMut(T)) {
        // The bytes may end within a character.
        let text = str::from_utf8(&self.unread).or_else(|error| str::from_utf8(&self.unread[..error.valid_up_to()]));
        let text = text.unwrap_or_default();
        let mut rest = text;
        // A list has no other array.
        if self.place == Place::Before
            && let Some(start) = rest.find('[')
        {
            self.envelope.extend(rest[..=start].bytes());
            (self.place, rest) = (Place::Within, &rest[start + 1..]);
        }
        while self.place == Place::Within {
            rest = rest.trim_start_matches([',', ' ', '\n', '\r', '\t']);
            if rest.starts_with(']') {
                self.place = Place::After;
            } else if let Some((item, length)) = first_item(rest) {
                visit(item);
                rest = &rest[length..];
            } else {
                break;
            }
        }
        let read = text.len() - rest.len();
        self.unread.drain(..read);
    }
}

/// The item at the start of the text, and its length. `None` if it is not all there.
fn first_item<T: View>(text: &str) -> Option<(T, usize)> {
    let mut items = Deserializer::from_str(text).into_iter::<T>();
    match items.next()? {
        Ok(item) => Some((item.refined(&text[..items.byte_offset()]), items.byte_offset())),
        Err(error) if error.is_eof() => None,
        Err(_) => {
            let raw = <&RawValue>::deserialize(&mut Deserializer::from_str(text)).ok()?.get();
            Some((decode(raw).ok()?, raw.len()))
        }
    }
}
