//! The rollout planner.
