//! Edits of fields that are newer than this release. In a class such a field counts as drift like any other. In a pool
//! or a policy nothing reads it, and it may mean anything.

use std::{collections::BTreeSet, sync::LazyLock};

use nodedrift_api::{GroupKind, crds};
use serde_json::{Value, json};

use super::{
    doubt::{Cause, Doubt},
    proposal::Edit,
};
use crate::{
    detect::Finding,
    model::spec::Schema,
    value::{FieldPath, Reason},
};

static POOL: LazyLock<Schema> = LazyLock::new(|| {
    let object = |names: &[&str]| {
        let properties: serde_json::Map<_, _> = names.iter().map(|name| ((*name).to_owned(), json!({}))).collect();
        json!({"type": "object", "properties": properties})
    };
    let list = |names| json!({"type": "array", "items": object(names)});
    let mut pool = object(&["limits", "replicas", "weight"]);
    let mut disruption = object(&["consolidateAfter", "consolidationPolicy"]);
    disruption["properties"]["budgets"] = list(&["duration", "nodes", "reasons", "schedule"]);
    pool["properties"]["disruption"] = disruption;
    // The rest of the template is hashed, whatever it is.
    let requirements = list(&["key", "minValues", "operator", "values"]);
    pool["properties"]["template"] = json!({"properties": {"spec": {"properties": {"requirements": requirements}}}});
    Schema::new(&pool)
});

static POLICY: LazyLock<Schema> = LazyLock::new(|| {
    let [policy, _] = crds::ours();
    Schema::new(&json!(policy)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"])
});

/// One for each such field that the edit changes. Its values may be sensitive, for all we know.
pub(super) fn doubts(edit: &Edit, edited: &Value) -> Vec<Doubt> {
    let schema = match edit.target.group_kind() {
        _ if edit.is_of_policy() => &POLICY,
        kind if kind == GroupKind::pool() => &POOL,
        _ => return Vec::new(),
    };
    let sides = [&edit.live, edited];
    let unknown: Vec<FieldPath> = sides.iter().flat_map(|spec| schema.complete(&mut (*spec).clone())).collect();
    let changed = unknown.iter().filter(|path| path.get(sides[0]) != path.get(sides[1])).map(FieldPath::brief);
    let findings =
        changed.collect::<BTreeSet<_>>().into_iter().map(|field| Finding::sensitive(Reason::NodePoolDrifted, &field));
    findings.map(|finding| Doubt { finding, cause: Cause::NoRule }).collect()
}
