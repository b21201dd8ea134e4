//! How much of a cluster is read. Every feed of one observer has the same scope.

#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Where our ConfigMap and revisions are. `None` where no controller was ever installed.
    pub namespace: Option<String>,
    /// Also reads our Secret.
    pub secret: bool,
    /// Lists each feed one time, and does not watch.
    pub once: bool,
    /// Narrows the claims to those that this label selector matches.
    pub selector: Option<String>,
    /// Narrows the pods to those of this Node, or if it is empty to those of none.
    pub node: Option<String>,
}
