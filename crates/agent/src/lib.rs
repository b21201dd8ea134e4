//! Reports a host's state and repairs its kubelet in place.
