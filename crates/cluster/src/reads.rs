//! What is read on demand instead of being watched. Every read gives up on a server that falls silent.

use std::{fmt, pin::pin, time::Duration};

use futures::{AsyncBufReadExt, TryFutureExt};
use k8s_openapi::api::core::v1::Event as CoreEvent;
use kube::{
    Api, Client,
    api::ListParams,
    core::{ApiResource, DynamicObject, ObjectMeta, Request},
};
use nodedrift_api::View;
use nodedrift_engine::{report::fate::PolicyEvent, value::Version};
use serde::de::DeserializeOwned;

use crate::{
    error::{Error, within},
    items::Items,
    resources,
};

const TIMEOUT: Duration = Duration::from_secs(30);
/// Before Kubernetes 1.33, the server encodes the whole of a list before it sends any.
const UNPAGED_TIMEOUT: Duration = Duration::from_mins(1);
const PAGE: u32 = 500;

/// Every page of a list. kube pages only inside its watcher.
async fn pages<K: Clone + DeserializeOwned + fmt::Debug, T>(
    api: &Api<K>,
    params: ListParams,
    mut keep: impl FnMut(K) -> T,
) -> Result<Vec<T>, Error> {
    let (mut items, mut params) = (Vec::new(), params.limit(PAGE));
    loop {
        let page = within(TIMEOUT, api.list(&params)).await?;
        items.extend(page.items.into_iter().map(&mut keep));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(items);
        }
    }
}

/// Shows each object of a list to `visit`, and keeps none.
async fn visit<T: View>(
    client: &Client,
    requests: Request,
    mut params: ListParams,
    mut visit: impl FnMut(T),
) -> Result<(), Error> {
    let patience = if params.limit.is_some() { TIMEOUT } else { UNPAGED_TIMEOUT };
    loop {
        let request = requests.list(&params).map_err(kube::Error::BuildRequest)?;
        let (mut answer, mut items) = (pin!(within(patience, client.request_stream(request)).await?), Items::default());
        loop {
            let bytes = within(patience, answer.fill_buf().map_err(kube::Error::ReadEvents)).await?;
            let length = bytes.len();
            if length == 0 {
                break;
            }
            items.push(bytes, &mut visit);
            answer.consume_unpin(length);
        }
        let page = items.finish(&mut visit).map_err(kube::Error::SerdeError)?;
        params.continue_token = page.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

async fn collect<T: View>(client: &Client, resource: &ApiResource, params: ListParams) -> Result<Vec<T>, Error> {
    let mut objects = Vec::new();
    visit(client, resources::requests(resource, None), params, |object| objects.push(object)).await?;
    Ok(objects)
}

/// Lists a resource in all namespaces.
pub async fn list<T: View>(client: &Client, resource: &ApiResource, params: ListParams) -> Result<Vec<T>, Error> {
    collect(client, resource, params.limit(PAGE)).await
}

/// Likewise, whole and from the API server's cache. Before Kubernetes 1.34, pages come from etcd, and take four times as long.
pub async fn cached<T: View>(client: &Client, resource: &ApiResource, params: ListParams) -> Result<Vec<T>, Error> {
    collect(client, resource, params.match_any()).await
}

/// One page of metadata, and the resource version of the list. That is ordered only among objects of this resource.
pub async fn metadata(
    client: &Client,
    resource: &ApiResource,
    params: ListParams,
) -> Result<(Vec<ObjectMeta>, Option<u64>), Error> {
    let api = Api::<DynamicObject>::all_with(client.clone(), resource);
    let page = within(TIMEOUT, api.list_metadata(&params)).await?;
    let version = page.metadata.resource_version.and_then(|version| version.parse().ok());
    Ok((page.items.into_iter().map(|object| object.metadata).collect(), version))
}

/// The pods that have a Node.
pub async fn pods<T: View>(client: &Client) -> Result<Vec<T>, Error> {
    list(client, &resources::pods(), ListParams::default().fields("spec.nodeName!=")).await
}

/// The pods of one Node, or if its name is empty those of none.
pub async fn pods_on<T: View>(client: &Client, node: &str) -> Result<Vec<T>, Error> {
    cached(client, &resources::pods(), ListParams::default().fields(&on_node(node))).await
}

pub(crate) fn on_node(node: &str) -> String {
    format!("spec.nodeName={node}")
}

/// The Events of every DriftPolicy that the API server still keeps.
pub async fn policy_events(client: &Client) -> Result<Vec<PolicyEvent>, Error> {
    let events = Api::<CoreEvent>::namespaced(client.clone(), "default");
    pages(&events, ListParams::default().fields("involvedObject.kind=DriftPolicy"), |event| PolicyEvent {
        policy: event.involved_object.name.unwrap_or_default(),
        reason: event.reason.unwrap_or_default(),
        message: event.message.unwrap_or_default(),
        at: event.event_time.map(|time| time.0),
    })
    .await
}

/// The reason and the message of the latest warning about a claim.
pub async fn last_warning(client: &Client, claim: &str) -> Result<Option<(String, String)>, Error> {
    let events = Api::<CoreEvent>::namespaced(client.clone(), "default");
    let params = ListParams::default().fields(&format!("type=Warning,involvedObject.name={claim}"));
    let latest = pages(&events, params, |event| event).await?.into_iter().max_by_key(|it| it.last_timestamp.clone());
    Ok(latest.map(|event| (event.reason.unwrap_or_default(), event.message.unwrap_or_default())))
}

/// The inner error is an answer that we cannot parse.
pub async fn server_version(client: &Client) -> Result<Result<Version, String>, Error> {
    Ok(Version::of_server(&within(Duration::from_secs(10), client.apiserver_version()).await?))
}

/// Our user name, as the API server sees it.
pub async fn whoami(client: &Client) -> Result<String, Error> {
    use k8s_openapi::api::authentication::v1::SelfSubjectReview;
    let api = kube::Api::<SelfSubjectReview>::all(client.clone());
    let review =
        within(Duration::from_secs(5), api.create(&kube::api::PostParams::default(), &SelfSubjectReview::default()))
            .await?;
    Ok(review.status.and_then(|status| status.user_info?.username).unwrap_or_default())
}
