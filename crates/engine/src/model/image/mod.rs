//! Image IDs in every shape, and the lists of them that classes publish.

mod id;
mod name;
mod published;

pub use id::is_name;
pub use id::{Definition, Gallery, GalleryVersion, ImageId};
pub use name::kubernetes_in;
pub use published::{Offer, Published};
