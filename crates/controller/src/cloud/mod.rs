//! Polls the clouds.
