//! JSON that may hold a sensitive value. It cannot be printed by mistake.

use std::fmt;

use serde_json::Value;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Sensitive(Value);

impl Sensitive {
    pub fn expose(&self) -> &Value {
        &self.0
    }
}

impl From<Value> for Sensitive {
    fn from(value: Value) -> Self {
        Self(value)
    }
}

impl fmt::Debug for Sensitive {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("(hidden)")
    }
}
