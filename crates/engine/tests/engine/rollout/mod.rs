//! Engine tests: rollout.
