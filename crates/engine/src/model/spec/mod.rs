//! Comparing specs: what is hidden, what is the same though spelled differently, and what changed.

mod canonical;
mod diff;
mod harmless;
mod redact;
mod schema;
mod spelling;

pub use canonical::Rules;
pub use diff::Change;
pub(crate) use diff::{alike, is_same_text};
pub use harmless::shown_name;
pub(crate) use redact::{has_hidden_key, is_digest, may_show, to_digest, with_keys_hidden};
pub use redact::{hides_more_than_strings, redact, sensitive_strings};
pub use schema::Schema;

/// The largest spec that we keep, as JSON, once its sensitive values are digests.
pub const MAX_BYTES: usize = 256 * 1024;
