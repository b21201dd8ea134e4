//! The real cloud clients against simulators. These also run against the real CRDs.

mod azure;
pub mod hetzner;
