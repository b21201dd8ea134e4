//! Reads servers from the Hetzner Cloud API.
