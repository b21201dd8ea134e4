//! A pod with what it asks of its node.

use nodedrift_api::{Meta, Pod, View};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::value::Needs;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub struct Tenant {
    pub pod: Pod,
    pub needs: Needs,
}

impl TryFrom<Box<RawValue>> for Tenant {
    type Error = serde_json::Error;

    fn try_from(raw: Box<RawValue>) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Wire {
            spec: Needs,
        }
        Ok(Self { pod: serde_json::from_str(raw.get())?, needs: serde_json::from_str::<Wire>(raw.get())?.spec })
    }
}

impl View for Tenant {
    fn meta(&self) -> &Meta {
        &self.pod.meta
    }

    fn unreadable(meta: Meta, raw: &str, cause: String) -> Self {
        Self { pod: Pod::unreadable(meta, raw, cause), needs: Needs::default() }
    }
}
