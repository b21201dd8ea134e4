//! A real control plane, cloud simulators and a fleet builder for tests.

pub mod cloud;
pub mod karpenter;
