//! The types that everything else speaks in: our CRDs, what we store on other objects, and slim,
//! lenient views of other projects' objects. Nothing here decides anything.

pub mod agent;
pub mod change;
mod claim;
pub mod crds;
pub mod host;
pub mod ledger;
mod meta;
pub mod names;
mod node;
mod pod;
pub mod policy;
pub mod progress;
pub mod safeguards;
mod text;
mod untyped;
mod validation;
mod view;

pub use claim::{Claim, ClassRef, Condition, GroupKind, Requirement};
pub use meta::{Labels, Meta};
pub use node::{Fault, Node, Seconded, System};
pub use pod::{Ending, Pod};
pub use text::Text;
pub use untyped::{Manager, Untyped};
pub use view::{View, decode};
