//! A stand-in for Karpenter.
