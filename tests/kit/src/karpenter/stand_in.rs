//! What Karpenter and its Azure provider were measured to do with static pools, and no more.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{World, is, name_of};
use crate::{AKS, Api, Machine, condition, fleet::true_since_now, paths};

const POOL_HASH: &str = "karpenter.sh/nodepool-hash";
const CLASS_HASH: &str = "karpenter.azure.com/aksnodeclass-hash";

#[derive(Default)]
pub(super) struct StandIn {
    launched: usize,
    /// Each claim that is being replaced, and its replacement.
    replacing: BTreeMap<String, String>,
}

fn hash(value: &Value) -> String {
    u64::from_be_bytes(*Sha256::digest(value.to_string()).first_chunk().expect("a digest is longer")).to_string()
}

fn annotation<'a>(object: &'a Value, key: &str) -> &'a Value {
    &object["metadata"]["annotations"][key]
}

/// Keeps the object's hash annotations current, and says whether they were.
async fn rehash(api: &Api, collection: &str, object: &Value, key: &str, hashed: &Value) -> Result<bool, String> {
    if *annotation(object, key) == hash(hashed) {
        return Ok(true);
    }
    let annotations = json!({key: hash(hashed), format!("{key}-version"): "v3"});
    api.try_patch(collection, name_of(object), &json!({"metadata": {"annotations": annotations}})).await.map(|_| false)
}

/// Sets or removes one condition, as Karpenter does: the whole list, on the version that it read.
async fn set_condition(api: &Api, claim: &Value, kind: &str, reason: Option<&str>) -> Result<(), String> {
    let mut conditions: Vec<_> =
        claim["status"]["conditions"].as_array().into_iter().flatten().filter(|c| c["type"] != kind).cloned().collect();
    conditions.extend(reason.map(|reason| true_since_now(kind, reason)));
    let patch = json!({"metadata": {"resourceVersion": claim["metadata"]["resourceVersion"]}, "status": {"conditions": conditions}});
    api.try_patch(paths::CLAIMS, &format!("{}/status", name_of(claim)), &patch).await.map(drop)
}

impl StandIn {
    pub async fn round(&mut self, api: &Api, world: &Mutex<World>) -> Result<(), String> {
        for pool in api.try_list(paths::POOLS).await? {
            let mut template = pool["spec"]["template"].clone();
            template["spec"]["requirements"].take();
            let class = &template["spec"]["nodeClassRef"];
            let class = if class["kind"] == AKS.kind {
                api.try_get(&AKS.path(), class["name"].as_str().unwrap_or_default()).await?
            } else {
                Value::Null
            };
            let mut hashed = class["spec"].clone();
            hashed.as_object_mut().map(|spec| spec.remove("tags"));
            if rehash(api, paths::POOLS, &pool, POOL_HASH, &template).await?
                && (class.is_null() || rehash(api, &AKS.path(), &class, CLASS_HASH, &hashed).await?)
            {
                self.tend(api, world, &pool, &class).await.ok();
            }
        }
        Ok(())
    }

    async fn tend(&mut self, api: &Api, world: &Mutex<World>, pool: &Value, class: &Value) -> Result<(), String> {
        let selector = format!("?labelSelector=karpenter.sh/nodepool%3D{}", name_of(pool));
        let mut claims = api.try_list(&format!("{}{selector}", paths::CLAIMS)).await?;
        // A claim of a foreign kind is left alone.
        claims.retain(|claim| {
            claim["spec"]["nodeClassRef"]["kind"] == pool["spec"]["template"]["spec"]["nodeClassRef"]["kind"]
        });
        let nodes = api.try_list(&format!("{}{selector}", paths::NODES)).await?;
        let node = |claim: &Value| {
            nodes.iter().find(|node| claim["status"]["nodeName"] == name_of(node)).unwrap_or(&Value::Null)
        };
        let (deaf, has_capacity) = {
            let world = world.lock();
            (world.deaf, !world.no_capacity.contains(name_of(pool)))
        };

        let mut settled = true;
        for claim in &claims {
            let differs = |owner: &Value, key| {
                annotation(claim, key).is_string() && annotation(claim, key) != annotation(owner, key)
            };
            let reason = (differs(pool, POOL_HASH) && !deaf)
                .then_some("NodePoolDrifted")
                .or_else(|| differs(class, CLASS_HASH).then_some("NodeClassDrift"));
            if condition(claim, "Drifted")["reason"].as_str() != reason {
                settled = false;
                set_condition(api, claim, "Drifted", reason).await?;
            } else if !is(claim, "Initialized") && is(node(claim), "Ready") {
                set_condition(api, claim, "Initialized", Some("Initialized")).await?;
            } else if is(claim, "DisruptionReason") {
                self.replace(api, (pool, class), claim, &claims).await?;
            }
        }
        let staying = claims
            .iter()
            .filter(|claim| !is(claim, "DisruptionReason") || !self.replacing.contains_key(name_of(claim)))
            .count();
        let leaving = claims.iter().filter(|claim| is(claim, "DisruptionReason")).count();
        if has_capacity
            && leaving == 0
            && pool["spec"]["replicas"].as_u64().is_some_and(|replicas| (staying as u64) < replicas)
        {
            return self.launch(api, pool, class).await.map(drop);
        }

        // Read last, as the freshest: a budget that has just shut must hold.
        let budgets = api.try_get(paths::POOLS, name_of(pool)).await?["spec"]["disruption"]["budgets"].take();
        let initialized: Vec<_> = claims.iter().filter(|claim| is(claim, "Initialized")).collect();
        let down =
            initialized.iter().filter(|claim| is(claim, "DisruptionReason") || !is(node(claim), "Ready")).count();
        let is_free = |claim: &&&Value| {
            is(claim, "Drifted")
                && !is(claim, "DisruptionReason")
                && annotation(node(claim), "karpenter.sh/do-not-disrupt") != "true"
        };
        match initialized.iter().rfind(is_free) {
            Some(claim) if settled && has_capacity && down < allowed(&budgets, initialized.len()) => {
                set_condition(api, claim, "DisruptionReason", Some("Drifted")).await
            }
            _ => Ok(()),
        }
    }

    /// The replacement comes up first, and then the old claim goes.
    async fn replace(
        &mut self,
        api: &Api,
        (pool, class): (&Value, &Value),
        claim: &Value,
        claims: &[Value],
    ) -> Result<(), String> {
        let name = name_of(claim);
        match self.replacing.get(name).map(|new| claims.iter().find(|claim| name_of(claim) == new)) {
            None | Some(None) => {
                let new = self.launch(api, pool, class).await?;
                self.replacing.insert(name.to_owned(), new);
            }
            Some(Some(new)) if is(new, "Initialized") => {
                api.try_delete(paths::CLAIMS, name).await?;
                api.try_delete(paths::NODES, claim["status"]["nodeName"].as_str().unwrap_or_default()).await?;
            }
            Some(Some(_)) => {}
        }
        Ok(())
    }

    async fn launch(&mut self, api: &Api, pool: &Value, class: &Value) -> Result<String, String> {
        self.launched += 1;
        let name = format!("{}-{}", name_of(pool), self.launched);
        let mut machine = Machine::new(&name, AKS, "", "")
            .pool(name_of(pool))
            .label(super::INSTANCE_TYPE.0, super::INSTANCE_TYPE.1)
            .label("topology.kubernetes.io/zone", ["a", "b"][self.launched % 2]);
        machine.claim["spec"]["nodeClassRef"] = pool["spec"]["template"]["spec"]["nodeClassRef"].clone();
        for (owner, key) in [(pool, POOL_HASH), (class, CLASS_HASH)] {
            if let Some(hash) = annotation(owner, key).as_str() {
                machine = machine.annotation(key, hash).annotation(&format!("{key}-version"), "v3");
            }
        }
        machine.node["status"]["conditions"].take();
        machine.status["imageID"] = class["status"]["images"][0]["id"].clone();
        machine.status["conditions"] = json!([true_since_now("Launched", "Launched")]);
        api.try_create(paths::CLAIMS, &machine.claim).await?;
        let launched =
            api.try_patch(paths::CLAIMS, &format!("{name}/status"), &json!({"status": machine.status})).await;
        let registered = api.try_create(paths::NODES, &machine.node).await;
        if launched.is_err() || registered.is_err() {
            // Karpenter gives up on a claim that does not register.
            while api.try_delete(paths::CLAIMS, &name).await.is_err_and(|error| !error.contains("not found")) {
                crate::linger(0.2).await;
            }
        }
        launched.and(registered).map(|_| name)
    }
}

/// The strictest budget for drift. Scheduled ones are taken to be outside their schedule.
fn allowed(budgets: &Value, total: usize) -> usize {
    let for_drift = |budget: &&Value| {
        budget["schedule"].is_null()
            && budget["reasons"].as_array().is_none_or(|reasons| reasons.contains(&json!("Drifted")))
    };
    let limits = budgets.as_array().into_iter().flatten().filter(for_drift).filter_map(|budget| {
        let nodes = budget["nodes"].as_str()?;
        nodes
            .strip_suffix('%')
            .map_or(nodes.parse().ok(), |percent| Some((percent.parse::<usize>().ok()? * total).div_ceil(100)))
    });
    limits.min().unwrap_or(usize::MAX)
}
