//! A profile as a controller of any release has published it. One that a user wrote goes through [`Profile::parse`].

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::{Map, Value};

use super::definition::Profile;

impl Serialize for Profile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Profile {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut fields = Map::deserialize(deserializer)?;
        // 0.1.0 wrote it into every profile.
        fields.remove("guessSensitive");
        Self::deserialize(Value::Object(fields)).map_err(Error::custom)
    }
}
