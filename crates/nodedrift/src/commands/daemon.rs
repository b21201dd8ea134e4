//! The two commands that keep running.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use clap::{ArgAction, builder::BoolishValueParser};
use nodedrift_cluster::lean_client;
use nodedrift_controller::Config;
use nodedrift_engine::model::profile::{Profile, Profiles};
use nodedrift_http::{Credentials, Prometheus};

use crate::{arguments::duration, clouds::CloudArgs, connection::Connection, logging::Logging, manifests, signals};

#[derive(clap::Args)]
#[command(after_help = "Cloud access is off until AZURE_* variables or HCLOUD_TOKEN are set.

Example:
  nodedrift controller --dry-run --listen 127.0.0.1:8080   log what it would write")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag of its own")]
pub struct Controller {
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, env = "NODEDRIFT_LISTEN", default_value = ":8080", value_parser = address)]
    listen: SocketAddr,
    /// Write only while holding the Lease
    #[arg(long, env = "NODEDRIFT_LEADER_ELECT", default_value = "true", default_missing_value = "true", num_args = 0..=1, action = ArgAction::Set, value_parser = BoolishValueParser::new(), value_name = "true|false")]
    leader_elect: bool,
    /// Write nothing, and log what would be written
    #[arg(long, env = "NODEDRIFT_DRY_RUN", value_parser = BoolishValueParser::new())]
    dry_run: bool,
    /// Cordon, drain and repair hosts that run the agent
    #[arg(long, env = "NODEDRIFT_IN_PLACE_REPAIR", value_parser = BoolishValueParser::new())]
    in_place_repair: bool,
    /// Patch classes and pools for policies that have rollout.onFailure: Rollback
    #[arg(long, env = "NODEDRIFT_ROLLBACK", value_parser = BoolishValueParser::new())]
    rollback: bool,
    /// How often to read the API server's version
    #[arg(long, env = "NODEDRIFT_VERSION_POLL", default_value = "10s", value_parser = period)]
    version_poll: Duration,
    /// How long a new version must be steady before it counts
    #[arg(long, env = "NODEDRIFT_VERSION_SETTLE", default_value = "30s", value_parser = duration)]
    version_settle: Duration,
    /// How often to read each cloud list
    #[arg(long, env = "NODEDRIFT_CLOUD_POLL", default_value = "5m", value_parser = period)]
    cloud_poll: Duration,
    /// How long an input may be gone before a condition says so
    #[arg(long, env = "NODEDRIFT_INPUT_GRACE", default_value = "30s", value_parser = duration)]
    input_grace: Duration,
    /// A directory of profiles that add or replace kinds
    #[arg(long, env = "NODEDRIFT_PROFILES", value_name = "DIR")]
    profiles: Option<PathBuf>,
    #[command(flatten)]
    clouds: CloudArgs,
    #[command(flatten)]
    prometheus: PrometheusArgs,
    #[command(flatten)]
    logging: Logging,
}

#[derive(clap::Args)]
#[command(
    after_help = "Before a host is drained, and with --check, the agent checks the version, the running kubelet, its commands, the room on disk, the download's checksum, the settings and swap. It also has the new kubelet read the running one's flags and configuration. That cannot find what a kubelet learns only later, such as a container runtime that is too old: the rollback covers that.

Example:\n  nodedrift agent --config /etc/nodedrift/agent.yaml --check"
)]
pub struct Agent {
    /// The agent's configuration
    #[arg(long, env = "NODEDRIFT_CONFIG", default_value = "/etc/nodedrift/agent.yaml", value_name = "FILE")]
    config: PathBuf,
    /// Check the configuration, and that this host could be repaired, and exit
    #[arg(long)]
    check: bool,
    /// The kubelet version to check for [default: the one asked for, or the API server's]
    #[arg(long, requires = "check", value_name = "VERSION")]
    kubernetes_version: Option<nodedrift_engine::value::Version>,
    #[command(flatten)]
    logging: Logging,
}

#[derive(clap::Args)]
struct PrometheusArgs {
    /// The Prometheus that answers the policies' health queries
    // Not a `Url`: clap repeats a value that it cannot parse, and this one may hold a password.
    #[arg(
        id = "prometheus-url",
        long = "prometheus-url",
        env = "NODEDRIFT_PROMETHEUS_URL",
        hide_env_values = true,
        value_name = "URL"
    )]
    url: Option<String>,
    /// A file with its bearer token, read for each request
    #[arg(
        long = "prometheus-token-file",
        env = "NODEDRIFT_PROMETHEUS_TOKEN_FILE",
        requires = "prometheus-url",
        value_name = "FILE"
    )]
    token_file: Option<PathBuf>,
    /// A directory with a file for each header to send it, read for each request
    #[arg(
        long = "prometheus-headers-dir",
        env = "NODEDRIFT_PROMETHEUS_HEADERS_DIR",
        requires = "prometheus-url",
        value_name = "DIR"
    )]
    headers_dir: Option<PathBuf>,
    /// The PEM certificates to trust for it [default: the system's]
    #[arg(
        long = "prometheus-ca-file",
        env = "NODEDRIFT_PROMETHEUS_CA_FILE",
        requires = "prometheus-url",
        value_name = "FILE"
    )]
    ca_file: Option<PathBuf>,
}

impl PrometheusArgs {
    fn client(self) -> Result<Option<Prometheus>> {
        let credentials = Credentials { token_file: self.token_file, headers_dir: self.headers_dir };
        let client = self.url.map(|url| Prometheus::new(&url, credentials, self.ca_file.as_deref()));
        client.transpose().map_err(|cause| anyhow!(cause))
    }
}

fn period(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|period| *period >= Duration::from_millis(10))
        .ok_or_else(|| "must be at least 10ms".to_owned())
}

/// Also in Go's form, `:8080`, for every address of both IP families.
fn address(text: &str) -> Result<SocketAddr, String> {
    let full = if text.starts_with(':') { format!("[::]{text}") } else { text.replace("localhost:", "127.0.0.1:") };
    full.parse().map_err(|_| "must be an address and a port, such as 0.0.0.0:8080".to_owned())
}

fn load_profiles(directory: &Path) -> Result<Vec<Profile>> {
    let mut profiles = BTreeMap::new();
    for file in manifests::files_in(directory, &["yaml", "yml", "json"], false)? {
        let text = manifests::read_text(&file).and_then(|text| Profile::parse(&text).map_err(|cause| anyhow!(cause)));
        let profile = text.with_context(|| format!("profile {}", file.display()))?;
        if let Some((other, profile)) = profiles.insert(profile.group_kind(), (file.clone(), profile)) {
            bail!("profiles {} and {} are both for {}", other.display(), file.display(), profile.group_kind());
        }
    }
    Ok(profiles.into_values().map(|(_, profile)| profile).collect())
}

pub async fn controller(args: Controller, connection: &Connection) -> Result<()> {
    let profiles = Profiles::with(args.profiles.as_deref().map(load_profiles).transpose()?.unwrap_or_default());
    let readers = args.clouds.readers()?;
    let prometheus = args.prometheus.client()?;
    let cluster = connection.config().await?;
    let config = Config {
        namespace: connection.namespace.clone().unwrap_or_else(|| cluster.default_namespace.clone()),
        // A restarted container must not take its predecessor's lease for its own.
        identity: format!("{}_{:08x}", rustix::system::uname().nodename().to_string_lossy(), fastrand::u32(..)),
        listen: args.listen,
        leader_elect: args.leader_elect,
        dry_run: args.dry_run,
        in_place_repair: args.in_place_repair,
        rollback: args.rollback,
        version_poll: args.version_poll,
        version_settle: args.version_settle,
        cloud_poll: args.cloud_poll,
        input_grace: args.input_grace,
        profiles,
        readers,
        prometheus,
    };
    args.logging.start()?;
    Ok(nodedrift_controller::run(lean_client(cluster)?, config, signals::stop_on_signal()?).await?)
}

pub async fn agent(args: Agent) -> Result<()> {
    let config = manifests::read_text(&args.config).and_then(|text| Ok(nodedrift_agent::Config::parse(&text)?));
    let config = config.with_context(|| args.config.display().to_string())?;
    args.logging.start()?;
    if args.check {
        crate::output::say(&format!("{} is valid", args.config.display()))?;
        let checked = Box::pin(nodedrift_agent::check::run(&config, args.kubernetes_version)).await;
        return crate::output::say(&checked.context("this host is not ready")?.to_string());
    }
    Ok(Box::pin(nodedrift_agent::run(config, signals::stop_on_signal()?)).await?)
}
