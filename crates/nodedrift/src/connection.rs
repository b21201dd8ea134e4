//! kubectl's flags for reaching a cluster.

use std::path::PathBuf;

use anyhow::{Context, Result};
use http::header::{HeaderValue, USER_AGENT};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, global = true)]
    context: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    pub impersonate: Option<String>,
    /// The controller's namespace [default: found by commands; the pod's or the context's for the controller]
    #[arg(long, short, global = true, env = "NODEDRIFT_NAMESPACE")]
    pub namespace: Option<String>,
}

impl Connection {
    pub async fn config(&self) -> Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match &self.kubeconfig {
            Some(path) => {
                Config::from_custom_kubeconfig(
                    Kubeconfig::read_from(path).map_err(|error| unreadable(&error))?,
                    &options,
                )
                .await?
            }
            // A kubeconfig that is named but broken must not fall back to a pod's identity.
            None if self.context.is_some() || std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty()) => {
                Config::from_kubeconfig(&options).await.map_err(|error| unreadable(&error))?
            }
            None => Config::infer()
                .await
                .map_err(|_| anyhow::anyhow!("no usable ~/.kube/config, and not in a pod; pass --kubeconfig"))?,
        };
        if self.impersonate.is_some() {
            config.auth_info.impersonate.clone_from(&self.impersonate);
        }
        config.headers.push((USER_AGENT, HeaderValue::from_static(concat!("nodedrift/", env!("CARGO_PKG_VERSION")))));
        Ok(config)
    }

    pub async fn client(&self) -> Result<Client> {
        Client::try_from(self.config().await?).context("cannot set up the connection")
    }
}

/// Only the first line: the parser goes on to quote the file, credentials and all.
fn unreadable(error: &kube::config::KubeconfigError) -> anyhow::Error {
    anyhow::anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}
