//! `plan`: reads the edits, has the server complete them, and judges a copy of the fleet with them.

mod dry_run;
mod edit;
mod files;
mod prune;
mod remarks;
mod render;
mod report;
mod select;

use std::{
    collections::{BTreeMap, HashMap},
    process::ExitCode,
};

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use jiff::Timestamp;
use kube::api::ListParams;
use nodedrift_api::Text;
use nodedrift_cluster::{reads, resources};
use nodedrift_engine::{
    karpenter::blockers::PodBudget,
    observe::{Feed, pods::Pods},
    preview::{
        plan::{self, Preview, Proposal, Tenant, Upgrade},
        rollback::Undo,
    },
    report::warnings::budget_warnings,
    value::Version,
};

use self::report::Report;
pub use self::{files::Files, remarks::Remarks};
use crate::{
    connection::Connection,
    manifests::{self, Input},
    output::{self, Page},
    session::{Mode, Session},
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("edit").required(true).multiple(true).args(["filename", "kubernetes_version"]))]
#[command(
    after_help = "Changes nothing. Exits like kubectl diff: 0 if no node would newly drift, 1 if one would or may drift, would be deleted, released from a gate or outside the skew policy, 2 on an error or if nothing was read.

Tools differ over a field that is in the cluster and not in your file. Without --server-side, each tool that has applied the object is tried, and a node \"may drift\" if only some would drift it. Conflicts are taken to be forced. For kubectl apply give --server-side=false, for Helm 3 add --field-manager helm to that, and for Helm 4, Flux or Argo CD give --server-side --field-manager NAME. With read-only access the CRD's defaults are filled in, and its validation is not run.

Files are YAML or JSON, in UTF-8 or in UTF-16 with a byte order mark, and objects of other kinds are skipped. A file may have 32 MiB, one object 1.5 MiB, and all classes, pools and policies 8 MiB.

Examples:
  kubectl drift plan -f nodeclass.yaml
  helm template ./karpenter-config | kubectl drift plan -f - -o markdown
  kubectl drift plan -f karpenter/ --server-side --field-manager argocd-controller --prune -l team=platform
  kubectl drift plan --kubernetes-version 1.35.0"
)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// Suppose that the objects which match -l and are not in the files were deleted
    #[arg(long, requires_all = ["selector", "filename"])]
    prune: bool,
    /// A label selector on NodeClasses, NodePools and DriftPolicies, for --prune
    #[arg(long, short = 'l', requires = "prune")]
    selector: Option<String>,
    /// Suppose that the API server had this version. 1.35 means 1.35.0
    #[arg(long, value_name = "VERSION", value_parser = version)]
    kubernetes_version: Option<Version>,
    /// The format. Wide names every node
    #[arg(long, short)]
    output: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Wide,
    Json,
    Yaml,
    Markdown,
}

fn version(text: &str) -> Result<Version, String> {
    text.parse().or_else(|cause| format!("{text}.0").parse().map_err(|_| cause))
}

pub async fn run(args: Args, connection: &Connection) -> Result<ExitCode> {
    let input = args.files.scan()?;
    let session = match input {
        Some(_) => Session::open(connection, None, Mode::Once).await?,
        None => Session::open_for_nodes(connection, Mode::Once).await?,
    };
    let (version, mut remarks) = (args.kubernetes_version.clone(), Remarks::default());
    let (proposal, preview) =
        read(&session, (&args.files, input), args.selector.as_deref(), version, &mut remarks).await?;
    let upgrade = proposal.version.as_ref().map_or_else(Upgrade::default, |version| {
        Upgrade::of(session.snapshot(), &preview.after, version, Timestamp::now())
    });
    if !upgrade.unknown.is_empty() {
        let names = output::some_of(upgrade.unknown.iter().map(|node| &*node.meta.name));
        remarks.note(format!(
            "these report no kubelet version that can be read, and may be outside the skew policy: {names}"
        ));
    }
    let pods = check_pods(&session, &preview, &upgrade, &mut remarks).await;
    let report = Report::new(session.snapshot(), &preview, &upgrade, pods.as_ref(), remarks);
    output::print(&match args.output {
        Some(Format::Json) => output::json(&report)?,
        Some(Format::Yaml) => output::yaml(&report)?,
        Some(Format::Markdown) => render::markdown(&report),
        Some(Format::Wide) => render::text(&report, usize::MAX).to_string(),
        None => render::text(&report, render::NAMES_SHOWN).to_string(),
    })?;
    Ok(ExitCode::from(u8::from(!(preview.is_all_clear() && upgrade.is_all_clear()))))
}

/// The edit, and what it would do. `prune` selects the objects that would be deleted unless the input has them.
pub async fn read(
    session: &Session,
    (files, input): (&Files, Option<Input>),
    prune: Option<&str>,
    version: Option<Version>,
    remarks: &mut Remarks,
) -> Result<(Proposal, Preview)> {
    ensure!(sees_enough(session), "{}", session.caveats().join("; "));
    let objects = input.as_ref().map(|input| input.total);
    let mut proposal = Proposal { version, ..Proposal::default() };
    if let Some(input) = input {
        proposal.edits = files.edits(session, input, remarks).await?;
    }
    if let Some(selector) = prune {
        proposal.deletions = prune::pruned(session, selector, &proposal.edits, remarks).await?;
    }
    if let Some(objects) = objects.filter(|_| proposal.edits.is_empty() && proposal.deletions.is_empty()) {
        bail!(
            "nothing was read: the input has {}, but no NodeClass, NodePool or DriftPolicy. {}",
            output::count(objects, "object"),
            manifests::WHERE_ELSE
        );
    }
    let preview = foresee(session, &proposal, remarks);
    ensure!(preview.errors.is_empty(), "{}", preview.errors.join("; "));
    Ok((proposal, preview))
}

/// The plan of a rollback's patches, as text.
pub async fn of_patches(session: &Session, undos: &[Undo]) -> Result<Page> {
    let (mut proposal, mut remarks) = (Proposal::default(), Remarks::default());
    for undo in undos {
        proposal.edits.push(edit::resolve_patch(session, undo, &mut remarks).await?);
    }
    if !sees_enough(session) {
        let mut page = Page::default();
        page.text(&format!("There is no plan of it: {}", session.caveats().join("; ")));
        return Ok(page);
    }
    let preview = foresee(session, &proposal, &mut remarks);
    let upgrade = Upgrade::default();
    let pods = check_pods(session, &preview, &upgrade, &mut remarks).await;
    Ok(render::text(&Report::new(session.snapshot(), &preview, &upgrade, pods.as_ref(), remarks), render::NAMES_SHOWN))
}

/// A preview from half the facts could say that a dangerous edit is harmless.
fn sees_enough(session: &Session) -> bool {
    [Feed::Nodes, Feed::Policies].iter().all(|feed| session.snapshot().is_known(feed))
}

fn foresee(session: &Session, proposal: &Proposal, Remarks { warnings, notes }: &mut Remarks) -> Preview {
    let snapshot = session.snapshot();
    let preview = plan::preview(snapshot, &session.judge(), proposal, Timestamp::now());
    warnings.extend(preview.warnings.iter().cloned());
    notes.extend(preview.notes.iter().cloned());
    notes.extend(
        budget_warnings(&preview.after, Timestamp::now())
            .filter(|(pool, _)| {
                proposal.edits.iter().any(|edit| &*edit.target.name == *pool)
                    || preview.pools.contains(&(*pool).into())
                    || preview.changes.keys().any(|name| snapshot.claims[name].pool() == Some(pool))
            })
            .map(|(_, warning)| warning),
    );
    if snapshot.config_map.is_some() {
        notes.extend(session.caveats());
    }
    if !snapshot.is_live(&Feed::Revisions) && !snapshot.claims.is_empty() {
        notes.push("no record of launches is in sight, so each node is taken to match its class as that is now, unless the provider's hashes say otherwise".to_owned());
    }
    preview
}

/// Says whether the pods can move. Returns how many would have to, by Node.
async fn check_pods(
    session: &Session,
    preview: &Preview,
    upgrade: &Upgrade<'_>,
    remarks: &mut Remarks,
) -> Option<HashMap<Text, usize>> {
    if upgrade.changes.is_empty()
        && preview.changes.is_empty()
        && preview.uncertain.is_empty()
        && preview.is_all_clear()
    {
        return None;
    }
    let (client, kind) = (&session.client, resources::pod_budgets());
    let (pods, budgets) =
        tokio::join!(reads::pods::<Tenant>(client), reads::list(client, &kind, ListParams::default()));
    let unread =
        |error| format!("pods are not counted, and it is not checked whether they fit or can be drained: {error}");
    let (mut tenants, mut known) = (BTreeMap::<_, Vec<_>>::new(), Pods::default());
    for tenant in pods.map_err(|error| remarks.note(unread(error))).ok()? {
        tenants.entry(tenant.pod.node_name.clone()).or_default().push(tenant);
    }
    match budgets {
        Ok(budgets) => budgets.iter().for_each(|budget| known.put_budget(PodBudget::read(budget))),
        Err(error) => remarks.note(format!("not checked: whether a PodDisruptionBudget blocks the drains: {error}")),
    }
    let found = preview.feasibility(session.snapshot(), (&tenants, known.budgets()), Timestamp::now());
    remarks.warnings.extend(found.warnings);
    remarks.notes.extend(found.notes);
    let moved = |tenants: Vec<Tenant>| tenants.iter().filter(|tenant| tenant.pod.is_evictable()).count();
    Some(tenants.into_iter().map(|(node, tenants)| (node, moved(tenants))).collect())
}
