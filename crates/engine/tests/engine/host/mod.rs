//! Engine tests: host.
