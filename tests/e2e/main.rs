//! End-to-end tests: the real binary against a real API server.
#![cfg(test)]

mod cli;
mod cloud;
mod controller;
mod faults;
mod host;
mod install;
mod rollout;
