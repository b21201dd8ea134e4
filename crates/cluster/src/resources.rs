//! The resources whose API version we fix, instead of discovering it.

use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    batch::v1::Job,
    core::v1::{ConfigMap, Event, Node, Pod, Secret},
    policy::v1::PodDisruptionBudget,
};
use kube::core::{ApiResource, DynamicObject, GroupVersionKind, Request, Resource};
use nodedrift_api::{names::karpenter, policy::DriftPolicy};

use crate::error::Error;

pub fn claims() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(karpenter::GROUP, "v1", "NodeClaim"))
}

pub fn pools() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(karpenter::GROUP, "v1", "NodePool"))
}

pub fn nodes() -> ApiResource {
    ApiResource::erase::<Node>(&())
}

pub fn pods() -> ApiResource {
    ApiResource::erase::<Pod>(&())
}

pub fn jobs() -> ApiResource {
    ApiResource::erase::<Job>(&())
}

pub fn pod_budgets() -> ApiResource {
    ApiResource::erase::<PodDisruptionBudget>(&())
}

pub fn events() -> ApiResource {
    ApiResource::erase::<Event>(&())
}

pub fn policies() -> ApiResource {
    ApiResource::erase::<DriftPolicy>(&())
}

pub fn revisions() -> ApiResource {
    ApiResource::erase::<ControllerRevision>(&())
}

pub fn config_maps() -> ApiResource {
    ApiResource::erase::<ConfigMap>(&())
}

pub fn secrets() -> ApiResource {
    ApiResource::erase::<Secret>(&())
}

/// Builds requests whose answers we decode ourselves.
pub fn requests(resource: &ApiResource, namespace: Option<&str>) -> Request {
    Request::new(DynamicObject::url_path(resource, namespace))
}

/// Adds a parameter that kube does not have to a request that kube built.
pub fn add_query(request: &mut http::Request<Vec<u8>>, parameter: &str) -> Result<(), Error> {
    let uri = format!("{}&{parameter}", request.uri());
    *request.uri_mut() = http::Uri::try_from(uri).map_err(|error| kube::Error::HttpError(error.into()))?;
    Ok(())
}
