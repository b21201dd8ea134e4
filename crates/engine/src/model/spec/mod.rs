//! Comparing specs: what is hidden, what is the same though spelled differently, and what changed.

mod canonical;
mod diff;
mod harmless;
mod hashed;
mod redact;
mod schema;
mod seal;
mod spelling;

pub use canonical::{Rules, SpecHash};
pub use diff::Change;
pub use harmless::shown_name;
pub(crate) use redact::{has_hidden_key, is_digest, may_show, with_keys_hidden};
pub use redact::{hides_more_than_strings, redact, sensitive_strings};
pub use schema::Schema;
pub use seal::{Key, Seal, Values};
pub(crate) use seal::{blinded, hidden_in, keys_in, revealed};

/// The largest spec that we keep, as JSON, once its sensitive values are digests.
pub const MAX_BYTES: usize = 256 * 1024;
