//! `pause` and `resume`. Both write annotations, which a GitOps sync leaves alone.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use nodedrift_api::{GroupKind, ledger, names};
use nodedrift_cluster::{Sender, reads};
use nodedrift_engine::{
    act::{gate, stops},
    observe::{ControllerConfigMap, Feed, Policy, Stops},
    write::{MergePatch, Op, Purpose, Target, Write},
};

use crate::{
    connection::Connection,
    output,
    session::{Mode, Session},
};

/// Matches no claim. These commands need none, and at 3 am a large fleet should not slow them down.
pub(super) const NO_CLAIMS: &str = "nodedrift.dev/none";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).args(["policies", "all"]))]
#[command(
    after_help = "Requests that Karpenter has not started are taken back. A replacement that has started goes on.

Examples:
  kubectl drift pause prod --reason 'release freeze'
  kubectl drift pause --all --reason 'incident'"
)]
pub struct Pause {
    /// DriftPolicies
    #[arg(value_name = "POLICY")]
    policies: Vec<String>,
    /// Pause everything, and shut the gate on every NodePool, policy or not
    #[arg(long)]
    all: bool,
    /// Why, for whoever finds the pause
    #[arg(long, default_value = "", hide_default_value = true)]
    reason: String,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true).args(["policies", "all", "hosts"]))]
#[command(after_help = "Examples:\n  kubectl drift resume prod\n  kubectl drift resume --all")]
pub struct Resume {
    /// DriftPolicies that are paused or halted
    #[arg(value_name = "POLICY")]
    policies: Vec<String>,
    /// Lift `pause --all`. A policy's own pause or halt stays
    #[arg(long)]
    all: bool,
    /// Continue the halted upgrade of hosts that no policy selects
    #[arg(long)]
    hosts: bool,
}

/// Unconditional, since the controller writes these objects' status all the while.
fn annotation(target: Target, annotations: &[(&str, Option<String>)]) -> Write {
    Write::new(Purpose::Pause, target, Op::Merge(MergePatch::annotations(annotations.iter().cloned())))
}

async fn annotate(session: &Session, target: Target, annotations: &[(&str, Option<String>)]) -> Result<()> {
    send(&session.sender(false), &annotation(target, annotations)).await
}

async fn send(sender: &Sender, write: &Write) -> Result<()> {
    sender.send(write).await.map(drop).with_context(|| match write.target {
        Target::ConfigMap => format!("{} in namespace {}", write.target, sender.namespace),
        _ => write.target.to_string(),
    })
}

fn policy(session: &Session, given: &str) -> Result<Target> {
    find_policy(session, given).map(|policy| Target::Policy(policy.meta.name.clone()))
}

pub(super) fn find_policy<'a>(session: &'a Session, given: &str) -> Result<&'a Policy> {
    let name = given.rsplit('/').next().unwrap_or(given);
    match session.snapshot().policies.iter().find(|policy| *policy.meta.name == *name) {
        Some(policy) => Ok(policy),
        None if session.snapshot().is_known(&Feed::Policies) => {
            bail!("no DriftPolicy is named {name:?}")
        }
        None => bail!("{}", session.caveats().join("; ")),
    }
}

pub async fn pause(args: Pause, connection: &Connection) -> Result<()> {
    let session = Session::open_any(connection, Some(NO_CLAIMS), Mode::Once).await?;
    let by = reads::whoami(&session.client).await.unwrap_or_else(|_| "an operator".to_owned());
    let pause =
        ledger::Pause { by, reason: args.reason, at: Timestamp::from_second(Timestamp::now().as_second()).ok() };
    let annotations = &[(names::PAUSED, Some(serde_json::to_string(&pause)?))];
    for target in args.policies.iter().map(|name| policy(&session, name)).collect::<Result<Vec<_>>>()? {
        annotate(&session, target.clone(), annotations).await?;
        output::say(&format!("{target} paused"))?;
    }
    if args.all {
        session.config_map()?;
        // Any install may be the one that acts, now or later. One that refuses must not keep the gates open.
        let mut paused = Ok(());
        for config_map in &session.config_maps {
            let sent = send(&session.sender_to(config_map), &annotation(Target::ConfigMap, annotations)).await;
            paused = paused.and(sent);
        }
        if paused.is_ok() {
            output::say("everything paused")?;
        }
        let shut = shut_gates(connection).await;
        paused.context("not every install is paused").and(shut)?;
    } else if session.running == Some(false) {
        output::warning(
            "the controller is not running, so nothing is taken back until it is; `pause --all` shuts the gates itself",
        );
    }
    Ok(())
}

/// Sends what `decide` asks for until that is nothing. It does not count on the controller, which may be what is broken.
async fn settle(
    connection: &Connection,
    claims: Option<&str>,
    unfinished: &str,
    decide: impl Fn(&Session) -> Vec<(Sender, Write)>,
) -> Result<Session> {
    let mut refusal = None;
    for _ in 0..10 {
        let session = Session::open_any(connection, claims, Mode::Once).await?;
        ensure!(
            session.snapshot().is_known(&Feed::Kind(GroupKind::pool())),
            "{unfinished}, because NodePools cannot be read"
        );
        let writes = decide(&session);
        if writes.is_empty() {
            return Ok(session);
        }
        for (sender, write) in writes {
            if let Err(error) = send(&sender, &write).await {
                refusal = Some(format!("{error:#}"));
            }
        }
    }
    bail!("{unfinished}: {}", refusal.unwrap_or_default())
}

async fn shut_gates(connection: &Connection) -> Result<()> {
    let session = settle(connection, Some(NO_CLAIMS), "some gates may still be open", |session| {
        let snapshot = session.snapshot();
        let gates: Vec<_> = snapshot
            .pools()
            .filter_map(|(_, pool)| gate::set(pool, 0, Timestamp::now()).or_else(|| gate::disown(pool)))
            .collect();
        // Whoever may shut the gates may write the pools' copies. The controller sees to the others.
        let writes = if gates.is_empty() { stops::copy_pause_to_pools(snapshot) } else { gates };
        writes.into_iter().map(|write| (session.sender(false), write)).collect()
    })
    .await?;
    session.snapshot().pools().try_for_each(|(_, pool)| {
        let state =
            if pool.is_editable() { "gate shut" } else { "can have no gate; the controller holds its drifted Nodes" };
        output::say(&format!("nodepool/{} {state}", pool.meta.name))
    })
}

/// Any install's ConfigMap, and any copy, could bring the pause back. It reads the claims, since hosts' have copies.
async fn lift_pause(connection: &Connection) -> Result<()> {
    let session = settle(connection, None, "the pause may still hold", |session| {
        let paused = session.config_maps.iter().filter(|config_map| config_map.pause().is_some());
        let lift = |config_map: &ControllerConfigMap| {
            (session.sender_to(config_map), annotation(Target::ConfigMap, &[(names::PAUSED, None)]))
        };
        let copies = stops::lift_pause(session.snapshot()).into_iter().map(|write| (session.sender(false), write));
        paused.map(lift).chain(copies).collect()
    })
    .await?;
    // A controller puts the pause back from a copy, and may have done so since the ConfigMaps were listed.
    ensure!(Stops::in_force(session.snapshot()).pause.is_none(), "the pause has come back; run this again");
    Ok(())
}

pub async fn resume(args: Resume, connection: &Connection) -> Result<()> {
    let session = Session::open_any(connection, Some(NO_CLAIMS), Mode::Once).await?;
    // Any new value lifts a halt, once.
    let token = format!(
        "{} by {}",
        Timestamp::now(),
        reads::whoami(&session.client).await.unwrap_or_else(|_| "an operator".to_owned())
    );
    for target in args.policies.iter().map(|name| policy(&session, name)).collect::<Result<Vec<_>>>()? {
        annotate(&session, target.clone(), &[(names::PAUSED, None), (names::RESUMED, Some(token.clone()))]).await?;
        output::say(&format!("{target} resumed"))?;
        if session
            .snapshot()
            .policies
            .iter()
            .any(|policy| policy.spec.paused && target == Target::Policy(policy.meta.name.clone()))
        {
            output::warning(&format!("{target} also has spec.paused, which only an edit of the policy lifts"));
        }
    }
    if args.hosts {
        session.config_map()?;
        annotate(&session, Target::ConfigMap, &[(names::RESUMED, Some(token))]).await?;
        output::say("host upgrades resumed")?;
    }
    if args.all {
        // The copies outlive the ConfigMap, and can be lifted without it.
        if session.blind || Stops::in_force(session.snapshot()).pause.is_none() {
            session.config_map()?;
        }
        lift_pause(connection).await?;
        output::say("the pause of everything is lifted")?;
    } else if Stops::in_force(session.snapshot()).pause.is_some() {
        output::warning("everything is still paused; `resume --all` lifts that");
    }
    Ok(())
}
