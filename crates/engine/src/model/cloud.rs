//! What the checks ask of a cloud, and what its reader answers. It is always a list, never one machine.

use std::{collections::HashMap, fmt, time::Duration};

use jiff::Timestamp;
use nodedrift_api::{Claim, Labels, Text};

use super::image::{Definition, GalleryVersion, is_name};
use crate::value::{MissingInput, MissingKind, MissingReason};

/// The most pages that a reader follows for one list.
pub const MAX_PAGES: usize = 500;
/// The largest page that a reader takes.
pub const MAX_PAGE_BYTES: usize = 16 << 20;

/// What the engine must know of a cloud. Each cloud's crate defines one.
#[derive(Debug)]
pub struct Cloud {
    /// In metrics, logs and our ConfigMap.
    pub name: &'static str,
    /// Of its machines' provider IDs, in lower case.
    pub scheme: &'static str,
    /// Whether it lists the versions of gallery images.
    pub has_galleries: bool,
    /// How long after a machine's launch a list may still lack it.
    pub list_lag: Duration,
    /// Where the machine with this provider ID, in lower case, is listed.
    pub locate: fn(&str) -> Location,
    /// Names the machines of a scope in a message.
    pub describe: fn(&MachineScope) -> String,
}

impl PartialEq for Cloud {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Cloud {}

impl std::hash::Hash for Cloud {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// Under this key, in the list of this scope.
    Listed(MachineScope, Text),
    /// The cloud does not list such machines, as with an Arc host or a dedicated server.
    Unlisted,
    Malformed,
}

/// The machines that one list holds. A cloud leaves empty what it does not need.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct MachineScope {
    /// Such as a subscription.
    pub account: Text,
    /// Such as a resource group.
    pub group: Text,
    /// Such as a scale set.
    pub set: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    pub cloud: &'static Cloud,
    pub subject: Subject,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Machines(MachineScope),
    /// An empty account means the credential's own.
    Releases {
        definition: Definition,
        account: Text,
        region: Text,
    },
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.subject {
            Subject::Machines(scope) => f.write_str(&(self.cloud.describe)(scope)),
            Subject::Releases { definition, region, .. } => write!(f, "the versions of {definition} in {region}"),
        }
    }
}

/// A cloud's own account of one machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Machine {
    /// Empty if the cloud does not say.
    pub image: Text,
    pub location: Text,
    pub server: Option<Box<Server>>,
}

/// What only Hetzner's checks look at.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Server {
    pub server_type: Text,
    pub networks: Vec<i64>,
    pub firewalls: Vec<i64>,
    pub labels: Labels,
}

/// A gallery image version, as seen from one region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Release {
    pub version: GalleryVersion,
    pub published: Option<Timestamp>,
    /// Provisioned, in the region, and not excluded from latest.
    pub usable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Listing {
    /// By the last part of their ID, in lower case.
    Machines(HashMap<Text, Machine>),
    Releases(Vec<Release>),
}

/// Why a list could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Failure {
    /// The same for the same trouble: no request ID and no time.
    pub cause: String,
    pub kind: FailureKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The cloud does not take our token.
    Unauthorized,
    /// The cloud asked us to stay away for this long.
    Throttled(Duration),
    Other,
}

impl Failure {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), kind: FailureKind::Other }
    }

    pub fn too_many_pages() -> Self {
        Self::new(format!("the list has over {MAX_PAGES} pages"))
    }

    pub fn not_a_page() -> Self {
        Self::new("the answer is not a page of the list")
    }

    /// From an HTTP status and the cloud's own error code, which is kept only if it looks like one.
    pub fn http(status: u16, code: Option<&str>, retry_after: Option<Duration>) -> Self {
        let code = code.filter(|code| code.len() <= 64 && is_name(code)).map(|code| format!(" {code}"));
        let kind = match status {
            401 => FailureKind::Unauthorized,
            429 => FailureKind::Throttled(retry_after.unwrap_or(Duration::from_secs(30)).min(Duration::from_hours(1))),
            _ => FailureKind::Other,
        };
        Self { cause: format!("HTTP {status}{}", code.unwrap_or_default()), kind }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    /// When the first page was asked for.
    pub at: Timestamp,
    pub result: Result<Listing, String>,
}

impl Reading {
    /// Whether the checks of a claim can tell this reading of a list from the one before.
    pub fn is_news(&self, before: &Self, cloud: &Cloud, claim: &Claim) -> bool {
        // They go by whether a list is later than the launch.
        if before.at.min(self.at).as_second() <= claim.launched_at().as_second() {
            return true;
        }
        match (&self.result, &before.result, (cloud.locate)(&claim.provider_id.to_lowercase())) {
            (Ok(Listing::Machines(now)), Ok(Listing::Machines(before)), Location::Listed(_, key)) => {
                // The longer a machine is missing, the more that means.
                now.get(&key).is_none_or(|machine| before.get(&key) != Some(machine))
            }
            (now, before, _) => now != before,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Here,
    /// The controller reads this cloud and we do not, so its word stands.
    Elsewhere,
}

#[derive(Clone, Debug, Default)]
pub struct Clouds {
    /// A cloud that is not in here is not read at all.
    pub access: Vec<(&'static Cloud, Access)>,
    /// For nodes that do not say where they are.
    pub default_region: Option<Text>,
    pub readings: HashMap<Query, Reading>,
}

impl Clouds {
    pub(crate) fn access_to(&self, cloud: &Cloud) -> Option<Access> {
        self.access.iter().find(|(known, _)| *known == cloud).map(|(_, access)| *access)
    }

    /// The machine's cloud, if that is read.
    pub fn of_machine(&self, provider_id: &str) -> Option<&'static Cloud> {
        let (scheme, _) = provider_id.split_once(':')?;
        self.access.iter().map(|(cloud, _)| *cloud).find(|cloud| scheme.eq_ignore_ascii_case(cloud.scheme))
    }

    /// The cloud in which galleries are listed, if that is read.
    pub(crate) fn of_galleries(&self) -> Option<&'static Cloud> {
        self.access.iter().map(|(cloud, _)| *cloud).find(|cloud| cloud.has_galleries)
    }

    pub(crate) fn listing(&self, query: &Query) -> Result<(&Listing, Timestamp), MissingInput> {
        let missing = |cause: &str, kind| {
            MissingInput::new(MissingReason::CloudUnavailable, format!("cannot list {query}: {cause}")).of_kind(kind)
        };
        match (self.access_to(query.cloud), self.readings.get(query)) {
            (Some(Access::Elsewhere), _) => Err(missing("only the controller has cloud access", MissingKind::Deferred)),
            (_, None) => Err(missing("no answer yet", MissingKind::Pending)),
            (_, Some(Reading { result: Err(cause), .. })) => Err(missing(cause, MissingKind::Missing)),
            (_, Some(Reading { result: Ok(listing), at })) => Ok((listing, *at)),
        }
    }
}
