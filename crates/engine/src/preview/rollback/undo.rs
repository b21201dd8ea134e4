//! What a rollback consists of, and why there may be none.

use nodedrift_api::{ClassRef, Text};

use crate::{
    report::{history::FieldChange, subject::NotFound},
    value::Sensitive,
};

#[derive(Debug, Default)]
pub struct Rollback {
    /// One for each object to patch. There is none if the change has been undone already.
    pub undos: Vec<Undo>,
    /// What the patches do not do.
    pub notes: Vec<String>,
    /// The policies whose nodes it concerns, and those of them to resume afterwards.
    pub policies: Vec<Text>,
    pub halted: Vec<Text>,
}

/// The patch that turns one object back.
#[derive(Debug)]
pub struct Undo {
    /// A class, a pool or a policy.
    pub object: ClassRef,
    /// A JSON merge patch of the whole object. It holds sensitive values only if the snapshot has our Secret.
    pub patch: Sensitive,
    pub remedy: Remedy,
}

#[derive(Debug)]
pub enum Remedy {
    Restore { revision: Text, changes: Vec<FieldChange> },
    Pin { image: String },
    Deny { images: Vec<String> },
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    NotFound(#[from] NotFound),
    #[error("{class} has no revision {given:?}; its revisions are {choices}")]
    UnknownRevision { class: ClassRef, given: String, choices: String },
    #[error("no earlier revision of {0} is kept")]
    NoEarlierRevision(ClassRef),
    #[error("{class} is at revision {revision} already")]
    AlreadyThere { class: ClassRef, revision: Text },
    #[error("revision {revision} was read as {then} and {class} is now read as {now}, so its fields may have moved")]
    OtherApiVersion { class: ClassRef, revision: Text, then: Text, now: Text },
    #[error(
        "cannot restore {fields} of {class}: revision {revision} holds only a digest of each sensitive value. \
         {advice}. The revision differs in: {changes}"
    )]
    Sensitive { class: ClassRef, revision: Text, fields: String, changes: String, advice: &'static str },
    #[error("--to needs a class or a pool, as KIND/NAME; a policy has no revisions")]
    RevisionOfPolicy,
    #[error(
        "no node of DriftPolicy/{policy} is still drifted, so none shows what to go back to; \
         name the class or pool instead. Its nodes use {choices}"
    )]
    NothingDrifted { policy: Text, choices: String },
    #[error("no patch turns DriftPolicy/{policy} back: {causes}")]
    NoRemedy { policy: Text, causes: String },
}

pub(super) const NO_VERSION_ROLLBACK: &str = "Kubernetes version drift cannot be rolled back";
