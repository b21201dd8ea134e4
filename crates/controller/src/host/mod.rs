//! Adopts hosts and prepares them for repair.
