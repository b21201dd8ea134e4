//! `--prune`: the objects that a selector matches and the input lacks.

use anyhow::{Context, Result};
use kube::api::ListParams;
use nodedrift_api::{ClassRef, Untyped};
use nodedrift_cluster::{reads, resources};
use nodedrift_engine::{
    observe::Feed,
    preview::plan::{Edit, is_kept_by_helm, policy_kind},
};

use super::remarks::Remarks;
use crate::session::Session;

pub async fn pruned(session: &Session, selector: &str, edits: &[Edit], remarks: &mut Remarks) -> Result<Vec<ClassRef>> {
    let classes = session.index.served.iter().map(|(kind, served)| (kind.clone(), served.resource.clone()));
    let policies = session.snapshot().is_live(&Feed::Policies).then(|| (policy_kind(), resources::policies()));
    let (mut pruned, mut matches) = (Vec::new(), 0);
    for (kind, resource) in classes.chain(policies) {
        let objects = reads::list::<Untyped>(&session.client, &resource, ListParams::default().labels(selector)).await;
        for Untyped { meta, .. } in objects.with_context(|| format!("cannot list {} objects to prune", kind.kind))? {
            let target = kind.named(&meta.name);
            matches += 1;
            if meta.deleting || edits.iter().any(|edit| edit.target == target) {
                continue;
            }
            if is_kept_by_helm(&meta) {
                remarks.note(format!("the input lacks {target}, but its resource policy tells Helm to keep it"));
            } else {
                pruned.push(target);
            }
        }
    }
    if matches == 0 {
        remarks.warnings.push(format!("no NodeClass, NodePool or DriftPolicy matches {selector}, so none is pruned"));
    }
    Ok(pruned)
}
