//! The small languages of Kubernetes objects. Nothing here knows what a claim or a class is.

pub(crate) mod digest;
mod duration;
mod missing;
mod needs;
mod path;
mod quantity;
mod reason;
pub mod requirement;
mod selector;
mod sensitive;
mod side;
mod support;
mod text;
pub mod version;
mod window;

pub use duration::{human, parse_duration};
pub use needs::{Needs, Taint};
pub use path::{FieldPath, PathError, Segment};
pub use quantity::Quantity;
pub use selector::Selector;
pub use support::Support;
pub use version::Version;
pub use window::Window;

pub use missing::{MissingInput, MissingKind, MissingReason};
pub use sensitive::Sensitive;
pub use side::{ABSENT, Side};
pub(crate) use text::{MAX_VALUE, clip, to_text};
pub use text::{count, first_of, some_of};
pub use version::{ServerVersion, Skew};

pub use reason::Reason;
