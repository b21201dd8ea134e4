//! A claim from its creation to its expiry, one write at a time, so that a failed write is simply made again.

use serde_json::{Value, json};

use super::{
    FINALIZER, StandIn, annotation, claims_in,
    drift::{CLASS_HASH, Classes},
    has_passed, is_leaving, is_of_trial,
};
use crate::{
    KWOK,
    fleet::true_since_now,
    is_true,
    karpenter::{
        POOL_HASH, Size,
        sizes::{INSTANCE_TYPE, ZONE, ZONES},
        snapshot::{Snapshot, conditions_with, items},
    },
    name_of, paths,
};

impl StandIn {
    /// Returns the new claim's name.
    pub(super) async fn create_claim(&mut self, pool: &Value, classes: &Classes) -> Result<String, String> {
        self.launched += 1;
        let name = format!("{}-{}", name_of(pool), self.launched);
        let mut claim = pool["spec"]["template"].clone();
        (claim["apiVersion"], claim["kind"]) = ("karpenter.sh/v1".into(), "NodeClaim".into());
        let metadata = &mut claim["metadata"];
        (metadata["name"], metadata["finalizers"]) = (json!(name), json!([FINALIZER]));
        for (key, value) in [
            ("karpenter.sh/nodepool", name_of(pool)),
            ("kubernetes.io/arch", "amd64"),
            (INSTANCE_TYPE, Size::of_pool(pool).name),
            (ZONE, ZONES[self.launched % ZONES.len()]),
        ] {
            metadata["labels"][key] = value.into();
        }
        for (owner, key) in [(pool, POOL_HASH), (classes.of(pool), CLASS_HASH)] {
            if let Some(hash) = annotation(owner, key).as_str() {
                metadata["annotations"][key] = hash.into();
                metadata["annotations"][format!("{key}-version")] = "v3".into();
            }
        }
        self.api.try_create(paths::CLAIMS, &claim).await.map(|_| name)
    }

    /// A claim that somebody else has made.
    pub(super) async fn take_up(&self, claim: &Value) -> Result<(), String> {
        let rule = items(&claim["spec"]["requirements"]).iter().find(|rule| rule["key"] == INSTANCE_TYPE);
        let size = rule.map_or(&Value::Null, |rule| &rule["values"][0]);
        let labels = json!({"kubernetes.io/arch": "amd64", INSTANCE_TYPE: size, ZONE: ZONES[0]});
        let patch = json!({"metadata": {"finalizers": [FINALIZER], "labels": labels}});
        self.api.try_patch(paths::CLAIMS, name_of(claim), &patch).await.map(drop)
    }

    /// As the KWOK provider does it, which has no capacity for a class that is not there.
    async fn start_trial(&self, claim: &Value) -> Result<(), String> {
        let class = claim["spec"]["nodeClassRef"]["name"].as_str().unwrap_or_default();
        match self.api.try_get(&KWOK.path(), class).await {
            Ok(_) if !is_true(claim, "Launched") => self.launch(claim, &Value::Null).await,
            Ok(class)
                if has_passed(&class["spec"]["nodeRegistrationDelay"], &claim["metadata"]["creationTimestamp"]) =>
            {
                self.register(claim).await
            }
            Err(cause) if cause.ends_with("not found") && !is_true(claim, "Launched") => {
                let event = json!({
                    "metadata": {"generateName": "capacity-"}, "type": "Warning", "reason": "InsufficientCapacityError",
                    "involvedObject": {"kind": "NodeClaim", "name": name_of(claim)}, "message": cause,
                });
                self.api.try_create("/api/v1/namespaces/default/events", &event).await?;
                self.api.try_delete(paths::CLAIMS, name_of(claim)).await.map(drop)
            }
            other => other.map(drop),
        }
    }

    pub(super) async fn advance(&self, seen: &Snapshot, classes: &Classes, claim: &Value) -> Result<(), String> {
        let (name, node) = (name_of(claim), seen.node_of(claim));
        // Expiry asks no budget, respects no hold, and waits for no replacement.
        if has_passed(&claim["spec"]["expireAfter"], &claim["metadata"]["creationTimestamp"]) {
            self.api.try_delete(paths::CLAIMS, name).await.map(drop)
        } else if is_of_trial(claim) && node.is_null() {
            self.start_trial(claim).await
        } else if !is_true(claim, "Launched") {
            self.launch(claim, classes.of(seen.pool_of(claim))).await?;
            self.register(claim).await
        } else if is_true(claim, "Initialized") {
            Ok(())
        } else if node.is_null() {
            self.register(claim).await
        } else if is_of_trial(claim) && !is_true(claim, "Registered") {
            self.set_condition(claim, "Registered", Some("Registered")).await
        } else if is_true(node, "Ready")
            && !items(&claim["spec"]["startupTaints"]).iter().any(|it| items(&node["spec"]["taints"]).contains(it))
        {
            self.set_condition(claim, "Initialized", Some("Initialized")).await
        } else {
            Ok(())
        }
    }

    async fn launch(&self, claim: &Value, class: &Value) -> Result<(), String> {
        let (name, size) = (name_of(claim), Size::of(claim));
        let status = json!({
            "nodeName": name,
            "providerID": format!("test://{name}"),
            "imageID": class["status"]["images"][0]["id"],
            "capacity": size.capacity(),
            "allocatable": size.allocatable(),
            "conditions": conditions_with(claim, "Launched", Some(true_since_now("Launched", "Launched"))),
        });
        self.api.try_patch(paths::CLAIMS, &format!("{name}/status"), &json!({"status": status})).await.map(drop)
    }

    /// The Node has its claim's name.
    async fn register(&self, claim: &Value) -> Result<(), String> {
        let mut metadata = json!({"name": name_of(claim), "labels": claim["metadata"]["labels"]});
        metadata["labels"]["kubernetes.io/hostname"] = name_of(claim).into();
        metadata["labels"]["kubernetes.io/os"] = "linux".into();
        let taints = ["taints", "startupTaints"].map(|list| items(&claim["spec"][list])).concat();
        let node = json!({"metadata": metadata, "spec": {"providerID": format!("test://{}", name_of(claim)), "taints": taints}});
        self.api.try_create(paths::NODES, &node).await.map(drop)
    }

    /// Keeps each pool's `status.resources`.
    pub(super) async fn count_resources(&self, seen: &Snapshot) -> Result<(), String> {
        for pool in &seen.pools {
            let cores: Vec<_> =
                claims_in(seen, pool).filter(|claim| !is_leaving(claim)).map(|claim| Size::of(claim).cores).collect();
            let resources = json!({"cpu": cores.iter().sum::<u64>().to_string(), "nodes": cores.len().to_string()});
            if pool["status"]["resources"] != resources {
                let status = json!({"status": {"resources": resources, "nodes": cores.len()}});
                self.api.try_patch(paths::POOLS, &format!("{}/status", name_of(pool)), &status).await?;
            }
        }
        Ok(())
    }
}
