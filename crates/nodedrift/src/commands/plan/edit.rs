//! Turns a manifest or a patch into the objects that applying it may leave in the cluster.

use std::collections::{BTreeMap, btree_map::Entry};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::Api;
use nodedrift_api::{ClassRef, GroupKind, Untyped};
use nodedrift_cluster::{Served, Slim, discover, within};
use nodedrift_engine::{
    model::spec::shown_name,
    observe::{Feed, FeedState},
    preview::{
        plan::{Applier, Edit, Reading, placeholders, readings},
        rollback::{Undo, patched},
    },
};
use serde_json::{Value, json};

use super::{
    dry_run::{DryRun, TIMEOUT},
    remarks::Remarks,
    select::split_api_version,
};
use crate::{manifests::Manifest, output::some_of, session::Session};

/// `told` is the tool that will apply them, if the user has said.
pub async fn resolve(
    session: &Session,
    manifests: BTreeMap<ClassRef, Manifest>,
    told: Option<&Applier>,
    remarks: &mut Remarks,
) -> Result<Vec<Edit>> {
    let (mut resolver, mut edits) = (Resolver { session, told, kinds: BTreeMap::new() }, Vec::new());
    for (target, manifest) in manifests {
        let resolved = resolver.resolve(&target, &manifest, remarks).await;
        let (live, readings) = resolved.with_context(|| format!("{}: {target}", manifest.origin))?;
        edits.push(Edit { target, readings, metadata: manifest.object["metadata"].clone(), live });
    }
    Ok(edits)
}

/// The object that the undo's patch would leave.
pub async fn resolve_patch(session: &Session, undo: &Undo, remarks: &mut Remarks) -> Result<Edit> {
    let (kind, target) = (undo.object.group_kind(), &undo.object);
    let served = discover(&session.client, &kind, None).await?;
    let served = served.ok_or_else(|| anyhow!("the cluster does not serve {kind}"))?;
    let live = get(session, &served, target).await?.ok_or_else(|| anyhow!("{target} no longer exists"))?;
    let dry_run = DryRun { session, served: &served, target, live: Some(&live) };
    let edited = dry_run.complete(&patched(&live.spec, &undo.patch.expose()["spec"]), remarks).await;
    let edited = edited.with_context(|| format!("a dry run of the patch of {target} failed"))?;
    Ok(Edit { target: target.clone(), readings: vec![Reading::only(edited)], metadata: Value::Null, live: live.spec })
}

async fn get(session: &Session, served: &Served, target: &ClassRef) -> Result<Option<Untyped>> {
    let api = Api::<Slim<Untyped>>::all_with(session.client.clone(), &served.resource);
    Ok(within(TIMEOUT, api.get_opt(&target.name)).await?.map(|object| object.view))
}

fn spec_in(manifest: &Value) -> Result<Value> {
    let known = ["apiVersion", "kind", "metadata", "spec", "status"];
    let mut keys = manifest.as_object().into_iter().flat_map(|fields| fields.keys());
    if let Some(stray) = keys.find(|key| !known.contains(&key.as_str())) {
        bail!("unknown field {:?}; is it indented under spec?", shown_name(stray));
    }
    let spec = Some(&manifest["spec"]).filter(|spec| !spec.is_null()).cloned().unwrap_or_else(|| json!({}));
    ensure!(spec.is_object(), "spec must be an object");
    Ok(spec)
}

struct Resolver<'a> {
    session: &'a Session,
    told: Option<&'a Applier>,
    /// By kind and version.
    kinds: BTreeMap<(GroupKind, String), Served>,
}

impl Resolver<'_> {
    async fn served(&mut self, kind: &GroupKind, version: &str) -> Result<Served> {
        // Its objects would all look new, and so harmless.
        if let Some(FeedState::Down(cause)) = self.session.snapshot().feeds.get(&Feed::Kind(kind.clone())) {
            bail!("cannot list the objects of this kind: {cause}");
        }
        Ok(match self.kinds.entry((kind.clone(), version.to_owned())) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(entry) => {
                let served = discover(&self.session.client, kind, Some(version)).await?;
                let missing = || anyhow!("the cluster does not serve this kind in {}/{version}", kind.group);
                entry.insert(served.ok_or_else(missing)?).clone()
            }
        })
    }

    /// The spec that the cluster has, and what may become of the object.
    async fn resolve(
        &mut self,
        target: &ClassRef,
        Manifest { origin, object }: &Manifest,
        remarks: &mut Remarks,
    ) -> Result<(Value, Vec<Reading<Untyped>>)> {
        let (session, kind, wanted) = (self.session, target.group_kind(), spec_in(object)?);
        let (_, version) = split_api_version(object["apiVersion"].as_str().unwrap_or_default());
        let served = self.served(&kind, version).await?;
        let live = get(session, &served, target).await?;

        let fields = placeholders(&wanted, live.as_ref().map_or(&Value::Null, |live| &live.spec));
        let unfilled = (!fields.is_empty())
            .then(|| format!("an unsubstituted ${{...}} in {}", some_of(fields.iter().map(String::as_str))));
        let specs = match &live {
            Some(live) => readings(live, &wanted, self.told),
            None => vec![Reading::only(wanted)],
        };
        let dry_run = DryRun { session, served: &served, target, live: live.as_ref() };
        let mut edited = match (complete_each(&dry_run, specs, remarks).await, &unfilled) {
            (Err(error), Some(unfilled)) => return Err(error.context(format!("it has {unfilled}"))),
            (edited, _) => edited?,
        };
        remarks.warnings.extend(unfilled.map(|unfilled| {
            format!("{origin}: {target} has {unfilled}, which this plan takes literally; fill in the variables first")
        }));

        let preferred = session.index.served.get(&kind).map(|preferred| &preferred.resource);
        if let Some(preferred) = preferred.filter(|preferred| preferred.version != version) {
            let compared = &preferred.version;
            remarks.note(format!("{target} is written in {version} and compared as {compared}, with no conversion"));
            for reading in &mut edited {
                reading.result.api_version = preferred.api_version.as_str().into();
            }
        }
        Ok((live.map(|live| live.spec).unwrap_or_default(), edited))
    }
}

/// Specs that the server's defaults make equal become one.
async fn complete_each(
    dry_run: &DryRun<'_>,
    specs: Vec<Reading<Value>>,
    remarks: &mut Remarks,
) -> Result<Vec<Reading<Untyped>>> {
    let mut edited = Vec::<Reading<Untyped>>::new();
    for Reading { result, by, standing } in specs {
        match dry_run.complete(&result, remarks).await {
            Ok(result) if edited.iter().any(|known| known.result.spec == result.spec) => {}
            Ok(result) => edited.push(Reading { result, by, standing }),
            Err(error) if edited.is_empty() => return Err(error),
            Err(error) => remarks.warnings.push(format!("{} was not previewed for {by}: {error}", dry_run.target)),
        }
    }
    Ok(edited)
}
