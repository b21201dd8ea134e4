//! `pause` and `resume`. Both write annotations, which a GitOps sync leaves alone.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use nodedrift_api::{GroupKind, ledger, names};
use nodedrift_cluster::{Sender, reads};
use nodedrift_engine::{
    observe::{ControllerConfigMap, Feed, Policy, Stops, stops::halt_of},
    report::warnings::governs_nothing,
    rollout::effects::{
        gate,
        stops::{self, Stop},
    },
    value::parse_duration,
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
    /// End it by itself, after a duration such as 2h or at a time such as 2027-01-04T08:00:00Z
    #[arg(long, value_name = "DURATION|TIME", value_parser = end)]
    until: Option<Timestamp>,
}

fn end(text: &str) -> Result<Timestamp, String> {
    let now = Timestamp::now();
    let end = parse_duration(text).map(|duration| now + duration).or_else(|_| text.parse::<Timestamp>());
    let end =
        end.map_err(|_| "it is neither a duration such as 2h, nor a time with its zone such as 2027-01-04T08:00:00Z")?;
    if end > now { Ok(end) } else { Err("that is not in the future".to_owned()) }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true).args(["policies", "all", "hosts"]))]
#[command(after_help = "Examples:\n  kubectl drift resume prod\n  kubectl drift resume --all")]
pub struct Resume {
    /// DriftPolicies that are paused or halted, also deleted ones. Where one is both, the pause stays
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
    Write::new(Purpose::Pause, target, Op::Merge(MergePatch::annotations(annotations.iter().cloned()).into()))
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
    let pause = ledger::Pause {
        by,
        reason: args.reason,
        at: Timestamp::from_second(Timestamp::now().as_second()).ok(),
        until: args.until,
    };
    let annotations = &[(names::PAUSED, Some(serde_json::to_string(&pause)?))];
    for policy in args.policies.iter().map(|name| find_policy(&session, name)).collect::<Result<Vec<_>>>()? {
        let target = Target::Policy(policy.meta.name.clone());
        annotate(&session, target.clone(), annotations).await?;
        output::say(&format!("{target} paused"))?;
        if let Some(warning) = governs_nothing(policy) {
            output::warning(&warning);
        }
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
        let writes = if gates.is_empty() { stops::copy_pause_to_pools(snapshot, Timestamp::now()) } else { gates };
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
    let names: Vec<_> = args.policies.iter().map(|given| given.rsplit('/').next().unwrap_or(given)).collect();
    let has_left = |name, stop| !stops::lift_kept(session.snapshot(), name, stop).is_empty();
    let find = |name| {
        find_policy(&session, name)
            .map(Some)
            .or_else(|error| (has_left(name, Stop::Halt) || has_left(name, Stop::Pause)).then_some(None).ok_or(error))
    };
    for (name, policy) in names.iter().zip(names.iter().map(|name| find(name)).collect::<Result<Vec<_>>>()?) {
        // Where both stand, the pause was somebody's own decision, and needs its own resume.
        let is_halted = policy.and_then(halt_of).is_some() || has_left(name, Stop::Halt);
        let (stop, target) = (if is_halted { Stop::Halt } else { Stop::Pause }, Target::Policy((*name).into()));
        if policy.is_some() {
            let annotations = [(names::RESUMED, Some(token.clone())), (names::PAUSED, None)];
            annotate(&session, target.clone(), &annotations[..if is_halted { 1 } else { 2 }]).await?;
        }
        if has_left(name, stop) {
            let lift = |session: &Session| {
                stops::lift_kept(session.snapshot(), name, stop)
                    .into_iter()
                    .map(|it| (session.sender(false), it))
                    .collect()
            };
            settle(connection, Some(NO_CLAIMS), "its pools may still be stopped", lift).await?;
        }
        output::say(&format!("{target} resumed"))?;
        match policy.and_then(|policy| policy.pause(Timestamp::now())) {
            _ if policy.is_some_and(|policy| policy.spec.paused) => {
                output::warning(&format!("{target} also has spec.paused, which only an edit of the policy lifts"));
            }
            Some(pause) if is_halted => output::warning(&format!(
                "the halt is lifted, and {target} remains paused {pause}; resume it again to lift that"
            )),
            None if is_halted && has_left(name, Stop::Pause) => {
                output::warning("the halt is lifted, and its pools remain paused; resume it again to lift that");
            }
            _ => {}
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
    } else if Stops::in_force(session.snapshot()).paused_by(Timestamp::now()).is_some() {
        output::warning("everything is still paused; `resume --all` lifts that");
    }
    Ok(())
}
