//! Kubernetes versions, and when one that the API server reports starts to count.

use std::{cmp::Ordering, fmt, str::FromStr};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::version::Info;
use nodedrift_api::{Text, policy::Compare};

/// As in `v1.33 (emulated by v1.34.3)`, which our ConfigMap stores and which must parse again.
const EMULATED_BY: &str = " (emulated by ";

/// Three numbers, and the text that they came from. A vendor's suffix has no order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub numbers: (u64, u64, u64),
    text: Text,
    precision: Precision,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Precision {
    Patch,
    /// What an API server emulates has no patch number. Zero stands in for it.
    Minor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skew {
    None,
    /// Replacing such a node brings the same version back.
    AheadByPatch,
    Drift,
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text.strip_prefix('v').unwrap_or(text);
        let (core, precision) = match bare.split_once(EMULATED_BY) {
            Some((minor, _)) => (&*format!("{minor}.0"), Precision::Minor),
            None => (bare.split(['-', '+']).next().unwrap_or(bare), Precision::Patch),
        };
        let parsed = semver::Version::parse(core).map_err(|_| format!("{text:?} is not a version such as 1.34.3"))?;
        Ok(Self { numbers: (parsed.major, parsed.minor, parsed.patch), text: text.into(), precision })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Version {
    /// From an API server's `/version`. The skew policy goes by the version that it emulates, not by its binary's.
    pub fn of_server(info: &Info) -> Result<Self, String> {
        let binary: Self = info.git_version.parse()?;
        // Vendors append a `+`.
        let [major, minor] = [&info.emulation_major, &info.emulation_minor]
            .map(|number| number.as_deref().unwrap_or_default().trim_end_matches('+'));
        if major.is_empty() && minor.is_empty() {
            return Ok(binary);
        }
        let emulated: Self = format!("v{major}.{minor}{EMULATED_BY}{binary})").parse()?;
        Ok(if emulated.minor() < binary.minor() { emulated } else { binary })
    }

    /// Such a version names no release that could be installed.
    pub fn is_emulated(&self) -> bool {
        self.precision == Precision::Minor
    }

    /// Whether a kubelet of this version would be ahead of the API server.
    pub fn is_ahead_of(&self, server: &Self) -> bool {
        match server.precision {
            Precision::Patch => self.numbers > server.numbers,
            Precision::Minor => self.minor() > server.minor(),
        }
    }

    /// Whether a version that an image's name gives is a later minor one. One that is much later is the image's own.
    pub fn is_just_behind(&self, (major, minor): (u64, u64)) -> bool {
        major == self.numbers.0 && (1..=3).contains(&minor.saturating_sub(self.numbers.1))
    }

    pub fn minor(&self) -> (u64, u64) {
        (self.numbers.0, self.numbers.1)
    }

    /// Without `v` or suffix, as download URLs have it.
    pub fn plain(&self) -> String {
        format!("{}.{}.{}", self.numbers.0, self.numbers.1, self.numbers.2)
    }

    /// How this kubelet's version stands to the expected one.
    pub fn skew(&self, expected: &Self, compare: Compare) -> Skew {
        // EKS and GKE patch the control plane on their own schedule.
        let managed = || expected.text.contains("-eks-") || expected.text.contains("-gke.");
        match (self.numbers.cmp(&expected.numbers), compare) {
            _ if self.minor() != expected.minor() => Skew::Drift,
            _ if expected.is_emulated() => Skew::None,
            (Ordering::Equal, _) | (_, Compare::Minor) => Skew::None,
            (_, Compare::Auto) if managed() => Skew::None,
            (Ordering::Less, _) | (_, Compare::Exact) => Skew::Drift,
            (Ordering::Greater, _) => Skew::AheadByPatch,
        }
    }
}

/// The API server's version. Replicas disagree mid-upgrade, so a new one has to stay a while.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServerVersion {
    pub settled: Option<Version>,
    /// A different version that was seen since, while the answers have not been steady.
    pub contender: Option<Version>,
    /// Why the latest reading failed.
    pub error: Option<String>,
    steady: Option<(Version, Timestamp)>,
}

impl ServerVersion {
    pub fn settled(version: Version) -> Self {
        Self { settled: Some(version), ..Self::default() }
    }

    /// Takes a reading, and says whether verdicts may change because of it.
    pub fn observe(&mut self, reading: Result<Version, String>, now: Timestamp, settle: SignedDuration) -> bool {
        let before = (self.settled.clone(), self.contender.clone(), self.error.take());
        match reading {
            Err(cause) => (self.error, self.steady) = (Some(cause), None),
            Ok(version) => {
                let since = self.steady.take().filter(|(seen, _)| *seen == version).map_or(now, |(_, since)| since);
                if self.settled.is_none() || now.duration_since(since) >= settle {
                    (self.settled, self.contender) = (Some(version.clone()), None);
                } else if self.settled.as_ref() != Some(&version) {
                    self.contender = Some(version.clone());
                }
                self.steady = Some((version, since));
            }
        }
        before != (self.settled.clone(), self.contender.clone(), self.error.clone())
    }
}
