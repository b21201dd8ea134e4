//! What is left of a trial node. Its pods pass no scheduler, and a kubelet turns away those that do not fit.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::value::{Needs, Quantity};

const ONE: i128 = 1_000_000_000;

pub struct Room {
    left: BTreeMap<String, i128>,
    host_ports: BTreeSet<(u16, String)>,
}

fn requests(needs: &Needs) -> impl Iterator<Item = (&str, i128)> {
    needs.resources().into_iter().map(|name| (name, needs.request(name).0)).chain([("pods", ONE)])
}

impl Room {
    pub fn of(node: &Value) -> Self {
        let allocatable = node["status"]["allocatable"].as_object().into_iter().flatten();
        let left = allocatable.filter_map(|(name, amount)| Some((name.clone(), Quantity::parse(amount.as_str()?)?.0)));
        Self { left: left.collect(), host_ports: BTreeSet::new() }
    }

    pub fn check(&self, needs: &Needs) -> Result<(), String> {
        let is_short = |(name, amount): &(&str, i128)| *amount > self.left.get(*name).copied().unwrap_or(0).max(0);
        if let Some((name, _)) = requests(needs).find(is_short) {
            return Err(format!("the node has no room left for it ({name})"));
        }
        let taken = needs.host_ports().find(|(port, protocol)| self.host_ports.contains(&(*port, (*protocol).into())));
        taken.map_or(Ok(()), |(port, _)| Err(format!("another pod there has its host port {port}")))
    }

    pub fn take(&mut self, needs: &Needs) {
        requests(needs).for_each(|(name, amount)| *self.left.entry(name.to_owned()).or_default() -= amount);
        self.host_ports.extend(needs.host_ports().map(|(port, protocol)| (port, protocol.to_owned())));
    }
}
