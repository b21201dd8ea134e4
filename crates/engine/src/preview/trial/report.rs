//! What a trial found, as `-o json` prints it. Keys may be added, and never changed.

use std::fmt;

use serde::{Serialize, Serializer};

use super::workloads::LeftOut;

/// The worst is last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
pub enum Outcome {
    Passed,
    Inconclusive,
    Failed,
}

/// What is put to the test. A workload goes by `namespace/Kind/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// The rights, and whatever else comes before anything is made.
    Setup,
    Class,
    Node,
    /// Whether the node takes the workloads that one like it runs today.
    Scheduling,
    DaemonSet(String),
    Copy(String),
    Probe(String),
}

/// The name of its check.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Setup => f.write_str("setup"),
            Self::Class => f.write_str("class"),
            Self::Node => f.write_str("node"),
            Self::Scheduling => f.write_str("scheduling"),
            Self::DaemonSet(_) => f.write_str("daemonsets"),
            Self::Copy(_) => f.write_str("copies"),
            Self::Probe(name) => write!(f, "probe/{name}"),
        }
    }
}

/// Why a stage did not pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It does not work. Whether the edit is to blame is still open.
    Fault {
        subject: Subject,
        cause: String,
        log: Vec<String>,
    },
    Unknown {
        subject: Subject,
        cause: String,
    },
}

impl Subject {
    pub fn workload(&self) -> Option<&str> {
        if let Self::DaemonSet(title) | Self::Copy(title) = self { Some(title) } else { None }
    }

    pub fn fault(&self, cause: impl fmt::Display) -> Stop {
        Stop::Fault { subject: self.clone(), cause: cause.to_string(), log: Vec::new() }
    }

    pub fn unknown(&self, cause: impl fmt::Display) -> Stop {
        Stop::Unknown { subject: self.clone(), cause: cause.to_string() }
    }

    pub fn passed(&self, message: String) -> Check {
        Check { name: self.to_string(), result: Outcome::Passed, message, log: Vec::new() }
    }
}

impl Stop {
    /// `today` is how the same went without the edit. It is `None` for a new pool, which is all edit.
    pub fn blame(self, today: Option<Result<(), Self>>) -> Check {
        let (subject, cause, log) = match self {
            Self::Fault { subject, cause, log } => (subject, cause, log),
            Self::Unknown { subject, cause } => {
                return Check { result: Outcome::Inconclusive, ..subject.passed(cause) };
            }
        };
        let (result, message) = match today {
            None => (Outcome::Failed, cause),
            Some(Ok(())) => (Outcome::Failed, format!("{cause}; it works with today's spec")),
            Some(Err(Self::Fault { subject: same, .. })) if same == subject => {
                (Outcome::Inconclusive, format!("{cause}; it fails with today's spec too"))
            }
            Some(Err(Self::Fault { cause: why, .. } | Self::Unknown { cause: why, .. })) => {
                (Outcome::Inconclusive, format!("{cause}; today's spec could not be tried: {why}"))
            }
        };
        Check { name: subject.to_string(), result, message, log }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    /// `setup`, `class`, `node`, `scheduling`, `daemonsets`, `copies` or `probe/NAME`.
    pub name: String,
    /// `Passed`, `Failed` or `Inconclusive`.
    pub result: Outcome,
    /// What was seen.
    pub message: String,
    /// The last lines of a failed probe's log.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
}

/// The trial of one pool.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    /// Its name.
    pub pool: String,
    /// The worst of its checks.
    pub result: Outcome,
    /// Those that came to an end.
    pub checks: Vec<Check>,
    /// The workloads that did not run, each as `{workload, reason}`.
    #[serde(serialize_with = "as_list")]
    pub left_out: LeftOut,
    /// What else is worth knowing, such as what is still being deleted.
    pub notes: Vec<String>,
}

fn as_list<S: Serializer>(left_out: &LeftOut, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(left_out.iter().map(|(name, why)| serde_json::json!({"workload": name, "reason": why})))
}

/// Where nothing was tried, nothing is known.
pub fn worst(results: impl Iterator<Item = Outcome>) -> Outcome {
    results.max().unwrap_or(Outcome::Inconclusive)
}
