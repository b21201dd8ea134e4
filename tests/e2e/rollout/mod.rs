//! End-to-end tests: rollout.
