//! Has the API server fill in and validate a spec, without storing it.

use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use nodedrift_api::{ClassRef, Untyped};
use nodedrift_cluster::{Error, Served, resources, within};
use nodedrift_engine::{
    model::spec::{sensitive_strings, shown_name},
    preview::plan::merge_patch,
    value::{FieldPath, Segment},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::remarks::Remarks;
use crate::session::Session;

pub const TIMEOUT: Duration = Duration::from_secs(30);

pub struct DryRun<'a> {
    pub session: &'a Session,
    pub served: &'a Served,
    pub target: &'a ClassRef,
    pub live: Option<&'a Untyped>,
}

impl DryRun<'_> {
    /// The object that the server would store with this spec. Unknown fields are errors.
    pub async fn complete(&self, spec: &Value, remarks: &mut Remarks) -> Result<Untyped> {
        let Self { session, served, target, live } = *self;
        let metadata = json!({"name": target.name});
        let fresh =
            json!({"apiVersion": served.resource.api_version, "kind": target.kind, "metadata": metadata, "spec": spec});
        match self.send(&fresh).await {
            Ok(edited) => Ok(edited),
            Err(error) if error.is_rbac_denial() => {
                remarks.note("with read-only access there is no server-side dry run: the CRD's defaults were applied here, and its validation was not");
                complete_locally(served, live.cloned(), &fresh)
            }
            Err(error) => {
                // The server quotes the value that it refuses, and for an unknown field the whole object.
                let profile = session.snapshot().profiles.get(&target.group_kind());
                let specs = [Some(spec), live.map(|live| &live.spec)].into_iter().flatten();
                let secrets: Vec<_> = specs.flat_map(|spec| sensitive_strings(spec, profile, &served.schema)).collect();
                let unknown = served.schema.complete(&mut spec.clone());
                bail!(unknown.first().map_or_else(|| complaint(&error, &secrets), unknown_field))
            }
        }
    }

    async fn send(&self, fresh: &Value) -> Result<Untyped, Error> {
        let requests = resources::requests(&self.served.resource, None);
        let request = if let Some(live) = self.live {
            let patch = Patch::Merge(json!({"spec": merge_patch(&live.spec, &fresh["spec"])}));
            requests
                .patch(&self.target.name, &PatchParams::default().dry_run().validation_strict(), &patch)
                .map_err(kube::Error::BuildRequest)?
        } else {
            let params = PostParams { dry_run: true, ..PostParams::default() };
            let mut request =
                requests.create(&params, fresh.to_string().into_bytes()).map_err(kube::Error::BuildRequest)?;
            resources::add_query(&mut request, "fieldValidation=Strict")?;
            request
        };
        within(TIMEOUT, self.session.client.request(request)).await
    }
}

fn complete_locally(served: &Served, live: Option<Untyped>, fresh: &Value) -> Result<Untyped> {
    let mut edited = match live {
        Some(live) => live,
        None => Untyped::deserialize(fresh).map(|mut new| {
            new.meta.created = Timestamp::now();
            new
        })?,
    };
    let mut spec = fresh["spec"].clone();
    if let Some(field) = served.schema.complete(&mut spec).first() {
        bail!(unknown_field(field));
    }
    edited.meta.generation += i64::from(spec != edited.spec);
    edited.spec = spec;
    Ok(edited)
}

fn unknown_field(path: &FieldPath) -> String {
    match path.0.split_last() {
        Some((Segment::Key(name), above)) if shown_name(name) != name => {
            let place = FieldPath([&[Segment::Key("spec".to_owned())], above].concat());
            format!("unknown field in {place}, whose name may be sensitive; has a line of a text lost its indentation?")
        }
        _ => format!("unknown field spec.{path}"),
    }
}

/// Field by field where the server says so, so that one hidden value does not take the other causes with it.
fn complaint(error: &Error, secrets: &[String]) -> String {
    let details = if let Error::Refused(status) = error { status.details.as_ref() } else { None };
    let causes = details.into_iter().flat_map(|details| &details.causes);
    // The cause that names no field only says that further rules were not checked.
    let causes = causes.filter(|cause| cause.field != "<nil>");
    let causes: Vec<_> = causes.map(|cause| format!("{}: {}", cause.field, without(&cause.message, secrets))).collect();
    if causes.is_empty() { without(&error.to_string(), secrets) } else { causes.join("; ") }
}

/// The message with the secrets left out, however the server escaped or cut them.
fn without(message: &str, secrets: &[String]) -> String {
    const LONG_ENOUGH_TO_TELL: usize = 6;
    let is_verbatim = |secret: &&String| {
        secret.len() <= 40 && secret.chars().all(|c| (c.is_ascii_graphic() || c == ' ') && !r#""\<>&"#.contains(c))
    };
    let (verbatim, others): (Vec<_>, Vec<_>) =
        secrets.iter().filter(|secret| !secret.is_empty()).partition(is_verbatim);
    let message = verbatim.iter().fold(message.to_owned(), |message, secret| {
        let message = message.replace(&format!("{secret:?}"), "(hidden)");
        if secret.len() < LONG_ENOUGH_TO_TELL { message } else { message.replace(*secret, "(hidden)") }
    });
    let mut words = others.iter().flat_map(|secret| secret.split(|c: char| !c.is_alphanumeric()));
    if words.any(|word| word.len() >= LONG_ENOUGH_TO_TELL && message.contains(word))
        || others.iter().any(|secret| message.contains(&format!("{secret:?}")))
    {
        "refused, with a message that may quote a sensitive value; see it with kubectl apply --dry-run=server"
            .to_owned()
    } else {
        message
    }
}
