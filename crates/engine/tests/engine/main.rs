//! Tests of the pure decisions.
#![cfg(test)]

mod cloud;
mod drift;
mod host;
mod rollout;
