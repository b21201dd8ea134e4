//! Holds the workloads that a node ran to being as healthy afterwards as before.

mod recovery;
mod review;
mod watch;

pub(super) use recovery::{Recovery, crashing_daemon, is_excused, recovery};
pub(super) use review::{review, trouble};
pub(super) use watch::{ask_for_censuses, baselines, bytes, release, watch};
