//! Which claims a command is about.

use anyhow::{Result, anyhow};
use nodedrift_api::{Claim, Node};
use nodedrift_engine::observe::Snapshot;

const NODE: [&str; 3] = ["no", "node", "nodes"];

#[derive(clap::Args)]
pub struct Selection {
    /// Nodes or NodeClaims
    #[arg(value_name = "NAME", conflicts_with = "selector")]
    pub names: Vec<String>,
    /// A label selector on NodeClaims, such as karpenter.sh/nodepool=general
    #[arg(long, short = 'l')]
    pub selector: Option<String>,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.names.is_empty() && self.selector.is_none()
    }

    /// The selector has been applied by the server already.
    pub fn claims<'a>(&self, snapshot: &'a Snapshot) -> Result<Vec<&'a Claim>> {
        if self.names.is_empty() {
            return Ok(snapshot.claims.values().collect());
        }
        let mut claims = self.names.iter().map(|name| find(snapshot, name)).collect::<Result<Vec<_>>>()?;
        claims.sort_by_key(|claim| &claim.meta.name);
        claims.dedup_by_key(|claim| &claim.meta.name);
        Ok(claims)
    }
}

/// By its own name or its Node's, with or without kubectl's `kind/` prefix.
pub fn find<'a>(snapshot: &'a Snapshot, given: &str) -> Result<&'a Claim> {
    let (kind, name) = split(given);
    let as_claim = || snapshot.claim(name);
    let as_node = || snapshot.claims.values().find(|claim| node_name(snapshot, claim) == Some(name));
    let found = match &*kind {
        "" => as_claim().or_else(as_node),
        "nodeclaim" | "nodeclaims" => as_claim(),
        kind if NODE.contains(&kind) => as_node(),
        _ => None,
    };
    found.ok_or_else(|| {
        if snapshot.nodes.contains_key(&name.into()) {
            anyhow!("Node {name} has no NodeClaim, so nodedrift only reports on it; a HostNodeClass can adopt it")
        } else {
            anyhow!("no Node or NodeClaim is named {given:?}")
        }
    })
}

pub fn find_node<'a>(snapshot: &'a Snapshot, given: &str) -> Option<&'a Node> {
    let (kind, name) = split(given);
    if kind.is_empty() || NODE.contains(&&*kind) { snapshot.nodes.get(&name.into()) } else { None }
}

/// Into the kind, which may be empty, and the name.
pub fn split(given: &str) -> (String, &str) {
    let (kind, name) = given.split_once('/').unwrap_or(("", given));
    (kind.split('.').next().unwrap_or_default().to_ascii_lowercase(), name)
}

pub fn node_name<'a>(snapshot: &'a Snapshot, claim: &'a Claim) -> Option<&'a str> {
    Some(&*claim.node_name).filter(|name| !name.is_empty()).or_else(|| Some(&*snapshot.node_of(claim)?.meta.name))
}
