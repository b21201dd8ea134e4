//! Reads a cluster into the engine's terms.
