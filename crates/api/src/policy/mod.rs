//! The `DriftPolicy` CRD.
