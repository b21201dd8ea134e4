//! Decisions about long-lived hosts.
