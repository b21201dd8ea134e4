//! Engine tests: cloud.
