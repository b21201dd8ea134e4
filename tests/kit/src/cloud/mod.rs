//! Cloud simulators on loopback.
