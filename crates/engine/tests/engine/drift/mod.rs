//! Engine tests: drift.
