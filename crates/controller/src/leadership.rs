//! Leader election on two Leases. A replica holds its install's, and then holds the cluster's in that install's name,
//! so that its successor carries on. Only one that holds both acts.
//!
//! No clocks are compared across machines: a standby takes over once it has itself seen a Lease
//! unchanged for its duration, and a leader stops at least [`MARGIN`] before that can happen.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, Client, api::PostParams, core::ObjectMeta};
use nodedrift_api::names;
use nodedrift_cluster::{CLUSTER_LEASE, CLUSTER_LEASE_NAMESPACE, Error, LEASE_SECONDS, holder, within};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::config::Config;

const DURATION: Duration = Duration::from_secs(LEASE_SECONDS as u64);
/// A dead leader's successor must first outwait the install's Lease, and should still come before another install.
const CLUSTER_DURATION: Duration = DURATION.saturating_mul(3);
const MARGIN: Duration = Duration::from_secs(5);
const RENEW: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(3);

/// Whether this replica may write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Leadership {
    #[default]
    None,
    Until(Instant),
    /// A dry run writes nothing, so it is in nobody's way.
    Forever,
}

impl Leadership {
    pub fn is_running(self) -> bool {
        match self {
            Self::None => false,
            Self::Until(deadline) => Instant::now() < deadline,
            Self::Forever => true,
        }
    }
}

/// What came of an install's bid for the cluster's Lease. Unless it acts, it writes only its own ConfigMap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    #[default]
    Waits,
    Acts,
    /// For the install in this namespace.
    StandsBy(String),
    /// The API server's answer.
    Refused(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Term {
    pub leadership: Leadership,
    pub role: Role,
}

pub(crate) struct Elector {
    /// `None` if this is the install's only replica.
    install: Option<Seat>,
    cluster: Seat,
}

impl Elector {
    pub fn new(client: &Client, config: &Config) -> Self {
        let seat = |namespace, name, identity: &str, duration| Seat {
            api: Api::namespaced(client.clone(), namespace),
            name,
            identity: identity.to_owned(),
            duration,
            seen: None,
            is_renewed: false,
        };
        Self {
            install: config.leader_elect.then(|| seat(&config.namespace, names::NODEDRIFT, &config.identity, DURATION)),
            cluster: seat(CLUSTER_LEASE_NAMESPACE, CLUSTER_LEASE, &config.namespace, CLUSTER_DURATION),
        }
    }

    /// Campaigns until `resign`, and then makes way.
    pub async fn run(mut self, terms: watch::Sender<Term>, resign: CancellationToken) {
        while !resign.is_cancelled() {
            let pause = match self.campaign().await {
                Ok(term) => {
                    let pause = if term.role == Role::Acts { RENEW } else { POLL };
                    terms.send_if_modified(|old| std::mem::replace(old, term) != *old);
                    pause
                }
                Err(error) => {
                    if error.code() != Some(409) {
                        warn!(%error, "cannot take or renew the Lease");
                    }
                    // What keeps us from the API server may keep the acting install from renewing.
                    self.cluster.seen.iter_mut().for_each(|(_, since)| *since = Instant::now());
                    POLL
                }
            };
            resign.run_until_cancelled(sleep(pause)).await;
        }
        if terms.send_replace(Term::default()).role == Role::Acts {
            // Time enough for another replica of ours to carry on.
            self.cluster.leave(|spec| spec.lease_duration_seconds = Some(LEASE_SECONDS.into())).await;
        }
        if let Some(install) = &mut self.install {
            install.leave(|spec| spec.holder_identity = None).await;
        }
    }

    async fn campaign(&mut self) -> Result<Term, Error> {
        // Counted from before the requests, so that the deadline is never later than others think.
        let leadership = Leadership::Until(Instant::now() + DURATION.saturating_sub(MARGIN));
        if let Some(install) = &mut self.install
            && install.take().await? != Role::Acts
        {
            return Ok(Term::default());
        }
        let role = match self.cluster.take().await {
            Err(error) if error.code() == Some(403) => Role::Refused(error.to_string()),
            role => role?,
        };
        Ok(Term { leadership, role })
    }
}

/// One Lease, and our bid for it.
struct Seat {
    api: Api<Lease>,
    name: &'static str,
    identity: String,
    duration: Duration,
    /// The Lease as we last saw it, and when we first saw it so.
    seen: Option<(Lease, Instant)>,
    /// We have seen it change, so it is not merely left over.
    is_renewed: bool,
}

impl Seat {
    async fn leave(&mut self, edit: impl FnOnce(&mut LeaseSpec)) {
        if let Some((mut lease, _)) = self.seen.take().filter(|(lease, _)| holder(lease) == Some(&self.identity)) {
            edit(lease.spec.get_or_insert_default());
            if let Err(error) = within(TIMEOUT, self.api.replace(self.name, &PostParams::default(), &lease)).await {
                warn!(%error, "cannot free the Lease; a standby takes it once it expires");
            }
        }
    }

    /// Who else holds it. A Lease that somebody deleted still runs until it would have expired.
    fn rival(&self) -> Option<&str> {
        let (lease, since) = self.seen.as_ref()?;
        let seconds = lease.spec.as_ref()?.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
        let duration = seconds.map_or(self.duration, Duration::from_secs).clamp(DURATION, self.duration);
        holder(lease).filter(|holder| *holder != self.identity && since.elapsed() < duration)
    }

    async fn take(&mut self) -> Result<Role, Error> {
        let found = within(TIMEOUT, self.api.get_opt(self.name)).await?;
        let version = |lease: &Lease| lease.metadata.resource_version.clone();
        if let Some(lease) =
            found.as_ref().filter(|lease| self.seen.as_ref().is_none_or(|(old, _)| version(old) != version(lease)))
        {
            self.is_renewed = self.seen.replace((lease.clone(), Instant::now())).is_some();
        }
        if let Some(rival) = self.rival() {
            return Ok(if self.is_renewed { Role::StandsBy(rival.to_owned()) } else { Role::Waits });
        }

        let now = MicroTime(Timestamp::now());
        let exists = found.is_some();
        let mut lease = found.unwrap_or_else(|| Lease {
            metadata: ObjectMeta { name: Some(self.name.to_owned()), ..ObjectMeta::default() },
            spec: None,
        });
        let is_ours = holder(&lease) == Some(&self.identity);
        let old = lease.spec.take().unwrap_or_default();
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: self.duration.as_secs().try_into().ok(),
            acquire_time: if is_ours && old.acquire_time.is_some() { old.acquire_time } else { Some(now.clone()) },
            renew_time: Some(now),
            lease_transitions: Some(old.lease_transitions.map_or(0, |count| count.saturating_add((!is_ours).into()))),
            ..LeaseSpec::default()
        });
        let params = PostParams::default();
        let stored = if exists {
            within(TIMEOUT, self.api.replace(self.name, &params, &lease)).await?
        } else {
            within(TIMEOUT, self.api.create(&params, &lease)).await?
        };
        self.seen = Some((stored, Instant::now()));
        Ok(Role::Acts)
    }
}
