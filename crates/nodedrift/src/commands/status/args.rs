//! The flags of `status`.

use clap::ValueEnum;

use crate::selection::Selection;

#[derive(clap::Args)]
#[command(after_help = "Needs only read access, and also works where neither nodedrift nor Karpenter is installed.

It runs the controller's checks itself, but calls no cloud and no Prometheus: for those it repeats what the controller recorded. Where nodedrift was never installed, it finds an edit only through Karpenter's hashes, and cannot name the field. In `a -> b`, a is what the node has. -o name lists only claims.

A Node with no claim is compared with the API server and with its group: its AKS, EKS, GKE, kOps, eksctl or Cluster API pool, or else `control-plane` or `workers`. An older image than its group's is drift on AKS and EKS. An older system, kernel or runtime, and an image of over 90 days, are only remarks.

With several contexts, it shows those that can be read, and exits with 1 if one cannot.

Examples:
  kubectl drift status
  kubectl drift status --watch
  kubectl drift status --all-contexts
  kubectl drift status -l karpenter.sh/nodepool=general -o wide
  kubectl drift status -o json | jq -r '.items[] | select(.status == \"Drifted\") | .node'")]
pub struct Args {
    #[command(flatten)]
    pub(super) selection: Selection,
    /// The format. JSON and YAML list every node
    #[arg(long, short)]
    pub(super) output: Option<Format>,
    /// Also list nodes that are in sync
    #[arg(long, short = 'A')]
    pub(super) all: bool,
    /// Follow the rollouts, and print again whenever something changes
    #[arg(long, short)]
    pub(super) watch: bool,
    /// Compare Nodes that have no NodeClaim with those that have the same value of this label
    #[arg(long, value_name = "LABEL")]
    pub(super) group_by: Option<String>,
    /// Read the cluster of every context in the kubeconfig. --context may be repeated to choose some
    #[arg(long)]
    pub(super) all_contexts: bool,
}

impl Args {
    pub(super) fn lists_all(&self) -> bool {
        self.all || !self.selection.names.is_empty()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    Wide,
    Json,
    Yaml,
    Name,
}
