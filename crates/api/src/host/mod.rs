//! The `HostNodeClass` CRD, and what controller and agent say to each other.
