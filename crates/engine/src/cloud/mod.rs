//! Cloud identifiers, and what the cloud readers report.
