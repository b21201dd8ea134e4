//! The controller: observe, decide, act.
//!
//! One task owns the index and makes every decision through the engine. Everything that waits on the
//! network runs beside it and reports back, so nothing here is shared but the metrics.

mod act;
mod config;
mod decide;
mod http;
mod key;
mod leadership;
mod metrics;
mod observe;
mod run;

pub use act::queue::{FairQueue, next_planned};
pub use config::Config;
pub use run::{StartError, run};
