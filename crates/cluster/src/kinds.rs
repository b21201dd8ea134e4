//! Finds how the cluster serves a kind of class, and its schema.

use std::{sync::Arc, time::Duration};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client,
    core::{ApiResource, DynamicObject},
    discovery,
    error::DiscoveryError,
};
use nodedrift_api::GroupKind;
use nodedrift_engine::model::spec::Schema;
use serde_json::Value;

use crate::error::{Error, within};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Served {
    pub resource: ApiResource,
    /// Of the `spec`.
    pub schema: Arc<Schema>,
    /// The names of its printer columns, if we could read the CRD.
    pub(crate) columns: Vec<String>,
    /// The CRD's generation, likewise.
    pub(crate) generation: Option<i64>,
}

impl Served {
    pub(crate) fn crd_name(&self) -> String {
        format!("{}.{}", self.resource.plural, self.resource.group)
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// `None` if the kind is not served. Without a `version`, the most preferred one that has the kind.
pub async fn discover(client: &Client, kind: &GroupKind, version: Option<&str>) -> Result<Option<Served>, Error> {
    // A claim that names no group must not lead us to a core resource, such as Secrets.
    if kind.group.is_empty() {
        return Ok(None);
    }
    let lookup = async {
        match discovery::group(client, &kind.group).await {
            Err(kube::Error::Discovery(DiscoveryError::MissingApiGroup(_))) => Ok(None),
            found => found.map(Some),
        }
    };
    let Some(group) = within(TIMEOUT, lookup).await? else { return Ok(None) };
    let versions = [group.preferred_version_or_latest()].into_iter().chain(group.versions());
    let wanted = versions.filter(|served| version.is_none_or(|wanted| wanted == *served));
    let mut resources = wanted.flat_map(|version| group.versioned_resources(version)).map(|(resource, _)| resource);
    let Some(resource) = resources.find(|resource| *resource.kind == *kind.kind) else { return Ok(None) };
    if let Some(served) = from_crd(client, &resource).await? {
        return Ok(Some(served));
    }
    let schema = schema_of(&from_openapi(client, &resource).await?);
    Ok(Some(Served { resource, schema, columns: Vec::new(), generation: None }))
}

fn schema_of(object: &Value) -> Arc<Schema> {
    Arc::new(Schema::new(&object["properties"]["spec"]))
}

/// `None` if we may not read the CRD. It is read as JSON, in the same way as the OpenAPI document.
pub(crate) async fn from_crd(client: &Client, resource: &ApiResource) -> Result<Option<Served>, Error> {
    let ApiResource { group, version, plural, .. } = resource;
    let crds = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::erase::<CustomResourceDefinition>(&()));
    let (object, columns, generation) = match within(TIMEOUT, crds.get_opt(&format!("{plural}.{group}"))).await {
        Ok(None) => Default::default(),
        Ok(Some(crd)) => {
            let served = list(&crd.data["spec"]["versions"]).find(|served| served["name"] == *version);
            let served = served.unwrap_or(&Value::Null);
            let columns = list(&served["additionalPrinterColumns"]).filter_map(|column| column["name"].as_str());
            (served["schema"]["openAPIV3Schema"].clone(), columns.map(str::to_owned).collect(), crd.metadata.generation)
        }
        Err(error) if error.code() == Some(403) => return Ok(None),
        Err(error) => return Err(error),
    };
    Ok(Some(Served { resource: resource.clone(), schema: schema_of(&object), columns, generation }))
}

/// Every user may read the OpenAPI document, but it trails the CRD by a moment. kube has no call for it.
async fn from_openapi(
    client: &Client,
    ApiResource { api_version, version, kind, .. }: &ApiResource,
) -> Result<Value, Error> {
    let request = http::Request::get(format!("/openapi/v3/apis/{api_version}"))
        .body(Vec::new())
        .map_err(kube::Error::HttpError)?;
    let document: Value = match within(TIMEOUT, client.request(request)).await {
        Err(error) if error.code() == Some(404) => Value::Null,
        other => other?,
    };
    let mut schemas = document["components"]["schemas"].as_object().into_iter().flatten();
    let found = schemas.find(|(name, _)| name.ends_with(&format!(".{version}.{kind}")));
    Ok(found.map(|(_, schema)| schema.clone()).unwrap_or_default())
}
