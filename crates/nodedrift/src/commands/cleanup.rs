//! `cleanup`: removes what we wrote. It refuses while a controller may be running.

use std::{collections::HashSet, time::Duration};

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, future::join_all};
use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Secret};
use kube::{Api, Client, api::DeleteParams};
use nodedrift_api::{GroupKind, names};
use nodedrift_cluster::{CLUSTER_LEASE, CLUSTER_LEASE_NAMESPACE, LEASE_SECONDS, install_lease, is_held, within};
use nodedrift_engine::{
    commands::cleanup,
    observe::Feed,
    write::{Op, Purpose, Target, Write},
};

use crate::{
    connection::Connection,
    output,
    session::{Activity, Install, Mode, Session},
};

#[derive(clap::Args)]
#[command(after_help = "Removing a gate lets Karpenter replace the nodes that it holds, so look first.

It also deletes nodedrift's revisions, ConfigMap and Leases, and the claims of hosts. It leaves a gate that your own manifest declares, and the cordon of a host that is not Ready. It refuses while the controller of any install runs.

Examples:
  kubectl drift cleanup --dry-run
  kubectl drift cleanup")]
pub struct Args {
    /// Show the effect, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Go on though a controller seems to run, as one that crashed without leader election does
    #[arg(long)]
    force: bool,
}

async fn open(connection: &Connection) -> Result<Session> {
    let session = Session::open_any(connection, None, Mode::Once).await?;
    let feeds = [Feed::Claims, Feed::Nodes, Feed::Revisions, Feed::Kind(GroupKind::pool())];
    ensure!(feeds.iter().all(|feed| session.snapshot().is_known(feed)), "{}", session.caveats().join("; "));
    Ok(session)
}

/// `helm uninstall` takes the leader's rights away before it can release its Lease. This waits for such a Lease to run
/// out, and no longer once it is renewed.
async fn outwait_lease(client: &Client, namespace: &str) {
    // A leader would have renewed it by then.
    const QUIET_SECONDS: u8 = 3;
    let held = async || {
        let lease = install_lease(client, namespace).await.ok()??;
        is_held(&lease, Timestamp::now()).then_some(lease.spec)
    };
    let Some(first) = held().await else { return };
    for second in 0..=2 * LEASE_SECONDS {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if held().await.as_ref() != Some(&first) {
            return;
        }
        if second == QUIET_SECONDS {
            output::note(&format!("nobody renews the Lease in namespace {namespace}; waiting for it to run out"));
        }
    }
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let mut session = open(connection).await?;
    for node in
        session.snapshot().nodes.values().filter(|node| node.annotation(names::CORDONED).is_some() && !node.is_ready())
    {
        output::warning(&format!(
            "node/{} is not Ready, so our cordon stays; run cleanup again once it is",
            node.meta.name
        ));
    }
    if args.dry_run {
        let mut effects: Vec<_> =
            cleanup::preview(session.snapshot()).into_iter().map(|(write, effect)| (write.target, effect)).collect();
        effects.extend(
            session.config_map().ok().map(|_| (Target::ConfigMap, "delete, with the Lease and the Secret".to_owned())),
        );
        effects.sort();
        if effects.is_empty() {
            output::note("nothing to clean up");
        }
        return effects.iter().try_for_each(|(target, effect)| output::say(&format!("{target}: {effect} (dry run)")));
    }
    ensure!(
        args.force || !session.blind,
        "you may not list ConfigMaps, so a controller may be running; name its namespace with --namespace"
    );
    let is_running = |install: &Install| install.activity == Activity::Running;
    if !args.force && (session.running == Some(true) || session.installs.iter().any(is_running)) {
        let namespaces = session.config_maps.iter().map(|config_map| &config_map.meta.namespace);
        join_all(namespaces.map(|namespace| outwait_lease(&session.client, namespace))).await;
        session = open(connection).await?;
    }
    let active = session.installs.iter().find(|install| install.activity != Activity::Stopped);
    if let Some(install) = active
        && !args.force
    {
        bail!(
            "a controller is running in namespace {}, or its Lease cannot be read; it would write everything again, so uninstall it first",
            install.namespace
        );
    }
    ensure!(
        args.force || session.running == Some(false),
        "a controller is running, or its Lease cannot be read; it would write everything again, so uninstall it first"
    );

    // An object can take several writes, and a running agent puts its report back each time.
    let (mut told, mut refusal) = (HashSet::new(), None);
    for _ in 0..8 {
        let mut steps = cleanup::steps(session.snapshot());
        steps.retain(|(write, effect)| {
            !matches!(write.target, Target::Node(_)) || !told.contains(&(write.target.clone(), effect.clone()))
        });
        if steps.is_empty() {
            return finish(&session).await;
        }
        let sender = &session.sender(false);
        let mut sends = futures::stream::iter(steps)
            .map(|(write, effect)| async move { (sender.send(&write).await, write.target, effect) })
            .buffered(16);
        while let Some((result, target, effect)) = sends.next().await {
            match result {
                Ok(_) if told.insert((target.clone(), effect.clone())) => {
                    output::say(&format!("{target}: {effect}"))?;
                }
                Ok(_) => {}
                Err(error) => refusal = Some(format!("{target}: {error}")),
            }
        }
        drop(sends);
        session = open(connection).await?;
    }
    bail!("not everything could be removed: {}", refusal.unwrap_or_default())
}

/// Last, since these are how a second run finds the rest.
async fn finish(session: &Session) -> Result<()> {
    let Ok(config_map) = session.config_map() else { return Ok(()) };
    for (namespace, name) in [(CLUSTER_LEASE_NAMESPACE, CLUSTER_LEASE), (&config_map.meta.namespace, names::NODEDRIFT)]
    {
        let leases = Api::<Lease>::namespaced(session.client.clone(), namespace);
        match within(Duration::from_secs(10), leases.delete(name, &DeleteParams::default())).await {
            Err(error) if error.code() != Some(404) => return Err(error.into()),
            _ => {}
        }
    }
    let secrets = Api::<Secret>::namespaced(session.client.clone(), &config_map.meta.namespace);
    match within(Duration::from_secs(10), secrets.delete(names::NODEDRIFT, &DeleteParams::default())).await {
        Err(error) if error.code() != Some(404) => return Err(error.into()),
        _ => {}
    }
    session
        .sender(false)
        .send(&Write::new(Purpose::Cleanup, Target::ConfigMap, Op::Delete { version: config_map.meta.version }))
        .await?;
    output::say(&format!("{}: delete, with the Lease and the Secret", Target::ConfigMap))
}
