//! An input that a check lacks. It never creates a finding, and never clears one.

use std::fmt;

use nodedrift_api::Text;

use super::text::{MAX_VALUE, clip};

/// An input that a check lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MissingInput {
    pub reason: MissingReason,
    /// Holds no clock time and no counter: it goes into every condition concerned.
    pub detail: Text,
    pub kind: MissingKind,
}

/// How a missing input bears on what the check said before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MissingKind {
    /// Earlier findings stay, and it is reported once it has outlasted the grace period.
    Missing,
    /// As `Missing`, but the trouble is with our own reading, so it does not replace another reason sooner.
    Outage,
    /// As `Outage`: the first reading is under way.
    Pending,
    /// What the check said before stands for as long as this lasts.
    Deferred,
    /// Every input is there and shows no drift, but cannot rule it out. What the check said before does not stand.
    Baseline,
}

impl MissingInput {
    pub fn new(reason: MissingReason, detail: impl fmt::Display) -> Self {
        Self { reason, detail: clip(&detail.to_string(), MAX_VALUE).into(), kind: MissingKind::Missing }
    }

    #[must_use]
    pub fn of_kind(self, kind: MissingKind) -> Self {
        Self { kind, ..self }
    }
}

/// Spelled in conditions as it is here. The reference is made from these comments, and `message` says what to do.
#[derive(Clone, Debug, PartialEq, Eq, strum::AsRefStr, strum::Display, strum::EnumMessage, strum::EnumString)]
pub enum MissingReason {
    /// Nothing tells what the class or the pool said at the launch. This is common for nodes that are older than the
    /// installation.
    #[strum(message = "run `nodedrift accept` if the node is as it should be, or else `nodedrift mark`")]
    BaselineUnknown,
    /// The class names an Azure gallery but no version, and nodedrift cannot read Azure.
    #[strum(message = "give nodedrift access to Azure, or name a version in the class")]
    CloudNotConfigured,
    /// A request to the cloud failed, or its list was last read before the launch. A list may have 500 pages, each of
    /// 16 MiB and 30 seconds.
    #[strum(message = "for HTTP 401 check the credential, for 403 its role, and for 429 raise the chart's \
            `controller.cloudPoll`")]
    CloudUnavailable,
    /// The gallery has no usable version.
    #[strum(message = "publish the image in the node's region")]
    GalleryEmpty,
    /// The gallery lists neither the running version nor a later usable one.
    #[strum(message = "publish the image in the node's region")]
    GalleryIncomplete,
    /// Neither the claim nor the cloud says exactly which image the machine runs.
    #[strum(message = "wait if the node is new, or else give nodedrift access to the cloud")]
    ImageUnknown,
    /// The provider has not refreshed the class's list of images since the class was edited, or since the node was
    /// launched.
    #[strum(message = "wait, and read Karpenter's log if it lasts")]
    ImagesNotReady,
    /// The agent's report on the Node cannot be parsed.
    #[strum(message = "restart the host's agent")]
    InvalidAgentReport,
    /// An image's ID has another form than the profile expects.
    #[strum(message = "correct the value that the message names")]
    InvalidImageID,
    /// The claim's provider ID cannot be parsed.
    #[strum(message = "correct the value that the message names")]
    InvalidProviderID,
    /// One of the pool's requirements cannot be understood.
    #[strum(message = "correct the value that the message names")]
    InvalidRequirement,
    /// A version of Kubernetes cannot be parsed.
    #[strum(message = "correct the value that the message names")]
    InvalidVersion,
    /// The host's agent cannot read the kubelet's settings, or its report is gone from the Node.
    #[strum(message = "set the chart's `agent.enabled`, and check that the kubelet and the agent run")]
    KubeletConfigUnavailable,
    /// The cloud does not list the machine, or it was still starting when it was listed.
    #[strum(message = "check that the machine exists, and that the credential is for its subscription or \
            project")]
    MachineNotFound,
    /// The class lists images, but none for this node's architecture or GPU. One of the provider's lookups may have
    /// failed.
    #[strum(message = "wait five minutes, and then make the class select such an image, or run `nodedrift mark`")]
    NoImageFits,
    /// The claim's class does not exist.
    #[strum(message = "restore the class, or its CRD")]
    NodeClassNotFound,
    /// The controller cannot read this kind of class.
    #[strum(message = "for HTTP 403, add the kind to the chart's `rbac.extraNodeClasses`")]
    NodeClassUnavailable,
    /// The machine has not joined the cluster yet.
    #[strum(message = "wait for the machine to join")]
    NodeNotRegistered,
    /// The claim's pool does not exist.
    #[strum(message = "restore the pool")]
    NodePoolNotFound,
    /// The controller cannot read pools.
    #[strum(message = "check the controller's role, and its connection to the API server")]
    NodePoolUnavailable,
    /// The controller cannot read Nodes.
    #[strum(message = "check the controller's role, and its connection to the API server")]
    NodeUnavailable,
    /// The controller cannot read policies.
    #[strum(message = "check the controller's role, and its connection to the API server")]
    PolicyUnavailable,
    /// The provider has not yet put its hash on the class.
    #[strum(message = "wait, and read Karpenter's log if it lasts")]
    ProviderHashMissing,
    /// Nothing says in which region to read the gallery.
    #[strum(message = "set the chart's `azure.location`, or label the Node with its region")]
    RegionUnknown,
    /// The controller cannot read its revisions.
    #[strum(message = "check the controller's role, and its connection to the API server")]
    RevisionUnavailable,
    /// The API server's version is changing.
    #[strum(message = "wait for the upgrade of the control plane to end")]
    ServerVersionSettling,
    /// The controller cannot read the API server's version.
    #[strum(message = "check the controller's role, and its connection to the API server")]
    ServerVersionUnknown,
    /// The spec of the class or the pool is over 256 KiB, without its sensitive values.
    #[strum(message = "make the spec smaller")]
    SpecTooLarge,
    /// The class has sensitive values, and the controller cannot read or write the key in its Secret `nodedrift`.
    #[strum(message = "run `helm upgrade`, which makes the Secret again, or give the controller its rights on \
            it")]
    KeyUnavailable,
    /// An object cannot be parsed.
    #[strum(message = "correct the object that the message names")]
    Undecodable,
    /// Read from a condition that a later release wrote.
    #[strum(default, transparent)]
    Other(Box<str>),
}

impl MissingReason {
    pub fn read(text: &str) -> Self {
        text.parse().unwrap_or_else(|_| Self::Other(text.into()))
    }
}
