//! The claims and classes that `nodedrift try` makes. They are kept apart, so that no verdict, count or rollout has them.

use std::collections::BTreeMap;

use nodedrift_api::{
    Claim, ClassRef, Meta, Text,
    names::{self, karpenter},
};

/// How the name of everything that a trial makes begins.
pub const PREFIX: &str = "nodedrift-try-";

/// The label alone could have been copied to a real object, which would then be neither protected nor spared.
pub fn is_of_trial(meta: &Meta) -> bool {
    meta.name.starts_with(PREFIX)
        && meta.labels.has(names::TRIAL)
        && meta.labels.get(karpenter::POOL).is_none_or(str::is_empty)
}

#[derive(Clone, Debug, Default)]
pub struct Trials {
    pub claims: BTreeMap<Text, Claim>,
    pub classes: BTreeMap<ClassRef, Meta>,
}
