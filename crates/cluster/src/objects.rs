//! Whole objects of one resource, as plain JSON. A trial makes and removes its own through these.

use std::time::Duration;

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::{
    Api, Client,
    api::{DeleteParams, GetParams, Patch, PatchParams, PostParams},
    core::{ApiResource, Request},
};
use serde_json::Value;

use crate::{
    error::{Error, within},
    resources,
};

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Objects {
    client: Client,
    requests: Request,
    attributes: ResourceAttributes,
}

impl Objects {
    pub fn new(client: &Client, resource: &ApiResource, namespace: Option<&str>) -> Self {
        let attributes = ResourceAttributes {
            group: Some(resource.group.clone()),
            resource: Some(resource.plural.clone()),
            namespace: namespace.map(str::to_owned),
            ..ResourceAttributes::default()
        };
        Self { client: client.clone(), requests: resources::requests(resource, namespace), attributes }
    }

    async fn send(&self, request: Result<http::Request<Vec<u8>>, kube::core::request::Error>) -> Result<Value, Error> {
        within(TIMEOUT, self.client.request(request.map_err(kube::Error::BuildRequest)?)).await
    }

    pub async fn get(&self, name: &str) -> Result<Value, Error> {
        self.send(self.requests.get(name, &GetParams::default())).await
    }

    pub async fn create(&self, object: &Value) -> Result<Value, Error> {
        self.post(object, false).await
    }

    /// The object that creating it would store. Unknown fields are errors.
    pub async fn rehearse(&self, object: &Value) -> Result<Value, Error> {
        self.post(object, true).await
    }

    async fn post(&self, object: &Value, dry_run: bool) -> Result<Value, Error> {
        let (params, body) = (PostParams { dry_run, field_manager: None }, object.to_string().into_bytes());
        let mut request = self.requests.create(&params, body).map_err(kube::Error::BuildRequest)?;
        resources::add_query(&mut request, "fieldValidation=Strict")?;
        self.send(Ok(request)).await
    }

    pub async fn merge(&self, name: &str, patch: &Value) -> Result<Value, Error> {
        self.send(self.requests.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await
    }

    /// One that is gone already is no error.
    pub async fn delete(&self, name: &str, params: &DeleteParams) -> Result<(), Error> {
        match self.send(self.requests.delete(name, params)).await {
            Err(error) if error.code() != Some(404) => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn may(&self, verb: &str) -> Result<bool, Error> {
        let attributes = ResourceAttributes { verb: Some(verb.to_owned()), ..self.attributes.clone() };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), non_resource_attributes: None };
        let (api, review) = (Api::all(self.client.clone()), SelfSubjectAccessReview { spec, ..Default::default() });
        Ok(within(TIMEOUT, api.create(&PostParams::default(), &review)).await?.status.is_some_and(|it| it.allowed))
    }
}
