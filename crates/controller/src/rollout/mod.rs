//! Carries out rollout plans.
