//! Profiles: what we know about a kind of class, as data. docs/profiles.md describes the format.

mod defaults;
mod definition;
mod known;
mod launch;
mod stored;

pub use defaults::{ConditionalDefault, Defaults};
pub use definition::{Implied, Live, Profile, ProviderHashRule};
pub use known::Profiles;
pub use launch::{ImageFormat, ImageRule, ImageSelector, MatchRule, PublishedRule, VersionRule};
