//! Long-lived hosts: adopting their Nodes, and the kubelet settings that a class may set.

pub mod adoption;
pub mod settings;
