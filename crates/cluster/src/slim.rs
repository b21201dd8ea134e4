//! Lets kube list and watch our slim views. A whole Node is 10 KB of JSON and a claim 6 KB; as views, the pair
//! takes 3.4 KiB.

use std::borrow::Cow;

use kube::{
    Resource,
    core::{ApiResource, DynamicResourceScope, ObjectMeta},
};
use nodedrift_api::{View, decode};
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::value::RawValue;

/// What kube needs around one of our views.
#[derive(Clone, Debug)]
pub struct Slim<T> {
    metadata: ObjectMeta,
    pub view: T,
}

impl<T> Resource for Slim<T> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl<'de, T: View> Deserialize<'de> for Slim<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let view: T = decode(<&RawValue>::deserialize(deserializer)?.get()).map_err(D::Error::custom)?;
        let metadata = ObjectMeta { resource_version: Some(view.meta().version.to_string()), ..ObjectMeta::default() };
        Ok(Self { metadata, view })
    }
}
