//! End-to-end tests: cloud.
