//! Keeps the hashes of pools and of AKS classes, and marks the claims that differ from theirs.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{StandIn, annotation, claims_in};
use crate::{
    AKS, condition,
    karpenter::{
        POOL_HASH, Size,
        snapshot::{Snapshot, is_deleting, items},
    },
    name_of, paths,
};

pub(super) const CLASS_HASH: &str = "karpenter.azure.com/aksnodeclass-hash";

/// The AKS class of each pool that has one. The KWOK provider finds no drift in its classes.
pub(super) struct Classes(BTreeMap<String, Value>);

impl Classes {
    pub fn of(&self, pool: &Value) -> &Value {
        self.0.get(name_of(pool)).unwrap_or(&Value::Null)
    }
}

fn hash(value: &Value) -> String {
    u64::from_be_bytes(*Sha256::digest(value.to_string()).first_chunk().expect("a digest is longer")).to_string()
}

impl StandIn {
    pub(super) async fn read_classes(&self, seen: &Snapshot) -> Result<Classes, String> {
        let mut classes = BTreeMap::new();
        for pool in &seen.pools {
            let class = &pool["spec"]["template"]["spec"]["nodeClassRef"];
            if class["kind"] == AKS.kind {
                let class = self.api.try_get(&AKS.path(), class["name"].as_str().unwrap_or_default()).await?;
                classes.insert(name_of(pool).to_owned(), class);
            }
        }
        Ok(Classes(classes))
    }

    /// Says whether any hash was out of date.
    pub(super) async fn rehash(&self, seen: &Snapshot, classes: &Classes) -> Result<bool, String> {
        let mut changed = false;
        for pool in &seen.pools {
            let mut template = pool["spec"]["template"].clone();
            template["spec"]["requirements"].take();
            changed |= self.set_hash(paths::POOLS, pool, POOL_HASH, &template).await?;
        }
        for class in classes.0.values() {
            let mut spec = class["spec"].clone();
            spec.as_object_mut().map(|spec| spec.remove("tags"));
            changed |= self.set_hash(&AKS.path(), class, CLASS_HASH, &spec).await?;
        }
        Ok(changed)
    }

    async fn set_hash(&self, collection: &str, object: &Value, key: &str, hashed: &Value) -> Result<bool, String> {
        if *annotation(object, key) == hash(hashed) {
            return Ok(false);
        }
        let annotations = json!({key: hash(hashed), format!("{key}-version"): "v3"});
        self.api.try_patch(collection, name_of(object), &json!({"metadata": {"annotations": annotations}})).await?;
        Ok(true)
    }

    /// Says whether any claim's `Drifted` was out of date.
    pub(super) async fn mark_drift(&self, seen: &Snapshot, classes: &Classes) -> Result<bool, String> {
        let mut changed = false;
        for pool in &seen.pools {
            for claim in claims_in(seen, pool).filter(|claim| !is_deleting(claim)) {
                let reason = self.drift_of(claim, seen.node_of(claim), pool, classes.of(pool));
                if condition(claim, "Drifted")["reason"].as_str() != reason {
                    self.set_condition(claim, "Drifted", reason).await?;
                    changed = true;
                }
            }
        }
        Ok(changed)
    }

    /// The first reason hides the others.
    fn drift_of(&self, claim: &Value, node: &Value, pool: &Value, class: &Value) -> Option<&'static str> {
        let differs =
            |owner, key| annotation(claim, key).is_string() && annotation(claim, key) != annotation(owner, key);
        let (launches, runs) =
            (class["status"]["kubernetesVersion"].as_str(), node["status"]["nodeInfo"]["kubeletVersion"].as_str());
        let (offers, image) = (items(&class["status"]["images"]), &claim["status"]["imageID"]);
        if differs(pool, POOL_HASH) && !self.world.lock().deaf {
            Some("NodePoolDrifted")
        } else if Size::of(claim) != Size::of_pool(pool) {
            Some("RequirementsDrifted")
        } else if differs(class, CLASS_HASH) {
            Some("NodeClassDrift")
        } else if launches.zip(runs).is_some_and(|(launches, runs)| launches != runs.trim_start_matches('v')) {
            Some("K8sVersionDrift")
        } else if image.is_string() && !offers.is_empty() && offers.iter().all(|offer| offer["id"] != *image) {
            Some("ImageDrift")
        } else {
            None
        }
    }
}
