//! The patches that undo an edit or stop a bad image. They are only worked out here.

mod automatic;
mod image;
mod mark;
mod pin;
mod policy;
mod restore;
mod subject;
mod undo;

use serde_json::Value;

pub use automatic::automatic;
pub use mark::{in_git, write};
pub use subject::rollback;
pub use undo::{Refusal, Remedy, Rollback, Undo};

/// What the API server makes of a value and a merge patch.
pub fn patched(value: &Value, patch: &Value) -> Value {
    let mut value = value.clone();
    json_patch::merge(&mut value, patch);
    value
}
