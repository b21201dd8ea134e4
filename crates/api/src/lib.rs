//! Types only: nodedrift's own CRDs, and slim, lenient views of other projects' objects.

pub mod host;
pub mod policy;
