//! Profiles: what we know about a kind of class, as data. The reference is made from the comments here.

mod defaults;
mod definition;
mod known;
mod launch;
mod stored;

pub use defaults::{ConditionalDefault, Defaults};
pub use definition::{Implied, Live, Profile, ProviderHashRule};
pub use known::Profiles;
pub use launch::{ImageFormat, ImageRule, ImageSelector, MatchRule, PublishedRule, VersionRule};
