//! The small languages of Kubernetes objects.

mod duration;
mod path;
mod quantity;
pub mod requirement;
mod selector;
pub mod version;
mod window;

pub use duration::{human, parse_duration};
pub use path::{FieldPath, PathError, Segment};
pub use quantity::Quantity;
pub use selector::Selector;
pub use version::Version;
pub use window::Window;
