//! Sends one of the engine's writes. The controller and the commands both write through here, and nothing else in
//! this crate writes.

use std::time::Duration;

use http::header::{ACCEPT, HeaderValue};
use kube::{
    Client,
    api::{DeleteParams, EvictParams, Patch, PatchParams, PostParams, Preconditions, ValidationDirective},
    core::{ApiResource, GroupVersionKind, request},
};
use nodedrift_api::{GroupKind, names};
use nodedrift_engine::{
    observe::Feed,
    write::{Op, Purpose, Target, Write},
};

use crate::{
    error::{Error, within},
    resources::{self, add_query},
};

const TIMEOUT: Duration = Duration::from_secs(10);

type HttpRequest = http::Request<Vec<u8>>;

#[derive(Clone)]
pub struct Sender {
    pub client: Client,
    /// Ours.
    pub namespace: String,
    /// Has the server check the write and store nothing.
    pub dry_run: bool,
}

/// The feed that shows the object.
pub fn feed_of(target: &Target) -> Option<Feed> {
    Some(match target {
        Target::Claim(_) => Feed::Claims,
        Target::Node(_) => Feed::Nodes,
        Target::Pool(_) => Feed::Kind(GroupKind::pool()),
        Target::Policy(_) => Feed::Policies,
        Target::Revision(_) => Feed::Revisions,
        Target::Class { class, .. } => Feed::Kind(class.group_kind()),
        Target::ConfigMap => Feed::ConfigMap,
        Target::Secret => Feed::Secret,
        Target::Pod { .. } => return None,
    })
}

/// Conditions go out by the thousand, a wide rollout's status is costly to decode, and the watch brings each back anyway.
pub fn is_left_to_watch(write: &Write) -> bool {
    matches!(write.purpose, Purpose::Condition | Purpose::Contest) || write.is_wide()
}

impl Sender {
    /// The object's resource, namespace and name.
    pub fn locate<'a>(&'a self, target: &'a Target) -> (ApiResource, Option<&'a str>, &'a str) {
        match target {
            Target::Claim(name) => (resources::claims(), None, name),
            Target::Node(name) => (resources::nodes(), None, name),
            Target::Pool(name) => (resources::pools(), None, name),
            Target::Policy(name) => (resources::policies(), None, name),
            Target::Revision(name) => (resources::revisions(), Some(&self.namespace), name),
            Target::ConfigMap => (resources::config_maps(), Some(&self.namespace), names::NODEDRIFT),
            Target::Secret => (resources::secrets(), Some(&self.namespace), names::NODEDRIFT),
            Target::Class { class, api_version, plural } => {
                let kind = GroupVersionKind::gvk(
                    &class.group,
                    api_version.rsplit('/').next().unwrap_or_default(),
                    &class.kind,
                );
                (ApiResource::from_gvk_with_plural(&kind, plural), None, &class.name)
            }
            Target::Pod { namespace, name } => (resources::pods(), Some(namespace), name),
        }
    }

    /// Returns the server's answer, which for a patch is the object, unless that is left to the watch.
    pub async fn send(&self, write: &Write) -> Result<String, Error> {
        let mut request = self.build(write).map_err(kube::Error::BuildRequest)?;
        if is_left_to_watch(write) {
            ask_for_one_row(&mut request)?;
        }
        let answer = within(TIMEOUT, self.client.request_text(request)).await;
        if matches!(write.op, Op::Sensitive(_)) { answer.map_err(Error::without_values) } else { answer }
    }

    fn build(&self, write: &Write) -> Result<HttpRequest, request::Error> {
        let (resource, namespace, name) = self.locate(&write.target);
        let requests = resources::requests(&resource, namespace);
        // A rollback is an edit like any other, and is dated by its manager's time.
        let manager = if write.purpose == Purpose::Rollback { "nodedrift-rollback" } else { names::NODEDRIFT };
        let (dry_run, field_manager) = (self.dry_run, Some(manager.to_owned()));
        let post = PostParams { dry_run, field_manager: field_manager.clone() };
        // Nobody reads the warnings of a strict decoding.
        let field_validation = is_left_to_watch(write).then_some(ValidationDirective::Ignore);
        let patch = PatchParams { dry_run, field_manager, field_validation, force: false };
        let only_if = |resource_version, uid| DeleteParams {
            dry_run,
            preconditions: Some(Preconditions { resource_version, uid }),
            ..DeleteParams::default()
        };
        match &write.op {
            Op::Create(object) => requests.create(&post, object.to_string().into_bytes()),
            Op::Merge(changes) => requests.patch(name, &patch, &Patch::Merge(changes)),
            Op::Sensitive(changes) => requests.patch(name, &patch, &Patch::Merge(changes.expose())),
            Op::Patch(changes) => requests.patch(name, &patch, &Patch::<()>::Json(changes.clone())),
            Op::PatchStatus(changes) => {
                requests.patch_subresource("status", name, &patch, &Patch::<()>::Json(changes.clone()))
            }
            Op::PatchLedger(text, _) => {
                let empty = Patch::<()>::Json(json_patch::Patch::default());
                Ok(requests.patch_subresource("status", name, &patch, &empty)?.map(|_| text.as_bytes().to_vec()))
            }
            Op::Delete { version } => requests.delete(name, &only_if(Some(version.to_string()), None)),
            Op::Evict { uid } => requests.evict(
                name,
                &EvictParams { delete_options: Some(only_if(None, Some(uid.to_string()))), post_options: post },
            ),
        }
    }
}

/// kube has no way to ask for a table. For a claim of 5.2 KB that answer is 1.9 KB, and a fleet-wide edit gets thousands.
fn ask_for_one_row(request: &mut HttpRequest) -> Result<(), Error> {
    const TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1, application/json";
    request.headers_mut().insert(ACCEPT, HeaderValue::from_static(TABLE));
    add_query(request, "includeObject=None")
}
