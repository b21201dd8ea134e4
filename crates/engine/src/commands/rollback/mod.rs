//! The patches that undo an edit or stop a bad image. They are only worked out here.

mod automatic;
mod image;
mod mark;
mod pin;
mod policy;
mod restore;
mod step;
mod subject;

use serde_json::Value;

pub use automatic::automatic;
pub use mark::{in_git, write};
pub use step::{Refusal, Remedy, Rollback, Step};
pub use subject::rollback;

/// What the API server makes of a value and a merge patch.
pub fn patched(value: &Value, patch: &Value) -> Value {
    let mut value = value.clone();
    json_patch::merge(&mut value, patch);
    value
}
